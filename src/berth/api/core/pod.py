"""A pod, reduced to what scheduling reads."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from berth.api.caches import memoized, memoized_for_each_pod
from berth.api.codec.quantity import Quantity
from berth.api.codec.wire import Condition, Json, Metadata, Owner, Timestamp, Wire, decode
from berth.api.core.membership import Membership, membership_of
from berth.api.core.pod_fields import decode_known, unknown_placement_field
from berth.api.core.pod_spec import ContainerStatus, PodResourceClaim, PodSpec, Resources
from berth.api.core.requests import Amounts
from berth.api.core.resizing import ResourceStatus, running_usage
from berth.api.core.selectors import Labels, share_labels
from berth.api.core.shape import Shape, shape_of
from berth.api.errors import FieldError
from berth.api.features import Features
from berth.api.names import FIRST_SLICE, NODE_SELECTOR, POD_SET, WORKLOAD

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class PodStatus(Wire):
    """The parts of a pod's status that scheduling reads."""

    phase: str = ""
    nominated_node_name: str = ""
    start_time: Timestamp | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}

    @property
    def is_unready(self) -> bool:
        """A status that says nothing of readiness, as in a manifest, is given the benefit."""
        for each in self.conditions:
            if each.type == "Ready":
                return each.status != "True"
        return self.phase == "Pending"


class PodMetadata(Metadata):
    """A pod's metadata. Only users' plugins read its annotations, so they are left undecoded."""

    annotations: msgspec.Raw = msgspec.Raw()


class WirePod(Wire):
    """A pod as it is written, before it is checked."""

    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Annotations(Wire):
    """The part of an object's metadata that holds its annotations."""

    annotations: dict[str, str] = {}


class _Annotated(Wire):
    metadata: Annotations


class Holder(NamedTuple):
    """The job that room is held for, or its Workload if no one object owns that."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Pod(Struct, frozen=True, gc=False):
    """A checked pod. What it shares with its siblings is in its shape."""

    uid: str
    namespace: str
    name: str
    labels: Labels
    shape: Shape
    usage: Amounts  # The shape's, unless a running pod is being resized.
    node_name: str = ""
    owner: Owner | None = None
    created: datetime | None = None
    started: datetime | None = None
    # For each entry of resourceClaims that names a template, the claim that was made from it.
    generated_claims: tuple[PodResourceClaim, ...] = ()
    terminating: bool = False
    finished: bool = False
    nominated_node: str = ""
    being_preempted: bool = False
    resource_version: str = ""
    generation: int = 0
    unscheduled: Condition | None = None  # Its PodScheduled condition, while that is False.
    fault: str = ""  # Why the pod cannot be scheduled as it is written.
    workload: str = ""  # The Workload that it was started for, if it says.
    is_hold: bool = False  # It only keeps room for a pod that is to come.
    held_devices: tuple[tuple[str, Any], ...] = ()  # Of a hold: claims' keys and Allocations.
    held_volumes: tuple[Any, ...] = ()  # Of a hold: the Choices for its unbound claims.
    holder: Holder | None = None  # Of a hold, and of a pod in the trial of a whole job.
    annotations: bytes = b""  # As JSON, if it has any.
    resource_status: bytes = b""  # A ResourceStatus as JSON, if the kubelet has written one.
    group: Membership | None = None
    local_volumes: tuple[str, ...] = ()  # The names of those whose data a move would lose.
    unready: bool = False  # It has a node, and its status says that it is not ready.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def counted_under(features: Features, pod: Pod) -> Pod:
    """A pod is parsed with no version in mind, and its `usage` is then the oldest's."""
    reads_pod_level = features.in_place_pod_level_resources_vertical_scaling
    whole_pod = features.resizes_whole_pod
    if pod.resource_status and (whole_pod or (reads_pod_level and pod.shape.requests.is_pod_level)):
        usage, _ = running_usage(pod.shape, pod.resource_status, reads_pod_level, whole_pod)
        if usage != pod.usage:
            return replace(pod, usage=usage)
    return pod


