"""`berth diff`."""

import sys
from typing import Any

import click

from berth.cli.options import (
    files_option,
    output_option,
    report_option,
    seed_option,
    source_options,
    unmodelled_option,
)
from berth.cli.reading import Source, announce
from berth.cli.views import simulation_view
from berth.cli.views.terminal import bad_input_exits
from berth.offline.inputs.release import read_release
from berth.planning.what_if.scenario import Scenario, run_scenario
from berth.sdk.simulating import simulation_result


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@files_option
@click.option(
    "-n",
    "--namespace",
    default="",
    help="That of the objects which name none. Default: the context's, or default.",
)
@unmodelled_option
@source_options
@seed_option
@output_option
@report_option
def diff(
    files: tuple[str, ...],
    paths: tuple[str, ...],
    namespace: str,
    allowed: tuple[str, ...],
    seed: int,
    output: str,
    report_path: str | None,
    **given: Any,
) -> None:
    """Play out what applying FILEs would do, and exit 1 if anything gets worse, or may.

    FILE is a file, a folder or - for standard input, such as the output of helm template or
    kustomize build. Without -f, the live cluster is read, and nothing is written to it.
    """
    if "-" in files and "-" in paths:
        raise click.UsageError("FILE and -f cannot both be standard input")
    source = Source(paths, **given)
    with bad_input_exits():
        inputs, now, default, _ = source.read("everything")
        release = read_release(files, namespace or default, inputs)
        announce(release, release.warnings)
        run = run_scenario(inputs, Scenario(release=release, allowed=allowed), now, seed)
    result = simulation_result(run)
    simulation_view.show(result, output, is_brief=True)
    if report_path:
        from berth.report.html.simulation_page import write_report  # Slow, for Jinja.

        write_report(report_path, run, result, inputs, now, seed, (*paths, *files), "diff")
    if result.verdict and result.verdict.outcome != "safe":
        sys.exit(1)
