"""Turns where each pod should end up into moves that every filter allows, one after another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from berth.cluster.consolidation.layout import NOWHERE, Layout, Steps
from berth.cluster.consolidation.moves import Move
from berth.cluster.consolidation.repair import Attempt
from berth.pods.queries import Mask

_MOST_WAYS = 24  # So many pods are asked to make way for one, directly or not.
_MOST_TRIES = 8


class Ordering:
    """Takes the Layout's state as the goal, and goes there again from the start.

    A pod moves between two nodes that stay only when another needs its room.
    """

    def __init__(self, layout: Layout, is_open: Mask, most_moves: float) -> None:
        self._layout, self._most_moves = layout, most_moves
        self.stays, self._is_emptied = is_open.copy(), np.zeros_like(is_open)
        self._goal, self._spare = layout.where.copy(), layout.free.copy()  # Spare at the end.
        self.moves: list[Move] = []
        self._gangs_moved = 0
        self._alike: defaultdict[int, list[int]] = defaultdict(list)
        for item in (self._goal != layout.home).nonzero()[0].tolist():
            self._alike[layout.kinds[item].number].append(item)
        for items in self._alike.values():
            self._leave_in_place(items)
        layout.undo(0)

    def empty(self, nodes: Iterable[int]) -> Steps:
        """One that cannot be emptied stays, with its pods."""
        waiting = list(nodes)
        while waiting:
            failed = []
            for node in waiting:
                if not self._empty(node):
                    failed.append(node)
                yield
            if len(failed) == len(waiting):
                break
            waiting = failed
        for node in waiting:
            self.stays[node] = True
            for item in self._layout.on(node):
                self._aim(item, node)

    def finish(self) -> Steps:
        """Makes the moves that no emptied node has called for."""
        layout, before = self._layout, -1
        while before < len(self.moves):
            before = len(self.moves)
            for item in ((self._goal != layout.where) & (layout.home >= 0)).nonzero()[0].tolist():
                mark = self._mark()
                if not self._bring(item, ()) or len(self.moves) > self._most_moves:
                    self._undo(mark)
                yield

    def admit_arrivals(self, may_reopen: bool = False) -> Attempt:
        """On failure none is placed. With `may_reopen`, a node that one needs stays after all."""
        layout, mark = self._layout, self._layout.mark
        waiting = [item for item in layout.arrivals if self._goal[item] != NOWHERE]
        while waiting:
            refused = []
            for item in waiting:
                if not (
                    self._go(item) or self._divert(item) or (may_reopen and self._reopen(item))
                ):
                    refused.append(item)
                yield
            if len(refused) == len(waiting):
                if not may_reopen:
                    layout.undo(mark)
                return False
            waiting = refused
        return True

    def _leave_in_place(self, items: list[int]) -> None:
        """A pod need not leave a node to which its like is to come."""
        home, goal = self._layout.home, self._goal
        coming = defaultdict(list)
        for item in items:
            coming[goal.item(item)].append(item)
        for item in items:
            if others := coming.get(home.item(item)):
                other, there = others.pop(), goal.item(item)
                coming[there][coming[there].index(item)] = other
                goal[other], goal[item] = there, home[item]

    def _empty(self, node: int) -> bool:
        layout, mark = self._layout, self._mark()
        self._is_emptied[node] = True
        while items := layout.on(node):
            has_moved = [layout.where[item] != node or self._bring(item, ()) for item in items]
            if not any(has_moved) or len(self.moves) > self._most_moves:
                self._undo(mark)
                self._is_emptied[node] = False
                return False
        return True

    def _bring(self, item: int, waiting: tuple[int, ...]) -> bool:
        """Moves it to its goal, once those that are in its way have gone to theirs."""
        layout = self._layout
        if layout.where[item] == self._goal[item]:
            return True
        gang = [item]
        if item in layout.gangs:
            gang = layout.gangs[item]
        start = self._mark()
        if not waiting:
            self._ways_left = _MOST_WAYS * len(gang)
        for _ in range(_MOST_TRIES * len(gang)):
            if (stuck := self._go_together(gang)) is None:
                return True
            if not self._make_way(stuck, (*waiting, *gang)):
                break
        self._undo(start)
        return self._go_together(gang, may_divert=True) is None

    def _go_together(self, gang: list[int], may_divert: bool = False) -> int | None:
        """Gives the one that cannot go, if any, and then none has."""
        mark = self._mark()
        waiting = gang
        while waiting:
            refused = [e for e in waiting if not (self._go(e) or (may_divert and self._divert(e)))]
            if len(refused) == len(waiting):
                self._undo(mark)
                return refused[0]
            waiting = refused
        if len(gang) > 1:
            self._gangs_moved += 1
            own = self.moves[mark[1] :]
            self.moves[mark[1] :] = (each._replace(gang=self._gangs_moved) for each in own)
        return None

    def _go(self, item: int) -> bool:
        """To its own goal, or to that of one of its like, with which it then trades."""
        layout, goal = self._layout, self._goal
        if self._move(item, goal.item(item)):
            return True
        tries = 0
        for other in self._alike[layout.kinds[item].number]:
            there = goal.item(other)
            if there not in (layout.where[other], goal[item]) and self._has_room(item, there):
                if self._move(item, there):
                    goal[other], goal[item] = goal[item], there
                    return True
                if (tries := tries + 1) == _MOST_TRIES:
                    break
        return False

    def _make_way(self, item: int, waiting: tuple[int, ...]) -> bool:
        """Moves one pod off the item's goal that is to leave it anyway."""
        layout, node = self._layout, self._goal.item(item)
        short = np.maximum(layout.usage[:, item] - layout.free[:, node], 0)
        leaving = [each for each in layout.on(node) if self._goal[each] != node]
        leaving.sort(key=lambda e: -(np.minimum(layout.usage[:, e], short) / layout.scale).sum())
        for other in leaving:
            self._ways_left -= 1
            if self._ways_left < 0:
                return False
            if other not in waiting and self._bring(other, waiting):
                return True
        # They wait for each other, so one steps aside, and moves again later.
        return any(self._park(each) for each in leaving if each not in layout.gangs)

    def _park(self, item: int) -> bool:
        layout = self._layout
        allowed = layout.with_room(item) & ~self._is_emptied
        is_wanted = np.isin(np.arange(len(allowed)), self._goal[self._goal != layout.where])
        return any(self._move(item, node) for node in self._among(item, allowed, is_wanted))

    def _divert(self, item: int) -> bool:
        """To any node that has room to spare for good."""
        layout = self._layout
        allowed = layout.with_room(item) & layout.with_room(item, self._spare) & self.stays
        for node in self._among(item, allowed, np.zeros_like(allowed)):
            if self._move(item, node):
                self._aim(item, node)
                return True
        return False

    def _reopen(self, item: int) -> bool:
        layout = self._layout
        for node in self._among(item, layout.with_room(item), ~self.stays):
            if self._move(item, node):
                self.stays[node] = True
                return True
        return False

    def _among(self, item: int, allowed: Mask, is_last: Mask) -> Iterator[int]:
        layout = self._layout
        if allowed.any():
            nodes = (allowed & layout.passing(item)).nonzero()[0]
            room = (layout.free[:, nodes] / layout.scale[:, None]).sum(axis=0)
            yield from nodes[np.lexsort((room, is_last[nodes]))][:_MOST_TRIES].tolist()

    def _aim(self, item: int, node: int) -> None:
        usage = self._layout.usage[:, item]
        self._spare[:, self._goal[item]] += usage
        self._spare[:, node] -= usage
        self._goal[item] = node

    def _has_room(self, item: int, node: int) -> bool:
        return bool((self._layout.free[:, node] >= self._layout.usage[:, item]).all())

    def _move(self, item: int, node: int) -> bool:
        layout = self._layout
        source = layout.where.item(item)
        if source == node or not self._has_room(item, node) or not layout.shift(item, node, True):
            return False
        if source != NOWHERE:
            names = layout.nodes[source].name, layout.nodes[node].name
            self.moves.append(Move(layout.pods[item], *names))
        return True

    def _mark(self) -> tuple[int, int]:
        return self._layout.mark, len(self.moves)

    def _undo(self, mark: tuple[int, int]) -> None:
        self._layout.undo(mark[0])
        del self.moves[mark[1] :]
