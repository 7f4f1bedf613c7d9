"""Filter, score and postFilter for one pod: kube-scheduler's scheduling algorithm.

It judges the cluster as it is. `schedule_one` acts on what it finds.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from berth.api.core.pod import Pod
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import OverBudget
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Mask, Row, Values, gather
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.candidates import Candidate, Candidates
from berth.pods.framework.fit_error import (
    NO_NODES,
    Awaited,
    Diagnosis,
    FitError,
    Rejection,
    awaited_after,
    evictable,
    first_failures,
    merged,
    shortage_of,
)
from berth.pods.framework.interface import (
    Depends,
    Plugin,
    PluginError,
    PostFilterResult,
    Refusal,
    Reservation,
)
from berth.pods.framework.runtime import Plan
from berth.pods.framework.score_cache import NodeScores, ScoreCache
from berth.pods.plugins.default_preemption import DefaultPreemption
from berth.pods.trial import Trial
from berth.pods.what_if import Nominated, WhatIf

T = TypeVar("T")


class Scored(NamedTuple):
    """A feasible node's weighted scores: upstream's NodePluginScores."""

    total: int
    by_plugin: dict[str, int]


class Assessment(NamedTuple):
    """An attempt in full: every node's score or rejection, and what preemption could do."""

    scores: dict[str, Scored]  # By feasible node.
    rejections: list[Rejection]
    refusal: Refusal | None
    message: str
    candidates: tuple[Candidate, ...] = ()  # Every node that preemption could open.
    best_candidates: tuple[Candidate, ...] = ()
    diagnosis: Diagnosis | None = None  # If every node was rejected.


def reserve(pod: Pod, plan: Plan, row: Row) -> tuple[Reservation, ...]:
    """Sets aside all that the pod needs on the node, or nothing: upstream's Reserve step."""
    if not plan.has_claims:
        return ()
    made: list[Reservation] = []
    try:
        for rule in plan.filters:
            if rule.plugin in plan.profile.reservers:
                made += filter(None, [rule.plugin.reserve(rule.need, pod, row)])
    except Exception:
        for each in made:
            each.release()
        raise
    return tuple(made)


