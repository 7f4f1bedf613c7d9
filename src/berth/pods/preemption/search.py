"""Upstream's choice of victims: take off every lower pod, then put back each one that can stay."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from berth.api.core.pod import Pod
from berth.pods.bounded_cache import BoundedCache
from berth.pods.cache.pod_delta import PodDelta, Weight
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Indexes, Integers, Mask, Row, Values
from berth.pods.framework.candidates import MEASURES, Candidate, Candidates, harms_of, least_harmful
from berth.pods.framework.fit_error import first_failures
from berth.pods.framework.runtime import Plan
from berth.pods.preemption.potential_victims import PotentialVictims
from berth.pods.what_if import Nominated, WhatIf

_NO_VICTIMS = "No preemption victims found for incoming pod"
_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_MOST_KEPT = 8
_FEW_ROWS = 4  # Up to this many changed rows, plain Python beats NumPy's cost for each call.


class _AllRemoved(PodDelta):
    """Every potential victim is removed. A hopeless pod gets no further, so this is cheap."""

    def __init__(
        self, potential_victims: PotentialVictims, rows: Indexes, arriving: PodDelta
    ) -> None:
        self._potential_victims, self._rows, self._arriving = potential_victims, rows, arriving
        self._totals: dict[Weight, Integers] = {}

    def added(self, weight: Weight) -> Values:
        return self._arriving.added(weight)

    def removed(self, weight: Weight) -> Values:
        if weight not in self._totals:
            self._totals[weight] = self._weigh(weight)
        return self._totals[weight]

    def moved(self, position: int) -> tuple[Sequence[Pod], Sequence[Pod]]:
        return self._arriving.moved(position)[0], self._potential_victims.pods[self._rows[position]]

    def _weigh(self, weight: Weight) -> Integers:
        return self._potential_victims.totals(weight, self._rows)


class _Reprieves(_AllRemoved):
    def __init__(
        self, potential_victims: PotentialVictims, rows: Indexes, arriving: PodDelta
    ) -> None:
        super().__init__(potential_victims, rows, arriving)
        groups = potential_victims.groups[: potential_victims.counts[rows].max()]
        self._groups = groups.take(rows, axis=1).astype(np.intp)  # Else each `take` converts them.
        self.is_removed: Mask = self._groups > 0

    def moved(self, position: int) -> tuple[Sequence[Pod], Sequence[Pod]]:
        arriving, pods = super().moved(position)
        return arriving, [pods[slot] for slot in self.is_removed[:, position].nonzero()[0].tolist()]

    def run(self, fails: Callable[[PodDelta], Mask]) -> Mask:
        """Puts each pod back in turn, as upstream's reprievePod, if the preemptor still fits."""
        for slot, groups in enumerate(self._groups):
            self.is_removed[slot] = False
            self._add(groups, np.subtract)
            self.is_removed[slot] = must_go = fails(self) & (groups > 0)
            self._add(groups * must_go, np.add)
        return self.is_removed

    def _add(self, groups: Values, operation: np.ufunc) -> None:
        for weight, total in self._totals.items():
            operation(total, self._potential_victims.weights(weight).take(groups), out=total)

    def _weigh(self, weight: Weight) -> Integers:
        totals: Integers = (
            self._potential_victims.weights(weight).take(self._groups * self.is_removed).sum(axis=0)
        )
        return totals


class _Findings:
    """The victims on every node, kept so that a like preemptor searches only what has changed."""

    def __init__(self, potential_victims: PotentialVictims, state: ClusterState) -> None:
        self._potential_victims, self._state = potential_victims, state
        self._is_victim = np.zeros_like(potential_victims.violating)
        self._is_candidate = np.zeros_like(potential_victims.stale)
        self._harms = np.empty((MEASURES, len(self._is_candidate)))
        # Which candidates tie for the best, and their harms. With none, they are found anew.
        self._is_best = np.zeros_like(self._is_candidate)
        self._least: list[float] = []
        self._searched: Mask
        self._edition: int
        self._positions: tuple[int, int]

    def outdated(self, evictable: Mask) -> Indexes | None:
        """Forgets what may no longer hold, and gives the rows to search. None: search all."""
        nodes, potential_victims = self._state.nodes, self._potential_victims
        rows = nodes.changed_since(self._positions[0])
        nominated = self._state.nominations.changed_since(self._positions[1])
        has_widened = len(self._is_victim) != len(potential_victims.groups)
        if rows is None or nominated is None or has_widened:
            return None
        changed = self._searched != evictable
        changed[rows + nominated] = True
        if self._edition != potential_victims.edition:
            changed |= potential_victims.editions > self._edition
        self._is_candidate = self._is_candidate > changed
        outdated: Indexes = (changed & evictable).nonzero()[0]
        return outdated

    def add(self, rows: Indexes, is_victim: Mask) -> None:
        potential_victims, slots = self._potential_victims, len(is_victim)

        def part(matrix: Values) -> Values:
            return matrix[:slots].take(rows, axis=1)

        violations = (part(potential_victims.violating) & is_victim).sum(axis=0)
        self._harms[:, rows] = harms_of(
            is_victim, part(potential_victims.priority), part(potential_victims.started), violations
        )
        self._is_victim[:slots, rows], self._is_victim[slots:, rows] = is_victim, False
        # A node that only an extender rejected needs no victim, and so gains nothing from one.
        self._is_candidate[rows] = has_victims = is_victim.any(axis=0)
        if len(rows) > _FEW_ROWS:
            self._is_best[:], self._least = False, []
            return
        for index in rows[has_victims].tolist():
            if (harms := self._harms[:, index].tolist()) < self._least:
                self._is_best[:], self._least = False, []
            self._is_best[index] = harms == self._least

    def conclude(self, evictable: Mask) -> Candidates:
        """All of `evictable` is now up to date."""
        self._searched, self._edition = evictable, self._potential_victims.edition
        self._positions = self._state.nodes.position, self._state.nominations.position
        rows = self._is_candidate.nonzero()[0]
        if not len(tied := self._is_best.take(rows).nonzero()[0]) and len(rows):
            tied = least_harmful(self._harms, rows)
            self._is_best[rows[tied]] = True
            self._least = self._harms[:, rows[tied[0]]].tolist()
        return Candidates(self._harms, rows, tied, self._candidate_on, self._row_of)

    def _candidate_on(self, index: int) -> Candidate:
        victims = compress(self._potential_victims.pods[index], self._is_victim[:, index].tolist())
        node = self._state.nodes.row(index).node.name
        return Candidate.of(node, victims, int(self._harms.item(0, index)))

    def _row_of(self, node: str) -> int | None:
        row = self._state.nodes.by_name.get(node)
        return None if row is None else row.index


