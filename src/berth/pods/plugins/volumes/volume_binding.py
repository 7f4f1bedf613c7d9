"""The VolumeBinding plugin, as kube-scheduler's `plugins/volumebinding`.

On each node a delayed claim gets a free volume, a new one, or nothing: upstream's
`findMatchingVolumes` and `checkVolumeProvisions`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from berth.api.core.claim_spec import format_size
from berth.api.core.pod import Pod
from berth.api.core.pod_volumes import ClaimUse
from berth.api.storage.csi import CAPACITY, CSI_DRIVER, CSI_NODE
from berth.api.storage.volumes import CLAIM, CLASS, VOLUME, Claim, PersistentVolume, StorageClass
from berth.config.scheduler.plugin_args import VolumeBindingArgs
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Mask, Nodes, Row, Values, is_uniform
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import Depends, Plugin, Reason, Refusal, Rejections, Sees
from berth.pods.plugins.node_resources_fit import shape_curve
from berth.pods.plugins.volumes.reservation import VolumeReservation
from berth.pods.plugins.volumes.scorer import StorageUse, score_storage
from berth.pods.plugins.volumes.storage import Storage, not_found
from berth.pods.plugins.volumes.volume_index import describe_reach, within


class Delayed(NamedTuple):
    """An unbound claim whose class waits for the first consumer."""

    claim: Claim
    storage_class: StorageClass
    is_foreseen: bool = False  # Its volume counts as made, and reaches all that the class does.


class Match(NamedTuple):
    """The existing volumes that one claim could take."""

    delayed: Delayed
    found: Values  # The nodes where a volume that exists will do. Elsewhere one must be made.
    volume_on: Callable[[int], str]  # By row, for those nodes.
    sizes: Callable[[], Values]  # Of those volumes.


class VolumeShortfall(NamedTuple):
    """The nodes on which this claim is the first that cannot be served."""

    delayed: Delayed
    no_volume: Values
    no_room: Values


def match(storage: Storage, claims: Sequence[Delayed]) -> list[Match]:
    """In upstream's order: claims that are being provisioned, then the others, smallest first."""
    matches, others = [], []
    for each in claims:
        if storage.selected_node(each.claim) is None:
            others.append(each)
        else:
            matches.append(_unmatched(each))
    taken: dict[str, list[Indexes]] = {}
    for each in sorted(others, key=lambda each: each.claim.demand.size):
        matches.append(_find(storage, each, taken.setdefault(each.storage_class.name, [])))
    return matches


def _unmatched(delayed: Delayed) -> Match:
    return Match(delayed, np.False_, lambda _: "", lambda: 0)


def _find(storage: Storage, delayed: Delayed, taken: list[Indexes]) -> Match:
    nodes = storage.state.nodes
    if volume := storage.reserved(delayed.claim):
        return Match(
            delayed, within(nodes, volume.reach), lambda _: volume.name, lambda: volume.size
        )
    if (volume_index := storage.volume_index(delayed.storage_class.name)) is None:
        return _unmatched(delayed)
    taken.append(best := volume_index.best(delayed.claim.demand, nodes, taken))
    return Match(
        delayed,
        best != volume_index.none,
        lambda row: volume_index.volumes[best[row]].name,
        lambda: volume_index.sizes_of(best),
    )


def shortfalls(storage: Storage, matches: Sequence[Match]) -> list[VolumeShortfall]:
    nodes, found = storage.state.nodes, []
    left: Values = np.True_
    for delayed, *_ in matches:
        if not delayed.is_foreseen and (node := storage.selected_node(delayed.claim)) is not None:
            there = nodes.named([node])
            found.append(VolumeShortfall(delayed, left & ~there, np.False_))
            left = left & there
    for delayed, has_volume, *_ in matches:
        storage_class, needs_one = delayed.storage_class, both(left, ~has_volume)
        allowed = within(nodes, storage_class.reach) if storage_class.provisions else np.False_
        no_volume = both(needs_one, ~allowed)
        no_room = both(both(needs_one, allowed), _lacks_room(storage, delayed))
        found.append(VolumeShortfall(delayed, no_volume, no_room))
        left = both(both(left, ~no_volume), ~no_room)
    return found


