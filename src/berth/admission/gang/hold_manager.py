"""Follows the Workloads that have quota and their pods, and swaps a hold for each that comes."""

import heapq
import math
from collections.abc import Callable, Collection

from msgspec.structs import replace

from berth.admission.autoscaling.growth import WAITS_FOR_NODES, Growth, GrowthPlanner
from berth.admission.cache.hierarchy import CohortTree
from berth.admission.gang.gang import (
    Gang,
    Placements,
    WorkloadPods,
    awaits_nodes,
    is_running,
    nodes_checked,
    pods_on,
    set_nodes_checked,
)
from berth.admission.gang.hold_repair import LOST, AdmittedGang, HoldRepair
from berth.admission.gang.nominations import Nominations
from berth.admission.gang.pod_templates import PodTemplates, holder_of, pod_set_of
from berth.admission.job_keys import is_lone_pod, owner_keys_of, replaces_pods
from berth.admission.workload.info import NO_ROOM, Eviction, WorkloadInfo
from berth.admission.workload.status_update import StatusUpdate
from berth.api import names
from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.pods.cluster_events import ClusterEvent
from berth.pods.engine import PodEngine

NodeLabels = frozenset[tuple[str, str]]  # Of a flavor.

NODE_EVENTS = {
    ClusterEvent.NODE_REMOVED,
    ClusterEvent.NODE_LABELS,
    ClusterEvent.NODE_TAINTS,
    ClusterEvent.NODE_ALLOCATABLE,
}


