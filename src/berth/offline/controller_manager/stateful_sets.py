"""The StatefulSet controller."""

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.jobs.serving import REVISION
from berth.offline.controller_manager.controller import AppController, Injection, Register, scaled
from berth.offline.controller_manager.pod_store import Cause, PodStore
from berth.offline.controllers.workloads import (
    MOST_REFUSED,
    check_total,
    ordinal_pod,
    unborn,
    update_revision,
)
from berth.offline.inputs.apps import App


class StatefulSetController(AppController):
    """Upstream's updateStatefulSet."""

    def __init__(self, store: PodStore, app: App, pods: list[Pod], register: Register) -> None:
        super().__init__(store, app, pods, register)
        self._ordinals = {n: pod.uid for pod in pods if (n := _ordinal(pod)) is not None}
        self._revision = revision = update_revision(app)
        old = [pod for pod in pods if pod.labels.get(REVISION, revision) != revision]
        old = old if app.status.update_revision else []
        self._old = {pod.uid for pod in old}
        self._injection = Injection(app.template, [e for e in pods if e.uid not in self._old])
        self._updated = self._current = self._with_injection(app)
        self._current_revision = old[0].labels[REVISION] if old else revision
        if old:  # Its ControllerRevisions are not read.
            self._current = replace(app, template=replace(unborn(old[0]), generated_claims=()))

    @property
    def wanted(self) -> int:
        return self.app.spec.replicas

    @property
    def outdated(self) -> int:
        wanted = self._range
        due = range(0) if self.app.strategy.type == "OnDelete" else wanted[self._partition :]
        return sum(
            n not in wanted or (n in due and uid in self._old) for n, uid in self._ordinals.items()
        )

    @property
    def held_back(self) -> str:
        if self.app.strategy.type == "OnDelete":
            return "its updateStrategy is OnDelete" if self._old else ""
        below = (self._ordinals.get(n) for n in self._range[: self._partition])
        return f"its partition is {self._partition}" if self._old.intersection(below) else ""

    def apply(self, app: App) -> None:
        check_total(app, app.spec.replicas)
        if app.revision != self.app.revision:
            if not self._old:
                self._current, self._current_revision = self._updated, self._revision
            self._old, self._revision = set(self.uids), f"{app.identity.name}-{app.revision}"
            self.has_new_template = True
        self.app, self._updated = app, self._with_injection(app)

    def lose(self, pod: Pod, cause: Cause) -> None:
        super().lose(pod, cause)
        self._old.discard(pod.uid)
        if (ordinal := _ordinal(pod)) is not None:
            self._ordinals.pop(ordinal, None)

    def sync(self) -> None:
        self.refused.clear()
        in_turn = self.app.spec.pod_management_policy != "Parallel"
        if self._fill(in_turn) and self._shed(in_turn) and self.app.strategy.type != "OnDelete":
            self._update()

    @property
    def _range(self) -> range:
        start = self.app.spec.ordinals.start
        return range(start, start + self.wanted)

    @property
    def _partition(self) -> int:
        return self.app.strategy.rolling_update.partition

    def _with_injection(self, app: App) -> App:
        return replace(app, template=self._injection.into(app.template))

    def _is_ready(self, ordinal: int) -> bool:
        uid = self._ordinals.get(ordinal)
        return uid is not None and self.store.is_ready(self.store.pods[uid])

    def _fill(self, in_turn: bool) -> bool:
        """Makes the pods that are missing. Gives whether the sync goes on."""
        stopping = set(map(_ordinal, self.stopping))
        for index, ordinal in enumerate(self._range):
            if ordinal not in self._ordinals and ordinal not in stopping:
                is_held = index < self._partition and self._current_revision != self._revision
                app = self._current if is_held else self._updated
                pod = ordinal_pod(
                    app, ordinal, self._current_revision if is_held else self._revision
                )
                if pod.uid in self.store.pods:
                    self.refused[pod.uid] = replace(pod, fault="another pod has its name")
                elif self._create(pod, self.app):
                    self._ordinals[ordinal] = pod.uid
                    self._old.update([pod.uid] if is_held else [])
            if (in_turn and not self._is_ready(ordinal)) or len(self.refused) >= MOST_REFUSED:
                return False
        return not self.refused

    def _shed(self, in_turn: bool) -> bool:
        """Deletes those beyond its size, the highest first."""
        wanted = self._range
        condemned = sorted((n for n in self._ordinals if n not in wanted), reverse=True)
        if in_turn and (condemned or self.stopping):
            unready = [n for n in condemned if not self._is_ready(n)]
            if self.stopping or (condemned[0] in unready and len(unready) > 1):
                return False
            self._delete(condemned[0])
            return False
        for ordinal in condemned:
            self._delete(ordinal)
        return True

    def _update(self) -> None:
        if not self._old:
            return
        limit = self.app.strategy.rolling_update.max_unavailable
        in_batches = self.store.engine.features.max_unavailable_stateful_set
        room = 1
        if in_batches:
            most = max(1, scaled(limit, 1, self.wanted, rounds_up=False))
            room = most - sum(not self._is_ready(n) for n in self._range)
        for ordinal in reversed(self._range[self._partition :]):
            if room <= 0:
                return
            if self._ordinals.get(ordinal) in self._old:
                self._delete(ordinal)
                room -= 1
            elif not (in_batches or self._is_ready(ordinal)):
                return

    def _delete(self, ordinal: int) -> None:
        self.store.delete(self.store.pods[self._ordinals[ordinal]], "deleted")


def _ordinal(pod: Pod) -> int | None:
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isascii() and number.isdecimal() and len(number) < 12 else None
