from collections import defaultdict

import numpy as np

from berth.api.pod import Pod
from berth.pods.plugin import Plugin
from berth.pods.state import ClusterState, Tracker
from berth.pods.topology import Counter
from berth.pods.views import Mask, Row
from berth.pods.wording import no_fit_message


class _Priorities(Tracker):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.counters: defaultdict[int, Counter] = defaultdict(Counter)

    def assume(self, pod: Pod, row: Row) -> None:
        self.counters[pod.shape.priority].add(row.index, 1)

    def forget(self, pod: Pod, row: Row) -> None:
        counter = self.counters[pod.shape.priority]
        counter.add(row.index, -1)
        if not counter.rows:
            del self.counters[pod.shape.priority]


class DefaultPreemption(Plugin):
    """Evicts nothing yet. It says whether eviction could help, in upstream's words where not."""

    points = ("preEnqueue", "postFilter")

    def verdict(self, pod: Pod, evictable: Mask) -> tuple[str, bool]:
        """Given the nodes where eviction may help: the verdict, and whether a nomination stays."""
        if not pod.shape.may_preempt:
            return "not eligible due to preemptionPolicy=Never.", True
        nodes, priority = self.state.nodes, pod.shape.priority
        row = nodes.by_name.get(pod.nominated_node)
        if row is not None and evictable[row.index]:
            for other in row.pods.values():
                if other.terminating and other.being_preempted and other.shape.priority < priority:
                    return "not eligible due to a terminating pod on the nominated node.", True

        with_victims = np.zeros_like(evictable)
        for lower, counter in self.state.tracker(_Priorities).counters.items():
            if lower < priority:
                with_victims[np.fromiter(counter.rows, np.intp, len(counter.rows))] = True
        if count := np.count_nonzero(with_victims & evictable):
            return f"berth does not yet preempt; {count} node(s) run pods of lower priority.", False
        tried = int(np.count_nonzero(evictable))
        reasons = {
            "No preemption victims found for incoming pod": tried,
            "Preemption is not helpful for scheduling": len(nodes) - tried,
        }
        return no_fit_message(len(nodes), reasons), False
