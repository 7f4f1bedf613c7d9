"""One `berth run`: it opens the ports, wins the Leases, runs the controllers, and stops them."""

import asyncio
import ctypes
import logging
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from berth.api.caches import EXPIRE_EVERY, expire_caches
from berth.config.options import Options
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import Client
from berth.kube.lease import Lease
from berth.live.following import follow_server
from berth.live.runner import Runner
from berth.live.runtime import ControllerPlan, Runtime
from berth.live.tasks import SideLoop

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1


async def serve(options: Options, plans: Sequence[ControllerPlan], read_only: bool = False) -> None:
    """Runs until SIGTERM or SIGINT. The first lets writes finish; a second does not.

    Read-only, it takes no Lease, and the controllers' clients refuse every write.
    """
    main, runtime = asyncio.current_task(), None

    def on_signal() -> None:
        log.info("stopping")
        if runtime is not None and runtime.runner is not None and not runtime.stopping:
            runtime.stopping = True
            runtime.runner.stop()
        elif main is not None:
            main.cancel()

    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)

    with suppress(asyncio.CancelledError):
        kubeconfig = next(filter(None, (plan.kubeconfig for plan in plans)), "")
        credentials = Credentials(
            kubeconfig or options.scheduler.kubeconfig, options.flags["master"]
        )
        leases = [] if read_only else _leases(plans)
        runtime = Runtime(options, credentials, await credentials.load(), leases, read_only)
        await _run(runtime, plans)


def _leases(plans: Sequence[ControllerPlan]) -> list[Lease]:
    """Controllers that name the same Lease share it."""
    votes = {(vote.namespace, vote.name): vote for plan in plans if (vote := plan.election)}
    return [
        Lease(*name, vote.lease_duration, vote.renew_deadline, vote.retry_period)
        for name, vote in votes.items()
    ]


async def _run(runtime: Runtime, plans: Sequence[ControllerPlan]) -> None:
    async with AsyncExitStack() as stack:
        stack.callback(_close, runtime.clients)
        following = asyncio.create_task(follow_server(runtime))
        stack.callback(following.cancel)
        stack.callback(asyncio.create_task(_keep_expiring_caches()).cancel)
        for ports in filter(None, (plan.ports for plan in plans)):
            stack.enter_context(ports(runtime))
        flags, have_their_own = runtime.options.flags, all(plan.ports for plan in plans)
        if flags["secure-port"] and ("secure-port" in flags.given or not have_their_own):
            from berth.live.serving.secure_port import secure_port

            await stack.enter_async_context(secure_port(runtime))
        # Options that do not suit the server end the process before it takes a Lease.
        knowing = asyncio.create_task(runtime.knows_version.wait())
        stack.callback(knowing.cancel)
        await asyncio.wait((knowing, following), return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            following.result()
        has_won: asyncio.Future[None] = asyncio.Future()
        running = asyncio.create_task(_run_until_stopped(runtime, plans, has_won))
        stack.callback(running.cancel)
        keeping = await stack.enter_async_context(_leading(runtime, running))
        stack.callback(running.cancel)  # Before the Leases are released, too.
        has_won.set_result(None)
        await _while_leading(running, keeping)


async def _run_until_stopped(
    runtime: Runtime, plans: Sequence[ControllerPlan], has_won: asyncio.Future[None]
) -> None:
    """After an upgrade of the control plane it starts afresh, and keeps the Leases meanwhile."""
    is_delayed = runtime.options.scheduler.written.delay_cache_until_active
    # A list made just before winning a free Lease would only have to be checked again.
    while not has_won.done() and (is_delayed or not runtime.stands_by):
        await asyncio.wait([has_won], timeout=_LOOK_EVERY)
    while True:
        runner = runtime.build(plans)
        if has_won.done() or await runner.stand_by(has_won):
            runtime.registry.register(runner.registry)
            await _watch_and_run(runner)
        if runtime.stopping:
            return
        runtime.discard_runner()


async def _watch_and_run(runner: Runner) -> None:
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(runner.watch())
        await runner.run()
        watching.cancel()


async def _keep_expiring_caches() -> None:
    # glibc keeps the free pages amid its heap, such as a closed connection's, until it is asked.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        await asyncio.sleep(EXPIRE_EVERY)
        expire_caches()
        if trim is not None:
            trim(ctypes.c_size_t(0))


def _close(clients: Sequence[Client]) -> None:
    for client in clients:
        client.close()


class LeaseLost(Exception):
    """Another process may lead by now, so this one must end."""


_Keeping = Sequence[asyncio.Future[None]]


@asynccontextmanager
async def _leading(runtime: Runtime, running: asyncio.Future[None]) -> AsyncIterator[_Keeping]:
    """Waits for each Lease in turn, and releases them after. Each future ends with its Lease.

    They are held from a thread and connections of their own, so that no cycle can starve them.
    Those whose turn has not come are observed meanwhile, so a dead leader's all expire together.
    If `running` ends first, no more are waited for.
    """
    keeping: list[asyncio.Future[None]] = []
    async with AsyncExitStack() as stack:
        if runtime.leases:
            side = SideLoop("lease", runtime.clients)
            stack.callback(side.close)
        clients = {
            lease: side.connect(runtime.credentials, runtime.endpoint) for lease in runtime.leases
        }
        observing = {
            lease: side.start(lease.observe(clients[lease])) for lease in runtime.leases[1:]
        }
        for each in observing.values():
            stack.callback(each.cancel)
        for lease, client in clients.items():
            if lease in observing:
                observing[lease].cancel()
            stack.push_async_callback(_release, side, lease, client)
            acquiring = side.start(lease.acquire(client))
            stack.callback(acquiring.cancel)
            either = asyncio.wait((acquiring, running), return_when=asyncio.FIRST_COMPLETED)
            await _while_leading(asyncio.create_task(either), keeping)
            if running.done():
                break
            acquiring.result()
            keeping.append(side.start(lease.keep(client)))
            stack.callback(keeping[-1].cancel)
        yield keeping


async def _while_leading(work: asyncio.Future[Any], keeping: _Keeping) -> None:
    done, _ = await asyncio.wait((work, *keeping), return_when=asyncio.FIRST_COMPLETED)
    if not work.done():
        raise LeaseLost("the Lease was lost") from done.pop().exception()
    work.result()


async def _release(side: SideLoop, lease: Lease, client: Client) -> None:
    await asyncio.sleep(0)  # Lets the cancellation of its renewal reach the other thread first.
    await side.start(lease.release(client))
