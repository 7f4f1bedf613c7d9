"""Finds a node for every pod of a job, by the cycle that places any pod. Nothing stays changed."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.core.constraints import NO_POD_TERMS
from berth.api.core.pod import Pod
from berth.api.core.pod_spec import PodResourceClaim
from berth.api.dra.claims import ConsumerReference, ResourceClaim
from berth.api.storage.volumes import Claim, ClaimKey, default_class
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import ONE_TRIAL, OverBudget
from berth.pods.cache.state import ClusterState, VictimScope
from berth.pods.cache.views import Integers, Mask, Row, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.cycle import SchedulingCycle, reserve
from berth.pods.framework.fit_error import Awaited, Diagnosis, FitError, first_failures
from berth.pods.framework.interface import PluginError, Rejections
from berth.pods.framework.runtime import Plan, Rule
from berth.pods.framework.score_cache import ScoreCache
from berth.pods.gang.batches import Batch, Hints, NoRoom, Placement, bulk
from berth.pods.plugins.devices.inventory import Inventory
from berth.pods.plugins.devices.plugin import own_devices
from berth.pods.plugins.node_resources_fit import Needs, NodeResourcesFit
from berth.pods.plugins.volumes.held import volumes_to_hold
from berth.pods.plugins.volumes.storage import Storage
from berth.pods.trial import Trial

_ANY_NUMBER = 2**31


class Ceiling:
    """How many pods of one kind each node could take. Valid until the cluster next changes.

    It is exact where only a pod's size and the nodes' labels and taints matter. So a job that is
    too big costs no trial, however many pods it has.
    """

    def __init__(
        self,
        fixed: tuple[Rule, ...],
        fit: Rule | None,
        score_cache: ScoreCache,
        state: ClusterState,
    ) -> None:
        self.version, self._nodes, self._fit = state.version, state.nodes, fit
        self._fixed, self._score_cache = fixed, score_cache
        self.eligible = state.nodes.memo((Ceiling, fixed), self._find_eligible)
        self.by_row = self._copies(is_empty=False)
        self.total = int(self.by_row.sum())

    @property
    def needs(self) -> Needs:
        needs: Needs = self._fit.need if self._fit else ()  # type: ignore[assignment]
        return needs

    @cached_property
    def when_empty(self) -> Integers:
        return self._copies(is_empty=True)

    @cached_property
    def free_shares(self) -> Values:
        """How many such pods each node's free room is worth, fractions included."""
        shares = np.full(len(self.eligible), float(_ANY_NUMBER))
        for name, amount, _, is_served in self.needs:
            if amount:
                own = self._free(name) / amount
                shares = np.minimum(shares, self._unless_served(own, name, is_served))
        return shares

    @cached_property
    def overflow(self) -> tuple[str, Awaited]:
        """Why one more would not fit, once every node had taken all that it can."""
        results = [(rule, self._score_cache.rejections(rule)) for rule in self._fixed]
        if self._fit is not None:
            short: Rejections = [
                (self._unless_served(self._free(name) // amount, name, served) <= self.by_row, why)
                for name, amount, why, served in self.needs
            ]
            results.append((self._fit, short))
        rejections = list(first_failures(results, self._nodes.alive))
        awaited = Awaited.of(dict.fromkeys(each.rule for each in rejections))
        return Diagnosis.of(len(self._nodes), rejections).summary, awaited

    def _find_eligible(self) -> Mask:
        eligible = self._nodes.alive.copy()
        for rule in self._fixed:
            for mask, _ in self._score_cache.rejections(rule):
                eligible &= np.logical_not(mask)
        return eligible

    def _free(self, name: str) -> Values:
        return self._nodes.allocatable[name] - self._nodes.requested[name]

    def _unless_served(self, copies: Values, name: str, is_served: bool) -> Values:
        """Only a trial can tell how many pods a node's devices serve."""
        return np.where(self._nodes.offers(name), copies, _ANY_NUMBER) if is_served else copies

    def _copies(self, is_empty: bool) -> Integers:
        copies: Integers = self.eligible * np.int64(_ANY_NUMBER)
        for name, amount, _, is_served in self.needs:
            if amount:
                free = self._nodes.allocatable[name] if is_empty else self._free(name)
                np.minimum(copies, self._unless_served(free // amount, name, is_served), out=copies)
        return np.maximum(copies, 0, out=copies)


class Ceilings:
    """The latest Ceiling for each recent kind of pod."""

    def __init__(self, score_cache: ScoreCache, state: ClusterState) -> None:
        self._score_cache, self._state = score_cache, state
        self._kept: BoundedCache[Hashable, Ceiling] = BoundedCache(32)

    def of(self, plan: Plan) -> Ceiling:
        fit = next((r for r in plan.filters if isinstance(r.plugin, NodeResourcesFit)), None)
        key = plan.by_nodes.filters, fit
        known = self._kept.get(key)
        if known is None or known.version != self._state.version:
            known = self._kept.put(key, Ceiling(*key, self._score_cache, self._state))
        return known


_MOST_DOMAINS = 16
EACH_POD = 15  # The work of placing a plain pod and taking it off again.
_ANY_CHANGE = Awaited(frozenset(ClusterEvent), (), frozenset())


class _Approach(NamedTuple):
    """The order and starting point of one greedy trial."""

    order: Sequence[Batch]
    hints: Hints
    packs: bool = False  # Each pod goes where it leaves least, whatever the profile prefers.
    start: Mask | None = None  # Where the first pod must go.


class Placer:
    """Tries whole jobs on nodes: greedily, and then in other orders if that fails."""

    def __init__(self, state: ClusterState, cycle: SchedulingCycle, pauses: bool) -> None:
        self._pauses = pauses
        self._state, self._cycle, self._plan = state, cycle, cycle.plan
        self._ceilings = Ceilings(cycle.score_cache, state)
        self._serial = count()
        self.work = 0.0  # Of all trials so far, in the budget's units.

    def ceiling(self, pod: Pod) -> Ceiling:
        return self._ceilings.of(self._plan(_without_volumes(pod)))

    def add_claims(self, pod: Pod, trial: Trial) -> Pod:
        """Adds the claims that are made only once their pod is, such as ephemeral ones.

        Gives the pod without the volumes that are provisioned with no regard to any node, since
        those could turn out to be anywhere.
        """
        state, volumes = self._state, pod.shape.volumes
        if pod.shape.device_claims and state.tracks(Inventory):
            pod = self._add_device_claims(pod, trial)
        if volumes is None or not state.tracks(Storage):
            return pod
        storage, unknowable = state.tracker(Storage), set[str]()
        for use, name, claim in list(storage.claims_of(pod)):
            if use.template is None or (claim is not None and claim.is_bound):
                continue
            class_name = (claim.demand if claim else use.template).storage_class
            found = default_class(storage.classes.values()) if class_name is None else None
            found = found or storage.classes.get(class_name or "")
            if found is None or not found.waits_for_pod:
                unknowable.add(use.name)
            elif claim is None:
                demand = replace(use.template, storage_class=found.name)
                trial.add_object(Claim(ClaimKey(pod.namespace, name), demand, owner_uid=pod.uid))
        if not unknowable:
            return pod
        kept = (each for each in volumes.written() if each.name not in unknowable)
        return replace(pod, shape=pod.shape.with_volumes(kept))

    def _add_device_claims(self, pod: Pod, trial: Trial) -> Pod:
        """One from each template, unless the pod has its claim already."""
        inventory = self._state.tracker(Inventory)
        has = inventory.generated_claims(pod)
        statuses = {each.name: each for each in pod.generated_claims}
        for entry in pod.shape.device_claims:
            template = inventory.templates.get((pod.namespace, entry.resource_claim_template_name))
            if template is not None and entry.name not in has:
                name = f"{pod.name}-{entry.name}-{next(self._serial)}-"  # No real one ends so.
                owner = ConsumerReference(pod.name, pod.uid)
                trial.add_object(ResourceClaim(pod.namespace, name, template.spec, owner))
                statuses[entry.name] = PodResourceClaim(entry.name, name)
        return replace(pod, generated_claims=tuple(statuses.values()))

    def too_many(self, batches: Sequence[Batch], says_why: bool = True) -> NoRoom | None:
        """A quick refusal. None promises nothing."""
        wanted: dict[Ceiling, int] = {}
        try:
            for batch in batches:
                if not batch.pod.fault and self._plan(batch.pod).refusal is None:
                    ceiling = self.ceiling(batch.pod)
                    wanted[ceiling] = wanted.get(ceiling, 0) + batch.size
                    if wanted[ceiling] > ceiling.total:
                        why = ceiling.overflow if says_why else ("", _ANY_CHANGE)
                        return NoRoom(batch, ceiling.total, *why)
        except PluginError as error:
            return NoRoom(batch, 0, str(error), Awaited.of([]))
        return None

    def too_costly(self, batches: Sequence[Batch], trials: int) -> NoRoom | None:
        """A refusal of a job whose trials would keep every other pod waiting."""
        state, work = self._state, 0.0
        for batch in batches:
            pod = _without_volumes(batch.pod)
            try:
                plan = self._plan(pod)
                if pod.shape.spread or pod.shape.pod_terms is not NO_POD_TERMS:
                    # What this counts is kept, so the trial need not.
                    with state.budget.attempt(pod, state.now, self._pauses):
                        self._cycle.node_scores(pod, plan)
            except OverBudget as error:
                return NoRoom(batch, 0, str(error), _ANY_CHANGE)
            except PluginError:
                continue  # The trial reports it.
            work += batch.size * (EACH_POD + plan.work)
            if work * trials > ONE_TRIAL:
                why = "the job has so many pods that it is over its budget of work"
                return NoRoom(batch, 0, why, Awaited.of([]))
        return None

    def most_by_node(self, batch: Batch) -> dict[str, int]:
        """An estimate of how many of these pods each node takes, if any, by every filter."""
        state = self._state
        with self._cycle.trial() as trial:
            pod = self.add_claims(batch.pod, trial)
            try:
                node_scores = self._cycle.node_scores(pod, self._plan(pod))
            except PluginError:
                node_scores = None
            if node_scores is None:
                return {}
            most = np.minimum(self.ceiling(pod).by_row, batch.size) * node_scores.feasible.mask
        # Pods may bar each other, as by a host port. The roomiest node shows how soon.
        roomiest, wanted = state.nodes.row(int(most.argmax())).node.name, int(most.max())
        if (taken := self._most_on(roomiest, batch._replace(size=wanted))) < wanted:
            most = np.minimum(most, taken)
        rows = np.flatnonzero(most).tolist()
        return {state.nodes.row(index).node.name: int(most[index]) for index in rows}

    def _most_on(self, node: str, batch: Batch) -> int:
        found = self._try(_Approach([batch], {batch.tag: [node] * batch.size}), preempts=False)
        if isinstance(found, NoRoom):
            return self._most_on(node, batch._replace(size=found.fitted))
        return sum(hold.node_name == node for _, hold in found.holds)

    def place(
        self, batches: Sequence[Batch], hints: Hints, preempts: bool = False, packs: bool = False
    ) -> Placement | NoRoom:
        """With `preempts`, pods of lower priority that are in no Workload may be victims."""
        if not preempts and (refusal := self.too_many(batches)):
            return refusal
        order = sorted(batches, key=lambda each: bulk(each.pod), reverse=True)
        until = self._state.budget.spent + ONE_TRIAL
        best = self._try(_Approach(order, hints, packs), preempts)
        if isinstance(best, NoRoom):
            others = self._after_failure(order, best, bool(hints))
            best = next(self._placements(others, preempts, until), best)
        if isinstance(best, Placement) and best.needs_order:
            sturdier = self._placements(self._dependents_last(order), preempts, until)
            return next((each for each in sturdier if not each.needs_order), best)
        return best

    def _placements(
        self, approaches: Iterable[_Approach], preempts: bool, until: float
    ) -> Iterator[Placement]:
        """No approach is begun once the budget's count has reached `until`."""
        for each in approaches:
            if self._state.budget.spent >= until:
                return
            if isinstance(outcome := self._try(each, preempts), Placement):
                yield outcome

    def _try(self, approach: _Approach, preempts: bool) -> Placement | NoRoom:
        state, found, fitted = self._state, Placement([], []), Counter[Hashable]()
        hints = {tag: iter(nodes) for tag, nodes in approach.hints.items()}
        with self._cycle.trial() as trial:
            # Only a ClusterQueue says which Workloads may be preempted.
            trial.limit_victims(VictimScope.UNQUEUED if preempts else VictimScope.NONE)
            if state.tracks(Inventory) and any(map(self._awaits_devices, approach.order)):
                trial.on_undo(state.tracker(Inventory).free_departed())
            for batch in approach.order:
                for _ in range(batch.size):
                    serial, pod = next(self._serial), batch.pod
                    name = pod.name if batch.size == 1 else f"{pod.name}-{serial}"
                    if pod.shape.has_claims:
                        pod = self.add_claims(replace(pod, name=name), trial)
                    try:
                        plan = self._plan(pod)
                        state.budget.spent += (work := EACH_POD + plan.work)
                        self.work += work
                        hint = next(hints[batch.tag], "") if batch.tag in hints else ""
                        outcome = self._choose(pod, plan, hint, approach, not found.holds)
                    except PluginError as error:
                        outcome = FitError(str(error), Awaited.of([]))
                    victims: tuple[Pod, ...] = ()
                    if isinstance(outcome, FitError):
                        if not (preempts and outcome.candidates):
                            return NoRoom(
                                batch, fitted[batch.tag], outcome.summary, outcome.awaited
                            )
                        node, victims, _ = self._cycle.choose_victims(pod, outcome.candidates)
                        outcome = state.nodes.by_name[node]
                    reservations = reserve(pod, plan, outcome)
                    hold = replace(
                        pod,
                        uid=f"hold {serial}",
                        name=name,
                        node_name=outcome.node.name,
                        is_hold=True,
                        held_devices=own_devices(reservations) if reservations else (),
                        held_volumes=volumes_to_hold(state, pod, reservations)
                        if reservations
                        else (),
                    )
                    if victims:
                        found.victims.append((hold, tuple(state.placed[v.uid] for v in victims)))
                        trial.remove(*(each.uid for each in victims))
                    trial.add(hold, reservations)
                    found.holds.append((batch.tag, hold))
                    fitted[batch.tag] += 1
            return found._replace(needs_order=self._needs_order(approach.order, found))

    def _awaits_devices(self, batch: Batch) -> bool:
        """A Workload's pods have holds, so they can wait for the devices of pods that leave."""
        shape, served = batch.pod.shape, self._state.device_resources
        if batch.pod.holder is None or not (served or shape.device_claims):
            return False
        return bool(shape.device_claims) or any(name in served for name, _ in shape.requests.plain)

    def _needs_order(self, batches: Sequence[Batch], found: Placement) -> bool:
        """The holds are on their nodes. Pods that are all alike fit in any order."""
        if len({(each.pod.shape, each.pod.labels) for each in batches}) < 2:
            return False
        kinds = {(p.shape, p.labels, p.node_name): p for _, p in found.holds if _counts_others(p)}
        for hold in kinds.values():
            pod = _without_volumes(replace(hold, node_name=""))
            with self._cycle.trial() as trial:
                trial.remove(hold.uid)
                row = self._state.nodes.by_name[hold.node_name]
                if not self._cycle.admits(pod, self._plan(pod), row):
                    return True
        return False

    def _choose(
        self, pod: Pod, plan: Plan, hint: str, approach: _Approach, is_first: bool
    ) -> Row | FitError:
        nodes, cycle = self._state.nodes, self._cycle
        if (row := nodes.by_name.get(hint)) and cycle.admits(pod, plan, row):
            return row
        within = approach.start if is_first else None
        if (approach.packs or within is not None) and (node_scores := cycle.node_scores(pod, plan)):
            allowed = (
                node_scores.feasible.mask if within is None else node_scores.feasible.mask & within
            )
            if len(rows := allowed.nonzero()[0]):
                return nodes.row(rows[self._ceilings.of(plan).free_shares[rows].argmin()])
        return cycle.choose(pod, plan)

    def _after_failure(
        self, order: Sequence[Batch], failure: NoRoom, was_hinted: bool
    ) -> Iterator[_Approach]:
        """One pod's best node may spoil it for the rest."""
        if was_hinted:
            yield _Approach(order, {})
        if len({(each.tag, each.pod.usage) for each in order}) > 1:
            yield _Approach(order, {}, packs=True)
            tag = failure.batch.tag
            if order[0].tag != tag:
                yield _Approach(sorted(order, key=lambda each: each.tag != tag), {}, packs=True)
            elif failure.batch.pod.shape.pod_terms.affinity:  # It may need the others there first.
                yield _Approach(sorted(order, key=lambda each: each.tag == tag), {}, packs=True)
        if failure.fitted or failure.batch is not order[0]:
            for domain in self._domains(order[0], _affinity_keys(order)):
                yield _Approach(order, {}, start=domain)

    def _dependents_last(self, order: Sequence[Batch]) -> Iterator[_Approach]:
        """For an arrangement that does not hang on the order in which the pods come."""
        free = [each for each in order if not _counts_others(each.pod)]
        order = free + [each for each in reversed(order) if _counts_others(each.pod)]
        yield _Approach(order, {})
        spread = (rule.topology_key for each in order for rule in each.pod.shape.spread)
        for domain in self._domains(order[0], chain(_affinity_keys(order), spread)):
            yield _Approach(order, {}, start=domain)

    def _domains(self, first: Batch, keys: Iterator[str]) -> Iterator[Mask]:
        """Those of the first key that could take the first pod, roomiest first."""
        if (key := next(keys, None)) is None:
            return
        ids = self._state.nodes.label(key).ids
        room = np.bincount(ids, self.ceiling(first.pod).by_row)
        room[0] = 0  # The nodes without the label.
        most = min(int(np.count_nonzero(room)), _MOST_DOMAINS)
        for domain in np.argsort(-room, kind="stable")[:most].tolist():
            yield ids == domain


def _without_volumes(pod: Pod) -> Pod:
    return pod if pod.shape.volumes is None else replace(pod, shape=pod.shape.with_volumes(()))


def _affinity_keys(order: Sequence[Batch]) -> Iterator[str]:
    return (term.topology_key for each in order for term in each.pod.shape.pod_terms.affinity)


def _counts_others(pod: Pod) -> bool:
    """Anti-affinity does too, but alike whichever pod comes first."""
    return bool(pod.shape.pod_terms.affinity) or any(each.hard for each in pod.shape.spread)
