"""Which blocked Workloads have a reservation, and who may use their room meanwhile.

The first blocked Workload of a ClusterQueue has one, and so has each that holds nodes. One that
comes after it may start only if it should be gone in time, or leaves it room even if it stays.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import NamedTuple

from berth.admission.assignment import Assignment, CycleEntry, NodeFitFailure
from berth.admission.backfill.planner import EndOf, Outlook, Plan, Planner
from berth.admission.backfill.run_times import RunTimes
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.cache.validation import hold_after
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.node_fit import ReservedRoom
from berth.admission.gang.nominations import flavors_of
from berth.admission.mode import Mode
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queues.manager import QueueManager
from berth.admission.resource_node import Share
from berth.admission.workload.info import WorkloadInfo
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.kueue.workload import Workload
from berth.pods.framework.fit_error import Awaited
from berth.pods.gang.batches import Placement

Options = Callable[[WorkloadInfo, ClusterQueueState], list[Assignment]]

# A namespace whose jobs have made a Workload late this often gets its room only by their limits.
_CHANCES = 2
_LATE = 60.0  # To start and to stop pods takes time, which no prediction is blamed for.
_MOST_FAILURES, _RETRY_AFTER = 4, 10.0  # Of a queue's Workloads for which there is no plan.
# A plan that has looked at more Workloads and pods than this stands for a while, by their number.
_CHEAP, _PAUSE_FOR_EACH = 1000, 0.0002
_NOTHING = Awaited(frozenset(), (), frozenset())


class _Rules(NamedTuple):
    """How one ClusterQueue reserves."""

    is_chosen: bool  # By its annotation. Otherwise it reserves only where nodes are checked.
    run_time: Callable[[WorkloadInfo], float]
    end_of: EndOf
    delays: dict[str, float]  # By flavor.


@dataclass(slots=True, eq=False)
class _Blocked:
    """A Workload that has, or may get, a reservation."""

    info: WorkloadInfo
    queue: ClusterQueueState
    since: float
    options: list[Assignment] | None = None
    plan: Plan | None = None
    planned_at: float = -math.inf
    version: object = None  # Of the cluster, when it was planned.
    is_stale: bool = False
    gives_way: bool = False  # It was refused although its time had come.
    told: float | None = None  # The start that its condition gives.
    timer: float = math.inf
    lent: dict[WorkloadInfo, float] = field(default_factory=dict)  # To whom, and until when.
    delayed_at: dict[str, list[float]] = field(default_factory=dict)  # By namespace.


class Reservations:
    """Plans are made only when one is needed, and never in the middle of a cycle."""

    def __init__(
        self,
        cache: Cache,
        queues: QueueManager,
        preemptors: Preemptors,
        gangs: Gangs | None,
        run_times: RunTimes,
        options: Options,
        mode: Mode,
        is_fair: bool,
    ) -> None:
        self._hierarchy, self._queues, self._preemptors = cache.hierarchy, queues, preemptors
        self._gangs, self.run_times, self._options = gangs, run_times, options
        self._mode, self._is_fair, self._planner = mode, is_fair, Planner(cache, gangs)
        self._rules: dict[ClusterQueueState, _Rules] = {}
        self._blocked: dict[WorkloadInfo, _Blocked] = {}
        self._first: dict[ClusterQueueState, _Blocked] = {}
        self._holding: dict[str, _Blocked] = {}  # Those with holds on nodes, by uid.
        self._restored: dict[WorkloadInfo, None] = {}  # By the last leader. Not yet taken up.
        self._failed: dict[ClusterQueueState, tuple[float, set[object]]] = {}
        self._unsettled: dict[ClusterQueueState, None] = {}  # Whose first may have changed.
        self._held_back: dict[ClusterQueueState, None] = {}  # In which some wait for others' sake.
        self._timers: list[tuple[float, int, _Blocked]] = []
        self._serial, self._now, self._changes = count(), 0.0, 0
        self.binding: list[_Blocked] = []  # In this cycle.
        self.has_admitted = False  # In this cycle, beside those.
        self.changed: dict[str, None] = {}  # The uids of those whose condition may be outdated.

    def relink(self) -> None:
        self._rules, times = {}, self.run_times
        for queue in self._hierarchy.queues.values():
            choice, flavors = queue.backfill, self._hierarchy.flavors
            queue.pending.expected = times.guessed if choice == names.SHORTEST_FIRST else None
            if queue.active_status.is_active and (choice or self._gangs):
                delays = {e: hold_after(flavors[e], bool(choice)) for e in queue.flavor_names}
                if choice == names.BY_LIMIT:
                    rules = _Rules(True, times.declared, times.declared_end, delays)
                elif choice:
                    rules = _Rules(True, times.guessed, times.guessed_end, delays)
                else:
                    rules = _Rules(False, times.predicted, times.predicted_end, delays)
                if min(delays.values(), default=math.inf) < math.inf:
                    self._rules[queue] = rules
        for each in list(self._blocked.values()):
            each.options = each.version = None
            self._holding.pop(each.info.uid, None)
            if each.queue not in self._rules:
                self.forget(each.info)
        self._failed.clear()
        self._unsettled = dict.fromkeys(self._rules)

    def notice(self, info: WorkloadInfo, old: Workload | None) -> None:
        """When a Workload is first seen, its conditions say what an earlier leader did."""
        workload, status = info.workload, info.workload.status
        if workload.is_finished:
            if old is None or not old.is_finished:
                self.run_times.finished.append(info)
        elif old is None and not status.reservation:
            if status.condition(names.ROOM_RESERVED):
                self._restored[info] = None
            if self._gangs is not None and status.condition(names.ROOM_HELD):
                self._gangs.node_reservations.resume(info)

    def forget(self, info: WorkloadInfo) -> None:
        """It has left its queue, or asks for something else."""
        self._restored.pop(info, None)
        if (blocked := self._blocked.pop(info, None)) is not None:
            self._holding.pop(info.uid, None)
            if self._first.get(blocked.queue) is blocked:
                del self._first[blocked.queue]
            self._unsettled[blocked.queue] = None
            self._end(blocked)

    def note_release(self, info: WorkloadInfo) -> None:
        """It has given up quota, so what was expected of it no longer holds."""
        self._changes += 1
        info.timing = info.timing if info.workload.is_finished else None

    def refresh(self, now: float) -> float:
        """Gives when it is next due."""
        self._now, timers = now, self._timers
        if self.run_times.finished:
            self.run_times.learn()
        if self._holding:
            assert self._gangs is not None
            holds_of = self._gangs.node_reservations.holds_of
            for uid in [uid for uid in self._holding if not holds_of(uid)]:
                self._reconsider(self._holding.pop(uid))
        while timers:
            due, _, blocked = timers[0]
            if blocked.timer == due and self._blocked.get(blocked.info) is blocked:
                if due > now:
                    return due
                blocked.timer = math.inf
                self._reconsider(blocked)
            heapq.heappop(timers)
        return math.inf

    def _reconsider(self, blocked: _Blocked) -> None:
        blocked.version = None
        self._unsettled[blocked.queue] = None
        self._queues.mark_changed(blocked.queue.tree)
        self._wake_held_back()

    def head(self, queue: ClusterQueueState) -> WorkloadInfo | None:
        """The next to try. Behind a blocked Workload, that may be the shortest."""
        if queue.pending.expected is None:
            return queue.pending.head()
        self._unsettled.pop(queue, None)
        first = self._settle(queue)
        return queue.pending.shortest_first(first.info if first else None)

    def prepare(self, heads: Sequence[tuple[WorkloadInfo, ClusterQueueState]], now: float) -> None:
        """Brings up to date the reservations that may bind these heads."""
        self._now, self.binding, self.has_admitted = now, [], False
        if not (self._rules or self._restored):
            return
        if self._restored:
            self._restore()
        for _, queue in heads:
            if queue in self._rules and queue.pending.expected is None:
                self._unsettled[queue] = None
        while self._unsettled:
            self._settle(self._unsettled.popitem()[0])
        for queue in list(self._first):
            while (first := self._first.get(queue)) and self._concerns(first, heads):
                if self._update(first) or not self._pass_over(first):
                    break
        for blocked in self._holding.values():
            self._update(blocked)
        for each in dict.fromkeys((*self._first.values(), *self._holding.values())):
            if each.plan is not None and not each.gives_way and self._concerns(each, heads):
                self.binding.append(each)

    def _concerns(
        self, blocked: _Blocked, heads: Sequence[tuple[WorkloadInfo, ClusterQueueState]]
    ) -> bool:
        """With no heads, every reservation is asked for."""
        for info, queue in heads:
            if info is not blocked.info and (
                queue.tree is blocked.queue.tree or self._may_share_nodes(blocked, queue)
            ):
                return True
        return not heads

    def _may_share_nodes(self, blocked: _Blocked, queue: ClusterQueueState) -> bool:
        """Flavors that give one label different values have no node in common."""
        if self._gangs is None:
            return False
        flavors = self._hierarchy.flavors
        for own in blocked.queue.flavor_names:
            for other in queue.flavor_names:
                theirs = flavors[other].spec.node_labels
                if all(theirs.get(k, v) == v for k, v in flavors[own].spec.node_labels.items()):
                    return True
        return False

    def rest(self, now: float) -> None:
        """Nothing more can be admitted. Plans are made for the sake of conditions and holds."""
        if self._rules and (self._mode.writes_reasons or self._holding):
            self.prepare((), now)

    def prepare_to_explain(self) -> None:
        self.prepare((), self._now)

    def _restore(self) -> None:
        restored, self._restored = self._restored, {}
        for info in restored:
            self.changed[info.uid] = None
            if (queue := self._queues.queue_of(info)) in self._rules:
                assert queue is not None
                blocked = self._blocked[info] = _Blocked(info, queue, -math.inf)
                first = self._first.get(queue)
                if first is None or queue.pending.turn(info) < queue.pending.turn(first.info):
                    self._first[queue] = blocked

    def _settle(self, queue: ClusterQueueState) -> _Blocked | None:
        """Gives the queue's reservation to the first of its Workloads that is blocked."""
        if (rules := self._rules.get(queue)) is None:
            return None
        old, pending = self._first.get(queue), queue.pending
        until, failed = self._failed.get(queue, (math.inf, ()))
        if until <= self._now:
            del self._failed[queue]
            failed = ()
        info = (
            None
            if len(failed) >= _MOST_FAILURES
            else pending.first_blocked(failed, queue.spec.queueing_strategy == "StrictFIFO")
        )
        if info is None or (
            old and (old.info is info or pending.turn(old.info) < pending.turn(info))
        ):
            return old
        since = min(info.queued_at, self._now) if rules.is_chosen else self._now
        new = self._first[queue] = self._blocked.setdefault(info, _Blocked(info, queue, since))
        if old is not None and old.info.uid not in self._holding:
            self._end(old)
        return new

    def _pass_over(self, first: _Blocked) -> bool:
        """It has no plan. Gives whether another now has its place."""
        if first.timer < math.inf:  # It has yet to wait for `hold-after`.
            return False
        _, failed = self._failed.setdefault(first.queue, (self._now + _RETRY_AFTER, set()))
        failed.add(first.info.total_requests)
        del self._first[first.queue]
        return self._settle(first.queue) is not None

    def _end(self, blocked: _Blocked) -> None:
        if blocked.plan is not None:
            self._wake_held_back()
        blocked.plan, blocked.version, blocked.timer = None, None, math.inf
        if blocked.told is not None:
            blocked.told, self.changed[blocked.info.uid] = None, None

    def _wake_held_back(self) -> None:
        while self._held_back:
            queue = self._held_back.popitem()[0]
            if queue.pending.wake_held_back():
                self._queues.mark_changed(queue.tree)

    def _update(self, blocked: _Blocked, options: Sequence[Assignment] = ()) -> bool:
        """Plans again if need be. Gives whether it has a plan."""
        now, old, gangs = self._now, blocked.plan, self._gangs
        version = self._changes, gangs.pods.view.event_count if gangs else 0
        if blocked.version is not None and not options:
            is_same = blocked.version == version and not blocked.is_stale
            if is_same and (old is None or now < old.until):
                return old is not None
            is_costly = old is not None and old.work > _CHEAP and self._mode.time_passes
            if old and is_costly and now < (due := blocked.planned_at + old.work * _PAUSE_FOR_EACH):
                self._set_timer(blocked, due)
                return True
        rules, is_held = self._rules[blocked.queue], blocked.info.uid in self._holding
        blocked.version, blocked.planned_at, blocked.timer = version, now, math.inf
        blocked.is_stale = False
        hopes = rules.is_chosen or is_held or bool(options)
        nodes = frozenset(old.nodes.nodes if old and old.nodes else ())
        if is_held and old is not None and not options:
            options = [old.assignment]
        plan = None
        if options := options or self._due_options(blocked, rules):
            plan = self._planner.earliest(options, Outlook(now, rules.end_of, hopes, nodes))
        if plan is None:
            timer = blocked.timer
            self._end(blocked)
            blocked.version, blocked.timer = version, timer
            return False
        blocked.plan, blocked.gives_way = plan, False
        self._note_delays(blocked)
        self._follow(blocked, plan, old)
        return True

    def _follow(self, blocked: _Blocked, plan: Plan, old: Plan | None) -> None:
        """What a new plan means for its Workload's holds and condition, and for those behind it."""
        now, info = self._now, blocked.info
        if plan.start > now:
            self._set_timer(blocked, plan.start)
        elif plan.is_known:  # If it is refused all the same, it gives way.
            blocked.queue.pending.wake_for(info)
            self._queues.mark_changed(blocked.queue.tree)
        if old is not None and plan.start > old.start:
            self._wake_held_back()
        if self._gangs is not None and info.uid in self._holding and plan.nodes:
            held = self._gangs.node_reservations
            if plan.nodes.nodes != {each.node_name for each in held.holds_of(info.uid)}:
                held.move(info, plan.holds())
        told = blocked.told
        if self._mode.writes_reasons and (
            told is None or abs(plan.start - told) > max(_LATE, (told - now) / 10)
        ):
            blocked.told, self.changed[info.uid] = plan.start, None

    def _due_options(self, blocked: _Blocked, rules: _Rules) -> list[Assignment]:
        """The assignments for whose flavors it has waited long enough."""
        if blocked.options is None:
            blocked.options = self._options(blocked.info, blocked.queue)
        found = []
        for option in blocked.options:
            delay = max([rules.delays[each] for each in flavors_of(option)], default=math.inf)
            if delay < math.inf and (rules.is_chosen or self._planner.is_checked(option)):
                if blocked.since + delay <= self._now:
                    found.append(option)
                else:
                    self._set_timer(blocked, blocked.since + delay)
        return found

    def _set_timer(self, blocked: _Blocked, due: float) -> None:
        if due < blocked.timer and self._mode.time_passes:
            blocked.timer = due
            if len(self._timers) > 64 + 4 * len(self._blocked):
                waiting = (each for each in self._blocked.values() if each.timer < math.inf)
                self._timers[:] = sorted((e.timer, next(self._serial), e) for e in waiting)
            else:
                heapq.heappush(self._timers, (due, next(self._serial), blocked))

    def _note_delays(self, blocked: _Blocked) -> None:
        """Jobs that were let in together and stay too long count as one delay."""
        for info, until in list(blocked.lent.items()):
            if info.charge is None:
                del blocked.lent[info]
            elif self._now > until + _LATE:
                del blocked.lent[info]
                times = blocked.delayed_at.setdefault(info.total_requests.namespace, [])
                if not times or info.reserved_at >= int(times[-1]):
                    times.append(self._now)

    def place_holds(self, assignment: Assignment) -> Placement | None:
        """For a Workload that has quota, and that pods keep passing: where its holds should go."""
        info, queue = assignment.info, assignment.queue
        if queue not in self._rules:
            return None
        blocked = self._blocked.setdefault(info, _Blocked(info, queue, self._now))
        blocked.since = -math.inf
        self._holding.pop(info.uid, None)
        plan = blocked.plan if self._update(blocked, [assignment]) else None
        if plan is None or (placement := plan.holds()) is None:
            self._reconsider(blocked)
            return None
        self._holding[info.uid] = blocked
        return placement

    def _binds(self, blocked: _Blocked, plan: Plan, other: Assignment) -> bool:
        """Whether the other comes after it, in its queue or as heads are ordered in a cycle."""
        own, info, queue = blocked.info, other.info, other.queue
        if info is own or self._preemptors.nomination_of(info, queue):
            return False
        if queue is blocked.queue:
            return queue.pending.turn(own) < queue.pending.turn(info)
        is_same_tree = queue.tree is blocked.queue.tree
        if not plan.has_quota and not (is_same_tree and other.level):
            return False
        own_share = share = Share()
        if self._is_fair and is_same_tree and other.level:
            queue.add(other.usage)
            own_share, share = plan.share, queue.share()
            queue.add(other.usage, -1)
        ahead = plan.level, own_share, -own.priority, own.queued_at, own.uid
        return ahead < (other.level, share, -info.priority, info.queued_at, info.uid)

    def _lends(self, blocked: _Blocked, plan: Plan, info: WorkloadInfo) -> bool:
        """Whether the Workload should be gone in time."""
        if len(blocked.delayed_at.get(info.total_requests.namespace, ())) >= _CHANCES:
            seconds = self.run_times.timing(info).allowed
        else:
            seconds = self._rules[blocked.queue].run_time(info)
        return self._now + seconds <= plan.start

    def to_respect(self, other: Assignment) -> list["Claim"]:
        """The reservations that the assignment must leave room for."""
        return [
            Claim(self._planner, each.info, plan)
            for each in self.binding
            if (plan := each.plan) is not None
            and not self._lends(each, plan, other.info)
            and self._binds(each, plan, other)
        ]

    def process(self, entry: CycleEntry) -> None:
        """Before the cache counts an admission, and before a refused Workload is requeued."""
        assignment = entry.assignment
        info, queue = assignment.info, assignment.queue
        if entry.pending_reason is None:
            self._note_admission(assignment)
        elif entry.is_hopeless and queue in self._rules:
            self._unsettled[queue] = None
            own = self._blocked.get(info)
            if own is not None and own.plan is not None:
                has_come = own.plan.is_known and own.plan.start <= own.planned_at
                if (has_come or assignment.held_back) and not own.gives_way:
                    own.gives_way = True
                    self._wake_held_back()
        if assignment.held_back:
            self._held_back[queue] = None

    def _note_admission(self, assignment: Assignment) -> None:
        """Keeps the plans true for the rest of the cycle. Most are then made again."""
        info, unharmed = assignment.info, []
        self.has_admitted = bool(self.binding)
        for blocked in self.binding:
            if (plan := blocked.plan) is None or not self._binds(blocked, plan, assignment):
                continue
            if self._lends(blocked, plan, info):
                plan.ending.append(info)
                blocked.lent[info] = plan.start
                unharmed += [blocked] * (plan.nodes is None)
            elif plan.nodes is not None and assignment.placement is not None:
                plan.nodes.take(assignment.placement)
        for blocked in *self._first.values(), *self._holding.values():
            if blocked not in unharmed and self._concerns(blocked, [(info, assignment.queue)]):
                blocked.is_stale = True

    def may_pass(self, assignment: Assignment) -> Callable[[WorkloadInfo], bool] | None:
        """For one that was held back: which of its like are short enough to be worth a try."""
        if not assignment.held_back:
            return None
        uids = {each.reserved_for for each in assignment.held_back}
        tests = [
            partial(self._lends, each, each.plan)
            for each in self.binding
            if each.info.uid in uids and each.plan is not None
        ]
        return tests[0] if len(tests) == 1 else lambda info: any(test(info) for test in tests)

    def message(self, info: WorkloadInfo) -> str:
        """What its reservation is, if it has one."""
        blocked = self._blocked.get(info)
        if blocked is None or (plan := blocked.plan) is None:
            return ""
        when = _when(plan, plan.start if blocked.told is None else blocked.told)
        return f"Room is reserved for it {when}. Others may use it if they should be gone by then."

    def set_condition(self, info: WorkloadInfo, update: StatusUpdate) -> None:
        if self._blocked and (message := self.message(info)):
            update.set(names.ROOM_RESERVED, True, "Backfill", message)
        elif update.status.condition(names.ROOM_RESERVED) and not (
            info.waits_in and info in self._restored
        ):
            update.drop(names.ROOM_RESERVED)


