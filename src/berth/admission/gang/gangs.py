"""Where admission meets the pod engine. Kueue has no counterpart: it never tries a pod."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from berth.admission.assignment import Assignment, CycleEntry
from berth.admission.autoscaling.growth import GrowthPlanner
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import CohortTree
from berth.admission.gang.gang import Gang, Placements, WorkloadPods, pods_on
from berth.admission.gang.hold_manager import NODE_EVENTS, HoldManager
from berth.admission.gang.node_fit import NodeFit, ReservedRoom
from berth.admission.gang.nominations import NodeReservations, Nominations
from berth.admission.gang.pod_templates import PodTemplates, UnboundPods
from berth.admission.queues.manager import QueueManager
from berth.admission.workload.info import Eviction, WorkloadInfo
from berth.api.core.resource_quotas import NamespaceQuota
from berth.api.node_pools import NodeGroups, NodePool
from berth.pods.cluster_events import ClusterEvent
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Placement

# Whether a flavor has nodes at all hangs on these.
_ALWAYS_AWAITED = frozenset(
    {ClusterEvent.NODE_ADDED, ClusterEvent.NODE_REMOVED, ClusterEvent.NODE_LABELS}
)
_AFTER_A_FAILED_EVICTION = 10.0
# These read nothing of a pod that `TotalRequests` does not have.
_PLAIN_FILTERS = {"NodeResourcesFit", "NodeAffinity", "TaintToleration", "NodeUnschedulable"}


class Gangs:
    """Makes and drops holds as Workloads are nominated, admitted and evicted."""

    def __init__(
        self,
        pods: PodEngine,
        cache: Cache,
        queues: QueueManager,
        time_passes: bool,
        lifetime: float,
        evict: Callable[[WorkloadInfo, Eviction], None],
        on_fault: Callable[[WorkloadInfo, Exception], None],
        unbound_pods: UnboundPods,
        place_holds: Callable[[Assignment], Placement | None],
    ) -> None:
        self.pods, self._cache = pods, cache
        self._queues, self._time_passes = queues, time_passes
        self.owners = owners = WorkloadPods(pods)
        self.planner = planner = GrowthPlanner(pods)
        self.templates = templates = PodTemplates(
            pods, cache.hierarchy, owners, unbound_pods, planner.may_grow
        )
        self._nominations = nominations = Nominations(pods, lifetime)
        self._placements = placements = Placements(pods, owners)
        self.hold_manager = HoldManager(
            pods, owners, templates, nominations, placements, planner, evict, on_fault
        )
        self.node_reservations = NodeReservations(
            pods, cache.hierarchy, templates, nominations, placements, place_holds
        )
        self._retries: deque[tuple[float, str]] = deque()  # When a victim that stayed counts again.

    @property
    def is_due(self) -> bool:
        return self.hold_manager.is_due

    def node_fit(self, assignment: Assignment, reserved: Sequence[ReservedRoom]) -> NodeFit:
        return NodeFit(
            self.pods,
            self._cache,
            self.templates,
            self._nominations,
            self._placements,
            self.hold_manager.uids_of,
            assignment,
            self.planner,
            self._time_passes,
            reserved,
        )

    def reservation_holds(self) -> list[str]:
        """The uids of the holds that lie on top of running pods, for Workloads that wait."""
        return [uid for each in self._nominations.node_reservations() for uid in each.gang.uids()]

    def still_holds(self, assignment: Assignment, reserved: Sequence[ReservedRoom]) -> bool:
        if assignment.placement is None or assignment.tried_after == self._placements.commits:
            return True
        return self.node_fit(assignment, reserved).still_holds()

    def follow(self, info: WorkloadInfo) -> None:
        """The Workload's quota or its place in a queue may have changed."""
        uid = info.uid
        was_evicted = self._placements.evicted.pop(uid, None) is not None
        if info.charge is None:
            if was_evicted:  # The pod engine's watch may not show them terminating yet.
                self.owners.leaving.update(self.owners.placed(info.workload))
            self.hold_manager.drop(info)
        elif info.replaced_by is not None:  # That has its pods now.
            self.hold_manager.drop(info)
        else:
            self.hold_manager.keep(info)
            if info.is_evicted and info.replaces is None:  # Or else its pods run on.
                self._placements.evicted[uid] = info
        if info.waits_in is None:
            self.withdraw(info)

    def learn_quota(self, quota: NamespaceQuota, exists: bool) -> None:
        if self.templates.quotas.learn(quota, exists):
            self.hold_manager.review_namespace(quota.namespace)
            self._queues.wake_for_nodes(self._cache.hierarchy.trees)

    def held_nodes(self) -> set[str]:
        waiting = (each.gang for each in self._nominations.by_uid.values())
        return {name for gang in (*waiting, *self.hold_manager.holding()) for name in gang.nodes()}

    def learn_pools(self, obj: NodePool | NodeGroups, exists: bool) -> None:
        self.planner.pools.learn(obj, exists)
        self._queues.wake_for_nodes(self._cache.hierarchy.trees)

    def withdraw(self, info: WorkloadInfo) -> None:
        self._nominations.cancel(info.uid)
        self.node_reservations.forget(info.uid)

    def process(self, entry: CycleEntry, now: float) -> None:
        """Holds room for the head, or notes which changes to nodes it waits for."""
        assignment = entry.assignment
        self._nominations.clear_behind(assignment)
        if entry.pending_reason is None:
            self._reserve(assignment)
        elif entry.awaits_preemption:
            self._nominate(assignment, now)
        elif not assignment.is_viable:
            if assignment.node_failures and _is_refused_for_more_than_requests(assignment):
                assignment.info.is_tried_alone = True
            self._refuse(assignment, entry.is_hopeless, now)

    def deadline(self, info: WorkloadInfo) -> float:
        """When `expire` is due."""
        found = min(self._nominations.deadline(info.uid), self.hold_manager.deadline(info))
        return found if self._time_passes else math.inf

    def expire(self, info: WorkloadInfo, now: float) -> None:
        """Gives up the holds of a nomination, or of a Workload that awaits checks or new nodes."""
        if (nomination := self._nominations.by_uid.get(info.uid)) is None:
            self.hold_manager.expire(info, now)
            return
        self.owners.give_up_on({pod.uid for pod in pods_on(self.pods, nomination.gang.nodes())})
        self._nominations.cancel(info.uid)
        if nomination.reserves_nodes:
            self.node_reservations.back_off(info.uid, now + self._nominations.lifetime)

    def refresh(self, now: float) -> float:
        """Repairs holds, and wakes the Workloads that lacked nodes. Gives when it is next due."""
        holds, retries = self.hold_manager, self._retries
        while holds.spared:
            retries.append((now + _AFTER_A_FAILED_EVICTION, holds.spared.pop()))
        while retries and retries[0][0] <= now:
            self.owners.leaving.discard(retries.popleft()[1])
            holds.on_event(ClusterEvent.POD_LEFT, ())
            holds.doubt_holds()
        while self.planner.next_retry <= now:
            self.planner.retry_first()
            self._queues.wake_for_nodes(self._cache.hierarchy.trees)
        if self._time_passes:
            holds.give_up_on_absent_pods(now)
        while holds.is_due:
            events, holds.events = holds.events, set()
            woken = [tree for tree, awaited in holds.awaited.items() if awaited & events]
            woken, holds.relieved = woken + holds.relieved, []
            for tree in woken:
                holds.awaited.pop(tree, None)
                holds.awaited_room.pop(tree, None)
            self._queues.wake_for_nodes(woken)
            if events:
                holds.review(everything=False)
            holds.catch_up(now)
        due = min(holds.next_timer, self.planner.next_retry) if self._time_passes else math.inf
        return min(due, retries[0][0]) if retries else due

    def relink(self) -> None:
        """Every tree is new, and will be tried. A flavor may have turned the check on or off."""
        self.hold_manager.awaited.clear()
        self.hold_manager.awaited_room.clear()
        self.hold_manager.relieved.clear()
        queue_of = self._queues.queue_of
        self._nominations.cancel_where(
            lambda e: not ((q := queue_of(e)) and q.active_status.is_active)
        )
        self.hold_manager.review(everything=True)

    def _reserve(self, assignment: Assignment) -> None:
        if assignment.placement is not None:
            gang = self._nominations.take(assignment.info.uid)
            gang = Gang(assignment.info, self.pods.holds) if gang is None else gang
            self._placements.commit(gang, assignment.placement)
            self.hold_manager.keep(assignment.info, gang)
            if assignment.growth is not None:
                self.planner.promise(assignment.info.uid, assignment.growth)

    def _nominate(self, assignment: Assignment, now: float) -> None:
        """The Workload waits for pods to leave."""
        self._await(assignment.queue.tree, _ALWAYS_AWAITED | NODE_EVENTS | {ClusterEvent.POD_LEFT})
        if assignment.placement is not None:
            gang = self._nominations.nominate(assignment, now, reserves_nodes=False)
            if self._placements.commit(gang, assignment.placement):
                self._queues.mark_changed(assignment.queue.tree)

    def _refuse(self, assignment: Assignment, is_hopeless: bool, now: float) -> None:
        nomination = self._nominations.by_uid.get(assignment.info.uid)
        if (
            nomination
            and is_hopeless
            and not (nomination.reserves_nodes and assignment.within_quota)
        ):
            self._nominations.cancel(assignment.info.uid)
        is_local = self._lacks_only_room(assignment)
        if is_local:
            flavors, names = self._cache.hierarchy.flavors, [*assignment.queue.flavor_names]
            for failure in assignment.held_back:
                names += failure.reserved_flavors
            self.hold_manager.awaited_room.setdefault(assignment.queue.tree, set()).update(
                frozenset(flavors[name].spec.node_labels.items()) for name in names
            )
        for failure in *assignment.node_failures, *assignment.held_back:
            changes = failure.awaited.changes | _ALWAYS_AWAITED
            if is_local:
                changes -= {ClusterEvent.POD_LEFT}
            if failure.awaited.pods:
                changes |= {ClusterEvent.POD_ARRIVED}
            self._await(assignment.queue.tree, changes)
        if assignment.within_quota and self._time_passes:
            self.node_reservations.consider(assignment.within_quota, now)

    def _lacks_only_room(self, assignment: Assignment) -> bool:
        """Whether what leaves the nodes of other queues' flavors is nothing to it.

        Those of a reservation that holds it back count as its own.
        """
        refused = assignment.within_quota
        held_back = [each for each in assignment.held_back if each.awaited.changes]
        return (
            bool(refused or held_back)
            and len(refused) == len(assignment.node_failures)
            and all(each.reserved_flavors for each in held_back)
            and not (self.planner.pools or (held_back and assignment.info.is_tried_alone))
            and not _is_refused_for_more_than_requests(assignment)
            and all(pod_set.flavors for each in refused for pod_set in each.pod_sets)
        )

    def _await(self, tree: CohortTree, events: frozenset[ClusterEvent]) -> None:
        awaited = self.hold_manager.awaited
        awaited[tree] = awaited.get(tree, frozenset()) | events


def _is_refused_for_more_than_requests(assignment: Assignment) -> bool:
    """Whether the nodes may have refused it for more than its requests say."""
    by = [each.awaited.plugins for each in assignment.node_failures]
    return bool(assignment.info.real_pods) or not all(e and e <= _PLAIN_FILTERS for e in by)
