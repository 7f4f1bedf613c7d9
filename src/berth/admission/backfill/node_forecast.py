"""When some nodes will have room for a Workload's pods, by counting what each has free."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from berth.api.core.pod import Pod
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Batch, Hints, NoRoom, Placement, bulk
from berth.pods.gang.placer import Ceiling

Free = dict[str, int]  # By resource.


class _Kind(NamedTuple):
    """Pods of one size that may go to the same nodes."""

    needs: list[tuple[str, int]]
    nodes: set[str]
    batches: list[Batch]
    size: int

    def copies(self, free: Free) -> int:
        return max(0, min([free[name] // amount for name, amount in self.needs], default=self.size))


class NodeForecast:
    """What the likeliest nodes will have free as their pods end.

    The counts are exact for pods that are limited only by size, labels and taints. `confirm` runs
    a trial for the others.
    """

    def __init__(
        self,
        pods: PodEngine,
        batches: list[Batch],
        likely: Iterable[str],
        preferred: Collection[str],
        end_of: Callable[[Pod], float],
        lifted: Callable[[], list[str]],
    ) -> None:
        """It looks at the emptiest nodes and the `likely` ones, and keeps to `preferred` ones.

        `lifted` gives the uids of the holds that no trial counts.
        """
        self._pods, self._batches, self._lifted = pods, batches, lifted
        by_ceiling: dict[Ceiling, list[Batch]] = {}
        for each in sorted(batches, key=lambda each: bulk(each.pod), reverse=True):
            by_ceiling.setdefault(pods.placer.ceiling(each.pod), []).append(each)
        names = self._nodes_to_watch(by_ceiling, likely, preferred)
        rows = pods.nodes.indexes(names)
        self._kinds = [
            _Kind(
                [(name, n) for name, n, _, is_served in ceiling.needs if n and not is_served],
                {name for name, may in zip(names, ceiling.when_empty[rows], strict=True) if may},
                alike,
                sum(each.size for each in alike),
            )
            for ceiling, alike in by_ceiling.items()
        ]
        resources = {name for kind in self._kinds for name, _ in kind.needs}
        self._free: dict[str, Free] = {}
        self._staying: list[tuple[float, str, Pod]] = []  # The next to end is last.
        self.work = 0
        for name in names:
            node, requested, placed = pods.nodes.info(name)
            self._free[name] = {
                each: node.allocatable.get(each, 0) - requested.get(each, 0) for each in resources
            }
            self.work += 1 + len(placed)
            for pod in placed:
                if (end := end_of(pod)) < math.inf:
                    self._staying.append((end, pod.uid, pod))
        self._staying.sort(reverse=True)
        self._copies = [
            sum([kind.copies(self._free[name]) for name in kind.nodes]) for kind in self._kinds
        ]
        self.gone: list[tuple[float, Pod]] = []
        self.chosen: list[Counter[str]] = []  # For each kind, how many pods go to each node.
        self.nodes: set[str] = set()  # All of those.

    def _nodes_to_watch(
        self, ceilings: Iterable[Ceiling], likely: Iterable[str], preferred: Collection[str]
    ) -> list[str]:
        """In order of preference, and only so many that this stays cheap."""
        nodes, most = self._pods.nodes, 64 + 4 * sum(each.size for each in self._batches)
        names, is_cut = dict.fromkeys(sorted(preferred)), False
        for ceiling in ceilings:
            rows = ceiling.when_empty.nonzero()[0]
            emptiness = ceiling.free_shares[rows] / ceiling.when_empty[rows]
            order = rows[np.argsort(-emptiness, kind="stable")][:most].tolist()
            names |= dict.fromkeys(nodes.at(row).name for row in order)
            is_cut |= len(rows) > most
        if is_cut:
            most += len(names)
            for name in likely:
                names[name] = None
                if len(names) >= most:
                    break
        return [name for name in names if name in nodes]

    def first_fit(self, earliest: float) -> float:
        """Moves on to the first time from `earliest` at which the pods fit. Infinite for never."""
        time, misses = earliest, 0
        while True:
            self.advance(time)
            if all(n >= kind.size for n, kind in zip(self._copies, self._kinds, strict=True)):
                if self._choose():
                    return time
                misses += 1
            if not self._staying:
                return math.inf
            time = self._end_of_next(1 + misses // 4)

    def advance(self, time: float) -> None:
        while self._staying and self._staying[-1][0] <= time:
            end, _, pod = self._staying.pop()
            self.gone.append((end, pod))
            self._add(pod, 1)

    def confirm(self, time: float) -> tuple[float, Placement | None]:
        """Tries the pods as at `time`, and then ever later, until every filter lets them in."""
        step = 1
        while isinstance(found := self._trial(), NoRoom):
            if not self._staying:
                return math.inf, None
            time, step = self._end_of_next(step), step * 2
            self.advance(time)
        self._keep_to(found)
        return time, found

    def leaves_room(self, placement: Placement, needs_trial: bool) -> bool:
        """Whether the pods still fit if these others stay."""
        holds = [hold for _, hold in placement.holds]
        if not needs_trial and self.nodes.isdisjoint(each.node_name for each in holds):
            return True
        before = self.chosen, self.nodes
        for each in holds:
            self._add(each, -1)
        fits = self._choose() and not (needs_trial and isinstance(self._trial(holds), NoRoom))
        for each in holds:
            self._add(each, 1)
        self.chosen, self.nodes = before
        return fits

    def take(self, placement: Placement) -> None:
        """These pods are placed, and will stay."""
        for _, hold in placement.holds:
            self._add(hold, -1)
        if not self.nodes.isdisjoint(hold.node_name for _, hold in placement.holds):
            self._choose()

    def placement(self) -> Placement | None:
        found = self._trial()
        return found if isinstance(found, Placement) else None

    def _end_of_next(self, count: int) -> float:
        return self._staying[-min(count, len(self._staying))][0]

    def _add(self, pod: Pod, sign: int) -> None:
        if (free := self._free.get(pod.node_name)) is None:
            return
        before = free.copy()
        for name, amount in pod.usage:
            if name in free:
                free[name] += sign * amount
        for index, kind in enumerate(self._kinds):
            if pod.node_name in kind.nodes:
                self._copies[index] += kind.copies(free) - kind.copies(before)

    def _choose(self) -> bool:
        """The largest pods first, each on the first node with room."""
        left, chosen = dict(self._free), []
        for kind in self._kinds:
            counts, wanted = Counter[str](), kind.size
            for node, free in left.items():
                if node in kind.nodes and (count := min(wanted, kind.copies(free))):
                    left[node] = free | {name: free[name] - count * n for name, n in kind.needs}
                    counts[node] = count
                    if not (wanted := wanted - count):
                        break
            if wanted:
                return False
            chosen.append(counts)
        self.chosen, self.nodes = chosen, {node for each in chosen for node in each}
        return True

    def _keep_to(self, placement: Placement) -> None:
        by_tag: dict[object, Counter[str]] = {}
        for tag, hold in placement.holds:
            by_tag.setdefault(tag, Counter())[hold.node_name] += 1
        self.chosen = [by_tag.get(kind.batches[0].tag, Counter()) for kind in self._kinds]
        self.nodes = {hold.node_name for _, hold in placement.holds}

    def _hints(self) -> Hints:
        hints: dict[object, list[str]] = {}
        for kind, counts in zip(self._kinds, self.chosen, strict=False):
            nodes = list(counts.elements())
            for batch in kind.batches:
                hints.setdefault(batch.tag, []).extend(nodes[: batch.size])
                del nodes[: batch.size]
        return hints

    def _trial(self, others: Iterable[Pod] = ()) -> Placement | NoRoom:
        with self._pods.trial() as trial:
            trial.remove(*[pod.uid for _, pod in self.gone], *self._lifted())
            for each in others:
                trial.add(each)
            return self._pods.placer.place(self._batches, self._hints(), packs=True)
