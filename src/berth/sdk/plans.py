"""The answer of `Cluster.consolidate`, which is also the JSON of `berth consolidate`."""

from typing import Literal

from msgspec import field

from berth.sdk.results import Result


class Move(Result, frozen=True):
    """A pod is evicted, and its replacement runs on another node."""

    namespace: str
    name: str
    source: str = field(name="from")
    destination: str = field(name="to")
    gang: int = 0  # Moves in a row that share a number above 0 are a whole job's.


class Pin(Result, frozen=True):
    """Why a node cannot be emptied."""

    pod: str | None  # None: it is the node's own.
    reason: str
    allow: str | None = None  # The class that would lift it.


class KeptNode(Result, frozen=True):
    """A node that stays. With no pins, it stays for its room, or for the limit on moves."""

    name: str
    pins: tuple[Pin, ...]


class Place(Result, frozen=True):
    """Where a pod that waits has room after the moves."""

    namespace: str
    name: str
    node: str


class RoomMade(Result, frozen=True):
    """What the moves do for the pod or job that they are for."""

    target: str  # As Kind namespace/name.
    starts: bool
    blocked_by: Literal["quota", "room", "other"] | None
    message: str
    places: tuple[Place, ...]
    fewest_moves: int  # No plan has fewer.


class Purchase(Result, frozen=True):
    """Nodes to buy for pods that wait."""

    shape: str  # The selector that its price was given for.
    like: str  # A node of that shape.
    count: int
    price: float  # Of each.
    pods: int  # How many they start.


class Cost(Result, frozen=True):
    """The sum of the nodes' prices."""

    before: float
    after: float  # Without the purchases.
    lower_bound: float
    buy: tuple[Purchase, ...]
    unplaced: tuple[str, ...]  # The pods that no node with a price would start.


class Consolidation(Result, frozen=True):
    """Moves, in an order in which each is possible once those before it are done."""

    moves: tuple[Move, ...]
    emptied: tuple[str, ...]  # In the order in which they become empty.
    nodes_before: int
    nodes_after: int
    lower_bound: int  # No plan keeps fewer nodes.
    emptied_after: tuple[int, ...]  # For each of `emptied`, after how many moves.
    kept: tuple[KeptNode, ...]  # With a target, only those that something pins.
    kubernetes_version: str
    room: RoomMade | None = None
    cost: Cost | None = None
    notes: tuple[str, ...] = ()
    interrupted: bool = False

    def __repr__(self) -> str:
        nodes = f"{self.nodes_before:,} to {self.nodes_after:,} nodes"
        return f"<berth.Consolidation of {len(self.moves):,} move(s), from {nodes}>"
