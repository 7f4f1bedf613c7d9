"""Which blocked Workloads have a reservation, and when each is planned.

The first blocked Workload of a ClusterQueue has one, and so has each that holds nodes. One that
comes after it may start only if it should be gone in time, or leaves it room even if it stays.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from berth.admission.assignment import Assignment, CycleEntry
from berth.admission.backfill.earlier_waits import EarlierWaits
from berth.admission.backfill.planner import Outlook, Plan, Planner
from berth.admission.backfill.reservation import (
    LATE,
    Reservation,
    ReservationPast,
    ReservationRecord,
    RoomToLeave,
    Rules,
)
from berth.admission.backfill.run_times import RunTimes
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState, CohortTree
from berth.admission.cache.validation import hold_after
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.nominations import flavors_of
from berth.admission.mode import Mode
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queues.manager import Heads, QueueManager
from berth.admission.workload.info import WorkloadInfo
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.kueue.workload import Workload
from berth.pods.gang.batches import Placement

Options: TypeAlias = Callable[[WorkloadInfo, ClusterQueueState], list[Assignment]]

_MOST_FAILURES, _RETRY_AFTER = 4, 10.0  # Of a queue's Workloads for which there is no plan.
# Each Workload or pod that a plan looks at uses up so many seconds of an allowance, which comes
# back as time passes. Without any, old plans stand. So plans take a small share of the time.
_EACH_LOOK, _ALLOWANCE = 0.00005, 1.0
_PORTION = 0.1
# Shortest-first lends so much that honest jobs often stay too long, and idle room is dear.
_CHANCES_IF_SHORTEST_FIRST = 6


class Reservations:
    """Plans are made before a cycle that they bear on, and when every queue has come to rest."""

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
        self._gangs, self._run_times, self._options = gangs, run_times, options
        self._mode, self._is_fair, self._planner = mode, is_fair, Planner(cache, gangs)
        self._rules: dict[ClusterQueueState, Rules] = {}
        self._all: dict[WorkloadInfo, Reservation] = {}  # With those that have lost their place.
        self._first: dict[ClusterQueueState, Reservation] = {}
        self._holding: dict[str, Reservation] = {}  # Those with holds on nodes, by uid.
        self._lacking_nodes: dict[Reservation, None] = {}  # Only these bind other cohorts.
        # Those that an earlier leader reserved for, until taken up, and whether it held nodes.
        self._restored: dict[WorkloadInfo, bool] = {}
        self._earlier = EarlierWaits()
        self._failed: dict[ClusterQueueState, tuple[float, set[object]]] = {}
        self._unreviewed: dict[CohortTree, None] = {}
        self._timers: list[tuple[float, int, Reservation]] = []
        self._serial, self._now, self._busy_until = count(), 0.0, -math.inf
        self.binding: list[Reservation] = []  # In this cycle.
        self.faults: list[tuple[WorkloadInfo, Exception]] = []  # In plans. Not yet reported.
        self.has_admitted = False  # In this cycle, beside those.
        self.changed: dict[str, None] = {}  # The uids of those whose condition may be outdated.

    @property
    def work(self) -> int:
        """How many Workloads and pods all plans so far have looked at."""
        return self._planner.work

    def relink(self) -> None:
        self._rules, times = {}, self._run_times
        for queue in self._hierarchy.queues.values():
            choice, flavors = queue.backfill, self._hierarchy.flavors
            queue.pending.expected = times.guessed if choice == names.SHORTEST_FIRST else None
            if queue.active_status.is_active and (choice or self._gangs):
                delays = {e: hold_after(flavors[e], bool(choice)) for e in queue.flavor_names}
                if choice == names.BY_LIMIT:
                    rules = Rules(True, times.declared, times.declared_end, delays)
                elif choice:
                    rules = Rules(True, times.guessed, times.guessed_end, delays)
                else:
                    rules = Rules(False, times.predicted, times.predicted_end, delays, True)
                if choice == names.SHORTEST_FIRST:
                    rules = rules._replace(is_sparing=True, chances=_CHANCES_IF_SHORTEST_FIRST)
                if min(delays.values(), default=math.inf) < math.inf:
                    self._rules[queue] = rules
        self._holding.clear()  # Their flavors may be gone. Each is refused and planned again.
        for each in list(self._all.values()):
            self._end(each)
            if each.queue in self._rules:
                each.options, each.rules = None, self._rules[each.queue]
                each.planned_at = -math.inf
            else:
                self.forget(each.info)
        self._failed.clear()
        self._unreviewed = dict.fromkeys(queue.tree for queue in self._rules)
        self.binding = []

    def notice(self, info: WorkloadInfo, old: Workload | None) -> None:
        """When a Workload is first seen, its conditions say what an earlier leader did."""
        workload, status = info.workload, info.workload.status
        if workload.is_finished:
            if old is None or not old.is_finished:
                self._run_times.finished.append(info)
            if old is None:
                self._earlier.note_finished(workload)
        elif old is None and not status.reservation:
            is_held = status.condition(names.ROOM_HELD) is not None
            if is_held or status.condition(names.ROOM_RESERVED):
                self._restored[info] = is_held

    def record(self, infos: Iterable[WorkloadInfo]) -> ReservationRecord:
        """Of those of these Workloads that have been found blocked."""
        found = ReservationRecord({})
        for each in filter(None, map(self._all.get, infos)):
            found.by_uid[each.info.uid] = ReservationPast(
                each.since,
                each.has_lent,
                {info.uid: until for info, until in each.lent.items()},
                {namespace: tuple(times) for namespace, times in each.delayed_at.items()},
                each.plan is not None,
                each.info.uid in self._holding,
            )
        return found

    def adopt(self, record: ReservationRecord, workloads: Mapping[str, WorkloadInfo]) -> None:
        """Before the first cycle."""
        for uid, past in record.by_uid.items():
            info = workloads[uid]
            if (queue := self._queues.queue_of(info)) is None or queue not in self._rules:
                continue
            new = self._all[info] = Reservation(info, queue, self._rules[queue], past.since)
            new.has_lent = past.has_lent
            new.lent = {workloads[e]: until for e, until in past.lent.items() if e in workloads}
            new.delayed_at = {name: list(times) for name, times in past.delayed_at.items()}
            if past.has_plan:
                self._restored[info] = past.holds_nodes

    def forget(self, info: WorkloadInfo) -> None:
        """It has left its queue, or asks for something else."""
        self._restored.pop(info, None)
        if (reservation := self._all.pop(info, None)) is not None:
            self._holding.pop(info.uid, None)
            if self._first.get(reservation.queue) is reservation:
                del self._first[reservation.queue]
            self._unreviewed[reservation.queue.tree] = None
            self._end(reservation)

    def note_release(self, info: WorkloadInfo, tree: CohortTree) -> None:
        """It has given up quota, so what was expected of it no longer holds."""
        if not info.workload.is_finished:
            info.timing = None  # Less of its limit is left.
        if self._all:
            self._unreviewed[tree] = None
            for each in self._within(tree):
                each.is_stale = True

    def refresh(self, now: float) -> float:
        """Gives when it is next due."""
        self._now, timers = now, self._timers
        if self._run_times.finished:
            self._run_times.learn()
        while timers:
            due, _, reservation = timers[0]
            if reservation.timer == due:
                if due > now:
                    return due
                reservation.timer = math.inf
                self._reconsider(reservation)
            heapq.heappop(timers)
        return math.inf

    def note_holds(self, uid: str) -> None:
        """The Workload's holds on nodes have been made, moved or ended."""
        assert self._gangs is not None
        if uid in self._holding and not self._gangs.node_reservations.holds_of(uid):
            self._end(reservation := self._holding.pop(uid))
            self._reconsider(reservation)

    def head(self, queue: ClusterQueueState) -> WorkloadInfo | None:
        """The next to try. Behind a blocked Workload, that may be the shortest."""
        if queue.pending.expected is None:
            return queue.pending.head()
        first = self._settle(queue)
        return queue.pending.shortest_first(first.info if first else None)

    def prepare(self, heads: Heads) -> None:
        """Brings up to date the reservations that may bind these heads, which are of one tree."""
        self.binding, self.has_admitted = [], False
        if not self._rules:
            return
        tree, alone = heads[0][1].tree, heads[0][0] if len(heads) == 1 else None
        self._review(tree, alone, follows_pods=True)
        found = [each for each in self._within(tree) if each.info is not alone]
        for each in list(self._lacking_nodes):
            if each.queue.tree is not tree and any(self._share_nodes(each, q) for _, q in heads):
                self._update(each, follows_pods=True)
                found.append(each)
        self.binding = [each for each in found if each.plan is not None and not each.gives_way]

    def rest(self) -> None:
        """Nothing more can be admitted. Plans are made for conditions, holds and other cohorts."""
        if self._restored:
            self._restore()
        if self._mode.writes_reasons or self._gangs is not None:
            self._review_all()

    def prepare_to_explain(self) -> None:
        self._review_all()
        self.binding = [e for e in self._all.values() if e.plan is not None and not e.gives_way]

    def _review_all(self) -> None:
        while self._unreviewed:
            self._review(self._unreviewed.popitem()[0], None, follows_pods=False)

    def _review(self, tree: CohortTree, but: WorkloadInfo | None, follows_pods: bool) -> None:
        if self._restored:
            self._restore()
        for queue in tree.queues:
            first = self._settle(queue) if queue.pending else None
            while first and first.info is not but and not self._update(first, follows_pods):
                first = self._pass_over(first)
        for each in list(self._holding.values()):
            if each.queue.tree is tree and each.info is not but:
                self._update(each, follows_pods)

    def _within(self, tree: CohortTree) -> list[Reservation]:
        found = [self._first[queue] for queue in tree.queues if queue in self._first]
        for each in self._holding.values():
            if each.queue.tree is tree and self._first.get(each.queue) is not each:
                found.append(each)
        return found

    def _share_nodes(self, reservation: Reservation, queue: ClusterQueueState) -> bool:
        return self._hierarchy.may_share_nodes(reservation.rules.delays, queue.flavor_names)

    def _restore(self) -> None:
        """They need not wait again, and bind others from the first cycle."""
        restored, self._restored = self._restored, {}
        for info, is_held in restored.items():
            self.changed[info.uid] = None
            if (queue := self._queues.queue_of(info)) is not None and queue in self._rules:
                new = Reservation(info, queue, self._rules[queue], -math.inf)
                new = self._all.setdefault(info, new)
                if is_held and self._gangs is not None:
                    self._gangs.node_reservations.resume(info)
                first = self._first.get(queue)
                if first is None or queue.pending.turn(info) < queue.pending.turn(first.info):
                    self._first[queue] = new
        for each in list(self._first.values()):
            self._update(each, follows_pods=True)

    def _settle(self, queue: ClusterQueueState) -> Reservation | None:
        """Gives the queue's reservation to the first of its Workloads that is blocked."""
        if (rules := self._rules.get(queue)) is None:
            return None
        old, pending = self._first.get(queue), queue.pending
        until, failed = self._failed.get(queue, (math.inf, ()))
        if until <= self._now:
            del self._failed[queue]
            failed = ()
        is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        info = None if len(failed) >= _MOST_FAILURES else pending.first_blocked(failed, is_strict)
        if info is None or (old and old.info is info):
            return old
        if old and pending.turn(old.info) < pending.turn(info):
            return old
        if (new := self._all.get(info)) is None:
            since = self._earlier.first_since(info.workload, queue, self._now)
            if rules.is_chosen:
                since = min(info.queued_at, self._now)
            new = self._all[info] = Reservation(info, queue, rules, since)
        self._first[queue] = new
        if old is not None and old.info.uid not in self._holding:
            self._end(old)
        return new

    def _pass_over(self, first: Reservation) -> Reservation | None:
        """It has no plan. Gives the one that now has its place, if another has."""
        if first.is_early or first.timer < math.inf:  # It has yet to wait, or to be planned.
            return None
        _, failed = self._failed.setdefault(first.queue, (self._now + _RETRY_AFTER, set()))
        failed.add(first.info.total_requests)
        first.is_stale = True
        del self._first[first.queue]
        return self._settle(first.queue)

    def _reconsider(self, reservation: Reservation) -> None:
        reservation.is_stale = True
        self._unreviewed[reservation.queue.tree] = None
        self._queues.mark_changed(reservation.queue.tree)

    def _end(self, reservation: Reservation) -> None:
        self._wake_behind(reservation)
        self._lacking_nodes.pop(reservation, None)
        reservation.plan, reservation.is_stale, reservation.timer = None, True, math.inf
        reservation.lapses_at = math.inf
        if reservation.told is not None:
            reservation.told, self.changed[reservation.info.uid] = None, None

    def _wake_behind(self, reservation: Reservation) -> None:
        while reservation.holds_back:
            queue = reservation.holds_back.popitem()[0]
            if queue.pending.wake_held_back():
                self._queues.mark_changed(queue.tree)

    def _update(self, reservation: Reservation, follows_pods: bool) -> bool:
        """Plans again if need be. Gives whether it has a plan."""
        now, old = self._now, reservation.plan
        # Time outdates no plan at the instant at which it was made, or each would call for another.
        is_overdue = old is not None and now >= old.until and now > reservation.planned_at
        is_stale = reservation.is_stale or is_overdue
        if follows_pods and self._gangs and (reservation.is_early or (old and old.nodes)):
            is_stale |= reservation.pod_events != self._gangs.pods.view.event_count
        if not is_stale:
            return old is not None
        is_busy = self._mode.time_passes and self._busy_until > now + _ALLOWANCE
        is_busy &= reservation.planned_at > -math.inf
        if is_busy or (self._mode.plans_in_portions and self._busy_until > now + _PORTION):
            self._set_timer(reservation, self._busy_until)
            return old is not None
        reservation.timer = math.inf
        if old is not None and reservation.info.uid in self._holding:
            return self._plan(reservation, [old.assignment], is_held=True)
        if options := self._due_options(reservation):
            return self._plan(reservation, options, is_held=False)
        reservation.is_stale = reservation.is_early = False
        return False

    def _plan(self, reservation: Reservation, options: Sequence[Assignment], is_held: bool) -> bool:
        now, old, rules = self._now, reservation.plan, reservation.rules
        nodes = frozenset(old.nodes.nodes if old and old.nodes else ())
        predicted = Outlook(now, rules.end_of, rules.is_chosen or is_held, nodes)
        limited = Outlook(now, self._run_times.limited_end, False, nodes)
        due = -math.inf if is_held else reservation.trusts_predictions_from
        plan = self._earliest(reservation, options, limited if now < due else predicted)
        reservation.planned_at = now
        reservation.pod_events = self._gangs.pods.view.event_count if self._gangs else 0
        # It keeps its place meanwhile, or several in a row would each let the room empty.
        reservation.is_early = (
            plan is None
            and now < due
            and (reservation.is_early or bool(self._earliest(reservation, options, predicted)))
        )
        if plan is None:
            stands = self._lapse(reservation)
            if reservation.is_early:
                reservation.is_stale = False
                self._set_timer(reservation, due)
            return stands
        reservation.lapses_at = math.inf
        reservation.plan, reservation.is_stale, reservation.gives_way = plan, False, False
        reservation.note_delays(now)
        self._follow(reservation, plan, old)
        return True

    def _earliest(
        self, reservation: Reservation, options: Sequence[Assignment], outlook: Outlook
    ) -> Plan | None:
        began, plan = self._planner.work, None
        try:
            plan = self._planner.earliest(options, outlook)
        except Exception as error:  # One Workload must not stop the others.
            self.faults.append((reservation.info, error))
        spent = (self._planner.work - began) * _EACH_LOOK
        self._busy_until = max(self._busy_until, self._now) + spent
        return plan

    def _lapse(self, reservation: Reservation) -> bool:
        """Gives whether the old plan stands for now: a job's pods outlive its Workload briefly."""
        reservation.lapses_at = due = min(reservation.lapses_at, self._now + LATE)
        if (old := reservation.plan) is None or self._now >= due or not self._mode.time_passes:
            self._end(reservation)
            return False
        old.start, old.until, reservation.is_stale = max(old.start, due), due, False
        self._set_timer(reservation, due)
        return True

    def _follow(self, reservation: Reservation, plan: Plan, old: Plan | None) -> None:
        """What a new plan means for its Workload's holds and condition, and for those behind it."""
        now, info, told = self._now, reservation.info, reservation.told
        if plan.start > now:
            self._set_timer(reservation, plan.start)
        elif plan.is_known:  # If it is refused all the same, it gives way.
            reservation.queue.pending.wake_for(info)
            self._queues.mark_changed(reservation.queue.tree)
        if old is not None and (plan.start > max(old.start, now) or old.has_quota > plan.has_quota):
            self._wake_behind(reservation)
        self._lacking_nodes.pop(reservation, None)
        if self._gangs is not None and plan.has_quota and plan.nodes:
            self._lacking_nodes[reservation], held = None, self._gangs.node_reservations
            nodes = {each.node_name for each in held.holds_of(info.uid)}
            if info.uid in self._holding and nodes != plan.nodes.nodes:
                held.move(info, plan.holds())
        has_moved = told is None or (
            plan.is_known and abs(plan.start - told) > max(LATE, (told - now) / 10)
        )
        if self._mode.writes_reasons and (has_moved or (old and old.is_known != plan.is_known)):
            reservation.told, self.changed[info.uid] = plan.start, None

    def _due_options(self, reservation: Reservation) -> list[Assignment]:
        """The assignments for whose flavors it has waited long enough."""
        rules, found = reservation.rules, []
        if reservation.options is None:
            reservation.options = self._options(reservation.info, reservation.queue)
        for option in reservation.options:
            delay = max([rules.delays[each] for each in flavors_of(option)], default=math.inf)
            if delay < math.inf and (rules.is_chosen or self._planner.is_checked(option)):
                if reservation.since + delay <= self._now:
                    found.append(option)
                else:
                    self._set_timer(reservation, reservation.since + delay)
        if not found and reservation.plan is not None:
            self._end(reservation)
        return found

    def _set_timer(self, reservation: Reservation, due: float) -> None:
        if due < reservation.timer and self._mode.time_passes:
            reservation.timer = due
            if len(self._timers) > 64 + 4 * len(self._all):
                waiting = (each for each in self._all.values() if each.timer < math.inf)
                self._timers[:] = sorted((e.timer, next(self._serial), e) for e in waiting)
            else:
                heapq.heappush(self._timers, (due, next(self._serial), reservation))

    def place_holds(self, assignment: Assignment) -> Placement | None:
        """For a Workload that has quota, and that pods keep passing: where its holds should go.

        Once it has them, they follow its plan.
        """
        info, queue = assignment.info, assignment.queue
        if (rules := self._rules.get(queue)) is None:
            return None
        own = self._all.setdefault(info, Reservation(info, queue, rules, self._now))
        if info.uid in self._holding and own.plan is not None and own.plan.has_quota:
            return None
        self._holding.pop(info.uid, None)
        self._plan(own, [assignment], is_held=True)
        plan = own.plan if own.lapses_at == math.inf else None
        if plan is None or (placement := plan.holds()) is None:
            own.is_stale, self._unreviewed[queue.tree] = True, None
            return None
        self._holding[info.uid] = own
        return placement

    def to_respect(self, other: Assignment) -> list[RoomToLeave]:
        """The reservations that the assignment must leave room for."""
        if self._preemptors.nomination_of(other.info, other.queue):  # Its victims are leaving.
            return []
        return [
            RoomToLeave(each, each.plan, self._planner)
            for each in self.binding
            if each.plan is not None
            and not each.lends(other.info, self._run_times, self._now)
            and each.binds(other, self._is_fair)
        ]

    def process(self, entry: CycleEntry) -> None:
        """Before the cache counts an admission, and before a refused Workload is requeued."""
        assignment = entry.assignment
        if not self._rules:
            return
        self._unreviewed[assignment.queue.tree] = None
        if entry.pending_reason is None:
            self._note_admission(assignment)
        elif entry.is_hopeless and (own := self._all.get(assignment.info)) and own.plan:
            # Two that each waited for the other would never start.
            has_come = own.plan.is_known and own.plan.start <= own.planned_at
            if (has_come or assignment.held_back) and not own.is_stale:
                own.gives_way = True
                self._wake_behind(own)
        for each in self._holding_back(assignment):
            each.holds_back[assignment.queue] = None

    def _holding_back(self, assignment: Assignment) -> list[Reservation]:
        if not assignment.held_back:
            return []
        uids = {each.reserved_for for each in assignment.held_back}
        return [each for each in self.binding if each.info.uid in uids]

    def _note_admission(self, assignment: Assignment) -> None:
        """Keeps the plans true for the rest of the cycle. Most are then made again."""
        info = assignment.info
        self.has_admitted = bool(self.binding)
        for each in self.binding:
            plan, is_unchanged = each.plan, False
            if plan is not None and each.binds(assignment, self._is_fair):
                if each.lends(info, self._run_times, self._now):
                    plan.ending.append(info)
                    each.has_lent = True
                    each.lent[info], is_unchanged = plan.start, self._gangs is None
                elif plan.nodes is not None and assignment.placement is not None:
                    plan.nodes.take(assignment.placement)
            each.is_stale |= not is_unchanged
            self._unreviewed[each.queue.tree] = None

    def may_pass(self, assignment: Assignment) -> Callable[[WorkloadInfo], bool] | None:
        """For one that was held back: which of its like are short or early enough for a try."""
        if not (ahead := self._holding_back(assignment)):
            return None
        times, now = self._run_times, self._now
        return lambda info: any(
            each.lends(info, times, now) or each.lies_between(info, assignment) for each in ahead
        )

    def message(self, info: WorkloadInfo) -> str:
        """What its reservation is, if it has one."""
        if (reservation := self._all.get(info)) is None or reservation.plan is None:
            return ""
        lent = "Other jobs may use it if they should be gone by then"
        return f"Room is reserved for it {reservation.when}. {lent}."

    def set_condition(self, info: WorkloadInfo, update: StatusUpdate) -> None:
        if self._all and (message := self.message(info)):
            update.set(names.ROOM_RESERVED, True, "Backfill", message)
        elif update.status.condition(names.ROOM_RESERVED):
            reservation = self._all.get(info)
            is_undecided = info in self._restored or (
                reservation is not None and reservation.planned_at == -math.inf and self._unreviewed
            )
            if not (info.waits_in and is_undecided):
                update.drop(names.ROOM_RESERVED)
