"""The objects by which the API server changes or refuses a new pod, and what LimitRanges do."""

from collections.abc import Iterable, Iterator

from msgspec import field

from berth.api.codec.quantity import NANO, Quantity, parse_quantities
from berth.api.codec.wire import Json, Named, Wire, decode
from berth.api.core.pod_spec import PodSpec
from berth.api.core.requests import (
    ContainerRequests,
    Nanos,
    combine,
    containers_of,
    pod_level_requests,
    requests_or_limits,
)
from berth.api.core.selectors import parse_label_map
from berth.api.core.taints import Toleration, check_tolerations
from berth.api.errors import FieldError, require_one_of


class PriorityClass(Named):
    """The priority that pods get by naming it."""

    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Overhead(Wire):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Named):
    """The overhead, node selector and tolerations that pods get by naming it."""

    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class Limit(Wire):
    """A LimitRangeItem."""

    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire):
    limits: tuple[Limit, ...] = ()


class LimitRange(Named):
    """A namespace's default requests, and its bounds on them."""

    spec: _LimitRangeSpec = field(default_factory=_LimitRangeSpec)


class ExtendedResourceToleration(Named):
    """No object, but the admission plugin by which a pod tolerates the resources it asks for."""


Policy = PriorityClass | RuntimeClass | LimitRange | ExtendedResourceToleration


def default_priority_class(policies: Iterable[Policy]) -> str:
    """The name of the class that a pod gets if it names none. Of several, it is the lowest."""
    classes = (each for each in policies if isinstance(each, PriorityClass) and each.global_default)
    return min(classes, key=lambda each: each.value, default=PriorityClass()).metadata.name


def parse_priority_class(data: Json) -> PriorityClass:
    parsed = decode(data, PriorityClass)
    if not -(2**31) <= parsed.value < 2**31:
        raise FieldError("value", f"{parsed.value} does not fit in 32 bits")
    return parsed


def parse_runtime_class(data: Json) -> RuntimeClass:
    parsed = decode(data, RuntimeClass)
    parse_quantities(parsed.overhead.pod_fixed, "overhead.podFixed")
    parse_label_map(parsed.scheduling.node_selector, "scheduling.nodeSelector")
    check_tolerations(parsed.scheduling.tolerations, "scheduling.tolerations", may_compare=True)
    return parsed


def parse_limit_range(data: Json) -> LimitRange:
    parsed = decode(data, LimitRange)
    for index, limit in enumerate(parsed.spec.limits):
        for name, written in zip(
            limit.__struct_fields__, limit.__struct_encode_fields__, strict=True
        ):
            if name != "type":
                parse_quantities(getattr(limit, name), f"spec.limits[{index}].{written}")
        if "/" not in limit.type:
            types = "Container", "Pod", "PersistentVolumeClaim"
            require_one_of(limit.type, types, f"spec.limits[{index}].type")
        if limit.type == "Container":  # The API server fills these in when it stores the range.
            limit.default = limit.max | limit.default
            limit.default_request = limit.min | limit.default | limit.default_request
    return parsed


def fill_defaults(spec: PodSpec, ranges: list[LimitRange]) -> None:
    """A container's own limit comes before a range's default request."""
    if spec.resources is not None:  # These are settled before any range has its say.
        settled = pod_level_requests(spec.resources, combine(_requests(spec)))
        spec.resources.requests = {name: f"{nanos}n" for name, nanos in settled.items()}
    for container, _, _ in containers_of(spec):
        resources = container.resources
        resources.requests = resources.limits | resources.requests
        for limit_range in ranges:
            # Within a range the last entry wins; between ranges, the first.
            for limit in reversed(limit_range.spec.limits):
                if limit.type == "Container":
                    resources.limits = limit.default | resources.limits
                    resources.requests = limit.default_request | resources.requests


def apply_limit_ranges(spec: PodSpec, ranges: list[LimitRange]) -> Iterator[str]:
    """Fills in the defaults, then yields the reasons for which the API server would refuse."""
    fill_defaults(spec, ranges)
    requests = _requests(spec)
    limits = [
        ContainerRequests(role, parse_quantities(c.resources.limits, at))
        for c, role, at in containers_of(spec)
    ]
    whole_requests, whole_limits = combine(requests), combine(limits)
    if spec.resources is not None:
        for name, nanos in parse_quantities(spec.resources.requests, "resources").items():
            if nanos < whole_requests.get(name, 0):
                yield f"resources: the pod's {name} request is below its containers'"
            whole_requests[name] = nanos
        whole_limits |= parse_quantities(spec.resources.limits, "resources")
    for limit_range in ranges:
        for limit in limit_range.spec.limits:
            if limit.type == "Pod":
                yield from _violations(limit, whole_requests, whole_limits)
            elif limit.type == "Container":
                for asked, capped in zip(requests, limits, strict=True):
                    yield from _violations(limit, asked.nanos, capped.nanos)


def _requests(spec: PodSpec) -> list[ContainerRequests]:
    return [
        ContainerRequests(role, requests_or_limits(c.resources, at))
        for c, role, at in containers_of(spec)
    ]


def _violations(limit: Limit, requests: Nanos, limits: Nanos) -> Iterator[str]:
    for name, least in parse_quantities(limit.min, "min").items():
        if requests.get(name, -1) < least or limits.get(name, least) < least:
            yield f"minimum {name} usage per {limit.type} is {limit.min[name]}"
    for name, most in parse_quantities(limit.max, "max").items():
        if limits.get(name, most + 1) > most or requests.get(name, 0) > most:
            yield f"maximum {name} usage per {limit.type} is {limit.max[name]}"
    for name, ratio in parse_quantities(limit.max_limit_request_ratio, "ratio").items():
        asked, capped = requests.get(name, 0), limits.get(name, 0)
        if not asked or not capped or capped * NANO > asked * ratio:
            written = limit.max_limit_request_ratio[name]
            yield f"{name} max limit to request ratio per {limit.type} is {written}"
