"""Kubeflow Trainer's TrainJob, which stands for the JobSet that its runtime describes."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from berth.api import names
from berth.api.codec.kind import Kind
from berth.api.codec.merge_patch import Tree, as_tree
from berth.api.codec.wire import Json, Named, Wire, convert, decode
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobObject, JobPodSet, Runtime, TemplateEdit, tree_from
from berth.api.jobs.jobset import JobSet, JobSetStatus, ReplicatedJobStatus
from berth.api.jobs.paths import object_at, value_at, without_empty
from berth.api.kueue.common import Conditioned, Count

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_MANAGER = f"{names.GROUP}/manager"
_PATCHED = "trainingRuntimeSpec", "template", "spec"
_POD_SPEC = "spec", "template", "spec"
_MERGE_KEYS = dict.fromkeys(
    ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "schedulingGates"),
    "name",
) | {"volumeMounts": "mountPath"}


def _parse_runtime(kind: str, data: Json) -> Runtime:
    meta = decode(data, Named).metadata
    return Runtime((kind, meta.scope if kind == "TrainingRuntime" else "", meta.name), bytes(data))


class _Status(Conditioned):
    jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class _Trainer(Wire):
    num_nodes: Count | None = None
    resources_per_node: dict[str, Any] = {}
    env: tuple[Tree, ...] = ()


class _Source(Wire):
    storage_uri: str | None = None
    env: tuple[Tree, ...] = ()
    secret_ref: Tree | None = None


class _Mpi(Wire):
    run_launcher_as_node: bool = False


class _Policy(Wire):
    num_nodes: Count = 1
    mpi: _Mpi | None = None


class TrainJob(JobObject):
    """The entry for `trainer.kubeflow.org/trainjob`. A start adds a patch to its runtime."""

    api_version, kind = _API_VERSION, "TrainJob"
    _patched = f"spec.runtimePatches.{'.'.join(_PATCHED)}.replicatedJobs"
    kept = f"""spec.runtimeRef spec.trainer.image spec.trainer.numNodes status.jobsStatus
        spec.trainer.resourcesPerNode spec.runtimePatches.manager {_patched}.name
        {_patched}.template.spec.template"""
    child_kinds = ("JobSet",)
    keeps_its_children = True
    runtime_kinds = tuple(
        Kind(_API_VERSION, name, partial(_parse_runtime, name), name == "TrainingRuntime")
        for name in ("ClusterTrainingRuntime", "TrainingRuntime")
    )
    runtime_kept = " ".join(
        (
            "spec.mlPolicy.numNodes spec.mlPolicy.mpi.runLauncherAsNode",
            "spec.podGroupPolicy.coscheduling spec.template.spec.replicatedJobs.template.metadata",
            "spec.template.spec.replicatedJobs.template.spec.template",
            *(f"spec.template.{each}" for each in JobSet.kept.split()),
        )
    )
    name_label, role_label = JobSet.name_label, JobSet.role_label
    is_edited_at_rest = True

    status: _Status = field(default_factory=_Status)

    def find_pod_sets(self) -> Iterator[JobPodSet]:
        job_set = self._job_set
        if fault := job_set.fault:
            raise self._in_runtime(fault.under("spec.template"))
        return (replace(each, path=("spec", "runtimeRef")) for each in job_set.pod_sets())

    def is_active(self) -> bool:
        return any(each.active for each in self.status.jobs_status)

    def pods_ready(self) -> bool:
        return not self.fault and self._job_set.pods_ready()

    def starts_in_stages(self) -> bool:
        return not self.fault and self._job_set.starts_in_stages()

    def reclaimable_pods(self, asked: Mapping[str, int]) -> Mapping[str, int]:
        return {} if self.fault else self._job_set.reclaimable_pods(asked)

    def runtime_key(self) -> tuple[str, str, str]:
        kind = str(self.at("spec", "runtimeRef", "kind") or "ClusterTrainingRuntime")
        scope = self.metadata.scope if kind == "TrainingRuntime" else ""
        return kind, scope, str(self.at("spec", "runtimeRef", "name") or "")

    def inject(self, tree: Tree, edit: TemplateEdit) -> None:
        patches = tree["spec"].setdefault("runtimePatches", [])
        if (own := next(filter(_is_ours, patches), None)) is None:
            patches.append(own := {"manager": _MANAGER})
        jobs = object_at(own, _PATCHED)["replicatedJobs"] = []
        for index, each in enumerate(self.pod_sets()):
            template: Tree = {}
            edit(index, template)
            jobs.append({"name": each.name, "template": {"spec": {"template": template}}})

    def restore(self, tree: Tree, edit: TemplateEdit) -> None:
        for own in filter(_is_ours, tree["spec"].get("runtimePatches", ())):
            object_at(own, _PATCHED).pop("replicatedJobs", None)

    @cached_property
    def _job_set(self) -> JobSet:
        """As Trainer builds it, less what its plugins add to the pods' environment."""
        if not self.runtime:
            kind, _, name = self.runtime_key()
            raise FieldError("spec.runtimeRef", f'{kind} "{name}" not found')
        runtime = tree_from(self.runtime).get("spec")
        try:
            spec = convert(value_at(runtime, ("template", "spec")) or {}, Tree)
            jobs = spec["replicatedJobs"] = convert(spec.get("replicatedJobs", []), list[Tree])
            written = value_at(runtime, ("mlPolicy",))
            policy = None if written is None else convert(written, _Policy)
        except FieldError as error:
            raise self._in_runtime(error) from None
        for job in jobs:
            if not isinstance(value_at(job, ("template", *_POD_SPEC, "containers")), list):
                raise self._in_runtime(FieldError("", "a replicated job has no containers"))
            self._apply_patches(job)
            self._fill_in(job, policy)
            if value_at(runtime, ("podGroupPolicy", "coscheduling")) is not None:
                labels = object_at(job, ("template", "spec", "template", "metadata", "labels"))
                labels["scheduling.x-k8s.io/pod-group"] = self.metadata.name
        job_set = JobSet.parse(msgspec.json.encode({"spec": spec}))
        job_set.status = JobSetStatus(jobs=self.status.jobs_status)
        return job_set

    def _apply_patches(self, job: Tree) -> None:
        for patch in self.items_at("spec", "runtimePatches"):
            for each in self.items_at(*patch, *_PATCHED, "replicatedJobs"):
                if self.at(*each, "name") == job.get("name"):
                    written = self.read((*each, "template"), Tree, {})
                    job["template"] = _strategic_merge(job["template"], written)

    def _fill_in(self, job: Tree, policy: _Policy | None) -> None:
        trainer: _Trainer = self.read(("spec", "trainer"), _Trainer, _Trainer())
        step = value_at(job, ("template", "metadata", "labels", _STEP))
        spec, mpi, nodes = job["template"]["spec"], policy and policy.mpi, trainer.num_nodes
        is_node, has_launcher = job.get("name") == "node", bool(mpi and mpi.run_launcher_as_node)
        count = policy.num_nodes if policy and step == "trainer" else spec.get("parallelism", 1)
        if nodes is not None and (is_node if mpi else step == "trainer"):
            count = max(nodes - 1, 1) if has_launcher else nodes
        spec["parallelism"] = spec["completions"] = count
        containers = convert(value_at(job["template"], (*_POD_SPEC, "containers")), list[Tree])
        spec["template"]["spec"]["containers"] = containers
        if step in ("trainer", "dataset-initializer", "model-initializer"):
            job["replicas"] = 1
        for each in containers:
            if each.get("name") == step != "trainer" and str(step).endswith("-initializer"):
                path = "spec", "initializer", step.partition("-")[0]
                _set_source(each, self.read(path, _Source, _Source()))
            elif each.get("name") == "node" and (step == "trainer" or (has_launcher and is_node)):
                if step == "trainer":
                    keys = "image", "command", "args"
                    each |= without_empty({key: self.at("spec", "trainer", key) for key in keys})
                asked = {key: trainer.resources_per_node.get(key) for key in ("limits", "requests")}
                each |= without_empty({"resources": without_empty(asked)})
                _set_environment(each, trainer.env)

    def _in_runtime(self, error: FieldError) -> FieldError:
        kind, _, name = self.runtime_key()
        return FieldError("spec.runtimeRef", f'{kind} "{name}": {error}')


