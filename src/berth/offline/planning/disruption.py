"""Which PodDisruptionBudgets would slow a drain, and which would never let it end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from berth.api.budgets import Budget
from berth.api.pod import Pod
from berth.offline.budgets import must_stay
from berth.offline.loading import Inputs
from berth.offline.planning.draining import DrainedPod
from berth.offline.simulation import Simulation
from berth.pods.preemption.budgets import Budgets


@dataclass(frozen=True)
class BudgetFinding:
    namespace: str
    name: str
    blocks: bool  # False: the drain only has to wait for replacements.
    message: str
    pods: list[Pod]  # Those of its pods that the drain evicts.


class _Coverage:
    """As the eviction API sees it: there, an empty selector covers the whole namespace."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._selective = Budgets()
        self._blanket: defaultdict[str, list[Budget]] = defaultdict(list)
        for each in budgets:
            if each.covers_namespace:
                self._blanket[each.namespace].append(each)
            else:
                self._selective.set((each.namespace, each.name), each)

    def of(self, pod: Pod) -> list[Budget]:
        return self._selective.covering(pod) + self._blanket.get(pod.namespace, [])

    def sort(self, pods: Iterable[Pod], namespaces: set[str]) -> defaultdict[Budget, list[Pod]]:
        found = defaultdict(list)
        for pod in pods:
            if pod.namespace in namespaces and not (pod.terminating or pod.is_hold):
                for budget in self.of(pod):
                    found[budget].append(pod)
        return found


def judge_budgets(
    given: Inputs, drained: list[DrainedPod], after: Simulation
) -> list[BudgetFinding]:
    """Those that block come first."""
    evicted = {each.pod.uid: each for each in drained if each.fate != "stays"}
    coverage = _Coverage(each for each in given.objects.values() if isinstance(each, Budget))
    scopes = {each.pod.namespace for each in evicted.values()}
    touched = coverage.sort((each.pod for each in evicted.values()), scopes)
    if not touched:
        return []
    scopes = {each.namespace for each in touched}
    # The drain starts once all else has settled, with the pods that it evicts still in place.
    settled = {each.pod.uid: each.pod for each in after.outcomes} | after.engine.state.placed
    at_start = coverage.sort((settled | {u: e.pod for u, e in evicted.items()}).values(), scopes)
    as_given = _Coverage(touched).sort(given.pods.values(), scopes)
    findings = []
    for budget, pods in touched.items():
        unready = _unready(budget, as_given[budget])
        allowed = _headroom(budget, at_start[budget]) - unready
        gone = sum(evicted[pod.uid].node is None for pod in pods)
        if reason := next(_blockers(budget, pods, coverage, allowed, gone, unready), ""):
            findings.append(BudgetFinding(budget.namespace, budget.name, True, reason, pods))
        elif len(pods) > allowed:
            pace = f"{len(pods):,} of its pods must go, {allowed:,} at a time"
            findings.append(BudgetFinding(budget.namespace, budget.name, False, pace, pods))
    return sorted(findings, key=lambda each: (not each.blocks, each.namespace, each.name))


def _headroom(budget: Budget, pods: list[Pod]) -> int:
    return sum(bool(pod.node_name) for pod in pods) - must_stay(budget, len(pods))


def _unready(budget: Budget, pods: list[Pod]) -> int:
    """How many fewer evictions its status allows than if every bound pod were ready."""
    if budget.allowed is None:
        return 0
    headroom = _headroom(budget, pods)
    return headroom - budget.allowed if budget.allowed else max(0, headroom)


def _blockers(
    budget: Budget, pods: list[Pod], coverage: _Coverage, allowed: int, gone: int, unready: int
) -> Iterator[str]:
    """`gone` of the `pods` get no replacement that runs, and so use up the budget for good."""
    for pod in pods:
        if other := next((each for each in coverage.of(pod) if each is not budget), None):
            yield f"{other.name} also covers {pod.name}, and a pod with two cannot be evicted"
    if allowed <= 0 < allowed + unready:
        yield "it allows no eviction until more of its pods are ready"
    elif allowed <= 0:
        is_least = budget.max_unavailable is None
        limit = budget.min_available if is_least else budget.max_unavailable
        yield f"{'minAvailable' if is_least else 'maxUnavailable'}: {limit} allows no eviction"
    elif gone >= allowed and len(pods) > allowed:
        # kubectl evicts in no order, so those that never come back may go first.
        yield (
            f"{len(pods):,} of its pods must go, it allows {allowed:,} to be missing,"
            f" and {gone:,} would not come back"
        )
