"""The admission controller: it writes what admission decides, the urgent first."""

import asyncio
import logging
import math
from collections.abc import Sequence
from typing import Any

from berth.admission.decisions import (
    CycleEnded,
    ReconcileRequests,
    UpdateQueue,
    UpdateReason,
    UpdateWorkload,
    WorkloadFault,
)
from berth.admission.job_keys import JobKey
from berth.admission.jobs.gate import not_gated_warning
from berth.admission.jobs.objects import MEMBER, PARENTS, READS
from berth.admission.jobs.other_owners import KindServed, ReadOwner
from berth.admission.workload.devices import DEVICE_KINDS
from berth.api.codec.kind import Kind
from berth.api.controllers import Controller as Parent
from berth.api.dra.claims import CLAIM_TEMPLATE
from berth.api.jobs.kinds import optional_kinds
from berth.api.kinds import POD, STATEFUL_SET
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.provisioning import PROVISIONING_KINDS
from berth.api.kueue.queues import ClusterQueue, LocalQueue
from berth.api.kueue.workload import Workload
from berth.api.node_pools import POOL_KINDS
from berth.cluster.changes import Listed, Unlisted, Updated
from berth.cluster.job_queueing import UNLISTED, GateChanged, ReconcileJob
from berth.cluster.scheduler import Decisions, Part
from berth.config.kueue import AdmissionConfig
from berth.kube.client.rest import Client
from berth.kube.events import EventRecorder
from berth.kube.informer import Handler
from berth.kube.workqueue import WorkQueue
from berth.live.admission.arrivals import Arrivals
from berth.live.admission.gauges import gauges
from berth.live.admission.metrics import Metrics
from berth.live.admission.mutation_cache import MutationCache
from berth.live.admission.node_marks import NodeMarks
from berth.live.admission.owner_reader import OwnerReader
from berth.live.admission.pace import Pace
from berth.live.admission.pod_conditions import PodConditions
from berth.live.admission.queue_statuses import StaleStatuses
from berth.live.admission.recorder import Recorder, log_fault
from berth.live.admission.start_times import StartTimes
from berth.live.admission.writers import Writers
from berth.live.runner import Controller, Runner, now

log = logging.getLogger(__name__)

HINT_AFTER = 10.0

_IN_FLIGHT, _BESIDE_BINDINGS = 32, 4
_OF_AUTOSCALERS = *POOL_KINDS, *PROVISIONING_KINDS


def add_informers(runner: Runner, client: Client) -> dict[Kind, MutationCache]:
    """Where the pod engine reads a kind too, the wider of the two watches serves both."""
    caches = {}
    for kind in READS:
        if kind is MEMBER:  # Admission sees finished pods too.
            watched, narrower = kind, [POD]
        elif kind.name == STATEFUL_SET.name and runner.scheduler.has("pods"):
            watched, narrower = STATEFUL_SET, [kind]
        else:
            watched, narrower = kind, []
        caches[kind] = MutationCache(watched, client)
        runner.informers.add(caches[kind], client, *narrower)
    for kind in (*optional_kinds(), *_OF_AUTOSCALERS):
        caches[kind] = MutationCache(kind, client)
        caches[kind].is_dispensable = True
        runner.informers.add(caches[kind], client)
    return caches


def subscribe_to_jobs(controller: Controller, client: Client, handler: Handler) -> None:
    """The kinds of job, and the objects of autoscalers and devices, that a cluster may lack."""

    def set_served(kind: Kind, is_served: bool) -> None:
        controller.scheduler.apply(Updated(KindServed(kind.name, is_served), "admission"))

    controller.subscribe(client, optional_kinds(), handler, set_served)
    others = *_OF_AUTOSCALERS, *DEVICE_KINDS
    controller.subscribe(client, others, handler, lambda _kind, _is_served: None)
    for kind in DEVICE_KINDS:  # An older role forbids them, which must stop no other Workload.
        if kind is CLAIM_TEMPLATE or not controller.runner.scheduler.has("pods"):
            controller.runner.informers.get(kind, client).is_dispensable = True


