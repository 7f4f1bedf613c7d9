"""The decisions of one admission cycle. `scheduler` acts on them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from berth.admission.assignment import (
    AWAITS_PREEMPTION,
    FIT,
    NO_FIT,
    Assignment,
    CycleEntry,
    Target,
)
from berth.admission.backfill.reservations import Reservations
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState, CohortTree
from berth.admission.flavor_assigner import FlavorAssigner
from berth.admission.gang.gangs import Gangs
from berth.admission.preemption.fair_sharing import fair_sharing_order
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queues.manager import Heads
from berth.admission.resource_node import FlavorResource, ResourceNode, Usage
from berth.admission.workload.info import PendingReason, TopologyUsage, WorkloadInfo
from berth.config.kueue import AdmissionConfig

_OVERLAP = "Workload has overlapping preemption targets with another workload"
_DEFERRED = PendingReason(
    AWAITS_PREEMPTION, f"{_OVERLAP}, but will fit after these preemptions complete"
)
_OVERTAKEN = PendingReason(
    "WaitingForQuota", "Workload no longer fits after processing another workload"
)
_UNREADY = PendingReason(
    "WaitingForPodsReady", "waiting for all admitted workloads to be in PodsReady condition"
)


class _Overlay:
    """Usage that counts only for the length of a cycle."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._usage: defaultdict[ResourceNode, dict[FlavorResource, int]] = defaultdict(dict)
        self._topology_usage: TopologyUsage = ()

    def note(self, queue: ResourceNode, usage: Usage, topology_usage: TopologyUsage) -> None:
        total = self._usage[queue]
        for fr, amount in usage.items():
            total[fr] = total.get(fr, 0) + amount
        self._topology_usage += topology_usage

    def add(self, sign: int) -> None:
        for queue, usage in self._usage.items():
            queue.add(usage, sign)
        self._cache.tas.add(self._topology_usage, sign)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.add(-1)
        try:
            yield
        finally:
            self.add(1)


