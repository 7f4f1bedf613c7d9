"""Plays the API server for admission: every write is made at once, in memory."""

from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from berth.admission.decisions import UpdateReason, UpdateWorkload, WorkloadFault
from berth.admission.job_keys import JobKey
from berth.admission.jobs.objects import MEMBER, member_of, tree_of
from berth.admission.workload.status_update import moment
from berth.admission.writes import Write
from berth.api.codec.merge_patch import Tree, as_tree, merged
from berth.api.codec.wire import convert
from berth.api.core.pod import Pod, parse_pod
from berth.api.core.salvage import salvage_pod
from berth.api.errors import FieldError
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.jobs.paths import value_at
from berth.api.kueue.workload import Workload
from berth.cluster.changes import Engine
from berth.cluster.job_queueing import ReconcileJob
from berth.cluster.scheduler import Scheduler


class Cluster(Protocol):
    """What the store needs of the simulator."""

    scheduler: Scheduler
    now: float
    next_uid: Callable[[], str]

    def update(self, obj: object, only: Engine | None = None) -> None: ...

    def delete(self, obj: object, only: Engine | None = None) -> None: ...


class QueueStore:
    """Makes admission's writes to Workloads, jobs and pods, and records what came of them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.faults: dict[str, None] = {}
        self.preempted: set[str] = set()
        self.preemptors: dict[str, str] = {}  # For whom each was preempted, by uid.
        self.admitted: dict[str, None] = {}  # Those that got quota in this run, in order.
        self.refusals: dict[JobKey, str] = {}
        self.changed_jobs: set[JobKey] = set()
        self.deleted_pods: set[str] = set()

    def carry_out(self, decision: object) -> None:
        if isinstance(decision, UpdateWorkload):
            self._store(decision.old, decision.new)
        elif isinstance(decision, ReconcileJob):
            self._reconcile(decision.key)
        elif isinstance(decision, UpdateReason):
            if new := self._cluster.scheduler.admission.next_version(
                decision.uid, self._cluster.now
            ):
                self._store(self._stored(decision.uid), new)
        elif isinstance(decision, WorkloadFault):
            self.faults[f"berth failed on Workload {decision.workload}: {decision.error!r}"] = None

    def _store(self, old: Workload, new: Workload) -> None:
        if new.status.condition("Evicted"):
            view = self._cluster.scheduler.admission.view.workload(new.metadata.uid)
            if view is not None and view.preemption is not None:
                self.preemptors[view.uid] = view.preemption.by.metadata.uid
        self._cluster.update(new, "admission")
        if new.status.reservation is None:
            return
        uid, evicted = new.metadata.uid, new.status.condition("Evicted")
        if old.status.reservation is None:
            self.admitted[uid] = None
        if evicted is None or new.is_finished:
            return
        if not old.status.condition("Evicted"):
            self.admitted.pop(uid, None)
            if evicted.reason == "Preempted":
                self.preempted.add(uid)
        if self._cluster.scheduler.mode.jobs_stop_at_once:
            self._stop(new)

    def _stop(self, workload: Workload) -> None:
        if key := self._cluster.scheduler.jobs.key_of(workload.metadata.uid):
            self._reconcile(key)
        # The job may not be in the input.
        pods = self._cluster.scheduler.admission.explainer.pods_of(workload)
        self._delete([pod for pod in pods if pod.node_name])

    def _stored(self, uid: str) -> Workload:
        view = self._cluster.scheduler.admission.view.workload(uid)
        assert view is not None
        return view.workload

    def _delete(self, pods: list[Pod]) -> None:
        self.deleted_pods.update(pod.uid for pod in pods)
        if self._cluster.scheduler.admission.checks_nodes:
            for pod in pods:
                self._cluster.delete(pod, "pods")

    def _reconcile(self, key: JobKey) -> None:
        """Until its writes change nothing more."""
        has_changed = True
        while has_changed:
            step = self._cluster.scheduler.reconcile(key, self._cluster.now)
            if step.refusal is not None:
                self.refusals[key] = step.refusal.message
            try:
                has_changed = sum(self._change(key, change) for change in step.changes) > 0
            except FieldError as error:  # As the API server would refuse the write.
                self.refusals[key] = str(error)
                return

    def _change(self, key: JobKey, change: Write) -> bool:
        if change.subject.kind.name in JOB_KINDS:
            if change.verb == "delete":
                self._cluster.delete(self._cluster.scheduler.jobs.jobs[key.whole], "admission")
                return True
            kind, meta = change.subject
            if kind.name != key.kind:  # One of the jobs that it has made.
                key = JobKey(kind.name, meta.scope, meta.name)
            return self._change_job(key, change.body)
        if change.subject.kind is MEMBER:
            return self._change_pod(change)
        return self._change_workload(change)

    def _change_job(self, key: JobKey, patch: Tree) -> bool:
        scheduler = self._cluster.scheduler
        old = tree_of(job := scheduler.jobs.jobs[key.whole])
        new = merged(old, patch)
        is_stopped = scheduler.mode.jobs_stop_at_once and value_at(new, job.suspend_path)
        if is_stopped:
            new = merged(new, {"status": job.idle_status()})
        if new == old:
            return False
        self.changed_jobs.add(key)
        self._cluster.update(job.parse(msgspec.json.encode(new)), "admission")
        if is_stopped:
            self._delete(scheduler.admission.explainer.pods_owned_by(key))
        return True

    def _change_pod(self, change: Write) -> bool:
        meta, patch = change.subject.metadata, change.body
        members = self._cluster.scheduler.jobs.members  # A pod from a file goes by its name.
        old = members.get(meta.uid) or members[f"{meta.scope}/{meta.name}"]
        if change.verb == "delete":
            self._delete([old.pod])
            patch = {
                "metadata": {"deletionTimestamp": moment(self._cluster.now)},
                "status": {"phase": "Failed"},
            }
        data = msgspec.json.encode(merged(tree_of(old), patch))
        try:
            new = parse_pod(data)
        except FieldError as error:  # Some annotations are read only once the pod is started.
            new = salvage_pod(data, error)
        pod = replace(
            old.pod,
            labels=new.labels,
            shape=new.shape,
            workload=new.workload,
            fault=old.pod.fault or new.fault,
            finished=new.finished,
            terminating=new.terminating,
        )
        self._cluster.update(member_of(pod, data), "admission")
        return True

    def _change_workload(self, change: Write) -> bool:
        if change.verb == "create":
            tree = merged(change.body, {"metadata": {"uid": self._cluster.next_uid()}})
            tree["metadata"].setdefault(
                "creationTimestamp", change.subject.metadata.creation_timestamp
            )
        else:
            old = as_tree(self._stored(change.subject.metadata.uid))
            deletion = {"metadata": {"deletionTimestamp": moment(self._cluster.now)}}
            tree = merged(old, deletion if change.verb == "delete" else change.body)
            if tree == old:
                return False
        workload = convert(merged({}, tree), Workload)
        is_gone = workload.is_deleted and not workload.metadata.finalizers
        (self._cluster.delete if is_gone else self._cluster.update)(workload, "admission")
        return True
