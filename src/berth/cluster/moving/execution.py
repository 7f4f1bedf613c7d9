"""Carries out one plan, a move at a time, and stops it once it no longer holds."""

import math
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from berth.api.core.pod import Holder, Pod
from berth.api.core.selectors import share_labels
from berth.api.text import plural, some
from berth.cluster.consolidation.moves import Move, carried_out, check_moves
from berth.cluster.consolidation.pins import Pins, Policy, goes_with_node
from berth.cluster.moving.decisions import (
    EvictToMove,
    MoveDecision,
    MoveEnded,
    MoveResult,
    PlanBegun,
    PlanEnded,
)
from berth.cluster.moving.held_room import Eviction, HeldRoom
from berth.cluster.moving.waiters import Waiter
from berth.cluster.scheduler import Scheduler
from berth.config.consolidation import ConsolidationConfig
from berth.config.durations import format_duration
from berth.pods.trial import Trial

_PATIENCE = 30.0  # A budget's status lags behind its pods, and admission behind the room.
_UNANSWERED = 90.0  # Longer than the API server works on a request.


class Execution:
    """`places` are the waiter's pods, each with its node. With no waiter it empties `nodes`."""

    def __init__(
        self,
        scheduler: Scheduler,
        config: ConsolidationConfig,
        room: HeldRoom,
        policy: Callable[[float], Policy],
        moves: Sequence[Move],
        waiter: Waiter | None = None,
        places: Sequence[tuple[Pod, str]] = (),
        nodes: Sequence[str] = (),
    ) -> None:
        self._scheduler, self._engine, self._config = scheduler, scheduler.pods, config
        self._room, self._policy = room, policy
        self._moves, self._places = list(moves), places
        self.waiter, self.nodes = waiter, nodes
        self.subject = waiter.subject if waiter else None
        self.evicted_at = -math.inf
        self.failed: tuple[Pod, MoveResult] | None = None  # The pod whose move stopped it.
        self._purpose = f"to make room for {self.subject}" if waiter else f"to empty {some(nodes)}"
        self._count, self._begun = len(moves), 0
        self._sources = {each.source for each in moves}
        self._stop = ""
        self._stuck_since = math.inf
        self._has_handed_over = self._has_started = False

    def begin(self, now: float) -> list[MoveDecision]:
        """Nothing, if the cluster has changed too much since the search began."""
        if self._hindrance(now):
            return []
        room = self._room
        room.preemptor = ""
        room.followed = self._sources | {each.pod.uid for each in self._moves}
        room.followed |= {pod.uid for pod, _ in self._places}
        message = f"Planned {plural(self._count, 'move')} {self._purpose}"
        return [PlanBegun(self.subject, message), self._evict(now)]

    def advance(self, now: float) -> Iterator[MoveDecision]:
        """The last that it ever gives is a `PlanEnded`."""
        room, waiter = self._room, self.waiter
        self._has_started |= waiter is not None and waiter.has_started(self._scheduler)
        has_started = self._has_started
        self._stop = self._stop or ("" if has_started else self._lasting_hindrance())
        if room.eviction is not None and (ended := self._follow(room.eviction, now)):
            yield ended
        if self._stop or has_started:
            room.release_later()
        elif not (self._moves or self._has_handed_over or self._is_leaving()):
            self._hand_over()
        if room.eviction is not None:  # Even a plan that has stopped owes it its room.
            return
        if not (self._stop or has_started):
            if self._moves and now < self.evicted_at + self._config.move_interval:
                return
            if why := self._hindrance(now) if self._moves else self._not_started():
                self._stuck_since = min(self._stuck_since, now)
                if now < self._stuck_since + min(_PATIENCE, self._config.ready_timeout):
                    return
                self._stop = why
            elif self._moves:
                yield self._evict(now)
                return
        yield self.end(self._stop)

    def end(self, why: str) -> PlanEnded:
        room = self._room
        room.end_eviction()
        room.release_later()
        room.followed = set()
        made = f"{self._begun} of {plural(self._count, 'move')} {self._purpose}"
        message = f"Stopped after {made}: {why}" if why else f"Made {made}"
        return PlanEnded(self.subject, not why, message)

    def _evict(self, now: float) -> EvictToMove:
        """Holds room afresh for all that is left of the plan."""
        engine, room = self._engine, self._room
        with room.lifted(), carried_out(engine, self._moves) as trial:
            holds = [self._hold(each.pod, _subject(each.pod)) for each in self._moves]
            self._place_waiter(trial)
            for_waiter = [self._hold(pod, self.subject) for pod, _ in self._places]
        # Their pods still run, and must not count twice in others' spread and affinity.
        later = [replace(each, labels=share_labels({})) for each in holds[1:]]
        room.keep(later, self.subject.uid if self.subject else "", for_waiter)
        room.begin(Eviction(move := self._moves.pop(0), holds[0], now))
        self.evicted_at, self._stuck_since, self._begun = now, math.inf, self._begun + 1
        message = (
            f"Evicting it from {move.source}, with room held on {move.destination},"
            f" {self._purpose} (move {self._begun} of {self._count})"
        )
        return EvictToMove(engine.placed[move.pod.uid], message, self.subject)

    def _hold(self, pod: Pod, holder: Holder | None) -> Pod:
        holds = self._engine.holds
        hold = holds.with_named_claims(holds.like(self._engine.placed[pod.uid]))
        return replace(hold, holder=holder, workload="", group=None)

    def _follow(self, eviction: Eviction, now: float) -> MoveEnded | None:
        if (outcome := self._outcome(eviction, now)) is None:
            return None
        engine, (result, message), old = self._engine, outcome, eviction.move.pod
        new = engine.placed.get(eviction.replacement) or engine.waiting(eviction.replacement)
        self._room.end_eviction()
        if result != "moved":
            self._stop, self.failed = message, (old, result)
        return MoveEnded(new or old, result, message[0].upper() + message[1:])

    def _outcome(self, eviction: Eviction, now: float) -> tuple[MoveResult, str] | None:
        engine, (pod, source, destination, _) = self._engine, eviction.move
        old, new = engine.placed.get(pod.uid), engine.placed.get(eviction.replacement)
        seconds, timeout = now - eviction.since, self._config.ready_timeout
        if old is not None and not old.terminating:
            if eviction.refusal:
                return "refused", f"the eviction of {pod} was refused: {eviction.refusal}"
            return ("refused", f"{pod} was not evicted") if seconds >= _UNANSWERED else None
        if new is not None and not engine.is_assumed(new.uid):
            if new.node_name != destination:
                return "misplaced", f"the replacement of {pod} did not fit on {destination}"
            if old is None and not (new.unready or new.terminating):
                return "moved", f"it replaces {pod} of {source} on {destination}, {self._purpose}"
        if seconds < timeout:
            return None
        late = f"the replacement of {pod} was not ready"
        if old is not None:
            late = f"{pod} did not end"
        elif not eviction.replacement:
            late = f"nothing replaced {pod}"
        return "not_ready", f"{late} within {format_duration(timeout)}"

    def _is_leaving(self) -> bool:
        """Whether a pod that has been evicted, or its replacement, has yet to find its place."""
        eviction, placed = self._room.eviction, self._engine.placed
        if eviction is None:
            return False
        return eviction.move.pod.uid in placed or eviction.replacement not in placed

    def _hand_over(self) -> None:
        """Admission looks through a Workload's holds by itself, and ends them when it fits."""
        if self.waiter is not None and not self.waiter.is_workload:
            with self._room.lifted(), self._engine.trial() as trial:
                if self._place_waiter(trial):  # A pod's devices are freed a little after it.
                    return
            for pod, node in self._places:
                self._engine.nominate(pod.uid, node)
            self._room.release_later()
        self._has_handed_over = True
        self._engine.holds.wake_pods()

    def _not_started(self) -> str:
        return "it did not start in the room that was made" if self.waiter else ""

    def _lasting_hindrance(self) -> str:
        if self._room.preemptor:
            return f"pod {self._room.preemptor} took room that was held"
        if self.waiter is not None and not self.waiter.still_waits(self._scheduler):
            return "it no longer waits"
        return self._crowding() if self._moves else ""

    def _crowding(self) -> str:
        """A hold on top of running pods would keep another Workload's pods from their own."""
        nodes, own = self._engine.nodes, set(self._room.uids())
        wanted = {node for _, node in self._places} | {each.destination for each in self._moves}
        waiter = self.subject.uid if self.subject else None
        for name in self._sources & wanted:
            for pod in nodes.info(name).pods if name in nodes else ():
                if pod.is_hold and pod.uid not in own and pod.workload != waiter:
                    return f"{name} has room held for {pod.holder or 'another pod'}"
        return ""

    def _hindrance(self, now: float) -> str:
        """Why the next move cannot be made now, or would no longer serve its purpose."""
        scheduler, engine = self._scheduler, self._engine
        if self.waiter is not None and not self.waiter.still_waits(scheduler):
            return "it no longer waits"
        if self.waiter is not None and self.waiter.lacks_quota(scheduler):
            return "it no longer has quota"
        if why := self._crowding():
            return why
        with self._room.lifted():
            policy = self._policy(now)
            if why := check_moves(scheduler, self._moves[:1], policy):
                return why
            pins = Pins(scheduler, policy)
            for each in self._moves[1:]:
                if (pod := engine.placed.get(each.pod.uid)) is None or pod.terminating:
                    return f"{each.pod} no longer runs on {each.source}"
                if pin := pins.of([pod]):
                    return f"{pod} must stay: {pin.reason}"
            with carried_out(engine, self._moves) as trial:
                return self._place_waiter(trial) or self._not_empty()

    def _place_waiter(self, trial: Trial) -> str:
        """Says why not. Some pods may fit only once others are there."""
        left = list(self._places)
        while left:
            rest = [
                (pod, node)
                for pod, node in left
                if node not in self._engine.nodes
                or pod.uid in self._engine.placed
                or not isinstance(trial.place(pod, node), str)
            ]
            if len(rest) == len(left):
                return f"{rest[0][1]} would no longer have room for it"
            left = rest
        return ""

    def _not_empty(self) -> str:
        nodes = self._engine.nodes
        for name in {each.source for each in self._moves}.intersection(self.nodes):
            for pod in nodes.info(name).pods if name in nodes else ():
                if not goes_with_node(pod):
                    return f"{pod.holder or pod} has come to {name}"
        return ""


def _subject(pod: Pod) -> Holder:
    return Holder("v1", "Pod", pod.namespace, pod.name, pod.uid)
