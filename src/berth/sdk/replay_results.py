"""The answers of a replay of jobs. Times are in seconds, on the trace's own clock."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.sdk.results import Result, StartEstimate


class ReplayFigures(Result, frozen=True):
    """How some jobs fared. A figure that has no job behind it is None."""

    jobs: int
    unfinished: int  # They count in no wait.
    mean_wait: float | None
    median_wait: int | None
    p99_wait: int | None
    slowdown: float | None
    large_jobs: int
    large_p99_wait: int | None
    large_max_wait: int | None
    utilisation: float | None  # From the first arrival to the last.
    evictions: int


class ReplayedJob(Result, frozen=True, gc=False):
    """One job. If it never ended it has no start either."""

    job: str
    queue: str
    size: int
    submit: int
    start: int | None
    end: int | None
    evicted_runs: tuple[tuple[int, int], ...]  # The start and end of each earlier run.
    estimate: StartEstimate | None = None  # Made at its arrival, if it was sampled and waited.


class EstimateFigures(Result, frozen=True):
    """How good the estimates of some waiting jobs' starts were."""

    jobs: int
    within: int
    sooner: int
    later: int
    without_range: int
    median_width: int | None
    p90_width: int | None
    median_wait: int | None


class PolicyReplay(ReplayFigures, frozen=True):
    """What one policy made of a trace."""

    unfinished_reasons: Mapping[str, int]
    queues: Mapping[str, ReplayFigures]
    schedule: tuple[ReplayedJob, ...] = ()  # In the trace's order.
    start_estimates: EstimateFigures | None = None  # Only if they were asked for.

    def __repr__(self) -> str:
        return f"<berth.PolicyReplay of {self.jobs:,} jobs, mean_wait={self.mean_wait}>"


class JobReplay(Result, frozen=True):
    """A trace's replays on one set-up."""

    jobs: int
    dropped: Mapping[str, int]  # By reason.
    unit: str  # Of sizes and of `capacity`: GPU or processor.
    capacity: float
    jitter: int
    seed: int
    policies: Mapping[str, PolicyReplay]
    warnings: tuple[str, ...]
    kubernetes_version: str

    def to_dict(self) -> dict[str, Any]:
        """What `-o json` prints, which has no schedule."""
        brief = {name: replace(each, schedule=()) for name, each in self.policies.items()}
        return Result.to_dict(replace(self, policies=brief))
