"""Prints how many more of a pod fit."""

from berth.api.text import plural
from berth.cli.views.terminal import Terminal
from berth.sdk.results import Capacity, QueueRoom

_MOST_NODES = 10


def show(found: Capacity) -> None:
    page = Terminal()
    if (jobs := found.whole_jobs) is not None:
        is_exact = found.exact_on_nodes or found.whole_jobs_limit
        more = f"{'' if is_exact else 'at least '}{plural(jobs, 'more whole job')}"
        page.line(f"There is room for {more} like {found.pod}.", "bold")
        if limit := found.whole_jobs_limit:
            page.line(
                f"The nodes have room for {found.whole_jobs_on_nodes:,}. The limit is {limit}."
            )
        page.line("What follows counts its largest pod alone.")
    if found.count:
        more = f"{'' if found.exact else 'at least '}{plural(found.count, 'more pod')}"
        where = plural(len(found.nodes), "node")
        page.line(f"There is room for {more} like {found.pod}, on {where}.", "bold green")
    else:
        page.line(f"There is no room for a pod like {found.pod}.", "bold red")
    limits = [each for each in found.limits if each.plugin != "ResourceQuota"]
    if len(limits) < len(found.limits):
        page.line(f"What stops it first: {found.message}")
        alone = f"{'' if found.exact_on_nodes else 'at least '}{found.count_on_nodes:,}"
        page.line(f"The nodes alone have room for {alone}.")
    elif not found.exact:
        page.line("Counting stopped at --max.")
    elif found.count and limits:
        page.line(f"What stops it first: {limits[0].reason}")
    elif not limits:
        page.line(found.message, "dim")
    if limits:
        page.table(
            ("NODES", "FILLED", "TAKE NO MORE BECAUSE", "DETAIL"),
            ((each.nodes, each.filled, each.reason, each.detail) for each in limits),
        )
    if found.count:
        page.table(("NODE", "PODS"), ((e.name, e.count) for e in found.nodes[:_MOST_NODES]))
        page.left_out(len(found.nodes), _MOST_NODES)
    if found.quota is not None:
        _show_quota(page, found.quota)
    if found.notes:
        page.line()
    for note in found.notes:
        page.line(f"Note: {note}", "yellow")


def _show_quota(page: Terminal, quota: QueueRoom) -> None:
    page.line()
    if not quota.flavors:
        page.line(f"It also has to get through LocalQueue {quota.local_queue}: {quota.message}")
        return
    page.line(f"It also needs quota. ClusterQueue {quota.cluster_queue} has this much unused:")
    rows = ((each.name, each.count, each.limited_by or "") for each in quota.flavors)
    page.table(("FLAVOR", "PODS", "LIMITED BY"), rows)
