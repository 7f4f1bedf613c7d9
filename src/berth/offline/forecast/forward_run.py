"""One run of a copy of the Scheduler into the future, in which no more jobs arrive."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.admission.backfill.run_times import STOPPING
from berth.admission.backfill.starts import Contenders
from berth.admission.backfill.time_left import TimeLeft
from berth.admission.decisions import UpdateWorkload
from berth.admission.workload.devices import DeviceObject
from berth.api.core.groupings import Namespace
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.policies import Policy
from berth.api.kinds import Object
from berth.api.kueue.common import Resource
from berth.api.kueue.queues import Topology
from berth.api.kueue.workload import Workload
from berth.cluster.changes import FirstObjects, FirstPods, Listed
from berth.cluster.job_queueing import ReconcileJob
from berth.cluster.scheduler import Decision, Scheduler
from berth.offline.job_player import THROUGH_TIME, Admitted, JobPlayer

_MODE = THROUGH_TIME._replace(plans_in_portions=True)
_STEPS_A_UNIT = 4
_LONGEST_PAUSE = 86_400.0  # With no end to come, a job that has not started by then never will.


class Present(NamedTuple):
    """A cluster at one moment. Every object in it is immutable."""

    now: float
    objects: Collection[object]  # All but pods, jobs and Workloads.
    pods: list[Pod]  # Those that are on nodes.
    contenders: Contenders


class ForwardRun(JobPlayer):
    """Each job runs until the quantile of its time left that `share_of` gives."""

    def __init__(
        self, like: Scheduler, present: Present, share_of: Callable[[TimeLeft], float]
    ) -> None:
        super().__init__(like.blank(mode=_MODE), present.now)
        self._present, self._share_of = present, share_of
        self.times_left: dict[str, TimeLeft] = {}  # By uid. No job learns from this run's own ends.
        self.starts: dict[str, tuple[float, float]] = {}  # As `reached` was at each.
        self.is_cut_short = self.has_met_devices = False
        self._steps, self._last_end = 0, present.now  # A pod that starts counts as a step.
        self._skipped_from: float | None = None
        self._awaited: set[str] = set()

    def load(self, at_once: bool) -> Iterator[None]:
        """Yields often, unless it is to be done `at_once`, which is quicker."""
        scheduler, (now, objects, pods, contenders) = self.scheduler, self._present
        running, waiting, record, reservations = contenders
        if self._has_nodes:
            own = [each for each in objects if isinstance(each, Object)]
            if at_once:
                self.apply_all((FirstObjects(own), FirstPods(pods, now)))
            else:
                for obj in (*own, *pods):
                    self.update(obj, "pods")
                    yield
        has_topology = any(isinstance(each, Topology) for each in objects)
        known = [record, *filter(partial(_is_for_admission, has_topology=has_topology), objects)]
        for each in (*known, *(pods if has_topology else ())):
            self.update(each, "admission")
            yield
        scheduler.apply(Listed(now))  # Any later, it would finish each Workload for lack of a job.
        for workload in (*running, *waiting):
            self.update(workload, "admission")
            if not at_once:
                scheduler.next_due(("workloads",))  # It catches up a little at a time.
                yield
        scheduler.next_due(("workloads",))
        self.update(reservations, "admission")
        for uid in record.terms:
            self.times_left[uid] = scheduler.admission.starts.time_left(uid, now)
            yield
        for pod in pods if self._has_nodes else ():
            if pod.terminating:
                self.later(STOPPING, partial(self.delete, pod))
        for workload in running:
            self._adopt(workload, has_topology)
            yield

    def play(self, awaited: Collection[str], most_work: int) -> Iterator[None]:
        """Until these have started, or can be seen never to. Yields after each step.

        Where the work would not last if jobs ended one at a time, several end together.
        """
        self._awaited, self._steps = set(awaited), 0
        costliest = len(self._present.contenders.waiting)  # Of the instants so far.
        is_first = True
        while self._awaited:
            before = self._work
            self._skipped_from = self.skip(min(1, costliest / (most_work + 1 - before)))
            is_due = is_first or self._skipped_from is not None
            if not (is_due or self.advance(self._last_end + _LONGEST_PAUSE)):
                return
            is_first, has_work = False, True
            while self._awaited and has_work:
                if self.has_met_devices:
                    return
                has_work = self.step()
                self._steps += 1
                if self._work > most_work:
                    self.is_cut_short = True
                    return
                yield
            costliest = max(costliest, self._work - before)

    @property
    def reached(self) -> tuple[float, float]:
        """The first and last of the ends that came together, in seconds from the present."""
        first = self.now if self._skipped_from is None else self._skipped_from
        return first - self._present.now, self.now - self._present.now

    @property
    def _work(self) -> int:
        return self._steps // _STEPS_A_UNIT + self.scheduler.admission.work

    def on_start(self, workload: Workload) -> float:
        uid = workload.metadata.uid
        first, last = self.reached
        # The real Scheduler remembers why it holds this job back, and looks again when one ends.
        if uid in self._awaited and not last and self._events:
            last = self._events[0][0] - self.now
        self.starts.setdefault(uid, (first, last))
        self._awaited.discard(uid)
        self._steps += len(self._admitted[uid].pods)
        left = self.times_left[uid]
        if (seconds := left.quantile(self._share_of(left))) < math.inf:
            self._last_end = max(self._last_end, self.now + seconds)
        return seconds

    def carry_out(self, decision: Decision) -> None:
        if type(decision) is not ReconcileJob:  # The copy has no jobs.
            super().carry_out(decision)
        if type(decision) is UpdateWorkload:
            self._pass_checks(decision.new)

    def _adopt(self, workload: Workload, has_topology: bool) -> None:
        """It has quota already."""
        pods = self.scheduler.admission.explainer.pods_of(workload)
        if pods and workload.may_run:
            admitted = Admitted(workload, pods, only=None if has_topology else "pods")
            self._admitted[workload.metadata.uid] = admitted
            self._start(admitted)
        else:
            self._follow(workload)
            self._pass_checks(workload)

    def _make_pods(self, admitted: Admitted) -> None:
        """Nothing here makes claims, so the run ends at the first job that needs devices."""
        holds = self.scheduler.admission.explainer.holds_of(admitted.workload.metadata.uid)
        if any(hold.held_devices for hold in holds):
            self.has_met_devices, admitted.unbound = True, len(holds)
        else:
            super()._make_pods(admitted)

    def _pass_checks(self, workload: Workload) -> None:
        checks = workload.status.admission_checks
        if workload.status.reservation and any(each.state == "Pending" for each in checks):
            passed = tuple(replace(e, state="Ready") if e.state == "Pending" else e for e in checks)
            status = replace(workload.status, admission_checks=passed)
            self.update(replace(workload, status=status), "admission")


def _is_for_admission(obj: object, has_topology: bool) -> bool:
    """No ResourceQuota or autoscaler is played."""
    if isinstance(obj, Node):
        return has_topology
    is_read = isinstance(obj, Resource | Namespace | Policy | DeviceObject)
    return is_read and not isinstance(obj, Workload)
