"""Finds the earliest time at which a blocked Workload will have both quota and nodes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from berth.admission.assignment import Assignment
from berth.admission.backfill.node_forecast import NodeForecast
from berth.admission.backfill.run_times import GUESS, STOPPING
from berth.admission.cache.cache import Cache
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.nominations import ends_by_itself
from berth.admission.resource_node import Share
from berth.admission.workload.info import WorkloadInfo
from berth.api.core.pod import Pod
from berth.pods.gang.batches import Batch, Placement

EndOf = Callable[[WorkloadInfo, float], float]
_END = itemgetter(0)


@dataclass(slots=True)
class Plan:
    """When and how a Workload should start, if those that run end as expected."""

    assignment: Assignment
    start: float  # If it also waits for pods whose end is unknown, the soonest that it can be.
    ending: list[WorkloadInfo]  # Those in its cohort whose quota should be free by then.
    has_quota: bool  # Already.
    level: int
    share: Share
    until: float  # When the first of those that it waits for should have ended.
    is_known: bool = True
    nodes: NodeForecast | None = None
    placement: Placement | None = field(default=None, repr=False)  # Worked out when needed.

    def holds(self) -> Placement | None:
        if self.placement is None and self.nodes is not None:
            self.placement = self.nodes.placement()
        return self.placement


class Outlook(NamedTuple):
    """What a plan assumes."""

    now: float
    end_of: EndOf
    counts_on_unknown: bool  # Pods whose end is unknown are expected to end in time.
    preferred: frozenset[str]  # The nodes of its last plan.


class Planner:
    """It leaves the cache and the nodes as it found them."""

    def __init__(self, cache: Cache, gangs: Gangs | None) -> None:
        self._cache, self._gangs = cache, gangs
        self.work = 0  # How many Workloads and pods all plans so far have looked at.

    def earliest(self, options: Sequence[Assignment], outlook: Outlook) -> Plan | None:
        """Of the assignments that an idle cohort would allow, the one that can start first."""
        now, end_of = outlook.now, outlook.end_of
        timeline = [
            (end, info)
            for queue in options[0].queue.tree.queues
            for info in queue.holders.values()
            if (end := end_of(info, now)) < math.inf
        ]
        timeline.sort(key=_END)
        self.work += sum([1 + len(queue.holders) for queue in options[0].queue.tree.queues])
        if not (timeline or outlook.counts_on_unknown or self._foresees_any_end(outlook)):
            return None
        best = None
        for option in options:
            plan = self._plan(option, timeline, outlook)
            if plan is not None and (best is None or plan.start < best.start):
                best = plan
        return best

    def _foresees_any_end(self, outlook: Outlook) -> bool:
        """In any cohort. Where none is, as when no job has a limit, no node need be looked at."""
        for queue in self._cache.hierarchy.queues.values():
            self.work += 1 + len(queue.holders)
            if any(outlook.end_of(each, outlook.now) < math.inf for each in queue.holders.values()):
                return True
        return False

    def leaves_quota(self, plan: Plan, other: Assignment) -> bool:
        """Whether the plan still has its quota if the other gets in and stays."""
        cache, own = self._cache, plan.assignment
        gone = {*plan.ending, *[each.info for each in other.victims]}
        gone = {each for each in gone if each.charge is not None} - cache.removed
        cache.remove(gone)
        other.queue.add(other.usage)
        cache.tas.add(other.topology_usage)
        try:
            # Where nodes are checked, they say whether its domains are still free.
            return own.queue.fits(own.usage) and (plan.nodes is not None or self._has_domains(own))
        finally:
            cache.tas.add(other.topology_usage, -1)
            other.queue.add(other.usage, -1)
            cache.restore(gone)

    def _has_domains(self, option: Assignment) -> bool:
        has_any = option.topology_usage or option.topology_pod_sets()
        return not (has_any and option.assign_topology(self._cache))

    def _plan(
        self, option: Assignment, timeline: list[tuple[float, WorkloadInfo]], outlook: Outlook
    ) -> Plan | None:
        cache, queue, usage, now = self._cache, option.queue, option.usage, outlook.now
        has_quota, start, gone, misses = queue.fits(usage), now, 0, 0
        try:
            while not ((fits := queue.fits(usage)) and self._has_domains(option)):
                if gone == len(timeline):
                    return None
                misses += fits  # To choose domains is slow, so each try counts on more.
                start = timeline[min(gone + misses // 4, len(timeline) - 1)][0]
                while gone < len(timeline) and timeline[gone][0] <= start:
                    cache.remove((timeline[gone][1],))
                    gone += 1
            level = max([queue.borrow_level(fr, n)[0] for fr, n in usage.items()], default=0)
            share = Share()
            if level:
                queue.add(usage)
                share = queue.share()
                queue.add(usage, -1)
        finally:
            cache.restore([info for _, info in timeline[:gone]])
        until = timeline[0][0] if timeline else math.inf
        plan = Plan(option, start, [], has_quota, level, share, until)
        if self._gangs is not None and not self._add_nodes(plan, self._gangs, timeline, outlook):
            return None
        plan.ending = [info for end, info in timeline if end <= plan.start]
        return plan

    def is_checked(self, option: Assignment) -> bool:
        """Whether its pods would be tried on nodes."""
        gangs = self._gangs
        return bool(gangs and gangs.templates.pod_sets(option.info, option.admission()))

    def _add_nodes(
        self, plan: Plan, gangs: Gangs, timeline: list[tuple[float, WorkloadInfo]], outlook: Outlook
    ) -> bool:
        """Puts the start off until the nodes have room too. False: they never will."""
        info, now = plan.assignment.info, outlook.now
        if not (batches := self._batches(plan, gangs)):
            return True
        placer, unknown = gangs.pods.placer, set[str]()
        if placer.too_costly(batches, 1) or any(
            placer.ceiling(each.pod).when_empty.sum() < each.size for each in batches
        ):
            return False

        lifted, expected = set(gangs.reservation_holds()), {each: end for end, each in timeline}

        def end_of(pod: Pod) -> float:
            if pod.uid in lifted:
                return now
            if pod.terminating or pod.uid in gangs.owners.leaving:
                return now + STOPPING
            holder = gangs.hold_manager.holder_of(pod)
            if holder and (end := expected.get(holder) or outlook.end_of(holder, now)) < math.inf:
                return end
            is_service = holder and holder.timing and holder.timing.is_service
            if is_service or not (outlook.counts_on_unknown and ends_by_itself(pod)):
                return math.inf
            unknown.add(pod.uid)
            return now + GUESS

        likely = _nodes_of(gangs, (holder for _, holder in timeline))
        nodes = NodeForecast(
            gangs.pods, batches, likely, outlook.preferred, end_of, gangs.reservation_holds
        )
        self.work += nodes.work
        start = nodes.first_fit(plan.start)
        if start < math.inf and info.is_tried_alone:
            start, plan.placement = nodes.confirm(start)
        if start == math.inf:
            return False
        ends = [(end, pod.uid) for end, pod in nodes.gone if pod.node_name in nodes.nodes]
        known = [end for end, uid in ends if uid not in unknown]
        plan.is_known = len(known) == len(ends)
        plan.start = start if plan.is_known else max([plan.start, *known])
        plan.until = min([plan.until, *[end for end in known if end > now]])
        plan.nodes = nodes
        return True

    def _batches(self, plan: Plan, gangs: Gangs) -> list[Batch]:
        """None for a Workload that may get new nodes, until the nodes have refused it."""
        info, admission = plan.assignment.info, plan.assignment.admission()
        if not plan.has_quota and gangs.templates.may_get_nodes(admission):
            return []
        pod_sets = gangs.templates.pod_sets(info, admission)
        return gangs.templates.batches(info, pod_sets) if pod_sets else []


def _nodes_of(gangs: Gangs, holders: Iterable[WorkloadInfo]) -> Iterator[str]:
    placed = gangs.pods.placed
    for info in holders:
        for uid in gangs.hold_manager.uids_of(info):
            if uid in placed:
                yield placed[uid].node_name
