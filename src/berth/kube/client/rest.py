"""Requests to the API server. Callers bound how many are in flight."""

import asyncio
import logging
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TypeVar

import msgspec

from berth._version import __version__
from berth.kube.auth.credentials import Credentials, CredentialsError, Endpoint
from berth.kube.client.connection import Connection, Response, connect
from berth.kube.client.retry import Backoff, NoReply, RequestFailed
from berth.kube.encoding import shallow

log = logging.getLogger(__name__)

T = TypeVar("T")

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"

# The server answers by itself within a minute: a write may queue, and then take 34 s in webhooks.
_TIMEOUT = 65.0
_CONNECT_TIMEOUT = 20.0
_IDLE_TIMEOUT = 90.0  # As in client-go. Each connection has buffers, which a burst would leave.
_LATE_AFTER = 2.0
_MOST_RETRIES = 10
_LONGEST_PAUSE = 60.0
_MOST_ASIDE = 256
_RELOAD_EVERY = 1.0
_REFRESH_RETRY = 5.0
_TRACE = 6  # The logging level of -v=6.
_READ_ONLY = Response(405, b"not sent: berth is running read-only")

# A task sets this to be told when the server holds up one of its requests, and make way for others.
ON_DELAY: ContextVar[Callable[[], None] | None] = ContextVar("on_delay", default=None)


class Slots:
    """Bounds the requests in flight. One that the server holds up steps aside for the next."""

    def __init__(self, most: int) -> None:
        self._free = asyncio.Semaphore(most)
        self._all = asyncio.Semaphore(most + _MOST_ASIDE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], None]]:
        """Gives a function that steps aside, for a caller that has a pause of its own to make."""
        is_held = True

        def step_aside() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._free.release()

        async with self._all:
            await self._free.acquire()
            token = ON_DELAY.set(step_aside)
            try:
                yield step_aside
            finally:
                step_aside()
                ON_DELAY.reset(token)


