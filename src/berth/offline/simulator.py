"""The offline driver: it stands in for the rest of Kubernetes, on a clock of its own."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.storage.volumes import ClaimKey
from berth.cluster.changes import Change, Deleted, Engine, PreBindEnded, Updated
from berth.cluster.scheduler import PARTS, Decision, Evict, Part, PodFault, Scheduler
from berth.offline.controllers import disruption, resource_claims, volume_claims
from berth.offline.controllers.topology_labels import with_topology_labels
from berth.pods.decisions import Bind, GroupAttempt, GroupChanged, Wait
from berth.shoots.decisions import Assign, ShootWait

if TYPE_CHECKING:
    from berth.offline.controllers.queue_store import QueueStore

# Nothing offline reads a queue's status.
_PARTS = tuple(part for part in PARTS if part != "queues")


class Simulator:
    """Carries out a Scheduler's decisions in memory, as the API server and its controllers would.

    Every write succeeds at once. Time moves only in `wait`, from one event or timer to the next.
    """

    def __init__(
        self, scheduler: Scheduler, now: float, next_uid: Callable[[], str] | None = None
    ) -> None:
        """`next_uid` names the objects that are made."""
        self.scheduler, self.now = scheduler, now
        self.next_uid = next_uid or (lambda: f"made-{next(self._serial)}")
        self.decided: dict[str, Bind | Wait] = {}  # The last decision on each pod, by uid.
        self.victims: defaultdict[str, list[Pod]] = defaultdict(list)  # By the preemptor's uid.
        self.hold_preemptions: list[Wait] = []
        self.shoot_decisions: dict[str, Assign | ShootWait] = {}
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = count()
        self.copies_topology_labels = False
        self.shared_claims: set[ClaimKey] = set()  # Their volumes are made at once.
        # If a list, it gets each decision on a pod, and each pod that is deleted.
        self.journal: list[Bind | Wait | Pod] | None = None

    @cached_property
    def queue_store(self) -> "QueueStore":
        # Only an input with queues pays for importing admission.
        from berth.offline.controllers.queue_store import QueueStore

        return QueueStore(self)

    def update(self, obj: object, only: Engine | None = None) -> None:
        """Stores an object."""
        self.scheduler.apply(Updated(obj, only))

    def delete(self, obj: object, only: Engine | None = None) -> None:
        self.scheduler.apply(Deleted(obj, only))
        pod = getattr(obj, "pod", obj)  # Admission's Member, which is not imported here.
        if isinstance(pod, Pod) and only != "admission" and self.scheduler.has("pods"):
            if self.journal is not None:
                self.journal.append(pod)
            self.apply_all(resource_claims.delete_extended(self.scheduler.pods.view, pod))
            self.apply_all(resource_claims.vacate(self.scheduler.pods.view, pod))

    def withdraw(self, pod: Pod) -> None:
        """Hides a pending pod from the scheduler, until it is updated."""
        self.scheduler.apply(Deleted(pod, "pods"))

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        if seconds < math.inf:
            heapq.heappush(self._events, (self.now + seconds, next(self._serial), action))

    def wait(self, seconds: float = 0) -> None:
        """Lets time pass, and carries out all that falls due."""
        end = self.now + seconds
        self.run()
        while self.advance(end):
            self.run()
        self.now = end

    def advance(self, end: float) -> bool:
        """Moves on to the next event or timer, if that is due by `end`. Call it at rest."""
        events = self._events
        due = min(self.scheduler.next_due(_PARTS), events[0][0] if events else math.inf)
        if due > end:
            return False
        self.now = max(self.now, due)
        while events and events[0][0] <= self.now:
            heapq.heappop(events)[2]()
        return True

    def skip(self, share: float) -> float | None:
        """Lets that share of the events happen with no step between them, if it is several.

        Gives the time of the first.
        """
        if (several := int(len(self._events) * share)) < 2:
            return None
        first = self._events[0][0]
        for _ in range(several):
            due, _, action = heapq.heappop(self._events)
            self.now = max(self.now, due)
            action()
        return first

    def step(self, parts: tuple[Part, ...] = _PARTS) -> bool:
        """Carries out one attempt or cycle, if any of `parts` has work."""
        decisions = self.scheduler.step(self.now, parts)
        for decision in decisions or ():
            self.carry_out(decision)
        return decisions is not None

    def run(self, parts: tuple[Part, ...] = _PARTS) -> bool:
        """Steps `parts` until none has work, at this instant. Gives whether any had."""
        had_work = False
        while self.step(parts):
            had_work = True
        return had_work

    def carry_out(self, decision: Decision) -> None:
        if self.journal is not None and isinstance(decision, Bind | Wait):
            self.journal.append(decision)
        if isinstance(decision, Bind):
            self.decided[decision.pod.uid] = decision
            if self.copies_topology_labels:
                bound = replace(decision.pod, node_name=decision.node)
                self.update(with_topology_labels(bound, self.scheduler.pods.nodes), "pods")
            if decision.reservations and (
                volume_claims.is_shared(decision, self.shared_claims)
                or self.scheduler.pods.view.has_storage_capacities()
            ):
                self.provision(decision)
        elif isinstance(decision, Wait):
            self.decided[decision.pod.uid] = decision
            if (write := decision.post_filter_write) is not None:
                self.scheduler.apply(
                    resource_claims.post_filter_change(self.scheduler.pods.view, write)
                )
            for victim in decision.victims:
                self.evict(victim, decision)
        elif isinstance(decision, GroupAttempt):
            if self._prepare_together([e for e in decision.decisions if isinstance(e, Bind)]):
                for each in decision.decisions:
                    self.carry_out(each)
        elif isinstance(decision, Evict):
            if self.journal is not None:
                self.journal.append(decision.preemption)
            self.hold_preemptions.append(decision.preemption)
            for victim in decision.preemption.victims:
                self.evict(victim, decision.preemption)
        elif isinstance(decision, Assign | ShootWait):
            self.shoot_decisions[str(decision.shoot)] = decision
        elif not isinstance(decision, PodFault | GroupChanged):  # The pods' Waits say as much.
            self.queue_store.carry_out(decision)

    def _prepare_together(self, binds: list[Bind]) -> bool:
        """Makes a gang's shared volumes. If one does not reach every pod, all are tried again."""
        pods, is_ready = self.scheduler.pods, True
        for bind in binds:
            if bind.reservations and volume_claims.is_shared(bind, self.shared_claims):
                node = pods.nodes.info(bind.node).node
                if volume_claims.is_out_of_reach(pods.view, bind, node):
                    is_ready = False
                    break
                self.provision(bind)
        if not is_ready:
            for bind in binds:
                self.scheduler.apply(PreBindEnded(bind.reservations))
                self.delete(bind.pod, "pods")
            for bind in binds:
                self.update(bind.pod, "pods")
        return is_ready

    def provision(self, bind: Bind) -> None:
        pods = self.scheduler.pods
        if node := pods.nodes.get(bind.node):
            self.apply_all(volume_claims.provision(pods.view, bind, node))

    def evict(self, victim: Pod, preemption: Wait) -> None:
        """The victim is gone at once."""
        self.victims[preemption.pod.uid].append(victim)
        if victim.uid in self.decided:  # It was placed earlier in this very run.
            by = preemption.pod.holder or f"pod {preemption.pod}"
            message = f"Preempted by {by} on node {victim.node_name}"
            self.decided[victim.uid] = Wait(victim, message, preemption.profile)
        self.apply_all(disruption.charge_eviction(self.scheduler.pods.view, victim))
        self.update(replace(victim, being_preempted=True), "pods")  # Its Workload goes with it.
        self.delete(victim, "pods")

    def apply_all(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self.scheduler.apply(change)
