"""The jobs of Kubeflow's training operator and MPI operator: one pod set for each role."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from msgspec import field

from berth.api import names
from berth.api.codec.merge_patch import Tree, merged
from berth.api.codec.wire import Wire
from berth.api.jobs.generic import JobObject, JobPodSet, Ranks, TemplateEdit
from berth.api.jobs.paths import object_at
from berth.api.kueue.common import Conditioned

_GROUP = "training.kubeflow.org"
_RANKS = Ranks(f"{_GROUP}/replica-index")


class _ReplicaStatus(Wire):
    active: int = 0
    succeeded: int = 0


class _Status(Conditioned):
    replica_statuses: dict[str, _ReplicaStatus] = {}


class KubeflowJob(JobObject):
    """What the six kinds share."""

    specs: ClassVar[str]  # The field of the spec that maps roles to replicas.
    roles: ClassVar[tuple[str, ...]] = ("Master", "Worker")

    api_version = "kubeflow.org/v1"
    kept = "spec.runPolicy.schedulingPolicy.priorityClass status.replicaStatuses"
    suspend_path = "spec", "runPolicy", "suspend"
    deadline_path = "spec", "runPolicy", "activeDeadlineSeconds"
    managed_by_path = "spec", "runPolicy", "managedBy"
    endings = {"Succeeded": "Succeeded", "Failed": "Failed"}
    name_label, role_label = f"{_GROUP}/job-name", f"{_GROUP}/replica-type"

    status: _Status = field(default_factory=_Status)

    def find_pod_sets(self) -> Iterator[JobPodSet]:
        for role in self.roles:
            if self.at(*(at := ("spec", self.specs, role))) is not None:
                count = self.count_at(*at, "replicas")
                yield self.pod_set(role, count, (*at, "template"), _RANKS)

    def is_active(self) -> bool:
        return any(each.active for each in self.status.replica_statuses.values())

    def pods_ready(self) -> bool:
        return self.status.condition("Running") is not None

    def priority_class(self) -> str:
        return str(self.read(("spec", "runPolicy", "schedulingPolicy", "priorityClass"), str, ""))

    def succeeded_pods(self) -> Mapping[str, int]:
        return {role.lower(): each.succeeded for role, each in self.status.replica_statuses.items()}

    def kept_paths(self) -> list[str]:
        return [*self.kept.split(), *(f"spec.{self.specs}.{role}.replicas" for role in self.roles)]


class PyTorchJob(KubeflowJob):
    kind, specs = "PyTorchJob", "pytorchReplicaSpecs"


class TFJob(KubeflowJob):
    kind, specs, roles = "TFJob", "tfReplicaSpecs", ("Chief", "Master", "PS", "Worker", "Evaluator")


class JAXJob(KubeflowJob):
    kind, specs, roles = "JAXJob", "jaxReplicaSpecs", ("Worker",)


class XGBoostJob(KubeflowJob):
    kind, specs = "XGBoostJob", "xgbReplicaSpecs"


class PaddleJob(KubeflowJob):
    kind, specs = "PaddleJob", "paddleReplicaSpecs"


class MPIJob(KubeflowJob):
    """Its launcher is a Job, and may be the worker of rank 0."""

    api_version, kind = "kubeflow.org/v2beta1", "MPIJob"
    specs, roles = "mpiReplicaSpecs", ("Launcher", "Worker")
    kept = f"{KubeflowJob.kept} spec.launcherCreationPolicy spec.runLauncherAsWorker"
    child_kinds = ("Job",)
    role_label = f"{_GROUP}/job-role"

    def starts_in_stages(self) -> bool:
        return bool(self.at("spec", "launcherCreationPolicy") == "WaitForWorkersReady")

    def template_of(self, pod_set: JobPodSet) -> Tree:
        template = super().template_of(pod_set)
        return merged(template, self._worker_patch()) if pod_set.name == "worker" else template

    def inject(self, tree: Tree, edit: TemplateEdit) -> None:
        if patch := self._worker_patch():
            worker = object_at(tree, ("spec", self.specs, "Worker"))
            worker["template"] = merged(worker["template"], patch)
        super().inject(tree, edit)

    def _worker_patch(self) -> Tree:
        """What Kueue's webhook adds to the workers' template."""
        pod_sets = self.pod_sets()
        if len(pod_sets) < 2 or self.at("spec", "runLauncherAsWorker") is not True:
            return {}
        if names.POD_SET_GROUP in pod_sets[0].template.metadata.annotations:
            return {}
        return {"metadata": {"annotations": {names.POD_INDEX_OFFSET: "1"}}}
