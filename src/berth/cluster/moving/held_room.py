"""The holds of the plan that is under way, and the swap of one for a replacement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from berth.api.core.pod import Pod
from berth.cluster.consolidation.moves import Move
from berth.pods.engine import HoldOwner, PodEngine


@dataclass
class Eviction:
    """A move whose pod is, or is about to be, evicted."""

    move: Move
    hold: Pod
    since: float
    replacement: str = ""  # Its uid, once it has come.
    refusal: str = ""

    def is_replaced_by(self, pod: Pod) -> bool:
        old = self.move.pod
        if (pod.owner, pod.namespace) != (old.owner, old.namespace) or old.owner is None:
            return False
        return old.owner.kind != "StatefulSet" or pod.name == old.name


class HeldRoom:
    """The pod engine's `HoldOwner` while moves are on. It passes on all that is admission's.

    Its holds may lie on top of the pods that are yet to move, and exist only in memory.
    """

    def __init__(self, engine: PodEngine) -> None:
        self._engine, self._holds = engine, engine.holds
        self._admission: HoldOwner | None = engine.put_first(self)
        self.eviction: Eviction | None = None
        self.has_news = False  # Something has happened that the plan must look at.
        self.preemptor = ""  # A pod that has taken some of the room.
        self.followed: set[str] = set()  # The nodes and the pods' uids that the plan is about.
        self._later: list[Pod] = []  # For the moves that have not begun.
        self._waiter = ""

    def keep(self, later: Sequence[Pod], waiter: str, for_waiter: Sequence[Pod]) -> None:
        """In place of those that were kept before."""
        self.release_later(wakes=False)
        self._later, self._waiter = list(later), waiter
        for each in later:
            self._holds.add(each)
        if for_waiter:
            self._holds.keep_for(waiter, for_waiter)

    def begin(self, eviction: Eviction) -> None:
        self.eviction = eviction
        self._holds.add(eviction.hold)

    def end_eviction(self) -> None:
        if self.eviction is not None:
            self._release([self.eviction.hold])
        self.eviction = None
        self._engine.moved_from.clear()

    def release_later(self, wakes: bool = True) -> None:
        """All but the hold of the pod that has been evicted."""
        self._release(self._later, wakes)
        self._holds.release_kept(self._waiter, wakes)
        self._later = []

    def uids(self) -> list[str]:
        own = [self.eviction.hold] if self.eviction else []
        return [each.uid for each in (*own, *self._later, *self._holds.kept_for(self._waiter))]

    @contextmanager
    def lifted(self) -> Iterator[None]:
        with self._engine.trial() as trial:
            trial.remove(*self.uids())
            yield

    def notice(self, pod: Pod) -> None:
        if self._admission is not None:
            self._admission.notice(pod)
        if not self.followed:
            return
        eviction = self.eviction
        is_awaited = eviction and not eviction.replacement and eviction.is_replaced_by(pod)
        if eviction and is_awaited and self._engine.is_pending(pod.uid):
            eviction.replacement = pod.uid
            self.followed.add(pod.uid)
            self._engine.moved_from[pod.uid] = eviction.move.source
        self.has_news |= pod.uid in self.followed or pod.node_name in self.followed

    def hold_for(self, pod: Pod) -> Pod | None:
        if (eviction := self.eviction) is not None and pod.uid == eviction.replacement:
            return self._engine.placed.get(eviction.hold.uid)
        return self._admission.hold_for(pod) if self._admission else None

    def take_hold(self, pod: Pod) -> Pod | str | None:
        if (eviction := self.eviction) is None or pod.uid != eviction.replacement:
            return self._admission.take_hold(pod) if self._admission else None
        old, _, node, _ = eviction.move
        with self._engine.trial() as trial:
            trial.remove(*self.uids())
            fits = self._holds.fits_on(pod, node)
            # Its own anti-affinity, or a claim, may keep it out until then.
            if not fits and trial.remove(old.uid):
                return f"waiting for {old} to end, since it is being moved to {node}"
        self._release([eviction.hold], wakes=not fits or eviction.hold.usage != pod.usage)
        return eviction.hold if fits else None

    def preempt_hold(self, hold: Pod, by: Pod) -> None:
        if hold.uid in self.uids():
            self.preemptor, self.has_news = str(by), True
            self.release_later()
            self._release([hold])
        elif self._admission is not None:
            self._admission.preempt_hold(hold, by)

    def spare(self, victim: Pod) -> None:
        if self._admission is not None:
            self._admission.spare(victim)

    def _release(self, holds: Sequence[Pod], wakes: bool = True) -> None:
        self._holds.release([each for each in holds if each.uid in self._engine.placed], wakes)
