"""What the engine knows of one Workload, beyond what is stored."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from berth.admission.resource_node import FlavorResource, ResourceNode
from berth.admission.workload.resources import TotalRequests
from berth.api.core.pod import Pod
from berth.api.core.requests import Amounts
from berth.api.kueue.workload import Admission, ReclaimablePods, Workload
from berth.config.kueue import AdmissionConfig

LocalQueueKey: TypeAlias = tuple[str, str]  # A namespace and a name.
# A topology's lowest domain: a hostname alone, or else a flavor and the value of each level.
Leaf: TypeAlias = tuple[str, ...]
TopologyUsage: TypeAlias = tuple[tuple[Leaf, Amounts, int], ...]  # With a pod's size, and how many.
# For a pod set and a resource group, by index, the flavor at which the next scan starts.
LastTriedFlavors: TypeAlias = tuple[tuple[tuple[int, int], int], ...]
# For each flavor that would suit, the amounts that it was short of.
Needs: TypeAlias = tuple[tuple[tuple[FlavorResource, int], ...], ...]
# How much of a flavor's resource must be free before a Workload is worth trying.
Lack: TypeAlias = tuple[FlavorResource, int]


SLICE_REPLACED = "WorkloadSliceReplaced"  # A reason to finish.
NO_ROOM = "WaitingForNodes"  # A `PendingReason.reason`.


class PendingReason(NamedTuple):
    """Why a Workload has no quota."""

    reason: str
    message: str
    cause: str = ""  # What another object's condition adds.

    @property
    def with_cause(self) -> str:
        return ": ".join(filter(None, (self.message, self.cause)))


ON_HOLD = PendingReason("OnHold", "The job has no replicas")


class QuotaUsage(Struct, frozen=True):
    """What a Workload's reservation counts for: Kueue's `workload.Usage`."""

    queue: ResourceNode  # A ClusterQueue.
    usage: dict[FlavorResource, int]
    topology_usage: TopologyUsage


class PreemptionCause(NamedTuple):
    """For whom a Workload is preempted, and why."""

    reason: str
    message: str
    by: Workload
    by_queue: str


class Eviction(NamedTuple):
    """An eviction for the loss of a node, of a hold or of a pod."""

    reason: str
    message: str
    backs_off: bool = True  # If it keeps happening.


class JobReport(Struct, frozen=True):
    """What a Workload's job says of itself."""

    finished: tuple[str, str] | None = None  # The reason and the message.
    is_ready: bool | None = None
    reclaimable: tuple[ReclaimablePods, ...] | None = None
    has_stopped: bool = False  # Since the Workload was evicted.
    awaits_a_stage: bool = False  # Some of its pods will be made only once others have run.
    is_on_hold: bool | None = None  # It is scaled to zero, so its Workload needs no quota.


_NO_REPORT = JobReport()


@dataclass(slots=True, eq=False)
class LocalUsage:
    """What a LocalQueue has used of late, in whole units of each resource."""

    consumed: dict[str, float] = field(default_factory=dict)
    penalties: dict[str, dict[str, float]] = field(default_factory=dict)  # By Workload.
    weight: float = 1.0
    value: float = 0.0  # The weighted sum. The lowest is admitted first, and evicted last.
    sampled_at: float = 0.0
    fault: str = ""


class JobTerms(NamedTuple):
    """What a job says of its run time that its Workload does not."""

    user: str = ""
    deadline: float = math.inf  # Its activeDeadlineSeconds.
    is_service: bool = False  # It runs until it is deleted.


@dataclass(slots=True, eq=False, weakref_slot=True)
class RecentRuns:
    """How long the last few of a group of jobs ran."""

    key: Hashable
    seconds: tuple[float, ...] = ()
    mean: float = 0.0
    uids: tuple[str, ...] = ()  # Of their Workloads.
    ascending: tuple[float, ...] = ()
    means_from: tuple[int, ...] = ()  # Of `ascending` from each position on, rounded up.


