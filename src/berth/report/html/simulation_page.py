"""Writes the report of a simulation or a what-if."""

import sys
from collections.abc import Iterator, Sequence

import click

from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Simulation
from berth.planning.suggestions.asked import NOTHING, Asked
from berth.planning.what_if.scenario import Comparison
from berth.report.comparison import FATES, before_and_after
from berth.report.html import figures
from berth.report.html.rendering import write_page
from berth.report.nodes import is_gpu
from berth.report.scene import Scene
from berth.report.simulated import scene_of
from berth.sdk import results

_OUTAGE_FATES = {
    "moved": "Made again elsewhere",
    "pending": "Made again, and fit nowhere",
    "lost": "Lost",
    "stopped": "Stop their job",
    "stays": "Go with the node: DaemonSet or mirror pods",
}
_DRAIN_FATES = {
    "moved": "Evicted, and run elsewhere",
    **FATES,
    "stays": "Stay: DaemonSet or mirror pods",
}
_TILES = {"cpu": "CPU", "memory": "Memory", "gpu": "GPUs", "pods": "Pod slots"}


def write_report(
    path: str,
    run: Simulation | Comparison,
    result: results.Simulation,
    given: Inputs,
    now: float,
    seed: int,
    paths: Sequence[str],
    command: str = "simulate",
) -> None:
    if sys.stderr.isatty():  # The trials can take some seconds.
        click.echo("trying fixes for the report...", err=True)
    values = {"result": result, "notes": result.warnings, "kubernetes": result.kubernetes_version}
    if isinstance(run, Simulation):
        added = {name for each in result.autoscaled for name in each.nodes}
        scenes = [scene_of(run, given, now, seed, added=added)]
        write_page(path, "simulation.html", paths, scenes=scenes, **values)
        return
    new_nodes = {each.node.name for each in run.after.nodes} - {
        e.node.name for e in run.at_start.nodes
    }
    scenes = [
        scene_of(run.before, given, now, seed, "Before", asked=NOTHING),
        scene_of(run.after, run.inputs, now, seed, "After", new_nodes, _asked(run)),
    ]
    measures = before_and_after(result, skips=lambda name: name in _TILES or is_gpu(name))
    write_page(
        path,
        "what_if.html",
        paths,
        command=command,
        scenes=scenes,
        shown=1,
        measures=[*measures, *_as_on_the_tiles(*scenes)],
        drain_fates=_DRAIN_FATES,
        outage_fates=_OUTAGE_FATES,
        **values,
    )


def _asked(run: Comparison) -> Asked:
    made, manager = run.made, run.play.manager
    resized = {key for key, _ in made.sizes}
    changed = {*resized, *(made.release.apps if made.release else ())}
    pods = {uid for uid, pod in manager.store.made.items() if manager.key_of(pod) in changed}
    return Asked({node.name for node in (*made.drained, *made.upgraded)}, resized, pods)


def _as_on_the_tiles(*scenes: Scene) -> Iterator[tuple[str, ...]]:
    for field, title in _TILES.items():
        parts = [(getattr(each.used, field), getattr(each.offered, field)) for each in scenes]
        if any(whole for _, whole in parts):
            shares = (figures.percent(part / whole) if whole else "-" for part, whole in parts)
            yield f"  {title} requested", *shares
    if any(each.offered.gpu for each in scenes):
        yield "Stranded GPUs", *(figures.amount(each.stranded_gpu, "gpu") for each in scenes)
