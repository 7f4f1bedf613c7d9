"""What any set of kept nodes must offer: the lower bound, and which nodes are least worth keeping.

Each row is a resource, or a count of pods that exclude each other, on the nodes that some pods are
confined to. Any weighted sum of the rows is a knapsack whose optimum is a bound, and the weights
that give the best are found by multiplying up the rows that fall short.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from berth.api.core.selectors import HOSTNAME
from berth.cluster.consolidation.layout import Floats, Layout, Steps
from berth.pods.queries import Indexes, Mask

_MOST_MASKS, _MOST_SIZES, _MOST_APART = 24, 32, 4
_ROUNDS = 200
_SLACK = 1e-9  # For rounding in sums of floats.
_FOR_FEWER_MOVES = 0.06  # So much of a node's worth is given up for the node with the fewest pods.


class Cover:
    """Nodes fall into pools, between which no pod can move."""

    def __init__(self, layout: Layout, prices: Floats) -> None:
        self._layout, self._prices = layout, prices
        self.is_pinned: Mask = np.array(
            [bool(layout.pinned[at]) for at in range(len(prices))], bool
        )
        self.pods_on: Indexes = np.bincount(layout.home + 1, minlength=len(prices) + 1)[1:]
        self.pool_of: Indexes = np.arange(len(prices))
        self.bound = 0.0  # On the price of the nodes that are kept.
        self.fewest_nodes = 0
        self.worth: Floats = np.zeros(len(prices))  # For its price, and against its pool's.
        self._pools: list[tuple[Indexes, Floats]] = []  # Nodes, and their shares of each row.

    def solve(self) -> Steps:
        layout, prices = self._layout, self._prices
        reach = layout.masks.copy()  # A pod may also stay on a node that would not take it again.
        is_home = layout.home >= 0
        reach[layout.mask_of[is_home], layout.home[is_home]] = True
        used = np.unique(layout.mask_of)
        for mask in reach[used]:
            if len(joined := np.unique(self.pool_of[mask])):
                self.pool_of[np.isin(self.pool_of, joined)] = joined[0]
        pool_of_mask = np.where(reach, self.pool_of, -1).max(axis=1, initial=-1)
        idle = np.ones(len(prices), bool)
        for pool in np.unique(pool_of_mask[used]):
            if pool >= 0:
                nodes = (self.pool_of == pool).nonzero()[0]
                idle[nodes] = False
                shares = np.array(list(self._rows(reach, used[pool_of_mask[used] == pool], nodes)))
                yield from self._solve_pool(nodes, shares.reshape(-1, len(nodes)))
        self.bound += prices[idle & self.is_pinned].sum()
        self.fewest_nodes += int(np.count_nonzero(idle & self.is_pinned))

    def removable(self, order: Sequence[int] | Indexes, is_open: Mask, share: float = 1) -> Mask:
        """Takes out nodes in this order, as far as this share of what is spare allows."""
        found, rank = np.zeros_like(is_open), np.full(len(is_open), -1)
        found[order], rank[order] = True, np.arange(len(order))
        for nodes, shares in self._pools:
            spare = (shares[:, is_open[nodes]].sum(axis=1) - 1) * share + _SLACK
            left = np.argsort(rank[nodes])[np.count_nonzero(rank[nodes] < 0) :]
            found[nodes] = False
            while len(left := left[(shares[:, left] <= spare[:, None]).all(axis=0)]):
                fits = (shares[:, left].cumsum(axis=1) <= spare[:, None]).all(axis=0)
                found[nodes[left[fits]]] = True
                spare, left = spare - shares[:, left[fits]].sum(axis=1), left[~fits]
            self._layout.work.spent += 50 + shares.size / 20
        return found

    def _rows(self, reach: Mask, masks: Indexes, nodes: Indexes) -> Iterator[Floats]:
        """What share of a demand each node can meet."""
        layout = self._layout
        # A node that takes no pod offers only what its own pods use.
        is_closed = ~layout.masks[masks].any(axis=0)
        room = (layout.capacity - layout.free * is_closed)[:, nodes]
        sizes = np.bincount(layout.mask_of, minlength=len(reach))[masks]
        commonest = masks[np.argsort(-sizes, kind="stable")[:_MOST_MASKS]]
        own = reach[masks][:, nodes]
        regions = np.unique([*reach[commonest][:, nodes], np.ones(len(nodes), bool)], axis=0)
        for region in regions:
            items = np.isin(layout.mask_of, masks[~(own & ~region).any(axis=1)])
            for usage, offered in zip(layout.usage[:, items], room * region, strict=True):
                if usage.any():
                    yield offered / usage.sum()
                    yield _by_largest(usage, offered)
        yield from self._apart(reach, np.isin(layout.mask_of, masks).nonzero()[0], nodes)

    def _apart(self, reach: Mask, items: Indexes, nodes: Indexes) -> Iterator[Floats]:
        """Pods that keep each other off a node will never be on fewer nodes than they are."""
        layout, homes = self._layout, dict[int, dict[int, int]]()
        for item in items.tolist():
            shape = layout.pods[item].shape
            if (shape.pod_terms.anti_affinity or shape.host_ports) and layout.home[item] >= 0:
                homes.setdefault(layout.kinds[item].number, {})[layout.home.item(item)] = item
        for by_node in sorted(homes.values(), key=len, reverse=True)[:_MOST_APART]:
            item = next(iter(by_node.values()))
            pod, region = layout.pods[item], reach[layout.mask_of[item], nodes]
            repels_itself = pod.shape.host_ports or any(
                term.topology_key == HOSTNAME
                and pod.namespace in term.pods.namespaces
                and term.pods.selector is not None
                and term.pods.selector.matches(pod.labels)
                for term in pod.shape.pod_terms.anti_affinity
            )
            is_named = all(HOSTNAME in layout.nodes[at].labels for at in nodes[region])
            others = list(by_node)[1:]
            if repels_itself and is_named and not layout.passing(item)[others].any():
                yield region / len(by_node)

    def _solve_pool(self, nodes: Indexes, shares: Floats) -> Steps:
        self._pools.append((nodes, shares))
        is_pinned, prices = self.is_pinned[nodes], self._prices[nodes]
        lacking = 1 - shares[:, is_pinned].sum(axis=1)
        rows, loose = lacking > _SLACK, nodes[~is_pinned]
        shares = np.minimum(shares[rows][:, ~is_pinned] / lacking[rows, None], 1)
        self.bound += prices[is_pinned].sum()
        self.fewest_nodes += int(np.count_nonzero(is_pinned))
        if not shares.size:
            return
        prices = self._prices[loose]
        fewest = math.ceil(self._weigh(shares, np.ones(len(loose)))[0] - 1e-6)
        self.fewest_nodes += fewest
        yield
        cheapest = np.sort(prices)[:fewest].sum()
        is_flat = (prices == prices[0]).all()
        self.bound += cheapest if is_flat else max(cheapest, self._weigh(shares, prices)[0])
        yield
        pods = self.pods_on[loose] / np.maximum(prices, _SLACK)
        rank = np.searchsorted(np.sort(pods), pods) / len(pods)
        prices = np.maximum(prices, _SLACK) * (1 - _FOR_FEWER_MOVES * rank)
        worth = self._weigh(shares, prices)[1] @ shares / prices
        self.worth[loose] = worth / max(worth.max(), _SLACK)

    def _weigh(self, shares: Floats, prices: Floats) -> tuple[float, Floats]:
        """The best bound on the price of nodes whose shares add up to 1, and its weights."""
        best, weights = (0.0, np.ones(len(shares))), np.ones(len(shares))
        for round_ in range(-len(shares), _ROUNDS):
            # Each row is first tried alone, since one of them is often all that binds.
            tried = weights / weights.sum() if round_ >= 0 else np.eye(len(shares))[round_]
            value = tried @ shares
            order = np.argsort(-value / np.maximum(prices, _SLACK), kind="stable")
            before = value[order].cumsum() - value[order]
            kept = np.zeros(len(prices))
            kept[order] = np.clip((1 - before) / np.maximum(value[order], 1e-300), 0, 1)
            kept[value <= 0] = 0
            if (price := float(kept @ prices)) > best[0]:
                best = price, tried
            if round_ >= 0:
                short = np.clip(1 - shares @ kept, -1, 1)
                weights = tried * np.exp(short * 8 / math.sqrt(round_ + 1))
        self._layout.work.spent += (_ROUNDS + len(shares)) * (40 + len(prices) / 15)
        return best


def _by_largest(usage: Floats, offered: Floats) -> Floats:
    """A node holds only so many pods of at least some size. This is for the scarcest size."""
    sizes, counts = np.unique(usage[usage > 0], return_counts=True)
    at_least = counts[::-1].cumsum()[::-1]
    tried = np.argsort(-sizes * at_least * (sizes * 8 > offered.max()), kind="stable")[:_MOST_SIZES]
    shares = offered // sizes[tried, None] / at_least[tried, None]
    found: Floats = shares[shares.sum(axis=1).argmin()]
    return found
