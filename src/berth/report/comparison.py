"""The figures and titles of a what-if, for the terminal and the page alike."""

from collections.abc import Callable

from berth.sdk.results import Simulation
from berth.sdk.simulating import totals

FATES = {
    "pending": "Evicted, and fit nowhere else",
    "lost": "Lost",
    "returns": "Evicted, but come back to a drained node",
    "stopped": "Evicted, and stop their job",
}


def before_and_after(
    after: Simulation, skips: Callable[[str], bool] = lambda _: False
) -> list[tuple[str, str, str]]:
    """`skips` picks the resources to leave out."""
    assert after.what_if is not None
    old, new = _measures(after.what_if.before, skips), _measures(after, skips)
    return [(name, old.get(name, "-"), new.get(name, "-")) for name in old | new]


def _measures(result: Simulation, skips: Callable[[str], bool]) -> dict[str, str]:
    """Room on a cordoned node is of no use, so it is left out."""
    nodes = [each for each in result.nodes if not each.unschedulable]
    counts = {
        "Running pods": result.summary.running_pods,
        **{f"Pending {kind}s": count for kind, count in result.pending_counts().items()},
        "Schedulable nodes": len(nodes),
    }
    shares = {
        f"  {name} requested": f"{used / total:.0%}"
        for name, used, total in totals(nodes)
        if not skips(name)
    }
    return {name: f"{count:,}" for name, count in counts.items()} | shares
