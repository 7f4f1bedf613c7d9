"""Counts of matching pods by node and by topology domain, kept up to date as pods come and go."""

import collections
from typing import TypeAlias

import numpy as np

from berth.api.core.constraints import PodMatcher, Value
from berth.api.core.pod import Pod
from berth.api.core.selector_index import Buckets, SelectorIndex, rarest_tags, tags_of
from berth.api.core.selectors import Labels
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import Budget, work_to_match
from berth.pods.cache.listers import Listers
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Counts, Indexes, Mask, Values

_TALLY_BYTES = 32 * 2**20
_FEW_ROWS = 32
_MOST_RECOUNTED = 256


class Domains:
    """Nodes grouped by domain. Only pods on `counted` nodes add to their domain."""

    def __init__(self, nodes: NodeTable, ids: Indexes, counted: Mask, keyed: Mask) -> None:
        self.counted = counted
        self.unkeyed: Values = nodes.simplified(~keyed)
        # With a domain for each node, as by hostname, a vector by domain is a vector by node.
        self.per_node = np.bincount(ids[keyed | counted]).max(initial=0) <= 1
        self.of_row: Indexes = np.arange(len(ids)) if self.per_node else ids.copy()
        self.size = int(self.of_row.max(initial=0)) + 1
        self.distinct = count_distinct(self.of_row[nodes.alive])
        self.occupied: Indexes = np.bincount(self.of_row[counted]).nonzero()[0]
        # Each row's domain, or -1 if it is not counted. A memoryview is quickest for one element.
        self.counted_in = np.where(counted, self.of_row, -1).data
        self.nbytes = 2 * self.of_row.nbytes + self.occupied.nbytes + 2 * counted.nbytes

    def to_nodes(self, by_domain: Values) -> Values:
        return by_domain if self.per_node else by_domain.take(self.of_row)


def count_distinct(domains: Indexes) -> int:
    return int(np.count_nonzero(np.bincount(domains)))


def domains_by_label(nodes: NodeTable, key: str) -> Domains:
    def build() -> Domains:
        ids = nodes.label(key).ids
        return Domains(nodes, ids, ids > 0, ids > 0)

    return nodes.memo((domains_by_label, key), build)


class DomainCounts:
    """A counter's pods by domain."""

    __slots__ = ("_cells", "_counted_in", "by_domain", "total")

    def __init__(self, domains: Domains, rows: dict[int, int]) -> None:
        self.by_domain: Counts = np.zeros(domains.size, dtype=np.int32)
        cells, counted_in = self._cells, self._counted_in = self.by_domain.data, domains.counted_in
        if len(rows) <= _FEW_ROWS:
            total = 0
            for row, count in rows.items():
                if (domain := counted_in[row]) >= 0:
                    cells[domain] += count
                    total += count
            self.total = total
        else:
            indexes = np.fromiter(rows, np.intp, len(rows))
            counts = np.fromiter(rows.values(), np.int32, len(rows)) * domains.counted[indexes]
            np.add.at(self.by_domain, domains.of_row[indexes], counts)
            self.total = int(counts.sum())

    def add(self, row: int, change: int) -> None:
        if (domain := self._counted_in[row]) >= 0:
            self._cells[domain] += change
            self.total += change


class Counter:
    """How many pods of some sort are on each node."""

    __slots__ = ("domain_counts", "recounted", "rows")

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.domain_counts: dict[Domains, DomainCounts] = {}
        self.recounted = 0  # How many rows were added up for counts that were not kept.

    def add(self, row: int, change: int) -> None:
        if count := self.rows.get(row, 0) + change:
            self.rows[row] = count
        else:
            del self.rows[row]
        for counts in self.domain_counts.values():
            counts.add(row, change)


class DomainCountsCache:
    """Builds a counter's DomainCounts on demand, and keeps those in use within a budget."""

    def __init__(self) -> None:
        self._kept: BoundedCache[tuple[Counter, Domains], DomainCounts] = BoundedCache(
            _TALLY_BYTES, self._detach
        )

    def of(self, counter: Counter, domains: Domains) -> DomainCounts:
        """Valid until the counter next changes."""
        if domains.per_node and counter.recounted + len(counter.rows) < _MOST_RECOUNTED:
            # To count a few pods again now and then costs less than to keep a long vector.
            counter.recounted += 1 + len(counter.rows)
            return DomainCounts(domains, counter.rows)
        counts = self._kept.get((counter, domains))
        if counts is None:
            counts = DomainCounts(domains, counter.rows)
            # The counts keep their domains alive, so they are charged a share of them too.
            self._kept.put(
                (counter, domains), counts, counts.by_domain.nbytes + domains.nbytes // 12
            )
            counter.domain_counts[domains] = counts
        return counts

    def occupied(self, counter: Counter, domains: Domains) -> Values:
        """The nodes whose domain has some of the pods. Plain False where none has."""
        if len(counter.rows) > _FEW_ROWS:
            counts = self.of(counter, domains)
            return counts.total > 0 and domains.to_nodes(counts.by_domain > 0)
        marks, counted_in, is_any = bytearray(domains.size), domains.counted_in, False
        for row in counter.rows:
            if (domain := counted_in[row]) >= 0:
                marks[domain] = is_any = True
        return is_any and domains.to_nodes(np.frombuffer(marks, bool))

    def release(self, counter: Counter) -> None:
        for domains in tuple(counter.domain_counts):
            self._kept.drop((counter, domains))

    def clear(self) -> None:
        self._kept.clear()

    @staticmethod
    def _detach(key: tuple[Counter, Domains], _: DomainCounts) -> None:
        counter, domains = key
        del counter.domain_counts[domains]


