"""What a running pod takes of its node while its spec and its status may disagree."""

from functools import partial

import msgspec
from msgspec import Struct

from berth.api.caches import WHOLE_CLUSTER, memoized
from berth.api.codec.quantity import Quantity, parse_quantities
from berth.api.core.pod_spec import ContainerStatus, PodSpec, Resources
from berth.api.core.requests import (
    Amounts,
    ContainerRequests,
    Nanos,
    combine,
    container_requests,
    containers_of,
    is_pod_level,
    largest,
    pod_level_requests,
    requests_from,
)
from berth.api.core.shape import Shape
from berth.api.errors import FieldError


class ResourceStatus(Struct, gc=False):
    """The parts of a pod's status that say what the kubelet has given it."""

    containers: tuple[ContainerStatus, ...]
    resources: Resources | None
    allocated: dict[str, Quantity]
    is_infeasible: bool  # The kubelet has refused the spec's requests.


_decode = msgspec.json.Decoder(ResourceStatus).decode


@memoized(WHOLE_CLUSTER)
def running_usage(
    shape: Shape, written: bytes, reads_pod_level: bool = False, whole_pod: bool = False
) -> tuple[Amounts, bytes]:
    """From a ResourceStatus as JSON, of which it also gives a copy that pods share.

    The flags are those of `Features`: upstream's PodRequests has changed twice.
    """
    spec, status = shape.spec(), _decode(written)
    asks = container_requests(spec)
    try:
        given = _given(spec, status)
    except FieldError as error:
        raise error.under("status.containerStatuses") from None
    actual = parse_quantities(
        status.resources.requests if status.resources else {}, "status.resources.requests"
    )
    allocated = parse_quantities(status.allocated, "status.allocatedResources")

    pod_level = pod_level_requests(spec.resources, combine(asks))
    if pod_level and reads_pod_level and status.resources is not None:
        most = largest({} if status.is_infeasible else pod_level, actual, allocated)
        names = filter(is_pod_level, most) if whole_pod else pod_level
        pod_level = {name: most.get(name, 0) for name in names}

    if not whole_pod:
        total = partial(combine, _largest_by_container(asks, given, status.is_infeasible))
    elif reads_pod_level and actual and allocated:
        lists = [] if status.is_infeasible else [asks]
        total = partial(_largest_sum, lists, largest(actual, allocated))
    else:
        total = partial(_largest_sum, _three_lists(asks, given, status.is_infeasible), {})
    return requests_from(spec, total, pod_level).usage, written


# A container's allocated and actual requests. The latter is None if it reports no resources.
_Given = tuple[Nanos, Nanos | None]


def _given(spec: PodSpec, status: ResourceStatus) -> list[_Given]:
    by_name, given = {each.name: each for each in status.containers}, list[_Given]()
    for container, _, _ in containers_of(spec):
        found, actual = by_name.get(container.name) or ContainerStatus(), None
        if found.resources is not None:
            actual = parse_quantities(found.resources.requests, "resources.requests")
        given.append((parse_quantities(found.allocated_resources, "allocatedResources"), actual))
    return given


def _largest_by_container(
    asks: list[ContainerRequests], given: list[_Given], is_infeasible: bool
) -> list[ContainerRequests]:
    found = []
    for (role, nanos), (allocated, actual) in zip(asks, given, strict=True):
        if role != "init" and actual is not None:
            nanos = largest({} if is_infeasible else nanos, actual, allocated)
        found.append(ContainerRequests(role, nanos))
    return found


def _three_lists(
    asks: list[ContainerRequests], given: list[_Given], is_infeasible: bool
) -> list[list[ContainerRequests]]:
    """The containers as allocated, as they run, and as the spec has them unless it was refused."""
    as_allocated, as_running = [], []
    for (role, nanos), (allocated, actual) in zip(asks, given, strict=True):
        allocated = allocated or ({} if is_infeasible else nanos)
        as_allocated.append(ContainerRequests(role, allocated))
        as_running.append(ContainerRequests(role, actual or allocated))
    return [as_allocated, as_running] if is_infeasible else [as_allocated, as_running, asks]


def _largest_sum(
    lists: list[list[ContainerRequests]], least: Nanos, stand_ins: Nanos | None = None
) -> dict[str, int]:
    return largest(least, *(combine(each, stand_ins) for each in lists))
