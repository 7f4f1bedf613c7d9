"""Finds the fewest moves after which some pods that wait all fit.

It puts the pods on the nodes where the fewest others would have to leave, repairs the overflow, and
tries other nodes with one move less than its best, until it meets the bound or its work is spent.
"""

import math
from collections.abc import Generator, Hashable, Sequence

import numpy as np

from berth.api.core.constraints import PodTerm
from berth.api.core.pod import Pod
from berth.api.text import plural
from berth.cluster.consolidation.cover import Cover
from berth.cluster.consolidation.layout import NOWHERE, Floats, Steps
from berth.cluster.consolidation.moves import Move
from berth.cluster.consolidation.ordering import Ordering
from berth.cluster.consolidation.pins import Policy
from berth.cluster.consolidation.repair import Attempt, Repair
from berth.cluster.consolidation.search import Plan, Search, emptied_by
from berth.cluster.scheduler import Scheduler
from berth.pods.gang.batches import bulk
from berth.pods.queries import Mask

WORK = 3e6
_MOST_ROUNDS, _ROUNDS_A_POD = 2000, 12
_NOISE = 0.7
_MOST_TRIES = 12  # Nodes for one pod in one round.


class MakingRoom(Search):
    """`pods` have no node, and no two share a uid. `bounds_nodes` asks for `fewest_nodes` too."""

    def __init__(
        self,
        scheduler: Scheduler,
        policy: Policy,
        pods: Sequence[Pod],
        *,
        most_moves: int | None = None,
        seed: int = 0,
        work: float = WORK,
        bounds_nodes: bool = False,
    ) -> None:
        super().__init__(scheduler, policy, work)
        self._bounds_nodes = bounds_nodes
        self._pods, self._seed = sorted(pods, key=bulk, reverse=True), seed
        self._most_moves = math.inf if most_moves is None else most_moves

    def _search(self) -> Generator[None, None, Plan]:
        layout = self.layout
        yield from layout.survey(self._pods)
        cover = Cover(layout, np.ones(len(layout.nodes)))
        if self._bounds_nodes:
            yield from cover.solve()
        self.work.limit += self.work.spent if self.work.limit else 0  # Its size is not its fault.
        self._repair = repair = Repair(layout, self._seed)
        self._draws = np.random.default_rng(repair.random.getrandbits(64))
        self._freed = self._most_freed()
        self._blockers: dict[tuple[int, int], int] = {}  # How many, by kind and node.
        self._failed = np.zeros(len(layout.nodes))
        # Between nodes that take as many moves, that whose pods matter less.
        extra = np.bincount(layout.home + 1, np.maximum(repair.cost - 1, 0), len(layout.nodes) + 1)
        self._importance = 10 * extra[1:] / np.maximum(cover.pods_on, 1)
        fewest, obstacle = self._bound()
        yield from self._find_domains()
        if self._domains and not obstacle:
            if (least := min(each for each, _ in self._domains)) == math.inf:
                obstacle = "no one domain has room beside the pods that must stay"
            else:
                fewest = max(fewest, int(least))
        if not obstacle and fewest > self._most_moves:
            obstacle = f"it takes at least {plural(fewest, 'move')}"
        best: tuple[list[Move], dict[str, str], list[str]] | None = None
        for round_ in range(
            0 if obstacle else min(_ROUNDS_A_POD * len(layout.pods), _MOST_ROUNDS) + 1
        ):
            repair.most_moves = len(best[0]) - 1 if best else self._most_moves
            if repair.most_moves < fewest or (round_ and self.work.is_spent):
                break
            if (yield from self._try(round_)):
                ordering = Ordering(layout, repair.open, repair.most_moves)
                yield from ordering.finish()
                if (yield from ordering.admit_arrivals()):
                    left = {layout.place_of[each.source] for each in ordering.moves}
                    empty = [at for at in left if not (layout.on(at) or layout.pinned[at])]
                    best = ordering.moves, self._places(), [layout.nodes[at].name for at in empty]
                    self.progress = f"{plural(len(best[0]), 'move')}, of at least {fewest:,}"
            layout.undo(0)
        moves, places, emptied = best or ([], {}, [])
        return Plan(
            moves,
            emptied_by(moves, emptied),
            places,
            self._pins(),
            cover.fewest_nodes,
            fewest_moves=fewest,
            obstacle="" if best else obstacle or "the search found no moves that make room",
        )

    def _most_freed(self) -> Floats:
        """By resource, node and number of pods that leave: the most that is then free."""
        layout = self.layout
        members = [layout.on(node) for node in range(len(layout.nodes))]
        items = np.full((len(members), max(map(len, members), default=0)), -1)
        for node, own in enumerate(members):
            items[node, : len(own)] = own
        padded = np.pad(layout.usage, ((0, 0), (0, 1)))
        largest_first = -np.sort(-padded[:, items], axis=2)
        freed = np.pad(largest_first.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        return np.asarray(freed + layout.free[:, :, None])

    def _leaving_for(self, demand: Floats) -> Floats:
        """The fewest pods that must leave each node for so much of each resource to be free."""
        count = (self._freed < demand[:, :, None]).sum(axis=2).max(axis=0, initial=0)
        self.work.spent += 30 + self._freed.size / 500
        return np.where(count < self._freed.shape[2], count, np.inf)

    def _bound(self) -> tuple[int, str]:
        """The fewest moves that could do, or why none can."""
        layout, fewest = self.layout, 0.0
        alike: dict[Hashable, list[int]] = {}
        for item in layout.arrivals:
            if why := layout.kinds[item].standing.refusal:
                return 0, why
            alike.setdefault((layout.mask_of[item], *layout.usage[:, item]), []).append(item)
        for items in alike.values():
            eligible, usage = layout.eligible(items[0]), layout.usage[:, items[0], None]
            if not eligible.any():
                return 0, "no node has the labels, taints and resources that it asks for"
            when_empty = layout.allocatable[:, eligible] // np.maximum(usage, 1e-9)
            if when_empty[usage[:, 0] > 0].min(axis=0, initial=len(items)).sum() < len(items):
                return 0, "the nodes that it may use are too few or too small, even if empty"
            if (fewest := max(fewest, self._fewest_for(items, eligible))) == math.inf:
                return 0, "the pods that must stay leave too little room"
        return int(fewest), self._shortage()

    def _fewest_for(self, alike: Sequence[int], nodes: Mask) -> float:
        """As if each node gave all its room at its best rate."""
        usage, count = self.layout.usage[:, alike[0]], len(alike)
        sizes = usage[usage > 0, None, None]
        # How many fit on each node, by the number of pods that leave.
        fit = (self._freed[:, nodes][usage > 0] // sizes).min(axis=0, initial=count)
        self.work.spent += 100 + fit.size / 50
        if fit[:, -1].sum() < count:
            return math.inf
        gained, lacking = fit[:, 1:] - fit[:, :1], count - fit[:, 0].sum()
        if lacking <= 0:
            return 0
        rate = (gained / np.arange(1, fit.shape[1])).max(axis=1)
        order = np.argsort(-rate)[: np.count_nonzero(rate)]
        most = gained[order, -1]
        taken = np.clip(lacking - (most.cumsum() - most), 0, most)
        return math.ceil(float((taken / rate[order]).sum()) - 1e-9)

    def _find_domains(self) -> Steps:
        """Pods that keep together are tried in whole domains, the most promising first."""
        layout = self.layout
        self._domains: list[tuple[float, Mask]] = []
        if (
            len(layout.arrivals) < 2
            or not layout.pods[first := layout.arrivals[0]].shape.pod_terms.affinity
        ):
            return
        pod = layout.pods[first]
        own = [e for e in layout.arrivals if layout.pods[e].shape is pod.shape]
        term = pod.shape.pod_terms.affinity[-1]
        if term.pods.selector is not None and term.pods.selector.matches(pod.labels):
            values = np.array([node.labels.get(term.topology_key, "") for node in layout.nodes])
            for value in np.unique(values[~layout.hopeless(first)]):
                nodes = (values == value) & layout.eligible(first)
                self._domains.append((self._fewest_for(own, nodes), nodes))
                yield

    def _shortage(self) -> str:
        layout = self.layout
        reached = np.asarray(layout.masks[layout.mask_of[layout.arrivals]].any(axis=0))
        while True:  # The nodes that their pods could go to, and so on.
            there = np.unique(layout.mask_of[reached[layout.home] & (layout.home >= 0)])
            if ((wider := reached | layout.masks[there].any(axis=0)) == reached).all():
                break
            reached = wider
        asked, free = layout.usage[:, layout.arrivals].sum(axis=1), layout.free[:, reached]
        for name, lacking in zip(layout.resources, asked - free.sum(axis=1), strict=True):
            if lacking > 0:
                return f"the nodes have too little {name} free in all, and moves free none"
        return ""

    def _try(self, round_: int) -> Attempt:
        layout, repair = self.layout, self._repair
        noise = self._draws.random(len(layout.nodes)) * (0, 1, 2, 4)[round_ % 4]
        taken = np.zeros_like(layout.free)
        repair.shifts_arrivals, repair.noise = round_ % 3 == 2, _NOISE if round_ else 0
        if self._domains:
            promise = [moves + 0.3 * self._failed[nodes].max() for moves, nodes in self._domains]
            noise[~self._domains[int(np.argmin(promise))][1]] += 1e6
        waiting = list(layout.arrivals)
        while waiting:
            refused = []
            for item in waiting:
                if (yield from self._place(item, taken, noise)):
                    taken[:, layout.where[item]] += layout.usage[:, item]
                else:
                    refused.append(item)
            if len(refused) == len(waiting):
                self._failed[taken.any(axis=0)] += 1
                return False
            waiting = refused
        is_used = np.asarray(taken.any(axis=0))
        if self._leaving_for(taken).sum() > repair.most_moves:
            self._failed *= 0.5  # Back to the nodes that could beat the best.
            return False
        self._failed[is_used] += 1
        gangs = self._gangs_in_the_way(is_used, is_eager=round_ % 2 == 1)
        if (yield from repair.evacuate(gangs, ~is_used)):
            return False
        if not (yield from repair.settle(patience=15 + round_ // 8)):
            return False
        yield from repair.bring_home(patience=6)
        return True

    def _place(self, item: int, taken: Floats, noise: Floats) -> Attempt:
        """On the node where the fewest more pods would have to leave."""
        layout, usage = self.layout, self.layout.usage[:, item, None]
        kind = layout.kinds[item].number
        more = self._leaving_for(taken + usage) - self._leaving_for(taken)
        overflow = (np.maximum(usage - layout.free, 0) / layout.scale[:, None]).sum(axis=0)
        is_blocked = ~layout.passing(item)
        blockers = is_blocked.astype(float)
        for (whose, node), count in self._blockers.items():
            if whose == kind and is_blocked[node]:
                blockers[node] = count
        cost = np.maximum(more, blockers) + 0.3 * np.minimum(overflow, 1) + self._importance
        cost += (noise + 0.3 * self._failed) * ~taken.any(axis=0)
        cost[layout.hopeless(item)] = np.inf
        for node in np.argsort(cost, kind="stable")[:_MOST_TRIES].tolist():
            if cost[node] == np.inf:
                break
            if (
                (yield from self._displace(item, node))
                if is_blocked[node]
                else layout.shift(item, node)
            ):
                return True
        return False

    def _displace(self, item: int, node: int) -> Attempt:
        """For a node whose pods keep the item off in some other way than by their size."""
        layout, mark = self.layout, self.layout.mark
        suspects = list(dict.fromkeys(self._rivals(item, node) + layout.on(node)))
        suspects = [each for each in suspects if each not in layout.arrivals]

        def passes_without(items: list[int]) -> bool:
            for each in items:
                layout.force(each, NOWHERE)
            passes = bool(layout.passing(item)[node])
            layout.undo(mark)
            return passes

        key = layout.kinds[item].number, node
        if not passes_without(suspects):
            self._blockers[key] = 1000
            return False
        for each in sorted(suspects, key=lambda each: -self._repair.cost[each]):
            if passes_without(fewer := [other for other in suspects if other != each]):
                suspects = fewer
            yield
        self._blockers[key] = len(suspects)
        # While it stands there, the filters keep the others from where they would be in its way.
        layout.force(item, node)
        elsewhere = np.arange(len(layout.nodes)) != node
        if not (yield from self._repair.evacuate(suspects, elsewhere)) and layout.shift(item, node):
            return True
        layout.undo(mark)
        return False

    def _rivals(self, item: int, node: int) -> list[int]:
        """Those on other nodes of a domain that an anti-affinity may be about."""
        layout, pod = self.layout, self.layout.pods[item]
        labels = layout.nodes[node].labels

        def repels(terms: Sequence[PodTerm], other: Pod, there: int) -> bool:
            return any(
                term.pods.selector is not None
                and term.pods.selector.matches(other.labels)
                and layout.nodes[there].labels.get(term.topology_key)
                == labels.get(term.topology_key)
                for term in terms
            )

        own = pod.shape.pod_terms.anti_affinity
        self.work.spent += len(layout.pods)
        return [
            each
            for each, (other, there) in enumerate(
                zip(layout.pods, layout.where.tolist(), strict=True)
            )
            if there >= 0
            if (own and repels(own, other, there))
            or ((terms := other.shape.pod_terms.anti_affinity) and repels(terms, pod, there))
        ]

    def _gangs_in_the_way(self, is_used: Mask, is_eager: bool) -> list[int]:
        """The repair moves no gang, so those that must go, or by chance may, are chosen here."""
        layout, found = self.layout, []
        for node in (is_used & (layout.free < 0).any(axis=0)).nonzero()[0].tolist():
            own = [each for each in layout.on(node) if layout.home[each] == node]
            members = [each for each in own if each in layout.gangs]
            loose = [each for each in own if each not in layout.gangs]
            free = layout.free[:, node] + layout.usage[:, loose].sum(axis=1)
            self._repair.random.shuffle(members)
            if not is_eager:
                members.sort(key=lambda each: len(layout.gangs[each]))
            for each in members:
                if (free < 0).any() or (is_eager and self._repair.random.random() < 0.5):
                    found.append(each)
                    free += layout.usage[:, each]
        return found
