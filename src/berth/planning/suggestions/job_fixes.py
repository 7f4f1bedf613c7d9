"""From the assignment that a Workload would get, to changes that are worth a trial."""

import dataclasses
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.admission.explanation import FlavorAttempt, PodSetAssignment, TrialAssignment
from berth.admission.queries import WorkloadView
from berth.admission.workload.resources import PodSetResources
from berth.api.core.pod import Pod
from berth.api.core.taints import BLOCKING, untolerated
from berth.api.kueue import workload as kueue
from berth.api.kueue.queues import ClusterQueue, LocalQueue, ResourceFlavor, WorkloadPriorityClass
from berth.api.kueue.workload import Admission
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions import queue_changes as edit
from berth.planning.suggestions.asked import NOTHING, Asked
from berth.planning.suggestions.change import Changes, SuggestedChange
from berth.planning.suggestions.for_pods import WaitingPods
from berth.planning.suggestions.node_changes import AddNodes
from berth.planning.suggestions.pod_changes import (
    AllowPreemption,
    DropNodeRule,
    LowerRequest,
    RaisePriority,
    Tolerate,
)
from berth.planning.suggestions.pod_fixes import rules_by_key
from berth.planning.suggestions.search import search
from berth.pods.gang.batches import NoRoom

_MOST_OTHER_QUEUES = 4
_SHORT_LINE = 5
_MOST_NODES_FOR_OTHERS = 1_000
_MOST_PODS = 20_000


