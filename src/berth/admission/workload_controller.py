"""Follows each Workload, as Kueue's `WorkloadReconciler` does.

Its event handlers keep the cache and the queues true to what is stored and what has been decided.
`next_version` is its `Reconcile`.
"""

import heapq
import math
from collections.abc import Iterable

from berth.admission.autoscaling.provisioning import Provisioning
from berth.admission.backfill.reservations import Reservations
from berth.admission.backfill.starts import set_start_condition
from berth.admission.cache.cache import Cache, charge_of
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.decisions import UpdateReason, WorkloadFault
from berth.admission.gang.gang import set_room_held
from berth.admission.gang.gangs import Gangs
from berth.admission.host_replacement import HostReplacer, PodsOf
from berth.admission.lifecycle import GATED, Lifecycle, obstacle
from berth.admission.mode import Mode
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queues.manager import QueueManager
from berth.admission.queues.usage_ledger import UsageLedger
from berth.admission.workload.info import (
    NO_ROOM,
    ON_HOLD,
    SLICE_REPLACED,
    Eviction,
    PendingReason,
    QuotaUsage,
    WorkloadInfo,
    held_admission,
    is_on_hold,
    queue_time,
)
from berth.admission.workload.resources import RequestsCalculator
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.jobs.kinds import foreign_owner, is_unattended
from berth.api.kueue.common import canonical
from berth.api.kueue.workload import PodSetRequest, Workload
from berth.config.kueue import AdmissionConfig

_UNEVALUATED = PendingReason(
    "PendingEvaluation", "Workload is pending evaluation in the scheduling queue"
)
_OBSTACLES = "Suspended", "Deactivated", "OnHold", GATED
_REPLACED = (
    "Replaced to accommodate a workload (UID: {}, JobUID: {}) due to workload slice aggregation"
)
_AFTER_A_FAULT = 60.0
_REPORT_AGAIN_AFTER, _REPORTS_A_SECOND = 60.0, 2