class SchedulingCycle:
    """Finds a pod's node or its victims. It owns the generator that breaks ties."""

    def __init__(self, state: ClusterState, plan: Callable[[Pod], Plan], seed: int) -> None:
        self._state, self.plan = state, plan
        self.score_cache = ScoreCache(state)
        self._random = random.Random(seed)
        self._undrawn: list[float] = []  # What undone trials gave back, the next draw last.
        self._trials: list[Trial] = []  # Those that are open, the innermost last.
        # Pods that look alike tend to fail in a row, with nothing changed between them.
        self._failures: BoundedCache[Plan, tuple[tuple[int, float], FitError]] = BoundedCache(256)

    def choose(self, pod: Pod, plan: Plan) -> Row | FitError:
        """Upstream's schedulePod, and its postFilter step if no node is feasible."""
        if self._state.nominations.pods and (row := self.nominated_row(pod, plan)):
            return row
        node_scores = self.node_scores(pod, plan)
        if node_scores is None:
            return self._failure(pod, plan)
        tied = node_scores.tied_best()
        return self._state.nodes.row(tied[0] if plan.profile.fixes_ties else self._draw(tied))

    def choose_victims(self, pod: Pod, candidates: Candidates) -> Candidate:
        """A tie goes to the pod's nominated node, since each change wakes other pods."""
        tied_best, node = candidates.tied_best(), self._state.nominations.node_of(pod.uid)
        kept = candidates.position_of(node) if node else None
        return candidates[kept if kept is not None and kept in tied_best else self._draw(tied_best)]

    def nominated_row(self, pod: Pod, plan: Plan) -> Row | None:
        """The pod's nominated node, if it fits there: upstream's evaluateNominatedNode."""
        row = self._state.nodes.by_name.get(self._state.nominations.node_of(pod.uid))
        return row if row is not None and self.admits(pod, plan, row) else None

    def admits(self, pod: Pod, plan: Plan, row: Row) -> bool:
        """Whether the pod fits there, beside the pods that are nominated ahead of it."""
        if plan.refusal is not None or not self.score_cache.passes(plan, row):
            return False
        is_alone = not self._state.nominations.ahead_of(pod, row.node.name)
        return is_alone or not gather(self._crowded(pod, plan), row.index)

    def node_scores(self, pod: Pod, plan: Plan) -> NodeScores | None:
        """None if no node is feasible."""
        if plan.refusal is not None or not self._state.nodes.by_name:
            return None
        if plan.has_claims and self._aborts(pod, plan):
            return None
        if not self._state.nominations.pods:
            return self.score_cache.node_scores(plan)
        # Nominated pods only rule more nodes out, and a full cluster has none left to rule out.
        if self.score_cache.node_scores(plan) is None:
            return None
        return self.score_cache.node_scores(plan, self._crowded(pod, plan))

    def assess(self, pod: Pod, plan: Plan) -> Assessment:
        state, rejections = self._state, self._diagnose(pod, plan)
        node_scores = self.node_scores(pod, plan)
        if node_scores is None:
            failure = self._fit_error(pod, plan, rejections)
            found: tuple[Candidate, ...] = ()
            best: tuple[Candidate, ...] = ()
            if failure.candidates:
                found = tuple(failure.candidates.listed())
                best = tuple(found[at] for at in failure.candidates.tied_best())
            return Assessment(
                {}, rejections, plan.refusal, failure.message, found, best, failure.diagnosis
            )

        feasible, totals = node_scores.feasible, node_scores.feasible_totals().tolist()
        parts = {
            rule.plugin.name: np.broadcast_to(scores, feasible.count).tolist()
            for rule in plan.scores
            if (scores := self.score_cache.scores(rule, feasible)) is not None
        }
        scored = {
            state.nodes.row(index).node.name: Scored(
                totals[position], {name: values[position] for name, values in parts.items()}
            )
            for position, index in enumerate(feasible.mask.nonzero()[0].tolist())
        }
        return Assessment(scored, rejections, None, "")

    def ask(self, question: Callable[[Pod, Plan], T], pod: Pod) -> T:
        """For a question from outside the queue, which gets its whole budget at once."""
        try:
            with self._state.budget.attempt(pod, self._state.now, pauses=False):
                return question(pod, self.plan(pod))
        except OverBudget as error:
            raise PluginError(str(error)) from None

    def trial(self, on_kept: Callable[[list[Pod], list[Pod]], None] | None = None) -> Trial:
        return Trial(self._state, self._trials, self._reserve_in_trial, on_kept)

    def _reserve_in_trial(
        self, pod: Pod, node: str
    ) -> tuple[Row, tuple[Reservation, ...]] | FitError:
        def attempt(pod: Pod, plan: Plan) -> tuple[Row, tuple[Reservation, ...]] | FitError:
            found = self._try_node(pod, plan, node) if node else self.choose(pod, plan)
            return found if isinstance(found, FitError) else (found, reserve(pod, plan, found))

        return self.ask(attempt, pod)

    def _try_node(self, pod: Pod, plan: Plan, node: str) -> Row | FitError:
        """The failure is that of a cluster with this node alone, and proposes no victims."""
        row = self._state.nodes.by_name[node]
        if self.admits(pod, plan, row):
            return row
        here = [e._replace(size=1) for e in self._diagnose(pod, plan) if e.nodes[row.index]]
        return FitError(Diagnosis.of(1, here, plan.refusal), Awaited.of([e.rule for e in here]))

    def _aborts(self, pod: Pod, plan: Plan) -> bool:
        may_abort = any(rule.plugin.may_abort(rule.need) for rule in plan.filters)
        return may_abort and any(each.reason.aborts for each in self._diagnose(pod, plan))

    def _draw(self, tied: Sequence[int] | Indexes) -> int:
        """Upstream's selectHost: any of those that tie."""
        drawn = self._undrawn.pop() if self._undrawn else self._random.random()
        if self._trials:
            self._trials[-1].on_undo(partial(self._undrawn.append, drawn))
        return int(tied[int(drawn * len(tied))])

    def _what_if(self, plan: Plan, rows: Indexes) -> WhatIf:
        return WhatIf(plan, self.score_cache, self._state, rows, self.trial)

    def _crowded(self, pod: Pod, plan: Plan) -> Values:
        """The nodes that fail once the pods nominated to them, of this priority or above, count."""
        state = self._state
        if not len(rows := Nominated.rows_for(pod, state)):
            return False
        crowded = np.zeros_like(state.nodes.alive)
        crowded[rows] = self._what_if(plan, rows).fails(Nominated(pod, state, rows))
        return crowded

    def _diagnose(self, pod: Pod, plan: Plan) -> list[Rejection]:
        if not len(self._state.nodes):
            return []
        crowded, remaining = list(self._diagnose_crowded(pod, plan)), self._state.nodes.alive
        for each in crowded:
            remaining = remaining & ~each.nodes
        results = ((rule, self.score_cache.rejections(rule)) for rule in plan.filters)
        return merged(chain(crowded, first_failures(results, remaining)))

    def _diagnose_crowded(self, pod: Pod, plan: Plan) -> Iterator[Rejection]:
        state = self._state
        if state.nominations.pods and len(rows := Nominated.rows_for(pod, state)):
            results = self._what_if(plan, rows).results(Nominated(pod, state, rows))
            for each in first_failures(results, np.ones(len(rows), dtype=bool)):
                nodes = np.zeros_like(state.nodes.alive)
                nodes[rows] = each.nodes
                yield each._replace(nodes=nodes)

    def _failure(self, pod: Pod, plan: Plan) -> FitError:
        state = self._state
        depends = {rule.plugin.depends for rule in plan.filters}
        stamp = state.version, state.now if Depends.TIME in depends else 0.0
        is_special = plan.has_claims or pod.uid in state.nominations.pods
        reusable = None not in depends and not is_special
        if reusable and (known := self._failures.get(plan)) and known[0] == stamp:
            return known[1]
        failure = self._fit_error(pod, plan, self._diagnose(pod, plan))
        if reusable and not failure.candidates:
            self._failures.put(plan, (stamp, failure))
        return failure

    def _fit_error(self, pod: Pod, plan: Plan, rejections: list[Rejection]) -> FitError:
        nodes, refusal = self._state.nodes, plan.refusal
        if refusal is not None and not refusal.plugin:
            return FitError(refusal.text, Awaited.of([]))
        if not len(nodes):
            return FitError(NO_NODES, Awaited.of([]))
        for rule, reason, _, _ in rejections:
            if reason.aborts:
                text = f'running "{rule.plugin.name}" filter plugin: {reason.text}'
                return FitError(text, Awaited.of([rule]), is_error=True)
        curable = evictable(rejections, nodes.alive)
        awaited = awaited_after(plan, rejections, curable)
        is_short = ClusterEvent.POD_LEFT in awaited.changes and not (refusal or plan.has_claims)
        failure = FitError(
            Diagnosis.of(len(nodes), rejections, refusal),
            awaited,
            keeps_nomination=True,
            shortage=shortage_of(rejections) if is_short else None,
        )
        return self._run_post_filter_plugins(pod, plan, rejections, curable, failure)

    def _run_post_filter_plugins(
        self, pod: Pod, plan: Plan, rejections: list[Rejection], curable: Mask, unaided: FitError
    ) -> FitError:
        """Upstream's RunPostFilterPlugins. It finds victims, and evicts none."""
        failure = unaided
        for plugin in plan.profile.at["postFilter"]:
            if isinstance(plugin, DefaultPreemption):
                found = plugin.search(pod, plan, curable, partial(self._what_if, plan))
                if isinstance(found, Candidates):
                    return failure.with_preemption(found)
                failure = failure.without_preemption(*found)
            elif plan.refusal is not None and plan.refusal.plugin != plugin.name:
                # Upstream adds a stray "not found" here.
                return FitError(unaided.cause, unaided.awaited)
            else:
                text, write = _post_filter(plugin, pod, plan, rejections, self._state.nodes.alive)
                failure = failure._replace(
                    cause=failure.adding(plugin.name, text) if text else failure.cause,
                    post_filter_write=write or failure.post_filter_write,
                )
        return failure


def _post_filter(
    plugin: Plugin, pod: Pod, plan: Plan, rejections: list[Rejection], alive: Mask
) -> PostFilterResult:
    reached = alive
    for rule in plan.filters:
        if rule.plugin is plugin:
            return plugin.post_filter(pod, rule.need, reached)
        for each in rejections:
            if each.rule == rule:
                reached = reached & ~each.nodes
    return plugin.post_filter(pod, None, reached)
