"""What a pod's devices count against quota: the counterpart of Kueue's `pkg/dra`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

from berth.api.codec.quantity import to_amount
from berth.api.core.pod_spec import PodResourceClaim
from berth.api.dra.claims import CLAIM_TEMPLATE, Option, ResourceClaimTemplate
from berth.api.dra.devices import (
    DEVICE_CLASS,
    RESOURCE_SLICE,
    Device,
    DeviceClass,
    PoolId,
    ResourceSlice,
)
from berth.config.kueue import AdmissionConfig, CounterSource
from berth.pods.device_queries import selects, serving_classes

DeviceObject: TypeAlias = DeviceClass | ResourceClaimTemplate | ResourceSlice
DEVICE_KINDS = DEVICE_CLASS, CLAIM_TEMPLATE, RESOURCE_SLICE


class Uncountable(Exception):
    """Why a pod's devices cannot be counted against quota."""


class DeviceQuota:
    """Counts devices under the names that `resources.deviceClassMappings` gives their classes."""

    def __init__(self, config: AdmissionConfig) -> None:
        self._mappings, self._off = config.device_mappings, config.gates_off
        self._classes: dict[str, DeviceClass] = {}
        self._by_resource: dict[str, str] = {}  # The class that serves each extended resource.
        self._templates: dict[tuple[str, str], ResourceClaimTemplate] = {}
        self._slices: dict[str, ResourceSlice] = {}
        # What each template that has been asked about counts for, or why it cannot be counted.
        self._counted: dict[tuple[str, str], Counter[str] | str] = {}
        self._has_read_slices = False

    def learn(self, obj: DeviceObject, exists: bool) -> bool:
        """Gives whether any earlier answer may have changed."""
        if isinstance(obj, ResourceClaimTemplate):
            self._templates[key := (obj.namespace, obj.name)] = obj
            if not exists:
                del self._templates[key]
            return self._counted.pop(key, None) is not None
        if isinstance(obj, ResourceSlice):
            self._slices[obj.name] = obj
            if not exists:
                del self._slices[obj.name]
            if not self._has_read_slices:
                return False
        else:
            self._classes[obj.name] = obj
            if not exists:
                del self._classes[obj.name]
            if self._off.isdisjoint(("KueueDRAIntegration", "KueueDRAIntegrationExtendedResource")):
                self._by_resource = serving_classes(self._classes)
        self._counted, self._has_read_slices = {}, False
        return True

    def quota_name(self, resource: str) -> str | None:
        """For an extended resource that a class serves: Kueue's `resolveQuotaKey`."""
        if (name := self._by_resource.get(resource)) is None:
            return None
        if (mapping := self._mappings.get(name)) is None:
            return resource
        if mapping.counters:
            raise Uncountable(
                f"extended resource {resource} is served by DeviceClass {name}, whose quota is"
                " in counters. Ask for it through a ResourceClaimTemplate"
            )
        return mapping.resource

    def of_claims(self, namespace: str, claims: Iterable[PodResourceClaim]) -> Counter[str]:
        """For one pod: Kueue's `GetResourceRequestsForResourceClaimTemplates`."""
        total = Counter[str]()
        if "KueueDRAIntegration" in self._off:
            if "KueueDRARejectWorkloadsWhenDRADisabled" in self._off:
                return total
            raise Uncountable("it has resourceClaims, and the KueueDRAIntegration gate is off")
        for each in claims:
            if not (name := each.resource_claim_template_name):
                raise Uncountable(
                    f'resourceClaims entry "{each.name}" names no ResourceClaimTemplate, and a'
                    " claim that pods may share cannot be counted against quota"
                )
            if (key := (namespace, name)) not in self._counted:
                try:
                    self._counted[key] = self._of_template(self._templates.get(key))
                except Uncountable as why:
                    self._counted[key] = f"ResourceClaimTemplate {name}: {why}"
            if isinstance(found := self._counted[key], str):
                raise Uncountable(found)
            total.update(found)
        return total

    def _of_template(self, template: ResourceClaimTemplate | None) -> Counter[str]:
        if template is None or template.spec.fault:
            raise Uncountable(template.spec.fault if template else "not found")
        if template.spec.has_subrequests:
            raise Uncountable("firstAvailable cannot be counted against quota")
        total, taken = Counter[str](), set[int]()
        for (option,) in template.spec.requests.options:
            if option.is_admin or option.count is None:
                what = "adminAccess" if option.is_admin else "allocationMode All"
                raise Uncountable(f"{what} cannot be counted against quota")
            if (mapping := self._mappings.get(option.class_name)) is None:
                where = "resources.deviceClassMappings"
                raise Uncountable(f"DeviceClass {option.class_name} is not mapped in {where}")
            if option.selectors:  # Quota would be held for devices that do not exist.
                left = (e for e in _devices(self._slices.values()) if id(e) not in taken)
                taken.update(map(id, self._matching(option, left, most=option.count)))
            each = sum(self._drawn(option, source, mapping.resource) for source in mapping.counters)
            total[mapping.resource] += option.count * (each if mapping.counters else 1)
        return total

    def _drawn(self, option: Option, source: CounterSource, resource: str) -> int:
        """The most of a counter that any device which could be given consumes."""
        own = [each for each in self._slices.values() if each.pool[0] == source.driver]
        devices = self._matching(option, _devices(_whole_pools(own)), (source.selector,))
        drawn = [
            nanos
            for each in devices
            for _, amounts in each.terms.counters
            for name, nanos in amounts
            if name == source.name
        ]
        if not drawn:
            raise Uncountable(f'no device of request {option.name} consumes "{source.name}"')
        return to_amount(resource, max(drawn))

    def _matching(
        self,
        option: Option,
        devices: Iterable[Device],
        also: tuple[str, ...] = (),
        most: int | None = None,
    ) -> list[Device]:
        """Raises if there are fewer than the request asks for."""
        self._has_read_slices = True
        if (known := self._classes.get(option.class_name)) is None or known.fault:
            why = f"cannot be read: {known.fault}" if known else "does not exist"
            raise Uncountable(f"DeviceClass {option.class_name} {why}")
        selectors = *also, *known.selectors, *option.selectors
        found = list(islice((each for each in devices if _is_selected(each, selectors)), most))
        if len(found) < (option.count or 0):
            raise Uncountable(
                f"request {option.name} asks for {option.count} device(s), and {len(found)} in"
                " the cluster match its selectors"
            )
        return found


def _devices(slices: Iterable[ResourceSlice]) -> Iterator[Device]:
    return (device for each in sorted(slices, key=lambda e: e.name) for device in each.devices)


def _whole_pools(slices: list[ResourceSlice]) -> list[ResourceSlice]:
    """Those of each pool's newest generation, if it has all its slices."""
    newest: Mapping[PoolId, int] = dict(sorted((each.pool, each.generation) for each in slices))
    current = [each for each in slices if each.generation == newest[each.pool]]
    sizes = Counter(each.pool for each in current)
    return [each for each in current if sizes[each.pool] == each.slice_count]


def _is_selected(device: Device, selectors: Iterable[str]) -> bool:
    for expression in selectors:
        if isinstance(answer := selects(expression, device), str):
            raise Uncountable(answer)
        if not answer:
            return False
    return True