_COUNTER_BYTES = 16 * 2**20
_BYTES_EACH, _BYTES_A_ROW = 1000, 60


class Query(Value, frozen=True):
    """The pods that match all of `matchers`."""

    matchers: tuple[PodMatcher, ...]
    with_terminating: bool


_PeersKey: TypeAlias = tuple[str, Labels, bool]


class _Peers:
    """Placed pods that no selector can tell apart."""

    __slots__ = ("counters", "labels", "namespace", "rows", "terminating")

    def __init__(self, key: _PeersKey) -> None:
        self.namespace, self.labels, self.terminating = key
        self.rows: dict[int, int] = {}
        self.counters: list[_QueryCounter] = []


class _QueryCounter(Counter):
    """A query's counter, and the peers that feed it."""

    __slots__ = ("members", "query")

    def __init__(self, query: Query) -> None:
        super().__init__()
        self.query = query
        self.members: set[_Peers] = set()


class PodCounts:
    """A counter for each selector in use, built on demand and then kept up to date."""

    def __init__(self, listers: Listers, domain_counts: DomainCountsCache, budget: Budget) -> None:
        self._catalog, self._domain_counts, self._budget = listers, domain_counts, budget
        self._peers: dict[_PeersKey, _Peers] = {}
        self._peers_by_tag: Buckets[_Peers] = Buckets()
        self._index: SelectorIndex[_QueryCounter] = SelectorIndex()
        self._counters: BoundedCache[Query, _QueryCounter] = BoundedCache(
            _COUNTER_BYTES, self._drop_counter
        )

    def counter(self, query: Query) -> Counter:
        return self._counters.get(query) or self._build(query)

    def by_domain(self, query: Query, domains: Domains) -> DomainCounts:
        return self._domain_counts.of(self.counter(query), domains)

    def add(self, pod: Pod, row: int, change: int) -> None:
        """Counts the pod in or out."""
        key = pod.namespace, pod.labels, pod.terminating
        peers = self._peers.get(key) or self._add_peers(key)
        counts = peers.rows
        for counter in peers.counters:
            counter.add(row, change)
        if count := counts.get(row, 0) + change:
            counts[row] = count
        else:
            del counts[row]
        if not counts:
            del self._peers[key]
            self._peers_by_tag.discard(peers, tags_of(pod.namespace, pod.labels))
            for counter in peers.counters:
                counter.members.remove(peers)

    def add_many(self, pod: Pod, rows: list[int]) -> None:
        """Counts a pod like this in on each of the rows."""
        key = pod.namespace, pod.labels, pod.terminating
        peers = self._peers.get(key) or self._add_peers(key)
        added = dict.fromkeys(rows, 1)
        if len(added) < len(rows):
            added = dict(collections.Counter(rows))
        for counter in peers.counters:
            for row, count in added.items():
                counter.add(row, count)
        peers.rows = _sum_into(peers.rows, added) if peers.rows else added

    def forget_counters(self) -> None:
        self._counters.clear()

    def _add_peers(self, key: _PeersKey) -> _Peers:
        peers = self._peers[key] = _Peers(key)
        self._peers_by_tag.insert(peers, tags_of(peers.namespace, peers.labels))
        for counter in self._index.candidates(peers.namespace, peers.labels):
            self._join(counter, peers)
        return peers

    def _build(self, query: Query) -> _QueryCounter:
        counter = _QueryCounter(query)
        rows, budget = counter.rows, self._budget
        budget.check()
        found = self._peers_by_tag.under(rarest_tags(query.matchers[0], self._peers_by_tag))
        work = len(found) * sum(map(_work_to_match, query.matchers))
        budget.spent += len(found) / 20
        budget.afford(work)
        for peers in found:
            if self._join(counter, peers):
                budget.spent += len(peers.rows) / 8
                _sum_into(rows, peers.rows)
        self._index.add(counter, query.matchers[0])
        cost = _BYTES_EACH + _BYTES_A_ROW * (len(rows) + len(counter.members))
        return self._counters.put(query, counter, cost)

    def _join(self, counter: _QueryCounter, peers: _Peers) -> bool:
        if peers.terminating and not counter.query.with_terminating:
            return False
        for matcher in counter.query.matchers:
            if not self._catalog.matches(matcher, peers.namespace, peers.labels):
                return False
        peers.counters.append(counter)
        counter.members.add(peers)
        return True

    def _drop_counter(self, _: Query, counter: _QueryCounter) -> None:
        self._index.remove(counter)
        self._domain_counts.release(counter)
        for peers in counter.members:
            peers.counters.remove(counter)


def _sum_into(totals: dict[int, int], counts: dict[int, int]) -> dict[int, int]:
    if not totals:
        totals |= counts
        return totals
    for row, count in counts.items():
        totals[row] = totals.get(row, 0) + count
    return totals


def _work_to_match(matcher: PodMatcher) -> float:
    selectors = filter(None, (matcher.selector, matcher.namespace_selector))
    return 0.5 + sum(map(work_to_match, selectors))
