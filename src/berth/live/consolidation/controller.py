"""The consolidation controller: evictions, events and metrics for the moves that are decided."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from prometheus_client import Counter, Gauge

from berth.api.core.disruption_budgets import BUDGET
from berth.api.core.pod import Holder, Pod
from berth.api.core.replicas import parse_replicas
from berth.api.errors import InputError, Problem
from berth.api.kinds import CONTROLLERS
from berth.cluster.moving.consolidator import Consolidator
from berth.cluster.moving.decisions import (
    EvictToMove,
    MoveDecision,
    MoveEnded,
    MoveResult,
    PlanBegun,
    PlanEnded,
    PlanFault,
)
from berth.config.consolidation import KIND, ConsolidationConfig, load_consolidation_config
from berth.config.options import Options
from berth.kube.client.rest import Client
from berth.kube.client.retry import RequestFailed
from berth.kube.events import Event, EventRecorder, Regarding
from berth.live.pods.api import pod_path, regarding
from berth.live.runner import Controller, Runner
from berth.live.runtime import ControllerPlan, Runtime
from berth.live.tasks import Tasks

log = logging.getLogger(__name__)

# The pod engine has these watched already, and reads other parts of them.
_REPLICAS = [replace(kind, parse=parse_replicas) for kind in CONTROLLERS]
READS = (BUDGET, *_REPLICAS)
_REPORTER = "berth-consolidation"


def plan_consolidation(options: Options) -> ControllerPlan:
    """It has no Lease of its own: the process runs only while it holds the scheduler's."""
    if not options.schedules_pods:
        message = '"consolidation" needs "pods", which places each replacement'
        raise InputError(Problem("--controllers", message, "use --controllers=pods,consolidation"))
    config = load_consolidation_config(options.documents.get(KIND))

    def build(runtime: Runtime, runner: Runner) -> Controller:
        client = runtime.connect(options.scheduler.rate_limit)
        return ConsolidationController(runner, config, client)

    return ControllerPlan(None, build)


class ConsolidationController(Controller):
    """It writes evictions and events, and nothing that it would have to take back."""

    drain_seconds = 5.0

    def __init__(self, runner: Runner, config: ConsolidationConfig, client: Client) -> None:
        super().__init__(runner)
        self._consolidator = Consolidator(config, runner.scheduler)
        self.subscribe(client, [BUDGET], runner.update)
        self.subscribe(client, _REPLICAS, self._consolidator.update)
        self._client, self._evictions = client, Tasks("an eviction", runner.wake)
        self._events = EventRecorder(client, runner.wake)
        name, counter = "berth_consolidation", partial(Counter, registry=runner.registry)
        self._moves = counter(f"{name}_moves", "Moves that have ended.", ["result"])
        self._plans = counter(f"{name}_plans", "Plans that have ended.", ["goal", "result"])
        about = "1 while a plan holds room, and else 0."
        self._active = Gauge(f"{name}_active_plans", about, registry=runner.registry)
        for result in get_args(MoveResult):
            self._moves.labels(result)

    def start(self) -> None:
        log.info("consolidating: pods may be evicted to move them")

    def pump(self, now: float) -> float:
        if not self.runner.synced:
            return math.inf
        self._carry_out(self._consolidator.step(now) or ())
        self._events.pump(2)
        return self._consolidator.next_due()

    def _carry_out(self, decisions: Sequence[MoveDecision]) -> None:
        for each in decisions:
            if isinstance(each, PlanBegun):
                self._active.set(1)
                self._tell(each.waiter, "MakingRoom", each.message)
            elif isinstance(each, EvictToMove):
                self._tell(each.pod, "Moving", each.message, related=each.waiter)
                self._evictions.start(self._evict(each.pod))
            elif isinstance(each, MoveEnded):
                self._moves.labels(each.result).inc()
                is_good = each.result == "moved"
                self._tell(each.pod, "Moved" if is_good else "MoveFailed", each.message, is_good)
            elif isinstance(each, PlanEnded):
                self._active.set(0)
                goal = "make_room" if each.waiter else "empty_nodes"
                self._plans.labels(goal, "done" if each.is_done else "stopped").inc()
                reason = "MadeRoom" if each.is_done else "MovesStopped"
                self._tell(each.waiter, reason, each.message, each.is_done)
            elif isinstance(each, PlanFault):
                log.error("berth failed on a plan of moves", exc_info=each.error)

    def drain(self) -> int:
        self._events.pump(2)
        return len(self._events)

    async def close(self) -> None:
        self._evictions.cancel()

    async def _evict(self, pod: Pod) -> None:
        """Once only, since a later try would go unchecked. The watch settles one in doubt."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            path = f"{pod_path(pod)}/eviction"
            (await self._client.request("POST", path, body, retries=False)).checked()
        except RequestFailed as error:
            if error.may_have_landed:
                log.warning("evicting %s: %s", pod, error)
            else:
                self._consolidator.refuse(pod.uid, str(error))

    def _tell(
        self,
        about: Pod | Holder | None,
        reason: str,
        note: str,
        is_good: bool = True,
        related: Holder | None = None,
    ) -> None:
        log.log(logging.INFO if is_good else logging.WARNING, "%s: %s", about or "nodes", note)
        if about is not None:
            subject = regarding(about) if isinstance(about, Pod) else Regarding(*about, "")
            other = Regarding(*related, "") if related else None
            type_ = "Normal" if is_good else "Warning"
            self._events.record(Event(subject, _REPORTER, type_, reason, "Moving", note, other))
