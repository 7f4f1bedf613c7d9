"""The NodeResourcesBalancedAllocation plugin, as kube-scheduler's `plugins/noderesources`."""

from collections.abc import Callable

from msgspec import Struct

from berth.api.core.pod import Pod
from berth.api.core.requests import STANDARD, Amounts
from berth.config.scheduler.plugin_args import BalanceArgs
from berth.pods.cache.all_rows import AllRows
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Integers, Nodes, Values
from berth.pods.framework.interface import MAX_SCORE, Depends, Plugin, Sees
from berth.pods.plugins.devices.device_counts import DeviceCounts, WithDevices
from berth.pods.plugins.devices.extended import may_be_served

_HALF = MAX_SCORE // 2
_Balances = Callable[[Amounts, Nodes, int], Values]
_FEW_ROWS = 8  # Up to this many, plain Python beats a pass over all nodes.


class _Present(Struct, gc=False):
    """The nodes' balances, as of a position in the table's journal."""

    balances: Integers
    position: int


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes whose resources would be equally full; from 1.36, more so than before.

    The float operations are upstream's, in upstream's order, since the result is truncated.
    """

    args: BalanceArgs
    points = ("preScore", "score")
    depends = Depends.ROW
    sees = Sees.REQUESTS

    def __init__(self, args: BalanceArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        self._extended = list(filter(may_be_served, args.resources))
        self._counts_devices = bool(self._extended) and self.features.dra_extended_resource
        if self._counts_devices:
            self.sees = Sees.WHOLE_POD  # Each new plan brings the counts up to date.

    def pre_score(self, pod: Pod) -> Amounts | None:
        amounts = dict(pod.shape.requests.plain)
        if amounts.keys().isdisjoint(self.args.resources):
            return None
        if self._counts_devices:
            self.state.tracker(DeviceCounts).update(amounts.keys() & self._extended)
        names = self.args.resources
        return tuple([(n, amounts.get(n, 0)) for n in names if n in STANDARD or n in amounts])

    def score(self, need: Amounts, nodes: Nodes) -> Values:
        if self._extended and self.state.device_resources:
            nodes = WithDevices(nodes, self.state)
        is_pair = len(need) == 2 and nodes.offers(need[0][0]) is nodes.offers(need[1][0]) is True
        balances = _balances_of_two if is_pair else _balances
        after = balances(need, nodes, 1)
        if not self.features.scores_change_in_balance:
            return after
        before = (
            self._present(need, nodes, balances)
            if type(nodes) is AllRows
            else balances(need, nodes, 0)
        )
        return (after - before + 3 * _HALF) >> 1  # Upstream's 50 + (50 + after - before) / 2.

    def _present(self, need: Amounts, all_rows: AllRows, balances: _Balances) -> Integers:
        """Every node's balance without the pod, which is redone only where pods came or went."""
        nodes = self.state.nodes

        def of_all() -> _Present:
            return _Present(balances(need, all_rows, 0), nodes.position)

        kept = nodes.memo((_Present, *[name for name, _ in need]), of_all)
        changed = nodes.changed_since(kept.position)
        if changed is None or len(changed) > _FEW_ROWS:
            kept.balances = of_all().balances
        else:
            for index in changed:
                kept.balances[index] = balances(need, nodes.row(index), 0)
        kept.position = nodes.position
        return kept.balances


def _balances_of_two(need: Amounts, nodes: Nodes, pods: int) -> Values:
    """`_balances` in the usual case. The deviation is half the gap, and halving never rounds."""
    (first, first_amount), (second, second_amount) = need
    gap = nodes.fullness(first, first_amount * pods) - nodes.fullness(second, second_amount * pods)
    return nodes.truncate((2.0 - abs(gap)) * _HALF)


def _balances(need: Amounts, nodes: Nodes, pods: int) -> Values:
    """From 0 to 100, with so many of the pod added."""
    return nodes.truncate((1.0 - _deviation(need, nodes, pods)) * MAX_SCORE)


def _deviation(need: Amounts, nodes: Nodes, pods: int) -> Values:
    """Each node counts only the resources that it has: of two, half their gap; of one, 0."""
    fractions, offered = [], []
    for name, amount in need:
        fractions.append(nodes.fullness(name, amount * pods))
        offered.append(nodes.offers(name))
    count = gap = total = squares = 0
    for fraction, counts in zip(fractions, offered, strict=True):
        gap = gap + fraction * counts * (1 - 2 * count)
        total = total + fraction * counts
        count = count + counts * 1
    divisor = count + (count == 0)
    mean = total / divisor
    for fraction, counts in zip(fractions, offered, strict=True):
        squares = squares + (fraction - mean) * (fraction - mean) * counts
    return (count == 2) * abs(gap / 2) + (count > 2) * nodes.sqrt(squares / divisor)
