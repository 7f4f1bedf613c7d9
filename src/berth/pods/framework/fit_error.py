"""Why no node fits a pod, as data and in kube-scheduler's words: its FitError and Diagnosis."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from berth.api.core.constraints import PodMatcher, Value
from berth.pods.cache.views import Mask
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.candidates import Candidates
from berth.pods.framework.interface import PostFilterWrite, Reason, Refusal, Rejections, Shortage
from berth.pods.framework.runtime import Plan, Rule

NO_NODES = "no nodes available to schedule pods"


class Awaited(Value, frozen=True):
    """The events and pods that may help a rejected pod, in place of upstream's QueueingHints."""

    changes: frozenset[ClusterEvent]
    pods: tuple[PodMatcher, ...]
    plugins: frozenset[str]  # Those that rejected it.

    @classmethod
    def of(cls, rejected_by: Collection[Rule]) -> "Awaited":
        changes, pods = {ClusterEvent.NODE_ADDED}, dict[PodMatcher, None]()
        for rule in rejected_by:
            changes |= rule.plugin.retry_on
            if not isinstance(rule.need, Refusal):
                pods |= dict.fromkeys(rule.plugin.awaits(rule.need))
        return cls(frozenset(changes), tuple(pods), frozenset(r.plugin.name for r in rejected_by))


class Rejection(NamedTuple):
    """The nodes on which a rule was the first to fail, with one of its reasons."""

    rule: Rule
    reason: Reason
    nodes: Mask
    size: int


class ReasonCount(Struct, frozen=True, gc=False):
    """How many nodes a filter plugin rejected for one reason. An extender may give no reason."""

    plugin: str
    reason: str
    nodes: int
    subject: Hashable = None  # What the reason is about, such as a resource.


class PostFilterMessage(Struct, frozen=True, gc=False):
    """What a postFilter plugin, such as DefaultPreemption, said of a failure."""

    plugin: str
    text: str


class Diagnosis(Struct, frozen=True, dict=True):
    """Why every node was rejected. It is hashable, and stays true to the time of the attempt."""

    nodes: int  # In the cluster.
    reasons: tuple[ReasonCount, ...] = ()
    refusal: Refusal | None = None  # A preFilter plugin's, in which case no node was tried.
    post_filter: tuple[PostFilterMessage, ...] = ()
    can_preempt: bool = False  # Preemption found victims.

    @classmethod
    def of(
        cls, nodes: int, rejections: Iterable[Rejection], refusal: Refusal | None = None
    ) -> "Diagnosis":
        reasons = [
            ReasonCount(r.plugin.name, why.text, size, why.subject)
            for r, why, _, size in rejections
        ]
        return cls(nodes, tuple(reasons), refusal)

    @property
    def counts(self) -> dict[str, int]:
        """The number of nodes for each reason, whichever plugins gave it."""
        counts: dict[str, int] = {}
        for each in self.reasons:
            counts[each.reason] = counts.get(each.reason, 0) + each.nodes
        return counts

    @cached_property
    def summary(self) -> str:
        """The message, less what the postFilter plugins said."""
        return no_fit_message(self.nodes, self.refusal.text if self.refusal else self.counts)

    @cached_property
    def message(self) -> str:
        if self.can_preempt or not self.post_filter:
            return self.summary
        return f"{self.summary} {', '.join(each.text for each in self.post_filter)}"


