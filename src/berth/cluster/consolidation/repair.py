"""Puts pods where they do not quite fit, and then shifts and swaps pods until every node has room.

It is a local search on the amount by which nodes overflow. A node that stays overfull weighs more
and more, until it is worth moving a pod that has not moved yet.
"""

import math
import random
from collections.abc import Generator, Iterable
from typing import TypeAlias

import numpy as np

from berth.cluster.consolidation.layout import NOWHERE, Floats, Layout, Steps
from berth.pods.queries import Indexes, Mask

Attempt: TypeAlias = Generator[None, None, bool]  # Steps that end in success or failure.

_A_MOVE_IS_WORTH = 0.5  # In nodes' worth of overflow.
_FOR_FREE_NODES = 30
_GROWTH = 1.5
_MOST_NODES, _MOST_OWN, _MOST_PARTNERS = 40, 24, 600  # Looked at in one step.
_MOST_REFUSALS = 6
_MOST_LEARNT = 2048


class Repair:
    """Changes a Layout, on its `open` nodes and within `most_moves`."""

    def __init__(self, layout: Layout, seed: int) -> None:
        self.layout = layout
        self.random = random.Random(seed)
        self._draws = np.random.default_rng(self.random.getrandbits(64))
        self.open: Mask = np.ones(len(layout.nodes), bool)
        self.shifts_arrivals = True
        self.noise = 0.0  # Above 0, each attempt weighs the nodes and the moves a little otherwise.
        self.most_moves: float = math.inf
        self.size: Floats = (layout.usage / layout.scale[:, None]).max(axis=0, initial=0)
        # Between as many moves, those of pods that are less important disrupt less.
        ranks = np.unique([pod.shape.priority for pod in layout.pods], return_inverse=True)[1]
        self.cost: Floats = (1 + 0.02 * ranks / (ranks.max(initial=0) + 1)) * (layout.home >= 0)
        self._in_gang: Mask = np.zeros(len(layout.pods), bool)
        self._in_gang[list(layout.gangs)] = True
        # After a refusal, an item gets a mask of its own: the nodes that passed at that time.
        self._masks = np.concatenate([layout.masks, np.zeros((_MOST_LEARNT, len(self.open)), bool)])
        self._forget()
        self._weigh_demand()

    def evacuate(self, items: Iterable[int], preferred: Mask) -> Generator[None, None, list[int]]:
        """Gives each another node, the largest first. Gives those that no node would take."""
        layout, todo = self.layout, dict.fromkeys(items)
        for item in tuple(todo):
            if item in layout.gangs and layout.where[item] == layout.home[item]:
                todo |= dict.fromkeys(layout.gangs[item])
        waiting = sorted(todo, key=lambda item: -self.size[item])
        while waiting:  # A pod's spread or affinity may let it go only after another.
            refused = []
            for item in waiting:
                if not self._send(item, preferred):
                    refused.append(item)
                yield
            if len(refused) == len(waiting):
                break
            waiting = refused
        return waiting

    def settle(self, patience: int) -> Attempt:
        """Gives up after so many steps without a new low."""
        layout = self.layout
        self._forget()
        self._weights = np.ones_like(layout.free) / layout.scale[:, None]
        self._cost = self.cost
        if self.noise:
            self._weights *= self._draws.lognormal(0, self.noise, self._weights.shape)
            self._cost = self.cost * self._draws.lognormal(0, self.noise / 2, len(self.cost))
        self._resting = np.zeros(len(layout.pods), np.int64)  # Until this step.
        lowest, step, last_low = math.inf, 0, 0
        while True:
            overflow = (np.maximum(-layout.free, 0) / layout.scale[:, None]).sum(axis=0)
            if not len(overfull := overflow.nonzero()[0]):
                return layout.moves <= self.most_moves
            if (total := overflow.sum()) < lowest * 0.99:
                lowest, last_low = total, step
            if step - last_low > patience + 8 * len(overfull) or layout.work.is_spent:
                return False
            step += 1
            self._relieve(int(overfull[self.random.randrange(len(overfull))]), step)
            yield

    def bring_home(self, patience: int) -> Steps:
        """Takes back moves between open nodes, where others that move anyway can make way."""
        layout, limit = self.layout, self.most_moves
        away = (layout.where != layout.home) & (layout.home >= 0) & ~self._in_gang
        for item in sorted((away & self.open[layout.home]).nonzero()[0], key=self.size.item):
            if layout.work.is_spent:
                break
            mark = layout.mark
            if layout.where[item] != (home := layout.home.item(item)) and layout.shift(item, home):
                self.most_moves = layout.moves
                if not (yield from self.settle(patience)):
                    layout.undo(mark)
        self.most_moves = limit

    def _send(self, item: int, preferred: Mask) -> bool:
        layout = self.layout
        layout.work.spent += 40 + len(self.open) / 25
        usage = layout.usage[:, item, None]
        allowed = layout.eligible(item) & self.open & (layout.capacity >= usage).all(axis=0)
        left = (layout.free - usage) / layout.scale[:, None]
        overflow = np.minimum(np.maximum(-left, 0), usage / layout.scale[:, None]).sum(axis=0)
        misfit = self._misfit(item, left) + 1e3 * overflow + 100 * (overflow > 0) + 10 * ~preferred
        if layout.where[item] != NOWHERE:
            allowed[layout.where[item]] = False
        if item in layout.gangs:
            allowed[layout.home[item]] = False
        for attempt in range(_MOST_REFUSALS):
            if not allowed.any():
                break
            if layout.shift(item, node := int(np.where(allowed, misfit, np.inf).argmin())):
                return True
            allowed[node] = False
            if not attempt:
                allowed &= layout.passing(item)
            else:  # The neighbours object, and would to the nodes of that domain too.
                misfit = misfit + self._draws.random(len(misfit)) * attempt * 10
        return False

    def _misfit(self, item: int, left: Floats) -> Floats:
        """Low where what is left is in the proportions that pods ask, and few others can use it."""
        asked = self.layout.usage[:, item] > 0
        usual = self._usual[self.layout.mask_of[item]][asked]
        lasts = left[asked] / usual[:, None]
        uneven = usual**6 @ (lasts - lasts.min(axis=0)) if asked.any() else 0
        found: Floats = uneven + _FOR_FREE_NODES * self._demand
        return found

    def _weigh_demand(self) -> None:
        layout = self.layout
        by_mask = np.zeros((len(layout.masks), len(layout.resources)))
        np.add.at(by_mask, layout.mask_of, layout.usage.T / layout.scale)
        # By node: the share of the pods that could use it.
        counts = np.bincount(layout.mask_of, minlength=len(layout.masks))
        self._demand = counts @ layout.masks / max(counts.sum(), 1)
        # By mask: what is asked of its nodes, against the resource that is asked for most.
        usual = by_mask + layout.masks @ ((layout.capacity - layout.free).T / layout.scale)
        self._usual = np.maximum(usual / usual.max(axis=1, initial=1e-9, keepdims=True), 1e-6)

    def _relieve(self, node: int, step: int) -> None:
        layout = self.layout
        own = np.array([e for e in layout.on(node) if self._resting[e] <= step], np.intp)
        own = own[self._is_loose(own)]
        if len(own) > _MOST_OWN:
            own = self._draws.choice(own, _MOST_OWN, replace=False)
        layout.work.spent += 150 + len(self.open) / 20 + len(layout.pods) / 400
        if len(own):
            others, theirs = self._partners(node, own, step)
            change = self._changes(node, own, others, theirs)
            layout.work.spent += change.size / 25
            for _ in range(_MOST_REFUSALS):
                if not change.size or change.flat[best := int(change.argmin())] >= -1e-9:
                    break
                row, column = divmod(best, len(theirs))
                partner = int(others[column]) if column < len(others) else None
                refused = self._swap(int(own[row]), node, partner, int(theirs[column]))
                if refused is None:
                    self._resting[own[row]] = step + self.random.randint(2, 6)
                    return
                if refused == partner:
                    change[:, column] = np.inf
                else:
                    change[row, ~self._masks[self._mask_of[refused], theirs]] = np.inf
        self._weights[layout.free[:, node] < 0, node] *= _GROWTH
        if self._weights[:, node] @ layout.scale > 1e9:
            self._weights = np.maximum(self._weights / 1e4, 1 / layout.scale[:, None])

    def _is_loose(self, items: Indexes) -> Mask:
        """A gang's pod moves on its own only once the gang has left."""
        home = self.layout.home[items]
        found: Mask = ~self._in_gang[items] | (self.layout.where[items] != home)
        return found if self.shifts_arrivals else found & (home != NOWHERE)

    def _partners(self, node: int, own: Indexes, step: int) -> tuple[Indexes, Indexes]:
        """Items to swap with, and their nodes, which are followed by nodes to shift to."""
        layout = self.layout
        usable = self._masks[self._mask_of[own]].any(axis=0) & self.open
        usable[node] = False
        some = nodes = usable.nonzero()[0]
        if len(nodes) > _MOST_NODES:
            short = layout.free[:, node] < 0
            room = (layout.free[short][:, nodes] / layout.scale[short, None]).min(axis=0)
            luck = (np.maximum(room, 0) + 0.02) * self._draws.random(len(nodes)) ** 2
            some = nodes[np.argpartition(-luck, _MOST_NODES)[:_MOST_NODES]]
            some.sort()
        if len(nodes) > 4 * _MOST_NODES:
            fitting = layout.free[:, nodes] >= layout.usage[:, own].min(axis=1, keepdims=True)
            nodes = nodes[fitting.all(axis=0)]
            if len(nodes) > 4 * _MOST_NODES:
                nodes = self._draws.choice(nodes, 4 * _MOST_NODES, replace=False)
            nodes = np.union1d(nodes, some)
        chosen = np.zeros(len(usable) + 1, bool)  # The last stands for NOWHERE.
        chosen[some] = True
        others = chosen[layout.where].nonzero()[0]
        may_come = self._masks[self._mask_of[others], node]
        may_come &= ~(self._in_gang[others] & (layout.home[others] == node))
        others = others[may_come & self._is_loose(others) & (self._resting[others] <= step)]
        if len(others) > _MOST_PARTNERS:
            others = self._draws.choice(others, _MOST_PARTNERS, replace=False)
        return others, np.concatenate([layout.where[others], nodes])

    def _changes(self, node: int, own: Indexes, others: Indexes, theirs: Indexes) -> Floats:
        """For each of its own items and each partner, what their swap would cost."""
        layout, swaps = self.layout, len(others)
        change = np.zeros((len(own), len(theirs)))
        for usage, free, weights in zip(layout.usage, layout.free, self._weights, strict=True):
            back = np.zeros(len(theirs))
            back[:swaps] = usage[others]
            given = usage[own, None] - back
            here, there = free[node], free[theirs]
            if -given.min(initial=0) > here or here < 0:
                change += weights[node] * (np.maximum(-here - given, 0) - max(-here, 0))
            if given.max(initial=0) > there.min(initial=0) or (there < 0).any():
                change += weights[theirs] * (np.maximum(given - there, 0) - np.maximum(-there, 0))
        home, their_home = layout.home[own, None], layout.home[others]
        returns = theirs == home
        going = (home == node).astype(float) - returns
        coming = np.zeros(len(theirs))
        coming[:swaps] = (their_home == theirs[:swaps]).astype(float) - (their_home == node)
        allowed = self._masks[self._mask_of[own]][:, theirs]
        allowed &= ~(returns & self._in_gang[own, None])
        if self.most_moves < math.inf:
            allowed &= going + coming <= max(self.most_moves - layout.moves, 0)
        coming[:swaps] *= self._cost[others]
        change += _A_MOVE_IS_WORTH * (going * self._cost[own, None] + coming)
        change[~allowed] = np.inf
        return change

    def _swap(self, item: int, node: int, partner: int | None, there: int) -> int | None:
        """Gives the item that was refused, if one was."""
        layout, mark = self.layout, self.layout.mark
        if not layout.shift(item, there):
            self._learn(item, there)
            return item
        if partner is not None and not layout.shift(partner, node):
            self._learn(partner, node)
            layout.undo(mark)
            return partner
        return None

    def _learn(self, item: int, refusing: int) -> None:
        if (row := self._mask_of[item]) < len(self.layout.masks):
            if self._next_row == len(self._masks):
                self._forget()
            row = self._mask_of[item] = self._next_row
            self._next_row += 1
            self._masks[row] = True
        self._masks[row] &= self.layout.passing(item)
        self._masks[row, refusing] = False

    def _forget(self) -> None:
        self._mask_of, self._next_row = self.layout.mask_of.copy(), len(self.layout.masks)