def largest_new_volume(storage: Storage, storage_class: StorageClass) -> Values:
    capacities = storage.capacities.get(storage_class.name)
    return capacities.largest(storage.state.nodes) if capacities else np.int64(-1)


def _is_metered(storage: Storage, delayed: Delayed) -> bool:
    driver = storage.drivers.get(delayed.storage_class.provisioner)
    return driver is not None and driver.reports_capacity and not delayed.is_foreseen


def _use_of(storage: Storage, found: Match) -> StorageUse:
    name, size = found.delayed.storage_class.name, found.delayed.claim.demand.size
    capacity = None
    if _is_metered(storage, found.delayed) and name in storage.capacities:
        capacity = storage.capacities[name].total(size, storage.state.nodes)
    return StorageUse(name, size, found.found, found.sizes(), capacity)


def _lacks_room(storage: Storage, delayed: Delayed) -> Values:
    if not _is_metered(storage, delayed):
        return np.False_
    return largest_new_volume(storage, delayed.storage_class) < delayed.claim.demand.size


def both(first: Values, second: Values) -> Values:
    """`&`, which leaves a verdict that holds for every node as one value."""
    if first.ndim and second.ndim:
        return first & second
    uniform, other = (second, first) if first.ndim else (first, second)
    return other if uniform else uniform


_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_ROOM = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_REASONS = {text: Reason(text) for text in (_OUT_OF_REACH, _NO_VOLUME, _NO_ROOM, _VOLUME_GONE)}


class _Need(NamedTuple):
    bound: tuple[Claim, ...]
    delayed: tuple[Delayed, ...]