class Timing(NamedTuple):
    """What a Workload's run time is predicted from."""

    limit: float
    allowed: float  # What is left of its maximumExecutionTimeSeconds, which it cannot raise.
    groups: tuple[RecentRuns, ...]  # The jobs that are most like it come first.
    wider: tuple[RecentRuns, ...]  # Those, and for a job with no limit its namespace's.
    is_service: bool


@dataclass(slots=True, eq=False, repr=False)
class WorkloadInfo:
    """A Workload, with what derives from it and what has been decided: Kueue's `workload.Info`."""

    uid: str
    workload: Workload
    total_requests: TotalRequests
    priority: int = 0
    queued_at: float = 0.0
    reserved_at: float = 0.0
    waits_in: ResourceNode | None = None  # The ClusterQueue in which it is pending.
    last_tried: LastTriedFlavors = ()
    failed_scans: tuple[LastTriedFlavors, ...] = ()  # Each `last_tried` since it was empty.
    charge: QuotaUsage | None = None
    local_usage: LocalUsage | None = None  # Only under admission fair sharing.
    is_admitted: bool = False
    is_evicted: bool = False
    # Decisions that count already, though the stored Workload does not show them.
    reserving: Admission | None = None
    reassigned: Admission | None = None  # The stored one, with a failed host replaced.
    preemption: PreemptionCause | None = None
    eviction: Eviction | None = None
    real_pods: dict[str, Pod] = field(default_factory=dict)  # By pod set, as its pods turned out.
    is_tried_alone: bool = False  # Nodes may refuse it and take another with equal requests.
    is_slice: bool = False  # Of an elastic job.
    # While two slices of one job both hold quota, each has the other.
    replaces: "WorkloadInfo | None" = None
    replaced_by: "WorkloadInfo | None" = None
    is_unattended: bool = False  # Nothing would start its job, or stop it.
    told_at: float = 0.0  # When it was last told that the nodes have no room.
    report: JobReport = _NO_REPORT
    timing: Timing | None = None  # Read when first needed.
    start_notice: tuple[bool, str] | None = None  # Whether its start is estimated, and the words.
    due_at: float | None = None

    @property
    def admission(self) -> Admission | None:
        """The one that counts, whether it is stored yet or not."""
        return self.reassigned or held_admission(self.workload) or self.reserving

    @property
    def usage_rank(self) -> float:
        return self.local_usage.value if self.local_usage else 0.0

    @property
    def local_queue(self) -> LocalQueueKey:
        return self.total_requests.namespace, self.workload.spec.queue_name


def usage_of(holders: Iterable[WorkloadInfo]) -> Counter[FlavorResource]:
    total: Counter[FlavorResource] = Counter()
    for info in holders:
        assert info.charge is not None
        total.update(info.charge.usage)
    return total


def held_admission(workload: Workload) -> Admission | None:
    """The stored reservation, while it counts. Deactivation frees quota at once, and for good."""
    admission = workload.status.reservation
    if admission is None or workload.is_finished or not workload.spec.active:
        return None
    evicted = workload.status.condition("Evicted")
    return None if evicted and evicted.reason.startswith("Deactivated") else admission


def is_on_hold(workload: Workload) -> bool:
    said = workload.status.condition("QuotaReserved", "False")
    return said is not None and said.reason == ON_HOLD.reason


def queue_time(workload: Workload, config: AdmissionConfig) -> float:
    """Kueue's `GetQueueOrderTimestamp`. A Workload that is yet to be made comes last."""
    if evicted := workload.status.condition("Evicted"):
        rule = config.pods_ready
        timed_out = evicted.reason == "PodsReadyTimeout" and not (rule and rule.keeps_place)
        if timed_out or evicted.reason == "AdmissionCheck":
            return evicted.since
    if "PrioritySortingWithinCohort" not in config.gates:
        preempted = workload.status.condition("Preempted")
        if preempted and preempted.reason == "InCohortReclaimWhileBorrowing":
            return preempted.since + 0.001  # Or it would get back in before its preemptor.
    created = workload.metadata.creation_timestamp
    return created.timestamp() if created else math.inf
