"""What an estimate of start times reads from the engine, and what it tells a waiting Workload."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from berth.admission.backfill.reservation import ReservationRecord
from berth.admission.backfill.reservations import Reservations
from berth.admission.backfill.run_times import RunRecord, RunTimes
from berth.admission.backfill.time_left import TimeLeft, time_left
from berth.admission.cache.hierarchy import ClusterQueueState, Hierarchy
from berth.admission.workload.info import WorkloadInfo
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.kueue.workload import Workload


class StartNotice(NamedTuple):
    """A change: what a waiting Workload's condition should say of its start."""

    uid: str
    is_known: bool
    message: str


class Contenders(NamedTuple):
    """The Workloads that bear on the start of some that wait, and what the engine remembers."""

    running: list[Workload]  # They have quota.
    waiting: list[Workload]  # Queue by queue, in order.
    record: RunRecord
    reservations: ReservationRecord


class StartQueries:
    """Read-only. The offline package's `forecast` runs the answers forward."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        workloads: Mapping[str, WorkloadInfo],
        run_times: RunTimes,
        reservations: Reservations,
    ) -> None:
        self._reservations = reservations
        self._hierarchy, self._workloads, self._run_times = hierarchy, workloads, run_times

    def waiting(self, since: float = math.inf) -> list[str]:
        """The uids of those that have been in a queue since then, the heads of queues first."""
        placed = [
            (place, info.uid)
            for queue in self._hierarchy.queues.values()
            for place, info in enumerate(queue.pending.in_order())
            if info.queued_at <= since
        ]
        return [uid for _, uid in sorted(placed)]

    def contenders(self, uids: Collection[str]) -> Contenders | None:
        """None if no job that shares quota or nodes with these has an end in sight."""
        queues = self._related({self._workloads[uid].waits_in for uid in uids})
        running = [info for queue in queues for info in queue.holders.values()]
        if not any(map(self._run_times.has_basis, running)):
            return None
        waiting = [info for queue in queues for info in queue.pending.in_order()]
        record = self._run_times.record(running + waiting)
        return Contenders(
            [e.workload for e in running],
            [e.workload for e in waiting],
            record,
            self._reservations.record(waiting),
        )

    def time_left(self, uid: str, now: float) -> TimeLeft:
        info = self._workloads[uid]
        return time_left(self._run_times.timing(info), self._run_times.age(info, now))

    def _related(self, first: Collection[object]) -> list[ClusterQueueState]:
        """The queues that a chain of cohorts and shared nodes joins to these."""
        queues, flavors = list(self._hierarchy.queues.values()), self._hierarchy.flavors
        found = {each for each in queues if each in first}
        while True:
            trees, used = {e.tree for e in found}, {n for e in found for n in e.flavor_names}
            used &= flavors.keys()
            near = {n for n in flavors if self._hierarchy.may_share_nodes((n,), used)}
            more = {e for e in queues if e.tree in trees or not near.isdisjoint(e.flavor_names)}
            if more == found:
                return [each for each in queues if each in found]
            found = more


def set_start_condition(info: WorkloadInfo, update: StatusUpdate) -> None:
    """What an earlier leader wrote stands until there is a new estimate."""
    if info.waits_in is None:
        info.start_notice = None
        update.drop(names.START_ESTIMATED)
    elif info.start_notice is not None:
        is_known, message = info.start_notice
        update.set(names.START_ESTIMATED, is_known, "Simulated" if is_known else "NoBasis", message)
