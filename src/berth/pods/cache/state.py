"""Everything that the pod engine knows of the cluster: kube-scheduler's cache."""

from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from itertools import compress
from typing import TypeVar

import numpy as np

from berth.api.codec.kind import Auxiliary, Kind
from berth.api.core.groupings import Namespace, PodSelection
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.shape import Shape
from berth.api.features import Features
from berth.pods.cache.listers import Listers
from berth.pods.cache.nominator import PodNominator
from berth.pods.cache.pod_counts import DomainCountsCache, PodCounts
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.look_alikes import LookAlikes


class Tracker:
    """Columns that a plugin owns. One instance serves every profile, and sees trials too."""

    def __init__(self, state: "ClusterState") -> None:
        self.state = state

    def follows(self, shape: Shape) -> bool:
        """False if `assume` does nothing for any pod of the shape, other than a hold."""
        return True

    def assume(self, pod: Pod, row: Row) -> None:
        """The pod now takes room on the node."""

    def forget(self, pod: Pod, row: Row) -> None:
        """Undoes `assume`."""

    def refresh(self, pod: Pod, row: Row) -> None:
        """The pod's start time changed."""

    def learn(self, obj: Auxiliary, exists: bool) -> ClusterEvent | None:
        """Is told of every object of the kinds that plugins read. Gives what changed, if any."""
        return None

    def add_node(self, row: Row) -> None:
        """The row has a node, or a new version of it."""

    def remove_node(self, row: Row) -> None:
        """Undoes `add_node`."""

    def reload(self, row: Row) -> ClusterEvent | None:
        """The node's `load` changed, and nothing else of it. Gives what that may help, if any."""
        return None

    def advance(self, now: float) -> None:
        """Is told the time of day, as seconds since 1970."""


T = TypeVar("T", bound=Tracker)


class VictimScope(Enum):
    """Which pods of lower priority may be victims."""

    ANY = auto()
    UNQUEUED = auto()
    NONE = auto()


