"""Starts and stops a job of any kind that has a suspend flag. Its own controller makes the pods."""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from itertools import zip_longest

from berth.admission.jobs import interface
from berth.admission.jobs.objects import MEMBER, Member, tree_of
from berth.admission.pod_set_info import PodSetInfo, assign_domains, ranks_in, ungate
from berth.admission.workload.info import JobReport
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree, difference
from berth.api.codec.wire import decode, without_nulls
from berth.api.core.pod import Pod
from berth.api.errors import FieldError
from berth.api.jobs.batch import Job
from berth.api.jobs.generic import MOST_POD_SETS, JobObject, JobPodSet
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.jobs.paths import object_at, path_text, without_empty
from berth.api.kueue.workload import PodSet, ReclaimablePods, Workload

# How long a job that berth had to suspend waits for its controller to notice. Started sooner, it
# might keep the pods that it made from the template as it was.
_NOTICE_SECONDS = 3.0
_JOB_NAME = (
    "batch.kubernetes.io/job-name"  # Kueue keeps it, for the affinity of pods to each other.
)
_INJECTED = (
    ("metadata", ("labels", "annotations")),
    ("spec", ("nodeSelector", "tolerations", "schedulingGates")),
)


class SuspendableJob:
    """A `GenericJob` for each entry of `JOB_KINDS`. Pod sets are matched by position."""

    def __init__(
        self,
        job: JobObject,
        queue_name: str,
        pods: Collection[Member],
        guarded: Container[str],
        gates: Container[str],
        now: float,
        children: Sequence[JobObject] = (),
    ) -> None:
        """`guarded` names the schedulers that hold back a pod until it is admitted.

        `children` are the jobs that it has made, and that its next start would resume.
        """
        self._children = children
        self._job, self._pods, self._guarded, self._now = job, pods, guarded, now
        self.subject = ObjectRef(JOB_KINDS[job.kind], job.metadata)
        self.queue_name, self._gates = queue_name, gates
        self.prebuilt_name = interface.prebuilt_name(job.metadata)
        self.again_at = math.inf
        self._pod_sets = job.pod_sets()
        self._is_injected = any(map(_is_injected, self._pod_sets))
        self._is_stopping = names.STOPPING in job.metadata.annotations

    @property
    def workload_name(self) -> str:
        return interface.workload_name(self.subject, self._gates)

    def owns(self, workload: Workload) -> bool:
        return interface.is_owner(self.subject, workload)

    def scheduler_names(self) -> list[str]:
        return list(dict.fromkeys(each.template.scheduler_name for each in self._pod_sets))

    def gated_by(self) -> str:
        return self.subject.metadata.annotations.get(names.GATED_BY, "")

    def outcome(self, workload: Workload | None) -> tuple[str, str] | None:
        return self._job.finished()

    def describe(self) -> Tree:
        job = self._job
        self._check()
        pod_sets = []
        for each in self._pod_sets:
            template = job.template_of(each)
            written, own = template.get("metadata", {}), set(job.generated_labels) - {_JOB_NAME}
            labels = {k: v for k, v in written.get("labels", {}).items() if k not in own}
            kept = {"labels": labels, "annotations": written.get("annotations")}
            template["metadata"] = {key: value for key, value in kept.items() if value}
            pod_sets.append(interface.pod_set_of(each.name, each.count, template, each.ranks))
            if least := job.min_counts().get(each.name):
                pod_sets[-1]["minCount"] = least
        owners = [self._owner_reference()]
        spec = {"podSets": pod_sets, "priorityClassName": job.priority_class()}
        return {"metadata": {"ownerReferences": owners}, "spec": spec}

    def matches(self, workload: Workload) -> bool:
        if fault := self._job.fault:  # It keeps its quota, and gets no more pods.
            raise FieldError(fault.field, fault.message)
        stored, granted = workload.spec.pod_sets, _granted_counts(workload)
        if len(stored) != len(self._pod_sets):
            return False
        if not all(map(self._has_size_of, self._pod_sets, stored, granted)):
            return False
        return all(map(self._has_shape_of, map(self._job.template_of, self._pod_sets), stored))

    def progress(self, workload: Workload) -> JobReport:
        job, is_ready = self._job, self._job.pods_ready()
        spare = job.reclaimable_pods({each.name: each.count for each in workload.spec.pod_sets})
        return JobReport(
            is_ready=is_ready,
            reclaimable=tuple(ReclaimablePods(name, n) for name, n in spare.items() if n > 0),
            has_stopped=not self._is_active(),
            awaits_a_stage=not is_ready and job.starts_in_stages(),
        )

    def upkeep(self, workload: Workload | None) -> list[Write]:
        if self._job.metadata.labels.get(names.QUEUE, "") == self.queue_name:
            return interface.default_class_noted(self.subject, workload)
        return [
            Write("patch", self.subject, {"metadata": {"labels": {names.QUEUE: self.queue_name}}})
        ]

    def start(self, workload: Workload, pod_set_infos: dict[str, PodSetInfo]) -> list[Write]:
        """Kueue's `RunWithPodSetsInfo`."""
        job, infos = self._job, list(zip(self._pod_sets, pod_set_infos.values(), strict=False))
        if not job.is_suspended():
            if any(_was_started_by_hand(each, info.node_selector) for each, info in infos):
                return self.stop(workload, "NotAdmitted", "Started without its flavors' labels")
            return self._update_pods(workload, infos)
        if self._is_stopping or (job.status_to_clear() and not self._is_injected):
            return self._finish_stopping(workload)
        if self._is_active() or self._awaits_its_controller(workload):
            return []
        new = tree_of(job)
        job.inject(new, lambda index, template: self._inject(template, infos[index][1]))
        if job.is_edited_at_rest and not self._is_injected:
            return [self._patch(new)]
        _set_flag(new, job, False)
        job.resize(new, [info.count for _, info in infos])
        return [self._patch(new, interface.started(self.subject, workload))]

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Write]:
        job = self._job
        if job.is_suspended():
            can_restore = workload is not None or job.is_edited_at_rest
            is_due = self._is_stopping or (self._is_injected and can_restore)
            return self._finish_stopping(workload) if is_due else []
        events = [JobEvent(self.subject, "Stopped", message)]
        unguarded = [each for each in self.scheduler_names() if each not in self._guarded]
        if unguarded and not self._is_injected:
            warning = (
                f"The {job.kind} was not suspended, so {unguarded[0]} may have bound its pods"
                f" before it was admitted. Create it with {path_text(job.suspend_path)}: true"
            )
            events.append(JobEvent(self.subject, "NotSuspended", warning, is_warning=True))
        mark = {"metadata": {"annotations": {names.STOPPING: "true"}}}
        patch: Tree = {} if job.is_edited_at_rest else mark
        _set_flag(patch, job, True)
        return [Write("patch", self.subject, patch, tuple(events))]

    def delete(self) -> list[Write]:
        return [interface.expired(self.subject)]

    def release(self) -> list[Write]:
        return []

    def _owner_reference(self) -> Tree:
        return self.subject.reference() | {"controller": True, "blockOwnerDeletion": True}

    def _inject(self, template: Tree, info: PodSetInfo) -> None:
        info.apply(template)
        if info.domains:
            add_gate(template["spec"], names.TOPOLOGY_GATE)

    def _check(self) -> None:
        job, named = self._job, [each.name for each in self._pod_sets]
        if not job.may_be_elastic:
            interface.refuse_elastic(job.metadata)
        if job.is_run_elsewhere():
            raise FieldError(path_text(job.managed_by_path), "berth does not implement MultiKueue")
        job.check_queueable()
        self._check_resizing()
        if fault := job.fault:
            raise FieldError(fault.field, fault.message)
        if not 0 < len(named) <= MOST_POD_SETS:
            raise FieldError("spec", f"has {len(named)} pod sets, and needs 1 to {MOST_POD_SETS}")
        for name in named:
            if named.count(name) > 1:
                raise FieldError("spec", f'has two pod sets named "{name}"')

    def _check_resizing(self) -> None:
        if at := self._job.autoscaling_field():
            message = f'would grow it past its quota, unless it has {names.ELASTIC}: "true"'
            raise FieldError(at, message)

    def _has_size_of(self, ours: JobPodSet, theirs: PodSet, granted: int) -> bool:
        job = self._job
        if theirs.min_count and names.MIN_PARALLELISM not in job.metadata.annotations:
            return False
        if not job.is_suspended():
            return ours.count == granted
        if ours.count not in (theirs.count, granted):
            return False
        return (job.min_counts().get(ours.name) or None) == theirs.min_count

    def _has_shape_of(self, template: Tree, theirs: PodSet) -> bool:
        has_run = self._is_injected or not self._job.is_suspended()
        return interface.has_shape_of(template, theirs, only_requests=has_run)

    def _is_active(self) -> bool:
        """Its status may lag, and is silent about a child that is yet to make its pods."""
        running = (each.is_active() or not each.is_suspended() for each in self._children)
        return self._job.is_active() or any(running)

    def _awaits_its_controller(self, workload: Workload) -> bool:
        meta = workload.metadata
        created = meta.creation_timestamp if meta.resource_version else None
        if not created or not self._job.may_not_have_noticed_suspension():
            return False
        if is_early := self._now < created.timestamp() + _NOTICE_SECONDS:
            self.again_at = created.timestamp() + _NOTICE_SECONDS
        return is_early

    def _finish_stopping(self, workload: Workload | None) -> list[Write]:
        """Puts back what a start changed: Kueue's `RestorePodSetsInfo`."""
        job = self._job
        needs_rest = job.is_edited_at_rest or (self._children and workload is not None)
        if needs_rest and self._is_active():
            return []
        if status := job.status_to_clear():
            return [Write("patch status", self.subject, {"status": status})]
        stored = workload.spec.pod_sets if workload else ()
        if writes := self._restore_children(stored):
            return writes
        new = tree_of(job)
        new["metadata"].get("annotations", {}).pop(names.STOPPING, None)

        def restore(index: int, template: Tree) -> None:
            if index < len(stored):
                _restore(template, stored[index], job.generated_labels)
            template.get("metadata", {}).get("labels", {}).pop(names.POD_SET, None)

        job.restore(new, restore)
        if workload is not None and stored:
            # Any other size is one that its user has chosen since.
            is_as_granted = [each.count for each in self._pod_sets] == _granted_counts(workload)
            if is_as_granted or not workload.status.reservation:
                job.resize(new, [each.count for each in stored])
        return [self._patch(new)]

    def _restore_children(self, stored: Sequence[PodSet]) -> list[Write]:
        """Or they would keep one flavor's selector beside the next one's, and fit no node."""
        pairs = {ours.name: (ours, its) for ours, its in zip(self._pod_sets, stored, strict=False)}
        writes = []
        for child in (each for each in self._children if isinstance(each, Job)):
            if pair := pairs.get(child.spec.template.metadata.labels.get(names.POD_SET, "")):
                subject = ObjectRef(JOB_KINDS[child.kind], child.metadata)
                if status := child.status_to_clear():
                    writes.append(Write("patch status", subject, {"status": status}))
                    continue
                new = tree_of(child)
                _subtract(new["spec"]["template"], self._job.template_of(pair[0]), pair[1])
                writes.append(Write("patch", subject, difference(tree_of(child), new)))
        return writes

    def _patch(self, new: Tree, *events: JobEvent) -> Write:
        return Write("patch", self.subject, difference(tree_of(self._job), new), events)

    def _ungate_granted(self, workload: Workload) -> list[Write]:
        """Kueue's `elasticJobUngater`: as many pods of each pod set as there is quota for."""
        room, gated = Counter({each.name: each.count for each in workload.spec.pod_sets}), []
        for each in self._pods:
            if not each.pod.finished and (own := _pod_set_of(each.pod, self._pod_sets)):
                if names.ELASTIC not in each.pod.shape.gates:
                    room[own.name] -= 1
                elif not each.pod.terminating:
                    gated.append((own.name, each))
        writes = []
        for name, member in sorted(gated, key=lambda each: each[1].pod.name):
            if room[name] > 0:
                room[name] -= 1
                old, new = tree_of(member), tree_of(member)
                ungate(new["spec"], names.ELASTIC)
                subject = ObjectRef(MEMBER, member.metadata)
                writes.append(Write("patch", subject, difference(old, new)))
        return writes

    def _update_pods(
        self, workload: Workload, infos: list[tuple[JobPodSet, PodSetInfo]]
    ) -> list[Write]:
        """Deletes those that predate the start, or else does as Kueue's `topologyUngater`."""
        live = {m.pod.uid: m for m in self._pods if not (m.pod.finished or m.pod.terminating)}
        if outdated := [
            Write("delete", ObjectRef(MEMBER, each.metadata), {})
            for each in live.values()
            if not each.pod.node_name and _predates_start(each.pod, self._job, workload)
        ]:
            return outdated
        if workload.is_elastic and (writes := self._ungate_granted(workload)):
            return writes
        writes = []
        live = {
            uid: each for uid, each in live.items() if names.ELASTIC not in each.pod.shape.gates
        }
        for pod_set, info in infos:
            if info.domains is None:
                continue
            own = [m.pod for m in live.values() if _pod_set_of(m.pod, self._pod_sets) is pod_set]
            gated = [pod for pod in own if names.TOPOLOGY_GATE in pod.shape.gates]
            ungated = (pod for pod in own if names.TOPOLOGY_GATE not in pod.shape.gates)
            notes = live[gated[0].uid].metadata.annotations if gated else {}
            ranks = ranks_in(workload, pod_set.name, pod_set.ranks, notes)
            unhealthy = workload.status.unhealthy_nodes
            for pod, selector in assign_domains(info.domains, ungated, gated, ranks, unhealthy):
                member = live[pod.uid]
                old, new = tree_of(member), tree_of(member)
                ungate(new["spec"], names.TOPOLOGY_GATE)
                new["spec"]["nodeSelector"] = selector | new["spec"].get("nodeSelector", {})
                subject = ObjectRef(MEMBER, member.metadata)
                writes.append(Write("patch", subject, difference(old, new)))
        return writes


