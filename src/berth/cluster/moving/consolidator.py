"""Decides what to plan for next, searches in short steps, and runs one plan at a time."""

import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from berth.api.core.pod import Pod
from berth.api.core.replicas import Replicas
from berth.cluster.consolidation.emptying import Emptying
from berth.cluster.consolidation.making_room import MakingRoom
from berth.cluster.consolidation.moves import Move
from berth.cluster.consolidation.pins import Policy, goes_with_node
from berth.cluster.consolidation.search import Plan, Search
from berth.cluster.moving.decisions import MoveDecision, PlanEnded, PlanFault
from berth.cluster.moving.execution import Execution
from berth.cluster.moving.held_room import HeldRoom
from berth.cluster.moving.restraint import Restraint, age_of, moved_from
from berth.cluster.moving.waiters import Waiter, waiters
from berth.cluster.scheduler import Scheduler
from berth.config.consolidation import ConsolidationConfig

_Planning: TypeAlias = Generator[None, None, Execution | None]

_STEP = 4_000  # Of work, in which a unit is about a microsecond.
_BETWEEN_STEPS = 0.02
_WORK, _WORK_A_POD = 1e6, 60  # For one search, which first looks at every pod.
_REST = 20  # After a search, for each second of its work.
_RETRY = 10  # How many move intervals pass before the same is tried again.
_KEPT_EMPTY = 1800.0  # cluster-autoscaler removes a node after 10 to 20 minutes.
_EMPTYING = "emptying"


