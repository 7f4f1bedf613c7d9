"""A batch Job, as admission and the offline Job controller both read it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from msgspec import field

from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import Json, Wire
from berth.api.controllers import PodTemplateSpec
from berth.api.core.pod import JOB_INDEX
from berth.api.errors import FieldError, require_one_of
from berth.api.jobs.generic import JobObject, JobPodSet, Ranks
from berth.api.kueue.common import Conditioned, positive_number

JOB_CONTROLLER = "kubernetes.io/job-controller"

_RANKS = Ranks(JOB_INDEX)


class _ExitCodes(Wire):
    operator: str = ""
    values: tuple[int, ...] = ()


class _PodCondition(Wire):
    type: str = ""
    status: str = "True"


class FailureRule(Wire):
    """What a Job does about a pod that fails in some way."""

    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_PodCondition, ...] = ()


class _FailurePolicy(Wire):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Wire):
    """The fields that decide which pods a Job makes, and when."""

    template: PodTemplateSpec = field(default_factory=PodTemplateSpec)
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    pod_replacement_policy: str = ""
    pod_failure_policy: _FailurePolicy | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None
    managed_by: str = JOB_CONTROLLER


class _Uncounted(Wire):
    succeeded: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()


class JobStatus(Conditioned):
    """How far a Job has come."""

    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    start_time: str = ""
    uncounted_terminated_pods: _Uncounted = field(default_factory=_Uncounted)

    @property
    def all_succeeded(self) -> int:
        """With those that the controller has seen succeed and is yet to count."""
        return self.succeeded + len(self.uncounted_terminated_pods.succeeded)

    @property
    def failed_index_count(self) -> int:
        return sum(map(len, _ranges(self.failed_indexes)))


class Job(JobObject):
    """The entry for `batch/job`, with partial admission and reclaimable pods."""

    api_version, kind = "batch/v1", "Job"
    kept = """spec.completionMode spec.completions spec.parallelism spec.podReplacementPolicy
        spec.selector status.active status.completedIndexes status.failedIndexes status.ready
        status.succeeded status.uncountedTerminatedPods spec.backoffLimit spec.backoffLimitPerIndex
        spec.maxFailedIndexes spec.podFailurePolicy status.failed"""
    may_be_elastic = True
    deadline_path = "spec", "activeDeadlineSeconds"
    generated_labels = frozenset(
        prefix + key
        for prefix in ("", "batch.kubernetes.io/")
        for key in ("job-name", "controller-uid")
    )

    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)

    @classmethod
    def parse(cls, data: Json) -> Self:
        spec = (job := super().parse(data)).spec
        for name, number in ("parallelism", spec.parallelism), ("completions", spec.completions):
            if (number or 0) < 0:
                raise FieldError(f"spec.{name}", "must not be negative")
        require_one_of(spec.completion_mode, ("", "NonIndexed", "Indexed"), "spec.completionMode")
        return job

    @classmethod
    def pod_labels(cls, name: str, uid: str) -> dict[str, str]:
        """In the old form and the new."""
        plain = {"job-name": name, "controller-uid": uid}
        return plain | {f"batch.kubernetes.io/{key}": value for key, value in plain.items()}

    @property
    def size(self) -> int:
        """The most pods that it runs at once."""
        parallelism, completions = self.spec.parallelism, self.spec.completions
        return parallelism if completions is None else min(parallelism, completions)

    def find_pod_sets(self) -> Sequence[JobPodSet]:
        return (JobPodSet("main", self.size, self.spec.template, ("spec", "template"), _RANKS),)

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def is_active(self) -> bool:
        return bool(self.status.active)

    def pods_ready(self) -> bool:
        return self.status.all_succeeded + self.status.ready >= self.size

    def is_run_elsewhere(self) -> bool:
        return self.spec.managed_by.startswith(names.GROUP)

    def reclaimable_pods(self, asked: Mapping[str, int]) -> Mapping[str, int]:
        spec, status = self.spec, self.status
        done = status.succeeded + status.failed_index_count
        left = (spec.parallelism if spec.completions is None else spec.completions) - done
        if spec.parallelism <= 1 or not done or left >= spec.parallelism:
            return {}
        # A Job that was admitted in part runs fewer pods than its Workload asks for.
        return {"main": sum(asked.values()) - max(0, left)}

    def min_counts(self) -> Mapping[str, int]:
        written = self.metadata.annotations.get(names.MIN_PARALLELISM)
        if written is None:
            return {}
        return {"main": min(positive_number(written, names.MIN_PARALLELISM), self.size)}

    def resize(self, tree: Tree, counts: Sequence[int | None]) -> None:
        notes = self.metadata.annotations
        if names.MIN_PARALLELISM in notes and (count := counts[0]):
            tree["spec"]["parallelism"] = count
            if notes.get(names.COMPLETIONS_FOLLOW, "").lower() in ("true", "t", "1"):
                tree["spec"]["completions"] = count

    def status_to_clear(self) -> Tree:
        return {"startTime": None} if self.status.start_time else {}

    def idle_status(self) -> Tree:
        return {"active": None, "ready": None}

    def indexes_left(self, completions: int) -> Iterator[int]:
        """Those below `completions` that have neither succeeded nor failed for good."""
        ended = _ranges(f"{self.status.completed_indexes},{self.status.failed_indexes}")
        position = 0
        for each in sorted(ended, key=lambda each: each.start):
            yield from range(position, min(each.start, completions))
            position = max(position, each.stop)
        yield from range(position, completions)


def _ranges(indexes: str) -> Iterator[range]:
    """Reads a list such as "1,3-5"."""
    for first, last in re.findall(r"(\d{1,10})(?:-(\d{1,10}))?", indexes):
        yield range(int(first), int(last or first) + 1)