def runs_as_admitted(
    pod: Pod, job: JobObject, workload: Workload, node_labels: Iterable[Iterable[str]]
) -> bool:
    """An edited job makes pods sooner than it can be stopped. `node_labels` are by pod set."""
    uid, pod_sets = job.metadata.uid, job.pod_sets()
    if uid and all(each.uid != uid for each in workload.metadata.owner_references):
        return False
    counts = zip_longest((each.count for each in pod_sets), _granted_counts(workload), fillvalue=0)
    is_gated = workload.is_elastic and all(map(_has_elastic_gate, pod_sets))
    has_grown = not is_gated and any(ours > granted for ours, granted in counts)
    return not (
        job.is_suspended()
        or job.fault
        or (has_grown and not workload.unreadable)
        or any(map(_was_started_by_hand, pod_sets, node_labels))
        or _predates_start(pod, job, workload)
    )


def _granted_counts(workload: Workload) -> list[int]:
    """How many pods of each pod set its job may run at once."""
    asked, admission = workload.spec.pod_sets, workload.status.reservation
    if not admission or not any(each.min_count for each in asked):
        return [each.count for each in asked]
    given = {each.name: each.count for each in admission.pod_set_assignments}
    return [given.get(each.name) or each.count for each in asked]


def _has_elastic_gate(pod_set: JobPodSet) -> bool:
    return any(each.name == names.ELASTIC for each in pod_set.template.spec.scheduling_gates)


