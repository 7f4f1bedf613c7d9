"""What a move does to the pods that stay, which no filter asks."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.constraints import PodMatcher
from berth.api.core.pod import Pod
from berth.api.core.selector_index import SelectorIndex
from berth.pods.engine import PodEngine
from berth.pods.filters import PodFilters


class _Watch:
    """Pods with the same hard spread constraints, or with the same required affinity."""

    def __init__(self, pod: Pod, filters: PodFilters, keys: tuple[str, ...]) -> None:
        self.pod, self.filters = pod, filters
        self.keys = keys  # The topology keys of the affinity. None of them for a spread.
        self.uids: list[str] = []


class Before(NamedTuple):
    """The constraints that count a pod, as they stood before its move."""

    skews: list[tuple[_Watch, list[int]]]
    content: list[tuple[_Watch, Pod]]  # Their affinity was met.


class Neighbours:
    """The hard spread constraints and required affinities of placed pods, by whom they count."""

    def __init__(self, engine: PodEngine, pods: Iterable[Pod]) -> None:
        self._engine = engine
        self._watches: dict[Hashable, _Watch] = {}
        self._index: SelectorIndex[tuple[_Watch, PodMatcher]] = SelectorIndex()
        self._counting: dict[Hashable, list[_Watch]] = {}
        for pod in pods:
            if (pod.shape.spread or pod.shape.pod_terms.affinity) and not pod.terminating:
                self._add(pod)

    def before(self, pod: Pod) -> Before | None:
        """`pod` is as it is placed."""
        if not self._watches or not (watches := self._watching(pod)):
            return None
        found = Before([], [])
        for watch in watches:
            if watch.keys:
                found.content.extend((watch, e) for e in self._relying(watch, pod))
            else:
                found.skews.append((watch, watch.filters.excess_skews()))
        return found

    def harm(self, before: Before) -> str:
        """What has been broken since, if anything."""
        for watch, skews in before.skews:
            if any(new > old for new, old in zip(watch.filters.excess_skews(), skews, strict=True)):
                return f"it would leave the spread of {watch.pod} above its maxSkew"
        for watch, other in before.content:
            if not self._is_near(watch, other):
                return f"it would break the required pod affinity of {other}"
        return ""

    def _add(self, pod: Pod) -> None:
        shape = pod.shape
        if hard := tuple(each for each in shape.spread if each.hard):
            own = tuple(pod.labels.get(key) for each in hard for key in each.match_label_keys)
            key = hard, own, shape.node_choice, shape.tolerations, shape.scheduler_name
            scope = frozenset([pod.namespace])
            self._watch(pod, key, (), [PodMatcher(each.selector, scope) for each in hard])
        if terms := shape.pod_terms.affinity:
            keys = tuple(each.topology_key for each in terms)
            self._watch(pod, (terms, pod.labels), keys, [terms[0].pods])

    def _watch(
        self, pod: Pod, key: Hashable, keys: tuple[str, ...], matchers: list[PodMatcher]
    ) -> None:
        if (watch := self._watches.get((pod.namespace, key))) is None:
            # Its claims and another scheduler's name must not keep these two rules from being made.
            shape = replace(
                pod.shape.with_volumes(()),
                device_claims=(),
                unknown_field="",
                scheduler_name=self._engine.profile_of(pod) or self._engine.profiles[0],
            )
            filters = self._engine.filters(replace(pod, node_name="", shape=shape, fault=""))
            watch = self._watches[pod.namespace, key] = _Watch(pod, filters, keys)
            for each in dict.fromkeys(matchers):
                self._index.add((watch, each), each)
        watch.uids.append(pod.uid)

    def _watching(self, pod: Pod) -> list[_Watch]:
        if (found := self._counting.get(key := (pod.namespace, pod.labels))) is None:
            matching = (
                watch
                for watch, matcher in self._index.candidates(*key)
                if matcher.selector is not None and matcher.selector.matches(pod.labels)
                if matcher.namespace_selector is not None or pod.namespace in matcher.namespaces
            )
            found = self._counting[key] = list(dict.fromkeys(matching))
        return found

    def _relying(self, watch: _Watch, pod: Pod) -> list[Pod]:
        """Of those that share a domain with the pod, one for each place."""
        engine, places = self._engine, {}
        here = self._domains(watch, pod.node_name)
        for uid in watch.uids:
            if uid != pod.uid and (other := engine.placed.get(uid)):
                there = self._domains(watch, other.node_name)
                if any(a is not None and a == b for a, b in zip(here, there, strict=True)):
                    places[there] = other
        return [each for each in places.values() if self._is_near(watch, each)]

    def _domains(self, watch: _Watch, name: str) -> tuple[str | None, ...]:
        node = self._engine.nodes.get(name)
        return tuple(node.labels.get(key) if node else None for key in watch.keys)

    def _is_near(self, watch: _Watch, pod: Pod) -> bool:
        with self._engine.trial() as trial:
            trial.remove(pod.uid)
            return watch.filters.is_near(pod.node_name)
