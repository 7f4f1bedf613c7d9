"""The TaintToleration plugin, as kube-scheduler's `plugins/tainttoleration`."""

import numpy as np

from berth.api.core.pod import Pod
from berth.api.core.taints import BLOCKING, Toleration, untolerated
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Feasible, Mask, Nodes, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import (
    MAX_SCORE,
    Depends,
    Plugin,
    Reason,
    Rejections,
    Sees,
    share_of_highest,
)

Tolerations = tuple[Toleration, ...]

_TAINTED = Reason("node(s) had untolerated taint(s)")


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate."""

    points = ("filter", "preScore", "score")
    depends = Depends.NODES
    sees = Sees.NODE_RULES
    retry_on = frozenset({ClusterEvent.NODE_TAINTS})
    is_relative = True

    def pre_filter(self, pod: Pod) -> Tolerations:
        return pod.shape.tolerations

    def filter(self, need: Tolerations, nodes: Nodes) -> Rejections:
        return [(count_untolerated(self.state.nodes, need, BLOCKING) > 0, _TAINTED)]

    def describe(self, need: Tolerations, reason: Reason, rejected: Mask) -> str:
        column = self.state.nodes.taints
        sets = list(column.numbers)
        found = (sets[number] for number in np.unique(column.ids[rejected]))
        taints = sorted(
            {str(taint) for each in found for taint in untolerated(each, need, BLOCKING)}
        )
        more = f" and {len(taints) - 3} more" if len(taints) > 3 else ""
        return f"does not tolerate {', '.join(taints[:3])}{more}"

    def pre_score(self, pod: Pod) -> Tolerations:
        return pod.shape.tolerations

    def normalize_score(self, need: Tolerations, feasible: Feasible) -> Values:
        nodes = self.state.nodes
        counts = nodes.memo(
            (TaintToleration, need),
            lambda: nodes.simplified(count_untolerated(nodes, need, ("PreferNoSchedule",))),
        )
        return MAX_SCORE - share_of_highest(counts, feasible)


def count_untolerated(nodes: NodeTable, need: Tolerations, effects: tuple[str, ...]) -> Values:
    nodes.budget.spent += len(need) * len(nodes.taints.numbers) / 4
    return nodes.taints.map(lambda taints: len(untolerated(taints, need, effects)))
