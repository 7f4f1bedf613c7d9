"""What is decided while plans of moves are carried out."""

from typing import Literal, TypeAlias

from msgspec import Struct

from berth.api.core.pod import Holder, Pod

MoveResult: TypeAlias = Literal["moved", "refused", "misplaced", "not_ready"]


class PlanBegun(Struct, frozen=True):
    """Room is held for every move of a plan."""

    waiter: Holder | None  # The pod or Workload that it makes room for. None: it empties nodes.
    message: str


class EvictToMove(Struct, frozen=True):
    """The pod is to be evicted through the eviction API. The driver reports a refusal."""

    pod: Pod
    message: str
    waiter: Holder | None


class MoveEnded(Struct, frozen=True):
    """A replacement is ready on the node that was planned, or else the plan stops."""

    pod: Pod  # The replacement, once there is one.
    result: MoveResult
    message: str


class PlanEnded(Struct, frozen=True):
    """Nothing is held for the plan any longer."""

    waiter: Holder | None
    is_done: bool
    message: str


class PlanFault(Struct, frozen=True):
    """berth failed while it planned or checked moves. That plan is given up."""

    error: Exception


MoveDecision: TypeAlias = PlanBegun | EvictToMove | MoveEnded | PlanEnded | PlanFault
