"""A JobSet: one pod set for each of its replicated Jobs."""

from collections.abc import Iterator, Mapping

from msgspec import field

from berth.api.codec.wire import Wire
from berth.api.core.pod import JOB_INDEX
from berth.api.jobs.generic import JobObject, JobPodSet, Ranks
from berth.api.kueue.common import Conditioned

_GROUP = "jobset.sigs.k8s.io"
_EXCLUSIVE = f"alpha.{_GROUP}/exclusive-topology"


class ReplicatedJobStatus(Wire):
    """How many Jobs of one replicated Job are in each state."""

    name: str = ""
    active: int = 0
    ready: int = 0
    succeeded: int = 0


class JobSetStatus(Conditioned):
    """How far a JobSet has come."""

    jobs: tuple[ReplicatedJobStatus, ...] = field(default=(), name="replicatedJobsStatus")


class JobSet(JobObject):
    """The entry for `jobset.x-k8s.io/jobset`. All its Jobs hold quota at once."""

    api_version, kind = "jobset.x-k8s.io/v1alpha2", "JobSet"
    kept = """spec.startupPolicy status.replicatedJobsStatus spec.replicatedJobs.name
        spec.replicatedJobs.replicas spec.replicatedJobs.dependsOn
        spec.replicatedJobs.template.spec.parallelism
        spec.replicatedJobs.template.spec.completions"""
    annotations = (_EXCLUSIVE,)
    endings = {"Completed": "Succeeded", "Failed": "Failed"}
    child_kinds = ("Job",)
    keeps_its_children = True
    name_label, role_label = f"{_GROUP}/jobset-name", f"{_GROUP}/replicatedjob-name"

    status: JobSetStatus = field(default_factory=JobSetStatus)

    def find_pod_sets(self) -> Iterator[JobPodSet]:
        for job in self.items_at("spec", "replicatedJobs"):
            spec, replicas = (*job, "template", "spec"), self.count_at(*job, "replicas")
            parallelism = self.count_at(*spec, "parallelism")
            size = min(parallelism, self.count_at(*spec, "completions", default=parallelism))
            ranks = Ranks(JOB_INDEX, f"{_GROUP}/job-index", replicas)
            name = self.read((*job, "name"), str)
            yield self.pod_set(name, replicas * size, (*spec, "template"), ranks)

    def is_active(self) -> bool:
        return any(each.active for each in self.status.jobs)

    def pods_ready(self) -> bool:
        replicas = sum(each.ranks.subgroups or 0 for each in self.pod_sets())
        return sum(each.ready + each.succeeded for each in self.status.jobs) == replicas

    def starts_in_stages(self) -> bool:
        return (
            self.at("spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
            or _EXCLUSIVE
            in self.metadata.annotations  # A Job's first pod is bound before the rest.
            or any(self.at(*each.path[:3], "dependsOn") for each in self.pod_sets())
        )

    def reclaimable_pods(self, asked: Mapping[str, int]) -> Mapping[str, int]:
        succeeded, found = {each.name: each.succeeded for each in self.status.jobs}, {}
        for each in self.pod_sets():
            if 0 < (done := succeeded.get(each.name, 0)) <= (replicas := each.ranks.subgroups or 0):
                found[each.name] = done * each.count // replicas
        return found
