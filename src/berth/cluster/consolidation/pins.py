"""Which pods may be moved, which must move together, and why the others must stay."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from berth.api import names
from berth.api.codec.wire import decode
from berth.api.core import keep_off
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.errors import FieldError
from berth.api.jobs.kinds import JOB_TYPES, SERVING_TYPES
from berth.api.jobs.serving import LeaderWorkerSet
from berth.cluster.scheduler import Scheduler
from berth.config.durations import parse_duration

Allowance: TypeAlias = Literal[
    "jobs", "local-data", "keep-off", "no-controller", "other-controllers"
]
ALLOWANCES: tuple[Allowance, ...] = get_args(Allowance)

_REPLACERS = frozenset({"Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"})
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


class Pin(NamedTuple):
    """Why a pod or a node must stay."""

    reason: str
    allowance: Allowance | None = None  # What would lift it.


@dataclass(frozen=True)
class Policy:
    """What the user allows, and what only a driver knows."""

    now: float
    allowed: frozenset[Allowance] = frozenset()
    pinned: Mapping[str, str] = field(default_factory=dict)  # Why, by the pod's uid.
    barred: Callable[[Pod], str] | None = None  # Gives a node that the pod may not go to, if any.


def goes_with_node(pod: Pod) -> bool:
    """Such a pod is never moved, and keeps no node from being empty."""
    return pod.terminating or (pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node"))


def pin_of_node(node: Node, policy: Policy) -> Pin | None:
    if _CONTROL_PLANE in node.labels:
        return Pin("it is a control plane node")
    if node.keep_off and "keep-off" not in policy.allowed:
        return Pin(f"it has the annotation {node.keep_off}", "keep-off")
    return None


class Pins:
    """Judges pods as they are now."""

    def __init__(self, scheduler: Scheduler, policy: Policy) -> None:
        self._engine, self._policy = scheduler.pods, policy
        self._queued_job: Callable[[Pod], Hashable] = lambda _: None
        if scheduler.has("admission"):
            self._queued_job = scheduler.jobs.key_for
        # By namespace, those that the eviction API matches with a pod that has no labels.
        self._blanket: defaultdict[str, list[PodDisruptionBudget]] = defaultdict(list)
        for each in self._engine.view.budgets():
            if each.covers_namespace or (each.selector and each.selector.matches({})):
                self._blanket[each.namespace].append(each)

    def gang_of(self, pod: Pod) -> Hashable:
        """What it moves whole with: its queued job, its pod group or its replica. Or else None."""
        if key := self._queued_job(pod):
            return key
        if pod.workload or pod.group:
            return pod.group.key if pod.group else (pod.namespace, pod.workload)
        if name := pod.labels.get(LeaderWorkerSet.name_label):
            return pod.namespace, name, pod.labels.get(LeaderWorkerSet.group_label)
        if names.POD_SET in pod.labels or names.QUEUE in pod.labels:
            return pod.namespace, pod.labels.get(names.POD_GROUP) or pod.owner or pod.name
        return None

    def of(self, pods: Sequence[Pod]) -> Pin | None:
        """For one pod, or for all of a gang's, which are evicted at once."""
        for pod in pods:
            if pin := self._lasting(pod) or self._liftable(pod):
                is_alone = len(pods) == 1
                return pin if is_alone else pin._replace(reason=f"{pin.reason} (its job's {pod})")
        return self._by_budgets(pods)

    def _lasting(self, pod: Pod) -> Pin | None:
        engine = self._engine
        if pod.is_hold:
            return Pin(f"it is room held for {pod.holder or 'a pod'}")
        if why := self._policy.pinned.get(pod.uid):
            return Pin(why)
        if engine.is_assumed(pod.uid):
            return Pin("it is only now being bound")
        if engine.profile_of(pod) is None:
            return Pin(f"the scheduler {pod.shape.scheduler_name} would place its replacement")
        if engine.extenders and engine.is_unverified(pod):
            return Pin("an extender has a say in where it goes")
        node = engine.nodes.get(pod.node_name)
        return pin_of_node(node, self._policy) if node and node.keep_off else None

    def _liftable(self, pod: Pod) -> Pin | None:
        allowed, owner = self._policy.allowed, pod.owner
        notes = decode(pod.annotations, dict[str, Any]) if pod.annotations else {}
        is_safe = notes.get(keep_off.SAFE_TO_EVICT) == "true"
        if notes and "keep-off" not in allowed and (key := self._keep_off(pod, notes)):
            return Pin(f"it has the annotation {key}", "keep-off")
        is_job = owner is not None and owner.kind in JOB_TYPES and owner.kind not in SERVING_TYPES
        if owner is None and "no-controller" not in allowed:
            return Pin("no controller would replace it", "no-controller")
        if "jobs" not in allowed:
            if is_job:
                return Pin("it is a running job's, and would lose its work", "jobs")
            if self.gang_of(pod):
                return Pin("it is queued or in a gang, and would have to start again", "jobs")
        is_known = owner is None or is_job or owner.kind in _REPLACERS
        if owner and not (is_known or is_safe or "other-controllers" in allowed):
            return Pin(f"its {owner.kind} may not replace it", "other-controllers")
        if pod.local_volumes and not (is_safe or "local-data" in allowed):
            safe = str(notes.get(keep_off.SAFE_VOLUMES, "")).split(",")
            if lost := [each for each in pod.local_volumes if each not in safe]:
                return Pin(f"it would lose the local data of its volume {lost[0]}", "local-data")
        return None

    def _keep_off(self, pod: Pod, notes: Mapping[str, object]) -> str:
        if notes.get(keep_off.SAFE_TO_EVICT) in ("false", "on-completion"):
            return keep_off.SAFE_TO_EVICT
        if keep_off.PREFER_NO_EVICTION in notes:  # The descheduler reads no value.
            return keep_off.PREFER_NO_EVICTION
        for key in keep_off.DO_NOT_DISRUPT, keep_off.DO_NOT_EVICT:
            if notes.get(key) == "true":
                return key
        try:  # It may also say for how long after the pod's start.
            seconds = parse_duration(str(notes.get(keep_off.DO_NOT_DISRUPT, "0s")), "")
        except FieldError:
            return ""
        age = max(0, self._policy.now - pod.started.timestamp()) if pod.started else 0
        return keep_off.DO_NOT_DISRUPT if age < seconds else ""

    def _by_budgets(self, pods: Sequence[Pod]) -> Pin | None:
        """A move is done once its replacement is ready, so each finds the budgets as they are."""
        spent: dict[str, int] = {}
        for pod in pods:
            budgets = self._engine.view.budgets_covering(pod)
            blanket = self._blanket.get(pod.namespace, ())
            budgets += (each for each in blanket if each.covers_namespace or not pod.labels)
            if len(budgets) > 1:
                both = " and ".join(sorted(each.name for each in budgets)[:2])
                return Pin(f"PodDisruptionBudgets {both} cover it, so it cannot be evicted")
            for each in budgets:
                spent[each.name] = spent.get(each.name, 0) + 1
                if spent[each.name] > (each.allowed or 0):
                    how_many = "too few evictions for its job" if each.allowed else "no eviction"
                    return Pin(f"PodDisruptionBudget {each.name} allows {how_many}")
        return None
