"""What controllers are built from, and what they share."""

import asyncio
import gc
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry

from berth.api.core.pod import Pod
from berth.cluster.scheduler import Scheduler
from berth.config.options import Options
from berth.config.scheduler.configuration import Election
from berth.kube.auth.credentials import Credentials, Endpoint
from berth.kube.client.rest import Client
from berth.kube.lease import Lease
from berth.live.runner import Controller, Published, Runner


class ControllerPlan(NamedTuple):
    """A controller whose configuration is good. It starts once every Lease is held."""

    election: Election | None
    build: Callable[["Runtime", Runner], Controller]
    kubeconfig: str = ""  # In place of the one that the flags and kube-scheduler's file give.
    # Listeners of its own, which are open on a standby too.
    ports: Callable[["Runtime"], AbstractContextManager[object]] | None = None
    engines: Mapping[str, Any] = {}  # Its arguments to the Scheduler, beyond the pod engine's.


@dataclass
class Runtime:
    """What the controllers of one process share."""

    options: Options
    credentials: Credentials
    endpoint: Endpoint
    leases: list[Lease]
    read_only: bool
    registry: CollectorRegistry = field(default_factory=CollectorRegistry)
    clients: list[Client] = field(default_factory=list)
    runner: Runner | None = None  # Once the controllers are built.
    stopping: bool = False
    knows_version: asyncio.Event = field(default_factory=asyncio.Event)
    _runners_clients: Sequence[Client] = ()

    def __post_init__(self) -> None:
        self.known_pods: Published[Collection[Pod]] = Published(self._copy_pods, ())

    @property
    def synced(self) -> bool:
        return self.runner is not None and self.runner.synced

    @property
    def stands_by(self) -> bool:
        return any(lease.is_anothers for lease in self.leases)

    def follow(self, options: Options) -> None:
        """Engines keep their Features for life, so those of another version are stopped."""
        is_same = options.scheduler.features == self.options.scheduler.features
        self.options = options
        self.knows_version.set()
        if self.runner is not None and not is_same:
            self.runner.stop()

    def discard_runner(self) -> None:
        """Frees a runner that has ended, and all that it had listed."""
        assert self.runner is not None
        with suppress(KeyError):  # A standby's is not registered.
            self.registry.unregister(self.runner.registry)
        self.runner = None
        for client in self._runners_clients:
            client.close()
        gc.unfreeze()
        gc.collect()

    def build(self, plans: Sequence[ControllerPlan]) -> Runner:
        engines = {name: each for plan in plans for name, each in plan.engines.items()}
        pods = self.options.scheduler if self.options.schedules_pods else None
        runner = Runner(Scheduler(pods, **engines, seed=secrets.randbits(64)), CollectorRegistry())
        earlier = len(self.clients)
        # Admission before pods, since it brings the informers that the two share.
        runner.controllers = [plan.build(self, runner) for plan in reversed(plans)]
        self.runner, self._runners_clients = runner, self.clients[earlier:]
        return runner

    def connect(self, rate_limit: tuple[float, int] | None = None) -> Client:
        """A client that writes only while every Lease is held. The manager closes it."""
        client = Client(self.credentials, self.endpoint, rate_limit, self._leads, self.read_only)
        self.clients.append(client)
        return client

    def _copy_pods(self) -> Collection[Pod]:
        if self.runner is None or not self.runner.scheduler.has("pods"):
            return ()
        engine = self.runner.scheduler.pods
        known = {pod.uid: pod for pod in (*engine.pending(), *engine.placed.values())}
        return tuple(pod for pod in known.values() if not pod.is_hold)

    def _leads(self) -> bool:
        return all(map(Lease.is_held, self.leases))
