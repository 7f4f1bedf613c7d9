"""The DaemonSet controller. It looks only at the nodes on which something has happened."""

from collections import defaultdict

from berth.api.core.pod import Pod
from berth.api.core.taints import untolerated
from berth.api.jobs.serving import REVISION
from berth.offline.controller_manager.controller import AppController, Injection, Register, scaled
from berth.offline.controller_manager.pod_store import Cause, PodStore
from berth.offline.controllers.workloads import (
    daemon_nodes,
    daemon_spec,
    daemon_target,
    pinned,
    pod_from,
)
from berth.offline.inputs.apps import App
from berth.pods.queries import Mask

_GENERATION = "pod-template-generation"


def _outdated(app: App, pods: list[Pod]) -> set[str]:
    """Its status says whether any pod is of an old template, and their labels say which."""
    status = app.status
    if not pods or status.updated_number_scheduled >= status.current_number_scheduled:
        return set()
    if not status.updated_number_scheduled:
        return {pod.uid for pod in pods if pod.node_name}
    newest = max(pods, key=lambda pod: pod.labels.get(_GENERATION, "").zfill(20))
    return {pod.uid for pod in pods if pod.labels.get(REVISION) != newest.labels.get(REVISION)}


class DaemonSetController(AppController):
    """Upstream's manage and rollingUpdate."""

    def __init__(self, store: PodStore, app: App, pods: list[Pod], register: Register) -> None:
        super().__init__(store, app, pods, register)
        self._on = defaultdict[str, list[str]](list)
        for pod in pods:
            self._on[daemon_target(pod)].append(pod.uid)
        self._injection = Injection(app.template, pods)
        self._old = _outdated(app, pods)
        self._due = dict.fromkeys(self._on if self._old else ())  # Nodes to look at.
        self._busy: set[str] = set()  # Those that count against maxUnavailable, or maxSurge.
        self._waiting: dict[str, None] = {}  # Those whose turn is to come.
        self._read_template()

    @property
    def wanted(self) -> int:
        return int(self._eligible().sum())

    @property
    def missing(self) -> int:
        nodes, pods = self.store.engine.nodes, self.pods
        return int((self._eligible() & ~nodes.named(pod.node_name for pod in pods)).sum())

    @property
    def outdated(self) -> int:
        return 0 if self.held_back else len(self._old)

    @property
    def held_back(self) -> str:
        is_held = self._old and self.app.strategy.type == "OnDelete"
        return "its updateStrategy is OnDelete" if is_held else ""

    def apply(self, app: App) -> None:
        if app.revision != self.app.revision:
            self._old, self.has_new_template = set(self.uids), True
        self.app = app
        self._read_template()
        names = [node.name for node in self.store.engine.nodes]
        self._due = dict.fromkeys(self.store.order.arranged(names, lambda _: None))

    def look_at(self, node: str) -> None:
        self._due[node] = None

    def notice(self, pod: Pod) -> None:
        self.look_at(daemon_target(pod))

    def lose(self, pod: Pod, cause: Cause) -> None:
        super().lose(pod, cause)
        self._on[daemon_target(pod)].remove(pod.uid)
        self._old.discard(pod.uid)
        if cause == "vanished":
            del self._vacated[pod.name]
        self.notice(pod)

    def sync(self) -> None:
        eligible, limits = self._eligible(), self.app.strategy.rolling_update
        size = int(eligible.sum())
        surge = scaled(limits.max_surge, 0, size, rounds_up=True)
        most = surge or max(1, scaled(limits.max_unavailable, 1, size, rounds_up=True))
        self._due |= dict.fromkeys(map(daemon_target, self.refused.values()))
        self.refused.clear()
        due, self._due = self._due, {}
        for node in due:
            self._manage(node, eligible, surge > 0)
        while self._waiting and len(self._busy) < most:
            self._manage(next(iter(self._waiting)), eligible, surge > 0, has_turn=True)

    def _read_template(self) -> None:
        self._template = self._injection.into(self.app.template)
        self._spec = daemon_spec(self._template)

    def _eligible(self) -> Mask:
        return daemon_nodes(self._template, self._spec.tolerations, self.store.engine.nodes)

    def _manage(self, name: str, eligible: Mask, surges: bool, has_turn: bool = False) -> None:
        store, nodes = self.store, self.store.engine.nodes
        pods = [store.pods[uid] for uid in self._on[name]]
        self._busy.discard(name)
        self._waiting.pop(name, None)
        should_run = name in nodes and bool(eligible[nodes.indexes([name])[0]])
        if not (should_run or (pods and self._may_stay(name))):
            for pod in pods:
                store.delete(pod, "deleted")
            return
        old = next((pod for pod in pods if pod.uid in self._old), None)
        new = next((pod for pod in pods if pod.uid not in self._old), None)
        if old is None:
            is_stopping = not surges and any(pod.node_name == name for pod in self.stopping)
            if new is None and not is_stopping:
                self._start_on(name)
            if not (surges or (new and store.is_ready(new))):
                self._busy.add(name)
        elif self.app.strategy.type == "OnDelete":
            return
        elif new is None and store.is_ready(old) and not has_turn:
            self._waiting[name] = None
        elif new is None and surges and should_run:
            self._start_on(name)
            self._busy.add(name)
        elif new is None or store.is_ready(new) or not store.is_ready(old):
            store.delete(old, "deleted")
            self._busy.update([] if surges else [name])
        else:
            self._busy.add(name)

    def _may_stay(self, name: str) -> bool:
        """Only a NoExecute taint removes a pod from a node that is still selected."""
        nodes = self.store.engine.nodes
        if (node := nodes.get(name)) is None or self._template.node_name not in ("", name):
            return False
        is_selected = nodes.selected_by(self._template.shape.node_choice)[nodes.indexes([name])[0]]
        return is_selected and not untolerated(node.taints, self._spec.tolerations, ("NoExecute",))

    def _start_on(self, node: str) -> None:
        name = next((n for n, pod in self._vacated.items() if daemon_target(pod) == node), "")
        name = name or f"{self.key[2]}-{node}"
        while f"{self.key[1]}/{name}" in self.store.pods:
            name += "-new"
        pod = pod_from(self._template, name, self.app.identity, {})
        if self._create(pinned(pod, self._spec, node)):
            self._on[node].append(pod.uid)
