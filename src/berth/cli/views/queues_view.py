"""Prints the trees of quota."""

from collections.abc import Iterator

from berth.admission.queries import QuotaLine
from berth.api.codec.quantity import format_amount
from berth.api.text import plural
from berth.cli.views.terminal import MOST_ROWS, Terminal, echo_json, say_version
from berth.planning.queue_reports import QueueSurvey
from berth.sdk.queues import flavor_uses, prospect, queues_result, unqueued

_MOST_WAITING = 10  # For each queue.


def show(survey: QueueSurvey, output: str, version: str) -> None:
    if output == "json":
        echo_json(queues_result(survey, version).to_dict())
        return
    engine = survey.engine
    page, lines = Terminal(), list(engine.view.quota_tree())
    queues = {line.name: line.status for line in lines if line.status}
    cohorts = len(lines) - len(queues)
    page.line(f"{plural(len(queues), 'ClusterQueue')} in {plural(cohorts, 'cohort')}.", "bold")
    if rows := [row for line in lines for row in _rows(line)]:
        amounts = "FLAVOR", "RESOURCE", "USED", "QUOTA", "BORROWED"
        page.table(("COHORT / QUEUE", "ADMITTED", "WAITING", *amounts), rows)
    for name, status in queues.items():
        if not status.is_active:
            page.line(f"ClusterQueue {name} is inactive: {status.message}", "yellow")
    if flavors := flavor_uses(engine):
        page.table(
            ("FLAVOR", "USED BY"),
            ((each.name, ", ".join(each.used_by) or "(none)") for each in flavors),
        )
    _show_waiting(page, survey, list(queues))
    _show_namespaces(page, survey, {each.resource for line in lines for each in line.totals})
    say_version(version)


def _show_namespaces(page: Terminal, survey: QueueSurvey, covered: set[str]) -> None:
    """Of the resources that have quota. The largest users of devices, then of cpu, come first."""
    names = sorted(covered or ("cpu", "memory"), key=lambda name: ("/" not in name, name))
    uses = sorted(
        survey.namespaces.items(),
        key=lambda each: [-each[1].queued[name] - each[1].unqueued[name] for name in names],
    )
    rows = []
    for namespace, (queued, others) in uses[:MOST_ROWS]:
        for at, name in enumerate(each for each in names if queued[each] or others[each]):
            amounts = queued[name], others[name], queued[name] + others[name]
            rows.append(("" if at else namespace, name, *(format_amount(name, n) for n in amounts)))
    if rows:
        page.table(("NAMESPACE", "RESOURCE", "QUEUED", "UNQUEUED", "TOTAL"), rows)
        page.left_out(len(uses))


def _rows(line: QuotaLine) -> Iterator[tuple[str | int, ...]]:
    name = "  " * line.depth + line.name + ("" if line.status else "/")
    head: tuple[str | int, ...] = name, line.admitted, line.waiting
    cells = [
        (flavor, resource, *(format_amount(resource, each) for each in amounts))
        for flavor, resource, *amounts in line.totals
    ]
    for row in cells or [("",) * 5]:
        yield *head, *row
        head = "", "", ""


def _show_waiting(page: Terminal, survey: QueueSurvey, queues: list[str]) -> None:
    lines = [(name, survey.engine.view.pending_in(name)) for name in queues] + [
        ("(none)", unqueued(survey.engine))
    ]
    shown = [
        (name, place, waiting, survey.starts.get(str(waiting.workload)))
        for name, line in lines
        for place, waiting in enumerate(line[:_MOST_WAITING], 1)
    ]
    starts = [start for *_, start in shown if start is not None]
    bases = {each.basis: each.earliest is not None for each in starts}
    columns = 1 if any(bases.values()) else 0
    if shown:
        page.table(
            ("QUEUE", "PLACE", "WAITING", "PRIORITY", *["STARTS"] * columns, "WHY"),
            (
                (name, place, str(waiting.workload), waiting.priority)
                + (start.when if start else "",) * columns
                + (prospect(survey, waiting),)
                for name, place, waiting, start in shown
            ),
        )
    for basis, is_known in bases.items():
        page.line(f"{'Starts rest on' if is_known else 'A start is unknown where'} {basis}.", "dim")
    if more := sum(len(line) for _, line in lines) - len(shown):
        page.line(f"{more:,} more; -o json lists them all.", "dim")
