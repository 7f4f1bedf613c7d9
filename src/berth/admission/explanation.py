"""Why a Workload stands where it does, from the assignments that the engine decides by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from types import MappingProxyType
from typing import NamedTuple

from berth.admission.assignment import Assignment, FlavorAttempt, Mode, PodSetAssignment
from berth.admission.backfill.reservations import Reservations
from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.flavor_assigner import lasting_refusal, unused_quota_assignments
from berth.admission.gang.gangs import Gangs
from berth.admission.queries import WorkloadView, view_of
from berth.admission.queues.manager import QueueManager
from berth.admission.workload.info import WorkloadInfo
from berth.admission.workload_controller import WorkloadController
from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.api.core.policies import Policy
from berth.api.kueue.queues import ClusterQueueSpec
from berth.api.kueue.workload import Admission, Workload
from berth.config.kueue import AdmissionConfig
from berth.pods.gang.batches import Batch
from berth.pods.trial import Trial

__all__ = [
    "MODE_TEXT",
    "Explainer",
    "FlavorAttempt",
    "PodSetAssignment",
    "Reason",
    "TrialAssignment",
    "WorkloadExplanation",
]


class TrialAssignment(NamedTuple):
    """An `Assignment` that was only tried, with nothing in it that leads back into the engine."""

    queue: str
    queue_spec: ClusterQueueSpec
    pod_sets: tuple[PodSetAssignment, ...]
    reason: str
    message: str
    is_viable: bool
    victims: tuple[Workload, ...]
    lacks_nodes: bool  # There is quota for it, and the nodes have no room.
    within_quota: tuple[Admission, ...]  # Those that the nodes refused.
    pod_victims: tuple[Pod, ...]  # In no queue.

    @classmethod
    def of(cls, found: Assignment) -> "TrialAssignment":
        return cls(
            found.queue.name,
            found.queue.spec,
            tuple(found.pod_sets),
            found.reason,
            found.message,
            found.is_viable,
            tuple(each.info.workload for each in found.victims),
            bool(found.node_failures),
            tuple(each.admission() for each in found.within_quota),
            tuple(pod for _, pods in found.placement.victims for pod in pods)
            if found.placement
            else (),
        )


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a Workload is not running. The message is empty if it is."""

    message: str
    refused: TrialAssignment | None = field(default=None, compare=False)  # What it is about.
    is_behind: bool = False  # It gets no turn while another heads its queue.


@dataclass(frozen=True)
class WorkloadExplanation:
    """A Workload's place in its queue, and what keeps it waiting."""

    subject: WorkloadView
    message: str
    ahead: tuple[WorkloadView, ...] = ()
    pending: int = 0  # In its queue.
    queueing_strategy: str = ""
    assignment: TrialAssignment | None = None  # What it would get if its turn came at once.

    @property
    def queue(self) -> str | None:
        return self.subject.waits_in or self.subject.reserved_in

    @property
    def position(self) -> int | None:
        return len(self.ahead) + 1 if self.subject.waits_in else None


