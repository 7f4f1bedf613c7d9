"""Lists a kind, then watches it, for as long as it runs."""

import asyncio
import logging
from typing import Protocol
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct, field

from berth.kube.client import Client, NoReply, Refused, retry_delay
from berth.kube.nesting import shallow

log = logging.getLogger(__name__)

_PAGE = 500
_LIST_TIMEOUT = 90.0
# Short watches are cheap, and the end of one is how a silent connection is noticed.
_WATCH_SECONDS = 20
_WATCH_GRACE = 5.0


class Identity(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Listener(Protocol):
    def changed(self, identity: Identity, data: Raw) -> None: ...

    def deleted(self, identity: Identity) -> None: ...

    def listed(self, uids: set[str]) -> None:
        """A list is complete: any other object is gone."""


class _Object(Struct, gc=False):
    metadata: Identity = field(default_factory=Identity)


class _Event(Struct, gc=False):
    type: str
    object: Raw


class _Failure(Struct):
    code: int = 0
    message: str = ""


class _ListMetadata(Struct, rename="camel"):
    resource_version: str
    next_page: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


_decode_object = msgspec.json.Decoder(_Object).decode


class Reflector:
    def __init__(
        self,
        client: Client,
        path: str,
        field_selector: str,
        listener: Listener,
        label_selector: str = "",
    ) -> None:
        self._client, self._path, self._listener = client, path, listener
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._query = {name: text for name, text in selectors.items() if text}
        self._version = ""
        self._partial = b""

    async def run(self) -> None:
        failures, clock = 0, asyncio.get_running_loop().time
        while True:
            started = clock()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except (NoReply, Refused, msgspec.DecodeError) as error:
                # Too old for the server, or too new: either way only a list can go on from here.
                if isinstance(error, Refused) and error.status in (410, 504):
                    self._version = ""
                log.warning("reading %s: %s", self._path, error)
            failures = 0 if clock() - started > _WATCH_GRACE else failures + 1
            if failures:
                await asyncio.sleep(retry_delay(failures))

    async def _list(self) -> None:
        uids: set[str] = set()
        query = self._query | {"limit": str(_PAGE)}
        while True:
            path = f"{self._path}?{urlencode(query)}"
            response = await self._client.request("GET", path, timeout=_LIST_TIMEOUT)
            if not response.ok:
                raise Refused(response.status, response.message)
            page = msgspec.json.decode(shallow(response.body), type=_Page)
            for item in page.items or ():
                identity = _decode_object(item).metadata
                uids.add(identity.uid)
                self._listener.changed(identity, item)
            if not page.metadata.next_page:
                break
            query["continue"] = page.metadata.next_page
        self._listener.listed(uids)
        self._version = page.metadata.resource_version

    async def _watch(self) -> None:
        query = self._query | {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        self._partial = b""
        response = await self._client.request(
            "GET",
            f"{self._path}?{urlencode(query)}",
            timeout=_WATCH_SECONDS + _WATCH_GRACE,
            stream=self._receive,
        )
        if not response.ok:
            raise Refused(response.status, response.message)

    def _receive(self, piece: bytes) -> None:
        *lines, self._partial = (self._partial + piece).split(b"\n")
        for line in filter(None, lines):
            event = msgspec.json.decode(shallow(line), type=_Event)
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=_Failure)
                raise Refused(failure.code, failure.message)
            identity = _decode_object(event.object).metadata
            if event.type == "DELETED":
                self._listener.deleted(identity)
            elif event.type != "BOOKMARK":
                self._listener.changed(identity, event.object)
            self._version = identity.resource_version
