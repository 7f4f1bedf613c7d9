"""A namespace's ResourceQuota, and what the API server charges to it for a pod or a claim."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy

from msgspec import field

from berth.api.caches import memoized
from berth.api.codec.kind import Auxiliary, Kind
from berth.api.codec.quantity import NANO, Quantity, format_amount, parse_quantities, to_amount
from berth.api.codec.wire import Frozen, Json, Named, Whole, Wire, decode
from berth.api.core.pod_spec import PodSpec
from berth.api.core.requests import (
    STANDARD,
    ContainerRequests,
    combine,
    containers_of,
    pod_level_requests,
    requests_or_limits,
)
from berth.api.core.selectors import LABEL_OPERATORS
from berth.api.core.shape import Shape
from berth.api.errors import require_one_of


class Scope(Frozen, frozen=True, forbid_unknown_fields=True):
    """A ScopedResourceSelectorRequirement: which pods a quota counts."""

    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class NamespaceQuota(Auxiliary, frozen=True):
    """A ResourceQuota.

    Amounts are in billionths, by the quota's own names, such as requests.cpu.
    """

    namespace: str
    name: str
    hard: dict[str, int]
    used: dict[str, int]  # Empty in a manifest.
    scopes: tuple[Scope, ...]  # It covers what matches them all.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _ScopeSelector(Whole):
    match_expressions: tuple[Scope, ...] = ()


class _Spec(Whole):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _Status(Wire):
    used: dict[str, Quantity] = {}


class _WireQuota(Named):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def _parse(data: Json) -> NamespaceQuota:
    wire = decode(data, _WireQuota)
    selected = wire.spec.scope_selector.match_expressions
    for index, each in enumerate(selected):
        at = f"spec.scopeSelector.matchExpressions[{index}].operator"
        require_one_of(each.operator, LABEL_OPERATORS, at)
    return NamespaceQuota(
        wire.metadata.scope,
        wire.metadata.name,
        parse_quantities(wire.spec.hard, "spec.hard"),
        parse_quantities(wire.status.used, "status.used"),
        (*(Scope(name, "Exists") for name in wire.spec.scopes), *selected),
    )


RESOURCE_QUOTA = Kind("v1", "ResourceQuota", _parse)


_COMPUTE = "cpu", "memory"
_CLASS = ".storageclass.storage.k8s.io/"


def pod_charge(spec: PodSpec) -> Counter[str]:
    parts = [(role, each.resources) for each, role, _ in containers_of(spec)]
    requests = combine(
        ContainerRequests(role, requests_or_limits(each, "")) for role, each in parts
    )
    limits = combine(
        ContainerRequests(role, parse_quantities(each.limits, "")) for role, each in parts
    )
    requests |= pod_level_requests(spec.resources, requests)
    limits |= parse_quantities(spec.resources.limits, "") if spec.resources else {}
    overhead = Counter(parse_quantities(spec.overhead, ""))
    charge = Counter({"pods": NANO, "count/pods": NANO})
    for name, nanos in (Counter(requests) + overhead).items():
        charge[f"requests.{name}"] = nanos
        if "/" not in name:
            charge[name] = nanos
    for name in filter(limits.get, STANDARD):
        charge[f"limits.{name}"] = limits[name] + overhead[name]
    return charge


def claim_charge(storage_class: str | None, size: int) -> Counter[str]:
    amounts = {"persistentvolumeclaims": NANO, "requests.storage": size * NANO}
    by_class = {f"{storage_class}{_CLASS}{name}": nanos for name, nanos in amounts.items()}
    return Counter(amounts | by_class | {"count/persistentvolumeclaims": NANO})


def count_name(plural: str, group: str) -> str:
    """A quota's name for the number of objects of a kind."""
    return f"count/{plural}.{group}".rstrip(".")


def quota_amount(name: str, nanos: int) -> str:
    """`name` is a quota's own, such as requests.cpu."""
    resource = name.rpartition("/")[2].rpartition(".")[2]
    resource = "memory" if resource == "storage" else resource
    return format_amount(resource, to_amount(resource, nanos))


def unspecified(spec: PodSpec) -> Iterator[str]:
    """A quota on one of these refuses the pod, since some container leaves the amount open."""
    if pod_level_requests(spec.resources, {}):
        return
    for container, _, _ in containers_of(spec):
        asked = container.resources
        for name in (each for each in _COMPUTE if each not in asked.limits):
            yield f"limits.{name}"
            if name not in asked.requests:
                yield from (name, f"requests.{name}")


def covers(scopes: Iterable[Scope], spec: PodSpec) -> bool | None:
    verdicts = {is_in_scope(each, spec) for each in scopes}
    return False if False in verdicts else None if None in verdicts else True


def is_in_scope(scope: Scope, spec: PodSpec) -> bool | None:
    """None for a scope that berth does not know."""
    match scope.scope_name:
        case "BestEffort" | "NotBestEffort":
            charge = pod_charge(PodSpec(spec.containers, spec.init_containers, spec.resources))
            asks = any(charge[name] or charge[f"limits.{name}"] for name in _COMPUTE)
            return asks == (scope.scope_name == "NotBestEffort")
        case "PriorityClass":
            name = spec.priority_class_name
            is_listed = name in scope.values if scope.operator.endswith("In") else bool(name)
            return is_listed == (scope.operator in ("In", "Exists"))
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is None) == (scope.scope_name == "NotTerminating")
        case "CrossNamespacePodAffinity":
            terms = spec.affinity.pod_terms() if spec.affinity else ()
            return any(each.namespaces or each.namespace_selector is not None for each in terms)
    return None


class PodAllowance:
    """What a namespace's ResourceQuotas have left for pods. An unread scope limits nothing."""

    def __init__(self, quotas: Iterable[NamespaceQuota], default_class: str) -> None:
        """`default_class` is the PriorityClass of a pod that names none."""
        self._left = [(each.scopes, dict(each.hard)) for each in quotas]
        self._default_class = default_class

    def copy(self) -> "PodAllowance":
        other = copy(self)
        other._left = [(scopes, dict(left)) for scopes, left in self._left]
        return other

    def charge(self, shape: Shape, count: int) -> None:
        for scopes, left in self._left:
            charge, _ = terms_of(shape, scopes, self._default_class)
            for name in left.keys() & charge:
                left[name] -= charge[name] * count

    def take(self, shape: Shape, wanted: int) -> int:
        """Charges as many of these pods as the API server would accept, and gives their number."""
        for scopes, left in self._left:
            charge, unset = terms_of(shape, scopes, self._default_class)
            if not unset.isdisjoint(left):
                return 0
            for name in left.keys() & charge:
                wanted = min(wanted, max(0, left[name]) // charge[name])
        self.charge(shape, wanted)
        return wanted


@memoized(1 << 11)
def terms_of(
    shape: Shape, scopes: tuple[Scope, ...], default_class: str
) -> tuple[Counter[str], frozenset[str]]:
    """What a quota with these scopes charges for the pod, and what the pod leaves unspecified."""
    spec = shape.spec()
    spec.priority_class_name = spec.priority_class_name or default_class
    if not covers(scopes, spec):
        return Counter(), frozenset()
    return +pod_charge(spec), frozenset(unspecified(spec))
