"""The next step for one job and its Workload. It depends only on what is stored."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.admission.job_keys import JobKey
from berth.admission.jobs import interface
from berth.admission.jobs.elastic import OUT_OF_SYNC, REPLACED, ElasticJob
from berth.admission.jobs.interface import GenericJob
from berth.admission.jobs.manager import JobManager
from berth.admission.jobs.stray_pods import fail_stray_pods
from berth.admission.pod_set_info import Conflict, pod_set_infos_of
from berth.admission.workload.info import JobReport
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree, as_tree
from berth.api.errors import FieldError
from berth.api.kueue.common import positive_number
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.queues import ResourceFlavor, WorkloadPriorityClass
from berth.api.kueue.workload import Workload


@dataclass
class Step:
    """The writes that a job needs next, or why it cannot be queued."""

    changes: list[Write] = field(default_factory=list)
    refusal: JobEvent | None = None
    again_at: float = math.inf  # When the answer may change with time alone.


class JobReconciler:
    """Kueue's `jobframework.JobReconciler`. It gives the writes, and tells the engine the rest."""

    def __init__(self, manager: JobManager) -> None:
        self._manager, self._engine = manager, manager.engine

    def reconcile(self, key: JobKey, now: float, sees_every_job: bool = True) -> Step:
        """`ReconcileGenericJob`. Offline, a job that is missing may still exist."""
        step, own, slices = Step(), None, list[Workload]()
        if job := self._manager.job(key, now):
            step = self._step(job, own := self._manager.workload_of(key, job))
            step.again_at = job.again_at
            if own is not None and own.may_run and not step.changes:
                step.changes = fail_stray_pods(own, self._manager.members_of(key), now)
            if own is not None and not own.spec.active:
                self._expire(job, own, step, now)
            if own is not None and own.is_elastic:
                slices = self._follow_slices(key, job, own, step)
        self._manager.await_workload(key, job.prebuilt_name if job and own is None else "")
        if sees_every_job:
            for other in [each for each in self._manager.workloads_of(key) if each is not own]:
                if other in slices:
                    continue
                is_in_the_way = job is not None and job.workload_name == other.name
                # No garbage collector removes that of a replica, whose owner lives on.
                is_spare = key.is_serving and key.whole in self._manager.jobs
                leaving = self._abandon(other, is_in_the_way or is_spare)
                step.changes = leaving if is_in_the_way else step.changes + leaving
        if not (job or step.changes):
            step.changes, step.again_at = self._manager.upkeep.writes(key, now)
        return step

    def _follow_slices(
        self, key: JobKey, job: GenericJob, own: Workload, step: Step
    ) -> list[Workload]:
        """Kueue's `normalizeActiveSlices`. Gives the job's other slices that have not finished."""
        is_elastic = isinstance(job, ElasticJob) and not job.outcome(own)
        new = self._manager.replacement_of(key, own) if is_elastic else None
        others = [
            each
            for each in filter(job.owns, self._manager.workloads_of(key))
            if each is not own and not (each.is_finished or each.is_deleted)
        ]
        for each in others:
            if each is new:  # No pod runs under it, so an eviction has none to wait for.
                self._report(each, JobReport(has_stopped=True))
            else:
                why = REPLACED if own.replaces == str(each) else job.outcome(each) or OUT_OF_SYNC
                self._report(each, JobReport(why))
        is_held = is_elastic and own.status.reservation and not (own.is_finished or own.is_deleted)
        is_free = not step.refusal and all(e.subject.kind is not WORKLOAD for e in step.changes)
        if isinstance(job, ElasticJob) and is_held and is_free and not own.unreadable:
            step.changes = step.changes + job.resize(own, new)
        return others

    def _expire(self, job: GenericJob, workload: Workload, step: Step, now: float) -> None:
        """A job is deleted only once it has stopped and has given its quota back."""
        if (due := self._manager.upkeep.job_expires_at(workload)) > now:
            step.again_at = min(step.again_at, due)
        elif not step.changes and workload.status.reservation is None:
            step.changes = job.delete()

    def report_ready_pods(self, now: float) -> None:
        """Pods may have become ready while nobody watched, which must be known before a timeout."""
        for key in self._manager.keys_with_workloads():
            workloads = self._manager.workloads_of(key)
            if any(each.may_run and not each.status.condition("PodsReady") for each in workloads):
                self.reconcile(key, now)

    def _step(self, job: GenericJob, workload: Workload | None) -> Step:
        try:
            return Step(self._changes(job, workload))
        except FieldError as error:
            message = str(error)
        except Exception as error:  # Even a fault of berth's own must stay with this job.
            message = f"berth failed on this job: {error!r}"
        return Step(refusal=JobEvent(job.subject, "NotQueued", message, is_warning=True))

    def _abandon(self, workload: Workload, is_in_the_way: bool) -> list[Write]:
        """For a Workload whose job is gone."""
        subject = ObjectRef(WORKLOAD, workload.metadata)
        if not workload.is_finished and not workload.is_deleted:
            outcome = "OwnerNotFound", "The owner of the Workload is gone"
            self._report(workload, JobReport(outcome))
            return []
        writes = interface.without_finalizer(subject, names.IN_USE)
        if not writes and is_in_the_way and not workload.is_deleted:
            return [Write("delete", subject, {})]
        return writes

    def _changes(self, job: GenericJob, workload: Workload | None) -> list[Write]:
        if workload is not None and workload.is_finished:
            return job.release() or self._unprotect(job, workload)
        if workload is not None and workload.unreadable and not workload.is_deleted:
            return [] if workload.may_run else job.stop(workload, *_why_stopped(workload))
        if outcome := job.outcome(workload):
            if workload is None:
                return job.release()
            self._report(workload, JobReport(outcome))
            return []
        if workload is None:
            return job.stop(None, "NoMatchingWorkload", "Missing Workload") or self._create(job)

        progress = job.progress(workload)
        stops = [] if workload.may_run else job.stop(workload, *_why_stopped(workload))
        has_stopped = progress.has_stopped and not stops and not workload.may_run
        self._report(workload, replace(progress, has_stopped=has_stopped))
        if workload.is_deleted:
            return (job.release() + self._unprotect(job, workload)) if has_stopped else stops
        return (
            stops
            or job.upkeep(workload)
            or (self._follow_prebuilt if job.prebuilt_name else self._follow)(job, workload)
        )

    def _follow(self, job: GenericJob, workload: Workload) -> list[Write]:
        # A gate goes last, so that it is the job as it was edited that is admitted.
        changes = self._update(job, workload) or _follow_gates(job, workload)
        return changes or self._start(job, workload)

    def _follow_prebuilt(self, job: GenericJob, workload: Workload) -> list[Write]:
        """Such a Workload is never rewritten."""
        if _is_alike(job, workload):
            return self._start(job, workload)
        outcome = "OutOfSync", "The prebuilt Workload does not match its job"
        if not (stops := job.stop(workload, *outcome)):
            self._report(workload, JobReport(outcome))
        return stops

    def _create(self, job: GenericJob) -> list[Write]:
        if (upkeep := job.upkeep(None)) or (described := job.describe()) is None:
            return upkeep
        meta, config = job.subject.metadata, self._engine.config
        labels = {key: meta.labels[key] for key in config.copied_labels if key in meta.labels}
        if meta.uid and names.IS_GROUP not in described["metadata"].get("annotations", ()):
            labels[names.JOB_UID] = meta.uid
        labels |= described["metadata"].get("labels", {})
        if gates := job.gated_by():
            if job.prebuilt_name:
                raise FieldError(names.GATED_BY, "must be on the prebuilt Workload instead")
            described["metadata"].setdefault("annotations", {})[names.GATED_BY] = gates
        if job.prebuilt_name:
            uid = {key: value for key, value in labels.items() if key == names.JOB_UID}
            return self._take_prebuilt(job, described["metadata"] | {"labels": uid})
        identity = {"name": job.workload_name, "namespace": meta.scope, "labels": labels}
        if asked := {
            k: v for k, v in meta.annotations.items() if k.startswith(names.PROVISIONING_PARAMETER)
        }:
            described["metadata"].setdefault("annotations", {}).update(asked)
        spec = self._spec(job, described)
        body = {
            "apiVersion": names.VERSION,
            "kind": WORKLOAD.name,
            "metadata": described["metadata"] | identity | {"finalizers": [names.IN_USE]},
            "spec": {key: value for key, value in spec.items() if value is not None},
        }
        message = f"Created Workload: {meta.scope}/{job.workload_name}"
        event = JobEvent(job.subject, "CreatedWorkload", message)
        unborn = replace(meta, name=job.workload_name, uid="", resource_version="")
        return [Write("create", ObjectRef(WORKLOAD, unborn), body, (event,))]

    def _take_prebuilt(self, job: GenericJob, metadata: Tree) -> list[Write]:
        found = self._manager.unowned_workload(job.subject.metadata.scope, job.prebuilt_name)
        if found is None:
            message = f'the Workload "{job.prebuilt_name}" is missing, or is another job\'s'
            raise FieldError(names.PREBUILT, message)
        owners = [*map(as_tree, found.metadata.owner_references), *metadata["ownerReferences"]]
        patch = {"metadata": metadata | {"ownerReferences": owners}}
        return [Write("patch", ObjectRef(WORKLOAD, found.metadata), patch)]

    def _update(self, job: GenericJob, workload: Workload) -> list[Write]:
        """Quota is never kept for a job other than the one that it was reserved for."""
        spec, subject = workload.spec, ObjectRef(WORKLOAD, workload.metadata)
        is_alike = _is_alike(job, workload)
        named, used = job.subject.metadata.labels.get(names.PRIORITY_CLASS), spec.priority_class_ref
        if workload.status.reservation is not None:
            # While quota is held, Kueue's CRD lets a class change only for another of its kind.
            if is_alike and named and used and used.group == names.GROUP and used.name != named:
                message = f"Updated workload priority class: {workload}"
                event = JobEvent(job.subject, "UpdatedWorkload", message)
                return [Write("patch", subject, {"spec": self._priority(job, {})}, (event,))]
            message = f"Deleted not matching Workload: {workload}"
            event = JobEvent(job.subject, "DeletedWorkload", message)
            return [] if is_alike else [Write("delete", subject, {}, (event,))]
        has_class = not named or (used and used.name == named)
        is_current = is_alike and has_class and spec.queue_name == job.queue_name
        if is_current or not (described := job.describe()):
            return []
        message = f"Updated not matching Workload for suspended job: {workload}"
        event = JobEvent(job.subject, "UpdatedWorkload", message)
        return [Write("patch", subject, {"spec": self._spec(job, described)}, (event,))]

    def _start(self, job: GenericJob, workload: Workload) -> list[Write]:
        if not workload.may_run:
            return []
        try:
            pod_set_infos = pod_set_infos_of(workload, self._engine.view.objects(ResourceFlavor))
            return job.start(workload, pod_set_infos) if pod_set_infos else []
        except Conflict as conflict:
            self._report(workload, JobReport(("FailedToStart", str(conflict))))
            return []

    def _unprotect(self, job: GenericJob, workload: Workload) -> list[Write]:
        finished = workload.status.condition("Finished")
        if finished and finished.reason == "OwnerNotFound":  # The job has come back to its queue.
            return self._abandon(workload, is_in_the_way=True)
        message = f"Workload '{workload}' is declared finished"
        event = JobEvent(job.subject, "FinishedWorkload", message)
        changes = interface.without_finalizer(ObjectRef(WORKLOAD, workload.metadata), names.IN_USE)
        return [each._replace(events=(event,) if finished else ()) for each in changes]

    def _spec(self, job: GenericJob, described: Tree) -> Tree:
        pod_sets = described["spec"]["podSets"]
        if "TASMultiLayerTopology" not in self._engine.config.gates and any(
            "podsetSliceRequiredTopologyConstraints" in each.get("topologyRequest", ())
            for each in pod_sets
        ):
            raise FieldError(names.SLICE_LAYERS, "needs the feature gate TASMultiLayerTopology")
        specs = [described["spec"], *(each["template"].get("spec", {}) for each in pod_sets)]
        ranked = next((each for each in specs if each.get("priorityClassName")), specs[1])
        return {
            "queueName": job.queue_name or None,
            "podSets": pod_sets,
            "maximumExecutionTimeSeconds": _time_limit(job),
            **self._priority(job, ranked),
        }

    def _priority(self, job: GenericJob, pod_spec: Tree) -> Tree:
        own = self._engine.view.objects(WorkloadPriorityClass)
        name = job.subject.metadata.labels.get(names.PRIORITY_CLASS)
        if found := own.get(name or self._engine.config.default_priority_class):
            reference = {"group": names.GROUP, "kind": "WorkloadPriorityClass", "name": found.name}
            return {"priority": found.value, "priorityClassRef": reference}
        if name:
            raise FieldError("", f'WorkloadPriorityClass "{name}" not found')
        name, value = pod_spec.get("priorityClassName"), pod_spec.get("priority")
        defaults = (each for each in self._manager.priority_classes.values() if each.global_default)
        chosen = (
            self._manager.priority_classes.get(name)
            if name
            else min(defaults, key=lambda each: each.value, default=None)
        )
        if chosen is not None:
            name, value = chosen.metadata.name, chosen.value if value is None else value
        elif name and value is None:
            raise FieldError("", f'PriorityClass "{name}" not found')
        reference = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": name or ""}
        return {"priority": value or 0, "priorityClassRef": reference if name else None}

    def _report(self, workload: Workload, report: JobReport) -> None:
        self._engine.update_job_report(workload.metadata.uid, report)


