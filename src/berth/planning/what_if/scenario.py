"""A what-if: the input is simulated as it is, and again with some changes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from berth.api.core.disruption_budgets import BUDGET
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.selectors import parse_selector_text
from berth.api.errors import FieldError, InputError, Problem, did_you_mean
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Simulation, simulate
from berth.planning.what_if.disruption import BudgetFinding, judge_budgets
from berth.planning.what_if.draining import DrainedPod, evict, fates
from berth.planning.what_if.edits import editable, nodes_of
from berth.planning.what_if.new_nodes import add_nodes
from berth.planning.what_if.scaling import Scaling, scale


class Addition(NamedTuple):
    """Some new nodes, like one that exists."""

    size: int
    like: str  # A node's name, or a label selector.


@dataclass(frozen=True)
class Scenario:
    """The changes of one what-if."""

    drains: tuple[str, ...] = ()  # Nodes' names, or label selectors.
    additions: tuple[Addition, ...] = ()
    scalings: tuple[Scaling, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.drains or self.additions or self.scalings)


@dataclass(frozen=True)
class Drain:
    """How a drain went."""

    nodes: list[str]
    pods: list[DrainedPod]
    budgets: list[BudgetFinding]  # Only those that slow it or block it.

    @property
    def is_blocked(self) -> bool:
        return any(each.blocks for each in self.budgets)

    @property
    def lost(self) -> int:
        return sum(each.fate == "lost" for each in self.pods)


@dataclass(frozen=True)
class Comparison:
    """The cluster simulated without a scenario's changes, and with them."""

    before: Simulation
    after: Simulation  # Every eviction has gone through, whatever the budgets say.
    inputs: Inputs  # Those of `after`.
    changes: list[str]  # In words, one for each flag.
    added_nodes: list[str]
    scaled_away: list[Pod]
    drain: Drain | None


def compare(given: Inputs, scenario: Scenario, now: float, seed: int = 0) -> Comparison:
    """Nodes are added, then controllers scaled, then nodes drained. `given` is left as it is."""
    inputs, nodes = editable(given), nodes_of(given)
    changes, added, scaled_away = [], [], []
    drained: dict[str, Node] = {}
    for size, like in scenario.additions:
        select = partial(select_nodes, nodes, where=f"--add-nodes {size}:{like}")
        change, names = add_nodes(inputs, size, like, select)
        changes.append(change)
        added += names
    for scaling in scenario.scalings:
        change, deleted = scale(inputs, scaling)
        changes.append(change)
        scaled_away += deleted
    for text in scenario.drains:
        chosen = {node.name: node for node in select_nodes(nodes, text, f"--drain {text}")}
        drained |= chosen
        is_named = len(chosen) == 1 or next(iter(chosen)) in text.replace("/", ",").split(",")
        which = ", ".join(chosen) if is_named else f"{len(chosen):,} nodes with {text}"
        changes.append(f"drain {which}")

    before = simulate(editable(given), now, seed)
    eviction = evict(inputs, list(drained.values()), given, before) if drained else None
    after = simulate(editable(inputs), now, seed)
    drain = None
    if eviction is not None:
        pods = list(fates(eviction, inputs, after))
        drain = Drain(eviction.nodes, pods, judge_budgets(given, pods, after))
        if BUDGET in given.unread:
            after.notes.append("budgets could not be read, so one may block the drain unseen")
    return Comparison(before, after, inputs, changes, added, scaled_away, drain)


_KIND = re.compile("^(nodes?|no)/")
_FORMS = "give nodes' names, or labels such as pool=a"
_MOST_VALUES = 8


def select_nodes(nodes: Mapping[str, Node], text: str, where: str) -> list[Node]:
    """At least one, in order of name. A node's name is never read as a selector."""
    names = {_KIND.sub("", each.strip()) for each in text.split(",")}
    unknown = sorted(names - nodes.keys())
    if not unknown:
        return [nodes[name] for name in sorted(names)]
    close = "" if "*" in text else did_you_mean(unknown[0], list(nodes)[:5000])
    try:
        selector = parse_selector_text(text)
    except FieldError as error:
        message = f"is neither a node's name nor a label selector: {error.message}"
        raise InputError(Problem(where, message, close or _FORMS)) from None
    found = [nodes[name] for name in sorted(nodes) if selector.matches(nodes[name].labels)]
    if not found:
        known = (_values_of(nodes, each.key) for each in selector.requirements)
        hint = "; ".join(filter(None, known)) or close or _FORMS
        raise InputError(Problem(where, "no node has this name or these labels", hint))
    return found


def _values_of(nodes: Mapping[str, Node], key: str) -> str:
    values = sorted({node.labels[key] for node in nodes.values() if key in node.labels})
    more = ", ..." if len(values) > _MOST_VALUES else ""
    return f"the values of {key} are {', '.join(values[:_MOST_VALUES])}{more}" if values else ""
