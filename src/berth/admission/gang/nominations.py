"""Room that is held for Workloads that still wait. These holds lie on top of running pods.

A preemptor is nominated to its victims' room, as a pod is in kube-scheduler. A Workload that
smaller ones keep passing reserves nodes whose pods will end by themselves. Each nomination is made
with the others counted, so no two wait for the same room, and none deadlock.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from berth.admission.assignment import Assignment
from berth.admission.cache.hierarchy import Hierarchy
from berth.admission.cache.validation import hold_after
from berth.admission.gang.gang import Gang, Placements, pods_on, reserved_holds
from berth.admission.gang.pod_templates import PodTemplates, holder_of
from berth.admission.workload.info import WorkloadInfo
from berth.api.core.pod import Pod
from berth.api.core.requests import PODS
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Placement

# A Workload is tried again only when room has changed, so this many refusals show a stream.
_REFUSALS = 3
_LEAST_BACKOFF = 1.0
FOR_GOOD = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "Node")


@dataclass
class Nomination:
    """The holds of one waiting Workload, and until when they last."""

    gang: Gang
    reserves_nodes: bool
    until: float
    assignment: Assignment


def rank_of(assignment: Assignment) -> tuple[int, int]:
    """As heads are ordered: the lower goes first."""
    return assignment.level, -assignment.info.priority


def flavors_of(assignment: Assignment) -> frozenset[str]:
    return frozenset(flavor for flavor, _ in assignment.usage)


class Nominations:
    """Every nomination, by its Workload's uid."""

    def __init__(self, engine: PodEngine, lifetime: float) -> None:
        self._engine, self.lifetime = engine, lifetime
        self.by_uid: dict[str, Nomination] = {}

    def nominate(self, assignment: Assignment, now: float, reserves_nodes: bool) -> Gang:
        """To nominate again does not put off the end."""
        old = self.by_uid.get(assignment.info.uid)
        gang = old.gang if old else Gang(assignment.info, self._engine.holds)
        until = old.until if old and old.reserves_nodes == reserves_nodes else now + self.lifetime
        self.by_uid[assignment.info.uid] = Nomination(gang, reserves_nodes, until, assignment)
        return gang

    def take(self, uid: str) -> Gang | None:
        nomination = self.by_uid.pop(uid, None)
        return nomination.gang if nomination else None

    def cancel(self, uid: str) -> None:
        if (gang := self.take(uid)) is not None:
            gang.release()

    def deadline(self, uid: str) -> float:
        return self.by_uid[uid].until if uid in self.by_uid else math.inf

    def node_reservations(self) -> list[Nomination]:
        return [each for each in self.by_uid.values() if each.reserves_nodes]

    def yielding_to(self, assignment: Assignment) -> list[Gang]:
        """The Workload's own nomination, and those that it need not count.

        Node reservations keep out pods. For a Workload, the reservation's plan decides.
        """
        return [
            each.gang
            for each in self.by_uid.values()
            if each.gang.info is assignment.info
            or each.reserves_nodes
            or _is_stuck_behind(each.gang.info, assignment)
        ]

    def clear_behind(self, head: Assignment) -> None:
        """One that gets no turn could not take its room, however long that stood empty."""
        self.cancel_where(lambda info: _is_stuck_behind(info, head))

    def cancel_where(self, is_void: Callable[[WorkloadInfo], bool]) -> None:
        for uid in [uid for uid, each in self.by_uid.items() if is_void(each.gang.info)]:
            self.cancel(uid)

    def on(self, nodes: Iterable[str]) -> list[str]:
        """The uids of the nominations' holds on these nodes."""
        if not self.by_uid:
            return []
        pods = pods_on(self._engine, nodes)
        return [each.uid for each in pods if each.is_hold and each.workload in self.by_uid]


def _is_stuck_behind(info: WorkloadInfo, head: Assignment) -> bool:
    is_strict = head.queue.spec.queueing_strategy == "StrictFIFO"
    return is_strict and info.waits_in is head.queue and info is not head.info


@dataclass(slots=True)
class _Wait:
    since: float
    refusals: int = 0
    backoff_until: float = 0.0


