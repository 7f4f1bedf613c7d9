"""Nodes as rows of columns. The rows hold the truth; a column is built when first read."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np

from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.requests import Amounts
from berth.api.core.taints import Taint
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import Budget
from berth.pods.cache.views import ArrayFunctions, Columns, Indexes, Integers, Mask, Row, Values

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

_MEMO_BYTES = 16 * 2**20
_ENTRY_BYTES = 500
_NO_KEY = ""
_MAX_TOTAL = 2**62
_EXACT_AS_FLOAT = 2**46  # Even when multiplied by 100.
_JOURNAL_LENGTH = 1 << 12
_FEW_CHANGES = 8  # Always worth following, however small the table.


class Interned(Generic[H]):
    """A column of values that many nodes share, each held as a small integer. 0 is `absent`."""

    def __init__(self, table: "NodeTable", read: Callable[[Node], H], absent: H) -> None:
        self._read = read
        numbers = self.numbers = {absent: 0}
        self.ids = table.column(lambda row: numbers.setdefault(read(row.node), len(numbers)))

    def set(self, index: int, node: Node | None) -> None:
        numbers = self.numbers
        self.ids[index] = 0 if node is None else numbers.setdefault(self._read(node), len(numbers))

    def map(self, check: Callable[[H], int]) -> Values:
        """Judges each distinct value once."""
        return np.array([check(value) for value in self.numbers]).take(self.ids)

    def among(self, values: Iterable[H]) -> Mask:
        wanted = np.zeros(len(self.numbers), dtype=bool)
        wanted[[self.numbers[value] for value in values if value in self.numbers]] = True
        return wanted.take(self.ids)


class NodeTable(ArrayFunctions):
    """Every node's NodeInfo, as a row, with a journal of the rows that have changed."""

    def __init__(self) -> None:
        self.budget = Budget()
        self._label_keys: Counter[str] | None = None  # How many nodes have each.
        self.by_name: dict[str, Row] = {}
        self.rows: list[Row | None] = []
        self.allocatable = Columns(lambda name: self.column(lambda row: row.allocatable[name]))
        self.requested = Columns(self._requested)
        self._labels = Columns(lambda key: Interned(self, lambda n: n.labels.get(key), None))
        self._traits = Columns(lambda name: Interned(self, attrgetter(name), ()))
        self._divisors = Columns(self._divisor)
        self._offers = Columns(self._offered)
        self._alive: Mask | None = None
        self._free: list[int] = []
        self._memo: BoundedCache[Hashable, tuple[Any]] = BoundedCache(_MEMO_BYTES)
        self._journal: list[int] = []
        self._journal_start = 0
        self.edition = 0  # Rises when a node object changes.

    def __len__(self) -> int:
        return len(self.by_name)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.by_name.values())

    def row(self, index: int) -> Row:
        row = self.rows[index]
        assert row is not None
        return row

    @property
    def alive(self) -> Mask:
        """Rows that hold a node. The others are spare, and wait to be used again."""
        if self._alive is None:
            self.budget.spent += len(self.rows) / 4
            self._alive = np.array([row is not None for row in self.rows], dtype=bool)
        return self._alive

    def column(self, read: Callable[[Row], int]) -> Integers:
        self.budget.spent += len(self.rows) / 4
        return np.array([0 if row is None else read(row) for row in self.rows], dtype=np.int64)

    def label(self, key: str) -> Interned[str | None]:
        """Valid until a node changes. The keys that no node has share one column."""
        column: Interned[str | None] = self._labels[key if self.has_label(key) else _NO_KEY]
        return column

    def has_label(self, key: str) -> bool:
        if self._label_keys is None:
            self._label_keys = Counter(chain.from_iterable(row.node.labels for row in self))
        return key in self._label_keys

    def _count_labels(self, node: Node, change: int) -> None:
        if (counts := self._label_keys) is not None:
            for key in node.labels:
                counts[key] += change
                if not counts[key]:
                    del counts[key]

    @property
    def taints(self) -> Interned[tuple[Taint, ...]]:
        column: Interned[tuple[Taint, ...]] = self._traits["taints"]
        return column

    @property
    def cordoned(self) -> Mask:
        mask: Mask = self._traits["unschedulable"].among([True])
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.rows), dtype=bool)
        mask[[self.by_name[name].index for name in names if name in self.by_name]] = True
        return mask

    def offers(self, resource: str) -> Values:
        return self._offers[resource]

    def divisor(self, resource: str) -> Values:
        return self._divisors[resource]

    def _divisor(self, resource: str) -> Values:
        sizes = np.maximum(self.allocatable[resource], 1)
        return sizes.astype(float) if sizes.max(initial=0) < _EXACT_AS_FLOAT else sizes

    def _requested(self, resource: str) -> Integers:
        self.budget.spent += len(self.rows) / 4
        totals = [0 if row is None else row.requested.get(resource, 0) for row in self.rows]
        if max(totals, default=0) > _MAX_TOTAL:
            totals = [min(each, _MAX_TOTAL) for each in totals]
        return np.array(totals, np.int64)

    def _offered(self, resource: str) -> Values:
        offered = self.allocatable[resource] > 0
        return True if np.count_nonzero(offered) == len(self) else offered

    def simplified(self, values: Values) -> Values:
        """One plain value, if every node has the same."""
        live = values[self.alive] if self._free else values
        return live.item(0) if len(live) and (live == live[0]).all() else values

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keeps a result that depends on the node objects alone, until one of them changes."""
        entry = self._memo.get(key)
        if entry is None:
            value = compute()
            entry = self._memo.put(key, (value,), _ENTRY_BYTES + _size(value))
        result: T = entry[0]
        return result

    def add(self, node: Node, index: int | None = None) -> Row:
        """Uses the given free row, or else the first."""
        if not self._free:
            self._grow()
        if index is None:
            index = heapq.heappop(self._free)
        else:
            self._free.remove(index)
            heapq.heapify(self._free)
        row = Row(index, node)
        self.rows[row.index] = self.by_name[node.name] = row
        self._count_labels(node, 1)
        self._rewrite(row.index, node)
        return row

    def fill(self, nodes: Iterable[Node]) -> None:
        """A quicker `add` for a table that has no rows yet. No two may share a name."""
        assert not self.rows
        self.by_name |= {node.name: Row(index, node) for index, node in enumerate(nodes)}
        self.rows += self.by_name.values()
        self._label_keys = None
        self._forget_columns()
        self._forget_results()

    def replace(self, row: Row, node: Node) -> None:
        if row.node.labels != node.labels:
            self._count_labels(row.node, -1)
            self._count_labels(node, 1)
        row.node, row.allocatable = node, node.allocatable
        self._rewrite(row.index, node)

    def remove(self, row: Row) -> None:
        """The row must hold no pods."""
        del self.by_name[row.node.name]
        self._count_labels(row.node, -1)
        self.rows[row.index] = None
        heapq.heappush(self._free, row.index)
        self._rewrite(row.index, None)

    def reorder(self, names: Iterable[str]) -> None:
        """Sets the order in which the nodes are listed."""
        for name in names:
            self.by_name[name] = self.by_name.pop(name)

    def _grow(self) -> None:
        # Spare rows keep a run of new nodes from rebuilding every column each time.
        start = len(self.rows)
        spare = 1 if self._alive is None else 1 + start // 16
        self.rows += [None] * spare
        self._free += range(start, start + spare)
        self._forget_columns()

    def _forget_columns(self) -> None:
        self._alive = None
        for columns in self.allocatable, self.requested, self._labels, self._traits:
            columns.clear()

    def _forget_results(self) -> None:
        self.edition += 1
        self._memo.clear()
        self._divisors.clear()
        self._offers.clear()

    def _rewrite(self, index: int, node: Node | None) -> None:
        self._forget_results()
        if self._alive is not None:
            self._alive[index] = node is not None
        for resource, column in self.allocatable.items():
            column[index] = node.allocatable[resource] if node else 0
        for columns in self._labels, self._traits:
            for key, interned in tuple(columns.items()):
                interned.set(index, node)
                if len(interned.numbers) > 2 * len(self.rows):  # Mostly values that are gone.
                    del columns[key]
        self.mark_changed(index)

    def charge(self, row: Row, amounts: Amounts, sign: int) -> None:
        """Adds amounts to the row's `requested`, or takes them off, and marks the row changed."""
        requested, columns, index = row.requested, self.requested, row.index
        for name, amount in amounts:
            total = requested[name] = requested.get(name, 0) + sign * amount
            if not total:
                del requested[name]
            if (column := columns.get(name)) is not None:
                column[index] = total if total < _MAX_TOTAL else _MAX_TOTAL
        self.mark_changed(index)

    def assign(self, row: Row, name: str, value: int) -> None:
        """Sets a plugin's own entry in `requested`. The caller sees that the row is marked."""
        row.requested[name] = value
        if name in self.requested:
            self.requested[name][row.index] = value

    def list_pods(self, uids: list[str], pods: list[Pod], rows: Indexes) -> None:
        """Adds each pod to its row's `pods`."""
        lists = [{} if row is None else row.pods for row in self.rows]
        for uid, pod, index in zip(uids, pods, rows.tolist(), strict=True):
            lists[index][uid] = pod

    def charge_all(self, usages: list[Amounts], usage_of: Indexes, rows: Indexes) -> None:
        """`charge` for many pods. Each has a position in `usages`, and a row."""
        numbers: dict[Amounts, int] = {}
        number_of = np.array([numbers.setdefault(each, len(numbers)) for each in usages], np.intp)
        number_of = number_of.take(usage_of)
        amounts: dict[str, list[int]] = defaultdict(lambda: [0] * len(numbers))
        for usage, number in numbers.items():
            for name, amount in usage:
                amounts[name][number] += amount
        for name, each in amounts.items():
            # Absurd requests overflow int64.
            kind = np.int64 if max(each) * len(rows) < _MAX_TOTAL else object
            sums = np.zeros(len(self.rows), kind)
            np.add.at(sums, rows, np.array(each, kind).take(number_of))
            for row, amount in zip(self.rows, sums.tolist(), strict=True):
                if row is not None and amount:
                    row.requested[name] = row.requested.get(name, 0) + amount
            self.requested.pop(name, None)
        # Every row counts as changed.
        self._journal_start, self._journal = self.position + 1, []

    def mark_changed(self, index: int) -> None:
        self._journal.append(index)
        if len(self._journal) > _JOURNAL_LENGTH:
            # `changed_since` reads no further back.
            stale = max(0, len(self._journal) - self._most_changes)
            self._journal_start += stale
            del self._journal[:stale]

    @property
    def _most_changes(self) -> int:
        return _FEW_CHANGES + len(self.rows) // 8

    @property
    def position(self) -> int:
        """A mark for `changed_since`."""
        return self._journal_start + len(self._journal)

    def changed_since(self, position: int) -> list[int] | None:
        """The rows changed since the mark, with repeats; None if doing all rows is as cheap."""
        start = position - self._journal_start
        count = len(self._journal) - start
        if start < 0 or (count > _FEW_CHANGES and count > self._most_changes):
            return None
        return self._journal[start:]


def _size(value: object) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return getattr(value, "nbytes", 0)
