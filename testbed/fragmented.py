"""Seeded clusters to consolidate, and two references: one node at a time, and an exact solver."""

import math
import random
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from testbed.moves import Player, name_of, requests_of
from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    Manifest,
    apart,
    manifest,
    near,
    node,
    owned_by,
    pod,
    spread,
    term,
)


class Mix(NamedTuple):
    """How a cluster that is 55% full is made."""

    shapes: Sequence[tuple[int, int]]  # Nodes' cores and GiB.
    cores: Sequence[float]  # Of a pod.
    gib_a_core: Sequence[float]
    spreads_load: bool = False  # Each pod takes the emptier of several nodes, and not any one.
    is_tangled: bool = False  # It also has spread, affinity, budgets, selectors and daemons.


MIXES = {
    "mixed": Mix([(32, 128)], [0.25, 0.5, 0.5, 1, 1, 2, 2, 4, 8], [1, 2, 4, 4, 8]),
    "even": Mix([(16, 64)], [0.1, 0.25, 0.5, 1, 2, 4], [2, 4, 6], spreads_load=True),
    "large pods": Mix([(16, 64)], [0.5, 1, 2, 3, 4, 6], [1, 2, 4, 8]),
    "three shapes": Mix([(16, 32), (16, 128), (32, 128)], [0.25, 0.5, 1, 2, 4], [1, 2, 4, 8]),
    "tangled": Mix([(8, 32), (16, 64)], [0.2, 0.35, 0.6, 1.1, 1.7], [1, 3, 5], is_tangled=True),
    "memory": Mix([(48, 96), (64, 256)], [0.3, 0.7, 1.5, 3, 5], [3, 5, 7, 11], spreads_load=True),
    "odd sizes": Mix([(24, 96)], [n / 10 for n in range(1, 60, 3)], [1.5, 2.5, 3.5, 4.5, 7]),
}


def replica(
    name: str, app: str, cpu: float, gib: float = 1, gpus: int = 0, **spec: object
) -> Manifest:
    """A pod of the ReplicaSet `app`."""
    metadata = owned_by(manifest("apps/v1", "ReplicaSet", app))
    size = f"{round(cpu * 1000)}m", f"{round(gib * 1024)}Mi"
    return pod(name, *size, gpus, labels={"app": app}, metadata=metadata, **spec)  # type: ignore[arg-type]


def budget(app: str, allowed: int, name: str = "") -> Manifest:
    spec = {"maxUnavailable": allowed, "selector": {"matchLabels": {"app": app}}}
    status = {"disruptionsAllowed": allowed}
    return manifest(
        "policy/v1", "PodDisruptionBudget", name or app, "default", spec=spec, status=status
    )


def half_full(mix: Mix, seed: int, nodes: int = 200) -> list[Manifest]:
    """The scarcer of cpu and memory is 55% requested. A few pods have no controller."""
    draw, objects = random.Random(seed), []
    for at in range(nodes):
        cores, gib = draw.choice(mix.shapes)
        labels = {"disk": draw.choice(["ssd", "hdd"])}
        objects.append(node(f"n{at}", cores, f"{gib}Gi", f"z{at % 3}", labels))
    player = Player(objects)
    total = {key: sum(each[key] for each in player.free.values()) for key in ("cpu", "memory")}

    def add(new: Manifest, names: list[str]) -> None:
        for name in names:
            if not player.refusal(new, name):
                new["spec"]["nodeName"] = name
                player.put(new, name)
                objects.append(new)
                return

    if mix.is_tangled:
        for name in player.nodes:
            owner = owned_by(manifest("apps/v1", "DaemonSet", "agent"))
            add(pod(f"agent-{name}", "100m", "128Mi", metadata=owner), [name])
    for number in count():
        app, cores = f"app{number}", draw.choice(mix.cores)
        gib, spec = cores * draw.choice(mix.gib_a_core), _constraints(mix, draw, number)
        if mix.is_tangled and draw.random() < 0.3:
            objects.append(budget(app, int(draw.random() > 0.02)))
        for index in range(draw.choice([1, 2, 3, 3, 5, 8, 12])):
            if any(sum(e[key] for e in player.free.values()) < 0.45 * total[key] for key in total):
                return objects
            new = replica(f"{app}-{index}", app, cores, gib, **spec)
            if draw.random() < 0.005:
                del new["metadata"]["ownerReferences"]
            names = draw.sample(list(player.nodes), min(nodes, 30))
            if mix.spreads_load:
                names[:8] = sorted(names[:8], key=lambda name: -player.free[name]["cpu"])
            add(new, names)
    raise AssertionError


def _constraints(mix: Mix, draw: random.Random, number: int) -> Manifest:
    app, chance = f"app{number}", draw.random()
    if chance < 0.2:
        return {"affinity": apart(term(HOSTNAME, app=app))}
    if not mix.is_tangled or chance > 0.6:
        return {}
    if chance < 0.4:
        return {"topologySpreadConstraints": [spread(ZONE, draw.choice([1, 2]), app=app)]}
    if chance < 0.45 and number:
        key = HOSTNAME if chance < 0.41 else ZONE
        return {"affinity": near(term(key, app=f"app{number - 1}"))}
    return {"nodeSelector": {"disk": "ssd"}}


