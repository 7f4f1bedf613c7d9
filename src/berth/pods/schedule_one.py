"""Takes a pod from the queue to a decision, and assumes it: kube-scheduler's schedule_one.go."""

import math
from collections.abc import Callable
from typing import TypeAlias

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.pods.budget import OverBudget
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.cycle import SchedulingCycle, reserve
from berth.pods.decisions import AttemptError, Bind, GroupAttempt, GroupChanged, Wait
from berth.pods.event_handlers import EventHandlers, counts_alike
from berth.pods.extenders import Answer, ExtenderCycle, ExtenderQueue, Question
from berth.pods.framework.candidates import Candidate
from berth.pods.framework.fit_error import Awaited, Diagnosis, FitError
from berth.pods.framework.interface import PluginError
from berth.pods.framework.runtime import Framework, Plan
from berth.pods.gang.holds import HoldOwner
from berth.pods.groups.rules import UNSCHEDULABLE, GroupRules
from berth.pods.queue.scheduling_queue import QueuedPodInfo, SchedulingQueue
from berth.pods.schedule_group import GroupAttempts

Decision: TypeAlias = Bind | Wait | Question | GroupAttempt | GroupChanged

_ANY_CHANGE = Awaited(frozenset(ClusterEvent), (), frozenset())
_PREEMPTING = " preemption: found a potential placement for pod on node {}, preempting {} victims"
_PAUSED = "its namespace is over its budget of work, and pauses while other pods have their turn"


