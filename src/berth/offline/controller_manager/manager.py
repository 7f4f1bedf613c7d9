"""kube-controller-manager, on a simulation that has run to its end."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import NamedTuple

from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey, key_of
from berth.api.core.pod import Pod
from berth.api.jobs.kinds import job_type_of
from berth.api.kinds import NODE
from berth.offline.controller_manager.controller import (
    NODE_BOUND,
    AppController,
    Controller,
    StandIn,
)
from berth.offline.controller_manager.daemon_sets import DaemonSetController
from berth.offline.controller_manager.deployments import DeploymentController, ReplicaSetController
from berth.offline.controller_manager.evictions import Evictions
from berth.offline.controller_manager.jobs import JobController
from berth.offline.controller_manager.order import Order, Step
from berth.offline.controller_manager.pod_store import Cause, Loss, PodStore
from berth.offline.controller_manager.stateful_sets import StatefulSetController
from berth.offline.controllers.refused_pods import was_refused
from berth.offline.controllers.workloads import Expansion, daemon_target
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared


class Standing(NamedTuple):
    """How far a controller was from what it wants, before the change."""

    missing: int = 0
    outdated: int = 0


class ControllerManager:
    """Runs the controllers, the scheduler and the kubelets in turns, until none has work.

    Only the namespaces and the controllers that something happens to are ever looked at.
    """

    def __init__(self, prepared: Prepared, inputs: Inputs, order: Order) -> None:
        self.store = PodStore(prepared, inputs, order, self)
        self.evictions = Evictions(self.store, self._scale_of)
        self.controllers: dict[OwnerKey, Controller] = {}
        self.before: dict[OwnerKey, Standing] = {}
        self.losses: list[tuple[Loss, OwnerKey | None]] = []  # Each with its controller.
        self.has_refused = False
        self.at_rest: Callable[[], bool] = lambda: False  # Gives whether it changed anything.
        self._apps = defaultdict[str, list[App]](list)
        for app in inputs.apps.values():
            self._apps[app.metadata.scope].append(app)
        self._owners: dict[str, Expansion] = {}  # By namespace.
        self._keys: dict[str, OwnerKey] = {}  # By the pod's uid.
        self._first_pods = defaultdict[OwnerKey, list[str]](list)
        self._stopping = defaultdict[str, list[Controller]](list)
        self._due: dict[OwnerKey, None] = {}
        self._refused: dict[OwnerKey, None] = {}
        self.backlog = set(self.store.listed)  # The pods that had no node before the change.

    def mark(self) -> None:
        """What is wrong by now is not the fault of the change that follows."""
        self.backlog = set(self.store.waiting)
        self.losses.clear()
        self.store.has_waited = self.has_refused = False
        self.store.created = 0
        for key, each in self.controllers.items():
            self.before[key] = Standing(each.missing, each.outdated)
            each.causes.clear()
            each.replaced.clear()
            if isinstance(each, JobController) and each.failure:
                each.had_failed = True

    def key_of(self, pod: Pod) -> OwnerKey | None:
        """Of its controller, which for a ReplicaSet's pod may be a Deployment."""
        self._sort(pod.namespace)
        return self._keys.get(pod.uid)

    def controller(self, key: OwnerKey) -> Controller:
        if key not in self.controllers:
            owners, store = self._sort(key[1]), self.store
            own = [store.pods[uid] for uid in self._first_pods[key] if uid in store.pods]
            self.controllers[key] = new = self._make(key, own, owners)
            # Of those that waited, some may have been given a node since.
            late = sum(pod.uid in self.backlog and bool(pod.node_name) for pod in own)
            self.before[key] = Standing(new.missing + late, new.outdated)
        return self.controllers[key]

    def apply(self, app: App) -> None:
        """Creates the object, or edits it."""
        store, key = self.store, key_of(app.metadata.scope, app.identity)
        self._sort(key[1])
        is_new = key not in store.inputs.apps
        if is_new:
            store.inputs.apps[key] = app
        controller = self.controller(key)
        assert isinstance(controller, AppController)
        store.inputs.apps[key] = app
        if store.admitting and key in store.inputs.queues.apps and (is_new or app.job is None):
            store.admitting.add_app(key)
        if is_new:
            self.before[key] = Standing()
            self.__dict__.pop("_daemon_set_keys", None)
        if not (is_new and app.job):
            controller.apply(self._owners[key[1]].as_stored(app))
        self.evictions.forget_statuses()
        store.needs_admission = True
        self._due[key] = None

    def create(self, pod: Pod) -> Pod:
        """One that no controller makes. It has a fault if it is refused."""
        self._sort(pod.namespace)
        if not (stored := self.store.create(pod)).fault:
            self.evictions.notice(stored, exists=True)
        return stored

    def add_node(self, node: Node, pods: Iterable[Pod]) -> None:
        """`pods` come with it. Its DaemonSets make theirs before any other pod is tried."""
        daemon_sets = self._daemon_sets
        self.store.simulator.update(node)
        for pod in pods:
            assert pod.owner is not None
            if (key := key_of(pod.namespace, pod.owner)) not in self.store.inputs.apps:
                stand_in = self.controller(key)
                assert isinstance(stand_in, StandIn)
                stand_in.add(pod)
        for each in daemon_sets:
            each.look_at(node.name)
            self._sync(each)

    def remove_node(self, node: Node) -> None:
        """Its pods go with it, as the pod garbage collector sees to."""
        store, daemon_sets = self.store, self._daemon_sets
        store.stop(on=node.name)
        pods = store.on_node(node.name)
        pods += (pod for pod in store.waiting_daemons() if daemon_target(pod) == node.name)
        for pod in pods:
            store.delete(pod, "vanished")
        store.simulator.delete(node)
        del store.inputs.objects[NODE.name, "", node.name]
        for each in daemon_sets:
            each.look_at(node.name)

    def settle(self, evict: Callable[[], bool] = lambda: False, is_final: bool = True) -> None:
        """`evict` is a drain's next step. Unless `is_final`, hopeless pods may be left untried."""
        store = self.store
        steps: dict[Step, Callable[[], bool]] = {
            "sync": self._sync_some,
            "schedule": self._schedule,
            "start": store.start,
            "stop": store.stop,
            "evict": evict,
        }
        store.catch_up()
        has_retried = not is_final
        while True:
            self._admit()
            if any(steps[each]() for each in store.order.steps()):
                continue
            if is_final and self._admit(is_at_rest=True):
                continue
            if not has_retried and store.retry_parked():
                waiting = len(store.waiting)
                self._schedule()
                has_retried = len(store.waiting) == waiting
            elif not self.at_rest():
                break
        for each in self.controllers.values() if is_final else []:
            each.turns = 0

    def changed(self, pod: Pod) -> None:
        self._sort(pod.namespace)
        self.evictions.notice(pod, exists=True)
        if controller := self.controllers.get(self._keys.get(pod.uid, ("", "", ""))):
            controller.notice(pod)
            self._due[controller.key] = None

    def deleting(self, pod: Pod, cause: Cause, lingers: bool) -> None:
        key = self.key_of(pod)
        self.evictions.notice(pod, exists=False)
        if key:
            (controller := self.controller(key)).lose(pod, cause)
            del self._keys[pod.uid]
            self._due[key] = None
            if lingers:
                controller.stopping.append(pod)
                self._stopping[pod.uid].append(controller)
        if cause != "deleted" and pod.node_name and not pod.terminating:
            self.losses.append((Loss(pod, cause), key))
        self._due |= {each: None for each in self._refused if each[1] == pod.namespace}

    def stopped(self, pod: Pod) -> None:
        if self._stopping.get(pod.uid):
            controller = self._stopping[pod.uid].pop()
            controller.stopping.remove(pod)
            controller.notice(pod)
            self._due[controller.key] = None

    def _schedule(self) -> bool:
        if self.store.engine.next_due() <= self.store.simulator.now:
            self.evictions.publish()
        return self.store.schedule()

    def _admit(self, is_at_rest: bool = False) -> bool:
        admitting, had_work = self.store.admitting, False
        while admitting and self.store.admit(is_at_rest):
            changed, admitting.store.changed_jobs = admitting.store.changed_jobs, set()
            for key in sorted(each.whole for each in changed):
                controller = self.controller(key) if key in self.store.inputs.apps else None
                if isinstance(controller, JobController):
                    controller.follow_admission()
                    self._due[key] = None
            had_work = True
        return had_work

    def _sync_some(self) -> bool:
        if not self._due:
            return False
        order = self.store.order
        due = order.arranged([self.controllers[key] for key in self._due], lambda e: e.example)
        for each in due[: order.share(len(due))]:
            self._sync(each)
        return True

    def _sync(self, controller: Controller) -> None:
        key, store = controller.key, self.store
        app = store.inputs.apps.get(key)
        if key not in self._refused:  # Pods that the first run refused do not exist.
            for pod in filter(was_refused, controller.pods if self._has_refusals else []):
                store.delete(pod, "deleted")
        self._due.pop(key, None)
        if not (app and app.metadata.deletion_timestamp):
            controller.sync()
        self._refused.pop(key, None)
        if controller.refused:
            self._refused[key], self.has_refused = None, True

    @cached_property
    def _has_refusals(self) -> bool:
        return any(was_refused(self.store.pods[uid]) for uid in self.store.waiting)

    @property
    def _daemon_sets(self) -> list[DaemonSetController]:
        found = map(self.controller, self._daemon_set_keys)
        return [each for each in found if isinstance(each, DaemonSetController)]

    @cached_property
    def _daemon_set_keys(self) -> list[OwnerKey]:
        return [key for key in self.store.inputs.apps if key[0] == "DaemonSet"]

    def _register(self, pod: Pod, controller: Controller) -> None:
        self._keys[pod.uid] = controller.key
        self.evictions.notice(pod, exists=True)

    def _make(self, key: OwnerKey, pods: list[Pod], owners: Expansion) -> Controller:
        store, register = self.store, self._register
        if (app := store.inputs.apps.get(key)) is None:
            return StandIn(store, key, pods, register)
        app = owners.as_stored(app)
        if app.job is not None:
            return JobController(store, app, pods, register)
        if key[0] == "Deployment":
            return DeploymentController(store, app, pods, register, owners.replica_sets_of(app))
        kinds = {"StatefulSet": StatefulSetController, "DaemonSet": DaemonSetController}
        return kinds.get(key[0], ReplicaSetController)(store, app, pods, register)

    def _sort(self, namespace: str) -> Expansion:
        """Finds each pod's controller."""
        if namespace not in self._owners:
            store, apps = self.store, self._apps[namespace]
            pods = {pod.uid: pod for pod in store.in_namespace(namespace)}
            self._owners[namespace] = owners = Expansion(apps, pods, store.engine.nodes)
            for app in apps:
                key = key_of(namespace, app.identity)
                self._keys |= {pod.uid: key for pod in owners.pods_of(app)}
            for uid, pod in pods.items():
                if uid not in self._keys and pod.owner:
                    key = key_of(namespace, pod.owner)
                    # A namesake is in the input, and the garbage collector deletes this pod.
                    self._keys[uid] = (
                        (*key[:2], f"{key[2]} (deleted)") if key in store.inputs.apps else key
                    )
                if uid in self._keys:
                    self._first_pods[self._keys[uid]].append(uid)
            self.evictions.sort(namespace)
        return self._owners[namespace]

    def _scale_of(self, pod: Pod) -> tuple[Hashable, int | None]:
        """A controller that is not in the input is taken to have the pods that it wants."""
        self._sort(pod.namespace)
        if (key := self._keys.get(pod.uid)) is None:
            return None, 0
        app, owner = self.store.inputs.apps.get(key), pod.owner
        if key[0] in NODE_BOUND or (
            owner and job_type_of(owner) and owner.api_version != "apps/v1"
        ):
            return key, None
        return key, app.spec.replicas if app and not app.job else len(self._first_pods[key])