def one_at_a_time(objects: list[Manifest]) -> tuple[int, int]:
    """Empties the emptiest node that can be, each pod to the fullest node that takes it.

    Gives the nodes that are left, and the moves.
    """
    player, moves = Player(objects), 0
    sizes = {name: Player([each]).free[name] for name, each in player.nodes.items()}

    def room(name: str) -> float:
        return sum(player.free[name][key] / sizes[name][key] for key in ("cpu", "memory"))

    kept, untried = dict.fromkeys(player.nodes), dict.fromkeys(player.nodes)
    while untried:
        del untried[source := max(untried, key=room)]
        pods = sorted(player.movers_on(source), key=lambda each: -requests_of(each)["cpu"])
        moved = []
        for each in pods:
            if player.pin(each):
                break
            player.lift(each)
            others = sorted((name for name in kept if name != source), key=room)
            target = next((name for name in others if not player.refusal(each, name)), source)
            player.put(each, target)
            if target == source:
                break
            moved.append(each)
        if len(moved) == len(pods):
            del kept[source]
            moves += len(moved)
        else:
            for each in moved:
                player.lift(each)
                player.put(each, source)
    return len(kept), moves


def stranded_gpus(seed: int) -> tuple[list[Manifest], list[Manifest]]:
    """Nodes of 8 GPUs, and the Job `wanted`, whose pods are also given. Enough GPUs are free."""
    draw = random.Random(seed)
    names = [f"n{at}" for at in range(draw.randint(6, 24))]
    objects = [node(name, 64, "512Gi", allocatable={GPU: 8}) for name in names]
    player = Player(objects)
    size, gpus = draw.choice([(1, 8), (1, 8), (2, 8), (3, 8), (4, 8), (3, 4), (6, 4), (2, 6)])
    left = max(size * gpus, round(8 * len(names) * draw.uniform(0.05, 0.3)))
    sizes = draw.choice([[1, 1, 2, 4], [1, 2, 2, 3, 4], [2, 3, 4, 5], [1, 1, 1, 2]])
    for number in range(300):
        asked = draw.choice(sizes)
        if sum(each[GPU] for each in player.free.values()) // 1000 - asked < left:
            continue
        cores, gib = asked * draw.choice([2, 4, 6, 8, 12]), asked * draw.choice([16, 32, 64])
        new = replica(f"p{number}", f"p{number}", cores, gib, asked)
        if draw.random() < 0.08:
            del new["metadata"]["ownerReferences"]
        some = sorted(draw.sample(names, 3), key=lambda name: -player.free[name][GPU])
        if name := next((each for each in some if not player.refusal(new, each)), ""):
            new["spec"]["nodeName"] = name
            player.put(new, name)
            objects.append(new)
    job = manifest("batch/v1", "Job", "wanted", "default")
    owner = owned_by(job)
    wanted = [
        pod(f"wanted-{at}", gpus * 6, f"{gpus * 32}Gi", gpus, metadata=owner) for at in range(size)
    ]
    template = {"spec": wanted[0]["spec"] | {"restartPolicy": "Never"}}
    job["spec"] = {"parallelism": size, "template": template}
    return [*objects, job, *wanted], wanted


class Optimum(NamedTuple):
    """The solver's answer."""

    moves: int
    has_order: bool  # Without one its moves cannot be made, and their number is only a bound.


class Unsettled(Exception):
    """The solver proved nothing within its limit."""


def fewest_moves(
    objects: list[Manifest], wanted: list[Manifest], seconds: float = math.inf
) -> Optimum | None:
    """By HiGHS, on resources alone and in no order, so no plan has fewer. None: there is none."""
    import highspy

    player, solver = Player(objects), highspy.Highs()
    solver.silent()
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("time_limit", seconds)
    movable = [e for name in player.nodes for e in player.movers_on(name) if not player.pin(e)]
    homes = [player.at[name_of(each)] for each in movable]
    for each in movable:
        player.lift(each)
    asked = [requests_of(each) for each in (*movable, *wanted)]
    goes = [{name: solver.addBinary() for name in player.nodes} for _ in asked]
    for each in goes:
        solver.addConstr(solver.qsum(each.values()) == 1)
    for name, free in player.free.items():
        for key, unit in ("cpu", 1000), ("memory", 1000 * 2**30), (GPU, 1000):
            used = solver.qsum(e[key] / unit * to[name] for e, to in zip(asked, goes, strict=True))
            solver.addConstr(used <= free[key] / unit)
    solver.maximize(solver.qsum(to[home] for to, home in zip(goes, homes, strict=False)))
    if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return None
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise Unsettled
    ends = [max(to, key=lambda name: solver.val(to[name])) for to in goes]
    moves = [each for each in zip(movable, homes, ends, strict=False) if each[1] != each[2]]
    return Optimum(len(moves), _has_order(Player(objects), moves))


def _has_order(player: Player, moves: list[tuple[Manifest, str, str]]) -> bool:
    dead_ends: set[frozenset[int]] = set()

    def search(left: frozenset[int]) -> bool:
        if left in dead_ends:
            return False
        for at in left:
            moved, source, destination = moves[at]
            if not player.refusal(moved, destination):
                player.move(name_of(moved), source, destination)
                if search(left - {at}):
                    return True
                player.move(name_of(moved), destination, source)
        dead_ends.add(left)
        return not left

    return search(frozenset(range(len(moves))))
