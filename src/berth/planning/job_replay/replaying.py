"""Replays a trace on one set-up under each policy, and sums up what happened."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from berth.api.kueue.workload import PodSet
from berth.planning.job_replay.figures import (
    ReplayFigures,
    figures_of,
    size_of,
    window_of,
)
from berth.planning.job_replay.reading import no_job_left
from berth.planning.job_replay.run import JobRun, TracePlayer, jittered
from berth.planning.job_replay.setups import Setup
from berth.planning.job_replay.trace import Demand, JobTrace

MOST_JITTER = 10**9


class ReplayedJob(NamedTuple):
    """One job's times, in seconds on the trace's clock. One that never ended has no start."""

    job: str
    queue: str
    size: int
    submit: int
    start: int | None
    end: int | None
    evicted_runs: tuple[tuple[int, int], ...]  # The start and end of each earlier run.


@dataclass(frozen=True)
class PolicyReplay:
    """What one policy made of a trace."""

    overall: ReplayFigures
    queues: dict[str, ReplayFigures]
    unfinished: dict[str, int]  # How many jobs never ended, by reason.
    schedule: list[ReplayedJob] = field(repr=False)  # In the trace's order.


@dataclass(frozen=True)
class JobReplay:
    """A trace's replays on one set-up."""

    jobs: int
    dropped: dict[str, int]  # By reason.
    unit: str  # Of sizes and utilisation: "GPU" or "processor".
    capacity: float
    jitter: int
    seed: int
    policies: dict[str, PolicyReplay]
    notes: list[str]
    kubernetes_version: str

    def as_data(self) -> dict[str, Any]:
        """As `berth replay --jobs -o json` prints it."""
        policies = {
            name: {
                **_camel(each.overall),
                "unfinishedReasons": each.unfinished,
                "queues": {title: _camel(own) for title, own in each.queues.items()},
            }
            for name, each in self.policies.items()
        }
        return _camel(self) | {"policies": policies}


def _camel(result: ReplayFigures | JobReplay) -> dict[str, Any]:
    return {
        re.sub("_(.)", lambda e: e[1].upper(), key): value for key, value in vars(result).items()
    }


def replay_jobs(
    trace: JobTrace, setup: Setup, policies: Iterable[str], jitter: int, seed: int
) -> JobReplay:
    """Every policy meets the same jobs at the same times."""
    policies, counts_gpus = list(dict.fromkeys(policies)), trace.counts_gpus
    runs, dropped = _runnable(trace, setup, policies[0], jittered(trace.jobs, jitter, seed))
    if not runs:
        raise no_job_left(trace.name, dropped)
    results, notes = {}, list(setup.notes)
    for policy in policies:
        fresh = [JobRun(run.job, run.route, run.pod_sets, run.submit) for run in runs]
        (player := TracePlayer(setup, policy, seed)).play(fresh)
        results[policy] = _summary(fresh, setup, counts_gpus)
        notes += list(player.queue_store.faults)[:3]
    return JobReplay(
        jobs=len(runs),
        dropped=dict(dropped.most_common()),
        unit="GPU" if counts_gpus else "processor",
        capacity=setup.capacity(counts_gpus),
        jitter=jitter,
        seed=seed,
        policies=results,
        notes=notes,
        kubernetes_version=setup.inputs.features.version,
    )


def _runnable(
    trace: JobTrace, setup: Setup, policy: str, submits: Sequence[int]
) -> tuple[list[JobRun], Counter[str]]:
    """A job that the idle cluster refuses is dropped, or it would block a strict queue for good."""
    idle, runs, dropped = TracePlayer(setup, policy, 0), [], trace.dropped.copy()
    judged: dict[tuple[str, Demand, int], tuple[PodSet, ...] | str] = {}
    for job, submit in zip(trace.jobs, submits, strict=True):
        if (route := setup.routes.get(job.queue)) is None:
            dropped[f'there is no pool or queue "{job.queue}"'] += 1
            continue
        if (key := (job.queue, job.demand, job.priority)) not in judged:
            if pod_sets := setup.pod_sets(route, job.demand):
                why = idle.refusal(JobRun(job, route, pod_sets, submit))
                judged[key] = f"{route.title} could never admit it: {why}" if why else pod_sets
            else:
                judged[key] = f"it asks for nothing that {route.title} has quota for"
        if isinstance(found := judged[key], str):
            dropped[found] += 1
        else:
            runs.append(JobRun(job, route, found, submit))
    return runs, dropped


def _summary(runs: list[JobRun], setup: Setup, counts_gpus: bool) -> PolicyReplay:
    window, by_queue = window_of(runs), dict[str, list[JobRun]]()
    for run in runs:
        by_queue.setdefault(run.route.title, []).append(run)
    queues = {
        title: figures_of(own, counts_gpus, setup.capacity(counts_gpus, own[0].route), window)
        for title, own in sorted(by_queue.items())
    }
    reasons = Counter(run.why_unfinished for run in runs if run.why_unfinished)
    schedule = [
        ReplayedJob(
            run.job.id,
            run.route.title,
            size_of(run, counts_gpus),
            run.submit,
            run.start,
            run.end,
            run.evicted_runs,
        )
        for run in runs
    ]
    overall = figures_of(runs, counts_gpus, setup.capacity(counts_gpus), window)
    return PolicyReplay(overall, queues, dict(reasons.most_common()), schedule)
