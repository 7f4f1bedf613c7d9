"""The pod engine: objects and a time in, decisions out as data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from berth.api import kinds
from berth.api.kinds import Auxiliary, Kind, Object
from berth.api.node import Node
from berth.api.pod import Pod
from berth.config.scheduler import SchedulerConfig
from berth.pods.change import Change
from berth.pods.cycle import Assessment, Cycle, reserve
from berth.pods.plan import Planner
from berth.pods.plugin import Errand, Plugin, Reservation
from berth.pods.plugins import PLUGINS
from berth.pods.queue import Entry, PodQueue
from berth.pods.state import ClusterState
from berth.pods.trial import Trial
from berth.pods.views import Row

_OWN_KINDS = (kinds.NAMESPACE, kinds.SERVICE, *kinds.CONTROLLERS, kinds.NODE, kinds.POD)
# All that an engine can read, in the order in which it is best told.
KINDS = (*dict.fromkeys(kind for each in PLUGINS.values() for kind in each.reads), *_OWN_KINDS)


class Bind(Struct, frozen=True, gc=False):
    pod: Pod
    node: str
    profile: str
    # To be written first, and then handed to `release`. Offline they are simply kept.
    reservations: tuple[Reservation, ...] = ()


class Wait(Struct, frozen=True, gc=False):
    pod: Pod
    message: str
    profile: str
    clears_nomination: bool = False
    errand: Errand | None = None


class AttemptError(Exception):
    """A fault in a plugin. The pod is retried after a backoff, and the engine can go on."""

    def __init__(self, wait: Wait) -> None:
        super().__init__(f"{wait.pod}: {wait.message}")
        self.wait = wait


class PodEngine:
    """Assumes each Bind at once. It stays assumed until the pod is seen bound, or is refused."""

    def __init__(
        self,
        config: SchedulerConfig,
        seed: int = 0,
        any_scheduler_name: bool = False,
        timeless: bool = False,
        plugins: Mapping[str, type[Plugin]] = PLUGINS,
    ) -> None:
        self.state = ClusterState()
        self._planners = {
            profile.name: Planner(profile, config.extenders, plugins, self.state)
            for profile in config.profiles
        }
        self._fallback = self._planners[config.profiles[0].name] if any_scheduler_name else None
        backoff = None if timeless else (config.initial_backoff, config.max_backoff)
        self._queue = PodQueue(self.state.catalog, backoff)
        self._cycle = Cycle(self.state, seed)
        self._assumed: dict[str, Entry] = {}
        self._trials: list[Trial] = []
        self._gated: dict[str, Pod] = {}
        # Says why a pod must stay out of the queue, for an engine above this one.
        self.doorman: Callable[[Pod], str] | None = None
        read = {kind for planner in self._planners.values() for kind in planner.kinds}
        # What this engine's profiles read.
        self.kinds = (*(kind for kind in KINDS if kind in read), *_OWN_KINDS)

    def update(self, obj: Object) -> None:
        """The object was added or changed."""
        if isinstance(obj, Pod):
            if obj.finished:
                self._remove_pod(obj.uid)
            elif obj.node_name:
                self._update_bound(obj)
            else:
                self._update_pending(obj)
        elif isinstance(obj, Node):
            row = self.state.nodes.by_name.get(obj.name)
            if (old := row.node if row else None) != obj:
                self.state.set_node(obj)
                self._wake_for_node(old, obj)
        elif isinstance(obj, Auxiliary):
            self._wake(self.state.learn(obj, exists=True))
        elif self.state.set_grouping(obj, exists=True):
            self._queue.wake_on(Change.GROUPING)

    def start_with(self, bound: Iterable[Pod]) -> None:
        """A quicker `update` for many bound pods, before the engine has seen any pod."""
        assert not self.state.placed and not self._queue.entries
        self.state.place_all(bound)

    def remove(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            self._remove_pod(obj.uid)
        elif isinstance(obj, Node):
            if obj.name in self.state.nodes.by_name:
                self.state.remove_node(obj.name)
                self._queue.wake_on(Change.NODE_REMOVED)
        elif isinstance(obj, Auxiliary):
            self._wake(self.state.learn(obj, exists=False))
        elif self.state.set_grouping(obj, exists=False):
            self._queue.wake_on(Change.GROUPING)

    def set_served(self, kind: Kind, is_served: bool) -> None:
        """A pod that needs a plugin whose kind the API server lacks waits, and says so."""
        (self.state.unserved.discard if is_served else self.state.unserved.add)(kind)
        self.state.version += 1
        self._wake(Change)

    def release(self, reservations: Iterable[Reservation]) -> None:
        self.state.version += 1
        self._wake([change for each in reservations if (change := each.release())])

    def _wake(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self._queue.wake_on(change)
            if change is Change.DEVICES:
                self.reconsider([pod for pod in self._gated.values() if pod.shape.device_claims])

    def reconsider(self, pods: Iterable[Pod]) -> None:
        """Asks again whether these pods, if they still have no node, may be in the queue."""
        for each in pods:
            if pod := self._gated.get(each.uid) or self.waiting(each.uid):
                self._update_pending(pod)

    def gated(self) -> list[Pod]:
        return list(self._gated.values())

    def decide(self, now: float) -> Bind | Wait | None:
        """Tries the next pod. None means that none is worth trying before `next_due`."""
        entry = self._queue.pop(now)
        if entry is None:
            return None
        self.state.now, pod = now, entry.pod
        planner = self._planner(pod)
        try:
            chosen = self._cycle.choose(pod, plan := planner.plan(pod))
            reservations = reserve(pod, plan, chosen) if isinstance(chosen, Row) else ()
        except Exception as error:
            self._queue.retry(entry, now)
            raise AttemptError(
                Wait(pod, f"berth failed on this pod: {error!r}", planner.name)
            ) from error
        if isinstance(chosen, Row):
            return self._assume(entry, chosen.node.name, planner, reservations)
        clears_nomination = bool(pod.nominated_node) and not chosen.keeps_nomination
        if clears_nomination:
            self._nominate(pod.uid, None)
        self._queue.park(entry, chosen.awaited, now)
        return Wait(pod, chosen.message, planner.name, clears_nomination, chosen.errand)

    def next_due(self) -> float:
        return self._queue.next_due()

    def refuse(self, uid: str, now: float) -> None:
        """The pod's Bind certainly did not happen."""
        if (entry := self._assumed.pop(uid, None)) is not None:
            self.state.unplace(uid)
            self._queue.wake_on(Change.POD_LEFT)
            self._queue.retry(entry, now)

    def is_assumed(self, uid: str) -> bool:
        return uid in self._assumed

    def waiting(self, uid: str) -> Pod | None:
        """The newest copy of a pod that is in the queue."""
        entry = self._queue.entries.get(uid)
        return entry.pod if entry else None

    def pending(self) -> list[Pod]:
        """The pods with no node that some profile takes."""
        return [entry.pod for entry in tuple(self._queue.entries.values())] + [
            *self._gated.values()
        ]

    def obstacle(self, pod: Pod) -> str:
        """Why a pod with no node stays out of the queue, if it does."""
        planner = self._planners.get(pod.shape.scheduler_name, self._fallback)
        if planner is None:
            return f'no profile is named "{pod.shape.scheduler_name}", the pod\'s schedulerName'
        if pod.terminating:
            return f"skip schedule deleting pod: {pod}"
        return planner.gate(pod) or (self.doorman(pod) if self.doorman else "")

    def profile_of(self, pod: Pod) -> str | None:
        planner = self._planners.get(pod.shape.scheduler_name, self._fallback)
        return planner.name if planner else None

    def assess(self, pod: Pod) -> Assessment:
        """Judges a pod that some profile takes, and changes nothing."""
        return self._cycle.assess(pod, self._planner(pod).plan(pod))

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Trials nest. Only the innermost may be used, and the engine may not until all end.

        A pod that a kept trial placed is a hold: every plugin counts it until it is claimed,
        seen bound, or removed.
        """
        trial = Trial(self.state, lambda pod: self._cycle.choose(pod, self._planner(pod).plan(pod)))
        generator = self._cycle.random.getstate()
        self._trials.append(trial)
        try:
            yield trial
        except BaseException:
            trial.kept = False
            raise
        finally:
            self._trials.pop()
            if not trial.kept:
                trial.undo()
                self._cycle.random.setstate(generator)
            elif self._trials:
                self._trials[-1].steps += trial.steps
            else:
                self._settle(trial)

    def claim(self, hold_uid: str, uid: str) -> Bind | None:
        """Swaps a hold for a queued pod in one step, if the pod fits where the hold is."""
        entry = self._queue.entries[uid]
        planner = self._planner(entry.pod)
        hold = self.state.unplace(hold_uid)
        row = self.state.nodes.by_name.get(hold.node_name)
        if row is None or not self._cycle.fits(plan := planner.plan(entry.pod), row):
            self.state.place(hold)
            return None
        self._queue.remove(uid)
        if not _counts_alike(hold, entry.pod):
            self._queue.wake_on(Change.POD_LEFT)
        return self._assume(entry, hold.node_name, planner, reserve(entry.pod, plan, row))

    def _planner(self, pod: Pod) -> Planner:
        planner = self._planners.get(pod.shape.scheduler_name, self._fallback)
        assert planner is not None
        return planner

    def _assume(
        self, entry: Entry, node: str, planner: Planner, reservations: tuple[Reservation, ...]
    ) -> Bind:
        pod = entry.pod
        self._assumed[pod.uid] = entry
        self.state.place(replace(pod, node_name=node))
        if pod.nominated_node:
            self._nominate(pod.uid, None)
        self._queue.wake_on_arrival(pod)
        return Bind(pod, node, planner.name, reservations)

    def _settle(self, trial: Trial) -> None:
        for before, after in trial.steps:
            if isinstance(after, Node):
                assert not isinstance(before, Pod)
                self._wake_for_node(before, after)
            elif isinstance(before, Pod):
                self._assumed.pop(before.uid, None)
                self._queue.wake_on(Change.POD_LEFT)
            elif after is not None and after.uid in self.state.placed:
                if (entry := self._queue.remove(after.uid)) is not None:
                    self._assumed[after.uid] = entry
                    self._nominate(after.uid, None)
                self._queue.wake_on_arrival(after)

    def _update_bound(self, pod: Pod) -> None:
        old = self.state.placed.get(pod.uid)
        if old is not None:
            self._assumed.pop(pod.uid, None)
            self._replace_placed(old, pod)
            return
        if pod.uid in self._queue.entries or pod.uid in self._gated:  # Something else bound it.
            self._remove_pod(pod.uid)
        self.state.place(pod)
        self._queue.wake_on_arrival(pod)

    def _replace_placed(self, old: Pod, new: Pod) -> None:
        if old.node_name == new.node_name and _counts_alike(old, new):
            self.state.refresh(new)
            return
        self.state.unplace(old.uid)
        self.state.place(new)
        usage = dict(new.usage)
        if old.node_name != new.node_name or any(usage.get(n, 0) < was for n, was in old.usage):
            self._queue.wake_on(Change.POD_LEFT)
        if (old.labels, old.terminating) != (new.labels, new.terminating):
            self._queue.wake_on(Change.POD_RELABELLED)
        self._queue.wake_on_arrival(new)

    def _update_pending(self, pod: Pod) -> None:
        if (placed := self.state.placed.get(pod.uid)) is not None:
            # A pod never leaves its node, so unless it is only assumed there, this is old news.
            if (entry := self._assumed.get(pod.uid)) is not None:
                entry.pod = pod
                self._replace_placed(placed, replace(pod, node_name=placed.node_name))
        elif self.obstacle(pod):
            self._remove_pod(pod.uid)
            if self.profile_of(pod) and not pod.terminating:
                self._gated[pod.uid] = pod
        else:
            self._gated.pop(pod.uid, None)
            entry = self._queue.entries.get(pod.uid)
            if entry is None:
                self._queue.add(pod)
            else:
                old, entry.pod = entry.pod, pod
                if not _counts_alike(old, pod) or (old.owner, old.fault) != (pod.owner, pod.fault):
                    self._queue.wake(entry)
            if pod.nominated_node or self.state.nominated:
                self._nominate(pod.uid, pod)

    def _remove_pod(self, uid: str) -> None:
        self._queue.remove(uid)
        self._gated.pop(uid, None)
        self._assumed.pop(uid, None)
        self._nominate(uid, None)
        if uid in self.state.placed:
            self.state.unplace(uid)
            self._queue.wake_on(Change.POD_LEFT)

    def _nominate(self, uid: str, pod: Pod | None) -> None:
        if self.state.nominate(uid, pod):
            self._queue.wake_on(Change.POD_LEFT)

    def _wake_for_node(self, old: Node | None, new: Node) -> None:
        if old is None:
            self._queue.wake_on(Change.NODE_ADDED)
            return
        if old.labels != new.labels:
            self._queue.wake_on(Change.NODE_LABELS)
        if (old.taints, old.unschedulable) != (new.taints, new.unschedulable):
            self._queue.wake_on(Change.NODE_TAINTS)
        if old.allocatable != new.allocatable:
            self._queue.wake_on(Change.NODE_ALLOCATABLE)


def _counts_alike(one: Pod, other: Pod) -> bool:
    return _standing(one) == _standing(other)


_standing = attrgetter("shape", "usage", "labels", "terminating", "generated_claims")
