"""One blocked Workload's reservation: whom it binds, and to whom it lends its room."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from berth.admission.assignment import Assignment, NodeFitFailure
from berth.admission.backfill.planner import EndOf, Plan, Planner
from berth.admission.backfill.run_times import RunTimes
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.resource_node import Share
from berth.admission.workload.info import WorkloadInfo
from berth.pods.framework.fit_error import Awaited
from berth.pods.gang.batches import Placement

LATE = 60.0  # To start and to stop pods takes time, which no prediction is blamed for.
# To let room empty wastes about one run time. A sparing queue risks that on predictions alone only
# for a Workload that has waited this many of its own, or this long.
_RUN_TIMES_WAITED, _LONGEST_WAIT = 10, 6 * 3600.0
_NOTHING = Awaited(frozenset(), (), frozenset())
_LAST_DATE = 2**37


class Rules(NamedTuple):
    """How one ClusterQueue reserves."""

    is_chosen: bool  # By its annotation. Otherwise it reserves only where nodes are checked.
    run_time: Callable[[WorkloadInfo], float]
    end_of: EndOf
    delays: dict[str, float]  # `hold-after`, by flavor.
    is_sparing: bool = False  # Behind jobs with no limits, it reserves late.
    # A namespace whose jobs have made a Workload late this often gets its room only by limits.
    chances: int = 2


class ReservationPast(NamedTuple):
    """What a reservation knows that no stored object says. The fields are as in `Reservation`."""

    since: float
    has_lent: bool
    lent: dict[str, float]  # By the Workload's uid.
    delayed_at: dict[str, tuple[float, ...]]
    has_plan: bool
    holds_nodes: bool


class ReservationRecord(NamedTuple):
    """A change: another engine's reservations, for a copy that has been given its Workloads."""

    by_uid: dict[str, ReservationPast]


@dataclass(slots=True, eq=False)
class Reservation:
    """It binds others only while it has a plan."""

    info: WorkloadInfo
    queue: ClusterQueueState
    rules: Rules
    since: float  # When it was first found blocked.
    options: list[Assignment] | None = None
    plan: Plan | None = None
    planned_at: float = -math.inf
    is_stale: bool = True
    pod_events: int = 0  # How many there had been when it was planned.
    gives_way: bool = False  # It was refused although its time had come.
    lapses_at: float = math.inf  # Set while no new plan is found, and the old one stands.
    has_lent: bool = False
    is_early: bool = False  # Predictions would give it a plan, but it may not trust them yet.
    told: float | None = None  # The start that its condition gives.
    timer: float = math.inf
    holds_back: dict[ClusterQueueState, None] = field(default_factory=dict)
    lent: dict[WorkloadInfo, float] = field(default_factory=dict)  # To whom, and until when.
    delayed_at: dict[str, list[float]] = field(default_factory=dict)  # By namespace.

    @property
    def trusts_predictions_from(self) -> float:
        """When its plan may first count on the end of a job that has no limit."""
        if self.has_lent or not self.rules.is_sparing:
            return -math.inf
        return self.since + min(_RUN_TIMES_WAITED * self.rules.run_time(self.info), _LONGEST_WAIT)

    def binds(self, other: Assignment, is_fair: bool) -> bool:
        """Whether the other comes after it, in its queue or as heads are ordered in a cycle."""
        own, plan, info, queue = self.info, self.plan, other.info, other.queue
        if plan is None or info is own:
            return False
        if queue is self.queue:
            return queue.pending.turn(own) < queue.pending.turn(info)
        borrows = other.level and queue.tree is self.queue.tree
        if not (plan.has_quota or borrows):  # A queue that is at its limit holds up no other.
            return False
        own_share = share = Share()
        if is_fair and borrows:
            queue.add(other.usage)
            own_share, share = plan.share, queue.share()
            queue.add(other.usage, -1)
        ahead = plan.level, own_share, -own.priority, own.queued_at, own.uid
        return ahead < (other.level, share, -info.priority, info.queued_at, info.uid)

    def lies_between(self, info: WorkloadInfo, bound: Assignment) -> bool:
        """Whether a Workload like one that it binds is itself or comes before it, and is free."""
        own, other = self.info, bound.info
        if bound.queue is self.queue:
            return self.queue.pending.turn(info) <= self.queue.pending.turn(own)
        return (info.queued_at, info.uid) < (own.queued_at, own.uid) < (other.queued_at, other.uid)

    def lends(self, info: WorkloadInfo, run_times: RunTimes, now: float) -> bool:
        """Whether the Workload should be gone in time."""
        if len(self.delayed_at.get(info.total_requests.namespace, ())) >= self.rules.chances:
            seconds = run_times.timing(info).allowed
        else:
            seconds = self.rules.run_time(info)
        return self.plan is None or now + seconds <= self.plan.start

    def note_delays(self, now: float) -> None:
        """Jobs that were in its room together and stay too long count as one delay."""
        for info, until in list(self.lent.items()):
            if info.charge is None:
                del self.lent[info]
            elif now > until + LATE:
                del self.lent[info]
                times = self.delayed_at.setdefault(info.total_requests.namespace, [])
                if not times or info.reserved_at >= int(times[-1]):
                    times.append(now)

    @property
    def when(self) -> str:
        """Its start, in words that change only when that has moved far."""
        assert self.plan is not None
        if not self.plan.is_known:
            return "until the pods in its way have ended"
        start = min(self.plan.start if self.told is None else self.told, _LAST_DATE)
        return f"from about {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC"


class RoomToLeave(NamedTuple):
    """A reservation, as an assignment that may outlast it sees it: a `ReservedRoom`."""

    reservation: Reservation
    plan: Plan
    planner: Planner

    def quota_failure(self, other: Assignment) -> NodeFitFailure | None:
        """A queue's nominal quota is its own, whoever waits in another."""
        own = self.reservation.queue
        shares = other.queue is own or (other.level and other.queue.tree is own.tree)
        if not shares or self.planner.leaves_quota(self.plan, other):
            return None
        return self.failure("quota", _NOTHING)

    def leaves_room(self, placement: Placement) -> bool:
        nodes = self.plan.nodes
        return nodes is None or nodes.leaves_room(placement, self.reservation.info.is_tried_alone)

    def holds(self) -> Placement | None:
        return Placement([], []) if self.plan.nodes is None else self.plan.holds()

    def failure(self, what: str, awaited: Awaited) -> NodeFitFailure:
        info, when = self.reservation.info, self.reservation.when
        message = f"it could delay Workload {info.workload}, for which {what} is reserved {when}"
        flavors = () if info.is_tried_alone else tuple(self.reservation.rules.delays)
        return NodeFitFailure(0, message, awaited, info.uid, flavors)