class ClusterState:
    """Nodes, placed pods and what is counted from them. Upstream's Snapshot is a copy of it."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self.nodes = NodeTable()
        self.budget = self.nodes.budget
        self.listers = Listers()
        self.domain_counts = DomainCountsCache()
        self.pod_counts = PodCounts(self.listers, self.domain_counts, self.budget)
        self.placed: dict[str, Pod] = {}
        self.nominations = PodNominator(self.nodes, self.listers, self.placed)
        # Rises with every change that could alter a decision, and `groupings` with the listers'.
        self.version = self.groupings = 0
        # The class that serves each extended resource. It is replaced, and `groupings` then rises.
        self.device_resources: dict[str, str] = {}
        self.victim_scope = VictimScope.ANY
        self.is_in_trial = False  # The events that trackers give meanwhile wake no pod.
        self.is_queued: Callable[[Pod], bool] = lambda _: False
        self._now = 0.0
        self.unserved: set[Kind] = set()  # Kinds that the API server lacks.
        # Each is told of a real pod when it is first seen, pending or bound. Trials tell none.
        self.learners: list[Callable[[Pod], None]] = []
        self._by_kind: dict[type[Tracker], Tracker] = {}
        self._trackers = self._by_kind.values()
        self._timed: list[Tracker] = []
        self._of_nodes: list[Tracker] = []
        self._counting: list[Tracker] = []  # Those that follow pods.
        # A pod may be seen before its node, or outlive it.
        self.nodeless: dict[str, dict[str, Pod]] = {}

    @property
    def now(self) -> float:
        return self._now

    @now.setter
    def now(self, now: float) -> None:
        self._now = now
        for tracker in self._timed:
            tracker.advance(now)

    def tracks(self, kind: type[Tracker]) -> bool:
        return kind in self._by_kind

    def tracker(self, kind: type[T]) -> T:
        """A new one is first told of the nodes and pods that are there, but of no other object."""
        if isinstance(known := self._by_kind.get(kind), kind):
            return known
        new = self._by_kind[kind] = kind(self)
        if kind.advance is not Tracker.advance:
            self._timed.append(new)
        if kind.add_node is not Tracker.add_node:
            self._of_nodes.append(new)
        if kind.assume is not Tracker.assume or kind.forget is not Tracker.forget:
            self._counting.append(new)
        for row in self.nodes:
            new.add_node(row)
            for pod in row.pods.values():
                new.assume(pod, row)
        return new

    def set_node(self, node: Node, index: int | None = None) -> None:
        row = self.nodes.by_name.get(node.name)
        if row is None:
            size, row = len(self.nodes.rows), self.nodes.add(node, index)
            self.groupings += size != len(self.nodes.rows)  # What a plan may cost goes by size.
        else:
            for tracker in self._trackers:
                tracker.remove_node(row)
            self.nodes.replace(row, node)
        self.domain_counts.clear()
        self.version += 1
        for tracker in self._of_nodes:
            tracker.add_node(row)
        if node.name in self.nodeless:
            for pod in self.nodeless.pop(node.name).values():
                self.place(pod)

    def set_first_nodes(self, nodes: Iterable[Node]) -> None:
        """`set_node` for a whole cluster's nodes, before any other node or pod."""
        assert not self.placed
        self.nodes.fill(nodes)
        self.version += 1
        for tracker in self._of_nodes:
            deque(map(tracker.add_node, self.nodes), maxlen=0)

    def set_load(self, node: Node) -> list[ClusterEvent]:
        """`set_node` where only `load` differs, which leaves every cache as it is."""
        row = self.nodes.by_name[node.name]
        row.node = node
        return [change for each in self._trackers if (change := each.reload(row))]

    def remove_node(self, name: str) -> None:
        row = self.nodes.by_name[name]
        pods = [self.unplace(uid) for uid in tuple(row.pods)]
        for tracker in self._trackers:
            tracker.remove_node(row)
        self.nodes.remove(row)
        self.domain_counts.clear()
        self.version += 1
        for pod in pods:
            self.place(pod)

    def restore_node(self, old: Row, order: Iterable[str]) -> None:
        """Undoes `remove_node`. Ties go by row, so the node gets the same one again."""
        self.set_node(old.node, old.index)
        self.nodes.reorder(order)

    def pods_on(self, node: str) -> dict[str, Pod]:
        """By uid, in the order in which they came. The node need not exist."""
        row = self.nodes.by_name.get(node)
        return self.nodeless.get(node, {}) if row is None else row.pods

    def place(self, pod: Pod) -> None:
        """Counts the pod on its `node_name`: upstream's AssumePod and AddPod."""
        self.placed[pod.uid] = pod
        if self.nominations.pods:
            self.nominations.touch(pod.uid)
        row = self.nodes.by_name.get(pod.node_name)
        if row is None:
            self.nodeless.setdefault(pod.node_name, {})[pod.uid] = pod
            return
        self.version += 1
        row.pods[pod.uid] = pod
        self.nodes.charge(row, pod.usage, 1)
        self.pod_counts.add(pod, row.index, 1)
        for tracker in self._counting:
            tracker.assume(pod, row)

    def place_all(self, pods: list[Pod]) -> None:
        """`place` for a whole cluster's first pods: those that look alike are counted together.

        Each loop touches one structure, which keeps it in the processor's cache.
        """
        index_of = {row.node.name: row.index for row in self.nodes}
        rows = np.fromiter([index_of.get(pod.node_name, -1) for pod in pods], np.intp, len(pods))
        if not (has_node := rows >= 0).all():
            deque(map(self.place, compress(pods, ~has_node)), maxlen=0)
            pods, rows = list(compress(pods, has_node)), rows[has_node]
        uids = [pod.uid for pod in pods]
        self.placed.update(zip(uids, pods, strict=True))
        self.nodes.list_pods(uids, pods, rows)
        alike = LookAlikes(pods, "namespace", "labels", "terminating", "shape", "usage", "is_hold")
        for tracker in self._counting:
            followed = np.array([pod.is_hold or tracker.follows(pod.shape) for pod in alike.firsts])
            for at in followed.take(alike.group_of).nonzero()[0].tolist():
                tracker.assume(pods[at], self.nodes.row(rows.item(at)))
        self.nodes.charge_all([pod.usage for pod in alike.firsts], alike.group_of, rows)
        deque(map(self.pod_counts.add_many, alike.firsts, alike.split(rows)), maxlen=0)
        self.version += 1

    def unplace(self, uid: str) -> Pod:
        """Undoes `place`: upstream's ForgetPod and RemovePod."""
        pod = self.placed.pop(uid)
        self.nominations.touch(uid)
        row = self.nodes.by_name.get(pod.node_name)
        if row is None:
            del self.nodeless[pod.node_name][uid]
            if not self.nodeless[pod.node_name]:
                del self.nodeless[pod.node_name]
            return pod
        self.version += 1
        del row.pods[uid]
        self.nodes.charge(row, pod.usage, -1)
        self.pod_counts.add(pod, row.index, -1)
        for tracker in self._counting:
            tracker.forget(pod, row)
        return pod

    def refresh(self, pod: Pod) -> None:
        """Swaps in a newer copy of a placed pod that counts exactly as the old one did."""
        old, self.placed[pod.uid] = self.placed[pod.uid], pod
        row = self.nodes.by_name.get(pod.node_name)
        (self.nodeless[pod.node_name] if row is None else row.pods)[pod.uid] = pod
        if row is not None and old.started != pod.started:
            for tracker in self._trackers:
                tracker.refresh(pod, row)

    def nominate(self, uid: str, pod: Pod | None) -> bool:
        """Sets or clears the pod's claim on its nominated node. Returns whether one was freed."""
        old = self.nominations.discard(uid)
        if pod is not None and pod.nominated_node:
            self.nominations.add(pod)
        elif old is None:
            return False
        self.version += 1
        return old is not None and (pod is None or pod.nominated_node != old.nominated_node)

    def learn(self, obj: Auxiliary, exists: bool) -> list[ClusterEvent]:
        changes = [change for each in self._trackers if (change := each.learn(obj, exists))]
        self.version += len(changes)
        return changes

    def set_grouping(self, grouping: Namespace | PodSelection, exists: bool) -> bool:
        """Returns whether anything changed."""
        if isinstance(grouping, PodSelection):
            changed = self.listers.set_pod_set(grouping, exists)
        elif changed := self.listers.set_namespace(grouping, exists):
            self.pod_counts.forget_counters()
        self.version += changed
        self.groupings += changed
        return changed
