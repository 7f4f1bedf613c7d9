"""Chooses a Workload's flavors, victims and size: the counterpart of Kueue's `flavorassigner`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import partial
from itertools import islice

from berth.admission.assignment import (
    FIT,
    NO_CANDIDATES,
    NO_FIT,
    PREEMPT,
    RECLAIM,
    Assignment,
    FlavorAttempt,
    Mode,
    NodeFitFailure,
    PodSetAssignment,
    QuotaShortfall,
    Target,
)
from berth.admission.backfill.reservations import Reservations
from berth.admission.cache.cache import Cache, charge_of
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.node_fit import Barred, best_on_nodes, narrower
from berth.admission.preemption.classical import classical_preemptions
from berth.admission.preemption.fair_sharing import fair_preemptions
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.preemption.targets import IN_QUEUE, TargetSearch
from berth.admission.resource_node import FlavorResource
from berth.admission.workload.info import NO_ROOM, LastTriedFlavors, WorkloadInfo, held_admission
from berth.admission.workload.resources import PodSetResources
from berth.api.core.constraints import NodeChoice
from berth.api.core.requests import PODS
from berth.api.core.taints import BLOCKING, untolerated
from berth.api.kueue.common import canonical
from berth.api.kueue.queues import FlavorFungibility
from berth.api.kueue.workload import Admission
from berth.config.kueue import AdmissionConfig

_MILDEST_FIRST = (NO_ROOM, "WaitingForQuota", "ExceedsMaxQuota", "NoMatchingFlavor")
_MOST_OPTIONS = 16
_LASTING = ("ExceedsMaxQuota", "NoMatchingFlavor", "TopologyPlacementFailed")


class FlavorAssigner:
    """Makes assignments for one Workload in one queue. It leaves the cache as it found it."""

    def __init__(
        self,
        config: AdmissionConfig,
        cache: Cache,
        gangs: Gangs | None,
        info: WorkloadInfo,
        queue: ClusterQueueState,
        preemptors: Preemptors | None = None,
        gone: Collection[str] = (),
        reservations: Reservations | None = None,
    ) -> None:
        self._reservations = reservations if reservations and reservations.binding else None
        self._config, self._cache, self._gangs = config, cache, gangs
        self._began = gangs.pods.placer.work if gangs else 0.0
        self._info, self._queue = info, queue
        self._awaited = preemptors.awaited_by(info, queue) if preemptors else ()
        self._spared = spared = preemptors.spared_by(info) if preemptors else ()
        self._exempt = {*gone, *(each.uid for each in spared)} if spared else gone
        # By pod set, what the slice that it would replace holds.
        self._held: dict[str, dict[FlavorResource, int]] = {}
        if info.is_slice and (old := cache.slices.replaced_by(info, queue.name)):
            self._take_over(old)
        self._starts: Mapping[tuple[int, int], int] = {}
        self._pinned: list[PodSetAssignment] = []
        self._barred: Barred = {}
        self._searched: dict[tuple[FlavorResource, int], list[Target]] = {}

    def _take_over(self, old: WorkloadInfo) -> None:
        """One that is being evicted has nothing to hand on."""
        if (admission := held_admission(old.workload)) and not old.is_evicted:
            self._exempt = {*self._exempt, old.uid}
            for each in admission.pod_set_assignments:
                part = Admission(admission.cluster_queue, (each,))
                self._held[each.name] = charge_of(old, part, self._cache.hierarchy).usage

    def assign(
        self, last_tried: LastTriedFlavors = (), like: Assignment | None = None
    ) -> Assignment:
        """The whole Workload, or else the most of it that can get in. `like` fixes the flavors."""
        self._starts, self._pinned = dict(last_tried), like.pod_sets if like else []
        whole, slack = self._assign_reduced(0, 1), 0
        for resources in self._info.total_requests.pod_sets:
            slack += resources.count - resources.min_count
        assignment = self._reduce_pod_sets(whole, slack) if slack and not whole.is_viable else whole
        if self._spared and not assignment.is_viable:
            names = " and ".join(sorted(str(each.workload) for each in self._spared))
            message = f"preempting {names} again would go round in a ring"
            assignment.pod_sets[-1].messages.append(message)
        return assignment

    def assign_as(self, old: Assignment) -> Assignment:
        """With the same flavors and the same counts."""
        self._pinned = old.pod_sets
        return self._assign_reduced(*old.cut)

    def _reduce_pod_sets(self, whole: Assignment, slack: int) -> Assignment:
        """Partial admission, as Kueue's `PodSetReducer`: the largest size that gets in."""
        cut = bisect_left(
            range(slack + 1), True, key=lambda k: self._assign_reduced(k, slack).is_viable
        )
        if cut > slack and self._gangs is None and self._reservations is None:
            return whole
        # If the nodes refuse even the smallest, it is they that it waits for.
        smaller = self._assign_reduced(min(cut, slack), slack)
        return smaller if smaller.is_viable or smaller.node_failures or smaller.held_back else whole

    def assign_all_groups(self) -> Assignment:
        """`assign`, with attempts for the resource groups that a failure never came to."""
        assignment = self.assign()
        pod_set = assignment.pod_sets[-1]
        tried = {each.flavor for each in pod_set.attempts}
        for group, requests in self._by_group(pod_set.requests):
            if self._queue.spec.resource_groups[group].flavors[0].name not in tried:
                self._find_flavor_for_pod_set(assignment, pod_set, group, requests)
        return assignment

    def _by_group(self, requests: dict[str, int]) -> Iterable[tuple[int, dict[str, int]]]:
        groups: dict[int, dict[str, int]] = {}
        for name, amount in requests.items():
            if (group := self._queue.group_of.get(name)) is not None:
                groups.setdefault(group, {})[name] = amount
        return sorted(groups.items()) if len(groups) > 1 else groups.items()

    def _assign_reduced(self, cut: int, slack: int) -> Assignment:
        """With `cut` in `slack` of the optional pods left out."""
        assignment = self._assign_flavors(cut, slack)
        if (self._gangs is None and self._reservations is None) or not assignment.is_viable:
            return assignment
        return best_on_nodes(assignment, partial(self._assign_without, cut, slack), self._judge)

    def _assign_without(self, cut: int, slack: int, barred: Barred) -> Assignment:
        starts, self._starts, self._barred = self._starts, {}, barred
        found = self._assign_flavors(cut, slack)
        self._starts, self._barred = starts, {}
        return found

    def _judge(self, assignment: Assignment) -> NodeFitFailure | None:
        """Why one that quota allows cannot be had, because of a reservation or of the nodes."""
        reserved = self._reservations.to_respect(assignment) if self._reservations else ()
        for each in reserved:
            if (failure := each.quota_failure(assignment)) is not None:
                return failure
        if self._gangs is None:
            return None
        search = partial(self._search, assignment.usage, assignment.short)
        return self._gangs.node_fit(assignment, reserved).check(search, self._began)

    def _assign_flavors(self, cut: int, slack: int) -> Assignment:
        """Kueue's `assignFlavors`: by quota and topology, with no trial of pods."""
        assignment, needs_nodes = Assignment(self._info, self._queue, cut=(cut, slack)), False
        shared: dict[int, dict[str, str]] = {}
        for resources in self._info.total_requests.pod_sets:
            pod_set = self._unassigned(resources, cut, slack)
            assignment.pod_sets.append(pod_set)
            if resources.partner is None:
                totals = self._beyond_held(pod_set) if self._held else pod_set.requests
                self._assign_requests(assignment, pod_set, totals, pod_set.flavors)
            else:
                self._assign_in_group(assignment, pod_set, resources.partner, shared)
            if assignment.mode is NO_FIT:
                return assignment
            if pod_set.count and (resources.topology or self._queue.has_only_topologies):
                needs_nodes = True
        if self._held:  # What it no longer needs is free only once the old slice has finished.
            assignment.usage = {fr: max(0, amount) for fr, amount in assignment.usage.items()}
        if needs_nodes:
            self._assign_topology(assignment)
        if NO_FIT < assignment.mode < FIT:
            on_nodes = assignment if needs_nodes else None
            assignment.victims = self._get_targets(assignment.usage, assignment.short, on_nodes)
        return assignment

    def _beyond_held(self, pod_set: PodSetAssignment) -> dict[str, int]:
        held = {name: n for (_, name), n in self._held.get(pod_set.resources.name, {}).items()}
        return {name: amount - held.get(name, 0) for name, amount in pod_set.requests.items()}

    def _unassigned(self, resources: PodSetResources, cut: int, slack: int) -> PodSetAssignment:
        count = resources.count - (resources.count - resources.min_count) * cut // slack
        totals = {name: amount * count for name, amount in resources.quota_requests}
        if PODS in self._queue.group_of:
            totals[PODS] = count
        return PodSetAssignment(resources, count, totals)

    def _assign_in_group(
        self,
        assignment: Assignment,
        pod_set: PodSetAssignment,
        partner: int,
        shared: dict[int, dict[str, str]],
    ) -> None:
        """The first of a pod set group chooses for both. `shared` keeps that, by its index."""
        if (flavors := shared.get(partner)) is None:
            flavors = shared[len(assignment.pod_sets) - 1] = {}
            other = self._unassigned(self._info.total_requests.pod_sets[partner], *assignment.cut)
            both = Counter(pod_set.requests)
            both.update(other.requests)
            self._assign_requests(assignment, pod_set, both, flavors)
        if not pod_set.requests:  # It needs a flavor all the same, to be given a domain.
            levels = self._cache.hierarchy.levels
            pod_set.requests = {name: 0 for name, flavor in flavors.items() if levels(flavor)}
        pod_set.flavors = {name: flavors[name] for name in pod_set.requests if name in flavors}

    def _assign_requests(
        self,
        assignment: Assignment,
        pod_set: PodSetAssignment,
        totals: dict[str, int],
        flavors: dict[str, str],
    ) -> None:
        """Notes in `flavors` the flavor of each resource."""
        group_of = self._queue.group_of
        for name, amount in totals.items():
            if amount and name not in group_of and not self._config.ignores_undeclared:
                pod_set.messages.append(f"resource {name} unavailable in ClusterQueue")
                assignment.mode, assignment.reason = NO_FIT, "NoMatchingFlavor"
                return
        for group, requests in self._by_group(totals):
            first = len(pod_set.attempts)
            chosen = self._find_flavor_for_pod_set(assignment, pod_set, group, requests)
            if chosen is None:
                _refuse(assignment, pod_set, pod_set.attempts[first:])
                return
            if chosen.mode is not FIT:
                for each in pod_set.attempts[first:]:
                    pod_set.messages += each.messages
                for shortfall in chosen.shortfalls:
                    assignment.short.add((chosen.flavor, shortfall.resource))
            for name in requests:
                flavors[name] = chosen.flavor
            if chosen.mode < assignment.mode:
                assignment.mode = chosen.mode
            if chosen.highest_level > assignment.level:
                assignment.level = chosen.highest_level
        for name, flavor in flavors.items():
            assignment.usage[flavor, name] = assignment.usage.get((flavor, name), 0) + totals[name]

    def _find_flavor_for_pod_set(
        self,
        assignment: Assignment,
        pod_set: PodSetAssignment,
        group: int,
        requests: dict[str, int],
    ) -> FlavorAttempt | None:
        """Kueue's `findFlavorForPodSets`, for one resource group."""
        spec, key = self._queue.spec, (len(assignment.pod_sets) - 1, group)
        flavors, search, best = spec.resource_groups[group].flavors, spec.flavor_fungibility, None
        partner = pod_set.resources.partner
        members = key[:1] if partner is None else (key[0], partner)
        for index in range(self._starts.get(key, 0), len(flavors)):
            name = flavors[index].name
            if self._pinned and all(name not in self._pinned[e].flavors.values() for e in members):
                continue
            attempt = self._attempt(assignment, pod_set.resources, name, requests)
            if self._barred and (barred := [e for e in members if (e, name) in self._barred]):
                attempt.mode, attempt.reason = NO_FIT, NO_ROOM
                attempt.messages += filter(None, [self._barred[barred[0], name]])
            pod_set.attempts.append(attempt)
            if not _should_try_next_flavor(attempt, search):
                if index + 1 < len(flavors):
                    assignment.last_tried += ((key, index + 1),)
                return attempt
            if attempt.mode is not NO_FIT and (
                best is None
                or _preference(attempt.mode, attempt.level, search)
                > _preference(best.mode, best.level, search)
            ):
                best = attempt
        return best

    def _attempt(
        self,
        assignment: Assignment,
        resources: PodSetResources,
        flavor: str,
        requests: dict[str, int],
    ) -> FlavorAttempt:
        mismatch = self._check_flavor(resources, flavor, requests)
        if not mismatch and resources.partner is not None:
            partner = self._info.total_requests.pod_sets[resources.partner]
            mismatch = self._check_flavor(partner, flavor, requests)
        if mismatch:
            return FlavorAttempt(flavor, NO_FIT, reason="NoMatchingFlavor", messages=[mismatch])
        attempt, search = FlavorAttempt(flavor), self._queue.spec.flavor_fungibility
        for name, amount in requests.items():
            earlier = assignment.usage.get((flavor, name), 0)
            mode, level = self._fits_resource_quota(attempt, name, earlier, amount)
            if level > attempt.highest_level:
                attempt.highest_level = level
            if _preference(mode, level, search) < _preference(attempt.mode, attempt.level, search):
                attempt.mode, attempt.level = mode, level
        return attempt

    def _fits_resource_quota(
        self, attempt: FlavorAttempt, name: str, earlier: int, asked: int
    ) -> tuple[Mode, int]:
        """Kueue's `fitsResourceQuota`. Gives the mode and the level of borrowing."""
        queue, fr, amount = self._queue, (attempt.flavor, name), earlier + asked
        if (available := queue.available(fr)) < 0:
            available = 0
        level, may_reclaim = queue.borrow_level(fr, amount)
        if amount <= available:
            return FIT, level
        most, what = queue.potential_available(fr), f"quota for {name} in flavor {attempt.flavor}"
        attempt.shortfalls.append(QuotaShortfall(name, amount, available, most))
        if amount > most:
            attempt.reason = "ExceedsMaxQuota"
            attempt.messages.append(
                f"insufficient {what}, previously considered podsets requests"
                f" ({canonical(name, earlier)}) + current podset request ({canonical(name, asked)})"
                f" > maximum capacity ({canonical(name, most)})"
            )
            return NO_FIT, 0
        attempt.reason = attempt.reason or "WaitingForQuota"
        missing = canonical(name, amount - available)
        attempt.messages.append(f"insufficient unused {what}, {missing} more needed")
        must_borrow = amount > queue.subtree_quota[fr] and not may_reclaim
        if must_borrow and not (
            self._can_preempt_while_borrowing() or (self._pinned and self._awaited)
        ):
            return NO_FIT, level
        if victims := self._get_targets({fr: amount}, {fr}):
            return self._simulate_preemption(victims, fr, amount)
        return NO_CANDIDATES, level

    def _simulate_preemption(
        self, victims: list[Target], fr: FlavorResource, amount: int
    ) -> tuple[Mode, int]:
        """Kueue's `PreemptionOracle.SimulatePreemption`."""
        self._cache.remove(each.info for each in victims)
        level, _ = self._queue.borrow_level(fr, amount)
        self._cache.restore(each.info for each in victims)
        is_own = any(each.reason == IN_QUEUE for each in victims)
        return PREEMPT if is_own else RECLAIM, level

    def _can_preempt_while_borrowing(self) -> bool:
        """Kueue's `canPreemptWhileBorrowing`."""
        policy = self._queue.spec.preemption
        return policy.borrow_within_cohort.policy != "Never" or (
            bool(self._config.fair_strategies) and policy.reclaim_within_cohort != "Never"
        )

    def _get_targets(
        self,
        usage: dict[FlavorResource, int],
        short: set[FlavorResource],
        on_nodes: Assignment | None = None,
    ) -> list[Target]:
        """Kueue's `GetTargets`."""
        # For a request of one resource, the search that judged the flavor is the final one too.
        key = next(iter(usage.items())) if len(usage) == 1 and on_nodes is None else None
        if key in self._searched:
            return self._searched[key]

        has_room = None if on_nodes is None else partial(self._has_room, on_nodes)
        victims = self._search(usage, short, has_room)
        if key is not None:
            self._searched[key] = victims
        return victims

    def _has_room(self, assignment: Assignment) -> bool:
        return not assignment.assign_topology(self._cache)

    def _search(
        self,
        usage: dict[FlavorResource, int],
        short: set[FlavorResource],
        has_room: Callable[[], bool] | None,
    ) -> list[Target]:
        search = TargetSearch(
            self._info, self._queue, usage, short, self._cache, has_room, self._exempt
        )
        if self._awaited and (victims := search.among(self._awaited)):
            return victims
        if self._config.fair_strategies:
            return fair_preemptions(search, self._config)
        return classical_preemptions(search)

    def _assign_topology(self, assignment: Assignment) -> None:
        if assignment.mode is FIT:
            if (failure := assignment.assign_topology(self._cache)) is None:
                return
            failure[0].messages.append(failure[1])
            assignment.mode = PREEMPT
        if failure := assignment.assign_topology(self._cache, empty=True):
            failure[0].messages = failure[0].messages or [failure[1]]
            assignment.mode, assignment.reason = NO_FIT, "TopologyPlacementFailed"
        for pod_set in assignment.topology_pod_sets():
            assignment.short.update((flavor, name) for name, flavor in pod_set.flavors.items())

    def _check_flavor(self, resources: PodSetResources, name: str, requests: Container[str]) -> str:
        """Kueue's `checkFlavorForPodSets`: why its topology, taints or labels do not suit."""
        spec = self._cache.hierarchy.flavors[name].spec
        if self._held:
            for flavor, resource in self._held.get(resources.name, ()):
                if flavor != name and resource in requests:
                    why = f"the original workload is assigned: {flavor}"
                    return f"could not assign {name} flavor since {why}"
            if spec.topology_name:
                return f'Flavor "{name}" has a topology, in which an elastic job cannot grow'
        if (resources.topology or spec.topology_name) and (
            why := self._check_topology(resources, name, requests)
        ):
            return f'Flavor "{name}" {why}'
        if spec.node_taints:
            tolerations = resources.tolerations + spec.tolerations
            for taint in untolerated(spec.node_taints, tolerations, BLOCKING):
                printed = f"{{{taint.key} {taint.value} {taint.effect} <nil>}}"  # As Go prints it.
                return f"untolerated taint {printed} in flavor {name}"
        if resources.node_choice and not _allows(resources.node_choice, spec.node_labels):
            return f"flavor {name} doesn't match node affinity"
        return ""

    def _check_topology(
        self, resources: PodSetResources, flavor: str, requests: Container[str]
    ) -> str:
        levels = self._cache.hierarchy.levels(flavor)
        if (
            resources.topology
            and not levels
            and any(each in requests for each, _ in resources.node_requests)
        ):
            return "does not support TopologyAwareScheduling"
        asked = resources.level, *(level for level, _ in resources.slices)
        if levels and any(level and level not in levels for level in asked):
            return "does not contain the requested level"
        if levels and not resources.topology and not self._queue.has_only_topologies:
            return "supports only TopologyAwareScheduling"
        return ""


