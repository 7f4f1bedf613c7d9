"""Events and counters for what has been written."""

import logging
from collections.abc import Iterable

from berth.admission.decisions import WorkloadFault
from berth.admission.workload.info import SLICE_REPLACED, PreemptionCause
from berth.admission.writes import JobEvent, ObjectRef
from berth.api import names
from berth.api.kueue.common import Condition
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.workload import Evictions, Workload
from berth.kube.events import Event, EventRecorder, Regarding
from berth.live.admission.metrics import Metrics

log = logging.getLogger(__name__)

# Events are written last, and a cluster that is never idle must not keep them for ever.
_MOST_QUEUED = 50_000


class Recorder:
    """Records Kueue's events, and adds to its counters."""

    def __init__(self, events: EventRecorder, metrics: Metrics) -> None:
        self._events, self._metrics = events, metrics

    def note(self, notice: JobEvent) -> None:
        if len(self._events) < _MOST_QUEUED:
            (kind, meta), reason = notice.about, notice.reason
            about = Regarding(
                kind.api_version, kind.name, meta.scope, meta.name, meta.uid, meta.resource_version
            )
            type_ = "Warning" if notice.is_warning else "Normal"
            self._events.record(
                Event(about, "berth-admission", type_, reason, reason, notice.message)
            )

    def written(
        self, old: Workload, new: Workload, preemption: PreemptionCause | None, now: float
    ) -> None:
        def became(type_: str, status: str = "True") -> Condition | None:
            was_so = old.status.condition(type_, status)
            return None if was_so else new.status.condition(type_, status)

        metrics, admission = self._metrics, new.status.admission or old.status.admission
        queue = admission.cluster_queue if admission else ""
        waited = max(0, now - _queued_since(old))
        for was, check in zip(
            old.status.admission_checks, new.status.admission_checks, strict=False
        ):
            if was.name == check.name and check.state not in (was.state, "Pending"):
                message = (
                    f"Admission check {was.name} updated state from {was.state} to {check.state}"
                )
                message += check.message and f" with message: {check.message}"
                subject = ObjectRef(WORKLOAD, new.metadata)
                self.note(JobEvent(subject, "AdmissionCheckUpdated", message))
        if became("QuotaReserved"):
            metrics.add_for("quota_reserved_workloads_total", new, queue)
            metrics.add_for("quota_reserved_wait_time_seconds", new, queue, waited)
            message = (
                f"Quota reserved in ClusterQueue {queue}, wait time since queued was {waited:.0f}s"
            )
            self._tell(new, "QuotaReserved", message)
        if became("Admitted"):
            metrics.add_for("admitted_workloads_total", new, queue)
            metrics.add_for("admission_wait_time_seconds", new, queue, waited)
            reserved = old.status.condition("QuotaReserved")
            checked = now - reserved.since if reserved else 0
            if new.status.admission_checks:
                metrics.add_for("admission_checks_wait_time_seconds", new, queue, checked)
            since = f"{checked:.0f}s"
            message = f"Admitted by ClusterQueue {queue}, wait time since reservation was {since}"
            self._tell(new, "Admitted", message)
        ready, admitted = became("PodsReady"), new.status.condition("Admitted")
        if ready and admitted and ready.reason == "Started":
            metrics.add_for("ready_wait_time_seconds", new, queue, waited)
            started = ready.since - admitted.since
            metrics.add_for("admitted_until_ready_wait_time_seconds", new, queue, started)
        if old.status.reservation:
            self._count_eviction(old, new, queue, now)
        if evicted := became("Evicted"):
            self._tell(new, f"EvictedDueTo{evicted.reason}", evicted.message)
        if preemption is not None and became("Preempted"):
            metrics.add("preempted_workloads_total", (preemption.by_queue, preemption.reason))
            self._tell(new, "Preempted", preemption.message)
            message = f"Preempted workload {new} (UID: {new.metadata.uid}) in ClusterQueue {queue}"
            self._tell(preemption.by, "PreemptedWorkload", message)
        if room := became(names.ROOM_RESERVED):
            self._tell(new, "RoomReserved", room.message)
        waiting = new.status.condition("QuotaReserved", "False")
        if waiting and not old.status.reservation and waiting not in old.status.conditions:
            self._tell(new, waiting.reason, waiting.message, is_warning=True)

    def finished(self, workload: Workload, queue: str) -> None:
        self._metrics.add_for("finished_workloads_total", workload, queue)
        if (why := workload.status.condition("Finished")) and why.reason == SLICE_REPLACED:
            self._metrics.add("replaced_workload_slices_total", (queue,))
            self._tell(workload, why.reason, why.message)

    def created_workload(self, job: ObjectRef, now: float) -> None:
        """A job that has been edited may have waited for its user."""
        if (created := job.metadata.creation_timestamp) and job.metadata.generation <= 1:
            waited = now - created.timestamp()
            self._metrics.add("workload_creation_latency_seconds", (job.kind.name,), waited)

    def ungated(self, gates: Iterable[str], workload: Workload, is_group: bool, now: float) -> None:
        admission, admitted = workload.status.admission, workload.status.condition("Admitted")
        if admission and admitted:
            for gate in gates:
                labels = admission.cluster_queue, gate, str(is_group).lower()
                self._metrics.add(
                    "pod_scheduling_gate_removal_seconds", labels, now - admitted.since
                )

    def _count_eviction(self, old: Workload, new: Workload, queue: str, now: float) -> None:
        if (evicted := new.status.condition("Evicted")) is None:
            return
        metrics, stats = self._metrics, new.status.scheduling_stats
        why = reason, _ = evicted.reason.partition("DueTo")[::2]
        if not old.status.condition("Evicted"):
            metrics.add_for("evicted_workloads_total", new, queue, why=why)
            if stats and Evictions(*why, 1) in stats.evictions:
                metrics.add_for("evicted_workloads_once_total", new, queue, why=why)
            if ready := new.status.condition("PodsReady"):
                ran = evicted.since - ready.since
                metrics.add("pods_ready_to_evicted_time_seconds", (queue, *why), ran)
        if not new.status.reservation:
            metrics.add("workload_eviction_latency_seconds", (queue, reason), now - evicted.since)

    def _tell(
        self, workload: Workload, reason: str, message: str, is_warning: bool = False
    ) -> None:
        about = ObjectRef(WORKLOAD, workload.metadata)
        self.note(JobEvent(about, reason, message, is_warning))


def _queued_since(workload: Workload) -> float:
    requeued, created = workload.status.condition("Requeued"), workload.metadata.creation_timestamp
    return requeued.since if requeued else created.timestamp() if created else 0.0


def log_fault(fault: WorkloadFault) -> None:
    log.error("berth failed on Workload %s", fault.workload, exc_info=fault.error)
