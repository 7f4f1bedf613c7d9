"""Counts each node's devices of a class, so that scores can treat them as amounts."""

from collections.abc import Iterable, Iterator

from berth.api.dra.claims import DeviceRequests, Option
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Columns, Nodes, Row, Values
from berth.pods.plugins.devices.demand import ClaimsToAllocate, DeviceMatcher, Selections
from berth.pods.plugins.devices.inventory import Inventory

# With a resource's name, entries of a node's `requested`.
_OFFERED, _ALLOCATED = "devices offered as ", "devices allocated as "


def one_of_each(classes: Iterable[str], inventory: Inventory) -> ClaimsToAllocate:
    options = tuple((Option(name, name, (), 1, False, ()),) for name in classes)
    return ClaimsToAllocate.of([DeviceRequests(options)], inventory.classes)


class ChangedRows:
    """The rows whose devices have changed since they were last given. At first, that is all."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._position = inventory, -1
        self._left: set[int] = set()

    def __iter__(self) -> Iterator[Row]:
        """A row on which the caller runs out of budget comes again the next time."""
        inventory, nodes = self._inventory, self._inventory.state.nodes
        changed = inventory.changed_since(self._position)
        self._position = inventory.position
        if changed is None or not all(isinstance(each, int) for each in changed):
            self._left.update(range(len(nodes.rows)))
        else:
            self._left.update(each for each in changed if isinstance(each, int))
        for index in sorted(self._left):
            if (row := nodes.rows[index]) is not None:
                yield row
            self._left.remove(index)


class DeviceCounts(Tracker):
    """Upstream's `calculateDRAResourceTotals`, kept up to date in the nodes' `requested`."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._inventory, self._selections = state.tracker(Inventory), Selections(state.budget)
        self._followed: dict[str, tuple[ClaimsToAllocate, DeviceMatcher, ChangedRows]] = {}

    def update(self, resources: Iterable[str]) -> None:
        for resource in resources:
            if resource in self.state.device_resources or resource in self._followed:
                self._update(resource)

    def _update(self, resource: str) -> None:
        inventory, nodes = self._inventory, self.state.nodes
        name = self.state.device_resources.get(resource)
        demand = one_of_each([name] if name else [], inventory)
        if resource not in self._followed or self._followed[resource][0] != demand:
            matcher = DeviceMatcher(demand, self._selections)
            self._followed[resource] = demand, matcher, ChangedRows(inventory)
        _, matcher, changed = self._followed[resource]
        for row in changed:
            offered, allocated = (
                self._count(row, matcher) if name and not row.offers(resource) else (0, 0)
            )
            nodes.assign(row, _OFFERED + resource, offered)
            nodes.assign(row, _ALLOCATED + resource, allocated)
            nodes.mark_changed(row.index)

    def _count(self, row: Row, matcher: DeviceMatcher) -> tuple[int, int]:
        """As upstream, a selector that fails on one of the node's devices leaves it with none."""
        inventory, offered, allocated = self._inventory, 0, 0
        for pool in inventory.pools(row):
            self.state.budget.spent += 1 + len(pool.devices) / 5
            for device, match in zip(pool.devices, matcher.matches(pool), strict=True):
                if not isinstance(verdict := match.verdicts[0], bool):
                    return 0, 0
                if verdict:
                    offered += 1
                    allocated += device.id in inventory.taken or device.id in inventory.shares
        return offered, allocated


class WithDevices:
    """A view of nodes in which devices stand for the resources that they serve."""

    def __init__(self, nodes: Nodes, state: ClusterState) -> None:
        self._nodes, self._served = nodes, state.device_resources
        self.allocatable, self.requested = Columns(self._allocatable), Columns(self._requested)
        self.maximum, self.truncate, self.sqrt = nodes.maximum, nodes.truncate, nodes.sqrt

    def offers(self, resource: str) -> Values:
        if resource not in self._served:
            return self._nodes.offers(resource)
        return self.allocatable[resource] > 0

    def lacks(self, resource: str, amount: int, /) -> Values:
        return self.allocatable[resource] - self.requested[resource] < amount

    def left(self, resource: str, column: str, amount: int, /) -> Values:
        return self.maximum(self.allocatable[resource] - self.requested[column] - amount, 0)

    def percent(self, resource: str, part: Values, /) -> Values:
        return part * 100 // self.maximum(self.allocatable[resource], 1)

    def fullness(self, resource: str, amount: int, /) -> Values:
        size = self.maximum(self.allocatable[resource], 1)
        return (size - self.left(resource, resource, amount)) / size

    def _allocatable(self, resource: str) -> Values:
        own = self._nodes.allocatable[resource]
        return own + self._nodes.requested[_OFFERED + resource] if resource in self._served else own

    def _requested(self, resource: str) -> Values:
        nodes = self._nodes
        if resource not in self._served:
            return nodes.requested[resource]
        own = nodes.requested[resource] * (nodes.allocatable[resource] > 0)
        return own + nodes.requested[_ALLOCATED + resource]
