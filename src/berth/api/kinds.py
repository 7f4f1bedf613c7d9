"""Kubernetes' basic kinds."""

from functools import partial
from typing import TypeAlias

from berth.api.codec.kind import Auxiliary, Kind
from berth.api.controllers import parse_controller
from berth.api.core import policies
from berth.api.core.groupings import Namespace, PodSelection, parse_label_selection, parse_namespace
from berth.api.core.keep_off import ON_NODES, ON_PODS
from berth.api.core.membership import VOLCANO_ANNOTATION, VOLCANO_TASK
from berth.api.core.node import DEFAULT_METRICS, HOT_VALUE, Node, parse_node
from berth.api.core.pod import DELETION_COST, INDEX_FAILURES, Pod, parse_pod
from berth.api.core.salvage import salvage_pod

Object: TypeAlias = Pod | Node | Namespace | PodSelection | Auxiliary


def _controller(name: str) -> Kind:
    return Kind("apps/v1", name, partial(parse_controller, name))


def _label_selection(name: str) -> Kind:
    return Kind("v1", name, partial(parse_label_selection, name))


NODE = Kind(
    "v1", "Node", parse_node, namespaced=False, annotations=(*DEFAULT_METRICS, HOT_VALUE, *ON_NODES)
)
NAMESPACE = Kind("v1", "Namespace", parse_namespace, namespaced=False)
POD = Kind(
    "v1",
    "Pod",
    parse_pod,
    field_selector="status.phase!=Succeeded,status.phase!=Failed",
    salvage=salvage_pod,
    annotations=(VOLCANO_ANNOTATION, VOLCANO_TASK, *ON_PODS, DELETION_COST, INDEX_FAILURES),
)
SERVICE = _label_selection("Service")
REPLICATION_CONTROLLER = _label_selection("ReplicationController")
REPLICA_SET = _controller("ReplicaSet")
STATEFUL_SET = _controller("StatefulSet")
DEPLOYMENT = _controller("Deployment")
DAEMON_SET = _controller("DaemonSet")
# Those whose pods default topology spread keeps apart.
CONTROLLERS = REPLICATION_CONTROLLER, REPLICA_SET, STATEFUL_SET
POLICIES = (
    Kind("scheduling.k8s.io/v1", "PriorityClass", policies.parse_priority_class, namespaced=False),
    Kind("node.k8s.io/v1", "RuntimeClass", policies.parse_runtime_class, namespaced=False),
    Kind("v1", "LimitRange", policies.parse_limit_range),
)
