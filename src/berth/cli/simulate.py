import click

from berth.cli.options import config_option, now_option, time_to_decide_at


@click.command(short_help="Schedule the pending pods and Shoots in dumps and manifests.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@config_option
@now_option
@click.option("--seed", type=int, default=0, show_default=True, help="Breaks ties between nodes.")
@click.option("-o", "--output", type=click.Choice(["table", "json", "yaml"]), default="table")
def simulate(
    paths: tuple[str, ...], config_paths: tuple[str, ...], now: float | None, seed: int, output: str
) -> None:
    """Say where the pending pods and Shoots in snapshots, dumps and manifests would go.

    PATH is a file, a folder or - for standard input: YAML or JSON, gzipped or not.
    """
    from berth.cli import simulation_view
    from berth.cli.problems import bad_input_exits
    from berth.cli.reading import read_inputs
    from berth.offline import simulation

    with bad_input_exits():
        inputs = read_inputs(paths, config_paths)
        result = simulation.simulate(inputs, time_to_decide_at(now, inputs.time), seed)
    simulation_view.show(result, output)
