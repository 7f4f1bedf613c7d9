"""The simulator with the live wiring, and with Jobs whose pods come, run and leave.

It adds the Job controller and the kubelets, so that hours of a cluster's life take seconds.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from berth.admission.decisions import WorkloadFault
from berth.admission.jobs.objects import MEMBER, Member, tree_of
from berth.admission.pod_set_info import PodSetInfo, pod_set_infos_of
from berth.admission.workload.info import PendingReason
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.codec.documents import read_documents
from berth.api.codec.merge_patch import as_tree, merged
from berth.api.core.pod import Pod
from berth.api.core.resource_quotas import RESOURCE_QUOTA
from berth.api.dra.claims import CLAIM_TEMPLATE
from berth.api.jobs.kinds import JOB_KINDS, foreign_owner
from berth.api.kueue.kinds import KINDS as QUEUE_KINDS
from berth.api.kueue.provisioning import CONFIG
from berth.api.kueue.queues import ResourceFlavor
from berth.api.kueue.workload import Workload
from berth.api.node_pools import POOL_KINDS, NodeGroups
from berth.cluster.changes import Engine, Listed
from berth.cluster.scheduler import Decision, PodFault, Scheduler
from berth.cluster.wiring import configure
from berth.config.kueue import load_admission_config
from berth.offline.simulator import Simulator
from berth.pods.decisions import Bind, Wait
from berth.pods.engine import KINDS, PodEngine
from testbed.objects import Manifest, manifest, owned_by
from testbed.queues import QUEUE, kueue_config, marks, stamp

START = 1_767_229_200.0

_PARSERS = {kind.name: kind.parse for kind in (*KINDS, *QUEUE_KINDS.values(), RESOURCE_QUOTA)}
_PARSERS |= {"Pod": MEMBER.parse, "Job": JOB_KINDS["Job"].parse}
_PARSERS |= {kind.name: kind.parse for kind in (*POOL_KINDS, CONFIG, CLAIM_TEMPLATE)}
_PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


@dataclass
class Run:
    """One admission of a job."""

    name: str
    admitted_at: float
    size: int = 0
    pods: dict[str, Pod] = field(default_factory=dict)
    first_bound_at: float = math.inf
    whole_at: float = math.inf
    ended_at: float = math.inf
    ending: str = ""  # "Succeeded", or the reason for its eviction.
    preemptor: str = ""


class StrictSimulator(Simulator):
    """A fault of berth's own, which a driver only reports, fails the test."""

    def carry_out(self, decision: Decision) -> None:
        if isinstance(decision, WorkloadFault | PodFault):
            self.fail(decision)
        super().carry_out(decision)

    def fail(self, fault: WorkloadFault | PodFault) -> None:
        raise fault.error


