"""The answers of the Python API. Each is also the command line's JSON, with camelCase keys.

A pod or a Workload is named as namespace/name. An amount is in millicores for cpu, and otherwise
in bytes or units. A field with a default is left out of the JSON while it has that value.
"""

from collections.abc import Mapping
from typing import Any, Literal, NoReturn, TypeVar

import msgspec
from msgspec import Struct, field

from berth.api.text import plural
from berth.planning.what_if.verdict import FindingKind, Level, Outcome

_V = TypeVar("_V")


class FrozenDict(dict[str, _V]):
    """A dict that refuses changes. Unlike a mapping proxy, it can be pickled and encoded."""

    def _refuse(self, *_args: object, **_keywords: object) -> NoReturn:
        raise TypeError("a result cannot be changed; dict(...) gives a copy that can")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return FrozenDict, (dict(self),)


class Result(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of every result and of its parts."""

    def to_dict(self) -> dict[str, Any]:
        """What `-o json` prints, as plain dicts and lists."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


class PodOutcome(Result, frozen=True):
    """What became of a pod that had no node."""

    namespace: str
    name: str
    node: str | None  # None: it stays pending, and the message says why.
    message: str
    preempted: tuple[str, ...]
    owner: str | None = None  # Its controller, as Kind/name.
    unverified: bool = False  # An extender would have had a say.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class NodeUse(Result, frozen=True):
    """A node at the end of a simulation. Room that is held for an admitted job is requested."""

    name: str
    labels: Mapping[str, str]
    unschedulable: bool
    pods: int
    requested: Mapping[str, int]  # It has the keys of `allocatable`.
    allocatable: Mapping[str, int]


class Domain(Result, frozen=True):
    """A topology domain, and how many of a pod set's pods go there."""

    node_labels: Mapping[str, str]
    count: int


class PodSetOutcome(Result, frozen=True):
    """The quota that a pod set holds: Kueue's PodSetAssignment."""

    count: int | None
    flavors: Mapping[str, str]  # By resource.
    domains: tuple[Domain, ...] | None = None


class WorkloadOutcome(Result, frozen=True):
    """What became of a Workload."""

    namespace: str
    name: str
    state: str  # pending, reserved, admitted or finished.
    message: str
    was_preempted: bool
    pod_sets: Mapping[str, PodSetOutcome]
    job: str | None  # Kind/name.
    cluster_queue: str | None  # The one whose quota it holds.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ShootOutcome(Result, frozen=True):
    """What became of a Shoot that had no seed."""

    namespace: str
    name: str
    seed: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class SeedUse(Result, frozen=True):
    """A seed, and how many Shoots it has."""

    name: str
    provider: str
    region: str
    shoots: int
    allocatable: int | None


class Garden(Result, frozen=True):
    """Gardener's seeds at the end of a simulation."""

    strategy: str
    seeds: tuple[SeedUse, ...]


class Summary(Result, frozen=True):
    """The totals of a simulation."""

    decide_seconds: float
    allocated: Mapping[str, float]  # The share of each resource that is requested.
    running_pods: int


class DrainedPod(Result, frozen=True):
    """What became of a pod on a drained node."""

    namespace: str
    name: str
    from_node: str = field(name="from")
    fate: Literal["moved", "pending", "returns", "lost", "stopped", "stays"]
    node: str | None  # Where its replacement runs.
    message: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class BudgetEffect(Result, frozen=True):
    """A PodDisruptionBudget that blocks a drain, or else slows it."""

    namespace: str
    name: str
    blocks: bool
    message: str
    pods: tuple[str, ...]  # The names of those that are evicted.


class Drain(Result, frozen=True):
    """How a drain or an outage would go."""

    nodes: tuple[str, ...]
    blocked: bool
    pods: tuple[DrainedPod, ...]
    budgets: tuple[BudgetEffect, ...]


class Upgrade(Result, frozen=True):
    """How far replacing some nodes would get."""

    nodes: tuple[str, ...]
    surge: int
    replaced: int
    stuck_at: tuple[str, ...]  # The nodes whose drain never ends.
    least_surge: int | None  # If pods lack room with this surge, the least with which they do not.


class Finding(Result, frozen=True):
    """One thing that a change makes worse, or that is worth knowing of it."""

    level: Level  # At risk: it depends on order, ties or timing.
    kind: FindingKind
    subject: str  # As "Kind namespace/name".
    message: str
    pods: tuple[str, ...]


class Verdict(Result, frozen=True):
    """Whether a change goes through. It fails if something fails in every order of events."""

    outcome: Outcome
    findings: tuple[Finding, ...]  # The worst first.
    orders: int  # In how many orders of events the change was played out.


class WhatIf(Result, frozen=True):
    """The changes that were made before a simulation, and the simulation without them."""

    changes: tuple[str, ...]
    added_nodes: tuple[str, ...]
    deleted_pods: tuple[str, ...]
    drain: Drain | None
    before: "Simulation"
    outage: Drain | None = None
    upgrade: Upgrade | None = None


class PoolGrowth(Result, frozen=True):
    """What an autoscaler would add to one pool."""

    pool: str  # Such as "NodePool gpu" or "node group spot".
    nodes: tuple[str, ...]  # Each is named after the node that it copies.
    # Pods for which it may add a node each, of a kind that the cluster lacks. They stay pending.
    unverified_pods: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [f"would add {plural(len(self.nodes), 'node')}"] if self.nodes else []
        if pods := len(self.unverified_pods):
            parts.append(
                f"may add up to {plural(pods, 'node')} for {plural(pods, 'pending pod')}, if it can"
                " make a kind of node that the cluster lacks"
            )
        return f"{self.pool} {', and '.join(parts)}"


class Simulation(Result, frozen=True):
    """Where the pending pods, jobs and Shoots would go."""

    pods: tuple[PodOutcome, ...]
    workloads: tuple[WorkloadOutcome, ...]
    shoots: tuple[ShootOutcome, ...]
    summary: Summary
    nodes: tuple[NodeUse, ...]
    warnings: tuple[str, ...]
    kubernetes_version: str  # The one that it was decided as.
    garden: Garden | None = None
    what_if: WhatIf | None = None
    autoscaled: tuple[PoolGrowth, ...] = ()
    verdict: Verdict | None = None  # Every what-if has one.

    @property
    def pending(self) -> tuple[PodOutcome, ...]:
        """The pods that stay without a node."""
        return tuple(each for each in self.pods if each.node is None)

    @property
    def failures(self) -> tuple[str, ...]:
        """What `--fail-on-pending` fails for, in words."""
        found = [f"{plural(n, kind)} pending" for kind, n in self.pending_counts().items() if n]
        if drain := self.what_if.drain if self.what_if else None:
            if lost := sum(each.fate == "lost" for each in drain.pods):
                found.append(f"the drain loses {plural(lost, 'pod')}")
            if drain.blocked:
                found.append("the drain is blocked")
        if self.verdict and self.verdict.outcome != "safe":
            found.append(f'the verdict is "{self.verdict.outcome}"')
        return tuple(found)

    def pending_counts(self) -> dict[str, int]:
        """How many stay pending: pods, and Workloads and Shoots if the cluster has any."""
        counts = {"pod": len(self.pending)}
        if self.workloads:
            counts["Workload"] = sum(each.state == "pending" for each in self.workloads)
        if self.garden:
            counts["Shoot"] = sum(each.seed is None for each in self.shoots)
        return counts


class Suggestion(Result, frozen=True):
    """Changes after which a pod or a job started in a trial."""

    message: str
    changes: tuple[Mapping[str, Any], ...]  # Each has a "type", and that type's own keys.
    preempted: tuple[str, ...]


class HeldRoom(Result, frozen=True):
    """An admitted job, and for how many of its pods room is held."""

    kind: str
    namespace: str
    name: str
    pods: int


class LoadMetric(Result, frozen=True):
    """One measure of a node's load."""

    value: float | None
    age_seconds: float | None
    threshold: float | None
    estimate: float  # What is added to it, for this pod and recent ones.
    unknown: str  # Why it does not count, if it does not.


class NodeLoad(Result, frozen=True):
    """What the Dynamic plugin knows of a node."""

    metrics: Mapping[str, LoadMetric]
    hot_value: float


class NodeVerdict(Result, frozen=True):
    """A node's scores for a pod, or why it rejects the pod."""

    name: str
    feasible: bool
    total: int | None = None
    scores: Mapping[str, int] | None = None  # By plugin.
    plugin: str | None = None
    reasons: tuple[str, ...] = ()
    load: NodeLoad | None = None


class Rejection(Result, frozen=True):
    """The nodes that reject a pod for one reason."""

    plugin: str
    reason: str
    detail: str
    nodes: tuple[str, ...]


class Preemption(Result, frozen=True):
    """What a pod would preempt on one node."""

    node: str
    victims: tuple[str, ...]
    holds: int
    budget_violations: int
    held_for: tuple[str, ...] = ()  # The jobs that those holds are for.


class PodGroupVerdict(Result, frozen=True):
    """How the whole of a waiting pod's gang fares."""

    name: str
    needed: int  # How many of its pods must be on nodes.
    bound: int
    fitting: int  # Of those that wait, side by side.
    starts: bool
    victims: tuple[str, ...]
    message: str


class JobRoom(Result, frozen=True):
    """How a job's pods fare together. The suggestions beside it start them all."""

    kind: str
    name: str
    waiting: int  # Its pods that have no node.
    fitting: int  # Those of them that have room beside each other, with no preemption.


class PodExplanation(Result, frozen=True):
    """Which nodes reject a pod and why, and how the others score."""

    namespace: str
    name: str
    node: str | None  # The one that it is on already. It is judged as if it were not.
    nominated_node: str | None
    best: tuple[str, ...]
    message: str
    profile: str | None
    preemptions: tuple[Preemption, ...]  # These tie for the least harm.
    held_for: tuple[HeldRoom, ...]
    unverified: bool
    nodes: tuple[NodeVerdict, ...]
    rejections: tuple[Rejection, ...]
    unread: tuple[str, ...]  # The kinds that could not be read from the cluster.
    suggestions: tuple[Suggestion, ...]
    kubernetes_version: str  # The one that it was decided as.
    search_cut_short: bool
    pod_group: PodGroupVerdict | None = None
    job: JobRoom | None = None
    autoscaled: tuple[PoolGrowth, ...] = ()
    notes: tuple[str, ...] = ()


class FlavorVerdict(Result, frozen=True):
    """How a pod set fares in one flavor."""

    pod_set: str
    name: str
    verdict: str
    reasons: tuple[str, ...]
    shortfall: Mapping[str, str]  # Quantities, by resource.


class StartEstimate(Result, frozen=True):
    """When a waiting job should start, in seconds from the time of the question."""

    earliest: int | None  # None if there is no estimate.
    latest: int | None
    basis: str  # What it rests on, or why there is none.


class JobExplanation(Result, frozen=True):
    """Where a job's Workload stands in its queue at the end of a simulation, and why."""

    namespace: str
    name: str  # The Workload's.
    state: str
    message: str
    was_preempted: bool
    pod_sets: Mapping[str, PodSetOutcome]
    local_queue: str
    cluster_queue: str | None
    position: int | None
    ahead: tuple[str, ...]
    held_for: tuple[HeldRoom, ...]
    admitted_before: tuple[str, ...]
    flavors: tuple[FlavorVerdict, ...]
    victims: tuple[str, ...]
    suggestions: tuple[Suggestion, ...]
    kubernetes_version: str  # The one that it was decided as.
    search_cut_short: bool
    untried_rivals: int = 0  # Jobs of other queues that wait, and took no part in the trials.
    start: StartEstimate | None = None  # Only if it waits in a queue.


class SeedVerdict(SeedUse, frozen=True):
    """Whether a seed can take a Shoot."""

    feasible: bool
    distance: int | None
    filter: str | None = None
    reasons: tuple[str, ...] = ()


class ShootExplanation(Result, frozen=True):
    """Which seed a Shoot would go to, and why not the others."""

    namespace: str
    name: str
    current_seed: str | None  # It is judged as if it had none.
    testing: bool  # Its purpose lets it go to any region.
    seed: str | None
    best: tuple[str, ...]
    message: str
    strategy: str
    region_config: str | None
    seeds: tuple[SeedVerdict, ...]


class Limit(Result, frozen=True):
    """Why some nodes, or a ResourceQuota, take no more copies."""

    plugin: str
    reason: str
    detail: str
    nodes: int
    filled: int  # How many of those nodes took a copy first.


class Room(Result, frozen=True):
    """How many copies a node, a ResourceQuota or a flavor has room for."""

    name: str
    count: int
    limited_by: str | None = None  # The resource that runs out, for a quota or a flavor.


class QueueRoom(Result, frozen=True):
    """How many copies the pod's queue has unused quota for."""

    local_queue: str
    cluster_queue: str | None
    message: str  # Why no flavor is listed.
    flavors: tuple[Room, ...]


class Capacity(Result, frozen=True):
    """How many more of a pod fit, and what runs out first."""

    pod: str  # What was copied, as "Kind namespace/name".
    count: int
    count_on_nodes: int  # As if there were no ResourceQuota.
    exact: bool  # False: counting stopped at the maximum.
    exact_on_nodes: bool
    message: str
    limits: tuple[Limit, ...]  # What runs out comes first.
    resource_quotas: tuple[Room, ...]
    nodes: tuple[Room, ...]  # The fullest first.
    quota: QueueRoom | None
    kubernetes_version: str  # The one that it was decided as.
    notes: tuple[str, ...]
    # For a job that an operator runs, of which the rest counts the largest pod.
    whole_jobs: int | None = None
    whole_jobs_on_nodes: int | None = None  # As if there were no quota of either kind.
    whole_jobs_limit: str = ""  # The quota that allows fewer.
