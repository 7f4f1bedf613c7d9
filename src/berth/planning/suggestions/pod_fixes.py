"""From the reason that nodes gave for rejecting a pod, to changes that are worth a trial."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from berth.api.core.constraints import NodeChoice
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.policies import PriorityClass
from berth.api.core.selectors import HOSTNAME, NodeTerm, Requirement
from berth.api.core.taints import BLOCKING, untolerated
from berth.api.node_pools import is_passing
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions import pod_changes as edit
from berth.planning.suggestions.node_changes import AddNodes, Uncordon, rough_size
from berth.planning.suggestions.search import CandidateFix
from berth.planning.what_if.new_nodes import NodeCopier
from berth.pods.engine import PodEngine
from berth.pods.framework.fit_error import Rejection
from berth.pods.queries import Indexes

_MOST_TAINT_SETS = 24
_MOST_MODELS = 8
_MOST_POOL_VALUES = 32  # A label with more, such as a rack's, does not tell pools apart.
_SAME_ON_A_COPY = ("TaintToleration", "NodeAffinity", "NodeName")


class PodFixes:
    """Proposes fixes for a pod, and judges none. A fix's focus is the nodes that it should open."""

    def __init__(self, inputs: Inputs, engine: PodEngine) -> None:
        self._inputs, self._placed, self._nodes = inputs, engine.placed, engine.nodes

    def of(
        self, pod: Pod, rejections: Sequence[Rejection], focus: Indexes, pods: int
    ) -> Iterator[CandidateFix]:
        """`pods` is how many are still to be placed, this one among them."""
        hits = [(each, rows) for each in rejections if len(rows := focus[each.nodes[focus]])]
        for rejection, rows in hits:
            yield from self._for_rule(pod, rejection, rows)
        yield from self._smaller(
            pod, [e for e, _ in hits if _plugin(e) == "NodeResourcesFit"], focus
        )
        # A copy has its model's labels and taints, but for those that tell of trouble.
        taken = [rows for each, rows in hits if _plugin(each) not in _SAME_ON_A_COPY]
        troubled = self._nodes.with_taints(lambda taints: any(map(is_passing, taints)))
        yield from self.more_nodes(
            pod, np.unique(np.concatenate([*taken, focus[troubled[focus]]])), pods
        )
        if evictable := [rows for each, rows in hits if each.reason.eviction_helps]:
            rows = np.unique(np.concatenate(evictable))
            if not pod.shape.may_preempt:
                yield CandidateFix((edit.AllowPreemption(),), rows)
            elif higher := edit.RaisePriority.above(pod.shape.priority, *self._priorities):
                yield CandidateFix((higher,), rows)

    def more_nodes(self, pod: Pod, rows: Indexes, pods: int) -> Iterator[CandidateFix]:
        for model in self._models(pod, rows):
            # A good guess spares a big job most of its trials.
            sizes = (*pod.shape.requests.plain, ("pods", 1))
            on_each = min(model.allocatable[name] // size for name, size in sizes if size)
            likely = -(-pods // max(1, on_each))
            yield CandidateFix(
                (AddNodes(model.name, model, self._copier, amount=likely, most=pods),)
            )

    def _for_rule(self, pod: Pod, rejection: Rejection, rows: Indexes) -> Iterator[CandidateFix]:
        shape = pod.shape
        match _plugin(rejection):
            case "NodeUnschedulable":
                yield CandidateFix((Uncordon.of([self._nodes.at(each) for each in rows]),), rows)
            case "TaintToleration":
                yield from self._tolerations(pod, rows)
            case "NodeAffinity" if not (pod.owner and pod.owner.kind == "DaemonSet"):
                yield from self._looser_choices(shape.node_choice, rows)
            case "NodePorts":
                ports = dict.fromkeys(each.port for each in shape.host_ports)
                yield CandidateFix(tuple(map(edit.DropHostPort, ports)), rows)
            case "PodTopologySpread":
                most = len(self._placed) + 1
                for at, each in enumerate(shape.spread):
                    if each.hard and rejection.reason.eviction_helps:
                        skew = edit.RaiseSkew(at, each.topology_key, each.max_skew, most=most)
                        yield CandidateFix((skew,), rows)
                    elif each.hard:
                        yield CandidateFix((edit.SoftenSpread(at, each.topology_key),), rows)
            case "InterPodAffinity":
                is_anti = rejection.reason.eviction_helps
                terms = shape.pod_terms.anti_affinity if is_anti else shape.pod_terms.affinity
                # Every term goes, and those that need not are put back. Indexes then stay true.
                drops = (
                    edit.DropPodTerm(is_anti, at, f"{term.pods} by {term.topology_key}")
                    for at, term in enumerate(terms)
                )
                yield CandidateFix(tuple(drops), rows)

    def _tolerations(self, pod: Pod, rows: Indexes) -> Iterator[CandidateFix]:
        wanted = self._nodes.selected_by(pod.shape.node_choice)
        groups = self._nodes.grouped_by_taints(rows)
        groups.sort(key=lambda group: (-wanted[group].sum(), -len(group)))
        for group in groups[:_MOST_TAINT_SETS]:
            on_node = self._nodes.at(group[0]).taints
            taints = untolerated(on_node, pod.shape.tolerations, BLOCKING)
            if not any(map(is_passing, taints)):  # No one should be sent to a broken node.
                yield CandidateFix(tuple(map(edit.Tolerate, taints)), group)

    def _looser_choices(self, choice: NodeChoice, rows: Indexes) -> Iterator[CandidateFix]:
        drops = []
        for key, (rules, terms) in rules_by_key(choice).items():
            matches = (self._nodes.selected_by(NodeChoice(terms=(each,)))[rows] for each in terms)
            if len(failing := rows[~np.logical_and.reduce(list(matches))]):
                drops.append(edit.DropNodeRule(key, rules))
                yield CandidateFix((drops[-1],), failing)
        yield CandidateFix(tuple(drops), rows)

    def _smaller(
        self, pod: Pod, shortages: list[Rejection], focus: Indexes
    ) -> Iterator[CandidateFix]:
        """One fix for each set of resources that some node is short of."""
        lacks = np.zeros(len(focus), dtype=np.int64)
        for bit, each in enumerate(shortages[:62]):
            lacks |= each.nodes[focus].astype(np.int64) << bit
        asked = dict(pod.shape.requests.plain)
        for bits in sorted(set(lacks.tolist()) - {0}, key=int.bit_count):
            names = [str(e.reason.subject) for bit, e in enumerate(shortages) if bits >> bit & 1]
            cuts = [edit.LowerRequest.down_to(name, asked.get(name, 0)) for name in names]
            if all(cuts):
                yield CandidateFix(tuple(filter(None, cuts)), focus[lacks == bits])

    def _models(self, pod: Pod, rows: Indexes) -> list[Node]:
        """A node of each pool: first those that the pod selects and that are big enough."""
        shape, pools = pod.shape, dict[tuple[Hashable, ...], list[int]]()
        terms = shape.pod_terms.affinity + shape.pod_terms.anti_affinity
        keys = {*self._pool_labels, *rules_by_key(shape.node_choice)}
        keys |= {each.topology_key for each in shape.spread}
        keys = (keys | {each.topology_key for each in terms}) - {HOSTNAME}
        for index in rows.tolist():
            node = self._nodes.at(index)
            labels = map(node.labels.get, keys)
            like = id(node.allocatable), node.taints, self._copier.devices_on(node), *labels
            pools.setdefault(like, []).append(index)
        wanted = self._nodes.selected_by(shape.node_choice)

        def promise(pool: list[int]) -> tuple[bool, bool, int, int]:
            node = self._nodes.at(pool[0])
            is_small = any(node.allocatable[name] < size for name, size in shape.requests.plain)
            devices = self._copier.devices_on(node) if shape.device_claims else 0
            return not wanted[pool[0]], is_small, -devices, -len(pool)

        best: dict[Hashable, Node] = {}
        for kind, pool in sorted(pools.items(), key=lambda each: promise(each[1])):
            node = self._nodes.at(pool[0])
            best.setdefault((rough_size(node), *kind[1:]), node)
            if len(best) == _MOST_MODELS:
                break
        return list(best.values())

    @cached_property
    def _copier(self) -> NodeCopier:
        return NodeCopier(self._inputs)

    @cached_property
    def _pool_labels(self) -> list[str]:
        values: dict[str, set[str]] = {}
        for node in self._nodes:
            for key, value in node.labels.items():
                values.setdefault(key, set()).add(value)
        return [key for key, seen in values.items() if len(seen) <= _MOST_POOL_VALUES]

    @cached_property
    def _priorities(self) -> tuple[set[int], list[tuple[int, str]]]:
        classes = (e for e in self._inputs.policies.values() if isinstance(e, PriorityClass))
        in_use = {pod.shape.priority for pod in self._placed.values()}
        usable = (each for each in classes if each.preemption_policy != "Never")
        return in_use, [(each.value, each.metadata.name) for each in usable]


def rules_by_key(choice: NodeChoice) -> dict[str, tuple[str, list[NodeTerm]]]:
    """What is asked of each label, or of the name: in words, and as a term for each rule."""
    found: dict[str, dict[Requirement, NodeTerm]] = {}
    for term in (NodeTerm(choice.selector.requirements, ()), *(choice.terms or ())):
        for rule in term.labels:
            found.setdefault(rule.key, {})[rule] = NodeTerm((rule,), ())
        for rule in term.names:
            found.setdefault(rule.key, {})[rule] = NodeTerm((), (rule,))
    return {key: (" or ".join(map(str, e)), list(e.values())) for key, e in found.items()}


def _plugin(rejection: Rejection) -> str:
    return rejection.rule.plugin.name
