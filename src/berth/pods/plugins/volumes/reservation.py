"""The volumes set aside for a pod, and how far the controllers have got with binding them."""

from collections.abc import Callable, Mapping

from berth.api.storage.volumes import CLAIM, VOLUME, Claim, PersistentVolume
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import Reservation
from berth.pods.plugins.volumes.storage import Choice, Storage, not_found


class BindingFailed(Exception):
    """The claims will not be bound as they were reserved."""


class VolumeReservation(Reservation):
    """The volumes that are set aside for a pod until its claims are bound."""

    def __init__(
        self, storage: Storage, volumes: Mapping[Claim, str], node: str, timeout: float
    ) -> None:
        self._storage, self._node, self.timeout = storage, node, timeout
        self.on_change: Callable[[], None] = lambda: None
        # A pod that shares a claim with one on another node waits for that pod's volume.
        self.choices = [
            Choice(claim, volume, storage.selected_node(claim) or node, lambda: self.on_change())
            for claim, volume in volumes.items()
        ]
        for choice in self.choices:
            storage.hold(choice)

    def release(self) -> ClusterEvent | None:
        claims = self._storage.claims
        for choice in self.choices:
            self._storage.release(choice)
        are_bound = all(
            (claim := claims.get(each.claim.key))
            and claim.is_bound
            and each.volume in ("", claim.demand.volume_name)
            for each in self.choices
        )
        return None if are_bound else ClusterEvent.STORAGE

    def target(self, choice: Choice) -> Claim | PersistentVolume:
        """The newest copy of the object that the choice is written to."""
        return self._volume(choice.volume) if choice.volume else self._claim(choice)

    def is_bound(self, choice: Choice, written_version: str) -> bool:
        """Raises BindingFailed if it never will be."""
        claim, target = self._claim(choice), self.target(choice)
        # Until the watch shows the write, its absence does not mean that it was undone.
        if int(target.version) < int(written_version):
            return False
        name = claim.key.name
        if isinstance(target, Claim):
            if claim.selected_node != choice.node:
                raise BindingFailed(f'provisioning failed for PVC "{name}"')
        elif not (target.is_for(claim) and target.claim_uid):
            raise BindingFailed(f'ClaimRef got reset for pv "{target.name}"')
        elif claim.demand.volume_name not in ("", target.name):
            raise BindingFailed(f'PVC "{name}" got bound to pv "{claim.demand.volume_name}"')
        volume = self._storage.volumes.get(choice.volume or claim.demand.volume_name)
        if volume is not None:
            self._check_reach(volume)
        return volume is not None and claim.is_bound

    def _claim(self, choice: Choice) -> Claim:
        claim = self._storage.claims.get(choice.claim.key)
        if claim is None or claim.uid != choice.claim.uid:
            raise BindingFailed(not_found(CLAIM, choice.claim.key.name))
        return claim

    def _volume(self, name: str) -> PersistentVolume:
        if name not in self._storage.volumes:
            raise BindingFailed(not_found(VOLUME, name))
        return self._storage.volumes[name]

    def _check_reach(self, volume: PersistentVolume) -> None:
        labels = self._storage.state.nodes.by_name[self._node].node.labels
        csi_node = self._storage.csi_nodes.get(self._node)
        has_migrated = csi_node is not None and volume.plugin in csi_node.migrated
        reach = volume.migrated_reach if has_migrated else volume.reach
        if not any(selector.matches(labels) for selector in reach):
            raise BindingFailed(
                f'pv "{volume.name}" node affinity doesn\'t match node "{self._node}":'
                " no matching NodeSelectorTerms"
            )
