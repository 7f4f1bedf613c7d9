"""A what-if: some changes are played out on the input, in as many orders as may matter."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from berth.api.codec.documents import Progress, Track, untracked
from berth.api.core.disruption_budgets import BUDGET
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.resource_quotas import RESOURCE_QUOTA
from berth.api.core.selectors import parse_selector_text
from berth.api.errors import FieldError, InputError, Problem, did_you_mean
from berth.offline.controller_manager.order import Order
from berth.offline.inputs.loading import Inputs
from berth.offline.inputs.unmodelled import Unmodelled, may_make_pods
from berth.offline.simulation import Simulation
from berth.planning.what_if.autoscaler import Autoscaler
from berth.planning.what_if.draining import Drain
from berth.planning.what_if.edits import editable, nodes_of
from berth.planning.what_if.new_nodes import add_nodes
from berth.planning.what_if.playing import Changes, Play
from berth.planning.what_if.releases import described, split_edits
from berth.planning.what_if.scaling import Scaling, find_scaled, size_before
from berth.planning.what_if.upgrading import Upgrade
from berth.planning.what_if.verdict import Finding, Verdict, fails, verdict_of

# The orders of one what-if may together handle about this many pods and nodes.
_EFFORT = 30_000
_FEWEST_ORDERS = 3
# The most: while none has failed, while all have, and once both are seen or there is ample room.
_MOST_IF_SAFE, _MOST_IF_FAILING, _MOST_IF_SETTLED = 96, 24, 6


class Addition(NamedTuple):
    """Some new nodes, like one that exists."""

    size: int
    like: str  # A node's name, or a label selector.


@dataclass(frozen=True)
class Scenario:
    """The changes of one what-if. Nodes are given by their names, or by label selectors."""

    drains: tuple[str, ...] = ()
    additions: tuple[Addition, ...] = ()
    scalings: tuple[Scaling, ...] = ()
    failures: tuple[str, ...] = ()
    upgrades: tuple[str, ...] = ()
    surge: int = 1
    release: Inputs | None = None
    allowed: tuple[str, ...] = ()  # Kinds that may be left unmodelled, or "all".
    deletes_empty_dirs: bool = False

    def __bool__(self) -> bool:
        on_nodes = self.drains or self.additions or self.failures or self.upgrades
        return bool(on_nodes or self.scalings or self.release)


@dataclass(frozen=True)
class Settled(Simulation):
    """A simulation in which controllers have replaced the pods that were preempted."""

    verdict: Verdict | None  # Only if something is wrong.
    autoscaler: Autoscaler | None


@dataclass(frozen=True)
class Comparison:
    """The cluster without a scenario's changes and with them, in the worst order played."""

    at_start: Simulation  # Its engine has moved on since.
    after: Simulation  # Every eviction of a drain has gone through, whatever the budgets say.
    changes: list[str]  # In words, one for each flag.
    added_nodes: list[str]
    verdict: Verdict
    play: Play
    rerun: Callable[[], Simulation]
    made: Changes

    @cached_property
    def before(self) -> Simulation:
        return self.rerun()

    @cached_property
    def inputs(self) -> Inputs:
        """Those of `after`."""
        return self.play.inputs_after()

    @property
    def scaled_away(self) -> list[Pod]:
        """The pods that their controllers deleted and did not replace."""
        manager = self.play.manager
        return [pod for each in manager.controllers.values() for pod in each.scaled_away]

    @property
    def drain(self) -> Drain | None:
        return self.play.drain

    @property
    def outage(self) -> Drain | None:
        return self.play.outage

    @property
    def upgrade(self) -> Upgrade | None:
        return self.play.upgrade


