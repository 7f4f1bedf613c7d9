"""What a plugin is. It answers for all nodes at once, and a rejection is a value."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, TypeAlias

from berth.api.constraints import PodMatcher, Value
from berth.api.pod import Pod
from berth.pods.state import ClusterState
from berth.pods.views import Feasible, Mask, Nodes, Values

MAX_SCORE = 100


class Depends(Enum):
    """What can alter the result of a plugin's `filter` and `score`, and so how it is cached."""

    NODES = auto()  # The node objects, but not the pods on them.
    ROW = auto()  # That node and its pods. The plugin must work on any view of the table.
    CLUSTER = auto()  # Any object.
    TIME = auto()  # Any object, or the time.


class Change(Enum):
    """What may help a rejected pod. A new node, or a change to the pod itself, always may."""

    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    NODE_TAINTS = auto()
    NODE_ALLOCATABLE = auto()
    POD_LEFT = auto()  # A placed pod was deleted or scaled down, or a nomination ended.
    POD_RELABELLED = auto()  # Or it began to terminate.
    GROUPING = auto()  # A namespace's labels, a Service or a controller.
    NODE_ADDED = auto()


class Reason(Value, frozen=True):
    text: str
    eviction_helps: bool = False
    subject: Hashable = None  # What the plugin needs in order to describe it.


class Refusal(Value, frozen=True):
    """No node is worth trying."""

    text: str
    plugin: str = ""  # The planner fills this in.


Rejections: TypeAlias = Sequence[tuple[Values, Reason]]


class Plugin:
    """A `pre_` method reduces a pod to what the plugin needs of it, or to None to be skipped.

    That need is hashable: pods with equal needs share cached results.
    """

    points: ClassVar[tuple[str, ...]] = ()
    depends: ClassVar[Depends | None] = None  # Undeclared means uncached.
    retry_on: ClassVar[frozenset[Change]] = frozenset(Change)
    # False: its `pre_` methods read only `pod.shape`, so their results serve every pod of a shape.
    reads_whole_pod: bool = True
    # False: a node reports only the first of the plugin's reasons that applies to it.
    gives_every_reason: ClassVar[bool] = False
    # True: scores are normalised over the feasible nodes, and come from `rank`, not `score`.
    is_relative: ClassVar[bool] = False

    def __init__(self, args: Any, state: ClusterState) -> None:
        self.args = args
        self.state = state
        self.name = type(self).__name__

    def pre_enqueue(self, pod: Pod) -> str:
        """Why the pod must stay out of the queue, if it must."""
        return ""

    def narrow(self, pod: Pod) -> frozenset[str] | Refusal | None:
        """The only nodes worth trying, if the pod names them."""
        return None

    def pre_filter(self, pod: Pod) -> Hashable | Refusal | None:
        return None

    def filter(self, need: Any, nodes: Nodes) -> Rejections:
        """Masks of the nodes that fail, each with its reason."""
        return ()

    def beyond_eviction(self, need: Any) -> Values:
        """Nodes that would fail even when empty, although their reason says that eviction helps."""
        return False

    def awaits(self, need: Any) -> tuple[PodMatcher, ...]:
        """Pods whose arrival on a node may help a pod that this plugin rejected."""
        return ()

    def describe(self, need: Any, reason: Reason, rejected: Mask) -> str:
        """The numbers behind a rejection, for a person."""
        return ""

    def pre_score(self, pod: Pod) -> Hashable | None:
        return None

    def score(self, need: Any, nodes: Nodes) -> Values:
        """From 0 to MAX_SCORE for every node in the view."""
        raise NotImplementedError

    def rank(self, need: Any, feasible: Feasible) -> Values | None:
        """From 0 to MAX_SCORE for each feasible node, or None to be skipped after all."""
        raise NotImplementedError
