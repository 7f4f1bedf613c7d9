"""Plans of moves: against one node at a time, against an exact solver, and on a big cluster.

An independent checker plays every plan.
"""

import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from testbed.fragmented import (
    MIXES,
    Unsettled,
    fewest_moves,
    half_full,
    one_at_a_time,
    stranded_gpus,
)
from testbed.moves import Player
from testbed.objects import Manifest, pod

EMPTYING_TITLES = (
    *("mix", "above the bound", "at worst", "moves"),
    *("one at a time: above", "its moves", "above, given its moves", "CPU s"),
)
ROOM_TITLES = "outcome", "clusters"
SEEDS = range(201, 203)  # The search was tuned on others.
_GPU_CLUSTERS = 200
_SOLVER_SECONDS = 8.0


def _run(objects: list[Manifest], command: str, *arguments: object) -> tuple[Any, float]:
    """Gives the JSON, and the CPU seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "cluster.json").write_text(json.dumps(objects))
        words = [sys.executable, "-m", "berth", command, path, "-o", "json", *arguments]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(list(map(str, words)), check=True, capture_output=True)
    return json.loads(done.stdout), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _plan(objects: list[Manifest], *arguments: object, starts: Any = ()) -> tuple[Any, float]:
    plan, seconds = _run(objects, "consolidate", *arguments)
    (player := Player(objects)).play(plan)
    if starts and plan["room"]["starts"]:
        player.start(starts, [each["node"] for each in plan["room"]["places"]])
    return plan, seconds


def report_emptying(scale: float) -> Iterator[tuple[str, ...]]:
    for name, mix in MIXES.items():
        rows = []
        for seed in SEEDS:
            objects = half_full(mix, seed, round(200 * scale))
            (plan, seconds), (nodes, moves) = _plan(objects), one_at_a_time(objects)
            bounded = (
                plan if len(plan["moves"]) <= moves else _plan(objects, "--max-moves", moves)[0]
            )
            kept = plan["nodesAfter"], nodes, bounded["nodesAfter"]
            above = [each / plan["lowerBound"] - 1 for each in kept]
            rows.append((*above, len(plan["moves"]), moves, seconds))
        ours, theirs, given, moved, their_moves, cpu = map(fmean, zip(*rows, strict=True))
        yield (
            *(name, f"{ours:.1%}", f"{max(rows)[0]:.1%}", f"{moved:,.0f}"),
            *(f"{theirs:.1%}", f"{their_moves:,.0f}", f"{given:.1%}", f"{cpu:.1f}"),
        )


def _room_outcome(seed: int) -> str:
    objects, wanted = stranded_gpus(seed)
    try:
        best = fewest_moves(objects, wanted, _SOLVER_SECONDS)
    except Unsettled:
        return "the solver did not settle"
    plan, _ = _plan(objects, "--for", "job/wanted", starts=wanted)
    if best is None or not best.moves:
        assert not plan["moves"]
        return "no move is needed, or none helps"
    if plan["room"]["starts"] and len(plan["moves"]) == best.moves:
        assert plan["room"]["fewestMoves"] <= best.moves
        return "as few moves as the solver"
    outcome = "more moves" if plan["room"]["starts"] else "no plan"
    return outcome + ("" if best.has_order else ", where no order allows the solver's")


def report_room(scale: float) -> Iterator[tuple[str, ...]]:
    with ProcessPoolExecutor() as pool:
        count = Counter(pool.map(_room_outcome, range(round(_GPU_CLUSTERS * scale))))
    yield from ((outcome, str(clusters)) for outcome, clusters in count.most_common())


def report_size(scale: float) -> Iterator[tuple[str, ...]]:
    wanted = [pod("wanted", 15, "32Gi")]
    objects = half_full(MIXES["tangled"], SEEDS[0], nodes := round(2000 * scale))
    plan, seconds = _plan(objects)
    above = f"{plan['nodesAfter'] / plan['lowerBound'] - 1:.1%} above the bound"
    yield f"a full plan for {nodes:,} nodes", f"{seconds:.1f} s of CPU, {above}", "60 s"
    _, simulating = _run([*objects, *wanted], "simulate")
    _, seconds = _plan([*objects, *wanted], "--for", "pod/wanted", starts=wanted)
    yield "`--for`, against `simulate`", f"{seconds:.1f} s against {simulating:.1f} s", "twice"
