"""Work often comes in streams, so what has just arrived in a queue is likely to arrive again."""

import math
from collections import OrderedDict
from collections.abc import Iterable

_RECENT = 2.0


class Arrivals:
    """When Workloads of each priority last joined each ClusterQueue, if that was a moment ago."""

    def __init__(self) -> None:
        self._by_queue: OrderedDict[str, dict[int, float]] = OrderedDict()  # The latest last.

    def note(self, queue: str, priority: int, now: float) -> None:
        earlier = self._by_queue.pop(queue, {})
        self._by_queue[queue] = {p: at for p, at in earlier.items() if at > now - _RECENT}
        self._by_queue[queue][priority] = now
        while max(next(iter(self._by_queue.values())).values()) <= now - _RECENT:
            self._by_queue.popitem(last=False)

    def awaited_until(self, preemptors: Iterable[tuple[str, float]]) -> float:
        """Until when another is likely to come, to any of these queues and above that priority."""
        times = (
            at
            for queue, lowest in preemptors
            for priority, at in self._by_queue.get(queue, {}).items()
            if priority > lowest
        )
        return max(times, default=-math.inf) + _RECENT
