"""KubeRay's kinds: a head, a pod set for each group of workers, and a RayJob's submitter."""

from collections.abc import Iterator
from typing import ClassVar

from msgspec import field

from berth.api.codec.merge_patch import Tree
from berth.api.codec.quantity import Quantity, parse_quantities
from berth.api.codec.wire import Wire
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobObject, JobPodSet, TemplateEdit
from berth.api.jobs.paths import Path, object_at, path_text
from berth.api.kueue.common import Conditioned

_FAULT_TOLERANT = "ray.io/ft-enabled"
_HEAD = "headGroupSpec", "template"
_SUBMITTER = "spec", "submitterPodTemplate"
_AUTOSCALER_SIZE = {"cpu": "500m", "memory": "512Mi"}
_REDIS_CLEANUP_SIZE: dict[str, Quantity] = {"cpu": "200m", "memory": "256Mi"}
_SUBMITTER_CONTAINER = {
    "name": "ray-job-submitter",
    "resources": {
        "limits": {"cpu": "1", "memory": "1Gi"},
        "requests": {"cpu": "500m", "memory": "200Mi"},
    },
}
_OF_A_CLUSTER = """autoscalerOptions.resources enableInTreeAutoscaling
    gcsFaultToleranceOptions.externalStorageNamespace workerGroupSpecs.groupName
    workerGroupSpecs.numOfHosts workerGroupSpecs.replicas"""


class _ClusterStatus(Conditioned):
    state: str = ""


class _JobStatus(Conditioned):
    job_status: str = ""
    job_deployment_status: str = ""
    message: str = ""
    ray_cluster_status: _ClusterStatus = field(default_factory=_ClusterStatus)


class _Resources(Wire):
    requests: dict[str, Quantity] = {}


class _RayObject(JobObject):
    cluster: ClassVar[Path]  # Of its RayClusterSpec.
    child_name: ClassVar[Path] = ()  # Where it names the RayCluster that it has made.

    api_version = "ray.io/v1"
    annotations = (_FAULT_TOLERANT,)
    endings = {}
    may_be_elastic = True
    name_label = "ray.io/cluster"

    @classmethod
    def role_labels(cls, pod_set: str) -> dict[str, str]:
        if pod_set == "head":
            return {"ray.io/group": "headgroup", "ray.io/node-type": "head"}
        is_worker = pod_set != "submitter"
        return {"ray.io/group": pod_set, "ray.io/node-type": "worker"} if is_worker else {}

    def find_pod_sets(self) -> Iterator[JobPodSet]:
        yield self.pod_set("head", 1, (*self.cluster, *_HEAD), built=self._charged_head())
        for group in self.items_at(*self.cluster, "workerGroupSpecs"):
            count = self.count_at(*group, "replicas") * max(self.count_at(*group, "numOfHosts"), 1)
            yield self.pod_set(self.read((*group, "groupName"), str), count, (*group, "template"))

    def autoscaling_field(self) -> str:
        path = *self.cluster, "enableInTreeAutoscaling"
        return path_text(path) if self.at(*path) else ""

    def scaled_child(self) -> tuple[str, str] | None:
        name = self.child_name and self.autoscaling_field() and self.at(*self.child_name)
        return ("RayCluster", str(name)) if name else None

    def pod_template_of(self, pod_set: JobPodSet) -> Tree:
        return self._head() if pod_set.name == "head" else self.template_of(pod_set)

    def kept_paths(self) -> list[str]:
        own = (f"{path_text(self.cluster)}.{each}" for each in _OF_A_CLUSTER.split())
        return [*self.kept.split(), *own, *filter(None, [path_text(self.child_name)])]

    def _head(self) -> Tree:
        """With the containers that the operator adds."""
        head: Tree = self.read(path := (*self.cluster, *_HEAD), Tree)
        if not self.read(path := (*path, "spec", "containers"), list[Tree]):
            raise FieldError(path_text(path), "is missing")
        if self.at(*self.cluster, "enableInTreeAutoscaling"):
            default = {"limits": _AUTOSCALER_SIZE, "requests": _AUTOSCALER_SIZE}
            resources = self.read((*self.cluster, "autoscalerOptions", "resources"), Tree, default)
            head["spec"]["containers"].append({"name": "autoscaler", "resources": resources})
        return head

    def _charged_head(self) -> Tree:
        """A cluster that keeps its state in Redis is followed by a pod that clears it."""
        head = self._head()
        is_tolerant = self.metadata.annotations.get(_FAULT_TOLERANT, "").lower() == "true"
        if is_tolerant or self.at(*self.cluster, "gcsFaultToleranceOptions") is not None:
            path = "spec", "containers", 0, "resources"
            written = self.read(at := (*self.cluster, *_HEAD, *path), _Resources, _Resources())
            asked = parse_quantities(written.requests, path_text((*at, "requests")))
            for name, least in parse_quantities(_REDIS_CLEANUP_SIZE, "").items():
                if asked.get(name, 0) < least:
                    object_at(head, (*path, "requests"))[name] = _REDIS_CLEANUP_SIZE[name]
        return head


