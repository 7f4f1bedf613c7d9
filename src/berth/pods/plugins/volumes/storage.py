"""The storage objects as last seen, and what is set aside among them: upstream's `AssumeCache`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.api.codec.kind import Auxiliary, Kind
from berth.api.core.pod import Pod
from berth.api.core.pod_volumes import ClaimUse
from berth.api.core.requests import Amounts
from berth.api.storage.csi import CsiDriver, CsiNode, StorageCapacity
from berth.api.storage.volumes import Claim, ClaimKey, PersistentVolume, StorageClass
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Row, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.plugins.volumes.volume_index import Capacities, VolumeIndex

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Choice(NamedTuple):
    """A volume that was picked for a claim; or with none, the node to provision one for."""

    claim: Claim
    volume: str
    node: str
    notify: Callable[[], None]  # The claim or its volume has changed.


class Storage(Tracker):
    """The claims, volumes, classes and CSI objects that the volume plugins share."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.claims: dict[ClaimKey, Claim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, CsiDriver] = {}
        self.csi_nodes: dict[str, CsiNode] = {}
        self.capacities: dict[str, Capacities] = {}  # By class.
        self._capacity_objects: dict[str, StorageCapacity] = {}
        self._naming: dict[ClaimKey, set[str]] = {}  # The volumes whose claimRef names the claim.
        self._free: dict[str, set[str]] = {}  # By class.
        self._volume_indexes: dict[str, VolumeIndex] = {}
        self._choices: dict[ClaimKey, list[Choice]] = {}
        self._promised: Counter[str] = Counter()

    def claims_of(self, pod: Pod) -> Iterator[tuple[ClaimUse, str, Claim | None]]:
        if not pod.shape.volumes:
            return
        for use in pod.shape.volumes.claims:
            name = use.claim_name(pod.name)
            yield use, name, self.claims.get(ClaimKey(pod.namespace, name))

    def class_of(self, claim: Claim) -> StorageClass | None:
        return self.classes.get(claim.demand.storage_class or "")

    def selected_node(self, claim: Claim) -> str | None:
        if claim.selected_node is not None:
            return claim.selected_node
        return next((each.node for each in self._choices_for(claim) if not each.volume), None)

    def is_being_shared(self, claim: Claim) -> bool:
        """Whether a volume that many nodes can use is being provisioned for the claim."""
        is_new = claim.demand.access.is_for_many_nodes and not claim.is_bound
        return is_new and self.selected_node(claim) is not None

    def reserved(self, claim: Claim) -> PersistentVolume | None:
        """The volume that names the claim, or is about to."""
        volumes = [self.volumes[name] for name in sorted(self._naming.get(claim.key, ()))]
        volumes = [each for each in volumes if each.is_for(claim)]
        for choice in self._choices_for(claim):
            if (promised := self.volumes.get(choice.volume)) and promised.is_free:
                volumes.append(promised)
        for volume in volumes:
            if volume.storage_class == claim.demand.storage_class and volume.can_hold(claim.demand):
                return volume
        return None

    def volume_index(self, storage_class: str) -> VolumeIndex | None:
        """The class's free volumes, smallest first."""
        if storage_class in self._free and storage_class not in self._volume_indexes:
            volumes = [self.volumes[name] for name in self._free[storage_class]]
            volume_index = VolumeIndex(sorted(volumes, key=lambda each: (each.size, each.name)))
            volume_index.free[
                [volume_index.ranks[name] for name in self._promised if name in volume_index.ranks]
            ] = False
            self._volume_indexes[storage_class] = volume_index
        return self._volume_indexes.get(storage_class)

    def limits(self, driver: str) -> Values:
        """How many volumes of the driver each node can attach; -1 for any number."""
        return self.state.nodes.requested[_limit_column(driver)] - 1

    def has_migrated(self, plugin: str) -> Values:
        return self.state.nodes.requested[_migrated_column(plugin)] > 0

    def lacks(self, driver: str) -> Values:
        return self.state.nodes.requested[_installed_column(driver)] == 0

    def hold(self, choice: Choice) -> None:
        self._choices.setdefault(choice.claim.key, []).append(choice)
        if choice.volume:
            self._promised[choice.volume] += 1
            if volume := self.volumes.get(choice.volume):
                self._restock(volume)

    def release(self, choice: Choice) -> None:
        self._choices[choice.claim.key].remove(choice)
        if not self._choices[choice.claim.key]:
            del self._choices[choice.claim.key]
        if choice.volume:
            self._promised[choice.volume] -= 1
            if not self._promised[choice.volume]:
                del self._promised[choice.volume]
            if volume := self.volumes.get(choice.volume):
                self._restock(volume)

    def learn(self, obj: Auxiliary, exists: bool) -> ClusterEvent | None:
        match obj:
            case Claim():
                changed = _differs(put(self.claims, obj.key, obj, exists), obj, exists)
                self._notify(obj.key)
            case PersistentVolume():
                changed = self._learn_volume(obj, exists)
            case StorageClass():
                changed = put(self.classes, obj.name, obj, exists) != obj or not exists
            case CsiDriver():
                changed = put(self.drivers, obj.name, obj, exists) != obj or not exists
            case CsiNode():
                changed = self._learn_csi_node(obj, exists)
            case StorageCapacity():
                changed = self._learn_capacity(obj, exists)
            case _:
                changed = False
        return ClusterEvent.STORAGE if changed else None

    def capacities_at(self, node: str, storage_class: str) -> list[StorageCapacity]:
        capacities, row = self.capacities.get(storage_class), self.state.nodes.by_name.get(node)
        if capacities is None or row is None:
            return []
        return [self._capacity_objects[e] for e in capacities.names_at(row.index, self.state.nodes)]

    def add_node(self, row: Row) -> None:
        self._charge(row, 1)

    def remove_node(self, row: Row) -> None:
        self._charge(row, -1)

    def _choices_for(self, claim: Claim) -> list[Choice]:
        return [each for each in self._choices.get(claim.key, ()) if each.claim.uid == claim.uid]

    def _notify(self, key: ClaimKey) -> None:
        for choice in self._choices.get(key, ()):
            choice.notify()

    def _learn_volume(self, volume: PersistentVolume, exists: bool) -> bool:
        old = put(self.volumes, volume.name, volume, exists)
        if volume.claim is not None:
            self._notify(volume.claim)
        if not _differs(old, volume, exists):
            return False
        if old is not None:
            self._withdraw(old)
        if exists and volume.claim is not None:
            self._naming.setdefault(volume.claim, set()).add(volume.name)
        elif exists and volume.is_free:
            self._free.setdefault(volume.storage_class, set()).add(volume.name)
            self._volume_indexes.pop(volume.storage_class, None)
        return True

    def _withdraw(self, volume: PersistentVolume) -> None:
        if volume.claim is not None:
            discard(self._naming, volume.claim, volume.name)
        elif volume.is_free:
            discard(self._free, volume.storage_class, volume.name)
            self._restock(volume)
            if volume.storage_class not in self._free:
                self._volume_indexes.pop(volume.storage_class, None)

    def _restock(self, volume: PersistentVolume) -> None:
        name, volume_index = volume.name, self._volume_indexes.get(volume.storage_class)
        if volume_index is not None and name in volume_index.ranks:
            is_free = name in self._free.get(volume.storage_class, ())
            volume_index.free[volume_index.ranks[name]] = is_free and name not in self._promised

    def _learn_csi_node(self, csi_node: CsiNode, exists: bool) -> bool:
        if row := self.state.nodes.by_name.get(csi_node.name):
            self._charge(row, -1)
        old = put(self.csi_nodes, csi_node.name, csi_node, exists)
        if row:
            self._charge(row, 1)
        return old != csi_node or not exists

    def _charge(self, row: Row, sign: int) -> None:
        """A CSINode is kept in the node table's columns, which follow the rows as they change."""
        if csi_node := self.csi_nodes.get(row.node.name):
            amounts: Amounts = (
                *((_limit_column(driver), count + 1) for driver, count in csi_node.limits.items()),
                *((_migrated_column(plugin), 1) for plugin in csi_node.migrated),
                *((_installed_column(driver), 1) for driver in csi_node.drivers),
            )
            self.state.nodes.charge(row, amounts, sign)

    def _learn_capacity(self, capacity: StorageCapacity, exists: bool) -> bool:
        old = put(self._capacity_objects, capacity.name, capacity, exists)
        if old is not None:
            self.capacities[old.storage_class].set(old, exists=False)
        if exists:
            self.capacities.setdefault(capacity.storage_class, Capacities()).set(capacity, True)
        if old is not None and not self.capacities[old.storage_class].by_reach:
            del self.capacities[old.storage_class]
        return old != capacity or not exists


def not_found(kind: Kind, name: str) -> str:
    group = kind.api_version.rpartition("/")[0]
    return f'{kind.name.lower()}{group and "."}{group} "{name}" not found'


def put(objects: MutableMapping[K, V], key: K, obj: V, exists: bool) -> V | None:
    """Stores or removes the object, and gives the one that was there."""
    old = objects.pop(key, None)
    if exists:
        objects[key] = obj
    return old


def discard(groups: dict[K, set[V]], key: K, member: V) -> None:
    groups[key].discard(member)
    if not groups[key]:
        del groups[key]


def _differs(
    old: Claim | PersistentVolume | None, new: Claim | PersistentVolume, exists: bool
) -> bool:
    return old is None or not exists or replace(old, version=new.version) != new


def _limit_column(driver: str) -> str:
    return f"volume limit {driver}"


def _installed_column(driver: str) -> str:
    return f"installed {driver}"


def _migrated_column(plugin: str) -> str:
    return f"migrated {plugin}"
