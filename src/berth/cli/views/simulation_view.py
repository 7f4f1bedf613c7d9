"""Prints a simulation: its Workloads, pods and Shoots, and what a what-if changed."""

from collections import Counter
from collections.abc import Sequence

import click

from berth.api.codec.quantity import format_amount
from berth.api.codec.yaml_writer import FastDumper, to_yaml
from berth.api.text import plural, printable, some
from berth.cli.views.phrases import shoots_on, shortened
from berth.cli.views.terminal import MOST_ROWS, Terminal, echo_json, say_version
from berth.cli.views.verdict_view import show_upgrade, show_verdict
from berth.report.comparison import FATES, before_and_after
from berth.sdk.results import (
    Drain,
    Garden,
    PodOutcome,
    ShootOutcome,
    Simulation,
    WorkloadOutcome,
)
from berth.sdk.simulating import size_and_flavors, totals


def show(result: Simulation, output: str, is_brief: bool = False) -> None:
    """If `is_brief`, the tables leave out the pods and Workloads that no finding is about."""
    for warning in result.warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    if output == "json":
        echo_json(result)
    elif output == "yaml":
        click.echo(to_yaml(result.to_dict(), dumper=FastDumper), nl=False)
    else:
        _show_tables(Terminal(), result, is_brief)


def _show_tables(page: Terminal, result: Simulation, is_brief: bool) -> None:
    if result.verdict:
        show_verdict(page, result.verdict)
    for growth in result.autoscaled:
        page.line(f"{growth}.", "bold")
    if what_if := result.what_if:
        page.line(f"What if: {'; '.join(what_if.changes)}.", "bold")
        page.table(("", "BEFORE", "AFTER"), before_and_after(result))
        page.line()
        if gone := what_if.deleted_pods:
            page.line(f"Scaling down deletes {plural(len(gone), 'pod')}: {some(gone, 5)}")
    if is_brief:
        say_version(result.kubernetes_version)
        return
    has_pods = result.pods or result.nodes
    if result.workloads:
        _show_workloads(page, result.workloads)
        if has_pods or result.garden:
            page.line()
    if has_pods or not (result.garden or result.workloads):
        _show_pods(page, result)
        if result.garden:
            page.line()
    if result.garden:
        _show_shoots(page, result.shoots, result.garden)
    # The time goes apart from the result, which is the same on every run.
    click.echo(f"decided in {result.summary.decide_seconds:.2f} s", err=True)
    if has_pods:
        say_version(result.kubernetes_version)
    if what_if and what_if.outage:
        _show_fates(page, what_if.outage, "Losing {} takes")
    if what_if and what_if.drain:
        _show_drain(page, what_if.drain)
    if what_if and what_if.upgrade:
        show_upgrade(page, what_if.upgrade)


def _show_workloads(page: Terminal, workloads: Sequence[WorkloadOutcome]) -> None:
    states = Counter(each.state for each in workloads)
    counts = ", ".join(f"{states[state]:,} {state}" for state in sorted(states))
    page.line(f"{plural(len(workloads), 'Workload')}: {counts}.", "bold")
    if holding := [each for each in workloads if each.state != "pending"]:
        page.table(
            ("NAMESPACE", "WORKLOAD", "STATE", "CLUSTERQUEUE", "PODS", "FLAVORS"),
            (
                (e.namespace, e.name, e.state, e.cluster_queue or "", *size_and_flavors(e.pod_sets))
                for e in holding[:MOST_ROWS]
            ),
        )
        page.left_out(len(holding))
    if preempted := [str(each) for each in workloads if each.was_preempted]:
        page.line()
        page.line(f"Preempted: {some(preempted, 10)}", "bold yellow")
    if waiting := [(str(each), each.message) for each in workloads if each.state != "admitted"]:
        page.by_message(f"Waiting: {plural(len(waiting), 'Workload')}", waiting)


def _show_pods(page: Terminal, result: Simulation) -> None:
    nodes = plural(len(result.nodes), "node")
    placed = [each for each in result.pods if each.node is not None]
    if result.pods:
        total = plural(len(result.pods), "pending pod")
        page.line(f"Placed {len(placed):,} of {total} in a cluster of {nodes}.", "bold")
    else:
        page.line(f"No pod is pending in this cluster of {nodes}.", "bold")

    if len(placed) > MOST_ROWS:
        _show_by_owner(page, placed)
    elif placed:
        rows = ((each.namespace, each.name, each.node or "") for each in placed)
        page.table(("NAMESPACE", "POD", "NODE"), rows)
    if not result.what_if and (resources := totals(result.nodes)):
        page.table(
            ("RESOURCE", "REQUESTED", "ALLOCATABLE", "USED"),
            (
                (name, format_amount(name, used), format_amount(name, total), f"{used / total:.0%}")
                for name, used, total in resources
            ),
        )
    if preemptors := [each for each in result.pods if each.preempted]:
        _show_preempted(page, preemptors)
    if pending := [(str(each), each.message) for each in result.pending]:
        page.by_message(f"Still pending: {plural(len(pending), 'pod')}", pending)


