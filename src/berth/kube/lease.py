"""Leader election on a Lease, by the rules of client-go, so that the two can take turns."""

import asyncio
import logging
import math
import socket
import time
import uuid
from typing import Any
from urllib.parse import quote

import msgspec

from berth.kube.client import Client, NoReply
from berth.kube.timestamps import micro_stamp

log = logging.getLogger(__name__)

_STUCK_AFTER = 20.0


class Lease:
    """The `is_` questions may be asked from any thread; the rest belongs to one loop."""

    def __init__(
        self, namespace: str, name: str, duration: float, renew_deadline: float, retry_period: float
    ) -> None:
        self.name = name
        self.is_anothers = False  # As last seen.
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, '')}/leases"
        self._path = f"{self._collection}/{quote(name, '')}"
        self._duration, self._renew_deadline = duration, renew_deadline
        self._retry_period = retry_period
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._deadline = -math.inf
        # Clocks differ, so another's Lease expires by how long we have seen it unchanged.
        self._seen: object = None
        self._seen_at = 0.0

    def is_held(self) -> bool:
        return time.monotonic() < self._deadline

    def is_stuck(self) -> bool:
        """Whether it ran out long ago, and this process has not given up as it should."""
        expiry = self._deadline - self._renew_deadline + self._duration
        return -math.inf < expiry < time.monotonic() - _STUCK_AFTER

    async def acquire(self, client: Client) -> None:
        log.info("waiting for the Lease %s", self.name)
        while not await self._try(client):
            await asyncio.sleep(self._retry_period)
        log.info("leading, as %s", self._identity)

    async def keep(self, client: Client) -> None:
        """Returns once the Lease is lost."""
        while True:
            await asyncio.sleep(min(self._retry_period, self._deadline - time.monotonic()))
            if not self.is_held():
                return
            await self._try(client)

    async def release(self, client: Client) -> None:
        was_held, self._deadline = self.is_held(), -math.inf
        if was_held:
            await self._try(client, releasing=True)

    async def _try(self, client: Client, releasing: bool = False) -> bool:
        started = time.monotonic()
        # Half the deadline, so that one request that hangs leaves time for another.
        patience = self._renew_deadline / 2
        try:
            async with asyncio.timeout(patience):
                taken = await self._write(client, releasing)
        except (NoReply, TimeoutError, msgspec.DecodeError) as error:
            log.warning("Lease %s: %s", self.name, str(error) or "no reply in time")
            return False
        if taken and not releasing:
            self._deadline = started + self._renew_deadline
        return taken

    async def _write(self, client: Client, releasing: bool) -> bool:
        found = await client.request("GET", self._path)
        if not found.ok and found.status != 404:
            raise NoReply(found.message)
        lease: dict[str, Any] = {"metadata": {"name": self.name}}
        if found.ok:
            lease = msgspec.json.decode(found.body)
        spec, now = lease.get("spec") or {}, time.monotonic()
        if spec != self._seen:
            self._seen, self._seen_at = spec, now
        holder = spec.get("holderIdentity")
        self.is_anothers = bool(holder) and holder != self._identity
        if holder != self._identity:
            self._deadline = -math.inf if found.ok else self._deadline
            if releasing or (holder and now < self._seen_at + spec.get("leaseDurationSeconds", 0)):
                return False

        stamp = micro_stamp(time.time())
        lease["spec"] = spec | {
            "holderIdentity": "" if releasing else self._identity,
            "leaseDurationSeconds": 1 if releasing else math.ceil(self._duration),
            "renewTime": stamp,
        }
        if holder != self._identity:
            transitions = spec.get("leaseTransitions", 0) + found.ok
            lease["spec"] |= {"acquireTime": stamp, "leaseTransitions": transitions}
        method, path = ("PUT", self._path) if found.ok else ("POST", self._collection)
        written = await client.request(method, path, lease)
        if not written.ok and written.status != 409:
            raise NoReply(written.message)
        return written.ok
