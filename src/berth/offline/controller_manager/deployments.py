"""The ReplicaSet and Deployment controllers."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from berth.api.codec.wire import Owner
from berth.api.core.owners import TEMPLATE_HASH
from berth.api.core.pod import DELETION_COST, Pod
from berth.offline.controller_manager.controller import (
    AppController,
    Injection,
    Register,
    note_on,
    scaled,
)
from berth.offline.controller_manager.pod_store import Cause, PodStore
from berth.offline.controllers.workloads import check_total, current_set, new_replica_set, pod_from
from berth.offline.inputs.apps import App


@dataclass(eq=False)
class _ReplicaSet:
    owner: Owner
    template: Pod
    revision: str
    replicas: int
    uids: dict[str, None] = field(default_factory=dict)


class ReplicaSetController(AppController):
    """Keeps so many pods. It serves ReplicationControllers too."""

    def __init__(self, store: PodStore, app: App, pods: list[Pod], register: Register) -> None:
        super().__init__(store, app, pods, register)
        self._injection = Injection(app.template, pods)
        template = self._injection.into(app.template)
        self._sets = [_ReplicaSet(app.identity, template, "", app.spec.replicas, dict(self.uids))]

    @property
    def wanted(self) -> int:
        return self.app.spec.replicas

    def apply(self, app: App) -> None:
        check_total(app, app.spec.replicas)
        self.app, only = app, self._sets[0]
        only.template, only.replicas = self._injection.into(app.template), app.spec.replicas

    def lose(self, pod: Pod, cause: Cause) -> None:
        super().lose(pod, cause)
        for each in self._sets:
            each.uids.pop(pod.uid, None)

    def sync(self) -> None:
        if not self._shed():
            self._fill()

    def _shed(self) -> bool:
        """Gives whether any pod went. The sync then ends, since others may take the room first."""
        had = len(self.uids)
        for each in self._sets:
            if (surplus := len(each.uids) - each.replicas) > 0:
                for pod in self._first_to_go(each)[:surplus]:
                    self.store.delete(pod, "deleted")
        return len(self.uids) < had

    def _fill(self) -> None:
        self.refused.clear()
        for each in self._sets:
            if (missing := each.replicas - len(each.uids)) > 0:
                names = islice(self._names(), missing)
                made = self._create_all(pod_from(each.template, n, each.owner, {}) for n in names)
                each.uids |= dict.fromkeys(pod.uid for pod in made)

    def _first_to_go(self, replica_set: _ReplicaSet) -> list[Pod]:
        """Upstream's ActivePodsWithRanks. Its last rule, by rounded age and UID, may give any."""
        store, sharing = self.store, Counter(pod.node_name for pod in self.pods)
        pods = [store.pods[uid] for uid in reversed(replica_set.uids)]
        pods.sort(key=lambda pod: -pod.created.timestamp() if pod.created else -math.inf)
        return sorted(
            store.order.arranged(pods, lambda _: None),
            key=lambda pod: (
                bool(pod.node_name),
                store.has_started(pod),
                store.is_ready(pod),
                note_on(pod, DELETION_COST),
                -sharing[pod.node_name],
            ),
        )


