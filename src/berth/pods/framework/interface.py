"""What a plugin is. It answers for all nodes at once, and a rejection is a value."""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, TypeAlias

from berth.api.codec.kind import Kind
from berth.api.core.constraints import PodMatcher, Value
from berth.api.core.pod import Pod
from berth.api.core.selectors import Selector
from berth.api.features import Features
from berth.pods.cache.pod_delta import PodDelta
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Feasible, Indexes, Mask, Nodes, Row, Values, highest, is_uniform
from berth.pods.cluster_events import ClusterEvent

MAX_SCORE = 100
ANY_POD = PodMatcher(Selector(), frozenset(), Selector())


class Depends(Enum):
    """What can alter the result of a plugin's `filter` and `score`, and so how it is cached."""

    NODES = auto()  # The node objects, but not the pods on them.
    ROW = auto()  # That node and its pods. The plugin must work on any view of the table.
    CLUSTER = auto()  # Any object.
    TIME = auto()  # Any object, or the time.


class Sees(Enum):
    """What a plugin's `pre_` methods read of a pod. Pods that are alike in it share the results."""

    REQUESTS = auto()
    NODE_RULES = auto()  # Node selector and affinity, tolerations, host ports and node features.
    # Namespace, labels, owner, pod affinity and spread, with the node choice and tolerations.
    POD_RULES = auto()
    CLAIMS = auto()  # Anything, of a pod with volumes or devices. Nothing of any other.
    WHOLE_POD = auto()


class Reason(Value, frozen=True):
    """Why a filter rejects a node. With `eviction_helps` it is upstream's Unschedulable status."""

    text: str
    eviction_helps: bool = False
    subject: Hashable = None  # What the plugin needs in order to describe it.
    aborts: bool = False  # An error: if any node gives it, the whole attempt fails.


class Refusal(Value, frozen=True):
    """A preFilter plugin's word that no node is worth trying."""

    text: str
    plugin: str = ""  # The Framework fills this in.
    names: tuple[str, ...] = ()  # Of the objects that `text` may quote, such as a claim.

    @property
    def without_names(self) -> str:
        """The same for all the pods that are refused for one cause."""
        text = self.text
        for name in self.names:
            text = text.replace(f' "{name}"', "")
        return text


class PluginError(Exception):
    """A fault of a user's plugin, in words for that user."""


class Reservation:
    """What a plugin set aside for a pod, and what must be written before the pod is bound."""

    def release(self) -> ClusterEvent | None:
        """Called once: when the writes have ended, well or not, or when a trial is undone."""
        raise NotImplementedError


class PostFilterWrite:
    """A write that may let a rejected pod in."""


class PostFilterResult(NamedTuple):
    """What a postFilter plugin makes of a failure."""

    text: str  # Its part of the message.
    post_filter_write: PostFilterWrite | None = None


Rejections: TypeAlias = Sequence[tuple[Values, Reason]]
DeltaFilter: TypeAlias = Callable[[PodDelta], Rejections]


def lack_of(kind: Kind) -> str:
    """Why a pod waits, if it needs a kind that the API server does not serve."""
    return f"berth could not list {kind.plural} of {kind.api_version}, which this pod needs"


class Shortage(NamedTuple):
    """No node can take the pod until it has this much free."""

    resource: str
    amount: int


class Plugin:
    """The base of every plugin, with a method for each of upstream's extension points.

    A `pre_` method reduces a pod to what the plugin needs of it, or to None to be skipped. That
    need is upstream's CycleState. It is hashable: pods with equal needs share cached results.
    """

    points: ClassVar[tuple[str, ...]] = ()
    # Kinds beyond the engine's own, for its trackers. An instance may read fewer than its class.
    reads: tuple[Kind, ...] = ()
    depends: ClassVar[Depends | None] = None  # Undeclared means uncached.
    # The events that may help a pod that it rejected: upstream's EventsToRegister.
    retry_on: ClassVar[frozenset[ClusterEvent]] = frozenset(ClusterEvent)
    sees: Sees = Sees.WHOLE_POD
    # True: its `pre_` methods read the pod's name or annotations too, so no two pods share a plan.
    tells_pods_apart: ClassVar[bool] = False
    # False: a node reports only the first of the plugin's reasons that applies to it.
    gives_every_reason: ClassVar[bool] = False
    # True: scores are normalised over the feasible nodes, and come from `normalize_score`.
    is_relative: ClassVar[bool] = False
    # True: in a profile that has it, a tie goes to the first node, where a draw would scatter pods.
    fixes_ties: ClassVar[bool] = False

    def __init__(self, args: Any, state: ClusterState) -> None:
        self.args = args
        self.state = state
        self.features = state.features
        self.name = type(self).__name__
        self.profile_filters: Sequence[str] = ()  # The Framework fills this in.

    @classmethod
    def points_under(cls, features: Features) -> tuple[str, ...]:
        """Those of `points` that it extends in this version of Kubernetes."""
        return cls.points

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

    def may_abort(self, need: Any) -> bool:
        """Whether `filter` gives some node a reason that aborts."""
        return False

    def delta_filter(self, need: Any, rows: Indexes) -> DeltaFilter | None:
        """`filter` on these rows, each as if its own pods alone had changed: AddPod, RemovePod.

        With None, the pods that it `is_affected_by` are moved in a trial, a node at a time. Its
        filter must then never be harder to pass with fewer pods.
        """
        return None

    def is_local(self, need: Any) -> bool:
        """Whether, as things stand, no other node's pods bear on a node's `delta_filter`."""
        return self.depends is Depends.ROW or self.depends is Depends.NODES

    def is_affected_by(self, other: Pod) -> bool:
        """Whether a placed pod of this shape could alter `filter`."""
        return True

    def beyond_eviction(self, need: Any) -> Values:
        """Nodes that would fail even when empty, although their reason says that eviction helps."""
        return False

    def shortage(self, need: Any, reason: Reason) -> Shortage | None:
        """What a node must have free to pass, if that is all there is to the reason."""
        return None

    def awaits(self, need: Any) -> tuple[PodMatcher, ...]:
        """Pods whose arrival on a node may help a pod that this plugin rejected."""
        return ()

    def describe(self, need: Any, reason: Reason, rejected: Mask) -> str:
        """The numbers behind a rejection, for a person."""
        return ""

    def post_filter(self, pod: Pod, need: Any, reached: Mask) -> PostFilterResult:
        """No node fits. It must change nothing.

        `need` is None if `pre_filter` skipped the pod or refused it; `reached` holds the nodes
        that passed every earlier filter.
        """
        return PostFilterResult("")

    def reserve(self, need: Any, pod: Pod, row: Row) -> Reservation | None:
        """The pod is about to be assumed on a node that has just passed `filter`."""
        return None

    def pre_score(self, pod: Pod) -> Hashable | None:
        return None

    def score(self, need: Any, nodes: Nodes) -> Values:
        """From 0 to MAX_SCORE for every node in the view."""
        raise NotImplementedError

    def normalize_score(self, need: Any, feasible: Feasible) -> Values | None:
        """From 0 to MAX_SCORE for each feasible node, or None to be skipped after all."""
        raise NotImplementedError


def share_of_highest(column: Values, feasible: Feasible) -> Values:
    """kube-scheduler's `DefaultNormalizeScore`."""
    if is_uniform(column):
        return MAX_SCORE if column else 0
    values = feasible.pick(column)
    top = highest(values)
    return values * MAX_SCORE // top if top else 0
