"""A cache with a budget."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Drops the entries used least recently once their costs add up to more than the budget."""

    def __init__(self, budget: int, on_drop: Callable[[K, V], None] | None = None) -> None:
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._room = budget
        self._on_drop = on_drop

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, cost: int = 1) -> V:
        self.drop(key)
        while cost > self._room and self._entries:
            self.drop(next(iter(self._entries)))
        self._entries[key] = value, cost
        self._room -= cost
        return value

    def drop(self, key: K) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._room += entry[1]
            if self._on_drop is not None:
                self._on_drop(key, entry[0])

    def clear(self) -> None:
        while self._entries:
            self.drop(next(iter(self._entries)))
