"""A plan's total score on every node, with as much as possible reused from earlier pods.

A cached filter is folded into the totals as a huge penalty, so one vector holds both verdicts.
"""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from berth.pods.bounded_cache import BoundedCache
from berth.pods.cache.all_rows import AllRows
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import (
    Feasible,
    Indexes,
    Integers,
    Nodes,
    Row,
    SomeRows,
    Values,
    gather,
    highest,
    is_uniform,
)
from berth.pods.framework.interface import Depends, Plugin, Rejections
from berth.pods.framework.runtime import Plan, Rule, Tier

_BLOCKED = -(2**56)
_FLOOR = _BLOCKED // 2
_ROW_TOTALS_BYTES = 8 * 2**20
# Up to this many changed rows, plain Python beats NumPy's cost per call.
_FEW_ROWS = 10
_MOST_KNOWN = 512
_MOST_SEEN = 4096


class Baseline:
    """The totals that no other node's pods can change, followed through a run of like pods.

    A node's total is `totals + offset`. One changed row costs no pass over the others.
    """

    __slots__ = (
        *("_above", "_fixed", "_level", "_node_count", "_on_level"),
        *("feasible", "offset", "totals"),
    )

    def __init__(self, by_row: Integers, fixed: Values, node_count: int) -> None:
        self._node_count = node_count
        if is_uniform(fixed):
            self.totals, self._fixed, self.offset = by_row, None, fixed
        else:
            self.totals, self._fixed, self.offset = by_row + fixed, fixed, 0
        self.feasible = self._find_feasible()
        # The top total when all rows were last searched, the rows that have it now, in order,
        # and the few that have risen above it. One of those often falls back at its next pod.
        self._level: int | None = None
        self._on_level: array[int] | memoryview | None = None
        self._above: dict[int, int] = {}

    def top(self) -> int:
        if self._level is None:
            self._level = highest(self.totals)
        return max(self._above.values()) if self._above else self._level

    def tied_best(self) -> Sequence[int]:
        if above := self._above:
            if len(above) == 1:
                return list(above)
            top = max(above.values())
            return sorted(index for index, total in above.items() if total == top)
        if self._on_level is None:
            self._on_level = (self.totals == self.top()).nonzero()[0].data
        return self._on_level

    def follow(self, index: int, total: int) -> None:
        """The `by_row` that this was made from has a new total for the row."""
        if self._fixed is not None:
            total = self.totals[index] = total + self._fixed.item(index)
        if self.feasible.contradicts(index, total > _FLOOR):
            self.feasible = self._find_feasible()
        if not self._follow_top(index, total):
            self._level = self._on_level = None
            self._above.clear()

    def _follow_top(self, index: int, total: int) -> bool:
        """Returns whether the best rows are still known."""
        rows, level, above = self._on_level, self._level, self._above
        if rows is None or level is None:
            return False
        if isinstance(rows, memoryview):
            rows = self._on_level = array(rows.format, rows.tobytes())
        at = bisect_left(rows, index)
        if at < len(rows) and rows[at] == index:
            del rows[at]
        if total > level:
            above[index] = total
            return len(above) <= _FEW_ROWS
        if index in above:
            del above[index]
        if total == level:
            rows.insert(at, index)
        return bool(rows or above)

    def _find_feasible(self) -> Feasible:
        totals = self.totals
        return Feasible(lambda: totals > _FLOOR, self._node_count)


class _RowTotals:
    __slots__ = ("position", "values")

    def __init__(self, values: Integers, position: int) -> None:
        self.values = values
        self.position = position


class _Run(Struct):
    """What the latest pod left for the next, if that is alike and no node changes."""

    key: tuple[Tier, Tier, int]
    by_row: _RowTotals
    baseline: Baseline
    # By a row's contents. Like pods take a pool of like nodes through the same few.
    known: dict[Hashable, int]


