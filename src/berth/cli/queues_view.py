"""Prints the trees of quota."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from berth.admission.engine import AdmissionEngine
from berth.admission.entry import Entry
from berth.admission.explanation import message_of, state_of
from berth.admission.hierarchy import Queue
from berth.admission.quota import Branch, Slot
from berth.admission.statuses import users_of
from berth.api.kueue.common import canonical
from berth.api.kueue.queues import ClusterQueue
from berth.api.quantity import format_amount
from berth.cli.page import Page
from berth.cli.text import plural

_MOST_WAITING = 10  # For each queue.


def show(engine: AdmissionEngine, output: str) -> None:
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(_as_data(engine))))
        return
    page, hierarchy = Page(), engine.hierarchy
    queues = [each for _, each in _walk(engine) if isinstance(each, Queue)]
    page.line(
        f"{plural(len(queues), 'ClusterQueue')} in {plural(len(hierarchy.cohorts), 'cohort')}.",
        "bold",
    )
    if rows := [row for depth, branch in _walk(engine) for row in _rows(depth, branch)]:
        page.table(
            (
                "COHORT / QUEUE",
                "ADMITTED",
                "WAITING",
                "FLAVOR",
                "RESOURCE",
                "USED",
                "QUOTA",
                "BORROWED",
            ),
            rows,
        )
    for queue in queues:
        if not queue.standing.is_active:
            page.line(f"ClusterQueue {queue.name} is inactive: {queue.standing.message}", "yellow")
    if flavors := _flavor_users(engine):
        page.table(
            ("FLAVOR", "USED BY"),
            ((name, ", ".join(users) or "(none)") for name, users in flavors.items()),
        )
    _show_waiting(page, engine, queues)


def _walk(engine: AdmissionEngine) -> Iterator[tuple[int, Branch]]:
    """A queue that does not exist is left out, unless its Workloads hold quota."""
    written = engine.hierarchy.all(ClusterQueue)
    stack = [(0, tree.root) for tree in reversed(engine.hierarchy.trees)]
    while stack:
        depth, branch = stack.pop()
        if not isinstance(branch, Queue) or branch.name in written or branch.holders:
            yield depth, branch
        stack += ((depth + 1, child) for child in reversed(branch.children))


def _queues_under(branch: Branch) -> list[Queue]:
    own = [branch] if isinstance(branch, Queue) else []
    return own + [queue for child in branch.children for queue in _queues_under(child)]


def _amounts(branch: Branch) -> Iterator[tuple[Slot, int, int, int]]:
    """What is used, owned and borrowed. A cohort counts all that is below it, lent or not."""
    used: Counter[Slot] = Counter()
    for queue in _queues_under(branch):
        used.update(queue.usage)
    owned = _owned(branch)
    for slot in owned | +used:
        yield slot, used[slot], owned.get(slot, 0), branch.borrowed(slot) if branch.parent else 0


def _owned(branch: Branch) -> dict[Slot, int]:
    owned = {slot: quota.nominal for slot, quota in branch.quotas.items()}
    for child in branch.children:
        for slot, amount in _owned(child).items():
            owned[slot] = owned.get(slot, 0) + amount
    return owned


def _rows(depth: int, branch: Branch) -> Iterator[tuple[str | int, ...]]:
    queues = _queues_under(branch)
    name = "  " * depth + branch.name + ("" if isinstance(branch, Queue) else "/")
    admitted = sum(each.is_admitted for queue in queues for each in queue.holders.values())
    head: tuple[str | int, ...] = name, admitted, sum(len(queue.line) for queue in queues)
    cells = [
        (*slot, *(format_amount(slot[1], each) for each in amounts))
        for slot, *amounts in _amounts(branch)
    ]
    for row in cells or [("",) * 5]:
        yield *head, *row
        head = "", "", ""


def _flavor_users(engine: AdmissionEngine) -> dict[str, list[str]]:
    hierarchy = engine.hierarchy
    return {
        name: users_of(hierarchy, each) or [] for name, each in sorted(hierarchy.flavors.items())
    }


def _unqueued(engine: AdmissionEngine) -> list[Entry]:
    return [e for e in engine.entries.values() if e.waits_in is None and state_of(e) == "pending"]


def _show_waiting(page: Page, engine: AdmissionEngine, queues: list[Queue]) -> None:
    lines = [(queue.name, queue.line.in_order()) for queue in queues] + [
        ("(none)", _unqueued(engine))
    ]
    rows = [
        (name, place, str(entry.workload), entry.priority, message_of(engine, entry))
        for name, line in lines
        for place, entry in enumerate(line[:_MOST_WAITING], 1)
    ]
    if rows:
        page.table(("QUEUE", "PLACE", "WAITING", "PRIORITY", "WHY"), rows)
    if more := sum(len(line) for _, line in lines) - len(rows):
        page.line(f"{more:,} more; -o json lists them all.", "dim")


def _as_data(engine: AdmissionEngine) -> dict[str, Any]:
    cohorts, queues = [], []
    for _, branch in _walk(engine):
        quotas = [
            {"flavor": flavor, "resource": name}
            | {
                key: canonical(name, n)
                for key, n in zip(("used", "quota", "borrowed"), amounts, strict=True)
            }
            for (flavor, name), *amounts in _amounts(branch)
        ]
        data = {
            "name": branch.name,
            "cohort": branch.parent and branch.parent.name,
            "quotas": quotas,
        }
        if isinstance(branch, Queue):
            queues.append(data | _about_queue(branch))
        else:
            cohorts.append(data)
    return {
        "cohorts": cohorts,
        "clusterQueues": queues,
        "flavors": [
            {"name": name, "usedBy": users} for name, users in _flavor_users(engine).items()
        ],
        "unqueued": [
            {"name": str(e.workload), "message": message_of(engine, e)} for e in _unqueued(engine)
        ],
    }


def _about_queue(queue: Queue) -> dict[str, Any]:
    return {
        "active": queue.standing.is_active,
        "message": queue.standing.message,
        "admitted": [str(each.workload) for each in queue.holders.values() if each.is_admitted],
        "reserved": [str(each.workload) for each in queue.holders.values() if not each.is_admitted],
        "waiting": [str(each.workload) for each in queue.line.in_order()],
    }
