"""How long a queue's first blocked Workload had been that before this engine began."""

import math
from itertools import chain
from typing import NamedTuple

from berth.admission.cache.hierarchy import ClusterQueueState
from berth.api import names
from berth.api.kueue.workload import Workload


class _Start(NamedTuple):
    order: tuple[int, float]
    at: float


class EarlierWaits:
    """No object says when a Workload became the first, but the starts of those before it do."""

    def __init__(self) -> None:
        self._finished: dict[str, list[_Start]] = {}  # By ClusterQueue, until that is followed.
        self._followed: set[str] = set()

    def note_finished(self, workload: Workload) -> None:
        """It had finished when it was first seen."""
        admission = workload.status.admission
        if admission and admission.cluster_queue not in self._followed:
            self._finished.setdefault(admission.cluster_queue, []).append(_start_of(workload))

    def first_since(self, workload: Workload, queue: ClusterQueueState, now: float) -> float:
        """For the queue's new first blocked Workload. The engine sees each later one become so."""
        if queue.name in self._followed:
            return now
        self._followed.add(queue.name)
        finished, status = self._finished.pop(queue.name, ()), workload.status
        refused = status.condition("QuotaReserved", "False")
        # Kueue reserves nothing, so only a wait that berth has seen counts.
        if refused is None or all(e.type != names.START_ESTIMATED for e in status.conditions):
            return now
        running = (_start_of(each.workload) for each in queue.holders.values())
        own = _order_of(workload)
        before = [each.at for each in chain(finished, running) if each.order <= own]
        return min(now, max([refused.since, *before]))


def _order_of(workload: Workload) -> tuple[int, float]:
    made = workload.metadata.creation_timestamp
    return -(workload.spec.priority or 0), made.timestamp() if made else math.inf


def _start_of(workload: Workload) -> _Start:
    """One whose reservation is not stored yet starts now."""
    reserved = workload.status.condition("QuotaReserved")
    unknown = -math.inf if workload.is_finished else math.inf
    return _Start(_order_of(workload), reserved.since if reserved else unknown)
