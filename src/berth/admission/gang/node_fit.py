"""Tries an assignment's pods on nodes, and looks for other flavors, domains or victims."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Protocol, TypeAlias

from berth.admission.assignment import Assignment, Mode, NodeFitFailure, Target
from berth.admission.autoscaling.growth import REQUESTED, Growth, GrowthPlanner
from berth.admission.cache.cache import Cache
from berth.admission.gang.gang import Placements, shortage
from berth.admission.gang.nominations import Nominations
from berth.admission.gang.pod_templates import PodTemplates
from berth.admission.workload.info import NO_ROOM, WorkloadInfo
from berth.api.text import plural
from berth.pods.budget import ONE_ATTEMPT
from berth.pods.cluster_events import ClusterEvent
from berth.pods.engine import PodEngine
from berth.pods.framework.fit_error import Awaited
from berth.pods.gang.batches import Batch, Hints, NoRoom, Placement

Barred: TypeAlias = Mapping[tuple[int, str], str]  # Why, by the index of a pod set and a flavor.

_MOST_ASSIGNMENTS = 64
_ROOM = Awaited(frozenset({ClusterEvent.POD_LEFT, ClusterEvent.NODE_ALLOCATABLE}), (), frozenset())
# Finds victims, by the ClusterQueue's rules, with which both quota and the given test are met.
VictimSearch: TypeAlias = Callable[[Callable[[], bool]], list[Target]]
# The order in which pods are put back on a node breaks ties between victims, so it must not vary.
_UID = attrgetter("uid")

# Partial admission tries about this many sizes that fit, and they share one budget.
_SIZES_TRIED = 8
# The work of a Workload's trials up to which victims are tried one by one, and then by halves.
_ONE_BY_ONE, _BY_HALVES = ONE_ATTEMPT // 4, ONE_ATTEMPT // 2


class ReservedRoom(Protocol):
    """The room that a blocked Workload will need, and that an assignment must leave it."""

    def leaves_room(self, placement: Placement) -> bool:
        """Whether it will still fit, perhaps on other nodes, if these pods stay."""

    def holds(self) -> Placement | None:
        """Where its pods should go. They lie on top of those that should have ended by then."""

    def failure(self, what: str, awaited: Awaited) -> NodeFitFailure: ...


def best_on_nodes(
    first: Assignment,
    assign_without: Callable[[Barred], Assignment],
    check: Callable[[Assignment], NodeFitFailure | None],
) -> Assignment:
    """Tries assignments in the order that quota prefers, barring the flavors that had no room."""
    stops = first.queue.spec.flavor_fungibility.when_can_preempt == "MayStopSearch"
    todo, seen = deque[Barred]([{}]), {frozenset[tuple[int, str]]()}
    fallback = exhausted = None
    within_quota, node_failures = list[Assignment](), list[NodeFitFailure]()
    while todo and len(node_failures) < _MOST_ASSIGNMENTS:
        barred = todo.popleft()
        assignment = assign_without(barred) if barred else first
        is_within_quota = assignment.mode is Mode.FIT
        if not assignment.is_viable:
            exhausted = exhausted or assignment
            if assignment.mode is Mode.NO_FIT or not assignment.last_tried:
                continue
            last, why = len(assignment.pod_sets) - 1, ", ".join(assignment.pod_sets[-1].messages)
        elif (failure := check(assignment)) is not None:
            node_failures.append(failure)
            within_quota += [assignment] * (is_within_quota and not failure.reserved_for)
            last, why = failure.pod_set, failure.message
        elif assignment.mode is Mode.FIT or stops or not is_within_quota:
            return assignment if assignment.mode is Mode.FIT else fallback or assignment
        else:
            fallback, last, why = fallback or assignment, len(assignment.pod_sets) - 1, ""
        for more in narrower(barred, assignment, last, why):
            if (key := frozenset(more)) not in seen:
                seen.add(key)
                todo.append(more)
    if fallback is not None:
        return fallback
    if exhausted is None:
        exhausted = first
        first.pod_sets[node_failures[0].pod_set].messages.append(node_failures[0].message)
        first.mode, first.victims = Mode.NO_FIT, []
    exhausted.reason, exhausted.last_tried = NO_ROOM, ()
    if not any(each.awaited.changes or not each.reserved_for for each in node_failures):
        exhausted.reason = "WaitingForQuota" if node_failures else NO_ROOM
    exhausted.node_failures = [each for each in node_failures if not each.reserved_for]
    exhausted.held_back = [each for each in node_failures if each.reserved_for]
    exhausted.within_quota = within_quota
    return exhausted


def narrower(barred: Barred, assignment: Assignment, last: int, why: str) -> Iterator[Barred]:
    """Another pod set may have taken the room, so its flavors are put in question too."""
    name = assignment.pod_sets[last].resources.name
    for index in (last, *(each for each in range(len(assignment.pod_sets)) if each != last)):
        for flavor in dict.fromkeys(assignment.pod_sets[index].flavors.values()):
            yield {**barred, (index, flavor): why if index == last else f"for {name}, {why}"}


def _hints_of(assignment: Assignment) -> Hints:
    assert assignment.placement is not None
    hints: dict[object, list[str]] = {}
    for tag, hold in assignment.placement.holds:
        hints.setdefault(tag, []).append(hold.node_name)
    return hints


class NodeFit:
    """Tries one assignment that quota allows. All is as it was when a method returns."""

    def __init__(
        self,
        pods: PodEngine,
        cache: Cache,
        templates: PodTemplates,
        nominations: Nominations,
        placements: Placements,
        uids_of: Callable[[WorkloadInfo], Iterable[str]],
        assignment: Assignment,
        planner: GrowthPlanner,
        time_passes: bool,
        reserved: Sequence[ReservedRoom],
    ) -> None:
        self._reserved, self._shows_reserved = reserved, False
        self._planner, self._time_passes = planner, time_passes
        self._pods, self._cache, self._templates = pods, cache, templates
        self._nominations, self._placements = nominations, placements
        self._uids_of, self._assignment = uids_of, assignment
        self._domains: DomainSearch | None = None
        if assignment.topology_pod_sets():
            self._domains = DomainSearch(pods, cache, templates, assignment)
        self._batches = self._make_batches()
        self._trial = pods.trial()
        self._off: dict[WorkloadInfo, list[str]] = {}

    def check(self, search: VictimSearch, began: float) -> NodeFitFailure | None:
        """Notes on the assignment where its pods go and who must leave, or else says why not.

        `began` is the placer's count of work before the first of this Workload's assignments.
        """
        assignment = self._assignment
        if not self._batches:
            return None
        if costly := self._over_budget():
            return costly
        nomination = self._nominations.by_uid.get(assignment.info.uid)
        hints = nomination.gang.hints(self._batches) if nomination else {}
        assignment.tried_after = self._placements.commits
        with self._lifting():
            is_within_quota = assignment.mode is Mode.FIT
            if not is_within_quota:
                self._trial.remove(*self._placements.leaving())
            found = self._place(assignment.victims, hints)
            if (in_the_way := self._in_the_way(found)) is not None:
                if not self._show_reserved():
                    return in_the_way.failure("room on nodes", _ROOM)
                found = self._place(assignment.victims, hints)
            if isinstance(found, NoRoom):
                failure = (
                    in_the_way.failure("room on nodes", _ROOM)
                    if in_the_way
                    else self._failure(found)
                )
                if self._domains is not None:
                    self._show_reserved()
                    self._domains.asks_scheduler = True
                    found = self._place(assignment.victims, hints)
            if isinstance(found, Placement):
                assignment.placement = found
                return None
            is_preemptor = nomination is not None and not nomination.reserves_nodes
            growth = "" if is_preemptor and self._has_room_soon(hints) else self._grow(hints)
            if isinstance(growth, Growth):
                if assignment.growth is not None:
                    return None
                message = f"{failure.message}, but {growth.message}, so on a cluster it would start"
                nodes = plural(growth.nodes, "new node") if growth.nodes else "the nodes"
                return failure._replace(message=f"{message} once {nodes} had come")
            if growth:
                failure = failure._replace(message=f"{failure.message}, and {growth}")
            if in_the_way or not self._could_ever_fit() or not self._preempt(search, hints, began):
                return failure
        assignment.mode = min(assignment.mode, Mode.PREEMPT)
        assignment.pod_sets[failure.pod_set].messages.append(failure.message)
        assignment.awaits_room = True
        return None

    def still_holds(self) -> bool:
        """After earlier entries of the cycle. The caller has removed the victims from the cache."""
        assignment = self._assignment
        assert assignment.placement is not None
        hints = _hints_of(assignment)
        with self._lifting():
            if assignment.mode is not Mode.FIT:
                self._trial.remove(*self._placements.leaving())
            preempts = bool(assignment.placement.victims)
            found = self._place((), hints, preempts)
            if self._in_the_way(found) is not None:
                if not self._show_reserved():
                    return False
                found = self._place((), hints, preempts)
            grew, assignment.growth = assignment.growth is not None, None
            if grew and isinstance(found, NoRoom):
                return isinstance(self._grow(hints), Growth)
        if isinstance(found, Placement):
            assignment.placement = found
        return isinstance(found, Placement)

    def _in_the_way(self, found: Placement | NoRoom) -> ReservedRoom | None:
        """The reservation that the placement would delay, if any."""
        if isinstance(found, NoRoom):
            return None
        return next((each for each in self._reserved if not each.leaves_room(found)), None)

    def _show_reserved(self) -> bool:
        """For the rest of the trial, reserved room is taken. False: some of it cannot be shown."""
        if self._shows_reserved:
            return True
        self._shows_reserved, shown = True, [each.holds() for each in self._reserved]
        for placement in filter(None, shown):
            for _, hold in placement.holds:
                self._trial.add(hold)
        return None not in shown

    def _has_room_soon(self, hints: Hints) -> bool:
        """Once the pods that are leaving have gone, so that no pool need grow."""
        if not self._planner.pools:
            return False
        with self._pods.trial() as trial:
            trial.remove(*self._placements.leaving())
            return isinstance(self._pods.placer.place(self._batches, hints), Placement)

    def _grow(self, hints: Hints) -> Growth | str:
        """Notes it on the assignment, if time passes. A text says why none helps."""
        assignment, planner = self._assignment, self._planner
        is_requested = self._cache.hierarchy.requests_nodes(assignment.admission())
        if self._domains is not None or not (planner.pools or is_requested):
            return ""
        self._show_reserved()
        held, rest = planner.split(self._batches, hints)
        growth = REQUESTED if is_requested else planner.plan(assignment.info.uid, held, rest)
        if isinstance(growth, Growth) and (self._time_passes or is_requested):
            assignment.placement, assignment.growth = held, growth
        return growth

    @contextmanager
    def _lifting(self) -> Iterator[None]:
        with self._trial as trial:
            for gang in self._nominations.yielding_to(self._assignment):
                trial.remove(*gang.uids())
            info, placed = self._assignment.info, self._pods.placed
            if made := self._pods.holds.kept_for(info.uid):
                trial.remove(*(each.uid for each in made))
            queue = self._assignment.queue.name
            if info.is_slice and (old := self._cache.slices.replaced_by(info, queue)):
                trial.remove(*(u for u in self._uids_of(old) if u in placed and placed[u].is_hold))
            yield

    def _preempt(self, search: VictimSearch, hints: Hints, began: float) -> bool:
        assignment, policy = self._assignment, self._assignment.queue.spec.preemption
        outranks = self._placements.outranks_any_pod(self._batches)
        may_preempt = (policy.within_cluster_queue, policy.reclaim_within_cohort) != ("Never",) * 2
        if not (outranks or may_preempt):
            return False
        self._show_reserved()

        def works(victims: list[Target], preempts: bool = False) -> bool:
            if isinstance(found := self._place(victims, hints, preempts), Placement):
                assignment.placement, assignment.victims = found, victims
            return isinstance(found, Placement)

        for_quota = assignment.victims
        if assignment.mode is Mode.FIT:
            self._follow_cache()
            # As under Kueue, pods that fit their quota would first preempt pods outside any queue.
            any_leaving = self._trial.remove(*self._placements.leaving())
            if (any_leaving and works([])) or (outranks and works([], True)):
                return True
        if may_preempt:
            assignment.short.update(assignment.usage)
            # The ceiling is nearly always exact, and spares a trial for each candidate.
            if (victims := search(self._is_under_ceiling)) and (
                works(victims) or self._search_by_trials(search, hints, works, began)
            ):
                return True
        return outranks and bool(for_quota) and works(for_quota, True)

    def _search_by_trials(
        self,
        search: VictimSearch,
        hints: Hints,
        works: Callable[[list[Target]], bool],
        began: float,
    ) -> bool:
        """`works` tries victims, and notes them on the assignment if they make room."""
        placer, cache = self._pods.placer, self._cache
        too_few = enough = len(cache.removed)

        def has_room() -> bool:
            nonlocal enough
            enough = max(enough, len(cache.removed))
            return placer.work < began + _ONE_BY_ONE and self._has_room(hints)

        def first(count: int) -> list[Target]:
            return search(lambda: len(cache.removed) >= count)

        victims = search(has_room)
        if placer.work < began + _ONE_BY_ONE:
            return bool(victims) and works(victims)
        if not works(victims or first(enough)):
            return False
        while not victims and too_few + 1 < enough and placer.work < began + _BY_HALVES:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if works(first(middle)) else (middle, enough)
        needed = self._victims_in_the_way()
        if (
            0
            < len(fewer := search(lambda: needed <= cache.removed))
            < len(self._assignment.victims)
        ):
            hints = _hints_of(self._assignment)
            if isinstance(found := self._place(fewer, hints), Placement):
                self._assignment.placement, self._assignment.victims = found, fewer
        return True

    def _victims_in_the_way(self) -> set[WorkloadInfo]:
        """Those of the assignment's that have pods on the nodes that it takes."""
        self._follow_cache()
        nodes = {node for each in _hints_of(self._assignment).values() for node in each}
        placed = self._pods.placed
        return {
            info
            for info, _ in self._assignment.victims
            if any(uid in placed and placed[uid].node_name in nodes for uid in self._uids_of(info))
        }

    def _over_budget(self) -> NodeFitFailure | None:
        placer = self._pods.placer
        is_cut = any(each.count < each.resources.count for each in self._assignment.pod_sets)
        if (refusal := placer.too_costly(self._batches, _SIZES_TRIED if is_cut else 1)) is None:
            return None
        if plainer := placer.too_many(self._batches):
            return self._failure(plainer)
        return self._failure(refusal)._replace(message=f"not tried on nodes: {refusal.message}")

    def _make_batches(self) -> list[Batch]:
        templates, info = self._templates, self._assignment.info
        pod_sets = templates.pod_sets(info, self._assignment.admission())
        return templates.batches(info, pod_sets) if pod_sets else []

    def _could_ever_fit(self) -> bool:
        pods = self._pods
        return all(
            pods.holds.refusal_of(each.pod)
            or pods.placer.ceiling(each.pod).when_empty.sum() >= each.size
            for each in (self._batches if self._domains is None else self._domains.unconfined)
        )

    def _follow_cache(self) -> bool:
        """Removes the pods of Workloads that are out of the cache. False: no domain has room."""
        removed = self._cache.removed
        for info in sorted(self._off.keys() - removed, key=_UID):
            self._trial.put_back(self._off.pop(info))
        for info in sorted(removed - self._off.keys(), key=_UID):
            self._off[info] = self._trial.remove(*self._uids_of(info))
        if self._domains is not None:
            if not self._domains.choose():
                return False
            self._batches = self._make_batches()
        return True

    def _is_under_ceiling(self) -> bool:
        placer = self._pods.placer
        return self._follow_cache() and not placer.too_many(self._batches, says_why=False)

    def _has_room(self, hints: Hints) -> bool:
        placer = self._pods.placer
        return self._follow_cache() and isinstance(placer.place(self._batches, hints), Placement)

    def _place(
        self, victims: Iterable[Target], hints: Hints, preempts: bool = False
    ) -> Placement | NoRoom:
        infos = [each.info for each in victims]
        self._cache.remove(infos)
        self._follow_cache()
        self._cache.restore(infos)
        return self._pods.placer.place(self._batches, hints, preempts)

    def _failure(self, refusal: NoRoom) -> NodeFitFailure:
        assignment, tag = self._assignment, refusal.batch.tag
        assert isinstance(tag, tuple)
        index = next(at for at, e in enumerate(assignment.pod_sets) if e.resources.name == tag[0])
        flavors = " and ".join(sorted(set(assignment.pod_sets[index].flavors.values())))
        whose = f"the nodes of flavor {flavors}" if flavors else "the nodes"
        after = "even after preemption " * bool(assignment.victims)
        return NodeFitFailure(
            index, after + shortage(refusal, self._batches, whose), refusal.awaited
        )


