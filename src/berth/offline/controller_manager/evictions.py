"""The eviction API, with the budgets' statuses kept up to date."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.budget_index import Budgets
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.pod import Pod
from berth.offline.controller_manager.pod_store import PodStore
from berth.offline.controllers.disruption import BudgetStatus, ScaleOf, budget_status

_Key = tuple[str, str]


class Refusal(NamedTuple):
    """Why a pod cannot be evicted now."""

    budgets: list[PodDisruptionBudget]
    status: BudgetStatus


class Evictions:
    """A namespace's pods are sorted into its budgets before any of them changes."""

    def __init__(self, store: PodStore, scale_of: ScaleOf) -> None:
        self._store, self._scale_of = store, scale_of
        self._selective = Budgets()
        self._in = defaultdict[str, dict[str, PodDisruptionBudget]](dict)
        self._blanket = defaultdict[str, dict[str, PodDisruptionBudget]](dict)  # Empty selectors.
        self._members: dict[_Key, dict[str, None]] = {}
        self._statuses: dict[_Key, BudgetStatus] = {}
        self._unseen: dict[_Key, int] = {}  # Pods that its stored status counts as not healthy.
        self._sorted: set[str] = set()
        self._changed: dict[_Key, None] = {}
        for each in store.inputs.objects.values():
            if type(each) is PodDisruptionBudget:
                self.learn(each)

    def learn(self, budget: PodDisruptionBudget) -> None:
        self._in[budget.namespace][budget.name] = budget
        self._blanket[budget.namespace].pop(budget.name, None)
        if budget.covers_namespace:
            self._blanket[budget.namespace][budget.name] = budget
        self._selective.set(key := (budget.namespace, budget.name), budget)
        if budget.namespace in self._sorted:
            pods = self._store.in_namespace(budget.namespace)
            self._members[key] = {pod.uid: None for pod in pods if budget in self.covering(pod)}
            self._statuses.pop(key, None)
            self._changed[key] = None

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Here an empty selector matches every pod, and a pod with no labels can be matched."""
        if not (budgets := self._in.get(pod.namespace)):
            return []
        if not pod.labels:
            return [
                e
                for e in budgets.values()
                if e.covers_namespace or (e.selector and e.selector.matches({}))
            ]
        return [*self._selective.covering(pod), *self._blanket[pod.namespace].values()]

    def sort(self, namespace: str) -> None:
        if namespace in self._sorted:
            return
        self._sorted.add(namespace)
        store = self._store
        for name in self._in[namespace]:
            self._members[namespace, name] = {}
        for pod in store.in_namespace(namespace) if self._in[namespace] else []:
            for budget in self.covering(pod):
                self._members[namespace, budget.name][pod.uid] = None
        for name, budget in self._in[namespace].items():
            if budget.allowed is not None:
                own = (store.inputs.pods.get(uid) for uid in self._members[namespace, name])
                allowed = self._count(budget, [pod for pod in own if pod]).allowed
                self._unseen[namespace, name] = max(0, allowed - budget.allowed)

    def notice(self, pod: Pod, exists: bool) -> None:
        self.sort(pod.namespace)
        for budget in self.covering(pod):
            key = budget.namespace, budget.name
            self._statuses.pop(key, None)
            self._changed[key] = None
            if exists:
                self._members[key][pod.uid] = None
            else:
                self._members[key].pop(pod.uid, None)

    def forget_statuses(self) -> None:
        """A controller's size has changed."""
        self._statuses.clear()

    def status(self, budget: PodDisruptionBudget) -> BudgetStatus:
        self.sort(budget.namespace)
        if (key := (budget.namespace, budget.name)) not in self._statuses:
            pods = [self._store.pods[uid] for uid in self._members[key]]
            self._statuses[key] = self._count(budget, pods, self._unseen.get(key, 0))
        return self._statuses[key]

    def publish(self) -> None:
        """Tells the scheduler, whose preemption reads what each budget allows."""
        changed, self._changed = self._changed, {}
        for namespace, name in changed:
            budget = self._in[namespace][name]
            new = replace(budget, allowed=self.status(budget).allowed, disrupted=frozenset())
            self._store.simulator.update(new, "pods")

    def refusal(self, pod: Pod) -> Refusal | None:
        store = self._store
        if not (store.has_started(pod) and (budgets := self.covering(pod))):
            return None
        status = self.status(budget := budgets[0])
        if len(budgets) > 1:
            return Refusal(budgets, status)
        is_met = status.healthy >= status.desired > 0
        if not store.is_ready(pod) and (budget.lets_unready_go or is_met):
            return None
        return None if status.allowed else Refusal(budgets, status)

    def _count(self, budget: PodDisruptionBudget, pods: list[Pod], unseen: int = 0) -> BudgetStatus:
        healthy = sum(self._store.is_ready(pod) and not pod.terminating for pod in pods)
        return budget_status(budget, pods, max(0, healthy - unseen), self._scale_of)
