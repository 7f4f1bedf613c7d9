from typing import TypeAlias

import numpy as np

from berth.api.csi import ATTACHMENT, CSI_NODE
from berth.api.disks import Handle
from berth.api.pod import Pod
from berth.api.storage import CLAIM, CLASS, VOLUME
from berth.pods.change import Change
from berth.pods.plugin import Depends, Plugin, Reason, Rejections
from berth.pods.plugins.volumes.storage import not_found
from berth.pods.plugins.volumes.usage import Usage
from berth.pods.state import ClusterState
from berth.pods.views import Mask, Nodes, Values, is_uniform

_TOO_MANY = Reason("node(s) exceed max volume count", eviction_helps=True)

# The pod's volumes, or why they cannot be counted.
_Need: TypeAlias = frozenset[Handle] | Reason


class NodeVolumeLimits(Plugin):
    """Keeps each CSI driver's volumes on a node within the count that its CSINode gives."""

    points = ("preFilter", "filter")
    reads = (CLAIM, VOLUME, CLASS, CSI_NODE, ATTACHMENT)
    depends = Depends.CLUSTER
    retry_on = frozenset({Change.POD_LEFT, Change.STORAGE})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._usage = state.tracker(Usage)

    def pre_filter(self, pod: Pod) -> _Need | None:
        if (volumes := pod.shape.volumes) is None:
            return None
        handles = set(volumes.handles)
        for _, name, claim in self._usage.storage.claims_of(pod):
            if claim is None:  # Users see this only if the plugins that refuse the pod are off.
                return Reason(f"looking up PVC {pod.namespace}/{name}: {not_found(CLAIM, name)}")
            if handle := self._usage.handle_of(claim):
                handles.add(handle)
        return frozenset(handles) or None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        if isinstance(need, Reason):
            return [(True, need)]
        over: Values = False
        for driver in _drivers(need):
            over = over | self._over_limit(need, driver)
        return [(over, _TOO_MANY)]

    def minds(self, other: Pod) -> bool:
        return other.shape.volumes is not None

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        if isinstance(need, Reason):
            return ""
        parts = []
        for driver in _drivers(need):
            if (over := rejected & self._over_limit(need, driver)).any():
                limits, used = self._usage.storage.limits(driver), self._usage.attached(driver)
                limits, used = limits[over], used[over]
                row = np.lexsort((limits, used - limits))[0]
                count = sum(each.driver == driver for each in need)
                parts.append(
                    f"needs {count} of {driver}; at best {used[row]} of {limits[row]} are in use"
                )
        return "; ".join(parts)

    def _over_limit(self, handles: frozenset[Handle], driver: str) -> Values:
        limits = self._usage.storage.limits(driver)
        added = sum(self._is_new(each) for each in handles if each.driver == driver)
        # A pod that adds no volume passes even on a node that is above its limit.
        over = (limits >= 0) & (self._usage.attached(driver) + added > limits)
        return over if is_uniform(added) else over & (added > 0)

    def _is_new(self, handle: Handle) -> Values:
        """Where the volume would take one more attachment."""
        is_new = self._usage.storage.has_migrated(handle.plugin) if handle.plugin else True
        if rows := self._usage.by_pods.rows(handle):
            is_new = self.state.nodes.alive & is_new
            is_new[np.fromiter(rows, np.intp, len(rows))] = False
        return is_new


def _drivers(handles: frozenset[Handle]) -> list[str]:
    return sorted({each.driver for each in handles})
