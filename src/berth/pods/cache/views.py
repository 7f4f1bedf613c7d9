"""Views of the node table: one node as plain numbers, or many nodes as arrays.

A rule written with operators and a view's functions runs on either. So it exists once, yet a
single changed node is judged again without NumPy's cost per call.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.core.node import Node, Totals
from berth.api.core.pod import Pod

# An array with an element a node, or one number or bool that stands for every node in the view.
Values: TypeAlias = Any
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]
Counts: TypeAlias = NDArray[np.int32]
Indexes: TypeAlias = NDArray[np.intp]


class ByResource(Protocol):
    """An amount for each resource name."""

    def __getitem__(self, resource: str, /) -> Values: ...


class Nodes(Protocol):
    """What a rule may read, of one node or of many."""

    @property
    def allocatable(self) -> ByResource: ...

    @property
    def requested(self) -> ByResource: ...

    def offers(self, resource: str) -> Values:
        """Whether the node has any of the resource. Plain True where all do."""

    def lacks(self, resource: str, amount: int, /) -> Values:
        """Whether less than this much is free."""

    def left(self, resource: str, column: str, amount: int, /) -> Values:
        """The allocatable amount less a column of `requested` and this much more, or else 0.

        It may be a float, which holds it exactly.
        """

    def percent(self, resource: str, part: Values, /) -> Values:
        """A part of the allocatable amount in whole percents, rounded down."""

    def fullness(self, resource: str, amount: int, /) -> Values:
        """The share that is requested with this much more, up to 1."""

    def maximum(self, first: Values, second: Values, /) -> Values: ...

    def truncate(self, score: Values, /) -> Values: ...

    def sqrt(self, value: Values, /) -> Values: ...


class Row:
    """One node and the pods on it: upstream's NodeInfo."""

    __slots__ = ("allocatable", "index", "node", "pods", "requested")

    def __init__(self, index: int, node: Node) -> None:
        self.index = index
        self.node = node
        self.allocatable = node.allocatable
        self.requested = Totals()
        self.pods: dict[str, Pod] = {}

    def offers(self, resource: str) -> bool:
        return self.allocatable[resource] > 0

    def lacks(self, resource: str, amount: int, /) -> bool:
        return self.allocatable[resource] - self.requested[resource] < amount

    def left(self, resource: str, column: str, amount: int, /) -> int:
        left = self.allocatable[resource] - self.requested[column] - amount
        return left if left > 0 else 0

    def percent(self, resource: str, part: int, /) -> int:
        return part * 100 // (self.allocatable[resource] or 1)

    def fullness(self, resource: str, amount: int, /) -> float:
        size, used = self.allocatable[resource], self.requested[resource] + amount
        return used / size if used < size else 1.0

    def maximum(self, first: float, second: float, /) -> float:
        return first if first > second else second

    truncate = staticmethod(math.trunc)
    sqrt = staticmethod(math.sqrt)


class Columns(dict[str, Values]):
    """Builds each column when it is first read."""

    __slots__ = ("_build",)
    _MOST = 256

    def __init__(self, build: Callable[[str], Values]) -> None:
        self._build = build

    def __missing__(self, name: str) -> Values:
        if len(self) >= self._MOST:
            del self[next(iter(self))]
        column = self[name] = self._build(name)
        return column


class ArrayFunctions:
    """The functions of `Nodes`, for a view whose values are arrays."""

    maximum = staticmethod(np.maximum)
    sqrt = staticmethod(np.sqrt)

    def divisor(self, resource: str) -> Values:
        """The allocatable amount, with 1 for 0. It may be a float, which holds it exactly."""
        raise NotImplementedError

    def free(self: Any, resource: str, column: str, /) -> Values:
        return self.allocatable[resource] - self.requested[column]

    def lacks(self, resource: str, amount: int, /) -> Values:
        return self.free(resource, resource) < amount

    def left(self, resource: str, column: str, amount: int, /) -> Values:
        return np.maximum(self.free(resource, column) - amount, 0)

    def percent(self, resource: str, part: Values, /) -> Values:
        size = self.divisor(resource)
        is_float = size.dtype.kind == "f"  # Floats divide several times as fast.
        return (part * 100 / size).astype(np.int32) if is_float else part * 100 // size

    def fullness(self, resource: str, amount: int, /) -> Values:
        size = self.divisor(resource)
        return (size - self.left(resource, resource, amount)) / size

    @staticmethod
    def truncate(score: Values, /) -> Values:
        return np.asarray(score).astype(np.int32)


class _Gathered:
    __slots__ = ("_columns", "_rows")

    def __init__(self, columns: ByResource, rows: Indexes) -> None:
        self._columns, self._rows = columns, rows

    def __getitem__(self, resource: str, /) -> Values:
        return self._columns[resource][self._rows]


class ManyNodes(Nodes, Protocol):
    """A view whose values are arrays."""

    def divisor(self, resource: str) -> Values: ...


class SomeRows(ArrayFunctions):
    """The chosen rows of a view of all nodes."""

    def __init__(self, whole: ManyNodes, rows: Indexes) -> None:
        self._whole, self._rows = whole, rows
        self.allocatable: ByResource = _Gathered(whole.allocatable, rows)
        self.requested: ByResource = _Gathered(whole.requested, rows)

    def offers(self, resource: str) -> Values:
        offered = self._whole.offers(resource)
        return True if offered is True else offered[self._rows]

    def divisor(self, resource: str) -> Values:
        return self._whole.divisor(resource)[self._rows]


class Feasible:
    """The nodes that passed every filter. Nothing is worked out until it is asked for."""

    __slots__ = ("_count", "_find", "_mask", "_node_count", "_rows")

    def __init__(self, find: Callable[[], Mask], node_count: int) -> None:
        self._find, self._node_count = find, node_count
        self._mask: Mask | None = None
        self._count: int | None = None
        self._rows: tuple[Indexes | None] | None = None

    @property
    def mask(self) -> Mask:
        if self._mask is None:
            self._mask = self._find()
        return self._mask

    @property
    def count(self) -> int:
        if self._count is None:
            self._count = int(np.count_nonzero(self.mask))
        return self._count

    @property
    def is_everything(self) -> bool:
        return self.count == self._node_count

    @property
    def rows(self) -> Indexes | None:
        """None stands for the first `count` rows, which need no gathering."""
        if self._rows is None:
            mask, count = self.mask, self.count
            is_prefix = count == len(mask) or np.count_nonzero(mask[:count]) == count
            self._rows = (None if is_prefix else mask.nonzero()[0],)
        return self._rows[0]

    def contradicts(self, index: int, passes: bool) -> bool:
        """Whether what has been worked out says otherwise of the row."""
        return self._mask is not None and self._mask.item(index) != passes

    def without(self, nodes: Mask) -> "Feasible":
        return Feasible(lambda: self.mask > nodes, self._node_count)

    def pick(self, column: Values) -> Values:
        """The column's elements for these nodes. The result must not be changed in place."""
        return column[: self._count] if (rows := self.rows) is None else column.take(rows)


def is_uniform(values: Values) -> bool:
    return type(values) is not np.ndarray


def gather(values: Values, rows: Indexes | int) -> Values:
    return values if is_uniform(values) else values[rows]


def highest(values: Values) -> int:
    return int(values.item(values.argmax()))  # Several times faster than max().


def lowest(values: Values) -> int:
    return int(values.item(values.argmin()))
