"""Does to a hand-written pod or a template what the API server's admission would do.

The defaults that need no other object (a limit as the request, host ports under hostNetwork) are
part of every shape.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from berth.api.caches import expiring
from berth.api.codec.quantity import NANO, parse_quantities
from berth.api.codec.wire import Metadata
from berth.api.core.pod import Pod
from berth.api.core.pod_spec import PodSpec
from berth.api.core.policies import (
    ExtendedResourceToleration,
    LimitRange,
    Policy,
    PriorityClass,
    RuntimeClass,
    apply_limit_ranges,
)
from berth.api.core.requests import containers_of, is_extended
from berth.api.core.selectors import Expression, Labels
from berth.api.core.shape import Shape, shape_of
from berth.api.core.taints import Toleration
from berth.api.errors import FieldError

NODE_TROUBLE = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
REFUSAL = "the API server would refuse this pod"

_NAMES_MORE = re.compile(rb'(ClassName|atchLabelKeys)":')
_FOR_A_WHILE = tuple(Toleration(key, "Exists", "", "NoExecute", 300) for key in NODE_TROUBLE)
_SYSTEM_CLASSES = (
    PriorityClass(Metadata(name="system-cluster-critical"), 2_000_000_000),
    PriorityClass(Metadata(name="system-node-critical"), 2_000_001_000),
)


class Defaulter:
    """The Priority, RuntimeClass, LimitRanger and DefaultTolerationSeconds admission plugins."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        self._priorities: dict[str, PriorityClass] = {}
        self._runtimes: dict[str, RuntimeClass] = {}
        self._ranges: dict[str, list[LimitRange]] = {}
        self._tolerates_resources = False
        for policy in (*_SYSTEM_CLASSES, *policies):
            if isinstance(policy, PriorityClass):
                self._priorities[policy.metadata.name] = policy
            elif isinstance(policy, RuntimeClass):
                self._runtimes[policy.metadata.name] = policy
            elif isinstance(policy, ExtendedResourceToleration):
                self._tolerates_resources = True
            else:
                self._ranges.setdefault(policy.metadata.scope, []).append(policy)
        defaults = (each for each in self._priorities.values() if each.global_default)
        self._default_priority = min(defaults, key=lambda each: each.value, default=PriorityClass())
        self._done: dict[tuple[bytes, str, Labels | None], tuple[Shape, str]] = {}
        expiring(self, lambda each: each._done.clear())

    def admit_all(self, pods: Iterable[Pod]) -> dict[str, Pod]:
        """By uid, less the bound pods that would gain only tolerations, which they do not need."""
        matters = cache(
            lambda shape: self._default_priority.value or _NAMES_MORE.search(shape.source)
        )
        return {
            pod.uid: self.admit(pod)
            for pod in pods
            if not pod.node_name or pod.namespace in self._ranges or matters(pod.shape)
        }

    def admit(self, pod: Pod) -> Pod:
        """A pod that the API server would refuse gets a fault that says why."""
        # Admission reads no volume, and a StatefulSet's pods differ in nothing else.
        source, volumes = pod.shape.source, pod.shape.volumes
        key = source, pod.namespace, pod.labels if _has_label_keys(pod.shape) else None
        if key not in self._done:
            self._done[key] = self._admit(pod)
        shape, fault = self._done[key]
        if shape.volumes is not volumes:
            shape = replace(shape, volumes=volumes)
        usage = shape.requests.usage if pod.usage == pod.shape.requests.usage else pod.usage
        return replace(pod, shape=shape, usage=usage, fault=fault)

    def _admit(self, pod: Pod) -> tuple[Shape, str]:
        spec, shape = pod.shape.spec(), pod.shape
        _tolerate_node_trouble(spec)
        _merge_label_keys(spec, pod.labels)
        refusals = [*self._set_priority(spec), *self._set_runtime(spec)]
        ranges = self._ranges.get(pod.namespace)
        try:
            if ranges:
                refusals += apply_limit_ranges(spec, ranges)
            refusals += _invalid_resources(spec)
            if self._tolerates_resources:
                missing = (e for e in resource_tolerations(spec) if e not in spec.tolerations)
                spec.tolerations += tuple(missing)
            if ranges or spec.runtime_class_name or _has_label_keys(shape):
                shape = shape_of(spec, pod.namespace)
            else:
                shape = shape.with_standing_of(spec)
        except FieldError as error:
            refusals.append(str(error))
        why = "; ".join(dict.fromkeys(refusals))
        return shape, why and f"{REFUSAL}: {why}"

    def _set_priority(self, spec: PodSpec) -> Iterator[str]:
        if spec.priority is not None:
            return
        name = spec.priority_class_name
        found = self._priorities.get(name) if name else self._default_priority
        if found is None:
            yield f"no PriorityClass with name {name} was found; add priorityclasses to the input"
        else:
            spec.priority = found.value
            spec.preemption_policy = spec.preemption_policy or found.preemption_policy

    def _set_runtime(self, spec: PodSpec) -> Iterator[str]:
        found = self._runtimes.get(spec.runtime_class_name)
        if found is None:
            if spec.runtime_class_name and not spec.overhead:
                name = spec.runtime_class_name
                yield f'RuntimeClass "{name}" not found; add runtimeclasses to the input'
            return
        yield from apply_runtime_class(spec, found)


