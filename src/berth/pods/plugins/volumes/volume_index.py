"""The nodes that can reach a volume, and each class's free volumes and capacity by node."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from berth.api.core.claim_spec import AccessMode, StorageRequest
from berth.api.core.constraints import NodeChoice
from berth.api.core.selectors import Selector
from berth.api.storage.csi import StorageCapacity
from berth.api.storage.volumes import EVERYWHERE, PersistentVolume, Reach
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import work_to_match
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Indexes, Integers, Mask, Values
from berth.pods.plugins.node_affinity import chosen

_MOST_REACHES = 50_000


def within(nodes: NodeTable, reach: Reach) -> Values:
    if reach == EVERYWHERE:
        return np.True_
    mask: Values = np.False_
    for selector in reach:
        mask = mask | chosen(nodes, NodeChoice(selector))
    return mask


def describe_reach(reach: Reach) -> str:
    return " or ".join(map(str, reach)) or "nothing"


class LabelIndex:
    """Finds what a selector matches by looking only at what has a value that it names."""

    def __init__(self, labels: Mapping[int, Mapping[str, str]]) -> None:
        self._labels = labels
        self._by_key: dict[str, dict[str, list[int]]] = {}

    def select(self, selector: Selector) -> list[int]:
        named = [
            [self._having(rule.key).get(value, []) for value in rule.values]
            for rule in selector.requirements
            if rule.operator == "In"
        ]
        labels = self._labels
        likely = chain(*min(named, key=lambda lists: sum(map(len, lists)))) if named else labels
        return [each for each in likely if selector.matches(labels[each])]

    def _having(self, key: str) -> dict[str, list[int]]:
        if key not in self._by_key:
            by_value = self._by_key[key] = {}
            for number, labels in self._labels.items():
                if key in labels:
                    by_value.setdefault(labels[key], []).append(number)
        return self._by_key[key]


class _NodeRows:
    """The rows within each reach, for as long as no node changes."""

    def __init__(self, nodes: NodeTable) -> None:
        self._index = LabelIndex({row.index: row.node.labels for row in nodes})
        self._known: dict[Reach, list[int]] = {}

    def of(self, reaches: Sequence[Reach]) -> list[list[int]]:
        known = self._known
        if len(known) > _MOST_REACHES:
            known.clear()
        for reach in reaches:
            if reach not in known:
                known[reach] = [row for each in reach for row in self._index.select(each)]
        return [known[reach] for reach in reaches]


class ReachIndex:
    """Distinct reaches, numbered in the order given."""

    def __init__(self, reaches: Sequence[Reach]) -> None:
        self.reaches = reaches
        self._rows: _NodeRows | None = None
        self._pairs: tuple[Indexes, Indexes]

    def pairs(self, nodes: NodeTable) -> tuple[Indexes, Indexes]:
        """A site and a row, for each row that a site reaches."""
        rows = nodes.memo(_NodeRows, lambda: _NodeRows(nodes))
        if rows is not self._rows:
            reached, self._rows = rows.of(self.reaches), rows
            counts = np.fromiter(map(len, reached), np.intp, len(reached))
            sites = np.repeat(np.arange(len(reached)), counts)
            self._pairs = sites, np.fromiter(chain.from_iterable(reached), np.intp, len(sites))
        return self._pairs


H = TypeVar("H", bound=Hashable)


class VolumeIndex:
    """Volumes in order of preference. Each is known by its rank, and `none` is past the last."""

    def __init__(self, volumes: Sequence[PersistentVolume]) -> None:
        self.volumes, self.none = volumes, len(volumes)
        self.ranks = {volume.name: rank for rank, volume in enumerate(volumes)}
        self.free = np.ones(len(volumes), dtype=bool)
        self._sizes = np.array([volume.size for volume in volumes], dtype=np.int64)
        self._labels = LabelIndex({rank: volume.labels for rank, volume in enumerate(volumes)})
        self._suiting: BoundedCache[StorageRequest, Mask] = BoundedCache(64)

        self._accesses: dict[AccessMode, int] = {}
        self._access_ids = _numbered([volume.access for volume in volumes], self._accesses)
        reaches: dict[Reach, int] = {}
        site_ids = _numbered([volume.reach for volume in volumes], reaches)
        self._sites = ReachIndex(list(reaches))
        # The ranks grouped by site, and where each site's run of them starts and ends.
        self._by_site = np.argsort(site_ids, kind="stable")
        self._bounds = np.searchsorted(site_ids[self._by_site], np.arange(len(reaches) + 1))

    def candidates(self, demand: StorageRequest) -> Mask:
        suits = self._suiting.get(demand)
        if suits is None:
            suits = self._suiting.put(demand, self._suits(demand))
        return suits & self.free

    def best(self, demand: StorageRequest, nodes: NodeTable, taken: Sequence[Indexes]) -> Indexes:
        """For each row, the best rank that none of `taken` holds for that row."""
        sites, rows = self._sites.pairs(nodes)
        nodes.budget.check()
        nodes.budget.spent += len(taken) * (5 + len(rows) / 50)
        if demand.selector.requirements and self._suiting.get(demand) is None:
            nodes.budget.afford(len(self.volumes) * work_to_match(demand.selector))
        is_candidate = self.candidates(demand).take(self._by_site)
        # The candidates grouped by site, and for each pair the run of them that it can offer.
        ranks = np.append(self._by_site.compress(is_candidate), self.none)
        bounds = np.append(0, is_candidate.cumsum()).take(self._bounds)
        first, end = bounds.take(sites), bounds[1:].take(sites)
        held = [each.take(rows) for each in taken]
        for each in np.sort(held, axis=0):  # A site's ranks rise, so one pass steps over them all.
            first += ranks.take(first, mode="clip") == each
        offered = np.where(first < end, ranks.take(first, mode="clip"), self.none)
        best = np.full(len(nodes.rows), self.none)
        np.minimum.at(best, rows, offered)
        return best

    def sizes_of(self, ranks: Indexes) -> Integers:
        """Any size stands for `none`."""
        return self._sizes.take(ranks, mode="clip")

    def _suits(self, demand: StorageRequest) -> Mask:
        serving = np.array([each.serves(demand.access) for each in self._accesses], dtype=bool)
        suits: Mask = serving.take(self._access_ids) & (self._sizes >= demand.size)
        if demand.selector.requirements:
            selected = np.zeros_like(suits)
            selected[self._labels.select(demand.selector)] = True
            suits &= selected
        return suits


def _numbered(values: Sequence[H], numbers: dict[H, int]) -> Indexes:
    return np.array([numbers.setdefault(each, len(numbers)) for each in values], dtype=np.intp)


class Capacities:
    """A class's CSIStorageCapacity objects, indexed.

    Sizes change with every volume that is made, so a new size costs no rebuilding.
    """

    def __init__(self) -> None:
        self.by_reach: dict[Reach, dict[str, tuple[int, int]]] = {}  # Each one's size and total.
        self._sites: ReachIndex | None = None
        self._numbers: dict[Reach, int] = {}
        self._sizes: Integers = np.zeros((0, 2), dtype=np.int64)  # The largest of each site.

    def set(self, capacity: StorageCapacity, exists: bool) -> None:
        reach = capacity.reach
        sizes = self.by_reach.setdefault(reach, {})
        sizes[capacity.name] = capacity.size, capacity.total
        if not exists:
            del sizes[capacity.name]
        if not sizes:
            del self.by_reach[reach]
        if reach in self._numbers:
            self._sizes[self._numbers[reach]] = max(sizes.values(), default=(-1, 0))
        else:
            self._sites = None

    def largest(self, nodes: NodeTable) -> Integers:
        """-1 where there is no capacity at all."""
        sites = self._index()
        return _highest_in_reach(sites, self._sizes[:, 0], nodes)

    def total(self, size: int, nodes: NodeTable) -> Integers:
        """The `capacity` of one that can make such a volume. Upstream takes any of them."""
        sites = self._index()
        sizes, totals = self._sizes.T
        return _highest_in_reach(sites, np.where(sizes >= size, totals, -1), nodes)

    def names_at(self, row: int, nodes: NodeTable) -> list[str]:
        """Of those that a node reaches."""
        index = self._index()
        sites, rows = index.pairs(nodes)
        reaches = (index.reaches[site] for site in sites[rows == row])
        return [name for reach in reaches for name in self.by_reach.get(reach, ())]

    def _index(self) -> ReachIndex:
        if self._sites is None:
            self._sites = ReachIndex(list(self.by_reach))
            self._numbers = {reach: number for number, reach in enumerate(self.by_reach)}
            sizes = [max(each.values()) for each in self.by_reach.values()]
            self._sizes = np.array(sizes, dtype=np.int64).reshape(-1, 2)
        return self._sites


def _highest_in_reach(index: ReachIndex, by_site: Integers, nodes: NodeTable) -> Integers:
    sites, rows = index.pairs(nodes)
    highest = np.full(len(nodes.rows), -1, dtype=np.int64)
    np.maximum.at(highest, rows, by_site.take(sites))
    return highest
