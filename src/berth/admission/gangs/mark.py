"""The condition that says a reservation was checked on nodes, and where its holds were put.

The nodes are only hints to the trial after a restart. Without them it could miss an arrangement
that several Workloads shared, and evict one that had room.
"""

import re
from collections import Counter
from collections.abc import Iterable

from berth.admission.draft import Draft
from berth.api.kueue import names
from berth.api.kueue.common import Condition
from berth.api.kueue.workload import Workload
from berth.api.pod import Pod

_LONGEST = 8000
_SEAT = re.compile(r"([^\s/]+)/(\S+) x(\d{1,7})[,.]")


def set_mark(draft: Draft, holds: Iterable[Pod]) -> None:
    counts = Counter((hold.labels.get(names.POD_SET, ""), hold.node_name) for hold in holds)
    seats = ", ".join(f"{role}/{node} x{count}" for (role, node), count in counts.items())
    message = f"Room was held for each pod: {seats or 'none lacks a node'}."
    draft.set(names.NODES_CHECKED, True, "PodsFit", message[:_LONGEST])


def mark_of(workload: Workload) -> Condition | None:
    """That of an earlier reservation may have been left by Kueue, which does not know it."""
    mark, reserved = map(workload.status.condition, (names.NODES_CHECKED, "QuotaReserved"))
    return mark if mark and reserved and mark.since >= reserved.since else None


def marked_seats(workload: Workload) -> Counter[tuple[str, str]]:
    """How many holds each pod set had on each node."""
    found = _SEAT.findall(mark.message) if (mark := mark_of(workload)) else ()
    return Counter({(role, node): int(count) for role, node, count in found})