class AdmissionCycle:
    """Nominates, orders and checks the heads of one tree. On exit the cache is as it was."""

    def __init__(
        self,
        config: AdmissionConfig,
        cache: Cache,
        preemptors: Preemptors,
        gangs: Gangs | None,
        reservations: Reservations,
    ) -> None:
        self._reservations = reservations
        self._config, self._cache, self._preemptors, self._gangs = config, cache, preemptors, gangs
        self._promised = _Overlay(cache)  # What is kept for heads that have to wait.
        self._leaving = _Overlay(cache)
        self.victims: dict[str, Target] = {}  # Those of the entries so far.
        self.info: WorkloadInfo | None = None  # The head in hand, to which a fault is put down.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._promised.add(-1)
        if self._cache.removed:  # Victims that were being tried when a fault came.
            self._cache.restore(tuple(self._cache.removed))

    def nominate(self, heads: Heads) -> tuple[Heads, list[Assignment]]:
        """Kueue's `nominate`. Gives the preemptors that go first, and the others' assignments."""
        first: Heads = []
        if self._preemptors.first:
            self._promise_nodes_elsewhere(heads[0][1].tree)
            first, heads = self._split(heads)
        return first, [self._get_assignment(info, queue) for info, queue in heads]

    def order(self, first: Heads, assignments: list[Assignment]) -> Iterator[Assignment]:
        """Kueue's `makeIterator`. Each is chosen once those before it have been processed."""
        for info, queue in first:
            with self._leaving.suspended():
                # With more or other quota, it could take what is freed for a later one.
                assignment = None if queue is first[-1][1] else self._as_nominated(info, queue)
                assignment = assignment or self._get_assignment(info, queue)
            yield assignment
        gates = self._config.gates
        if self._config.fair_strategies and len(assignments) > 1:
            yield from fair_sharing_order(assignments, assignments[0].queue.tree.root, gates)
        elif "PrioritySortingWithinCohort" in gates:
            yield from sorted(assignments, key=_classical_order)
        else:
            yield from sorted(assignments, key=lambda e: (e.level, e.info.queued_at, e.info.uid))

    def _promise_nodes_elsewhere(self, tree: CohortTree) -> None:
        """Trees share no quota, but may share the domains that a preemptor waits for."""
        for queue in self._preemptors.first:
            if queue.tree is not tree:
                nominated = self._preemptors.nominations[queue].assignment
                self._promise(queue, {}, nominated.topology_usage)

    def _split(self, heads: Heads) -> tuple[Heads, Heads]:
        """The preemptors that go first, in their order, and the other heads."""
        preemptors, first = self._preemptors, []
        rest = {queue: info for info, queue in heads}
        for queue in preemptors.first:
            if queue in rest and preemptors.nomination_of(rest[queue], queue):
                first.append((rest.pop(queue), queue))
        return first, [(info, queue) for queue, info in rest.items()]

    def _as_nominated(self, info: WorkloadInfo, queue: ClusterQueueState) -> Assignment | None:
        nominated = self._preemptors.nominations[queue].assignment
        assignment = self._flavor_assigner(info, queue).assign_as(nominated)
        return assignment if assignment.is_viable else None

    def _get_assignment(self, info: WorkloadInfo, queue: ClusterQueueState) -> Assignment:
        """Kueue's `getAssignments`. A preemptor keeps to the flavors that it preempted for."""
        assignment = self._flavor_assigner(info, queue).assign(info.last_tried)
        if (nomination := self._preemptors.nomination_of(info, queue)) is None:
            return assignment
        old = nomination.assignment
        is_better = assignment.mode is FIT and assignment.level <= old.level
        is_same = [e.flavors for e in assignment.pod_sets] == [e.flavors for e in old.pod_sets]
        if is_better or (is_same and assignment.is_viable):
            return assignment
        kept = self._flavor_assigner(info, queue).assign(like=old)
        return kept if kept.is_viable else assignment

    def _flavor_assigner(self, info: WorkloadInfo, queue: ClusterQueueState) -> FlavorAssigner:
        self.info = info
        return FlavorAssigner(
            self._config,
            self._cache,
            self._gangs,
            info,
            queue,
            self._preemptors,
            self.victims,
            self._reservations,
        )

    def process_entry(self, assignment: Assignment) -> CycleEntry:
        """Kueue's `processEntry`: whether the head is admitted, preempts or goes on waiting."""
        self.info, queue, victims = assignment.info, assignment.queue, assignment.victims
        overlaps = bool(victims) and any(each.info.uid in self.victims for each in victims)
        is_displaced = not overlaps and self._has_lost_its_nodes(assignment)
        if overlaps or is_displaced:
            with self._leaving.suspended():
                assignment = self._flavor_assigner(assignment.info, queue).assign(like=assignment)
            if overlaps and assignment.mode is FIT:
                return self._defer(assignment, _DEFERRED)
        if not assignment.is_viable:
            may_reclaim = queue.spec.preemption.reclaim_within_cohort == "Any"
            if assignment.mode is not NO_FIT and not may_reclaim:
                self._promise(queue, _resources_to_reserve(assignment), assignment.topology_usage)
            # Nodes that are only promised may be free again in the next cycle.
            is_hopeless = not is_displaced and _is_last_scan(assignment)
            reason = PendingReason(assignment.reason, assignment.message)
            return CycleEntry(assignment, reason, is_hopeless)
        if not self._still_fits(assignment):
            # A preemptor's assignment counts on the victims of those before it.
            is_first = queue in self._preemptors.first and self._is_nominated(assignment)
            if assignment.mode is FIT and self.victims and is_first:
                return self._defer(assignment, _DEFERRED)
            return CycleEntry(assignment, _OVERTAKEN, is_skipped=bool(victims))
        if assignment.must_wait:
            return self._preempt(assignment)
        if not self._cache.unready:
            return CycleEntry(assignment)
        if self._is_nominated(assignment):
            return self._defer(assignment, _UNREADY)
        return CycleEntry(assignment, _UNREADY)

    def _is_nominated(self, assignment: Assignment) -> bool:
        return self._preemptors.nomination_of(assignment.info, assignment.queue) is not None

    def _defer(self, assignment: Assignment, pending_reason: PendingReason) -> CycleEntry:
        self._promise(assignment.queue, assignment.usage, assignment.topology_usage)
        return CycleEntry(
            assignment,
            pending_reason,
            is_nominated=self._is_nominated(assignment),
            is_skipped=pending_reason is _DEFERRED,
        )

    @contextmanager
    def _after_preemptions(self, assignment: Assignment) -> Iterator[None]:
        """With this cycle's victims gone, and the assignment's own."""
        own = [each.info for each in assignment.victims]
        with self._leaving.suspended():
            self._cache.remove(own)
            yield
            self._cache.restore(own)

    def _has_lost_its_nodes(self, assignment: Assignment) -> bool:
        """Whether an earlier entry took them, and left it its quota."""
        if not (assignment.topology_usage and assignment.is_viable):
            return False
        with self._after_preemptions(assignment):
            has_quota = assignment.queue.fits(assignment.usage)
            return has_quota and assignment.assign_topology(self._cache) is not None

    def _still_fits(self, assignment: Assignment) -> bool:
        if assignment.victims or self.victims:
            with self._after_preemptions(assignment):
                fits = self._fits(assignment)
        else:
            fits = self._fits(assignment)
        if assignment.must_wait or not fits:
            return fits
        if self.victims:
            # What victims hold is not free until they have left, whatever was promised of it.
            with self._promised.suspended():
                fits = assignment.queue.fits(assignment.usage)
        return fits and not (assignment.topology_usage and assignment.assign_topology(self._cache))

    def _fits(self, assignment: Assignment) -> bool:
        fits = assignment.queue.fits(assignment.usage)
        fits = fits and not (assignment.victims and assignment.assign_topology(self._cache))
        # Those before it may have taken what a reservation could spare.
        is_bound = fits and self._reservations.has_admitted
        reserved = self._reservations.to_respect(assignment) if is_bound else ()
        if reserved and any(each.quota_failure(assignment) for each in reserved):
            return False
        return fits and (self._gangs is None or self._gangs.still_holds(assignment, reserved))

    def _preempt(self, assignment: Assignment) -> CycleEntry:
        self._promise(assignment.queue, assignment.usage, assignment.topology_usage)
        for victim in assignment.victims:
            info = victim.info
            assert info.charge is not None
            self.victims[info.uid] = victim
            self._leaving.note(info.charge.queue, info.charge.usage, info.charge.topology_usage)
        victims = tuple(assignment.victims)
        awaited = f"preemption of {len(victims)} workload(s)" if victims else "exit of pods"
        reason = PendingReason(AWAITS_PREEMPTION, f"{assignment.message}. Pending the {awaited}")
        return CycleEntry(assignment, reason, victims=victims, is_nominated=True)

    def _promise(
        self, queue: ClusterQueueState, usage: Usage, topology_usage: TopologyUsage
    ) -> None:
        self._promised.note(queue, usage, topology_usage)
        queue.add(usage)
        self._cache.tas.add(topology_usage)


def _classical_order(assignment: Assignment) -> tuple[int, int, float, str]:
    """Kueue's `makeClassicalIterator`: those that borrow least go first."""
    info = assignment.info
    return assignment.level, -info.priority, info.queued_at, info.uid


def _is_last_scan(assignment: Assignment) -> bool:
    """The scans of several pod sets may chase each other, and never all reach their end."""
    info, last_tried = assignment.info, assignment.last_tried
    return not last_tried or (bool(info.last_tried) and last_tried in info.failed_scans)


def _resources_to_reserve(assignment: Assignment) -> Usage:
    """Kueue's `resourcesToReserve`: what a blocked head keeps from the heads after it."""
    kept = {}
    for fr, amount in assignment.usage.items():
        quota = assignment.queue.quotas[fr]
        extra = quota.borrowing_limit if assignment.level else 0
        most = amount if extra is None else quota.nominal + extra - assignment.queue.usage[fr]
        kept[fr] = max(0, min(amount, most))
    return kept
