"""Pending pods that have a claim on a node, and what they would add to it."""

from collections import Counter
from collections.abc import Container, Iterable

import numpy as np

from berth.api.core.pod import Pod
from berth.pods.cache.listers import Listers
from berth.pods.cache.pod_delta import Weight
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Integers

_JOURNAL_LENGTH = 4096


class _Totals:
    def __init__(self, size: int) -> None:
        self.values: Integers = np.zeros(size, dtype=np.int64)
        self.nbytes = self.values.nbytes
        self.position = -1


class PodNominator:
    """Upstream's PodNominator. `nominated_node` here is berth's, and may be ahead of the watch."""

    def __init__(self, nodes: NodeTable, listers: Listers, placed: Container[str]) -> None:
        self._nodes, self._catalog, self._placed = nodes, listers, placed
        self.pods: dict[str, Pod] = {}
        self.by_node: dict[str, dict[str, Pod]] = {}
        self.repelling_keys: Counter[str] = Counter()  # Of their required anti-affinity.
        self._journal: list[str] = []
        self._journal_start = 0

    def add(self, pod: Pod) -> None:
        self.pods[pod.uid] = self.by_node.setdefault(pod.nominated_node, {})[pod.uid] = pod
        self.repelling_keys.update(term.topology_key for term in pod.shape.pod_terms.anti_affinity)
        self.touch(pod.uid)

    def discard(self, uid: str) -> Pod | None:
        self.touch(uid)
        if (pod := self.pods.pop(uid, None)) is not None:
            del self.by_node[pod.nominated_node][uid]
            if not self.by_node[pod.nominated_node]:
                del self.by_node[pod.nominated_node]
            if terms := pod.shape.pod_terms.anti_affinity:
                self.repelling_keys -= Counter(term.topology_key for term in terms)
        return pod

    def touch(self, uid: str) -> None:
        """The pod's node must be summed again."""
        if (pod := self.pods.get(uid)) is not None:
            if len(self._journal) >= _JOURNAL_LENGTH:
                self._journal_start += len(self._journal)
                self._journal.clear()
            self._journal.append(pod.nominated_node)

    @property
    def position(self) -> int:
        """A mark for `changed_since`."""
        return self._journal_start + len(self._journal)

    def changed_since(self, position: int) -> list[int] | None:
        """The rows whose nominated pods have changed since the mark, if that is still known."""
        if (start := position - self._journal_start) < 0:
            return None
        return self._rows_of(self._journal[start:])

    def _rows_of(self, names: Iterable[str]) -> list[int]:
        return [row.index for name in names if (row := self._nodes.by_name.get(name))]

    def node_of(self, uid: str) -> str:
        return self.pods[uid].nominated_node if uid in self.pods else ""

    def ahead_of(self, pod: Pod, node: str) -> list[Pod]:
        """The others whose claim on the node the pod must respect."""
        return [each for each in self._at_least(pod.shape.priority, node) if each.uid != pod.uid]

    def weigh_ahead_of(self, pod: Pod, weight: Weight) -> Integers:
        """`ahead_of`, summed for every row. The result must not be changed."""
        nodes, priority = self._nodes, pod.shape.priority
        key = PodNominator, priority, weight, self._catalog.namespaces_version
        totals = nodes.memo(key, lambda: _Totals(len(nodes.rows)))
        if (rows := self.changed_since(totals.position)) is None:
            totals.values[:], rows = 0, self._rows_of(self.by_node)
        for index in rows:
            pods = self._at_least(priority, nodes.row(index).node.name)
            totals.values[index] = self._sum(pods, weight)
        totals.position = self.position
        if (own := nodes.by_name.get(self.node_of(pod.uid))) is None:
            return totals.values
        values = totals.values.copy()
        values[own.index] = self._sum(self.ahead_of(pod, own.node.name), weight)
        return values

    def _at_least(self, priority: int, node: str) -> list[Pod]:
        pods = self.by_node.get(node, {}).values()
        # One that a trial has placed is counted there instead.
        return [p for p in pods if p.shape.priority >= priority and p.uid not in self._placed]

    def _sum(self, pods: list[Pod], weight: Weight) -> int:
        return min(sum(weight.of(each, self._catalog) for each in pods), 2**60)
