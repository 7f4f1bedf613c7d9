"""The NodePorts plugin, as kube-scheduler's `plugins/nodeports`."""

from berth.api.core.pod import Pod
from berth.api.core.shape import ANY_ADDRESS, HostPort, Shape
from berth.pods.cache.pod_delta import DeltaRows, port_column, port_usage
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Indexes, Mask, Nodes, Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import DeltaFilter, Depends, Plugin, Reason, Rejections, Sees

_TAKEN = Reason("node(s) didn't have free ports for the requested pod ports", eviction_helps=True)


class _PortsInUse(Tracker):
    def follows(self, shape: Shape) -> bool:
        return bool(shape.host_ports)

    def assume(self, pod: Pod, row: Row) -> None:
        if pod.shape.host_ports:
            self.state.nodes.charge(row, port_usage(pod.shape.host_ports), 1)

    def forget(self, pod: Pod, row: Row) -> None:
        if pod.shape.host_ports:
            self.state.nodes.charge(row, port_usage(pod.shape.host_ports), -1)


class NodePorts(Plugin):
    """Keeps pods that want the same host port apart."""

    points = ("preFilter", "filter")
    depends = Depends.ROW
    sees = Sees.NODE_RULES
    retry_on = frozenset({ClusterEvent.POD_LEFT})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        state.tracker(_PortsInUse)

    def pre_filter(self, pod: Pod) -> tuple[HostPort, ...] | None:
        return pod.shape.host_ports or None

    def filter(self, need: tuple[HostPort, ...], nodes: Nodes) -> Rejections:
        users = sum(
            nodes.requested[port_column(port, address)]
            for port in need
            for address in (("",) if port.address == ANY_ADDRESS else (ANY_ADDRESS, port.address))
        )
        return [(users > 0, _TAKEN)]

    def delta_filter(self, need: tuple[HostPort, ...], rows: Indexes) -> DeltaFilter:
        view = DeltaRows(self.state.nodes, rows)
        return lambda delta: self.filter(need, view.under(delta))

    def describe(self, need: tuple[HostPort, ...], reason: Reason, rejected: Mask) -> str:
        return "needs host port " + ", ".join(f"{each.port}/{each.protocol}" for each in need)
