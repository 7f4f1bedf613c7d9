"""The checks that Kueue's webhooks make. Here a fault disables what depends on the object."""

import math

from berth.admission.resource_node import FlavorResource, Quota
from berth.api import names
from berth.api.codec.quantity import NANO, Quantity, parse_quantities, to_amount
from berth.api.core.selectors import HOSTNAME, parse_label_map
from berth.api.core.taints import EFFECTS, check_tolerations
from berth.api.errors import FieldError, require_one_of
from berth.api.kueue.queues import (
    AdmissionCheck,
    ClusterQueueSpec,
    FairSharing,
    ResourceFlavor,
    ResourceGroup,
    ResourceQuota,
    Topology,
)
from berth.config.durations import parse_duration

_BY_USAGE = "UsageBasedAdmissionFairSharing"


def parse_quotas(
    groups: tuple[ResourceGroup, ...], has_parent: bool
) -> dict[FlavorResource, Quota]:
    quotas: dict[FlavorResource, Quota] = {}
    resources: set[str] = set()
    flavors: set[str] = set()
    for index, group in enumerate(groups):
        at = f"spec.resourceGroups[{index}]"
        if not group.covered_resources or not group.flavors:
            raise FieldError(at, "needs at least one resource and one flavor")
        for name in group.covered_resources:
            _once(name, resources, f"{at}.coveredResources")
        for flavor in group.flavors:
            _once(flavor.name, flavors, f"{at}.flavors")
            where = f"{at}.flavors[{flavor.name}].resources"
            if tuple(each.name for each in flavor.resources) != group.covered_resources:
                raise FieldError(where, "must list the coveredResources, in their order")
            for each in flavor.resources:
                quotas[flavor.name, each.name] = _quota(each, has_parent, f"{where}[{each.name}]")
    return quotas


def _once(name: str, seen: set[str], at: str) -> None:
    if name in seen:
        raise FieldError(at, f'"{name}" is listed twice')
    seen.add(name)


def _quota(written: ResourceQuota, has_parent: bool, at: str) -> Quota:
    def limit(quantity: Quantity | None, field: str) -> int | None:
        if quantity is None:
            return None
        if not has_parent:
            raise FieldError(f"{at}.{field}", "must be nil when cohort is empty")
        return to_amount(written.name, _nanos(quantity, f"{at}.{field}"))

    return Quota(
        to_amount(written.name, _nanos(written.nominal_quota, f"{at}.nominalQuota")),
        limit(written.borrowing_limit, "borrowingLimit"),
        limit(written.lending_limit, "lendingLimit"),
    )


def _nanos(quantity: Quantity, at: str) -> int:
    try:
        return parse_quantities({"": quantity}, "")[""]
    except FieldError as error:
        raise FieldError(at, error.message) from None


def parse_weight(sharing: FairSharing | None) -> float:
    return _nanos(sharing.weight, "spec.fairSharing.weight") / NANO if sharing else 1.0


def orders_by_usage(spec: ClusterQueueSpec) -> bool:
    return spec.admission_scope is not None and spec.admission_scope.admission_mode == _BY_USAGE


def check_queue(
    spec: ClusterQueueSpec, quotas: dict[FlavorResource, Quota], takes_scopes: bool
) -> None:
    for (flavor, resource), quota in quotas.items():
        if (quota.lending_limit or 0) > quota.nominal:
            message = f"the lendingLimit of {resource} in {flavor} is above its nominalQuota"
            raise FieldError("spec.resourceGroups", message)
    policy, search = spec.preemption, spec.flavor_fungibility
    if policy.reclaim_within_cohort == "Never" and policy.borrow_within_cohort.policy != "Never":
        message = "reclaimWithinCohort=Never and borrowWithinCohort.Policy!=Never"
        raise FieldError("spec.preemption", message)
    if search.preference and "MayStopSearch" in (search.when_can_borrow, search.when_can_preempt):
        message = "can only be set when both whenCanBorrow and whenCanPreempt are TryNextFlavor"
        raise FieldError("spec.flavorFungibility.preference", message)
    if spec.admission_scope:
        modes = _BY_USAGE, "NoAdmissionFairSharing"
        require_one_of(
            spec.admission_scope.admission_mode, modes, "spec.admissionScope.admissionMode"
        )
    if orders_by_usage(spec) and not takes_scopes:
        raise FieldError("spec.admissionScope", "needs admissionFairSharing in the Configuration")
    if spec.concurrent_admission_policy is not None:
        raise FieldError("spec.concurrentAdmissionPolicy", "berth does not implement it")


def flavor_fault(flavor: ResourceFlavor) -> str:
    spec = flavor.spec
    try:
        parse_label_map(spec.node_labels, "spec.nodeLabels")
        check_tolerations(spec.tolerations, "spec.tolerations")
        check = flavor.metadata.annotations.get(names.NODE_CHECK, "on")
        require_one_of(check, ("on", "off"), f"metadata.annotations[{names.NODE_CHECK}]")
        hold_after(flavor)
    except FieldError as error:
        return str(error)
    if any(taint.effect not in EFFECTS for taint in spec.node_taints):
        return f"spec.nodeTaints: an effect must be one of {', '.join(EFFECTS)}"
    return flavor.unreadable


def check_backfill(choice: str, spec: ClusterQueueSpec) -> None:
    field = f"metadata.annotations[{names.BACKFILL}]"
    require_one_of(choice, (names.IN_ORDER, names.BY_LIMIT, names.SHORTEST_FIRST), field)
    if spec.queueing_strategy == "StrictFIFO":
        raise FieldError(field, "needs BestEffortFIFO, since StrictFIFO lets no Workload pass")


def hold_after(flavor: ResourceFlavor, backfill_is_chosen: bool = False) -> float:
    """In seconds."""
    written = flavor.metadata.annotations.get(
        names.HOLD_AFTER, "0" if backfill_is_chosen else "15s"
    )
    field = f"metadata.annotations[{names.HOLD_AFTER}]"
    return math.inf if written == "never" else parse_duration(written, field)


def topology_fault(topology: Topology) -> str:
    levels = [each.node_label for each in topology.spec.levels]
    if topology.unreadable or (
        levels and len(set(levels)) == len(levels) and HOSTNAME not in levels[:-1]
    ):
        return topology.unreadable
    return f"spec.levels must be one or more different labels, with {HOSTNAME} only last"


def check_fault(check: AdmissionCheck) -> str:
    if check.spec.controller_name == f"{names.GROUP}/multikueue":
        return "berth does not implement MultiKueue"
    return check.unreadable
