"""Writes the report of a plan of moves."""

from collections.abc import Sequence

from berth.cluster.consolidation.moves import carried_out
from berth.planning.consolidation.plans import Planned
from berth.report.backlog import Backlog
from berth.report.html.curves import Chart, chart_of
from berth.report.html.rendering import write_page
from berth.report.moves import money, pinned_nodes, verdict
from berth.report.nodes import is_gpu, sort_into_pools
from berth.report.scene import Scene
from berth.report.simulated import use_of
from berth.sdk.plans import Consolidation


def write_report(path: str, planned: Planned, result: Consolidation, paths: Sequence[str]) -> None:
    engine, places = planned.run.engine, planned.plan.places

    def scene(name: str, gone: frozenset[str] = frozenset()) -> Scene:
        claimed = engine.view.claimed_gpus(is_gpu)
        nodes = [use_of(e, claimed, False) for e in engine.nodes.infos() if e.node.name not in gone]
        return Scene(name, sort_into_pools(nodes, {}), {}, 0, Backlog({}, [], 0))

    before = scene("Before")
    with carried_out(engine, planned.plan.moves) as trial:
        for pod in planned.waiting:
            if pod.uid in places:
                trial.place(pod, places[pod.uid])
        after = scene("After", frozenset(() if result.room else result.emptied))
    write_page(
        path,
        "consolidation.html",
        paths,
        notes=result.notes,
        scenes=[before, after],
        kubernetes=result.kubernetes_version,
        plan=result,
        verdict=verdict(result),
        pins=pinned_nodes(result),
        chart=_savings(result) if result.moves and not result.room else None,
        money=money,
    )


def _savings(plan: Consolidation) -> Chart:
    """Nodes emptied against moves made, and the most that any plan could empty."""
    steps = [(0.0, 0.0)]
    for count, moves in enumerate(plan.emptied_after):
        steps += (moves, count), (moves, count + 1)
    steps.append((len(plan.moves), len(plan.emptied)))
    most = plan.nodes_before - plan.lower_bound
    return chart_of([steps, [(0, most), (len(plan.moves), most)]], "", "")