class FitError(NamedTuple):
    """An attempt that found no node, and what is to become of the pod."""

    cause: Diagnosis | str  # A text, where the nodes are not the matter.
    awaited: Awaited
    keeps_nomination: bool = False
    post_filter_write: PostFilterWrite | None = None
    candidates: Candidates | None = None
    considered_preemption: bool = False
    is_error: bool = False
    shortage: Shortage | None = None  # If a pod's leaving can help only by the room that it frees.

    @property
    def diagnosis(self) -> Diagnosis | None:
        return None if isinstance(self.cause, str) else self.cause

    @property
    def summary(self) -> str:
        return self.cause if isinstance(self.cause, str) else self.cause.summary

    @property
    def message(self) -> str:
        return self.cause if isinstance(self.cause, str) else self.cause.message

    def adding(self, plugin: str, text: str) -> Diagnosis:
        """The diagnosis, with a postFilter plugin's word that it could not help."""
        assert isinstance(self.cause, Diagnosis)
        said = (*self.cause.post_filter, PostFilterMessage(plugin, text))
        return replace(self.cause, post_filter=said, can_preempt=False)

    def with_preemption(self, candidates: Candidates) -> "FitError":
        assert isinstance(self.cause, Diagnosis)
        cause = replace(self.cause, can_preempt=True)
        return self._replace(cause=cause, candidates=candidates, considered_preemption=True)

    def without_preemption(self, why: str, keeps_nomination: bool) -> "FitError":
        return self._replace(
            cause=self.adding("DefaultPreemption", f"preemption: {why}"),
            candidates=None,
            keeps_nomination=keeps_nomination,
            considered_preemption=True,
        )


def no_fit_message(nodes: int, why: str | Mapping[str, int]) -> str:
    """Upstream's message to the letter, since users and autoscalers match on it."""
    if not isinstance(why, str):
        # Sorted as text, so "10 x" comes before "2 y".
        why = ", ".join(
            sorted(f"{count} {reason}" for reason, count in why.items() if count and reason)
        )
    return f"0/{nodes} nodes are available: {why}."


def first_failures(results: Iterable[tuple[Rule, Rejections]], nodes: Mask) -> Iterator[Rejection]:
    """On each of the nodes, only the first plugin that fails gives reasons."""
    remaining = nodes
    for rule, rejections in results:
        reached = remaining
        for mask, reason in rejections:
            if not np.count_nonzero(mask):
                continue
            hit = mask & (reached if rule.plugin.gives_every_reason else remaining)
            if size := int(np.count_nonzero(hit)):
                yield Rejection(rule, reason, hit, size)
                remaining = remaining > hit


def merged(rejections: Iterable[Rejection]) -> list[Rejection]:
    """One for each rule and reason."""
    found: dict[tuple[Rule, Reason], Rejection] = {}
    for each in rejections:
        if known := found.get(cause := (each.rule, each.reason)):
            nodes = known.nodes | each.nodes
            found[cause] = Rejection(*cause, nodes, int(np.count_nonzero(nodes)))
        else:
            found[cause] = each
    return list(found.values())


def evictable(rejections: list[Rejection], alive: Mask) -> Mask:
    """The nodes that upstream calls Unschedulable, and not also Unresolvable."""
    helps: dict[Rule, Mask] = {}
    for rule, reason, nodes, _ in rejections:
        if reason.eviction_helps:
            helps[rule] = helps[rule] | nodes if rule in helps else nodes
    found = np.zeros(len(alive), dtype=bool)
    for rule, nodes in helps.items():
        found |= nodes > rule.plugin.beyond_eviction(rule.need)
    return found


def awaited_after(plan: Plan, rejections: list[Rejection], curable: Mask) -> Awaited:
    """What may help the pod: upstream's queueing hints, for the plugins that rejected it."""
    if plan.refused_by:
        return Awaited.of([plan.refused_by])
    awaited = Awaited.of(dict.fromkeys(each.rule for each in rejections))
    after_departure = (
        each for each in rejections if ClusterEvent.POD_LEFT in each.rule.plugin.retry_on
    )
    # No pod's leaving helps one that is too big for every node that it may use.
    if all(each.reason.eviction_helps for each in after_departure) and not np.count_nonzero(
        curable
    ):
        return replace(awaited, changes=awaited.changes - {ClusterEvent.POD_LEFT})
    return awaited


def shortage_of(rejections: list[Rejection]) -> Shortage | None:
    """Any shortage would do, and the one on the most nodes wakes the pod least often."""
    found = {
        rule.plugin.shortage(rule.need, reason): size
        for rule, reason, _, size in rejections
        if ClusterEvent.POD_LEFT in rule.plugin.retry_on
    }
    return None if None in found else max(found, key=found.__getitem__, default=None)
