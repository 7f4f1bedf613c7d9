"""What a simulation leaves waiting: pods, Workloads and Shoots."""

from collections.abc import Hashable
from functools import partial

from berth.admission.engine import AdmissionEngine
from berth.admission.entry import Entry
from berth.api.pod import Pod
from berth.offline.admitting import WorkloadOutcome
from berth.offline.report.backlog import Backlog, Batch, by_cause
from berth.offline.report.causes import cause_of
from berth.offline.report.fixes import Fixer
from berth.offline.simulation import Outcome, Simulation

_NO_SEED = "No seed can host the Shoot"


def backlog_of(result: Simulation, queues: AdmissionEngine, fixer: Fixer) -> Backlog:
    pods: dict[Hashable, list[Outcome]] = {}
    for outcome in result.outcomes:
        if outcome.node is None:
            pod = outcome.pod
            likeness = cause_of(outcome.message), pod.namespace, pod.owner, pod.shape.source
            pods.setdefault(likeness, []).append(outcome)
    workloads: dict[tuple[str, str], list[WorkloadOutcome]] = {}
    waiting = {
        each.workload.metadata.uid: each for each in result.workloads if each.state != "admitted"
    }
    for entry in sorted(map(queues.entries.__getitem__, waiting), key=_place_in_line):
        title = f"ClusterQueue {entry.waits_in.name}" if entry.waits_in else ""
        each = waiting[entry.uid]
        workloads.setdefault((cause_of(each.message), title), []).append(each)
    shoots: dict[str, list[str]] = {}
    for shoot in result.shoots.outcomes:
        if shoot.seed is None:
            shoots.setdefault(shoot.message, []).append(str(shoot.shoot))
    return by_cause(
        [
            *(_pod_batch(alike, fixer) for alike in pods.values()),
            *(_workload_batch(*key, alike, fixer) for key, alike in workloads.items()),
            *(
                Batch(_NO_SEED, "", "Shoot", len(names), (), names, why)
                for why, names in shoots.items()
            ),
        ]
    )


def _pod_batch(alike: list[Outcome], fixer: Fixer) -> Batch:
    pods, message = [outcome.pod for outcome in alike], alike[0].message
    return Batch(
        cause_of(message),
        _owner_of(pods[0]),
        "pod",
        len(pods),
        pods[0].shape.requests.plain,
        list(map(str, pods)),
        message,
        partial(fixer.for_pods, pods),
    )


def _owner_of(pod: Pod) -> str:
    if pod.owner is None:
        return ""
    deployment, _, suffix = pod.owner.name.rpartition("-")
    if pod.owner.kind == "ReplicaSet" and suffix == pod.labels.get("pod-template-hash"):
        return f"Deployment {pod.namespace}/{deployment}"
    return f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}"


def _place_in_line(entry: Entry) -> tuple[int, float]:
    return -entry.priority, entry.queued_at


def _workload_batch(cause: str, title: str, alike: list[WorkloadOutcome], fixer: Fixer) -> Batch:
    first, names = alike[0], [str(each.job or each.workload) for each in alike]
    # One that has quota waits for a check, which no trial can pass.
    diagnose = partial(fixer.for_workload, first.workload) if first.state == "pending" else None
    return Batch(cause, title, "Workload", len(alike), (), names, first.message, diagnose)