class NodeScores(Struct, gc=False):
    """The feasible nodes and their scores. A node's total is `totals + offset`."""

    feasible: Feasible
    totals: Integers  # For every row, or once `is_picked` for the feasible rows alone.
    is_picked: bool
    offset: int
    baseline: Baseline

    def tied_best(self) -> Sequence[int]:
        """The rows that tie for the top, in order."""
        feasible, totals = self.feasible, self.totals
        if feasible is self.baseline.feasible and totals is self.baseline.totals:
            return self.baseline.tied_best()
        if not self.is_picked:
            # Some of the best nodes of all are usually feasible, and then nothing need be picked.
            best: Indexes = ((totals == highest(totals)) & feasible.mask).nonzero()[0]
            if not len(best):
                totals = np.where(feasible.mask, totals, _BLOCKED)
                best = (totals == highest(totals)).nonzero()[0]
            return best.data
        tied: Indexes = (totals == highest(totals)).nonzero()[0]
        return (tied if feasible.rows is None else feasible.rows.take(tied)).data

    def feasible_totals(self) -> Integers:
        totals: Integers = self.totals if self.is_picked else self.feasible.pick(self.totals)
        return totals + self.offset


class ScoreCache:
    """Runs a plan on all nodes: upstream's findNodesThatFitPod and prioritizeNodes in one.

    Every node is scored, so there is no numFeasibleNodesToFind or percentageOfNodesToScore.
    """

    def __init__(self, state: ClusterState) -> None:
        self._nodes, self._all_rows = state.nodes, AllRows(state.nodes)
        self._row_totals: BoundedCache[Tier, _RowTotals] = BoundedCache(_ROW_TOTALS_BYTES)
        self._seen: set[int] = set()  # The hashes of the tiers that were lately asked for.
        self._run: _Run | None = None
        self._last_normalized: dict[Plugin, tuple[Rule, Feasible, Values | None]] = {}

    def node_scores(self, plan: Plan, barred: Values = False) -> NodeScores | None:
        """None if no node is feasible. The arrays are valid until the cluster next changes."""
        baseline = self._baseline(plan)
        totals, offset, feasible = baseline.totals, baseline.offset, baseline.feasible
        each_time = plan.each_time
        blocked = _blocked(each_time, self._nodes, barred) if each_time.filters else barred
        if each_time.scores:
            totals = totals + _summed_scores(each_time, self._nodes)
        if is_uniform(blocked):
            is_hopeless = blocked or baseline.top() < _FLOOR
        else:
            feasible = feasible.without(blocked)
            is_hopeless = not feasible.count
        if is_hopeless or offset < _FLOOR:
            return None

        ranked = None
        for rule in plan.relative:
            if rule.plugin.depends is Depends.NODES:
                scores = self._fixed_scores(rule, feasible)
            else:
                scores = rule.plugin.normalize_score(rule.need, feasible)
            if scores is None:
                continue
            if is_uniform(scores):
                offset += scores * rule.weight
            else:
                weighted = scores.astype(np.int64)
                weighted *= rule.weight
                weighted += feasible.pick(totals) if ranked is None else ranked
                ranked = weighted
        is_picked = ranked is not None
        return NodeScores(
            feasible, totals if ranked is None else ranked, is_picked, offset, baseline
        )

    def rejections(self, rule: Rule) -> Rejections:
        if rule.plugin.depends is not Depends.NODES:
            return rule.plugin.filter(rule.need, self._nodes)
        return self._nodes.memo(rule, lambda: self._fixed_rejections(rule))

    def passes(self, plan: Plan, row: Row) -> bool:
        """Whether one node passes every filter: upstream's RunFilterPlugins."""
        for rule in plan.filters:
            by_row = rule.plugin.depends is Depends.ROW
            masks = rule.plugin.filter(rule.need, row) if by_row else self.rejections(rule)
            if any(gather(mask, row.index) for mask, _ in masks):
                return False
        return True

    def scores(self, rule: Rule, feasible: Feasible) -> Values | None:
        """One plugin's part of the totals, for the feasible nodes."""
        if rule.plugin.is_relative:
            scores = rule.plugin.normalize_score(rule.need, feasible)
        else:
            scores = rule.plugin.score(rule.need, self._nodes)
            scores = scores if is_uniform(scores) else feasible.pick(scores)
        return None if scores is None else np.multiply(scores, rule.weight, dtype=np.int64)

    def _fixed_scores(self, rule: Rule, feasible: Feasible) -> Values | None:
        """A Feasible is made anew when a node changes, so scores of nodes alone last as long."""
        last = self._last_normalized.get(rule.plugin)
        if last is None or last[0] is not rule or last[1] is not feasible:
            scores = rule.plugin.normalize_score(rule.need, feasible)
            last = self._last_normalized[rule.plugin] = rule, feasible, scores
        return last[2]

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

    def _baseline(self, plan: Plan) -> Baseline:
        nodes, run = self._nodes, self._run
        key = plan.by_row, plan.by_nodes, nodes.edition
        if run is not None and run.key == key:
            changed = nodes.changed_since(run.by_row.position)
            if changed is not None and len(changed) <= _FEW_ROWS:
                for index in changed if len(changed) < 2 else set(changed):
                    run.baseline.follow(index, self._redo(run, index))
                run.by_row.position += len(changed)
                return run.baseline
        self._run = None
        by_row = self._by_row(plan.by_row)
        fixed = nodes.memo(plan.by_nodes, lambda: self._by_nodes(plan.by_nodes))
        self._run = _Run(key, by_row, Baseline(by_row.values, fixed, len(nodes.by_name)), {})
        return self._run.baseline

    def _by_row(self, tier: Tier) -> _RowTotals:
        nodes = self._nodes
        cached = self._row_totals.get(tier)
        changed = None
        if cached is not None and len(cached.values) == len(nodes.rows):
            changed = nodes.changed_since(cached.position)
        if cached is None or changed is None:
            totals = _evaluate(tier, self._all_rows.up_to_date(), ~nodes.alive)
            fresh = _RowTotals(totals, nodes.position)
            # Totals that no second pod asks for would only fill the processor's cache.
            if hash(tier) in self._seen:
                return self._row_totals.put(tier, fresh, fresh.values.nbytes + 1000)
            if len(self._seen) >= _MOST_SEEN:
                self._seen.clear()
            self._seen.add(hash(tier))
            return fresh
        if len(changed) <= _FEW_ROWS:
            for index in set(changed):
                row = nodes.rows[index]
                cached.values[index] = _BLOCKED if row is None else _evaluate(tier, row, False)
        else:
            rows = np.array(changed)
            cached.values[rows] = _evaluate(tier, SomeRows(nodes, rows), ~nodes.alive[rows])
        cached.position += len(changed)
        return cached

    def _redo(self, run: _Run, index: int) -> int:
        """No node has come or gone since the run began."""
        row, known = self._nodes.row(index), run.known
        contents = id(row.allocatable), *row.requested.items()
        if (total := known.get(contents)) is None:
            if len(known) >= _MOST_KNOWN:
                known.clear()
            total = known[contents] = _evaluate(run.key[0], row, False)
        run.by_row.values[index] = total
        return total


def _evaluate(tier: Tier, nodes: Nodes, blocked: Values) -> Values:
    blocked = _blocked(tier, nodes, blocked)
    if blocked is True:
        return _BLOCKED
    scores = _summed_scores(tier, nodes)
    if blocked is not False and (is_uniform(scores) or np.count_nonzero(blocked)):
        return blocked * _BLOCKED + scores
    return scores.astype(np.int64) if type(scores) is np.ndarray else scores


def _blocked(tier: Tier, nodes: Nodes, blocked: Values) -> Values:
    for rule in tier.filters:
        for mask, _ in rule.plugin.filter(rule.need, nodes):
            if mask is not False:  # NumPy is ten times as slow with a bool as with a mask.
                blocked = mask if blocked is False else blocked | mask
    return blocked


def _summed_scores(tier: Tier, nodes: Nodes) -> Values:
    """An array may be of 32 bits, and may be a plugin's own column."""
    total: Values = None
    for rule in tier.scores:
        scores = rule.plugin.score(rule.need, nodes)
        if rule.weight != 1:
            scores = (scores if is_uniform(scores) else scores.astype(np.int64)) * rule.weight
        total = scores if total is None else total + scores
    return 0 if total is None else total
