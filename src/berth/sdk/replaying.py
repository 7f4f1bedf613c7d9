"""Replays a trace on one set-up under each policy, and sums up what happened."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from berth.api.errors import InputError, Problem
from berth.api.kueue.workload import PodSet
from berth.planning.job_replay.job_csv import read_pools
from berth.planning.job_replay.policies import NAMES, default_policies
from berth.planning.job_replay.reading import no_job_left, read_jobs
from berth.planning.job_replay.run import JobRun, TracePlayer, jittered
from berth.planning.job_replay.setups import Setup, set_up
from berth.planning.job_replay.trace import Demand, JobTrace
from berth.sdk.loaded import Loaded
from berth.sdk.replay_figures import estimate_figures, figures_of, window_of
from berth.sdk.replay_results import JobReplay, PolicyReplay, ReplayedJob
from berth.sdk.results import FrozenDict, StartEstimate

MOST_JITTER = 10**9


def replay_files(
    jobs: str,
    pools: str | None,
    given: Loaded,
    policies: Sequence[str],
    jitter: int,
    seed: int,
    estimated: int,
) -> JobReplay:
    for each in policies:
        if each not in NAMES:
            hint = f"choose from {', '.join(NAMES)}"
            raise InputError(Problem("policy", f'"{each}" is not a policy', hint))
    trace = read_jobs(jobs)
    setup = set_up(trace, read_pools(pools) if pools else (), given.inputs, given.now)
    policies = policies or default_policies(given.inputs)
    return replay_jobs(trace, setup, policies, jitter, seed, estimated)


def replay_jobs(
    trace: JobTrace,
    setup: Setup,
    policies: Iterable[str],
    jitter: int,
    seed: int,
    estimated: int = 0,
) -> JobReplay:
    """Every policy meets the same jobs at the same times.

    `estimated` percent of them are drawn, and the start of each that has to wait is estimated.
    """
    policies, counts_gpus = list(dict.fromkeys(policies)), trace.counts_gpus
    runs, dropped = _runnable(trace, setup, policies[0], jittered(trace.jobs, jitter, seed))
    if not runs:
        raise no_job_left(trace.name, dropped)
    results, notes = {}, list(setup.notes)
    for policy in policies:
        fresh = [JobRun(run.job, run.route, run.pod_sets, run.submit) for run in runs]
        draw = random.Random(f"sample {seed}")
        for run in fresh:
            run.is_sampled = draw.randrange(100) < estimated
        (player := TracePlayer(setup, policy, seed)).play(fresh)
        results[policy] = _summary(fresh, setup, counts_gpus, estimated > 0)
        notes += list(player.queue_store.faults)[:3]
    return JobReplay(
        jobs=len(runs),
        dropped=FrozenDict(dropped.most_common()),
        unit="GPU" if counts_gpus else "processor",
        capacity=setup.capacity(counts_gpus),
        jitter=jitter,
        seed=seed,
        policies=FrozenDict(results),
        warnings=tuple(notes),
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


def _summary(runs: list[JobRun], setup: Setup, counts_gpus: bool, estimates: bool) -> PolicyReplay:
    schedule, by_queue = _schedule(runs, counts_gpus), dict[str, list[JobRun]]()
    for run in runs:
        by_queue.setdefault(run.route.title, []).append(run)
    window, queues = window_of(schedule), {}
    for title, own in sorted(by_queue.items()):
        has_gpus = any(run.job.demand.gpus for run in own)
        capacity = setup.capacity(has_gpus, own[0].route)
        queues[title] = figures_of(_schedule(own, has_gpus), capacity, window)
    reasons = Counter(run.why_unfinished for run in runs if run.why_unfinished)
    return PolicyReplay(
        **asdict(figures_of(schedule, setup.capacity(counts_gpus), window)),
        unfinished_reasons=FrozenDict(reasons.most_common()),
        queues=FrozenDict(queues),
        schedule=tuple(schedule),
        start_estimates=estimate_figures(schedule) if estimates else None,
    )


def _schedule(runs: list[JobRun], counts_gpus: bool) -> list[ReplayedJob]:
    return [
        ReplayedJob(
            run.job.id,
            run.route.title,
            run.job.demand.gpus if counts_gpus else run.job.demand.cpus,
            run.submit,
            run.start,
            run.end,
            run.evicted_runs,
            StartEstimate(*run.estimate) if run.estimate else None,
        )
        for run in runs
    ]
