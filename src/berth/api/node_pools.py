"""What cluster-autoscaler and Karpenter publish about the pools of nodes that they can grow."""

import io

from msgspec import Struct, field

from berth.api.codec.kind import Kind
from berth.api.codec.quantity import Quantity, parse_quantities, to_amount
from berth.api.codec.wire import Json, Metadata, Wire, convert, decode
from berth.api.codec.yaml_reader import YamlError, YamlReader
from berth.api.core.selectors import Expression, NodeSelectorTerm, Requirement, parse_node_term
from berth.api.core.taints import Taint
from berth.api.errors import FieldError

KARPENTER_POOL = "karpenter.sh/nodepool"
POOL_LABELS = (
    KARPENTER_POOL,
    "karpenter.sh/provisioner-name",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "worker.gardener.cloud/pool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "nodepool",
    "node-pool",
    "pool",
)
STATUS_NAME = "cluster-autoscaler-status"
NODES = "nodes"  # In a pool's limits, beside the resources.

# These tell of what has befallen one node, and not of how its pool is set up.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
)
_INCLUSIVE = {"Gte": ("Gt", -1), "Lte": ("Lt", 1)}


def is_passing(taint: Taint) -> bool:
    return taint.key.startswith(_PASSING_TAINTS)


class NodeGroup(Struct, frozen=True):
    """One of cluster-autoscaler's. Nothing says which nodes are in it, or what they are like."""

    name: str
    size: int
    max_size: int
    obstacle: str  # Why it cannot grow just now.


class NodeGroups(Struct, frozen=True):
    """cluster-autoscaler's status, less the times that change with each of its loops."""

    groups: tuple[NodeGroup, ...]


class NodePool(Struct, frozen=True):
    """One of Karpenter's, which chooses the size of each node for the pods that wait."""

    name: str
    requirements: tuple[Requirement, ...]  # Its template's labels too.
    taints: tuple[Taint, ...]
    left: dict[str, int]  # Of each of its limits.
    obstacle: str
    has_usage: bool  # A manifest has no status, so `left` does not count its nodes.


class _Count(Wire):
    total: int = 0


class _Counts(Wire):
    registered: _Count = field(default_factory=_Count)


class _Condition(Wire):
    type: str = ""
    status: str = ""
    max_size: int = 0
    node_counts: _Counts = field(default_factory=_Counts)


class _Group(Wire):
    name: str = ""
    health: _Condition = field(default_factory=_Condition)
    scale_up: _Condition = field(default_factory=_Condition)


class _Status(Wire):
    node_groups: tuple[_Group, ...] = ()


class _ConfigMap(Wire):
    data: dict[str, str] = {}


def parse_node_groups(data: Json) -> NodeGroups:
    text = decode(data, _ConfigMap).data.get("status", "")
    try:
        trees = [tree for tree, _, _ in YamlReader(io.BytesIO(text.encode()), lambda item: item)]
        status = convert(trees[0] if trees else {}, _Status)
    except (YamlError, FieldError) as error:
        message = f"is not the YAML that cluster-autoscaler writes from 1.30 on: {error}"
        raise FieldError("data.status", message) from None
    return NodeGroups(tuple(map(_node_group, status.node_groups)))


def _node_group(wire: _Group) -> NodeGroup:
    health, obstacle = wire.health, ""
    if health.status == "Unhealthy":
        obstacle = "is unhealthy"
    elif wire.scale_up.status == "Backoff":
        obstacle = "is backing off after a failed scale-up"
    return NodeGroup(wire.name, health.node_counts.registered.total, health.max_size, obstacle)


class _Requirement(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _ClaimSpec(Wire):
    requirements: tuple[_Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()


class _Template(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class _PoolSpec(Wire):
    template: _Template = field(default_factory=_Template)
    limits: dict[str, Quantity] = {}
    replicas: int | None = None


class _PoolStatus(Wire):
    resources: dict[str, Quantity] = {}
    conditions: tuple[_Condition, ...] = ()


class _WirePool(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _PoolSpec = field(default_factory=_PoolSpec)
    status: _PoolStatus = field(default_factory=_PoolStatus)


def parse_node_pool(data: Json) -> NodePool:
    wire = decode(data, _WirePool)
    name, template = wire.metadata.name, wire.spec.template
    labels = template.metadata.labels | {KARPENTER_POOL: name}
    written = NodeSelectorTerm(tuple(map(_expression, template.spec.requirements)))
    requirements = parse_node_term(written, "spec.template.spec.requirements").labels
    requirements += tuple(Requirement(key, "In", (value,)) for key, value in labels.items())
    used = parse_quantities(wire.status.resources, "status.resources")
    left = {
        resource: to_amount(resource, max(0, limit - used.get(resource, 0)))
        for resource, limit in parse_quantities(wire.spec.limits, "spec.limits").items()
    }
    obstacle = ""
    if wire.spec.replicas is not None:
        obstacle = "has a fixed number of replicas"
    elif wire.metadata.deletion_timestamp:
        obstacle = "is being deleted"
    elif any(each.type == "Ready" and each.status != "True" for each in wire.status.conditions):
        obstacle = "is not ready"
    return NodePool(name, requirements, template.spec.taints, left, obstacle, bool(used))


def _expression(wire: _Requirement) -> Expression:
    if wire.operator in _INCLUSIVE and len(wire.values) == 1 and wire.values[0].isdecimal():
        operator, step = _INCLUSIVE[wire.operator]
        return Expression(wire.key, operator, (str(max(0, int(wire.values[0]) + step)),))
    return Expression(wire.key, wire.operator, wire.values)


NODE_POOL = Kind("karpenter.sh/v1", "NodePool", parse_node_pool, namespaced=False)
AUTOSCALER_STATUS = Kind(
    "v1",
    "ConfigMap",
    parse_node_groups,
    field_selector=f"metadata.name={STATUS_NAME}",
    namespace="kube-system",
    salvage=lambda _data, _error: NodeGroups(()),
)
POOL_KINDS = NODE_POOL, AUTOSCALER_STATUS
