"""What a driver tells the Scheduler. A write whose outcome is unknown is no change at all."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from berth.api.codec.kind import Kind
from berth.api.core.membership import GroupKey
from berth.api.core.pod import Pod
from berth.api.kinds import Object
from berth.pods.extenders import Answer, Question
from berth.pods.framework.interface import Reservation
from berth.shoots.decisions import Assign

Engine: TypeAlias = Literal["pods", "admission", "shoots"]


class Updated(Struct, frozen=True, gc=False):
    """An object was added or changed."""

    obj: Any
    only: Engine | None = None  # For a driver whose engines do not share a view of the kind.


class Deleted(Struct, frozen=True, gc=False):
    """An object is gone."""

    obj: Any
    only: Engine | None = None


class FirstObjects(Struct, frozen=True):
    """A quicker way to give the pod engine all of a cluster but its pods, before anything else."""

    objects: Collection[Object]


class FirstPods(Struct, frozen=True):
    """A quicker way to give the pod engine the pods that are bound at `now`, before any other."""

    bound: Iterable[Pod]
    now: float


class Served(Struct, frozen=True):
    """The API server has begun, or ceased, to serve a kind."""

    kind: Kind
    is_served: bool


class ClockAdvanced(Struct, frozen=True):
    """Time has passed, which ages the nodes' load even while no pod is tried."""

    now: float


class NodeTouched(Struct, frozen=True):
    """A node changed, perhaps only in what extenders read and berth does not."""


class Listed(Struct, frozen=True):
    """Every object that the pod engine and admission read has been applied. Admission starts."""

    now: float


class Unlisted(Struct, frozen=True):
    """Admission still lacks some lists, and so any pod that may be queued waits."""

    message: str
    has_parents: bool = False  # Deployments and StatefulSets are listed.
    is_overdue: bool = False  # Pods that are in no queue wait no longer.


class BindRefused(Struct, frozen=True):
    """The pod's binding certainly did not happen."""

    uid: str
    now: float


class PreBindCancelled(Struct, frozen=True):
    """A victim of preemption gives up its node, and is not deleted. A `BindRefused` follows."""

    uid: str


class PreBindEnded(Struct, frozen=True):
    """A binding's reservations were written, or never will be."""

    reservations: tuple[Reservation, ...]


class GroupSucceeded(Struct, frozen=True):
    """So many of a pod group's pods have succeeded, which no watch shows."""

    key: GroupKey
    count: int


class EvictionFailed(Struct, frozen=True):
    """A victim of preemption stays."""

    victim: Pod
    why: str
    now: float


class Answered(Struct, frozen=True):
    """An extender replied. A text is its error."""

    question: Question
    answer: Answer | str
    now: float


class AssignRefused(Struct, frozen=True):
    """The Shoot's seed certainly was not written."""

    decision: Assign
    now: float


class ReservationRefused(Struct, frozen=True):
    """A Workload's quota certainly was not stored. It is out of its queue until a `Retry`."""

    uid: str
    message: str


class ReservationUnsent(Struct, frozen=True):
    """A Workload was chosen as a victim before its quota was written, and goes back to wait."""

    uid: str


class Retry(Struct, frozen=True):
    """One of admission's writes was not made. Only a subject's last `Retry` counts."""

    subject: Hashable  # A Workload's uid, a JobKey or an UpdateQueue.
    at: float = 0.0


Change: TypeAlias = (
    Updated
    | Deleted
    | FirstObjects
    | FirstPods
    | Served
    | ClockAdvanced
    | NodeTouched
    | Listed
    | Unlisted
    | BindRefused
    | PreBindCancelled
    | PreBindEnded
    | GroupSucceeded
    | EvictionFailed
    | Answered
    | AssignRefused
    | ReservationRefused
    | ReservationUnsent
    | Retry
)
