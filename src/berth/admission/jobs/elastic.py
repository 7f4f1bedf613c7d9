"""A job that is resized as it runs. Each growth is a Workload, a slice, that replaces the last."""

from collections.abc import Collection, Container

from msgspec.structs import replace

from berth.admission.jobs import interface
from berth.admission.jobs.objects import Member
from berth.admission.jobs.pods import is_ready
from berth.admission.jobs.suspendable import SuspendableJob, add_gate
from berth.admission.pod_set_info import PodSetInfo
from berth.admission.workload.info import SLICE_REPLACED, JobReport
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree, as_tree
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobObject, JobPodSet
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.workload import PodSet, Workload

OUT_OF_SYNC = "OutOfSync", "The workload slice is out of sync with its parent job"
REPLACED = SLICE_REPLACED, "Replaced to accommodate a new workload slice"


class ElasticJob(SuspendableJob):
    """Kueue's `EnsureWorkloadSlices`. Its pods have the gate of the `elasticJobUngater`."""

    def __init__(
        self,
        job: JobObject,
        queue_name: str,
        pods: Collection[Member],
        guarded: Container[str],
        gates: Container[str],
        now: float,
        child: JobObject | None,
    ) -> None:
        """`child` is the job of its own that an autoscaler resizes."""
        super().__init__(job, queue_name, pods, guarded, gates, now)
        self._version = str(job.metadata.generation)
        if child is not None and not job.is_suspended():
            self._version += f"_{child.metadata.generation}"
            counts = {each.name: each.count for each in child.pod_sets()}
            self._pod_sets = [replace(e, count=counts.get(e.name, e.count)) for e in self._pod_sets]
        self._counts = [each.count for each in self._pod_sets]

    @property
    def workload_name(self) -> str:
        return interface.workload_name(self.subject, self._gates, self._version)

    def describe(self) -> Tree:
        described = super().describe()
        notes = {names.ELASTIC: "true", names.FIRST_SLICE: self.workload_name}
        described["metadata"]["annotations"] = notes
        return described

    def matches(self, workload: Workload) -> bool:
        """While it has quota, its size is for `resize` to follow."""
        is_resizable = workload.is_elastic and workload.status.reservation is not None
        return super().matches(workload) and (is_resizable or self._counts == _counts_of(workload))

    def progress(self, workload: Workload) -> JobReport:
        """Pods that wait for quota must not cost the others theirs, by a timeout."""
        report = super().progress(workload)
        if report.is_ready or not self._has_outgrown(workload):
            return report
        granted = sum(map(min, self._counts, _counts_of(workload)))
        return replace(report, is_ready=sum(map(is_ready, self._pods)) >= granted)

    def resize(self, own: Workload, new: Workload | None) -> list[Write]:
        """For a slice that has quota and matches it, with any replacement that is not admitted."""
        if new is not None and (new.spec.priority_class_ref != own.spec.priority_class_ref):
            spec = as_tree(own.spec)
            patch = {key: spec.get(key) for key in ("priority", "priorityClassRef")}
            return [Write("patch", ObjectRef(WORKLOAD, new.metadata), {"spec": patch})]
        latest = new or own
        if self._counts == _counts_of(latest) or len(self._counts) != len(latest.spec.pod_sets):
            return []
        if latest.status.reservation is None or not self._has_outgrown(latest):
            patch = {"podSets": self._resized(latest)}
            return [Write("patch", ObjectRef(WORKLOAD, latest.metadata), {"spec": patch})]
        return [self._replacement(own)] if new is None and own.may_run else []

    def _replacement(self, old: Workload) -> Write:
        """From the old slice, since the job's templates now have what its start added."""
        meta, name = old.metadata, self.workload_name
        if name == old.name:  # A job that was edited in a file keeps its generation.
            name = interface.workload_name(self.subject, self._gates, self._version, old.name)
        notes = {names.FIRST_SLICE: old.first_slice, names.REPLACES: str(old)}
        metadata = {
            "name": name,
            "namespace": meta.scope,
            "labels": meta.labels,
            "annotations": meta.annotations | notes,
            "ownerReferences": [self._owner_reference()],
            "finalizers": [names.IN_USE],
        }
        spec = as_tree(old.spec) | {"podSets": self._resized(old)}
        body = {"apiVersion": names.VERSION, "kind": WORKLOAD.name, "metadata": metadata}
        event = JobEvent(self.subject, "CreatedWorkload", f"Created Workload: {meta.scope}/{name}")
        unborn = replace(meta, name=name, uid="", resource_version="")
        return Write("create", ObjectRef(WORKLOAD, unborn), body | {"spec": spec}, (event,))

    def _resized(self, workload: Workload) -> list[Tree]:
        pairs = zip(workload.spec.pod_sets, self._counts, strict=True)
        return [as_tree(each) | {"count": count} for each, count in pairs]

    def _has_outgrown(self, workload: Workload) -> bool:
        return any(map(int.__gt__, self._counts, _counts_of(workload)))

    def _has_size_of(self, ours: JobPodSet, theirs: PodSet, granted: int) -> bool:
        return ours.name == theirs.name and not theirs.min_count

    def _check_resizing(self) -> None:
        if self.prebuilt_name or names.MIN_PARALLELISM in self._job.metadata.annotations:
            other = names.PREBUILT if self.prebuilt_name else names.MIN_PARALLELISM
            raise FieldError(other, "cannot be used in an elastic job")
        for each in self._pod_sets:
            for key in names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY:
                if key in each.template.metadata.annotations:
                    raise FieldError(key, "cannot be used in an elastic job")

    def _inject(self, template: Tree, info: PodSetInfo) -> None:
        if names.FIRST_SLICE in info.annotations:
            add_gate(template.setdefault("spec", {}), names.ELASTIC)
        super()._inject(template, info)


def current_slice(slices: Collection[Workload]) -> Workload | None:
    """The one that the job runs under, or will. One that has been put aside is not the job's."""
    kept = [each for each in slices if not is_put_aside(each)]
    replaced = {each.replaces for each in kept if each.may_run}
    waiting = {str(each) for each in kept if not each.is_finished}
    return min(
        kept,
        key=lambda e: (
            e.is_finished,
            str(e) in replaced,
            not e.is_admitted,
            e.replaces in waiting,
            not e.status.reservation,
            e.name,
        ),
        default=None,
    )


def is_put_aside(workload: Workload) -> bool:
    finished = workload.status.condition("Finished") if workload.is_elastic else None
    return finished is not None and finished.reason in (SLICE_REPLACED, OUT_OF_SYNC[0])


def _counts_of(workload: Workload) -> list[int]:
    return [each.count for each in workload.spec.pod_sets]
