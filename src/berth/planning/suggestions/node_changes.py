"""Changes to the nodes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.api.core.node import Node
from berth.api.core.taints import UNSCHEDULABLE
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions.change import Changes, SuggestedChange
from berth.planning.what_if.edits import set_node
from berth.planning.what_if.new_nodes import NewNode, NodeCopier, add_node, join_in_trial
from berth.pods.engine import PodEngine
from berth.pods.trial import Trial

_IN_BYTES = "memory", "ephemeral-storage"


def rough_size(node: Node) -> Hashable:
    """Machines of one type differ by a few MiB."""
    sizes = node.allocatable.items()
    return frozenset((name, size >> 30 if name in _IN_BYTES else size) for name, size in sizes)


@dataclass(frozen=True)
class AddNodes(SuggestedChange):
    """Add copies of a node."""

    type = "addNodes"
    like: str
    model: Node = field(compare=False)
    copier: NodeCopier = field(compare=False)

    def gist(self) -> Hashable:
        return rough_size(self.model)

    def new_nodes(self) -> list[NewNode]:
        return list(islice(self.copier.copies(self.model), self.amount))

    def edit_cluster(self, inputs: Inputs) -> None:
        for each in self.new_nodes():
            add_node(inputs, each)

    def details(self) -> dict[str, Any]:
        return {"count": self.amount, "like": self.like}

    def __str__(self) -> str:
        more = "one more node" if self.amount == 1 else f"{self.amount:,} more nodes"
        return f"add {more} like {self.like}"


@dataclass(frozen=True)
class Uncordon(SuggestedChange):
    type = "uncordon"
    candidates: tuple[Node, ...] = field(compare=False)
    names: tuple[str, ...]  # A Node cannot be hashed.

    @classmethod
    def of(cls, nodes: list[Node]) -> "Uncordon":
        names = tuple(node.name for node in nodes)
        return cls(tuple(nodes), names, amount=len(nodes), most=len(nodes))

    def opened(self) -> list[Node]:
        return [
            replace(
                node,
                unschedulable=False,
                taints=tuple(each for each in node.taints if each.key != UNSCHEDULABLE.key),
            )
            for node in self.candidates[: self.amount]
        ]

    def confined_to(self, nodes: frozenset[str]) -> SuggestedChange:
        used = [each for each in self.candidates if each.name in nodes]
        return self.of(used) if used else self

    def edit_cluster(self, inputs: Inputs) -> None:
        for node in self.opened():
            set_node(inputs, node)

    def details(self) -> dict[str, Any]:
        return {"nodes": list(self.names[: self.amount])}

    def __str__(self) -> str:
        more = f" and {self.amount - 3:,} more" if self.amount > 3 else ""
        return f"uncordon {', '.join(self.names[: min(3, self.amount)])}{more}"


class NodeChanges(NamedTuple):
    """The part of some changes that concerns nodes."""

    added: list[NewNode]
    opened: list[Node]

    @classmethod
    def of(cls, changes: Changes) -> "NodeChanges":
        return cls(
            [new for each in changes if isinstance(each, AddNodes) for new in each.new_nodes()],
            [node for each in changes if isinstance(each, Uncordon) for node in each.opened()],
        )

    @staticmethod
    def includes(change: SuggestedChange) -> bool:
        return isinstance(change, AddNodes | Uncordon)

    @property
    def size(self) -> int:
        """In nodes and pods."""
        return len(self.opened) + sum(1 + len(each.pods) for each in self.added)

    def make(self, engine: PodEngine, trial: Trial) -> None:
        for node in self.opened:
            trial.add_node(node)
        join_in_trial(engine, trial, self.added)