def run_scenario(
    given: Inputs, scenario: Scenario, now: float, seed: int = 0, track: Track = untracked
) -> Settled | Comparison:
    """With no change, it only places what is pending. `given` is left as it is."""
    unmodelled = (
        given.unmodelled if scenario.release is None else _unmodelled(given, scenario.release)
    )
    findings = [
        Finding("at risk", "not-modelled", str(each), f"it may make pods: {each.reason}")
        for each in unmodelled
    ]
    if scenario.release is None:
        given, release = split_edits(given)
        scenario = dataclasses.replace(scenario, release=release)
    if scenario:
        return _compare(given, scenario, now, seed, track, findings)
    result = (play := Play(given, now, Order(0, seed))).result()
    verdict = verdict_of([_allowing(scenario.allowed, findings + play.judge_as_it_is(result))])
    has_news = verdict.outcome != "safe" or bool(findings)
    return Settled(
        **vars(result), verdict=verdict if has_news else None, autoscaler=play.autoscaler
    )


def changed_inputs(given: Inputs, scenario: Scenario, now: float) -> Inputs:
    """A copy, as the changes leave it in the first order."""
    given, release = split_edits(given)
    if not (scenario := dataclasses.replace(scenario, release=release)):
        return editable(given)
    play = Play(given, now, Order())
    play.change(_resolved(given, scenario)[0], lambda _: None)
    return play.inputs_after()


class _Played(NamedTuple):
    at_start: Simulation
    after: Simulation
    play: Play
    findings: list[list[Finding]]  # Of each order.


_Bar: TypeAlias = Callable[[str], Progress]


def _compare(
    given: Inputs, scenario: Scenario, now: float, seed: int, track: Track, common: list[Finding]
) -> Comparison:
    changes, words = _resolved(given, scenario)
    if scenario.release is not None and scenario.release.queues.is_in_play:
        given = editable(given)
        given.queues.is_in_play = True
    evicts = bool(changes.drained or changes.upgraded)
    for kind in (BUDGET, RESOURCE_QUOTA) if evicts else (RESOURCE_QUOTA,):
        if kind in given.unread:
            message = "they could not be read, so one may stand in the way unseen"
            common.append(Finding("at risk", "not-modelled", f"{kind.name} objects", message))
    if evicts and given.lacks_pins and not changes.deletes_empty_dirs:
        message = "it is too old to show emptyDir volumes, whose data would be lost; take it again"
        common.append(Finding("at risk", "not-modelled", "Snapshot file", message))

    def bar(title: str) -> Progress:
        return track(title, len(changes.upgraded))

    played = _play_orders(given, changes, now, seed, bar)
    verdict = verdict_of([_allowing(scenario.allowed, each + common) for each in played.findings])
    if (upgrade := played.play.upgrade) and any(map(_is_for_want_of_room, played.findings)):
        # Each try costs a whole upgrade. A large cluster gets none that cannot change the verdict.
        is_futile = verdict.orders == 1 and played.play.loses_work and not upgrade.stuck_at
        upgrade.least_surge = None if is_futile else _least_surge(given, changes, now, seed, bar)
    added = [each.node.name for each in changes.new_nodes]
    return Comparison(
        played.at_start,
        played.after,
        words,
        added,
        verdict,
        played.play,
        lambda: Play(given, now, Order(0, seed)).result(),
        changes,
    )