class _RateLimit:
    """A token bucket, for clientConnection's qps and burst."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps, self._burst = qps, burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()

    async def take(self) -> None:
        now = time.monotonic()
        # Going into debt books a later turn, so callers are served in the order they came.
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps) - 1
        self._counted_at = now
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._qps)


class Client:
    """A pool of connections to the API server, with its credentials and a rate limit."""

    def __init__(
        self,
        credentials: Credentials,
        endpoint: Endpoint,
        rate_limit: tuple[float, int] | None = None,
        may_write: Callable[[], bool] = lambda: True,
        read_only: bool = False,
    ) -> None:
        self.host = endpoint.url.netloc.rpartition("@")[2]
        self.replies: Counter[tuple[str, int]] = Counter()  # By method and status; 0 for none.
        self._credentials, self.may_write, self._read_only = credentials, may_write, read_only
        self._refreshing: asyncio.Task[None] | None = None
        self._refresh_fault = ""
        self._limit = _RateLimit(*rate_limit) if rate_limit else None
        self._idle: deque[tuple[Connection, float]] = deque()  # Each with when it was last used.
        self._reloaded_at = 0.0
        self._reloading = asyncio.Lock()
        self._use(endpoint)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = JSON,
        timeout: float = _TIMEOUT,
        stream: Callable[[bytes], None] | None = None,
        accept: str = JSON,
        retries: bool = True,
    ) -> Response:
        """Waits out a 429, or a 5xx with Retry-After, and tries fresh credentials once on a 401.

        `path` is already escaped. Without `retries` it waits out nothing.
        """
        if self._read_only and method != "GET":
            return _READ_ONLY
        payload = b"" if body is None else msgspec.json.encode(body)
        reloaded, on_delay = False, ON_DELAY.get()
        backoff: Backoff | None = None
        unsure: Response | None = None
        while True:
            if self._limit is not None and stream is None:
                await self._limit.take()
            if time.monotonic() >= self._stale_at and self._refreshing is None:
                self._refreshing = asyncio.create_task(self._refresh())
            head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}Accept: {accept}\r\n"
            if payload:
                head += f"Content-Type: {content_type}\r\nContent-Length: {len(payload)}\r\n"
            if method == "GET" and stream is None and self._endpoint.compresses:
                head += "Accept-Encoding: gzip\r\n"
            late = on_delay and asyncio.get_running_loop().call_later(_LATE_AFTER, on_delay)
            try:
                response = await self._exchange(f"{head}\r\n".encode() + payload, timeout, stream)
            except NoReply:
                self.replies[method, 0] += 1
                raise
            finally:
                if late is not None:
                    late.cancel()
            self.replies[method, response.status] += 1
            log.log(_TRACE, "%s %s: %d", method, path, response.status)
            if response.ok:
                return response
            if response.status >= 500 and method != "GET":
                unsure = response
            backoff = backoff or Backoff(0.1)
            may_wait = retries and backoff.tries <= _MOST_RETRIES
            if may_wait and (pause := _pause(response, backoff)) is not None:
                if on_delay is not None:
                    on_delay()
                await asyncio.sleep(pause)
            elif response.status == 401 and not reloaded:
                await self._reload()
                reloaded = True
            else:
                # A write that met a 5xx may have landed, and be the very reason for this refusal.
                return unsure or response

    async def read(
        self, path: str, parse: Callable[[bytes], T], slots: Slots | None = None
    ) -> T | None:
        """Asks until the server answers with JSON. None if there is no such object.

        One of the `slots` is taken for each request, and not for the pauses between them.
        """
        backoff = Backoff()
        while True:
            with suppress(RequestFailed, msgspec.DecodeError):
                async with slots.take() if slots else nullcontext():
                    response = await self.request("GET", path)
                if response.status == 404:
                    return None
                body = shallow(response.checked().body)
                msgspec.json.decode(body, type=msgspec.Raw)  # A proxy may answer with a page.
                return parse(body)
            await backoff.wait()

    async def open_spare(self) -> None:
        """Opens a connection for a later request. If that fails, the request opens its own."""
        tls = self._endpoint.tls
        with suppress(OSError):
            self._keep(await self._connect(), tls)

    def close(self) -> None:
        if self._refreshing is not None:
            self._refreshing.cancel()
        self._drop_idle()

    def _drop_idle(self, before: float = math.inf) -> None:
        while self._idle and self._idle[0][1] < before:
            self._idle.popleft()[0].close()

    async def _exchange(
        self, request: bytes, timeout: float, stream: Callable[[bytes], None] | None
    ) -> Response:
        connection, tls = None, self._endpoint.tls
        while self._idle and not (connection and connection.is_open):
            connection, _ = self._idle.pop()
        try:
            async with asyncio.timeout(timeout):
                if connection is None or not connection.is_open:
                    connection = await self._connect()
                if not request.startswith(b"GET") and not self.may_write():
                    raise ConnectionError("not sent: the Lease was not renewed in time")
                response = await connection.send(request, stream)
        except BaseException as error:
            if connection is not None:
                connection.close()
            if isinstance(error, TimeoutError):
                self._drop_idle()  # What silenced this one has likely silenced them too.
                raise NoReply(f"no reply in {timeout:g} s") from None
            if isinstance(error, OSError):
                raise NoReply(str(error) or type(error).__name__) from None
            raise
        self._keep(connection, tls)
        return response

    def _keep(self, connection: Connection, tls: object) -> None:
        if self._endpoint.tls is tls:
            self._drop_idle(before=(now := time.monotonic()) - _IDLE_TIMEOUT)
            self._idle.append((connection, now))
        else:
            connection.close()  # A client certificate belongs to its connection.

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await connect(self._endpoint)
        except TimeoutError:
            raise ConnectionError(f"no connection in {_CONNECT_TIMEOUT:g} s") from None

    async def _refresh(self) -> None:
        """Runs beside the requests, which go on with the credentials that they have."""
        try:
            await self._reload()
            self._refresh_fault = ""
        except NoReply as error:
            if self._refresh_fault != str(error):
                log.warning("keeping the credentials in use: %s", error)
            self._refresh_fault = str(error)
            self._stale_at = time.monotonic() + _REFRESH_RETRY
        finally:
            self._refreshing = None

    async def _reload(self) -> None:
        async with self._reloading:
            if time.monotonic() - self._reloaded_at < _RELOAD_EVERY:
                return
            try:
                fresh = await self._credentials.load()
            except CredentialsError as error:
                raise NoReply(str(error)) from None
            finally:
                self._reloaded_at = time.monotonic()
            if fresh.url != self._endpoint.url:
                # What berth knows, and its Lease, are of the cluster that it started on.
                raise NoReply("the kubeconfig names another server, which takes a restart")
            if fresh.tls is not self._endpoint.tls:
                self._drop_idle()
            self._use(fresh)

    def _use(self, endpoint: Endpoint) -> None:
        self._endpoint, self._stale_at = endpoint, endpoint.stale_at
        self._prefix = endpoint.url.path.rstrip("/")
        self._headers = f"Host: {self.host}\r\nUser-Agent: berth/{__version__}\r\n"
        if endpoint.authorization:
            self._headers += f"Authorization: {endpoint.authorization}\r\n"
        self._headers += "".join(f"{name}: {value}\r\n" for name, value in endpoint.impersonation)


def _pause(response: Response, backoff: Backoff) -> float | None:
    """How long to wait before sending the request again, if it is to be sent again."""
    if response.retry_after.isdigit() and (response.status == 429 or response.status >= 500):
        backoff.next_delay()
        return min(float(response.retry_after), _LONGEST_PAUSE)
    return backoff.next_delay() if response.status == 429 else None
