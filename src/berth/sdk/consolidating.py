"""Plans moves, and makes the result."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Literal

from berth.api.errors import InputError, Problem
from berth.cluster.consolidation.pins import ALLOWANCES
from berth.cluster.consolidation.search import Runner, Search
from berth.planning.consolidation.plans import Planned, Request, plan_emptying, plan_room
from berth.sdk import plans
from berth.sdk.explaining import source_words
from berth.sdk.loaded import Loaded

MOST_MOVES = 999_999_999
_DIGITS = 6  # Sums of prices show no float's noise.


def request_of(
    target: str, namespace: str, most_moves: int | None, allow: object, prices: object, seed: int
) -> Request:
    words = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    for word in words:
        if word not in ALLOWANCES:
            hint = f"choose from {', '.join(ALLOWANCES)}"
            raise InputError(Problem("allow", f"{word!r} is no class of pods", hint))
    if not isinstance(prices, Mapping) or not all(isinstance(each, str) for each in prices):
        raise InputError(Problem("prices", f'{prices!r} is not a dict such as {{"pool=a": 1.5}}'))
    for text, price in prices.items():
        if not isinstance(price, Real) or not 0 < float(price) < 1e15:
            raise InputError(Problem(f"the price of {text}", f"{price!r} is not a number above 0"))
    allowed = frozenset(each for each in ALLOWANCES if each in words)
    by_shape = {text: float(price) for text, price in prices.items()}
    return Request(target, namespace, most_moves, allowed, by_shape, seed)


def plan(source: Loaded, request: Request, runner: Runner = Search.run) -> Planned:
    inputs, now, default, is_live = source
    if not request.target:
        return plan_emptying(inputs, request, now, runner)
    request = replace(request, namespace=request.namespace or default)
    return plan_room(inputs, request, now, source_words(is_live), runner)


def consolidation_result(planned: Planned, interrupted: bool = False) -> plans.Consolidation:
    found, engine = planned.plan, planned.run.engine
    kept = sorted(node.name for node in engine.nodes if node.name not in found.emptied)
    return plans.Consolidation(
        moves=tuple(
            plans.Move(each.pod.namespace, each.pod.name, each.source, each.destination, each.gang)
            for each in found.moves
        ),
        emptied=tuple(found.emptied),
        nodes_before=len(engine.nodes),
        nodes_after=len(kept),
        lower_bound=found.fewest_nodes,
        emptied_after=tuple(found.emptied.values()),
        kept=tuple(
            plans.KeptNode(
                name,
                tuple(
                    plans.Pin(str(pod) if pod else None, *pin)
                    for pod, pin in found.pins.get(name, ())
                ),
            )
            for name in kept
            if planned.target is None or name in found.pins
        ),
        kubernetes_version=engine.features.version,
        room=_room(planned) if planned.target else None,
        cost=_cost(planned, kept),
        notes=tuple(planned.notes),
        interrupted=interrupted,
    )


def _room(planned: Planned) -> plans.RoomMade:
    found = planned.plan
    blocked_by: Literal["quota", "room", "other"] | None = None
    if found.obstacle:
        blocked_by = "quota" if planned.lacks_quota else "room" if planned.waiting else "other"
    places = tuple(
        plans.Place(pod.namespace, pod.name, found.places[pod.uid])
        for pod in planned.waiting
        if pod.uid in found.places
    )
    starts = not found.obstacle
    return plans.RoomMade(
        str(planned.target), starts, blocked_by, found.obstacle, places, found.fewest_moves
    )


def _cost(planned: Planned, kept: Iterable[str]) -> plans.Cost | None:
    if planned.prices is None or (bought := planned.purchases) is None:
        return None
    price = planned.prices.by_node
    return plans.Cost(
        before=round(math.fsum(price.values()), _DIGITS),
        after=round(math.fsum(price[name] for name in kept), _DIGITS),
        lower_bound=round(float(planned.plan.lowest_price), _DIGITS),
        buy=tuple(
            plans.Purchase(shape, like, count, price[like], bought.pods[shape, like])
            for (shape, like), count in sorted(bought.nodes.items())
        ),
        unplaced=tuple(sorted(map(str, bought.unplaced))),
    )
