"""Admits pending Workloads, one cycle at a time: the counterpart of Kueue's `pkg/scheduler`."""

import math
from collections.abc import Iterable
from functools import partial

from berth.admission.assignment import Assignment, CycleEntry, Target
from berth.admission.backfill.reservations import Reservations
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.cycle import AdmissionCycle
from berth.admission.flavor_assigner import FlavorAssigner
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.portions import Portions
from berth.admission.mode import Mode
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.preemption.targets import preemption_message
from berth.admission.queues.manager import Heads, QueueManager
from berth.admission.queues.queueing_hint import needs_of
from berth.admission.workload.info import PendingReason, PreemptionCause, WorkloadInfo
from berth.admission.workload_controller import WorkloadController
from berth.api import names
from berth.api.kueue.queues import Topology
from berth.config.kueue import AdmissionConfig


class AdmissionScheduler:
    """Kueue's `Scheduler`. What it decides counts at once, and is written later."""

    def __init__(
        self,
        config: AdmissionConfig,
        mode: Mode,
        cache: Cache,
        queues: QueueManager,
        preemptors: Preemptors,
        gangs: Gangs | None,
        reservations: Reservations,
        controller: WorkloadController,
    ) -> None:
        self._reservations = reservations
        self._config, self._mode, self._cache, self._queues = config, mode, cache, queues
        self._preemptors, self._gangs, self._controller = preemptors, gangs, controller
        self._portions = Portions() if gangs and mode.time_passes else None

    def schedule(self, now: float) -> list[CycleEntry] | None:
        """One cycle over one tree of queues. None means that every tree is at rest."""
        # 1. Take the head of each ClusterQueue.
        portions = self._portions
        heads = portions.resume(self._cache.hierarchy.trees, self._head_of) if portions else []
        if not (heads := heads or self._queues.heads(now, self._trees_take_turns(), self._head_of)):
            return self._rest(now)
        entries = []
        cycle = AdmissionCycle(
            self._config, self._cache, self._preemptors, self._gangs, self._reservations
        )
        try:
            self._reservations.prepare(heads)
            with cycle:
                if portions is not None:
                    heads = portions.take(heads, partial(self._contenders, cycle))
                # 2. Nominate: find flavors, victims and nodes for each.
                preemptors, assignments = cycle.nominate(heads)
                # 3. Order them: earlier preemptors first, then by borrowing or by fair share.
                for assignment in cycle.order(preemptors, assignments):
                    # 4. See whether it still fits, after those before it.
                    entry = cycle.process_entry(assignment)
                    self._record(entry, cycle.victims.values(), now)
                    # 5. Admit it, or else requeue it and preempt for it.
                    if entry.pending_reason is None:
                        self._admit(entry.assignment, now)
                    else:
                        self._requeue(entry, entry.pending_reason, now)
                        self._issue_preemptions(entry)
                    entries.append(entry)
        except Exception as error:  # One Workload must not stop the others.
            self._controller.fail(cycle.info or heads[0][0], error, now)
            self._queues.mark_changed(heads[0][1].tree)
        return entries

    def _rest(self, now: float) -> list[CycleEntry] | None:
        """A new reservation may call for another cycle."""
        self._reservations.rest()
        while self._reservations.faults:
            self._controller.note_fault(*self._reservations.faults.pop())
        return self.schedule(now) if self._queues.has_changed else None

    def _contenders(self, cycle: AdmissionCycle, heads: Heads) -> Iterable[WorkloadInfo]:
        """By quota alone, which costs no trial."""
        preemptors, viable = self._preemptors, []
        for info, queue in heads:
            cycle.info = info
            assigner = FlavorAssigner(self._config, self._cache, None, info, queue, preemptors)
            assignment = assigner.assign(info.last_tried)
            if assignment.is_viable and preemptors.nomination_of(info, queue) is None:
                viable.append(assignment)
        return (each.info for each in cycle.order([], viable))

    def _trees_take_turns(self) -> bool:
        """Where the order cannot matter, staying with one keeps it in the processor's cache."""
        if self._mode.time_passes or self._gangs or self._cache.hierarchy.all(Topology):
            return True
        rule = self._config.pods_ready
        return rule is not None and rule.blocks_admission

    def _head_of(self, queue: ClusterQueueState) -> WorkloadInfo | None:
        """Those that the queue would never take are parked on the way."""
        while (
            queue.active_status.is_active and (head := self._reservations.head(queue)) is not None
        ):
            if (refusal := self._cache.refusal(head, queue)) is None:
                return head
            parked = queue.pending.requeue(head, refusal, parks=True)
            self._controller.due.update(dict.fromkeys(parked))
            self._preemptors.withdraw(queue)
        return None

    def _record(self, entry: CycleEntry, leaving: Iterable[Target], now: float) -> None:
        """Keeps what later cycles need: its nomination and its holds."""
        assignment, preemptors = entry.assignment, self._preemptors
        info, queue = assignment.info, assignment.queue
        skipped = self._cache.skipped
        (skipped.add if entry.is_skipped else skipped.discard)(queue.name)
        if entry.is_hopeless and preemptors.spared_by(info):
            info.is_tried_alone = True
        # StrictFIFO lets another pass a preemptor, but not once that has cost a victim two runs.
        is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        if entry.awaits_preemption and (not is_strict or preemptors.repeats(assignment)):
            queue.pending.sticky = info
        if entry.is_nominated:
            preemptors.nominate(assignment, leaving, now)
        else:
            preemptors.withdraw(queue)
            if is_strict:
                queue.pending.sticky = None
        if (gangs := self._gangs) is not None:
            gangs.process(entry, now)
            if gangs.deadline(info) < (info.due_at or math.inf):
                self._controller.due[info.uid] = None
        self._reservations.process(entry)

    def _admit(self, assignment: Assignment, now: float) -> None:
        """Kueue's `admit` and `assumeWorkload`."""
        info = assignment.info
        info.reserving, info.reserved_at = assignment.admission(), int(now)
        info.failed_scans = ()
        self._controller.sync(info)

    def _requeue(self, entry: CycleEntry, reason: PendingReason, now: float) -> None:
        """Kueue's `requeueAndUpdate`."""
        assignment = entry.assignment
        info, queue = assignment.info, assignment.queue
        is_bounded = entry.is_hopeless and not (self._config.fair_strategies or info.is_slice)
        needs = needs_of(assignment) if is_bounded else None
        starts_over = entry.awaits_preemption or entry.is_hopeless
        info.last_tried = () if starts_over else assignment.last_tried
        has_failed = info.last_tried and not assignment.is_viable
        info.failed_scans = (*info.failed_scans, info.last_tried) if has_failed else ()
        if info.is_tried_alone:
            self._controller.set_queue(info, queue)
        parks = entry.is_hopeless and queue.spec.queueing_strategy != "StrictFIFO"
        concerned = queue.pending.requeue(
            info, reason, parks, needs, self._reservations.may_pass(assignment)
        )
        if self._mode.writes_reasons:
            self._controller.report_pending(concerned, reason, now)

    def _issue_preemptions(self, entry: CycleEntry) -> None:
        """Kueue's `IssuePreemptions`."""
        info, queue = entry.assignment.info, entry.assignment.queue
        for victim in entry.victims:
            if not victim.info.is_evicted:
                job_uid = info.workload.metadata.labels.get(names.JOB_UID, "")
                message = preemption_message(info, job_uid, queue, victim)
                victim.info.preemption = PreemptionCause(
                    victim.reason, message, info.workload, queue.name
                )
                self._controller.sync(victim.info)