class World(StrictSimulator):
    """A job of one pod set is a batch Job, which berth starts and stops.

    One of several is of another kind, whose own controller follows its Workload.
    """

    def __init__(
        self,
        *objects: Manifest,
        checks: bool = True,
        grace: float = 30,
        pods_after: float = 1,
        **config: Any,
    ) -> None:
        document = next(read_documents("config", json.dumps(kueue_config(**config)).encode()))
        self._config, self._checks = load_admission_config(document), checks
        self._grace, self._pods_after = grace, pods_after
        self.webhook: Callable[[Manifest], object] = lambda _: None  # May edit each pod's spec.
        self.stored: dict[tuple[type, str], Any] = {}
        self.runs: list[Run] = []
        self.running: dict[str, Run] = {}
        self._manifests: dict[str, Manifest] = {}  # Of pods, by name.
        self._durations: dict[str, float] = {}
        self._numbers = count()
        super().__init__(self._new_scheduler(), START)
        self.scheduler.apply(Listed(self.now))
        self.apply(*objects)

    @property
    def pods(self) -> PodEngine:
        return self.scheduler.pods

    def restart(self) -> None:
        """As after kill -9: only what is stored survives."""
        self.scheduler = self._new_scheduler()
        for obj in self.stored.values():
            super().update(obj)
        self.scheduler.apply(Listed(self.now))

    def apply(self, *objects: Manifest) -> None:
        for each in objects:
            self._store(each)
        self.run()

    def remove(self, obj: Manifest) -> None:
        """A Workload goes with its Job."""
        self.delete(_parse(obj))
        if obj["kind"] == "Workload" and (job := self._job(obj["metadata"]["name"])):
            self.delete(job)
        self.run()

    def submit(self, workload: Manifest, seconds: float = math.inf, after: float = 0) -> None:
        """A job and its Workload. It finishes once all its pods have run for so long."""
        name = workload["metadata"]["name"]
        self._durations[name] = seconds
        if len(workload["spec"]["podSets"]) == 1:
            owner = _job_for(workload)
            self.later(after, lambda: self._store(owner))
        else:
            owner = _other_job(name)
        workload["metadata"] |= owned_by(owner)
        self.later(after, lambda: self._store(workload))

    def visit(self, pod: Manifest, seconds: float, after: float = 0) -> None:
        """A pod in no queue, which is gone so long after it came."""
        self.later(after, lambda: self._store(pod))
        self.later(after + seconds, lambda: self._remove_pod(pod["metadata"]["name"]))

    def workload(self, name: str) -> Workload:
        found: Workload = self.stored[Workload, name]
        return found

    def edit(self, name: str, section: str, **fields: Any) -> None:
        tree = {"kind": "Workload", **as_tree(self.workload(name))}
        self.apply(tree | {section: tree.get(section, {}) | fields})

    def node_of(self, pod: str) -> str:
        return _pod_in(self.stored[Pod, pod]).node_name

    def holds(self) -> list[str]:
        return sorted(pod.node_name for pod in self.pods.placed.values() if pod.is_hold)

    def pod_of(self, job: str, name: str, **spec: Any) -> Manifest:
        """A pod that the Job's controller would make now."""
        tree = tree_of(self._job(job))
        return _pod(merged(tree["spec"]["template"], {"spec": spec}), tree, name)

    def end_pod(self, name: str, is_preempted: bool = False) -> None:
        """It terminates, and its job makes another."""
        if (Pod, name) not in self.stored or (pod := _pod_in(self.stored[Pod, name])).terminating:
            return
        if is_preempted:
            self._patch_pod(name, {"status": {"conditions": [_PREEMPTED]}})
        self._patch_pod(name, {"metadata": {"deletionTimestamp": stamp(0)}})
        self.later(self._grace if pod.node_name else 0, lambda: self._remove_pod(name))
        run = self.running.get(pod.workload)
        if run is not None and run.pods.pop(name, None):
            fresh = {"metadata": {"deletionTimestamp": None}, "spec": {"nodeName": None}}
            template = merged(self._manifests[name], fresh | {"status": None})
            if (job := self._job(run.name)) and job.pod_sets()[0].template.spec.scheduling_gates:
                template = self.pod_of(run.name, "")  # It is yet to be given a domain.
            self.later(self._pods_after, lambda: self._make_pod(run, template))

    def update(self, obj: Any, only: Engine | None = None) -> None:
        """As live, both engines see every object."""
        key = _key(obj)
        self.stored[key] = obj
        if isinstance(obj, Member):
            self._manifests[key[1]] = {"kind": "Pod"} | tree_of(obj)
            if obj.status.condition("TerminatedByKueue"):
                self.later(1, lambda: self.end_pod(key[1]))
        super().update(obj)
        if isinstance(obj, Workload) and foreign_owner(obj) and obj.name in self._durations:
            self._follow(obj.name, obj.may_run)
        elif obj is self._job(key[1]):
            self._follow(key[1], not obj.spec.suspend and not obj.status.conditions)

    def delete(self, obj: Any, only: Engine | None = None) -> None:
        if (stored := self.stored.pop(key := _key(obj), None)) is not None:
            if key[0] is Pod:
                del self._manifests[key[1]]
            super().delete(stored)

    def carry_out(self, decision: Decision) -> None:
        super().carry_out(decision)
        if isinstance(decision, Bind):
            self._patch_pod(name := decision.pod.name, {"spec": {"nodeName": decision.node}})
            if (run := self.running.get(decision.pod.workload)) is not None:
                self._count_bound(run, _pod_in(self.stored[Pod, name]))

    def evict(self, victim: Pod, preemption: Wait) -> None:
        self.end_pod(victim.uid, is_preempted=True)

    def stop(self, run: Run) -> None:
        """The job says that it runs no more."""
        if self._job(run.name):
            self._patch_job(run.name, active=None, ready=None)
            return
        update = StatusUpdate(self.workload(run.name), self.now)
        evicted = update.status.condition("Evicted")
        assert evicted is not None
        update.unreserve(PendingReason("PendingEvaluation", evicted.message))
        goes_on = evicted.reason in ("Preempted", "NodeFailures")
        update.set("Requeued", goes_on, evicted.reason, evicted.message)
        update.set("PodsReady", False, "WaitForStart", "")
        self.update(update.result())

    def start(self, run: Run) -> None:
        self.running[run.name] = run
        self.runs.append(run)
        if job := self._job(run.name):
            self._patch_job(run.name, active=job.spec.parallelism)
        self.later(self._pods_after, lambda: self._make_pods(run))

    def _new_scheduler(self) -> Scheduler:
        seed = next(self._numbers)
        return Scheduler(configure(None), self._config, seed=seed, checks_nodes=self._checks)

    def _store(self, obj: Manifest) -> None:
        parsed = _parse(obj)
        if obj["kind"] == "Pod":
            self._manifests[obj["metadata"]["name"]] = obj
        self.update(parsed)

    def _job(self, name: str) -> Any:
        return self.stored.get((_JOB, name))

    def _patch_job(self, name: str, **status: Any) -> None:
        self._store(merged(tree_of(self._job(name)), {"status": status}))

    def _patch_pod(self, name: str, patch: Manifest) -> None:
        self._store(merged(self._manifests[name], patch))

    def _remove_pod(self, name: str) -> None:
        if (pod := self.stored.get((Pod, name))) is not None:
            self.delete(pod)

    def _report(self, name: str, type_: str, reason: str) -> None:
        update = StatusUpdate(self.workload(name), self.now)
        update.set(type_, True, reason, "")
        self.update(update.result() or update.stored)

    def _follow(self, name: str, may_run: bool) -> None:
        run = self.running.get(name)
        if run is None and may_run:
            self.start(Run(name, self.now))
        elif run is not None and not may_run:
            evicted = self.workload(name).status.condition("Evicted")
            assert evicted is not None or not self.workload(name).spec.active
            self._end(run, evicted.reason if evicted else "Deactivated")
            if evicted is not None:
                run.preemptor = evicted.message.partition("(UID: ")[2].partition(",")[0]
            for each in run.pods:
                self.end_pod(each)
            self.stop(run)

    def _end(self, run: Run, ending: str) -> None:
        run.ending, run.ended_at = ending, self.now
        del self.running[run.name]

    def _make_pods(self, run: Run) -> None:
        if run.ending:
            return
        templates = []
        if job := self._job(run.name):
            templates = [self.pod_of(run.name, "") for _ in range(job.spec.parallelism)]
        else:
            workload = self.workload(run.name)
            infos = (
                pod_set_infos_of(workload, self.scheduler.admission.view.objects(ResourceFlavor))
                or {}
            )
            for pod_set in workload.spec.pod_sets:
                infos[pod_set.name].apply(template := json.loads(bytes(pod_set.template)))
                for selector in _domain_selectors(infos[pod_set.name]):
                    placed = merged(template, {"spec": {"nodeSelector": selector}})
                    templates.append(_pod(placed, _other_job(run.name), ""))
        run.size = len(templates)
        for template in templates:
            self.webhook((template := json.loads(json.dumps(template)))["spec"])
            self._make_pod(run, template)

    def _make_pod(self, run: Run, template: Manifest) -> None:
        if not run.ending:
            name = f"{run.name}-{next(self._numbers)}"
            self._store(merged(template, {"metadata": {"name": name, "uid": name}}))
            run.pods[name] = _pod_in(self.stored[Pod, name])

    def _count_bound(self, run: Run, pod: Pod) -> None:
        run.pods[pod.uid], run.first_bound_at = pod, min(run.first_bound_at, self.now)
        bound = sum(bool(each.node_name) for each in run.pods.values())
        if bound == run.size and run.whole_at == math.inf:
            run.whole_at = self.now
            if self._job(run.name):
                self._patch_job(run.name, ready=bound)
            else:
                self._report(run.name, "PodsReady", "Started")
            self.later(self._durations[run.name], lambda: self._finish(run))

    def _finish(self, run: Run) -> None:
        if run.ending:
            return
        self._end(run, "Succeeded")
        for name in run.pods:
            self._remove_pod(name)
        if self._job(run.name):
            complete = {"type": "Complete", "status": "True"}
            self._patch_job(run.name, active=None, ready=None, conditions=[complete])
        else:
            self._report(run.name, "Finished", "Succeeded")