def _is_ours(patch: Tree) -> bool:
    return patch.get("manager") == _MANAGER


def _set_source(container: Tree, source: _Source) -> None:
    if source.storage_uri is not None:
        _set_environment(container, ({"name": "STORAGE_URI", "value": source.storage_uri},))
    _set_environment(container, source.env)
    if source.secret_ref is not None:
        container["envFrom"] = [*container.get("envFrom", ()), {"secretRef": source.secret_ref}]


def _set_environment(container: Tree, variables: tuple[Tree, ...]) -> None:
    if variables:
        every = *convert(container.get("env", []), list[Tree]), *map(as_tree, variables)
        container["env"] = list({str(each.get("name")): each for each in every}.values())


def _strategic_merge(old: Any, patch: Any, field_name: str = "") -> Any:
    """Kubernetes' strategic merge, for the fields that a runtime patch may have."""
    if isinstance(old, dict) and isinstance(patch, dict):
        return old | {key: _strategic_merge(old.get(key), new, key) for key, new in patch.items()}
    if not (isinstance(old, list) and isinstance(patch, list) and field_name in _MERGE_KEYS):
        return patch
    key = (_MERGE_KEYS[field_name],)
    items = {str(value_at(each, key)): each for each in old}
    new = {str(value_at(each, key)): each for each in patch}
    added = [each for name, each in new.items() if name not in items]  # Those come first.
    return added + [_strategic_merge(each, new.get(name, {})) for name, each in items.items()]
