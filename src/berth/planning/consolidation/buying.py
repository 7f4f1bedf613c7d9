"""Chooses the nodes to buy for pods that have no room, the best value for its price first."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.requests import PODS
from berth.api.core.selectors import ZONE
from berth.cluster.consolidation.moves import carried_out
from berth.cluster.consolidation.search import Plan
from berth.offline.inputs.loading import Inputs
from berth.planning.consolidation.prices import PriceList
from berth.planning.what_if.new_nodes import NewNode, NodeCopier, join_in_trial
from berth.pods.engine import PodEngine
from berth.pods.framework.interface import PluginError
from berth.pods.gang.batches import bulk
from berth.pods.trial import Trial

_MOST_MODELS = 6  # Of one price: its nodes may differ in zone, taints and size.


@dataclass
class Purchases:
    """The nodes that the pods need beyond those that a plan keeps."""

    nodes: Counter[tuple[str, str]] = field(default_factory=Counter)  # By selector and model.
    pods: Counter[tuple[str, str]] = field(default_factory=Counter)  # Those that they start.
    reused: list[str] = field(default_factory=list)  # Emptied, and then as good as a new one.
    unplaced: list[Pod] = field(default_factory=list)  # No node that has a price helps.


@dataclass
class _Offer:
    """A kind of node that can be bought."""

    shape: str
    model: Node
    price: float
    spares: list[str]  # Its like that the plan empties.
    copies: Iterator[NewNode]
    room: dict[str, int] = field(default_factory=dict)  # Beside its daemons.
    takes: list[list[Pod]] = field(default_factory=list)  # Pods that are alike, the largest first.


def buy_for(
    waiting: Sequence[Pod],
    inputs: Inputs,
    engine: PodEngine,
    plan: Plan,
    starting: Sequence[Pod],
    prices: PriceList,
) -> Purchases:
    if not waiting:
        return Purchases()
    with carried_out(engine, plan.moves) as trial:
        for pod in starting:
            if pod.uid in plan.places:
                _fits(trial, pod, plan.places[pod.uid])
        return _Buyer(engine, trial, list(_offers(inputs, plan, prices)), plan).buy(waiting)


def _offers(inputs: Inputs, plan: Plan, prices: PriceList) -> Iterator[_Offer]:
    copier = NodeCopier(inputs)
    for shape, nodes in prices.shapes.items():
        alike: dict[Hashable, list[Node]] = {}
        for node in nodes:
            # Machines of one type differ by a few pages of memory.
            size = tuple(f"{name} {size:.2g}" for name, size in sorted(node.allocatable.items()))
            alike.setdefault((node.labels.get(ZONE), node.taints, size), []).append(node)
        for own in sorted(alike.values(), key=len, reverse=True)[:_MOST_MODELS]:
            spares = [e.name for e in own if e.name in plan.emptied and not e.unschedulable]
            yield _Offer(shape, own[0], prices.by_node[own[0].name], spares, copier.copies(own[0]))


class _Buyer:
    def __init__(self, engine: PodEngine, trial: Trial, offers: list[_Offer], plan: Plan) -> None:
        self._engine, self._trial, self._offers = engine, trial, offers
        self._kept = engine.nodes.all() & ~engine.nodes.named(plan.emptied)
        self._worth: dict[str, float] = {}  # By uid: the least that its share of a node costs.

    def buy(self, waiting: Sequence[Pod]) -> Purchases:
        found, alike = Purchases(), dict[Hashable, list[Pod]]()
        for pod in sorted(waiting, key=bulk, reverse=True):
            if not self._fits_on_kept(pod):
                alike.setdefault((pod.shape, pod.namespace, pod.labels), []).append(pod)
        for offer in self._offers:
            self._try_out(offer, list(alike.values()))
        while offers := [each for each in self._offers if any(each.takes)]:
            offer = max(offers, key=lambda e: (self._value(e) / max(e.price, 1e-9), bool(e.spares)))
            with self._engine.trial() as trial:
                is_spare = bool(offer.spares)
                name = offer.spares.pop(0) if is_spare else self._join(trial, offer)
                if not (started := self._fill(trial, offer, name)):
                    offer.takes = offer.takes if is_spare else []
                    continue
                trial.keep()
            if is_spare:
                found.reused.append(name)
            else:
                found.nodes[offer.shape, offer.model.name] += 1
                found.pods[offer.shape, offer.model.name] += started
        found.unplaced = [pod for pods in alike.values() for pod in pods]
        return found

    def _fits_on_kept(self, pod: Pod) -> bool:
        try:
            scores = self._engine.node_scores(pod)
        except PluginError:
            return False
        if scores is None or not (fitting := scores.feasible.mask & self._kept).any():
            return False
        return _fits(self._trial, pod, self._engine.nodes.at(int(fitting.argmax())).name)

    def _try_out(self, offer: _Offer, kinds: list[list[Pod]]) -> None:
        with self._engine.trial() as trial:
            name = self._join(trial, offer)
            node, requested, _ = self._engine.nodes.info(name)
            offer.room = {key: size - requested[key] for key, size in node.allocatable.items()}
            for pods in kinds:
                if _how_many(pods[0], offer.room) and _fits(trial, pods[0], name):
                    trial.remove(pods[0].uid)
                    offer.takes.append(pods)
                    share = max(size / offer.room[key] for key, size in _asked(pods[0], offer.room))
                    worth = min(self._worth.get(pods[0].uid, offer.price), offer.price * share)
                    self._worth |= {each.uid: worth for each in pods}

    def _value(self, offer: _Offer) -> float:
        """Of the pods that one would take, by their sizes alone."""
        room, value = dict(offer.room), 0.0
        for pods in offer.takes:
            if pods and (count := min(len(pods), _how_many(pods[0], room))):
                value += count * self._worth[pods[0].uid]
                for key, size in _asked(pods[0], room):
                    room[key] -= count * size
        return value

    def _fill(self, trial: Trial, offer: _Offer, name: str) -> int:
        room, started = dict(offer.room), 0
        for pods in list(offer.takes):
            while pods and _how_many(pods[-1], room):
                if not _fits(trial, pods[-1], name):
                    if not started and not offer.spares:  # Even an empty one refuses it now.
                        offer.takes.remove(pods)
                    break
                for key, size in _asked(pods.pop(), room):
                    room[key] -= size
                started += 1
        return started

    def _join(self, trial: Trial, offer: _Offer) -> str:
        join_in_trial(self._engine, trial, [new := next(offer.copies)])
        return new.node.name


def _asked(pod: Pod, room: dict[str, int]) -> list[tuple[str, int]]:
    """What a node does not list is for the filters to judge: devices may serve it."""
    return [each for each in ((PODS, 1), *pod.shape.requests.plain) if each[0] in room]


def _how_many(pod: Pod, room: dict[str, int]) -> int:
    return max(0, min((room[key] // size for key, size in _asked(pod, room)), default=0))


def _fits(trial: Trial, pod: Pod, node: str) -> bool:
    try:
        return isinstance(trial.place(pod, node), str)
    except PluginError:
        return False
