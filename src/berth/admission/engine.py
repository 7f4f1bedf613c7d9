"""The admission engine: objects and a time in, the next version of each Workload out.

Quota counts from the moment it is reserved, and is free again only once the stored Workload says
so. So no limit is exceeded, whichever writes are lost.
"""

import math
from collections.abc import Sequence
from functools import partial

from berth.admission.assignment import Assignment, CycleEntry
from berth.admission.backfill.reservation import ReservationRecord
from berth.admission.backfill.reservations import Reservations
from berth.admission.backfill.run_times import RunRecord, RunTimes, TermsOf
from berth.admission.backfill.starts import StartNotice, StartQueries
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.comparison import Comparer
from berth.admission.decisions import (
    CycleEnded,
    ReconcileRequests,
    UpdateQueue,
    UpdateReason,
    UpdateWorkload,
    WorkloadFault,
)
from berth.admission.explanation import Explainer
from berth.admission.flavor_assigner import FlavorAssigner, idle_assignments
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.pod_templates import UnboundPods
from berth.admission.host_replacement import PodsOf
from berth.admission.mode import LIVE, Mode
from berth.admission.preemption.preemptors import Preemptors
from berth.admission.queries import AdmissionView
from berth.admission.queues.manager import QueueManager
from berth.admission.scheduler import AdmissionScheduler
from berth.admission.statuses import QueueStatuses
from berth.admission.workload.devices import DeviceObject
from berth.admission.workload.info import JobReport, JobTerms, PendingReason, WorkloadInfo
from berth.admission.workload.resources import RequestsCalculator
from berth.admission.workload_controller import WorkloadController
from berth.admission.writes import Write
from berth.api.core.groupings import Namespace
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.policies import ExtendedResourceToleration, Policy, PriorityClass
from berth.api.core.resource_quotas import NamespaceQuota
from berth.api.kueue.common import Resource
from berth.api.kueue.kinds import TYPES
from berth.api.kueue.provisioning import PodTemplate, ProvisioningRequest, ProvisioningRequestConfig
from berth.api.kueue.queues import AdmissionCheck, ClusterQueue, LocalQueue
from berth.api.kueue.workload import Workload
from berth.api.node_pools import NodeGroups, NodePool
from berth.config.kueue import AdmissionConfig
from berth.pods.engine import PodEngine
from berth.pods.gang.holds import ReservationHook

Known = (
    Resource
    | Namespace
    | Node
    | Pod
    | Policy
    | NamespaceQuota
    | NodePool
    | NodeGroups
    | DeviceObject
    | RunRecord
    | ReservationRecord
    | StartNotice
)

_LOOKS_A_STEP = 16
_LOOKS_A_UNIT = 50  # Of a plan, at a Workload or a pod.
_HOLD_LIFETIME = 1800.0  # Where waitForPodsReady is off.


