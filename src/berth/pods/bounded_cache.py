"""A cache with a budget."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from berth.api.caches import expiring

K = TypeVar("K")
V = TypeVar("V")


class _Entry(Struct, Generic[K, V], eq=False):
    key: K
    value: V
    cost: int
    is_recent: bool = True  # Used since the last expiry.
    is_reused: bool = False  # Used since it last went to the back of the line.


class BoundedCache(Generic[K, V]):
    """Drops its oldest entries once their costs add up to more than the budget.

    One that was used meanwhile goes to the back of the line instead. Reading then costs far less
    than if it kept the entries in their order of use.

    It also drops those that go unused from one `expire_caches` to the next.
    """

    def __init__(self, budget: int, on_drop: Callable[[K, V], None] | None = None) -> None:
        self._entries: dict[K, _Entry[K, V]] = {}
        # By identity, since keys may be deep, and are then slow to hash and compare.
        self._line: OrderedDict[_Entry[K, V], None] = OrderedDict()
        self._room = budget
        self._on_drop = on_drop
        expiring(self, BoundedCache._expire)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.is_recent = entry.is_reused = True
        return entry.value

    def put(self, key: K, value: V, cost: int = 1) -> V:
        if key in self._entries:
            self.drop(key)
        while cost > self._room and self._line:
            if (oldest := next(iter(self._line))).is_reused:
                oldest.is_reused = False
                self._line.move_to_end(oldest)
            else:
                self._remove(oldest)
        entry = self._entries[key] = _Entry(key, value, cost)
        self._line[entry] = None
        self._room -= cost
        return value

    def drop(self, key: K) -> None:
        if (entry := self._entries.get(key)) is not None:
            self._remove(entry)

    def _remove(self, entry: _Entry[K, V]) -> None:
        del self._entries[entry.key], self._line[entry]
        self._room += entry.cost
        if self._on_drop is not None:
            self._on_drop(entry.key, entry.value)

    def _expire(self) -> None:
        for entry in list(self._line):
            if entry.is_recent:
                entry.is_recent = False
            else:
                self._remove(entry)

    def clear(self) -> None:
        while self._entries:
            self._remove(next(iter(self._line)))
