"""A quick bound that lets a parked Workload sleep through a wake-up that cannot help it.

It is used only where trying the Workload would have no effect on any other.
"""

from berth.admission.entry import Entry, Needs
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


def is_hopeless(queue: Queue, entry: Entry, needs: Needs) -> bool:
    """Under classic preemption: whether every flavor lacks something, whoever gives way."""
    return all(any(_is_beyond(queue, entry, *need) for need in flavor) for flavor in needs)


def _is_beyond(queue: Queue, entry: Entry, slot: Slot, amount: int) -> bool:
    policy = queue.spec.preemption.within_cluster_queue
    highest = entry.priority - (policy == "LowerPriority")
    for holder in queue.holders.values() if policy != "Never" else ():
        if holder.priority <= highest and holder.charge is not None:
            amount -= holder.charge.usage.get(slot, 0)
    return amount > max(0, queue.available(slot)) and queue.borrowed(slot, amount) > 0
