"""What the control plane's controllers would do about volumes before a pod is scheduled.

They act only for what no API server has stored. A dump is judged as it stands.
"""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator

from msgspec.structs import replace

from berth.api.core.disks import handle_from
from berth.api.core.node import Node
from berth.api.core.owners import key_of
from berth.api.core.pod import Pod
from berth.api.core.selectors import HOSTNAME, ZONE, Labels, Requirement, Selector
from berth.api.kinds import Object
from berth.api.storage.csi import CsiNode
from berth.api.storage.volumes import (
    Claim,
    ClaimKey,
    PersistentVolume,
    Reach,
    StorageClass,
    default_class,
)
from berth.cluster.changes import Change, Deleted, Updated
from berth.offline.inputs.apps import App
from berth.pods.decisions import Bind
from berth.pods.plugins.volumes.reservation import VolumeReservation
from berth.pods.plugins.volumes.volume_index import VolumeIndex
from berth.pods.queries import ClusterView

_IS_LOCAL = re.compile("hostpath|local|lvm|zfs")  # Of a provisioner that says nothing else.


def settle(
    objects: Collection[Object], apps: Collection[App], pods: list[Pod]
) -> tuple[list[Object], list[Pod]]:
    """Gives the objects that are made or changed, and the pods as they then are."""
    given = {each.key: each for each in objects if isinstance(each, Claim)}
    claims = {key: _with_offline_owner(claim) for key, claim in given.items()}
    for claim in claims_from_templates(apps, pods):
        claims.setdefault(claim.key, claim)
    controller = VolumeController(objects)
    claims |= controller.bind([claim for claim in claims.values() if not claim.uid])
    changed = (claim for key, claim in claims.items() if claim is not given.get(key))
    return [*controller.changed.values(), *changed], pods


def provision(view: ClusterView, bind: Bind, node: Node) -> Iterator[Change]:
    """Binds a placed pod's claims, so that their other users may go wherever the volumes reach."""
    for reservation in bind.reservations:
        if isinstance(reservation, VolumeReservation):
            for claim, chosen, _, _ in reservation.choices:
                if (stored := view.claim(claim.key)) is None or stored.is_bound:
                    continue
                if volume := view.volume(chosen):
                    yield from map(Updated, _bound_together(volume, claim))
                elif storage_class := view.storage_class_of(claim):
                    reach = _reach_from(node, view.csi_node(node.name), claim, storage_class)
                    made = replace(_provisioned(claim, storage_class), reach=reach)
                    yield from map(Updated, _bound_together(made, claim))
                    yield from _space_changed(view, node.name, storage_class.name, -made.size)


def is_out_of_reach(view: ClusterView, bind: Bind, node: Node) -> bool:
    """Whether a volume that was made for a pod on another node is of no use to this one."""
    for reservation in bind.reservations:
        if isinstance(reservation, VolumeReservation):
            for choice in reservation.choices:
                claim = view.claim(choice.claim.key) if choice.node != bind.node else None
                volume = claim and view.volume(claim.demand.volume_name)
                if volume and not any(each.matches(node.labels) for each in volume.reach):
                    return True
    return False


def _space_changed(view: ClusterView, node: str, storage_class: str, by: int) -> Iterator[Updated]:
    """A driver publishes its free space again after each volume that it makes or deletes."""
    if found := view.storage_capacities(node, storage_class):
        old = max(found, key=lambda each: (each.size, each.name))
        total = max(0, old.total + by)
        size = total if old.size == old.total else min(old.size, total)
        if old.total or not old.size:  # Otherwise it gives only the largest volume's size.
            yield Updated(replace(old, size=size, total=total))


def is_shared(bind: Bind, shared: Container[ClaimKey]) -> bool:
    """Whether it is the first to use a claim that many nodes, or other new pods, may use."""
    return any(
        each.claim.key in shared or each.claim.demand.access.is_for_many_nodes
        for reservation in bind.reservations
        if isinstance(reservation, VolumeReservation)
        for each in reservation.choices
    )


def shared_claims(pods: Iterable[Pod]) -> set[ClaimKey]:
    uses = Counter(
        (pod.namespace, use.name)
        for pod in pods
        if pod.shape.volumes
        for use in pod.shape.volumes.claims
        if not use.is_ephemeral
    )
    return {ClaimKey(*key) for key, count in uses.items() if count > 1}


def delete_ephemeral(view: ClusterView, pod: Pod) -> Iterator[Deleted | Updated]:
    """The pod is gone, and the volumes that it owned go with it."""
    for use in pod.shape.volumes.claims if pod.shape.volumes else ():
        claim = use.is_ephemeral and view.claim(ClaimKey(pod.namespace, use.claim_name(pod.name)))
        if claim:
            yield Deleted(claim)
            if volume := view.volume(claim.demand.volume_name):
                yield Deleted(volume)
                yield from _space_changed(view, pod.node_name, volume.storage_class, volume.size)


def _reach_from(
    node: Node, csi_node: CsiNode | None, claim: Claim, storage_class: StorageClass
) -> Reach:
    """As far as the driver's topology keys, else the class's, else the node's zone."""
    driver = storage_class.provisioner
    keys = csi_node.topology_keys.get(driver) if csi_node else None
    if keys is None and claim.demand.access.is_for_many_nodes:
        return storage_class.reach
    if keys is None and _IS_LOCAL.search(driver):
        keys = (HOSTNAME,)
    keys = keys or tuple(rule.key for each in storage_class.reach for rule in each.requirements)
    known = (key for key in dict.fromkeys(keys or (ZONE,)) if key in node.labels)
    return (Selector.of(Requirement(key, "In", (node.labels[key],)) for key in known),)


