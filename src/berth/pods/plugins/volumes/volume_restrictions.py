"""The VolumeRestrictions plugin, as kube-scheduler's `plugins/volumerestrictions`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from berth.api.core.claim_spec import ONE_POD
from berth.api.core.pod import Pod
from berth.api.core.pod_volumes import Mount
from berth.api.storage.volumes import CLAIM, ClaimKey
from berth.pods.cache.listers import Listers
from berth.pods.cache.pod_delta import Weight
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Integers, Mask, Nodes
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import (
    DeltaFilter,
    Depends,
    Plugin,
    Reason,
    Refusal,
    Rejections,
    Sees,
)
from berth.pods.plugins.volumes.storage import not_found
from berth.pods.plugins.volumes.usage import VolumeUsage

_DISK_TAKEN = Reason("node(s) had no available disk", eviction_helps=True)
_CLAIM_TAKEN = Reason(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod",
    eviction_helps=True,
)


class _Need(NamedTuple):
    mounts: tuple[Mount, ...]
    sole_claims: tuple[ClaimKey, ...]


class _Uses(Weight, frozen=True):
    """How many of these mounts and claims a pod has."""

    mounts: frozenset[Mount] = frozenset()
    claims: frozenset[ClaimKey] = frozenset()

    def of(self, pod: Pod, listers: Listers) -> int:
        if (volumes := pod.shape.volumes) is None:
            return 0
        named = ((pod.namespace, use.name) for use in volumes.claims if not use.is_ephemeral)
        return sum(map(self.mounts.__contains__, volumes.mounts)) + len(self.claims & set(named))


class VolumeRestrictions(Plugin):
    """Keeps two pods from a disk on one node, and from a ReadWriteOncePod claim anywhere."""

    points = ("preFilter", "filter")
    reads = (CLAIM,)
    depends = Depends.CLUSTER
    sees = Sees.CLAIMS
    retry_on = frozenset({ClusterEvent.POD_LEFT, ClusterEvent.NODE_REMOVED, ClusterEvent.STORAGE})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._usage = state.tracker(VolumeUsage)

    def pre_filter(self, pod: Pod) -> _Need | Refusal | None:
        if (volumes := pod.shape.volumes) is None:
            return None
        sole = []
        for use, name, claim in self._usage.storage.claims_of(pod):
            if use.is_ephemeral:
                continue
            if claim is None:
                return Refusal(not_found(CLAIM, name), names=(name,))
            if ONE_POD in claim.demand.access.modes:
                sole.append(claim.key)
        return _Need(volumes.mounts, tuple(sole)) if volumes.mounts or sole else None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        clashes, users = self._clashes(_rivals(need.mounts)), self._users(need.sole_claims)
        return [(clashes > 0, _DISK_TAKEN), (users > 0, _CLAIM_TAKEN)]

    def delta_filter(self, need: _Need, rows: Indexes) -> DeltaFilter:
        disks, claims = (
            _Uses(mounts=_rivals(need.mounts)),
            _Uses(claims=frozenset(need.sole_claims)),
        )
        clashes, users = self._clashes(disks.mounts)[rows], self._users(need.sole_claims)
        return lambda delta: [
            (clashes + delta.net(disks) > 0, _DISK_TAKEN),
            (users + delta.net(claims) > 0, _CLAIM_TAKEN),
        ]

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        if reason == _DISK_TAKEN:
            disks = (
                each.disk for each in need.mounts if self._clashes(_rivals([each]))[rejected].any()
            )
            return f"another pod there has {', '.join(dict.fromkeys(disks))}"
        return "; ".join(
            f"claim {key.name} is in use on {self.state.nodes.row(row).node.name}"
            for key in need.sole_claims
            for row in self._usage.named_claims.rows(key)
        )

    def _clashes(self, rivals: Iterable[Mount]) -> Integers:
        counts = np.zeros(len(self.state.nodes.rows), dtype=np.int64)
        for mount in rivals:
            rows = self._usage.mounts.rows(mount)
            counts[list(rows)] += np.fromiter(rows.values(), np.int64, len(rows))
        return counts

    def _users(self, claims: Iterable[ClaimKey]) -> int:
        return sum(sum(self._usage.named_claims.rows(key).values()) for key in claims)


def _rivals(mounts: Iterable[Mount]) -> frozenset[Mount]:
    """The mounts that rule one of these out."""
    return frozenset(
        Mount(mount.disk, read_only)
        for mount in mounts
        for read_only in ((False,) if mount.read_only else (False, True))
    )
