"""Runs a process's controllers. One thread owns the Scheduler, and steps it in short slices."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Event, get_ident
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from berth.api.codec.kind import Kind
from berth.api.core.groupings import PodSelection
from berth.api.dra.taint_rules import TAINT_RULES
from berth.api.kinds import NAMESPACE, NODE, POD
from berth.cluster.changes import Deleted, Engine, Served, Updated
from berth.cluster.scheduler import Decisions, Part, Scheduler
from berth.kube.client.rest import Client
from berth.kube.informer import Handler, Informer, Informers, OnServed

log = logging.getLogger(__name__)

T = TypeVar("T")

SLICE = 0.01
_COPY_PATIENCE = 1.0


class Clock:
    """Seconds since the epoch. If the system's clock steps back, this one slows until they meet."""

    def __init__(self) -> None:
        self._time, self._read_at = time.time(), time.monotonic()

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._time = max(time.time(), self._time + (self._read_at - before) / 2)
        return self._time


now = Clock().now  # For the Scheduler's thread alone.


def change_of(obj: object, exists: bool) -> Updated | Deleted:
    """Of the controllers of pods, both engines read StatefulSets, and one each of the others."""
    only: Engine | None = None
    if isinstance(obj, PodSelection) and obj.kind != "StatefulSet":
        only = "admission" if obj.kind == "Deployment" else "pods"
    return Updated(obj, only) if exists else Deleted(obj, only)


class Wakeup(asyncio.Event):
    """What a loop sleeps on. It clears this before its work, which may itself set it."""

    async def until(self, due: float) -> None:
        """Returns once it is set or `due` has come, and always lets other tasks run first."""
        if self.is_set() or (delay := due - now()) <= 0:
            await asyncio.sleep(0)
        elif due == math.inf:
            await self.wait()
        else:
            timer = asyncio.get_running_loop().call_later(delay, self.set)
            await self.wait()
            timer.cancel()


class Published(Generic[T]):
    """Gives server threads a copy of live state, which the Scheduler's thread takes for them."""

    def __init__(self, copy: Callable[[], T], first: T) -> None:
        self._copy, self._latest = copy, first
        self._loop, self._owner = asyncio.get_running_loop(), get_ident()

    def get(self) -> T:
        """If that thread is held up, this is the copy before."""
        taken = Event()

        def take() -> None:
            self._latest = self._copy()
            taken.set()

        if get_ident() == self._owner:
            take()
        else:
            with suppress(RuntimeError):  # The loop has ended.
                self._loop.call_soon_threadsafe(take)
        taken.wait(_COPY_PATIENCE)
        return self._latest


class _PublishedMetrics(Published[Sequence[Metric]], Collector):
    def collect(self) -> Iterator[Metric]:
        return iter(self.get())


class Controller:
    """One part of `berth run`. The Runner calls these methods; a controller has those it needs."""

    drain_seconds = 20.0

    def __init__(self, runner: "Runner") -> None:
        self.runner, self.scheduler = runner, runner.scheduler
        self.synced = False  # Whether it has started. Other threads read this too.
        self._required: list[Informer] = []
        self._optional: list[Informer] = []

    def subscribe(
        self,
        client: Client,
        kinds: Iterable[Kind],
        handler: Handler,
        on_served: OnServed | None = None,
    ) -> None:
        """With `on_served`, the controller starts even if the API server lacks some kinds."""
        for kind in kinds:
            informer = self.runner.informers.get(kind, client)
            # Whatever lacks nodes, pods or namespaces is no API server.
            is_optional = on_served is not None and kind not in (NAMESPACE, NODE, POD)
            # A role from before 1.37 forbids these, which must not stop pods that have no claim.
            informer.is_dispensable |= kind in TAINT_RULES
            informer.add_handler(handler, on_served if is_optional else None)
            (self._optional if is_optional else self._required).append(informer)

    def unlisted(self) -> list[Kind]:
        """What it must list before it starts."""
        awaited = *self._required, *(each for each in self._optional if each.is_served)
        return list(dict.fromkeys(each.kind for each in awaited if not each.has_synced))

    def is_listed(self) -> bool:
        return not self.unlisted()

    async def watch(self) -> None:
        """Any reading beyond the shared informers. It writes nothing."""

    def start(self) -> None:
        """Is called once, when all is listed and the process leads."""

    async def run(self) -> None:
        """Work of its own, from `start` until the process stops."""

    def parts(self, now: float) -> Sequence[Part]:
        """The parts of the Scheduler that may decide: those whose writers have room."""
        return ()

    def carry_out(self, decisions: Decisions, started: float) -> None:
        """Takes what one step decided."""

    def rest(self, parts: Sequence[Part], now: float) -> None:
        """None of these parts had work."""

    def pump(self, now: float) -> float:
        """Starts the writes whose turn has come. Gives when to be called again at the latest."""
        return math.inf

    def drain(self) -> int:
        """`pump` for a process that is stopping. Gives how many writes are unfinished."""
        return 0

    async def close(self) -> None:
        """Is called last, however the process ends."""