class VictimSearch:
    """Upstream's selectVictimsOnNode, on all nodes at once."""

    def __init__(
        self, state: ClusterState, lacks_room: Callable[[Plan, Row, Sequence[Pod]], bool]
    ) -> None:
        """`lacks_room` is true only of a node that would fail even without these pods."""
        self._state, self._lacks_room = state, lacks_room
        self._kept: BoundedCache[Hashable, _Findings] = BoundedCache(_MOST_KEPT)

    def run(
        self,
        pod: Pod,
        plan: Plan,
        evictable: Mask,
        potential_victims: PotentialVictims | None,
        what_if: Callable[[Indexes], WhatIf],
    ) -> Candidates | dict[str, int]:
        """With no candidate, it gives each reason's count."""
        state, searched = self._state, int(np.count_nonzero(evictable))
        reasons = defaultdict(
            int, {_NOT_HELPFUL: len(state.nodes) - searched, _NO_VICTIMS: searched}
        )
        if potential_victims is None:
            return reasons
        potential_victims.refresh(evictable)
        search = partial(self._victims, pod, potential_victims, what_if)

        key = self._likeness(pod, plan, potential_victims)
        findings = self._kept.get(key) if key else None
        if findings is not None and (rows := findings.outdated(evictable)) is not None:
            if len(rows) <= _FEW_ROWS:
                rows = self._with_room(plan, rows, potential_victims)
            if len(rows) and (found := search(rows, defaultdict(int))):
                findings.add(*found)
            if candidates := findings.conclude(evictable):
                return candidates
        self._kept.drop(key)

        if not (found := search(evictable.nonzero()[0], reasons)):
            return reasons
        findings = _Findings(potential_victims, state)
        findings.add(*found)
        if key:
            self._kept.put(key, findings)
        return findings.conclude(evictable) or reasons

    def _with_room(self, plan: Plan, rows: Indexes, potential_victims: PotentialVictims) -> Indexes:
        """The node that the last preemptor took seldom has room for the next."""
        row, pods = self._state.nodes.row, potential_victims.pods
        left = [at for at in rows.tolist() if not self._lacks_room(plan, row(at), pods[at])]
        return np.array(left, np.intp)

    def _likeness(self, pod: Pod, plan: Plan, potential_victims: PotentialVictims) -> Hashable:
        """What preemptors share if they have the same victims on a node that has not changed.

        None for one whose victims also depend on other nodes, or on its own nomination.
        """
        state = self._state
        if pod.uid in state.nominations.pods or plan.has_claims:
            return None
        if not all(rule.plugin.is_local(rule.need) for rule in plan.filters):
            return None
        cluster = state.nodes.edition, state.groupings
        return plan.filters, pod.shape.priority, potential_victims, cluster

    def _victims(
        self,
        pod: Pod,
        potential_victims: PotentialVictims,
        what_if: Callable[[Indexes], WhatIf],
        rows: Indexes,
        reasons: defaultdict[str, int],
    ) -> tuple[Indexes, Mask] | None:
        """The rows where the pod could fit, and their victims. It counts why others fail."""
        state = self._state
        if not len(rows := rows[potential_victims.counts[rows] > 0]):
            return None
        filters, hopeful = what_if(rows), np.ones(len(rows), dtype=bool)
        nominated = Nominated(pod, state, rows)
        # The pod must fit both with the nominated pods and, for affinity's sake, without them.
        for arriving in (nominated, PodDelta()) if state.nominations.pods else (nominated,):
            for rejection in first_failures(
                filters.results(_AllRemoved(potential_victims, rows, arriving)), hopeful
            ):
                reasons[rejection.reason.text] += rejection.size
                hopeful = hopeful & ~rejection.nodes
        left = int(np.count_nonzero(hopeful))
        reasons[_NO_VICTIMS] -= len(rows) - left
        if not left:
            return None
        if left < len(rows):
            rows = rows[hopeful]
            filters, nominated = what_if(rows), Nominated(pod, state, rows)
        return rows, _Reprieves(potential_victims, rows, nominated).run(filters.fails)