class JobFixes:
    """Proposes fixes for a job, the likeliest first, since a trial may be a whole run."""

    def __init__(
        self,
        inputs: Inputs,
        scheduler: Scheduler,
        subject: WorkloadView,
        can_shrink: bool,
        is_alone: bool = False,
        asked: Asked = NOTHING,
    ) -> None:
        """With `is_alone`, no job of another queue takes what is added."""
        self._is_alone, self._asked = is_alone, asked
        self._inputs, self._scheduler, self._subject = inputs, scheduler, subject
        self._view, self._explainer = scheduler.admission.view, scheduler.admission.explainer
        self._can_shrink = can_shrink
        self._local_queue = subject.requests.namespace, subject.workload.spec.queue_name
        self.is_cut_short = False

    def __iter__(self) -> Iterator[Changes]:
        about = self._explainer.explain(self._subject.uid)
        yield tuple(self._switches())
        if about.queue is not None and about.assignment is not None:
            # Behind a long line, going first saves adding enough for all of it.
            first_in_line = self._priority() if len(about.ahead) > _SHORT_LINE else ()
            for pod_set, attempt in _attempts(about.assignment):
                for fix in self._for_flavor(about.assignment, pod_set, attempt):
                    if first_in_line and not all(isinstance(e, edit.JobChange) for e in fix):
                        yield (*fix, *first_in_line)
                    yield fix
            if about.ahead and about.queueing_strategy == "StrictFIFO":
                first = self._explainer.explain(about.ahead[0].uid).assignment
                yield from (self._quota(about.queue, each) for _, each in _attempts(first))
            yield self._priority()
        namespace, own = self._local_queue
        others = self._view.objects(LocalQueue).values()
        names = [e.name for e in others if e.metadata.scope == namespace and e.name != own]
        yield from ((edit.OtherQueue(name),) for name in names[:_MOST_OTHER_QUEUES])

    def _switches(self) -> Iterator[edit.Resume | edit.Activate]:
        if not self._subject.workload.spec.active:
            yield edit.Activate()
        if local := self._view.objects(LocalQueue).get("/".join(self._local_queue)):
            if local.spec.stop_policy != "None":
                yield edit.Resume(LocalQueue.__name__, str(local))
            queue = self._view.objects(ClusterQueue).get(local.spec.cluster_queue)
            if queue and queue.spec.stop_policy != "None":
                yield edit.Resume(ClusterQueue.__name__, queue.name)

    def _for_flavor(
        self, assignment: TrialAssignment, pod_set: PodSetAssignment, attempt: FlavorAttempt
    ) -> Iterator[Changes]:
        want, flavor = pod_set.resources, self._view.objects(ResourceFlavor)[attempt.flavor].spec
        if attempt.reason == "NoMatchingFlavor":
            taints = untolerated(
                flavor.node_taints, want.tolerations + flavor.tolerations, BLOCKING
            )
            rules = rules_by_key(want.node_choice)
            drops = (DropNodeRule(key, rules[key][0]) for key in flavor.node_labels if key in rules)
            yield (*map(Tolerate, taints), *drops)
            return
        if not pod_set.count:
            return
        short = attempt.shortfalls
        lack = shortage_in(
            self._inputs,
            self._scheduler,
            self._subject.uid,
            assignment,
            pod_set,
            attempt.flavor,
            self._asked,
        )
        quota = self._quota(assignment.queue, attempt)
        if lack and lack.is_cut_short:
            self.is_cut_short = True
        is_known = self._scheduler.admission.explainer.may_grow(attempt.flavor)
        if lack and lack.growing_helps and not is_known:  # It has no size to search for.
            yield (*quota, edit.SkipNodeCheck(attempt.flavor))
        # Quota often mirrors the nodes, so the two run out together and are fixed together.
        yield from ((*quota, *map(self._shared, e)) for e in lack.fixes) if lack else [quota]
        fitting = [each.available * pod_set.count // each.needed for each in short]
        if fitting := fitting + ([lack.fitting] if lack else []):
            yield self._fewer(min(fitting))
        if quota and lack:  # It may have room by preempting, once it has the quota.
            yield quota
        room = dict(want.node_requests)
        cuts = [
            LowerRequest.down_to(
                each.resource, room.get(each.resource, 0), each.available // pod_set.count
            )
            for each in short
        ]
        if all(cuts):
            yield tuple(filter(None, cuts))

    def _shared(self, change: SuggestedChange) -> SuggestedChange:
        """Other waiting jobs may take new nodes first, so it may take enough for them too."""
        if not isinstance(change, AddNodes):
            return change
        others = [each for each in self._others() if each.waits_in]
        if self._is_alone:
            others = [each for each in others if each.waits_in == self._subject.waits_in]
        pods = sum(want.count for each in others for want in each.requests.pod_sets)
        return dataclasses.replace(change, most=change.most + min(pods, _MOST_NODES_FOR_OTHERS))

    def _quota(self, queue: str, attempt: FlavorAttempt) -> Changes:
        changes = []
        for resource, needed, available, _ in attempt.shortfalls:
            demands = [
                _per_pod(want, resource) * count
                for subject in self._rivals(queue)
                for want in subject.requests.pod_sets
                for count in {want.count, 1 if want.min_count < want.count else want.count}
            ]
            nominal = self._view.cluster_queue(queue).quotas[attempt.flavor, resource].nominal
            # Another change may leave it fewer pods.
            own = (_per_pod(want, resource) for want in self._subject.requests.pod_sets)
            step = math.gcd(needed - available, nominal, *demands, *own)
            amount, most = (needed - available) // step, max(needed, sum(demands)) // step
            where = queue, attempt.flavor, resource
            changes.append(edit.MoreQuota(*where, nominal, step, amount=amount, most=most))
        return tuple(changes)

    def _fewer(self, fitting: int) -> Changes:
        pod_sets = self._subject.workload.spec.pod_sets
        if not self._can_shrink or len(pod_sets) > 1 or (was := pod_sets[0].count) < 2:
            return ()
        return (edit.FewerPods(was, amount=max(1, was - max(1, fitting)), most=was - 1),)

    def _priority(self) -> Changes:
        """Those in other cohorts count too, since another change may move it there."""
        classes = self._view.objects(WorkloadPriorityClass).values()
        rivals = (each.priority for each in self._others() if each.reserved_in or each.waits_in)
        named = ((each.value, each.name) for each in classes)
        higher = edit.RaiseJobPriority.above(self._subject.priority, rivals, named)
        return (higher,) if higher else ()

    def _others(self) -> Iterator[WorkloadView]:
        return (each for each in self._view.workloads() if each.uid != self._subject.uid)

    def _rivals(self, queue: str) -> Iterator[WorkloadView]:
        for name in [queue] if self._is_alone else self._view.sharing_quota_with(queue):
            yield from (*self._view.reserving_in(name), *self._view.pending_in(name))


def _per_pod(want: PodSetResources, resource: str) -> int:
    return dict(want.quota_requests).get(resource, 1 if resource == "pods" else 0)


def _attempts(assignment: TrialAssignment | None) -> list[tuple[PodSetAssignment, FlavorAttempt]]:
    if assignment is None:
        return []
    found = [(pod_set, each) for pod_set in assignment.pod_sets for each in pod_set.attempts]
    return sorted(found, key=lambda each: each[1].reason == "NoMatchingFlavor")


class NodeShortage(NamedTuple):
    """How far a flavor's nodes fall short of a job, and what would make room."""

    fitting: int  # How many of the pods have room.
    fixes: list[Changes]
    is_cut_short: bool = False
    has_no_nodes: bool = False  # As in a pool that is scaled to zero, so none can be copied.

    @property
    def growing_helps(self) -> bool:
        alone = (each for each, *more in self.fixes if not more)
        return self.has_no_nodes or any(isinstance(each, AddNodes) for each in alone)


def shortage_in(
    inputs: Inputs,
    scheduler: Scheduler,
    uid: str,
    assignment: TrialAssignment,
    pod_set: PodSetAssignment,
    flavor: str,
    asked: Asked = NOTHING,
) -> NodeShortage | None:
    """None if the nodes have room, or are not looked at."""
    batches = scheduler.admission.explainer.batches(uid, _admission(assignment, pod_set, flavor))
    if not batches:
        return None
    spec = scheduler.admission.view.objects(ResourceFlavor)[flavor].spec
    refusal = scheduler.pods.placer.place(batches, {})
    # A topology's domains are no part of this trial, so only its verdict tells of them.
    is_scattered = assignment.reason == "TopologyPlacementFailed" or (
        bool(spec.topology_name) and not any(e.shortfalls for e in pod_set.attempts)
    )
    if not isinstance(refusal, NoRoom) and not is_scattered:
        return None
    fitting = refusal.fitted if isinstance(refusal, NoRoom) else pod_set.count - 1
    nodes = scheduler.pods.nodes
    is_empty = not all(nodes.selected_by(e.pod.shape.node_choice).any() for e in batches)
    if sum(each.size for each in batches) > _MOST_PODS:
        return NodeShortage(fitting, [], is_cut_short=True, has_no_nodes=is_empty)
    pods = [_member(each.pod, n) for each in batches for n in range(each.size)]
    subject = WaitingPods(
        inputs,
        scheduler.pods,
        pods,
        lambda each: _is_open(each, spec.node_labels),
        is_job=True,
        asked=asked,
    )
    if not isinstance(refusal, NoRoom):
        return NodeShortage(
            fitting, [each.changes for each in subject.candidate_fixes((), None) if each.changes]
        )
    found = search(subject)
    return NodeShortage(
        fitting, [e.changes for e in found.suggestions], found.is_cut_short, is_empty
    )


def _admission(assignment: TrialAssignment, pod_set: PodSetAssignment, flavor: str) -> Admission:
    """One that quota allowed, if there is one: it has every pod set, and each group's flavor."""
    for each in assignment.within_quota:
        if any(
            e.name == pod_set.resources.name and flavor in e.flavors.values()
            for e in each.pod_set_assignments
        ):
            return each
    whole = kueue.PodSetAssignment(
        pod_set.resources.name, pod_set.count, dict.fromkeys(pod_set.requests, flavor)
    )
    return Admission(assignment.queue, (whole,))


def _member(model: Pod, number: int) -> Pod:
    if not number:
        return model
    return replace(model, uid=f"{model.uid}-{number}", name=f"{model.name}-{number}")


def _is_open(change: SuggestedChange, flavor_labels: Container[str]) -> bool:
    """A job's priority is its Workload's, and its flavor's labels are not its own to drop."""
    if isinstance(change, DropNodeRule):
        return change.key not in flavor_labels
    return not isinstance(change, RaisePriority | AllowPreemption)
