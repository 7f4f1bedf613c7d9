"""Finds fixes for waiting work, within a budget of trials that keeps a big report quick."""

from collections.abc import Sequence
from functools import cached_property

from berth.api.core.pod import Pod
from berth.api.kueue.workload import Workload
from berth.cluster.explain.pod import explain_pod
from berth.offline.controllers.workloads import Expansion
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Simulation
from berth.planning.suggestions.asked import NOTHING, Asked
from berth.planning.suggestions.change import Advice
from berth.planning.suggestions.for_pods import suggest_for_pods
from berth.planning.suggestions.for_workloads import cost_of_a_run, suggest_for_workload
from berth.planning.suggestions.moves import may_be_helped, with_moves_for_pods
from berth.planning.suggestions.whole_job import pods_needed_with
from berth.planning.what_if.edits import ownership
from berth.report.backlog import Diagnosis, Rejected

# Counts, not seconds, so that the same input gives the same page.
_POD_SEARCHES = 24
_PODS_TRIED_TOGETHER = 300
_WORKLOAD_SEARCHES = 12
_WORKLOAD_EFFORT = 100_000  # A search for a Workload costs as the input is big, in pods.
_MOVES_EFFORT = 50_000  # A search for moves first looks at every pod that runs.
_MOST_FIXES = 4


class Fixer:
    """Searches for fixes until its budget is spent."""

    def __init__(
        self, result: Simulation, inputs: Inputs, now: float, seed: int, asked: Asked | None
    ) -> None:
        self._asked = asked
        self._engine, self._inputs, self._now, self._seed = result.engine, inputs, now, seed
        self._scheduler, self._moves_effort = result.scheduler, _MOVES_EFFORT
        self._waiting = [each.pod for each in result.outcomes if each.node is None]
        self._pod_searches, self._pods_together = _POD_SEARCHES, _PODS_TRIED_TOGETHER
        pods = len(result.engine.placed) + len(result.outcomes)
        cost = cost_of_a_run(inputs, pods, len(result.workloads))
        affordable = max(1, _WORKLOAD_EFFORT // (cost + 1))
        self._workload_searches = min(affordable, _WORKLOAD_SEARCHES)

    def for_pods(self, pods: Sequence[Pod]) -> Diagnosis | None:
        """For them all if the budget allows and a fix exists, or else for the first.

        A fix for the pods of a job that an operator runs is always for the whole job.
        """
        if not self._pod_searches:
            return None
        self._pod_searches -= 1
        groups = (each for each in explain_pod(self._engine, pods[0]).rejected if each.plugin)
        rejected = sorted(
            (Rejected(len(g.nodes), g.reason, g.detail) for g in groups), reverse=True
        )
        if whole := pods_needed_with(pods[0], self._waiting, self._owners):
            found = self._suggest(whole)
            return _diagnosis(found, len(whole), rejected)
        if 1 < len(pods) <= self._pods_together:
            self._pods_together -= len(pods)
            if (found := self._suggest(pods)).suggestions:
                return _diagnosis(found, len(pods), rejected)
        found = self._suggest(pods[:1])
        return _diagnosis(found, 1, rejected)

    def _suggest(self, pods: Sequence[Pod]) -> Advice:
        advice = suggest_for_pods(self._inputs, self._engine, pods, self._asked or NOTHING)
        if self._moves_effort <= 0:
            return advice
        if may_be_helped(self._scheduler, pods):
            self._moves_effort -= len(self._engine.placed)
        return with_moves_for_pods(advice, self._inputs, self._scheduler, pods, self._now)

    @cached_property
    def _owners(self) -> Expansion:
        return ownership(self._inputs)

    def for_workload(self, workload: Workload) -> Diagnosis | None:
        if not self._workload_searches:
            return None
        self._workload_searches -= 1
        found = suggest_for_workload(
            self._inputs, self._scheduler, workload, self._now, self._seed, self._asked
        )
        return _diagnosis(found, 1)


def _diagnosis(advice: Advice, covers: int, rejected: Sequence[Rejected] = ()) -> Diagnosis:
    """With the best fix of each kind."""
    best: dict[frozenset[str], str] = {}
    for each in advice.suggestions:
        best.setdefault(frozenset(change.type for change in each.changes), str(each))
    return Diagnosis(list(best.values())[:_MOST_FIXES], covers, rejected, advice.is_cut_short)
