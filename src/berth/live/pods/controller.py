"""The pod controller: what the pod engine decides goes to its writers."""

import gc
import logging
from collections.abc import Sequence

from berth.api.core.membership import GroupApi
from berth.cluster.changes import Answered
from berth.cluster.scheduler import Decisions, Evict, Part, PodFault
from berth.kube.client.rest import Client
from berth.live.pods.binder import Binder
from berth.live.pods.evictor import Evictor
from berth.live.pods.group_watch import GroupWatch
from berth.live.pods.load_watch import LoadWatch
from berth.live.pods.metrics import PodMetrics
from berth.live.pods.reporter import MOST_QUEUED, Reporter
from berth.live.runner import Controller, Runner, now
from berth.live.tasks import Tasks
from berth.pods.decisions import Bind, GroupAttempt, GroupChanged, Wait
from berth.pods.extenders import Question

log = logging.getLogger(__name__)


class PodController(Controller):
    """kube-scheduler's I/O: bindings, evictions, conditions, events and calls to extenders."""

    def __init__(self, runner: Runner, client: Client, event_client: Client) -> None:
        super().__init__(runner)
        scheduler, wake = runner.scheduler, runner.wake
        self.subscribe(client, scheduler.pods.kinds, runner.update, runner.set_served)
        self._client, self._extenders = client, None
        if scheduler.pods.extenders:
            from berth.live.pods.extenders.calls import Extenders

            self._extenders = Extenders(runner)
        self._metrics = PodMetrics(runner)
        self._reporter = reporter = Reporter(scheduler, client, event_client, wake)
        self._binder = Binder(client, scheduler, reporter, self._metrics, self._extenders, wake)
        self._evictor = Evictor(client, scheduler, reporter, self._binder.cancel, wake)
        self._group_watch = GroupWatch(runner, client)
        self._load_watch = LoadWatch(runner, event_client)
        self._questions = Tasks("a question to an extender", wake)
        self._writes = (
            *(self._binder.unacknowledged, self._binder.unsettled, self._binder.aside),
            *(self._evictor.in_flight, self._evictor.retrying),
        )

    async def watch(self) -> None:
        # The watches take the lists' connections, and a burst of handshakes would hold up the
        # first binding.
        await self._client.open_spare()

    def start(self) -> None:
        gc.freeze()  # What was listed is long-lived: no collection need walk it again.
        if self._reporter.groups.stands_for_volcano:
            self._group_watch.follow(GroupApi.VOLCANO)
        pods = self.scheduler.pods
        log.info("scheduling, with %d nodes and %d bound pods", len(pods.nodes), len(pods.placed))

    async def run(self) -> None:
        await self._load_watch.run()

    def parts(self, now: float) -> Sequence[Part]:
        if not (self.synced and self._evictor.has_room and self._group_watch.is_ready()):
            return ()
        has_room = self._binder.has_room and self._reporter.backlog < MOST_QUEUED
        return ("evictions", "pods") if has_room else ("evictions",)

    def carry_out(self, decisions: Decisions, started: float) -> None:
        for each in decisions:
            if isinstance(each, Bind):
                self._binder.send(each)
                self._metrics.decided(each, now() - started)
            elif isinstance(each, Wait):
                self._reporter.failed(each)
                self._evictor.evict(each)
                self._binder.run_post_filter_write(each)
                self._metrics.decided(each, now() - started)
            elif isinstance(each, GroupAttempt):
                self._carry_out_for_gang(each, started)
            elif isinstance(each, GroupChanged):
                for key in each.keys:
                    self._reporter.groups.put(key)
            elif isinstance(each, Evict):
                self._evictor.evict(each.preemption)
            elif isinstance(each, PodFault):
                log.error("%s", each.error, exc_info=each.error.__cause__)
            elif isinstance(each, Question):
                self._questions.start(self._ask(each))

    def _carry_out_for_gang(self, attempt: GroupAttempt, started: float) -> None:
        self._metrics.attempted_group(attempt, seconds := now() - started)
        binds = [each for each in attempt.decisions if isinstance(each, Bind)]
        self._binder.send_together(binds, attempt.spare)
        for each in binds:
            self._metrics.decided(each, seconds / len(attempt.decisions))
        faults = [PodFault(attempt.fault)] if attempt.fault else []
        self.carry_out([*faults, *(e for e in attempt.decisions if isinstance(e, Wait))], started)

    def pump(self, now: float) -> float:
        self._reporter.pump(is_busy=bool(self._binder.unacknowledged or self._evictor.in_flight))
        return self._group_watch.due

    def drain(self) -> int:
        """A pod that waits for its volumes, or for an extender, is left to the next leader."""
        self._questions.cancel()
        self.pump(now())
        return sum(map(len, self._writes)) + self._reporter.backlog

    async def close(self) -> None:
        for each in *self._writes, self._binder.preparing, self._questions, self._group_watch.tasks:
            each.cancel()
        if self._extenders is not None:
            await self._extenders.close()

    async def _ask(self, question: Question) -> None:
        assert self._extenders is not None
        try:
            answer = await self._extenders.ask(question)
        except Exception as error:  # Unanswered, it would stop every pod that uses the extender.
            log.exception("asking about %s failed", question.pod)
            answer = f"berth failed on this pod: {error!r}"
        started = now()
        self.carry_out(self.scheduler.apply(Answered(question, answer, started)), started)
