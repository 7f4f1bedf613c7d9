"""Why each node rejects a pod, and what kube-scheduler would say of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.pods.plan import Plan, Rule
from berth.pods.plugin import Depends, Reason
from berth.pods.plugins.default_preemption import DefaultPreemption
from berth.pods.plugins.unsupported import DynamicResources
from berth.pods.queue import Awaited
from berth.pods.scoreboard import Scoreboard
from berth.pods.state import ClusterState
from berth.pods.views import Mask, Row, is_uniform
from berth.pods.wording import NO_NODES, no_fit_message

# For each row, the reasons that apply once the pods nominated to it are counted.
Overrides = Mapping[int, list[tuple[Rule, Reason]]]


class Rejection(NamedTuple):
    rule: Rule
    reason: Reason
    nodes: Mask
    size: int


class Failure(NamedTuple):
    message: str
    awaited: Awaited
    keeps_nomination: bool


def diagnose(
    plan: Plan, board: Scoreboard, state: ClusterState, overrides: Overrides
) -> list[Rejection]:
    """On each node, only the first plugin that fails gives reasons."""
    found: dict[tuple[Rule, Reason], Mask] = {}
    remaining = state.nodes.alive.copy()
    for index, causes in overrides.items():
        remaining[index] = False
        for cause in causes:
            found.setdefault(cause, np.zeros_like(remaining))[index] = True
    for rule in plan.filters:
        reached = remaining
        for mask, reason in board.rejections(rule):
            hit = mask & (reached if rule.plugin.gives_every_reason else remaining)
            if np.count_nonzero(hit):
                found[rule, reason] = found[rule, reason] | hit if (rule, reason) in found else hit
                remaining = remaining & ~hit
    return [Rejection(*cause, mask, int(np.count_nonzero(mask))) for cause, mask in found.items()]


def causes_at(plan: Plan, board: Scoreboard, row: Row) -> list[tuple[Rule, Reason]]:
    """`diagnose` for one node."""
    for rule in plan.filters:
        by_row = rule.plugin.depends is Depends.ROW
        masks = rule.plugin.filter(rule.need, row) if by_row else board.rejections(rule)
        causes = [
            (rule, reason)
            for mask, reason in masks
            if (mask if is_uniform(mask) else mask[row.index])
        ]
        if causes:
            return causes if rule.plugin.gives_every_reason else causes[:1]
    return []


def summarise(pod: Pod, plan: Plan, rejections: list[Rejection], state: ClusterState) -> Failure:
    nodes = state.nodes
    if plan.refusal is not None and not plan.refusal.plugin:
        return Failure(plan.refusal.text, Awaited.of([]), False)
    if not len(nodes):
        return Failure(NO_NODES, Awaited.of([]), False)

    counts: dict[str, int] = {}
    for rejection in rejections:
        counts[rejection.reason.text] = counts.get(rejection.reason.text, 0) + rejection.size
    message = no_fit_message(len(nodes), plan.refusal.text if plan.refusal else counts)

    tails, keeps_nomination = [], True
    for plugin in plan.profile.at["postFilter"]:
        if isinstance(plugin, DynamicResources):
            if plan.refusal is not None:  # Upstream's tail here is a stray "not found".
                return Failure(message, Awaited.of([]), False)
            tails.append("no new claims to deallocate")
        elif isinstance(plugin, DefaultPreemption):
            verdict, keeps_nomination = plugin.post_filter(pod, _evictable(rejections, nodes.alive))
            tails.append(f"preemption: {verdict}")
    awaited = Awaited.of(dict.fromkeys(rejection.rule for rejection in rejections))
    return Failure(f"{message} {', '.join(tails)}".rstrip(), awaited, keeps_nomination)


def _evictable(rejections: list[Rejection], alive: Mask) -> Mask:
    helps: dict[Rule, Mask] = {}
    for rule, reason, nodes, _ in rejections:
        if reason.eviction_helps:
            helps[rule] = helps[rule] | nodes if rule in helps else nodes
    evictable = np.zeros_like(alive)
    for rule, nodes in helps.items():
        evictable |= nodes > rule.plugin.beyond_eviction(rule.need)
    return evictable
