"""The disruption controller's arithmetic, and the eviction API's use of it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.pod import Pod
from berth.cluster.changes import Change, Updated
from berth.pods.queries import ClusterView

# A pod's controller, and its replicas. Those are None if it has no scale subresource.
ScaleOf: TypeAlias = Callable[[Pod], tuple[Hashable, int | None]]


class BudgetStatus(NamedTuple):
    """What the disruption controller writes."""

    healthy: int = 0
    desired: int = 0
    allowed: int = 0
    expected: int = 0
    fault: str = ""  # Why it allows no eviction, however many pods are ready.


def budget_status(
    budget: PodDisruptionBudget, pods: Collection[Pod], healthy: int, scale_of: ScaleOf
) -> BudgetStatus:
    """Upstream's getExpectedPodCount and updatePdbStatus."""
    least, most = budget.min_available, budget.max_unavailable
    if most is None and least is None:
        return BudgetStatus(healthy, fault="it sets neither minAvailable nor maxUnavailable")
    expected = len(pods)
    if most is not None or isinstance(least, str):
        scales: dict[Hashable, int] = {}
        for owner, pod in {pod.owner: pod for pod in pods}.items():
            key, replicas = scale_of(pod)
            if replicas is None:
                assert owner is not None
                return BudgetStatus(fault=f"{owner.kind} {owner.name} has no scale to count by")
            scales[key] = replicas
        expected = sum(scales.values())
    if most is None:
        desired = _share(least or 0, expected)
    else:
        desired = max(0, expected - _share(most, expected))
    if not expected:
        return BudgetStatus(healthy, desired, fault="none of its pods has a controller to count by")
    return BudgetStatus(healthy, desired, max(0, healthy - desired), expected)


def settle_budgets(view: ClusterView, pods: Iterable[Pod]) -> Iterator[Change]:
    """Gives a status to each budget that has none. Every bound pod counts as healthy."""
    unsettled = [each for each in view.budgets() if each.allowed is None]
    if not unsettled:
        return
    covered = defaultdict[PodDisruptionBudget, list[Pod]](list)
    blanket = defaultdict[str, list[PodDisruptionBudget]](list)
    for budget in (each for each in unsettled if each.covers_namespace):
        blanket[budget.namespace].append(budget)
    for pod in pods:
        if not (pod.terminating or pod.is_hold):
            for budget in (*view.budgets_covering(pod), *blanket.get(pod.namespace, ())):
                covered[budget].append(pod)
    for budget in unsettled:
        own = covered[budget]
        healthy = sum(bool(pod.node_name) for pod in own)
        status = budget_status(budget, own, healthy, partial(_one_controller, len(own)))
        yield Updated(replace(budget, allowed=status.allowed))


def charge_eviction(view: ClusterView, victim: Pod) -> Iterator[Change]:
    if victim.terminating:
        return
    for budget in view.budgets_covering(victim):
        if budget.allowed and victim.name not in budget.disrupted:
            yield Updated(replace(budget, allowed=budget.allowed - 1))


def _one_controller(size: int, _pod: Pod) -> tuple[Hashable, int]:
    return None, size


def _share(limit: int | str, total: int) -> int:
    """A percentage is rounded up."""
    return limit if isinstance(limit, int) else -(-int(limit[:-1]) * total // 100)
