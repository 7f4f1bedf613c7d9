"""One of the orders in which things may happen, where Kubernetes promises none."""

import random
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias, TypeVar

from berth.api.core.pod import Pod
from berth.pods.gang.batches import bulk

T = TypeVar("T")
# Controllers act, pods get nodes, become ready, finish terminating, or are evicted.
Step: TypeAlias = Literal["sync", "schedule", "start", "stop", "evict"]

_FIXED: tuple[tuple[Step, ...], ...] = (
    ("schedule", "sync", "stop", "start", "evict"),  # Pods that wait take freed room first.
    ("evict", "sync", "schedule", "start", "stop"),  # Old pods keep their room as long as they can.
    ("stop", "evict", "sync", "start", "schedule"),  # New pods all compete at once.
)
_FEW = 30


class Order:
    """The first three are fixed. They take pods as given, smallest first and largest first."""

    def __init__(self, number: int = 0, seed: int = 0) -> None:
        self._number, self._random = number, random.Random(f"{seed} {number}")
        self._is_fixed = number < len(_FIXED)
        self._steps = list(_FIXED[number % len(_FIXED)])
        if number >= 2 * len(_FIXED):
            self._random.shuffle(self._steps)
        self.seed = seed + number  # For ties between nodes.
        self.lingers = number % 2 == 1  # A pod that is deleted keeps its room for a while.
        self.mattered = False  # Whether it was asked about something that room has no say in.

    def heals(self) -> bool:
        """Whether the replacement of a pod that is not ready becomes so."""
        self.mattered = True
        return self._number % 4 != 1

    def exit_code(self) -> int:
        """Of a container that is told to stop."""
        self.mattered = True
        return (143, 137, 1)[self._number % 3]

    def steps(self) -> list[Step]:
        """The first of them that has work goes next."""
        if self._number % 4 == 3:
            self._random.shuffle(self._steps)
        return self._steps

    def arranged(self, items: Iterable[T], pod_of: Callable[[T], Pod | None]) -> list[T]:
        found = list(items)
        if self._number:
            self._random.shuffle(found)
        if self._number and self._number % 8 in (1, 2):
            found.sort(
                key=lambda each: (bulk(pod),) if (pod := pod_of(each)) else (),
                reverse=self._number % 8 == 2,
            )
        return found

    def share(self, count: int) -> int:
        """How many of the things that are due happen before anything else does."""
        if self._is_fixed or self._number % 5 == 0:
            return count
        return 1 if count <= _FEW and self._number % 5 < 3 else self._random.randint(1, count)
