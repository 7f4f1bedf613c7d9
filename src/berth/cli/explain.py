import click

from berth.cli.options import config_option, now_option


@click.command(short_help="Say why a pod is pending, or where it would go.")
@click.argument("target", metavar="[pod/]NAME")
@click.option("-n", "--namespace", default="default", show_default=True)
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    required=True,
    help="A dump or manifest: a file, a folder or - for standard input. May be repeated.",
)
@config_option
@now_option
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table")
def explain(
    target: str,
    namespace: str,
    paths: tuple[str, ...],
    config_paths: tuple[str, ...],
    now: float,
    output: str,
) -> None:
    """Judge one pod against the cluster as given: which nodes reject it and why, and how the
    others score."""
    kind, _, name = target.rpartition("/")
    if kind.lower() not in ("", "pod", "pods", "po"):
        raise click.UsageError(
            f'cannot explain "{target}": name a pod as NAME or pod/NAME, with -n for its namespace'
        )

    from berth.cli import explanation_view
    from berth.cli.problems import bad_input_exits
    from berth.cli.reading import read_inputs
    from berth.offline.explaining import explain_from_files

    with bad_input_exits():
        explanation = explain_from_files(read_inputs(paths, config_paths), namespace, name, now)
    explanation_view.show(explanation, output)
