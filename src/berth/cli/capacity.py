import click

from berth.cli.options import (
    cluster_options,
    config_option,
    files_option,
    now_option,
    time_to_decide_at,
)


@click.command(short_help="Say how many more of a pod fit, and what runs out first.")
@click.argument("path", metavar="FILE")
@files_option
@cluster_options
@config_option
@now_option
@click.option(
    "--max",
    "most",
    type=click.IntRange(1, 999_999),
    default=100_000,
    show_default=True,
    help="Stop counting here.",
)
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table")
def capacity(
    path: str,
    paths: tuple[str, ...],
    kubeconfig: str,
    context: str,
    config_paths: tuple[str, ...],
    now: float | None,
    most: int,
    output: str,
) -> None:
    """Schedule copies of the pod in FILE, or of a workload's pod template, until one does not fit.

    Without -f, the live cluster is read, and nothing is written to it."""
    if path == "-" and "-" in paths:
        raise click.UsageError("FILE and -f cannot both be standard input")

    from berth.cli import capacity_view
    from berth.cli.problems import bad_input_exits
    from berth.cli.reading import Source, announce
    from berth.offline.planning.capacity import measure, with_companions
    from berth.offline.planning.quota_room import quota_room
    from berth.offline.planning.specimen import read_specimen

    source = Source(paths, kubeconfig, context, config_paths)
    with bad_input_exits():
        specimen = read_specimen(path)
        announce(specimen.companions)
        inputs, _ = source.read()
        moment = time_to_decide_at(now, inputs.time)
        found = measure(inputs, specimen, moment, most)
        quota = quota_room(with_companions(inputs, specimen), specimen, moment)
    capacity_view.show(str(specimen), found, quota, output)