class _WithoutVictims(FlavorAssigner):
    def smallest(self) -> Assignment:
        return self._assign_flavors(1, 1)

    def _search(
        self,
        usage: dict[FlavorResource, int],
        short: set[FlavorResource],
        has_room: Callable[[], bool] | None,
    ) -> list[Target]:
        return []


class _ByQuota(FlavorAssigner):
    def options(self, cut: int) -> list[Assignment]:
        """With a `cut` of 1, for its smallest size."""
        found, todo = dict[object, Assignment](), list[Barred]([{}])
        if self._held:  # An elastic job that runs grows only into what is free.
            return []
        has_choice = any(len(each.flavors) > 1 for each in self._queue.spec.resource_groups)
        for barred in islice(todo, _MOST_OPTIONS):  # It grows on the way.
            assignment = self._assign_without(cut, 1, barred)
            key = tuple([tuple(each.flavors.values()) for each in assignment.pod_sets])
            is_new = assignment.mode is FIT and found.setdefault(key, assignment) is assignment
            if is_new and has_choice:
                todo += narrower(barred, assignment, len(assignment.pod_sets) - 1, "")
        return list(found.values())

    def _assign_topology(self, assignment: Assignment) -> None:
        """Its domains are chosen for the time at which it has room."""


class _WhenIdle(_ByQuota):
    def _fits_resource_quota(
        self, attempt: FlavorAttempt, name: str, earlier: int, asked: int
    ) -> tuple[Mode, int]:
        if earlier + asked <= self._queue.potential_available((attempt.flavor, name)):
            return FIT, 0
        attempt.reason = "ExceedsMaxQuota"
        return NO_FIT, 0


