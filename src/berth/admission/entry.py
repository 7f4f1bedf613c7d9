"""What the engine knows of one Workload, beyond what is stored."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from msgspec import Struct

from berth.admission.demand import Demand
from berth.admission.quota import Slot
from berth.api.kueue.workload import Admission, ReclaimablePods, Workload
from berth.api.pod import Pod
from berth.api.requests import Amounts

if TYPE_CHECKING:
    from berth.admission.hierarchy import Queue

# A topology's lowest domain: a hostname alone, or else a flavor and the value of each level.
Leaf: TypeAlias = tuple[str, ...]
Footprint: TypeAlias = tuple[tuple[Leaf, Amounts, int], ...]  # With a pod's size, and how many.
# For a pod set and a resource group, by index, the flavor at which the next scan starts.
Memory: TypeAlias = tuple[tuple[tuple[int, int], int], ...]
# For each flavor that would suit, the amounts that it was short of.
Needs: TypeAlias = tuple[tuple[tuple[Slot, int], ...], ...]
# How much of a slot must be free before a Workload is worth trying.
Lack: TypeAlias = tuple[Slot, int]


NO_ROOM = "WaitingForNodes"  # A verdict's reason.


class Verdict(NamedTuple):
    """Why a Workload has no quota."""

    reason: str
    message: str
    cause: str = ""  # What another object's condition adds.


class Charge(Struct, frozen=True):
    queue: "Queue"
    usage: dict[Slot, int]
    footprint: Footprint


class Preemption(NamedTuple):
    reason: str
    message: str
    by: Workload
    by_queue: str


class Ouster(NamedTuple):
    """An eviction for the loss of a node, of a hold or of a pod."""

    reason: str
    message: str


class Report(Struct, frozen=True):
    """What a Workload's job says of itself."""

    finished: tuple[str, str] | None = None  # The reason and the message.
    is_ready: bool | None = None
    reclaimable: tuple[ReclaimablePods, ...] | None = None
    has_stopped: bool = False  # Since the Workload was evicted.


class Entry:
    __slots__ = (
        "charge",
        "demand",
        "due_at",
        "failed_scans",
        "is_admitted",
        "is_evicted",
        "is_singular",
        "is_unattended",
        "memory",
        "met",
        "ouster",
        "preemption",
        "priority",
        "queued_at",
        "report",
        "reserved_at",
        "reserving",
        "stranded_at",
        "told_at",
        "uid",
        "waits_in",
        "workload",
    )

    def __init__(self, workload: Workload, demand: Demand) -> None:
        self.uid = workload.metadata.uid
        self.workload, self.demand = workload, demand
        self.priority = 0
        self.queued_at = self.reserved_at = 0.0
        self.waits_in: Queue | None = None
        self.memory: Memory = ()
        self.failed_scans: tuple[Memory, ...] = ()  # What `memory` has been since it was empty.
        self.charge: Charge | None = None
        self.is_admitted = self.is_evicted = False
        # Decisions that count already, though the stored Workload does not show them.
        self.reserving: Admission | None = None
        self.preemption: Preemption | None = None
        self.ouster: Ouster | None = None
        self.met: dict[str, Pod] = {}  # By pod set: what its pods have turned out to be.
        self.is_singular = False  # Nodes may refuse it and take another of equal demand.
        self.is_unattended = False  # Nothing would start its job, or stop it.
        self.told_at = 0.0  # When it was last told that the nodes have no room.
        self.report = _SILENCE
        self.due_at: float | None = None
        self.stranded_at: float | None = None  # When a node that it was assigned was first missed.

    @property
    def local_queue(self) -> tuple[str, str]:
        return self.demand.namespace, self.workload.spec.queue_name


_SILENCE = Report()
