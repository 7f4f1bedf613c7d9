"""Prints the explanation of a pod or a Shoot, and the parts that a job's has too."""

from collections.abc import Iterator, Sequence

from berth.api.jobs.kinds import JOB_KINDS
from berth.api.text import plural, some
from berth.cli.views.phrases import shoots_on, shortened
from berth.cli.views.terminal import Terminal
from berth.config.durations import format_duration
from berth.config.scheduler.dynamic import NAME as DYNAMIC
from berth.config.scheduler.dynamic import ZONE_ADVICE
from berth.pods.plugins.load.columns import SKEW
from berth.sdk.results import (
    HeldRoom,
    JobExplanation,
    NodeLoad,
    NodeVerdict,
    PodExplanation,
    SeedVerdict,
    ShootExplanation,
)

_BEST_SHOWN = 5
_LOADS_SHOWN = 3


def show_pod(found: PodExplanation) -> None:
    page = Terminal()
    feasible = (each for each in found.nodes if each.feasible)
    ranked = sorted(feasible, key=lambda each: (-(each.total or 0), each.name))
    for note in found.notes:
        page.line(note, "bold yellow")
    for growth in found.autoscaled:
        page.line(f"An autoscaler can help: {growth}.", "bold")
    if (job := found.job) and job.waiting:
        page.line(
            f"{job.kind} {found.namespace}/{job.name} has {plural(job.waiting, 'pod')} with no"
            f" node, and there is room for {'all' if job.fitting == job.waiting else job.fitting}.",
            "bold",
        )
    _show_verdict(page, found, [each.name for each in ranked])
    if found.unread:
        page.line(f"Judged without what could not be read: {', '.join(found.unread)}", "yellow")
    if groups := sorted(found.rejections, key=lambda group: -len(group.nodes)):
        page.table(
            ("NODES", "REJECTED BECAUSE", "DETAIL", "SUCH AS"),
            ((len(each.nodes), each.reason, each.detail, some(each.nodes, 2)) for each in groups),
        )
    show_held(page, found.held_for)
    if ranked:
        _show_scores(page, ranked[:_BEST_SHOWN])
    _show_load(page, found, [each.name for each in ranked])
    show_suggestions(page, found)


def show_held(page: Terminal, held: Sequence[HeldRoom]) -> None:
    if jobs := [f"{e.kind} {e.namespace}/{e.name} ({plural(e.pods, 'pod')})" for e in held]:
        page.line(f"Room is held for pods that have no node yet: {some(jobs, 5)}", "yellow")


def show_suggestions(page: Terminal, found: PodExplanation | JobExplanation) -> None:
    if suggestions := found.suggestions:
        page.line()
        choice = "this change" if len(suggestions) == 1 else "any one of these"
        job = found.job if isinstance(found, PodExplanation) else None
        subject = "it" if job is None or job.kind == "DaemonSet" else "all its pods"
        if job is not None and job.kind in JOB_KINDS:
            subject = "the whole job"
        page.line(f"In a trial, {subject} started after {choice}:", "bold")
    for each in suggestions:
        page.line(f"  - {each.message}")
    if suggestions and isinstance(found, JobExplanation) and found.untried_rivals:
        others = plural(found.untried_rivals, "job")
        page.line(f"Other queues have {others} waiting, which may take added room first.", "dim")
    if found.search_cut_short:
        page.line()
        missed = ", so other changes may also do" if suggestions else " before it found a change"
        page.line(f"The search ran out of trials{missed}.", "yellow")


def _show_verdict(page: Terminal, found: PodExplanation, feasible: list[str]) -> None:
    pod, best = f"Pod {found.namespace}/{found.name}", found.best
    if found.node:
        page.line(f"{pod} is already on {found.node}. If it were scheduled afresh:")
    if found.preemptions:
        _show_preemption(page, pod, found)
    elif not best:
        page.line(f"{pod} cannot be scheduled.", "bold red")
        page.line(found.message, "dim")
    else:
        fits = f"fits on {len(feasible):,} of {plural(len(found.nodes), 'node')}"
        if found.nominated_node in feasible:
            choice = (
                f"it is nominated to {found.nominated_node}, and goes there whatever the scores"
            )
        else:
            choice = f"the best is {best[0]}" if len(best) == 1 else f"{some(best)} tie for best"
        page.line(f"{pod} {fits}; {choice}.", "bold green")
    if (group := found.pod_group) and group.starts:
        victims = f" of {some(group.victims, 5)}" if group.victims else ""
        page.line(f"It starts with the rest: {group.message}{victims}.")
    if found.unverified:
        page.line("Unverified: an extender has a say in this pod, and was not asked.", "yellow")
    if found.profile is not None:
        page.line(f"Profile: {found.profile}", "dim")


