"""Empties as many nodes as it can, or the dearest, with few moves.

It chooses the nodes to keep first, empties the others in shrinking batches, and only then looks for
an order of moves. So a pod that the search shifts many times moves once.
"""

import math
from collections import Counter
from collections.abc import Generator, Mapping, Sequence

import numpy as np

from berth.api.core.pod import Pod
from berth.api.text import plural
from berth.cluster.consolidation.cover import Cover
from berth.cluster.consolidation.layout import Steps
from berth.cluster.consolidation.ordering import Ordering
from berth.cluster.consolidation.pins import Pin, Policy
from berth.cluster.consolidation.repair import Attempt, Repair
from berth.cluster.consolidation.search import Plan, Search, emptied_by
from berth.cluster.scheduler import Scheduler
from berth.pods.queries import Indexes, Mask

WORK = 30e6
_BATCH = 0.6  # Of the room that a pool could still spare.
_MOST_FAILURES = 3  # Of single nodes, before those that take the same pods are left alone.
_PATIENCE, _MORE_PATIENCE = 400, 1500
_NEAR = 0.02  # Further from the bound than this, a single node gets more patience.
_FOR_FEWER_MOVES = 0.15  # Of the work.


class Emptying(Search):
    """`starting` are pods that wait and would start now, each with its node. They keep room."""

    def __init__(
        self,
        scheduler: Scheduler,
        policy: Policy,
        *,
        most_moves: int | None = None,
        prices: Mapping[str, float] | None = None,
        starting: Sequence[tuple[Pod, str]] = (),
        seed: int = 0,
        work: float = WORK,
    ) -> None:
        super().__init__(scheduler, policy, work)
        self._most_moves = math.inf if most_moves is None else most_moves
        self._price_list, self._starting, self._seed = prices or {}, starting, seed

    def _search(self) -> Generator[None, None, Plan]:
        layout = self.layout
        yield from layout.survey([pod for pod, _ in self._starting])
        self._prices = np.array([self._price_list.get(e.name, 1.0) for e in layout.nodes], float)
        self._cover = cover = Cover(layout, self._prices)
        yield from self._place_starting()
        yield from cover.solve()
        self._repair = repair = Repair(layout, self._seed)
        repair.most_moves = self._most_moves
        self._effort = cover.pods_on / np.maximum(self._prices, 1e-9)
        yield from self._close_nodes()
        self.work.limit = min(self.work.limit, self.work.spent + self._reserve)
        yield from repair.bring_home(patience=12)

        self.progress = f"putting {plural(layout.moves, 'move')} in order"
        ordering = Ordering(layout, repair.open, self._most_moves)
        yield from ordering.empty(self._cheapest_first(~repair.open).tolist())
        if not (yield from ordering.admit_arrivals()):
            yield from ordering.finish()
            yield from ordering.admit_arrivals(may_reopen=True)
        empty = (at for at in range(len(layout.nodes)) if not (layout.on(at) or layout.pinned[at]))
        emptied = emptied_by(ordering.moves, [layout.nodes[at].name for at in empty])
        pins = self._pins()
        for node, pod in self._stuck.items():
            if (name := layout.nodes[node].name) not in emptied:
                pins[name] = [(pod, Pin("no node that stays would take it"))]
        return Plan(ordering.moves, emptied, self._places(), pins, cover.fewest_nodes, cover.bound)

    def _place_starting(self) -> Steps:
        """One that cannot be tried here, as when it must preempt, keeps its node instead."""
        layout = self.layout
        for item, (pod, name) in zip(layout.arrivals, self._starting, strict=True):
            node = layout.place_of[name]
            if not layout.shift(item, node, counts_room=True):
                layout.pinned[node].append((pod, Pin("it waits, and is about to start there")))
                self._cover.is_pinned[node] = True
                layout.withdraw(item, node)
            yield

    def _close_nodes(self) -> Steps:
        cover, repair, work = self._cover, self._repair, self.work
        self._stuck: dict[int, Pod] = {}
        self._reserve = work.limit * _FOR_FEWER_MOVES
        is_kept, failures, largest = cover.is_pinned.copy(), Counter[int](), dict[int, int]()
        group_of = np.unique(self.layout.masks, axis=1, return_inverse=True)[1].ravel()
        while len(wanted := self._wanted(is_kept)):
            # One that holds no pod costs no work, and so is emptied even after a stop.
            if idle := [node for node in wanted.tolist() if not self.layout.on(node)]:
                repair.open[idle] = False
                continue
            if work.spent >= work.limit - self._reserve:
                break
            # Each pool gets its easy batches before any gets its hard ones.
            sizes = Counter(cover.pool_of[wanted].tolist())
            pool = max(sizes, key=lambda each: min(sizes[each], largest.get(each, len(wanted))))
            own = wanted[cover.pool_of[wanted] == pool]
            batch = own[cover.removable(own, repair.open, _BATCH)[own]][: largest.get(pool)]
            batch = batch if len(batch) else own[:1]
            preferred = repair.open.copy()
            preferred[wanted] = False
            is_far = len(own) > _NEAR * np.count_nonzero(repair.open & (cover.pool_of == pool))
            patience = _MORE_PATIENCE if is_far and len(batch) == 1 else _PATIENCE
            if (yield from self._close(batch, preferred, is_kept, patience)):
                if pool in largest:
                    largest[pool] += math.ceil(largest[pool] / 4)
                kept = np.count_nonzero(repair.open)
                self.progress = (
                    f"{kept:,} nodes after {self.layout.moves:,} moves, and no plan keeps fewer"
                    f" than {cover.fewest_nodes:,}"
                )
            elif len(batch) > 1:
                largest[pool] = len(batch) // 2
            else:
                is_kept[batch] = True
                failures[group := group_of.item(batch[0])] += 1
                if failures[group] == _MOST_FAILURES:
                    is_kept[group_of == group] = True

    def _wanted(self, is_kept: Mask) -> Indexes:
        """The nodes to empty next, if all went well."""
        cover, is_open = self._cover, self._repair.open
        by_effort = self._cheapest_first(is_open & ~is_kept)
        orders = [by_effort[np.argsort(cover.worth[by_effort], kind="stable")]]
        if self._most_moves < math.inf:
            orders.append(by_effort)
        choices = []
        for order in orders:
            nodes = self._cheapest_first(cover.removable(order, is_open))
            left = self._most_moves - self.layout.moves
            nodes = nodes[cover.pods_on[nodes] <= left]
            choices.append(nodes[cover.pods_on[nodes].cumsum() <= left])
        return max(choices, key=lambda each: self._prices[each].sum())

    def _cheapest_first(self, among: Mask) -> Indexes:
        layout, nodes = self.layout, among.nonzero()[0]
        load = ((layout.capacity - layout.free)[:, nodes] / layout.scale[:, None]).sum(axis=0)
        return nodes[np.lexsort((load, self._effort[nodes]))]

    def _close(self, batch: Indexes, preferred: Mask, is_kept: Mask, patience: int) -> Attempt:
        """A node with a pod that can go nowhere is left out of the batch."""
        layout, repair = self.layout, self._repair
        start, nodes = layout.mark, batch.tolist()
        while nodes:
            repair.open[nodes] = False
            items = [item for node in nodes for item in layout.on(node)]
            refused = yield from repair.evacuate(items, preferred)
            if not refused:
                break
            layout.undo(start)
            repair.open[nodes] = True
            for item in refused:
                for each in layout.gangs.get(item, [item]):
                    if (node := layout.where.item(each)) in nodes:
                        nodes.remove(node)
                        # The rest of its batch may have been to blame, so it is tried once more.
                        is_kept[node] = node in self._stuck or len(batch) == 1
                        self._stuck[node] = layout.pods[item]
        for node in nodes:
            self._stuck.pop(node, None)
        if (yield from repair.settle(patience)):
            return True
        layout.undo(start)
        repair.open[nodes] = True
        return False