def _parse(obj: Manifest) -> Any:
    obj["metadata"].setdefault("uid", obj["metadata"]["name"])
    return _PARSERS[obj["kind"]](json.dumps(obj).encode())


_JOB = type(_parse(manifest("batch/v1", "Job", "any", spec={"template": {}})))


def _job_for(workload: Manifest) -> Manifest:
    """The suspended Job that a Workload of one pod set describes."""
    meta, (pod_set,) = workload["metadata"], workload["spec"]["podSets"]
    for mode, level in pod_set.get("topologyRequest", {}).items():
        notes = {"metadata": {"annotations": marks(**{f"podset_{mode}_topology": level})}}
        pod_set["template"] = merged(pod_set["template"], notes)
    least = {names.MIN_PARALLELISM: str(pod_set["minCount"])} if "minCount" in pod_set else {}
    metadata = {"labels": {QUEUE: workload["spec"]["queueName"]}, "annotations": least}
    spec = {"suspend": True, "parallelism": pod_set["count"], "template": pod_set["template"]}
    return manifest(
        "batch/v1", "Job", meta["name"], meta["namespace"], metadata=metadata, spec=spec
    )


def _other_job(name: str) -> Manifest:
    return manifest("example.com/v1", "Training", name)


def _pod(template: Manifest, owner: Manifest, name: str) -> Manifest:
    identity = {"name": name, "namespace": owner["metadata"].get("namespace")} | owned_by(owner)
    return merged(template, {"apiVersion": "v1", "kind": "Pod", "metadata": identity})


def _domain_selectors(pod_set_info: PodSetInfo) -> list[dict[str, str]]:
    """For each pod, the selector of its topology domain."""
    if (found := pod_set_info.domains) is None:
        return [{}] * (pod_set_info.count or 0)
    each_pod = (values for values, pods in found.domains() for _ in range(pods))
    return [dict(zip(found.levels, values, strict=True)) for values in each_pod]


def _pod_in(obj: Pod | Member) -> Pod:
    return obj.pod if isinstance(obj, Member) else obj


def _key(obj: Any) -> tuple[type, str]:
    if isinstance(obj, Member):
        return Pod, obj.pod.name
    name = getattr(obj, "name", None) or getattr(getattr(obj, "metadata", None), "name", None)
    return type(obj), name or ("" if isinstance(obj, NodeGroups) else repr(obj))
