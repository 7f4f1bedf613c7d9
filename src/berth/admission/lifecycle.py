"""The changes to a Workload's status outside the cycle: checks, timeouts, stops and eviction."""

import math

from berth.admission.cache.cache import Cache
from berth.admission.mode import Mode
from berth.admission.workload.info import (
    ON_HOLD,
    Eviction,
    JobReport,
    PendingReason,
    PreemptionCause,
    WorkloadInfo,
)
from berth.admission.workload.status_update import StatusUpdate, moment
from berth.api import names
from berth.api.kueue.workload import AdmissionCheckState, RequeueState, Workload
from berth.config.kueue import AdmissionConfig, PodsReady

DEACTIVATED = PendingReason("Deactivated", "The workload is deactivated")
GATED = "AdmissionGated"  # A `PendingReason.reason`.

_TARGET = "DeactivationTarget"
_LONGEST_BACKOFF = 600
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")


class Lifecycle:
    """The rules of Kueue's `WorkloadReconciler.Reconcile`. Each edits a `StatusUpdate`."""

    def __init__(self, config: AdmissionConfig, cache: Cache, mode: Mode) -> None:
        self._config, self._hierarchy, self._mode = config, cache.hierarchy, mode

    def advance(self, update: StatusUpdate, info: WorkloadInfo) -> None:
        """Makes whichever change the stored status, the job's report or the time calls for."""
        status, report = update.status, info.report
        if report.finished:
            update.set("Finished", True, *report.finished)
            return
        self._take_report(update, report)
        _deactivate(update)
        evicted = status.condition("Evicted")
        if status.reservation is None:
            self._requeue(update, info)
        elif evicted is None and report.is_on_hold:
            update.unreserve(ON_HOLD)
            update.reset_checks()
        elif evicted is None:
            self._reconcile_reserved(update, info)
        # The job is stopped only once the eviction is stored.
        elif report.has_stopped or self._mode.jobs_stop_at_once:
            reason = "PendingEvaluation" if update.is_active else DEACTIVATED.reason
            update.unreserve(PendingReason(reason, evicted.message))
            goes_on = evicted.reason in _REQUEUED_AT_ONCE
            update.set("Requeued", goes_on, evicted.reason, evicted.message)

    def evict_whole(self, update: StatusUpdate, eviction: Eviction) -> None:
        """One that keeps losing its room backs off ever longer: its trial may miss something."""
        doublings = _evictions(update, eviction.reason) if eviction.backs_off else 0
        if eviction.reason == "NodeFailures" and doublings and self._mode.time_passes:
            _requeue_after(update, min(1 << min(doublings, 32), _LONGEST_BACKOFF))
        update.evict(eviction.reason, eviction.message)

    def preempt(self, update: StatusUpdate, why: PreemptionCause) -> None:
        update.evict("Preempted", why.message)
        update.set("Preempted", True, why.reason, why.message)

    def _take_report(self, update: StatusUpdate, report: JobReport) -> None:
        status = update.status
        if report.reclaimable is not None and "ReclaimablePods" in self._config.gates:
            is_kept = status.reservation and not update.stored.is_elastic  # That may have shrunk.
            old = {each.name: each for each in status.reclaimable_pods if is_kept}
            for each in report.reclaimable:  # While quota is reserved a count can only rise.
                if each.count >= old.get(each.name, each).count:
                    old[each.name] = each
            status.reclaimable_pods = tuple(old.values())
        if report.is_ready is None or self._config.pods_ready is None:
            return
        waiting = status.condition("PodsReady", "False")
        was_lost = waiting is not None and waiting.reason == "WaitForRecovery"
        if update.stored.is_admitted and report.is_ready:
            if not status.condition("PodsReady"):
                message = "All pods reached readiness and the workload is running"
                update.set("PodsReady", True, "Recovered" if was_lost else "Started", message)
        elif update.stored.is_admitted and (was_lost or status.condition("PodsReady")):
            message = "At least one pod has failed, waiting for recovery"
            update.set("PodsReady", False, "WaitForRecovery", message)
        else:
            update.set("PodsReady", False, "WaitForStart", "Not all pods are ready or succeeded")

    def _requeue(self, update: StatusUpdate, info: WorkloadInfo) -> None:
        status = update.status
        if (state := status.requeue_state) and state.requeue_at:
            if not update.has_passed(state.requeue_at.timestamp()):
                return
            status.requeue_state = RequeueState(state.count) if state.count else None
        held = status.condition("Requeued", "False")
        if held is None or not update.is_active:
            return
        local_policy, policy = self._stop_policies(info)
        if held.reason.startswith("Deactivated"):
            update.set("Requeued", True, "Reactivated", "The workload was reactivated")
        elif held.reason in ("PodsReadyTimeout", "AdmissionCheck"):
            update.set("Requeued", True, "BackoffFinished", "The workload backoff was finished")
        for kind, now in ("LocalQueue", local_policy), ("ClusterQueue", policy):
            if held.reason == f"{kind}Stopped" and now == "None":
                message = f"The {kind} was restarted after being stopped"
                update.set("Requeued", True, f"{kind}Restarted", message)

    def _stop_policies(self, info: WorkloadInfo) -> tuple[str, str]:
        local = self._hierarchy.local_queues.get("/".join(info.local_queue))
        admission = info.workload.status.reservation
        name = admission.cluster_queue if admission else local.spec.cluster_queue if local else ""
        queue = self._hierarchy.queues.get(name)
        return (
            local.spec.stop_policy if local else "None",
            queue.spec.stop_policy if queue else "None",
        )

    def _reconcile_reserved(self, update: StatusUpdate, info: WorkloadInfo) -> None:
        status, admission = update.status, update.status.reservation
        assert admission is not None
        if (
            info.is_unattended
            or status.condition(_TARGET)
            or self._apply_stop_policies(update, info)
        ):
            return
        if retries := [each for each in status.admission_checks if each.state == "Retry"]:
            _retry_later(update, retries)
        elif not status.condition("Admitted"):
            queue = self._hierarchy.queue(admission.cluster_queue)
            known = [each.name for each in status.admission_checks]
            update.reserve(admission, queue.checks_for(admission) if queue.quotas else known)
        elif self._mode.time_passes:
            self._reconcile_timeouts(update)

    def _apply_stop_policies(self, update: StatusUpdate, info: WorkloadInfo) -> bool:
        assert update.status.admission is not None
        is_admitted = update.status.condition("Admitted")
        queues = update.stored.spec.queue_name, update.status.admission.cluster_queue
        kinds = "LocalQueue", "ClusterQueue"
        for kind, name, policy in zip(kinds, queues, self._stop_policies(info), strict=True):
            if is_admitted and policy == "HoldAndDrain":
                update.evict(f"{kind}Stopped", f"The {kind} is stopped")
                return True
            if not is_admitted and policy != "None":
                update.unreserve(PendingReason("Suspended", f"{kind} {name} is stopped"))
                update.reset_checks()
                return True
        return False

    def _reconcile_timeouts(self, update: StatusUpdate) -> None:
        status, admitted = update.status, update.status.condition("Admitted")
        assert admitted is not None
        allowed = update.stored.spec.maximum_execution_time_seconds or math.inf
        left = allowed - (status.accumulated_past_execution_time_seconds or 0)
        rule = self._config.pods_ready
        if update.has_passed(admitted.since + left):
            message = "exceeding the maximum execution time"
            update.set(_TARGET, True, "MaximumExecutionTimeExceeded", message)
        elif rule and update.has_passed(_readiness_deadline(update, admitted.since, rule)):
            _time_out(update, rule)


