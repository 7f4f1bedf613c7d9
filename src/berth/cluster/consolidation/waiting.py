"""The pods that a queued job or a gang would start, and the best plan over their choices."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.constraints import PodMatcher, PodTerm
from berth.api.core.pod import Pod
from berth.api.core.selectors import Requirement, Selector, share_labels
from berth.cluster.consolidation.making_room import WORK, MakingRoom
from berth.cluster.consolidation.pins import Policy
from berth.cluster.consolidation.search import Plan, Runner, Search
from berth.cluster.explain.group import explain_group
from berth.cluster.scheduler import Scheduler
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Batch

_TOGETHER = "berth/together"  # Only ever on the pods of a trial.


class Choices(NamedTuple):
    """One list of pods for each choice of flavors, the preferred first, or else why none."""

    pods: list[list[Pod]]
    obstacle: str = ""
    lacks_quota: bool = False


def choices_for(scheduler: Scheduler, uid: str) -> Choices:
    """For a Workload, in a Scheduler that checks nodes. One that has room held needs no more."""
    admission, engine = scheduler.admission, scheduler.pods
    view, explainer = admission.view.workload(uid), admission.explainer
    assert view is not None
    if view.reserved_in:
        own = explainer.pods_of(view.workload)
        waiting = [e for e in own if not (e.uid in engine.placed or engine.hold_for(e))]
        if not own and uid in explainer.unfit() and view.workload.status.admission:
            batches = explainer.batches(uid, view.workload.status.admission)
            waiting = list(_pods_of(batches, {}))
        return Choices([waiting])
    if not (options := explainer.within_quota(uid)):
        tried = explainer.explain(uid)
        if tried.assignment is None:
            return Choices([], tried.message)
        why = tried.assignment.message or tried.message
        return Choices([], why, tried.assignment.reason != "NoMatchingFlavor")
    pod_sets = view.requests.pod_sets
    if any(each.slices or each.partner is not None for each in pod_sets):
        return Choices([], "berth plans no moves for a topology's slices or pod set groups")
    levels = {each.name: each.level for each in pod_sets if each.topology == "required"}
    return Choices([list(_pods_of(explainer.batches(uid, each), levels)) for each in options])


def with_their_gang(engine: PodEngine, waiting: Sequence[Pod]) -> Choices:
    """A pod of a pod group starts only with enough of the others."""
    group = explain_group(engine, waiting[0]) if waiting else None
    if isinstance(group, str):
        return Choices([], group)
    pods = {pod.uid: pod for pod in group.fewest} if group else {}
    if len(waiting) > 1 or not pods:
        pods |= {pod.uid: pod for pod in waiting}
    return Choices([[pod for pod in pods.values() if not engine.hold_for(pod)]])


def best_room(
    scheduler: Scheduler,
    policy: Policy,
    choices: Choices,
    most_moves: int | None = None,
    seed: int = 0,
    runner: Runner = Search.run,
    work: float = WORK,
    bounds_nodes: bool = False,
) -> tuple[Plan, list[Pod]]:
    """Of the choices, the first of those that take the fewest moves."""
    found: list[tuple[Plan, list[Pod]]] = []
    for pods in choices.pods or [[]]:
        search = MakingRoom(
            scheduler,
            policy,
            pods,
            most_moves=most_moves,
            seed=seed,
            work=work / max(len(choices.pods), 1),
            bounds_nodes=bounds_nodes,
        )
        found.append((plan := runner(search), pods))
        if not plan.obstacle and (most_moves := len(plan.moves) - 1) < 0:
            break
    plan, pods = min(found, key=lambda each: (bool(each[0].obstacle), len(each[0].moves)))
    fewest = min(each.fewest_moves for each, _ in found if each is plan or each.fewest_moves)
    why = choices.obstacle or plan.obstacle
    return dataclasses.replace(plan, obstacle=why, fewest_moves=fewest), pods


def _pods_of(batches: list[Batch], levels: dict[str, str]) -> Iterator[Pod]:
    numbers = count()
    for batch in batches:
        pod = batch.pod
        assert isinstance(batch.tag, tuple)
        if level := levels.get(pod_set := batch.tag[0]):
            pod = _kept_together(pod, level, f"{pod.workload}/{pod_set}")
        if batch.exists:
            yield pod
        else:
            names = (f"{pod.name.replace(':', '-')}-{next(numbers)}" for _ in range(batch.size))
            yield from (replace(pod, name=name, uid=f"{pod.uid} {name}") for name in names)


def _kept_together(pod: Pod, level: str, mark: str) -> Pod:
    """A required topology is an affinity of the pod set to itself."""
    selector = Selector.of([Requirement(_TOGETHER, "In", (mark,))])
    term = PodTerm(PodMatcher(selector, frozenset([pod.namespace])), level)
    terms = pod.shape.pod_terms
    shape = replace(pod.shape, pod_terms=replace(terms, affinity=(*terms.affinity, term)))
    return replace(pod, shape=shape, labels=share_labels(pod.labels | {_TOGETHER: mark}))
