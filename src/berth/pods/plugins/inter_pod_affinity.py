"""The InterPodAffinity plugin, as kube-scheduler's `plugins/interpodaffinity`."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from msgspec.structs import astuple, replace

from berth.api.caches import memoized
from berth.api.core.constraints import NO_POD_TERMS, PodMatcher, PodTerm, PodTerms, Value
from berth.api.core.pod import Pod
from berth.api.core.selector_index import SelectorIndex
from berth.api.core.selectors import Labels, Selector
from berth.api.core.shape import Shape
from berth.api.kinds import NAMESPACE
from berth.config.scheduler.plugin_args import InterPodArgs
from berth.pods.bounded_cache import BoundedCache
from berth.pods.cache.listers import Listers
from berth.pods.cache.pod_counts import Counter, DomainCounts, Domains, Query, domains_by_label
from berth.pods.cache.pod_delta import Matching, PodDelta, Weight
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import (
    Feasible,
    Indexes,
    Mask,
    Nodes,
    Row,
    Values,
    gather,
    highest,
    lowest,
)
from berth.pods.cluster_events import OF_PODS_AND_NODES, ClusterEvent
from berth.pods.framework.interface import (
    MAX_SCORE,
    DeltaFilter,
    Depends,
    Plugin,
    Reason,
    Refusal,
    Rejections,
    Sees,
    lack_of,
)

_NOT_NEAR = "node(s) didn't match pod affinity rules"
_TOO_NEAR = "node(s) didn't match pod anti-affinity rules"
_UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"
_FEW_TERMS = 16


# A term that bears on a pod, the pods that it counts, and how many like terms it stands for.
_MatchingTerm: TypeAlias = tuple[PodTerm, Domains, Counter, int]


class _Bundle(Counter):
    """Where the pods are that carry one long list of terms.

    A pod can name its node and so pass by every budget. Its terms must then cost others little.
    """

    def __init__(self, terms: Iterable[PodTerm]) -> None:
        super().__init__()
        self.terms = tuple(terms)
        self._found: BoundedCache[object, list[list[PodTerm]]] = BoundedCache(64)

    def matching(self, listers: Listers, namespace: str, labels: Labels) -> list[list[PodTerm]]:
        """Grouped by key and weight."""
        key = namespace, labels, listers.namespaces_version
        if (found := self._found.get(key)) is None:
            groups: dict[tuple[str, int], list[PodTerm]] = {}
            for term in self.terms:
                if listers.matches(term.pods, namespace, labels):
                    groups.setdefault((term.topology_key, term.weight), []).append(term)
            found = self._found.put(key, list(groups.values()))
        return found


class _TermCounts:
    """For each distinct term, where the pods that carry it are."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.counters: dict[PodTerm, Counter] = {}
        self.bundles: dict[PodTerms, _Bundle] = {}
        self._index: SelectorIndex[PodTerm] = SelectorIndex()

    def terms(self) -> Iterator[PodTerm]:
        yield from self.counters
        for bundle in self.bundles.values():
            yield from bundle.terms

    def add(self, terms: tuple[PodTerm, ...], among: PodTerms, row: int, change: int) -> None:
        if len(terms) > _FEW_TERMS:
            bundle = self.bundles.get(among) or self.bundles.setdefault(among, _Bundle(terms))
            bundle.add(row, change)
            if not bundle.rows:
                self._state.domain_counts.release(self.bundles.pop(among))
            return
        for term in terms:
            counter = self.counters.get(term)
            if counter is None:
                counter = self.counters[term] = Counter()
                self._index.add(term, term.pods)
            counter.add(row, change)
            if not counter.rows:
                del self.counters[term]
                self._index.remove(term)
                self._state.domain_counts.release(counter)

    def matching(self, namespace: str, labels: Labels) -> list[_MatchingTerm]:
        state, found = self._state, []
        for term in self._index.candidates(namespace, labels):
            if state.listers.matches(term.pods, namespace, labels):
                found.append(self._felt(term, self.counters[term], 1))
        for bundle in self.bundles.values():
            for group in bundle.matching(state.listers, namespace, labels):
                if state.nodes.has_label(group[0].topology_key):
                    found.append(self._felt(group[0], bundle, len(group)))
        return found

    def _felt(self, term: PodTerm, counter: Counter, times: int) -> _MatchingTerm:
        return term, domains_by_label(self._state.nodes, term.topology_key), counter, times


class _PlacedTerms(Tracker):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.repelling = _TermCounts(state)
        self.scoring = _TermCounts(state)

    def follows(self, shape: Shape) -> bool:
        return shape.pod_terms is not NO_POD_TERMS

    def assume(self, pod: Pod, row: Row) -> None:
        if pod.shape.pod_terms is not NO_POD_TERMS:
            self._add(pod, row.index, 1)

    def forget(self, pod: Pod, row: Row) -> None:
        if pod.shape.pod_terms is not NO_POD_TERMS:
            self._add(pod, row.index, -1)

    def _add(self, pod: Pod, row: int, change: int) -> None:
        terms = pod.shape.pod_terms
        self.repelling.add(terms.anti_affinity, terms, row, change)
        self.scoring.add(terms.affinity + terms.preferred, terms, row, change)
        unserved = self.state.unserved
        if unserved and NAMESPACE in unserved and _selects_namespaces(terms.anti_affinity):
            self.state.groupings += 1  # Plans refuse the pods that such a term may repel.


