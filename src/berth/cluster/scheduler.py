"""The one place where admission, the pod engine and the Shoot engine are built and joined."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct

from berth.admission.mode import LIVE, Mode
from berth.api.core.pod import Pod
from berth.api.features import Features
from berth.api.gardener.parts import GardenObject
from berth.api.kinds import Object
from berth.cluster import changes
from berth.cluster.changes import Change, Deleted, Updated
from berth.cluster.installed_plugins import InstalledPlugins
from berth.config.gardener import Strategy
from berth.config.scheduler.configuration import SchedulerConfig
from berth.pods.decisions import AttemptError, Bind, GroupAttempt, GroupChanged, Wait
from berth.pods.engine import AdmissionHooks, PodEngine
from berth.pods.extenders import Question
from berth.pods.framework.interface import Plugin
from berth.pods.trial import Trial
from berth.shoots.decisions import Assign, ShootWait

if TYPE_CHECKING:  # An engine that is absent is not imported.
    from berth.admission.engine import AdmissionEngine
    from berth.admission.job_keys import JobKey
    from berth.admission.jobs.manager import JobManager
    from berth.admission.jobs.reconciler import Step
    from berth.cluster.job_queueing import AdmissionDecision, JobQueueing
    from berth.config.kueue import AdmissionConfig
    from berth.shoots.engine import ShootEngine


class Evict(Struct, frozen=True):
    """Pods must leave to make room for a hold, which is `preemption.pod`."""

    preemption: Wait


class PodFault(Struct, frozen=True):
    """A plugin, an extender or berth failed on one pod. Its Wait follows."""

    error: AttemptError


Decision: TypeAlias = (
    "Bind | Wait | Question | GroupAttempt | GroupChanged | Evict | PodFault | Assign | ShootWait"
    " | AdmissionDecision"
)
Decisions: TypeAlias = Sequence[Decision]

# What may decide, each named for the writer that its decisions need.
Part: TypeAlias = Literal["evictions", "jobs", "workloads", "admission", "pods", "queues", "shoots"]
PARTS: tuple[Part, ...] = "evictions", "jobs", "workloads", "admission", "pods", "queues", "shoots"


class Scheduler:
    """kube-scheduler, Kueue and Gardener's scheduler as one: changes in, decisions out.

    An engine with no configuration is absent. `pods`, `admission`, `jobs` and `shoots` are there
    for their read-only queries. Every time is in seconds since the epoch, and never steps back.
    """

    def __init__(
        self,
        pods: SchedulerConfig | None = None,
        admission: "AdmissionConfig | None" = None,
        shoots: Strategy | None = None,
        *,
        mode: Mode = LIVE,
        seed: int = 0,
        any_scheduler_name: bool = False,
        checks_nodes: bool = True,
        plugins: Mapping[str, type[Plugin]] | None = None,
    ) -> None:
        """Without `checks_nodes`, Workloads are admitted on quota alone, as Kueue does."""
        self.mode = mode
        # Makes an empty Scheduler with the same configuration, given its `mode`.
        self.blank = partial(
            Scheduler,
            pods if checks_nodes else None,
            admission,
            seed=seed,
            any_scheduler_name=any_scheduler_name,
            plugins=plugins,
        )
        self._pods: PodEngine | None = None
        self._queueing: JobQueueing | None = None
        self._shoots: ShootEngine | None = None
        self._steps: dict[Part, Callable[[float], Decisions | None]] = {}

        def join_admission(engine: PodEngine | None) -> AdmissionHooks:
            from berth.cluster import job_queueing

            assert admission is not None
            profiles = [each.name for each in pods.profiles] if pods else []
            queueing = job_queueing.JobQueueing(admission, mode, engine, profiles, checks_nodes)
            self._queueing = queueing
            self._steps |= {
                "jobs": queueing.step_jobs,
                "workloads": queueing.step_workloads,
                "admission": queueing.step_admission,
                "queues": queueing.step_queues,
            }
            return queueing.hooks

        if pods is not None:
            self._pods = PodEngine(
                pods,
                seed,
                any_scheduler_name,
                mode.time_passes,
                InstalledPlugins() if plugins is None else plugins,
                join_admission if admission else None,
            )
            self._steps |= {"pods": self._step_pods, "evictions": self._step_evictions}
        elif admission is not None:
            join_admission(None)
        if shoots is not None:
            from berth.shoots import engine

            self._shoots = engine.ShootEngine(shoots)
            self._steps["shoots"] = self._step_shoots

    def apply(self, change: Change) -> Decisions:
        """Only an `Answered` or an `EvictionFailed` leads straight to decisions."""
        if type(change) is Updated:  # Nearly every change is one, and `match` is slow.
            self._update(change.obj, True, change.only)
            return ()
        match change:
            case Deleted():
                self._update(change.obj, False, change.only)
            case changes.PreBindEnded():
                self.pods.release(change.reservations)
            case changes.PreBindCancelled():
                self.pods.cancel(change.uid)
            case changes.BindRefused():
                self.pods.refuse(change.uid, change.now)
            case changes.GroupSucceeded():
                self.pods.groups.set_succeeded(change.key, change.count)
            case changes.EvictionFailed():
                return self.pods.spare(change.victim, change.why, change.now)
            case changes.Answered():
                try:
                    decision = self.pods.answer(change.question, change.answer, change.now)
                except AttemptError as error:
                    return PodFault(error), error.wait
                return () if decision is None else (decision,)
            case changes.AssignRefused():
                self.shoots.refuse(change.decision, change.now)
            case changes.FirstObjects():
                self.pods.start_on(change.objects)
            case changes.FirstPods():
                self.pods.start_with(change.bound, change.now)
            case changes.ClockAdvanced():
                self.pods.advance(change.now)
            case changes.NodeTouched():
                self.pods.wake_for_extenders()
            case changes.Served():
                if self._pods is not None:
                    self._pods.set_served(change.kind, change.is_served)
            case (
                changes.Listed()
                | changes.Unlisted()
                | changes.ReservationRefused()
                | changes.ReservationUnsent()
                | changes.Retry()
            ):
                if self._queueing is not None:
                    self._queueing.apply(change)
        return ()

    def step(self, now: float, parts: Iterable[Part] = PARTS) -> Decisions | None:
        """One attempt or cycle, by the first of `parts` that has work. None means that none has."""
        for part in parts:
            if (step := self._steps.get(part)) and (decisions := step(now)) is not None:
                return decisions
        return None

    def next_due(self, parts: Iterable[Part] = PARTS) -> float:
        """When one of `parts` next has work, if nothing is applied before. It may be past."""
        return min((self._due(part) for part in parts if part in self._steps), default=math.inf)

    def trial(self) -> AbstractContextManager[Trial]:
        return self.pods.trial()

    def reconcile(self, key: "JobKey", now: float) -> "Step":
        """The writes that a `ReconcileJob` stands for, as things are now."""
        assert self._queueing is not None
        return self._queueing.reconcile(key, now)

    def waits_for_listing(self, pod: Pod) -> bool:
        """Whether `gate` holds the pod back because admission has yet to see the whole cluster."""
        why = self._queueing.unlisted_message if self._queueing else ""
        return bool(why) and self.gate(pod) == why

    def gate(self, pod: Pod) -> str:
        """Why admission keeps a pod out of the scheduling queue, if it does."""
        return self._queueing.gate(pod) if self._queueing else ""

    def has(self, engine: changes.Engine) -> bool:
        return engine in self._steps

    @property
    def features(self) -> Features:
        return self.pods.features

    @property
    def pods(self) -> PodEngine:
        assert self._pods is not None
        return self._pods

    @property
    def admission(self) -> "AdmissionEngine":
        assert self._queueing is not None
        return self._queueing.engine

    @property
    def jobs(self) -> "JobManager":
        assert self._queueing is not None
        return self._queueing.jobs

    @property
    def shoots(self) -> "ShootEngine":
        assert self._shoots is not None
        return self._shoots

    @property
    def pods_wait_until(self) -> float:
        """No pod is placed before admission's first pass has ended, or this time has come."""
        return self._queueing.pods_wait_until if self._queueing else -math.inf

    def _update(self, obj: object, exists: bool, only: changes.Engine | None) -> None:
        if only == "pods" and type(obj) is Pod and self._pods is not None:
            (self._pods.update if exists else self._pods.remove)(obj)
            return
        if only == "admission" and self._queueing is not None:
            self._queueing.update(obj, exists)
            return
        if isinstance(obj, GardenObject):
            if self._shoots is not None:
                (self._shoots.update if exists else self._shoots.remove)(obj)
            return
        try:
            if self._queueing is not None and only != "pods":  # First, since the gate asks it.
                self._queueing.update(obj, exists)
        finally:  # A pod that admission fails on still takes its room.
            obj = getattr(obj, "pod", obj)  # Admission's Member, which is not imported here.
            if self._pods is not None and only != "admission" and isinstance(obj, Object):
                (self._pods.update if exists else self._pods.remove)(obj)

    def _step_pods(self, now: float) -> Decisions | None:
        pods, queueing = self._pods, self._queueing
        if pods is None or (queueing is not None and now < queueing.pods_wait_until):
            return None
        try:
            decision = pods.decide_or_ask(now) if self.mode.asks_extenders else pods.decide(now)
        except AttemptError as error:
            return PodFault(error), error.wait
        return None if decision is None else (decision,)

    def _step_evictions(self, now: float) -> Decisions | None:
        if self._pods is None or not self._pods.holds.has_preemptions or now < self.pods_wait_until:
            return None
        return (Evict(self._pods.holds.next_preemption()),)

    def _step_shoots(self, now: float) -> Decisions | None:
        decision = self.shoots.decide(now)
        return None if decision is None else (decision,)

    def _due(self, part: Part) -> float:
        if part == "pods":
            return max(self.pods.next_due(), self.pods_wait_until)
        if part == "evictions":
            return self.pods_wait_until if self.pods.holds.has_preemptions else math.inf
        if part == "shoots":
            return self.shoots.next_due()
        assert self._queueing is not None
        return self._queueing.next_due(part)