def _follow_gates(job: GenericJob, workload: Workload) -> list[Write]:
    if (gates := job.gated_by()) == workload.metadata.annotations.get(names.GATED_BY, ""):
        return []
    message = f'Updated workload AdmissionGatedBy to "{gates}"'
    event = JobEvent(job.subject, "UpdatedWorkload", message)
    patch = {"metadata": {"annotations": {names.GATED_BY: gates or None}}}
    return [Write("patch", ObjectRef(WORKLOAD, workload.metadata), patch, (event,))]


def _is_alike(job: GenericJob, workload: Workload) -> bool:
    allowed = workload.spec.maximum_execution_time_seconds
    return job.matches(workload) and allowed == _time_limit(job)


def _time_limit(job: GenericJob) -> int | None:
    written = job.subject.metadata.labels.get(names.MAX_SECONDS)
    return None if written is None else positive_number(written, names.MAX_SECONDS)


def _why_stopped(workload: Workload) -> tuple[str, str]:
    if workload.is_deleted:
        return "WorkloadDeleted", "Workload is deleted"
    if evicted := workload.status.condition("Evicted"):
        return f"WorkloadEvictedDueTo{evicted.reason}", evicted.message
    if not workload.spec.active:
        return "WorkloadEvictedDueToDeactivated", "The workload is deactivated"
    return "NotAdmitted", "Not admitted by cluster queue"
