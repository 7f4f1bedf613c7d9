from collections.abc import Callable
from typing import NamedTuple

from berth.api.budgets import BUDGET
from berth.api.pod import Pod
from berth.config.plugin_args import PreemptionArgs
from berth.pods.plugin import Plugin
from berth.pods.preemption.candidates import Candidates
from berth.pods.preemption.lineup import BudgetTracker
from berth.pods.preemption.search import find_victims
from berth.pods.state import ClusterState, Prey
from berth.pods.views import Indexes, Mask
from berth.pods.what_if import WhatIf
from berth.pods.wording import no_fit_message


class NoPreemption(NamedTuple):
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

    def search(
        self, pod: Pod, evictable: Mask, what_if: Callable[[Indexes], WhatIf]
    ) -> Candidates | NoPreemption:
        """`evictable` holds the nodes that failed for a reason that eviction may cure."""
        if why := self._ineligible(pod, evictable):
            return NoPreemption(why, keeps_nomination=True)
        lineup = self._tracker.lineup(pod.shape.priority) if evictable.any() else None
        found = find_victims(pod, evictable, lineup, self.state, what_if)
        if isinstance(found, Candidates):
            share = int(evictable.sum()) * self.args.percentage // 100
            found.shortlist_size = max(share, self.args.absolute, 1)
            return found
        return NoPreemption(no_fit_message(len(self.state.nodes), found), keeps_nomination=False)

    def _ineligible(self, pod: Pod, evictable: Mask) -> str:
        state = self.state
        if not pod.shape.may_preempt or state.prey is Prey.NONE:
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
