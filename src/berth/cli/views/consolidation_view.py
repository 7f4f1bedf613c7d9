"""Prints a plan of moves."""

from collections import Counter

from berth.api.text import plural, some
from berth.cli.views.terminal import MOST_ROWS, Terminal
from berth.report.moves import money, pinned_nodes, verdict
from berth.sdk.plans import Consolidation, Cost

_MOST_REASONS = 12


def show(plan: Consolidation) -> None:
    page, room = Terminal(), plan.room
    headline, detail = verdict(plan)
    page.line(headline, "bold green" if (room.starts if room else plan.emptied) else "bold red")
    page.line(detail)
    if plan.interrupted:
        page.line("The search was interrupted, so this is the best so far.", "yellow")
    if plan.moves:
        rows = (
            (number, f"{each.namespace}/{each.name}", each.source, each.destination)
            for number, each in enumerate(plan.moves[:MOST_ROWS], 1)
        )
        page.table(("MOVE", "POD", "FROM", "TO"), rows)
        page.left_out(len(plan.moves))
    if room is not None and room.places:
        counts = Counter(each.node for each in room.places)
        nodes = [name if count == 1 else f"{name} ({count})" for name, count in counts.items()]
        page.line()
        page.line(f"Room for {plural(len(room.places), 'pod')} on: {some(nodes, 10)}")
    if plan.emptied:
        page.line()
        page.line(f"Emptied: {some(plan.emptied, 10)}")
    if room is None or room.blocked_by == "room":
        _show_pins(page, plan)
    if plan.cost is not None:
        _show_purchases(page, plan.cost)
    if plan.notes:
        page.line()
    for note in plan.notes:
        page.line(f"Note: {note}", "yellow")


def _show_pins(page: Terminal, plan: Consolidation) -> None:
    if not (groups := pinned_nodes(plan)):
        return
    rows = (
        (len(e.nodes), some(e.nodes, 2), some(e.pods, 1), e.reason, e.allow or "")
        for e in groups[:_MOST_REASONS]
    )
    page.table(("PINNED", "NODES", "BY", "BECAUSE", "--ALLOW"), rows)
    page.left_out(len(groups), _MOST_REASONS)
    if others := sum(not each.pins for each in plan.kept):
        page.line(f"Nothing pins {plural(others, 'other node')}.")


def _show_purchases(page: Terminal, cost: Cost) -> None:
    if cost.buy:
        rows = ((e.count, e.shape, e.like, money(e.count * e.price), e.pods) for e in cost.buy)
        page.table(("BUY", "SHAPE", "LIKE", "COST", "STARTS PODS"), rows)
    if cost.unplaced:
        page.line()
        page.line(f"No node that has a price would start {some(cost.unplaced)}.")