def _provisioned(claim: Claim, storage_class: StorageClass) -> PersistentVolume:
    name, demand = f"provisioned for {'/'.join(claim.key)}", claim.demand
    reach, handle = storage_class.reach, handle_from(storage_class.provisioner, name)
    return PersistentVolume(
        name, storage_class.name, demand.size, demand.access, Labels(()), reach, handle
    )


def _bound_together(volume: PersistentVolume, claim: Claim) -> tuple[PersistentVolume, Claim]:
    return (
        replace(volume, claim=claim.key, claim_uid="", phase="Bound"),
        replace(claim, demand=replace(claim.demand, volume_name=volume.name), is_bound=True),
    )


def _with_offline_owner(claim: Claim) -> Claim:
    if not claim.owner_pod:
        return claim
    return replace(claim, owner_uid=f"{claim.key.namespace}/{claim.owner_pod}")


def claims_from_templates(apps: Iterable[App], pods: list[Pod]) -> Iterator[Claim]:
    sets = {key_of(app.metadata.scope, app.identity): app for app in apps if app.claim_templates}
    for pod in pods:
        if pod.shape.volumes is None or pod.created:
            continue
        for use in pod.shape.volumes.claims:
            if use.template is not None:
                key = ClaimKey(pod.namespace, use.claim_name(pod.name))
                yield Claim(key, use.template, owner_uid=pod.uid)
        if pod.owner and (app := sets.get(key_of(pod.namespace, pod.owner))):
            for name, demand in app.claim_templates.items():
                yield Claim(ClaimKey(pod.namespace, f"{name}-{pod.name}"), demand)


class VolumeController:
    """Stands for admission's default class, the PV controller and the provisioners."""

    def __init__(self, objects: Collection[Object]) -> None:
        self._classes = {each.name: each for each in objects if isinstance(each, StorageClass)}
        self._default = default_class(self._classes.values())
        self._volumes = {each.name: each for each in objects if isinstance(each, PersistentVolume)}
        self.changed: dict[str, PersistentVolume] = {}
        self._naming: dict[ClaimKey | None, list[PersistentVolume]] = {}
        for volume in list(self._volumes.values()):
            if not volume.phase:
                self._store(replace(volume, phase="Available"))
            self._naming.setdefault(volume.claim, []).append(self._volumes[volume.name])
        self._volume_indexes: dict[str, VolumeIndex] = {}

    def bind(self, claims: list[Claim]) -> dict[ClaimKey, Claim]:
        # Claims that name their volume go first, so that no other claim takes it.
        ordered = sorted(map(self.defaulted, claims), key=lambda c: not c.demand.volume_name)
        return {claim.key: self._bound(claim) for claim in ordered}

    def defaulted(self, claim: Claim) -> Claim:
        if claim.demand.storage_class is not None or self._default is None:
            return claim
        return replace(claim, demand=replace(claim.demand, storage_class=self._default.name))

    def _bound(self, claim: Claim) -> Claim:
        volume = self._named(claim) if claim.demand.volume_name else self._found(claim)
        if volume is None:
            return claim
        volume, claim = _bound_together(volume, claim)
        self._store(volume)
        return claim

    def _named(self, claim: Claim) -> PersistentVolume | None:
        volume = self._volumes.get(claim.demand.volume_name)
        if volume is None or volume.claim == claim.key:
            return volume
        is_alike = volume.storage_class == (claim.demand.storage_class or "")
        is_allowed = claim.is_bound or (is_alike and _suits(volume, claim))
        return volume if volume.claim is None and is_allowed else None

    def _found(self, claim: Claim) -> PersistentVolume | None:
        demand = claim.demand
        for volume in self._naming.get(claim.key, ()):
            if volume.is_for(claim) and _suits(volume, claim):
                return volume
        storage_class = self._classes.get(demand.storage_class or "")
        if storage_class is not None and storage_class.waits_for_pod:
            return None
        volume_index = self._volume_index(demand.storage_class or "")
        if (candidates := volume_index.candidates(demand)).any():
            volume_index.free[rank := int(candidates.argmax())] = False
            return volume_index.volumes[rank]
        if storage_class is None or not storage_class.provisions:
            return None
        return _provisioned(claim, storage_class)

    def _volume_index(self, storage_class: str) -> VolumeIndex:
        """The PV controller prefers the fewest access modes, and then the smallest size."""
        if storage_class not in self._volume_indexes:
            free = [
                v for v in self._volumes.values() if v.is_free and v.storage_class == storage_class
            ]
            free.sort(key=lambda each: (len(each.access.modes), each.size, each.name))
            self._volume_indexes[storage_class] = VolumeIndex(free)
        return self._volume_indexes[storage_class]

    def _store(self, volume: PersistentVolume) -> None:
        self._volumes[volume.name] = self.changed[volume.name] = volume


def _suits(volume: PersistentVolume, claim: Claim) -> bool:
    return volume.can_hold(claim.demand) and volume.access.serves(claim.demand.access)
