"""Finds a job or a Workload in the input to explain, and surveys the queues as they are given."""

from dataclasses import dataclass

from berth.admission.engine import AdmissionEngine
from berth.admission.explanation import WorkloadExplanation, explain_workload
from berth.admission.jobs.desk import Key
from berth.api.errors import InputError, Problem, did_you_mean
from berth.api.kueue.workload import Workload
from berth.offline.admitting import Admitting
from berth.offline.loading import Inputs
from berth.offline.planning.suggestions.change import Advice
from berth.offline.planning.suggestions.for_workloads import suggest_for_workload
from berth.offline.simulation import prepare


@dataclass(frozen=True)
class JobExplanation:
    about: WorkloadExplanation
    job: Key | None
    was_preempted: bool
    is_new: bool  # It got its quota in this run.
    overtakers: list[Workload]  # Those that got quota of its queue in this run, before it.
    advice: Advice


def explain_job(
    inputs: Inputs, kind: str, namespace: str, name: str, now: float, source: str
) -> JobExplanation:
    """`kind` is Job or Workload. What can be admitted is admitted first."""
    inputs.queues.is_in_play = True
    admitting = (run := prepare(inputs, now=now)).admitting
    assert admitting is not None
    store, engine = admitting.store, admitting.engine
    find = _workload_of_job if kind == "Job" else _workload_named
    uid = find(admitting, namespace, name, source).metadata.uid
    about = explain_workload(engine, engine.entries[uid])
    order = list(store.admitted)
    place = order.index(uid) if uid in order else 0 if about.entry.charge else None
    earlier = map(engine.entries.get, order[:place])
    overtakers = [e.workload for e in earlier if e and e.charge and e.charge.queue is about.queue]
    advice = suggest_for_workload(inputs, about.entry.workload, now, run=run)
    return JobExplanation(
        about, store.desk.key_of(uid), uid in store.preempted, uid in order, overtakers, advice
    )


def queues_as_given(inputs: Inputs, now: float) -> AdmissionEngine:
    """Jobs get their Workloads, and nothing is admitted."""
    inputs.queues.is_in_play = True
    admitting = prepare(inputs, now=now, admits=False).admitting
    assert admitting is not None
    return admitting.engine


def _workload_of_job(admitting: Admitting, namespace: str, name: str, source: str) -> Workload:
    key, store = Key("Job", namespace, name), admitting.store
    if (workload := store.desk.workload_of(key)) is not None:
        return workload
    if key in store.refusals:
        raise InputError(Problem(str(key), f"is not queued: {store.refusals[key]}"))
    if key in admitting.inputs.apps:
        hint = "it is in no queue, or is over; explain one of its pods instead"
        raise InputError(Problem(str(key), "has no Workload", hint))
    jobs = [(scope, each) for kind, scope, each in admitting.inputs.apps if kind == "Job"]
    raise _missing(str(key), namespace, name, jobs, source)


def _workload_named(admitting: Admitting, namespace: str, name: str, source: str) -> Workload:
    workloads = {
        (e.demand.namespace, e.workload.name): e.workload for e in admitting.engine.entries.values()
    }
    if (namespace, name) not in workloads:
        raise _missing(f"Workload {namespace}/{name}", namespace, name, list(workloads), source)
    return workloads[namespace, name]


def _missing(
    what: str, namespace: str, name: str, known: list[tuple[str, str]], source: str
) -> InputError:
    elsewhere = [f"try -n {scope}" for scope, each in known if each == name]
    near = [each for scope, each in known if scope == namespace][:5000]
    return InputError(
        Problem(what, f"is not {source}", elsewhere[0] if elsewhere else did_you_mean(name, near))
    )
