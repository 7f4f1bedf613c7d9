"""Upstream's choice of victims: take off every lower pod, then put back each one that can stay."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from berth.api.pod import Pod
from berth.pods.diagnosis import first_failures
from berth.pods.preemption.candidates import Candidates
from berth.pods.preemption.lineup import Lineup
from berth.pods.shifts import Shift, Weight
from berth.pods.state import ClusterState
from berth.pods.views import Indexes, Integers, Mask, Values
from berth.pods.what_if import Nominated, WhatIf

_NO_VICTIMS = "No preemption victims found for incoming pod"
_NOT_HELPFUL = "Preemption is not helpful for scheduling"


class _Eviction(Shift):
    """At first every lined-up pod is off its node."""

    def __init__(self, lineup: Lineup, rows: Indexes, arriving: Shift) -> None:
        self._lineup, self._rows, self.arriving = lineup, rows, arriving
        self._kin = lineup.kin[: lineup.counts[rows].max()].take(rows, axis=1)
        self.is_off: Mask = self._kin > 0
        self._weighed: dict[Weight, tuple[Integers, Integers]] = {}

    def added(self, weight: Weight) -> Values:
        return self.arriving.added(weight)

    def removed(self, weight: Weight) -> Values:
        if weight not in self._weighed:
            by_slot = self._lineup.weights(weight).take(self._kin)
            self._weighed[weight] = by_slot, (by_slot * self.is_off).sum(axis=0)
        return self._weighed[weight][1]

    def moved(self, position: int) -> tuple[Sequence[Pod], Sequence[Pod]]:
        pods, slots = self._lineup.pods[self._rows[position]], self.is_off[:, position].nonzero()[0]
        return self.arriving.moved(position)[0], [pods[slot] for slot in slots.tolist()]

    def reprieve(self, slot: int, fails: Callable[[Shift], Mask]) -> None:
        """Puts back this slot's pod on each node where the preemptor then still fits."""
        present = self.is_off[slot].copy()
        self.is_off[slot] = False
        for by_slot, total in self._weighed.values():
            total -= by_slot[slot]
        self.is_off[slot] = must_go = present & fails(self)
        for by_slot, total in self._weighed.values():
            total += by_slot[slot] * must_go


def find_victims(
    pod: Pod,
    evictable: Mask,
    lineup: Lineup | None,
    state: ClusterState,
    what_if: Callable[[Indexes], WhatIf],
) -> Candidates | Counter[str]:
    """With no candidate, how many nodes give each reason."""
    rows = evictable.nonzero()[0]
    reasons = Counter({_NOT_HELPFUL: len(state.nodes) - len(rows), _NO_VICTIMS: len(rows)})
    if lineup is None:
        return reasons
    lineup.refresh(rows)
    if not len(rows := rows[lineup.counts[rows] > 0]):
        return reasons

    judge, hopeful = what_if(rows), np.ones(len(rows), dtype=bool)
    eviction, nominated = _Eviction(lineup, rows, Shift()), Nominated(pod, state, rows)
    # The pod must fit both with the nominated pods and, for affinity's sake, without them.
    for eviction.arriving in (nominated, Shift()) if state.nominations.pods else (nominated,):
        for rejection in first_failures(judge.verdicts(eviction), hopeful):
            reasons[rejection.reason.text] += rejection.size
            hopeful = hopeful & ~rejection.nodes
    reasons[_NO_VICTIMS] -= len(rows) - int(np.count_nonzero(hopeful))
    if not hopeful.any():
        return reasons
    eviction.arriving = nominated
    if not hopeful.all():
        rows = rows[hopeful]
        judge, eviction = what_if(rows), _Eviction(lineup, rows, Nominated(pod, state, rows))

    for slot in range(len(eviction.is_off)):
        eviction.reprieve(slot, judge.fails)
    # A node that only an extender rejected needs no victim, and so gains nothing from one.
    needs_victims = eviction.is_off.any(axis=0)
    if not needs_victims.any():
        return reasons
    is_victim = eviction.is_off.compress(needs_victims, axis=1)
    return _candidates(lineup, rows[needs_victims], is_victim, state)


def _candidates(lineup: Lineup, rows: Indexes, is_victim: Mask, state: ClusterState) -> Candidates:
    def part(matrix: Values) -> Values:
        return matrix[: len(is_victim)].take(rows, axis=1)

    def lined_up(position: int) -> tuple[str, Sequence[Pod]]:
        return state.nodes.row(rows[position]).node.name, lineup.pods[rows[position]]

    violations = (part(lineup.violating) & is_victim).sum(axis=0)
    return Candidates(is_victim, part(lineup.priority), part(lineup.started), violations, lined_up)
