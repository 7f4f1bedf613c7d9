"""Prints the trees of quota."""

from collections.abc import Iterator
from typing import Any

from berth.admission.engine import AdmissionEngine
from berth.admission.queries import QuotaLine, WorkloadView
from berth.api.codec.quantity import format_amount
from berth.api.kueue.common import canonical
from berth.api.kueue.queues import ResourceFlavor
from berth.api.text import plural
from berth.cli.views.terminal import MOST_ROWS, Terminal, echo_json, say_version
from berth.cli.views.workloads_view import prospect
from berth.planning.queue_reports import QueueSurvey

_MOST_WAITING = 10  # For each queue.


def show(survey: QueueSurvey, output: str, version: str) -> None:
    if output == "json":
        echo_json(_as_data(survey) | {"kubernetesVersion": version})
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
    if flavors := _flavor_users(engine):
        page.table(
            ("FLAVOR", "USED BY"),
            ((name, ", ".join(users) or "(none)") for name, users in flavors.items()),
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
    for namespace, (queued, unqueued) in uses[:MOST_ROWS]:
        for at, name in enumerate(each for each in names if queued[each] or unqueued[each]):
            amounts = queued[name], unqueued[name], queued[name] + unqueued[name]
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


def _flavor_users(engine: AdmissionEngine) -> dict[str, list[str]]:
    flavors = sorted(engine.view.objects(ResourceFlavor).items())
    return {name: engine.statuses.users_of(each) or [] for name, each in flavors}


def _unqueued(engine: AdmissionEngine) -> list[WorkloadView]:
    return [e for e in engine.view.workloads() if e.waits_in is None and e.state == "pending"]


def _why(survey: QueueSurvey, waiting: WorkloadView) -> str:
    return prospect(survey.outcomes.get(str(waiting.workload)))


def _show_waiting(page: Terminal, survey: QueueSurvey, queues: list[str]) -> None:
    lines = [(name, survey.engine.view.pending_in(name)) for name in queues] + [
        ("(none)", _unqueued(survey.engine))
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
                + (_why(survey, waiting),)
                for name, place, waiting, start in shown
            ),
        )
    for basis, is_known in bases.items():
        page.line(f"{'Starts rest on' if is_known else 'A start is unknown where'} {basis}.", "dim")
    if more := sum(len(line) for _, line in lines) - len(shown):
        page.line(f"{more:,} more; -o json lists them all.", "dim")


def _as_data(survey: QueueSurvey) -> dict[str, Any]:
    engine, cohorts, queues = survey.engine, [], []
    for line in engine.view.quota_tree():
        quotas = [
            {"flavor": flavor, "resource": name}
            | {
                key: canonical(name, n)
                for key, n in zip(("used", "quota", "borrowed"), amounts, strict=True)
            }
            for flavor, name, *amounts in line.totals
        ]
        data = {"name": line.name, "cohort": line.cohort, "quotas": quotas}
        if line.status:
            active = {"active": line.status.is_active, "message": line.status.message}
            queues.append(data | active | _workloads_of(survey, line.name))
        else:
            cohorts.append(data)
    return {
        "cohorts": cohorts,
        "clusterQueues": queues,
        "flavors": [
            {"name": name, "usedBy": users} for name, users in _flavor_users(engine).items()
        ],
        "namespaces": [
            {"name": namespace}
            | {
                key: {name: canonical(name, amount) for name, amount in sorted(amounts.items())}
                for key, amounts in use._asdict().items()
            }
            for namespace, use in survey.namespaces.items()
        ],
        "unqueued": [
            {"name": str(e.workload), "message": _why(survey, e)} for e in _unqueued(engine)
        ],
    }


def _workloads_of(survey: QueueSurvey, queue: str) -> dict[str, Any]:
    line, holders = survey.engine.view.pending_in(queue), survey.engine.view.reserving_in(queue)
    return {
        "admitted": [str(each.workload) for each in holders if each.state == "admitted"],
        "reserved": [str(each.workload) for each in holders if each.state != "admitted"],
        "waiting": [str(each.workload) for each in line],
        "reasons": {str(each.workload): _why(survey, each) for each in line},
        "starts": {
            name: survey.starts[name]._asdict()
            for name in (str(each.workload) for each in line)
            if name in survey.starts
        },
    }
