"""A quick bound that lets a parked Workload sleep through a wake-up that cannot help it.

It is used only where trying the Workload would have no effect on any other.
"""

from bisect import bisect_right
from itertools import accumulate

from berth.admission.entry import Needs
from berth.admission.hierarchy import Queue
from berth.admission.offer import Offer
from berth.admission.quota import Slot


def needs_of(offer: Offer) -> Needs | None:
    """For a failed offer that is simple enough to bound."""
    queue, wants = offer.queue, offer.entry.demand.wants
    policy, cohort = queue.spec.preemption, queue.parent
    is_flat = cohort is None or (
        cohort.parent is None
        and policy.reclaim_within_cohort == "Any"
        and policy.borrow_within_cohort.policy == "Never"
    )
    if not is_flat or len(wants) > 1 or len(queue.spec.resource_groups) > 1 or offer.entry.memory:
        return None
    if offer.misfits:
        return None
    if wants[0].min_count < wants[0].count or wants[0].topology or queue.has_only_topologies:
        return None
    return tuple(
        tuple(((attempt.flavor, each.resource), each.needed) for each in attempt.shortfalls)
        for attempt in offer.parts[0].attempts
        if attempt.shortfalls
    )


class Prospects:
    """Of one queue as it stands, under classic preemption."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._policy = queue, queue.spec.preemption.within_cluster_queue
        self._reaches: dict[Slot, tuple[list[int], list[int]]] = {}

    def are_hopeless(self, priority: int, needs: Needs) -> bool:
        """Whether every flavor lacks something, whoever gives way."""
        highest = priority - (self._policy == "LowerPriority")
        for flavor in needs:
            for slot, amount in flavor:
                priorities, reach = self._reaches.get(slot) or self._reach(slot)
                if amount > reach[bisect_right(priorities, highest)]:
                    break
            else:
                return False
        return True

    def _reach(self, slot: Slot) -> tuple[list[int], list[int]]:
        """The holders' priorities in order, and what could be had with so many of them gone."""
        queue = self._queue
        holders = queue.holders.values() if self._policy != "Never" else ()
        used = sorted(
            (each.priority, each.charge.usage.get(slot, 0)) for each in holders if each.charge
        )
        free = max(0, queue.available(slot), queue.subtree.get(slot, 0) - queue.usage[slot])
        reach = list(accumulate((amount for _, amount in used), initial=free))
        self._reaches[slot] = [priority for priority, _ in used], reach
        return self._reaches[slot]