def apply_runtime_class(spec: PodSpec, runtime: RuntimeClass) -> list[str]:
    """Gives the reasons for which the API server would refuse the pod."""
    selector = runtime.scheduling.node_selector
    spec.overhead = spec.overhead or runtime.overhead.pod_fixed
    spec.node_selector = selector | spec.node_selector
    spec.tolerations += runtime.scheduling.tolerations
    return [
        f"its nodeSelector conflicts with its RuntimeClass's {key}={value}"
        for key, value in selector.items()
        if spec.node_selector[key] != value
    ]


def resource_tolerations(spec: PodSpec) -> list[Toleration]:
    """Those that the ExtendedResourceToleration plugin gives a pod."""
    asked = (each.resources for each, _, _ in containers_of(spec))
    names = {name for each in asked for name in (*each.requests, *each.limits) if is_extended(name)}
    return [Toleration(name, "Exists", "", "NoSchedule") for name in sorted(names)]


def _invalid_resources(spec: PodSpec) -> Iterator[str]:
    for container, _, field in containers_of(spec):
        limits = container.resources.limits
        if not limits and not any(map(is_extended, container.resources.requests)):
            continue
        most = parse_quantities(limits, field)
        for name, nanos in (most | parse_quantities(container.resources.requests, field)).items():
            if nanos > most.get(name, nanos):
                yield f"{field}: the {name} request is above its limit of {limits[name]}"
            if nanos % NANO and is_extended(name):
                yield f"{field}: {name} must be a whole number"


def _has_label_keys(shape: Shape) -> bool:
    return b'atchLabelKeys":' in shape.source


def _tolerate_node_trouble(spec: PodSpec) -> None:
    covered = {each.key for each in spec.tolerations if each.effect in ("", "NoExecute")}
    if "" not in covered:
        spec.tolerations += tuple(each for each in _FOR_A_WHILE if each.key not in covered)


def _merge_label_keys(spec: PodSpec, labels: Labels) -> None:
    """Spread constraints are left alone: the scheduler merges their keys itself."""
    if spec.affinity is None:
        return
    for term in spec.affinity.pod_terms():
        if term.label_selector is not None:
            term.label_selector.match_expressions += tuple(
                Expression(key, operator, (labels[key],))
                for operator, keys in (
                    ("In", term.match_label_keys),
                    ("NotIn", term.mismatch_label_keys),
                )
                for key in keys
                if key in labels
            )
