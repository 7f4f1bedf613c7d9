"""Sends bindings, many at a time, and finds out what became of each."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.api.names import MOVED_FROM
from berth.cluster.changes import BindRefused, Deleted, PreBindCancelled, PreBindEnded, Updated
from berth.cluster.scheduler import Scheduler
from berth.config.scheduler.schema import Extender
from berth.kube.client.rest import Client
from berth.kube.client.retry import TRIES, Backoff, NoReply, RequestFailed
from berth.live.pods import devices, volumes
from berth.live.pods.api import PreBindContext, PreBindError, pod_path, read_node_of
from berth.live.pods.metrics import PodMetrics
from berth.live.pods.reporter import Reporter
from berth.live.runner import now
from berth.live.tasks import Tasks
from berth.pods.decisions import Bind, Wait
from berth.pods.framework.interface import PostFilterWrite

if TYPE_CHECKING:
    from berth.live.pods.extenders.calls import Extenders

log = logging.getLogger(__name__)

# Deciding pauses here, so an urgent pod never queues behind more stale decisions than this.
MOST_UNACKNOWLEDGED = 32
_MOST_UNSETTLED = 256
_PREEMPTED = "preempted by DefaultPreemption"
_SIBLING_FAILED = "another pod of its pod group could not be made ready to bind"
_PRE_BIND = volumes.PRE_BIND | devices.PRE_BIND


class Binder:
    """kube-scheduler's binding cycle: PreBind, then Bind."""

    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        reporter: Reporter,
        metrics: PodMetrics,
        extenders: "Extenders | None",
        wake: Callable[[], None],
    ) -> None:
        self._client, self._scheduler, self._reporter = client, scheduler, reporter
        self._metrics, self._extenders = metrics, extenders
        self._context = PreBindContext(client, scheduler, reporter, metrics)
        self.unacknowledged = Tasks("a binding", wake)
        # Bindings that fail or are held up step aside, so that a few pods cannot stop the rest.
        self.unsettled = Tasks("a binding", wake)
        # These wait on an extender or a provisioner, so they count toward no bound.
        self.aside = Tasks("a binding", wake)
        self.preparing = Tasks("a write for a claim", wake)
        self._in_pre_bind: dict[str, Bind] = {}  # By uid, less those that were cancelled.

    @property
    def has_room(self) -> bool:
        return (
            len(self.unacknowledged) < MOST_UNACKNOWLEDGED and len(self.unsettled) < _MOST_UNSETTLED
        )

    def send(self, bind: Bind) -> None:
        if bind.reservations:
            self._in_pre_bind[bind.pod.uid] = bind
            self.preparing.start(self._prepare(bind))
        else:
            self._send_prepared(bind)

    def send_together(self, binds: list[Bind], spare: int) -> None:
        """A gang's. None is bound until all are through PreBind, or if more than `spare` fail."""
        if any(each.reservations for each in binds):
            self._in_pre_bind |= {each.pod.uid: each for each in binds}
            self.preparing.start(self._prepare_together(binds, spare))
        else:
            for each in binds:
                self._send_prepared(each)

    def cancel(self, uid: str) -> bool:
        """Returns whether the pod was still in PreBind, and so will not be bound.

        Its writers stop when they see that it is not assumed, which leaves no write in doubt.
        """
        if self._in_pre_bind.pop(uid, None) is None:
            return False
        self._scheduler.apply(PreBindCancelled(uid))
        return True

    def run_post_filter_write(self, wait: Wait) -> None:
        if wait.post_filter_write is not None:
            self.preparing.start(self._post_filter_write(wait.post_filter_write, wait))

    async def _post_filter_write(self, post_filter_write: PostFilterWrite, wait: Wait) -> None:
        await devices.POST_FILTER[type(post_filter_write)](post_filter_write, wait, self._context)

    async def _prepare(self, bind: Bind) -> None:
        if await self._pre_bind(bind) and self._leave_pre_bind(bind):
            self._send_prepared(bind)

    async def _prepare_together(self, binds: list[Bind], spare: int) -> None:
        passed = await asyncio.gather(*map(self._pre_bind, binds))
        ready = [e for e, ok in zip(binds, passed, strict=True) if ok and self._leave_pre_bind(e)]
        for each in ready:
            if len(ready) + spare >= len(binds):
                self._send_prepared(each)
            else:
                self._give_up(each, _SIBLING_FAILED)

    def _leave_pre_bind(self, bind: Bind) -> bool:
        """A pod can be preempted, or lose its node, in the minutes that PreBind may take."""
        if self._in_pre_bind.get(uid := bind.pod.uid) is not bind:
            self._give_up(bind, _PREEMPTED)
            return False
        del self._in_pre_bind[uid]
        return self._scheduler.pods.is_assumed(uid) and not self._has_lost_its_node(bind)

    async def _pre_bind(self, bind: Bind) -> bool:
        started, status, uid = now(), "Success", bind.pod.uid
        try:
            if self._scheduler.features.nominated_node_name_for_expectation:
                await self._reporter.nominate(bind)
            for each in bind.reservations:
                await _PRE_BIND[type(each)](each, bind, self._context)
        except Exception as error:
            if not isinstance(error, PreBindError):
                log.exception("preparing to bind %s failed", bind.pod)
            status = "Error"
            self._give_up(bind, str(error) if self._in_pre_bind.get(uid) is bind else _PREEMPTED)
            if self._in_pre_bind.get(uid) is bind:
                del self._in_pre_bind[uid]
        finally:
            self._scheduler.apply(PreBindEnded(bind.reservations))
        self._metrics.passed("PreBind", bind.profile, status, now() - started)
        return status == "Success"

    def _send_prepared(self, bind: Bind) -> None:
        (self.aside if bind.binder else self.unacknowledged).start(self._bind(bind))

    async def _bind(self, bind: Bind) -> None:
        if (failure := await self._attempt(bind)) is not None:
            (self.aside if bind.binder else self.unsettled).start(self._settle(bind, failure))

    async def _attempt(self, bind: Bind) -> RequestFailed | None:
        started = now()
        try:
            if not (bind.binder and await self._delegate(bind.binder, bind)):
                await self._post(bind)
        except RequestFailed as error:
            log.warning("binding %s to %s: %s", bind.pod, bind.node, error)
            self._metrics.passed("Bind", bind.profile, "Error", now() - started)
            return error
        self._metrics.passed("Bind", bind.profile, "Success", now() - started)
        self._succeed(bind)
        return None

    async def _delegate(self, extender: Extender, bind: Bind) -> bool:
        """Returns whether the extender made the binding."""
        assert self._extenders is not None
        if not self._client.may_write():
            raise NoReply("not sent: the Lease was not renewed in time")
        try:
            await self._extenders.bind(extender, bind)
        except RequestFailed as error:
            if not extender.ignorable:
                raise
            log.warning("binding %s without the ignorable extender: %s", bind.pod, error)
            return False
        return True

    async def _post(self, bind: Bind) -> None:
        pod = bind.pod
        metadata: dict[str, object] = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        if bind.moved_from:  # The API server copies it to the pod, in the same write.
            metadata["annotations"] = {MOVED_FROM: bind.moved_from}
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"kind": "Node", "name": bind.node},
        }
        self.unacknowledged.step_aside_if_delayed(self.unsettled)
        response = await self._client.request("POST", f"{pod_path(pod)}/binding", body)
        response.checked()

    def _succeed(self, bind: Bind) -> None:
        self._reporter.scheduled(bind)
        self._metrics.bound(bind, now())

    def _give_up(self, bind: Bind, message: str) -> None:
        self._scheduler.apply(BindRefused(bind.pod.uid, now()))
        self._reporter.failed(Wait(bind.pod, message, bind.profile, "", is_error=True))
        self._metrics.attempted(bind.profile, "error", now() - bind.tried)

    async def _settle(self, bind: Bind, failure: RequestFailed | None) -> None:
        """The pod stays assumed until a fresh read shows what happened."""
        backoff = Backoff()
        while failure is not None and not await self._is_bound_or_gone(bind):
            message = (
                str(failure) if bind.binder else f'running Bind plugin "DefaultBinder": {failure}'
            )
            if failure.is_final(backoff.tries) or (bind.binder and backoff.tries >= TRIES):
                self._give_up(bind, message)
                return
            if backoff.tries == TRIES:
                self._reporter.failed(Wait(bind.pod, message, bind.profile, is_error=True))
            await backoff.wait()
            if self._has_lost_its_node(bind):
                return
            failure = await self._attempt(bind)

    async def _is_bound_or_gone(self, bind: Bind) -> bool:
        pod, scheduler, node = bind.pod, self._scheduler, await read_node_of(self._client, bind.pod)
        if node is None:
            scheduler.apply(Deleted(pod, only="pods"))
        elif node == bind.node:
            self._succeed(bind)
        elif node and scheduler.pods.is_assumed(pod.uid):
            scheduler.apply(Updated(replace(pod, node_name=node), only="pods"))
        return node != ""

    def _has_lost_its_node(self, bind: Bind) -> bool:
        if is_lost := bind.node not in self._scheduler.pods.nodes:
            self._give_up(bind, f'node "{bind.node}" not found')
        return is_lost
