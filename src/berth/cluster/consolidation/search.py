"""A search for a plan, which runs in bounded steps, and the plan that it ends with."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from berth.api.core.pod import Pod
from berth.api.text import plural
from berth.cluster.consolidation.layout import Layout, Work
from berth.cluster.consolidation.moves import Move
from berth.cluster.consolidation.pins import Pin, Policy
from berth.cluster.scheduler import Scheduler


@dataclass(frozen=True)
class Plan:
    """Moves, in an order in which each is possible once those before it are done."""

    moves: Sequence[Move]
    emptied: Mapping[str, int]  # For each node that ends empty, after how many of the moves.
    places: Mapping[str, str]  # By uid, the nodes that then have room for the pods that wait.
    pins: Mapping[str, Sequence[tuple[Pod | None, Pin]]]  # By node. None: the node's own.
    fewest_nodes: int = 0  # No plan keeps fewer.
    lowest_price: float = 0.0  # No plan keeps nodes that cost less.
    fewest_moves: int = 0  # No plan makes the room in fewer.
    obstacle: str = ""  # Why no room was made, if none was.


class Search:
    """The same cluster, policy and seed give the same plan, however the steps are cut."""

    def __init__(self, scheduler: Scheduler, policy: Policy, work: float) -> None:
        self.work = Work(work)
        self.layout = Layout(scheduler, policy, self.work)
        self.plan: Plan | None = None  # Set by the last step.
        pods, nodes = len(scheduler.pods.placed), len(scheduler.pods.nodes)
        self.progress = f"looking at {plural(pods, 'pod')} on {plural(nodes, 'node')}"
        self._steps = self._search()

    def step(self, work: float = math.inf, between: Callable[[], object] = lambda: None) -> bool:
        """Does about so much work in one trial, and changes nothing. Gives whether it has ended.

        Each step first makes the moves so far again, so with many moves steps should be few.
        `between` is called often, and must tell the engine nothing.
        """
        until = self.work.spent + work
        if self.plan is None:
            with self.layout.mover.trial():
                try:
                    while self.work.spent < until:
                        next(self._steps)
                        between()
                except StopIteration as end:
                    self.plan = end.value
        return self.plan is not None

    def run(self, between: Callable[[], object] = lambda: None) -> Plan:
        self.step(between=between)
        assert self.plan is not None
        return self.plan

    def stop(self) -> None:
        """The steps that follow only put the best so far in order. Safe in a signal handler."""
        self.work.limit = 0

    def _search(self) -> Generator[None, None, Plan]:
        raise NotImplementedError

    def _pins(self) -> dict[str, list[tuple[Pod | None, Pin]]]:
        layout = self.layout
        return {layout.nodes[at].name: pins for at, pins in layout.pinned.items() if pins}

    def _places(self) -> dict[str, str]:
        layout = self.layout
        placed = (item for item in layout.arrivals if layout.where[item] >= 0)
        return {layout.pods[item].uid: layout.nodes[layout.where[item]].name for item in placed}


Runner: TypeAlias = Callable[[Search], Plan]  # It may show progress, and stop the search.


def emptied_by(moves: Sequence[Move], nodes: Sequence[str]) -> dict[str, int]:
    """The nodes in the order in which their last pod leaves."""
    last = {each.source: count for count, each in enumerate(moves, 1)}
    return {name: last.get(name, 0) for name in sorted(nodes, key=lambda n: (last.get(n, 0), n))}
