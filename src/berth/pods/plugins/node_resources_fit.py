"""The NodeResourcesFit plugin, as kube-scheduler's `plugins/noderesources`."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from berth.api.codec.quantity import format_amount
from berth.api.core.pod import Pod
from berth.api.core.requests import NON_ZERO, PODS, STANDARD, is_extended, is_scalar
from berth.config.scheduler.plugin_args import FitArgs
from berth.pods.cache.pod_delta import DeltaRows
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Integers, Mask, Nodes, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import (
    DeltaFilter,
    Depends,
    Plugin,
    Reason,
    Rejections,
    Sees,
    Shortage,
)
from berth.pods.plugins.devices.device_counts import DeviceCounts, WithDevices
from berth.pods.plugins.devices.extended import may_be_served

# The last says whether devices serve the resource on the nodes that have none of it.
Needs = tuple[tuple[str, int, Reason, bool], ...]
# The resource, the column of what is requested of it, the pod's amount, and its weight.
Shares = tuple[tuple[str, str, int, int], ...]

_POD_SLOT = (PODS, 1, Reason("Too many pods", eviction_helps=True, subject=PODS), False)


@lru_cache(maxsize=256)
def _insufficient(resource: str) -> Reason:
    return Reason(f"Insufficient {resource}", eviction_helps=True, subject=resource)


class NodeResourcesFit(Plugin):
    """Keeps nodes from being overcommitted, and scores them by how full they would be."""

    args: FitArgs
    points = ("preFilter", "filter", "preScore", "score")
    depends = Depends.ROW
    sees = Sees.REQUESTS
    retry_on = frozenset({ClusterEvent.NODE_ALLOCATABLE, ClusterEvent.POD_LEFT})
    gives_every_reason = True

    def __init__(self, args: FitArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        self._curve = (
            shape_curve(args.shape) if args.strategy == "RequestedToCapacityRatio" else None
        )
        self._spreads = args.strategy == "LeastAllocated"
        self._extended = [name for name, _ in args.weights if may_be_served(name)]
        self._counts_devices = bool(self._extended) and self.features.dra_extended_resource
        if self._counts_devices:
            self.sees = Sees.WHOLE_POD  # Each new plan brings the counts up to date.

    def pre_filter(self, pod: Pod) -> Needs:
        needs = [_POD_SLOT]
        served = self.state.device_resources if "DynamicResources" in self.profile_filters else ()
        for name, amount in pod.shape.requests.plain:
            if not (is_extended(name) and self._ignores(name)):
                needs.append((name, amount, _insufficient(name), name in served))
        return tuple(needs)

    def _ignores(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        return resource in self.args.ignored_resources or group in self.args.ignored_groups

    def filter(self, need: Needs, nodes: Nodes) -> Rejections:
        rejections = []
        for name, amount, reason, is_served in need:
            is_short = nodes.lacks(name, amount)
            rejections.append((is_short & nodes.offers(name) if is_served else is_short, reason))
        return rejections

    def delta_filter(self, need: Needs, rows: Indexes) -> DeltaFilter:
        view = DeltaRows(self.state.nodes, rows)
        return lambda delta: self.filter(need, view.under(delta))

    def beyond_eviction(self, need: Needs) -> Values:
        return self.state.nodes.memo((NodeResourcesFit, need), lambda: self._too_small(need))

    def _too_small(self, need: Needs) -> Values:
        too_small = False
        for name, amount, _, is_served in need[1:]:
            size = self.state.nodes.allocatable[name]
            too_small = too_small | ((size < amount) & (size > 0) if is_served else size < amount)
        return too_small

    def shortage(self, need: Needs, reason: Reason) -> Shortage:
        return next(Shortage(name, amount) for name, amount, each, _ in need if each == reason)

    def describe(self, need: Needs, reason: Reason, rejected: Mask) -> str:
        name, amount = self.shortage(need, reason)
        nodes = self.state.nodes
        sizes = nodes.allocatable[name][rejected]
        largest = int(sizes.max())
        if name == PODS:
            taken = f"every pod slot is taken; the largest has {largest}"
            return taken if largest else "they give no status.allocatable.pods"
        needed = format_amount(name, amount)
        if not largest:
            return f"needs {needed} {name}, they have none"
        freest = max(0, int((sizes - nodes.requested[name][rejected]).max()))
        has = f"has {format_amount(name, freest)}"
        if has == f"has {needed}":  # Rounding hides the gap.
            has = f"is {format_amount(name, amount - freest)} short"
        elif largest < amount and largest != freest:
            has += f" (the largest has {format_amount(name, largest)} in all)"
        return f"needs {needed} {name}, the freest {has}"

    def pre_score(self, pod: Pod) -> Shares:
        amounts = dict(pod.shape.requests.scored)
        if self._counts_devices:
            self.state.tracker(DeviceCounts).update(amounts.keys() & self._extended)
        shares = []
        for name, weight in self.args.weights:
            if name in STANDARD or (name in amounts and is_scalar(name)):
                shares.append((name, NON_ZERO.get(name, name), amounts.get(name, 0), weight))
        return tuple(shares)

    def score(self, need: Shares, nodes: Nodes) -> Values:
        if self._extended and self.state.device_resources:
            nodes = WithDevices(nodes, self.state)
        total: Values = None
        weights: Values = 0
        for name, column, amount, weight in need:
            left = nodes.left(name, column, amount)
            part = left if self._spreads else nodes.allocatable[name] - left
            score = nodes.percent(name, part)
            counts = nodes.offers(name)
            if self._curve is not None:
                score = self._curve[score] * counts
                counts = score > 0
            if weight != 1:
                score = score * weight
            total = score if total is None else total + score
            weights = weights + weight * counts
        if total is None:
            return 0
        weights = weights + (weights == 0)
        # Only the ratio strategy rounds its mean to the nearest.
        return total // weights if self._curve is None else (2 * total + weights) // (2 * weights)


def shape_curve(shape: tuple[tuple[int, int], ...]) -> Integers:
    """The score for each whole percent of utilisation."""
    points = [(utilization, score * 10) for utilization, score in shape]
    curve = [points[0][1] if percent <= points[0][0] else points[-1][1] for percent in range(101)]
    for (left, low), (right, high) in pairwise(points):
        for percent in range(left + 1, right + 1):
            # int() cuts toward zero, as Go's division does on a falling stretch.
            curve[percent] = low + int((high - low) * (percent - left) / (right - left))
    return np.array(curve, dtype=np.int64)