class Attempts:
    """Runs one scheduling attempt at a time. `_scheduling_cycle` is the outline of each."""

    def __init__(
        self,
        state: ClusterState,
        queue: SchedulingQueue,
        event_handlers: EventHandlers,
        cycle: SchedulingCycle,
        framework: Callable[[Pod], Framework],
        group_rules: GroupRules,
        pauses: bool,
    ) -> None:
        """`pauses` is False where no time passes, and so no other pod gains by a pause."""
        self._pauses = pauses
        self._state, self._queue, self._event_handlers = state, queue, event_handlers
        self._cycle, self._framework = cycle, framework
        self._groups = event_handlers.groups
        self.of_groups = GroupAttempts(
            state, queue, event_handlers, cycle, group_rules, self, pauses
        )
        self._extender_queue = ExtenderQueue(queue)
        self.reservation_hook: HoldOwner | None = None
        self.moved_from: dict[str, str] = {}  # By a replacement's uid, for its Bind.

    def schedule_one(self, now: float, asks_extenders: bool) -> Decision | None:
        """Upstream's ScheduleOne. None: no pod is due, or the next one waits for busy extenders."""
        if self._groups.changed and (news := self.of_groups.review()):
            return news
        if asks_extenders:
            self._extender_queue.activate_next()
        if not isinstance(info := self._next_pod(now), QueuedPodInfo):
            return info
        self._state.now, extenders = now, None
        if info.pod.group is not None and (decision := self.of_groups.schedule(info)):
            return decision
        if asks_extenders and (interested := self._framework(info.pod).extenders_for(info.pod)):
            extenders = ExtenderCycle(info, interested, self._cycle, self._state)
            if self._extender_queue.must_wait(info, extenders.node_extenders):
                return None
        return self._scheduling_cycle(info, extenders)

    def resume(self, question: Question, answer: Answer | str, now: float) -> Decision | None:
        """Goes on with the attempt that asked. A text is an extender's error."""
        self._state.now, extenders = now, self._extender_queue.close(question)
        if not self._queue.has(info := extenders.info):
            return None
        if not counts_alike(question.pod, info.pod):
            self._queue.activate(info)
            return None
        if isinstance(answer, str):
            raise AttemptError(self.set_back(info, answer, now))
        self._queue.remove(info.pod.uid)
        missed_events = extenders.event_count != self._queue.event_count
        decision = self._scheduling_cycle(info, extenders, answer)
        if missed_events:  # They may help the pod, if it has been found unschedulable.
            self._queue.wake(info)
        return decision

    def _scheduling_cycle(
        self, info: QueuedPodInfo, extenders: ExtenderCycle | None, answer: Answer | None = None
    ) -> Decision | None:
        """Upstream's schedulingCycle. With extenders it is entered again with each answer."""
        pod, budget, hook = info.pod, self._state.budget, self.reservation_hook
        try:
            # 1. A pod of an admitted Workload takes the room that is held for it, or waits for it.
            hold = hook.take_hold(pod) if hook is not None and answer is None else None
            if hold and (decision := self._use_hold(info, hold, extenders)):
                return decision
            with budget.attempt(pod, self._state.now, self._pauses):
                # 2. PreFilter and PreScore, once for all the pods that look alike.
                plan = self._framework(pod).plan(pod)
                budget.spent += plan.work
                # 3. Filter, Score and selectHost, or PostFilter if no node is feasible.
                result: Row | FitError | Question | None
                if extenders is None:
                    result = self._cycle.choose(pod, plan)
                else:
                    result = extenders.schedule_pod(plan, answer)
            # 4. Assume the pod, or preempt and requeue it, or wait for an extender.
            if isinstance(result, Row):
                return self.assume(info, plan, result)
            if isinstance(result, FitError):
                return self._handle_failure(info, plan, result)
            assert extenders is not None
            return self._extender_queue.ask(extenders, result)
        except OverBudget as error:
            return self._handle_over_budget(info, error)
        except Exception as error:
            raise self.attempt_error(info, error) from error

    def set_back(self, info: QueuedPodInfo, message: str, now: float) -> Wait:
        """After an error the pod loses its nomination, and sits out a whole backoff."""
        if info.pod.uid in self._state.nominations.pods:
            self._event_handlers.nominate(info, "")
        self._queue.add_after_error(info, now)
        return Wait(
            info.pod, message, self._framework(info.pod).name, info.nomination, is_error=True
        )

    def profile_of(self, pod: Pod) -> str:
        return self._framework(pod).name

    def _next_pod(self, now: float) -> QueuedPodInfo | Wait | None:
        """The next pod whose namespace has budget left, or word to one that it has none."""
        budget = self._state.budget
        while (info := self._queue.pop(now)) is not None and budget.debts:
            if (until := budget.paused_until(info.pod.namespace)) <= now:
                break
            has_reason = info.was_deferred or info.failures
            self._queue.defer(info, until)
            if not has_reason:
                return Wait(info.pod, _PAUSED, self._framework(info.pod).name)
        return info

    def _use_hold(
        self, info: QueuedPodInfo, hold: Pod | str, extenders: ExtenderCycle | None
    ) -> Bind | Wait | None:
        """A text says why the pod must wait. None: the extenders have yet to have their say."""
        plan = self._framework(info.pod).plan(info.pod)
        if isinstance(hold, str):
            return self._handle_failure(info, plan, FitError(hold, _ANY_CHANGE))
        if extenders is not None and extenders.node_extenders:
            self._event_handlers.nominate(info, hold.node_name)  # This keeps the room meanwhile.
            return None
        return self.assume(info, plan, self._state.nodes.by_name[hold.node_name])

    def assume(self, info: QueuedPodInfo, plan: Plan, row: Row) -> Bind:
        """Upstream's Reserve and assume. The binding cycle is the driver's."""
        pod, node = info.pod, row.node.name
        reservations = reserve(pod, plan, row)
        self._state.place(replace(pod, node_name=node))
        self._event_handlers.assume(info)
        if self.reservation_hook is not None:
            self.reservation_hook.notice(pod)
        binder = next((e for e in plan.extenders if e.bind_verb), None) if plan.extenders else None
        return Bind(
            pod,
            node,
            plan.profile.name,
            reservations,
            binder,
            info.failures + 1,
            info.first_tried,
            info.tried,
            info.was_flushed,
            self.moved_from.get(pod.uid, "") if self.moved_from else "",
        )

    def _handle_failure(self, info: QueuedPodInfo, plan: Plan, failure: FitError) -> Wait:
        pod, candidates = info.pod, failure.candidates
        if pod.group is not None:
            self._groups.explain(pod.group.key, UNSCHEDULABLE)
        chosen = self._cycle.choose_victims(pod, candidates) if candidates else None
        return self.requeue(info, plan, failure, chosen)

    def requeue(
        self, info: QueuedPodInfo, plan: Plan, failure: FitError, chosen: Candidate | None
    ) -> Wait:
        """Upstream's prepareCandidate, if there are victims, and handleSchedulingFailure."""
        victims: tuple[Pod, ...] = ()
        holds: list[Pod] = []
        outcome = ""
        if chosen is not None:
            node, victims, _ = chosen
            if self._state.features.reports_preemption and failure.candidates:
                outcome = _PREEMPTING.format(node, len(victims))
            holds = [each for each in victims if each.is_hold]
            victims = tuple(each for each in victims if not each.is_hold)
            self._clear_lower_nominations(info.pod, node)
            self._event_handlers.nominate(info, node)
        elif not failure.keeps_nomination and info.pod.uid in self._state.nominations.pods:
            self._event_handlers.nominate(info, "")
        info.failures += 1
        if not self._event_handlers.evictions.begin(info, victims):
            # A nominated pod also waits to learn that its nomination is void.
            shortage = None if info.pod.uid in self._state.nominations.pods else failure.shortage
            self._queue.add_unschedulable(info, failure.awaited, self._state.now, shortage)
        for hold in holds:
            assert self.reservation_hook is not None
            self.reservation_hook.preempt_hold(hold, info.pod)
        diagnosis = failure.cause if type(failure.cause) is Diagnosis else None
        return Wait(
            pod=info.pod,
            message=(diagnosis or failure).message + outcome,
            profile=plan.profile.name,
            nomination=info.nomination,
            post_filter_write=failure.post_filter_write,
            victims=victims,
            is_error=failure.is_error,
            considered_preemption=failure.considered_preemption,
            diagnosis=diagnosis,
        )

    def _clear_lower_nominations(self, preemptor: Pod, node: str) -> None:
        """Lower pods that were nominated to the node may no longer fit there, and try again."""
        for other in tuple(self._state.nominations.by_node.get(node, {}).values()):
            is_sibling = other.group and preemptor.group and other.group.key == preemptor.group.key
            if other.shape.priority < preemptor.shape.priority and not is_sibling:
                if (info := self._queue.infos.get(other.uid)) is None:  # It is gated.
                    self._state.nominate(other.uid, None)
                else:
                    self._event_handlers.nominate(info, "")
                    self._queue.wake(info)

    def _handle_over_budget(self, info: QueuedPodInfo, error: OverBudget) -> Wait:
        pod, now = info.pod, self._state.now
        if error.is_final:
            if pod.uid in self._state.nominations.pods:
                self._event_handlers.nominate(info, "")
            info.failures += 1
            self._queue.add_unschedulable(info, Awaited.of([]), now)
        else:
            # It goes behind the other pods of its namespace.
            until = self._state.budget.paused_until(pod.namespace)
            self._queue.defer(info, math.nextafter(until, math.inf))
        return Wait(pod, str(error), self._framework(pod).name, info.nomination)

    def attempt_error(self, info: QueuedPodInfo, error: Exception) -> AttemptError:
        known = isinstance(error, PluginError)
        message = str(error) if known else f"berth failed on this pod: {error!r}"
        return AttemptError(self.set_back(info, message, self._state.now))