class Explainer:
    """Answers by trying a Workload as its queue's head, and changes nothing.

    Ask once the engine is at rest, when each Workload has had what turn it can get.
    """

    def __init__(
        self,
        config: AdmissionConfig,
        cache: Cache,
        queues: QueueManager,
        controller: WorkloadController,
        gangs: Gangs | None,
        reservations: Reservations,
        assign: Callable[[WorkloadInfo, ClusterQueueState], Assignment],
    ) -> None:
        self._config, self._cache, self._queues = config, cache, queues
        self._controller, self._gangs, self._assign = controller, gangs, assign
        self._workloads, self._reservations = controller.workloads, reservations

    def explain(self, uid: str, reason: Reason | None = None) -> WorkloadExplanation:
        """Give the `reason` if it is at hand."""
        info, message = self._workloads[uid], (reason or self.reason(uid)).message
        if (queue := self._queues.queue_of(info)) is None:
            return WorkloadExplanation(view_of(info), message)
        pending = queue.pending.in_order()
        return WorkloadExplanation(
            view_of(info),
            message,
            tuple(map(view_of, pending[: pending.index(info)])),
            len(pending),
            queue.spec.queueing_strategy,
            TrialAssignment.of(self._assign(info, queue)) if self._is_open(info, queue) else None,
        )

    def in_its_turn(self, uid: str, trial: Trial) -> tuple[TrialAssignment | None, int]:
        """What it gets once those ahead of it have taken what they can, and how many were tried.

        None if it gets no turn. What the others would preempt stays, so it errs towards no room.
        """
        info = self._workloads[uid]
        if (queue := self._queues.queue_of(info)) is None or not self._is_open(info, queue):
            return None, 0
        taken, refused = list[Assignment](), set[object]()
        try:
            for other in takewhile(lambda each: each is not info, queue.pending.in_order()):
                kind = other.total_requests, other.priority
                if kind in refused or not self._is_open(other, queue):
                    continue
                if not (found := self._assign(other, queue)).is_viable:
                    refused.add(kind)
                    if queue.spec.queueing_strategy == "StrictFIFO":
                        return None, len(taken) + 1
                    continue
                taken.append(found)
                queue.add(found.usage)
                self._cache.tas.add(found.topology_usage)
                if found.placement is not None:
                    for _, hold in found.placement.holds:
                        trial.add(hold)
            return TrialAssignment.of(self._assign(info, queue)), len(taken) + len(refused) + 1
        finally:
            for each in taken:
                queue.add(each.usage, -1)
                self._cache.tas.add(each.topology_usage, -1)

    def reasons(self) -> dict[str, Reason]:
        """By uid, for those in a queue. Of Workloads that are alike, the first speaks for all."""
        found, pending_reason = {}, self._controller.pending_reason
        self._reservations.prepare_to_explain()
        for queue in self._cache.hierarchy.queues.values():
            alike: dict[object, Reason] = {}
            for info in queue.pending.in_order():
                alone = (info.is_tried_alone or self._reservations.message(info)) and info.uid
                key = info.total_requests, info.priority, pending_reason(info), alone
                if key not in alike:
                    alike[key] = self.reason(info.uid)
                found[info.uid] = alike[key]
        return found

    def reason(self, uid: str) -> Reason:
        info = self._workloads[uid]
        status, queue = info.workload.status, self._queues.queue_of(info)
        if finished := status.condition("Finished"):
            return Reason(finished.message)
        if info.is_admitted:
            failure = self.unfit().get(uid)
            return Reason(f"It is admitted, but {failure}" if failure else "")
        if info.charge is not None:
            waiting = ", ".join(e.name for e in status.admission_checks if e.state != "Ready")
            return Reason(f"The workload has not all checks ready: {waiting}")
        if queue is not None and self._is_open(info, queue):
            return self._reason_in_queue(info, queue)
        why = self._controller.pending_reason(info) or (
            self._cache.refusal(info, queue) if queue else None
        )
        assert why is not None
        return Reason(why.with_cause)

    def unfit(self) -> Mapping[str, str]:
        """By uid, why the nodes have no room for each Workload that another admitted."""
        return MappingProxyType(self._gangs.hold_manager.unfit if self._gangs else {})

    def may_grow(self, flavor: str) -> bool:
        """Whether an autoscaler that berth knows has a pool for the flavor."""
        labels = self._cache.hierarchy.flavors[flavor].spec.node_labels
        return self._gangs is not None and self._gangs.planner.may_grow(labels)

    def pods_of(self, workload: Workload) -> list[Pod]:
        """Those that the pod engine knows. Empty unless the engine checks nodes."""
        return self._gangs.owners.pods_of(workload) if self._gangs else []

    def holds_of(self, uid: str) -> list[Pod]:
        """Those of a Workload that has quota."""
        return self._gangs.hold_manager.holds_of(uid) if self._gangs else []

    def assumed_policies(self) -> list[Policy]:
        return self._gangs.templates.assumed if self._gangs else []

    def pods_owned_by(self, job: OwnerKey) -> list[Pod]:
        """As `pods_of`, for a job whose Workload may be gone."""
        return self._gangs.owners.owned_by(job) if self._gangs else []

    def within_quota(self, uid: str) -> list[Admission]:
        """What unused quota would give a Workload that waits in a queue, if nodes had room."""
        info = self._workloads[uid]
        if (queue := self._queues.queue_of(info)) is None or not self._is_open(info, queue):
            return []
        found = unused_quota_assignments(self._config, self._cache, info, queue)
        return [each.admission() for each in found]

    def batches(self, uid: str, admission: Admission) -> list[Batch]:
        """The pods that the Workload would start. Empty unless the engine checks nodes."""
        if self._gangs is None:
            return []
        templates, info = self._gangs.templates, self._workloads[uid]
        return templates.batches(info, templates.pod_sets(info, admission))

    def _reason_in_queue(self, info: WorkloadInfo, queue: ClusterQueueState) -> Reason:
        why, head = self._controller.pending_reason(info), queue.pending.head() or info
        if why or head is info:  # Others may have come and gone since its turn.
            if not (assignment := self._assign(info, queue)).is_viable:
                said = filter(None, (assignment.message, self._reservations.message(info)))
                return Reason(". ".join(said), TrialAssignment.of(assignment))
        elif refused := lasting_refusal(self._config, self._cache, info, queue):
            return Reason(refused.message, TrialAssignment.of(refused))
        if head is not info:
            message = f"waiting behind {head.workload} in ClusterQueue {queue.name}"
            return Reason(message, is_behind=True)
        return Reason(why.message if why else "its turn has not come")

    def _is_open(self, info: WorkloadInfo, queue: ClusterQueueState) -> bool:
        """Whether only quota, nodes and other Workloads can keep it waiting."""
        return queue.active_status.is_active and self._cache.refusal(info, queue) is None


MODE_TEXT = {
    Mode.NO_FIT: "does not fit",
    Mode.NO_CANDIDATES: "nothing may be preempted",
    Mode.PREEMPT: "fits by preempting",
    Mode.RECLAIM: "fits by reclaiming",
    Mode.FIT: "fits",
}