def _play_orders(
    given: Inputs,
    changes: Changes,
    now: float,
    seed: int,
    bar: _Bar,
    is_enough: Callable[[list[Finding]], bool] = lambda _: False,
) -> _Played:
    """`is_enough` is asked about each order's findings."""

    def played(number: int) -> _Played:
        play = Play(given, now, Order(number, seed))
        at_start = play.result()
        after = play.change(
            changes, bar(f"Upgrading with a surge of {changes.surge}, in order {number + 1}")
        )
        return _Played(at_start, after, play, [play.findings])

    shown = first = played(0)
    findings, store = list(first.findings), first.play.manager.store
    size = len(store.pods) + len(store.engine.nodes) + 4 * store.created
    most = max(_FEWEST_ORDERS, _EFFORT // max(1, size))
    if not (store.created or store.gone or store.listed):
        most = 1
    elif fails(findings[0]):
        most = 1 if most == _FEWEST_ORDERS and first.play.fails_in_any_order() else most
    elif first.play.has_room_twice():
        most = 1 if most == _FEWEST_ORDERS else min(most, _MOST_IF_SETTLED)
    while len(findings) < min(most, _worth_playing(findings)) and not is_enough(findings[-1]):
        findings += (each := played(len(findings))).findings
        if _badness(each.play) > _badness(shown.play):
            shown = each
        if most == _FEWEST_ORDERS and fails(findings[-1]) != fails(findings[0]):
            break  # It is at risk, whatever follows.
    return _Played(first.at_start, shown.after, shown.play, findings)


def _worth_playing(findings: list[list[Finding]]) -> int:
    outcomes = set(map(fails, findings))
    if len(outcomes) > 1:
        return _MOST_IF_SETTLED
    return _MOST_IF_FAILING if True in outcomes else _MOST_IF_SAFE


def _badness(play: Play) -> tuple[bool, bool]:
    return fails(play.findings), any(each.kind == "budget-blocks" for each in play.findings)


def _is_for_want_of_room(findings: list[Finding]) -> bool:
    kinds = "budget-blocks", "pods-pending", "pods-displaced"
    return any(each.level == "fails" and each.kind in kinds for each in findings)


def _least_surge(given: Inputs, changes: Changes, now: float, seed: int, bar: _Bar) -> int | None:
    """Above the one that was chosen. It takes it that more surge never does harm."""

    def works(surge: int) -> bool:
        tried = dataclasses.replace(changes, surge=surge)
        played = _play_orders(given, tried, now, seed, bar, _is_for_want_of_room)
        return not any(map(_is_for_want_of_room, played.findings))

    low, high = changes.surge + 1, len(changes.upgraded)
    if low > high or not works(high):
        return low if low < high and works(low) else None
    middle = low
    while low < high:
        low, high = (low, middle) if works(middle) else (middle + 1, high)
        middle = (low + high) // 2
    return high


def _resolved(given: Inputs, scenario: Scenario) -> tuple[Changes, list[str]]:
    """Also gives each change in words."""
    inputs, nodes, words = editable(given), nodes_of(given), []
    changes = Changes(
        release=scenario.release,
        surge=scenario.surge,
        deletes_empty_dirs=scenario.deletes_empty_dirs,
    )
    for size, like in scenario.additions:
        select = partial(select_nodes, nodes, where=f"--add-nodes {size}:{like}")
        change, added = add_nodes(inputs, size, like, select)
        words.append(change)
        changes.new_nodes.extend(added)
    if scenario.release is not None:
        words.append(described(given, scenario.release))
        inputs.apps = scenario.release.apps | inputs.apps
        for key, size in scenario.release.least_sizes.items():
            words.append(f"let its autoscaler raise {key[0]} {key[1]}/{key[2]} to {size:,}")
            changes.sizes.append((key, size))
    for scaling in scenario.scalings:
        key = find_scaled(inputs, scaling)
        was = size_before(inputs.apps[key], scaling)
        words.append(f"scale {key[0]} {key[1]}/{key[2]} from {was:,} to {scaling.size:,}")
        changes.sizes.append((key, scaling.size))
    for flag, verb, texts, found in (
        ("--fail", "lose", scenario.failures, changes.failed),
        ("--drain", "drain", scenario.drains, changes.drained),
        ("--upgrade", "upgrade", scenario.upgrades, changes.upgraded),
    ):
        together: dict[str, Node] = {}
        for text in texts:
            chosen = {node.name: node for node in select_nodes(nodes, text, f"{flag} {text}")}
            together |= chosen
            is_named = len(chosen) == 1 or next(iter(chosen)) in text.replace("/", ",").split(",")
            words.append(
                f"{verb} {', '.join(chosen) if is_named else f'{len(chosen):,} nodes with {text}'}"
            )
        found += together.values()
    return changes, words


def _unmodelled(cluster: Inputs, release: Inputs) -> Iterable[Unmodelled]:
    """Only the release's own."""
    return may_make_pods(release.suspects, cluster.apps | release.apps, cluster.pods.values())


def _allowing(kinds: Collection[str], findings: list[Finding]) -> list[Finding]:
    allowed = {each.lower() for each in kinds}
    return [
        each._replace(level="note")
        if each.kind == "not-modelled" and allowed & {"all", each.subject.split()[0].lower()}
        else each
        for each in findings
    ]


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
