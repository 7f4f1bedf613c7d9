"""A plan of moves in words, for the terminal and the page alike."""

from typing import NamedTuple

from berth.api.text import plural
from berth.sdk.plans import Consolidation, Cost, RoomMade


class PinnedNodes(NamedTuple):
    """The nodes that stay for one reason."""

    reason: str
    allow: str | None
    nodes: list[str]
    pods: list[str]


def verdict(plan: Consolidation) -> tuple[str, str]:
    """A headline, and a line that says how good the plan is or why there is none."""
    moves = plural(len(plan.moves), "move")
    if plan.room is not None:
        return _for_room(plan.room, len(plan.moves))
    if plan.emptied:
        does = "empties" if len(plan.moves) == 1 else "empty"
        nodes = f"{len(plan.emptied):,} of {plural(plan.nodes_before, 'node')}"
        headline = f"{moves} {does} {nodes}." if plan.moves else f"{nodes} can go with no move."
    else:
        headline = f"None of {plural(plan.nodes_before, 'node')} can be emptied."
    if plan.cost is not None:
        return headline, _for_cost(plan.cost)
    stay = f"{plan.nodes_after:,} {'stays' if plan.nodes_after == 1 else 'stay'}"
    if plan.lower_bound == plan.nodes_after:
        return headline, f"{stay}, and no plan keeps fewer."
    return headline, f"{stay}. No plan keeps fewer than {plan.lower_bound:,}."


def money(amount: float) -> str:
    return f"{amount:,.4f}".rstrip("0").rstrip(".")


def pinned_nodes(plan: Consolidation) -> list[PinnedNodes]:
    """The commonest reason first. A node may have several."""
    found: dict[str, PinnedNodes] = {}
    for node in plan.kept:
        for pin in node.pins:
            group = found.setdefault(pin.reason, PinnedNodes(pin.reason, pin.allow, [], []))
            group.nodes.extend([node.name] if node.name not in group.nodes[-1:] else [])
            group.pods.extend([pin.pod] if pin.pod else [])
    return sorted(found.values(), key=lambda each: -len(each.nodes))


def _for_room(room: RoomMade, moves: int) -> tuple[str, str]:
    if room.blocked_by == "quota":
        return f"Quota, not room, blocks {room.target}.", f"No move helps: {room.message}"
    if not room.starts:
        return f"No moves let {room.target} start.", room.message[:1].upper() + room.message[1:]
    if not moves:
        why = "It has room as things are." if room.places else "None of its pods waits for room."
        return f"{room.target} needs no move.", why
    headline = f"{plural(moves, 'move')} {'lets' if moves == 1 else 'let'} {room.target} start."
    if moves == room.fewest_moves:
        return headline, "No plan has fewer."
    return headline, f"No plan has fewer than {max(room.fewest_moves, 1):,}."


def _for_cost(cost: Cost) -> str:
    change = f"goes from {money(cost.before)} to {money(cost.after)}"
    return f"The cost {change}. No plan keeps nodes that cost less than {money(cost.lower_bound)}."
