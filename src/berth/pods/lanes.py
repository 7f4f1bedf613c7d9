"""One open question at a time to each set of extenders, as they expect of kube-scheduler."""

import heapq
from typing import NamedTuple

from berth.pods.consultation import Consultation, Question
from berth.pods.queue import Entry, PodQueue


class Asking(NamedTuple):
    entry: Entry
    consultation: Consultation


class Lanes:
    def __init__(self, queue: PodQueue) -> None:
        self._queue = queue
        self._open: dict[tuple[int, ...], Asking] = {}
        self.waiting: dict[tuple[int, ...], list[tuple[int, int, Entry]]] = {}

    def enter(self, question: Question, asking: Asking) -> bool:
        """Whether the question may be asked. If not, the pod starts again in its turn."""
        entry, lane = asking.entry, _lane(question)
        self._queue.hold(entry, "active")
        if self._open.setdefault(lane, asking) is asking:
            return True
        place = -entry.pod.shape.priority, entry.arrival, entry
        heapq.heappush(self.waiting.setdefault(lane, []), place)
        return False

    def leave(self, question: Question) -> Asking:
        return self._open.pop(_lane(question))

    def call_next(self) -> None:
        for lane in [lane for lane in self.waiting if lane not in self._open]:
            line = self.waiting[lane]
            while line:
                if self._queue.holds(entry := heapq.heappop(line)[-1]):
                    self._queue.resume(entry)
                    break
            if not line:
                del self.waiting[lane]


def _lane(question: Question) -> tuple[int, ...]:
    return tuple(map(id, question.extenders))
