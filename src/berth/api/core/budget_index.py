"""The PodDisruptionBudgets, and which evictions would break one."""

from collections.abc import Iterable, Sequence

from berth.api.core.constraints import PodMatcher
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.pod import Pod
from berth.api.core.selector_index import SelectorIndex

Key = tuple[str, str]


class Budgets:
    """The PodDisruptionBudgets, indexed by selector."""

    def __init__(self) -> None:
        self.by_key: dict[Key, PodDisruptionBudget] = {}
        self._index: SelectorIndex[Key] = SelectorIndex()

    def set(self, key: Key, budget: PodDisruptionBudget | None) -> None:
        if self.by_key.pop(key, None) is not None:
            self._index.remove(key)
        if budget is not None:
            self.by_key[key] = budget
            self._index.add(key, PodMatcher(budget.selector, frozenset([budget.namespace])))

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        if not self.by_key:
            return []
        found = (self.by_key[key] for key in self._index.candidates(pod.namespace, pod.labels))
        return [
            each
            for each in found
            if each.namespace == pod.namespace
            and each.selector is not None
            and pod.labels
            and each.selector.matches(pod.labels)
        ]

    def violations(self, pods: Sequence[Pod]) -> tuple[list[bool], Iterable[Key]]:
        """Whether each pod breaks a budget if they go in this order; and the budgets that count.

        This is upstream's filterPodsWithPDBViolation.
        """
        if not self.by_key:
            return [False] * len(pods), ()
        left: dict[Key, int] = {}
        results = []
        for pod in pods:
            violates = False
            for budget in self.covering(pod):
                key = budget.namespace, budget.name
                left.setdefault(key, budget.allowed or 0)
                if pod.name not in budget.disrupted:
                    left[key] -= 1
                    violates |= left[key] < 0
            results.append(violates)
        return results, left
