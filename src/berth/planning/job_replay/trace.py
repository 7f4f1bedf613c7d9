"""A trace of jobs, whatever format it came in."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

MOST_SECONDS = 10**11
MOST_UNITS = 10**8
NO_RUN_TIME = "its run time is not positive"


class Demand(NamedTuple):
    """What a job asks for in all. Zero is none, or unknown."""

    gpus: int = 0
    cpus: int = 0
    memory: int = 0  # In bytes.
    nodes: int = 0
    pod_sets: str = ""  # As JSON, in a trace that `berth history` recorded.


class TraceJob(Struct, frozen=True, gc=False):
    """One job. Times are in whole seconds, as Kubernetes keeps them, on the trace's own clock."""

    id: str
    user: str
    queue: str  # Its pool, partition or queue. Empty if the trace has only one.
    submit: int
    duration: int
    limit: int | None
    demand: Demand
    priority: int = 0
    deadline: int | None = None  # Its activeDeadlineSeconds, which only backfill reads.
    is_service: bool = False  # Backfill expects no end of it.


Entry: TypeAlias = TraceJob | str | None  # A job, why one is dropped, or a row that is no job.


@dataclass
class JobTrace:
    """The jobs in the file's order, and what the file says of its machine."""

    name: str
    jobs: list[TraceJob]
    dropped: Counter[str]  # By reason.
    machine: dict[str, Demand] = field(default_factory=dict)  # The size of each pool.
    notes: list[str] = field(default_factory=list)  # On how that size was found.

    @classmethod
    def of(cls, name: str, entries: Iterable[Entry]) -> "JobTrace":
        """A job that outran its limit was about to be stopped, and is cut to it."""
        trace = cls(name, [], Counter())
        for each in entries:
            if isinstance(each, str):
                trace.dropped[each] += 1
            elif each is not None:
                is_over = each.limit is not None and each.duration > each.limit
                trace.jobs.append(replace(each, duration=each.limit) if is_over else each)
        return trace

    @property
    def counts_gpus(self) -> bool:
        """Whether sizes and utilisation are in GPUs, and not in processors."""
        return any(job.demand.gpus for job in self.jobs)
