"""A node, reduced to what scheduling reads, and the load annotations that Crane puts on it."""

import re
from datetime import datetime, tzinfo
from typing import Any

from msgspec import Struct, field

from berth.api.caches import memoized
from berth.api.codec.quantity import Quantity, parse_quantities, to_amount
from berth.api.codec.wire import Json, Metadata, Wire, decode
from berth.api.core.keep_off import ON_NODES
from berth.api.core.pod import shared_text
from berth.api.core.taints import EFFECTS, Taint
from berth.api.errors import require_one_of

HOT_VALUE = "node_hot_value"
DEFAULT_METRICS = tuple(
    f"{resource}_usage_{span}"
    for resource in ("cpu", "mem")
    for span in ("avg_5m", "max_avg_1h", "max_avg_1d")
)

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# The Z is a mere letter, and does not mean UTC.
_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z", re.ASCII)


class _Image(Wire):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeStatus(Wire):
    allocatable: dict[str, Quantity] | None = None
    capacity: dict[str, Quantity] = {}
    images: tuple[_Image, ...] = ()
    conditions: tuple[_Condition, ...] = ()
    declared_features: tuple[str, ...] = ()


class _Metadata(Metadata):
    annotations: dict[str, Any] = {}


class _WireNode(Wire):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


class Totals(dict[str, int]):
    """Amounts by resource. One that is not listed is 0."""

    __slots__ = ()

    def __missing__(self, resource: str) -> int:
        return 0


class Load(Struct, frozen=True, gc=False):
    """What only the Dynamic plugin reads. It changes all the time, so the engine takes it apart."""

    annotations: dict[str, str]  # Those whose key could be a metric's name.
    capacity: Totals


class Node(Struct, frozen=True, gc=False):
    """A node's labels, taints, images and allocatable resources."""

    name: str
    labels: dict[str, str]
    allocatable: Totals
    taints: tuple[Taint, ...]
    unschedulable: bool
    image_sizes: dict[str, int]
    ready: bool = True  # Only admission reads it.
    load: Load | None = None
    declared_features: frozenset[str] = frozenset()
    keep_off: str = ""  # An annotation that tells autoscalers to leave it alone.


def parse_node(data: Json) -> Node:
    wire = decode(data, _WireNode)
    for index, taint in enumerate(wire.spec.taints):
        require_one_of(taint.effect, EFFECTS, f"spec.taints[{index}].effect")
    status, notes = wire.status, wire.metadata.annotations
    if status.allocatable is None:  # The API server then copies the capacity.
        allocatable = _totals(tuple(status.capacity.items()), "status.capacity")
    else:
        allocatable = _totals(tuple(status.allocatable.items()), "status.allocatable")
    return Node(
        name=shared_text(wire.metadata.name),
        labels={shared_text(key): shared_text(text) for key, text in wire.metadata.labels.items()},
        allocatable=allocatable,
        taints=wire.spec.taints,
        unschedulable=wire.spec.unschedulable,
        image_sizes={
            shared_text(name): image.size_bytes for image in status.images for name in image.names
        },
        ready=all(each.status == "True" for each in status.conditions if each.type == "Ready"),
        load=_load(wire, allocatable) if notes else None,
        declared_features=_shared_set(status.declared_features),
        keep_off=next((key for key in ON_NODES if notes.get(key) == "true"), "") if notes else "",
    )


@memoized(256)
def _shared_set(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(names)


def _load(wire: _WireNode, allocatable: Totals) -> Load | None:
    written = wire.metadata.annotations
    if not (annotations := {key: str(written[key]) for key in written if key.isidentifier()}):
        return None
    capacity = _totals(tuple(wire.status.capacity.items()), "status.capacity")
    return Load(annotations, capacity or allocatable)


@memoized(1024)
def _totals(quantities: tuple[tuple[str, Quantity], ...], at: str) -> Totals:
    parsed = parse_quantities(dict(quantities), at)
    return Totals({name: to_amount(name, nanos) for name, nanos in parsed.items()})


def format_stamp(time: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(time, zone).strftime("%Y-%m-%dT%H:%M:%SZ")


def looks_like_load(key: str, text: str) -> bool:
    """Whether an annotation is a sample of some policy's metric."""
    number, _, stamp = text.partition(",")
    return bool(key.isidentifier() and _NUMBER.fullmatch(number) and _STAMP.fullmatch(stamp))


@memoized(4096)
def parse_stamp(stamp: str, zone: tzinfo) -> float | None:
    """The time of a load annotation, unless it is garbled."""
    if not _STAMP.fullmatch(stamp):
        return None
    try:
        return datetime.fromisoformat(stamp[:-1]).replace(tzinfo=zone).timestamp()
    except (ValueError, OverflowError):
        return None
