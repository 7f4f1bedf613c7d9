"""The NodeUnschedulable plugin, as kube-scheduler's `plugins/nodeunschedulable`."""

from berth.api.core.pod import Pod
from berth.api.core.taints import UNSCHEDULABLE
from berth.pods.cache.views import Mask, Nodes
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import Depends, Plugin, Reason, Rejections, Sees

_CORDONED = Reason("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes."""

    points = ("filter",)
    depends = Depends.NODES
    sees = Sees.NODE_RULES
    retry_on = frozenset({ClusterEvent.NODE_TAINTS})

    def pre_filter(self, pod: Pod) -> bool | None:
        return None if UNSCHEDULABLE.tolerated_by(pod.shape.tolerations) else True

    def filter(self, need: bool, nodes: Nodes) -> Rejections:
        return [(self.state.nodes.cordoned, _CORDONED)]

    def describe(self, need: bool, reason: Reason, rejected: Mask) -> str:
        return "cordoned"
