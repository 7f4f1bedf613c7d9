"""Runs the pod engine against a cluster. One thread owns the engine, in short slices."""

import asyncio
import gc
import logging
import math
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry

from berth.kube.client import Client
from berth.kube.events import EventWriter
from berth.live.binder import Binder
from berth.live.conditions import ConditionWriter
from berth.live.feed import Feed
from berth.live.mirror import Mirror
from berth.live.reporter import MOST_QUEUED, Reporter
from berth.pods.engine import AttemptError, Bind, PodEngine

log = logging.getLogger(__name__)

_SLICE = 0.01
_DRAIN_SECONDS = 20.0


class PodController:
    def __init__(
        self, engine: PodEngine, client: Client, event_client: Client, registry: CollectorRegistry
    ) -> None:
        self._engine = engine
        self._stirred = asyncio.Event()
        stir = self._stirred.set
        self._mirror = Mirror(client, {kind: Feed(kind, engine, stir) for kind in engine.kinds})
        self._reporter = Reporter(ConditionWriter(client, engine), EventWriter(event_client), stir)
        self._binder = Binder(client, engine, self._reporter, stir)
        self._stopping = False

    @property
    def synced(self) -> bool:
        return self._mirror.synced

    def stop(self) -> None:
        """`run` ends once what was decided has been written."""
        self._stopping = True
        self._stirred.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._mirror.run())
            await self._wait_for_lists()
            await self._schedule()
            await self._drain()
            reading.cancel()

    async def _wait_for_lists(self) -> None:
        while not self.synced:
            if self._stopping:
                return
            await self._until_stirred()
        gc.freeze()  # What was listed is long-lived: no collection need walk it again.
        state = self._engine.state
        log.info("scheduling, with %d nodes and %d bound pods", len(state.nodes), len(state.placed))

    async def _schedule(self) -> None:
        while not self._stopping:
            due = self._decide_for_a_slice()
            self._reporter.pump(is_binding=bool(self._binder.unacknowledged))
            if due <= time.monotonic():
                await asyncio.sleep(0)
            else:
                await self._until_stirred(due)

    def _decide_for_a_slice(self) -> float:
        """Gives the time at which to come back if nothing happens before."""
        binder, reporter, now = self._binder, self._reporter, time.monotonic()
        end = now + _SLICE
        while binder.has_room and reporter.backlog < MOST_QUEUED:
            try:
                decision = self._engine.decide(now)
            except AttemptError as error:
                log.exception("%s", error)
                reporter.failed(error.wait, "SchedulerError")
            else:
                if decision is None:
                    return self._engine.next_due()
                if isinstance(decision, Bind):
                    binder.send(decision)
                else:
                    reporter.failed(decision)
                    if decision.errand is not None:
                        binder.run_errand(decision)
            if (now := time.monotonic()) >= end:
                return now
        return math.inf

    async def _drain(self) -> None:
        binder, deadline = self._binder, time.monotonic() + _DRAIN_SECONDS
        while left := len(binder.unacknowledged) + len(binder.unsettled) + self._reporter.backlog:
            if time.monotonic() >= deadline:
                log.warning("stopping with %d writes unfinished", left)
                for task in binder.unacknowledged | binder.unsettled:
                    task.cancel()
                return
            self._reporter.pump(is_binding=bool(self._binder.unacknowledged))
            await self._until_stirred(deadline)

    async def _until_stirred(self, deadline: float = math.inf) -> None:
        self._stirred.clear()
        if deadline == math.inf:
            await self._stirred.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._stirred.wait()
