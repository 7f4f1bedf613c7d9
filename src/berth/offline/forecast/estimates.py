"""A range for each waiting Workload's start, from several runs forward."""

import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from berth.admission.backfill.time_left import TimeLeft
from berth.api.text import plural, span
from berth.cluster.scheduler import Scheduler
from berth.offline.forecast.forward_run import ForwardRun, Present

MOST_WORK = 2500  # For each run, in the units of admission's `work`.
_RUNS = 9  # A tenth outcome lies between the least and the most of nine, four times in five.
_MOST_WAITING, _MOST_OBJECTS = 200, 2000  # Beyond these, so many runs would take too long.
# No run has a job that is cancelled, or one that comes later and goes first.
_SOONER, _LATER = 0.5, 1.25
_RESOLUTION = 0.01  # An earliest start below this share of the latest is false precision.
_WORTH_SAYING = 60  # Seconds, of an earliest start that has no latest.

_NO_BASIS = "no job in its way has a time limit, and none like them has finished"
_NEVER = "it would still wait once every job whose end can be foreseen had ended"
_DEVICES = "it or a job before it claims devices, which berth does not simulate through time"
_TOO_FAR = "too many jobs come before it"


class Estimate(NamedTuple):
    """In seconds from when it was made. With no `earliest` there is none, and `basis` says why."""

    earliest: int | None
    latest: int | None  # None if the simulation was cut short before it.
    basis: str

    @property
    def when(self) -> str:
        if self.earliest is None:
            return "unknown"
        if self.latest is None:
            return f"in {span(self.earliest)} or more"
        if not self.earliest:
            return f"within {span(self.latest)}"
        return "in " + " to ".join(dict.fromkeys(map(span, (self.earliest, self.latest))))

    def sentences(self, when: str = "") -> str:
        if self.earliest is None:
            return f"Its start cannot be estimated: {self.basis}."
        far = " Too many jobs come before it to say more." if self.latest is None else ""
        return f"It should start {when or self.when}.{far} That rests on {self.basis}."


class Forecast:
    """Copies what it needs when it is made, so the Scheduler may move on between its steps."""

    def __init__(
        self,
        scheduler: Scheduler,
        objects: Callable[[], Iterable[object]],
        now: float,
        uids: Collection[str],
    ) -> None:
        """`uids` are of Workloads in a queue. `objects` gives all but pods and jobs."""
        self._scheduler, self._present = scheduler, None
        self.estimates = dict.fromkeys(uids, Estimate(None, None, _NO_BASIS))
        if contenders := scheduler.admission.starts.contenders(uids):
            if scheduler.has("pods"):
                pods = [each for each in scheduler.pods.placed.values() if not each.is_hold]
            else:
                pods = [each.pod for each in scheduler.jobs.members.values() if each.pod.node_name]
            self._present = Present(now, list(objects()), pods, contenders)

    def at_once(self) -> dict[str, Estimate]:
        for _ in self.steps(at_once=True):
            pass
        return self.estimates

    def steps(self, at_once: bool = False) -> Iterator[None]:
        """Each is short. After the last, `estimates` has the answers."""
        if (present := self._present) is None:
            return
        ranges: dict[str, list[float]] = {uid: [] for uid in self.estimates}
        cut: set[str] = set()
        for share_of in _draws(present):
            run = ForwardRun(self._scheduler, present, share_of)
            yield from run.load(at_once)
            yield from run.play(ranges, MOST_WORK)
            for uid in list(ranges):
                if uid in run.starts:
                    ranges[uid] += run.starts[uid]
                elif run.has_met_devices:
                    del ranges[uid]
                    self.estimates[uid] = Estimate(None, None, _DEVICES)
                elif run.is_cut_short:
                    ranges[uid] += run.reached
                    cut.add(uid)
                else:
                    del ranges[uid]
                    self.estimates[uid] = Estimate(None, None, _NEVER)
            if not ranges:
                return
        basis = _basis(run.times_left.values())
        for uid, starts in ranges.items():
            earliest, latest = math.floor(min(starts) * _SOONER), math.ceil(max(starts) * _LATER)
            if uid not in cut:
                earliest = 0 if earliest < latest * _RESOLUTION else earliest
                self.estimates[uid] = Estimate(earliest, latest, basis)
            elif earliest >= _WORTH_SAYING:
                self.estimates[uid] = Estimate(earliest, None, basis)
            else:
                self.estimates[uid] = Estimate(None, None, _TOO_FAR)


def _draws(present: Present) -> list[Callable[[TimeLeft], float]]:
    """For each run, the quantile of a job's time left.

    Over the runs, each job has every ninth of its distribution once. Like jobs tend to be long or
    short together, so they share a draw, and so do all those with nothing but a limit.
    """
    running, waiting, *_ = present.contenders
    size = len(present.objects) + len(present.pods) + len(running)
    if len(waiting) > _MOST_WAITING or size > _MOST_OBJECTS:
        return [lambda _: 0.9, lambda _: 0.1]

    @cache
    def order(like: tuple[str, ...]) -> list[int]:
        return random.Random(" ".join(like)).sample(range(_RUNS), _RUNS)

    def share(run: int, left: TimeLeft) -> float:
        return (order(left.like)[run] + 0.5) / _RUNS

    return [partial(share, run) for run in range(_RUNS)]


def _basis(times_left: Collection[TimeLeft]) -> str:
    limits = sum(each.limit < math.inf for each in times_left)
    finished = len({uid for each in times_left for uid in each.like})
    parts = [plural(limits, "time limit")] if limits else []
    if finished:
        parts.append(f"the run times of {plural(finished, 'finished job')}")
    return f"{', '.join(parts)} and no further arrivals, with a margin"
