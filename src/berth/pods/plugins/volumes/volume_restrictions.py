from typing import NamedTuple

import numpy as np

from berth.api.claim_spec import ONE_POD
from berth.api.pod import Pod
from berth.api.pod_volumes import Mount
from berth.api.storage import CLAIM, ClaimKey
from berth.pods.change import Change
from berth.pods.plugin import Depends, Plugin, Reason, Refusal, Rejections
from berth.pods.plugins.volumes.storage import not_found
from berth.pods.plugins.volumes.usage import Usage
from berth.pods.state import ClusterState
from berth.pods.views import Mask, Nodes

_DISK_TAKEN = Reason("node(s) had no available disk", eviction_helps=True)
_CLAIM_TAKEN = Reason(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod",
    eviction_helps=True,
)


class _Need(NamedTuple):
    mounts: tuple[Mount, ...]
    sole_claims: tuple[ClaimKey, ...]


class VolumeRestrictions(Plugin):
    """Keeps two pods from a disk on one node, and from a ReadWriteOncePod claim anywhere."""

    points = ("preFilter", "filter")
    reads = (CLAIM,)
    depends = Depends.CLUSTER
    retry_on = frozenset({Change.POD_LEFT, Change.NODE_REMOVED, Change.STORAGE})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._usage = state.tracker(Usage)

    def pre_filter(self, pod: Pod) -> _Need | Refusal | None:
        if (volumes := pod.shape.volumes) is None:
            return None
        sole = []
        for use, name, claim in self._usage.storage.claims_of(pod):
            if use.is_ephemeral:
                continue
            if claim is None:
                return Refusal(not_found(CLAIM, name))
            if ONE_POD in claim.demand.access.modes:
                sole.append(claim.key)
        return _Need(volumes.mounts, tuple(sole)) if volumes.mounts or sole else None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        clashes = np.zeros_like(self.state.nodes.alive)
        for mount in need.mounts:
            clashes[self._rivals(mount)] = True
        is_taken = any(self._usage.named_claims.rows(key) for key in need.sole_claims)
        return [(clashes, _DISK_TAKEN), (is_taken, _CLAIM_TAKEN)]

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        if reason == _DISK_TAKEN:
            disks = (each.disk for each in need.mounts if rejected[self._rivals(each)].any())
            return f"another pod there has {', '.join(dict.fromkeys(disks))}"
        return "; ".join(
            f"claim {key.name} is in use on {self.state.nodes.row(row).node.name}"
            for key in need.sole_claims
            for row in self._usage.named_claims.rows(key)
        )

    def _rivals(self, mount: Mount) -> list[int]:
        """The rows where the disk is mounted in a way that rules this mount out."""
        rows = self._usage.mounts.rows
        readers = () if mount.read_only else rows(Mount(mount.disk, read_only=True))
        return [*rows(Mount(mount.disk, read_only=False)), *readers]
