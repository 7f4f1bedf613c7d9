"""The Scheduler's admission half: the engine, the JobManager, and the gate before the pod queue.

It is a module of its own so that a process which queues no jobs never imports admission.
"""

import heapq
import math
from collections.abc import Container, Hashable, Sequence
from itertools import count
from typing import TypeAlias

from msgspec import Struct

from berth.admission.decisions import (
    CycleEnded,
    ReconcileRequests,
    UpdateQueue,
    UpdateReason,
    UpdateWorkload,
    WorkloadFault,
)
from berth.admission.engine import AdmissionEngine
from berth.admission.job_keys import JobKey
from berth.admission.jobs.gate import gate_reason
from berth.admission.jobs.manager import Arrival, JobManager
from berth.admission.jobs.objects import Member
from berth.admission.jobs.other_owners import ReadOwner
from berth.admission.jobs.reconciler import JobReconciler, Step
from berth.admission.jobs.terms import terms_of
from berth.admission.mode import Mode
from berth.admission.workload.info import PendingReason
from berth.api import names
from berth.api.core.owners import deployment_of
from berth.api.core.pod import Pod
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.kueue.workload import Workload
from berth.cluster.changes import Listed, ReservationRefused, ReservationUnsent, Retry, Unlisted
from berth.config.kueue import AdmissionConfig
from berth.pods.engine import AdmissionHooks, PodEngine

UNLISTED = "waiting for admission to list"
_FIRST_PASS = 5.0


class ReconcileJob(Struct, frozen=True, gc=False):
    """A job, its pods or its Workloads may need writes."""

    key: JobKey


class GateChanged(Struct, frozen=True, gc=False):
    """What keeps these pods out of the scheduling queue may have changed."""

    pods: tuple[Pod, ...]


AdmissionDecision: TypeAlias = (
    UpdateWorkload
    | UpdateReason
    | ReconcileJob
    | ReconcileRequests
    | ReadOwner
    | UpdateQueue
    | GateChanged
    | CycleEnded
    | WorkloadFault
)


