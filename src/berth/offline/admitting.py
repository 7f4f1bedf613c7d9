"""Runs admission on the input, and gives the pods that there are afterwards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import msgspec
from msgspec.structs import replace

from berth.admission.explanation import Reason
from berth.admission.job_keys import JobKey
from berth.admission.jobs.objects import Member, member_of
from berth.admission.jobs.other_owners import OtherOwner, ReadOwner
from berth.admission.jobs.stray_pods import stray_pods
from berth.admission.queries import AdmissionView, WorkloadView
from berth.admission.workload.devices import DeviceObject
from berth.api import names
from berth.api.codec.merge_patch import Tree, as_tree, merged
from berth.api.codec.wire import decode
from berth.api.core.defaulting import Defaulter
from berth.api.core.groupings import Namespace
from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey, controller_keys, key_of
from berth.api.core.pod import Pod, parse_pod
from berth.api.core.pod_spec import Reference
from berth.api.core.resource_quotas import NamespaceQuota
from berth.api.core.selectors import HOSTNAME
from berth.api.core.shape import shape_of
from berth.api.errors import FieldError, InputError
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import job_type_of
from berth.api.jobs.serving import LeaderWorkerSet
from berth.api.kueue.queues import ClusterQueue, Topology
from berth.api.kueue.versions import queue_named_by
from berth.api.kueue.workload import Workload
from berth.api.registry import APP_KINDS
from berth.cluster.changes import Listed
from berth.cluster.scheduler import Part
from berth.offline.controllers.refused_pods import with_refusals
from berth.offline.controllers.workloads import Expansion, left_out
from berth.offline.inputs.apps import rewritten
from berth.offline.inputs.loading import Inputs
from berth.offline.simulator import Simulator
from berth.pods.queries import NodeLister


@dataclass(frozen=True, slots=True)
class WorkloadOutcome:
    workload: Workload
    state: str
    reason: Reason
    was_preempted: bool
    job: JobKey | None

    @property
    def message(self) -> str:
        return self.reason.message


@dataclass
class Admitting:
    """Admission in an offline run.

    `pods` are those of the input, by uid. `fresh` are those that wait or are to be made.
    """

    inputs: Inputs
    pods: dict[str, Pod]
    fresh: list[Pod]
    simulator: Simulator  # It has the nodes, and the pods that are on them.
    defaulter: Defaulter
    admits: bool
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        scheduler, self.store = self.simulator.scheduler, self.simulator.queue_store
        self.engine, self.jobs = scheduler.admission, scheduler.jobs
        known = *self.inputs.policies.values(), *self.inputs.queues.objects.values()
        self.add_objects(self.inputs.objects.values(), known)
        for runtime in self.inputs.queues.runtimes.values():
            self._tell(runtime)
        for pools in self.inputs.queues.autoscaling.values():
            self._tell(pools)
        for namespace, owner in self.inputs.queues.other_owners:
            self._tell(OtherOwner(ReadOwner(namespace, owner), queued=owner))
        apps = list(self.inputs.apps.values())
        self._owners = Expansion(apps if any(e.parts for e in apps) else [], {}, NodeLister.of())
        self._left_alone: list[str] = []
        self._reasons: dict[str, Reason] = {}
        self._add_apps()
        self._add_pods()
        scheduler.apply(Listed(self.simulator.now))
        if self._left_alone:
            self.notes.append(
                f"{len(self._left_alone)} queued job(s) run with no Workload in the input, and so"
                f" count against no quota, such as {self._left_alone[0]}"
            )

    def run(self) -> set[str]:
        """Gives the uids of the pods that are gone, which the pod engine has been told."""
        store, members = self.store, self.jobs.members
        self.settle()
        gone = self._remake_jobs() | self._drop_refused()
        if self.engine.view.objects(Topology):
            self._remake_stray_pods()
        for pod in self.fresh:
            if _is_gated(pod) and pod.uid not in members:
                self._tell(self._member(pod))
        self.settle()
        gone |= self._drop(lambda pod: pod.uid in store.deleted_pods)
        self.fresh = [members[pod.uid].pod if pod.uid in members else pod for pod in self.fresh]
        return gone

    def add_objects(self, objects: Iterable[object], own: Iterable[object] = ()) -> None:
        """Of `objects` it takes the kinds that it reads, and of `own` all."""
        for obj in objects:
            if isinstance(obj, Namespace | Node | NamespaceQuota | DeviceObject):
                self._tell(obj)
        for obj in own:
            self._tell(obj)

    def add_app(self, key: OwnerKey) -> None:
        """One that is made or edited in the course of a run."""
        app, data = self.inputs.apps[key], _named(self.inputs.queues.apps[key], key[2])
        if app.job is not None:
            self._tell(replace(app.job.parse(data), runtime=app.job.runtime))
        elif key[0] in ("Deployment", "StatefulSet"):
            self._tell(APP_KINDS[key[0]].parse(data))

    def add_pod(self, pod: Pod) -> None:
        """One that a controller makes in the course of a run."""
        key = None if pod.node_name else self.jobs.key_for(pod)
        is_served = key is not None and key.is_serving and key.whole in self.jobs.jobs
        if (key and key.is_plain) or is_served or _is_gated(pod):
            self._tell(self._member(pod))

    def note_binding(self, pod: Pod) -> None:
        if pod.uid not in self.jobs.members and self.engine.view.objects(Topology):
            self._tell(pod)

    def remove_pod(self, pod: Pod) -> None:
        """The garbage collector deletes a Workload that has outlived the pods that own it."""
        job_manager, key = self.jobs, self.jobs.key_of(pod.uid)
        self.inputs.queues.pods.pop(pod.uid, None)
        if member := job_manager.members.get(pod.uid):
            self.simulator.delete(member, "admission")
        if self.engine.view.objects(Topology):  # A member does not say which host it has left.
            self.simulator.delete(pod, "admission")
        if key and key.is_plain and not job_manager.pods_of(key):
            for workload in list(job_manager.workloads_of(key)):
                self.simulator.delete(workload, "admission")

    def is_queued_pod(self, pod: Pod) -> bool:
        return names.POD_SET in pod.labels or self.jobs.key_for(pod) is not None

    def is_queued(self, key: JobKey) -> bool:
        return self.jobs.job(key, self.simulator.now) is not None

    @property
    def is_due(self) -> bool:
        return self.simulator.scheduler.next_due(("jobs", *self._parts)) <= self.simulator.now

    def conclude(self) -> None:
        """The run is over, so the reasons of those that wait in a queue are final."""
        self._reasons = self.engine.explainer.reasons()

    def reason(self, view: WorkloadView) -> Reason:
        """What every command says of it. One in a queue has none until `conclude`."""
        if view.waits_in is None:
            return self.engine.explainer.reason(view.uid)
        return self._reasons.get(view.uid) or Reason("")

    def remarks(self) -> list[str]:
        refused = (f"{key} is not queued: {why}" for key, why in self.store.refusals.items())
        return [*self.notes, *refused, *self.store.faults, *_queue_troubles(self.engine.view)]

    def credit_victims(self, pending: list[Pod]) -> None:
        """Pods that were preempted for a hold go down to the pod that took its place."""
        if not self.simulator.hold_preemptions:
            return
        simulator, job_manager = self.simulator, self.jobs
        placed = simulator.scheduler.pods.placed
        newcomers: dict[str, list[Pod]] = {}
        for pod in pending:
            if pod.uid in placed:
                newcomers.setdefault(placed[pod.uid].node_name, []).append(pod)
        preemptions, simulator.hold_preemptions = simulator.hold_preemptions, []
        for preemption in preemptions:
            hold = preemption.pod
            victims, there = simulator.victims.pop(hold.uid, []), newcomers.get(hold.node_name, [])
            own = [
                pod
                for pod in there
                if job_manager.key_for(pod) == job_manager.key_of(hold.workload)
            ]
            if heir := min(own or there, key=lambda p: p.uid in simulator.victims, default=None):
                simulator.victims[heir.uid] += victims
            else:
                view = self.engine.view.workload(hold.workload)
                whose = f"Workload {view.workload}" if view else "a Workload"
                self.notes += (f"pod {each} is preempted for {whose}" for each in victims)

    def why_gated(self, pod: Pod) -> tuple[str, str]:
        """For a pod that admission holds back: its Workload's uid, and why that does not run."""
        if (key := self.jobs.key_for(pod)) is None:
            return "", ""
        if (workload := self.jobs.workload_of(key)) is None:
            return "", self.store.refusals.get(key, "some of its pods are missing")
        workload = self.jobs.replacement_of(key, workload) or workload
        view = self.engine.view.workload(workload.metadata.uid)
        assert view is not None
        return view.uid, self.reason(view).message

    def outcomes(self) -> Iterator[WorkloadOutcome]:
        """A Workload whose job has run its course is left out, as a finished pod is."""
        for view in self.engine.view.workloads():
            uid = view.uid
            was_preempted, state = uid in self.store.preempted, view.state
            if finished := view.workload.status.condition("Finished"):
                if not was_preempted and finished.reason != "FailedToStart":
                    continue
                state = "pending"
            yield WorkloadOutcome(
                view.workload,
                state,
                self.reason(view),
                was_preempted,
                self.jobs.key_of(uid),
            )

    @property
    def _parts(self) -> tuple[Part, ...]:
        return ("evictions", "workloads", "admission") if self.admits else ("workloads",)

    def settle(self) -> None:
        """Jobs are started last, so that one that is preempted in the run has never run."""
        while self.is_due:
            self.simulator.run(("jobs",))
            self.simulator.run(self._parts)

    def _tell(self, obj: object) -> None:
        self.simulator.update(obj, "admission")

    def _add_apps(self) -> None:
        running = {self._job_of(pod) for pod in self.pods.values() if pod.node_name}
        running |= {_owner_of(pod) for pod in self.pods.values() if pod.node_name}
        queued, children = {key.whole for key in self.jobs.keys_with_workloads()}, []
        for (kind, namespace, name), data in self.inputs.queues.apps.items():
            app = self.inputs.apps[key := JobKey(kind, namespace, name)]
            try:
                if app.job is not None:
                    job = replace(app.job.parse(_named(data, name)), runtime=app.job.runtime)
                    if parent := self._owners.parent(namespace, app.identity):
                        children.append((parent, job))
                    else:
                        self._add_job(key, job, key in running, key in queued)
                elif kind in ("Deployment", "StatefulSet"):
                    seen = APP_KINDS[kind].parse(_named(data, name))
                    if not seen.data or key in queued or key not in running:
                        self._tell(seen)
                    elif LeaderWorkerSet.name_label not in app.metadata.labels:
                        self._left_alone.append(str(key))
            except FieldError as error:
                raise InputError(error.located(app.file, str(key))) from None
        for parent, job in children:
            if parent in self.jobs.jobs:
                self._tell(job)

    def _job_of(self, pod: Pod) -> JobKey | None:
        key = self._owners.job_of(pod)
        return JobKey(*key) if key else None

    def _add_job(self, key: JobKey, job: JobObject, has_pods: bool, has_workload: bool) -> None:
        is_started = has_pods or any(
            names.POD_SET in each.template.metadata.labels for each in job.pod_sets()
        )
        if job.is_suspended() or not is_started or has_workload:
            self._tell(job)
        elif queue_named_by(job.metadata):
            owner = job.metadata.controller
            if owner is None or owner.kind == "CronJob":  # Any other has a Workload of its own.
                self._left_alone.append(str(key))

    def _add_pods(self) -> None:
        job_manager, written = self.jobs, self.inputs.queues.pods
        finished = (
            _finished_pod(uid, written[uid]) for uid in written.keys() & self.inputs.finished
        )
        everything = self.pods | {pod.uid: pod for pod in self.fresh}
        counts_bound_pods = bool(self.engine.view.objects(Topology))
        for pod in (*everything.values(), *(p for p in finished if p.uid not in everything)):
            key = job_manager.key_for(pod) if pod.uid in written or not pod.node_name else None
            is_plain = key is not None and key.is_plain
            is_served = key is not None and key.is_serving and key.whole in job_manager.jobs
            is_started = bool(pod.node_name) or names.POD_SET in pod.labels
            if key and is_plain and is_started and not job_manager.has_workload(key):
                self._left_alone += [] if pod.finished else [str(key)]
            elif is_plain or is_served or (key and pod.uid in written):
                self._tell(self._member(pod))
                continue
            if counts_bound_pods and pod.node_name:
                self._tell(pod)

    def _member(self, pod: Pod) -> Member:
        """The pod's spec is the one that was defaulted."""
        queues, namespace = self.inputs.queues, pod.namespace
        tree: Tree = {}
        if pod.uid in queues.pods:
            tree = decode(queues.pods[pod.uid], Tree)
        elif pod.owner and job_type_of(pod.owner):
            tree = {"metadata": {"annotations": decode(pod.annotations or b"{}", Tree)}}
        elif app := next(filter(None, map(queues.apps.get, controller_keys(pod))), None):
            tree = decode(app, Tree)["spec"]["template"]
        elif pod.annotations:
            tree = {"metadata": {"annotations": decode(pod.annotations, Tree)}}
        identity = {"name": pod.name, "namespace": namespace, "labels": dict(pod.labels)}
        tree = merged({}, merged(tree, {"metadata": identity, "spec": None}))
        tree["spec"] = merged(as_tree(pod.shape.spec()), {"nodeName": pod.node_name or None})
        return member_of(pod, msgspec.json.encode(tree))

    def _drop(self, is_gone: Callable[[Pod], bool]) -> set[str]:
        gone = {pod.uid: pod for pod in (*self.pods.values(), *self.fresh) if is_gone(pod)}
        for pod in gone.values():
            self.pods.pop(pod.uid, None)
            self.simulator.delete(pod, "pods")
        self.fresh = [pod for pod in self.fresh if pod.uid not in gone]
        self.store.deleted_pods -= gone.keys()
        return set(gone)

    def _drop_refused(self) -> set[str]:
        """No room is held for a queued Job's pods beyond a ResourceQuota, so they are not made."""
        new = [pod for pod in self.fresh if pod.uid not in self.pods and self._job_of(pod)]
        if not new:
            return set()
        uids = {pod.uid for pod in new}
        others = (pod for pod in self.fresh if pod.uid not in self.pods and pod.uid not in uids)
        faulty = with_refusals(self.inputs, chain(self.pods.values(), others), new)
        self.fresh = [faulty.get(pod.uid, pod) for pod in self.fresh]
        refused = {
            uid: key
            for uid, pod in faulty.items()
            if (key := self._job_of(pod)) and self.jobs.has_workload(key)
        }
        for key, count in Counter(refused.values()).items():
            self.notes.append(left_out(count, key))
        return self._drop(lambda pod: pod.uid in refused) if refused else set()

    def _remake_stray_pods(self) -> None:
        """A pod that waits for a failed host is ended, and its controller makes one with a gate."""
        by_job = defaultdict[JobKey, list[Pod]](list)
        for pod in self.fresh:
            if names.POD_SET in pod.labels and pod.owner and (key := self.jobs.key_for(pod)):
                by_job[key].append(pod)
        remade = {
            pod.uid: _without_host(pod)
            for key, pods in by_job.items()
            if (workload := self.jobs.workload_of(key)) and workload.may_run
            for pod in stray_pods(workload, pods)
        }
        for member in filter(None, map(self.jobs.members.get, remade)):
            self.simulator.delete(member, "admission")
        self.fresh = [remade.get(pod.uid, pod) for pod in self.fresh]

    def _remake_jobs(self) -> set[str]:
        """The pods of a Job that was stopped are gone, and one that was started makes them."""
        changed, self.store.changed_jobs, job_manager = (
            self.store.changed_jobs,
            set(),
            self.jobs,
        )
        if not changed:
            return set()
        gone = self._drop(lambda pod: self._job_of(pod) in changed)
        for member in filter(None, map(job_manager.members.get, gone)):
            self.simulator.delete(member, "admission")
        apps = [
            rewritten(self.inputs.apps[key], job.data)
            for key, job in job_manager.jobs.items()
            if key in changed and not job.is_suspended()
        ]
        existing = self.pods | {pod.uid: pod for pod in self.fresh}
        expansion = Expansion(apps, existing, self.simulator.scheduler.pods.nodes, self.inputs)
        self.fresh += (
            self.defaulter.admit(pod) for app in apps for pod in expansion.missing_pods(app)
        )
        self.notes += expansion.notes
        return gone


