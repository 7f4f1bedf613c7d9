"""Starts the live scheduler, and stops it in order."""

import asyncio
import logging
import secrets
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress

from prometheus_client import CollectorRegistry

from berth.cluster.wiring import live_engine
from berth.config.scheduler import SchedulerConfig
from berth.kube.client import Client
from berth.kube.credentials import Credentials
from berth.kube.lease import Lease
from berth.live.leadership import leading
from berth.live.pod_controller import PodController

log = logging.getLogger(__name__)


class LeaseLost(Exception):
    pass


async def serve(config: SchedulerConfig, credentials: Credentials) -> None:
    """Runs until SIGTERM or SIGINT. The first lets writes finish; a second does not."""
    main, controller = asyncio.current_task(), None

    def on_signal() -> None:
        nonlocal controller
        log.info("stopping")
        if controller is not None:
            controller.stop()
            controller = None
        elif main is not None:
            main.cancel()

    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)

    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            endpoint = await credentials.load()
            lost: asyncio.Future[None] = asyncio.Future()
            may_write: Callable[[], bool] = lambda: True  # noqa: E731
            if (vote := config.election) is not None:
                timings = vote.lease_duration, vote.renew_deadline, vote.retry_period
                lease = Lease(vote.namespace, vote.name, *timings)
                lost = await stack.enter_async_context(leading(lease, credentials, endpoint))
                may_write = lease.is_held

            # As upstream, events have a rate limit of their own.
            client, event_client = (
                stack.enter_context(
                    closing(Client(credentials, endpoint, config.rate_limit, may_write))
                )
                for _ in range(2)
            )
            controller = PodController(
                live_engine(config, secrets.randbits(64)), client, event_client, CollectorRegistry()
            )
            running = asyncio.create_task(controller.run())
            stack.callback(running.cancel)
            await asyncio.wait((running, lost), return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                raise LeaseLost("the Lease was lost") from lost.exception()
            running.result()
