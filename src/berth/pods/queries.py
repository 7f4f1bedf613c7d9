"""Read-only questions about what the pod engine knows, for code outside it.

kube-scheduler's counterparts are the `SharedLister` and the informers' listers. No answer lets its
reader change the engine: each is frozen or a copy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

import numpy as np

from berth.api.core.constraints import NodeChoice
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.node import Node, Totals
from berth.api.core.pod import Pod
from berth.api.core.taints import BLOCKING, Taint, Toleration
from berth.api.dra.claims import ResourceClaim
from berth.api.storage.csi import CsiNode, StorageCapacity
from berth.api.storage.volumes import Claim, ClaimKey, PersistentVolume, Reach, StorageClass
from berth.config.scheduler.plugin_args import DynamicArgs
from berth.pods.cache.state import ClusterState
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Indexes, Mask, Row
from berth.pods.framework.interface import Reservation
from berth.pods.plugins.devices.inventory import Inventory
from berth.pods.plugins.devices.plugin import DeviceReservation
from berth.pods.plugins.gpus.claimed import ClaimedGPUs
from berth.pods.plugins.gpus.shares import Shares
from berth.pods.plugins.load.tracker import LoadReport, Loads, LoadStatus, load_reports, load_status
from berth.pods.plugins.node_affinity import chosen
from berth.pods.plugins.taint_toleration import count_untolerated
from berth.pods.plugins.volumes.storage import Storage
from berth.pods.plugins.volumes.volume_index import within
from berth.pods.preemption.potential_victims import BudgetTracker, PotentialVictimsCache
from berth.pods.queue.scheduling_queue import SchedulingQueue
from berth.pods.what_if import Nominated

__all__ = ["ClaimedGPUs", "ClusterView", "Indexes", "Mask", "NodeInfo", "NodeLister", "QueueCounts"]


class NodeInfo(NamedTuple):
    """A node and what is on it at one moment, as kube-scheduler's `NodeInfo`."""

    node: Node
    requested: Mapping[str, int]  # A resource that is not listed is 0.
    pods: tuple[Pod, ...]  # Holds included.


class NodeLister:
    """The nodes as they are now, as kube-scheduler's `NodeInfoLister`.

    Each node has an index, which is its place in every mask, those of an `Assessment` included.
    """

    def __init__(self, table: NodeTable) -> None:
        self._table = table

    @classmethod
    def of(cls, nodes: Iterable[Node] = ()) -> "NodeLister":
        """Empty nodes that belong to no engine."""
        (table := NodeTable()).fill(nodes)
        return cls(table)

    def __len__(self) -> int:
        return len(self._table.by_name)

    def __contains__(self, name: str) -> bool:
        return name in self._table.by_name

    def __iter__(self) -> Iterator[Node]:
        return (row.node for row in self._table)

    def get(self, name: str) -> Node | None:
        row = self._table.by_name.get(name)
        return row.node if row else None

    def info(self, name: str) -> NodeInfo:
        return _info(self._table.by_name[name])

    def infos(self) -> Iterator[NodeInfo]:
        return map(_info, self._table)

    def at(self, index: int) -> Node:
        return self._table.row(index).node

    def among(self, mask: Mask) -> list[Node]:
        return [self.at(index) for index in mask.nonzero()[0].tolist()]

    def indexes(self, names: Iterable[str]) -> Indexes:
        return np.array([self._table.by_name[name].index for name in names], dtype=np.intp)

    def all(self) -> Mask:
        return self._table.alive.copy()

    def named(self, names: Iterable[str]) -> Mask:
        return self._table.named(names)

    def any_labelled(self, labels: Mapping[str, str]) -> bool:
        """Whether some node has all of these labels."""
        table = self._table

        def find() -> bool:
            members = table.alive
            for key, value in labels.items():
                members = members & table.label(key).among([value])
            return bool(members.any())

        return table.memo((NodeLister, *labels.items()), find)

    def selected_by(self, choice: NodeChoice) -> Mask:
        """Those that match a nodeSelector and a required node affinity."""
        return chosen(self._table, choice)

    def tolerated_by(self, tolerations: tuple[Toleration, ...]) -> Mask:
        return self._only(count_untolerated(self._table, tolerations, BLOCKING) == 0)

    def with_taints(self, accepts: Callable[[tuple[Taint, ...]], bool]) -> Mask:
        """Asks once for each distinct set of taints."""
        return self._only(self._table.taints.map(accepts))

    def grouped_by_taints(self, indexes: Indexes) -> list[Indexes]:
        ids = self._table.taints.ids[indexes]
        return [indexes[ids == each] for each in np.unique(ids)]

    def offering(self, resource: str) -> Mask:
        return self._only(self._table.offers(resource))

    def reaching(self, reach: Reach) -> Mask:
        """Those from which a volume can be used."""
        return self._only(within(self._table, reach))

    def _only(self, accepted: Mask) -> Mask:
        return self._table.alive & accepted


def _info(row: Row) -> NodeInfo:
    return NodeInfo(row.node, Totals(row.requested), tuple(row.pods.values()))


class QueueCounts(NamedTuple):
    """The numbers behind kube-scheduler's queue metrics."""

    by_queue: Counter[str]  # Gated pods are in none.
    rejected: list[tuple[Pod, str]]  # Each waiting pod, with each plugin that rejected it.
    incoming: dict[tuple[str, str], int]  # By upstream's event and queue, since the start.


