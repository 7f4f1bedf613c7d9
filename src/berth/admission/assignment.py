"""A flavor for each of a Workload's resources, and who must be preempted for it."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from berth.admission.autoscaling.growth import Growth
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.cache.tas_cache import Seekers, topology_usage_of
from berth.admission.resource_node import FlavorResource
from berth.admission.workload.info import (
    LastTriedFlavors,
    PendingReason,
    TopologyUsage,
    WorkloadInfo,
)
from berth.admission.workload.resources import PodSetResources
from berth.api.kueue import workload as kueue
from berth.api.kueue.common import canonical
from berth.api.kueue.workload import Admission, TopologyAssignment
from berth.pods.framework.fit_error import Awaited
from berth.pods.gang.batches import Placement

AWAITS_PREEMPTION = "WaitingForPreemptedWorkloads"


class Mode(IntEnum):
    """How well a flavor fits: Kueue's `FlavorAssignmentMode` and `preemptionMode` in one."""

    NO_FIT = 0
    NO_CANDIDATES = 1
    PREEMPT = 2
    RECLAIM = 3
    FIT = 4


# To look a member up on an enum takes as long as a call, and assigning does it dozens of times.
NO_FIT, NO_CANDIDATES, PREEMPT, RECLAIM, FIT = Mode


class QuotaShortfall(NamedTuple):
    """A resource of which a flavor has too little free quota."""

    resource: str
    needed: int
    available: int
    most: int  # What there would be if nothing ran.


class FlavorAttempt(Struct):
    """One flavor, tried for one pod set. It is as good as its worst resource."""

    flavor: str
    mode: Mode = Mode.FIT
    level: int = 0
    highest_level: int = 0
    reason: str = ""  # Why its mode is NO_FIT.
    messages: list[str] = []
    shortfalls: list[QuotaShortfall] = []


class PodSetAssignment(Struct):
    """The flavors of one pod set, as Kueue's `flavorassigner.PodSetAssignment`."""

    resources: PodSetResources
    count: int
    requests: dict[str, int]
    flavors: dict[str, str] = {}
    messages: list[str] = []
    attempts: list[FlavorAttempt] = []
    domains: TopologyAssignment | None = None
    # What the scheduler allows, once it has refused the domains that arithmetic alone chose.
    most_by_node: dict[str, int] | None = None


class Target(NamedTuple):
    """A Workload to preempt, and why: Kueue's `preemption.Target`."""

    info: WorkloadInfo
    reason: str


class NodeFitFailure(NamedTuple):
    """Why the nodes have no room for a pod set, given by its index."""

    pod_set: int
    message: str
    awaited: Awaited
    reserved_for: str = ""  # There is room, but the Workload with this uid will need it.
    reserved_flavors: tuple[str, ...] = ()  # Whose nodes alone bear on that one, if known.


