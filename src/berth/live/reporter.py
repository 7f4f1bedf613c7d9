"""Tells users what was decided: PodScheduled conditions and events, behind the bindings."""

import asyncio
import logging
from collections.abc import Callable

from berth.api.pod import Pod
from berth.kube.events import Event, EventWriter, Subject
from berth.live.conditions import ConditionWriter
from berth.live.outbox import Outbox
from berth.pods.engine import Bind, Wait

log = logging.getLogger(__name__)

# At this backlog deciding pauses, so that no report is dropped for want of room.
MOST_QUEUED = 20_000
_WRITERS = 16


class Reporter:
    def __init__(
        self, conditions: ConditionWriter, events: EventWriter, stir: Callable[[], None]
    ) -> None:
        self._conditions, self._events = conditions, events
        self._condition_outbox = Outbox(conditions.write, stir)
        self._event_outbox = Outbox(events.write, stir)

    @property
    def backlog(self) -> int:
        return len(self._condition_outbox) + len(self._event_outbox)

    def scheduled(self, bind: Bind) -> None:
        log.debug("bound %s to %s", bind.pod, bind.node)
        note = f"Successfully assigned {bind.pod} to {bind.node}"
        self._record(
            Event(_subject(bind.pod), bind.profile, "Normal", "Scheduled", "Binding", note)
        )

    def failed(self, wait: Wait, reason: str = "Unschedulable") -> None:
        log.debug("%s waits: %s", wait.pod, wait.message)
        if self._conditions.record(wait, reason, wait.pod.uid in self._condition_outbox):
            self._condition_outbox.put(wait.pod.uid)
        subject, note = _subject(wait.pod), wait.message
        self._record(
            Event(subject, wait.profile, "Warning", "FailedScheduling", "Scheduling", note)
        )

    def pump(self, is_binding: bool) -> None:
        """While bindings are in flight, one write of each kind goes at a time; then many."""
        for outbox in self._condition_outbox, self._event_outbox:
            outbox.pump(1 if is_binding else _WRITERS)

    def _record(self, event: Event) -> None:
        event, delay = self._events.record(event)
        if delay == 0:
            self._event_outbox.put(event)
        elif delay is not None:
            asyncio.get_running_loop().call_later(delay, self._event_outbox.put, event)


def _subject(pod: Pod) -> Subject:
    return Subject("v1", "Pod", pod.namespace, pod.name, pod.uid, pod.resource_version)
