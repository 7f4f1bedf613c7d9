from berth.api.pod import Pod
from berth.api.taints import UNSCHEDULABLE
from berth.pods.change import Change
from berth.pods.plugin import Depends, Plugin, Reason, Rejections
from berth.pods.views import Mask, Nodes

_CORDONED = Reason("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes."""

    points = ("filter",)
    depends = Depends.NODES
    reads_whole_pod = False
    retry_on = frozenset({Change.NODE_TAINTS})

    def pre_filter(self, pod: Pod) -> bool | None:
        return None if UNSCHEDULABLE.tolerated_by(pod.shape.tolerations) else True

    def filter(self, need: bool, nodes: Nodes) -> Rejections:
        return [(self.state.nodes.cordoned, _CORDONED)]

    def describe(self, need: bool, reason: Reason, rejected: Mask) -> str:
        return "cordoned"