class AdmissionEngine:
    """Builds the cache, the queue manager, the scheduler and the Workload controller, as Kueue's
    `main` does, and hands each change to the one that it concerns.
    """

    def __init__(
        self,
        config: AdmissionConfig,
        mode: Mode = LIVE,
        pods: PodEngine | None = None,
        unbound_pods: UnboundPods = lambda _: (),
        terms_of: TermsOf = lambda _: JobTerms(),
        pods_of: PodsOf = lambda _: (),
    ) -> None:
        """With `pods`, a Workload gets quota only if its pods fit on that engine's nodes."""
        self.config, self._mode = config, mode
        self._cache = cache = Cache()
        self._hierarchy = cache.hierarchy
        cache.hierarchy.takes_scopes = (
            bool(config.usage_rules) or "AdmissionFairSharing" in config.gates_off
        )
        self._queues = queues = QueueManager(cache.hierarchy)
        lifetime = config.pods_ready.timeout if config.pods_ready else _HOLD_LIFETIME
        self._preemptors = Preemptors(cache.hierarchy, queues, lifetime)
        self._requests = RequestsCalculator(config)
        self._gangs: Gangs | None = None
        if pods is not None:
            self._gangs = Gangs(
                pods,
                cache,
                queues,
                mode.time_passes,
                lifetime,
                evict=lambda info, why: self._controller.evict(info, why),
                on_fault=lambda info, error: self._controller.note_fault(info, error),
                unbound_pods=unbound_pods,
                place_holds=lambda assignment: self._reservations.place_holds(assignment),
            )
            if mode.assumes_resource_tolerations:
                self._gangs.templates.learn(ExtendedResourceToleration(), exists=True)
        self._run_times = RunTimes(terms_of)
        self._reservations: Reservations = Reservations(
            cache,
            queues,
            self._preemptors,
            self._gangs,
            self._run_times,
            partial(idle_assignments, config, cache),
            mode,
            is_fair=bool(config.fair_strategies),
        )
        parts = config, mode, cache, queues, self._preemptors, self._gangs, self._reservations
        self._controller: WorkloadController = WorkloadController(*parts, self._requests, pods_of)
        self._hosts = self._controller.hosts
        self._scheduler = AdmissionScheduler(*parts, self._controller)
        self._workloads, self._due = self._controller.workloads, self._controller.due
        self._provisioning = self._controller.provisioning
        self._ledger = self._controller.ledger
        usage = self._ledger.entries if self._ledger else {}
        self.view = AdmissionView(cache, self._workloads, usage)  # The read-only queries.
        self.starts = StartQueries(
            cache.hierarchy, self._workloads, self._run_times, self._reservations
        )
        self.explainer = Explainer(
            config,
            cache,
            queues,
            self._controller,
            self._gangs,
            self._reservations,
            self._trial_assignment,
        )
        self.statuses = QueueStatuses(config, cache.hierarchy, queues, usage)
        self.comparer = Comparer(
            cache, queues, self._controller, self.explainer.unfit(), self._trial_assignment
        )
        self._due_queues: dict[UpdateQueue, None] = {}
        self._heads_tried = 0
        self._counted_trees: object = None
        self._is_linked = self._are_requests_current = self._are_hosts_current = True

    @property
    def reservation_hook(self) -> ReservationHook | None:
        """What the pod engine calls about holds. None unless Workloads are tried on nodes."""
        return self._gangs.hold_manager if self._gangs else None

    @property
    def checks_nodes(self) -> bool:
        return self._gangs is not None

    @property
    def work(self) -> int:
        """A count that grows as its CPU time does. To try one Workload is one unit."""
        return self._heads_tried + self._reservations.work // _LOOKS_A_UNIT

    def update(self, obj: Known, exists: bool = True) -> None:
        """The object was added or changed, or is gone. A Pod is one that takes room on a node."""
        cache, queues, gangs = self._cache, self._queues, self._gangs
        if isinstance(obj, Workload):
            (self._controller.update if exists else self._controller.delete)(obj)
        elif isinstance(obj, ProvisioningRequest | PodTemplate):
            self._provisioning.learn(obj, exists)
        elif isinstance(obj, ProvisioningRequestConfig):
            self._is_linked &= not cache.hierarchy.store(obj, exists)
        elif isinstance(obj, Resource):
            self._is_linked &= not cache.hierarchy.store(obj, exists)
            self._due_queues[UpdateQueue(type(obj).__name__, str(obj))] = None
            if self._ledger is not None and isinstance(obj, LocalQueue):
                self._ledger.learn(obj, exists)
        elif isinstance(obj, Namespace):
            cache.update_namespace(obj, exists)
            queues.wake(cache.hierarchy.trees)
        elif isinstance(obj, Node):
            if cache.tas.set_node(obj, exists):
                self._are_hosts_current = False
                queues.wake_for_topology()
        elif isinstance(obj, Pod):
            self._hosts.follow_pod(obj)
            if cache.tas.set_non_tas_pod(obj, exists):
                queues.wake_for_topology()
        elif isinstance(obj, DeviceObject):
            self._are_requests_current &= not self._requests.learn_devices(obj, exists)
        elif isinstance(obj, NamespaceQuota):
            if gangs is not None:
                gangs.learn_quota(obj, exists)
        elif isinstance(obj, NodePool | NodeGroups):
            if gangs is not None:
                gangs.learn_pools(obj, exists)
        elif isinstance(obj, RunRecord):
            self._run_times.adopt(obj)
        elif isinstance(obj, ReservationRecord):
            self._reservations.adopt(obj, self._workloads)
        elif isinstance(obj, StartNotice):
            if (info := self._workloads.get(obj.uid)) is not None:
                info.start_notice, self._due[obj.uid] = (obj.is_known, obj.message), None
        else:
            if gangs is not None:
                gangs.templates.learn(obj, exists)
                queues.wake_for_nodes(cache.hierarchy.trees)
            if not isinstance(obj, PriorityClass):
                self._requests.learn(obj, exists)
                self._are_requests_current = False

    def set_unattended_kinds(self, kinds: set[str]) -> None:
        """Nothing starts or stops jobs of these kinds. A Workload follows once it is updated."""
        self._controller.unattended_kinds = kinds

    def update_job_report(self, uid: str, report: JobReport) -> None:
        if (info := self._workloads.get(uid)) is not None and info.report != report:
            was_on_hold, info.report, self._due[uid] = info.report.is_on_hold, report, None
            if was_on_hold != report.is_on_hold:
                self._controller.sync(info)

    def update_job_terms(self, uid: str) -> None:
        """The Workload's job has changed, and may have another deadline or user."""
        if (info := self._workloads.get(uid)) is not None and info.timing is not None:
            self._run_times.read(info)

    def restore_node_reservations(self) -> None:
        """Keeps the nodes that waiting Workloads' statuses name, where no time passes."""
        if self._gangs is not None:
            for info in self._workloads.values():
                if info.waits_in is not None:
                    self._gangs.node_reservations.restore_holds(info)

    def set_aside(self, uid: str, reason: PendingReason) -> None:
        """Takes back a reservation that was not stored. The Workload waits for a `retry`."""
        self._controller.set_aside(uid, reason)

    def take_back(self, uid: str) -> None:
        """A victim whose reservation was never sent gives way with no write."""
        self._controller.take_back(uid)

    def retry(self, subject: str | UpdateQueue) -> None:
        """Decides again on a Workload, by its uid, or on a queue."""
        if isinstance(subject, str):
            self._controller.set_aside(subject, None)
            if (info := self._workloads.get(subject)) is not None:
                self._provisioning.notice(info.workload)
        else:
            self._due_queues[subject] = None

    def refresh(self, now: float) -> float:
        """Catches up with the time and with changed queues. Gives when the next timer is due."""
        if not self._are_requests_current:
            self._are_requests_current = True
            for info in self._workloads.values():
                if (new := self._requests.total_requests(info.workload)) != info.total_requests:
                    info.total_requests = new
                    self._controller.sync(info)
        if not self._is_linked:
            self._relink()
        due = self._ledger.refresh(now, self._mode.time_passes) if self._ledger else math.inf
        if self._cache.on_topology or self._hosts.is_due:
            due = min(due, self._refresh_hosts(now))
        if (gangs := self._gangs) is not None:
            due = min(due, gangs.refresh(now))
            for uid in gangs.node_reservations.changed():
                self._due[uid] = None
                self._reservations.note_holds(uid)
            while gangs.planner.changed:
                self._due[gangs.planner.changed.pop()] = None
        due = min(due, self._reservations.refresh(now))
        if self._reservations.changed:
            self._due |= self._reservations.changed
            self._reservations.changed.clear()
        if self._preemptors.first:
            due = min(due, self._preemptors.refresh(now))
        timer = self._controller.run_timers(now)
        return timer if timer < due else due

    def _refresh_hosts(self, now: float) -> float:
        """Before holds are repaired, so that those go to the new host."""
        if not self._are_hosts_current:
            self._are_hosts_current = True
            for uid in self._cache.on_topology:
                self._hosts.follow(self._workloads[uid])
        return self._hosts.refresh(now)

    @property
    def has_heads(self) -> bool:
        """Whether a cycle may find a Workload to try."""
        return self._queues.has_changed

    @property
    def has_workloads_due(self) -> bool:
        return self._controller.is_due or bool(self._reservations.changed)

    @property
    def has_queues_due(self) -> bool:
        return bool(self._due_queues or self._queues.recounted)

    @property
    def has_requests_due(self) -> bool:
        return bool(self._provisioning.due)

    def decide_requests(self) -> list[ReconcileRequests]:
        """The states of those Workloads' checks may change too."""
        due = [uid for uid in self._provisioning.due if uid in self._workloads]
        self._provisioning.due.clear()
        self._due.update(dict.fromkeys(due))
        return list(map(ReconcileRequests, due))

    def request_writes(self, uid: str) -> list[Write]:
        """The writes that a `ReconcileRequests` stands for, as things are now."""
        info = self._workloads.get(uid)
        return self._provisioning.writes(info.workload) if info else []

    def note_request_refusal(self, uid: str, message: str) -> None:
        """For the message of the Workload's check. Empty once a write has been made."""
        self._provisioning.refusals.pop(uid, None)
        if message and uid in self._workloads:
            self._provisioning.refusals[uid], self._due[uid] = message, None

    def held_nodes(self) -> set[str]:
        """Those that have holds, on a cluster that has an autoscaler."""
        gangs = self._gangs
        if gangs and (gangs.planner.pools or self._hierarchy.all(ProvisioningRequestConfig)):
            return gangs.held_nodes()
        return set()

    def decide_workload(
        self, now: float
    ) -> Sequence[UpdateWorkload | UpdateReason | WorkloadFault] | None:
        """The next Workload that needs a write, if one is soon found. None means none is due."""
        self.refresh(now)
        if not self._mode.writes_workloads:
            self._due.clear()
        if not self._due:
            return self._controller.take_notices() or None
        for _ in range(min(len(self._due), _LOOKS_A_STEP)):
            uid = self._due.popitem()[0]
            if (new := self._next_version(uid, now)) is not None:
                return (UpdateWorkload(self._workloads[uid].workload, new),)
        return ()

    def decide_cycle(self, now: float) -> CycleEnded | None:
        """`cycle`, as a decision."""
        if (heads := self.cycle(now)) is None:
            return None
        has_admitted, lacked_nodes, may_preempt = False, True, False
        self._heads_tried += len(heads)
        for head in heads:
            self._queues.recounted.add(head.assignment.queue)
            has_admitted |= head.pending_reason is None
            lacked_nodes &= bool(head.assignment.node_failures)
            policy = head.assignment.queue.spec.preemption
            may_preempt |= (
                not policy.within_cluster_queue == policy.reclaim_within_cohort == "Never"
            )
        return CycleEnded(has_admitted, lacked_nodes, may_preempt)

    def decide_queues(self, now: float) -> list[UpdateQueue]:
        """The queues, cohorts and the like that have changed, or whose counts have."""
        self.refresh(now)
        hierarchy, recounted = self._hierarchy, self._queues.recounted
        due, self._due_queues = self._due_queues, {}
        if self._counted_trees is not hierarchy.trees:  # The queues were linked afresh.
            self._counted_trees = hierarchy.trees
            recounted.update(hierarchy.queues.values())
            for kind, type_ in TYPES.items():
                due.update({UpdateQueue(kind, path): None for path in hierarchy.all(type_)})
        for each in recounted:
            if not isinstance(each, ClusterQueueState):
                due[UpdateQueue("LocalQueue", "/".join(each))] = None
            elif each.name in hierarchy.all(ClusterQueue):
                for node in each.path():
                    due[UpdateQueue("ClusterQueue" if node is each else "Cohort", node.name)] = None
        recounted.clear()
        return list(due)

    def cycle(self, now: float) -> list[CycleEntry] | None:
        """Tries the heads of one tree. None means that every tree is at rest."""
        self.refresh(now)
        return self._scheduler.schedule(now)

    def next_version(self, uid: str, now: float) -> Workload | None:
        """What the Workload should become. Hand it to `update` once it is stored."""
        self.refresh(now)
        return self._next_version(uid, now)

    def _next_version(self, uid: str, now: float) -> Workload | None:
        info = self._workloads.get(uid)
        if info is None or info.workload.is_finished:
            return None
        try:
            return self._controller.next_version(info, now)
        except Exception as error:
            self._controller.fail(info, error, now)
            return None

    def _trial_assignment(self, info: WorkloadInfo, queue: ClusterQueueState) -> Assignment:
        """What the Workload would get as the queue's head. Nothing changes."""
        self._reservations.prepare_to_explain()
        assigner = FlavorAssigner(
            self.config,
            self._cache,
            self._gangs,
            info,
            queue,
            self._preemptors,
            (),
            self._reservations,
        )
        return assigner.assign_all_groups()

    def _relink(self) -> None:
        """Builds the trees of queues afresh, and syncs the Workloads on which that can bear."""
        hierarchy, self._is_linked = self._hierarchy, True
        specs = {name: queue.spec for name, queue in hierarchy.queues.items()}
        hierarchy.link()
        changed = [each for name, each in hierarchy.queues.items() if specs.get(name) != each.spec]
        rerouted = self._queues.relink()
        self._preemptors.relink()
        self._reservations.relink()
        if self._gangs is not None:
            self._gangs.relink()
        affected = {uid: each for queue in changed for uid, each in queue.holders.items()}
        affected |= {uid: self._workloads[uid] for uid in self._cache.on_topology}
        if self._ledger is not None:  # Each must point to its LocalQueue's present entry.
            affected |= self._workloads
        for info in (affected | rerouted).values():
            self._controller.sync(info)
        if any(map(hierarchy.provisioning_check, hierarchy.all(AdmissionCheck))):
            for info in self._workloads.values():
                self._provisioning.notice(info.workload)
        for queue in changed:
            for info in queue.pending.in_order():
                info.last_tried = ()