class Consolidator:
    """It plans on a Scheduler, and is stepped as that is. It keeps nothing that a restart needs."""

    def __init__(self, config: ConsolidationConfig, scheduler: Scheduler) -> None:
        self._config, self._scheduler, self._engine = config, scheduler, scheduler.pods
        self._engine.view.budgets()  # From now on they are kept, even where nothing preempts.
        self._room = HeldRoom(self._engine)
        self._obstacles: dict[str, str] = {}  # By the uid of a controller of pods.
        self._spared: dict[str, float] = {}  # Until when, by a pod's or a controller's uid.
        self._tried: dict[Hashable, float] = {}  # When, by a waiter's likeness.
        self._turns: deque[Waiter | None] = deque()  # None stands for emptying nodes.
        self._planning: _Planning | None = None
        self._execution: Execution | None = None
        self._due = self._surveyed_at = self._now = -math.inf
        self._spent, self._searches = 0.0, 0

    def update(self, replicas: Replicas, exists: bool) -> None:
        if exists:
            self._obstacles[replicas.uid] = replicas.obstacle
        else:
            self._obstacles.pop(replicas.uid, None)

    def refuse(self, uid: str, why: str) -> None:
        """The pod certainly was not evicted."""
        if (eviction := self._room.eviction) and eviction.move.pod.uid == uid:
            eviction.refusal, self._room.has_news = why, True

    def next_due(self) -> float:
        return max(-math.inf if self._room.has_news else self._due, self._scheduler.pods_wait_until)

    def step(self, now: float) -> Sequence[MoveDecision] | None:
        if now < self.next_due():
            return None
        is_first, self._now, self._room.has_news = self._now == -math.inf, now, False
        self._due = now + min(self._config.move_interval, 1.0)
        decisions: list[MoveDecision] = []
        try:
            if is_first:  # The process before may have evicted a pod a moment ago.
                self._survey(now)
                self._due = now + self._config.move_interval
            elif self._execution is not None:
                decisions.extend(self._execution.advance(now))
            else:
                decisions.extend(self._plan(now))
        except Exception as error:  # Placing pods must go on.
            self._planning, self._due = None, now + self._config.move_interval
            decisions.append(PlanFault(error))
            if self._execution is not None:
                decisions.append(self._execution.end(f"berth failed: {error!r}"))
        if decisions and isinstance(decisions[-1], PlanEnded):
            self._conclude(decisions[-1], now)
        return decisions

    def _plan(self, now: float) -> Iterator[MoveDecision]:
        if self._planning is None:
            if now >= self._surveyed_at + self._config.move_interval:
                self._survey(now)
            elif self._turns:
                self._take_turn(self._turns.popleft(), now)
            if self._turns or self._planning:
                self._due = now + _BETWEEN_STEPS
            else:
                self._due = max(self._due, self._surveyed_at + self._config.move_interval)
            return
        try:
            next(self._planning)
            self._due = now + _BETWEEN_STEPS
        except StopIteration as end:
            self._planning, self._due = None, now + _BETWEEN_STEPS + _REST * self._spent / 1e6
            self._execution = execution = end.value
            if execution is not None and (decisions := execution.begin(now)):
                self._engine.avoid({*self._engine.avoided, *execution.nodes})
                self._due = now
                yield from decisions
            else:
                self._execution = None

    def _survey(self, now: float) -> None:
        """Works out from the cluster which nodes to keep empty, and what may have a turn."""
        config, engine = self._config, self._engine
        self._surveyed_at = now + min(config.move_interval, 1.0)  # Leaves time for a turn.
        self._spared = {uid: until for uid, until in self._spared.items() if now < until}
        moved = [pod for pod in engine.placed.values() if pod.annotations and moved_from(pod)]
        if config.empties_nodes:
            left = {moved_from(pod) for pod in moved if age_of(pod, now) < _KEPT_EMPTY}
            engine.avoid({name for name in left if self._is_empty(name)})
        self._turns.clear()
        if any(pod.unready and age_of(pod, now) < config.move_again_after for pod in moved):
            return  # Moving may be what keeps it from being ready.
        turns: list[Waiter | None] = list(waiters(self._scheduler, now, config.make_room_after))
        if config.empties_nodes and not self._is_short_of_room(now):
            turns.append(None)
        tried = {key: self._tried.get(key, -math.inf) for key in map(_likeness, turns)}
        self._tried, before = tried, now - _RETRY * config.move_interval
        due = (each for each in turns if tried[_likeness(each)] <= before)
        self._turns.extend(sorted(due, key=lambda each: tried[_likeness(each)]))

    def _is_short_of_room(self, now: float) -> bool:
        """Then an autoscaler adds nodes, and removes none. A pod that never fits does not count."""
        refused = (each for each in self._engine.pending() if each.unscheduled)
        return any(age_of(each, now) < self._config.make_room_after for each in refused)

    def _is_empty(self, name: str) -> bool:
        nodes = self._engine.nodes
        return name in nodes and all(map(goes_with_node, nodes.info(name).pods))

    def _take_turn(self, waiter: Waiter | None, now: float) -> None:
        self._tried[_likeness(waiter)], self._spent = now, 0.0
        self._planning = self._make_room(waiter) if waiter else self._empty_nodes()

    def _make_room(self, waiter: Waiter) -> _Planning:
        best, most = None, self._config.max_moves
        for pods in waiter.choices(self._scheduler):
            yield
            search = partial(MakingRoom, pods=pods, most_moves=most)
            if (plan := (yield from self._search(search))) is None or plan.obstacle:
                continue
            if not plan.moves:  # It waits for something else than room.
                return None
            places = [(pod, plan.places[pod.uid]) for pod in pods]
            best = self._execution_of(plan.moves, waiter, places)
            if not (most := len(plan.moves) - 1):
                break
        return best

    def _empty_nodes(self) -> _Planning:
        search = partial(Emptying, most_moves=self._config.max_moves)
        if (plan := (yield from self._search(search))) is None:
            return None
        nodes = [name for name, after in plan.emptied.items() if after]
        moves = plan.moves[: max(plan.emptied.values(), default=0)]
        filled = set(filter(self._is_empty, (each.destination for each in moves)))
        # Since each plan leaves fewer nodes in use, no later one undoes it.
        return self._execution_of(moves, nodes=nodes) if len(nodes) > len(filled) else None

    def _search(self, make: Callable[..., Search]) -> Generator[None, None, Plan | None]:
        """A pod that would have to move twice stays in the next search."""
        staying: dict[str, float] = {}
        for _ in range(3):
            self._searches += 1
            policy = self._policy(self._now, staying)
            work = _WORK + _WORK_A_POD * len(self._engine.placed)
            search = make(self._scheduler, policy, seed=self._searches, work=work)
            while not search.step(_STEP):
                yield
            yield
            self._spent += search.work.spent
            assert search.plan is not None
            times = Counter(each.pod.uid for each in search.plan.moves)
            if not (twice := [uid for uid, count in times.items() if count > 1]):
                return search.plan
            staying |= dict.fromkeys(twice, math.inf)
        return None

    def _policy(self, now: float, staying: dict[str, float] | None = None) -> Policy:
        spared = self._spared | (staying or {})
        restraint = Restraint(self._engine, self._config, now, self._obstacles, spared)
        return Policy(now, self._config.allowed, restraint, moved_from)

    def _execution_of(
        self,
        moves: Sequence[Move],
        waiter: Waiter | None = None,
        places: Sequence[tuple[Pod, str]] = (),
        nodes: Sequence[str] = (),
    ) -> Execution:
        parts = self._scheduler, self._config, self._room, self._policy
        return Execution(*parts, moves, waiter, places, nodes)

    def _conclude(self, ended: PlanEnded, now: float) -> None:
        execution, self._execution, config = self._execution, None, self._config
        assert execution is not None
        self._due = max(now, execution.evicted_at + config.move_interval)
        if execution.failed is not None:
            pod, result = execution.failed
            if result == "refused" or pod.owner is None:
                self._spared[pod.uid] = now + 2 * _RETRY * config.move_interval
            else:
                self._spared[pod.owner.uid] = now + config.move_again_after
        if ended.is_done:
            self._tried.pop(_likeness(execution.waiter), None)
        else:
            self._tried[_likeness(execution.waiter)] = now
        self._surveyed_at = -math.inf


def _likeness(waiter: Waiter | None) -> Hashable:
    return waiter.likeness if waiter else _EMPTYING
