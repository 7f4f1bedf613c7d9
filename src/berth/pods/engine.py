"""The pod engine: objects and a time in, decisions out as data."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

from berth.api import kinds
from berth.api.codec.kind import Kind
from berth.api.core.node import Node
from berth.api.core.pod import Pod, counted_under
from berth.api.kinds import Object
from berth.api.pod_groups import GROUP_KINDS
from berth.config.scheduler.configuration import SchedulerConfig
from berth.pods.cache.state import ClusterState
from berth.pods.cluster_events import ClusterEvent
from berth.pods.cycle import Assessment, SchedulingCycle
from berth.pods.decisions import AttemptError, Bind, GroupAttempt, GroupChanged, Wait
from berth.pods.event_handlers import EventHandlers
from berth.pods.extenders import Answer, Question
from berth.pods.filters import PodFilters
from berth.pods.framework.interface import Plugin, Reservation
from berth.pods.framework.runtime import Framework, Plan
from berth.pods.framework.score_cache import NodeScores
from berth.pods.gang.holds import HoldOwner, Holds, ReservationHook
from berth.pods.gang.placer import Placer
from berth.pods.groups.members import PodGroups
from berth.pods.groups.rules import GroupRules
from berth.pods.plugins import PLUGINS
from berth.pods.plugins.load.tracker import Loads
from berth.pods.queries import ClusterView, NodeLister
from berth.pods.queue.scheduling_queue import QueuedPodInfo, SchedulingQueue
from berth.pods.schedule_one import Attempts, Decision
from berth.pods.trial import Trial

__all__ = ["KINDS", "AttemptError", "Bind", "HoldOwner", "PodEngine", "Wait"]

_OWN_KINDS = (kinds.NAMESPACE, kinds.SERVICE, *kinds.CONTROLLERS, kinds.NODE, kinds.POD)
# All that an engine can read, in the order in which it is best told.
KINDS = (*dict.fromkeys(kind for each in PLUGINS.values() for kind in each.reads), *_OWN_KINDS)


class AdmissionHooks(NamedTuple):
    """What the pod engine asks of admission."""

    pre_enqueue: Callable[[Pod], str]  # Why a pod must stay out of the queue, if it must.
    holds: ReservationHook | None = None


class PodEngine:
    """Decides which node each pod gets: kube-scheduler's Scheduler, without its I/O.

    Each Bind is assumed at once, and stays so until the pod is seen bound, or is refused.
    """

    def __init__(
        self,
        config: SchedulerConfig,
        seed: int = 0,
        any_scheduler_name: bool = False,
        time_passes: bool = True,
        plugins: Mapping[str, type[Plugin]] = PLUGINS,
        admission: Callable[["PodEngine"], AdmissionHooks] | None = None,
    ) -> None:
        """`admission` builds what stands above this engine, which needs the engine in its turn.

        Unless `time_passes`, no pod backs off and no namespace pauses.
        """
        self.features = config.features
        self._state = ClusterState(config.features)
        self.extenders = config.extenders
        self._frameworks = {
            profile.name: Framework(profile, config.extenders, plugins, self._state)
            for profile in config.profiles
        }
        self._fallback = self._frameworks[config.profiles[0].name] if any_scheduler_name else None
        read = {kind for framework in self._frameworks.values() for kind in framework.kinds}
        # What this engine's profiles read.
        self.kinds = (*(kind for kind in KINDS if kind in read), *_OWN_KINDS)

        backoff = (config.initial_backoff, config.max_backoff) if time_passes else None
        self._queue = SchedulingQueue(self._state.listers, backoff, config.longest_parked)
        # The read-only queries.
        self.nodes = NodeLister(self._state.nodes)
        self.placed: Mapping[str, Pod] = MappingProxyType(self._state.placed)  # By uid, with holds.
        self.view = ClusterView(self._state, self._queue)
        reads_annotations = any(each.tells_pods_apart for each in self._frameworks.values())
        self.profiles = tuple(self._frameworks)
        self.groups = PodGroups(self._state, trusts_status=not time_passes)
        self._event_handlers = EventHandlers(
            self._state, self._queue, self.groups, self.profile_of, self.obstacle, reads_annotations
        )
        self._cycle = SchedulingCycle(self._state, self._plan, seed)
        self.placer = Placer(self._state, self._cycle, pauses=time_passes)
        self.group_rules = GroupRules(
            self._state,
            self._queue,
            self.groups,
            self._cycle,
            self.placer,
            self._framework,
            self.hold_for,
        )
        self._attempts = Attempts(
            self._state,
            self._queue,
            self._event_handlers,
            self._cycle,
            self._framework,
            self.group_rules,
            pauses=time_passes,
        )
        self.moved_from = self._attempts.moved_from
        self.holds = Holds(self._state, self._queue, self._cycle)
        hooks = admission(self) if admission else None
        self._pre_enqueue = hooks.pre_enqueue if hooks else None
        self._reservation_hook: HoldOwner | None = None
        if hooks and (hook := hooks.holds) is not None:
            self.put_first(hook)
            self._state.is_queued, self._queue.on_change = hook.is_queued, hook.on_event

    def put_first(self, owner: HoldOwner) -> HoldOwner | None:
        """Gives the owner of holds that there was, to which this one must pass on its calls."""
        before = self._reservation_hook
        self._reservation_hook = self._attempts.reservation_hook = owner
        return before

    def update(self, obj: Object) -> None:
        """The object was added or changed."""
        self._event_handlers.update(obj)
        if self._reservation_hook is not None and isinstance(obj, Pod):
            self._reservation_hook.notice(obj)

    def start_on(self, objects: Collection[Object]) -> None:
        """A quicker `update` for a cluster's objects but its pods, before the engine has any."""
        self._state.set_first_nodes({o.name: o for o in objects if isinstance(o, Node)}.values())
        for obj in objects:
            if not isinstance(obj, Node):
                self._event_handlers.update(obj)

    def start_with(self, bound: Iterable[Pod], now: float) -> None:
        """A quicker `update` for many bound pods, before the engine has seen any pod."""
        assert not self._state.placed and not self._queue.infos
        if self._state.learners:
            for pod in (bound := list(bound)):
                self._event_handlers.teach(pod)
        features = self._state.features
        self._state.place_all(
            [counted_under(features, pod) if pod.resource_status else pod for pod in bound]
        )
        self._state.now = now
        for pod in filter(attrgetter("group"), self.placed.values()):
            self.groups.notice(pod, self.profile_of(pod))
        if self._reservation_hook is not None:
            for pod in self.placed.values():
                self._reservation_hook.notice(pod)

    def remove(self, obj: Object) -> None:
        self._event_handlers.remove(obj)
        if self._reservation_hook is not None and isinstance(obj, Pod):
            self._reservation_hook.notice(obj)

    def set_served(self, kind: Kind, is_served: bool) -> None:
        """A pod that needs a plugin whose kind cannot be read waits, and says so."""
        if kind in GROUP_KINDS:
            self.groups.set_served(kind, is_served)
            return
        (self._state.unserved.discard if is_served else self._state.unserved.add)(kind)
        self._state.version += 1
        self._state.groupings += 1
        self._event_handlers.wake(ClusterEvent)

    def advance(self, now: float) -> None:
        """Wakes the pods that wait for load to fall, if time alone has lowered it."""
        self._state.now = now
        if self._state.tracks(Loads) and (loads := self._state.tracker(Loads)).has_cooled:
            loads.has_cooled = False
            self._queue.wake_on(ClusterEvent.NODE_LOAD)

    def wake_for_extenders(self) -> None:
        """They read parts of a node that berth does not, such as its annotations."""
        self._queue.wake_on(ClusterEvent.NODE_OTHER)

    def reconsider(self, pods: Iterable[Pod]) -> None:
        """Asks again whether these pods, if they still have no node, may be in the queue."""
        self._event_handlers.reconsider(pods)

    def nominate(self, uid: str, node: str) -> None:
        """If the pod is in the queue, the node is kept for it, and it is tried there first."""
        if (info := self._queue.infos.get(uid)) is not None:
            self._event_handlers.nominate(info, node)
            if not info.is_set_aside:
                self._queue.wake(info)
                self._queue.activate(info, is_first=True)  # A nomination keeps no devices.

    @property
    def avoided(self) -> Set[str]:
        return self._event_handlers.avoided

    def avoid(self, names: Set[str]) -> None:
        """From now on these nodes, and no others, count as having a PreferNoSchedule taint."""
        self._event_handlers.avoid(names)

    def decide(self, now: float) -> Bind | Wait | GroupAttempt | GroupChanged | None:
        """Tries the next pod, and asks no extender. None: no pod is due before `next_due`."""
        return self._attempts.schedule_one(now, False)  # type: ignore[return-value]

    def decide_or_ask(self, now: float) -> Decision | None:
        """`decide` for a driver that can reach extenders. Every question must get an `answer`.

        None may also mean that a pod was set aside, and then `next_due` is at once.
        """
        return self._attempts.schedule_one(now, bool(self.extenders))

    def answer(self, question: Question, answer: Answer | str, now: float) -> Decision | None:
        """A text is an extender's error. None means that the pod has gone, or starts again."""
        return self._attempts.resume(question, answer, now)

    def next_due(self) -> float:
        return -math.inf if self.groups.changed else self._queue.next_due()

    def refuse(self, uid: str, now: float) -> None:
        """The pod's Bind certainly did not happen."""
        node = self.placed[uid].node_name if uid in self.placed else ""
        if (info := self._event_handlers.cancelled.pop(uid, None)) is not None:
            if self._queue.has(info):
                self._queue.add_after_error(info, now)
        elif (info := self._forget(uid)) is not None:
            if not info.pod.terminating:
                self._queue.add_after_error(info, now)
                if info.pod.group is not None:
                    self._attempts.of_groups.keep_room(info, node)
            if self._reservation_hook is not None:
                self._reservation_hook.notice(info.pod)

    def cancel(self, uid: str) -> None:
        """Frees the node of a victim that is still in PreBind. It is tried again after `refuse`."""
        if (info := self._forget(uid)) is not None:
            if not info.pod.terminating:
                self._queue.set_aside(info, "backoff")
                self._event_handlers.cancelled[uid] = info
            if self._reservation_hook is not None:
                self._reservation_hook.notice(info.pod)
        self._event_handlers.evictions.succeed(uid)

    def _forget(self, uid: str) -> QueuedPodInfo | None:
        if (info := self._event_handlers.assumed.pop(uid, None)) is not None:
            self._state.unplace(uid)
            self._queue.wake_on(ClusterEvent.POD_LEFT)
            if self._state.features.nominated_node_name_for_expectation:
                info.nomination = ""  # The watch may yet show the one that was written for PreBind.
        return info

    def release(self, reservations: Iterable[Reservation]) -> None:
        self._state.version += 1
        self._event_handlers.wake([change for each in reservations if (change := each.release())])

    def spare(self, victim: Pod, why: str, now: float) -> list[Wait]:
        """The victim could not be evicted. Gives what to tell the pods that waited for that."""
        infos = self._event_handlers.evictions.fail(victim.uid)
        if self._reservation_hook is not None:
            self._reservation_hook.spare(victim)
        return [self._attempts.set_back(info, why, now) for info in infos]

    @property
    def assumed_count(self) -> int:
        return len(self._event_handlers.assumed)

    def assumed(self, uid: str) -> Pod | None:
        """The newest copy of a pod whose binding is not yet seen."""
        info = self._event_handlers.assumed.get(uid)
        return info.pod if info else None

    def is_assumed(self, uid: str) -> bool:
        return uid in self._event_handlers.assumed

    def waiting(self, uid: str) -> Pod | None:
        """The newest copy of a pod that is in the queue."""
        info = self._queue.infos.get(uid)
        return info.pod if info else None

    def is_pending(self, uid: str) -> bool:
        return uid in self._queue.infos or uid in self._event_handlers.gated

    def is_gated(self, uid: str) -> bool:
        return uid in self._event_handlers.gated

    def gated(self) -> list[Pod]:
        return list(self._event_handlers.gated.values())

    def pending(self) -> list[Pod]:
        """The pods with no node that some profile takes."""
        return [info.pod for info in tuple(self._queue.infos.values())] + self.gated()

    def obstacle(self, pod: Pod) -> str:
        """Why a pod with no node stays out of the queue, if it does."""
        framework = self._frameworks.get(pod.shape.scheduler_name, self._fallback)
        if framework is None:
            return f'no profile is named "{pod.shape.scheduler_name}", the pod\'s schedulerName'
        if pod.terminating:
            return f"skip schedule deleting pod: {pod}"
        return framework.gate(pod) or (self._pre_enqueue(pod) if self._pre_enqueue else "")

    def profile_of(self, pod: Pod) -> str | None:
        framework = self._frameworks.get(pod.shape.scheduler_name, self._fallback)
        return framework.name if framework else None

    def hold_for(self, pod: Pod) -> Pod | None:
        """A hold that the pod would take the place of."""
        return self._reservation_hook.hold_for(pod) if self._reservation_hook else None

    def is_unverified(self, pod: Pod) -> bool:
        """Whether an extender has a say in this pod that `decide` and `assess` do not hear."""
        extenders = self._framework(pod).extenders_for(pod)
        return any(
            each.filter_verb or each.prioritize_verb or each.preempt_verb for each in extenders
        )

    def assess(self, pod: Pod) -> Assessment:
        """Judges a pod that some profile takes, and changes nothing."""
        return self._cycle.ask(self._cycle.assess, pod)

    def node_scores(self, pod: Pod) -> NodeScores | None:
        """The totals alone, which is much quicker than `assess`."""
        return self._cycle.ask(self._cycle.node_scores, pod)

    def filters(self, pod: Pod) -> PodFilters:
        """For many questions about a pod that some profile takes."""
        return PodFilters(pod, self._cycle, self._state)

    def trial(self) -> Trial:
        """For a `with` block, in which to change the cluster and ask questions of it."""
        return self._cycle.trial(self._keep_trial)

    def _keep_trial(self, removed: list[Pod], added: list[Pod]) -> None:
        """Its pods are taken in as if they had been seen deleted and bound."""
        added = [self._state.unplace(pod.uid) for pod in added if not pod.is_hold]
        for pod in removed:
            if not pod.is_hold:
                self.remove(pod)
        for pod in added:
            self.update(pod)
        self._event_handlers.wake(ClusterEvent)

    def _framework(self, pod: Pod) -> Framework:
        framework = self._frameworks.get(pod.shape.scheduler_name, self._fallback)
        assert framework is not None
        return framework

    def _plan(self, pod: Pod) -> Plan:
        return self._framework(pod).plan(pod)