class NodeReservations:
    """Lets nodes empty for a Workload that quota allows, and that smaller work keeps passing."""

    def __init__(
        self,
        pods: PodEngine,
        hierarchy: Hierarchy,
        templates: PodTemplates,
        nominations: Nominations,
        placements: Placements,
        place: Callable[[Assignment], Placement | None],
    ) -> None:
        self._place = place
        self._pods, self._hierarchy, self._templates = pods, hierarchy, templates
        self._nominations, self._placements = nominations, placements
        self._waits: dict[str, _Wait] = {}
        self._made: dict[str, Nomination] = {}
        self._fresh: list[str] = []

    def changed(self) -> list[str]:
        """The uids of those whose reservations were made, moved or ended since last asked."""
        if not self._made:
            return []
        nominations = self._nominations.by_uid
        ended = [uid for uid, each in self._made.items() if nominations.get(uid) is not each]
        for uid in ended:
            del self._made[uid]
        fresh, self._fresh = self._fresh, []
        return fresh + ended

    def holds_of(self, uid: str) -> Iterable[Pod]:
        nomination = self._nominations.by_uid.get(uid)
        return nomination.gang if nomination is not None and nomination.reserves_nodes else ()

    def restore_holds(self, info: WorkloadInfo) -> None:
        """Offline, puts back the holds that a waiting Workload says it has on the cluster."""
        pods, left = self._pods, {each.name: each.count for each in info.total_requests.pod_sets}
        for (name, node), count in reserved_holds(info.workload).items():
            model = self._templates.model(info, name) if name in left else None
            if model is None or node not in pods.nodes:
                continue
            hold = replace(model, node_name=node, holder=holder_of(info.workload))
            most = pods.nodes.info(node).node.allocatable.get(PODS, 0)
            count = min(count, left[name], most)
            left[name] -= count
            for _ in range(count):
                pods.holds.keep_room_of(hold)

    def move(self, info: WorkloadInfo, placement: Placement | None) -> None:
        """Other nodes will now have room first."""
        if placement is not None and self.holds_of(info.uid):
            self._placements.commit(self._nominations.by_uid[info.uid].gang, placement)
            self._fresh.append(info.uid)

    def resume(self, info: WorkloadInfo) -> None:
        """An earlier leader held room for it, so it need not wait again."""
        self._waits[info.uid] = _Wait(-math.inf, _REFUSALS)

    def forget(self, uid: str) -> None:
        self._waits.pop(uid, None)

    def back_off(self, uid: str, until: float) -> None:
        if uid in self._waits:
            self._waits[uid].backoff_until = until

    def consider(self, assignments: Sequence[Assignment], now: float) -> None:
        """Quota allowed each of one Workload's assignments, and the nodes had room for none."""
        uid = assignments[0].info.uid
        wait = self._waits.get(uid) or self._waits.setdefault(uid, _Wait(now))
        wait.refusals += 1
        if wait.refusals < _REFUSALS or now < wait.backoff_until:
            return
        for assignment in assignments:
            flavors = (self._hierarchy.flavors[name] for name in flavors_of(assignment))
            delay = max(map(hold_after, flavors), default=math.inf)
            if now < wait.since + delay or self._has_rival(assignment):
                continue
            # It is made afresh now and then, since other nodes may have come closer to empty.
            wait.backoff_until = now + max(delay, _LEAST_BACKOFF)
            if (placement := self._place(assignment)) is not None:
                for each in self._nominations.node_reservations():
                    if each.gang.info is not assignment.info and _is_rival(each, assignment):
                        self._nominations.cancel(each.gang.info.uid)
                own = self._nominations.nominate(assignment, now, reserves_nodes=True)
                self._placements.commit(own, placement)
                self._made[uid] = self._nominations.by_uid[uid]
                self._fresh.append(uid)
                return

    def _has_rival(self, assignment: Assignment) -> bool:
        """One at a time for each flavor, or a long queue would leave every node to empty."""
        return any(
            each.gang.info is not assignment.info
            and rank_of(each.assignment) <= rank_of(assignment)
            and _is_rival(each, assignment)
            for each in self._nominations.node_reservations()
        )


def _is_rival(nomination: Nomination, assignment: Assignment) -> bool:
    return bool(flavors_of(nomination.assignment) & flavors_of(assignment))


def ends_by_itself(pod: Pod) -> bool:
    if pod.is_hold and not pod.workload:  # It is a move's, and becomes a pod.
        return False
    return not pod.owner or pod.owner.kind not in FOR_GOOD
