"""`berth simulate`."""

import re
import sys
from typing import Any

import click

from berth.api.errors import InputError
from berth.cli.options import report_option, seed_option, source_options, unmodelled_option
from berth.cli.reading import Source, progress_bars
from berth.cli.views import simulation_view
from berth.cli.views.terminal import bad_input_exits
from berth.planning.what_if.scaling import Scaling
from berth.planning.what_if.scenario import Addition, Scenario, run_scenario
from berth.sdk.simulating import MOST_ADDED_NODES, parse_scaling, simulation_result

_WORTH_A_BAR = 50  # Nodes to upgrade.


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option(
    "--drain",
    "drains",
    metavar="SELECTOR",
    multiple=True,
    help="Drain nodes, by their names or a label selector. Repeatable.",
)
@click.option(
    "--fail",
    "failures",
    metavar="SELECTOR",
    multiple=True,
    help="Lose nodes at once, with no regard for budgets. Repeatable.",
)
@click.option(
    "--upgrade",
    "upgrades",
    metavar="SELECTOR",
    multiple=True,
    help="Replace nodes with copies of them, a few at a time. Repeatable.",
)
@click.option(
    "--surge",
    type=click.IntRange(0, MOST_ADDED_NODES),
    metavar="N",
    help="How many new nodes --upgrade adds before it drains as many. Default: 1.",
)
@click.option(
    "--delete-emptydir-data",
    "deletes_empty_dirs",
    is_flag=True,
    help="Pass although --drain or --upgrade evicts pods that have an emptyDir.",
)
@click.option(
    "--add-nodes",
    "additions",
    metavar="N:LIKE",
    multiple=True,
    help="Add N nodes like this one, by name or labels, or like the Node in a file. Repeatable.",
)
@click.option(
    "--scale",
    "scalings",
    metavar="KIND/[NAMESPACE/]NAME=N",
    multiple=True,
    help="Give a controller N pods, or a job N workers. Repeatable.",
)
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help="Exit 1 if a pod, a Workload or a Shoot stays pending, or the verdict is not safe.",
)
@unmodelled_option
@source_options
@seed_option
@click.option("-o", "--output", type=click.Choice(["table", "json", "yaml"]), default="table")
@report_option
def simulate(
    paths: tuple[str, ...],
    drains: tuple[str, ...],
    failures: tuple[str, ...],
    upgrades: tuple[str, ...],
    surge: int | None,
    deletes_empty_dirs: bool,
    allowed: tuple[str, ...],
    additions: tuple[str, ...],
    scalings: tuple[str, ...],
    fail_on_pending: bool,
    seed: int,
    output: str,
    report_path: str | None,
    **given: Any,
) -> None:
    """Say where the pending pods, jobs and Shoots in snapshots, dumps and manifests would go.

    PATH is a file, a folder or - for standard input: YAML or JSON, gzipped or not. Without one,
    the live cluster is read, and nothing is written to it.
    """
    if surge is not None and not upgrades:
        raise click.UsageError("--surge needs --upgrade")
    scenario = Scenario(
        drains,
        tuple(map(parse_addition, additions)),
        tuple(map(_scaling, scalings)),
        failures,
        upgrades,
        1 if surge is None else surge,
        allowed=allowed,
        deletes_empty_dirs=deletes_empty_dirs,
    )
    source = Source(paths, **given)
    with bad_input_exits():
        inputs, now, _, _ = source.read("everything")
        with progress_bars(_WORTH_A_BAR) as track:
            run = run_scenario(inputs, scenario, now, seed, track)
    result = simulation_result(run)
    simulation_view.show(result, output)
    if report_path:
        from berth.report.html.simulation_page import write_report  # Slow, for Jinja.

        write_report(report_path, run, result, inputs, now, seed, paths)
    if fail_on_pending and result.failures:
        click.echo(f"--fail-on-pending: {', '.join(result.failures)}", err=True)
        sys.exit(1)


def parse_addition(text: str) -> Addition:
    match = re.fullmatch(r"([0-9]{1,9}):(.+)", text)
    if match is None or int(match[1]) > MOST_ADDED_NODES:
        form = f"N:LIKE, such as 3:gpu-a-1 or 3:pool=gpu, with N at most {MOST_ADDED_NODES:,}"
        raise click.BadParameter(f"{text!r} is not {form}", param_hint="--add-nodes")
    return Addition(int(match[1]), match[2])


def _scaling(text: str) -> Scaling:
    match = re.fullmatch(r"([^/=]+(?:/[^/=]+){1,2})=([0-9]{1,9})", text)
    if match is None:
        form = "KIND/NAME=N or KIND/NAMESPACE/NAME=N, such as deployment/shop/web=10"
        raise click.BadParameter(f"{text!r} is not {form}", param_hint="--scale")
    try:
        return parse_scaling(match[1], int(match[2]))
    except InputError as error:
        raise click.BadParameter(error.problems[0].message, param_hint="--scale") from None
