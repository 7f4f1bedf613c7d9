"""The PodTopologySpread plugin, as kube-scheduler's `plugins/podtopologyspread`."""

import math
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from berth.api.core.constraints import NodeChoice, PodMatcher, Spread, Value
from berth.api.core.pod import Pod
from berth.api.core.selectors import HOSTNAME, Requirement, Selector
from berth.api.core.taints import BLOCKING, Toleration
from berth.config.scheduler.plugin_args import SpreadDefaults
from berth.pods.cache.pod_counts import Domains, Query, count_distinct
from berth.pods.cache.pod_delta import Matching, PodDelta
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import (
    Counts,
    Feasible,
    Indexes,
    Mask,
    Nodes,
    Values,
    gather,
    highest,
    is_uniform,
    lowest,
)
from berth.pods.cluster_events import OF_PODS_AND_NODES, ClusterEvent
from berth.pods.framework.interface import (
    MAX_SCORE,
    DeltaFilter,
    Depends,
    Plugin,
    Reason,
    Rejections,
    Sees,
)
from berth.pods.plugins.node_affinity import chosen
from berth.pods.plugins.taint_toleration import count_untolerated

_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNBOUNDED = 2**40
_UNLABELLED = f"{_SKEWED} (missing required label)"


class _Scope(Value, frozen=True):
    """The nodes whose pods count toward a constraint's domains."""

    key: str | None  # None: each node is a domain, whatever its labels.
    required_keys: tuple[str, ...] = ()  # Empty under the system's defaults, which are lenient.
    choice: NodeChoice | None = None
    tolerations: tuple[Toleration, ...] | None = None


@lru_cache(maxsize=256)
def _having(keys: tuple[str, ...]) -> _Scope:
    return _Scope(None, keys)


class _Rule(Value, frozen=True):
    key: str
    scope: _Scope
    query: Query
    moves: Matching  # The pods that move a count when they are nominated or tried as victims.
    max_skew: int
    min_domains: int
    counts_itself: bool


Rules = tuple[_Rule, ...]


class PodTopologySpread(Plugin):
    """Keeps matching pods even across zones, nodes or any other domain."""

    args: SpreadDefaults
    points = ("preFilter", "filter", "preScore", "score")
    depends = Depends.CLUSTER
    sees = Sees.POD_RULES
    retry_on = OF_PODS_AND_NODES - {ClusterEvent.NODE_ALLOCATABLE}
    is_relative = True

    def __init__(self, args: SpreadDefaults, state: ClusterState) -> None:
        super().__init__(args, state)
        self._defaults = {
            hard: tuple(each for each in args.constraints if each.hard == hard)
            for hard in (False, True)
        }

    def pre_filter(self, pod: Pod) -> Rules | None:
        return self._rules(pod, hard=True)

    def filter(self, need: Rules, nodes: Nodes) -> Rejections:
        rejections = []
        for index, rule in enumerate(need):
            domains, counts = self._counts(rule)
            if domains.unkeyed is not False:
                rejections.append((domains.unkeyed, Reason(_UNLABELLED, False, index)))
            full = counts > _fewest(rule, domains, counts) + rule.max_skew - rule.counts_itself
            if np.count_nonzero(full):
                rejections.append((domains.to_nodes(full), Reason(_SKEWED, True, index)))
        return rejections

    def delta_filter(self, need: Rules, rows: Indexes) -> DeltaFilter:
        limits = []
        for index, rule in enumerate(need):
            domains, counts = self._counts(rule)
            room = _room(rule, domains, counts, rows)
            limits.append((index, rule, gather(domains.unkeyed, rows), domains.counted[rows], room))

        def judge(delta: PodDelta) -> Rejections:
            rejections = []
            for index, rule, unkeyed, counted, room in limits:
                rejections.append((unkeyed, Reason(_UNLABELLED, False, index)))
                full = delta.net(rule.moves) * counted > room
                rejections.append((full, Reason(_SKEWED, True, index)))
            return rejections

        return judge

    def excess_skews(self, need: Rules) -> list[int]:
        """By how much each constraint's skew is now above its maxSkew."""
        found = []
        for rule in need:
            domains, counts = self._counts(rule)
            skew = highest(counts) - _fewest(rule, domains, counts) if len(counts) else 0
            found.append(max(0, skew - rule.max_skew))
        return found

    def awaits(self, need: Rules) -> tuple[PodMatcher, ...]:
        return tuple(rule.query.matchers[0] for rule in need)

    def describe(self, need: Rules, reason: Reason, rejected: Mask) -> str:
        assert isinstance(reason.subject, int)
        rule = need[reason.subject]
        if reason.text == _UNLABELLED:
            return f"needs the label {rule.key}"
        domains, counts = self._counts(rule)
        here, fewest = lowest(domains.to_nodes(counts)[rejected]), _fewest(rule, domains, counts)
        baseline = f"the emptiest has {fewest}"
        if len(domains.occupied) < rule.min_domains:
            baseline = f"only {len(domains.occupied)} of minDomains {rule.min_domains} exist"
        return (
            f"maxSkew is {rule.max_skew} by {rule.key}: these domains have {here} or more "
            f"matching {rule.query.matchers[0]}, and {baseline}"
        )

    def pre_score(self, pod: Pod) -> Rules | None:
        return self._rules(pod, hard=False)

    def normalize_score(self, need: Rules, feasible: Feasible) -> Values:
        # A node that lacks a required key scores 0, and is left out of everything else.
        ignored = self._domains(_having(need[0].scope.required_keys)).unkeyed
        if ignored is False:
            return self._rank_labelled(need, feasible)
        scores = np.zeros(feasible.count, dtype=np.int64)
        if not is_uniform(ignored) and (labelled := ~feasible.pick(ignored)).any():
            scores[labelled] = self._rank_labelled(need, feasible.without(ignored))
        return scores

    def _rank_labelled(self, need: Rules, feasible: Feasible) -> Values:
        crowding: Values = None
        base = 0.5  # What every node gets, and the half that makes truncating round.
        for rule in need:
            domains, counts = self._counts(rule)
            if domains.per_node:
                part = feasible.pick(counts) * math.log(feasible.count + 2)
            else:
                domain = feasible.pick(domains.of_row)
                size = domains.distinct if feasible.is_everything else count_distinct(domain)
                part = (counts * math.log(size + 2)).take(domain)
            unkeyed = self._domains(_having((rule.key,))).unkeyed
            if unkeyed is False:
                base += rule.max_skew - 1
            else:
                part += rule.max_skew - 1
                part *= False if unkeyed is True else ~feasible.pick(unkeyed)
            crowding = part if crowding is None else np.add(crowding, part, out=part)
        crowding += base
        least, most = lowest(crowding), highest(crowding)
        if least == most:
            return MAX_SCORE
        scores = most + least - crowding.astype(np.int32 if most < 2**23 else np.int64)
        scores *= MAX_SCORE
        scores //= most
        return scores

    def _rules(self, pod: Pod, hard: bool) -> Rules | None:
        constraints, siblings = pod.shape.spread, None
        if not constraints:
            constraints = self._defaults[hard]
            if not (constraints and (siblings := self.state.listers.siblings(pod))):
                return None
        wanted = [each for each in constraints if each.hard == hard]
        is_lenient = siblings is not None and self.args.from_system
        keys = () if is_lenient else tuple([each.topology_key for each in wanted])
        rules = [_rule(pod, each, siblings or _own_selector(pod, each), keys) for each in wanted]
        return tuple(rules) or None

    def _counts(self, rule: _Rule) -> tuple[Domains, Counts]:
        domains = self._domains(rule.scope)
        return domains, self.state.pod_counts.by_domain(rule.query, domains).by_domain

    def _domains(self, scope: _Scope) -> Domains:
        return self.state.nodes.memo(scope, lambda: self._build_domains(scope))

    def _build_domains(self, scope: _Scope) -> Domains:
        nodes = self.state.nodes
        counted = nodes.alive.copy()
        for key in scope.required_keys:
            counted &= nodes.label(key).ids > 0
        if scope.key is None:
            return Domains(nodes, np.arange(len(counted)), counted, counted)
        if scope.choice is not None:
            counted &= chosen(nodes, scope.choice)
        if scope.tolerations is not None:
            counted &= count_untolerated(nodes, scope.tolerations, BLOCKING) == 0
        column = nodes.label(scope.key)
        if scope.required_keys:
            return Domains(nodes, column.ids, counted, column.ids > 0)
        # The lenient defaults read a missing label as an empty one.
        return Domains(nodes, column.ids * ~column.among([""]), counted, nodes.alive)


