"""Reads what has got worse from the controllers, once a change has been played out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from berth.admission.job_keys import JobKey
from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.api.jobs.batch import Job
from berth.api.storage.volumes import ClaimKey, PersistentVolume
from berth.api.text import plural, some
from berth.offline.controller_manager.controller import (
    NODE_BOUND,
    AppController,
    Controller,
    StandIn,
)
from berth.offline.controller_manager.deployments import DeploymentController
from berth.offline.controller_manager.jobs import JobController
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controller_manager.pod_store import Loss, PodStore
from berth.offline.simulation import Simulation
from berth.planning.what_if.verdict import Finding, FindingKind

_RECREATING = ("ReplicaSet", "ReplicationController", "StatefulSet", *NODE_BOUND)
_HOW = {
    "evicted": "evicted",
    "preempted": "preempted",
    "stopped": "stopped by its queue",
    "vanished": "lost with its node",
}


class Judge:
    """Holds the end of a run against how things stood at the manager's `mark`."""

    def __init__(self, manager: ControllerManager, after: Simulation) -> None:
        self._manager, self._store, self._after = manager, manager.store, after
        self._messages = {each.pod.uid: each.message for each in after.outcomes if not each.node}

    def findings(self, admitted: Collection[str], known: Collection[str]) -> Iterator[Finding]:
        """Of the Workloads, these held quota before the change, and these existed."""
        losses = defaultdict[OwnerKey | None, list[Loss]](list)
        for loss, key in self._manager.losses:
            losses[key].append(loss)
        for key, controller in self._manager.controllers.items():
            yield from self._of_controller(controller, losses[key])
            yield from _data_lost(str(controller), losses[key], self._store.inputs.empty_dirs)
        for loss in losses[None]:
            message = f"it is {_HOW[loss.cause]}, and no controller would replace it"
            yield Finding("fails", "pod-lost", f"Pod {loss.pod}", message, (str(loss.pod),))
            yield from _data_lost(f"Pod {loss.pod}", [loss], self._store.inputs.empty_dirs)
        for uid in self._store.made.keys() & self._store.waiting:
            if self._manager.key_of(pod := self._store.pods[uid]) is None:
                yield Finding("fails", "pods-pending", f"Pod {pod}", self.why(pod), (str(pod),))
        for each in self._after.workloads:
            uid = each.workload.metadata.uid
            is_judged = each.job and (
                each.job.is_plain or each.job.whole in self._manager.controllers
            )
            if each.state == "pending" and not is_judged and (uid in admitted or uid not in known):
                kind: FindingKind = "pods-displaced" if uid in admitted else "pods-pending"
                message = f"it waits in its queue: {each.message}"
                yield Finding("fails", kind, f"Workload {each.workload}", message)

    def why(self, pod: Pod) -> str:
        """Why a pod has no node."""
        nodes = self._store.engine.nodes
        for volume in _volumes(self._store, pod):
            rows = nodes.reaching(volume.reach).nonzero()[0]
            if all(nodes.at(int(row)).unschedulable for row in rows):
                which = "only drained nodes reach" if len(rows) else "no node reaches"
                return f"{which} its volume {volume.name}"
        return self._messages.get(pod.uid, "")

    def _of_controller(self, controller: Controller, losses: list[Loss]) -> Iterator[Finding]:
        subject, before = str(controller), self._manager.before[controller.key]
        lost = tuple(str(each.pod) for each in losses)
        if (
            isinstance(controller, JobController)
            and controller.failure
            and not controller.had_failed
        ):
            yield Finding("fails", "job-fails", subject, controller.failure, lost)
        elif isinstance(controller, JobController) and losses and not controller.job.is_serving:
            yield _job_disturbed(controller, lost)
        elif isinstance(controller, StandIn) and losses and controller.key[0] not in _RECREATING:
            message = "it is not in the input, and may not replace the pods that it loses"
            yield Finding("at risk", "not-modelled", subject, message, lost)

        missing, outdated = controller.missing, controller.outdated
        is_stuck = outdated > 0 and (controller.has_new_template or not before.outdated)
        if is_stuck or missing > before.missing:
            waiting = [pod for pod in controller.pods if not pod.node_name]
            names = tuple(map(str, (*controller.refused.values(), *waiting)))
            kind: FindingKind = "pods-refused" if controller.refused else "pods-pending"
            message = f"{missing:,} of its {plural(controller.wanted, 'pod')} cannot start"
            if is_stuck:
                # Some may not exist yet, as in a StatefulSet that waits for an earlier pod.
                kind = "rollout-stuck"
                message = f"the rollout sticks with {plural(outdated, 'pod')} not updated"
                message += f", and {missing:,} too few running" if missing else ""
            elif "preempted" in controller.causes or "stopped" in controller.causes:
                kind, message = "pods-displaced", f"it is displaced, and {message} again"
            yield Finding(
                "fails", kind, subject, f"{message}: {self._cause(controller, waiting)}", names
            )
        elif isinstance(controller, DeploymentController) and (disk := self._contended(controller)):
            message = (
                f"a new pod on another node may never start, since an old one keeps the"
                f" ReadWriteOnce volume {disk} until it does"
            )
            yield Finding("at risk", "rollout-stuck", subject, message)
        if controller.has_new_template and (why := controller.held_back):
            yield Finding("note", "rollout-held", subject, f"some old pods stay, since {why}")
        if pod := next((e for e in controller.pods if e.uid in self._store.made), None):
            for quota in self._store.quotas.unjudged(pod):
                message = "berth does not read one of its scopes, so it may refuse new pods"
                yield Finding("at risk", "not-modelled", f"ResourceQuota {quota}", message)

    def _cause(self, controller: Controller, waiting: list[Pod]) -> str:
        if refused := next(iter(controller.refused.values()), None):
            return refused.fault
        if waiting:
            return self.why(next((e for e in waiting if e.uid in self._store.made), waiting[0]))
        if isinstance(controller, JobController) and controller.is_queued:
            for each in self._after.workloads:
                if each.job == JobKey(*controller.key) and each.state != "admitted":
                    return f"it waits in its queue: {each.message}"
            return "it is not admitted"
        if sick := [pod.name for pod in controller.pods if not self._store.is_ready(pod)]:
            return f"it waits for {some(sick)} to be ready"
        return "its controller makes no more"

    def _contended(self, controller: DeploymentController) -> str:
        """A disk that a new pod needs on one node while an old one has it on another."""
        if controller.has_new_template and controller.keeps_all_available:
            were_on = {pod.node_name for pod in controller.replaced}
            for pod in (each for each in controller.pods if each.node_name not in were_on):
                for volume in _volumes(self._store, pod, ephemeral=False) if were_on else []:
                    if volume.handle and not volume.access.is_for_many_nodes:
                        return volume.name
        return ""


