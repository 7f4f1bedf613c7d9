"""Explains a job or a Workload in the input, and reports on the queues as they are given."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from berth.admission.engine import AdmissionEngine
from berth.admission.explanation import WorkloadExplanation
from berth.admission.job_keys import JobKey
from berth.api.core.pod import Holder
from berth.api.errors import InputError, Problem, where_else
from berth.api.jobs.serving import ServingSet
from berth.api.kueue.workload import Workload
from berth.cluster.explain.pod import held_on
from berth.cluster.scheduler import Scheduler
from berth.offline.admitting import Admitting, WorkloadOutcome
from berth.offline.forecast.estimates import Estimate, Forecast
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import prepare, run_to_end, simulate
from berth.planning.suggestions.change import Advice
from berth.planning.suggestions.for_workloads import suggest_for_workload


class NoWorkload(InputError):
    """The job is in no queue. It may still have pods to explain."""


@dataclass(frozen=True)
class JobExplanation:
    """A job's Workload as a simulation leaves it, and what would get it quota."""

    about: WorkloadExplanation
    job: JobKey | None
    was_preempted: bool
    is_new: bool  # It got its quota in this run.
    overtakers: list[Workload]  # Those that got quota of its queue in this run, before it.
    find_advice: Callable[[], Advice]
    held: dict[Holder, int]  # If the nodes refuse it, how many holds each job has.
    kubernetes_version: str
    start: Estimate | None  # Only if it waits in a queue.

    @cached_property
    def advice(self) -> Advice:
        """Searched for when first read, so that the rest can be shown before."""
        return self.find_advice()


class NamespaceUse(NamedTuple):
    """What a namespace's pods request on nodes, by resource."""

    queued: Counter[str]  # By pods whose Workload holds quota.
    unqueued: Counter[str]  # By all others, which no ClusterQueue counts.


@dataclass(frozen=True)
class QueueSurvey:
    """The queues as they are given, and what would become of those that wait in them."""

    engine: AdmissionEngine  # Jobs have their Workloads, and nothing has been admitted.
    outcomes: dict[str, WorkloadOutcome]  # Of a simulation, by the Workload's namespace and name.
    namespaces: dict[str, NamespaceUse]
    starts: dict[str, Estimate]  # Of those that the simulation leaves in a queue, keyed likewise.


def explain_job(
    inputs: Inputs, kind: str, namespace: str, name: str, now: float, source: str
) -> JobExplanation:
    """`kind` is Workload or a kind of job. It is explained as a simulation leaves it."""
    inputs.queues.is_in_play = True
    admitting = (run := prepare(inputs, now=now)).admitting
    assert admitting is not None
    store, engine = admitting.store, admitting.engine
    if kind == "Workload":
        uid = workload_named(admitting, namespace, name, source).metadata.uid
    else:
        uid = workload_of_job(admitting, JobKey(kind, namespace, name), source).metadata.uid
    job = admitting.jobs.key_of(uid)
    run_to_end(run, inputs)
    after = engine.view.workload(uid)
    assert after is not None
    about = engine.explainer.explain(uid, admitting.reason(after))
    order = list(store.admitted)
    place = order.index(uid) if uid in order else 0 if after.reserved_in else None
    earlier = filter(None, map(engine.view.workload, order[:place]))
    overtakers = [e.workload for e in earlier if e.reserved_in and e.reserved_in == about.queue]
    is_refused = about.assignment is not None and about.assignment.lacks_nodes
    held = held_on(run.engine.nodes.infos()) if is_refused else {}
    return JobExplanation(
        about,
        job,
        uid in store.preempted,
        uid in order,
        overtakers,
        partial(suggest_for_workload, inputs, run.simulator.scheduler, after.workload, now),
        held,
        inputs.features.version,
        _starts(run.simulator.scheduler, inputs, now, [uid])[uid] if after.waits_in else None,
    )


def survey_queues(inputs: Inputs, now: float) -> QueueSurvey:
    inputs.queues.is_in_play = True
    given = prepare(inputs, now=now, admits=False).admitting
    assert given is not None
    outcomes, starts = {}, {}
    if any(each.state == "pending" for each in given.engine.view.workloads()):
        scheduler = (simulation := simulate(inputs, now)).scheduler
        outcomes = {str(each.workload): each for each in simulation.workloads}
        found = _starts(scheduler, inputs, now, scheduler.admission.starts.waiting())
        for name, each in outcomes.items():
            if estimate := found.get(each.workload.metadata.uid):
                starts[name] = estimate
    return QueueSurvey(given.engine, outcomes, _use_by_namespace(given), starts)


def _starts(
    scheduler: Scheduler, inputs: Inputs, now: float, uids: Collection[str]
) -> dict[str, Estimate]:
    objects = inputs.objects, inputs.policies, inputs.queues.objects
    return Forecast(scheduler, lambda: chain(*(e.values() for e in objects)), now, uids).at_once()


def _use_by_namespace(admitting: Admitting) -> dict[str, NamespaceUse]:
    jobs, view, found = admitting.jobs, admitting.engine.view, dict[str, NamespaceUse]()
    holders = {each.uid for each in view.workloads() if each.reserved_in}
    for pod in admitting.simulator.scheduler.pods.placed.values():
        if pod.is_hold:
            continue
        workload = jobs.workload_of(key) if holders and (key := jobs.key_for(pod)) else None
        if pod.namespace not in found:
            found[pod.namespace] = NamespaceUse(Counter(), Counter())
        use = found[pod.namespace]
        is_queued = workload is not None and workload.metadata.uid in holders
        (use.queued if is_queued else use.unqueued).update(dict(pod.shape.requests.plain), pods=1)
    return dict(sorted(found.items()))


def workload_of_job(admitting: Admitting, key: JobKey, source: str) -> Workload:
    """Of a LeaderWorkerSet, that of the first replica that waits, if any does."""
    store, job = admitting.store, admitting.jobs.jobs.get(key)
    keys = list(map(key.replica, job.groups())) if isinstance(job, ServingSet) else [key]
    if workloads := list(filter(None, map(admitting.jobs.workload_of, keys))):
        return min(workloads, key=lambda each: each.is_admitted)
    if refusal := next(filter(None, map(store.refusals.get, keys)), None):
        raise InputError(Problem(str(key), f"is not queued: {refusal}"))
    if key in admitting.inputs.apps:
        hint = "it is in no queue, or is over; explain one of its pods instead"
        raise NoWorkload(Problem(str(key), "has no Workload", hint))
    jobs = [each[1:] for each in admitting.inputs.apps if each[0] == key.kind]
    raise NoWorkload(Problem(str(key), f"is not {source}", where_else(*key[1:], jobs)))


def workload_named(admitting: Admitting, namespace: str, name: str, source: str) -> Workload:
    workloads = {
        (e.requests.namespace, e.workload.name): e.workload
        for e in admitting.engine.view.workloads()
    }
    if (namespace, name) not in workloads:
        hint = where_else(namespace, name, workloads)
        raise InputError(Problem(f"Workload {namespace}/{name}", f"is not {source}", hint))
    return workloads[namespace, name]