def _selects_namespaces(terms: Iterable[PodTerm]) -> bool:
    selectors = (term.pods.namespace_selector for term in terms)
    return any(each and each.requirements for each in selectors)


class _Need(Value, frozen=True):
    namespace: str
    labels: Labels
    terms: PodTerms


class _Repelling(Weight, frozen=True):
    """How many of a pod's terms keep such a pod out of its domain under this key."""

    namespace: str
    labels: Labels
    key: str

    def of(self, pod: Pod, listers: Listers) -> int:
        return sum(
            term.topology_key == self.key
            and listers.matches(term.pods, self.namespace, self.labels)
            for term in pod.shape.pod_terms.anti_affinity
        )


class InterPodAffinity(Plugin):
    """Puts pods near or away from others, by their own terms and by those of placed pods."""

    args: InterPodArgs
    points = ("preFilter", "filter", "preScore", "score")
    depends = Depends.CLUSTER
    sees = Sees.POD_RULES
    retry_on = OF_PODS_AND_NODES - {ClusterEvent.NODE_ALLOCATABLE, ClusterEvent.NODE_TAINTS}
    is_relative = True

    def __init__(self, args: InterPodArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        self._placed = state.tracker(_PlacedTerms)

    def pre_filter(self, pod: Pod) -> _Need | Refusal:
        unserved = self.state.unserved
        if unserved and NAMESPACE in unserved and self._needs_namespaces(pod):
            return Refusal(lack_of(NAMESPACE))
        terms = pod.shape.pod_terms
        return _Need(
            pod.namespace, pod.labels, terms if terms is NO_POD_TERMS else _incoming(terms)
        )

    def _needs_namespaces(self, pod: Pod) -> bool:
        own, placed = pod.shape.pod_terms, self._placed.repelling.terms()
        against = (t for t in placed if t.pods.selector and t.pods.selector.matches(pod.labels))
        return _selects_namespaces((*own.affinity, *own.anti_affinity, *against))

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        rejections = self._not_near(need) if need.terms.affinity else []
        occupied = self.state.domain_counts.occupied
        for term in need.terms.anti_affinity:
            domains, counter = self._counter(term, (term.pods,))
            if (taken := occupied(counter, domains)) is not False:
                rejections.append((taken, Reason(_TOO_NEAR, True, term)))
        if (placed := self._placed.repelling).counters or placed.bundles:
            for term, domains, counter, _ in placed.matching(need.namespace, need.labels):
                rejections.append((occupied(counter, domains), Reason(_UNWELCOME, True, term)))
        return rejections

    def delta_filter(self, need: _Need, rows: Indexes) -> DeltaFilter:
        """Taking a node's pods off it changes the count of that node's domain alone."""
        limits: list[tuple[Weight, Values, Values, Reason]] = []
        for term in need.terms.anti_affinity:
            count, keyed = _around(*self._tally(term, (term.pods,)), rows)
            limits.append((Matching((term.pods,)), count, keyed, Reason(_TOO_NEAR, True, term)))
        found = [
            (term, domains, self.state.domain_counts.of(counter, domains), times)
            for term, domains, counter, times in self._placed.repelling.matching(
                need.namespace, need.labels
            )
        ]
        # Upstream skips the plugin, nominated pods and all, if nothing else gives it work.
        if need.terms.affinity or limits or any(tally.total for _, _, tally, _ in found):
            keys = [
                *(term.topology_key for term, *_ in found),
                *self.state.nominations.repelling_keys,
            ]
            for key in dict.fromkeys(keys):
                domains = domains_by_label(self.state.nodes, key)
                count = sum(
                    _around(d, t, rows)[0] * n
                    for term, d, t, n in found
                    if term.topology_key == key
                )
                weight = _Repelling(need.namespace, need.labels, key)
                limits.append((weight, count, domains.counted[rows], Reason(_UNWELCOME, True, key)))
        not_near = self._shifted_not_near(need, rows) if need.terms.affinity else lambda _: ()

        def judge(delta: PodDelta) -> Rejections:
            too_near = (
                (keyed & (count + delta.net(weight) > 0), reason)
                for weight, count, keyed, reason in limits
            )
            return [*not_near(delta), *too_near]

        return judge

    def is_local(self, need: _Need) -> bool:
        own = need.terms.anti_affinity
        # With no terms of its own, whether nominated pods count depends on every node.
        if need.terms.affinity or (self.state.nominations.repelling_keys and not own):
            return False
        placed = self._placed.repelling.matching(need.namespace, need.labels)
        return all(domains.per_node for _, domains, _, _ in placed) and all(
            domains_by_label(self.state.nodes, term.topology_key).per_node for term in own
        )

    def _shifted_not_near(self, need: _Need, rows: Indexes) -> DeltaFilter:
        terms = need.terms.affinity
        wanted = Matching(tuple(term.pods for term in terms))
        tallies = [self._tally(term, wanted.matchers) for term in terms]
        around = [_around(domains, tally, rows) for domains, tally in tallies]
        marks, may_be_first = sum(tally.total for _, tally in tallies), self._wants_itself(need)

        def judge(delta: PodDelta) -> Rejections:
            net = delta.net(wanted)
            is_first = may_be_first & (marks + net * len(terms) == 0)
            return [
                (~(keyed & (is_first | (count + net > 0))), Reason(_NOT_NEAR, False, term))
                for term, (count, keyed) in zip(terms, around, strict=True)
            ]

        return judge

    def _wants_itself(self, need: _Need) -> bool:
        matches = self.state.listers.matches
        return all(matches(term.pods, need.namespace, need.labels) for term in need.terms.affinity)

    def is_near(self, need: _Need, row: Row) -> bool:
        """Whether the node meets the required affinity alone."""
        return not any(gather(mask, row.index) for mask, _ in self._not_near(need))

    def _not_near(self, need: _Need) -> list[tuple[Values, Reason]]:
        # Only a pod that matches every term counts, for any of them.
        terms = need.terms.affinity
        wanted = tuple(term.pods for term in terms)
        tallies = [self._tally(term, wanted) for term in terms]
        # The first of a group that wants to be together has nobody to join.
        is_first = not any(tally.total for _, tally in tallies) and self._wants_itself(need)
        return [
            (
                domains.unkeyed if is_first else domains.to_nodes(tally.by_domain == 0),
                Reason(_NOT_NEAR, False, term),
            )
            for term, (domains, tally) in zip(terms, tallies, strict=True)
        ]

    def _tally(
        self, term: PodTerm, matchers: tuple[PodMatcher, ...]
    ) -> tuple[Domains, DomainCounts]:
        domains, counter = self._counter(term, matchers)
        return domains, self.state.domain_counts.of(counter, domains)

    def _counter(self, term: PodTerm, matchers: tuple[PodMatcher, ...]) -> tuple[Domains, Counter]:
        domains = domains_by_label(self.state.nodes, term.topology_key)
        return domains, self.state.pod_counts.counter(Query(matchers, True))

    def awaits(self, need: _Need) -> tuple[PodMatcher, ...]:
        return tuple(term.pods for term in need.terms.affinity[:1])

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        term = reason.subject
        if not isinstance(term, PodTerm):
            return f"a pod that is in or nominated to the same {term} keeps this one out"
        where = f"the same {term.topology_key}"
        if reason.text == _NOT_NEAR:
            wanted = " and ".join(str(each.pods) for each in need.terms.affinity)
            return f"needs a pod matching {wanted} in {where}"
        if reason.text == _TOO_NEAR:
            return f"a pod matching {term.pods} is in {where}"
        return f"a pod in {where} keeps out pods matching {term.pods}"

    def pre_score(self, pod: Pod) -> _Need | Refusal | None:
        if self.args.ignores_existing_preferences and not pod.shape.pod_terms.preferred:
            return None
        return self.pre_filter(pod)

    def normalize_score(self, need: _Need, feasible: Feasible) -> Values | None:
        placed = self._placed.scoring
        if not (need.terms.preferred or placed.counters or placed.bundles):
            return None
        pulls = [(term, *self._counter(term, (term.pods,)), 1) for term in need.terms.preferred]
        pulls += placed.matching(need.namespace, need.labels)
        sums: dict[Domains, Values] = {}
        for term, domains, counter, times in pulls:
            tally = self.state.domain_counts.of(counter, domains)
            weight = (term.weight or self.args.hard_affinity_weight) * times
            if weight and tally.total:
                part = tally.by_domain if weight == 1 else tally.by_domain * weight
                sums[domains] = sums[domains] + part if domains in sums else part
        if not sums:
            return None
        parts = [domains.to_nodes(by_domain) for domains, by_domain in sums.items()]
        raw = feasible.pick(sum(parts[1:], parts[0]))
        least, most = lowest(raw), highest(raw)
        if least == most:
            return 0
        # Upstream divides first, in floats, so 29 of 100 scores 28.
        shares = (raw - least if least else raw).astype(float)
        shares /= most - least
        shares *= MAX_SCORE
        return shares.astype(np.int32)


@memoized(1024)
def _incoming(terms: PodTerms) -> PodTerms:
    return PodTerms(*(tuple(map(_as_incoming, each)) for each in astuple(terms)))


def _as_incoming(term: PodTerm) -> PodTerm:
    """Upstream also tries an incoming pod's namespaceSelector on no labels at all.

    So one that only excludes (NotIn, DoesNotExist) matches all namespaces until the pod is placed.
    """
    by_label = term.pods.namespace_selector
    if by_label is None or not by_label.matches({}):
        return term
    return replace(term, pods=replace(term.pods, namespace_selector=Selector()))


def _around(domains: Domains, tally: DomainCounts, rows: Indexes) -> tuple[Values, Mask]:
    """The count in each row's domain, and whether it has a domain."""
    return tally.by_domain[domains.of_row[rows]], domains.counted[rows]