class Claim(ReservedRoom):
    """A reservation, as an assignment that must leave it room sees it."""

    def __init__(self, planner: Planner, info: WorkloadInfo, plan: Plan) -> None:
        self._planner, self._info, self._plan = planner, info, plan

    def quota_failure(self, other: Assignment) -> NodeFitFailure | None:
        """A queue's nominal quota is its own, whoever waits in another."""
        own = self._plan.assignment.queue
        shares = other.queue is own or (other.level and other.queue.tree is own.tree)
        if not shares or self._planner.leaves_quota(self._plan, other):
            return None
        return self.failure("quota", _NOTHING)

    def leaves_room(self, placement: Placement) -> bool:
        nodes = self._plan.nodes
        return nodes is None or nodes.leaves_room(placement, self._info.is_tried_alone)

    def holds(self) -> Placement | None:
        return self._plan.holds()

    def failure(self, what: str, awaited: Awaited) -> NodeFitFailure:
        plan, workload = self._plan, self._info.workload
        message = f"it could delay Workload {workload}, for which {what} is reserved"
        return NodeFitFailure(0, f"{message} {_when(plan, plan.start)}", awaited, self._info.uid)


def _when(plan: Plan, start: float) -> str:
    if not plan.is_known:
        return "until the pods in its way have ended"
    return f"from about {datetime.fromtimestamp(min(start, 2**37), UTC):%Y-%m-%d %H:%M} UTC"
