"""Which devices there are, in which pools, which are taken, and which nodes that changed for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from berth.api.codec.kind import Auxiliary
from berth.api.core.constraints import NodeChoice
from berth.api.core.pod import Pod
from berth.api.core.shape import Shape
from berth.api.dra.claims import Allocation, ResourceClaim, ResourceClaimTemplate, Result
from berth.api.dra.devices import Device, DeviceClass, DeviceId, PoolId, Reach, ResourceSlice
from berth.api.dra.taint_rules import DeviceTaintRule
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Mask, Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.plugins.devices.extended import RequestMapping
from berth.pods.plugins.devices.pools import Pool, Pools
from berth.pods.plugins.node_affinity import chosen

_JOURNAL_LENGTH = 1 << 14
_MOST_AWAITED = 1 << 17


@dataclass(frozen=True)
class DeviceAllocation:
    """An allocation that berth has decided on."""

    allocation: Allocation
    manifest: dict[str, Any]  # As it is to be written.


@dataclass(frozen=True, eq=False)
class Use:
    """A pod's hold on a claim, from the decision until the claim's status shows it."""

    claim: ResourceClaim
    pod: Pod
    allocation: Allocation
    grant: DeviceAllocation | None  # None if the claim was seen allocated.
    mappings: tuple[RequestMapping, ...] = ()  # If it has any, the claim is yet to be made.

    @property
    def is_own(self) -> bool:
        """Whether the claim is made for the pod, and goes with it."""
        owner = self.claim.owner
        return bool(self.mappings) or (owner is not None and owner.is_to(self.pod))


class Usage(NamedTuple):
    """How much of a pool is allocated. It names no device, so like pools can be compared."""

    taken: tuple[bool, ...]  # For each device: it can serve no other request.
    # For each device that requests share: what they leave of each of its capacities.
    free: tuple[tuple[int, ...] | None, ...]
    counters: tuple[int, ...]  # What is left of each.


class Inventory(Tracker):
    """The DeviceClasses, ResourceSlices and ResourceClaims: upstream's `SharedDRAManager`."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.classes: dict[str, DeviceClass] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.templates: dict[tuple[str, str], ResourceClaimTemplate] = {}  # Only for trials.
        self.taken: Counter[DeviceId] = Counter()
        # By claim and result, since a claim's status and a pod's hold may both show one share.
        self.shares: dict[DeviceId, Counter[tuple[str, Result]]] = {}
        self.published = Pools(state.features)
        self._uses: dict[str, list[Use]] = {}
        self._extended: dict[tuple[str, str], set[str]] = {}  # Keys, by the owner's name.
        self._pools: dict[int, list[Pool]] = {}
        self._usage: dict[PoolId, WeakKeyDictionary[Pool, Usage]] = {}
        self._journal: list[int | PoolId] = []
        self._journal_start = 0
        # The pods that a change to each claim may help. Most changes help none, and wake none.
        self._awaited: dict[str, set[str]] = {}

    def learn(self, obj: Auxiliary, exists: bool) -> ClusterEvent | None:
        if isinstance(obj, ResourceClaim):
            return self._learn_claim(obj, exists)
        if isinstance(obj, ResourceClaimTemplate):
            self.templates[obj.namespace, obj.name] = obj
            if not exists:
                del self.templates[obj.namespace, obj.name]
            return None
        if isinstance(obj, ResourceSlice):
            self._learn_slice(obj, exists)
        elif isinstance(obj, DeviceTaintRule):
            self._learn_rule(obj, exists)
        elif not isinstance(obj, DeviceClass):
            return None
        elif exists:
            self.classes[obj.name] = obj
        else:
            self.classes.pop(obj.name, None)
        return self._wake()

    def add_node(self, row: Row) -> None:
        self._pools.pop(row.index, None)
        self._mark(row.index)

    remove_node = add_node

    def follows(self, shape: Shape) -> bool:
        return False  # Only a hold has `held_devices`.

    def assume(self, pod: Pod, row: Row) -> None:
        for key, allocation in pod.held_devices:
            self._take(key, allocation, 1)

    def forget(self, pod: Pod, row: Row) -> None:
        for key, allocation in pod.held_devices:
            self._take(key, allocation, -1)

    def extended_claims(self, pod: Pod) -> list[ResourceClaim]:
        """Those that exist for the pod's extended resources."""
        keys = sorted(self._extended.get((pod.namespace, pod.name), ()))
        claims = (self.claims[key] for key in keys)
        return [each for each in claims if each.owner and each.owner.is_to(pod)]

    def generated_claims(self, pod: Pod) -> dict[str, ResourceClaim]:
        """Those that exist from its templates, by its entry's name."""
        keys = {e.name: f"{pod.namespace}/{e.resource_claim_name}" for e in pod.generated_claims}
        found = {name: self.claims[key] for name, key in keys.items() if key in self.claims}
        return {name: claim for name, claim in found.items() if not claim.terminating}

    def own_allocations(self, pod: Pod) -> list[tuple[str, Allocation]]:
        """By claim, the devices that the pod has from templates and for extended resources."""
        claims = *self.extended_claims(pod), *self.generated_claims(pod).values()
        found = [(each.key, self.allocation(each)) for each in claims]
        found += [(each.claim.key, each.allocation) for each in self.unmade_uses(pod)]
        return [(key, allocation) for key, allocation in found if allocation]

    def named_allocations(self, pod: Pod) -> list[tuple[str, Allocation]]:
        """The same, for the claims that its spec names."""
        keys = (f"{pod.namespace}/{each.resource_claim_name}" for each in pod.shape.device_claims)
        found = ((key, self.allocation(self.claims[key])) for key in keys if key in self.claims)
        return [(key, allocation) for key, allocation in found if allocation]

    def unmade_uses(self, pod: Pod) -> list[Use]:
        uses = self._uses.get(f"{pod.namespace}/{unmade_name(pod)}", ())
        return [each for each in uses if each.pod.uid == pod.uid]

    def free_departed(self) -> Callable[[], None]:
        """For a trial: frees the own devices of pods that are on no node. Gives the undo.

        Such a claim goes with its pod, only a little later.
        """
        placed, departed = self.state.placed, []
        for claim in self.claims.values():
            if (owner := claim.owner) is None or owner.uid in placed:
                continue
            if _goes_with_its_pod(claim) and f"{claim.namespace}/{owner.name}" not in placed:
                departed.append((claim.key, claim.allocation))
        for use in chain.from_iterable(self._uses.values()):
            if use.pod.uid not in placed and use.pod.holder is None and use.grant and use.is_own:
                departed.append((use.claim.key, use.allocation))

        def take(sign: int) -> None:
            for key, allocation in departed:
                self.state.version += self._take(key, allocation, sign)

        take(-1)
        return partial(take, 1)

    def await_claim(self, key: str, pod: Pod) -> None:
        self._awaited.setdefault(key, set()).add(pod.uid)

    def uses(self, claim: ResourceClaim) -> list[Use]:
        return [each for each in self._uses.get(claim.key, ()) if each.claim.uid == claim.uid]

    def grant(self, claim: ResourceClaim) -> DeviceAllocation | None:
        """What a claim that is not seen allocated is about to get."""
        if claim.allocation is not None or claim.key not in self._uses:
            return None
        return next((each.grant for each in self.uses(claim) if each.grant), None)

    def allocation(self, claim: ResourceClaim) -> Allocation | None:
        grant = self.grant(claim)
        return grant.allocation if grant else claim.allocation

    def other_consumers(self, claim: ResourceClaim, pod: Pod) -> int:
        """How many other pods the claim is reserved for, or is about to be."""
        uids = {each.pod.uid for each in self.uses(claim)} | {pod.uid}
        for each in claim.consumers:
            if f"{claim.namespace}/{each.name}" not in uids:  # Offline, that is its uid.
                uids.add(each.uid or each.name)
        return len(uids) - 1

    def hold(self, use: Use) -> None:
        key = use.claim.key
        self._uses.setdefault(key, []).append(use)
        if not self.state.is_in_trial and (rest := self._awaited.pop(key, set()) - {use.pod.uid}):
            self._awaited[key] = rest
        if use.grant:
            self._take(key, use.allocation, 1)

    def release(self, use: Use) -> ClusterEvent | None:
        key = use.claim.key
        if use not in self._uses.get(key, ()):
            return None
        self._uses[key].remove(use)
        if not self._uses[key]:
            del self._uses[key]
        freed = use.grant is not None and self._take(key, use.allocation, -1)
        return self._wake() if freed or key in self._awaited else None

    def pools(self, row: Row) -> list[Pool]:
        """The same list is given until the node or its slices change."""
        if (pools := self._pools.get(row.index)) is None:
            pools = self.published.gather(row.node.name, partial(self._is_reached, row))
            self._pools[row.index] = pools
        return pools

    def usage(self, pool: Pool) -> Usage:
        if (known := self._usage.get(pool.id)) is None:
            known = self._usage[pool.id] = WeakKeyDictionary()
        if (usage := known.get(pool)) is None:
            usage = known[pool] = self._measure(pool)
        return usage

    def nodes_of(self, choice: NodeChoice) -> Mask:
        nodes = self.state.nodes
        return nodes.memo((Inventory, choice), lambda: chosen(nodes, choice))

    @property
    def position(self) -> int:
        return self._journal_start + len(self._journal)

    def changed_since(self, position: int) -> set[int | PoolId] | None:
        """Rows whose slices or own devices changed, and shared pools whose devices' use did.

        None if that is too long ago to tell.
        """
        start = position - self._journal_start
        return None if start < 0 else set(self._journal[start:])

    def _learn_claim(self, claim: ResourceClaim, exists: bool) -> ClusterEvent | None:
        old = self.claims.pop(claim.key, None)
        if exists:
            self.claims[claim.key] = claim
            self._take(claim.key, claim.allocation, 1)
        freed = old is not None and self._take(old.key, old.allocation, -1)
        if old is not None and old.is_extended and old.owner:
            keys = self._extended[old.namespace, old.owner.name]
            keys.remove(old.key)
            if not keys:
                del self._extended[old.namespace, old.owner.name]
        if old is not None and _goes_with_its_pod(old):
            # A hold may keep the devices taken, for a pod that waits for them.
            freed |= old.allocation is not None and not (exists and claim.allocation)
        if exists and claim.is_extended and claim.owner:
            self._extended.setdefault((claim.namespace, claim.owner.name), set()).add(claim.key)
        if self.state.is_in_trial and not exists:  # It stood for one that is yet to be made.
            self._awaited.pop(claim.key, None)
        if freed or claim.key in self._awaited or len(self._awaited) > _MOST_AWAITED:
            return self._wake()
        self.state.version += 1
        return None

    def _wake(self) -> ClusterEvent:
        if not self.state.is_in_trial:
            self._awaited.clear()  # Every pod that waits is asked again, and says what for.
        return ClusterEvent.DEVICES

    def _learn_slice(self, slice_: ResourceSlice, exists: bool) -> None:
        if old := self.published.slices.get(slice_.name):
            self._outdate(old.pool)
            self.published.remove(old)
        if exists:
            self.published.add(slice_)
            self._outdate(slice_.pool)

    def _learn_rule(self, rule: DeviceTaintRule, exists: bool) -> None:
        published = self.published
        old = published.rules.pop(rule.name, None)
        if exists:
            published.rules[rule.name] = rule
            if rule == old:  # Its status changes with each pod that it evicts.
                return
        for pool in published.by_pool:
            if rule.selects_from(pool) or (old and old.selects_from(pool)):
                published.forget(pool)
                self._outdate(pool)

    def _outdate(self, pool: PoolId) -> None:
        """Every node that sees some of the pool must gather its pools again."""
        self._usage.pop(pool, None)
        if not self._pools:
            return
        nodes, slices = self.state.nodes, self.published.by_pool[pool].values()
        for name, choice in {(r.node_name, r.nodes) for each in slices for r in each.reaches}:
            if not name:
                for index in self.nodes_of(choice).nonzero()[0].tolist():
                    if index in self._pools:
                        self.add_node(nodes.row(index))
            elif (row := nodes.by_name.get(name)) and row.index in self._pools:
                self.add_node(row)

    def _is_reached(self, row: Row, reach: Reach) -> bool:
        if reach.node_name:
            return reach.node_name == row.node.name
        return bool(self.nodes_of(reach.nodes)[row.index])

    def _measure(self, pool: Pool) -> Usage:
        taken, shares, counters = self.taken, self.shares, pool.generation.counters.copy()
        for device, draws in pool.generation.draws.items():
            if device in taken or device in shares:
                for index, amount in draws:
                    counters[index] -= amount
        self.state.budget.spent += (len(pool.devices) + len(pool.generation.draws)) / 5
        # A device that no longer allows sharing may still have shares.
        is_taken = [
            each.id in taken or (each.id in shares and not each.traits.allows_multiple)
            for each in pool.devices
        ]
        free = [self._free(each) if each.id in shares else None for each in pool.devices]
        return Usage(tuple(is_taken), tuple(free), tuple(counters))

    def _free(self, device: Device) -> tuple[int, ...]:
        free = {each.name: each.value for each in device.terms.capacity}
        for _, share in self.shares[device.id]:
            for name, amount in share.consumed:
                if name in free:
                    free[name] -= amount
        return tuple(free.values())

    def _take(self, claim: str, allocation: Allocation | None, sign: int) -> bool:
        """Returns whether any device or share went from free to taken, or back."""
        if allocation is None:
            return False
        flipped = False
        for result in allocation.results:
            if result.admin_access:
                continue
            device = result.device_id
            if result.share_id:
                count = _count(self.shares.setdefault(device, Counter()), (claim, result), sign)
                if not self.shares[device]:
                    del self.shares[device]
            else:
                count = _count(self.taken, device, sign)
            if count == (sign > 0):
                flipped = True
                self._mark_pool(device[:2])
        return flipped

    def _mark_pool(self, pool: PoolId) -> None:
        self._usage.pop(pool, None)
        for home in self.published.homes.get(pool, ()):
            if not home:
                self._mark(pool)
            elif row := self.state.nodes.by_name.get(home):
                self._mark(row.index)

    def _mark(self, changed: int | PoolId) -> None:
        self._journal.append(changed)
        if len(self._journal) > _JOURNAL_LENGTH:
            self._journal_start += len(self._journal)
            self._journal.clear()


def unmade_name(pod: Pod) -> str:
    """Of its claim for extended resources, until that is made. No real claim's ends in a dash."""
    return f"{pod.name}-extended-resources-"


def _goes_with_its_pod(claim: ResourceClaim) -> bool:
    """An owner that is not the claim's one consumer may be no pod at all."""
    if (owner := claim.owner) is None:
        return False
    return claim.is_extended or [each.name for each in claim.consumers] == [owner.name]


def _count(counts: Counter[Any], key: object, sign: int) -> int:
    count = counts[key] = counts[key] + sign
    if not count:
        del counts[key]
    return count
