"""The DynamicResources plugin, as kube-scheduler's `plugins/dynamicresources`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.core.constraints import NodeChoice
from berth.api.core.pod import Pod
from berth.api.core.pod_spec import PodResourceClaim
from berth.api.dra.claims import MOST_CONSUMERS, RESOURCE_CLAIM, Allocation, ResourceClaim
from berth.api.dra.devices import DEVICE_CLASS, RESOURCE_SLICE
from berth.api.dra.taint_rules import TAINT_RULES, taint_rule_kind
from berth.api.features import Features
from berth.config.scheduler.plugin_args import DynamicResourcesArgs
from berth.pods.bounded_cache import BoundedCache
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Feasible, Mask, Nodes, Row, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import (
    Depends,
    Plugin,
    PostFilterResult,
    PostFilterWrite,
    Reason,
    Refusal,
    Rejections,
    Reservation,
    Sees,
    share_of_highest,
)
from berth.pods.plugins.devices.allocation_cache import AllocationCache
from berth.pods.plugins.devices.allocator import CANNOT_ALLOCATE, INVALID_POOLS, TIMED_OUT
from berth.pods.plugins.devices.demand import ClaimsToAllocate, Obstacle, Selections
from berth.pods.plugins.devices.descriptions import describe_shortage
from berth.pods.plugins.devices.extended import (
    IN_MEMORY,
    ExtendedResources,
    RequestMapping,
    Served,
    extended_claim,
    may_be_served,
    node_groups,
    nodes_without,
)
from berth.pods.plugins.devices.grants import make_grant
from berth.pods.plugins.devices.inventory import Inventory, Use, unmade_name

_CACHES = 128
# The engine reads no clock, so filterTimeout is spent in devices tried on one node.
_TRIES_A_SECOND = 5000
_NO_NODE = NodeChoice(terms=())
_LEFTOVER = Reason("cannot schedule extended resource claim")
_UNSERVED = Reason("cannot fit resource")
_UNAVAILABLE = Reason("resourceclaim not available on the node")


class _Demand(NamedTuple):
    """The claims that are to be allocated on some nodes."""

    claims: list[ResourceClaim]
    cache: AllocationCache | None  # None if there are no claims.
    nodes: Mask | None = None  # None for all.
    mappings: tuple[RequestMapping, ...] = ()  # Of the last claim, if that is yet to be made.

    def obstacles(self) -> list[tuple[Mask, Obstacle]]:
        found = self.cache.obstacles() if self.cache else []
        if self.nodes is None:
            return found
        return [(here, each) for mask, each in found if (here := mask & self.nodes).any()]


@dataclass(frozen=True, eq=False)
class _Need:
    allocated: list[tuple[ResourceClaim, NodeChoice]]
    demands: list[_Demand]  # Several, if only some nodes need a claim for an extended resource.
    unserved: tuple[str, ...] = ()  # Its other extended resources, if a class serves one.
    leftover: ResourceClaim | None = None  # Made for its extended resources by a failed attempt.

    def obstacles(self) -> Iterator[tuple[Mask, Obstacle]]:
        return (each for demand in self.demands for each in demand.obstacles())


@dataclass(frozen=True, eq=False)
class _Preference:
    demands: Sequence[_Demand] = ()  # Empty if every node scores 0.
    allocated: int = 0  # The worth of the subrequests that allocated claims have.


_NO_PREFERENCE = _Preference()


@dataclass(frozen=True)
class DeviceReservation(Reservation):
    """The claims that are set aside for a pod until their statuses show it."""

    inventory: Inventory
    uses: list[Use]
    binding_timeout: float = math.inf

    def release(self) -> ClusterEvent | None:
        changes = [self.inventory.release(each) for each in self.uses]
        return next(filter(None, changes), None)


@dataclass(frozen=True)
class Withdrawal(PostFilterWrite):
    """Takes a waiting pod off a claim, and deallocates the claim if it has no other user."""

    claim: ResourceClaim
    pod: Pod
    deallocates: bool


@dataclass(frozen=True)
class Deletion(PostFilterWrite):
    """Deletes the claim that a failed attempt made for a pod's extended resources."""

    claim: ResourceClaim
    pod: Pod


def own_devices(reservations: Iterable[Reservation]) -> tuple[tuple[str, Allocation], ...]:
    """By claim, the devices that were reserved for the pod alone."""
    uses = (use for e in reservations if isinstance(e, DeviceReservation) for use in e.uses)
    return tuple((each.claim.key, each.allocation) for each in uses if each.is_own)


