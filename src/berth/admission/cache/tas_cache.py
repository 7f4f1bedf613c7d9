"""Topology-aware scheduling: finds room for a pod set in domains such as racks and hosts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.admission.cache.tas_domains import (
    Choice,
    Domain,
    choose,
    choose_with_leader,
    replacement_scope,
)
from berth.admission.workload.info import Leaf, TopologyUsage
from berth.admission.workload.resources import PodSetResources
from berth.api.core.constraints import NodeChoice
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.requests import PODS, Amounts
from berth.api.core.selectors import HOSTNAME
from berth.api.core.taints import BLOCKING, Toleration, untolerated
from berth.api.kueue.queues import ResourceFlavor
from berth.api.kueue.workload import Domains, TopologyAssignment


class Seekers(NamedTuple):
    """The pods of one pod set, which seek room."""

    resources: PodSetResources
    pods: int
    most_by_node: Mapping[str, int] | None


@dataclass(slots=True)
class _Counts:
    """How many pods of one kind each leaf holds, and why none, as of so many changes."""

    domains: dict[tuple[str, ...], Domain] = field(default_factory=dict)
    causes: dict[tuple[str, ...], str] = field(default_factory=dict)
    by_leaf: dict[Leaf, list[tuple[str, ...]]] = field(default_factory=dict)
    choices: dict[object, Choice | str] = field(default_factory=dict)  # While no count changes.
    seen: int = 0


_MOST_COUNTS, _MOST_CHANGES = 256, 100_000


class TASCache:
    """The nodes, and what is on them or assigned to them: Kueue's `TASFlavorSnapshot`."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._by_hostname: dict[str, dict[str, Node]] = {}
        self._plain_hosts: set[str] = set()  # Ready, and with no taint or cordon.
        self._non_tas_pods: dict[str, Pod] = {}
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._promised: defaultdict[Leaf, Counter[str]] = defaultdict(Counter)
        self._leaves: dict[object, dict[tuple[str, ...], list[Node]]] = {}
        self._counts: dict[object, _Counts] = {}
        self._changes: list[Leaf] = []  # Where promises have changed, in order.
        self._emptied: TASCache | None = None

    def _forget_counts(self) -> None:
        self._counts, self._changes, self._emptied = {}, [], None

    def set_node(self, node: Node, exists: bool) -> bool:
        """Gives whether anything that is read here changed."""
        old = self._nodes.pop(node.name, None)
        if old is not None:
            self._index_host(old, exists=False)
        if exists:
            self._nodes[node.name] = node
            self._index_host(node, exists=True)
        if exists and old is not None and _deciding_fields(old) == _deciding_fields(node):
            return False
        self._leaves.clear()
        self._forget_counts()
        return True

    def _index_host(self, node: Node, exists: bool) -> None:
        host = node.labels.get(HOSTNAME, "")
        self._by_hostname.setdefault(host, {})[node.name] = node
        self._plain_hosts.discard(host)
        if not exists:
            del self._by_hostname[host][node.name]
            if not self._by_hostname[host]:
                del self._by_hostname[host]
        elif node.ready and not (node.taints or node.unschedulable):
            self._plain_hosts.add(host)

    @property
    def has_nodes(self) -> bool:
        return bool(self._nodes)

    def nodes_named(self, hostname: str) -> Collection[Node]:
        return self._by_hostname.get(hostname, {}).values()

    def are_hosts_plain(self, topology_usage: TopologyUsage) -> bool:
        """A quick way to tell that none of them can have failed."""
        return all(len(leaf) > 1 or leaf[0] in self._plain_hosts for leaf, _, _ in topology_usage)

    def set_non_tas_pod(self, pod: Pod, exists: bool) -> bool:
        """Counts a bound pod with no topology assignment. Gives whether room was freed."""
        old = self._non_tas_pods.pop(pod.uid, None)
        if old is not None:
            self._used[old.node_name].subtract(dict(old.usage))
        if exists := exists and bool(pod.node_name) and not pod.finished:
            self._non_tas_pods[pod.uid] = pod
            self._used[pod.node_name].update(dict(pod.usage))
        if self._counts or self._emptied:
            before = old and (old.node_name, old.usage)
            if before != ((pod.node_name, pod.usage) if exists else None):
                self._forget_counts()
        return old is not None and (not exists or old.usage != pod.usage)

    def add(self, topology_usage: TopologyUsage, sign: int = 1) -> None:
        for leaf, size, count in topology_usage:
            promised = self._promised[leaf]
            for name, amount in (*size, (PODS, 1)):
                promised[name] += sign * count * amount
            self._changes.append(leaf)
        if len(self._changes) > _MOST_CHANGES:
            self._forget_counts()

    def emptied(self) -> "TASCache":
        """The same nodes and other pods, with no Workload on them."""
        if self._emptied is None:
            view = self._emptied = copy(self)
            view._promised = defaultdict(Counter)
            view._forget_counts()
        return self._emptied

    def place(
        self, flavor: ResourceFlavor, levels: tuple[str, ...], own: Seekers, leader: Seekers | None
    ) -> list[TopologyAssignment] | str:
        """The domains of the pods and then of any leader, or why there are none."""
        resources = own.resources
        if resources.slices and (fault := _order_fault(resources, levels)):
            return fault
        counts = self._leaf_counts(resources, flavor, levels)
        if not counts.domains:
            return f"no topology domains at level: {resources.level or levels[-1]}"
        if leader is not None:
            leaves = self._room(flavor, levels, own)
            leaves = self._beside(leader, resources, leaves, flavor, levels)
            choice = choose_with_leader(leaves, levels, resources, own.pods)
        elif own.most_by_node is not None:
            choice = choose(self._room(flavor, levels, own), levels, resources, own.pods)
        else:
            key = resources.topology, resources.level, resources.slices, own.pods
            if key not in counts.choices:
                leaves = list(counts.domains.values())
                counts.choices[key] = choose(leaves, levels, resources, own.pods)
            choice = counts.choices[key]
        if isinstance(choice, str):
            return _no_room(flavor.spec.topology_name, choice, counts.causes)
        found = [_assignment(levels, choice.domains)]
        return [*found, _assignment(levels, [(choice.leader, 1)])] if leader else found

    def replace_host(
        self,
        flavor: ResourceFlavor,
        levels: tuple[str, ...],
        lost: Seekers,
        kept: Mapping[str, int],
        partners: Iterable[str],
        failed: str,
    ) -> tuple[TopologyAssignment, TopologyAssignment] | None:
        """Kueue's `findReplacementAssignment`. Gives the whole assignment, and its new part.

        `kept` has the pods on the pod set's other hosts, and `partners` the hosts of its group.
        """
        paths = {values[-1]: values for values in self._leaves_of(flavor, levels)}
        paths.pop(failed, None)
        if not kept.keys() <= paths.keys() or _order_fault(lost.resources, levels):
            return None
        whole = Counter({paths[host]: pods for host, pods in kept.items()})
        near = next((paths[host] for host in (*kept, *partners) if host in paths), ())
        within, resources = replacement_scope(whole, near, levels, lost.resources, lost.pods)

        def choice(most_by_node: Mapping[str, int] | None) -> Domains:
            room = self._room(flavor, levels, lost._replace(most_by_node=most_by_node))
            leaves = [
                e for e in room if e.values[: len(within)] == within and e.values[-1] != failed
            ]
            found = choose(leaves, levels, resources, lost.pods) if leaves else ""
            return [] if isinstance(found, str) else found.domains

        new, most = choice(None), lost.most_by_node
        if most is not None and any(
            pods > sum(most.get(each.name, 0) for each in self.nodes_named(values[-1]))
            for values, pods in new
        ):
            new = choice(most) or new
        if not new:
            return None
        whole.update(dict(new))
        return _assignment(levels, sorted(whole.items())), _assignment(levels, new)

    def _room(
        self, flavor: ResourceFlavor, levels: tuple[str, ...], seekers: Seekers
    ) -> list[Domain]:
        """The lowest domains."""
        counts, most = self._leaf_counts(seekers.resources, flavor, levels), seekers.most_by_node
        leaves, nodes = list(counts.domains.values()), self._leaves_of(flavor, levels)
        if most is not None:
            for index, leaf in enumerate(leaves):
                if leaf.pods:
                    pods = min(leaf.pods, sum([most.get(e.name, 0) for e in nodes[leaf.values]]))
                    leaves[index] = Domain(leaf.values, pods, pods)
        return leaves

    def _beside(
        self,
        leader: Seekers,
        workers: PodSetResources,
        leaves: list[Domain],
        flavor: ResourceFlavor,
        levels: tuple[str, ...],
    ) -> list[Domain]:
        """The workers' leaves, with what is left of each if the leader goes there."""
        size, nodes = (*workers.node_requests, (PODS, 1)), self._leaves_of(flavor, levels)
        causes, found = self._leaf_counts(workers, flavor, levels).causes, []
        for leaf, own in zip(leaves, self._room(flavor, levels, leader), strict=True):
            left, values = -1, leaf.values
            # As in Kueue, a leader goes only where its workers' selector and tolerations allow.
            if own.pods and (not causes[values] or causes[values].startswith("resource")):
                promised = Counter(dict((*leader.resources.node_requests, (PODS, 1))))
                promised.update(self._promised.get(_leaf(flavor.name, levels, values), ()))
                left = min(leaf.pods, self._fitting(size, nodes[values], promised)[0])
            found.append(Domain(values, leaf.pods, leaf.pods, left))
        return found

    def _leaf_counts(
        self, resources: PodSetResources, flavor: ResourceFlavor, levels: tuple[str, ...]
    ) -> _Counts:
        """Only the leaves whose promises have changed are counted again."""
        by_host, size = levels[-1] == HOSTNAME, (*resources.node_requests, (PODS, 1))
        tolerations, choice = resources.tolerations + flavor.spec.tolerations, resources.node_choice
        leaves = self._leaves_of(flavor, levels)
        key = size, tolerations, choice, flavor.name, *flavor.spec.node_labels.items(), levels
        if (counts := self._counts.get(key)) is None:
            if len(self._counts) >= _MOST_COUNTS:
                self._counts.clear()
            counts, stale = self._counts.setdefault(key, _Counts()), list(leaves)
            for values in leaves:
                counts.by_leaf.setdefault(_leaf(flavor.name, levels, values), []).append(values)
        else:
            changed = set(self._changes[counts.seen :])
            stale = [values for leaf in changed for values in counts.by_leaf.get(leaf, ())]
        counts.seen = len(self._changes)
        for values in stale:
            nodes = chosen = leaves[values]
            # As in Kueue, taints count only where a domain is a host.
            pods, cause = 0, _taint_on(nodes[0], tolerations) if by_host else ""
            if choice and not cause:
                chosen = [each for each in nodes if not _mismatch(each, choice)]
                cause = "" if chosen else _mismatch(nodes[0], choice)
            if not cause:
                promised = self._promised.get(_leaf(flavor.name, levels, values))
                pods, scarcest = self._fitting(size, nodes, promised)
                if len(chosen) < len(nodes):  # What is promised may be on any node of the domain.
                    pods, scarcest = min((pods, scarcest), self._fitting(size, chosen, None))
                cause = "" if pods else f'resource "{scarcest}"'
            counts.causes[values] = cause
            if (old := counts.domains.get(values)) is None or old.pods != pods:
                counts.domains[values] = Domain(values, pods, pods)
                counts.choices.clear()
        return counts

    def _fitting(
        self, size: Amounts, nodes: list[Node], promised: Counter[str] | None
    ) -> tuple[int, str]:
        """How many pods fit, and the resource that limits them."""
        counts = []
        for name, amount in size:
            free = -promised[name] if promised else 0
            for node in nodes:
                used = self._used.get(node.name)
                free += node.allocatable[name] - (used[name] if used else 0)
            counts.append((max(0, free // amount), name))
        return min(counts)

    def _leaves_of(
        self, flavor: ResourceFlavor, levels: tuple[str, ...]
    ) -> dict[tuple[str, ...], list[Node]]:
        wanted = flavor.spec.node_labels.items()
        key = frozenset(wanted), levels
        if key not in self._leaves:
            leaves = self._leaves[key] = {}
            for node in self._nodes.values():
                labels = node.labels
                is_member = wanted <= labels.items() and all(each in labels for each in levels)
                if is_member and node.ready and not node.unschedulable:
                    leaves.setdefault(tuple(labels[each] for each in levels), []).append(node)
        return self._leaves[key]


def topology_usage_of(assignment: TopologyAssignment, flavor: str, size: Amounts) -> TopologyUsage:
    return tuple(
        (_leaf(flavor, assignment.levels, values), size, count)
        for values, count in assignment.domains()
    )


def _assignment(levels: tuple[str, ...], found: Domains) -> TopologyAssignment:
    if levels[-1] == HOSTNAME:
        return TopologyAssignment.of(levels[-1:], [(path[-1:], pods) for path, pods in found])
    return TopologyAssignment.of(levels, found)


def _order_fault(resources: PodSetResources, levels: tuple[str, ...]) -> str:
    above = resources.level or levels[0]
    for level, _ in resources.slices:
        if levels.index(level) < levels.index(above):
            return f"podset slice topology {level} is above the podset topology {above}"
        above = level
    return ""


def _leaf(flavor: str, levels: tuple[str, ...], values: tuple[str, ...]) -> Leaf:
    return values[-1:] if levels[-1:] == (HOSTNAME,) else (flavor, *values)


def _deciding_fields(node: Node) -> object:
    return node.labels, node.allocatable, node.taints, node.unschedulable, node.ready


def _taint_on(node: Node, tolerations: tuple[Toleration, ...]) -> str:
    for taint in untolerated(node.taints, tolerations, BLOCKING):
        return f'taint "{taint.key}{taint.value and "="}{taint.value}:{taint.effect}"'
    return ""


def _mismatch(node: Node, choice: NodeChoice) -> str:
    if not choice.selector.matches(node.labels):
        return "nodeSelector"
    is_accepted = choice.terms is None or any(
        (term.labels or term.names)
        and all(each.accepts(node.labels.get(each.key)) for each in term.labels)
        and all(each.accepts(node.name) for each in term.names)
        for term in choice.terms
    )
    return "" if is_accepted else "affinity"


def _no_room(topology: str, lack: str, by_leaf: Mapping[tuple[str, ...], str]) -> str:
    message, total = f'topology "{topology}" {lack}', len(by_leaf)
    excluded = Counter(filter(None, by_leaf.values()))
    causes = ", ".join(sorted(f"{cause}: {nodes}" for cause, nodes in excluded.items()))
    return f"{message}. Total nodes: {total}; excluded: {causes}" if causes else message