class ClusterView:
    """All that the engine knows beyond its nodes and placed pods."""

    def __init__(self, state: ClusterState, queue: SchedulingQueue) -> None:
        self._state, self._queue = state, queue

    def missing_nodes(self) -> dict[str, tuple[Pod, ...]]:
        """The pods that are bound to each node that is not known."""
        return {name: tuple(pods.values()) for name, pods in self._state.nodeless.items()}

    @property
    def event_count(self) -> int:
        """While this stays the same, nothing has happened that might let a waiting pod fit."""
        return self._queue.event_count

    def nominated_node(self, uid: str) -> str:
        return self._state.nominations.node_of(uid) or ""

    def kept_for_nominees(self, pod: Pod) -> Indexes:
        """The nodes that keep room for a nominated pod which this one must respect."""
        return Nominated.rows_for(pod, self._state)

    def lowest_priority(self) -> float:
        """Of the placed pods. A pod that is not above it can preempt none."""
        return self._state.tracker(PotentialVictimsCache).lowest_priority()

    def queue_counts(self) -> QueueCounts:
        """Safe on another thread: it works on copies, each taken in one step."""
        waiting = tuple(self._queue.infos.values())
        rejected = [
            (each.pod, plugin)
            for each in waiting
            if (awaited := each.awaited) is not None
            for plugin in awaited.plugins
        ]
        return QueueCounts(Counter(e.queue for e in waiting), rejected, dict(self._queue.incoming))

    def budgets(self) -> list[PodDisruptionBudget]:
        return list(self._state.tracker(BudgetTracker).budgets.by_key.values())

    def budgets_covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        return self._state.tracker(BudgetTracker).budgets.covering(pod)

    def storage_class_of(self, claim: Claim) -> StorageClass | None:
        return self._state.tracker(Storage).class_of(claim)

    def reaches_of(self, pod: Pod) -> list[Reach]:
        """Those of the volumes that its claims are bound to."""
        storage = self._state.tracker(Storage)
        names = (claim.demand.volume_name for _, _, claim in storage.claims_of(pod) if claim)
        return [storage.volumes[name].reach for name in names if name in storage.volumes]

    def claim(self, key: ClaimKey) -> Claim | None:
        return self._state.tracker(Storage).claims.get(key)

    def claims_in(self, namespace: str) -> list[Claim]:
        claims = self._state.tracker(Storage).claims
        return [each for key, each in claims.items() if key.namespace == namespace]

    def volume(self, name: str) -> PersistentVolume | None:
        return self._state.tracker(Storage).volumes.get(name)

    def csi_node(self, name: str) -> CsiNode | None:
        return self._state.tracker(Storage).csi_nodes.get(name)

    def has_storage_capacities(self) -> bool:
        return bool(self._state.tracker(Storage).capacities)

    def storage_capacities(self, node: str, storage_class: str) -> list[StorageCapacity]:
        return self._state.tracker(Storage).capacities_at(node, storage_class)

    def volumes_and_classes(self) -> list[PersistentVolume | StorageClass]:
        storage = self._state.tracker(Storage)
        return [*storage.volumes.values(), *storage.classes.values()]

    def resource_claim(self, key: str) -> ResourceClaim | None:
        """By namespace/name."""
        return self._state.tracker(Inventory).claims.get(key)

    def device_reservation(self, claim: ResourceClaim, pod: Pod) -> Reservation:
        """What was reserved of the claim for the pod. Hand it to the engine to release it."""
        inventory = self._state.tracker(Inventory)
        uses = [each for each in inventory.uses(claim) if each.pod.uid == pod.uid]
        return DeviceReservation(inventory, uses)

    @property
    def device_resources(self) -> Set[str]:
        """The extended resources that a DeviceClass serves."""
        return self._state.device_resources.keys()

    def extended_claims(self, pod: Pod) -> list[ResourceClaim]:
        return self._state.tracker(Inventory).extended_claims(pod)

    def extended_reservation(self, pod: Pod) -> Reservation:
        """What was reserved for its extended resources. Hand it to the engine to release it."""
        inventory = self._state.tracker(Inventory)
        return DeviceReservation(inventory, inventory.unmade_uses(pod))

    def claimed_gpus(self, is_gpu: Callable[[str], bool]) -> ClaimedGPUs:
        return ClaimedGPUs(self._state, is_gpu)

    def has_other_consumers(self, claim: ResourceClaim, pod: Pod) -> bool:
        return self._state.tracker(Inventory).other_consumers(claim, pod) > 0

    def gpu_gaps(self, node: str) -> list[int]:
        """What is left of each of the node's shared GPUs, in thousandths."""
        return self._state.tracker(Shares).gaps_on(self._state.nodes.by_name[node])

    def load_status(self) -> LoadStatus | None:
        """None unless a profile has the Dynamic plugin. Safe on another thread."""
        return load_status(self._state.tracker(Loads)) if self._state.tracks(Loads) else None

    def load_reports(self, args: DynamicArgs, pod: Pod) -> dict[str, LoadReport]:
        """By node, for a pod that is not placed, under a profile that has these `args`."""
        return load_reports(self._state.tracker(Loads), args, pod)
