"""Pods that a filter is to count as added to or removed from each node: AddPod and RemovePod.

Each node is judged as if its own pods alone had changed. So nominated pods are counted, and
victims tried, on all nodes at once.
"""

from collections.abc import Sequence

from berth.api.core.constraints import PodMatcher, Value
from berth.api.core.pod import Pod
from berth.api.core.requests import Amounts
from berth.api.core.shape import HostPort
from berth.pods.cache.listers import Listers
from berth.pods.cache.views import Columns, Indexes, ManyNodes, SomeRows, Values


class Weight(Value, frozen=True):
    """What a pod adds to some total of its node. It reads shape, usage, namespace and labels."""

    def of(self, pod: Pod, listers: Listers) -> int:
        raise NotImplementedError


class DeltaAmount(Weight, frozen=True):
    """A pod's part in a column of `requested`."""

    column: str

    def of(self, pod: Pod, listers: Listers) -> int:
        ports = pod.shape.host_ports
        amounts = pod.usage + port_usage(ports) if ports else pod.usage
        return sum(amount for name, amount in amounts if name == self.column)


class Matching(Weight, frozen=True):
    """1 for a pod that all of `matchers` match."""

    matchers: tuple[PodMatcher, ...]

    def of(self, pod: Pod, listers: Listers) -> int:
        return all(listers.matches(each, pod.namespace, pod.labels) for each in self.matchers)


def port_column(port: HostPort, address: str = "") -> str:
    """Counts the port's users at one address, or with none at all addresses."""
    return f"port {address}:{port.port} {port.protocol}"


def port_usage(ports: tuple[HostPort, ...]) -> Amounts:
    return tuple((port_column(port, at), 1) for port in ports for at in ("", port.address))


class PodDelta:
    """Pods to count as added to or removed from some nodes.

    Arrays have an element for each of the rows in question. This base changes nothing.
    """

    def added(self, weight: Weight) -> Values:
        return 0

    def removed(self, weight: Weight) -> Values:
        return 0

    def moved(self, position: int) -> tuple[Sequence[Pod], Sequence[Pod]]:
        """The pods added to one of the rows, and those taken off it."""
        return (), ()

    def net(self, weight: Weight) -> Values:
        return self.added(weight) - self.removed(weight)


class DeltaRows(SomeRows):
    """A view for rules that read only `allocatable` and `requested`, which it gathers once."""

    def __init__(self, whole: ManyNodes, rows: Indexes) -> None:
        super().__init__(whole, rows)
        self.allocatable = Columns(self.allocatable.__getitem__)
        self._unchanged = Columns(self.requested.__getitem__)

    def under(self, delta: PodDelta) -> "DeltaRows":
        """The same view, with the delta counted in place of any earlier one."""
        unchanged = self._unchanged
        self.requested = Columns(lambda name: unchanged[name] + delta.net(DeltaAmount(name)))
        return self
