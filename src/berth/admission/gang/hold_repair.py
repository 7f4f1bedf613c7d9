"""Finds a hold for every pod that a Workload with quota lacks, or else has it evicted whole."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from berth.admission.autoscaling.growth import REQUESTED, Growth, GrowthPlanner
from berth.admission.gang.gang import (
    Gang,
    Placements,
    WorkloadPods,
    checked_holds,
    is_running,
    nodes_checked,
    shortage,
)
from berth.admission.gang.nominations import Nominations
from berth.admission.gang.pod_templates import PodSetTemplate, PodTemplates, pod_set_of
from berth.admission.job_keys import is_lone_pod, owner_uids_of, replaces_pods
from berth.admission.workload.info import Eviction, WorkloadInfo, held_admission
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Batch, NoRoom, Placement, bulk

WAITS_FOR_PODS = 60.0
LOST = Eviction("NodeFailures", "Its pods no longer fit on nodes")


class AbsentPods:
    """Ends the holds of an admitted Workload whose pods do not come.

    A webhook or Pod Security may refuse them, a gate may keep them, or their controller may be
    down. A pod has come if it runs or is in the scheduling queue.
    """

    def __init__(self) -> None:
        self.until = math.inf  # When the holds of pods that have not come are given up.
        self._most_ever = self._most_lately = 0  # Pods at one time.
        self._limit: int | None = None  # Of pods and holds together.

    def within(self, absent: list[Batch], come: int) -> list[Batch]:
        """Those of the pods that have not come for which room is still held."""
        self._most_lately = max(self._most_lately, come)
        if come > self._most_ever:  # The job is still starting.
            self._most_ever, self._limit, self.until = come, None, math.inf
        if self._limit is None:
            return absent
        self._limit = max(self._limit, come)
        spare, found = self._limit - come, []
        for each in absent:
            if size := min(spare, each.size):
                found.append(each._replace(size=size))
                spare -= size
        return found

    def wait(self, is_waiting: bool, come: int, now: float) -> None:
        if not is_waiting:
            self.until = math.inf
        elif self.until == math.inf:
            self.until, self._most_lately = now + WAITS_FOR_PODS, come

    def run_out(self, present: int) -> None:
        """A job whose pods end and are replaced keeps room for as many as it has lately had.

        `present` counts its terminating pods too, since a controller may wait for those to go.
        """
        self._limit, self.until = max(self._most_lately, present), math.inf


class AdmittedGang:
    """The holds of a Workload that has quota, and what is known of its pods."""

    def __init__(self, gang: Gang, has_fitted: bool) -> None:
        self.gang, self.info = gang, gang.info
        self.owner_uids = owner_uids_of(gang.info.workload)
        self.pod_sets: dict[str, PodSetTemplate] = {}
        self.real_pods_seen: set[str] = set()  # The pod sets of which a real pod has been tried.
        # One that another admitted, or that has not been tried yet, is never evicted for room.
        self.has_fitted = has_fitted
        self.was_whole = self.has_expired = False
        self.doubt: Eviction | None = None  # Why its holds must be tried again.
        self.tried_at = -1  # By the count of changes that the pod engine has seen.
        self.absent_pods, self.has_timer = AbsentPods(), False
        # As last counted: how many of its pods have come, whether room is held for any that has
        # not, and whether it lacks pods and gets room for none.
        self.come, self.awaits_pods, self.is_cut = 0, False, False

    @property
    def awaits_checks(self) -> bool:
        checks = self.info.workload.status.admission_checks
        return not self.info.is_admitted and any(each.state != "Ready" for each in checks)

    @property
    def expects_more_pods(self) -> bool:
        """Of a job that berth does not watch, it cannot tell which pods have ended for good."""
        workload = self.info.workload
        if replaces_pods(workload):
            return True
        if self.was_whole or workload.status.condition("PodsReady"):
            return False
        is_ours = self.info.reserving is not None or nodes_checked(workload) is not None
        return is_ours or is_lone_pod(workload) or not workload.metadata.owner_references


class HoldRepair:
    """Tries the pods of Workloads with quota again, after a restart or a change to the nodes."""

    def __init__(
        self,
        pods: PodEngine,
        owners: WorkloadPods,
        templates: PodTemplates,
        nominations: Nominations,
        placements: Placements,
        planner: GrowthPlanner,
        evict: Callable[[WorkloadInfo, Eviction], None],
    ) -> None:
        self._pods, self._owners, self._templates = pods, owners, templates
        self._nominations, self._placements = nominations, placements
        self._planner, self._evict = planner, evict
        # By uid, why the pods of a Workload that cannot be evicted for it have no room.
        self.unfit: dict[str, str] = {}

    def evict(self, info: WorkloadInfo, why: Eviction) -> None:
        if info.is_unattended:
            self.unfit[info.uid] = why.message
        else:
            self._evict(info, why)

    def update_pod_sets(self, admitted: AdmittedGang) -> dict[str, PodSetTemplate]:
        admission = admitted.info.admission
        admitted.pod_sets = self._templates.pod_sets(admitted.info, admission) if admission else {}
        return admitted.pod_sets

    def repair(self, due: Iterable[AdmittedGang]) -> None:
        """After a restart, those whose room is as it was go first, and then the largest pods."""
        lacking = []
        for admitted in due:
            if (batches := self._lacks(admitted)) and not self._restore(admitted, batches):
                largest = max(bulk(each.pod) for each in batches)
                lacking.append((admitted.has_fitted, largest, admitted))
        lacking.sort(key=lambda each: each[:2], reverse=True)
        for *_, admitted in lacking:
            self.place_again(admitted, packs=len(lacking) > 1)

    def place_again(self, admitted: AdmittedGang, packs: bool = False) -> None:
        """Moves the holds to where the pods fit. If they fit nowhere, the Workload is evicted."""
        info = admitted.info
        is_doubted, why, admitted.doubt = admitted.doubt is not None, admitted.doubt or LOST, None
        batches, has_started = self._wanted(admitted), self._has_started(admitted)
        found = self._place(admitted, batches, packs, preempts=not has_started)
        if isinstance(found, NoRoom) and admitted.has_fitted and has_started:
            # A pod that has left may have finished. Only one that has come proves a need.
            batches = self._templates.batches(info, admitted.pod_sets, only_pending=True)
            found = self._place(admitted, batches, packs, preempts=True)
        if isinstance(found, Placement):
            self._settle(admitted, found)
        elif growth := self._await_nodes(admitted, batches, is_doubted):
            self._planner.promise(info.uid, growth)
            self.unfit[info.uid] = f"{shortage(found, batches)}, and {growth.message}"
        elif admitted.has_fitted and not is_lone_pod(info.workload):
            self.evict(info, why._replace(message=f"{why.message}: {shortage(found, batches)}"))
        else:  # To evict a lone pod would be to delete it, and it cannot half start.
            admitted.has_fitted = False
            admitted.gang.release()
            self.unfit[info.uid] = shortage(found, batches)
        admitted.tried_at = self._pods.view.event_count

    def _await_nodes(
        self, admitted: AdmittedGang, batches: list[Batch], is_doubted: bool
    ) -> Growth | None:
        """Holds what room there is, if an autoscaler may add the rest."""
        info, gang, planner = admitted.info, admitted.gang, self._planner
        old, admission = planner.promised.get(info.uid), held_admission(info.workload)
        if admission and not admitted.was_whole and self._templates.requests_nodes(admission):
            old = REQUESTED
        has_domains = any(each.pod_set_info.domains for each in admitted.pod_sets.values())
        if not admitted.has_fitted or has_domains or not (old or planner.pools):
            return None
        with self._pods.trial() as trial:
            trial.remove(*gang.uids())
            held, rest = planner.split(batches, gang.hints(batches))
            is_same = old is REQUESTED or (old and old.lacking == sum(e.size for e in rest))
            found = "" if is_same else planner.plan(info.uid, held, rest)
        # Nodes that are starting count against the pool's limit before they take pods.
        growth = found if isinstance(found, Growth) else old
        # Holds that moved for no gain would wake this repair again.
        if growth and (is_doubted or old is None or len(held.holds) > len(gang)):
            self._placements.commit(gang, held)
        return growth

    def _wanted(self, admitted: AdmittedGang) -> list[Batch]:
        """Its pods with no node, less those that cannot exist or have not come in time."""
        admitted.awaits_pods, admitted.is_cut = False, False
        if admitted.info.is_evicted or (admitted.has_expired and admitted.awaits_checks):
            return []
        if not (pod_sets := self.update_pod_sets(admitted)):
            return []
        lacking = self._templates.batches(admitted.info, pod_sets, not admitted.expects_more_pods)
        queued, absent = list[Batch](), list[Batch]()
        for each in self._templates.quotas.for_holds(admitted.gang, lacking):
            has_come = each.exists and not self._pods.is_gated(each.pod.uid)
            (queued if has_come else absent).append(each)
        running = sum(map(is_running, self._owners.pods_of(admitted.info.workload)))
        admitted.come = len(queued) + running
        absent = admitted.absent_pods.within(absent, admitted.come)
        admitted.awaits_pods = bool(absent)
        admitted.is_cut = bool(lacking) and not (queued or absent)
        return queued + absent

    def _lacks(self, admitted: AdmittedGang) -> list[Batch]:
        """Its pods with no node, unless their holds are in order."""
        if batches := self._wanted(admitted):
            return [] if admitted.gang.trim_to(batches) and admitted.doubt is None else batches
        admitted.gang.release()
        admitted.doubt = None
        self.unfit.pop(admitted.info.uid, None)
        if not admitted.awaits_checks or admitted.info.is_evicted:
            self._planner.release(admitted.info.uid)
        if admitted.pod_sets and admitted.info.is_admitted and not admitted.is_cut:
            admitted.was_whole = admitted.has_fitted = True
        return []

    def _restore(self, admitted: AdmittedGang, batches: list[Batch]) -> bool:
        """Puts the holds back where the Workload says that they were, if all of them fit there."""
        workload = admitted.info.workload
        if admitted.tried_at >= 0 or len(admitted.gang) or not (counts := checked_holds(workload)):
            return False
        running = filter(is_running, self._owners.pods_of(workload))
        counts -= Counter((pod_set_of(workload, pod), pod.node_name) for pod in running)
        hints: dict[Hashable, list[str]] = {}
        for (name, node), count in counts.items():
            most = admitted.pod_sets[name].size if name in admitted.pod_sets else 0
            hints.setdefault((name, ()), []).extend([node] * min(count, most))
        found = self._pods.placer.place(batches, hints)
        if isinstance(found, NoRoom):
            return False
        hinted = Counter(node for nodes in hints.values() for node in nodes)
        if Counter(pod.node_name for _, pod in found.holds) - hinted:
            return False
        self._settle(admitted, found)
        return True

    def _settle(self, admitted: AdmittedGang, placement: Placement) -> None:
        self._placements.commit(admitted.gang, placement)
        self._planner.release(admitted.info.uid)
        admitted.has_fitted |= bool(admitted.pod_sets)
        admitted.doubt = None
        self.unfit.pop(admitted.info.uid, None)

    def _has_started(self, admitted: AdmittedGang) -> bool:
        pods = self._owners.pods_of(admitted.info.workload)
        return admitted.was_whole or any(map(is_running, pods))

    def _place(
        self, admitted: AdmittedGang, batches: list[Batch], packs: bool, preempts: bool
    ) -> Placement | NoRoom:
        gang = admitted.gang
        placer, hints = self._pods.placer, gang.hints(batches)
        with self._pods.trial() as trial:
            trial.remove(*gang.uids(), *self._nominations.on(gang.nodes()))
            found = placer.place(batches, hints, packs=packs)
            if isinstance(found, Placement) or not admitted.has_fitted:
                return found
            if admitted.info.uid in self._planner.promised:  # Some would start before the rest.
                return found
            reserved_nodes = (
                uid for each in self._nominations.node_reservations() for uid in each.gang.uids()
            )
            if trial.remove(*self._placements.leaving(), *reserved_nodes):
                found = placer.place(batches, hints, packs=packs)
            if isinstance(found, Placement) or not preempts:
                return found
            if self._placements.outranks_any_pod(batches):
                by_force = placer.place(batches, hints, preempts=True)
                return by_force if isinstance(by_force, Placement) else found
        return found
