"""What a Workload's job says of how long it will run."""

import math
from collections.abc import Sequence

from berth.admission.gang.nominations import FOR_GOOD
from berth.admission.jobs.manager import JobManager
from berth.admission.jobs.objects import Member
from berth.admission.workload.info import JobTerms
from berth.api import names
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import SERVING_TYPES
from berth.api.kueue.workload import Workload

_NONE = JobTerms()
_SERVICES = "RayCluster", "RayService"  # Beside the kinds that have no flag to suspend them.


def terms_of(jobs: JobManager, workload: Workload) -> JobTerms:
    """A pod's own deadline counts only where no controller would make another pod."""
    if (key := jobs.key_of(workload.metadata.uid)) is None:
        return _NONE
    if (job := jobs.jobs.get(key.whole)) is not None:
        return job_terms(job)
    members = [jobs.members[pod.uid] for pod in jobs.pods_of(key) if pod.uid in jobs.members]
    return group_terms(list(map(pod_terms, members))) if key.is_plain and members else _NONE


def job_terms(job: JobObject) -> JobTerms:
    is_service = job.kind in SERVING_TYPES or job.kind in _SERVICES
    return JobTerms(job.metadata.labels.get(names.USER, ""), job.deadline(), is_service)


def pod_terms(member: Member) -> JobTerms:
    pod, notes = member.pod, member.metadata.annotations
    is_service = notes.get(names.SERVING) == "true" or bool(
        pod.owner and pod.owner.kind in FOR_GOOD
    )
    limit = pod.shape.spec().active_deadline_seconds
    deadline = limit if limit and limit > 0 else math.inf
    return JobTerms(pod.labels.get(names.USER, ""), deadline, is_service)


def group_terms(members: Sequence[JobTerms]) -> JobTerms:
    """A pod group runs until its last pod ends."""
    return members[0]._replace(deadline=max(each.deadline for each in members))