class Runner:
    """controller-runtime's Manager, less elections and ports. `watch` reads, and `run` decides."""

    def __init__(self, scheduler: Scheduler, registry: CollectorRegistry) -> None:
        self.scheduler, self.registry = scheduler, registry
        self.controllers: list[Controller] = []
        self._wakeup = Wakeup()
        self.wake = self._wakeup.set
        self.informers = Informers(self.wake)
        self._stopping = False

    @property
    def synced(self) -> bool:
        return all(each.synced for each in self.controllers)

    def update(self, obj: object, exists: bool) -> None:
        """The handler that feeds the Scheduler. An informer calls it once, however many ask."""
        self.scheduler.apply(change_of(obj, exists))

    def set_served(self, kind: Kind, is_served: bool) -> None:
        self.scheduler.apply(Served(kind, is_served))

    def publish(self, collect: Callable[[], Iterable[Metric]]) -> None:
        """Registers metrics that are worked out from live state at each scrape."""
        self.registry.register(_PublishedMetrics(lambda: tuple(collect()), ()))

    def stop(self) -> None:
        """`run` ends once what was decided has been written."""
        self._stopping = True
        self.wake()

    async def stand_by(self, has_won: asyncio.Future[None]) -> bool:
        """Keeps parsed copies of the cluster until then. Gives False if it is stopped first.

        The engines see them only at the win, as at any start, so nothing piles up meanwhile.
        """
        self.informers.stand_by()
        has_won.add_done_callback(lambda _: self.wake())
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self.informers.run())
            while not (has_won.done() or self._stopping):
                self._wakeup.clear()
                await self._wakeup.wait()
            watching.cancel()
        if self._stopping:
            for each in self.controllers:
                await each.close()
            return False
        self.informers.resume()
        return True

    async def watch(self) -> None:
        """Keeps the Scheduler's picture of the cluster current. It decides and writes nothing."""
        async with asyncio.TaskGroup() as tasks:
            for each in self.informers.run(), *(each.watch() for each in self.controllers):
                tasks.create_task(each)

    async def run(self) -> None:
        """Decides and writes, beside `watch`."""
        try:
            async with asyncio.TaskGroup() as tasks:
                running = []
                while not self._stopping:
                    self._wakeup.clear()
                    for each in self.controllers:
                        if not each.synced and each.is_listed():
                            each.synced = True
                            each.start()
                            running.append(tasks.create_task(each.run()))
                    await self._wakeup.until(await self._take_turns())
                for task in running:
                    task.cancel()
                await self._drain()
        finally:
            for each in self.controllers:
                await each.close()

    async def _take_turns(self) -> float:
        """Gives when to come back if nothing happens before."""
        due = math.inf
        for each in self.controllers:
            has_more = self._decide_for_a_slice(each)
            due = min(due, each.pump(now()))
            if has_more and each is not self.controllers[-1]:
                await asyncio.sleep(0)
        # Asked last, since one controller's step can make another's part due.
        parts = [part for each in self.controllers for part in each.parts(now())]
        return min(due, self.scheduler.next_due(parts))

    def _decide_for_a_slice(self, controller: Controller) -> bool:
        """Gives whether the slice ran out."""
        end = (started := now()) + SLICE
        while not self._stopping and (parts := controller.parts(started)):
            if (decisions := self.scheduler.step(started, parts)) is None:
                controller.rest(parts, started)
                break
            controller.carry_out(decisions, started)
            if (started := now()) >= end:
                return True
        return False

    async def _drain(self) -> None:
        deadlines = {each: now() + each.drain_seconds for each in self.controllers}
        while deadlines:
            self._wakeup.clear()
            for each, deadline in list(deadlines.items()):
                if (left := each.drain()) and now() < deadline:
                    continue
                del deadlines[each]
                if left:
                    log.warning("stopping with %d writes unfinished", left)
            await self._wakeup.until(min(deadlines.values(), default=0))
