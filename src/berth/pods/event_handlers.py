"""Takes object changes into the state and the queue: kube-scheduler's eventhandlers.go."""

from collections.abc import Callable, Iterable, Set
from operator import attrgetter

from msgspec.structs import replace

from berth.api.codec.kind import Auxiliary
from berth.api.core.node import Node
from berth.api.core.pod import Pod, counted_under
from berth.api.core.taints import Taint
from berth.api.kinds import Object
from berth.api.pod_groups import PodGroup
from berth.pods.cache.state import ClusterState
from berth.pods.cluster_events import ClusterEvent
from berth.pods.groups.members import PodGroups
from berth.pods.preemption.potential_victims import PotentialVictimsCache
from berth.pods.queue.scheduling_queue import PendingEvictions, QueuedPodInfo, SchedulingQueue

_AVOIDED = Taint("berth/emptied", "PreferNoSchedule")  # It is never written to a node.

_scheduling_fields = attrgetter(
    "shape", "usage", "labels", "terminating", "generated_claims", "group"
)


def counts_alike(one: Pod, other: Pod) -> bool:
    return _scheduling_fields(one) == _scheduling_fields(other)


class EventHandlers:
    """Applies each change, and wakes the pods that it may help.

    A pod that some profile takes is in just one of: `gated`, the queue, `assumed`, or bound.
    """

    def __init__(
        self,
        state: ClusterState,
        queue: SchedulingQueue,
        groups: PodGroups,
        is_ours: Callable[[Pod], str | None],
        obstacle: Callable[[Pod], str],
        reads_annotations: bool,
    ) -> None:
        self._reads_annotations = reads_annotations  # Whether some plugin does.
        self._state, self._queue, self.groups = state, queue, groups
        self._is_ours, self._obstacle = is_ours, obstacle
        self.gated: dict[str, Pod] = {}
        self.assumed: dict[str, QueuedPodInfo] = {}
        # Victims that were never bound. They sit in the queue, set aside until PreBind ends.
        self.cancelled: dict[str, QueuedPodInfo] = {}
        self.avoided: Set[str] = frozenset()
        self.evictions = PendingEvictions(queue)
        self._victims_cache: PotentialVictimsCache | None = None

    def update(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            if self._state.learners:
                self.teach(obj)
            if obj.group is not None or obj.uid in self.groups.key_of:
                self.groups.notice(obj, self._is_ours(obj))
            if obj.finished:
                self._remove_pod(obj.uid)
            elif obj.node_name:
                self._update_bound(counted_under(self._state.features, obj))
            else:
                self._update_pending(obj)
            if obj.terminating:
                self.evictions.succeed(obj.uid)
        elif isinstance(obj, Node):
            self._update_node(obj)
        elif isinstance(obj, PodGroup):
            self.groups.learn(obj, exists=True)
        elif isinstance(obj, Auxiliary):
            self.wake(self._state.learn(obj, exists=True))
        elif self._state.set_grouping(obj, exists=True):
            self._queue.wake_on(ClusterEvent.GROUPING)

    def teach(self, pod: Pod) -> None:
        uid, state = pod.uid, self._state
        if not (pod.finished or uid in state.placed or uid in self._queue.infos):
            for learn in state.learners:
                learn(pod)

    def remove(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            if obj.uid in self.groups.key_of:
                self.groups.forget(obj.uid)
            self._remove_pod(obj.uid)
        elif isinstance(obj, Node):
            if obj.name in self._state.nodes.by_name:
                self._state.remove_node(obj.name)
                self._queue.wake_on(ClusterEvent.NODE_REMOVED)
        elif isinstance(obj, PodGroup):
            self.groups.learn(obj, exists=False)
        elif isinstance(obj, Auxiliary):
            self.wake(self._state.learn(obj, exists=False))
        elif self._state.set_grouping(obj, exists=False):
            self._queue.wake_on(ClusterEvent.GROUPING)

    def wake(self, changes: Iterable[ClusterEvent]) -> None:
        for change in changes:
            self._queue.wake_on(change)
            if change is ClusterEvent.DEVICES:
                self.reconsider([pod for pod in self.gated.values() if pod.shape.device_claims])

    def _wake_for_node(self, old: Node | None, new: Node) -> None:
        if old is None:
            self._queue.wake_on(ClusterEvent.NODE_ADDED)
            return
        if old.labels != new.labels:
            self._queue.wake_on(ClusterEvent.NODE_LABELS)
        if (old.taints, old.unschedulable) != (new.taints, new.unschedulable):
            self._queue.wake_on(ClusterEvent.NODE_TAINTS)
        if old.allocatable != new.allocatable:
            self._queue.wake_on(ClusterEvent.NODE_ALLOCATABLE)
        if old.declared_features != new.declared_features:
            self._queue.wake_on(ClusterEvent.NODE_FEATURES)
        if old.load != new.load:
            self._queue.wake_on(ClusterEvent.NODE_LOAD)

    def reconsider(self, pods: Iterable[Pod]) -> None:
        for each in pods:
            info = self._queue.infos.get(each.uid)
            if pod := info.pod if info else self.gated.get(each.uid):
                self._update_pending(pod)

    def assume(self, info: QueuedPodInfo) -> None:
        """The pod has left the queue, and has been placed."""
        pod = info.pod
        self.assumed[pod.uid] = info
        if node := self._state.nominations.node_of(pod.uid):
            info.nomination = ""
            self._state.nominate(pod.uid, None)
            if node != self._state.placed[pod.uid].node_name:
                self._queue.wake_on(ClusterEvent.POD_LEFT)
        self._queue.wake_on_arrival(pod)

    def nominate(self, info: QueuedPodInfo, node: str) -> None:
        """berth's own decision, which outranks the watch until the watch shows it."""
        info.nomination = node
        self._follow_nomination(info)

    def _follow_nomination(self, info: QueuedPodInfo) -> None:
        pod = info.pod
        if info.nomination is not None:
            pod = replace(pod, nominated_node=info.nomination)
        if self._state.nominate(pod.uid, pod):
            self._queue.wake_on(ClusterEvent.POD_LEFT)

    def avoid(self, names: Set[str]) -> None:
        changed, self.avoided = names ^ self.avoided, names
        for row in filter(None, map(self._state.nodes.by_name.get, sorted(changed))):
            own = tuple(each for each in row.node.taints if each != _AVOIDED)
            self._update_node(replace(row.node, taints=own))

    def _update_node(self, node: Node) -> None:
        if node.name in self.avoided:
            node = replace(node, taints=(*node.taints, _AVOIDED))
        row = self._state.nodes.by_name.get(node.name)
        if row is None or replace(row.node, load=node.load) != node:
            old = row.node if row else None
            self._state.set_node(node)
            self._wake_for_node(old, node)
        elif row.node.load != node.load:
            self.wake(self._state.set_load(node))

    def _update_bound(self, pod: Pod) -> None:
        old = self._state.placed.get(pod.uid)
        if old is not None:
            self.assumed.pop(pod.uid, None)
            self._replace_placed(old, pod)
            return
        if pod.uid in self._queue.infos or pod.uid in self.gated:  # Something else bound it.
            self._remove_pod(pod.uid)
        self._state.place(pod)
        self._queue.wake_on_arrival(pod)

    def _replace_placed(self, old: Pod, new: Pod) -> None:
        if old.node_name == new.node_name and counts_alike(old, new):
            self._state.refresh(new)
            return
        self._state.unplace(old.uid)
        self._state.place(new)
        usage = dict(new.usage)
        if old.node_name != new.node_name or any(usage.get(n, 0) < was for n, was in old.usage):
            self._queue.wake_on(ClusterEvent.POD_LEFT)
        if (old.labels, old.terminating) != (new.labels, new.terminating):
            self._queue.wake_on(ClusterEvent.POD_RELABELLED)
        self._queue.wake_on_arrival(new)

    def _update_pending(self, pod: Pod) -> None:
        if (placed := self._state.placed.get(pod.uid)) is not None:
            # A pod never leaves its node, so unless it is only assumed there, this is old news.
            if (info := self.assumed.get(pod.uid)) is not None:
                info.pod = pod
                self._replace_placed(placed, replace(pod, node_name=placed.node_name))
        elif self._obstacle(pod):
            self._remove_pod(pod.uid)
            if self._is_ours(pod) and not pod.terminating:
                self.gated[pod.uid] = pod
                if self._state.features.gated_pods_keep_nominations:
                    self._state.nominate(pod.uid, pod)
        else:
            self.gated.pop(pod.uid, None)
            info = self._queue.infos.get(pod.uid) or self._queue.add(pod)
            old, info.pod = info.pod, pod
            if old is not pod and (
                not counts_alike(old, pod)
                or (old.owner, old.fault) != (pod.owner, pod.fault)
                or (self._reads_annotations and old.annotations != pod.annotations)
            ):
                self._queue.wake(info)
            if info.nomination == pod.nominated_node != old.nominated_node:
                info.nomination = None
            if pod.nominated_node or pod.uid in self._state.nominations.pods:
                self._follow_nomination(info)

    def _remove_pod(self, uid: str) -> None:
        self._queue.remove(uid)
        self.gated.pop(uid, None)
        self.assumed.pop(uid, None)
        if self._state.nominate(uid, None):
            self._queue.wake_on(ClusterEvent.POD_LEFT)
        if uid in self._state.placed:
            row = self._state.nodes.by_name.get(self._state.unplace(uid).node_name)
            if row is None:
                self._queue.wake_on(ClusterEvent.POD_LEFT)
            else:
                self._queue.wake_on_departure(row, self._lowest_placed)
        self.evictions.succeed(uid)

    def _lowest_placed(self) -> float:
        self._victims_cache = self._victims_cache or self._state.tracker(PotentialVictimsCache)
        return self._victims_cache.lowest_priority()