class VolumeBinding(Plugin):
    """Keeps a pod within reach of its bound volumes, and finds volumes for its delayed claims."""

    args: VolumeBindingArgs
    points = ("preFilter", "filter", "preScore", "score", "reserve", "preBind")
    reads = (CLAIM, VOLUME, CLASS, CSI_NODE, CSI_DRIVER, CAPACITY)
    depends = Depends.CLUSTER
    sees = Sees.CLAIMS
    retry_on = frozenset({ClusterEvent.NODE_LABELS, ClusterEvent.STORAGE})
    gives_every_reason = True

    def __init__(self, args: VolumeBindingArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        self._storage = state.tracker(Storage)
        self._last: tuple[_Need, int, list[Match]] | None = None
        self._curve = shape_curve(args.shape) if self.features.storage_capacity_scoring else None

    def pre_filter(self, pod: Pod) -> _Need | Refusal | None:
        if pod.shape.volumes is None:
            return None
        bound, delayed, are_all_served = [], [], True
        for use, name, claim in self._storage.claims_of(pod):
            if claim is None:
                return Refusal(_missing(use, name), names=(name,))
            if why := _unusable(claim, use, pod):
                return Refusal(why, names=(name, claim.demand.volume_name))
            storage_class = self._storage.class_of(claim)
            if claim.is_bound:
                bound.append(claim)
            elif storage_class and storage_class.waits_for_pod and not claim.demand.volume_name:
                # Pods that start together are judged as if their first had had the volume made.
                is_one_of_many = pod.holder is not None or pod.group is not None
                is_foreseen = is_one_of_many and self._storage.is_being_shared(claim)
                delayed.append(Delayed(claim, storage_class, is_foreseen))
            else:
                are_all_served = False
        if not are_all_served:
            return Refusal("pod has unbound immediate PersistentVolumeClaims")
        return _Need(tuple(bound), tuple(delayed)) if bound or delayed else None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        found: dict[str, Values] = {}
        for text, _, mask in self._causes(need):
            found[text] = found[text] | mask if text in found else mask
        return [(found[text], reason) for text, reason in _REASONS.items() if text in found]

    def is_affected_by(self, other: Pod) -> bool:
        return False

    def pre_score(self, pod: Pod) -> _Need | None:
        """Upstream gives the other pods 0 on every node, which is not worth a rule."""
        need = None if self._curve is None else self.pre_filter(pod)
        return need if isinstance(need, _Need) and need.delayed else None

    def score(self, need: _Need, nodes: Nodes) -> Values:
        assert self._curve is not None
        uses = [_use_of(self._storage, each) for each in self._match(need)]
        return score_storage(uses, self._curve)

    def reserve(self, need: _Need, pod: Pod, row: Row) -> VolumeReservation | None:
        if not need.delayed:
            return None
        volumes = {}
        for delayed, found, volume_on, _ in self._match(need):
            is_found = found if is_uniform(found) else found[row.index]
            volumes[delayed.claim] = volume_on(row.index) if is_found else ""
        return VolumeReservation(self._storage, volumes, row.node.name, self.args.bind_timeout)

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        details = (
            f"claim {claim.key.name} {self._detail(text, claim, here)}"
            for text, claim, mask in self._causes(need)
            if text == reason.text and (here := rejected & mask).any()
        )
        return "; ".join(dict.fromkeys(details))

    def _match(self, need: _Need) -> list[Match]:
        """`score` and `reserve` want what `filter` has just worked out."""
        if self._last is None or self._last[1] != self.state.version or self._last[0] != need:
            self._last = need, self.state.version, match(self._storage, need.delayed)
        return self._last[2]

    def _causes(self, need: _Need) -> list[tuple[str, Claim, Values]]:
        """On each node, the first bound claim that fails, and the first delayed one."""
        storage, causes = self._storage, []
        left: Values = np.True_
        for claim in need.bound:
            if (volume := storage.volumes.get(claim.demand.volume_name)) is None:
                causes.append((_VOLUME_GONE, claim, left))
                break
            inside = self._within(volume)
            causes.append((_OUT_OF_REACH, claim, both(left, ~inside)))
            left = both(left, inside)
        for (claim, _, _), no_volume, no_room in shortfalls(storage, self._match(need)):
            causes += (_NO_VOLUME, claim, no_volume), (_NO_ROOM, claim, no_room)
        return [cause for cause in causes if cause[2].ndim or cause[2]]

    def _within(self, volume: PersistentVolume) -> Values:
        nodes = self.state.nodes
        inside = within(nodes, volume.reach)
        if volume.migrated_reach == volume.reach:
            return inside
        has_migrated = self._storage.has_migrated(volume.plugin)
        return np.where(has_migrated, within(nodes, volume.migrated_reach), inside)

    def _detail(self, text: str, claim: Claim, rejected: Mask) -> str:
        storage, demand = self._storage, claim.demand
        if text == _VOLUME_GONE:
            return f"is bound to {demand.volume_name}"
        if text == _OUT_OF_REACH:
            volume = storage.volumes[demand.volume_name]
            migrated = volume.plugin and storage.has_migrated(volume.plugin)[rejected].all()
            reach = volume.migrated_reach if migrated else volume.reach
            return f"is bound to {volume.name}, which needs {describe_reach(reach)}"
        storage_class = storage.classes[demand.storage_class or ""]
        if text == _NO_ROOM:
            most = np.where(rejected, largest_new_volume(storage, storage_class), -1).max()
            room = f"the most there is {format_size(most)}" if most >= 0 else "none is reported"
            return f"needs {demand}; {room}"
        if (node := storage.selected_node(claim)) is not None:
            return f"is to be provisioned for {node}"
        if reserved := storage.reserved(claim):
            return f"is to get {reserved.name}, which needs {describe_reach(reserved.reach)}"
        if storage_class.provisions:
            return f"needs {demand}, which provisions for {describe_reach(storage_class.reach)}"
        return f"needs {demand}, which has no provisioner"


def _missing(use: ClaimUse, name: str) -> str:
    if use.is_ephemeral:
        return (
            f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        )
    return not_found(CLAIM, name)


def _unusable(claim: Claim, use: ClaimUse, pod: Pod) -> str:
    name, volume = claim.key.name, claim.demand.volume_name
    if claim.is_lost:
        return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{volume}"'
    if claim.is_deleting:
        return f'persistentvolumeclaim "{name}" is being deleted'
    if use.is_ephemeral and claim.owner_uid != pod.uid:
        return f"PVC {pod.namespace}/{name} was not created for pod {pod} (pod is not owner)"
    return ""
