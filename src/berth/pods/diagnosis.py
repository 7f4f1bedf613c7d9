"""Why each node rejects a pod, and what kube-scheduler would say of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.pods.plan import Plan, Rule
from berth.pods.plugin import Depends, Errand, Reason
from berth.pods.plugins.default_preemption import DefaultPreemption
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
    errand: Errand | None = None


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

    rules = [plan.refused_by] if plan.refused_by else [each.rule for each in rejections]
    awaited = Awaited.of(dict.fromkeys(rules))
    tails, keeps_nomination = [], True
    for plugin in plan.profile.at["postFilter"]:
        if isinstance(plugin, DefaultPreemption):
            verdict, keeps_nomination = plugin.verdict(pod, _evictable(rejections, nodes.alive))
            tails.append(f"preemption: {verdict}")
            continue
        if plan.refusal is not None and plan.refusal.plugin != plugin.name:
            return Failure(message, awaited, False)  # Upstream's tail here is a stray "not found".
        need, reached = None, nodes.alive
        for rule in plan.filters:
            if rule.plugin is plugin:
                need = rule.need
                break
            for each in rejections:
                reached = reached & ~each.nodes if each.rule is rule else reached
        remedy = plugin.post_filter(pod, need, reached)
        tails += [remedy.text] if remedy.text else []
        if remedy.is_final or remedy.errand:
            return Failure(f"{message} {', '.join(tails)}".rstrip(), awaited, True, remedy.errand)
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
