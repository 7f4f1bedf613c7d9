"""Plays the controller of Workloads' jobs through time: it makes their pods, and ends them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from berth.admission.decisions import UpdateWorkload
from berth.admission.mode import AT_ONE_INSTANT
from berth.admission.pod_set_info import pod_set_infos_of
from berth.admission.workload.status_update import StatusUpdate, moment
from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import decode
from berth.api.core.pod import Pod, parse_pod
from berth.api.kueue.queues import ResourceFlavor, Topology
from berth.api.kueue.workload import Workload
from berth.cluster.changes import Engine
from berth.cluster.scheduler import Decision, Scheduler
from berth.offline.simulator import Simulator
from berth.pods.decisions import Bind

THROUGH_TIME = AT_ONE_INSTANT._replace(time_passes=True)


@dataclass(slots=True, eq=False)
class Admitted:
    """A Workload that may run, and its pods."""

    workload: Workload
    pods: list[Pod] = field(default_factory=list)
    unbound: int = 0
    only: Engine | None = "pods"  # Who is told of its pods.


class JobPlayer(Simulator):
    """A job starts once all its pods have nodes. An evicted one starts afresh."""

    def __init__(self, scheduler: Scheduler, now: float) -> None:
        super().__init__(scheduler, now)
        self._has_nodes = scheduler.has("pods")
        self._reports_ready = scheduler.admission.config.pods_ready is not None
        self._admitted: dict[str, Admitted] = {}
        self._by_pod: dict[str, Admitted] = {}  # For the pods that have no node yet.
        self._evictions = Counter[str]()

    def on_start(self, workload: Workload) -> float:
        """Gives how many seconds the job will run."""
        raise NotImplementedError

    def on_eviction(self, uid: str) -> None:
        """It may not have started."""

    def on_end(self, uid: str) -> None:
        """It has run its time."""

    def carry_out(self, decision: Decision) -> None:
        super().carry_out(decision)
        if type(decision) is UpdateWorkload:
            self._follow(decision.new)
        elif type(decision) is Bind and (admitted := self._by_pod.pop(decision.pod.uid, None)):
            self.update(replace(decision.pod, node_name=decision.node), admitted.only)
            admitted.unbound -= 1
            if not admitted.unbound:
                self._start(admitted)

    def _follow(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        admitted = self._admitted.get(uid)
        if not workload.may_run:
            if admitted is not None:
                self._stop(admitted)
                self._evictions[uid] += 1
                self.on_eviction(uid)
        elif admitted is not None:
            admitted.workload = workload
        else:
            admitted = self._admitted[uid] = Admitted(workload)
            if self._has_nodes:
                self._make_pods(admitted)
            if not admitted.unbound:
                self._start(admitted)

    def _make_pods(self, admitted: Admitted) -> None:
        """A pod that would only take its hold's place is put there at once."""
        workload, engine = admitted.workload, self.scheduler.admission
        holds = engine.explainer.holds_of(workload.metadata.uid)
        assert workload.status.admission is not None
        assigned = workload.status.admission.pod_set_assignments
        if engine.view.objects(Topology) and not any(e.topology_assignment for e in assigned):
            admitted.only = None  # They take room that a topology would count as free.
        stem = f"{workload.metadata.uid}-{self._evictions[workload.metadata.uid]}"
        is_held = len(holds) == sum(each.count for each in workload.spec.pod_sets)
        if is_held and not any(hold.held_devices for hold in holds):
            models = holds
        else:
            models = list(_unbound_pods(workload, engine.view.objects(ResourceFlavor)))
        for index, model in enumerate(models):
            name = f"{stem}-{index}"
            pod = replace(
                model,
                uid=name,
                name=name,
                workload=workload.name,
                started=moment(self.now),
                is_hold=False,
                holder=None,
            )
            admitted.pods.append(pod)
            if not pod.node_name:
                self._by_pod[name] = admitted
                admitted.unbound += 1
            self.update(pod, admitted.only)

    def _start(self, admitted: Admitted) -> None:
        self.later(self.on_start(admitted.workload), partial(self._finish, admitted))
        if self._reports_ready:
            self._report(admitted, "PodsReady", "Started")

    def _finish(self, admitted: Admitted) -> None:
        uid = admitted.workload.metadata.uid
        if self._admitted.get(uid) is admitted:
            self._report(admitted, "Finished", "Succeeded")
            self._stop(admitted)
            self.delete(admitted.workload, "admission")
            self.on_end(uid)

    def _report(self, admitted: Admitted, condition: str, reason: str) -> None:
        update = StatusUpdate(admitted.workload, self.now)
        update.set(condition, True, reason, "")
        admitted.workload = replace(admitted.workload, status=update.status)
        self.update(admitted.workload, "admission")

    def _stop(self, admitted: Admitted) -> None:
        del self._admitted[admitted.workload.metadata.uid]
        for pod in admitted.pods:
            self._by_pod.pop(pod.uid, None)
            self.delete(pod, admitted.only)


def _unbound_pods(workload: Workload, flavors: Mapping[str, ResourceFlavor]) -> Iterator[Pod]:
    """As the job's controller would make them, each in its domain if there is a topology."""
    infos = pod_set_infos_of(workload, flavors) or {}
    for pod_set in workload.spec.pod_sets:
        info = infos[pod_set.name]
        levels = info.domains.levels if info.domains else ()
        for values, count in info.domains.domains() if info.domains else [((), pod_set.count)]:
            tree = decode(pod_set.template, Tree)
            info.apply(tree)
            tree["metadata"] |= {"name": pod_set.name, "namespace": workload.metadata.scope}
            tree["spec"].setdefault("nodeSelector", {}).update(zip(levels, values, strict=True))
            yield from [parse_pod(msgspec.json.encode(tree))] * count
