"""Tells users what was decided: PodScheduled conditions and events, behind the bindings."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine
from typing import Any

from berth.api.pod import Pod
from berth.kube.client import STRATEGIC_MERGE, Client, NoReply, retry_delay
from berth.kube.events import Event, EventWriter, Subject
from berth.kube.timestamps import seconds_stamp
from berth.pods.engine import Bind, PodEngine, Wait

log = logging.getLogger(__name__)

# At this backlog deciding pauses, so nothing is ever dropped.
MOST_QUEUED = 20_000
_WRITERS = 16
_CONDITION_TRIES = 12


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


class Reporter:
    """While bindings are in flight, one write of each kind goes at a time; then many."""

    def __init__(
        self,
        client: Client,
        events: EventWriter,
        engine: PodEngine,
        is_binding: Callable[[], bool],
        on_done: Callable[[], None],
    ) -> None:
        self._client, self._writer, self._engine = client, events, engine
        self._is_binding, self._on_done = is_binding, on_done
        self._events: deque[Event] = deque()
        self._conditions: OrderedDict[str, tuple[Wait, str]] = OrderedDict()
        self._event_writes: set[asyncio.Task[None]] = set()
        self._condition_writes: set[asyncio.Task[None]] = set()
        # The newest verdict on each pod whose condition is being written.
        self._writing: dict[str, tuple[Wait, str]] = {}

    @property
    def backlog(self) -> int:
        queued = len(self._events) + len(self._conditions)
        return queued + len(self._event_writes) + len(self._condition_writes)

    def scheduled(self, bind: Bind) -> None:
        log.debug("bound %s to %s", bind.pod, bind.node)
        note = f"Successfully assigned {bind.pod} to {bind.node}"
        self._record(bind.pod, bind.profile, "Normal", "Scheduled", "Binding", note)

    def failed(self, wait: Wait, reason: str = "Unschedulable") -> None:
        log.debug("%s waits: %s", wait.pod, wait.message)
        uid = wait.pod.uid
        (self._writing if uid in self._writing else self._conditions)[uid] = wait, reason
        self._record(
            wait.pod, wait.profile, "Warning", "FailedScheduling", "Scheduling", wait.message
        )

    def pump(self) -> None:
        """Starts as many writes as may go now."""
        most = 1 if self._is_binding() else _WRITERS
        while self._conditions and len(self._condition_writes) < most:
            uid, verdict = self._conditions.popitem(last=False)
            self._writing[uid] = verdict
            self._start(self._write_condition(uid), self._condition_writes)
        while self._events and len(self._event_writes) < most:
            self._start(self._writer.write(self._events.popleft()), self._event_writes)

    def _record(
        self, pod: Pod, profile: str, type: str, reason: str, action: str, note: str
    ) -> None:
        subject = Subject("v1", "Pod", pod.namespace, pod.name, pod.uid, pod.resource_version)
        if due := self._writer.record(Event(subject, profile, type, reason, action, note)):
            self._events.append(due)

    def _start(self, write: Coroutine[Any, Any, None], running: set[asyncio.Task[None]]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            running.discard(task)
            if not task.cancelled() and task.exception() is not None:
                log.error("a report failed", exc_info=task.exception())
            self._on_done()

        task = asyncio.create_task(write)
        running.add(task)
        task.add_done_callback(finished)

    async def _write_condition(self, uid: str) -> None:
        why = ""
        try:
            for failures in range(_CONDITION_TRIES):
                verdict, pod = self._writing[uid], self._engine.waiting(uid)
                if pod is None or (patch := _condition_patch(pod, *verdict)) is None:
                    return
                try:
                    path = f"{pod_path(pod)}/status"
                    response = await self._client.request("PATCH", path, patch, STRATEGIC_MERGE)
                except NoReply as error:
                    why = str(error)
                else:
                    if response.status == 404 or (response.ok and self._writing[uid] is verdict):
                        return
                    why = "it kept changing" if response.ok else response.message
                    if 400 <= response.status < 500 and response.status not in (409, 429):
                        break
                await asyncio.sleep(retry_delay(failures))
            log.warning("the condition of %s was not written: %s", self._writing[uid][0].pod, why)
        finally:
            del self._writing[uid]


def _condition_patch(pod: Pod, wait: Wait, reason: str) -> dict[str, Any] | None:
    """None if the pod says so already."""
    old = pod.unscheduled
    clears = wait.clears_nomination and bool(pod.nominated_node)
    said = old and (old.reason, old.message, old.observed_generation)
    if said == (reason, wait.message, pod.generation) and not clears:
        return None
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason,
        "message": wait.message,
        "observedGeneration": pod.generation,
    }
    if old is None:
        condition["lastTransitionTime"] = seconds_stamp(time.time())
    status = {"conditions": [condition], **({"nominatedNodeName": None} if clears else {})}
    # The version keeps a late patch from marking a pod that has since been bound.
    return {"metadata": {"resourceVersion": pod.resource_version}, "status": status}
