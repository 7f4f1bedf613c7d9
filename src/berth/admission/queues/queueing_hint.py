"""A quick bound that lets a parked Workload sleep through a wake-up that cannot help it.

It is used only where trying the Workload would have no effect on any other.
"""

from bisect import bisect_right
from itertools import accumulate

from berth.admission.assignment import Assignment
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.resource_node import FlavorResource
from berth.admission.workload.info import Lack, Needs


def needs_of(assignment: Assignment) -> Needs | None:
    """What a failed assignment was short of, if it is simple enough to bound."""
    queue, pod_sets = assignment.queue, assignment.info.total_requests.pod_sets
    policy, cohort = queue.spec.preemption, queue.parent
    is_flat = cohort is None or (
        cohort.parent is None
        and policy.reclaim_within_cohort == "Any"
        and policy.borrow_within_cohort.policy == "Never"
    )
    if (
        assignment.held_back
        or not is_flat
        or len(pod_sets) > 1
        or len(queue.spec.resource_groups) > 1
    ):
        return None
    if assignment.info.last_tried or assignment.node_failures or queue.has_only_topologies:
        return None
    if pod_sets[0].min_count < pod_sets[0].count or pod_sets[0].topology:
        return None
    needs: Needs = ()
    for attempt in assignment.pod_sets[0].attempts:
        short: tuple[tuple[FlavorResource, int], ...] = ()
        for each in attempt.shortfalls:
            short += (((attempt.flavor, each.resource), each.needed),)
        if short:
            needs += (short,)
    return needs


class QueueingHint:
    """Bounds what one queue could give a Workload, under classical preemption."""

    def __init__(self, queue: ClusterQueueState) -> None:
        self._queue, self._policy = queue, queue.spec.preemption.within_cluster_queue
        self._free: dict[FlavorResource, int] = {}
        self._ladders: dict[FlavorResource, tuple[list[int], list[int]]] = {}

    def free(self, fr: FlavorResource) -> int:
        """The most that could be had with none of the queue's own Workloads gone."""
        if (free := self._free.get(fr)) is None:
            queue = self._queue
            unused = queue.subtree_quota.get(fr, 0) - queue.usage[fr]
            free = self._free[fr] = max(0, queue.available(fr), unused)
        return free

    def lacks(self, priority: int, needs: Needs) -> list[Lack]:
        """Something that each flavor lacks, whoever gives way. Empty if one may do."""
        highest, found = priority - (self._policy == "LowerPriority"), []
        for flavor in needs:
            for fr, amount in flavor:
                priorities, held = self._ladders.get(fr) or self._ladder(fr)
                if (rest := amount - held[bisect_right(priorities, highest)]) > self.free(fr):
                    found.append((fr, rest))
                    break
            else:
                return []
        return found

    def _ladder(self, fr: FlavorResource) -> tuple[list[int], list[int]]:
        """The holders' priorities in order, and what so many of them hold."""
        holders = self._queue.holders.values() if self._policy != "Never" else ()
        used = sorted(
            [(each.priority, each.charge.usage.get(fr, 0)) for each in holders if each.charge]
        )
        held = list(accumulate([amount for _, amount in used], initial=0))
        self._ladders[fr] = [priority for priority, _ in used], held
        return self._ladders[fr]
