"""Keeps a queued job's pods from being bound, which Kueue does with its webhooks."""

from collections.abc import Iterator

from berth.admission.jobs.manager import JobManager
from berth.admission.jobs.objects import PARENTS
from berth.admission.jobs.pods import has_started
from berth.admission.jobs.suspendable import runs_as_admitted
from berth.admission.writes import JobEvent, ObjectRef
from berth.api import names
from berth.api.controllers import Controller
from berth.api.core.pod import Pod
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.queues import ResourceFlavor
from berth.api.kueue.versions import queue_named_by
from berth.api.kueue.workload import Workload

_THE_GATE = f"the gate {names.ADMISSION_GATE}"
_BINDS_EARLY = "{} may bind its pods before they are queued. Put {} in its pod template"


def gate_reason(manager: JobManager, pod: Pod) -> str:
    """Why a pod must not be bound as things stand. Empty if it may be."""
    if (key := manager.key_for(pod)) is None:
        return manager.owner_obstacle(pod)
    if key.is_serving and key.whole not in manager.jobs:
        return f"waiting to learn whether {key.whole} is queued"
    job = manager.jobs.get(key) if key.is_suspendable else None
    if key.is_suspendable and not (job and manager.owners.may_belong(pod, key, job.metadata.uid)):
        return f"waiting to learn whether {key} is queued"
    if workload := next((each for each in manager.workloads_of(key) if each.may_run), None):
        if job is not None:
            if names.ELASTIC in pod.shape.gates and manager.replacement_of(key, workload):
                return f"waiting for {key} to be admitted at its new size"
            if runs_as_admitted(pod, job, workload, _node_labels(manager, workload)):
                return ""
        elif (member := manager.members.get(pod.uid)) and has_started(member, workload):
            seen = member.pod  # The pod engine may not have seen the start yet.
            if (seen.labels, seen.shape.node_choice) == (pod.labels, pod.shape.node_choice):
                return ""
    return f"waiting for {key} to be admitted"


def not_gated_warning(manager: JobManager, parent: Controller) -> JobEvent | None:
    """Only a pod with no node inherits a queue, and another scheduler is the quicker."""
    is_safe = parent.scheduler_name in manager.guarded or parent.gates_its_pods
    if (
        is_safe
        or not parent.queue_name
        or not manager.manages(parent.kind.lower(), parent.namespace)
    ):
        return None
    needed = _THE_GATE if parent.data else f"the label {names.QUEUE} and {_THE_GATE}"
    message = _BINDS_EARLY.format(parent.scheduler_name, needed)
    kind = next(each for each in PARENTS if each.name == parent.kind)
    meta = FullMetadata(name=parent.name, namespace=parent.namespace, uid=parent.uid)
    return JobEvent(ObjectRef(kind, meta), "NotGated", message, is_warning=True)


def set_not_gated_warning(manager: JobManager, job: JobObject) -> JobEvent | None:
    """The same, for a kind with no suspend flag that an operator runs."""
    if job.is_serving and job.kind in JOB_KINDS and queue_named_by(job.metadata):
        for template in (each.template for each in job.pod_sets()):
            if not (template.is_gated or template.scheduler_name in manager.guarded):
                message = _BINDS_EARLY.format(template.scheduler_name, _THE_GATE)
                return JobEvent(
                    ObjectRef(JOB_KINDS[job.kind], job.metadata),
                    "NotGated",
                    message,
                    is_warning=True,
                )
    return None


def _node_labels(manager: JobManager, workload: Workload) -> Iterator[Iterator[str]]:
    """For each pod set, the keys of its flavors' node labels."""
    assert workload.status.admission is not None
    flavors = manager.engine.view.objects(ResourceFlavor)
    for part in workload.status.admission.pod_set_assignments:
        known = filter(None, map(flavors.get, part.flavors.values()))
        yield (key for flavor in known for key in flavor.spec.node_labels)
