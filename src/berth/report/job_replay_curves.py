"""What a replay's page draws: use and backlog over time, and waits by job size."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from berth.sdk.replay_figures import percentile, stretches
from berth.sdk.replay_results import ReplayedJob

STEPS = 120


class SizeClass(NamedTuple):
    """The waits of the jobs from one power of two up to the next."""

    jobs: int
    mean: float
    p99: int


def in_use(jobs: Sequence[ReplayedJob], window: tuple[int, int]) -> list[float]:
    """The mean GPUs or processors in each step."""
    return _means([(*each, job.size) for job in jobs for each in stretches(job)], window)


def backlog(jobs: Sequence[ReplayedJob], window: tuple[int, int]) -> list[float]:
    """The mean number of jobs that wait in each step."""
    return _means([(*each, 1) for job in jobs for each in _waits(job, window[1])], window)


def _waits(job: ReplayedJob, last: int) -> Iterator[tuple[int, int]]:
    since = job.submit
    for start, end in stretches(job):
        yield since, start
        since = end
    if job.end is None:
        yield since, max(since, last)


def _means(spans: list[tuple[int, int, int]], window: tuple[int, int]) -> list[float]:
    """Each span has a start, an end and a height."""
    if not spans:
        return [0.0] * STEPS
    starts, ends, heights = np.array(spans, dtype=float).T
    times, changes = np.concatenate((starts, ends)), np.concatenate((heights, -heights))
    order = times.argsort()
    times, levels = times[order], changes[order].cumsum()
    areas = np.concatenate(([0], (levels[:-1] * np.diff(times)).cumsum()))
    edges = np.linspace(*window, STEPS + 1)
    means: list[float] = (np.diff(np.interp(edges, times, areas)) / np.diff(edges)).tolist()
    return means


def by_size(jobs: Sequence[ReplayedJob]) -> dict[int, SizeClass]:
    """By the least size in each class."""
    waits: dict[int, list[int]] = {}
    for job in jobs:
        if job.start is not None:
            least = 1 << job.size.bit_length() >> 1
            waits.setdefault(least, []).append(job.start - job.submit)
    return {
        least: SizeClass(len(each), fmean(each), percentile(sorted(each), 99) or 0)
        for least, each in waits.items()
    }
