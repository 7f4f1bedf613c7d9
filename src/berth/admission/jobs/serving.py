"""A StatefulSet, or one replica of a LeaderWorkerSet: a pod group that is known before its pods."""

from collections import Counter
from collections.abc import Collection, Container, Sequence

import msgspec
from msgspec.structs import replace

from berth.admission.jobs import interface
from berth.admission.jobs.objects import MEMBER, PARENTS, Member
from berth.admission.jobs.pods import PodJob, has_started, is_ready, not_gated
from berth.admission.pod_set_info import PodSetInfo
from berth.admission.workload.info import JobReport, is_on_hold
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobPodSet, Ranks
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.jobs.serving import ServingSet
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.workload import PodSet, ReclaimablePods, Workload

_PARENTS = {each.name: each for each in PARENTS}


class ServingGroup(PodJob):
    """Kueue's `statefulset` and `leaderworkerset` reconcilers, with their pods' side.

    Its pods have no finalizer, since a replacement takes the name of the pod that it replaces.
    """

    _pods_outlive_workload = True

    def __init__(
        self,
        whole: ServingSet,
        group: str,
        members: Collection[Member],
        queue: str,
        gates: Container[str],
        now: float,
    ) -> None:
        super().__init__(members, queue, gates, now)
        self._whole, self._group = whole, group
        self._runnable = [each for each in self._runnable if not each.pod.finished]
        self._counts = {each.name: each.count for each in whole.pod_sets()}
        kind, meta = JOB_KINDS.get(whole.kind) or _PARENTS[whole.kind], whole.metadata
        self.subject = ObjectRef(kind, meta)
        named = replace(meta, name=f"{meta.name}-{group}") if group else meta
        self.workload_name = interface.workload_name(ObjectRef(kind, named), gates)

    def owns(self, workload: Workload) -> bool:
        return interface.is_owner(self.subject, workload)

    def scheduler_names(self) -> list[str]:
        return list(dict.fromkeys(e.template.scheduler_name for e in self._whole.pod_sets()))

    def gated_by(self) -> str:
        return self.subject.metadata.annotations.get(names.GATED_BY, "")

    def delete(self) -> list[Write]:
        return []  # Its set would only make the pods again.

    def outcome(self, workload: Workload | None) -> tuple[str, str] | None:
        return None

    def describe(self) -> Tree | None:
        whole, meta = self._whole, self._whole.metadata
        interface.refuse_elastic(meta)
        pod_sets = [
            interface.pod_set_of(
                each.name, each.count, msgspec.json.decode(each.source), each.ranks
            )
            | {"template": whole.template_of(each)}
            for each in self._pod_sets()
        ]
        if not any(self._counts.values()):
            return None
        notes = {
            names.IS_GROUP: "true",
            names.OWNER_KIND: f"{whole.api_version}, Kind={whole.kind}",
            names.OWNER_NAME: meta.name,
            **({names.GROUP_INDEX: self._group} if self._group else {}),
        }
        metadata = {
            "labels": {names.JOB_UID: meta.uid} if meta.uid else {},
            "annotations": notes,
            "ownerReferences": [self.subject.reference()],
        }
        return {"metadata": metadata, "spec": {"podSets": pod_sets}}

    def matches(self, workload: Workload) -> bool:
        """An edit counts once it makes a pod, so a rollout stops one group at a time."""
        ours, stored = self._pod_sets(), workload.spec.pod_sets
        is_kept = workload.status.reservation is not None
        covered = self._covered(workload)
        if is_kept and covered and all(has_started(each, workload) for each in covered):
            return True
        if [each.name for each in ours] != [each.name for each in stored]:
            return False
        spare = {each.name: each.count for each in workload.status.reclaimable_pods}
        for one, other in zip(ours, stored, strict=True):
            most = other.count - spare.get(other.name, 0)
            # A StatefulSet that grows keeps its pods, and the new ones wait.
            is_outgrown = one.count > most and bool(self._group or not covered)
            if is_outgrown if is_kept else one.count != other.count:
                return False
        return all(map(self._has_shape_of, ours, stored))

    def progress(self, workload: Workload) -> JobReport:
        """One that is scaled down gives back the quota of the pods that have gone."""
        size, spare = sum(self._counts.values()), list[ReclaimablePods]()
        present = Counter(self._role(m) for m in self._members if not m.pod.finished)
        if workload.may_run and size:
            for each in workload.spec.pod_sets:
                needed = max(self._counts.get(each.name, each.count), present[each.name])
                if needed < each.count:
                    spare.append(ReclaimablePods(each.name, each.count - needed))
        are_ready = sum(map(is_ready, self._runnable)) >= size - self._beyond_quota(workload)
        return JobReport(
            is_ready=are_ready,
            reclaimable=tuple(spare),
            has_stopped=not any(map(self._is_active, self._members)),
            awaits_a_stage=not are_ready and self._whole.starts_in_stages(),
            is_on_hold=not self._whole.fault
            and (not size or (is_on_hold(workload) and not self.matches(workload))),
        )

    def start(self, workload: Workload, pod_set_infos: dict[str, PodSetInfo]) -> list[Write]:
        self._runnable = self._covered(workload)
        changes = super().start(workload, pod_set_infos)
        if not changes and (extra := self._beyond_quota(workload)):
            message = (
                f"is {extra} more than it has quota for. Those pods wait, and the others run on."
                " To queue it at its new size, scale it to 0 and back"
            )
            raise FieldError("spec.replicas", message)
        return changes

    def upkeep(self, workload: Workload | None) -> list[Write]:
        labels = self._whole.metadata.labels
        if self._whole.kind in JOB_KINDS and labels.get(names.QUEUE, "") != self.queue_name:
            return [Write("patch", self.subject, {"metadata": {"labels": self._labels()}})]
        if workload is None:
            return []
        if names.IN_USE not in (kept := workload.metadata.finalizers):  # Kueue takes it off.
            patch = {"metadata": {"finalizers": [*kept, names.IN_USE]}}
            return [Write("patch", ObjectRef(WORKLOAD, workload.metadata), patch)]
        return (
            self._delete_outdated(workload)
            or [write for each in self._members for write in self._adopt(each, workload)]
            or self._add_owners(workload, self._runnable)
        )

    def _beyond_quota(self, workload: Workload) -> int:
        """By how many pods a StatefulSet has grown since its quota was reserved."""
        if self._group or workload.status.reservation is None:
            return 0
        return max(0, sum(self._counts.values()) - _size_of(workload))

    def _covered(self, workload: Workload) -> list[Member]:
        """Its pods, less those of the ordinals that it has grown by."""
        if not self._beyond_quota(workload):
            return self._runnable
        end = self._whole.count_at("spec", "ordinals", "start", default=0) + _size_of(workload)
        return [
            each for each in self._runnable if has_started(each, workload) or _ordinal(each) < end
        ]

    def _pod_sets(self) -> Sequence[JobPodSet]:
        if fault := self._whole.fault:  # It keeps its quota, and starts no more pods.
            raise FieldError(fault.field, fault.message)
        return self._whole.pod_sets()

    def _has_shape_of(self, ours: JobPodSet, theirs: PodSet) -> bool:
        return interface.has_shape_of(self._whole.template_of(ours), theirs)

    def _role(self, member: Member, workload: Workload | None = None) -> str:
        return self._whole.role_of(member.metadata.annotations)

    def _ranks(self, role: str) -> Ranks:
        return next(each.ranks for each in self._whole.pod_sets() if each.name == role)

    def _labels(self) -> dict[str, str]:
        return {names.QUEUE: self.queue_name}

    def _delete_outdated(self, workload: Workload) -> list[Write]:
        """A StatefulSet does not replace a pod that never ran, so an edit would not reach it."""
        if workload.status.reservation is not None:
            return []
        message = "It was made from an earlier template"
        return [
            Write("delete", subject, {}, (JobEvent(subject, "Stopped", message),))
            for each in self._runnable
            if not each.pod.node_name and self._whole.is_outdated(each.pod)
            for subject in [ObjectRef(MEMBER, each.metadata)]
        ]

    def _adopt(self, member: Member, workload: Workload) -> list[Write]:
        """With the marks by which Kueue would know the pod."""
        whole, meta, pod = self._whole, member.metadata, member.pod
        subject = ObjectRef(MEMBER, meta)
        if released := interface.without_finalizer(subject, names.MANAGED):
            return released
        group = meta.annotations.get(names.POD_GROUP) or meta.labels.get(names.POD_GROUP)
        is_current = group == workload.name and meta.labels.get(names.QUEUE) == self.queue_name
        if is_current or pod.terminating or pod.finished:
            return []
        labels = self._labels() | {names.MANAGED: "true"}
        if named := whole.metadata.labels.get(names.PRIORITY_CLASS):
            labels[names.PRIORITY_CLASS] = named
        notes = {
            names.SUSPENDING_PARENT: whole.framework(),
            names.POD_GROUP: workload.name,
            names.PREBUILT: workload.name,
            names.POD_GROUP_SIZE: str(sum(self._counts.values())),
            names.SERVING: "true",
            names.ROLE_HASH: self._role(member),
            **whole.pod_notes,
        }
        patch = {"metadata": {"labels": labels, "annotations": notes}}
        return [Write("patch", subject, patch, not_gated(member, workload))]


def _size_of(workload: Workload) -> int:
    spare = sum(each.count for each in workload.status.reclaimable_pods)
    return sum(each.count for each in workload.spec.pod_sets) - spare


def _ordinal(member: Member) -> int:
    suffix = member.pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0
