"""One attempt: judge a pod against the cluster as it is. Nothing is left changed."""

import random
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.pod import Pod
from berth.api.selectors import share_labels
from berth.pods.bounded import BoundedCache
from berth.pods.census import NOMINATED
from berth.pods.diagnosis import Failure, Overrides, Rejection, causes_at, diagnose, summarise
from berth.pods.plan import Plan
from berth.pods.plugin import Depends, Refusal, Reservation
from berth.pods.scoreboard import Scoreboard, Standings
from berth.pods.state import ClusterState
from berth.pods.views import Row

_NO_OVERRIDES: Overrides = {}


class Scored(NamedTuple):
    total: int
    by_plugin: dict[str, int]


class Assessment(NamedTuple):
    """An attempt in full."""

    scores: dict[str, Scored]  # By feasible node.
    rejections: list[Rejection]
    refusal: Refusal | None
    message: str


def reserve(pod: Pod, plan: Plan, row: Row) -> tuple[Reservation, ...]:
    """Sets aside all that the pod needs on the node, or nothing."""
    if not pod.shape.has_claims:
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


class Cycle:
    def __init__(self, state: ClusterState, seed: int) -> None:
        self._state = state
        self._board = Scoreboard(state)
        self.random = random.Random(seed)
        # Pods that look alike tend to fail in a row, with nothing changed between them.
        self._failures: BoundedCache[Plan, tuple[tuple[int, float], Failure]] = BoundedCache(256)

    def choose(self, pod: Pod, plan: Plan) -> Row | Failure:
        nodes = self._state.nodes
        overrides = self._nominations(pod, plan) if self._state.nominated else _NO_OVERRIDES
        if pod.nominated_node:
            row = nodes.by_name.get(pod.nominated_node)
            if row is not None and row.index not in overrides and self.fits(plan, row):
                return row
        standings = self._standings(plan, overrides)
        if standings is None:
            return self._failure(pod, plan, overrides)
        leaders = standings.leaders()
        return nodes.row(leaders.item(int(self.random.random() * len(leaders))))

    def fits(self, plan: Plan, row: Row) -> bool:
        return plan.refusal is None and not causes_at(plan, self._board, row)

    def assess(self, pod: Pod, plan: Plan) -> Assessment:
        state = self._state
        overrides = self._nominations(pod, plan)
        rejections = diagnose(plan, self._board, state, overrides) if len(state.nodes) else []
        standings = self._standings(plan, overrides)
        if standings is None:
            message = summarise(pod, plan, rejections, state).message
            return Assessment({}, rejections, plan.refusal, message)

        feasible, totals = standings.feasible, standings.feasible_totals().tolist()
        parts = {
            rule.plugin.name: np.broadcast_to(scores, feasible.count).tolist()
            for rule in plan.scores
            if (scores := self._board.scores(rule, feasible)) is not None
        }
        scored = {
            state.nodes.row(index).node.name: Scored(
                totals[position], {name: values[position] for name, values in parts.items()}
            )
            for position, index in enumerate(feasible.mask.nonzero()[0].tolist())
        }
        return Assessment(scored, rejections, None, "")

    def _standings(self, plan: Plan, overrides: Overrides) -> Standings | None:
        nodes = self._state.nodes
        if plan.refusal is not None or not nodes.by_name:
            return None
        if not overrides:
            return self._board.standings(plan)
        barred = np.zeros_like(nodes.alive)
        barred[list(overrides)] = True
        return self._board.standings(plan, barred)

    def _nominations(self, pod: Pod, plan: Plan) -> Overrides:
        """A node must also pass with the pods nominated to it, of this priority or above."""
        state = self._state
        by_node: dict[str, list[Pod]] = {}
        for other in state.nominated.values():
            waits = other.uid != pod.uid and other.uid not in state.placed
            if waits and other.shape.priority >= pod.shape.priority:
                by_node.setdefault(other.nominated_node, []).append(other)
        overrides = {}
        for name, others in by_node.items():
            if (row := state.nodes.by_name.get(name)) is None:
                continue
            for other in others:
                labels = share_labels(other.labels | {NOMINATED: ""})
                state.place(replace(other, node_name=name, labels=labels))
            try:
                if causes := causes_at(plan, self._board, row):
                    overrides[row.index] = causes
            finally:
                for other in others:
                    state.unplace(other.uid)
        return overrides

    def _failure(self, pod: Pod, plan: Plan, overrides: Overrides) -> Failure:
        state = self._state
        depends = {rule.plugin.depends for rule in plan.filters}
        stamp = state.version, state.now if Depends.TIME in depends else 0.0
        reusable = None not in depends and not state.nominated and not pod.shape.has_claims
        if reusable and (known := self._failures.get(plan)) and known[0] == stamp:
            return known[1]
        rejections = diagnose(plan, self._board, state, overrides) if len(state.nodes) else []
        failure = summarise(pod, plan, rejections, state)
        if reusable:
            self._failures.put(plan, (stamp, failure))
        return failure
