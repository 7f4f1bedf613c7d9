"""Pending pods: ready, backing off, or parked until something changes that may help them."""

import heapq
import math
from collections.abc import Iterable
from itertools import count

from berth.api.constraints import PodMatcher, Value
from berth.api.pod import Pod
from berth.pods.catalog import Catalog
from berth.pods.change import Change
from berth.pods.plan import Rule
from berth.pods.selector_index import SelectorIndex

# A safety net, as upstream's: no pod stays parked for good because a wake-up was missed.
_LONGEST_PARKED = 300.0
_SWEEP_EVERY = 30.0
# A pod that keeps failing rests this long between tries. Without it, every deletion in a busy
# cluster would set thousands of hopeless pods going again.
_REST = 1.0
_TRIES_WITHOUT_REST = 3


class Awaited(Value, frozen=True):
    """What may help a rejected pod."""

    changes: frozenset[Change]
    pods: tuple[PodMatcher, ...]

    @classmethod
    def of(cls, rejected_by: Iterable[Rule]) -> "Awaited":
        changes, pods = {Change.NODE_ADDED}, dict[PodMatcher, None]()
        for rule in rejected_by:
            changes |= rule.plugin.retry_on
            pods |= dict.fromkeys(rule.plugin.awaits(rule.need))
        return cls(frozenset(changes), tuple(pods))


class Entry:
    __slots__ = ("arrival", "awaited", "errors", "failed_at", "pod", "rejections", "ticket")

    def __init__(self, pod: Pod, arrival: int) -> None:
        self.pod = pod
        self.arrival = arrival
        # A heap's item is live only while it carries the entry's ticket.
        self.ticket = -1
        self.awaited: Awaited | None = None
        self.rejections = self.errors = 0
        self.failed_at = 0.0


class PodQueue:
    def __init__(self, catalog: Catalog, backoff: tuple[float, float] | None) -> None:
        """`backoff` is the first and the longest one, or None where no time passes."""
        self._catalog, self._backoff = catalog, backoff
        self.entries: dict[str, Entry] = {}
        self._tickets = count()
        self._ready: list[tuple[int, int, Entry]] = []
        # Woken pods leave backoff early when nothing is ready. Pods that hit an error do not.
        self._woken: list[tuple[float, int, int, int, Entry]] = []
        self._errored: list[tuple[float, int, int, int, Entry]] = []
        self._resting: list[tuple[float, int, Entry]] = []
        self._parked: dict[Awaited, dict[str, Entry]] = {}
        self._by_awaited_pod: SelectorIndex[tuple[Awaited, PodMatcher]] = SelectorIndex()
        self._next_sweep = 0.0

    def add(self, pod: Pod) -> None:
        entry = self.entries[pod.uid] = Entry(pod, next(self._tickets))
        self._make_ready(entry)

    def remove(self, uid: str) -> Entry | None:
        entry = self.entries.pop(uid, None)
        if entry is not None:
            entry.ticket = -1
            self._unpark(entry)
        return entry

    def pop(self, now: float) -> Entry | None:
        """Takes the next pod out. Hand it back with `park` or `retry`, unless it is placed."""
        if now >= self._next_sweep:
            self._sweep(now)
        while self._resting and self._resting[0][0] <= now:
            _, ticket, entry = heapq.heappop(self._resting)
            if entry.ticket == ticket:
                self._back_off(entry, entry.rejections, self._woken)
        for waiting in self._woken, self._errored:
            while waiting and waiting[0][0] <= now:
                *_, ticket, entry = heapq.heappop(waiting)
                if entry.ticket == ticket:
                    self._make_ready(entry)
        while self._ready or self._woken:
            item = heapq.heappop(self._ready) if self._ready else heapq.heappop(self._woken)
            if item[-1].ticket == item[-2]:
                return self.entries.pop(item[-1].pod.uid)
        return None

    def next_due(self) -> float:
        """When `pop` may next give a pod, if it gives none now and nothing changes."""
        sweep = self._next_sweep if self._parked else math.inf
        return min([sweep, *(heap[0][0] for heap in (self._errored, self._resting) if heap)])

    def park(self, entry: Entry, awaited: Awaited, now: float) -> None:
        entry.rejections += 1
        entry.errors, entry.failed_at, entry.awaited = 0, now, awaited
        self.entries[entry.pod.uid] = entry
        if awaited not in self._parked:
            self._parked[awaited] = {}
            for matcher in awaited.pods:
                self._by_awaited_pod.add((awaited, matcher), matcher)
        self._parked[awaited][entry.pod.uid] = entry

    def retry(self, entry: Entry, now: float) -> None:
        entry.errors += 1
        entry.failed_at = now
        self.entries[entry.pod.uid] = entry
        self._back_off(entry, entry.errors, self._errored)

    def wake(self, entry: Entry) -> None:
        if entry.awaited is None:
            return
        self._unpark(entry)
        if self._backoff and entry.rejections >= _TRIES_WITHOUT_REST:
            entry.ticket = next(self._tickets)
            heapq.heappush(self._resting, (entry.failed_at + _REST, entry.ticket, entry))
        else:
            self._back_off(entry, entry.rejections, self._woken)

    def wake_on(self, change: Change) -> None:
        if self._parked:
            for awaited in [each for each in self._parked if change in each.changes]:
                self._wake_all(awaited)

    def wake_on_arrival(self, pod: Pod) -> None:
        """The pod is now on a node."""
        if self._parked:
            for awaited, matcher in self._by_awaited_pod.candidates(pod.namespace, pod.labels):
                if self._catalog.matches(matcher, pod.namespace, pod.labels):
                    self._wake_all(awaited)

    def _wake_all(self, awaited: Awaited) -> None:
        for entry in tuple(self._parked.get(awaited, {}).values()):
            self.wake(entry)

    def _make_ready(self, entry: Entry) -> None:
        entry.ticket = next(self._tickets)
        heapq.heappush(self._ready, (-entry.pod.shape.priority, entry.ticket, entry))

    def _back_off(
        self, entry: Entry, failures: int, heap: list[tuple[float, int, int, int, Entry]]
    ) -> None:
        # With no time passing this orders rounds: no pod has a third try before all had a second.
        delay: float = failures
        if self._backoff is not None:
            delay = min(self._backoff[0] * 2 ** min(failures - 1, 40), self._backoff[1])
        entry.ticket = next(self._tickets)
        due = math.floor(entry.failed_at + delay)
        heapq.heappush(heap, (due, -entry.pod.shape.priority, entry.arrival, entry.ticket, entry))

    def _unpark(self, entry: Entry) -> None:
        awaited, entry.awaited = entry.awaited, None
        if awaited is None:
            return
        del self._parked[awaited][entry.pod.uid]
        if not self._parked[awaited]:
            del self._parked[awaited]
            for matcher in awaited.pods:
                self._by_awaited_pod.remove((awaited, matcher))

    def _sweep(self, now: float) -> None:
        self._next_sweep = now + _SWEEP_EVERY
        for entry in [each for group in self._parked.values() for each in group.values()]:
            if now - entry.failed_at >= _LONGEST_PARKED:
                self.wake(entry)
