"""Pending pods: kube-scheduler's PriorityQueue.

A pod is in the activeQ, ready to be tried; in the backoffQ; or among the unschedulable pods, until
an event comes that may help it.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from berth.api.core.constraints import PodMatcher
from berth.api.core.pod import Pod
from berth.api.core.selector_index import SelectorIndex
from berth.pods.cache.listers import Listers
from berth.pods.cache.views import Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.fit_error import Awaited
from berth.pods.framework.interface import Shortage

_MOST_DEAD = 1000
_FLUSH_EVERY = 30.0
# A pod that keeps failing rests this long between tries. Without it, every deletion in a busy
# cluster would set thousands of hopeless pods going again.
_REST = 1.0
_RETRIES_A_SECOND = 500  # Where very many wait, each rests longer, up to the longest backoff.
_TRIES_WITHOUT_REST = 3


class QueuedPodInfo(Struct, eq=False, gc=False):
    """A pending pod and the record of its attempts, as upstream's type of this name."""

    pod: Pod
    arrival: int
    ticket: int = -1  # A heap's item is live only while it carries the info's ticket.
    queue: str = "active"  # Upstream's name for where it waits.
    awaited: Awaited | None = None
    failures: int = 0
    rejections: int = 0
    errors: int = 0
    was_deferred: bool = False
    was_flushed: bool = False  # It was last woken by no change, but by the time.
    first_tried: float = 0.0
    tried: float = 0.0
    failed_at: float = 0.0
    nomination: str | None = None  # What berth has decided, until the watch shows the same.

    @property
    def is_set_aside(self) -> bool:
        return self.ticket < 0 and self.awaited is None


class _Shortages:
    """Pods that lack only room, in order of how much, so that a departure wakes few."""

    def __init__(self) -> None:
        self.by_uid: dict[str, tuple[Shortage, int]] = {}  # With the pod's priority.
        self._by_amount: dict[tuple[str, int], list[tuple[int, str]]] = {}

    def add(self, uid: str, shortage: Shortage, priority: int) -> None:
        self.by_uid[uid] = shortage, priority
        insort(
            self._by_amount.setdefault((shortage.resource, priority), []), (shortage.amount, uid)
        )

    def discard(self, uid: str) -> None:
        if uid in self.by_uid:
            (resource, amount), priority = self.by_uid.pop(uid)
            amounts = self._by_amount[resource, priority]
            del amounts[bisect_left(amounts, (amount, uid))]
            if not amounts:
                del self._by_amount[resource, priority]

    def eased(self, row: Row, lowest_placed: float) -> list[str]:
        """The pods that the node may now have room for, and those that may preempt somewhere."""
        found: list[str] = []
        for (resource, priority), amounts in self._by_amount.items():
            free = row.allocatable[resource] - row.requested[resource]
            for amount, uid in amounts:
                if amount > free and priority <= lowest_placed:
                    break
                found.append(uid)
        return found


