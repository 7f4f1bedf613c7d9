"""What a pod asks of a node, summed as kube-scheduler sums it."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from berth.api.codec.quantity import MAX_AMOUNT, NANO, parse_quantities, to_amount
from berth.api.core.pod_spec import Container, PodSpec, Resources
from berth.api.errors import FieldError, did_you_mean

Amounts: TypeAlias = tuple[tuple[str, int], ...]
Nanos: TypeAlias = Mapping[str, int]

STANDARD = ("cpu", "memory", "ephemeral-storage")
PODS = "pods"
# NodeResourcesFit scores by its own totals, in which a container with no request still counts.
NON_ZERO = {"cpu": "non-zero cpu", "memory": "non-zero memory"}
_STAND_INS = {"cpu": NANO // 10, "memory": 200 * 2**20 * NANO}


class Requests(Struct, frozen=True, cache_hash=True, gc=False):
    """Amounts above zero, by resource."""

    plain: Amounts
    scored: Amounts  # The pod's share in NodeResourcesFit's score.
    usage: Amounts  # Added to the node's totals: plain, the pod itself, and NON_ZERO.
    is_pod_level: bool = False  # Some are set for the whole pod.


class ContainerRequests(NamedTuple):
    """One container's requests, with the part of the pod's life in which it runs."""

    role: str  # "main", "sidecar" or "init"
    nanos: Nanos


def is_scalar(resource: str) -> bool:
    return "/" in resource or resource.startswith(("hugepages-", "attachable-volumes-"))


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def containers_of(spec: PodSpec) -> Iterable[tuple[Container, str, str]]:
    """Each container with its role and field."""
    for index, container in enumerate(spec.containers):
        yield container, "main", f"containers[{index}]"
    for index, container in enumerate(spec.init_containers):
        role = "sidecar" if container.restart_policy == "Always" else "init"
        yield container, role, f"initContainers[{index}]"


def is_pod_level(resource: str) -> bool:
    """Whether it can be set for a whole pod."""
    return resource in NON_ZERO or resource.startswith("hugepages-")


def container_requests(spec: PodSpec) -> list[ContainerRequests]:
    return [
        ContainerRequests(role, requests_or_limits(container.resources, f"{field}.resources"))
        for container, role, field in containers_of(spec)
    ]


def pod_requests(spec: PodSpec) -> Requests:
    asks = container_requests(spec)
    summed = combine(asks)

    def total(stand_ins: Nanos) -> dict[str, int]:
        for _, nanos in asks:
            if not stand_ins.keys() <= nanos.keys():
                return combine(asks, stand_ins)
        return summed

    return requests_from(spec, total, pod_level_requests(spec.resources, summed))


def requests_from(
    spec: PodSpec, total: Callable[[Nanos], dict[str, int]], pod_level: dict[str, int]
) -> Requests:
    """`total` sums the containers, given what stands in for a request that one lacks."""
    overhead = parse_quantities(spec.overhead, "overhead")
    plain = _added(total({}) | pod_level, overhead)
    scored = non_zero = _added(total(_STAND_INS), overhead)
    if pod_level:
        absent = {name: nanos for name, nanos in _STAND_INS.items() if name not in plain}
        non_zero = _added(total(absent) | pod_level, overhead)

    amounts = _amounts(plain)
    # The three differ only for a pod that leaves a request out, or sets one for the whole pod.
    in_score = amounts if scored == plain else _amounts(scored)
    in_totals = in_score if non_zero == scored else _amounts(non_zero)
    extra = ((NON_ZERO[name], amount) for name, amount in in_totals if name in NON_ZERO)
    return Requests(amounts, in_score, (*amounts, (PODS, 1), *extra), bool(pod_level))


def requests_or_limits(resources: Resources, field: str) -> dict[str, int]:
    """The API server's first default: a missing request equals the limit."""
    nanos = parse_quantities(resources.limits, f"{field}.limits") if resources.limits else {}
    nanos |= parse_quantities(resources.requests, f"{field}.requests")
    for name in nanos:
        if name not in STANDARD and not is_scalar(name):
            raise FieldError(
                f"{field}.{'requests' if name in resources.requests else 'limits'}[{name}]",
                f'"{name}" is not a resource that a container can ask for',
                did_you_mean(name.lower(), STANDARD) or "a device needs its domain: nvidia.com/gpu",
            )
    return nanos


def combine(asks: Iterable[ContainerRequests], stand_ins: Nanos | None = None) -> dict[str, int]:
    """The most that the containers need at any one time."""
    total: dict[str, int] = {}
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for role, nanos in asks:
        if stand_ins:
            nanos = {**stand_ins, **nanos}
        if role == "init":
            peak = largest(peak, _added(sidecars, nanos))
            continue
        total = _added(total, nanos)
        if role == "sidecar":
            sidecars = _added(sidecars, nanos)
    return largest(total, peak) if peak else total


def pod_level_requests(resources: Resources | None, summed: Nanos) -> dict[str, int]:
    if resources is None or not (resources.requests or resources.limits):
        return {}
    pages = {n: summed[n] for n in summed.keys() - resources.requests if n.startswith("hugepages-")}
    limits = pages | parse_quantities(resources.limits, "resources.limits")
    # Given any pod-level limit, the API server fills in requests: the containers' sum comes first.
    defaults = limits | {n: summed[n] for n in NON_ZERO if n in summed} if limits else {}
    nanos = defaults | parse_quantities(resources.requests, "resources.requests")
    for name in nanos:
        if not is_pod_level(name):
            raise FieldError("resources", f'"{name}" cannot be set for a whole pod')
    return nanos


def _added(first: Nanos, second: Nanos) -> dict[str, int]:
    total = dict(first)
    for name, nanos in second.items():
        total[name] = total.get(name, 0) + nanos
    return total


def largest(*all_nanos: Nanos) -> dict[str, int]:
    most: dict[str, int] = {}
    for each in all_nanos:
        for name, nanos in each.items():
            most[name] = max(most.get(name, 0), nanos)
    return most


def _amounts(nanos: Nanos) -> Amounts:
    # A saturated request is one more than a saturated node has, so that it never fits.
    return tuple(
        [(name, to_amount(name, n, MAX_AMOUNT + 1)) for name, n in sorted(nanos.items()) if n]
    )
