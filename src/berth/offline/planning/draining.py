"""`--drain`: what kubectl drain does to the input, and what then became of the nodes' pods."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.storage import VOLUME, PersistentVolume
from berth.api.taints import UNSCHEDULABLE
from berth.offline.loading import Inputs
from berth.offline.planning.edits import (
    delete_pods,
    ownership,
    recreate_pods,
    set_node,
    volume_claims_of,
)
from berth.offline.simulation import Simulation
from berth.pods.plugins.volumes.reach import within

Fate: TypeAlias = Literal["moved", "pending", "returns", "lost", "stopped", "stays"]

_STAYS = {"DaemonSet": "it is a DaemonSet's pod", "Node": "it is a mirror pod"}


@dataclass(frozen=True)
class DrainedPod:
    pod: Pod  # As it was, on its node.
    fate: Fate
    node: str | None = None  # Where its replacement runs.
    message: str = ""


class Eviction(NamedTuple):
    nodes: list[str]
    replaced: list[Pod]
    settled: list[DrainedPod]  # Those whose fate no scheduler has a say in.


def evict(inputs: Inputs, nodes: list[Node]) -> Eviction:
    for node in nodes:
        taints = tuple(dict.fromkeys((*node.taints, UNSCHEDULABLE)))
        set_node(inputs, replace(node, unschedulable=True, taints=taints))
    names = {node.name for node in nodes}
    owners = ownership(inputs)
    controllers = {pod.uid: app for app in inputs.apps.values() for pod in owners.pods_of(app)}
    replaced, settled, deleted = [], [], []
    for pod in (each for each in inputs.pods.values() if each.node_name in names):
        app = controllers.get(pod.uid)
        owner = app.identity if app else pod.owner
        if pod.terminating:
            deleted.append(pod)
        elif owner is None:
            deleted.append(pod)
            settled.append(DrainedPod(pod, "lost", None, "no controller would replace it"))
        elif owner.kind in _STAYS:
            settled.append(DrainedPod(pod, "stays", pod.node_name, _STAYS[owner.kind]))
        elif app and app.template.node_name == pod.node_name:
            settled.append(DrainedPod(pod, "returns", pod.node_name, "its template sets nodeName"))
        else:
            replaced.append(pod)
    delete_pods(inputs, deleted)
    recreate_pods(inputs, replaced)
    return Eviction(sorted(names), replaced, settled)


def with_newcomers(eviction: Eviction, before: Simulation, after: Simulation) -> Eviction:
    """Adds the replicas that only the simulation put on the drained nodes.

    Without them, a cluster that is written as manifests would have nothing to evict.
    """
    drained, kept = set(eviction.nodes), {each.pod.uid for each in after.outcomes}
    newcomers = [
        replace(each.pod, node_name=each.node)
        for each in before.outcomes
        if each.node and each.node in drained and each.pod.uid in kept
        if each.pod.owner and each.pod.owner.kind not in _STAYS
    ]
    return eviction._replace(replaced=eviction.replaced + newcomers)


def fates(eviction: Eviction, inputs: Inputs, after: Simulation) -> Iterator[DrainedPod]:
    outcomes, nodes = {each.pod.uid: each for each in after.outcomes}, after.engine.state.nodes
    drained = set(eviction.nodes)
    others = nodes.alive & ~nodes.named(drained)
    for pod in eviction.replaced:
        outcome = outcomes.get(pod.uid)
        if outcome is None:
            yield DrainedPod(pod, "stopped", None, "its whole job goes back to its queue")
        elif outcome.node in drained:
            yield DrainedPod(pod, "returns", outcome.node, "it tolerates the cordon")
        elif outcome.node is not None:
            yield DrainedPod(pod, "moved", outcome.node)
        else:
            local = (
                e for e in _volumes(inputs, pod) if not (within(nodes, e.reach) & others).any()
            )
            volume = next(local, None)
            why = f"only drained nodes reach its volume {volume.name}" if volume else ""
            yield DrainedPod(pod, "pending", None, why or outcome.message)
    yield from eviction.settled


def _volumes(inputs: Inputs, pod: Pod) -> Iterator[PersistentVolume]:
    for claim, _ in volume_claims_of(inputs, pod):
        volume = inputs.objects.get((VOLUME.name, "", claim.demand.volume_name))
        if isinstance(volume, PersistentVolume):
            yield volume