class SchedulingQueue:
    """Gives pods by priority and then arrival, as upstream's PrioritySort orders them."""

    def __init__(
        self, listers: Listers, backoff: tuple[float, float] | None, max_unschedulable: float
    ) -> None:
        """`backoff` is the first and the longest one, or None where no time passes."""
        self._catalog, self._backoff = listers, backoff
        # Upstream's podMaxInUnschedulablePodsDuration, in case a wake-up is missed.
        self._max_unschedulable = max_unschedulable
        self.event_count = 0  # How many changes have come that might wake a pod.
        self.on_change: Callable[[ClusterEvent, Collection[str]], None] | None = (
            None  # For those who wait outside it.
        )
        self.incoming: Counter[tuple[str, str]] = Counter()  # By upstream's event and queue.
        self.infos: dict[str, QueuedPodInfo] = {}
        self._tickets = count()
        self._active_q: list[tuple[int, int, int, QueuedPodInfo]] = []
        # Woken pods leave backoff early when the activeQ is empty. After an error they do not.
        self._backoff_q: list[tuple[float, int, int, int, QueuedPodInfo]] = []
        self._error_backoff_q: list[tuple[float, int, int, int, QueuedPodInfo]] = []
        self._resting: list[tuple[float, int, QueuedPodInfo]] = []
        self._unschedulable: dict[Awaited, dict[str, QueuedPodInfo]] = {}
        self._by_awaited_pod: SelectorIndex[tuple[Awaited, PodMatcher]] = SelectorIndex()
        self._shortages = _Shortages()
        self._next_flush = 0.0

    def add(self, pod: Pod) -> QueuedPodInfo:
        info = self.infos[pod.uid] = QueuedPodInfo(pod, next(self._tickets))
        self._move_to_active_q(info, "UnschedulablePodAdd")
        return info

    def remove(self, uid: str) -> QueuedPodInfo | None:
        info = self.infos.pop(uid, None)
        if info is not None:
            info.ticket = -1
            self._leave_unschedulable(info)
            # `pop` drops what is dead, but a shadow never pops.
            if len(self._active_q) > _MOST_DEAD + 2 * len(self.infos):
                self._active_q = [item for item in self._active_q if item[-1].ticket == item[-2]]
                heapq.heapify(self._active_q)
        return info

    def pop(self, now: float) -> QueuedPodInfo | None:
        """Takes the next pod out. Unless it is placed, the caller must add it again."""
        if now >= self._next_flush:
            self._flush_unschedulable(now)
        while self._resting and self._resting[0][0] <= now:
            _, ticket, info = heapq.heappop(self._resting)
            if info.ticket == ticket:
                self._move_to_backoff_q(info, info.rejections, self._backoff_q)
        for waiting in self._backoff_q, self._error_backoff_q:
            while waiting and waiting[0][0] <= now:
                *_, ticket, info = heapq.heappop(waiting)
                if info.ticket == ticket:
                    self._move_to_active_q(info, "BackoffComplete")
        while self._active_q or self._backoff_q:
            item = (
                heapq.heappop(self._active_q) if self._active_q else heapq.heappop(self._backoff_q)
            )
            if (info := item[-1]).ticket == item[-2]:
                info.first_tried, info.tried = info.first_tried or now, now
                return self.infos.pop(info.pod.uid)
        return None

    def next_due(self) -> float:
        """When `pop` may next give a pod, if nothing changes."""
        if self._active_q or self._backoff_q:
            return -math.inf
        flush = self._next_flush if self._unschedulable else math.inf
        return min(
            [flush, *(heap[0][0] for heap in (self._error_backoff_q, self._resting) if heap)]
        )

    def add_unschedulable(
        self, info: QueuedPodInfo, awaited: Awaited, now: float, shortage: Shortage | None = None
    ) -> None:
        """Upstream's AddUnschedulableIfNotPresent."""
        # Where no time passes there is no flush, so only a retry can bring the message up to date.
        if shortage is not None and self._backoff is not None:
            self._shortages.add(info.pod.uid, shortage, info.pod.shape.priority)
            awaited = replace(awaited, changes=awaited.changes - {ClusterEvent.POD_LEFT})
        info.rejections += 1
        info.was_flushed = False
        info.errors, info.failed_at, info.awaited = 0, now, awaited
        self.infos[info.pod.uid] = info
        self._record_move(info, "unschedulable", "ScheduleAttemptFailure")
        if awaited not in self._unschedulable:
            self._unschedulable[awaited] = {}
            for matcher in awaited.pods:
                self._by_awaited_pod.add((awaited, matcher), matcher)
        self._unschedulable[awaited][info.pod.uid] = info

    def add_after_error(self, info: QueuedPodInfo, now: float) -> None:
        info.errors += 1
        info.failures += 1
        info.failed_at = now
        self.infos[info.pod.uid] = info
        self._record_move(info, "backoff", "ScheduleAttemptFailure")
        self._move_to_backoff_q(info, info.errors, self._error_backoff_q)

    def defer(self, info: QueuedPodInfo, until: float) -> None:
        """Keeps a pod that `pop` gave out of the way, with no failure counted against it."""
        self.set_aside(info, "backoff")
        info.ticket, info.was_deferred = next(self._tickets), True
        item = until, -info.pod.shape.priority, info.ticket, info.ticket, info
        heapq.heappush(self._error_backoff_q, item)

    def set_aside(self, info: QueuedPodInfo, queue: str) -> None:
        """Keeps a pod that `pop` gave, which no event wakes, until `activate` or an error."""
        info.ticket, info.queue = -1, queue
        self.infos[info.pod.uid] = info

    def has(self, info: QueuedPodInfo) -> bool:
        return self.infos.get(info.pod.uid) is info

    def activate(self, info: QueuedPodInfo, is_first: bool = False) -> None:
        """It has had its wait, so it goes before the pods of its priority that came later."""
        info.ticket, info.queue = next(self._tickets), "active"
        place = -1 if is_first else info.arrival
        heapq.heappush(self._active_q, (-info.pod.shape.priority, place, info.ticket, info))

    def wake(self, info: QueuedPodInfo, event: str = "UnschedulablePodUpdate") -> None:
        if info.awaited is None:
            return
        self._leave_unschedulable(info)
        self._record_move(info, "backoff", event)
        if self._backoff and info.rejections >= _TRIES_WITHOUT_REST:
            info.ticket = next(self._tickets)
            waiting = len(self.infos) - len(self._active_q)
            rest = max(_REST, min(waiting / _RETRIES_A_SECOND, self._backoff[1]))
            heapq.heappush(self._resting, (info.failed_at + rest, info.ticket, info))
        else:
            self._move_to_backoff_q(info, info.rejections, self._backoff_q)

    def wake_on(self, change: ClusterEvent, nodes: Collection[str] = ()) -> None:
        """Upstream's MoveAllToActiveOrBackoffQueue. `nodes` are where it happened, if known."""
        self._announce(change, nodes)
        if change is ClusterEvent.POD_LEFT:
            self._wake_short(list(self._shortages.by_uid))

    def wake_on_departure(self, row: Row, lowest_placed: Callable[[], float]) -> None:
        """POD_LEFT, where the node is known. `lowest_placed` gives a priority."""
        self._announce(ClusterEvent.POD_LEFT, (row.node.name,))
        if self._shortages.by_uid:
            self._wake_short(self._shortages.eased(row, lowest_placed()))

    def wake_on_arrival(self, pod: Pod) -> None:
        """The pod is now on a node."""
        if self.on_change is not None:
            self.on_change(ClusterEvent.POD_ARRIVED, ())
        if self._unschedulable:
            for awaited, matcher in self._by_awaited_pod.candidates(pod.namespace, pod.labels):
                if self._catalog.matches(matcher, pod.namespace, pod.labels):
                    self._wake_all(awaited, "AssignedPodAdd")

    def _announce(self, change: ClusterEvent, nodes: Collection[str]) -> None:
        self.event_count += 1
        if self.on_change is not None:
            self.on_change(change, nodes)
        if self._unschedulable:
            for awaited in [each for each in self._unschedulable if change in each.changes]:
                self._wake_all(awaited, change.value)

    def _wake_short(self, uids: list[str]) -> None:
        for uid in uids:
            self.wake(self.infos[uid], ClusterEvent.POD_LEFT.value)

    def _wake_all(self, awaited: Awaited, event: str) -> None:
        for info in tuple(self._unschedulable.get(awaited, {}).values()):
            self.wake(info, event)

    def _record_move(self, info: QueuedPodInfo, queue: str, event: str) -> None:
        info.queue = queue
        self.incoming[event, queue] += 1

    def _move_to_active_q(self, info: QueuedPodInfo, event: str) -> None:
        self._record_move(info, "active", event)
        ticket = info.ticket = next(self._tickets)
        heapq.heappush(self._active_q, (-info.pod.shape.priority, ticket, ticket, info))

    def _move_to_backoff_q(
        self,
        info: QueuedPodInfo,
        failures: int,
        heap: list[tuple[float, int, int, int, QueuedPodInfo]],
    ) -> None:
        """The delay is upstream's calculateBackoffDuration."""
        # With no time passing this orders rounds: no pod has a third try before all had a second.
        delay: float = failures
        if self._backoff is not None:
            delay = min(self._backoff[0] * 2 ** min(failures - 1, 40), self._backoff[1])
        info.ticket = next(self._tickets)
        due = math.floor(info.failed_at + delay)
        heapq.heappush(heap, (due, -info.pod.shape.priority, info.arrival, info.ticket, info))

    def _leave_unschedulable(self, info: QueuedPodInfo) -> None:
        awaited, info.awaited = info.awaited, None
        if awaited is None:
            return
        self._shortages.discard(info.pod.uid)
        del self._unschedulable[awaited][info.pod.uid]
        if not self._unschedulable[awaited]:
            del self._unschedulable[awaited]
            for matcher in awaited.pods:
                self._by_awaited_pod.remove((awaited, matcher))

    def _flush_unschedulable(self, now: float) -> None:
        """Upstream's flushUnschedulablePodsLeftover."""
        self._next_flush = now + _FLUSH_EVERY
        for info in [each for group in self._unschedulable.values() for each in group.values()]:
            if now - info.failed_at >= self._max_unschedulable:
                info.was_flushed = True
                self.wake(info, "UnschedulableTimeout")


