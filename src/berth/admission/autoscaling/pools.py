"""The pools that an autoscaler can grow, and what their next nodes would be like."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.node import Node, Totals
from berth.api.core.pod import Pod
from berth.api.core.requests import PODS
from berth.api.core.selectors import ZONE, Requirement
from berth.api.core.taints import BLOCKING, Taint, untolerated
from berth.api.node_pools import (
    KARPENTER_POOL,
    NODES,
    POOL_LABELS,
    NodeGroup,
    NodeGroups,
    NodePool,
    is_passing,
)
from berth.pods.queries import NodeLister

_EXPENDABLE = -10  # cluster-autoscaler adds no node for a pod of lower priority.
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# Karpenter's WellKnownLabels, and its providers'. It sets no other that the pool does not name.
_WELL_KNOWN = re.compile(
    r"(beta\.|node\.)?kubernetes\.io/(arch|os|instance-type|windows-build)$|karpenter\.|topology\."
    r"|eks\.amazonaws\.com/(instance-|compute-type)"
)


class Pool(NamedTuple):
    """A NodePool or a node group."""

    title: str
    left: Mapping[str, int]
    obstacle: str
    models: tuple[Node, ...]  # Less what their daemons take. With none, any size may come.
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    is_unknown: bool = False  # An empty node group: its nodes may have any label.
    largest: Totals | None = None  # Without models, the most of each resource that a node has.

    def new_nodes(self, pod: Pod) -> Iterator[Node]:
        """The kinds of node that it could add for the pod, without their names."""
        choice, tolerations = pod.shape.node_choice, pod.shape.tolerations
        terms = [()] if choice.terms is None else [e.labels for e in choice.terms if not e.names]
        wanted = [choice.selector.requirements + term for term in terms]
        for model in self.models:
            is_chosen = any(_accept(each, model.labels) for each in wanted)
            if is_chosen and not untolerated(model.taints, tolerations, BLOCKING):
                yield model
        if self.models or untolerated(self.taints, tolerations, BLOCKING):
            return
        if self.largest and any(self.largest[n] < size for n, size in pod.shape.requests.plain):
            return
        for labels in map(self._labels_for, wanted):
            if labels is not None:
                size = Totals({**dict(pod.shape.requests.plain), PODS: 1})
                yield Node("", labels, size, self.taints, unschedulable=False, image_sizes={})
                return

    def refusal_of(self, pod: Pod) -> str:
        if pod.shape.priority < _EXPENDABLE and not self.requirements:
            return f"does not grow for a priority below {_EXPENDABLE}"
        return ""

    def may_label(self, labels: Mapping[str, str]) -> bool:
        wanted = tuple(Requirement(key, "In", (value,)) for key, value in labels.items())
        if self.models:
            return any(_accept(wanted, each.labels) for each in self.models)
        return self._labels_for(wanted) is not None

    def _labels_for(self, wanted: tuple[Requirement, ...]) -> dict[str, str] | None:
        labels, named = {}, {each.key for each in self.requirements}
        for key in dict.fromkeys(each.key for each in wanted + self.requirements):
            rules = [each for each in wanted + self.requirements if each.key == key]
            values: list[str | None] = [None]
            if self.is_unknown or key in named or _WELL_KNOWN.match(key):
                values += _candidates(rules)
            if not (values := [v for v in values if all(each.accepts(v) for each in rules)]):
                return None
            if values[0] is not None:
                labels[key] = values[0]
        return labels


def _accept(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in requirements)


def _candidates(rules: list[Requirement]) -> Iterator[str]:
    for each in rules:
        if each.operator in ("Gt", "Lt") and not each.unparsable:
            yield str(int(each.values[0]) + (1 if each.operator == "Gt" else -1))
        elif each.operator == "In":
            yield from each.values
    yield "any"


class Pools:
    """Joins what the autoscalers publish with the nodes that there are."""

    def __init__(self, nodes: NodeLister) -> None:
        self._nodes = nodes
        self._node_pools: dict[str, NodePool] = {}
        self._groups: tuple[NodeGroup, ...] = ()
        self._known: list[Pool] | None = None

    def __bool__(self) -> bool:
        return bool(self._node_pools or self._groups)

    def learn(self, obj: NodePool | NodeGroups, exists: bool) -> None:
        if isinstance(obj, NodeGroups):
            self._groups = obj.groups if exists else ()
        elif exists:
            self._node_pools[obj.name] = obj
        else:
            self._node_pools.pop(obj.name, None)
        self.forget_nodes()

    def forget_nodes(self) -> None:
        self._known = None

    def all(self) -> list[Pool]:
        if self._known is None:
            by_pool: dict[str, list[Node]] = {}
            for node in self._nodes:
                by_pool.setdefault(node.labels.get(KARPENTER_POOL, ""), []).append(node)
            pools = sorted(self._node_pools.items())
            self._known = [self._of_karpenter(e, by_pool.get(name, [])) for name, e in pools]
            self._known += self._of_groups(by_pool.get("", []))
        return self._known

    def with_models(self, pool: Pool) -> Pool:
        """A NodePool as if it made only the kinds of node that it has, and that it still allows."""
        if not pool.requirements:
            return pool
        own = [
            node
            for node in self._nodes
            if KARPENTER_POOL in node.labels
            and _accept((e for e in pool.requirements if e.key in node.labels), node.labels)
        ]
        return pool._replace(models=self._models(own))

    def _of_karpenter(self, pool: NodePool, nodes: list[Node]) -> Pool:
        """Its sizes are known only if it lists its instance types, and has a node of each."""
        title = f"NodePool {pool.name}"
        uncounted = [] if pool.has_usage else [each.allocatable | {NODES: 1} for each in nodes]
        left = {
            name: max(0, most - sum(each.get(name, 0) for each in uncounted))
            for name, most in pool.left.items()
        }
        found = Pool(title, left, pool.obstacle, (), pool.requirements, pool.taints)
        for rule in pool.requirements:
            if (rule.key, rule.operator) == (_INSTANCE_TYPE, "In"):
                nodes = [each for each in nodes if rule.accepts(each.labels.get(rule.key))]
                if {each.labels[rule.key] for each in nodes} == set(rule.values):
                    return found._replace(largest=self._largest(nodes))
        return found

    def _largest(self, nodes: list[Node]) -> Totals:
        sizes = [each.allocatable for each in self._models(nodes)]
        return Totals({name: max(each[name] for each in sizes) for name in chain(*sizes)})

    def _of_groups(self, nodes: list[Node]) -> Iterator[Pool]:
        """A group whose name tells nothing may be that of any node which no other group claims."""
        members = {group.name: _members(group, nodes) for group in self._groups}
        claimed = {node.name for each in members.values() for node in each}
        others = [each for each in nodes if each.name not in claimed]
        for group in self._groups:
            models = self._models(members[group.name] or (others if group.size else []))
            left = {NODES: max(0, group.max_size - group.size)}
            yield Pool(
                f"node group {_short(group)}", left, group.obstacle, models, is_unknown=not models
            )

    def _models(self, nodes: list[Node]) -> tuple[Node, ...]:
        """One of each kind, as it would be on joining the cluster."""
        kinds: dict[object, Node] = {}
        for node in sorted(nodes, key=lambda each: (not each.ready, each.name)):
            marks = tuple(map(node.labels.get, (*POOL_LABELS, _INSTANCE_TYPE, ZONE)))
            taints = tuple(each for each in node.taints if not is_passing(each))
            key = marks, taints, node.allocatable["cpu"], frozenset(node.allocatable)
            if key not in kinds:
                free = Totals(node.allocatable)
                for pod in self._nodes.info(node.name).pods:
                    if pod.owner and pod.owner.kind in ("DaemonSet", "Node"):
                        for name, amount in (*pod.shape.requests.plain, (PODS, 1)):
                            free[name] = max(0, free[name] - amount)
                kinds[key] = replace(
                    node, allocatable=free, taints=taints, unschedulable=False, load=None
                )
        return tuple(kinds.values())


def _short(group: NodeGroup) -> str:
    """Some providers name a group by its URL, or by its kind and namespace too."""
    return group.name.rpartition("/")[2]


def _members(group: NodeGroup, nodes: list[Node]) -> list[Node]:
    """Providers name a group's nodes after it, or it after their pool's label."""
    name = _short(group)
    stem = name.removesuffix("-grp")
    named = re.compile(re.escape(stem) + ("[0-9a-z]{6}" if stem.endswith("-vmss") else "-[^-]+"))
    if found := [each for each in nodes if named.fullmatch(each.name)]:
        return found
    words, by_value = f"-{name.replace('.', '-')}-", dict[str, list[Node]]()
    for node in nodes:
        if value := next(filter(None, map(node.labels.get, POOL_LABELS)), None):
            by_value.setdefault(value, []).append(node)
    within = [value for value in by_value if f"-{value.replace('.', '-')}-" in words]
    return by_value[max(within, key=len)] if within else []
