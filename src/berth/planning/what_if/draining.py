"""Takes the pods off some nodes, as `kubectl drain` or an outage does, and follows them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec.structs import replace

from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.taints import UNSCHEDULABLE
from berth.offline.controller_manager.controller import NODE_BOUND
from berth.offline.controller_manager.evictions import Refusal
from berth.offline.controller_manager.jobs import JobController
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controllers.disruption import BudgetStatus
from berth.planning.what_if.edits import set_node
from berth.planning.what_if.judging import Judge
from berth.planning.what_if.verdict import Finding

Fate: TypeAlias = Literal["moved", "pending", "returns", "lost", "stopped", "stays"]

_MOST_TURNS = 20  # More nodes than this are drained several at a time, for speed.
_STAYS = {"DaemonSet": "it is a DaemonSet's pod", "Node": "it is a mirror pod"}


@dataclass(frozen=True)
class DrainedPod:
    """A pod on a node that is drained or fails, and what became of it."""

    pod: Pod  # As it was, on its node.
    fate: Fate
    node: str | None = None  # Where its replacement runs.
    message: str = ""


@dataclass(frozen=True)
class BudgetFinding:
    """A PodDisruptionBudget that slows or blocks a drain."""

    namespace: str
    name: str
    blocks: bool  # False: the drain only has to wait for replacements.
    message: str
    pods: list[Pod]  # Those of its pods that the drain evicts.

    def as_finding(self) -> Finding:
        subject = f"PodDisruptionBudget {self.namespace}/{self.name}"
        return Finding("fails", "budget-blocks", subject, self.message, tuple(map(str, self.pods)))


@dataclass(frozen=True)
class Drain:
    """How a drain or an outage went."""

    nodes: list[str]
    pods: list[DrainedPod]
    budgets: list[BudgetFinding]  # Only those that slow it or block it.

    @property
    def is_blocked(self) -> bool:
        return any(each.blocks for each in self.budgets)

    @property
    def lost(self) -> int:
        return sum(each.fate == "lost" for each in self.pods)


class Removal:
    """The pods that are on some nodes now, followed to the end of the run."""

    def __init__(self, manager: ControllerManager, nodes: list[Node]) -> None:
        self._manager, self._store = manager, manager.store
        self._nodes = [node for node in nodes if node.name in self._store.engine.nodes]
        there = (pod for node in self._nodes for pod in self._store.on_node(node.name))
        self._pods = [(pod, manager.key_of(pod)) for pod in there]
        self._left: list[Pod] = []
        self.budgets: list[BudgetFinding] = []

    def vanish(self) -> None:
        """The nodes are gone, and no budget is asked."""
        for node in self._nodes:
            self._manager.remove_node(node)
        self._pods = [(pod, key) for pod, key in self._pods if not (key and key[0] in NODE_BOUND)]

    def drain(self, is_final: bool = True, in_turn: bool = False) -> bool:
        """Cordons them all, and evicts as budgets allow. Gives whether that ends.

        `in_turn` empties one node before the next, as one `kubectl drain` does.
        """
        manager, store, evictions = self._manager, self._store, self._manager.evictions
        for node in self._nodes:
            taints = tuple(dict.fromkeys((*node.taints, UNSCHEDULABLE)))
            set_node(store.inputs, cordoned := replace(node, unschedulable=True, taints=taints))
            store.simulator.update(cordoned)
        going = [pod for pod, key in self._pods if not (key and key[0] in NODE_BOUND)]
        covered = defaultdict[PodDisruptionBudget, list[Pod]](list)
        for pod in filter(store.has_started, going):
            for budget in evictions.covering(pod):
                covered[budget].append(pod)
        at_start = {budget: evictions.status(budget) for budget in covered}
        paid = {budget: sum(map(store.is_ready, pods)) for budget, pods in covered.items()}

        blocking: dict[PodDisruptionBudget, str] = {}
        turns = self._turns(going) if in_turn else [going]
        for turn in turns:  # Even past a blocked node, to name every budget that blocks.
            self._left += store.order.arranged(turn, lambda pod: pod)
            has_retried = is_final and turn is turns[-1]
            manager.settle(self._evict_some, has_retried)
            if self._left and not has_retried:
                manager.settle(self._evict_some)
            for pod in self._left:
                refusal = evictions.refusal(pod)
                assert refusal is not None
                for budget in refusal.budgets:
                    status = at_start.get(budget, refusal.status)
                    blocking.setdefault(
                        budget, _why_blocked(budget, pod, refusal, status, paid.get(budget, 0))
                    )
        for budget in dict.fromkeys((*blocking, *covered)):
            place, pods = (budget.namespace, budget.name), covered[budget]
            if budget in blocking:
                self.budgets.append(BudgetFinding(*place, True, blocking[budget], pods))
            elif paid[budget] > (allowed := at_start[budget].allowed) > 0:
                pace = f"{paid[budget]:,} of its pods must go, {allowed:,} at a time"
                self.budgets.append(BudgetFinding(*place, False, pace, pods))
        self.budgets.sort(key=lambda each: (not each.blocks, each.namespace, each.name))
        return not blocking

    def unplaced(self) -> list[str]:
        return [pod.uid for pod, _ in self._pods if pod.uid in self._store.waiting]

    def force(self) -> None:
        """Deletes the pods that budgets keep, so that the end shows where they would go."""
        for pod in self._left:
            if self._is_there(pod):
                self._store.delete(pod, "evicted")
        self._manager.settle()

    def outcome(self, judge: Judge) -> Drain:
        names = sorted(node.name for node in self._nodes)
        return Drain(names, list(self._fates(judge, set(names))), self.budgets)

    def _turns(self, pods: list[Pod]) -> list[list[Pod]]:
        count = max(1, min(len(self._nodes), _MOST_TURNS))
        turns: list[list[Pod]] = [[] for _ in range(count)]
        places = {node.name: place for place, node in enumerate(self._nodes)}
        for pod in pods:
            turns[places[pod.node_name] * count // len(places)].append(pod)
        return turns

    def _is_there(self, pod: Pod) -> bool:
        return (now := self._store.pods.get(pod.uid)) is not None and now.node_name == pod.node_name

    def _evict_some(self) -> bool:
        self._left = list(filter(self._is_there, self._left))
        most, evicted = self._left and self._store.order.share(len(self._left)), set[str]()
        for pod in self._left:
            if len(evicted) == most:
                break
            if self._manager.evictions.refusal(pod) is None:
                self._store.delete(pod, "evicted")
                evicted.add(pod.uid)
        self._left = [pod for pod in self._left if pod.uid not in evicted]
        return bool(evicted)

    def _fates(self, judge: Judge, drained: set[str]) -> Iterator[DrainedPod]:
        for pod, key in self._pods:
            new = self._store.pods.get(pod.uid)
            controller = self._manager.controllers.get(key) if key else None
            if key and key[0] in NODE_BOUND:
                yield DrainedPod(pod, "stays", pod.node_name, _STAYS[key[0]])
            elif controller is None:
                yield DrainedPod(pod, "lost", None, "no controller would replace it")
            elif new is not None and new.node_name in drained:
                is_pinned = (sent := self._store.made.get(pod.uid)) and sent.node_name
                why = "its template sets nodeName" if is_pinned else "it tolerates the cordon"
                yield DrainedPod(pod, "returns", new.node_name, why)
            elif new is not None and new.node_name:
                yield DrainedPod(pod, "moved", new.node_name)
            elif new is not None:
                yield DrainedPod(pod, "pending", None, judge.why(new))
            elif refused := controller.refused.get(pod.uid):
                yield DrainedPod(pod, "pending", None, refused.fault)
            elif isinstance(controller, JobController) and controller.failure:
                yield DrainedPod(pod, "lost", None, f"{controller} fails: {controller.failure}")
            elif isinstance(controller, JobController) and controller.job.is_suspended():
                yield DrainedPod(pod, "stopped", None, "its whole job goes back to its queue")
            elif controller.missing:
                yield DrainedPod(pod, "pending", None, "its controller waits for another pod first")
            else:
                yield DrainedPod(pod, "moved", None, "its controller has enough without it")


def _why_blocked(
    budget: PodDisruptionBudget, pod: Pod, refusal: Refusal, at_start: BudgetStatus, going: int
) -> str:
    if other := next((each for each in refusal.budgets if each is not budget), None):
        return f"{other.name} also covers {pod.name}, and a pod with two cannot be evicted"
    if fault := refusal.status.fault:
        return f"it allows no eviction, since {fault}"
    if at_start.allowed:
        gone = max(1, at_start.healthy - refusal.status.healthy)
        return (
            f"{going:,} of its pods must go, it allows {at_start.allowed:,} to be missing,"
            f" and {gone:,} would not come back"
        )
    if at_start.expected > at_start.desired:
        return "it allows no eviction until more of its pods are ready"
    is_least = budget.max_unavailable is None
    limit = budget.min_available if is_least else budget.max_unavailable
    return f"{'minAvailable' if is_least else 'maxUnavailable'}: {limit} allows no eviction"
