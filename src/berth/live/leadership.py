"""Holds a Lease from a thread and a connection of its own, so that no cycle can starve it."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any

from berth.kube.client import Client
from berth.kube.credentials import Credentials, Endpoint
from berth.kube.lease import Lease


@asynccontextmanager
async def leading(
    lease: Lease, credentials: Credentials, endpoint: Endpoint
) -> AsyncIterator[asyncio.Future[None]]:
    """Waits for the Lease, yields a future that ends when it is lost, and releases it after."""
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, name="lease", daemon=True)
    thread.start()
    client = Client(credentials, endpoint)

    def start(work: Coroutine[Any, Any, None]) -> asyncio.Future[None]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    keeping = None
    try:
        await start(lease.acquire(client))
        keeping = start(lease.keep(client))
        yield keeping
    finally:
        if keeping is not None:
            keeping.cancel()
            await asyncio.sleep(0)  # Lets the cancellation reach the other thread first.
        await start(lease.release(client))
        loop.call_soon_threadsafe(client.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
