"""Finds the pods that `--for KIND/NAME` stands for."""

from contextlib import suppress
from typing import NamedTuple

from berth.api.errors import InputError, Problem, where_else
from berth.cluster.consolidation.waiting import Choices, choices_for, with_their_gang
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared
from berth.planning.owners import may_be_queued, owner_named, pods_under
from berth.planning.suggestions.whole_job import pods_needed_with
from berth.planning.what_if.edits import ownership


class Target(NamedTuple):
    """What a plan is to make room for."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def target_named(inputs: Inputs, namespace: str, text: str) -> Target:
    """For [KIND/]NAME. A name alone is a pod's."""
    written, _, name = text.rpartition("/")
    if not name or "/" in written:
        raise InputError(Problem(f"--for {text}", "is not KIND/NAME", "give a namespace with -n"))
    if written.lower() in ("", "pod", "pods", "po"):
        return Target("Pod", namespace, name)
    if written.lower().partition(".")[0] in ("workload", "workloads", "kwl"):
        inputs.queues.is_in_play = True
        return Target("Workload", namespace, name)
    return Target(*owner_named(inputs, namespace, text))


def pods_of(target: Target, inputs: Inputs, run: Prepared, source: str) -> tuple[Choices, int]:
    """Also gives how many Workloads are ahead of it in its queue."""
    if uid := _workload_of(target, inputs, run, source):
        return _of_workload(run, uid)
    known = [e for e in (*run.pending, *run.engine.placed.values()) if not e.is_hold]
    if target.kind == "Pod":
        own = [each for each in known if (each.namespace, each.name) == target[1:]]
        others = [(each.namespace, each.name) for each in known]
    else:
        own = pods_under(inputs, target, known)
        others = [key[1:] for key in inputs.apps if key[0] == target.kind]
    if not own and target in inputs.apps:
        hint = "it is suspended, is over, or wants none"
        raise InputError(Problem(str(target), "has no pods", hint))
    if not own:
        raise InputError(Problem(str(target), f"is not {source}", where_else(*target[1:], others)))
    waiting = [each for each in own if not each.node_name]
    if waiting and target.kind == "Pod":
        waiting = pods_needed_with(own[0], run.pending, ownership(inputs)) or waiting
    for pod in waiting:
        why, workload = run.obstacle(pod)
        if why:
            return _of_workload(run, workload) if workload else (Choices([], why), 0)
    return with_their_gang(run.engine, waiting), 0


def _workload_of(target: Target, inputs: Inputs, run: Prepared, source: str) -> str:
    if run.admitting is None or not (target.kind == "Workload" or may_be_queued(inputs, target)):
        return ""
    # Only an input with queues pays for importing admission.
    from berth.admission.job_keys import JobKey
    from berth.planning.queue_reports import NoWorkload, workload_named, workload_of_job

    if target.kind == "Workload":
        return workload_named(run.admitting, *target[1:], source).metadata.uid
    with suppress(NoWorkload):
        return workload_of_job(run.admitting, JobKey(*target), source).metadata.uid
    return ""


def _of_workload(run: Prepared, uid: str) -> tuple[Choices, int]:
    scheduler = run.simulator.scheduler
    view = scheduler.admission.view.workload(uid)
    assert view is not None
    queue = scheduler.admission.view.pending_in(view.waits_in) if view.waits_in else []
    return choices_for(scheduler, uid), next((n for n, e in enumerate(queue) if e.uid == uid), 0)