class AdmissionController(Controller):
    """Kueue's I/O: the writes to Workloads, jobs, pods and queues."""

    drain_seconds = 10.0

    def __init__(self, runner: Runner, config: AdmissionConfig, client: Client) -> None:
        super().__init__(runner)
        scheduler, wake = runner.scheduler, runner.wake
        self._caches = add_informers(runner, client)
        self.subscribe(client, (WORKLOAD, *PARENTS), self._report_change)
        self.subscribe(client, READS, runner.update)
        subscribe_to_jobs(self, client, runner.update)
        self._pod_kinds = scheduler.pods.kinds if scheduler.has("pods") else ()
        self.subscribe(client, self._pod_kinds, runner.update, runner.set_served)
        view, is_fair, off = (
            scheduler.admission.view,
            bool(config.fair_strategies),
            config.gates_off,
        )
        self._metrics = Metrics(runner.registry, view.cohorts_above, off)
        runner.publish(lambda: gauges(view if self.synced else None, is_fair, off))
        self._events = EventRecorder(client, wake)
        self._recorder = Recorder(self._events, self._metrics)
        self._writers = Writers(scheduler, self._caches, self._recorder, wake)
        self._decisions: WorkQueue[str] = WorkQueue(self._writers.workload, wake)
        self._jobs: WorkQueue[JobKey] = WorkQueue(self._writers.job, wake)
        self._queues: WorkQueue[UpdateQueue] = WorkQueue(self._writers.queue, wake)
        self._cluster_queues: WorkQueue[UpdateQueue] = WorkQueue(self._writers.queue, wake)
        self._stale = StaleStatuses(self._cluster_queues)
        self._reasons: WorkQueue[str] = WorkQueue(self._write_reason, wake)
        self._conditions = PodConditions(scheduler, self._caches[MEMBER], wake)
        self._owners = OwnerReader(scheduler, client, self._writers.warn, wake)
        self._requests: WorkQueue[str] = WorkQueue(self._writers.requests, wake)
        self._marks = NodeMarks(runner, client, scheduler.admission.held_nodes)
        self._pace = Pace()
        self._arrivals = Arrivals()
        # Reservations that may yet be taken back, and the earliest time at which each is sent.
        self._kept: dict[str, float] = {}
        self._may_preempt = False  # Whether any cycle of the pass that is under way could.
        self._is_overdue = False

    async def watch(self) -> None:
        """Pods that are in no queue must not wait for ever on a kind that cannot be listed."""
        informers = self.runner.informers
        while any(informers[kind].kind in self.unlisted() for kind in self._pod_kinds):
            await asyncio.sleep(0.1)
        await asyncio.sleep(HINT_AFTER)
        if not self.synced and self.unlisted():
            self._is_overdue = True
            self.runner.wake()
            log.warning(
                "no job is admitted and no Job's pod is let through until berth can list %s;"
                " `berth manifests --crds` prints Kueue's kinds",
                self._unlisted_plurals(),
            )

    def start(self) -> None:
        self.scheduler.apply(Listed(now()))
        view = self.scheduler.admission.view
        queues, workloads = len(view.objects(ClusterQueue)), view.workload_count
        log.info("admitting, with %d ClusterQueues and %d Workloads", queues, workloads)

    async def run(self) -> None:
        await StartTimes(self.runner).run()

    def parts(self, now: float) -> Sequence[Part]:
        if not self.synced:
            return ("jobs",)
        if now < self._pace.gives_way_until:
            return ()
        if now < self._next_cycle(now):
            return "jobs", "workloads"
        return "jobs", "workloads", "admission"

    def carry_out(self, decisions: Decisions, started: float) -> None:
        for each in decisions:
            if isinstance(each, UpdateWorkload) and each.is_urgent:
                self._note_decision(each, started)
            elif isinstance(each, UpdateWorkload):
                self._reasons.put(each.old.metadata.uid)
            elif isinstance(each, UpdateReason):
                self._reasons.put(each.uid)
            elif isinstance(each, ReconcileJob):
                self._jobs.put(each.key)
            elif isinstance(each, ReconcileRequests):
                self._requests.put(each.uid)
            elif isinstance(each, ReadOwner):
                self._owners.put(each)
            elif isinstance(each, GateChanged):
                self._conditions.note(each.pods)
            elif isinstance(each, UpdateQueue):
                self._update_queue(each, started)
            elif isinstance(each, CycleEnded):
                seconds = now() - started
                self._metrics.attempted(each.has_admitted, seconds)
                self._pace.note_cycle(started, seconds, each.lacked_nodes)
                self._may_preempt |= each.may_preempt
            elif isinstance(each, WorkloadFault):
                log_fault(each)

    def rest(self, parts: Sequence[Part], now: float) -> None:
        if "admission" in parts:
            self._pace.note_rest(now)
            self._may_preempt = False

    def pump(self, now: float) -> float:
        if not self.synced:
            return self._tell_of_unlisted(now)
        goes_on = self.scheduler.admission.has_heads and self._may_preempt
        if not self._pace.keeps_decisions(now, len(self._kept), goes_on):
            self._send_kept(now)
        are_pods_busy = self._are_pods_busy(now)
        self._pace.end_slice(now, are_pods_busy)
        most = _BESIDE_BINDINGS if self._pace.is_beside_bindings(now) else _IN_FLIGHT
        for urgent in self._decisions, self._jobs:
            urgent.pump(most)
        self._owners.pump(_IN_FLIGHT)
        self._requests.pump(_IN_FLIGHT)
        self._pace.note_jobs(now, self._jobs.waiting)
        due = min(self._conditions.queue_due(now), self._marks.queue_due(now))
        self._marks.pump(_IN_FLIGHT)
        has_urgent = are_pods_busy or self._jobs.waiting or self._kept
        is_lull = not has_urgent and self._pace.is_lull(now, len(self._decisions))
        if self._pace.takes_trickle(now, is_lull):
            self.carry_out(self.scheduler.step(now, ("queues",)) or (), now)
            for work_queue in self._queues, self._reasons, self._conditions, self._events:
                work_queue.pump(4 if is_lull else 1)
        due = min(due, self._stale.release(now, spare=4 if is_lull else 0))
        self._cluster_queues.pump(most)
        for moment in self._pace.gives_way_until, self._next_cycle(now), *self._kept.values():
            if moment > now:
                due = min(due, moment)
        return due if is_lull else min(due, now + self._pace.pause(now))

    def drain(self) -> int:
        self._send_kept(math.inf)
        work_queues: tuple[WorkQueue[Any], ...] = self._decisions, self._jobs, self._events
        for work_queue in work_queues:
            work_queue.pump(_IN_FLIGHT)
        return sum(map(len, work_queues))

    def _note_decision(self, update: UpdateWorkload, now: float) -> None:
        """Only a new reservation can be taken back, so no other write is kept."""
        uid = update.old.metadata.uid
        self._pace.note_decision(now)
        until = self._kept.pop(uid, None)
        if update.old.status.reservation or not update.new.status.reservation:
            self._decisions.put(uid)
            if update.new.status.condition("Preempted"):  # It is about to come back.
                self._note_arrival(update.new)
        elif not self._writers.takes_back(uid):
            preemptors = self.scheduler.admission.view.possible_preemptors(uid)
            self._kept[uid] = until or self._arrivals.awaited_until(preemptors)

    def _note_arrival(self, workload: Workload) -> None:
        if queue := self.scheduler.admission.view.queue_for(workload):
            self._arrivals.note(queue, workload.spec.priority or 0, now())

    def _send_kept(self, now: float) -> None:
        for uid in [uid for uid, until in self._kept.items() if until <= now]:
            del self._kept[uid]
            self._decisions.put(uid)

    def _report_change(self, obj: Workload | Parent, exists: bool) -> None:
        """Is told before the Scheduler is."""
        if isinstance(obj, Parent):
            warning = not_gated_warning(self.scheduler.jobs, obj) if exists else None
            self._writers.warn(JobKey(obj.kind, obj.namespace, obj.name), warning)
        elif obj.is_finished:
            known = self.scheduler.admission.view.workload(obj.metadata.uid)
            if known is not None and known.reserved_in is not None:
                self._recorder.finished(obj, known.reserved_in)
        elif self.synced and exists and not obj.status.conditions:
            self._note_arrival(obj)

    def _tell_of_unlisted(self, now: float) -> float:
        """An ordinary start tells pods nothing."""
        workloads = self._caches[WORKLOAD]
        self._is_overdue |= not workloads.is_served
        message = f"{UNLISTED} {self._unlisted_plurals() if self._is_overdue else 'the cluster'}"
        if not (workloads.is_served or workloads.has_synced):
            message = f"{UNLISTED} Workloads: the cluster lacks Kueue's v1beta2 CRDs"
        has_parents = all(self._caches[kind].has_synced for kind in PARENTS)
        if self.unlisted():
            self.scheduler.apply(Unlisted(message, has_parents, self._is_overdue))
        if not self._is_overdue:
            return math.inf
        due = self._conditions.queue_due(now)
        self._conditions.pump(4)
        return due

    def _unlisted_plurals(self) -> str:
        return ", ".join(kind.plural for kind in self.unlisted())

    def _next_cycle(self, now: float) -> float:
        if now < self.scheduler.pods_wait_until:  # Pods wait for the first pass.
            return -math.inf
        decisions = self._decisions
        return self._pace.next_cycle(decisions.waiting, len(decisions), self._are_pods_busy(now))

    def _are_pods_busy(self, now: float) -> bool:
        scheduler = self.scheduler
        if not scheduler.has("pods") or now < scheduler.pods_wait_until:
            return False
        return scheduler.pods.assumed_count > 0 or scheduler.next_due(("pods",)) <= now

    def _update_queue(self, update: UpdateQueue, now: float) -> None:
        view, kind, path = self.scheduler.admission.view, update.kind, update.path
        if kind == "ClusterQueue":
            self._stale.put(update, now)
        else:
            self._queues.put(update)
        if kind == "Cohort":  # One that has no object lives on while something names it.
            is_gone = not view.has_cohort(path)
        else:
            type_ = LocalQueue if kind == "LocalQueue" else ClusterQueue
            is_gone = kind == type_.__name__ and path not in view.objects(type_)
        if is_gone:
            self._metrics.forget(kind, path)

    async def _write_reason(self, uid: str) -> None:
        """Two writes at once would conflict, so it goes with a decision, or after one in flight."""
        if uid in self._decisions:
            self._decisions.put(uid)
        elif uid not in self._kept:
            await self._writers.workload(uid)
