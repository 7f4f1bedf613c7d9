"""`--upgrade`: nodes are replaced by copies of themselves, a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from berth.api.core.node import Node
from berth.api.text import plural, some
from berth.offline.controller_manager.manager import ControllerManager
from berth.planning.what_if.draining import BudgetFinding, Removal
from berth.planning.what_if.new_nodes import NodeCopier, join
from berth.planning.what_if.verdict import Finding


@dataclass
class Upgrade:
    """How far an upgrade got."""

    nodes: list[str]
    surge: int
    replaced: list[str] = field(default_factory=list)
    stuck_at: list[str] = field(default_factory=list)  # The nodes whose drain never ends.
    budgets: list[BudgetFinding] = field(default_factory=list)  # Those that block it.
    waited: dict[str, None] = field(default_factory=dict)  # Pods that had no node after a drain.
    least_surge: int | None = None  # With which it is safe, if that was looked for and found.

    def findings(self) -> Iterator[Finding]:
        yield from (each.as_finding() for each in self.budgets)
        if pods := tuple(self.waited):
            message = (
                f"with no surge, {plural(len(pods), 'pod')} would be down until a new node joins"
            )
            yield Finding("note", "pods-pending", f"Node {some(self.nodes)}", message, pods)


def upgrade(
    manager: ControllerManager, nodes: list[Node], surge: int, progress: Callable[[int], None]
) -> Upgrade:
    """`surge` copies join before as many nodes are drained. With none, one node goes first."""
    result = Upgrade([node.name for node in nodes], surge)
    copier = NodeCopier(manager.store.inputs, is_for_a_run=True)
    nodes, size = manager.store.order.arranged(nodes, lambda _: None), max(1, surge)
    for start in range(0, len(nodes), size):
        batch = nodes[start : start + size]
        copies = [next(copier.copies(node)) for node in batch]
        if surge:
            join(manager, copies)
            manager.settle(is_final=False)
        if not (removal := Removal(manager, batch)).drain(is_final=False):
            result.stuck_at = [node.name for node in batch]
            result.budgets = [each for each in removal.budgets if each.blocks]
            break
        if not surge:
            result.waited |= dict.fromkeys(removal.unplaced())
        removal.vanish()
        if not surge:
            join(manager, copies)
        manager.settle(is_final=False)
        result.replaced += (node.name for node in batch)
        progress(len(batch))
    manager.settle()
    return result
