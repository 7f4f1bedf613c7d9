"""The NodeDeclaredFeatures plugin, as kube-scheduler's `plugins/nodedeclaredfeatures`."""

from berth.api.core.pod import Pod
from berth.api.core.shape import USER_NAMESPACES_ON_HOST_NETWORK
from berth.pods.cache.views import Mask, Nodes
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import Depends, Plugin, Reason, Rejections, Sees

_LACKING = Reason("node(s) didn't match Pod's required features")
_NAMING = "node declared features check failed - unsatisfied requirements: "


class NodeDeclaredFeatures(Plugin):
    """Keeps a pod off nodes whose kubelet does not declare a feature that it needs."""

    points = ("preFilter", "filter")
    depends = Depends.NODES
    sees = Sees.NODE_RULES
    retry_on = frozenset({ClusterEvent.NODE_FEATURES})

    def pre_filter(self, pod: Pod) -> frozenset[str] | None:
        if not self.features.node_declared_features:
            return None
        needed = frozenset(pod.shape.node_features)
        if not self.features.declares_user_namespaces:
            needed -= {USER_NAMESPACES_ON_HOST_NETWORK}
        return needed or None

    def filter(self, need: frozenset[str], nodes: Nodes) -> Rejections:
        reason = _LACKING
        if not self.features.shortens_declared_features_reason:  # Then a pod can need only one.
            reason = Reason(_NAMING + ", ".join(sorted(need)))
        return [(self._lacking(need), reason)]

    def describe(self, need: frozenset[str], reason: Reason, rejected: Mask) -> str:
        names = (name for name in sorted(need) if self._lacking(frozenset({name}))[rejected].any())
        return f"needs {', '.join(names)} in status.declaredFeatures"

    def _lacking(self, need: frozenset[str]) -> Mask:
        return self.state.nodes.column(lambda row: not need <= row.node.declared_features) > 0
