"""Lists a kind, then watches it.

Lists are paged, since one big decode would hold up everything else.
"""

import asyncio
import logging
from functools import partial
from typing import Protocol
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct, field

from berth.api.codec.wire import Identity
from berth.kube.client.rest import JSON, Client
from berth.kube.client.retry import Backoff, Refused, RequestFailed
from berth.kube.encoding import decode_shallow, shallow

log = logging.getLogger(__name__)

PAGE = 500
_PAGE_BYTES = 4 * 2**20
_TIMEOUT = 90.0
# Short watches are cheap, and the end of one is how a silent connection is noticed.
_WATCH_SECONDS = 15
_WATCH_GRACE = 5.0
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_CHECK_EVERY = 0.005


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class Page(Struct):
    """One reply to a list."""

    metadata: _ListMetadata
    items: list[Raw] | None = None


class Expired(Refused):
    """The list's version was compacted. `next_page` goes on with the objects as they now are."""

    def __init__(self, message: str, next_page: str) -> None:
        super().__init__(410, message)
        self.next_page = next_page


def selecting(field_selector: str, label_selector: str) -> dict[str, str]:
    selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
    return {name: text for name, text in selectors.items() if text}


async def read_page(
    client: Client,
    path: str,
    query: dict[str, str],
    next_page: str = "",
    limit: int = PAGE,
    accept: str = JSON,
) -> Page:
    """A limit of 0 asks for the whole list."""
    encoded = urlencode(query | {"limit": limit} | ({"continue": next_page} if next_page else {}))
    response = await client.request("GET", f"{path}?{encoded}", timeout=_TIMEOUT, accept=accept)
    page = decode_shallow(response.checked(410).body, Page)
    if not response.ok:
        raise Expired(response.message, page.metadata.next_page)
    return page


def _limit_after(page: Page) -> int:
    """For each page the server goes through all the objects that are left, so few are quicker."""
    items = page.items or ()
    return max(PAGE, _PAGE_BYTES * len(items) // max(1, sum(map(len, items))))


class Listener(Protocol):
    """Takes objects as the API server sent them."""

    def changed(self, identity: Identity, data: Raw) -> None: ...

    def deleted(self, identity: Identity) -> None: ...

    def listed(self, uids: set[str]) -> None:
        """A list is complete: any other object is gone. The set stays the caller's."""

    def unserved(self) -> bool:
        """The server has no such API. Returns whether that can be borne."""


class _Object(Struct, gc=False):
    metadata: Identity = field(default_factory=Identity)


class _Event(Struct, gc=False):
    type: str
    object: Raw


class _Failure(Struct):
    code: int = 0
    message: str = ""


_decode_object = msgspec.json.Decoder(_Object).decode


class Reflector:
    """Tells a listener of each change to one collection, as client-go's Reflector does."""

    def __init__(
        self,
        client: Client,
        path: str,
        field_selector: str,
        listener: Listener,
        label_selector: str = "",
        absent: tuple[int, ...] = (404,),
    ) -> None:
        """`absent` holds the statuses that are taken to mean that the kind is not served.

        A server error among them counts only until the kind has been listed.
        """
        self._absent = absent
        self._client, self._path, self._listener = client, path, listener
        self._query = selecting(field_selector, label_selector)
        self._version = ""
        self._partial = b""
        self._uids: set[str] = set()

    async def run(self) -> None:
        """If it is run again, it says `listed` once its view is no older than that call."""
        backoff, clock = Backoff(), asyncio.get_running_loop().time
        is_resumed = bool(self._version)
        while True:
            started = clock()
            try:
                if is_resumed:
                    is_resumed = False
                    await self._resume()
                if not self._version:
                    await self._list_in_pages_or_whole()
                await self._watch()
            except (RequestFailed, msgspec.DecodeError) as error:
                self._failed(error)
            if clock() - started > _WATCH_GRACE:
                backoff = Backoff()
            else:
                await backoff.wait()

    def _failed(self, error: Exception) -> None:
        status = error.status if isinstance(error, Refused) else 0
        # The version is too old for the server, or too new: only a list can go on from here.
        if status in (*self._absent, 410, 504):
            self._version = ""
        if status not in self._absent or not self._listener.unserved():
            log.warning("reading %s: %s", self._path, error)

    async def _resume(self) -> None:
        """Watches on from where it stopped. Failing that, it leaves the kind to be listed."""
        watching = asyncio.create_task(self._watch())
        try:
            has_caught_up = await self._catches_up(watching)
        except (RequestFailed, msgspec.DecodeError):
            has_caught_up = False
        except BaseException:
            watching.cancel()
            raise
        if has_caught_up:
            self._listener.listed(self._uids)
            await watching
        else:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)
            self._version = ""

    async def _catches_up(self, watching: asyncio.Task[None]) -> bool:
        """Waits until the watch has brought what a fresh list of metadata shows.

        Where objects change often, it passes that list's version within a page or two.
        """
        before, newest, count, next_page = int(self._version), 0, 0, ""
        while True:
            page = await read_page(
                self._client, self._path, self._query, next_page, accept=_METADATA
            )
            listed_at = int(page.metadata.resource_version)
            if listed_at < before:  # etcd has been restored.
                return False
            for item in page.items or ():
                newest = max(newest, int(_decode_object(item).metadata.resource_version))
                count += 1
            if not (next_page := page.metadata.next_page) or int(self._version) >= listed_at:
                break
        # A deletion leaves no version in the list, so the objects are counted too.
        while (seen := int(self._version)) < listed_at and (
            seen < newest or len(self._uids) > count
        ):
            if watching.done():
                return False
            await asyncio.sleep(_CHECK_EVERY)
        return True

    async def _list_in_pages_or_whole(self) -> None:
        try:
            await self._list(PAGE)
        except Expired:  # Pages that were too slow for the server's compaction would be so again.
            log.info("reading %s: the pages expired, so asking for the whole list", self._path)
            await self._list(0)

    async def _list(self, limit: int) -> None:
        uids: set[str] = set()
        read = partial(read_page, self._client, self._path, self._query)
        page = await read("", limit)
        while page.metadata.next_page:
            # The server takes as long to write a page as berth to parse one, so they overlap.
            reading = asyncio.create_task(read(page.metadata.next_page, _limit_after(page)))
            try:
                await self._take(page, uids)
                page = await reading
            finally:
                reading.cancel()
        await self._take(page, uids)
        self._listener.listed(uids)
        self._version, self._uids = page.metadata.resource_version, uids
        self._absent = tuple(each for each in self._absent if each < 500)

    async def _take(self, page: Page, uids: set[str]) -> None:
        for index, item in enumerate(page.items or ()):
            # The first two turns of the loop start the next page's request, and send it.
            if index < 2 or index % PAGE == 0:
                await asyncio.sleep(0)
            identity = _decode_object(item).metadata
            uids.add(identity.uid)
            self._listener.changed(identity, item)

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
        response.checked()

    def _receive(self, piece: bytes) -> None:
        *lines, self._partial = (self._partial + piece).split(b"\n")
        for line in filter(None, lines):
            event = msgspec.json.decode(shallow(line), type=_Event)
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=_Failure)
                raise Refused(failure.code, failure.message)
            identity = _decode_object(event.object).metadata
            if event.type == "DELETED":
                self._uids.discard(identity.uid)
                self._listener.deleted(identity)
            elif event.type != "BOOKMARK":
                self._uids.add(identity.uid)
                self._listener.changed(identity, event.object)
            self._version = identity.resource_version
