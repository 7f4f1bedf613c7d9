"""What the pod engine gives its driver."""

from msgspec import Struct

from berth.api.core.membership import GroupKey
from berth.api.core.pod import Pod
from berth.config.scheduler.schema import Extender
from berth.pods.framework.fit_error import Diagnosis
from berth.pods.framework.interface import PostFilterWrite, Reservation


class Bind(Struct, frozen=True, gc=False):
    """The pod is assumed on the node, and is to be bound: upstream's ScheduleResult."""

    pod: Pod
    node: str
    profile: str
    # To be written first, and then handed to `release`. Offline they are simply kept.
    reservations: tuple[Reservation, ...] = ()
    binder: Extender | None = None  # It makes the binding, in berth's stead.
    attempts: int = 1
    first_tried: float = 0.0
    tried: float = 0.0  # When this attempt began.
    was_flushed: bool = False  # No change woke it for this attempt, only the time.
    moved_from: str = ""  # The node of the pod that it replaces, if that was evicted to move it.


class Wait(Struct, frozen=True, gc=False):
    """The pod stays pending: why, and what is to be written or evicted for it."""

    pod: Pod
    message: str
    profile: str
    nomination: str | None = None  # The pod's nominatedNodeName. "" clears it, and None leaves it.
    post_filter_write: PostFilterWrite | None = None
    # Each must be evicted, unless it is terminating, or else handed to `spare`.
    victims: tuple[Pod, ...] = ()
    is_error: bool = False  # Something failed, rather than every node being rejected.
    considered_preemption: bool = False
    diagnosis: Diagnosis | None = None  # If every node was rejected. `message` is made from it.
    is_gated: bool = False  # It waits for its group, and more nodes would not help.


class AttemptError(Exception):
    """A fault in a plugin or an extender. The pod is retried after a backoff."""

    def __init__(self, wait: Wait) -> None:
        super().__init__(f"{wait.pod}: {wait.message}")
        self.wait = wait


class GroupAttempt(Struct, frozen=True):
    """One attempt at a whole gang, with what becomes of each of its pods."""

    profile: str
    result: str  # As upstream's metrics name it.
    decisions: tuple[Bind | Wait, ...]
    spare: int = 0  # How many of the Binds the gang could start without.
    fault: AttemptError | None = None


class GroupChanged(Struct, frozen=True):
    """The objects of these pod groups may no longer say how their pods stand."""

    keys: tuple[GroupKey, ...]
