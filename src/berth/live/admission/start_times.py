"""Estimates when waiting Workloads will start, in the background, for their conditions."""

import asyncio
import logging
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from berth.admission.backfill.starts import StartNotice
from berth.admission.workload.devices import DEVICE_KINDS
from berth.api import kinds
from berth.api.kueue.kinds import KINDS, WORKLOAD
from berth.cluster.changes import Updated
from berth.live.runner import Runner, now
from berth.offline.forecast.estimates import Estimate, Forecast

log = logging.getLogger(__name__)

EVERY = 60.0
_RESTS = 50  # Times as long as the last round worked, so that rounds take a small share of a core.
_SLICE, _PAUSE = 0.002, 0.008
_YOUNGEST = 30.0  # A Workload that waits no longer than this is not worth a write.
_MOST_WRITES = 50  # In a round.
_MINUTES, _HOUR = 300, 3600
_LAST_DATE = 2**37


class _Told(NamedTuple):
    """The range in a Workload's condition. An end that is unknown is infinite."""

    earliest: float
    latest: float
    why_not: str = ""

    def is_near(self, other: "_Told", now: float) -> bool:
        return self.why_not == other.why_not and all(
            old == new or abs(max(old, now) - new) <= max(_MINUTES, (min(old, new) - now) / 4)
            for old, new in ((self.earliest, other.earliest), (self.latest, other.latest))
        )


class Notices:
    """Chooses the estimates that are worth a write: the new, and those that have moved far."""

    def __init__(self) -> None:
        self._told: dict[str, _Told] = {}

    def of(self, estimates: Mapping[str, Estimate], now: float) -> list[StartNotice]:
        """Those that have had none come first, and then those that had theirs longest ago."""
        told = self._told = {uid: each for uid, each in self._told.items() if uid in estimates}
        found: list[StartNotice] = []
        for uid in (*(uid for uid in estimates if uid not in told), *told):
            earliest, latest, basis = estimates[uid]
            first, last = (math.inf if each is None else now + each for each in (earliest, latest))
            new = _Told(first, last, basis if earliest is None else "")
            if uid in told and told[uid].is_near(new, now):
                continue
            told.pop(uid, None)
            told[uid], words = new, ""
            if earliest is not None:
                words = f"no sooner than {_date(now, earliest, 0)}"
                if latest is not None:
                    words = f"between {_date(now, earliest, 0)} and {_date(now, latest, 1)}"
            found.append(StartNotice(uid, earliest is not None, estimates[uid].sentences(words)))
            if len(found) == _MOST_WRITES:
                break
        return found


def _date(now: float, seconds: int, steps_up: int) -> str:
    """Rounded outwards, and to the hour if it is far off."""
    step = _HOUR if seconds > 6 * _HOUR else _MINUTES
    rounded = min(((now + seconds) // step + steps_up) * step, _LAST_DATE)
    return f"{datetime.fromtimestamp(rounded, UTC):%Y-%m-%d %H:%M} UTC"


class StartTimes:
    """A round works on a copy, so the Scheduler goes on deciding between its slices."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._scheduler, self._notices = runner, runner.scheduler, Notices()

    async def run(self) -> None:
        worked = 0.0
        while True:
            await asyncio.sleep(max(EVERY, worked * _RESTS))
            try:
                worked = await self._round()
            except Exception:  # An estimate must not stop admission.
                log.exception("berth failed to estimate start times")

    async def _round(self) -> float:
        """Gives how many seconds it worked."""
        scheduler, began = self._scheduler, now()
        uids = scheduler.admission.starts.waiting(since=began - _YOUNGEST)
        forecast = Forecast(scheduler, self._objects, began, uids)
        worked, resumed = 0.0, began
        for _ in forecast.steps():
            if (seconds := now() - resumed) >= _SLICE:
                await asyncio.sleep(_PAUSE)
                worked, resumed = worked + seconds, now()
        for notice in self._notices.of(forecast.estimates, began):
            scheduler.apply(Updated(notice, "admission"))
        self._runner.wake()
        return worked

    def _objects(self) -> Iterator[object]:
        of_pods = self._scheduler.pods.kinds if self._scheduler.has("pods") else ()
        own = *KINDS.values(), kinds.NAMESPACE, kinds.NODE, *kinds.POLICIES, *DEVICE_KINDS
        for kind in dict.fromkeys((*of_pods, *own)):
            if kind not in (kinds.POD, WORKLOAD):
                yield from self._runner.informers[kind].objects()
        yield from self._scheduler.admission.explainer.assumed_policies()