def obstacle(workload: Workload) -> PendingReason | None:
    """Why a Workload with no quota may not wait for any."""
    status = workload.status
    if not workload.spec.active or status.condition(_TARGET):
        return DEACTIVATED
    if workload.is_finished or workload.is_deleted or status.reservation:
        return PendingReason("PendingEvaluation", "The workload is on its way out")
    if gates := workload.metadata.annotations.get(names.GATED_BY):
        return PendingReason(GATED, f"Admission is gated by: {gates}")
    if held := status.condition("Requeued", "False"):
        is_stopped = held.reason.endswith("Stopped")
        return PendingReason("Suspended" if is_stopped else "PendingEvaluation", held.message)
    if status.requeue_state and status.requeue_state.requeue_at:
        return PendingReason("PendingEvaluation", "The workload is waiting out its backoff")
    if any(each.state in ("Retry", "Rejected") for each in status.admission_checks):
        return PendingReason("PendingEvaluation", "The workload has failed admission checks")
    return None


def _deactivate(update: StatusUpdate) -> None:
    status = update.status
    target = status.condition(_TARGET)
    if update.is_active:
        if target is not None:
            update.is_active = False
        elif rejected := [each for each in status.admission_checks if each.state == "Rejected"]:
            update.set(_TARGET, True, "AdmissionCheck", _about_checks(rejected))
        return
    evicted = status.condition("Evicted")
    if evicted is None or not evicted.reason.startswith("Deactivated"):
        message = DEACTIVATED.message + (f" due to {target.message}" if target else "")
        update.evict("Deactivated", message, target.reason if target else "")
    update.drop(_TARGET)
    status.requeue_state = None
    if status.reservation is None:  # A reactivated Workload starts its time afresh.
        status.accumulated_past_execution_time_seconds = None


def _about_checks(checks: list[AdmissionCheckState]) -> str:
    listed = "; ".join(
        f'"{each.name}"' + (each.message and f" ({each.message})") for each in checks
    )
    return f"AdmissionCheck{'s' if checks[1:] else ''} in {checks[0].state} state: {listed}"


def _evictions(update: StatusUpdate, reason: str) -> int:
    stats = update.status.scheduling_stats
    return sum(each.count for each in stats.evictions if each.reason == reason) if stats else 0


def _requeue_after(update: StatusUpdate, delay: float) -> None:
    state = update.status.requeue_state or RequeueState()
    update.status.requeue_state = RequeueState(state.count, moment(update.now + delay))


def _retry_later(update: StatusUpdate, retries: list[AdmissionCheckState]) -> None:
    if delay := max(each.requeue_after_seconds or 0 for each in retries):
        _requeue_after(update, delay)
    update.evict("AdmissionCheck", f"Evicted due to {_about_checks(retries)}")


def _readiness_deadline(update: StatusUpdate, admitted_at: float, rule: PodsReady) -> float:
    """When the timeout or the recoveryTimeout of waitForPodsReady runs out."""
    if update.status.condition("PodsReady"):
        return math.inf
    waiting = update.status.condition("PodsReady", "False")
    if waiting is not None and waiting.reason == "WaitForRecovery":
        return waiting.since + (rule.recovery_timeout or math.inf)
    return admitted_at + rule.timeout


def _time_out(update: StatusUpdate, rule: PodsReady) -> None:
    """Kueue's `reconcileNotReadyTimeout`: the requeuingStrategy backs it off or deactivates it."""
    count = ((update.status.requeue_state or RequeueState()).count or 0) + 1
    if rule.most_requeues is not None and count > rule.most_requeues:
        message = "exceeding the maximum number of re-queuing retries"
        update.set(_TARGET, True, "RequeuingLimitExceeded", message)
        return
    delay = min(rule.base_backoff << min(count - 1, 32), rule.max_backoff)
    update.status.requeue_state = RequeueState(count, moment(update.now + delay))
    update.evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {update.stored}")
