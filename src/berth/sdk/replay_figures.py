"""Waits, slowdown and utilisation, from what became of each job."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from berth.sdk.replay_results import EstimateFigures, ReplayedJob, ReplayFigures

LARGE = 32  # GPUs or processors.
_SHORTEST = 10  # Seconds. A shorter job counts as this long, or it would swamp the slowdown.


def stretches(job: ReplayedJob) -> Iterator[tuple[int, int]]:
    """The start and end of each time that it ran."""
    yield from job.evicted_runs
    if job.start is not None and job.end is not None:
        yield job.start, job.end


def window_of(jobs: Sequence[ReplayedJob]) -> tuple[int, int]:
    """While jobs arrive, or if they all come at once, until they have ended."""
    first, last = min(job.submit for job in jobs), max(job.submit for job in jobs)
    return first, last if last > first else max(job.end or first for job in jobs)


def figures_of(
    jobs: Sequence[ReplayedJob], capacity: float, window: tuple[int, int]
) -> ReplayFigures:
    ended = [
        (job.size, job.start - job.submit, job.end - job.start)
        for job in jobs
        if job.start is not None and job.end is not None
    ]
    waits = sorted(wait for _, wait, _ in ended)
    large = sorted(wait for size, wait, _ in ended if size >= LARGE)
    slowdowns = [max(1, (wait + run) / max(run, _SHORTEST)) for _, wait, run in ended]
    first, last = window
    used = sum(
        job.size * max(0, min(end, last) - start) for job in jobs for start, end in stretches(job)
    )
    return ReplayFigures(
        jobs=len(jobs),
        unfinished=len(jobs) - len(ended),
        mean_wait=fmean(waits) if waits else None,
        median_wait=percentile(waits, 50),
        p99_wait=percentile(waits, 99),
        slowdown=fmean(slowdowns) if slowdowns else None,
        large_jobs=len(large),
        large_p99_wait=percentile(large, 99),
        large_max_wait=percentile(large, 100),
        utilisation=used / capacity / (last - first) if capacity and last > first else None,
        evictions=sum(len(job.evicted_runs) for job in jobs),
    )


def estimate_figures(jobs: Sequence[ReplayedJob]) -> EstimateFigures:
    """A job counts by its first start, and as later if it never had one."""
    waits, widths, count, sooner, later = [], [], 0, 0, 0
    for job in jobs:
        if job.estimate is None:
            continue
        count += 1
        earliest, latest = job.estimate.earliest, job.estimate.latest
        wait = next((start - job.submit for start, _ in stretches(job)), None)
        if wait is not None:
            waits.append(wait)
        if earliest is not None and latest is not None:
            widths.append(latest - earliest)
            sooner += wait is not None and wait < earliest
            later += wait is None or wait > latest
    widths.sort()
    return EstimateFigures(
        jobs=count,
        within=len(widths) - sooner - later,
        sooner=sooner,
        later=later,
        without_range=count - len(widths),
        median_width=percentile(widths, 50),
        p90_width=percentile(widths, 90),
        median_wait=percentile(sorted(waits), 50),
    )


def percentile(ordered: Sequence[int], percent: int) -> int | None:
    """By nearest rank."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None
