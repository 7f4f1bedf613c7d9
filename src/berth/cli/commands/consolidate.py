"""`berth consolidate`."""

import re
import signal
import sys
import threading
import time
from typing import Any

import click

from berth.cli.options import output_option, report_option, source_options
from berth.cli.reading import Source
from berth.cli.views import consolidation_view
from berth.cli.views.terminal import bad_input_exits, echo_json, say_version
from berth.cluster.consolidation.pins import ALLOWANCES
from berth.cluster.consolidation.search import Plan, Search
from berth.sdk.consolidating import MOST_MOVES, consolidation_result, plan, request_of

_INTERRUPTED = 128 + signal.SIGINT
_SECONDS_BETWEEN_LINES = 1.0


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option(
    "--for",
    "target",
    metavar="KIND/NAME",
    help="Make room for this pod or job, in place of emptying nodes.",
)
@click.option("-n", "--namespace", default="", help="Of --for. Default: the context's, or default.")
@click.option(
    "--max-moves", metavar="N", type=click.IntRange(0, MOST_MOVES), help="Make at most N moves."
)
@click.option(
    "--allow",
    metavar="CLASS,...",
    multiple=True,
    help=f"Also move such pods: {', '.join(ALLOWANCES)}.",
)
@click.option(
    "--price",
    "prices",
    metavar="PRICE:SELECTOR",
    multiple=True,
    help="What each of these nodes costs. The plan then lowers the cost, and says what to buy for"
    " pods that wait. Repeatable; the first that matches a node holds.",
)
@source_options
@click.option("--seed", type=int, default=0, show_default=True, help="A seed gives one plan.")
@output_option
@report_option
def consolidate(
    paths: tuple[str, ...],
    target: str | None,
    namespace: str,
    max_moves: int | None,
    allow: tuple[str, ...],
    prices: tuple[str, ...],
    seed: int,
    output: str,
    report_path: str | None,
    **given: Any,
) -> None:
    """Plan moves of running pods that empty as many nodes as possible, or that let a pod or job
    start. It only plans: nothing is moved. Ctrl-C prints the best plan so far.

    PATH is a file, a folder or - for standard input. Without one, the live cluster is read.
    """
    if target == "":
        raise click.BadParameter("give KIND/NAME, such as job/train", param_hint="--for")
    if namespace and not target:
        raise click.UsageError("-n is the namespace of --for; a plan takes in the whole cluster")
    source, watcher, by_shape = Source(paths, **given), _Watcher(), dict[str, float]()
    for selector, price in map(_price, prices):
        by_shape.setdefault(selector, price)
    with bad_input_exits():
        classes = [word for each in allow for word in each.split(",")]
        request = request_of(target or "", namespace, max_moves, classes, by_shape, seed)
        planned = plan(source.read("jobs"), request, watcher.run)
    result = consolidation_result(planned, watcher.is_interrupted)
    if output == "json":
        echo_json(result)
    else:
        consolidation_view.show(result)
        say_version(result.kubernetes_version)
    if report_path:
        from berth.report.html.consolidation_page import write_report  # Slow, for Jinja.

        write_report(report_path, planned, result, paths)
    if watcher.is_interrupted:
        sys.exit(_INTERRUPTED)


def _price(text: str) -> tuple[str, float]:
    if (match := re.fullmatch(r"([0-9]*\.?[0-9]+):(.+)", text)) is None:
        form = "PRICE:SELECTOR, such as 0.77:node.kubernetes.io/instance-type=m5.4xlarge"
        raise click.BadParameter(f"{text!r} is not {form}", param_hint="--price")
    return match[2], float(match[1])


class _Watcher:
    """Shows a search's progress. The first Ctrl-C ends the search, and a second the command."""

    def __init__(self) -> None:
        self.is_interrupted = False
        self._shown, self._due = "", 0.0

    def run(self, search: Search) -> Plan:
        def interrupt(*_: object) -> None:
            self.is_interrupted, self._due = True, 0
            signal.signal(signal.SIGINT, signal.default_int_handler)
            search.stop()

        if self.is_interrupted:
            search.stop()
        if self.is_interrupted or threading.current_thread() is not threading.main_thread():
            return search.run(lambda: self._show(search))
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            return search.run(lambda: self._show(search))
        finally:
            signal.signal(signal.SIGINT, before)

    def _show(self, search: Search) -> None:
        if search.progress != self._shown and (now := time.monotonic()) >= self._due:
            self._shown, self._due = search.progress, now + _SECONDS_BETWEEN_LINES
            click.echo(self._shown, err=True)
