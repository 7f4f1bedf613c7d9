"""Plays the API server and the kubelets for the pods that controllers make and delete."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, TypeAlias

from msgspec.structs import replace

from berth.api.core.defaulting import Defaulter
from berth.api.core.pod import Pod
from berth.api.dra.claims import ResourceClaimTemplate
from berth.api.kinds import Object
from berth.api.names import POD_SET
from berth.api.storage.volumes import Claim
from berth.cluster.changes import PreBindEnded
from berth.offline.controller_manager.order import Order
from berth.offline.controllers import resource_claims, volume_claims
from berth.offline.controllers.refused_pods import QuotaAdmission, was_refused
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import STOPPED, Prepared
from berth.pods.decisions import Bind, Wait
from berth.pods.plugins.volumes.reservation import VolumeReservation

# Its own controller deleted it; a drain, the scheduler or admission did; or its node went.
Cause: TypeAlias = Literal["deleted", "evicted", "preempted", "stopped", "vanished"]

_TERMINATING = "#terminating"  # Ends the uid of a deleted pod, whose name may be in use again.
# Every pod that leaves wakes all that wait. After this many attempts in vain, those that have
# failed again and again are tried only when nothing else can happen.
_MOST_FAILURES = 2000
_HOPELESS_AFTER = 2


class Loss(NamedTuple):
    """A pod that something other than its controller took off its node."""

    pod: Pod
    cause: Cause


class Watcher(Protocol):
    """What the store tells of its pods."""

    def changed(self, pod: Pod) -> None: ...

    def deleting(self, pod: Pod, cause: Cause, lingers: bool) -> None: ...

    def stopped(self, pod: Pod) -> None: ...


def _is_daemon(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "DaemonSet"


class PodStore:
    """The pods as they are now. One that is bound has its node's name."""

    def __init__(self, prepared: Prepared, inputs: Inputs, order: Order, watcher: Watcher) -> None:
        """`prepared` has run to its end. The pods that it removed are here until `catch_up`."""
        self.simulator = simulator = prepared.simulator
        self.engine, self.admitting = prepared.engine, prepared.admitting
        self.inputs, self.order, self._watcher = inputs, order, watcher
        placed = self.engine.placed
        victims = {pod.uid: pod for pods in simulator.victims.values() for pod in pods}
        self.listed = {pod.uid: pod for pod in prepared.pending}  # Those that lacked a node.
        removed = {
            uid: pod for uid, pod in inputs.pods.items() if uid not in placed and pod.node_name
        }
        removed |= {uid: pod for uid, pod in victims.items() if not (pod.is_hold or uid in placed)}
        self.pods = self.listed | removed | {u: pod for u, pod in placed.items() if not pod.is_hold}
        self._namespaces = defaultdict[str, dict[str, None]](dict)
        for uid, pod in self.pods.items():
            self._namespaces[pod.namespace][uid] = None

        self.unready = dict(inputs.unready)  # With the phase. They stay so.
        self._starting: dict[str, None] = {}
        self._stopping: dict[str, Pod] = {}
        self._ailing: set[str] = set()  # They will never be ready.
        self._waiting = {uid: None for uid, pod in self.pods.items() if not pod.node_name}
        self._daemons = {uid: None for uid in self._waiting if _is_daemon(self.pods[uid])}
        self._failures, self._vain_attempts = Counter[str](), 0
        self._parked: dict[str, None] = {}
        self._vain_admissions = 0
        self.needs_admission = True  # Something has happened to a queued job or its pods.
        self.made: dict[str, Pod] = {}  # As their controllers sent them.
        self.gone: dict[str, Pod] = {}  # The input's own.
        self.created = 0
        self.has_waited = False  # Whether a pod that was made here found no node at first.
        self._preempted = set(victims)
        self._journal: list[Bind | Wait | Pod] = list(removed.values())
        simulator.journal = self._journal
        self._unprovided = [e for e in simulator.decided.values() if isinstance(e, Bind)]
        self.read_policies()

    def read_policies(self) -> None:
        """Again, once a release has changed them."""
        self._defaulter = Defaulter(self.inputs.policies.values())
        self.quotas = QuotaAdmission(self.inputs, self._contents)
        self.__dict__.pop("_volume_controller", None)
        self.__dict__.pop("_claim_templates", None)

    def in_namespace(self, namespace: str) -> list[Pod]:
        return [self.pods[uid] for uid in self._namespaces[namespace]]

    def on_node(self, name: str) -> list[Pod]:
        there = self.engine.nodes.info(name).pods
        return [self.pods[pod.uid] for pod in there if pod.uid in self.pods]

    @property
    def waiting(self) -> Collection[str]:
        return self._waiting.keys()

    def waiting_daemons(self) -> list[Pod]:
        self._daemons = {uid: None for uid in self._daemons if uid in self._waiting}
        return [pod for uid in self._daemons if _is_daemon(pod := self.pods[uid])]

    def is_ready(self, pod: Pod) -> bool:
        uid = pod.uid
        return bool(pod.node_name) and uid not in self._starting and uid not in self.unready

    def has_started(self, pod: Pod) -> bool:
        """Whether its phase is Running."""
        uid = pod.uid
        return (
            bool(pod.node_name) and uid not in self._starting and self.unready.get(uid) != "Pending"
        )

    def create(self, sent: Pod, app: App | None = None, is_ailing: bool = False) -> Pod:
        """Gives the pod as it is stored, or with the fault for which it is refused."""
        pod = self._defaulter.admit(sent)
        if fault := pod.fault or self._provide_volumes(pod, app) or self.quotas.take(pod):
            return replace(pod, fault=fault)
        if pod.shape.device_claims:
            claims, (pod,) = resource_claims.settle(self._claim_templates, [pod])
            for claim in claims:
                self.simulator.update(claim, "pods")
        uid = pod.uid
        self.made[uid], self.pods[uid], self._namespaces[pod.namespace][uid] = sent, pod, None
        self.simulator.decided.pop(uid, None)
        self.created += 1
        if is_ailing:
            self._ailing.add(uid)
        if pod.node_name:
            self._starting[uid] = None
        else:
            self.listed[uid], self._waiting[uid] = pod, None
            if _is_daemon(pod):
                self._daemons[uid] = None
        if self.admitting:
            self.needs_admission |= self.admitting.is_queued_pod(pod)
            self.admitting.add_pod(pod)
        self.simulator.update(pod, "pods")
        return pod

    def delete(self, pod: Pod, cause: Cause) -> None:
        pod = self.pods[pod.uid]
        # Admission and gangs would count a second copy as a member.
        is_plain = pod.group is None and POD_SET not in pod.labels and not pod.terminating
        lingers = self.order.lingers and bool(pod.node_name) and is_plain and cause != "vanished"
        self.simulator.delete(pod, "pods")
        self._journal.pop()
        self._forget(pod, cause, lingers)
        if lingers:
            self._stopping[uid := pod.uid + _TERMINATING] = pod
            self.simulator.update(replace(pod, uid=uid, terminating=True), "pods")

    def admit(self, is_at_rest: bool) -> bool:
        """Lets admission do all that is due, which may start pods or stop them.

        Room that comes free wakes the jobs that wait, which are put off as pods are.
        """
        is_put_off = self._vain_admissions > _MOST_FAILURES and not (
            self.needs_admission or is_at_rest
        )
        if self.admitting is None or is_put_off or not self.admitting.is_due:
            return False
        self.needs_admission = False
        self._vain_admissions += len(self.admitting.jobs.keys_with_workloads())
        self.admitting.settle()
        self.admitting.store.deleted_pods.clear()
        self.catch_up()
        members = self.admitting.jobs.members
        for uid in [each for each in self._waiting if each in members]:
            if (pod := members[uid].pod).finished:  # It was sent to a host that has failed.
                self.delete(pod, "stopped")
            elif pod != self.pods[uid]:
                self.pods[uid] = self.listed[uid] = pod
                self._parked.pop(uid, None)
                self.simulator.update(pod, "pods")
        return True

    def schedule(self) -> bool:
        had_work = self.simulator.run(("pods",))
        self.catch_up()
        return had_work

    def start(self) -> bool:
        """Some of the pods that are starting become ready."""
        if not self._starting:
            return False
        for uid in self._some(self._starting, self.pods):
            del self._starting[uid]
            if uid in self._ailing:
                self.unready[uid] = "Running"
            self._watcher.changed(self.pods[uid])
        return True

    def stop(self, on: str = "") -> bool:
        """Some of the pods that are terminating end, or all those on one node."""
        if not self._stopping:
            return False
        there = [uid for uid, pod in self._stopping.items() if pod.node_name == on] if on else []
        for uid in there if on else self._some(self._stopping, self._stopping):
            self.simulator.delete(replace(self._stopping[uid], uid=uid), "pods")
            self.catch_up()
        return True

    def retry_parked(self) -> bool:
        parked, self._parked = self._parked, {}
        for uid in parked:
            self.simulator.update(self.pods[uid], "pods")
        return bool(parked)

    def catch_up(self) -> None:
        """Takes in what the scheduler and admission have done."""
        while self._journal:
            entries = self._journal[:]
            self._journal.clear()
            for each in entries:
                if isinstance(each, Bind):
                    self._note_binding(each)
                elif isinstance(each, Wait):
                    self._note_failure(each)
                elif each.uid in self._stopping:
                    self._watcher.stopped(self._stopping.pop(each.uid))
                elif each.uid in self.pods:
                    cause: Cause = "preempted" if each.uid in self._preempted else "stopped"
                    self._forget(self.pods[each.uid], cause, lingers=False)
        if self._vain_attempts > _MOST_FAILURES:
            self._park()

    def provision_earlier(self) -> None:
        """Makes the volumes of the pods that were placed before the store took over."""
        binds, self._unprovided = self._unprovided, []
        for bind in binds:
            if bind.reservations:
                self.simulator.provision(bind)

    def _note_binding(self, bind: Bind) -> None:
        if (uid := bind.pod.uid) not in self.pods:
            return
        self.pods[uid] = pod = self.engine.placed.get(uid) or replace(bind.pod, node_name=bind.node)
        self._waiting.pop(uid, None)
        self._failures.pop(uid, None)
        self._starting[uid] = None
        if bind.reservations:
            self.simulator.provision(bind)
        if self.admitting:
            self.admitting.note_binding(pod)
        self._watcher.changed(pod)

    def _note_failure(self, wait: Wait) -> None:
        uid = wait.pod.uid
        self.has_waited |= uid in self.made
        if wait.victims:
            self._preempted.update(each.uid for each in wait.victims)
            victims = self.simulator.victims[uid]
            victims[:] = [each for each in victims if not each.uid.endswith(_TERMINATING)]
        elif uid in self._waiting:
            self._failures[uid] += 1 if uid in self.made else _HOPELESS_AFTER
            self._vain_attempts += 1

    def _park(self) -> None:
        for uid in [uid for uid, count in self._failures.items() if count >= _HOPELESS_AFTER]:
            del self._failures[uid]
            pod = self.pods[uid]
            if pod.group is None and POD_SET not in pod.labels and self.engine.waiting(uid):
                self._parked[uid] = None
                self.simulator.withdraw(pod)

    def _forget(self, pod: Pod, cause: Cause, lingers: bool) -> None:
        uid, simulator = pod.uid, self.simulator
        self._watcher.deleting(pod, cause, lingers)
        if uid in self.inputs.pods:
            self.gone[uid] = self.inputs.pods[uid]
        if not (pod.terminating or was_refused(pod)):
            self.quotas.release(pod)
        del self.pods[uid], self._namespaces[pod.namespace][uid]
        for holder in self.unready, self._starting, self._waiting, self._parked, self.made:
            holder.pop(uid, None)
        self._failures.pop(uid, None)
        self._ailing.discard(uid)
        self._preempted.discard(uid)
        decision = simulator.decided.get(uid)
        if cause == "stopped" and (uid in self.inputs.pods or uid in simulator.victims):
            simulator.decided[uid] = Wait(replace(pod, node_name=""), STOPPED, "")
        elif cause != "preempted":
            self.listed.pop(uid, None)
        if pod.shape.volumes:
            self.provision_earlier()
            if isinstance(decision, Bind) and any(e.is_ephemeral for e in pod.shape.volumes.claims):
                held = (
                    each for each in decision.reservations if isinstance(each, VolumeReservation)
                )
                simulator.scheduler.apply(PreBindEnded(tuple(held)))
            for change in volume_claims.delete_ephemeral(self.engine.view, pod):
                if isinstance(change.obj, Claim):
                    self.quotas.release(change.obj)
                simulator.scheduler.apply(change)
        if self.admitting:
            self.needs_admission |= self.admitting.is_queued_pod(pod)
            self.admitting.remove_pod(pod)

    def _provide_volumes(self, pod: Pod, app: App | None) -> str:
        """Makes the claims that it lacks. Says why, if one is refused."""
        for claim in volume_claims.claims_from_templates([app] if app else [], [pod]):
            if self.engine.view.claim(claim.key) is None and (fault := self.add_claim(claim)):
                return fault
        return ""

    def add_claim(self, claim: Claim) -> str:
        """Says why, if it is refused."""
        controller = self._volume_controller
        if fault := self.quotas.take(controller.defaulted(claim)):
            return fault
        controller.changed.clear()
        bound = controller.bind([claim])
        for obj in (*controller.changed.values(), *bound.values()):
            self.simulator.update(obj, "pods")
        return ""

    def _some(self, uids: Iterable[str], pods: dict[str, Pod]) -> list[str]:
        arranged = self.order.arranged(uids, pods.get)
        return arranged[: self.order.share(len(arranged))]

    def _contents(self, namespace: str) -> Iterator[Pod | Claim]:
        yield from self.in_namespace(namespace)
        yield from self.engine.view.claims_in(namespace)

    @cached_property
    def _volume_controller(self) -> volume_claims.VolumeController:
        self.provision_earlier()
        return volume_claims.VolumeController(self.engine.view.volumes_and_classes())

    @cached_property
    def _claim_templates(self) -> list[Object]:
        return [e for e in self.inputs.objects.values() if isinstance(e, ResourceClaimTemplate)]
