"""How many more of a pod its queue has unused quota for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec

from berth.admission.explanation import FlavorAttempt, TrialAssignment, WorkloadExplanation
from berth.api.core.pod import Pod
from berth.api.jobs.kinds import JOB_TYPES
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.queues import LocalQueue
from berth.api.kueue.workload import PodSet, Workload, WorkloadSpec
from berth.cluster.changes import Deleted, Updated
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.loading import Inputs
from berth.planning.capacity.pod_template import PodTemplate

_MORE_THAN_ANY_QUOTA = 2**31 - 1


class FlavorRoom(NamedTuple):
    """How many copies one flavor has unused quota for."""

    flavor: str
    size: int
    resource: str  # The one that runs out.


@dataclass(frozen=True)
class QuotaRoom:
    """The unused quota of the pod's queue, by flavor."""

    local_queue: str
    cluster_queue: str | None
    flavors: list[FlavorRoom]
    message: str  # Why no flavor is listed.


def queue_of(inputs: Inputs, pod_template: PodTemplate) -> str:
    return pod_template.queue or _default_queue(inputs, pod_template)


def quota_room(scheduler: Scheduler, pod: Pod, queue: str) -> QuotaRoom:
    """Reads what a job of endless copies would be assigned, once all that can be is admitted."""
    about = _explained(scheduler, queue, [(pod, _MORE_THAN_ANY_QUOTA)])
    flavors = _flavors(about.assignment) if about.assignment else []
    is_unlimited = about.assignment is not None and (
        about.assignment.is_viable or about.assignment.lacks_nodes
    )
    why = "no quota limits it" if is_unlimited else _obstacle(about.assignment) or about.message
    return QuotaRoom(queue, about.queue, flavors, "" if flavors else why)


def suitable_flavors(scheduler: Scheduler, pod: Pod, queue: str) -> list[list[str]]:
    """For each resource group that the pod needs, those that it could get if quota allowed."""
    assignment = _explained(scheduler, queue, [(pod, _MORE_THAN_ANY_QUOTA)]).assignment
    if assignment is None or _obstacle(assignment):
        return []
    groups = _by_group(assignment)
    return [[e.flavor for e in group if e.reason != "NoMatchingFlavor"] for group in groups]


def has_quota(scheduler: Scheduler, queue: str, pod_sets: Sequence[tuple[Pod, int]]) -> bool:
    """Whether so many of each pod fit in unused quota, each kind in one flavor."""
    assignment = _explained(scheduler, queue, pod_sets).assignment
    if assignment is None:
        return False
    return bool(assignment.within_quota) or (assignment.is_viable and not assignment.victims)


def _explained(
    scheduler: Scheduler, queue: str, pod_sets: Sequence[tuple[Pod, int]]
) -> WorkloadExplanation:
    written = tuple(
        PodSet(
            msgspec.Raw(msgspec.json.encode({"spec": pod.shape.spec()})),
            name=f"set-{at}" if at else "main",
            count=count,
        )
        for at, (pod, count) in enumerate(pod_sets)
    )
    metadata = FullMetadata(name="more", namespace=pod_sets[0][0].namespace, uid="capacity")
    workload = Workload(metadata, spec=WorkloadSpec(queue, written))
    scheduler.apply(Updated(workload))
    about = scheduler.admission.explainer.explain(metadata.uid)
    scheduler.apply(Deleted(workload))
    return about


def _default_queue(inputs: Inputs, pod_template: PodTemplate) -> str:
    key = LocalQueue.__name__, f"{pod_template.app.metadata.scope}/default"
    return (
        "default"
        if pod_template.kind in (*JOB_TYPES, "CronJob") and key in inputs.queues.objects
        else ""
    )


def _flavors(assignment: TrialAssignment) -> list[FlavorRoom]:
    """A pod takes a flavor of each resource group, so the best of every group caps them all."""
    if _obstacle(assignment):
        return []
    count = assignment.pod_sets[0].count
    groups = [
        [
            min(FlavorRoom(each.flavor, e.available * count // e.needed, e.resource) for e in short)
            for each in attempts
            if (short := each.shortfalls)
        ]
        for attempts in _by_group(assignment)
    ]
    size = attrgetter("size")
    caps = [max(group, key=size) for group in groups if group]
    return [min(each, *caps, key=size)._replace(flavor=each.flavor) for each in chain(*groups)]


def _obstacle(assignment: TrialAssignment | None) -> str:
    """What no amount of the queue's quota would cure."""
    if assignment is None:
        return ""
    for attempts in _by_group(assignment):
        if all(each.reason == "NoMatchingFlavor" for each in attempts):
            return ", ".join(message for each in attempts for message in each.messages)
    covered = {
        name for each in assignment.queue_spec.resource_groups for name in each.covered_resources
    }
    is_uncovered = not covered.issuperset(assignment.pod_sets[0].requests)
    return assignment.message if is_uncovered and assignment.reason == "NoMatchingFlavor" else ""


def _by_group(assignment: TrialAssignment) -> Iterator[list[FlavorAttempt]]:
    for group in assignment.queue_spec.resource_groups:
        members = {each.name for each in group.flavors}
        if attempts := [each for each in assignment.pod_sets[0].attempts if each.flavor in members]:
            yield attempts