def _show_by_owner(page: Terminal, placed: list[PodOutcome]) -> None:
    groups: dict[tuple[str, str], list[str | None]] = {}
    for each in placed:
        groups.setdefault((each.namespace, each.owner or "(none)"), []).append(each.node)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:MOST_ROWS]
    rows = ((*key, len(nodes), len(set(nodes))) for key, nodes in largest)
    page.table(("NAMESPACE", "OWNER", "PODS", "NODES"), rows)
    more = f"{len(groups) - len(largest):,} more owners. " if len(groups) > len(largest) else ""
    page.line(f"{more}-o json lists each pod's node.", "dim")


def _show_preempted(page: Terminal, preemptors: list[PodOutcome]) -> None:
    victims = sum(len(each.preempted) for each in preemptors)
    page.line()
    page.line(f"Preempted: {plural(victims, 'pod')}", "bold yellow")
    for each in preemptors[:MOST_ROWS]:
        page.line(f"  {some(each.preempted, 5)}, for {each}")
    if len(preemptors) > MOST_ROWS:
        page.line("  -o json lists them all.")


def _show_shoots(page: Terminal, shoots: Sequence[ShootOutcome], garden: Garden) -> None:
    seeds = plural(len(garden.seeds), "seed")
    placed = [each for each in shoots if each.seed is not None]
    if shoots:
        total = plural(len(shoots), "unassigned Shoot")
        page.line(f"Placed {len(placed):,} of {total} among {seeds}, by {garden.strategy}.", "bold")
    else:
        page.line(f"No Shoot is unassigned in this garden of {seeds}.", "bold")
    if len(placed) > MOST_ROWS:
        added = Counter(each.seed for each in placed)
        busiest = sorted(garden.seeds, key=lambda seed: -added[seed.name])
        rows = (
            (seed.name, seed.provider, seed.region, added[seed.name], shoots_on(seed))
            for seed in busiest[: min(len(added), MOST_ROWS)]
        )
        page.table(("SEED", "PROVIDER", "REGION", "PLACED", "SHOOTS"), rows)
        more = f"{len(added) - MOST_ROWS:,} more seeds. " if len(added) > MOST_ROWS else ""
        page.line(f"{more}-o json lists each Shoot's seed.", "dim")
    elif placed:
        places = ((each.namespace, each.name, each.seed or "") for each in placed)
        page.table(("NAMESPACE", "SHOOT", "SEED"), places)
    if pending := [(str(each), shortened(each.message)) for each in shoots if each.seed is None]:
        page.by_message(f"Still without a seed: {plural(len(pending), 'Shoot')}", pending)


def _show_fates(page: Terminal, drain: Drain, action: str) -> None:
    fates = Counter(each.fate for each in drain.pods)
    evicted = plural(len(drain.pods) - fates["stays"], "pod")
    stays = f" DaemonSet and mirror pods stay: {fates['stays']:,}." if fates["stays"] else ""
    page.line()
    page.line(
        f"{action.format(some(drain.nodes))} {evicted}, of which {fates['moved']:,} would run"
        f" elsewhere.{stays}",
        "bold",
    )
    for fate, title in FATES.items():
        if pods := [(str(each), each.message) for each in drain.pods if each.fate == fate]:
            page.by_message(f"{title}: {plural(len(pods), 'pod')}", pods)


def _show_drain(page: Terminal, drain: Drain) -> None:
    _show_fates(page, drain, "Draining {} evicts")
    if drain.budgets:
        rows = (
            (f"{each.namespace}/{each.name}", "blocks" if each.blocks else "slows", each.message)
            for each in drain.budgets[:MOST_ROWS]
        )
        page.table(("BUDGET", "EFFECT", "BECAUSE"), rows)
        page.left_out(len(drain.budgets))
    page.line()
    if drain.blocked:
        page.line("The drain is blocked: it would never finish.", "bold red")
    else:
        page.line("No PodDisruptionBudget stops the drain from finishing.", "bold")