def _job_disturbed(controller: JobController, lost: tuple[str, ...]) -> Finding:
    subject, job = str(controller), controller.job
    if controller.is_fate_unknown:
        message = "its operator decides whether it survives the loss of a pod"
        return Finding("at risk", "not-modelled", subject, message, lost)
    limits = (
        (job.spec.backoff_limit, job.spec.backoff_limit_per_index) if isinstance(job, Job) else ()
    )
    if limits == (None, None) and _is_pruned(controller):
        message = "the snapshot is too old to hold its backoffLimit"
        return Finding("at risk", "not-modelled", subject, message, lost)
    message = f"{plural(len(lost), 'pod')} would start over"
    return Finding("note", "work-restarts", subject, message, lost)


def _is_pruned(controller: AppController) -> bool:
    """The API server gives every Job a limit."""
    return bool(controller.app.metadata.resource_version)


def _data_lost(
    subject: str, losses: list[Loss], empty_dirs: Mapping[str, list[str]]
) -> Iterator[Finding]:
    """kubectl drain refuses to evict a pod with an emptyDir. Nothing asks before other losses."""
    losses = [e for e in losses if not (e.pod.owner and e.pod.owner.kind in NODE_BOUND)]
    if own := [e.pod for e in losses if e.cause == "evicted" and empty_dirs.get(e.pod.uid)]:
        volumes = list(dict.fromkeys(name for pod in own for name in empty_dirs[pod.uid]))
        message = f"the data of these emptyDir volumes is lost: {some(volumes, 5)}"
        yield Finding("fails", "data-lost", subject, message, tuple(map(str, own)))
    elif own := [e.pod for e in losses if e.pod.local_volumes]:
        volumes = list(dict.fromkeys(name for pod in own for name in pod.local_volumes))
        message = f"the data of these emptyDir or other local volumes is lost: {some(volumes, 5)}"
        yield Finding("note", "data-lost", subject, message, tuple(map(str, own)))


def _volumes(store: PodStore, pod: Pod, ephemeral: bool = True) -> Iterator[PersistentVolume]:
    view = store.engine.view
    for use in pod.shape.volumes.claims if pod.shape.volumes else []:
        claim = view.claim(ClaimKey(pod.namespace, use.claim_name(pod.name)))
        volume = view.volume(claim.demand.volume_name) if claim else None
        if volume and (ephemeral or not use.is_ephemeral):
            yield volume
