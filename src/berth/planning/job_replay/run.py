"""Submits a trace's jobs to the Simulator as Workloads."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from berth.admission.backfill.run_times import RunRecord
from berth.admission.workload.info import JobTerms
from berth.admission.workload.status_update import moment
from berth.api import names
from berth.api.core.groupings import Namespace
from berth.api.core.node import Node
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.workload import PodSet, Workload, WorkloadSpec
from berth.cluster.changes import FirstObjects, FirstPods, Listed
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.config.kueue import load_admission_config
from berth.offline.forecast.estimates import Estimate, Forecast
from berth.offline.job_player import THROUGH_TIME, JobPlayer
from berth.planning.job_replay.policies import under
from berth.planning.job_replay.setups import Route, Setup
from berth.planning.job_replay.trace import TraceJob

_ORIGIN = 1_000_000_000  # The engines' time at the trace's second 0.
_LONGEST_LIMIT = 2**31 - 1
_LONGEST_PAUSE = 86_400  # With nothing running, a job that has not started by then never will.


@dataclass(slots=True, eq=False)
class JobRun:
    """What becomes of one job. Times are on the trace's clock."""

    job: TraceJob
    route: Route
    pod_sets: tuple[PodSet, ...]
    submit: int
    start: int | None = None  # Of the run that was not evicted.
    end: int | None = None
    evicted_runs: tuple[tuple[int, int], ...] = ()  # The start and end of each.
    why_unfinished: str = ""
    is_sampled: bool = False  # Its start is to be estimated, if it has to wait.
    estimate: Estimate | None = None  # Made at its arrival.


def jittered(jobs: Sequence[TraceJob], most: int, seed: int) -> list[int]:
    """Each job's submit time, delayed by a uniform 0 to `most` seconds."""
    draw = random.Random(seed)
    return [job.submit + draw.randint(0, most) for job in jobs]


class TracePlayer(JobPlayer):
    """Each job arrives at its time, and runs for its duration."""

    def __init__(self, setup: Setup, policy: str, seed: int) -> None:
        inputs = setup.inputs
        profiles = inputs.config or configure(None, None, inputs.features)
        config = inputs.queues.config or load_admission_config()
        scheduler = Scheduler(
            profiles if setup.nodes else None,
            config,
            mode=THROUGH_TIME,
            seed=seed,
            any_scheduler_name=True,
        )
        super().__init__(scheduler, _ORIGIN)
        self._runs: dict[str, JobRun] = {}  # Those that have come and not ended, by uid.
        if setup.nodes:
            scheduler.apply(FirstObjects(inputs.objects.values()))
            scheduler.apply(FirstPods(setup.background, self.now))
        for obj in inputs.objects.values():
            if isinstance(obj, Namespace | Node):
                self.update(obj, "admission")
        queues = [under(policy, each) for each in inputs.queues.objects.values()]
        self._objects = *inputs.objects.values(), *inputs.policies.values(), *queues
        self._sampled: list[str] = []  # Those that have come at this instant.
        for known in (*inputs.policies.values(), *setup.background, *queues):
            self.update(known, "admission")
        scheduler.apply(Listed(self.now))

    def refusal(self, run: JobRun) -> str:
        """Why the job would not be admitted even if it were alone. Ask before any other comes."""
        self.update(workload := self._workload(run, "trial"), "admission")
        self.run(("evictions", "admission"))
        view = self.scheduler.admission.view.workload("trial")
        assert view is not None
        why = "" if view.reserved_in else self.scheduler.admission.explainer.reason("trial").message
        self.delete(workload, "admission")
        return why

    def play(self, runs: Sequence[JobRun]) -> None:
        """Notes on each run what came of it."""
        arrivals = sorted(runs, key=lambda run: run.submit)
        self._expect(enumerate(arrivals))
        self.wait(arrivals[-1].submit + _ORIGIN - self.now)
        longest, left = max(run.job.duration for run in runs), len(runs) + 1
        while 0 < len(self._runs) < left:
            left = len(self._runs)
            self.wait(longest + _LONGEST_PAUSE)
        explainer = self.scheduler.admission.explainer
        reasons = explainer.reasons()
        for uid, run in self._runs.items():
            why = (reasons.get(uid) or explainer.reason(uid)).message
            run.start, run.why_unfinished = None, why or "some of its pods found no node"

    def advance(self, end: float) -> bool:
        if self._sampled:
            self._estimate()
        return super().advance(end)

    def _estimate(self) -> None:
        views = filter(None, map(self.scheduler.admission.view.workload, self._sampled))
        uids = [each.uid for each in views if each.waits_in]
        forecast = Forecast(self.scheduler, lambda: self._objects, self.now, uids)
        for uid, estimate in forecast.at_once().items():
            self._runs[uid].estimate = estimate
        self._sampled.clear()

    @property
    def _second(self) -> int:
        """On the trace's clock."""
        return int(self.now) - _ORIGIN

    def _expect(self, arrivals: Iterator[tuple[int, JobRun]]) -> None:
        if (coming := next(arrivals, None)) is not None:
            delay = coming[1].submit + _ORIGIN - self.now
            self.later(delay, partial(self._arrive, *coming, arrivals))

    def _arrive(self, rank: int, run: JobRun, rest: Iterator[tuple[int, JobRun]]) -> None:
        uid = f"job-{rank:09d}"  # Workloads of one second are in the order of their uids.
        self._runs[uid] = run
        if run.job.deadline or run.job.is_service:
            terms = JobTerms("", run.job.deadline or math.inf, run.job.is_service)
            self.update(RunRecord({uid: terms}, {}), "admission")
        self.update(self._workload(run, uid), "admission")
        if run.is_sampled:
            self._sampled.append(uid)
        self._expect(rest)

    def _workload(self, run: JobRun, uid: str) -> Workload:
        job, route = run.job, run.route
        meta = FullMetadata(
            name=uid,
            namespace=route.namespace,
            uid=uid,
            labels={names.USER: job.user} if job.user else {},
            creation_timestamp=moment(self.now),
        )
        limit = job.limit and min(job.limit, _LONGEST_LIMIT)
        spec = WorkloadSpec(
            route.local_queue, run.pod_sets, job.priority, maximum_execution_time_seconds=limit
        )
        return Workload(meta, spec=spec)

    def on_start(self, workload: Workload) -> float:
        run = self._runs[workload.metadata.uid]
        run.start = self._second
        return run.start + run.job.duration + _ORIGIN - self.now

    def on_eviction(self, uid: str) -> None:
        run = self._runs[uid]
        began = self._second if run.start is None else run.start
        run.evicted_runs += ((began, self._second),)
        run.start = None

    def on_end(self, uid: str) -> None:
        self._runs.pop(uid).end = self._second