def _is_injected(pod_set: JobPodSet) -> bool:
    return names.POD_SET in pod_set.template.metadata.labels


def _was_started_by_hand(pod_set: JobPodSet, node_labels: Iterable[str]) -> bool:
    """Whether a running job lacks the node selector that its admission calls for."""
    selector = pod_set.template.spec.node_selector
    return not _is_injected(pod_set) and any(key not in selector for key in node_labels)


def _pod_set_of(pod: Pod, pod_sets: Sequence[JobPodSet]) -> JobPodSet | None:
    if len(pod_sets) == 1:
        return pod_sets[0]
    return next((each for each in pod_sets if each.name == pod.labels.get(names.POD_SET)), None)


def _predates_start(pod: Pod, job: JobObject, workload: Workload) -> bool:
    """Whether the pod was made from the template as it was before this admission."""
    if pod.fault or not any(map(_is_injected, pod_sets := job.pod_sets())):
        return False
    if job.has_uncounted_pods and names.POD_SET not in pod.labels:
        admitted = workload.status.condition("Admitted")
        return bool(admitted and pod.created and pod.created.timestamp() < admitted.since)
    if names.POD_SET not in pod.labels or (own := _pod_set_of(pod, pod_sets)) is None:
        return True
    return not own.template.spec.node_selector.items() <= pod.shape.node_selector.items()