def _show_preemption(page: Terminal, pod: str, found: PodExplanation) -> None:
    first, *others = found.preemptions
    names = some([*first.victims, *(f"room held for {each}" for each in first.held_for)], 5)
    page.line(f"{pod} fits nowhere now; it would preempt {names} on {first.node}.", "bold yellow")
    if violations := first.budget_violations:
        page.line(f"A PodDisruptionBudget protects {violations} of them, but no node breaks fewer.")
    if others:
        page.line(f"{some([each.node for each in others])} would do as well.")
    page.line(found.message, "dim")


def _show_scores(page: Terminal, best: list[NodeVerdict]) -> None:
    # A column a node keeps the plugins' long names from making the table too wide.
    columns = [{**(each.scores or {}), "total": each.total or 0} for each in best]
    rows: list[tuple[str | int, ...]] = [
        (name, *(each[name] for each in columns)) for name in columns[0]
    ]
    page.table(("BEST NODES", *(each.name for each in best)), rows)


def _show_load(page: Terminal, found: PodExplanation, best: list[str]) -> None:
    """Shows a few nodes of each sort: too busy, best, and with an unknown metric."""
    if not (loads := {each.name: each.load for each in found.nodes if each.load}):
        return
    busy = [name for each in found.rejections if each.plugin == DYNAMIC for name in each.nodes]
    blind = [name for name, each in loads.items() if any(m.unknown for m in each.metrics.values())]
    shown = dict.fromkeys(name for group in (busy, best, blind) for name in group[:_LOADS_SHOWN])
    if rows := [row for name in shown for row in _load_rows(name, loads[name])]:
        page.table(("NODE", "METRIC", "LOAD", "THRESHOLD", "AGE", "NOTE"), rows)
    if blind:
        nodes = f"{plural(len(blind), 'node')} ({some(blind)})"
        page.line(f"Load is unknown on {nodes}: such a metric rejects no pod, and scores 0.")
    if ahead := [
        name
        for name, each in loads.items()
        if any((metric.age_seconds or 0) < -SKEW for metric in each.metrics.values())
    ]:
        page.line(f"Samples on {some(ahead)} are from the future: {ZONE_ADVICE}.", "yellow")


def _load_rows(node: str, load: NodeLoad) -> Iterator[tuple[str, ...]]:
    for name, each in load.metrics.items():
        value = "-" if each.value is None else f"{each.value:g}"
        if each.estimate:
            value += f" + {each.estimate:.3g} estimated"
        limit = "-" if each.threshold is None else f"{each.threshold:g}"
        age = "-" if each.age_seconds is None else format_duration(int(each.age_seconds))
        is_over = each.threshold is not None and (each.value or 0) + each.estimate > each.threshold
        yield node, name, value, limit, age, each.unknown or ("too high" if is_over else "")
    if load.hot_value:
        yield node, "hot value", f"{load.hot_value:g}", "-", "-", "each point costs 10"


def show_shoot(found: ShootExplanation) -> None:
    page, shoot = Terminal(), f"Shoot {found.namespace}/{found.name}"
    if found.current_seed:
        page.line(f"{shoot} is already on {found.current_seed}. If it were scheduled afresh:")
    if found.seed:
        page.line(f"{shoot} would go to {found.seed}.", "bold green")
    else:
        page.line(f"{shoot} cannot be scheduled.", "bold red")
        page.line(shortened(found.message), "dim")
    strategy = "any region, for testing" if found.testing else found.strategy
    source = f"ConfigMap {found.region_config}" if found.region_config else "their names"
    page.line(f"Strategy: {strategy}. Distances between regions are by {source}.", "dim")
    if found.seeds:
        page.table(
            ("SEED", "PROVIDER", "REGION", "SHOOTS", "DISTANCE", "VERDICT"),
            (_seed_row(each, found.best) for each in sorted(found.seeds, key=_closest_to_winning)),
        )


def _seed_row(seed: SeedVerdict, best: Sequence[str]) -> tuple[str, ...]:
    if seed.reasons:
        verdict = seed.reasons[0]
    elif seed.name not in best:
        verdict = "fits, but has more Shoots"
    else:
        verdict = "chosen" if seed.name == best[0] else "ties, and comes later by name"
    distance = "-" if seed.distance is None else str(seed.distance)
    return seed.name, seed.provider, seed.region, shoots_on(seed), distance, verdict


def _closest_to_winning(seed: SeedVerdict) -> tuple[bool, bool, int, int]:
    if seed.feasible:
        return False, False, 0, seed.shoots
    return True, seed.distance is None, seed.distance or 0, 0