class PendingEvictions:
    """Keeps a preemptor out of the queue until its victims are seen to be leaving.

    Tried sooner, it would find them still running, and might choose more on another node.
    Upstream gates such a pod in DefaultPreemption's PreEnqueue.
    """

    def __init__(self, queue: SchedulingQueue) -> None:
        self._queue = queue
        self.preemptors: dict[str, list[QueuedPodInfo]] = {}  # By the victim's uid.
        self._victims: dict[QueuedPodInfo, set[str]] = {}

    def begin(self, info: QueuedPodInfo, victims: Iterable[Pod]) -> bool:
        """Whether there is any victim to wait for."""
        if running := {each.uid for each in victims if not each.terminating}:
            self._queue.set_aside(info, "gated")
            self._victims[info] = running
            for uid in running:
                self.preemptors.setdefault(uid, []).append(info)
        return bool(running)

    def succeed(self, uid: str) -> None:
        for info in self.preemptors.pop(uid, ()):
            self._victims[info].remove(uid)
            if not self._victims[info]:
                del self._victims[info]
                if self._queue.has(info):
                    self._queue.activate(info)

    def fail(self, uid: str) -> list[QueuedPodInfo]:
        """Gives the preemptors that were waiting for this victim. They stay held."""
        infos = self.preemptors.pop(uid, [])
        for info in infos:
            for other in self._victims.pop(info) - {uid}:
                self.preemptors[other].remove(info)
                if not self.preemptors[other]:
                    del self.preemptors[other]
        return [info for info in infos if self._queue.has(info)]
