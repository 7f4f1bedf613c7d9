"""What a Workload asks for, once its templates have the defaults that its pods will get."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.admission.workload.devices import DeviceObject, DeviceQuota, Uncountable
from berth.admission.workload.topology_requests import group_fault, partner_of, request_fault
from berth.api.caches import memoized
from berth.api.codec.quantity import NANO, parse_quantities, to_amount
from berth.api.core.constraints import NodeChoice, Value
from berth.api.core.defaulting import apply_runtime_class
from berth.api.core.pod_spec import PodResourceClaim, PodSpec
from berth.api.core.policies import Limit, LimitRange, Policy, RuntimeClass, fill_defaults
from berth.api.core.requests import (
    Amounts,
    ContainerRequests,
    Nanos,
    combine,
    containers_of,
    pod_level_requests,
    requests_or_limits,
)
from berth.api.core.shape import shape_of
from berth.api.core.taints import Toleration
from berth.api.dra.devices import DeviceClass
from berth.api.errors import FieldError
from berth.api.kueue.workload import NO_DOMAIN, PodSet, Workload, template_shape
from berth.config.kueue import AdmissionConfig

_TEMPLATES = 1 << 14


class Breach(NamedTuple):
    """Resources of a template that break one rule."""

    kind: str
    field: str  # Below the template's spec.
    resources: list[str]
    rule: str

    def message(self, spec_field: str) -> str:
        listed = ",".join(f'"{name}"' for name in self.resources)
        field = f"{spec_field}.{self.field}".rstrip(".")
        return f"{self.kind}: {field}: Invalid value: [{listed}]: {self.rule}"


def first_breach(spec: PodSpec, limits: list[Limit]) -> Breach | None:
    breaches = *_above_own_limits(spec), *_outside_ranges(spec, limits)
    return next((each for each in breaches if each.resources), None)


def _above_own_limits(spec: PodSpec) -> Iterator[Breach]:
    written = [(at, container.resources) for container, _, at in containers_of(spec)]
    for at, asked in written + ([("resources", spec.resources)] if spec.resources else []):
        above = _above(parse_quantities(asked.requests, at), parse_quantities(asked.limits, at))
        yield Breach(
            "resources validation failed", at, above, "requests must not exceed its limits"
        )


def _outside_ranges(spec: PodSpec, limits: list[Limit]) -> Iterator[Breach]:
    """Kueue minds neither a ratio nor a limit that is missing."""
    if not limits:
        return
    asks = []
    for container, role, at in containers_of(spec):
        least = requests_or_limits(container.resources, at)
        asks.append(ContainerRequests(role, least))
        most = least | parse_quantities(container.resources.limits, at)
        for limit in (each for each in limits if each.type == "Container"):
            yield from _outside(limit, at, least, most)
    for limit in (each for each in limits if each.type == "Pod"):
        total = combine(asks)
        total |= pod_level_requests(spec.resources, total)
        yield from _outside(limit, "", total, total)


def _outside(limit: Limit, at: str, least: Nanos, most: Nanos) -> Iterator[Breach]:
    kind = "resources didn't satisfy LimitRange constraints"
    above = _above(most, parse_quantities(limit.max, "max"))
    yield Breach(kind, at, above, "requests must not be above the limitRange max")
    below = _above(parse_quantities(limit.min, "min"), least)
    yield Breach(kind, at, below, "requests must not be below the limitRange min")


def _above(amounts: Nanos, bounds: Nanos) -> list[str]:
    return sorted(name for name, nanos in amounts.items() if nanos > bounds.get(name, nanos))


class PodSetResources(Value, frozen=True):
    """What one pod set asks for: Kueue's `PodSetResources`."""

    quota_requests: Amounts  # What one pod counts against quota.
    node_requests: Amounts  # What one pod takes on a node.
    tolerations: tuple[Toleration, ...]
    node_choice: NodeChoice
    treatment: tuple[object, ...]  # What else decides which nodes a pod of this size may have.
    claims: tuple[PodResourceClaim, ...] = ()
    name: str = ""
    count: int = 0  # Less the pods that are reclaimable.
    min_count: int = 0
    topology: str = ""  # "required", "preferred", "unconstrained" or none.
    level: str = ""
    slices: tuple[tuple[str, int], ...] = ()  # The level and size of each layer, outermost first.
    partner: int | None = None  # The index of the other pod set in its group.


