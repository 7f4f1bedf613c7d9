"""The differences that docs/compatibility.md lists, each with a way to undo it in berth.

A step that differs is put down to these only if, with them undone, berth gives Kueue's answer.
"""

from contextlib import ExitStack
from functools import cmp_to_key
from itertools import combinations, product
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from berth.admission import cycle, host_replacement
from berth.admission.cache import tas_cache
from berth.admission.cache.pending_workloads import PendingWorkloads
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queues.manager import QueueManager
from berth.admission.workload_controller import WorkloadController


def waking_at_once(berth):
    wake = QueueManager.wake

    def wake_later(manager, trees):
        berth.later(1, lambda trees=list(trees): wake(manager, trees))

    return patch.object(QueueManager, "wake", wake_later)


def served_preemptor(berth):
    """Kueue also puts a LocalQueue's usage before the Workload that has preempted."""
    head = PendingWorkloads.head

    def by_usage_first(pending):
        sticky, pending.sticky = pending.sticky, None
        other, pending.sticky = head(pending), sticky
        return other if other and sticky and other.usage_rank < sticky.usage_rank else head(pending)

    stack = ExitStack()
    stack.enter_context(patch.object(Preemptors, "nominate", lambda *_: None))
    stack.enter_context(patch.object(PendingWorkloads, "head", by_usage_first))
    return stack


def promised_domains(berth):
    process, delete = cycle.AdmissionCycle.process_entry, WorkloadController.delete

    def gives_up(self, assignment):
        entry = process(self, assignment)
        if entry.assignment.is_viable:
            return entry
        is_hopeless = cycle._is_last_scan(entry.assignment)
        return cycle.CycleEntry(entry.assignment, entry.pending_reason, is_hopeless)

    def delete_and_wake(controller, workload):
        """What Kueue has set aside is tried again even when a waiting Workload is deleted."""
        info = controller.workloads.get(workload.metadata.uid)
        queue = info and controller._queues.queue_of(info)
        delete(controller, workload)
        controller._queues.wake([queue.tree] if queue else [])

    stack = ExitStack()
    stack.enter_context(patch.object(cycle.AdmissionCycle, "process_entry", gives_up))
    stack.enter_context(patch.object(WorkloadController, "delete", delete_and_wake))
    return stack


def endless_scan(berth):
    """One that berth set aside in an earlier step still blocks its queue in Kueue."""
    engine = berth.scheduler.admission
    for info in engine._workloads.values():
        if len(info.total_requests.pod_sets) > 1 and (queue := engine._queues.queue_of(info)):
            queue.pending._activate(queue.pending._members[info.uid][2])
    return patch.object(cycle, "_is_last_scan", lambda assignment: not assignment.last_tried)


def group_kept_together(berth):
    return patch.object(host_replacement, "_partners_hosts", lambda *_: ())


def slice_mended(berth):
    scope, choose = tas_cache.replacement_scope, tas_cache.choose

    def innermost_only(kept, near, levels, resources, lost):
        within, asked = scope(kept, near, levels, resources, lost)
        is_mended = asked.slices != resources.slices
        return within, replace(asked, slices=asked.slices[-1:]) if is_mended else asked

    def needs_a_level(leaves, levels, resources, count):
        """Every pod set that it is asked about had slices."""
        has_level = resources.level or resources.slices
        return choose(leaves, levels, resources, count) if has_level else "no level"

    return patch.multiple(tas_cache, replacement_scope=innermost_only, choose=needs_a_level)


LISTED = waking_at_once, served_preemptor, promised_domains, endless_scan
OF_HOSTS = group_kept_together, slice_mended


class Manner(NamedTuple):
    """How berth takes one step. The default is its own."""

    undone: tuple = ()
    # Kueue tries blocked heads without end, so a write finds their scans at any flavor.
    cycles: int = 0
    leaving_order: int = 0  # Victims leave together, or else in turn, by name or (-1) against it.
    rests: bool = True  # Between two victims. Otherwise the next leaves after one cycle.
    replacing_order: int = 1  # Of Workloads that lose the same host. Kueue's is by chance.

    def __str__(self):
        return " and ".join(each.__name__ for each in self.undone) or "timing"

    def applied_to(self, berth):
        stack = ExitStack()
        if self.replacing_order < 0:
            order = host_replacement.replacing_order
            backwards = cmp_to_key(lambda one, other: 1 if order(one) < order(other) else -1)
            stack.enter_context(patch.object(host_replacement, "replacing_order", backwards))
        for undo in self.undone:
            stack.enter_context(undo(berth))
        return stack


def other_manners(step, victims):
    """The fewest differences first."""
    is_of_host = step[1]["kind"] == "Node"
    listed, orders = (OF_HOSTS + LISTED, (1, -1)) if is_of_host else (LISTED, (1,))
    leavings = [(0, True), *(product((1, -1), (True, False)) if len(victims) > 1 else [(1, True)])]
    for size in range(len(LISTED) + 1):
        for undone in combinations(listed, size):
            for leaving, cycles, order in product(leavings, range(4), orders):
                yield Manner(undone, cycles, *leaving, order)