class DeploymentController(ReplicaSetController):
    """Scales its ReplicaSets, which are in order of age."""

    def __init__(
        self, store: PodStore, app: App, pods: list[Pod], register: Register, sets: list[App]
    ) -> None:
        super().__init__(store, app, [], register)
        self.uids = dict.fromkeys(pod.uid for pod in pods)
        sets = sorted(
            sets, key=lambda e: t.timestamp() if (t := e.metadata.creation_timestamp) else 0
        )
        by_name = {
            each.identity.name: _ReplicaSet(each.identity, each.template, each.revision, each.size)
            for each in sets
        }
        self._sets, self._new = list(by_name.values()), None
        if current := current_set(app, sets):
            self._new = by_name[current.identity.name]
        for pod in pods:
            # Nothing says that a pod whose set is not in the input is out of date.
            own = by_name.get(pod.owner.name if pod.owner else "") or self._new_like(pod)
            own.uids[pod.uid] = None
        for each in self._sets:
            each.replicas = max(each.replicas, len(each.uids))
        if fullest := max(self._sets, key=lambda each: len(each.uids), default=None):
            self._injection = Injection(fullest.template, [store.pods[u] for u in fullest.uids])
        for each in self._sets:
            each.template = self._injection.into(each.template)

    @property
    def outdated(self) -> int:
        return 0 if self.app.spec.paused else self._old_pods

    @property
    def held_back(self) -> str:
        return "it is paused" if self.app.spec.paused and self._old_pods else ""

    @property
    def keeps_all_available(self) -> bool:
        """Whether no old pod goes until a new one is ready."""
        return self.app.strategy.type != "Recreate" and not self._limits(self.app)[1]

    def apply(self, app: App) -> None:
        check_total(app, app.spec.replicas)
        old, self.app = self.app, app
        most_before = old.spec.replicas + self._limits(old)[0]
        if app.revision != old.revision:
            if self._new is not None:
                self._new.revision = old.revision
            self._new = next((each for each in self._sets if each.revision == app.revision), None)
            self.has_new_template = True
        if app.spec.replicas != old.spec.replicas:  # The sets that there are grow or shrink first.
            self._scale(most_before)
            super().sync()

    def sync(self) -> None:
        while True:
            sizes = [each.replicas for each in self._sets]
            if self.app.spec.paused:
                self._scale(0)
            elif self.app.strategy.type == "Recreate":
                self._recreate()
            else:
                self._roll()
            if self._shed():
                return
            self._fill()
            if sizes == [each.replicas for each in self._sets]:
                return

    @property
    def _old_pods(self) -> int:
        return sum(len(each.uids) for each in self._old)

    @property
    def _old(self) -> list[_ReplicaSet]:
        return [each for each in self._sets if each is not self._new]

    def _new_like(self, pod: Pod | None = None) -> _ReplicaSet:
        """The set with the present template, which is made if there is none."""
        if self._new is None:
            app = self.app
            digest = (pod.labels.get(TEMPLATE_HASH) if pod else None) or app.revision
            owner, labels, selection = new_replica_set(app, digest)
            if pod is None:
                self.store.inputs.objects[owner.kind, self.key[1], owner.name] = selection
                self.store.simulator.update(selection, "pods")
            owner = (pod.owner if pod else None) or owner
            template = pod_from(self._injection.into(app.template), "", owner, labels)
            self._new = _ReplicaSet(owner, template, app.revision, 0)
            self._sets.append(self._new)
        return self._new

    def _available(self, replica_set: _ReplicaSet) -> int:
        store = self.store
        return sum(store.is_ready(store.pods[uid]) for uid in replica_set.uids)

    @staticmethod
    def _limits(app: App) -> tuple[int, int]:
        """maxSurge and maxUnavailable: upstream's ResolveFenceposts."""
        if app.strategy.type == "Recreate":
            return 0, 0
        limits, size = app.strategy.rolling_update, app.spec.replicas
        surge = scaled(limits.max_surge, "25%", size, rounds_up=True)
        unavailable = scaled(limits.max_unavailable, "25%", size, rounds_up=False)
        return surge, min(size, unavailable if surge or unavailable else 1)

    def _recreate(self) -> None:
        for each in self._old:
            each.replicas = 0
        owners = {each.owner.name for each in self._old}
        is_stopping = any(pod.owner and pod.owner.name in owners for pod in self.stopping)
        if not (self._old_pods or is_stopping):
            self._new_like().replicas = self.wanted

    def _roll(self) -> None:
        """Upstream's rolloutRolling."""
        new, size, (surge, unavailable) = self._new_like(), self.wanted, self._limits(self.app)
        total = sum(each.replicas for each in self._sets)
        grown = min(size, new.replicas + max(0, size + surge - total))
        if grown != new.replicas:
            new.replicas = grown
            return
        if total == new.replicas:
            return
        available = {each: self._available(each) for each in self._sets}
        least = size - unavailable
        if (spare := total - least - (new.replicas - available[new])) <= 0:
            return
        for each in self._old:  # Those that are not available go first.
            going = min(spare, each.replicas - available[each])
            each.replicas, spare = each.replicas - going, spare - going
        spare = max(0, sum(available.values()) - least)
        for each in self._old:
            going = min(spare, each.replicas)
            each.replicas, spare = each.replicas - going, spare - going

    def _scale(self, most_before: int) -> None:
        """Upstream's scale. Several sets share the change by their sizes."""
        size, active = self.wanted, [each for each in self._sets if each.replicas]
        if len(active) < 2:
            for each in active or ([self._new] if self._new else self._sets[-1:]):
                each.replicas = size
        elif self._new and self._new.replicas == size == self._available(self._new):
            for each in self._old:
                each.replicas = 0
        elif self.app.strategy.type != "Recreate":
            most = size and size + self._limits(self.app)[0]
            left = change = most - sum(each.replicas for each in active)
            active = sorted(active[:: -1 if change > 0 else 1], key=lambda each: -each.replicas)
            for each in active:
                share = math.floor(each.replicas * most / (most_before or most or 1) + 0.5)
                added = (min if change > 0 else max)(share - each.replicas, left) if left else 0
                each.replicas, left = each.replicas + added, left - added
            active[0].replicas = max(0, active[0].replicas + left)
