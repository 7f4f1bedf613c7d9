"""The NodeVolumeLimits plugin, as kube-scheduler's `plugins/nodevolumelimits`."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from berth.api.codec.kind import Kind
from berth.api.core.disks import Handle
from berth.api.core.pod import Pod
from berth.api.storage.csi import ATTACHMENT, CSI_DRIVER, CSI_NODE
from berth.api.storage.volumes import CLAIM, CLASS, VOLUME
from berth.pods.cache.listers import Listers
from berth.pods.cache.pod_delta import PodDelta, Weight
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Mask, Nodes, Values, gather, highest, is_uniform
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import DeltaFilter, Depends, Plugin, Reason, Rejections, Sees
from berth.pods.plugins.volumes.storage import not_found
from berth.pods.plugins.volumes.usage import VolumeUsage

_TOO_MANY = Reason("node(s) exceed max volume count", eviction_helps=True)

# The pod's volumes, or why they cannot be counted.
_Need: TypeAlias = frozenset[Handle] | Reason


class _Volumes(Weight, frozen=True):
    """The most attachments that a pod can take."""

    def of(self, pod: Pod, listers: Listers) -> int:
        volumes = pod.shape.volumes
        return len(volumes.claims) + len(volumes.handles) if volumes else 0


_VOLUMES = _Volumes()


class NodeVolumeLimits(Plugin):
    """Keeps each CSI driver's volumes on a node within the count that its CSINode gives."""

    points = ("preFilter", "filter")
    reads: tuple[Kind, ...] = (CLAIM, VOLUME, CLASS, CSI_NODE, ATTACHMENT, CSI_DRIVER)
    depends = Depends.CLUSTER
    sees = Sees.CLAIMS
    retry_on = frozenset({ClusterEvent.POD_LEFT, ClusterEvent.STORAGE})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._usage = state.tracker(VolumeUsage)
        if not self.features.volume_limit_scaling:
            self.reads = tuple(kind for kind in self.reads if kind is not CSI_DRIVER)

    def pre_filter(self, pod: Pod) -> _Need | None:
        if pod.shape.volumes is None:
            return None
        for _, name, claim in self._usage.storage.claims_of(pod):
            if claim is None:  # Users see this only if the plugins that refuse the pod are off.
                return Reason(f"looking up PVC {pod.namespace}/{name}: {not_found(CLAIM, name)}")
        return frozenset(self._usage.handles_of(pod)) or None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        if isinstance(need, Reason):
            return [(True, need)]
        over: Values = False
        for driver in _drivers(need):
            over = over | self._over_limit(need, driver)
        return [*self._missing_drivers(need), (over, _TOO_MANY)]

    def delta_filter(self, need: _Need, rows: Indexes) -> DeltaFilter:
        """An eviction can also hurt: a volume that the victim had attached is then a new one."""
        if isinstance(need, Reason):
            return lambda _: [(True, need)]
        judges = [self._shifted(need, driver, rows) for driver in _drivers(need)]
        missing = [(gather(mask, rows), reason) for mask, reason in self._missing_drivers(need)]
        return lambda delta: [
            *missing,
            (np.logical_or.reduce([each(delta) for each in judges]), _TOO_MANY),
        ]

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        if isinstance(need, Reason) or reason != _TOO_MANY:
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

    def _missing_drivers(self, handles: frozenset[Handle]) -> Rejections:
        if not self.features.volume_limit_scaling:
            return ()
        storage, found = self._usage.storage, []
        for name, plugin in sorted({(each.driver, each.plugin) for each in handles}):
            driver = storage.drivers.get(name)
            if driver and (driver.must_be_installed or not self.features.csi_drivers_opt_in):
                reason = Reason(f"{name} CSI driver is not installed on the node", True)
                applies = storage.has_migrated(plugin) if plugin else True
                found.append((storage.lacks(name) & applies, reason))
        return found

    def _over_limit(self, handles: frozenset[Handle], driver: str) -> Values:
        limits = self._usage.storage.limits(driver)
        if highest(limits) < 0:
            return False
        added = sum(self._is_new(each) for each in handles if each.driver == driver)
        # A pod that adds no volume passes even on a node that is above its limit.
        over = (limits >= 0) & (self._usage.attached(driver) + added > limits)
        return over if is_uniform(added) else over & (added > 0)

    def _shifted(
        self, handles: frozenset[Handle], driver: str, rows: Indexes
    ) -> Callable[[PodDelta], Mask]:
        own = [each for each in handles if each.driver == driver]
        limits = self._usage.storage.limits(driver)[rows]
        room = limits - self._usage.attached(driver)[rows]
        unchanged = np.broadcast_to(gather(self._over_limit(handles, driver), rows), len(rows))

        def judge(delta: PodDelta) -> Mask:
            # Distinct volumes do not add up, so the nodes near their limit are counted one by one.
            arriving, over = delta.added(_VOLUMES), unchanged.copy()
            is_tight = (limits >= 0) & (len(own) + arriving > room)
            for at in (is_tight & (arriving + delta.removed(_VOLUMES) > 0)).nonzero()[0].tolist():
                new, growth = self._recount(own, rows[at], *delta.moved(at))
                over[at] = new > 0 and new + growth > room[at]
            return over

        return judge

    def _recount(
        self, own: list[Handle], row: int, added: Sequence[Pod], removed: Sequence[Pod]
    ) -> tuple[int, int]:
        """With pods moved: how many of `own` are new, and how the driver's count has grown."""
        usage = self._usage
        changes = Counter(handle for pod in added for handle in usage.handles_of(pod))
        changes.subtract(handle for pod in removed for handle in usage.handles_of(pod))

        def counts(handle: Handle) -> bool:
            applies = not handle.plugin or usage.storage.has_migrated(handle.plugin)[row]
            return bool(applies) and handle.driver == own[0].driver

        new = growth = 0
        for handle in filter(counts, own):
            new += usage.by_pods.rows(handle).get(row, 0) + changes[handle] == 0
        for handle in filter(counts, changes):
            uses = usage.by_anything.rows(handle).get(row, 0)
            growth += (uses + changes[handle] > 0) - (uses > 0)
        return new, growth

    def _is_new(self, handle: Handle) -> Values:
        """Where the volume would take one more attachment."""
        is_new = self._usage.storage.has_migrated(handle.plugin) if handle.plugin else True
        if rows := self._usage.by_pods.rows(handle):
            is_new = self.state.nodes.alive & is_new
            is_new[np.fromiter(rows, np.intp, len(rows))] = False
        return is_new


def _drivers(handles: frozenset[Handle]) -> list[str]:
    return sorted({each.driver for each in handles})
