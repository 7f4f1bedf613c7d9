"""Waits, slowdown and utilisation, from what became of each job."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from berth.planning.job_replay.run import JobRun

LARGE = 32  # GPUs or processors.
_SHORTEST = 10  # Seconds. A shorter job counts as this long, or it would swamp the slowdown.


@dataclass(frozen=True)
class ReplayFigures:
    """How some jobs fared. Times are in seconds. A figure that has no jobs behind it is None."""

    jobs: int
    unfinished: int  # They count in no wait.
    mean_wait: float | None
    median_wait: float | None
    p99_wait: float | None
    slowdown: float | None
    large_jobs: int
    large_p99_wait: float | None
    large_max_wait: float | None
    utilisation: float | None  # From the first arrival to the last.
    evictions: int


def size_of(run: JobRun, counts_gpus: bool) -> int:
    return run.job.demand.gpus if counts_gpus else run.job.demand.cpus


def stretches(run: JobRun) -> Iterator[tuple[float, float]]:
    """The start and end of each time that it ran."""
    yield from run.evicted_runs
    if run.start is not None and run.end is not None:
        yield run.start, run.end


def window_of(runs: Sequence[JobRun]) -> tuple[float, float]:
    """While jobs arrive, or if they all come at once, until they have ended."""
    first, last = min(run.submit for run in runs), max(run.submit for run in runs)
    return first, last if last > first else max(run.end or first for run in runs)


def figures_of(
    runs: Sequence[JobRun], counts_gpus: bool, capacity: float, window: tuple[float, float]
) -> ReplayFigures:
    ended = [(run, run.start - run.submit) for run in runs if run.start is not None]
    waits = sorted(wait for _, wait in ended)
    large = sorted(wait for run, wait in ended if size_of(run, counts_gpus) >= LARGE)
    slowdowns = [
        max(1, (wait + run.job.duration) / max(run.job.duration, _SHORTEST)) for run, wait in ended
    ]
    first, last = window
    used = sum(
        size_of(run, counts_gpus) * max(0, min(end, last) - start)
        for run in runs
        for start, end in stretches(run)
    )
    return ReplayFigures(
        jobs=len(runs),
        unfinished=len(runs) - len(ended),
        mean_wait=fmean(waits) if waits else None,
        median_wait=percentile(waits, 50),
        p99_wait=percentile(waits, 99),
        slowdown=fmean(slowdowns) if slowdowns else None,
        large_jobs=len(large),
        large_p99_wait=percentile(large, 99),
        large_max_wait=percentile(large, 100),
        utilisation=used / capacity / (last - first) if capacity and last > first else None,
        evictions=sum(len(run.evicted_runs) for run in runs),
    )


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """By nearest rank."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None
