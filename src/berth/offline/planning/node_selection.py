"""The nodes that a flag names, by name or by a label selector."""

from collections.abc import Mapping

from berth.api.errors import FieldError, InputError, Problem, did_you_mean
from berth.api.node import Node
from berth.api.selectors import parse_selector_text


def select_nodes(nodes: Mapping[str, Node], text: str, where: str) -> list[Node]:
    """At least one, in order of name. A node's name is never read as a selector."""
    if named := nodes.get(text) or nodes.get(text.removeprefix("node/")):
        return [named]
    hint = did_you_mean(text, list(nodes)[:5000]) or "give a node's name, or labels such as pool=a"
    try:
        selector = parse_selector_text(text)
    except FieldError as error:
        message = f"is neither a node's name nor a label selector: {error.message}"
        raise InputError(Problem(where, message, hint)) from None
    found = [nodes[name] for name in sorted(nodes) if selector.matches(nodes[name].labels)]
    if not found:
        raise InputError(Problem(where, "no node has this name or these labels", hint))
    return found
