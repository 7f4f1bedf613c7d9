"""Finds a pod in the input, or among those that its controllers would create, and explains it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.api.errors import InputError, Problem, did_you_mean, where_else
from berth.api.kueue.workload import Workload
from berth.cluster.explain.pod import Explanation, explain_load, explain_pod
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared, prepare, run_to_end
from berth.planning.owners import pods_under
from berth.planning.suggestions.change import Advice
from berth.planning.suggestions.for_pods import suggest_for_pods
from berth.planning.suggestions.moves import with_moves_for_pods
from berth.planning.suggestions.whole_job import pods_needed_with
from berth.planning.what_if.autoscaler import Autoscaler, autoscaler_of
from berth.planning.what_if.edits import ownership
from berth.pods.engine import PodEngine
from berth.pods.trial import Trial


class JobRoom(NamedTuple):
    """How a controller, or a job that is in no queue, fares as a whole."""

    job: OwnerKey
    waiting: int  # Its pods that have no node.
    fitting: int  # Those of them that have room beside each other.


class ExplainedPod(NamedTuple):
    """A pod's explanation, and what would start it or its whole job."""

    explanation: Explanation
    advice: Advice
    room: JobRoom | None = None
    autoscaler: Autoscaler | None = None  # Once it has been asked about the pods that have no room.
    notes: tuple[str, ...] = ()


def explain_pods_of_job(inputs: Inputs, job: OwnerKey, now: float, source: str) -> ExplainedPod:
    """Explains the first of its pods that has no room beside the others, or else the first."""
    prepared = prepare(inputs, now=now)
    placed = (each for each in prepared.engine.placed.values() if not each.is_hold)
    own = pods_under(inputs, job, (*prepared.pending, *placed))
    kind, namespace, name = job
    if not own:
        where = f"{kind} {namespace}/{name}"
        if job in inputs.apps:
            raise InputError(
                Problem(where, "has no pods", "it is suspended, is over, or wants none")
            )
        if any((e.kind, e.namespace or "default", e.name) == job for e in inputs.suspects.values()):
            hint = "berth does not know what pods this kind makes; give those too"
            raise InputError(Problem(where, f"has no pods {source}", hint))
        others = (key[1:] for key in inputs.apps if key[0] == kind)
        raise InputError(Problem(where, f"is not {source}", where_else(namespace, name, others)))
    waiting = [each for each in own if not each.node_name]
    with prepared.engine.trial() as trial:
        unfit = [each for each in waiting if not _finds_room(prepared, trial, each)]
        explanation = _explain(prepared, unfit[0]) if unfit else None
    pod, room = (unfit or own)[0], JobRoom(job, len(waiting), len(waiting) - len(unfit))
    if workload := _awaited(prepared, pod):
        return _explain_gated(inputs, prepared, pod, workload)
    load = explain_load(prepared.engine, inputs.config, pod)
    explanation = replace(explanation or _explain(prepared, pod), load=load)
    if kind == "DaemonSet":  # Each of its pods has a node of its own to mend.
        waiting = unfit[:1]
    return _advised(inputs, prepared, explanation, waiting if unfit else [], room)


def _advised(
    inputs: Inputs,
    prepared: Prepared,
    explanation: Explanation,
    waiting: list[Pod],
    room: JobRoom | None = None,
) -> ExplainedPod:
    engine, notes = prepared.engine, list[str]()
    advice = suggest_for_pods(inputs, engine, waiting) if waiting else Advice()
    simulator = prepared.simulator
    advice = with_moves_for_pods(advice, inputs, simulator.scheduler, waiting, simulator.now)
    autoscaler = None if explanation.preemptions else autoscaler_of(inputs)
    if autoscaler is not None:
        autoscaler.grow(engine, [each for each in waiting if not each.node_name])
        unsized = {pod.uid for pods in autoscaler.unsized.values() for pod in pods}
        notes += dict.fromkeys(
            f"{e}." for uid, e in autoscaler.remarks.items() if uid not in unsized
        )
    notes += _on_its_scheduler(engine, explanation)
    return ExplainedPod(explanation, advice, room, autoscaler, tuple(notes))


