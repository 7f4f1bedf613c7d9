"""The pods, pod groups and Workloads that have waited long enough for room to be made for them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from berth.api import names
from berth.api.core.pod import Holder, Pod
from berth.cluster.consolidation.waiting import choices_for, with_their_gang
from berth.cluster.moving.restraint import age_of
from berth.cluster.scheduler import Scheduler


class Waiter(NamedTuple):
    """A Workload, or a pod, which stands for its gang too."""

    subject: Holder
    priority: int
    seconds: float
    likeness: Hashable  # If no room can be made for one, none can for those that share this.

    @property
    def is_workload(self) -> bool:
        return self.subject.kind == "Workload"

    def choices(self, scheduler: Scheduler) -> list[list[Pod]]:
        """The pods that it would start, for each choice of flavors."""
        if not self.still_waits(scheduler):
            return []
        if self.is_workload:
            found = choices_for(scheduler, self.subject.uid)
        else:
            pod = scheduler.pods.waiting(self.subject.uid)
            found = with_their_gang(scheduler.pods, [pod] if pod else [])
        return [pods for pods in found.pods if pods and _are_ours(scheduler, pods)]

    def still_waits(self, scheduler: Scheduler) -> bool:
        if self.is_workload:
            view = scheduler.admission.view.workload(self.subject.uid)
            return view is not None and view.waits_in is not None
        return scheduler.pods.waiting(self.subject.uid) is not None

    def has_started(self, scheduler: Scheduler) -> bool:
        if self.is_workload:
            view = scheduler.admission.view.workload(self.subject.uid)
            return view is not None and view.reserved_in is not None
        return self.subject.uid in scheduler.pods.placed

    def lacks_quota(self, scheduler: Scheduler) -> bool:
        return self.is_workload and not scheduler.admission.explainer.within_quota(self.subject.uid)


def _are_ours(scheduler: Scheduler, pods: Sequence[Pod]) -> bool:
    """Whether berth alone says where they go."""
    engine = scheduler.pods
    return all(
        engine.profile_of(each) and not (engine.extenders and engine.is_unverified(each))
        for each in pods
    )


def waiters(scheduler: Scheduler, now: float, least_seconds: float) -> list[Waiter]:
    """One of each likeness, by priority and then by how long it has waited."""
    found: dict[Hashable, Waiter] = {}
    for each in *_pods(scheduler, now), *_workloads(scheduler, now):
        found.setdefault(each.likeness, each)
    due = (each for each in found.values() if each.seconds >= least_seconds)
    return sorted(due, key=lambda each: (-each.priority, -each.seconds))


def _pods(scheduler: Scheduler, now: float) -> Iterator[Waiter]:
    engine = scheduler.pods
    for pod in sorted(engine.pending(), key=lambda each: -age_of(each, now)):
        is_served = names.POD_SET in pod.labels or engine.view.nominated_node(pod.uid)
        if not (is_served or engine.is_gated(pod.uid)):
            likeness = pod.group.key if pod.group else (pod.namespace, pod.shape, pod.labels)
            own = pod.uid if pod.shape.has_claims and not pod.group else ""
            subject = Holder("v1", "Pod", pod.namespace, pod.name, pod.uid)
            yield Waiter(subject, pod.shape.priority, age_of(pod, now), (likeness, own))


def _workloads(scheduler: Scheduler, now: float) -> Iterator[Waiter]:
    """In their queue's order, since admission tries only the first of those that are alike."""
    if not scheduler.has("admission"):
        return
    view = scheduler.admission.view
    for queue in view.cluster_queues():
        pending = view.pending_in(queue.name) if queue.pending else []
        for each in pending[:1] if queue.spec.queueing_strategy == "StrictFIFO" else pending:
            meta = each.workload.metadata
            subject = Holder(f"{names.GROUP}/v1beta2", "Workload", meta.scope, meta.name, meta.uid)
            likeness = queue.name, each.requests, each.priority
            yield Waiter(subject, each.priority, max(0.0, now - each.queued_at), likeness)
