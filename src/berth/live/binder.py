"""Sends bindings, many at a time, and finds out what became of each."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.api.decoding import decode
from berth.api.errors import FieldError
from berth.api.pod import Pod
from berth.api.wire import Named, Wire
from berth.kube.client import Client, NoReply, Refused, retry_delay
from berth.kube.nesting import shallow
from berth.live import devices, volumes
from berth.live.conditions import pod_path
from berth.live.preparation import Means, PreBindError
from berth.live.reporter import Reporter
from berth.pods.engine import Bind, PodEngine, Wait

log = logging.getLogger(__name__)

# Deciding pauses here, so an urgent pod never queues behind more stale decisions than this.
MOST_UNACKNOWLEDGED = 32
_MOST_UNSETTLED = 256
_TRIES = 3
_PREPARERS = volumes.PREPARERS | devices.PREPARERS


class _Placement(Wire):
    node_name: str = ""


class _PodPlacement(Named):
    spec: _Placement | None = None


class Binder:
    def __init__(
        self, client: Client, engine: PodEngine, reporter: Reporter, stir: Callable[[], None]
    ) -> None:
        self._client, self._engine, self._reporter = client, engine, reporter
        self._stir = stir
        self.unacknowledged: set[asyncio.Task[None]] = set()
        # Bindings that failed at first step aside, so that a few bad pods cannot stop the rest.
        self.unsettled: set[asyncio.Task[None]] = set()
        # These may wait minutes for a provisioner, so they count toward no bound.
        self.preparing: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        return (
            len(self.unacknowledged) < MOST_UNACKNOWLEDGED and len(self.unsettled) < _MOST_UNSETTLED
        )

    def send(self, bind: Bind) -> None:
        if bind.reservations:
            self._start(self._prepare(bind), self.preparing)
        else:
            self._start(self._bind(bind), self.unacknowledged)

    def run_errand(self, wait: Wait) -> None:
        self._start(self._errand(wait), self.preparing)

    async def _errand(self, wait: Wait) -> None:
        assert wait.errand is not None
        await devices.ERRANDS[type(wait.errand)](
            wait.errand, wait, Means(self._client, self._engine)
        )

    async def _prepare(self, bind: Bind) -> None:
        try:
            for each in bind.reservations:
                await _PREPARERS[type(each)](each, bind, Means(self._client, self._engine))
        except Exception as error:
            if not isinstance(error, PreBindError):
                log.exception("preparing to bind %s failed", bind.pod)
            self._engine.refuse(bind.pod.uid, time.monotonic())
            self._reporter.failed(Wait(bind.pod, str(error), bind.profile), "SchedulerError")
        else:
            self._start(self._bind(bind), self.unacknowledged)
        finally:
            self._engine.release(bind.reservations)

    def _start(self, work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
        task = asyncio.create_task(work)
        tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.unacknowledged.discard(task)
        self.unsettled.discard(task)
        self.preparing.discard(task)
        if not task.cancelled() and task.exception() is not None:
            log.error("a binding failed", exc_info=task.exception())
        self._stir()

    async def _bind(self, bind: Bind) -> None:
        if (failure := await self._post(bind)) is not None:
            self._start(self._settle(bind, failure), self.unsettled)

    async def _post(self, bind: Bind) -> NoReply | Refused | None:
        pod = bind.pod
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": bind.node},
        }
        failure: NoReply | Refused
        try:
            response = await self._client.request("POST", f"{pod_path(pod)}/binding", body)
            if response.ok:
                self._reporter.scheduled(bind)
                return None
            failure = Refused(response.status, response.message)
        except NoReply as error:
            failure = error
        log.warning("binding %s to %s: %s", pod, bind.node, failure)
        return failure

    async def _settle(self, bind: Bind, failure: NoReply | Refused | None) -> None:
        """The pod stays assumed until a fresh read shows what happened."""
        tries = 1
        while failure is not None and not await self._is_bound_or_gone(bind):
            is_refusal = _is_refusal(failure, tries)
            if is_refusal:
                self._engine.refuse(bind.pod.uid, time.monotonic())
            if is_refusal or tries == _TRIES:
                message = f'running Bind plugin "DefaultBinder": {failure}'
                self._reporter.failed(Wait(bind.pod, message, bind.profile), "SchedulerError")
            if is_refusal:
                return
            await asyncio.sleep(retry_delay(tries))
            failure, tries = await self._post(bind), tries + 1

    async def _is_bound_or_gone(self, bind: Bind) -> bool:
        pod, engine, found = bind.pod, self._engine, await self._read(bind.pod)
        if found.metadata.uid != pod.uid:
            engine.remove(pod)
            return True
        node = found.spec.node_name if found.spec else ""
        if node == bind.node:
            self._reporter.scheduled(bind)
        elif node and engine.is_assumed(pod.uid):
            engine.update(replace(pod, node_name=node))
        return bool(node)

    async def _read(self, pod: Pod) -> _PodPlacement:
        """Asks until the server says. A pod that is gone has no uid."""
        failures = 0
        while True:
            with suppress(NoReply, msgspec.DecodeError, FieldError):
                response = await self._client.request("GET", pod_path(pod))
                if response.ok:
                    return decode(shallow(response.body), _PodPlacement)
                if response.status == 404:
                    return _PodPlacement()
            await asyncio.sleep(retry_delay(failures := failures + 1))


def _is_refusal(failure: NoReply | Refused, tries: int) -> bool:
    # A 504 is the server giving up on waiting, not on the write. Other server errors, such as a
    # failing webhook's, count once they repeat.
    if isinstance(failure, NoReply) or failure.status == 504:
        return False
    return failure.status < 500 or tries >= _TRIES
