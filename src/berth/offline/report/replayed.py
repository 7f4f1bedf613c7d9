"""The scene at the end of each policy's replay."""

from collections.abc import Iterator

import numpy as np

from berth.offline.replay.objects import MIB, MODEL
from berth.offline.replay.run import FinalNode, PolicyResult, Replay
from berth.offline.replay.trace import Task, Trace
from berth.offline.report.backlog import Batch, by_cause
from berth.offline.report.pools import sort_into_pools
from berth.offline.report.scene import Scene
from berth.offline.report.stranding import Ask, Obstacle, Room
from berth.offline.report.usage import NodeUse, Size
from berth.pods.plugins.gpus.shares import WHOLE

_CAUSES = {
    Obstacle.UNSUITED: "No node is of the right size and model",
    Obstacle.GPU: "No node has enough GPU free in one piece",
    Obstacle.CPU: "Nodes with the GPU free lack cpu",
    Obstacle.MEMORY: "Nodes with the GPU and cpu free lack memory",
}


def scenes_of(trace: Trace, result: Replay) -> Iterator[Scene]:
    models = np.array([machine.model for machine in trace.machines], dtype=object)
    tasks = {task for _, task in trace.pods}
    allowed = {
        names: np.isin(models, names) if names else np.full(len(models), True)
        for names in {task.models for task in tasks}
    }
    asks = {task: Ask(_size_of(task), allowed[task.models]) for task in tasks}
    return (_scene(name, each, asks) for name, each in result.policies.items())


def _scene(name: str, result: PolicyResult, asks: dict[Task, Ask]) -> Scene:
    nodes = list(map(_use_of, result.nodes))
    room = Room(nodes)
    backlog = by_cause(_dropped(task, n, room, asks[task]) for task, n in result.failed.items())
    dropped = (asks[task] for task in result.failed if task.gpus)
    stranded = room.stranded(dropped, (ask for task, ask in asks.items() if task.gpus))
    placed = len(result.placements) - result.placements.count(None)
    return Scene(name, sort_into_pools(nodes, {}), stranded, placed, backlog)


def _size_of(task: Task) -> Size:
    return Size(task.cpu_milli, task.memory_mib * MIB, task.demand)


def _dropped(task: Task, count: int, room: Room, ask: Ask) -> Batch:
    # Nothing leaves, so a pod that was dropped in its turn still fits nowhere at the end.
    cause = _CAUSES.get(Obstacle(room.obstacles(ask).max()), "No pod slot is left")
    amounts = [each for each in ask.size._asdict().items() if each[1]]
    return Batch(cause, " or ".join(task.models) or "Any model", "pod", count, amounts)


def _use_of(node: FinalNode) -> NodeUse:
    machine = node.machine
    offered = Size(machine.cpu_milli, machine.memory_mib * MIB, machine.gpus * WHOLE)
    used = Size(node.cpu_milli, node.memory_mib * MIB, sum(node.devices))
    largest = node.devices.count(0) * WHOLE or WHOLE - min(node.devices, default=WHOLE)
    return NodeUse(machine.name, {MODEL: machine.model}, offered, used, largest)
