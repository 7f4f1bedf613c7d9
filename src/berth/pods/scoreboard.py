"""A plan's total score on every node, with as much as possible reused from earlier pods.

A filter is folded into the totals as a huge penalty, so one vector holds both verdicts.
"""

from typing import NamedTuple

import numpy as np

from berth.pods.bounded import BoundedCache
from berth.pods.plan import Plan, Rule, Tier
from berth.pods.plugin import Depends, Rejections
from berth.pods.state import ClusterState
from berth.pods.views import (
    Feasible,
    Indexes,
    Integers,
    Nodes,
    SomeRows,
    Values,
    highest,
    is_uniform,
)

BLOCKED = -(2**56)
FLOOR = BLOCKED // 2

_ROW_TOTALS_BYTES = 8 * 2**20
# Up to this many changed rows, plain Python beats NumPy's cost per call.
_FEW_ROWS = 10


class _RowTotals:
    __slots__ = ("position", "values")

    def __init__(self, values: Integers, position: int) -> None:
        self.values = values
        self.position = position


class Standings(NamedTuple):
    """A feasible node's total is `totals + offset`."""

    feasible: Feasible
    totals: Integers  # For every row, or once `is_picked` for the feasible rows alone.
    is_picked: bool
    top: int
    offset: int

    def leaders(self) -> Indexes:
        """The rows that tie for the top."""
        tied: Indexes = (self.totals == self.top).nonzero()[0]
        rows = self.feasible.rows if self.is_picked else None
        return tied if rows is None else rows.take(tied)

    def feasible_totals(self) -> Integers:
        totals: Integers = self.totals if self.is_picked else self.feasible.pick(self.totals)
        return totals + self.offset


class Scoreboard:
    def __init__(self, state: ClusterState) -> None:
        self._nodes = state.nodes
        self._row_totals: BoundedCache[Tier, _RowTotals] = BoundedCache(_ROW_TOTALS_BYTES)

    def standings(self, plan: Plan, barred: Values = False) -> Standings | None:
        """None if no node is feasible. The arrays are valid until the cluster next changes."""
        nodes = self._nodes
        totals, offset = self._by_row(plan.by_row), 0
        fixed = nodes.memo(plan.by_nodes, lambda: self._by_nodes(plan.by_nodes))
        for part in fixed, _evaluate(plan.each_time, nodes, barred):
            if not is_uniform(part):
                totals = totals + part
            elif part < FLOOR:
                return None
            else:
                offset += part
        if (top := highest(totals)) < FLOOR:
            return None

        feasible, ranked = Feasible(lambda: totals > FLOOR, len(nodes.by_name)), None
        for rule in plan.relative:
            scores = rule.plugin.rank(rule.need, feasible)
            if scores is None:
                continue
            if is_uniform(scores):
                offset += scores * rule.weight
            else:
                weighted = np.multiply(scores, rule.weight, dtype=np.int64)
                weighted += feasible.pick(totals) if ranked is None else ranked
                ranked = weighted
        if ranked is None:
            return Standings(feasible, totals, False, top, offset)
        return Standings(feasible, ranked, True, highest(ranked), offset)

    def rejections(self, rule: Rule) -> Rejections:
        if rule.plugin.depends is not Depends.NODES:
            return rule.plugin.filter(rule.need, self._nodes)
        return self._nodes.memo(rule, lambda: self._fixed_rejections(rule))

    def scores(self, rule: Rule, feasible: Feasible) -> Values | None:
        """One plugin's part of the totals, for the feasible nodes."""
        if rule.plugin.is_relative:
            scores = rule.plugin.rank(rule.need, feasible)
        else:
            scores = rule.plugin.score(rule.need, self._nodes)
            scores = scores if is_uniform(scores) else feasible.pick(scores)
        return None if scores is None else np.multiply(scores, rule.weight, dtype=np.int64)

    def _fixed_rejections(self, rule: Rule) -> Rejections:
        nodes = self._nodes
        found = rule.plugin.filter(rule.need, nodes)
        return [(mask, reason) for mask, reason in found if np.count_nonzero(mask & nodes.alive)]

    def _by_nodes(self, tier: Tier) -> Values:
        blocked: Values = False
        for rule in tier.filters:
            for mask, _ in self.rejections(rule):
                blocked = blocked | mask
        return _evaluate(Tier((), tier.scores), self._nodes, blocked)

    def _by_row(self, tier: Tier) -> Integers:
        nodes = self._nodes
        cached = self._row_totals.get(tier)
        changed = None
        if cached is not None and len(cached.values) == len(nodes.rows):
            changed = nodes.changed_since(cached.position)
        if cached is None or changed is None:
            values: Integers = _evaluate(tier, nodes, ~nodes.alive)
            self._row_totals.put(tier, _RowTotals(values, nodes.position), values.nbytes + 1000)
            return values
        if len(changed) <= _FEW_ROWS:
            for index in changed:
                row = nodes.rows[index]
                cached.values[index] = BLOCKED if row is None else _evaluate(tier, row, False)
        else:
            rows = np.array(changed)
            cached.values[rows] = _evaluate(tier, SomeRows(nodes, rows), ~nodes.alive[rows])
        cached.position += len(changed)
        return cached.values


def _evaluate(tier: Tier, nodes: Nodes, blocked: Values) -> Values:
    for rule in tier.filters:
        for mask, _ in rule.plugin.filter(rule.need, nodes):
            blocked = mask if blocked is False else blocked | mask
    if blocked is True:
        return BLOCKED
    total = blocked * BLOCKED
    for rule in tier.scores:
        scores = rule.plugin.score(rule.need, nodes)
        total = total + (scores if rule.weight == 1 else scores * rule.weight)
    return total