class JobQueueing:
    """Kueue's controller manager, less its I/O. Drivers reach it only through the Scheduler."""

    def __init__(
        self,
        config: AdmissionConfig,
        mode: Mode,
        pods: PodEngine | None,
        profiles: Container[str],
        checks_nodes: bool,
    ) -> None:
        self.engine = AdmissionEngine(
            config,
            mode,
            pods if checks_nodes else None,
            lambda each: self.jobs.unbound_pods(each),
            lambda each: terms_of(self.jobs, each),
            lambda each: self.jobs.started_for(each),
        )
        self._mode, self._pods = mode, pods
        self.jobs = JobManager(self.engine, profiles, mode)
        self._reconciler = JobReconciler(self.jobs)
        self._unlisted: Unlisted | None = Unlisted(f"{UNLISTED} the cluster")
        # Until holds are rebuilt and preemptors have booked again, a pod would take their room.
        self.pods_wait_until = math.inf if mode.time_passes else -math.inf
        self._now = 0.0
        self._due_jobs: dict[JobKey, None] = {}
        self._regated: dict[str, Pod] = {}
        self._retry_at: dict[Hashable, float] = {}
        self._retries: list[tuple[float, int, Hashable]] = []
        self._serial = count()

    @property
    def hooks(self) -> AdmissionHooks:
        return AdmissionHooks(self.gate, self.engine.reservation_hook)

    def update(self, obj: object, exists: bool) -> None:
        if type(obj) is not Workload and not isinstance(obj, Arrival):
            return
        due = self.jobs.update(obj, exists)
        for key in due:
            self._due_jobs[key] = None
        if exists and isinstance(obj, JobObject):
            for key in due:
                for workload in self.jobs.workloads_of(key):
                    self.engine.update_job_terms(workload.metadata.uid)
        if type(obj) is Member:
            self._regate((obj.pod,))
        elif due and self._unlisted is None and self._pods and type(obj) is not Pod:
            for key in due:
                if pods := self.jobs.pods_of(key):
                    self._regate(pods)

    def apply(
        self, change: Listed | Unlisted | ReservationRefused | ReservationUnsent | Retry
    ) -> None:
        if isinstance(change, Retry):
            self._set_retry(change.subject, change.at)
        elif isinstance(change, ReservationRefused):
            message = f"Failed to admit workload: {change.message}"
            self.engine.set_aside(change.uid, PendingReason("PendingEvaluation", message))
        elif isinstance(change, ReservationUnsent):
            self.engine.take_back(change.uid)
        elif isinstance(change, Listed):
            self._start(change.now)
        elif self._unlisted not in (None, change):
            self._unlisted = change
            if change.is_overdue:
                self.pods_wait_until = -math.inf
            self._regate_all()

    @property
    def unlisted_message(self) -> str:
        return self._unlisted.message if self._unlisted is not None else ""

    def gate(self, pod: Pod) -> str:
        """Why a pod must not be bound as things stand, if it must not."""
        if (unlisted := self._unlisted) is not None:
            parent = pod.owner.kind if pod.owner else ""
            may_inherit = not unlisted.has_parents and (
                parent == "StatefulSet" or deployment_of(pod)
            )
            if names.QUEUE in pod.labels or parent in JOB_KINDS or may_inherit:
                return unlisted.message
        if not self._mode.sees_every_job:
            key, jobs = self.jobs.key_for(pod), self.jobs
            if key is not None and not (
                key.whole in jobs.jobs or (jobs.key_of(pod.uid) == key and key.is_plain)
            ):
                return ""
        return gate_reason(self.jobs, pod)

    def reconcile(self, key: JobKey, now: float) -> Step:
        self.engine.refresh(now)
        self._due_jobs.pop(key, None)
        step = self._reconciler.reconcile(key, now, self._mode.sees_every_job)
        if self._mode.time_passes:
            self._set_retry(key, step.again_at)
        return step

    def step_jobs(self, now: float) -> Sequence[AdmissionDecision] | None:
        has_started = self._advance(now)
        decisions: list[AdmissionDecision] = []
        if self._regated:
            decisions.append(GateChanged(tuple(self._regated.values())))
            self._regated.clear()
        if self.jobs.unread_owners and has_started:
            decisions += self.jobs.unread_owners
            self.jobs.unread_owners.clear()
        if self._due_jobs and has_started:
            decisions += map(ReconcileJob, self._due_jobs)
            self._due_jobs.clear()
        if self.engine.has_requests_due and has_started:
            decisions += self.engine.decide_requests()
        return decisions or None

    def step_workloads(self, now: float) -> Sequence[AdmissionDecision] | None:
        return self.engine.decide_workload(now) if self._advance(now) else None

    def step_admission(self, now: float) -> Sequence[AdmissionDecision] | None:
        if not self._advance(now):
            return None
        if (ended := self.engine.decide_cycle(now)) is None:
            self.pods_wait_until = -math.inf
            return None
        return (ended,)

    def step_queues(self, now: float) -> Sequence[AdmissionDecision] | None:
        return (self.engine.decide_queues(now) or None) if self._advance(now) else None

    def next_due(self, part: str) -> float:
        if part == "jobs" and self._regated:
            return -math.inf
        if self._unlisted is not None:
            return math.inf
        engine = self.engine
        timer = engine.refresh(self._now)
        retry_at = self._retries[0][0] if self._retries else math.inf
        if part == "queues":
            return -math.inf if engine.has_queues_due else retry_at
        if part == "jobs":
            is_due = self._due_jobs or self.jobs.unread_owners or engine.has_requests_due
            return -math.inf if is_due else retry_at
        if part == "workloads":
            return -math.inf if engine.has_workloads_due else min(timer, retry_at)
        return -math.inf if engine.has_heads or self.pods_wait_until > -math.inf else timer

    def _start(self, now: float) -> None:
        self._due_jobs.update(dict.fromkeys(self.jobs.upkeep.follow_classes()))
        self._unlisted = None
        self._regate_all()
        self._now = now
        self.engine.refresh(now)  # Rebuilds the holds.
        if self._mode.time_passes:
            self._reconciler.report_ready_pods(now)
        self.pods_wait_until = min(self.pods_wait_until, now + _FIRST_PASS)

    def _advance(self, now: float) -> bool:
        """Takes up the retries that are due. Gives whether admission has started."""
        if self._unlisted is not None:
            return False
        self._now, retries = now, self._retries
        while retries and retries[0][0] <= now:
            at, _, subject = heapq.heappop(retries)
            if self._retry_at.get(subject) != at:
                continue
            del self._retry_at[subject]
            if isinstance(subject, JobKey):
                self._due_jobs[subject] = None
            elif isinstance(subject, str | UpdateQueue):
                self.engine.retry(subject)
        return True

    def _set_retry(self, subject: Hashable, at: float) -> None:
        """One a subject, or a write that is always refused would be tried ever more often."""
        if at == math.inf:
            self._retry_at.pop(subject, None)
        elif self._retry_at.get(subject) != at:
            self._retry_at[subject] = at
            heapq.heappush(self._retries, (at, next(self._serial), subject))

    def _regate_all(self) -> None:
        if self._pods is not None:
            self._pods.reconsider(self._pods.gated())
        self._regate([each.pod for each in self.jobs.members.values()])

    def _regate(self, pods: Sequence[Pod]) -> None:
        """At once, so that no pod of an evicted job is bound meanwhile."""
        if self._pods is not None:
            self._pods.reconsider(pods)
        if self._mode.writes_reasons:
            self._regated.update((pod.uid, pod) for pod in pods)