def decode_pod(data: Json) -> WirePod:
    """Only a pod with no node is searched for unknown fields, since only it can wait."""
    wire, unknown = decode_known(data, WirePod)
    spec = wire.spec
    if not spec.unknown_field:
        spec.unknown_field = unknown or ("" if spec.node_name else unknown_placement_field(data))
    return wire


def parse_pod(data: Json) -> Pod:
    wire = decode_pod(data)
    if POD_SET not in wire.metadata.labels:
        return build_pod(wire)
    notes = decode(data, _Annotated).metadata.annotations
    if not wire.spec.node_name:
        wire.spec.node_selector |= _flavor_selector(notes.get(NODE_SELECTOR, "{}"))
    # An elastic job's pods outlive the Workload that they were started for.
    workload = notes.get(FIRST_SLICE) or notes.get(WORKLOAD, "")
    return replace(build_pod(wire), workload=shared_text(workload))


def _flavor_selector(written: str) -> dict[str, str]:
    """The labels of the flavor that admitted a pod whose spec could no longer be changed."""
    try:
        return decode(written.encode(), dict[str, str])
    except FieldError as error:
        raise error.under(f"metadata.annotations[{NODE_SELECTOR}]") from None


def build_pod(wire: WirePod, fault: str = "") -> Pod:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    try:
        shape = shape_of(spec, meta.scope)
    except FieldError as error:
        raise error.under("spec") from None

    unscheduled, being_preempted, resize_infeasible = None, False, False
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            unscheduled = condition
        elif condition.type == "DisruptionTarget" and condition.status == "True":
            being_preempted = condition.reason == "PreemptionByScheduler"
        elif condition.type == "PodResizePending":
            resize_infeasible = condition.reason == "Infeasible"

    usage, resource_status = shape.requests.usage, b""
    statuses = status.container_statuses + status.init_container_statuses
    if statuses or status.resources is not None or resize_infeasible:
        given = ResourceStatus(
            statuses, status.resources, status.allocated_resources, resize_infeasible
        )
        usage, resource_status = running_usage(shape, msgspec.json.encode(given))
    namespace = shared_text(meta.scope)
    annotations = _shared_json(bytes(meta.annotations)) if meta.annotations else b""
    # With any more keywords Python would build a dict of them, for every pod.
    return Pod(
        meta.uid or f"{meta.scope}/{meta.name}",
        namespace,
        meta.name,
        share_labels(meta.labels),
        shape,
        usage,
        shared_text(spec.node_name),
        _shared_owner(meta.controller or _daemon_set(meta.owner_references)),
        meta.creation_timestamp,
        status.start_time,
        status.resource_claim_statuses,
        meta.deletion_timestamp is not None,
        status.phase in ("Succeeded", "Failed"),
        status.nominated_node_name,
        being_preempted,
        meta.resource_version,
        meta.generation,
        unscheduled,
        fault,
        annotations=annotations,
        group=membership_of(namespace, spec, meta.labels, annotations),
        resource_status=resource_status,
        unready=bool(spec.node_name) and status.is_unready,
        local_volumes=tuple([e.name for e in spec.volumes if e.is_local]) if spec.volumes else (),
    )


def _daemon_set(owners: tuple[Owner, ...]) -> Owner | None:
    """The Dynamic plugin exempts a DaemonSet's pods even if it is not named as their controller."""
    return next((each for each in owners if each.kind == "DaemonSet"), None) if owners else None


@memoized_for_each_pod
def shared_text(text: str) -> str:
    # sys.intern would do, but Python 3.12 never frees what it interns.
    return text


@memoized(1 << 10)
def _shared_json(data: bytes) -> bytes:
    return data


@memoized_for_each_pod
def _shared_owner(owner: Owner | None) -> Owner | None:
    return owner
