"""When to decide and when to report, so that a busy API server is spared needless work."""

import math

from berth.live.runner import SLICE

# Counts, reasons for waiting and events move no job, and cost the API server as much as a decision.
# Each decision puts them off a little. While decisions or bindings keep coming, only a few go
# at each interval.
_PUT_OFF, _PUT_OFF_AT_MOST = 0.05, 1.0
_TRICKLE = 0.5
# A decision that has to wait for its write would only grow stale, so it is made later instead.
_MOST_WAITING, _HELD_AT_MOST = 16, 0.5
# Each change has all the heads of its tree tried again. While this many decisions are being
# written, changes are gathered, and share a pass.
_MANY_UNFINISHED, _GATHER = 8, 0.1
# A later cycle of a pass may preempt what an earlier one admitted, which costs nothing if that is
# not written yet. So a pass keeps its decisions until it ends, but only so many and for so long.
_MOST_KEPT, _KEPT_AT_MOST = 2000, 2.0
# While pods are being placed, trials that fail are followed by a pause this many times as long.
_GIVES_WAY, _GIVES_WAY_AT_MOST = 12, 0.5
# Bindings that keep up with arriving pods leave short gaps, in which writes must not pile up.
_BETWEEN_BINDINGS = 0.2
# A cycle cannot be cut short. If it overruns a slice, pods get a multiple of that before the next.
# Long cycles come in runs, so pods that arrive soon after one get as much.
_OWES_PODS, _OWES_PODS_AT_MOST, _TO_READ, _SOON = 4, 2.0, 0.025, 2.0
# While many jobs wait to be written, one that is admitted would start only after them, and might
# be preempted by one of them. So cycles wait for such a backlog, but not for a lasting one.
_MANY_JOBS, _WAITS_FOR_JOBS = 100, 15.0


class Pace:
    """Admission's timing, by how its writes are faring.

    `unfinished` counts the decisions that are not stored yet, and `waiting` those not even sent.
    """

    def __init__(self) -> None:
        self._busy_until = self._trickled_at = self._cycled_at = self._rested_at = -math.inf
        self.gives_way_until = -math.inf
        self._in_vain = 0.0  # The part of this slice that went on trials which found no room.
        self._owes_pods_until = self._reads_until = self._overran_at = -math.inf
        self._owed, self._were_pods_busy, self._pods_busy_at = 0.0, False, -math.inf
        self._kept_since = math.inf
        self._waits_for_jobs_until: float | None = None

    def next_cycle(self, waiting: int, unfinished: int, are_pods_busy: bool = False) -> float:
        """It always comes, since some writes may never get through."""
        due = self._rested_at + _GATHER if unfinished >= _MANY_UNFINISHED else -math.inf
        if waiting >= _MOST_WAITING:
            due = self._cycled_at + _HELD_AT_MOST
        if self._waits_for_jobs_until is not None:
            due = max(due, self._waits_for_jobs_until)
        return max(due, self._owes_pods_until if are_pods_busy else self._reads_until)

    def note_cycle(self, started: float, seconds: float = 0.0, is_in_vain: bool = False) -> None:
        self._cycled_at = started
        self._in_vain += seconds * is_in_vain
        owed = min((seconds - SLICE) * _OWES_PODS, _OWES_PODS_AT_MOST)
        if owed > 0:  # The pods that came meanwhile are known only once the watch has been read.
            self._owed, self._overran_at = owed, started + seconds
            self._owes_pods_until = started + seconds + owed
            self._reads_until = started + seconds + min(owed * _TO_READ, 2 * SLICE)

    def keeps_decisions(self, now: float, count: int, goes_on: bool) -> bool:
        """`goes_on` says that the pass has not come to rest, and may preempt."""
        self._kept_since = min(self._kept_since, now)
        keeps = goes_on and 0 < count < _MOST_KEPT and now < self._kept_since + _KEPT_AT_MOST
        if not keeps:
            self._kept_since = math.inf
        return keeps

    def note_jobs(self, now: float, waiting: int) -> None:
        """`waiting` counts the jobs whose writes are not even sent."""
        if not waiting:
            self._waits_for_jobs_until = None
        elif waiting >= _MANY_JOBS and self._waits_for_jobs_until is None:
            self._waits_for_jobs_until = now + _WAITS_FOR_JOBS

    def end_slice(self, now: float, are_pods_busy: bool) -> None:
        if self._in_vain and are_pods_busy:
            self.gives_way_until = now + min(self._in_vain * _GIVES_WAY, _GIVES_WAY_AT_MOST)
        if are_pods_busy and not self._were_pods_busy and now < self._overran_at + _SOON:
            self._owes_pods_until = now + self._owed
        self._in_vain, self._were_pods_busy = 0.0, are_pods_busy
        if are_pods_busy:
            self._pods_busy_at = now

    def is_beside_bindings(self, now: float) -> bool:
        return now < self._pods_busy_at + _BETWEEN_BINDINGS

    def note_rest(self, now: float) -> None:
        self._cycled_at = self._rested_at = now

    def note_decision(self, now: float) -> None:
        self._busy_until = min(max(self._busy_until, now) + _PUT_OFF, now + _PUT_OFF_AT_MOST)

    def is_lull(self, now: float, unfinished: int) -> bool:
        return now >= self._busy_until and unfinished < _MANY_UNFINISHED

    def takes_trickle(self, now: float, is_lull: bool) -> bool:
        if not is_lull and now < self._trickled_at + _TRICKLE:
            return False
        self._trickled_at = now
        return True

    def pause(self, now: float) -> float:
        """How long until it is worth asking again, outside a lull."""
        return min(_TRICKLE, max(_PUT_OFF, self._busy_until - now))