def _on_its_scheduler(engine: PodEngine, explanation: Explanation) -> Iterator[str]:
    """With no configuration, the default profile stands in for whichever one a pod names."""
    pod, profile = explanation.pod, explanation.profile
    if (name := pod.shape.scheduler_name) == profile or profile is None or pod.node_name:
        return
    judged = f"It is judged here as {profile} would; --config gives that scheduler's profiles."
    if any(
        each.shape.scheduler_name == name for each in engine.placed.values() if not each.is_hold
    ):
        yield f'The pod names the scheduler "{name}", as some running pods do. {judged}'
    else:
        yield (
            f'The pod names the scheduler "{name}", which has placed no pod here. Unless that is'
            f" running, the pod stays pending wherever it fits. {judged}"
        )


def _explain_gated(
    inputs: Inputs, prepared: Prepared, pod: Pod, workload: Workload
) -> ExplainedPod:
    # Only an input with queues pays for importing admission.
    from berth.planning.suggestions.for_workloads import suggest_for_workload

    load = explain_load(prepared.engine, inputs.config, pod)
    explanation = _explain(prepared, pod)
    run_to_end(prepared, inputs)  # Only then is its Workload's reason known.
    if _awaited(prepared, pod):
        explanation = _explain(prepared, pod)
    simulator = prepared.simulator
    advice = suggest_for_workload(inputs, simulator.scheduler, workload, simulator.now)
    return ExplainedPod(replace(explanation, load=load), advice)


def _finds_room(prepared: Prepared, trial: Trial, pod: Pod) -> bool:
    engine = prepared.engine
    if engine.obstacle(pod):
        return False
    return engine.hold_for(pod) is not None or isinstance(trial.place(pod), str)


def explain_from_files(
    inputs: Inputs, namespace: str, name: str, now: float, is_live: bool = False
) -> ExplainedPod:
    prepared = prepare(inputs, now=now)
    engine, uid = prepared.engine, f"{namespace}/{name}"
    known = *engine.placed.values(), *prepared.pending
    pods = {pod.uid: pod for pod in known if not pod.is_hold}
    if uid in pods:
        if workload := _awaited(prepared, pods[uid]):
            return _explain_gated(inputs, prepared, pods[uid], workload)
        if prepared.admitting:
            prepared.admitting.engine.restore_node_reservations()
        load = explain_load(engine, inputs.config, pods[uid])
        explanation = replace(_explain(prepared, pods[uid]), load=load)
        owners, pod = ownership(inputs), pods[uid]
        together = [] if pod.node_name else pods_needed_with(pod, prepared.pending, owners)
        if len(together) < 2 or (job := owners.job_of(pod)) is None:
            return _advised(inputs, prepared, explanation, together or [pod])
        with engine.trial() as trial:
            fitting = sum(_finds_room(prepared, trial, each) for each in together)
        room = JobRoom(job, len(together), fitting)
        return _advised(inputs, prepared, explanation, together, room)
    if uid in inputs.finished:
        raise InputError(Problem(f"pod {uid}", "has finished, so the scheduler no longer sees it"))
    for kind, *path in inputs.apps:
        if path == [namespace, name]:
            raise InputError(
                Problem(uid, f"is a {kind}, not a pod", f"write {kind.lower()}/{name}")
            )
    elsewhere = [f"try -n {pod.namespace}" for pod in pods.values() if pod.name == name]
    waiting = [pod.name for pod in prepared.pending if pod.namespace == namespace]
    hint = elsewhere[0] if elsewhere else did_you_mean(name, waiting[:5000])
    message = "is not on the cluster, or has finished" if is_live else "is not in the input"
    raise InputError(Problem(f"pod {uid}", message, hint))


def _explain(prepared: Prepared, pod: Pod) -> Explanation:
    return explain_pod(prepared.engine, pod, prepared.obstacle(pod)[0])


def _awaited(prepared: Prepared, pod: Pod) -> Workload | None:
    """The Workload that must get quota before the pod can start."""
    if prepared.admitting is None or pod.node_name:
        return None
    job_manager = prepared.admitting.jobs
    workload = job_manager.workload_of(key) if (key := job_manager.key_for(pod)) else None
    view = prepared.admitting.engine.view.workload(workload.metadata.uid) if workload else None
    return workload if view and not view.reserved_in else None
