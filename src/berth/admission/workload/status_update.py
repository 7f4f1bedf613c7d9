"""The next version of a Workload, while it is being worked out."""

import math
from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from berth.admission.workload.info import PendingReason
from berth.api import names
from berth.api.kueue.common import Condition, Conditioned
from berth.api.kueue.workload import (
    Admission,
    AdmissionCheckState,
    Evictions,
    SchedulingStats,
    Workload,
)

_LONGEST_MESSAGE = 32_768


@lru_cache(maxsize=16)
def _moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment(now: float) -> datetime:
    """Kubernetes keeps whole seconds."""
    return _moment(int(now))


def set_condition(
    status: Conditioned, type_: str, holds: bool, why: tuple[str, str], generation: int, now: float
) -> None:
    word, (reason, message) = str(holds), why
    old = status.condition(type_, word)
    since = (old and old.last_transition_time) or moment(now)
    new = Condition(type_, word, reason, message[:_LONGEST_MESSAGE], since, generation)
    if any(each.type == type_ for each in status.conditions):
        status.conditions = tuple(new if each.type == type_ else each for each in status.conditions)
    else:
        status.conditions += (new,)


class StatusUpdate:
    """Edits a copy of a Workload's status, as the setters of Kueue's `pkg/workload` do."""

    def __init__(self, workload: Workload, now: float) -> None:
        self.stored, self.now = workload, now
        self.status = replace(workload.status)
        self.is_active = workload.spec.active
        self.due_at = math.inf  # When time alone will call for another.

    def result(self) -> Workload | None:
        """Spec and status are written apart, so a version changes only one of them."""
        stored = self.stored
        if self.status != stored.status:
            return replace(stored, status=self.status)
        if self.is_active != stored.spec.active:
            return replace(stored, spec=replace(stored.spec, active=self.is_active))
        return None

    def has_passed(self, deadline: float) -> bool:
        if deadline > self.now:
            self.due_at = min(self.due_at, deadline)
        return deadline <= self.now

    def set(self, type_: str, holds: bool, reason: str, message: str) -> None:
        old = self.status.condition(type_, str(holds))
        if old is None or (old.reason, old.message) != (reason, message):
            generation = self.stored.metadata.generation
            set_condition(self.status, type_, holds, (reason, message), generation, self.now)

    def drop(self, type_: str) -> None:
        self.status.conditions = tuple(c for c in self.status.conditions if c.type != type_)

    def reserve(self, admission: Admission, checks: list[str]) -> None:
        self.status.admission, self.status.resource_requests = admission, ()
        message = f"Quota reserved in ClusterQueue {admission.cluster_queue}"
        self.set("QuotaReserved", True, "QuotaReserved", message)
        for type_ in "Evicted", "Preempted":
            if old := self.status.condition(type_):
                self.set(type_, False, "QuotaReserved", f"Previously: {old.message}")
        self.await_checks(checks)

    def await_checks(self, wanted: list[str]) -> None:
        known = {each.name: each for each in self.status.admission_checks}
        self.status.admission_checks = tuple(
            known.get(name) or AdmissionCheckState(name, "Pending", "", moment(self.now))
            for name in wanted
        )
        if all(each.state == "Ready" for each in self.status.admission_checks):
            self.set("Admitted", True, "Admitted", "The workload is admitted")
        else:
            message = "The workload has not all checks ready"
            self.set("Admitted", False, "UnsatisfiedAdmissionChecks", message)

    def unreserve(self, pending_reason: PendingReason) -> None:
        status = self.status
        if admitted := status.condition("Admitted"):
            earlier = status.accumulated_past_execution_time_seconds or 0
            ran = min(max(0, int(self.now - admitted.since)), 2**31 - 1 - earlier)
            status.accumulated_past_execution_time_seconds = earlier + ran
        status.admission, status.unhealthy_nodes = None, ()
        self.drop(names.NODES_CHECKED)
        self.set("QuotaReserved", False, pending_reason.reason, pending_reason.message)
        self.set("Admitted", False, "NoReservation", "The workload has no reservation")

    def evict(self, reason: str, message: str, cause: str = "") -> None:
        self.drop("Evicted")  # So that its time is this eviction's.
        self.set("Evicted", True, f"{reason}DueTo{cause}" if cause else reason, message)
        self.reset_checks()
        self.status.unhealthy_nodes = ()
        stats = self.status.scheduling_stats or SchedulingStats()
        counts = {(each.reason, each.underlying_cause): each.count for each in stats.evictions}
        counts[reason, cause] = counts.get((reason, cause), 0) + 1
        evictions = tuple(Evictions(*key, count) for key, count in counts.items())
        self.status.scheduling_stats = SchedulingStats(evictions)

    def reset_checks(self) -> None:
        self.status.admission_checks = tuple(
            each
            if each.state == "Pending"
            else AdmissionCheckState(
                each.name,
                "Pending",
                f"Reset to Pending after eviction. Previously: {each.state}",
                moment(self.now),
                retry_count=(each.retry_count or 0) + (each.state == "Retry") or None,
            )
            for each in self.status.admission_checks
        )
