"""The NodeAffinity plugin, as kube-scheduler's `plugins/nodeaffinity`."""

import numpy as np

from berth.api.core.constraints import NodeChoice, NodePreference
from berth.api.core.pod import Pod
from berth.api.core.selectors import NodeTerm, Requirement
from berth.config.scheduler.plugin_args import AddedAffinity
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Feasible, Mask, Nodes, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import (
    Depends,
    Plugin,
    Reason,
    Refusal,
    Rejections,
    Sees,
    share_of_highest,
)

_ENFORCED = Reason("node(s) didn't match scheduler-enforced node affinity")
_MISMATCH = Reason("node(s) didn't match Pod's node affinity/selector")


class NodeAffinity(Plugin):
    """nodeSelector, node affinity, and the affinity that a profile adds to every pod."""

    args: AddedAffinity
    points = ("preFilter", "filter", "preScore", "score")
    depends = Depends.NODES
    sees = Sees.NODE_RULES
    retry_on = frozenset({ClusterEvent.NODE_LABELS})
    is_relative = True

    def narrow(self, pod: Pod) -> frozenset[str] | Refusal | None:
        terms = pod.shape.node_choice.terms
        if terms is None:
            return None
        names: set[str] = set()
        for term in terms:
            required = [set(rule.values) for rule in term.names if rule.operator == "In"]
            if not required:
                return None
            names |= set.intersection(*required)
        return frozenset(names) or Refusal("pod affinity terms conflict")

    def pre_filter(self, pod: Pod) -> NodeChoice | None:
        choice = pod.shape.node_choice
        return choice if choice or self.args.choice else None

    def filter(self, need: NodeChoice, nodes: Nodes) -> Rejections:
        table = self.state.nodes
        return [(~chosen(table, self.args.choice), _ENFORCED), (~chosen(table, need), _MISMATCH)]

    def describe(self, need: NodeChoice, reason: Reason, rejected: Mask) -> str:
        return f"the profile needs {self.args.choice}" if reason == _ENFORCED else f"needs {need}"

    def pre_score(self, pod: Pod) -> tuple[NodePreference, ...] | Refusal | None:
        for preference in pod.shape.node_preferences:
            for rule in preference.term.labels:
                if rule.unparsable:
                    return Refusal(f"preferred node affinity {rule} needs an integer")
        return pod.shape.node_preferences + self.args.preferences or None

    def normalize_score(self, need: tuple[NodePreference, ...], feasible: Feasible) -> Values:
        nodes = self.state.nodes
        sums = nodes.memo(
            (NodeAffinity, need),
            lambda: nodes.simplified(sum(each.weight * _term(nodes, each.term) for each in need)),
        )
        return share_of_highest(sums, feasible)


def chosen(nodes: NodeTable, choice: NodeChoice) -> Mask:
    mask = _all(nodes, choice.selector.requirements)
    if choice.terms is not None:
        mask &= np.logical_or.reduce([_term(nodes, term) for term in choice.terms])
    return mask


def _term(nodes: NodeTable, term: NodeTerm) -> Mask:
    if not term.labels and not term.names:
        return np.zeros_like(nodes.alive)
    mask = _all(nodes, term.labels)
    for rule in term.names:
        mask &= nodes.named(rule.values) == (rule.operator == "In")
    return mask


def _all(nodes: NodeTable, requirements: tuple[Requirement, ...]) -> Mask:
    mask = nodes.alive.copy()
    nodes.budget.spent += (1 + len(requirements)) * (10 + len(mask) / 300)
    for rule in requirements:
        column = nodes.label(rule.key)
        if rule.operator in ("Gt", "Lt"):
            nodes.budget.spent += len(column.numbers)
            mask &= column.map(rule.accepts)
        else:
            # Only the values that a rule names, or a missing label, differ from all the rest.
            named = rule.values or (None,)
            mask &= column.among(named) == rule.accepts(named[0])
    return mask