class TotalRequests(Value, frozen=True):
    """Kueue's `Info.TotalRequests`. Workloads of equal requests and priority fare alike."""

    namespace: str
    pod_sets: tuple[PodSetResources, ...] = ()
    fault: str = ""


class RequestsCalculator:
    """Applies RuntimeClasses, LimitRanges and transformations, as Kueue's `AdjustResources`."""

    def __init__(self, config: AdmissionConfig) -> None:
        self._config, self._devices = config, DeviceQuota(config)
        self._runtimes: dict[str, RuntimeClass] = {}
        self._ranges: dict[str, dict[str, LimitRange]] = {}
        self._of_template = memoized(_TEMPLATES)(self._of_pod_template)

    def learn(self, policy: Policy, exists: bool) -> None:
        name = policy.metadata.name
        if isinstance(policy, RuntimeClass):
            self._runtimes[name] = policy
            if not exists:
                del self._runtimes[name]
        elif isinstance(policy, LimitRange):
            ranges = self._ranges.setdefault(policy.metadata.scope, {})
            ranges[name] = policy
            if not exists:
                del ranges[name]
        self._of_template = memoized(_TEMPLATES)(self._of_pod_template)

    def learn_devices(self, obj: DeviceObject, exists: bool) -> bool:
        """Gives whether any Workload's requests may have changed."""
        if isinstance(obj, DeviceClass):
            self._of_template = memoized(_TEMPLATES)(self._of_pod_template)
        return self._devices.learn(obj, exists)

    def total_requests(self, workload: Workload) -> TotalRequests:
        scope, fault = workload.metadata.scope, _fault(workload)
        reclaimable = {each.name: each.count for each in workload.status.reclaimable_pods}
        gates, pod_sets = self._config.gates, []
        if "ReclaimablePods" not in gates:
            reclaimable = {}
        # Without a LimitRange, a template is worth the same in every namespace.
        ranged = scope if self._ranges.get(scope) else ""
        for index, written in enumerate(workload.spec.pod_sets):
            try:
                resources, breach, refusal = self._of_template(bytes(written.template), ranged)
            except FieldError as error:
                return TotalRequests(
                    scope, fault=str(error.under(f"spec.podSets[{index}].template"))
                )
            if resources.claims:
                try:
                    claimed = self._devices.of_claims(scope, resources.claims)
                    resources = replace(
                        resources, quota_requests=_added(resources.quota_requests, claimed)
                    )
                except Uncountable as why:
                    refusal = refusal or str(why)
            if breach:
                fault = fault or breach.message(f"spec.podSets[{index}].template.spec")
            if refusal := refusal or _pod_set_fault(workload, written):
                fault = fault or f"pod set {written.name}: {refusal}"
            count = max(0, written.count - reclaimable.get(written.name, 0))
            least = min(written.min_count or count, count) if "PartialAdmission" in gates else count
            topology, level = _topology(written)
            request = written.topology_request
            pod_sets.append(
                replace(
                    resources,
                    name=written.name,
                    count=count,
                    min_count=least,
                    topology=topology,
                    level=level,
                    slices=request.slices if request else (),
                    partner=partner_of(workload.spec.pod_sets, written) if request else None,
                )
            )
        return TotalRequests(scope, tuple(pod_sets), fault)

    def _of_pod_template(
        self, template: bytes, namespace: str
    ) -> tuple[PodSetResources, Breach | None, str]:
        shape = template_shape(template, "")
        spec = shape.spec()
        refusals: list[str] = []
        if runtime := self._runtimes.get(spec.runtime_class_name):
            refusals += apply_runtime_class(spec, runtime)
        if ranges := list(self._ranges.get(namespace, {}).values()):
            fill_defaults(spec, ranges)
        if runtime or ranges:
            shape = shape_of(spec, "")
        on_node = shape.requests.plain
        # A request of zero still selects a flavor.
        named = {name: 0 for each, _, _ in containers_of(spec) for name in each.resources.requests}
        each = self._transformed(
            {name.removeprefix(NO_DOMAIN): n for name, n in (named | dict(on_node)).items()}
        )
        try:
            each = self._with_served(each, on_node)
        except Uncountable as why:
            refusals.append(str(why))
        classes = spec.priority_class_name, spec.runtime_class_name
        treatment = shape.scheduler_name, shape.priority, shape.may_preempt, *classes
        resources = PodSetResources(
            each, on_node, shape.tolerations, shape.node_choice, treatment, spec.resource_claims
        )
        limits = [limit for each in ranges for limit in each.spec.limits]
        return resources, first_breach(spec, limits), "; ".join(refusals)

    def _with_served(self, counted: Amounts, on_node: Amounts) -> Amounts:
        """An extended resource that devices serve counts as those, even if it is excluded."""
        served, replaced = Counter[str](), set[str]()
        for name, amount in on_node:
            if amount and (under := self._devices.quota_name(name)):
                served[under] += amount
                replaced.add(name)
        return _added(tuple(each for each in counted if each[0] not in replaced), served)

    def _transformed(self, amounts: dict[str, int]) -> Amounts:
        config = self._config
        nanos = {
            name: amount * (NANO // 1000 if name == "cpu" else NANO)
            for name, amount in amounts.items()
        }
        # What is excluded counts against no quota, but may still multiply what does.
        kept = {
            name: n for name, n in nanos.items() if not name.startswith(config.excluded_prefixes)
        }
        made: dict[str, int] = {}
        for name in kept.keys() & config.transformations.keys():
            rule = config.transformations[name]
            scaled = nanos[name] * nanos.get(rule.multiply_by, NANO) // NANO
            for output, factor in rule.outputs.items():
                made[output] = made.get(output, 0) + scaled * factor // NANO
            if not rule.retains:
                del kept[name]
        for name, amount in made.items():
            kept[name] = kept.get(name, 0) + max(0, amount)
        return tuple((name, to_amount(name, kept[name])) for name in sorted(kept))


def _added(amounts: Amounts, more: Counter[str]) -> Amounts:
    total = Counter(dict(amounts))
    total.update(more)
    return tuple(sorted(total.items()))


def _topology(written: PodSet) -> tuple[str, str]:
    request = written.topology_request
    if request is None:
        return "", ""
    if request.required or request.preferred:
        return (
            "required" if request.required else "preferred",
            request.required or request.preferred,
        )
    return "unconstrained" if request.unconstrained or request.slices else "", ""


def _pod_set_fault(workload: Workload, written: PodSet) -> str:
    if (written.min_count or 0) > written.count:
        return "minCount should be positive and less or equal to count"
    if request := written.topology_request:
        return request_fault(request) or group_fault(workload.spec.pod_sets, written)
    return ""


def _fault(workload: Workload) -> str:
    spec = workload.spec
    if workload.unreadable:
        return workload.unreadable
    if spec.priority_class_ref and spec.priority is None:
        return "spec.priority should not be nil when priorityClassRef is set"
    if spec.preemption_gates:
        return "berth does not implement spec.preemptionGates"
    if not spec.pod_sets or len({each.name for each in spec.pod_sets}) < len(spec.pod_sets):
        return "spec.podSets must have at least one pod set, each with a name of its own"
    return ""