def _own_selector(pod: Pod, constraint: Spread) -> Selector | None:
    keys = [key for key in constraint.match_label_keys if key in pod.labels]
    if constraint.selector is None or not keys:
        return constraint.selector
    same = (Requirement(key, "In", (pod.labels[key],)) for key in keys)
    return Selector.of((*constraint.selector.requirements, *same))


def _rule(pod: Pod, constraint: Spread, selector: Selector | None, keys: tuple[str, ...]) -> _Rule:
    key = constraint.topology_key
    if key == HOSTNAME and not constraint.hard:
        scope = _having(keys)
    else:
        shape = pod.shape
        choice = shape.node_choice if constraint.honor_affinity and shape.node_choice else None
        scope = _Scope(key, keys, choice, shape.tolerations if constraint.honor_taints else None)
    # Upstream counts no placed pod for an empty selector, nor any terminating one. Yet such pods
    # do move the count.
    matchers = (PodMatcher(selector, frozenset([pod.namespace])),)
    counted = (
        matchers if selector and selector.requirements else (replace(matchers[0], selector=None),)
    )
    return _Rule(
        key=key,
        scope=scope,
        query=Query(counted, with_terminating=False),
        moves=Matching(matchers),
        max_skew=constraint.max_skew,
        min_domains=constraint.min_domains,
        counts_itself=selector is not None and selector.matches(pod.labels),
    )


def _fewest(rule: _Rule, domains: Domains, counts: Counts) -> int:
    if len(domains.occupied) < rule.min_domains:
        return 0
    return lowest(counts if len(domains.occupied) == len(counts) else counts[domains.occupied])


def _room(rule: _Rule, domains: Domains, counts: Counts, rows: Indexes) -> Values:
    """By how much each row's domain may grow with the pod still allowed there.

    Skew is against the emptiest other domain: one that is itself the emptiest has none.
    """
    domain, fewest = domains.of_row[rows], _fewest(rule, domains, counts)
    baseline: Values = fewest
    if len(domains.occupied) >= rule.min_domains:
        occupied = counts[domains.occupied]
        second = np.partition(occupied, 1)[1] if len(occupied) > 1 else _UNBOUNDED
        is_emptiest = domains.counted[rows] & (domain == domains.occupied[occupied.argmin()])
        baseline = np.where(is_emptiest, np.int64(second), fewest)
    return baseline + rule.max_skew - rule.counts_itself - counts[domain].astype(np.int64)
