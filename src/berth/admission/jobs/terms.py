"""What a Workload's job says of how long it will run."""

import math

from msgspec import field

from berth.admission.gang.nominations import FOR_GOOD
from berth.admission.jobs.manager import JobManager
from berth.admission.workload.info import JobTerms
from berth.api import names
from berth.api.codec.wire import Wire, decode
from berth.api.errors import FieldError
from berth.api.kueue.workload import Workload

_NONE = JobTerms()
_SERVICES = "RayCluster", "RayService"  # Beside the kinds that have no flag to suspend them.


class _PodSpec(Wire):
    active_deadline_seconds: int | None = None


class _Pod(Wire):
    spec: _PodSpec = field(default_factory=_PodSpec)


def terms_of(jobs: JobManager, workload: Workload) -> JobTerms:
    """A pod's own deadline counts only where no controller would make another pod."""
    if (key := jobs.key_of(workload.metadata.uid)) is None:
        return _NONE
    if (job := jobs.jobs.get(key.whole)) is not None:
        is_service = key.is_serving or key.kind in _SERVICES
        return JobTerms(job.metadata.labels.get(names.USER, ""), job.deadline(), is_service)
    members = [jobs.members[pod.uid] for pod in jobs.pods_of(key) if pod.uid in jobs.members]
    if not (key.is_plain and members):
        return _NONE
    pod, notes = members[0].pod, members[0].metadata.annotations
    is_service = notes.get(names.SERVING) == "true" or bool(
        pod.owner and pod.owner.kind in FOR_GOOD
    )
    try:
        limits = [decode(each.data, _Pod).spec.active_deadline_seconds for each in members]
    except FieldError:
        limits = [None]
    deadline = max(each if each and each > 0 else math.inf for each in limits)
    return JobTerms(pod.labels.get(names.USER, ""), deadline, is_service)