class HoldManager:
    """The pod engine's `ReservationHook`: it knows whose each hold is."""

    def __init__(
        self,
        pods: PodEngine,
        owners: WorkloadPods,
        templates: PodTemplates,
        nominations: Nominations,
        placements: Placements,
        planner: GrowthPlanner,
        evict: Callable[[WorkloadInfo, Eviction], None],
        on_fault: Callable[[WorkloadInfo, Exception], None],
    ) -> None:
        self._pods, self._owners, self._templates = pods, owners, templates
        self._nominations, self._placements = nominations, placements
        self._holds, self._on_fault = pods.holds, on_fault
        self._repair = HoldRepair(pods, owners, templates, nominations, placements, planner, evict)
        self._planner, self._promised = planner, planner.promised
        self.unfit = self._repair.unfit
        self.awaited: dict[CohortTree, frozenset[ClusterEvent]] = {}  # By those that lack nodes.
        # By those that only a pod's leaving one of their own flavors' nodes can help.
        self.awaited_room: dict[CohortTree, set[NodeLabels]] = {}
        self.relieved: list[CohortTree] = []  # Those of them for which one has.
        self.events: set[ClusterEvent] = set()  # Those that have come, and bear on a Workload.
        self.spared: list[str] = []  # Pods whose eviction has failed.
        self._admitted: dict[str, AdmittedGang] = {}
        self._by_owner: dict[OwnerKey, AdmittedGang] = {}
        self._holding: dict[str, AdmittedGang] = {}  # At least those that have holds.
        self._due: dict[str, AdmittedGang] = {}
        self._timers: list[tuple[float, str]] = []  # When to stop waiting for a Workload's pods.

    @property
    def is_due(self) -> bool:
        return bool(self._due or self.events or self.relieved)

    def uids_of(self, info: WorkloadInfo) -> list[str]:
        """Of the Workload's placed pods and its holds."""
        admitted = self._admitted.get(info.uid)
        return [*self._owners.placed(info.workload), *(admitted.gang.uids() if admitted else ())]

    def holds_of(self, uid: str) -> list[Pod]:
        return list(self._admitted[uid].gang) if uid in self._admitted else []

    def holder_of(self, pod: Pod) -> WorkloadInfo | None:
        """The Workload with quota whose pod or hold it is."""
        admitted = self._admitted.get(pod.workload) if pod.is_hold else self._admitted_for(pod)
        return admitted.info if admitted else None

    def holding(self) -> list[Gang]:
        return [each.gang for each in self._holding.values()]

    def set_condition(self, info: WorkloadInfo, update: StatusUpdate) -> None:
        """For the write that reserves its quota, and when it begins or ends a wait for nodes."""
        if (growth := self._promised.get(info.uid)) is not None:
            if not update.status.condition(names.NODES_CHECKED, "False"):
                update.set(names.NODES_CHECKED, False, NO_ROOM, f"It waits: {growth.message}.")
        elif (admitted := self._admitted.get(info.uid)) is not None and admitted.has_fitted:
            set_nodes_checked(update, admitted.gang)
        else:
            update.drop(names.NODES_CHECKED)

    def has_news(self, info: WorkloadInfo) -> bool:
        """Whether the stored condition is wrong about a wait for nodes."""
        return (info.uid in self._promised) != (awaits_nodes(info.workload) is not None)

    def keep(self, info: WorkloadInfo, gang: Gang | None = None) -> None:
        """The Workload has quota. A gang is given by the trial that has just let it in."""
        if (admitted := self._admitted.get(info.uid)) is None:
            self._holds.release_kept(info.uid)
            has_fitted = gang is not None or nodes_checked(info.workload) is not None
            admitted = AdmittedGang(Gang(info, self._holds) if gang is None else gang, has_fitted)
            self._admitted[info.uid] = self._holding[info.uid] = admitted
            if gang is None and has_fitted and awaits_nodes(info.workload):
                self._planner.promise(info.uid, Growth("an autoscaler may add nodes"))
            self._by_owner |= dict.fromkeys(admitted.owner_uids, admitted)
        elif info.is_slice:  # Another slice of its job may have had these keys meanwhile.
            self._by_owner |= dict.fromkeys(admitted.owner_uids, admitted)
        self._due[info.uid] = admitted
        if info.is_evicted:
            admitted.gang.release()

    def drop(self, info: WorkloadInfo) -> None:
        if (admitted := self._admitted.pop(info.uid, None)) is not None:
            admitted.gang.release()
            self._planner.release(info.uid)
            for index in self._holding, self._due, self.unfit:
                index.pop(info.uid, None)
            for owner_key in admitted.owner_uids:
                if self._by_owner.get(owner_key) is admitted:
                    del self._by_owner[owner_key]

    def deadline(self, info: WorkloadInfo) -> float:
        """When the holds of a Workload that awaits an admission check or new nodes are given up."""
        if info.uid in self._promised and info.is_admitted and not info.is_evicted:
            asked, let_in = awaits_nodes(info.workload), info.workload.status.condition("Admitted")
            if asked and let_in:
                return max(asked.since, let_in.since) + WAITS_FOR_NODES
        admitted = self._admitted.get(info.uid)
        is_running_out = admitted and not admitted.has_expired and admitted.awaits_checks
        return info.reserved_at + self._nominations.lifetime if is_running_out else math.inf

    def expire(self, info: WorkloadInfo, now: float) -> None:
        admitted = self._admitted[info.uid]
        admitted.gang.release()
        if admitted.awaits_checks:
            admitted.has_expired = True
            return
        self._planner.give_up(info, now)
        self._planner.release(info.uid)
        if is_lone_pod(info.workload):  # It goes on waiting as any pod does.
            admitted.has_fitted = False
        else:
            message = f"No autoscaler added its nodes in {WAITS_FOR_NODES / 60:.0f} minutes"
            self._repair.evict(info, LOST._replace(message=message))

    def doubt_holds(self) -> None:
        for uid, admitted in list(self._holding.items()):
            if len(admitted.gang):
                self._doubt(admitted, LOST)
            else:
                del self._holding[uid]

    def review(self, everything: bool) -> None:
        uids = self._admitted if everything else self.unfit
        self._due |= {uid: self._admitted[uid] for uid in uids}

    def review_namespace(self, namespace: str) -> None:
        self._due |= {
            u: k for u, k in self._admitted.items() if k.info.total_requests.namespace == namespace
        }

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def give_up_on_absent_pods(self, now: float) -> None:
        while self.next_timer <= now:
            _, uid = heapq.heappop(self._timers)
            if (admitted := self._admitted.get(uid)) is None:
                continue
            admitted.has_timer, self._due[uid] = False, admitted
            if admitted.absent_pods.until <= now:
                present = sum(1 for _ in self._owners.placed(admitted.info.workload))
                if present and admitted.info.report.awaits_a_stage:
                    admitted.absent_pods.until = math.inf  # The wait begins afresh.
                else:
                    admitted.absent_pods.run_out(present)

    def catch_up(self, now: float) -> None:
        """Repairs the holds of the Workloads that are due."""
        due, self._due = list(self._due.values()), {}
        self._repair_each(due)
        self._holding |= {each.info.uid: each for each in due if each.info.uid in self._admitted}
        for admitted in due:
            absent = admitted.absent_pods
            absent.wait(admitted.awaits_pods and admitted.info.is_admitted, admitted.come, now)
            if absent.until < math.inf and not admitted.has_timer:
                admitted.has_timer = True
                heapq.heappush(self._timers, (absent.until, admitted.info.uid))

    def _repair_each(self, due: list[AdmittedGang]) -> None:
        try:
            self._repair.repair(due)
        except Exception as error:  # One Workload must not cost the others their holds.
            if len(due) == 1:
                self._on_fault(due[0].info, error)
            else:
                for admitted in due:
                    if admitted.info.uid in self._admitted:
                        self._repair_each([admitted])

    def notice(self, pod: Pod) -> None:
        self._templates.quotas.notice(pod)
        old, new = self._owners.notice(pod)
        if (admitted := self._admitted_for(new or old)) is None or admitted.info.is_evicted:
            return
        if old and new and is_running(old) and new.being_preempted > old.being_preempted:
            if self._repair.update_pod_sets(admitted):
                message = f"Its pod {pod} was preempted by a pod of higher priority"
                self._repair.evict(admitted.info, Eviction("Preempted", message))
        elif is_running(old) != is_running(new):
            if old is not None and is_running(old):
                self._keep_room_of(old, admitted)
            elif old is None and new is not None and len(admitted.gang):
                self._swap_hold(new, admitted)
            self._due[admitted.info.uid] = admitted

    def on_event(self, event: ClusterEvent, nodes: Collection[str]) -> None:
        if self.awaited_room and event is ClusterEvent.POD_LEFT:
            self._note_room(nodes)
        if is_of_nodes := event in NODE_EVENTS:
            self.doubt_holds()
        if is_of_nodes or event is ClusterEvent.NODE_ADDED:
            self._planner.pools.forget_nodes()
        is_awaited = self.awaited and any(event in each for each in self.awaited.values())
        if is_awaited or (self.unfit and event is not ClusterEvent.POD_ARRIVED):
            self.events.add(event)

    def is_queued(self, pod: Pod) -> bool:
        return names.POD_SET in pod.labels or self.expects(pod)

    def expects(self, pod: Pod) -> bool:
        return self._admitted_for(pod) is not None

    def hold_for(self, pod: Pod) -> Pod | None:
        if (admitted := self._admitted_for(pod)) is None:
            return None
        name = pod_set_of(admitted.info.workload, pod)
        if (template := admitted.pod_sets.get(name)) is None:
            return None
        return admitted.gang.hold_for(self._templates.tag_of(pod, name, template), pod.name)

    def take_hold(self, pod: Pod) -> Pod | str | None:
        if (admitted := self._admitted_for(pod)) is None:
            return None
        info, name = admitted.info, pod_set_of(admitted.info.workload, pod)
        if name not in admitted.pod_sets:
            self._repair.update_pod_sets(admitted)
        if name not in admitted.pod_sets or not admitted.has_fitted:
            return None
        if name not in admitted.real_pods_seen and not info.is_evicted:
            admitted.real_pods_seen.add(name)
            self._templates.learn_real_pod(info, name, admitted.pod_sets[name], pod)
            if len(admitted.gang) > 1:  # Before any is bound, all are tried as they really are.
                admitted.doubt = admitted.doubt or LOST
        if info.uid in self._promised and not info.is_evicted:
            if admitted.doubt is not None:
                self._due[info.uid] = admitted
            return self._awaited_nodes(info)
        if admitted.doubt is None and (hold := self._claim(admitted, pod)):
            return hold
        if not (info.is_evicted or self._must_wait(admitted, pod)):
            self._repair.place_again(admitted)
            self._holding[info.uid] = admitted
            if info.uid in self._promised:
                return self._awaited_nodes(info)
            if hold := self._claim(admitted, pod):
                return hold
        if info.is_evicted:
            return f"Workload {info.workload} is being evicted"
        if (own := self.hold_for(pod)) is None:
            return None  # It is one more than the Workload has quota for.
        return (
            self._holds.refusal_of(pod)
            or self._awaited_volume(pod)
            or f"waiting for its room on {own.node_name} to be free"
        )

    def preempt_hold(self, hold: Pod, by: Pod) -> None:
        if hold.workload in self._nominations.by_uid:
            self._nominations.cancel(hold.workload)
        elif (admitted := self._admitted.get(hold.workload)) is not None:
            admitted.gang.give_up(hold, wakes=True)
            message = f"Pod {by} took the room that was held for it"
            self._doubt(admitted, Eviction("Preempted", message))

    def spare(self, victim: Pod) -> None:
        self.spared.append(victim.uid)

    def _admitted_for(self, pod: Pod | None) -> AdmittedGang | None:
        if pod is None or not self._admitted:
            return None
        for key in owner_keys_of(pod):
            found = self._by_owner.get(key)
            if found and self._owners.index.may_belong(pod, key, found.owner_uids[key]):
                return found
        return None

    def _doubt(self, admitted: AdmittedGang, why: Eviction) -> None:
        admitted.doubt, self._due[admitted.info.uid] = why, admitted

    def _note_room(self, names: Collection[str]) -> None:
        nodes = list(map(self._pods.nodes.get, names))
        for tree, flavors in list(self.awaited_room.items()):
            if not nodes or any(
                node is None or each <= node.labels.items() for node in nodes for each in flavors
            ):
                del self.awaited_room[tree]
                self.relieved.append(tree)

    def _swap_hold(self, bound: Pod, admitted: AdmittedGang) -> None:
        """A pod that is first seen on its hold's node can free only devices and volumes."""
        alike = admitted.info.uid, bound.usage, bound.labels.get(names.POD_SET)
        for each in pods_on(self._pods, (bound.node_name,)):
            if (
                each.is_hold
                and (each.workload, each.usage, each.labels.get(names.POD_SET)) == alike
            ):
                admitted.gang.give_up(each, wakes=bool(each.held_devices or each.held_volumes))
                return

    def _keep_room_of(self, gone: Pod, admitted: AdmittedGang) -> None:
        """At once, or another pod would take the room before the next of this job has come."""
        workload = admitted.info.workload
        template = admitted.pod_sets.get(name := pod_set_of(workload, gone))
        if template is not None and admitted.has_fitted and replaces_pods(workload):
            model = replace(gone, workload=admitted.info.uid, holder=holder_of(workload))
            hold = self._holds.keep_room_of(model)
            admitted.gang.add(self._templates.tag_of(gone, name, template), hold)
            self._holding[admitted.info.uid] = admitted

    def _must_wait(self, admitted: AdmittedGang, pod: Pod) -> bool:
        """Whether another trial would only give the pod the hold that it cannot take yet."""
        own = self.hold_for(pod)
        if own and admitted.doubt is None and self._awaited_volume(pod):
            return True
        is_current = admitted.tried_at == self._pods.view.event_count and admitted.doubt is None
        if not (is_current and own and own.name == pod.name):
            return False
        # With nothing to wait for, a pod that has come since the trial is in its way.
        return bool(self._owners.leaving or self._placements.evicted or self._holds.refusal_of(pod))

    def _awaited_nodes(self, info: WorkloadInfo) -> str:
        """Every pod is Unschedulable, so that an autoscaler counts them all, and none is bound."""
        return f"waiting for new nodes, so that all of Workload {info.workload} can start together"

    def _awaited_volume(self, pod: Pod) -> str:
        name = self._pods.holds.awaited_claim(pod)
        return name and f'waiting for persistentvolumeclaim "{name}" to be provisioned'

    def _claim(self, admitted: AdmittedGang, pod: Pod) -> Pod | None:
        if (hold := self.hold_for(pod)) is None:
            return None
        with self._pods.trial() as trial:
            trial.remove(hold.uid, *self._nominations.on([hold.node_name]))
            fits = self._holds.fits_on(pod, hold.node_name)
            # It may go ahead of the pods that have not come, which are then tried after it.
            if not fits and admitted.gang.needs_order and trial.remove(*admitted.gang.uids()):
                fits = self._holds.fits_on(pod, hold.node_name)
        if not fits:
            return None
        admitted.gang.give_up(hold, wakes=hold.usage != pod.usage)
        if admitted.gang.needs_order:
            self._doubt(admitted, LOST)
        return hold
