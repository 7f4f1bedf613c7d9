"""What each node costs."""

from collections.abc import Mapping

from berth.api.core.node import Node
from berth.api.errors import InputError, Problem
from berth.api.text import some
from berth.planning.what_if.scenario import select_nodes


class PriceList:
    """Prices by names or label selectors. A node has the first that matches it."""

    def __init__(self, nodes: Mapping[str, Node], written: Mapping[str, float]) -> None:
        self.by_node: dict[str, float] = {}
        self.shapes: dict[str, list[Node]] = {}  # By the selector, as it was written.
        for text, price in written.items():
            matching = select_nodes(nodes, text, f"--price {price:g}:{text}")
            self.shapes[text] = own = [each for each in matching if each.name not in self.by_node]
            self.by_node |= {each.name: price for each in own}
        if missing := sorted(nodes.keys() - self.by_node.keys()):
            hint = "every node needs one; a last selector such as kubernetes.io/os takes the rest"
            raise InputError(Problem("--price", f"no price is given for {some(missing)}", hint))