class RayCluster(_RayObject):
    """The entry for `ray.io/raycluster`. It never finishes."""

    kind, cluster, kept = "RayCluster", ("spec",), "status.state"

    status: _ClusterStatus = field(default_factory=_ClusterStatus)

    def is_active(self) -> bool:
        return self.status.state == "ready"

    def pods_ready(self) -> bool:
        return self.is_active()


class RayService(_RayObject):
    """The entry for `ray.io/rayservice`. It never finishes."""

    kind, cluster, kept = "RayService", ("spec", "rayClusterConfig"), ""
    suspend_path = *cluster, "suspend"
    child_kinds, child_name = ("RayCluster",), ("status", "activeServiceStatus", "rayClusterName")

    def is_active(self) -> bool:
        return self.status.condition("Ready") is not None

    def pods_ready(self) -> bool:
        return self.is_active()


class RayJob(_RayObject):
    """The entry for `ray.io/rayjob`."""

    kind, cluster = "RayJob", ("spec", "rayClusterSpec")
    kept = """spec.clusterSelector spec.shutdownAfterJobFinishes spec.submissionMode
        status.jobDeploymentStatus status.jobStatus status.rayClusterStatus.state"""
    deadline_path = "spec", "activeDeadlineSeconds"
    child_kinds, child_name = ("RayCluster", "Job"), ("status", "rayClusterName")

    status: _JobStatus = field(default_factory=_JobStatus)

    def find_pod_sets(self) -> Iterator[JobPodSet]:
        if not self.is_exempt():
            yield from super().find_pod_sets()
            if self.starts_in_stages():
                yield self.pod_set("submitter", 1, _SUBMITTER, built=self._submitter())

    def is_active(self) -> bool:
        return self.status.job_deployment_status not in ("", "Suspended")

    def pods_ready(self) -> bool:
        return self.status.ray_cluster_status.state == "ready"

    def is_exempt(self) -> bool:
        """It runs on a cluster that it does not make."""
        return bool(self.at("spec", "clusterSelector")) and self.at(*self.cluster) is None

    def starts_in_stages(self) -> bool:
        """Its submitter is made once the cluster is ready."""
        return self.at("spec", "submissionMode") in (None, "K8sJobMode")

    def finished(self) -> tuple[str, str] | None:
        status = self.status
        if status.job_deployment_status not in ("Complete", "Failed", "ValidationFailed"):
            return None
        return "Succeeded" if status.job_status == "SUCCEEDED" else "Failed", status.message

    def check_queueable(self) -> None:
        if self.at("spec", "clusterSelector"):
            raise FieldError("spec.clusterSelector", "must not be set beside rayClusterSpec")
        if not self.at("spec", "shutdownAfterJobFinishes"):
            message = "must be true, or its cluster would outlast its quota"
            raise FieldError("spec.shutdownAfterJobFinishes", message)

    def inject(self, tree: Tree, edit: TemplateEdit) -> None:
        if self.starts_in_stages():
            tree["spec"].setdefault(_SUBMITTER[-1], self._submitter())
        super().inject(tree, edit)

    def _head(self) -> Tree:
        head = super()._head()
        if self.at("spec", "submissionMode") == "SidecarMode":
            head["spec"]["containers"].append(_SUBMITTER_CONTAINER)
        return head

    def _submitter(self) -> Tree:
        image = self.read((*self.cluster, *_HEAD, "spec", "containers", 0, "image"), str, "")
        spec = {"containers": [_SUBMITTER_CONTAINER | {"image": image}], "restartPolicy": "Never"}
        found: Tree = self.read(_SUBMITTER, Tree, {"spec": spec})
        return found
