"""Writes events.k8s.io/v1 events. Repeats of one become a series."""

import asyncio
import logging
import socket
import time
from collections import OrderedDict
from typing import Any

from msgspec import Struct

from berth.kube.client import STRATEGIC_MERGE, Client, NoReply, retry_delay
from berth.kube.timestamps import micro_stamp

log = logging.getLogger(__name__)

_NOTE_BYTES = 1024
_REMEMBERED = 20_000
_SERIES_EVERY = 60.0
_TRIES = 12


class Subject(Struct, frozen=True, rename="camel", gc=False):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    resource_version: str


class Event(Struct, gc=False):
    regarding: Subject
    controller: str
    type: str
    reason: str
    action: str
    note: str
    name: str = ""
    first_at: float = 0.0
    last_at: float = 0.0
    count: int = 1
    written_at: float = 0.0
    is_stored: bool = False
    is_queued: bool = False


class EventWriter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._host = socket.gethostname()
        self._latest: OrderedDict[str, Event] = OrderedDict()
        self._last_nanos = 0

    def record(self, event: Event) -> Event | None:
        """Notes that it happened now. Gives the event to `write`, if a write is due."""
        self._last_nanos = nanos = max(time.time_ns(), self._last_nanos + 1)
        now, uid = nanos / 1e9, event.regarding.uid
        earlier = self._latest.pop(uid, None)
        if earlier is not None and (earlier.reason, earlier.note) == (event.reason, event.note):
            event = earlier
            event.count += 1
        else:
            event.name = f"{event.regarding.name[:236].rstrip('-.')}.{nanos:x}"
            event.first_at = now
        event.last_at = now
        if event.type == "Warning":  # Only warnings repeat.
            self._latest[uid] = event
            if len(self._latest) > _REMEMBERED:
                self._latest.popitem(last=False)
        if event.is_queued or (event.count > 2 and now - event.written_at < _SERIES_EVERY):
            return None
        event.is_queued, event.written_at = True, now
        return event

    async def write(self, event: Event) -> None:
        event.is_queued, why = False, ""
        path = f"/apis/events.k8s.io/v1/namespaces/{event.regarding.namespace}/events"
        for failures in range(_TRIES):
            try:
                if event.is_stored:
                    patch = {"series": _series(event)}
                    response = await self._client.request(
                        "PATCH", f"{path}/{event.name}", patch, STRATEGIC_MERGE
                    )
                else:
                    response = await self._client.request("POST", path, self._body(event))
            except NoReply as error:
                why = str(error)
            else:
                if response.ok or response.status == 409:  # 409: an earlier try did arrive.
                    event.is_stored = True
                    return
                why = response.message
                if response.status == 404 and event.is_stored:  # It has expired.
                    event.is_stored = False
                elif response.status < 500 and response.status != 429:
                    break
            await asyncio.sleep(retry_delay(failures))
        log.warning("event %s/%s was not written: %s", event.regarding.namespace, event.name, why)

    def _body(self, event: Event) -> dict[str, Any]:
        note = event.note.encode()
        if len(note) > _NOTE_BYTES:
            note = note[: _NOTE_BYTES - 4] + b" ..."
        return {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": event.name, "namespace": event.regarding.namespace},
            "eventTime": micro_stamp(event.first_at),
            "series": _series(event),
            "reportingController": event.controller,
            "reportingInstance": f"{event.controller}-{self._host}"[:128],
            "type": event.type,
            "reason": event.reason,
            "action": event.action,
            "regarding": event.regarding,
            "note": note.decode(errors="ignore"),
        }


def _series(event: Event) -> dict[str, Any] | None:
    if event.count == 1:
        return None
    return {"count": event.count, "lastObservedTime": micro_stamp(event.last_at)}
