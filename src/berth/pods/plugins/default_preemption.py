"""The DefaultPreemption plugin, as kube-scheduler's `plugins/defaultpreemption`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from berth.api.core.disruption_budgets import BUDGET
from berth.api.core.pod import Pod
from berth.config.scheduler.plugin_args import PreemptionArgs
from berth.pods.cache.state import ClusterState, VictimScope
from berth.pods.cache.views import Indexes, Mask, Row
from berth.pods.framework.candidates import Candidates
from berth.pods.framework.fit_error import no_fit_message
from berth.pods.framework.interface import Plugin
from berth.pods.framework.runtime import Plan
from berth.pods.plugins.node_resources_fit import Needs, NodeResourcesFit
from berth.pods.preemption.potential_victims import BudgetTracker
from berth.pods.preemption.search import VictimSearch
from berth.pods.what_if import WhatIf


class NoPreemption(NamedTuple):
    """Why preemption cannot help a pod."""

    why: str
    keeps_nomination: bool


class DefaultPreemption(Plugin):
    """Finds the pods of lower priority whose eviction would make room. It tries every node."""

    args: PreemptionArgs
    points = ("preEnqueue", "postFilter")
    reads = (BUDGET,)

    def __init__(self, args: PreemptionArgs, state: ClusterState) -> None:
        super().__init__(args, state)
        self._tracker = state.tracker(BudgetTracker)
        self._search = VictimSearch(state, _lacks_room)

    def search(
        self, pod: Pod, plan: Plan, evictable: Mask, what_if: Callable[[Indexes], WhatIf]
    ) -> Candidates | NoPreemption:
        """`evictable` holds the nodes that failed for a reason that eviction may cure."""
        if why := self._ineligible(pod, evictable):
            return NoPreemption(why, keeps_nomination=True)
        count = int(np.count_nonzero(evictable))
        potential_victims = self._tracker.potential_victims(pod.shape.priority) if count else None
        found = self._search.run(pod, plan, evictable, potential_victims, what_if)
        if isinstance(found, Candidates):
            # Upstream's calculateNumCandidates.
            share = count * self.args.percentage // 100
            found.shortlist_size = max(share, self.args.absolute, 1)
            return found
        return NoPreemption(no_fit_message(len(self.state.nodes), found), keeps_nomination=False)

    def _ineligible(self, pod: Pod, evictable: Mask) -> str:
        """Why the pod may not preempt, if it may not: upstream's PodEligibleToPreemptOthers."""
        state = self.state
        if not pod.shape.may_preempt or state.victim_scope is VictimScope.NONE:
            return "not eligible due to preemptionPolicy=Never."
        if BUDGET in state.unserved:
            return f"disabled, since berth cannot read {BUDGET.plural}."
        row = state.nodes.by_name.get(state.nominations.node_of(pod.uid))
        if row is not None and evictable[row.index]:
            for other in row.pods.values():
                is_leaving = other.terminating and other.being_preempted
                if is_leaving and other.shape.priority < pod.shape.priority:
                    return "not eligible due to a terminating pod on the nominated node."
        return ""


def _lacks_room(plan: Plan, row: Row, leaving: Sequence[Pod]) -> bool:
    """Whether NodeResourcesFit would reject the node even without these pods."""
    emptied = Row(row.index, row.node)
    requested = emptied.requested
    requested |= row.requested
    for pod in leaving:
        for name, amount in pod.usage:
            requested[name] -= amount
    for rule in plan.filters:
        if type(rule.plugin) is NodeResourcesFit:
            return any(fails for fails, _ in rule.plugin.filter(cast(Needs, rule.need), emptied))
    return False