class Assignment(Struct):
    """What one ClusterQueue can give one Workload: Kueue's `flavorassigner.Assignment`."""

    info: WorkloadInfo
    queue: ClusterQueueState
    pod_sets: list[PodSetAssignment] = []
    mode: Mode = Mode.FIT
    level: int = 0  # How far up the cohorts it borrows: Kueue's `Borrowing`.
    reason: str = "WaitingForQuota"
    usage: dict[FlavorResource, int] = {}
    short: set[FlavorResource] = set()  # Kueue's `frsNeedPreemption`.
    topology_usage: TopologyUsage = ()
    victims: list[Target] = []
    last_tried: LastTriedFlavors = ()
    cut: tuple[int, int] = (0, 1)  # The fraction of its optional pods that is left out.
    placement: Placement | None = None  # Where a trial put its pods.
    growth: Growth | None = None  # The new nodes for those that the placement lacks.
    tried_after: int = 0  # How often holds had been placed by then.
    awaits_room: bool = False  # Pods must leave that room first.
    # For one that the nodes refused: why, and the assignments that had quota.
    node_failures: Sequence[NodeFitFailure] = ()
    within_quota: Sequence["Assignment"] = ()
    held_back: Sequence[NodeFitFailure] = ()  # Where it fitted, but only in reserved room.

    @property
    def is_viable(self) -> bool:
        return self.mode is FIT or self.awaits_room or bool(self.victims)

    @property
    def must_wait(self) -> bool:
        return self.awaits_room or bool(self.victims)

    @property
    def message(self) -> str:
        return "; ".join(
            [
                f"couldn't assign flavors to pod set {pod_set.resources.name}: "
                + ", ".join(sorted(pod_set.messages))
                for pod_set in self.pod_sets
                if pod_set.messages
            ]
        )

    def topology_pod_sets(self) -> list[PodSetAssignment]:
        """Those that need a topology assignment."""
        is_implied = self.queue.has_only_topologies
        return [e for e in self.pod_sets if e.count and (is_implied or e.resources.topology)]

    def _topology_groups(self) -> Iterator[list[PodSetAssignment]]:
        """Those that are placed together: a pod set, or workers and then their leader."""
        for each in self.topology_pod_sets():
            partner = each.resources.partner
            if partner is None or not (other := self.pod_sets[partner]).count:
                yield [each]
            elif partner > (other.resources.partner or 0):
                yield [other, each] if other.count > each.count else [each, other]

    def assign_topology(
        self, cache: Cache, empty: bool = False
    ) -> tuple[PodSetAssignment, str] | None:
        """Notes the domains of each pod set, or else gives the one that has none, and why.

        `empty` asks about nodes that every other Workload has left. Kueue's counterpart is
        `FindTopologyAssignmentsForWorkload`.
        """
        usage: TopologyUsage = ()
        hierarchy, tas = cache.hierarchy, cache.tas.emptied() if empty else cache.tas
        try:
            for group in self._topology_groups():
                each = group[0]
                given = (name for member in group for name in member.flavors.values())
                names = sorted(set(filter(hierarchy.levels, given)))
                if len(names) != 1:
                    many = f"more than one TAS flavor assigned: {', '.join(names)}"
                    return each, many if names else "no TAS flavor assigned"
                flavor, levels = hierarchy.flavors[names[0]], hierarchy.levels(names[0])
                own, *leader = (Seekers(e.resources, e.count, e.most_by_node) for e in group)
                found = tas.place(flavor, levels, own, leader[0] if leader else None)
                if isinstance(found, str):
                    return each, found
                for member, domains in zip(group, found, strict=True):
                    member.domains = domains
                    taken = topology_usage_of(domains, flavor.name, member.resources.node_requests)
                    tas.add(taken)  # So that the next pod set finds it taken.
                    usage += taken
        finally:
            tas.add(usage, -1)
        self.topology_usage = usage
        return None

    def admission(self) -> Admission:
        """Kueue's `ToAPI`."""
        assignments = tuple(
            kueue.PodSetAssignment(
                pod_set.resources.name,
                pod_set.count,
                pod_set.flavors,
                {name: canonical(name, pod_set.requests[name]) for name in pod_set.flavors},
                pod_set.domains,
            )
            for pod_set in self.pod_sets
        )
        return Admission(self.queue.name, assignments)


class CycleEntry(Struct, frozen=True):
    """What came of one head in a cycle: Kueue's `entry`. With no reason, it gets quota."""

    assignment: Assignment
    pending_reason: PendingReason | None = None
    is_hopeless: bool = False  # Until something changes.
    victims: tuple[Target, ...] = ()
    is_nominated: bool = False  # What it has preempted for is kept for it.
    is_skipped: bool = False  # It had victims, and an earlier entry took them or their quota.

    @property
    def awaits_preemption(self) -> bool:
        return self.pending_reason is not None and self.pending_reason.reason == AWAITS_PREEMPTION