class WorkloadController:
    """Owns every `WorkloadInfo`, and works out each Workload's next version."""

    def __init__(
        self,
        config: AdmissionConfig,
        mode: Mode,
        cache: Cache,
        queues: QueueManager,
        preemptors: Preemptors,
        gangs: Gangs | None,
        reservations: Reservations,
        requests: RequestsCalculator,
        pods_of: PodsOf,
    ) -> None:
        self._reservations = reservations
        self._config, self._mode, self._cache, self._queues = config, mode, cache, queues
        self._preemptors, self._gangs, self._requests = preemptors, gangs, requests
        self._hierarchy = cache.hierarchy
        self._lifecycle = Lifecycle(config, cache, mode)
        self.hosts = HostReplacer(config, mode, cache, gangs, pods_of, self.sync)
        self.provisioning = Provisioning(cache.hierarchy)
        rules = config.usage_rules
        self.ledger = UsageLedger(rules, cache.hierarchy, queues) if rules else None
        self.workloads: dict[str, WorkloadInfo] = {}
        self.unattended_kinds: set[str] = set()  # Of job, that are not enabled or not listed.
        self.due: dict[str, None] = {}  # Those that may need a new version.
        self._notices: list[UpdateReason | WorkloadFault] = []
        self._failed_until: dict[str, float] = {}
        self._set_aside: dict[str, PendingReason] = {}
        self._timers: list[tuple[float, str]] = []
        self._syncing: set[WorkloadInfo] = set()

    def update(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        if (info := self.workloads.get(uid)) is None:
            requests = self._requests.total_requests(workload)
            info = self.workloads[uid] = WorkloadInfo(uid, workload, requests)
            self._reservations.notice(info, None)
        else:
            old, was_in = info.workload, info.local_queue
            info.workload = workload
            self._reservations.notice(info, old)
            if _deciding_fields(old) != _deciding_fields(workload):
                # A write is guarded by the version that it was made from, so none can still land.
                info.total_requests = self._requests.total_requests(workload)
                info.reserving, info.last_tried, info.timing = None, (), None
                self._reservations.forget(info)
                self._preemptors.forget(info)
                if old.spec.pod_sets != workload.spec.pod_sets:
                    info.real_pods = {}
                if self._gangs is not None:
                    self._gangs.withdraw(info)
                self._queues.leave_local_queue(info, was_in)
            if workload.status.reservation or workload.is_finished or workload.is_deleted:
                info.reserving = None
            if workload.is_finished:
                self._preemptors.forget(info)
        if workload.is_elastic and self._config.has_elastic_jobs:
            info.is_slice = True
            info.is_tried_alone |= bool(workload.replaces)  # It needs less than it asks for.
        self._queues.join_local_queue(info)
        self.provisioning.notice(workload)
        self.sync(info)

    def delete(self, workload: Workload) -> None:
        if (info := self.workloads.pop(workload.metadata.uid, None)) is None:
            return
        self._preemptors.forget(info)
        self._set_charge(info, None)
        self.hosts.forget(info)
        if self.ledger is not None:
            self.ledger.settle(info.uid, is_admitted=False)
        self.set_queue(info, None)
        self._set_ready(info, True)
        self._set_aside.pop(info.uid, None)
        self.provisioning.refusals.pop(info.uid, None)
        if self._gangs is not None:
            self._gangs.follow(info)
        self._sync_replacement(info)
        self._queues.leave_local_queue(info, info.local_queue)
        if len(self._timers) > 2 * len(self.workloads):  # Its timer may be days from due.
            self._timers = sorted((e.due_at, e.uid) for e in self.workloads.values() if e.due_at)

    def set_aside(self, uid: str, reason: PendingReason | None) -> None:
        """Keeps a Workload out of its queue, and takes back a reservation that was not stored."""
        if (info := self.workloads.get(uid)) is not None:
            self._set_aside.pop(uid, None)
            if reason is not None:
                self._set_aside[uid], info.reserving = reason, None
            self.sync(info)

    def take_back(self, uid: str) -> None:
        if (info := self.workloads.get(uid)) is not None and info.reserving is not None:
            info.reserving = None
            self._set_charge(info, None)  # While it is still known to be a victim.
            self.sync(info)

    def evict(self, info: WorkloadInfo, eviction: Eviction) -> None:
        """For the node check. A failed host is replaced instead, if it can be."""
        if not (eviction.reason == "NodeFailures" and self.hosts.puts_off(info, eviction)):
            info.eviction = eviction
            self.sync(info)

    @property
    def is_due(self) -> bool:
        return bool(self.due or self._notices) or self.hosts.is_due

    def take_notices(self) -> list[UpdateReason | WorkloadFault]:
        notices, self._notices = self._notices, []
        return notices

    def note_fault(self, info: WorkloadInfo, error: Exception) -> None:
        self._notices.append(WorkloadFault(info.workload, error))

    def fail(self, info: WorkloadInfo, error: Exception, now: float) -> None:
        """Sets aside for a while a Workload that caused an exception."""
        if info.uid not in self._failed_until:
            self.note_fault(info, error)
            self._failed_until[info.uid] = now + _AFTER_A_FAULT
            heapq.heappush(self._timers, (now + _AFTER_A_FAULT, info.uid))
        if info.uid not in self._set_aside:
            message = f"berth failed on this Workload: {error!r}"
            self.set_aside(info.uid, PendingReason("PendingEvaluation", message))

    def run_timers(self, now: float) -> float:
        """Gives when the next is due."""
        while self._timers and self._timers[0][0] <= now:
            _, uid = heapq.heappop(self._timers)
            if self._failed_until.get(uid, math.inf) <= now:
                del self._failed_until[uid]
                self.set_aside(uid, None)
            if uid in self.workloads:
                self.workloads[uid].due_at, self.due[uid] = None, None
        return self._timers[0][0] if self._timers else math.inf

    def sync(self, info: WorkloadInfo) -> None:
        """Makes the cache, the queues and the holds agree with a Workload."""
        workload, rule = info.workload, self._config.pods_ready
        status, stored = workload.status, held_admission(workload)
        is_evicted = stored is not None and status.condition("Evicted") is not None
        if info.reassigned and (is_evicted or stored in (None, info.reassigned)):
            info.reassigned = None
        admission = info.reassigned or stored or info.reserving
        if admission is None or is_evicted:
            info.preemption = info.eviction = None
        if stored is not None and (reserved := status.condition("QuotaReserved")):
            info.reserved_at = reserved.since
        before = info.is_evicted, info.is_admitted, info.priority
        info.is_evicted = is_evicted or (info.preemption or info.eviction) is not None
        info.is_admitted = stored is not None and workload.is_admitted
        info.priority, info.queued_at = (
            workload.spec.priority or 0,
            queue_time(workload, self._config),
        )
        info.is_unattended = not self._mode.admits_any_kind and is_unattended(
            workload, self.unattended_kinds
        )
        self.due[info.uid] = None

        self._set_charge(info, charge_of(info, admission, self._hierarchy) if admission else None)
        if info.charge is None or info.charge.topology_usage:
            self.hosts.follow(info)
        if self.ledger is not None:
            self.ledger.follow(info)
        if admission is None and self._obstacle(info) is None:
            self.set_queue(info, self._hierarchy.route(*info.local_queue)[0])
        elif info.waits_in is not None:
            self.set_queue(info, None)
        if info.charge and before != (info.is_evicted, info.is_admitted, info.priority):
            self._queues.recount(info, queue := self._cache.queue_of(info.charge))
            if info.priority < before[2]:
                self._queues.wake((queue.tree,))
        if self._gangs is not None:
            self._gangs.follow(info)
        if rule is not None and rule.blocks_admission:
            is_starting = info.reserving or (info.is_admitted and not info.is_unattended)
            self._set_ready(info, not is_starting or status.condition("PodsReady") is not None)
        if info.is_slice:
            self._sync_replacement(info)

    def _sync_replacement(self, info: WorkloadInfo) -> None:
        """What that counts for depends on what this slice holds."""
        new = self._cache.slices.replacement_of(info)
        if new is not None and new is not info and new not in self._syncing:
            self._syncing.add(new)  # Annotations written by hand may form a ring.
            try:
                self.sync(new)
            finally:
                self._syncing.remove(new)

    def _link_slices(self, info: WorkloadInfo, charge: QuotaUsage | None) -> QuotaUsage | None:
        was, charge = info.replaces, self._cache.slices.link(info, charge)
        for old in filter(None, (was, info.replaces)):
            self.due[old.uid] = None
            if self._gangs is not None and was is not info.replaces:
                self._gangs.follow(old)
        return charge

    def set_queue(self, info: WorkloadInfo, queue: ClusterQueueState | None) -> None:
        if (left := self._queues.move(info, queue)) is None:
            return
        if left is not queue:
            self._reservations.forget(info)
        if self._preemptors.nomination_of(info, left):
            self._preemptors.withdraw(left)

    def _set_charge(self, info: WorkloadInfo, charge: QuotaUsage | None) -> None:
        cache, queues, old = self._cache, self._queues, info.charge
        if info.is_slice:
            charge = self._link_slices(info, charge)
        for each in old, charge:
            if each is not None:
                queue = self._hierarchy.queues[each.queue.name]
                queue.rankings.clear()
                queue.pending.forget_bounds()
        if old == charge:
            return
        if old is not None:
            cache.delete_workload(info, old)
            queue = cache.queue_of(old)
            self._reservations.note_release(info, queue.tree)
            if not (info.preemption or info.workload.status.condition("Preempted")):
                self._preemptors.forget_queue(queue)
            queues.recount(info, queue)
            queues.wake((queue.tree,))
            if old.topology_usage:
                queues.wake_for_topology()
                self.hosts.follow_room()
        if charge is not None:
            cache.add_workload(info, charge)
            queues.recount(info, cache.queue_of(charge))

    def _set_ready(self, info: WorkloadInfo, is_ready: bool) -> None:
        if not is_ready:
            self._cache.unready.add(info.uid)
        elif info.uid in self._cache.unready:
            self._cache.unready.remove(info.uid)
            self._queues.wake(self._hierarchy.trees)

    def pending_reason(self, info: WorkloadInfo) -> PendingReason | None:
        """Why a Workload has no quota. None if its turn has not come."""
        _, inactive = self._hierarchy.route(*info.local_queue)
        if (queue := self._queues.queue_of(info)) is None:
            return self._obstacle(info) or inactive
        return inactive or queue.pending.pending_reason(info)

    def _obstacle(self, info: WorkloadInfo) -> PendingReason | None:
        """Why a Workload with no quota stays out of every queue."""
        if info.is_unattended and (owner := foreign_owner(info.workload, self.unattended_kinds)):
            return PendingReason("Misconfigured", f"berth cannot start a {owner.kind}")
        if (usage := info.local_usage) and usage.fault:
            return PendingReason(
                "Misconfigured", f"LocalQueue {info.local_queue[1]}: {usage.fault}"
            )
        told = info.report.is_on_hold
        if is_on_hold(info.workload) if told is None else told:
            return ON_HOLD
        return obstacle(info.workload) or self._set_aside.get(info.uid)

    def report_pending(self, uids: Iterable[str], reason: PendingReason, now: float) -> None:
        """The numbers in a refusal for nodes change with every pod, and are not worth a write."""
        pause = max(_REPORT_AGAIN_AFTER, len(self.workloads) / _REPORTS_A_SECOND)
        for info in map(self.workloads.__getitem__, uids):
            if reason.reason != NO_ROOM:
                info.told_at = 0.0
                self._notices.append(UpdateReason(info.uid))
            elif now >= info.told_at + pause:
                info.told_at = now
                self._notices.append(UpdateReason(info.uid))

    def next_version(self, info: WorkloadInfo, now: float) -> Workload | None:
        """What the Workload should become, if it should change."""
        update, gangs = StatusUpdate(info.workload, now), self._gangs
        if gangs is not None and update.has_passed(gangs.deadline(info)):
            gangs.expire(info, now)
        if (admission := info.reserving) is not None:
            queue = self._hierarchy.queue(admission.cluster_queue)
            update.reserve(admission, queue.checks_for(admission))
            update.drop(names.NODES_CHECKED)
            if gangs is not None:
                gangs.hold_manager.set_condition(info, update)
        elif (new := info.replaced_by) is not None and new.workload.may_run:
            job_uid = new.workload.metadata.labels.get(names.JOB_UID, "")
            update.set("Finished", True, SLICE_REPLACED, _REPLACED.format(new.uid, job_uid))
        elif info.eviction is not None:
            self._lifecycle.evict_whole(update, info.eviction)
        elif info.preemption is not None:
            self._lifecycle.preempt(update, info.preemption)
        elif not (update.status.admission_checks and self.provisioning.sync_checks(update)):
            if info.charge and info.charge.topology_usage and not info.is_evicted:
                self.hosts.write(update, info)
            self._lifecycle.advance(update, info)
            is_waiting = info.workload.status.reservation is None and not info.report.finished
            if is_waiting and self._mode.writes_reasons:
                self._set_pending(update, info)
            if gangs is not None and update.status.admission and gangs.hold_manager.has_news(info):
                gangs.hold_manager.set_condition(info, update)
        if self._mode.writes_reasons:
            set_room_held(update, gangs.node_reservations.holds_of(info.uid) if gangs else ())
            self._reservations.set_condition(info, update)
            set_start_condition(info, update)
        if update.due_at < (info.due_at or math.inf):
            info.due_at = update.due_at
            heapq.heappush(self._timers, (update.due_at, info.uid))
        return update.result()

    def _set_pending(self, update: StatusUpdate, info: WorkloadInfo) -> None:
        status, reason = update.status, self.pending_reason(info)
        if reason is None:
            # Its turn has not come, but what was said of it before may no longer be so.
            said = status.condition("QuotaReserved", "False")
            is_stale = said is not None and said.reason in _OBSTACLES
            if not (is_stale or status.condition("QuotaReserved") or status.condition("Admitted")):
                return
        update.unreserve(reason or _UNEVALUATED)
        status.resource_requests = tuple(
            PodSetRequest(
                each.name, {n: canonical(n, size * each.count) for n, size in each.quota_requests}
            )
            for each in info.total_requests.pod_sets
        )


def _deciding_fields(workload: Workload) -> object:
    """What a Workload's requests and its queue derive from."""
    notes = workload.metadata.annotations
    return workload.spec, workload.status.reclaimable_pods, workload.unreadable, notes
