"""Topology domains, and counts of pods by domain that are kept up to date."""

import numpy as np

from berth.pods.bounded import BoundedCache
from berth.pods.table import NodeTable
from berth.pods.views import Indexes, Integers, Mask, Values

_TALLY_BYTES = 32 * 2**20


class Domains:
    """Nodes grouped by domain. Only pods on `counted` nodes add to their domain."""

    def __init__(self, nodes: NodeTable, ids: Indexes, counted: Mask, keyed: Mask) -> None:
        self.counted = counted
        self.unkeyed: Values = nodes.simplified(~keyed)
        # With a domain for each node, as by hostname, a vector by domain is a vector by node.
        self.per_node = np.bincount(ids[keyed | counted]).max(initial=0) <= 1
        self.of_row: Indexes = np.arange(len(ids)) if self.per_node else ids.copy()
        self.size = int(self.of_row.max(initial=0)) + 1
        self.occupied: Indexes = np.bincount(self.of_row[counted]).nonzero()[0]
        self.nbytes = self.of_row.nbytes + self.occupied.nbytes + 2 * counted.nbytes

    def to_nodes(self, by_domain: Values) -> Values:
        return by_domain if self.per_node else by_domain.take(self.of_row)


def domains_by_label(nodes: NodeTable, key: str) -> Domains:
    def build() -> Domains:
        ids = nodes.label(key).ids
        return Domains(nodes, ids, ids > 0, ids > 0)

    return nodes.memo((domains_by_label, key), build)


class Tally:
    __slots__ = ("by_domain", "total")

    def __init__(self, by_domain: Integers, total: int) -> None:
        self.by_domain = by_domain
        self.total = total


class Counter:
    """How many pods of some sort are on each node."""

    __slots__ = ("rows", "tallies")

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.tallies: dict[Domains, Tally] = {}

    def add(self, row: int, change: int) -> None:
        if count := self.rows.get(row, 0) + change:
            self.rows[row] = count
        else:
            del self.rows[row]
        for domains, tally in self.tallies.items():
            if domains.counted.item(row):
                tally.by_domain[domains.of_row.item(row)] += change
                tally.total += change


class Tallies:
    """Builds a counter's tally on demand, and keeps those in use within a budget."""

    def __init__(self) -> None:
        self._kept: BoundedCache[tuple[Counter, Domains], Tally] = BoundedCache(
            _TALLY_BYTES, self._detach
        )

    def of(self, counter: Counter, domains: Domains) -> Tally:
        tally = self._kept.get((counter, domains))
        if tally is None:
            tally = _count(counter.rows, domains)
            # A tally keeps its domains alive, so it is charged for them too.
            self._kept.put((counter, domains), tally, tally.by_domain.nbytes + domains.nbytes // 4)
            counter.tallies[domains] = tally
        return tally

    def release(self, counter: Counter) -> None:
        for domains in tuple(counter.tallies):
            self._kept.drop((counter, domains))

    def clear(self) -> None:
        self._kept.clear()

    @staticmethod
    def _detach(key: tuple[Counter, Domains], _: Tally) -> None:
        counter, domains = key
        del counter.tallies[domains]


def _count(rows: dict[int, int], domains: Domains) -> Tally:
    if not rows:
        return Tally(np.zeros(domains.size, dtype=np.int64), 0)
    indexes = np.fromiter(rows, np.intp, len(rows))
    counts = np.fromiter(rows.values(), np.int64, len(rows)) * domains.counted[indexes]
    by_domain = np.zeros(domains.size, dtype=np.int64)
    np.add.at(by_domain, domains.of_row[indexes], counts)
    return Tally(by_domain, sum(counts.tolist()))
