"""Which of the pod engine's pods are whose. Pods and Workloads may be seen in any order."""

from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

from berth.api.kueue import names
from berth.api.kueue.workload import OWN_KINDS, Workload
from berth.api.pod import Pod
from berth.pods.engine import PodEngine

# What a pod and its Workload both name: a kind, a namespace and a name.
Party: TypeAlias = tuple[str, str, str]


def parties_of(workload: Workload) -> list[Party]:
    meta = workload.metadata
    if meta.annotations.get(names.IS_GROUP) == "true":
        return [("Workload", meta.scope, meta.name), ("Group", meta.scope, meta.name)]
    owners = ((each.kind, meta.scope, each.name) for each in meta.owner_references)
    return [("Workload", meta.scope, meta.name), *owners]


def kind_of(workload: Workload) -> str:
    """That of its job, if berth watches such jobs."""
    meta = workload.metadata
    if meta.annotations.get(names.IS_GROUP) == "true":
        return "Group"
    return next((e.kind for e in meta.owner_references if (e.api_version, e.kind) in OWN_KINDS), "")


def parties_of_pod(pod: Pod) -> tuple[Party, ...]:
    labels, owner, scope = pod.labels, pod.owner, pod.namespace
    found: tuple[Party, ...] = (("Workload", scope, pod.workload),) if pod.workload else ()
    if owner is not None and (owner.kind == "Job" or names.POD_SET in labels):
        found += ((owner.kind, scope, owner.name),)
    if names.QUEUE in labels or names.MANAGED in labels:
        group = labels.get(names.POD_GROUP)
        found += (("Group", scope, group) if group else ("Pod", scope, pod.name),)
    return found


def is_running(pod: Pod | None) -> bool:
    return pod is not None and bool(pod.node_name) and not pod.terminating


class Roster:
    def __init__(self, engine: PodEngine) -> None:
        self._engine = engine
        self._known: dict[str, Pod] = {}
        self._by_party: dict[Party, dict[str, Pod]] = {}
        self.leaving: set[str] = set()  # Placed pods that terminate, or are about to.
        self._overdue: set[str] = set()
        for pod in chain(engine.state.placed.values(), engine.pending()):
            self.notice(pod)

    def notice(self, pod: Pod) -> tuple[Pod | None, Pod | None]:
        """If the pod may be in a Workload, gives it as it was and as the engine now has it."""
        engine, uid = self._engine, pod.uid
        new = engine.state.placed.get(uid)
        if new is None:
            self.leaving.discard(uid)
            self._overdue.discard(uid)
        elif new.terminating and uid not in self._overdue:
            self.leaving.add(uid)
        parties, old = parties_of_pod(pod), self._known.pop(uid, None)
        for party in parties_of_pod(old) if old else ():
            del self._by_party[party][uid]
            if not self._by_party[party]:
                del self._by_party[party]
        if not parties or (new is None and not engine.is_pending(uid)):
            return old, None
        new = self._known[uid] = new or engine.waiting(uid) or pod
        for party in parties_of_pod(new):
            self._by_party.setdefault(party, {})[uid] = new
        return old, new

    def pods_of(self, workload: Workload) -> list[Pod]:
        found: dict[str, Pod] = {}
        for party in parties_of(workload):
            found |= self._by_party.get(party, {})
        return list(found.values())

    def in_party(self, party: Party) -> list[Pod]:
        return list(self._by_party.get(party, {}).values())

    def placed(self, workload: Workload) -> Iterator[str]:
        return (pod.uid for pod in self.pods_of(workload) if pod.node_name)

    def give_up_on(self, uids: set[str]) -> None:
        """They have been leaving for so long that nothing should count on their room."""
        self._overdue |= uids & self.leaving
        self.leaving -= uids
