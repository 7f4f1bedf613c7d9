"""Queueing policies on traces of jobs, as means of several runs with a minute's jitter."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import berth

_SEEDS, _FEWER_SEEDS, _JITTER, _HOUR = range(10), range(3), 60, 3600
_POLICIES = "fifo", "best-effort", "easy", "berth"
_RUN, _LIMIT, _USER = 3, 8, 11  # Fields of SWF, from 0.


class _Trace(NamedTuple):
    jobs: str
    pools: str | None
    # The mean wait in seconds and the slowdown that an independent model of each policy gives.
    reference: dict[str, tuple[int, float]]
    change: Callable[[list[str]], None] | None = None  # To each line of an SWF file.


def _without_limit(fields: list[str]) -> None:
    """It runs as long as before."""
    fields[_RUN], fields[_LIMIT] = min(fields[_RUN], fields[_LIMIT], key=int), "-1"


def _without_user(fields: list[str]) -> None:
    fields[_USER] = "-1"


_TRACES = {
    "KTH": _Trace(
        "kth-sp2.swf",
        None,
        {"fifo": (352_077, 6783.6), "best-effort": (5694, 72.0), "easy": (6771, 90.6)},
    ),
    "Venus": _Trace(
        "helios-venus-sep-2020.csv",
        "helios-venus-pools.csv",
        {"fifo": (56_495, 732.2), "best-effort": (4067, 37.9), "easy": (8298, 81.0)},
    ),
    "KTH, no limits": _Trace("kth-sp2.swf", None, {}, _without_limit),
    "KTH, one user": _Trace("kth-sp2.swf", None, {}, _without_user),
}
# A figure of the policy `berth`, the policy that it is divided by, and the two targets.
_TARGETS = (
    ("mean wait", "wait", "best-effort", 1.0, 0.9),
    ("slowdown", "slowdown", "easy", 0.65, 0.55),
    ("large jobs' p99 wait", "large_p99", "easy", 1.35, 1.35),
)


class Run(NamedTuple):
    wait: float
    slowdown: float
    large_p99: float
    large_max: float
    cpu_seconds: float


Runs = dict[tuple[str, str], list[Run]]  # By trace and policy.
Table = tuple[tuple[str, ...], Iterator[tuple[str, ...]]]


def _changed(text: str, change: Callable[[list[str]], None]) -> str:
    lines = [line.split() for line in text.splitlines()]
    for fields in lines:
        if fields and not fields[0].startswith(";"):
            change(fields)
    return "\n".join(map(" ".join, lines))


def run_once(folder: Path, name: str, policy: str, seed: int) -> Run:
    trace = _TRACES.get(name) or _Trace(name, None, {})
    jobs, pools = folder / trace.jobs, folder / trace.pools if trace.pools else None
    with tempfile.TemporaryDirectory() as scratch:
        if trace.change:
            text, jobs = _changed(jobs.read_text(), trace.change), Path(scratch, trace.jobs)
            jobs.write_text(text)
        started = time.process_time()
        result = berth.replay(jobs, pools=pools, policy=policy, jitter=_JITTER, seed=seed)
    seconds, found = time.process_time() - started, result.policies[policy]
    assert not found.unfinished, found.unfinished_reasons
    return Run(found.mean_wait, found.slowdown, found.large_p99_wait, found.large_max_wait, seconds)


def tables(folder: Path) -> list[Table]:
    with ProcessPoolExecutor() as pool:
        runs = {
            (name, policy): list(pool.map(partial(run_once, folder, name, policy), _SEEDS))
            for name, trace in _TRACES.items()
            for policy in _POLICIES
            if not (trace.change and policy == "fifo")
        }
        further = {
            (name, policy): list(pool.map(partial(run_once, folder, name, policy), _FEWER_SEEDS))
            for name in _further_logs(folder)
            for policy in _POLICIES[1:]
        }
    titles = "trace", "policy", "mean wait s", "spread", "slowdown", "large p99 h", "large max h"
    ratios = (f"{title}, over {other}'s" for title, _, other, _, _ in _TARGETS)
    return [
        ((*titles, "model's wait and slowdown", "CPU s"), _figures(runs)),
        (("`berth` on", *ratios), _ratios(runs | further)),
    ]


def _further_logs(folder: Path) -> list[str]:
    known = {each.jobs for each in _TRACES.values()}
    return sorted({each.name for each in folder.glob("*.swf")} - known)


def _mean(runs: list[Run]) -> Run:
    return Run(*map(fmean, zip(*runs, strict=True)))


def _figures(runs: Runs) -> Iterator[tuple[str, ...]]:
    for (name, policy), own in runs.items():
        mean, reference = _mean(own), _TRACES[name].reference.get(policy)
        yield (
            name,
            policy,
            f"{mean.wait:,.0f}",
            f"{stdev(each.wait for each in own) / mean.wait:.0%}",
            f"{mean.slowdown:,.1f}",
            f"{mean.large_p99 / _HOUR:.1f}",
            f"{mean.large_max / _HOUR:.1f}",
            "{:,} and {:,.1f}".format(*reference) if reference else "",
            f"{mean.cpu_seconds:.0f}",
        )


def _ratios(runs: Runs) -> Iterator[tuple[str, ...]]:
    yield "The target, and the aim", *(f"{must:g}, {aim:g}" for *_, must, aim in _TARGETS)
    for name in dict.fromkeys(name for name, _ in runs):
        own, cells = _mean(runs[name, "berth"]), []
        for _, figure, other, must, _ in _TARGETS:
            theirs = getattr(_mean(runs[name, other]), figure)
            ratio = getattr(own, figure) / theirs if theirs else math.nan
            cells.append(f"{ratio:.2f}" + " **missed**" * (ratio > must))
        yield name, *cells
