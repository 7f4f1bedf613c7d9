"""Sends bindings, many at a time, and finds out what became of each."""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from berth.api.decoding import decode
from berth.api.wire import Named, Wire
from berth.kube.client import Client, NoReply, retry_delay
from berth.kube.connection import Response
from berth.live.reporter import Reporter, pod_path
from berth.pods.engine import Bind, PodEngine, Wait

log = logging.getLogger(__name__)

# Deciding pauses here, so an urgent pod never queues behind more stale decisions than this.
MOST_UNACKNOWLEDGED = 32
_SERVER_ERRORS_BEFORE_REFUSAL = 3


class _Placement(Wire):
    node_name: str = ""


class _PodPlacement(Named):
    spec: _Placement | None = None


class Binder:
    def __init__(
        self, client: Client, engine: PodEngine, reporter: Reporter, on_done: Callable[[], None]
    ) -> None:
        self._client, self._engine, self._reporter = client, engine, reporter
        self._on_done = on_done
        self.unacknowledged: set[asyncio.Task[None]] = set()

    def send(self, bind: Bind) -> None:
        task = asyncio.create_task(self._bind(bind))
        self.unacknowledged.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.unacknowledged.discard(task)
        if not task.cancelled() and task.exception() is not None:
            log.error("a binding failed", exc_info=task.exception())
        self._on_done()

    async def _bind(self, bind: Bind) -> None:
        """With no sure answer the pod stays assumed, and the same binding is sent again."""
        pod = bind.pod
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": bind.node},
        }
        for failures in count():
            response = None
            try:
                response = await self._client.request("POST", f"{pod_path(pod)}/binding", body)
                if response.ok:
                    self._reporter.scheduled(bind)
                    return
            except NoReply as error:
                log.warning("binding %s to %s: %s", pod, bind.node, error)
            if await self._settled_by_reading(bind):
                return
            if response is not None and _is_refusal(response, failures):
                self._refuse(bind, response)
                return
            await asyncio.sleep(retry_delay(failures))

    async def _settled_by_reading(self, bind: Bind) -> bool:
        """Whether the pod turns out to be bound or gone. Raises nothing; keeps asking."""
        pod, engine = bind.pod, self._engine
        for failures in count():
            try:
                response = await self._client.request("GET", pod_path(pod))
                if response.status < 500 and response.status != 429:
                    break
            except NoReply:
                pass
            await asyncio.sleep(retry_delay(failures))
        if not response.ok and response.status != 404:
            return False
        found = decode(response.body, _PodPlacement) if response.ok else _PodPlacement()
        if found.metadata.uid != pod.uid:
            engine.remove(pod)
            return True
        node = found.spec.node_name if found.spec else ""
        if node == bind.node:
            self._reporter.scheduled(bind)
        elif node and engine.is_assumed(pod.uid):
            engine.update(replace(pod, node_name=node))
        return bool(node)

    def _refuse(self, bind: Bind, response: Response) -> None:
        message = f'running Bind plugin "DefaultBinder": {response.message}'
        log.warning("binding %s to %s was refused: %s", bind.pod, bind.node, response.message)
        self._engine.refuse(bind.pod.uid, time.monotonic())
        self._reporter.failed(Wait(bind.pod, message, bind.profile), "SchedulerError")


def _is_refusal(response: Response, failures: int) -> bool:
    # A 504 is the server giving up on waiting, not on the write. Other errors, such as a failing
    # webhook's, count once they repeat and a fresh read still shows the pod unbound.
    if response.status < 500:
        return True
    return response.status != 504 and failures + 1 >= _SERVER_ERRORS_BEFORE_REFUSAL
