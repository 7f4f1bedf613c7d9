"""The Job controller, and what little is known of the operators of other kinds of job."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from berth.admission.job_keys import JobKey
from berth.api.codec.merge_patch import Tree, merged
from berth.api.core.owners import OwnerKey, key_of
from berth.api.core.pod import INDEX_FAILURES, JOB_INDEX, Pod
from berth.api.jobs.batch import JOB_CONTROLLER, FailureRule, Job
from berth.api.jobs.generic import JobObject, tree_from
from berth.api.jobs.serving import LeaderWorkerSet, ServingSet
from berth.api.text import plural
from berth.offline.controller_manager.controller import AppController, Injection, Register, note_on
from berth.offline.controller_manager.pod_store import Cause, PodStore
from berth.offline.controllers.workloads import JOB_ENDS, Expansion, pod_from, pod_set_of
from berth.offline.inputs.apps import App, rewritten

_BACKOFF_LIMIT = 6
_FAILED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
_COMPLETE = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
_ExitCode: TypeAlias = Callable[[], int | None]


class _Failures:
    """Counts one Job's failed pods against its limits and its podFailurePolicy."""

    def __init__(self, job: Job) -> None:
        self._spec, status = job.spec, job.status
        self._failed = status.failed + len(status.uncounted_terminated_pods.failed)
        self._earlier_indexes = status.failed_index_count
        self._by_index = Counter[str]()
        self.indexes: list[str] = []  # Those that have failed for good.
        self.has_ended = False
        self.reason = ""

    def count(self, pod: Pod, exit_code: _ExitCode) -> None:
        """A pod that has not started has no exit code."""
        spec, index = self._spec, pod.labels.get(JOB_INDEX, "")
        rules = spec.pod_failure_policy.rules if spec.pod_failure_policy else ()
        action = next((each.action for each in rules if _matches(each, exit_code)), "Count")
        if action == "Ignore" or self.has_ended:
            return
        self._failed += 1
        limit, per_index = spec.backoff_limit, spec.backoff_limit_per_index
        if per_index is None and limit is None:
            limit = _BACKOFF_LIMIT
        if per_index is not None and index:
            self._by_index[index] = max(self._by_index[index], note_on(pod, INDEX_FAILURES)) + 1
            if action == "FailIndex" or self._by_index[index] > per_index:
                self.indexes.append(index)
                why = (
                    "podFailurePolicy"
                    if action == "FailIndex"
                    else f"backoffLimitPerIndex of {per_index}"
                )
                self.reason = f"index {', '.join(self.indexes)} fails for good, by its {why}"
                most = spec.max_failed_indexes
                self.has_ended = (
                    most is not None and self._earlier_indexes + len(self.indexes) > most
                )
        if action == "FailJob":
            self.has_ended, self.reason = (
                True,
                "its podFailurePolicy fails it when a pod is stopped",
            )
        elif limit is not None and self._failed > limit:
            self.has_ended = True
            self.reason = (
                f"{plural(self._failed, 'failed pod')} is over its backoffLimit of {limit}"
            )


def _matches(rule: FailureRule, exit_code: _ExitCode) -> bool:
    """Eviction, preemption and the loss of a node all set DisruptionTarget."""
    if (codes := rule.on_exit_codes) is not None:
        code = exit_code()
        return code is not None and (code in codes.values) == (codes.operator == "In")
    shown = ("DisruptionTarget", "True"), ("Ready", "False"), ("PodScheduled", "True")
    return any((each.type, each.status) in shown for each in rule.on_pod_conditions)


