"""The view on which a rule judges every node at once."""

import numpy as np
from msgspec import Struct

from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import ArrayFunctions, Columns, Values, highest, lowest

_FEW_ROWS = 4  # Up to this many changed rows, plain Python beats building the columns again.
_MOST_COLUMNS = 32
# A product with the raised reciprocal is never below the true quotient, and for sizes up to 4Ti it
# is less than 1 / size above it. So both round down to the same whole percent.
_RAISED, _MOST_SIZE = 1 + 2**-50, 2**42


class _Free(Struct, gc=False):
    """Each node's allocatable amount of a resource, less a column of `requested`."""

    amounts: Values
    cells: Values  # A memoryview of them, which is quickest for one element.
    least: float  # No node has less.


class AllRows(ArrayFunctions):
    """The table, with what is free kept in columns of the divisors' type.

    Floats hold any real node's amounts exactly, and spare each pod a conversion of every column.
    """

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.allocatable, self.requested = table.allocatable, table.requested
        self.offers = table.offers
        self._free: dict[tuple[str, str], _Free] = {}
        self._percents_each = Columns(self._percent_each)
        self._edition, self._position = -1, 0
        self._zeros = np.zeros(0)

    def up_to_date(self) -> "AllRows":
        """Valid until the cluster next changes."""
        table = self._table
        changed, self._position = table.changed_since(self._position), table.position
        if self._edition != table.edition:
            self._edition, self._zeros = table.edition, np.zeros(len(table.rows))
            self._free.clear()
            self._percents_each.clear()
        elif changed is None or len(changed) > _FEW_ROWS:
            self._free.clear()
        else:
            for index in changed:
                row = table.row(index)
                for (resource, column), free in self._free.items():
                    amount = row.allocatable[resource] - row.requested[column]
                    if amount < free.least:
                        amount = max(amount, -1)  # Absurd requests overflow int64.
                        free.least = min(amount, free.least)
                    free.cells[index] = amount
        return self

    def divisor(self, resource: str) -> Values:
        return self._table.divisor(resource)

    def lacks(self, resource: str, amount: int, /) -> Values:
        free = self._free.get((resource, resource)) or self._build(resource, resource)
        return free.least < amount and free.amounts < amount

    def left(self, resource: str, column: str, amount: int, /) -> Values:
        free = self._free.get((resource, column)) or self._build(resource, column)
        left = free.amounts - amount
        if free.least < amount:
            # NumPy compares floats with an array three times as fast as with a number.
            np.maximum(left, self._zeros if left.dtype.kind == "f" else 0, out=left)
        return left

    def percent(self, resource: str, part: Values, /) -> Values:
        if (each := self._percents_each[resource]) is None:
            return super().percent(resource, part)
        return self.truncate(part * each)

    def _percent_each(self, resource: str) -> Values:
        size = self.divisor(resource)
        return 100 / size * _RAISED if highest(size) <= _MOST_SIZE else None

    def _build(self, resource: str, column: str) -> _Free:
        if len(self._free) >= _MOST_COLUMNS:
            self._free.clear()
        amounts = self.free(resource, column).astype(self.divisor(resource).dtype)
        free = self._free[resource, column] = _Free(amounts, amounts.data, lowest(amounts))
        return free
