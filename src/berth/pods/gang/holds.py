"""Holds: placeholder pods that every plugin counts until the real pods come."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import Protocol

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.pods.cache.state import ClusterState
from berth.pods.cluster_events import ClusterEvent
from berth.pods.cycle import SchedulingCycle
from berth.pods.decisions import Wait
from berth.pods.plugins.devices.inventory import Inventory
from berth.pods.plugins.volumes.storage import Storage
from berth.pods.queue.scheduling_queue import SchedulingQueue


class HoldOwner(Protocol):
    """What the pod engine needs of whatever knows whose each hold is."""

    def notice(self, pod: Pod) -> None:
        """The engine has just taken in a change to this real pod, or has placed it."""

    def hold_for(self, pod: Pod) -> Pod | None:
        """A hold that the pod would take the place of. Nothing changes."""

    def take_hold(self, pod: Pod) -> Pod | str | None:
        """Gives up a hold in whose place the pod fits, or says why it must wait for one.

        None is for a pod that has no room held for it.
        """

    def preempt_hold(self, hold: Pod, by: Pod) -> None:
        """A pod of higher priority needs the room. The hold must be released at once."""

    def spare(self, victim: Pod) -> None:
        """The pod could not be evicted."""


class ReservationHook(HoldOwner, Protocol):
    """What the pod engine needs of admission."""

    def on_event(self, event: ClusterEvent, nodes: Collection[str]) -> None:
        """A change may help a pod that waits. `nodes` are where it happened, if known."""

    def is_queued(self, pod: Pod) -> bool:
        """Whether the pod is part of a Workload."""


class Holds:
    """Puts holds on nodes and takes them off, for admission and moves. Upstream has none."""

    def __init__(
        self,
        state: ClusterState,
        queue: SchedulingQueue,
        cycle: SchedulingCycle,
    ) -> None:
        self._state, self._queue, self._cycle = state, queue, cycle
        self._serial = count()
        self._preemptions: deque[Wait] = deque()
        self._kept: dict[str, Sequence[Pod]] = {}

    def add(self, hold: Pod) -> None:
        self._state.place(hold)

    def keep_room_of(self, pod: Pod) -> Pod:
        self.add(hold := self.like(pod))
        return hold

    def like(self, pod: Pod) -> Pod:
        """A hold, not yet added, just where a pod is or was."""
        uid = f"hold {next(self._serial)} after {pod.uid}"
        fresh = replace(pod, uid=uid, name=uid, is_hold=True, terminating=False, started=None)
        if (self._state.device_resources or pod.generated_claims) and self._state.tracks(Inventory):
            devices = self._state.tracker(Inventory).own_allocations(pod)
            fresh = replace(fresh, held_devices=tuple(devices))
        return fresh

    def with_named_claims(self, hold: Pod) -> Pod:
        """For a pod that only a trial has placed, and whose claims are free again afterwards."""
        if not (hold.shape.device_claims and self._state.tracks(Inventory)):
            return hold
        named = self._state.tracker(Inventory).named_allocations(hold)
        return replace(hold, held_devices=(*hold.held_devices, *named))

    def keep_for(self, uid: str, holds: Sequence[Pod]) -> None:
        """Room that moves are making for a pod or a Workload. No other may take it."""
        self._kept[uid] = holds
        for each in holds:
            self.add(each)

    def kept_for(self, uid: str) -> Sequence[Pod]:
        return self._kept.get(uid, ())

    def release_kept(self, uid: str, wakes: bool = True) -> None:
        if uid in self._kept:
            self.release(self._kept.pop(uid), wakes)

    def release(self, holds: Iterable[Pod], wakes: bool = True) -> None:
        released = [self._state.unplace(each.uid) for each in holds]
        if released and wakes:
            self._queue.wake_on(ClusterEvent.POD_LEFT, {each.node_name for each in released})
            if any(each.held_devices for each in released):
                self._queue.wake_on(ClusterEvent.DEVICES)
            if any(each.held_volumes for each in released):
                self._queue.wake_on(ClusterEvent.STORAGE)

    def wake_pods(self) -> None:
        """Those that `take_hold` kept waiting may now have room."""
        self._queue.wake_on(ClusterEvent.POD_LEFT)

    def fits_on(self, pod: Pod, node: str) -> bool:
        row = self._state.nodes.by_name.get(node)
        return row is not None and self._cycle.admits(pod, self._cycle.plan(pod), row)

    def awaited_claim(self, pod: Pod) -> str:
        """The name of a claim that keeps the pod to another pod's node only until it is bound."""
        if pod.shape.volumes is None or not self._state.tracks(Storage):
            return ""
        storage = self._state.tracker(Storage)
        claims = storage.claims_of(pod)
        return next(
            (name for _, name, claim in claims if claim and storage.is_being_shared(claim)), ""
        )

    def refusal_of(self, pod: Pod) -> str:
        """Why no node is worth trying for the pod, if that is so."""
        refusal = self._cycle.plan(pod).refusal
        return refusal.text if refusal else ""

    @property
    def has_preemptions(self) -> bool:
        return bool(self._preemptions)

    def next_preemption(self) -> Wait:
        """Pods that must leave for a hold, which stands as the Wait's pod."""
        return self._preemptions.popleft()

    def preempt(self, hold: Pod, victims: tuple[Pod, ...]) -> None:
        self._preemptions.append(
            Wait(hold, "", self._cycle.plan(hold).profile.name, victims=victims)
        )