class JobController(AppController):
    """Makes a job's pods while it is not suspended, and counts those that are taken from it."""

    def __init__(self, store: PodStore, app: App, pods: list[Pod], register: Register) -> None:
        super().__init__(store, app, pods, register)
        self._failures: dict[OwnerKey, _Failures] = {}  # Its own, or those of the Jobs below it.
        self._injection = Injection(app.template, [] if app.parts else pods)
        self.is_fate_unknown = False  # It lost a pod, and its operator decides what follows.
        self.had_failed = False  # Before the change that is judged.
        if (stored := self._stored) is not None:
            self.app = self._rewritten(stored.data)

    @property
    def job(self) -> JobObject:
        assert self.app.job is not None
        return self.app.job

    @property
    def is_queued(self) -> bool:
        admitting = self.store.admitting
        return admitting is not None and admitting.is_queued(JobKey(*self.key))

    @property
    def failure(self) -> str:
        for (kind, _, name), each in self._failures.items():
            if each.reason:
                return (
                    each.reason
                    if name == self.key[2]
                    else f"its {kind} {name} fails: {each.reason}"
                )
        return ""

    @property
    def wanted(self) -> int:
        job = self.job
        if job.finished() or job.is_run_elsewhere() or (job.is_suspended() and not self.is_queued):
            return 0
        if not isinstance(job, Job):
            groups = len(job.groups()) if isinstance(job, ServingSet) else 1
            size = groups * sum(each.count for each in job.pod_sets())
            return size - sum(job.succeeded_pods().values())
        spec, status = job.spec, job.status
        if spec.managed_by != JOB_CONTROLLER or any(map(status.condition, JOB_ENDS)):
            return 0
        if spec.completions is None:
            return len(self.uids) if status.all_succeeded else spec.parallelism
        left = spec.completions - status.all_succeeded - status.failed_index_count
        return max(0, min(spec.parallelism, left))

    def apply(self, app: App) -> None:
        """Of a Job that exists, little can be changed."""
        if isinstance(job := app.job, Job):
            spec: Tree = {"parallelism": job.spec.parallelism, "completions": job.spec.completions}
            self._patch({"spec": spec if self.is_queued else spec | {"suspend": job.spec.suspend}})

    def complete(self) -> None:
        """Its pods end, and free their room."""
        self._patch(_COMPLETE)
        self.store.needs_admission = True
        self.sync()
        self.replaced.clear()

    def resize(self, spec: Tree) -> None:
        """For a job that an operator runs. Its last pods go first."""
        self._patch({"spec": spec})
        job, seen = self.job, Counter[str]()
        sizes = {each.name: each.count for each in job.pod_sets()}
        groups = set(job.groups()) if isinstance(job, ServingSet) else set()
        for pod in sorted(self.pods, key=lambda each: (len(each.name), each.name)):
            if isinstance(job, LeaderWorkerSet):
                is_surplus = pod.labels.get(job.group_label) not in groups
            else:
                seen[role := self._role(pod)] += 1
                is_surplus = seen[role] > sizes.get(role, 0)
            if is_surplus:
                self.store.delete(pod, "deleted")

    def follow_admission(self) -> None:
        """Admission has written to it. A job that it stops or starts anew has none of its pods."""
        if (stored := self._stored) is None:
            return
        self.app = self._rewritten(stored.data)
        if stored.is_suspended():
            for pod in self.pods:
                self.store.delete(pod, "stopped")

    def lose(self, pod: Pod, cause: Cause) -> None:
        if cause in ("evicted", "preempted", "vanished") and not pod.terminating:
            self._count_failure(pod)
        super().lose(pod, cause)

    def sync(self) -> None:
        self.refused.clear()
        store, own = self.store, self._failures.get(self.key)
        if own is not None and isinstance(job := self.job, Job):
            if own.indexes:
                known = ",".join(filter(None, (job.status.failed_indexes, *own.indexes)))
                if not set(own.indexes) <= set(job.status.failed_indexes.split(",")):
                    self._patch(
                        {"status": {"failedIndexes": ",".join(dict.fromkeys(known.split(",")))}}
                    )
            if own.has_ended and not job.finished():
                self._patch(_FAILED)
        pods = store.order.arranged(reversed(self.pods), lambda _: None)
        pods.sort(key=lambda pod: (bool(pod.node_name), store.is_ready(pod)))
        if isinstance(self.job, Job):
            for pod in pods[: max(0, len(pods) - self.wanted)]:
                store.delete(pod, "deleted")
        owned = [*self.pods, *(replace(pod, terminating=True) for pod in self.stopping)]
        app = replace(self.app, template=self._injection.into(self.app.template))
        expansion = Expansion([], store.pods, store.engine.nodes)
        for pod in self._renamed(expansion.pods_for_job(app, owned)):
            self._create(pod)

    @property
    def _stored(self) -> JobObject | None:
        admitting = self.store.admitting
        return admitting.jobs.jobs.get(JobKey(*self.key)) if admitting else None

    def _rewritten(self, data: bytes | msgspec.Raw) -> App:
        return replace(rewritten(self.app, data), identity=self.app.identity)

    def _patch(self, patch: Tree) -> None:
        data = msgspec.json.encode(merged(tree_from((self._stored or self.job).data), patch))
        self.app = self.store.inputs.apps[self.key] = self._rewritten(data)
        if self._stored is not None:
            self.store.simulator.update(self.job, "admission")

    def _count_failure(self, pod: Pod) -> None:
        key = key_of(pod.namespace, pod.owner) if pod.owner else self.key
        app = self.app if key == self.key else self.store.inputs.apps.get(key)
        if app is not None and isinstance(app.job, Job):
            code = self.store.order.exit_code if self.store.has_started(pod) else lambda: None
            self._failures.setdefault(key, _Failures(app.job)).count(pod, code)
        elif not self.job.is_serving:
            self.is_fate_unknown = True

    def _renamed(self, pods: list[Pod]) -> list[Pod]:
        """Each takes the name and the rank of a pod of its kind that was lost."""
        lost: dict[str, list[Pod]] = {}
        for old in self._vacated.values():
            if old.uid not in self.store.pods and not self.job.is_serving:
                lost.setdefault(self._role(old), []).append(old)
        renamed, names = [], {pod.name for pod in pods}
        for pod in pods:
            like = lost.get(self._role(pod), [])
            if own := [each for each in like if each.name == pod.name]:
                like.remove(own[0])
            elif others := [each for each in like if each.name not in names]:
                like.remove(old := others[0])
                pod = pod_from(pod, old.name, old.owner, old.labels if self.app.parts else {})
            renamed.append(pod)
        return renamed

    def _role(self, pod: Pod) -> str:
        return (
            pod_set_of(pod, self.app, self.job) if self.app.parts else pod.labels.get(JOB_INDEX, "")
        )