def unused_quota_assignments(
    config: AdmissionConfig, cache: Cache, info: WorkloadInfo, queue: ClusterQueueState
) -> list[Assignment]:
    """The choices of flavors that quota allows now, with no preemption, whatever the nodes say."""
    assigner = _ByQuota(config, cache, None, info, queue)
    return assigner.options(0) or assigner.options(1)


def idle_assignments(
    config: AdmissionConfig, cache: Cache, info: WorkloadInfo, queue: ClusterQueueState
) -> list[Assignment]:
    """The choices of flavors that quota would allow its smallest size if nothing ran."""
    return _WhenIdle(config, cache, None, info, queue).options(1)


def lasting_refusal(
    config: AdmissionConfig, cache: Cache, info: WorkloadInfo, queue: ClusterQueueState
) -> Assignment | None:
    """The failed assignment, if even an idle queue would refuse the Workload. Tries no node."""
    assignment = _WithoutVictims(config, cache, None, info, queue).smallest()
    return assignment if assignment.mode is NO_FIT and assignment.reason in _LASTING else None


def _refuse(assignment: Assignment, pod_set: PodSetAssignment, tried: list[FlavorAttempt]) -> None:
    pod_set.messages = [message for each in tried for message in each.messages]
    reasons = (each.reason for each in tried)
    assignment.reason = min(reasons, key=_MILDEST_FIRST.index, default="NoMatchingFlavor")
    assignment.mode = NO_FIT


def _allows(choice: NodeChoice, labels: Mapping[str, str]) -> bool:
    """Only the keys that the flavor defines are judged."""
    alternatives = [term.labels for term in choice.terms] if choice.terms else [()]
    return any(
        all(each.accepts(labels[each.key]) for each in requirements if each.key in labels)
        for requirements in (choice.selector.requirements + term for term in alternatives)
    )


def _should_try_next_flavor(attempt: FlavorAttempt, search: FlavorFungibility) -> bool:
    """Kueue's `shouldTryNextFlavor`, which applies whenCanPreempt and whenCanBorrow."""
    if attempt.mode <= NO_CANDIDATES:
        return True
    if attempt.mode is not FIT and search.when_can_preempt == "TryNextFlavor":
        return True
    return attempt.level != 0 and search.when_can_borrow != "MayStopSearch"


def _preference(mode: Mode, level: int, search: FlavorFungibility) -> tuple[int, int, int]:
    """The higher is the better, as in Kueue's `isPreferred`."""
    tier = mode if mode < PREEMPT else PREEMPT
    if search.preference == "PreemptionOverBorrowing":
        return tier, -level, mode
    return tier, mode, -level
