"""What berth makes of a node that another scheduler chose."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.pods.engine import PodEngine
from berth.pods.views import Row


class Verdict(Enum):
    BEST = "best"
    NOMINATED = "nominated"  # Both schedulers take that node without scoring.
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"


class Opinion(NamedTuple):
    verdict: Verdict
    words: str
    rank: int = 0  # Nodes that tie share one.


def second_opinion(engine: PodEngine, pod: Pod, node: str) -> Opinion:
    """The pod must not be placed yet."""
    row = engine.state.nodes.by_name.get(node)
    if row is None:
        return Opinion(Verdict.INFEASIBLE, "infeasible: berth knows no such node")
    standings = engine.standings(pod)
    if standings is None or not standings.feasible.mask[row.index]:
        return Opinion(Verdict.INFEASIBLE, f"infeasible: {_objection(engine, pod, row)}")
    if engine.state.nominations.node_of(pod.uid) == node:
        return Opinion(Verdict.NOMINATED, "feasible, and its nominated node")

    totals = standings.feasible_totals()
    total = int(totals[np.count_nonzero(standings.feasible.mask[: row.index])])
    rank = 1 + int(np.count_nonzero(totals > total))
    words = f"feasible, ranked {rank} of {len(totals)} with a score of {total}"
    if rank == 1:
        return Opinion(Verdict.BEST, words, rank)
    best = engine.state.nodes.row(standings.leaders()[0]).node.name
    return Opinion(Verdict.FEASIBLE, f"{words}; {best} has {totals.max()}", rank)


def _objection(engine: PodEngine, pod: Pod, row: Row) -> str:
    assessment = engine.assess(pod)
    reasons = (each.reason.text for each in assessment.rejections if each.nodes[row.index])
    return ", ".join(reasons) or assessment.message
