"""Each node's pods below some priority, as matrices: a column a node, in order of reprieve."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from berth.api.codec.kind import Auxiliary
from berth.api.core.budget_index import Budgets, Key
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.pod import Pod
from berth.pods.bounded_cache import BoundedCache
from berth.pods.cache.pod_delta import Weight
from berth.pods.cache.state import ClusterState, Tracker, VictimScope
from berth.pods.cache.views import Indexes, Integers, Mask, Row
from berth.pods.framework.candidates import by_importance, start_of

_MOST_KEPT = 8
_FEW_ROWS = 32  # Summing so many is quicker than finding what has changed.
_MOST_WEIGHTS = 64
_HEAVIEST = 2**55  # So that a node's sum fits in int64.


class PotentialVictims:
    """The pods below one priority. A node's are listed when first asked for after a change."""

    def __init__(self, below: int, state: ClusterState, budgets: Budgets) -> None:
        self._below, self._state, self._budgets = below, state, budgets
        self._spares_queued = state.victim_scope is VictimScope.UNQUEUED
        size = len(state.nodes.rows)
        self.stale = np.ones(size, dtype=bool)
        self.rows_under: dict[Key, set[int]] = {}
        self.pods: list[Sequence[Pod]] = [()] * size
        self.counts = np.zeros(size, dtype=np.intp)
        # Pods that no Weight can tell apart form a group, weighed once. Group 0 is an empty slot.
        self.groups = np.zeros((0, size), dtype=np.int32)
        self.priority = np.zeros((0, size), dtype=np.int32)
        self.started = np.zeros((0, size))
        self.violating = np.zeros((0, size), dtype=bool)
        self._group_ids: dict[Hashable, int] = {}
        self._samples: list[Pod] = []
        self._weights: BoundedCache[Hashable, Integers] = BoundedCache(_MOST_WEIGHTS)
        self.edition = 0  # Rises whenever rows are listed.
        self.editions = np.zeros(size, dtype=np.int64)  # The one at which each row last was.
        # Each has the edition at which it was summed.
        self._totals: BoundedCache[Hashable, tuple[Integers, int]] = BoundedCache(_MOST_WEIGHTS)

    @property
    def is_spent(self) -> bool:
        """The table has grown, or most of the groups on record have left."""
        state = self._state
        return len(self.stale) != len(state.nodes.rows) or len(self._samples) > 1000 + 2 * len(
            state.placed
        )

    def refresh(self, rows: Mask) -> None:
        if stale := (rows & self.stale).nonzero()[0].tolist():
            self.edition += 1
            for index in stale:
                self._list_victims(self._state.nodes.row(index))

    def weights(self, weight: Weight) -> Integers:
        """By group."""
        listers = self._state.listers
        known = self._weights.get(key := (weight, listers.namespaces_version))
        if known is None:
            known = np.zeros(1, dtype=np.int64)
        if fresh := self._samples[len(known) - 1 :]:
            more = [min(int(weight.of(pod, listers)), _HEAVIEST) for pod in fresh]
            known = self._weights.put(key, np.concatenate([known, more]))
        return known

    def totals(self, weight: Weight, rows: Indexes) -> Integers:
        if len(rows) <= _FEW_ROWS:
            return self._sum(weight, rows)
        key = weight, self._state.listers.namespaces_version
        totals, edition = self._totals.get(key) or (np.zeros_like(self.editions), 0)
        if edition != self.edition:
            changed = (self.editions > edition).nonzero()[0]
            totals[changed] = self._sum(weight, changed)
            self._totals.put(key, (totals, self.edition))
        return totals.take(rows)

    def _sum(self, weight: Weight, rows: Indexes) -> Integers:
        totals: Integers = self.weights(weight).take(self.groups.take(rows, axis=1)).sum(axis=0)
        return totals

    def _list_victims(self, row: Row) -> None:
        below = self._below
        lower = [pod for pod in row.pods.values() if pod.shape.priority < below]
        if self._spares_queued:
            lower = [pod for pod in lower if not (pod.is_hold or self._state.is_queued(pod))]
        pods, index = sorted(lower, key=by_importance), row.index
        violating, budgets = self._budgets.violations(pods)
        for key in budgets:
            self.rows_under.setdefault(key, set()).add(index)
        # Those whose eviction would break a budget get the first chance to stay.
        if breaking := sum(violating):
            ranked = sorted(zip(violating, pods, strict=True), key=lambda each: not each[0])
            pods = [pod for _, pod in ranked]
        count = len(pods)
        if count > len(self.groups):
            self._widen(count)
        self.pods[index], self.counts[index], self.stale[index] = pods, count, False
        self.editions[index] = self.edition
        self.groups[:, index] = [*map(self._group_of, pods), *[0] * (len(self.groups) - count)]
        self.priority[:count, index] = [pod.shape.priority for pod in pods]
        self.started[:count, index] = list(map(start_of, pods))
        self.violating[:, index] = False
        if breaking:
            self.violating[:breaking, index] = True

    def _group_of(self, pod: Pod) -> int:
        key = pod.shape, pod.usage, pod.namespace, pod.labels
        if (number := self._group_ids.get(key)) is None:
            self._samples.append(pod)
            number = self._group_ids[key] = len(self._samples)
        return number

    def _widen(self, slots: int) -> None:
        padding = (0, slots + slots // 4 - len(self.groups)), (0, 0)
        self.groups, self.priority = np.pad(self.groups, padding), np.pad(self.priority, padding)
        self.started, self.violating = (
            np.pad(self.started, padding),
            np.pad(self.violating, padding),
        )


class PotentialVictimsCache(Tracker):
    """The PotentialVictims of recent priorities. A cluster where no pod fails never makes it."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._priorities: defaultdict[int, int] = defaultdict(int)
        self._kept: dict[tuple[int, VictimScope], PotentialVictims] = {}

    def lowest_priority(self) -> float:
        return min(self._priorities) if self._priorities else math.inf

    def below(self, priority: int, budgets: Budgets) -> PotentialVictims | None:
        """None if no placed pod has a lower priority."""
        if not (lower := [each for each in self._priorities if each < priority]):
            return None
        bound = max(lower) + 1  # Priorities with the same pods below them share one.
        potential_victims = self._kept.pop(key := (bound, self.state.victim_scope), None)
        if potential_victims is None or potential_victims.is_spent:
            potential_victims = PotentialVictims(bound, self.state, budgets)
        if len(self._kept) >= _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = potential_victims
        return potential_victims

    def assume(self, pod: Pod, row: Row) -> None:
        self._priorities[pod.shape.priority] += 1
        if self._kept:
            self.refresh(pod, row)

    def forget(self, pod: Pod, row: Row) -> None:
        self._priorities[priority := pod.shape.priority] -= 1
        if not self._priorities[priority]:
            del self._priorities[priority]
        self.refresh(pod, row)

    def refresh(self, pod: Pod, row: Row) -> None:
        for (bound, _), potential_victims in self._kept.items():
            if pod.shape.priority < bound and row.index < len(potential_victims.stale):
                potential_victims.stale[row.index] = True

    def rebudget(self, key: Key, covers_others: bool) -> None:
        for potential_victims in self._kept.values():
            potential_victims.stale[list(potential_victims.rows_under.pop(key, ()))] = True
            if covers_others:
                potential_victims.stale[:] = True


class BudgetTracker(Tracker):
    """Keeps the PodDisruptionBudgets, and marks the nodes whose order of reprieve they alter."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.budgets = Budgets()
        self._victims_cache: PotentialVictimsCache | None = None

    def potential_victims(self, priority: int) -> PotentialVictims | None:
        self._victims_cache = self._victims_cache or self.state.tracker(PotentialVictimsCache)
        return self._victims_cache.below(priority, self.budgets)

    def learn(self, obj: Auxiliary, exists: bool) -> None:
        """A budget never forbids preemption, so no change to one wakes a pod."""
        if isinstance(obj, PodDisruptionBudget):
            old = self.budgets.by_key.get(key := (obj.namespace, obj.name))
            self.budgets.set(key, obj if exists else None)
            if self._victims_cache is not None:
                self._victims_cache.rebudget(key, old is None or old.selector != obj.selector)