def _without_host(pod: Pod) -> Pod:
    spec = pod.shape.spec()
    del spec.node_selector[HOSTNAME]
    spec.scheduling_gates = (Reference(names.TOPOLOGY_GATE),)
    return replace(pod, shape=shape_of(spec, pod.namespace))


def _is_gated(pod: Pod) -> bool:
    return names.TOPOLOGY_GATE in pod.shape.gates or names.ELASTIC in pod.shape.gates


def _owner_of(pod: Pod) -> JobKey | None:
    return JobKey(*key_of(pod.namespace, pod.owner)) if pod.owner else None


def _named(data: bytes, name: str) -> bytes:
    return msgspec.json.encode(merged(decode(data, Tree), {"metadata": {"name": name}}))


def _finished_pod(uid: str, data: bytes) -> Pod:
    return replace(parse_pod(data), uid=uid)


def _queue_troubles(view: AdmissionView) -> Iterator[str]:
    for name in view.objects(ClusterQueue):
        if not (status := view.cluster_queue(name).status).is_active:
            yield f"ClusterQueue {name} is inactive ({status.reason}): {status.message}"
    for queue in view.cluster_queues():
        if queue.reserving and not queue.exists:
            yield f"Workloads hold quota of ClusterQueue {queue.name}, which is not in the input"
