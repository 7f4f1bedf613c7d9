"""Prints the verdict on a change, and its findings."""

from berth.api.text import plural, some
from berth.cli.views.terminal import MOST_ROWS, Terminal
from berth.sdk.results import Upgrade, Verdict

_STYLES = {"fails": "bold red", "at risk": "bold yellow", "safe": "bold green", "note": "dim"}
_MOST_NOTES = 10


def show_verdict(page: Terminal, verdict: Verdict) -> None:
    page.line(f"Verdict: {verdict.outcome}", _STYLES[verdict.outcome])
    notes = [each for each in verdict.findings if each.level == "note"]
    others = [each for each in verdict.findings if each.level != "note"]
    for findings, most in (others, MOST_ROWS), (notes, _MOST_NOTES):
        for each in findings[:most]:
            page.line(f"  {each.level}: {each.subject}", _STYLES[each.level])
            page.line(f"    {each.message}")
        page.left_out(len(findings), most)
    if any(each.level == "at risk" and each.kind != "not-modelled" for each in others):
        orders = plural(verdict.orders, "order")
        page.line(
            f"What is at risk depends on timing or ties. berth played {orders} of events.", "dim"
        )
    if kinds := {each.subject.split()[0]: None for each in others if each.kind == "not-modelled"}:
        page.line(f"To pass over what is not modelled: --allow-unmodelled {','.join(kinds)}", "dim")
    if any(each.kind == "data-lost" for each in others):
        page.line("To accept the loss of emptyDir data: --delete-emptydir-data", "dim")
    page.line()


def show_upgrade(page: Terminal, upgrade: Upgrade) -> None:
    surge, total = f"With a surge of {upgrade.surge:,}", plural(len(upgrade.nodes), "node")
    page.line()
    if upgrade.stuck_at:
        done = f"{upgrade.replaced:,} of {total}"
        page.line(
            f"{surge}, the upgrade sticks at {some(upgrade.stuck_at)}, after {done}.", "bold red"
        )
    else:
        page.line(f"{surge}, the upgrade replaces {total}.", "bold")
    if upgrade.least_surge is not None:
        page.line(f"The least surge that works is {upgrade.least_surge:,}.", "bold")
    elif upgrade.stuck_at:
        page.line("No greater surge that was tried works.")
