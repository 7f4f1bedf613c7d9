"""What `--scale` means for a job that an operator runs: the number of its workers."""

from typing import Any

from berth.api.codec.merge_patch import Tree
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobObject, tree_from
from berth.api.jobs.jobset import JobSet
from berth.api.jobs.kubeflow import KubeflowJob
from berth.api.jobs.paths import Path
from berth.api.jobs.serving import LeaderWorkerSet
from berth.api.jobs.spark import SparkApplication
from berth.api.jobs.trainer import TrainJob


def size_path(job: JobObject) -> Path:
    """Raises a FieldError for a job that has no one such field."""
    if isinstance(job, LeaderWorkerSet):
        return "spec", "replicas"
    if isinstance(job, TrainJob):
        return "spec", "trainer", "numNodes"
    if isinstance(job, SparkApplication):
        return "spec", "executor", "instances"
    sets = job.pod_sets()
    if isinstance(job, JobSet):
        sets = [each for each in sets if each.name.startswith("worker")] or sets
        groups = [each.path[:3] for each in sets]
    elif isinstance(job, KubeflowJob):
        groups = [each.path[:-1] for each in sets if "Worker" in each.path]
    else:
        groups = [each.path[:-1] for each in sets if "workerGroupSpecs" in each.path]
    if len(groups) != 1:
        raise FieldError("", "it has no single group of workers", "edit its manifest instead")
    return *groups[0], "replicas"


def size_of(job: JobObject) -> int:
    """A TrainJob may leave it to its runtime."""
    default = max(each.count for each in job.pod_sets()) if isinstance(job, TrainJob) else 1
    return job.count_at(*size_path(job), default=default)


def spec_with_size(job: JobObject, size: int) -> Tree:
    *parents, last = size_path(job)
    at: Any = (tree := tree_from(job.data))
    for step in parents:
        at = at[step] if isinstance(step, int) else at.setdefault(step, {})
    at[last] = size
    spec: Tree = tree["spec"]
    return spec