class DomainSearch:
    """Chooses a topology's domains for an assignment that is tried on nodes.

    Kueue's arithmetic knows no host port, affinity, volume or hold, and pools the nodes of a domain
    that is not a host. So the scheduler may refuse its choice while other domains have room.
    """

    def __init__(
        self, pods: PodEngine, cache: Cache, templates: PodTemplates, assignment: Assignment
    ) -> None:
        self._pods, self._cache, self._templates = pods, cache, templates
        self._assignment, self._pod_sets = assignment, assignment.topology_pod_sets()
        self.asks_scheduler = any(each.most_by_node is not None for each in self._pod_sets)

    @cached_property
    def unconfined(self) -> list[Batch]:
        """The pods, free to go to any domain."""
        templates, info = self._templates, self._assignment.info
        pod_sets = {
            name: template._replace(pod_set_info=replace(template.pod_set_info, domains=None))
            for name, template in templates.pod_sets(info, self._assignment.admission()).items()
        }
        return templates.batches(info, pod_sets)

    def choose(self) -> bool:
        """Notes them on the assignment, for the nodes as they now stand. False: none have room."""
        if self.asks_scheduler:
            placer, models = self._pods.placer, {each.tag: each for each in self.unconfined}
            for pod_set in self._pod_sets:
                if (model := models.get((pod_set.resources.name, ()))) is not None:
                    pod_set.most_by_node = placer.most_by_node(model._replace(size=pod_set.count))
            if self._assignment.assign_topology(self._cache) is None:
                return True
            # The estimate may be too low, as for pods that need others to be placed first.
            for pod_set in self._pod_sets:
                pod_set.most_by_node = None
        return self._assignment.assign_topology(self._cache) is None
