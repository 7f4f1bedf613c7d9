"""Suggestions for a queued job. In a small cluster each trial admits afresh, rivals and all."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.admission.job_keys import JobKey
from berth.admission.queries import AdmissionView, WorkloadView
from berth.api.codec.merge_patch import Tree, merged
from berth.api.codec.wire import decode
from berth.api.core.pod import Pod
from berth.api.core.selectors import share_labels
from berth.api.core.shape import shape_of
from berth.api.errors import FieldError
from berth.api.jobs.paths import value_at
from berth.api.kueue.workload import Workload
from berth.cluster.consolidation.waiting import choices_for
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.apps import rewritten
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared, prepare
from berth.planning.suggestions.asked import NOTHING, Asked
from berth.planning.suggestions.change import Advice, Changes, edited
from berth.planning.suggestions.for_pods import WaitingPods
from berth.planning.suggestions.in_its_turn import JobInItsTurn
from berth.planning.suggestions.job_fixes import JobFixes
from berth.planning.suggestions.moves import with_moves
from berth.planning.suggestions.node_changes import NodeChanges
from berth.planning.suggestions.queue_changes import (
    FewerPods,
    JobChange,
    edited_template,
    edited_workload,
)
from berth.planning.suggestions.search import CandidateFix, OutOfTrials, Start, search
from berth.planning.what_if.edits import editable, ownership
from berth.planning.what_if.scaling import resize

_CHEAP_RUN = 3_000  # About 25 jobs, or 30 ms.
_COST_OF_AN_OBJECT = 5
_COST_OF_A_JOB = 100
_MOST_RUNS = 200


class QueuedJob(NamedTuple):
    """The objects that stand for one queued job in the input."""

    workload: str  # Its namespace/name.
    key: JobKey | None  # None for a Workload that stands alone.
    pods: tuple[Pod, ...]


def suggest_for_workload(
    inputs: Inputs,
    scheduler: Scheduler,
    workload: Workload,
    now: float,
    seed: int = 0,
    asked: Asked | None = None,
) -> Advice:
    """Changes to `inputs` that would get quota for a Workload that a run of them left pending.

    `scheduler` is that run's, and must decide no more. A what-if, which `asked` stands for, is
    played out on it and not on `inputs`, so that cannot be run afresh.
    """
    engine, job_manager = scheduler.admission, scheduler.jobs
    subject = _named(engine.view, str(workload))
    if subject is None or subject.workload.is_finished:
        return Advice()
    if (uid := subject.uid) in engine.explainer.unfit():
        # Another admitted it. A change to its spec would send it back to its queue.
        waiting = [e for e in engine.explainer.pods_of(subject.workload) if not e.node_name]
        pods_alone = WaitingPods(
            inputs, scheduler.pods, waiting, NodeChanges.includes, asked=asked or NOTHING
        )
        return search(pods_alone) if waiting else Advice()
    if subject.reserved_in:
        return Advice()
    key = job_manager.key_of(uid)
    job: _WaitingJob | JobInItsTurn
    rivals = 0
    all_pods = len(scheduler.pods.placed) + len(scheduler.pods.pending())
    if asked is None and cost_of_a_run(inputs, all_pods, engine.view.workload_count) <= _CHEAP_RUN:
        pods = tuple(job_manager.pods_of(key)) if key else ()
        job = _WaitingJob(inputs, QueuedJob(str(workload), key, pods), now, seed)
    else:
        asked = asked or NOTHING
        can_shrink = _can_shrink(inputs, key) and key not in asked.resized
        job = JobInItsTurn(inputs, scheduler, subject, can_shrink, now, asked)
        rivals = sum(e.waits_in not in (None, subject.waits_in) for e in engine.view.workloads())
    found = search(job)
    advice = Advice(found.suggestions, found.is_cut_short or job.has_missed_fixes, rivals)
    if engine.explainer.reason(uid).is_behind:
        return advice
    target = f"workload/{subject.workload.name}"
    if key and key.is_suspendable:
        target = f"{key.kind.lower()}/{key.name}"
    return with_moves(advice, inputs, scheduler, choices_for(scheduler, uid), target, now)


def _can_shrink(inputs: Inputs, key: JobKey | None) -> bool:
    app = inputs.apps.get(key) if key else None
    return key is None or (key.is_suspendable and not (app and app.parts))


def cost_of_a_run(inputs: Inputs, pods: int, jobs: int) -> int:
    """In pods, and not seconds, so that the same input always gives the same suggestions."""
    return pods + _COST_OF_AN_OBJECT * len(inputs.objects) + _COST_OF_A_JOB * jobs


def _named(view: AdmissionView, name: str) -> WorkloadView | None:
    return next((each for each in view.workloads() if str(each.workload) == name), None)


class _WaitingJob:
    def __init__(self, inputs: Inputs, job: QueuedJob, now: float, seed: int) -> None:
        self._inputs, self._job, self._now, self._seed = inputs, job, now, seed
        run = prepare(inputs, seed, now)
        self._latest: tuple[Changes, Prepared] = (), run
        self._starts: dict[Changes, Start | None] = {}
        self.has_missed_fixes = False
        self._runs_left = _MOST_RUNS

    def attempt(self, changes: Changes) -> Start | None:
        if changes not in self._starts:
            self._starts[changes] = None
            with suppress(FieldError):
                workload_view = self._workload_view(run := self._run(changes))
                if workload_view is not None and workload_view.reserved_in:
                    self._starts[changes] = Start(preempted=_victims_of(workload_view.uid, run))
        return self._starts[changes]

    def candidate_fixes(self, changes: Changes, focus: None) -> Iterator[CandidateFix]:
        with suppress(FieldError):
            run, key = self._run(changes), self._job.key
            assert run.admitting is not None
            if (workload_view := self._workload_view(run)) is not None:
                can_shrink = _can_shrink(self._inputs, key)
                candidate_fixes = JobFixes(
                    run.admitting.inputs, run.simulator.scheduler, workload_view, can_shrink
                )
                yield from map(CandidateFix, candidate_fixes)
                self.has_missed_fixes |= candidate_fixes.is_cut_short

    def _run(self, changes: Changes) -> Prepared:
        if self._latest[0] != changes:
            if self._runs_left <= 0:
                raise OutOfTrials
            self._runs_left -= 1
            inputs = with_changes(self._inputs, self._job, changes)
            self._latest = changes, prepare(inputs, self._seed, self._now)
        return self._latest[1]

    def _workload_view(self, run: Prepared) -> WorkloadView | None:
        assert run.admitting is not None
        view, key = run.admitting.engine.view, self._job.key
        if key and (workload := run.admitting.jobs.workload_of(key)):
            return view.workload(workload.metadata.uid)
        return _named(view, self._job.workload)


def _victims_of(uid: str, run: Prepared) -> tuple[str, ...]:
    assert run.admitting is not None
    preemptors = run.admitting.store.preemptors
    own = (e for e in run.admitting.outcomes() if preemptors.get(e.workload.metadata.uid) == uid)
    return tuple(sorted(str(each.workload) for each in own))


def with_changes(given: Inputs, job: QueuedJob, changes: Changes) -> Inputs:
    """Raises a FieldError for a template that only a Workload could have."""
    inputs, own = editable(given), [each for each in changes if isinstance(each, JobChange)]
    labels = {key: value for each in own for key, value in each.labels().items()}
    for each in changes:
        each.edit_cluster(inputs)
    if job.key in inputs.queues.apps:
        _edit_job(inputs, job.key, changes, labels)
    elif deployment := _deployment_to_make(inputs, job.pods):
        _edit_job(inputs, deployment, changes, labels)
    else:
        for pod in job.pods:
            _edit_pod(inputs, pod.uid, changes, labels)
    stored = inputs.queues.objects.get(key := (Workload.__name__, job.workload))
    if isinstance(stored, Workload):
        inputs.queues.objects[key] = edited_workload(stored, changes)
    return inputs


def _deployment_to_make(inputs: Inputs, pods: tuple[Pod, ...]) -> JobKey | None:
    """That of a queued pod which is not in the input, and so is changed in its template."""
    if len(pods) != 1 or (pod := pods[0]).uid in inputs.pods or pod.owner is None:
        return None
    parent = ownership(inputs).parent(pod.namespace, pod.owner, pod)
    key = JobKey("Deployment", pod.namespace, parent[2]) if parent else None
    return key if key in inputs.queues.apps else None


def _edit_job(inputs: Inputs, key: JobKey, changes: Changes, labels: dict[str, str]) -> None:
    tree = merged(decode(inputs.queues.apps[key], Tree), {"metadata": {"labels": labels}})
    app = inputs.apps[key]
    for path in [e.path for e in app.job.pod_sets()] if app.job else [("spec", "template")]:
        # One that is built from other fields cannot be edited.
        if value_at(template := value_at(tree, path), ("spec", "containers")):
            template |= edited_template(msgspec.json.encode(template), changes)
            own = template.get("metadata", {}).get("labels", {})
            own |= {name: labels[name] for name in labels.keys() & own.keys()}  # A pod's own wins.
    data = inputs.queues.apps[key] = msgspec.json.encode(tree)
    inputs.apps[key] = rewritten(app, data)
    for each in changes:
        if isinstance(each, FewerPods):
            resize(inputs, key, each.size)


def _edit_pod(inputs: Inputs, uid: str, changes: Changes, labels: dict[str, str]) -> None:
    if (pod := inputs.pods.get(uid)) is not None and not pod.node_name:
        shape = shape_of(edited(pod.shape.spec(), changes), pod.namespace)
        relabelled = share_labels(pod.labels | labels)
        inputs.pods[uid] = replace(pod, shape=shape, usage=shape.requests.usage, labels=relabelled)
        if uid in inputs.unstored:
            inputs.unstored[uid] = inputs.pods[uid]