def _restore(template: Tree, stored: PodSet, own_labels: Container[str]) -> None:
    original = without_nulls(decode(stored.template, Tree))
    meta = template.setdefault("metadata", {})
    own = {key: value for key, value in meta.get("labels", {}).items() if key in own_labels}
    for part, keys in _INJECTED:
        for key in keys:
            template.setdefault(part, {}).pop(key, None)
            if key in original.get(part, {}):
                template[part][key] = original[part][key]
    template["metadata"] = without_empty(meta | {"labels": meta.get("labels", {}) | own})


def _subtract(template: Tree, injected: Tree, stored: PodSet) -> None:
    """Takes from a child's template what the start added to its parent's, and nothing else."""
    original = without_nulls(decode(stored.template, Tree))
    template["metadata"]["labels"].pop(names.POD_SET)
    for part, keys in _INJECTED:
        for key in keys:
            present, before = template[part].get(key, ()), original.get(part, {}).get(key, ())
            for each in injected.get(part, {}).get(key, ()):
                if each in present and each not in before:
                    del present[each if isinstance(present, dict) else present.index(each)]


def add_gate(spec: Tree, gate: str) -> None:
    if {"name": gate} not in (gates := spec.setdefault("schedulingGates", [])):
        gates.append({"name": gate})


def _set_flag(tree: Tree, job: JobObject, is_suspended: bool) -> None:
    object_at(tree, job.suspend_path[:-1])[str(job.suspend_path[-1])] = is_suspended
