"""What CSI drivers publish: their limits on each node, their free space, their attachments."""

from msgspec import field

from berth.api.codec.kind import Auxiliary, Kind
from berth.api.codec.quantity import Quantity, parse_quantities, to_amount
from berth.api.codec.wire import Json, Wire, decode
from berth.api.core.selectors import LabelSelector, parse_selector
from berth.api.errors import FieldError
from berth.api.storage.volumes import Reach, Stored

_MIGRATED = "storage.alpha.kubernetes.io/migrated-plugins"


class CsiDriver(Auxiliary, frozen=True):
    """A CSIDriver: whether it publishes its free space, and whether pods wait for it."""

    name: str
    reports_capacity: bool
    must_be_installed: bool = False


class CsiNode(Auxiliary, frozen=True):
    """A CSINode: how many volumes each driver can attach to the node."""

    name: str
    limits: dict[str, int]  # By driver.
    migrated: frozenset[str]  # In-tree plugins.
    drivers: frozenset[str] = frozenset()
    # By driver, the labels that say how far a volume reaches which is made for this node.
    topology_keys: dict[str, tuple[str, ...]] = {}


class StorageCapacity(Auxiliary, frozen=True):
    """A CSIStorageCapacity: the free space of a class that some nodes reach."""

    name: str
    storage_class: str
    reach: Reach
    size: int  # Of the largest volume that can be made, or -1 if it does not say.
    total: int = 0


class Attachment(Auxiliary, frozen=True):
    """A VolumeAttachment."""

    name: str
    driver: str
    node: str
    volume: str


class _DriverSpec(Wire):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class _WireDriver(Stored):
    spec: _DriverSpec = field(default_factory=_DriverSpec)


class _Allocatable(Wire):
    count: int | None = None


class _NodeDriver(Wire):
    name: str = ""
    allocatable: _Allocatable = field(default_factory=_Allocatable)
    topology_keys: tuple[str, ...] = ()


class _NodeSpec(Wire):
    drivers: tuple[_NodeDriver, ...] = ()


class _WireNode(Stored):
    spec: _NodeSpec = field(default_factory=_NodeSpec)


class _WireCapacity(Stored):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class _Source(Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: _Source = field(default_factory=_Source)


class _WireAttachment(Stored):
    spec: _AttachmentSpec = field(default_factory=_AttachmentSpec)


def _parse_driver(data: Json) -> CsiDriver:
    wire = decode(data, _WireDriver)
    spec = wire.spec
    return CsiDriver(
        wire.metadata.name, spec.storage_capacity, spec.prevent_pod_scheduling_if_missing
    )


def _parse_node(data: Json) -> CsiNode:
    wire, limits = decode(data, _WireNode), {}
    for index, driver in enumerate(wire.spec.drivers):
        if (count := driver.allocatable.count) is not None:
            if not 0 <= count < 2**31:
                at = f"spec.drivers[{index}].allocatable.count"
                raise FieldError(at, f"{count} is not a number of volumes")
            limits[driver.name] = count
    migrated = wire.metadata.annotations.get(_MIGRATED, "").split(",")
    drivers = frozenset(each.name for each in wire.spec.drivers)
    keys = {each.name: each.topology_keys for each in wire.spec.drivers if each.topology_keys}
    return CsiNode(wire.metadata.name, limits, frozenset(filter(None, migrated)), drivers, keys)


def _parse_capacity(data: Json) -> StorageCapacity:
    wire = decode(data, _WireCapacity)
    selector = parse_selector(wire.node_topology, "nodeTopology")
    size = total = -1 if wire.capacity is None else _size(wire.capacity, "capacity")
    if wire.maximum_volume_size is not None:
        size = _size(wire.maximum_volume_size, "maximumVolumeSize")
    name = f"{wire.metadata.scope}/{wire.metadata.name}"
    return StorageCapacity(
        name, wire.storage_class_name, () if selector is None else (selector,), size, max(total, 0)
    )


def _size(quantity: Quantity, at: str) -> int:
    try:
        return to_amount(at, parse_quantities({at: quantity}, "")[at])
    except FieldError as error:
        raise FieldError(at, error.message, error.hint) from None


def _parse_attachment(data: Json) -> Attachment:
    wire = decode(data, _WireAttachment)
    spec, volume = wire.spec, wire.spec.source.persistent_volume_name
    return Attachment(wire.metadata.name, spec.attacher, spec.node_name, volume)


_VERSION = "storage.k8s.io/v1"
CSI_DRIVER = Kind(_VERSION, "CSIDriver", _parse_driver, namespaced=False)
CSI_NODE = Kind(_VERSION, "CSINode", _parse_node, namespaced=False, annotations=(_MIGRATED,))
CAPACITY = Kind(_VERSION, "CSIStorageCapacity", _parse_capacity)
ATTACHMENT = Kind(_VERSION, "VolumeAttachment", _parse_attachment, namespaced=False)
