"""The Workloads that wait in one ClusterQueue.

Those of equal requests and priority form a class, which is parked and woken as one. So a wake-up
costs as much as there are classes, however many Workloads wait.
"""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from itertools import chain, count, groupby
from typing import TypeAlias

from berth.admission.resource_node import FlavorResource
from berth.admission.workload.info import (
    NO_ROOM,
    Lack,
    LocalUsage,
    Needs,
    PendingReason,
    WorkloadInfo,
)
from berth.admission.workload.resources import TotalRequests

_Place: TypeAlias = tuple[int, float, str]
_Key: TypeAlias = tuple[TotalRequests, int, str, LocalUsage | None]

Turn: TypeAlias = tuple[bool, float, int, float, str]

_DEEPEST = 200  # How many of a class are looked at for one that is shorter than its first.
_RUN_TIMES_PUT_BACK = 1.5
_MOST_PUT_BACK = 24 * 3600.0  # So a long job is passed by none that comes much later.


class _Class:
    __slots__ = ("is_parked", "key", "needs", "pending_reason", "places")

    def __init__(self, key: _Key) -> None:
        self.key = key
        self.places: list[_Place] = []
        self.is_parked = False
        self.pending_reason: PendingReason | None = None
        self.needs: Needs | None = None


class PendingWorkloads:
    """Kueue's `queue.ClusterQueue`: its heap, and as parked classes its `inadmissibleWorkloads`."""

    def __init__(self) -> None:
        self.sticky: WorkloadInfo | None = None  # It has preempted, and so goes first.
        # Under shortest-first, a Workload's run time, by which its turn comes later.
        self.expected: Callable[[WorkloadInfo], float] | None = None
        self.awake = 0  # How many classes are not parked.
        self._members: dict[str, tuple[WorkloadInfo, _Place, _Class]] = {}
        self._classes: dict[_Key, _Class] = {}
        self._parked: dict[_Class, None] = {}
        self._lacking_nodes: dict[_Class, None] = {}  # Parked too, but for want of nodes.
        # Those whose first would delay a reservation, with the members that may be short enough.
        self._held_back: dict[_Class, list[WorkloadInfo]] = {}
        # A parked class is checked at the next wake-up, or once so much of a resource is free.
        self._unchecked: dict[_Class, None] = {}
        self._short_of: defaultdict[FlavorResource, dict[_Class, int]] = defaultdict(dict)
        # Each class's first place. Those that have gone stale are dropped as they surface.
        self._fronts: list[tuple[_Place, int, _Class]] = []
        self._serial = count()
        self._by_usage = False  # Usage changes for a whole LocalQueue at once, so no heap holds it.

    def __len__(self) -> int:
        return len(self._members)

    @property
    def parked(self) -> int:
        return sum(len(each.places) for each in (*self._parked, *self._lacking_nodes))

    def is_parked(self, info: WorkloadInfo) -> bool:
        return self._members[info.uid][2].is_parked

    def holds_as_is(self, info: WorkloadInfo) -> bool:
        _, place, class_ = self._members[info.uid]
        return place == _place(info) and class_.key == _key(info)

    def add(self, info: WorkloadInfo) -> None:
        key, place = _key(info), _place(info)
        if (class_ := self._classes.get(key)) is None:
            class_ = self._classes[key] = _Class(key)
            self.awake += 1
            self._by_usage |= info.local_usage is not None
        self._members[info.uid] = info, place, class_
        insort(class_.places, place)
        # An older one may preempt where the rest could not, and any may be shorter.
        if class_.places[0] is place or class_ in self._held_back:
            self._activate(class_)

    def remove(self, info: WorkloadInfo) -> None:
        _, place, class_ = self._members.pop(info.uid)
        index = bisect_left(class_.places, place)
        del class_.places[index]
        if self.sticky is info:
            self.sticky = None
        if not class_.places:
            del self._classes[class_.key]
            self._unpark(class_)
            self.awake -= 1
            if not self._classes:  # `head` drops stale entries only while some class is awake.
                self._fronts.clear()
        elif short := self._held_back.get(class_):
            if info in short:
                short.remove(info)
            if not short:
                self._park(class_)
        elif index == 0 and not class_.is_parked:
            self._activate(class_)

    def head(self) -> WorkloadInfo | None:
        if self.sticky is not None and not self._members[self.sticky.uid][2].is_parked:
            return self.sticky
        if self._by_usage:
            return min(self._awake(1), key=self.turn, default=None)
        head = None
        while self.awake and self._fronts:
            place, _, class_ = self._fronts[0]
            is_front = not class_.is_parked and class_.places and class_.places[0] is place
            if is_front and class_ not in self._held_back:
                head = self._members[place[2]][0]
                break
            heapq.heappop(self._fronts)
        for short in self._held_back.values():
            if short and (head is None or self.turn(short[0]) < self.turn(head)):
                head = short[0]
        return head

    def shortest_first(self, blocked: WorkloadInfo | None) -> WorkloadInfo | None:
        """The head: by their turns as far as one that is blocked, and from there the shortest."""
        awake, expected = self._awake(_DEEPEST), self.expected
        assert expected is not None
        if self.sticky is not None and not self.is_parked(self.sticky):
            return self.sticky
        if len(awake) < 2:
            return awake[0] if awake else None
        first = min(awake, key=self.turn)
        if blocked is None or self.turn(first) <= self.turn(blocked):
            return first
        return min(
            awake, key=lambda e: (e.usage_rank, -e.priority, expected(e), e.queued_at, e.uid)
        )

    def first_blocked(self, but: Container[object], is_strict: bool) -> WorkloadInfo | None:
        """Of those that were refused, and that only other work keeps out."""
        classes: Iterable[_Class] = chain(self._parked, self._lacking_nodes, self._held_back)
        if is_strict:
            classes = [self._members[head.uid][2]] if (head := self.head()) else ()
        blocked = [
            each
            for each in classes
            if each.pending_reason and each.pending_reason.reason in _BLOCKED
        ]
        if but:
            blocked = [each for each in blocked if each.key[0] not in but]
        if self.expected is None and not self._by_usage:
            places = [each.places[0] for each in blocked]
            return self._members[min(places)[2]][0] if places else None
        found = [info for each in blocked for info in self._unlike(self._first_of(each, _DEEPEST))]
        return min(found, key=self.turn, default=None)

    def _awake(self, depth: int) -> list[WorkloadInfo]:
        found: list[WorkloadInfo] = []
        for each in self._classes.values():
            if not each.is_parked:
                short = self._held_back.get(each)
                found += self._unlike(short[:depth] if short else self._first_of(each, depth))
        return found

    def _unlike(self, members: list[WorkloadInfo]) -> list[WorkloadInfo]:
        """Of a class. One that is timed as the member before it never has the earlier turn."""
        if len(members) < 2 or self.sticky in members:
            return members
        return [next(run) for _, run in groupby(members, lambda each: each.timing or each)]

    def _first_of(self, class_: _Class, count: int) -> list[WorkloadInfo]:
        members = self._members
        return [members[place[2]][0] for place in class_.places[:count]]

    def requeue(
        self,
        info: WorkloadInfo,
        reason: PendingReason,
        parks: bool,
        needs: Needs | None = None,
        may_pass: Callable[[WorkloadInfo], bool] | None = None,
    ) -> list[str]:
        """Kueue's `RequeueIfNotPresent`. Gives the uids of those to which the reason is new.

        `may_pass` is for one that would delay a reservation, and says which of its class would not.
        """
        class_ = self._members[info.uid][2]
        old, class_.pending_reason, class_.needs = class_.pending_reason, reason, needs
        short = self._held_back.get(class_)
        if parks and may_pass is not None:
            short = short or self._first_of(class_, _DEEPEST)
            short = self._held_back[class_] = [e for e in short if e is not info and may_pass(e)]
            if not short:
                self._park(class_)
        elif parks:
            self._unpark(class_)
            self._park(class_)
        elif not short:
            self._unpark(class_)
        # The numbers in a message change all the time, which only the head is told.
        if reason.reason in _SHARED and (old is None or old.reason != reason.reason):
            return [place[2] for place in class_.places]
        return [info.uid]

    def pending_reason(self, info: WorkloadInfo) -> PendingReason | None:
        _, place, class_ = self._members[info.uid]
        reason, is_first = (class_.pending_reason, class_.places[0] is place or self.sticky is info)
        return reason if reason and (is_first or reason.reason in _SHARED) else None

    def forget_bounds(self) -> None:
        """The queue's holders have changed, and with them what a parked class could preempt."""
        if self._short_of:
            self._short_of.clear()
            self._unchecked = dict(self._parked)

    def wake(
        self, free_of: Callable[[FlavorResource], int], lacks_of: Callable[[int, Needs], list[Lack]]
    ) -> None:
        """Kueue's `QueueInadmissibleWorkloads`, but for the classes that still lack something."""
        unchecked, self._unchecked = self._unchecked, {}
        for fr, classes in self._short_of.items():
            free = free_of(fr)
            for class_, least in classes.items():
                if least <= free:
                    unchecked[class_] = None
        for class_ in unchecked:
            lacks = class_.needs and lacks_of(class_.key[1], class_.needs)
            for fr, least in lacks or ():
                self._short_of[fr][class_] = least
            if not lacks:
                self._activate(class_)

    def wake_all(self) -> None:
        for class_ in list(self._parked):
            self._activate(class_)

    def wake_for_nodes(self) -> None:
        for class_ in list(self._lacking_nodes):
            self._activate(class_)

    def wake_held_back(self) -> bool:
        """Gives whether there were any."""
        for class_ in (held_back := list(self._held_back)):
            self._activate(class_)
        return bool(held_back)

    def wake_for(self, info: WorkloadInfo) -> None:
        self._activate(self._members[info.uid][2])

    def in_order(self) -> list[WorkloadInfo]:
        return sorted((info for info, _, _ in self._members.values()), key=self.turn)

    def turn(self, info: WorkloadInfo) -> Turn:
        """The lower goes first."""
        at = info.queued_at
        if self.expected is not None:
            seconds = _RUN_TIMES_PUT_BACK * self.expected(info)
            at += seconds if seconds < _MOST_PUT_BACK else _MOST_PUT_BACK
        return info is not self.sticky, info.usage_rank, -info.priority, at, info.uid

    def _park(self, class_: _Class) -> None:
        assert class_.pending_reason is not None
        class_.is_parked = True
        self.awake -= 1
        if class_.pending_reason.reason == NO_ROOM:
            self._lacking_nodes[class_] = None
        else:
            self._parked[class_] = self._unchecked[class_] = None

    def _unpark(self, class_: _Class) -> None:
        self._held_back.pop(class_, None)
        if class_.is_parked:
            class_.is_parked = False
            self.awake += 1
            for index in self._parked, self._lacking_nodes, self._unchecked:
                index.pop(class_, None)
            for classes in self._short_of.values():
                classes.pop(class_, None)

    def _activate(self, class_: _Class) -> None:
        self._unpark(class_)
        if len(self._fronts) > 2 * len(self._classes) + 16:
            awake = (each for each in self._classes.values() if not each.is_parked)
            self._fronts = sorted((each.places[0], next(self._serial), each) for each in awake)
        else:
            heapq.heappush(self._fronts, (class_.places[0], next(self._serial), class_))


_BLOCKED = NO_ROOM, "WaitingForQuota"
# Reasons that hold for a whole class, and not just for the one that was tried.
_SHARED = (
    NO_ROOM,
    "WaitingForQuota",
    "ExceedsMaxQuota",
    "NoMatchingFlavor",
    "TopologyPlacementFailed",
    "Misconfigured",
)


def _place(info: WorkloadInfo) -> _Place:
    return -info.priority, info.queued_at, info.uid


def _key(info: WorkloadInfo) -> _Key:
    return (
        info.total_requests,
        info.priority,
        info.uid if info.is_tried_alone else "",
        info.local_usage,
    )