class DynamicResources(Plugin):
    """Allocates the devices that a pod's ResourceClaims and extended resources ask for."""

    args: DynamicResourcesArgs
    points = ("preEnqueue", "preFilter", "filter", "postFilter", "score", "reserve", "preBind")
    reads = (DEVICE_CLASS, RESOURCE_SLICE, RESOURCE_CLAIM, *TAINT_RULES)
    is_relative = True
    depends = Depends.CLUSTER
    sees = Sees.CLAIMS
    retry_on = frozenset(
        {ClusterEvent.DEVICES, ClusterEvent.NODE_LABELS, ClusterEvent.NODE_ALLOCATABLE}
    )

    def __init__(self, args: DynamicResourcesArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        rules = taint_rule_kind(self.features)
        self.reads = tuple(each for each in self.reads if each not in TAINT_RULES or each is rules)
        self._inventory = state.tracker(Inventory)
        if self.features.dra_extended_resource:
            state.tracker(ExtendedResources)
        self._serial = count()
        self._selections = Selections(state.budget)
        self._caches: BoundedCache[ClaimsToAllocate, AllocationCache] = BoundedCache(_CACHES)

    @classmethod
    def points_under(cls, features: Features) -> tuple[str, ...]:
        scores = features.scores_prioritized_lists
        return tuple(each for each in cls.points if scores or each != "score")

    def pre_enqueue(self, pod: Pod) -> str:
        if pod.shape.device_claims and isinstance(found := self._claims(pod), Refusal):
            return found.text
        return ""

    def pre_filter(self, pod: Pod) -> _Need | Refusal | None:
        served = self._served(pod) if self.state.device_resources else ()
        if not (pod.shape.device_claims or served):
            return None
        claims, inventory = self._claims(pod), self._inventory
        if isinstance(claims, Refusal) or not (claims or served):
            return claims if isinstance(claims, Refusal) else None
        allocated, unallocated = [], []
        for claim in claims:
            if allocation := inventory.allocation(claim):
                allocated.append((claim, _NO_NODE if self._failure(claim) else allocation.nodes))
            else:
                unallocated.append(claim)
            inventory.await_claim(claim.key, pod)
            if why := self._objection(claim, pod, is_allocated=allocation is not None):
                return Refusal(why, names=(claim.name,))
        if served:
            return self._with_extended(pod, served, allocated, unallocated)
        return _Need(allocated, [self._demand(unallocated)])

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        if need.leftover is not None:
            return [(self.state.nodes.alive, _LEFTOVER)]
        found = []
        if need.unserved:
            found.append((nodes_without(self.state.nodes, need.unserved), _UNSERVED))
        for demand in need.demands:
            for mask, obstacle in demand.obstacles():
                is_invalid = obstacle == CANNOT_ALLOCATE and self._meets_invalid_pools()
                found.append((mask, _reason(INVALID_POOLS if is_invalid else obstacle, demand)))
        for _, choice in need.allocated:
            found.append((~self._inventory.nodes_of(choice), _UNAVAILABLE))
        return found

    def may_abort(self, need: _Need) -> bool:
        return any(each.aborts for _, each in need.obstacles())

    def is_affected_by(self, other: Pod) -> bool:
        return False  # Devices belong to claims, which outlive an evicted pod.

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        if reason == _UNAVAILABLE:
            return "; ".join(
                f"claim {claim.name} {self._failure(claim) or f'is allocated for {choice}'}"
                for claim, choice in need.allocated
                if (rejected & ~self._inventory.nodes_of(choice)).any()
            )
        if reason.text == TIMED_OUT.text:
            return f"filterTimeout allows {self._tries:.0f} tries on a node"
        if need.leftover is not None:
            return f"claim {need.leftover.name} is left from an earlier attempt, and must go first"
        if reason == _UNSERVED:
            return f"needs {' and '.join(need.unserved)}, which no device class serves"
        if reason.text not in (CANNOT_ALLOCATE.text, INVALID_POOLS.text):
            return ""
        parts = []
        for claims, cache, nodes, _ in need.demands:
            if cache and (here := rejected if nodes is None else rejected & nodes).any():
                parts.append(describe_shortage(claims, cache.device_matcher, self._inventory, here))
        return "; ".join(dict.fromkeys(parts))

    def post_filter(self, pod: Pod, need: _Need | None, reached: Mask) -> PostFilterResult:
        if need is None:
            return PostFilterResult("no new claims to deallocate")
        if need.leftover is not None:
            deletion = Deletion(need.leftover, pod)
            return PostFilterResult("deletion of ResourceClaim completed", deletion)
        if need.unserved:
            reached = reached & ~nodes_without(self.state.nodes, need.unserved)
        for mask, _ in need.obstacles():
            reached = reached & ~mask
        post_filter_write = None
        for claim, choice in need.allocated:
            if claim.allocation and np.any(reached & ~self._inventory.nodes_of(choice)):
                if not self._inventory.other_consumers(claim, pod):
                    post_filter_write = Withdrawal(claim, pod, deallocates=True)
                    return PostFilterResult(
                        "deallocation of ResourceClaim completed", post_filter_write
                    )
                # Left by a binding that failed. Two such pods would each wait for the other.
                if claim.is_reserved_for(pod):
                    post_filter_write = Withdrawal(claim, pod, deallocates=False)
        return PostFilterResult("still not schedulable", post_filter_write)

    def reserve(self, need: _Need, pod: Pod, row: Row) -> DeviceReservation | None:
        inventory, uses = self._inventory, []
        for claim, _ in need.allocated:
            allocation = inventory.allocation(claim)
            assert allocation is not None
            uses.append(Use(claim, pod, allocation, inventory.grant(claim)))
        demand = next(e for e in need.demands if e.nodes is None or e.nodes[row.index])
        uses += self._allocate(demand, pod, row)
        for use in uses:
            inventory.hold(use)
        return DeviceReservation(inventory, uses, self.args.binding_timeout) if uses else None

    def pre_score(self, pod: Pod) -> _Preference:
        if not pod.shape.device_claims or isinstance(claims := self._claims(pod), Refusal):
            return _NO_PREFERENCE
        if not any(each.spec.has_subrequests for each in claims):
            return _NO_PREFERENCE
        if not isinstance(need := self.pre_filter(pod), _Need):
            return _NO_PREFERENCE
        if not (self._served(pod) or any(each.claims for each in need.demands)):
            return _NO_PREFERENCE
        return _Preference(need.demands, sum(self._worth(claim) for claim, _ in need.allocated))

    def normalize_score(self, need: _Preference, feasible: Feasible) -> Values:
        if not need.demands:
            return 0
        worth: Values = need.allocated
        for _, cache, nodes, _ in need.demands:
            if cache is not None:
                worth = worth + (cache.scores() if nodes is None else cache.scores() * nodes)
        return share_of_highest(worth, feasible)

    def _worth(self, claim: ResourceClaim) -> int:
        allocation = self._inventory.allocation(claim)
        assert allocation is not None
        met = {each.request for each in allocation.results}
        return sum(o.score for each in claim.spec.requests.options for o in each if o.name in met)

    def _failure(self, claim: ResourceClaim) -> str:
        """Why an allocated claim's devices will not become ready, if they will not."""
        if (unready := claim.unready) is None:
            return ""
        if unready.failure:
            return f"has device {unready.device}, whose condition {unready.condition} is True"
        if claim.has_timed_out(self.args.binding_timeout, self.state.now):
            return f"has waited past bindingTimeout for {unready.condition} on {unready.device}"
        return ""

    def _meets_invalid_pools(self) -> bool:
        is_reported = self.features.needs_complete_pools
        return is_reported and bool(self._inventory.published.counter_defects())

    def _allocate(self, demand: _Demand, pod: Pod, row: Row) -> Iterator[Use]:
        picks = demand.cache.allocate(row) if demand.cache else []
        assert not isinstance(picks, Obstacle)
        for index, claim in enumerate(demand.claims):
            mappings: tuple[RequestMapping, ...] = ()
            if claim.name == IN_MEMORY:
                # The pods of a trial may share a uid, and their shares of a device must differ.
                uid, mappings = f"{pod.uid} {next(self._serial)}", demand.mappings
                claim = replace(claim, name=unmade_name(pod), uid=uid)
            own = [each for each in picks if each.ask.claim == index]
            grant = make_grant(claim, own, row, self._inventory)
            yield Use(claim, pod, grant.allocation, grant, mappings)

    def _claims(self, pod: Pod) -> list[ResourceClaim] | Refusal:
        claims = {}
        for entry in pod.shape.device_claims:
            name = _claim_name(pod, entry)
            if isinstance(name, Refusal):
                return name
            if name is not None:
                key = f"{pod.namespace}/{name}"
                claim = self._inventory.claims.get(key)
                if why := _unusable(claim, pod, is_generated=not entry.resource_claim_name):
                    self._inventory.await_claim(key, pod)
                    return Refusal(f'resourceclaim "{name}" {why}', names=(name,))
                claims[key] = self._inventory.claims[key]
        return list(claims.values())

    def _objection(self, claim: ResourceClaim, pod: Pod, is_allocated: bool) -> str:
        if claim.spec.fault:
            return f'resourceclaim "{claim.name}" {claim.spec.fault}'
        if claim.spec.sharing_field and not self.features.dra_consumable_capacity:
            why = f"sets {claim.spec.sharing_field}, which needs the DRAConsumableCapacity feature"
            return f'resourceclaim "{claim.name}" {why}'
        if claim.unready and not self.features.dra_device_binding_conditions:
            why = "has a device that is not ready, and needs the DRADeviceBindingConditions feature"
            return f'resourceclaim "{claim.name}" {why}'
        if is_allocated:
            is_full = self._inventory.other_consumers(claim, pod) >= MOST_CONSUMERS
            most = f"is in use by {MOST_CONSUMERS} pods, the most that a claim allows"
            return f'resourceclaim "{claim.name}" {most}' if is_full else ""
        for options in claim.spec.requests.options:
            for option in options:
                known = self._inventory.classes.get(option.class_name)
                if known is None or known.fault:
                    why = f"cannot be read: {known.fault}" if known else "does not exist"
                    return f"request {option.name}: device class {option.class_name} {why}"
        return ""

    def _served(self, pod: Pod) -> Served:
        classes = self.state.device_resources
        return tuple([(n, classes[n]) for n, _ in pod.shape.requests.plain if n in classes])

    def _with_extended(
        self,
        pod: Pod,
        served: Served,
        allocated: list[tuple[ResourceClaim, NodeChoice]],
        unallocated: list[ResourceClaim],
    ) -> _Need | Refusal:
        inventory, demands = self._inventory, []
        for claim in inventory.extended_claims(pod):
            inventory.await_claim(claim.key, pod)
            # A Workload's trial says where its pods will fit. By then the claim will be gone.
            if pod.holder is None and (claim.allocation or not claim.terminating):
                return _Need([], [], leftover=claim)
        for nodes, lacked in node_groups(self.state.nodes, served):
            spec, mappings = extended_claim(pod.shape, lacked, self.features)
            claim = ResourceClaim(pod.namespace, IN_MEMORY, spec)
            if why := self._objection(claim, pod, is_allocated=False):
                return Refusal(why)
            demand = self._demand([*unallocated, claim] if mappings else unallocated)
            demands.append(demand._replace(nodes=nodes, mappings=mappings))
        names = (name for name, _ in pod.shape.requests.plain if may_be_served(name))
        unserved = tuple(name for name in names if name not in self.state.device_resources)
        return _Need(allocated, demands, unserved)

    def _demand(self, claims: list[ResourceClaim]) -> _Demand:
        return _Demand(claims, self._cache(claims) if claims else None)

    def _cache(self, claims: list[ResourceClaim]) -> AllocationCache:
        demand = ClaimsToAllocate.of(
            [each.spec.requests for each in claims], self._inventory.classes
        )
        cache = self._caches.get(demand)
        if cache is None or cache.is_cluttered:
            cache = AllocationCache(demand, self._inventory, self._selections, self._tries)
            self._caches.put(demand, cache)
        return cache

    @property
    def _tries(self) -> float:
        return self.args.filter_timeout * _TRIES_A_SECOND or math.inf


def _claim_name(pod: Pod, entry: PodResourceClaim) -> str | Refusal | None:
    """None where the controller has found that no claim is needed."""
    if entry.resource_claim_name:
        return entry.resource_claim_name
    if not (template := entry.resource_claim_template_name):
        return Refusal(f'resourceClaims entry "{entry.name}" names neither a claim nor a template')
    for status in pod.generated_claims:
        if status.name == entry.name:
            return status.resource_claim_name
    return Refusal(f'waiting for a resourceclaim to be made from the template "{template}"')


def _unusable(claim: ResourceClaim | None, pod: Pod, is_generated: bool) -> str:
    if claim is None:
        return "not found"
    if claim.terminating:
        return "is being deleted"
    if is_generated and not (claim.owner and claim.owner.is_to(pod)):
        return f"was not created for pod {pod} (pod is not owner)"
    return ""


def _reason(obstacle: Obstacle, demand: _Demand) -> Reason:
    prefix = "" if obstacle.claim is None else f"claim {demand.claims[obstacle.claim].key}"
    return Reason(prefix + obstacle.text, aborts=obstacle.aborts)
