"""The scene at the end of a simulation."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from berth.admission.engine import AdmissionEngine
from berth.api.core.constraints import NodeChoice
from berth.api.core.pod import Pod
from berth.api.core.requests import Amounts
from berth.api.core.taints import Toleration
from berth.api.kueue.queues import ResourceFlavor
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Simulation
from berth.planning.suggestions.asked import Asked
from berth.pods.engine import PodEngine
from berth.pods.plugins.gpus.shares import WHOLE
from berth.pods.queries import ClaimedGPUs, NodeInfo
from berth.report.fixes import Fixer
from berth.report.nodes import NodeUse, Size, is_gpu, size_of, sort_into_pools
from berth.report.scene import Scene
from berth.report.stranding import GPURoom, WantedGPUs
from berth.report.waiting import backlog_of

# The last is the thousandths of a GPU that claims ask for.
_Need = tuple[Amounts, NodeChoice, tuple[Toleration, ...], int]


def scene_of(
    result: Simulation,
    inputs: Inputs,
    now: float,
    seed: int,
    name: str = "",
    added: Container[str] = (),
    asked: Asked | None = None,
) -> Scene:
    """`asked` is for either side of a what-if, whose figures leave out cordoned nodes."""
    engine, queues = result.engine, result.queues
    infos, claimed = list(engine.nodes.infos()), engine.view.claimed_gpus(is_gpu)
    nodes = [use_of(info, claimed, info.node.name in added) for info in infos]
    if asked is not None:
        nodes = [replace(each, is_counted=not each.is_cordoned) for each in nodes]
    pending = [outcome.pod for outcome in result.outcomes if outcome.node is None]
    wanting = [_need_of(pod, claimed) for pod in pending]
    wanting += _queued_needs(queues) if queues else ()
    running = (_need_of(pod, claimed) for info in infos for pod in info.pods)
    flavors = queues.view.objects(ResourceFlavor) if queues else {}
    return Scene(
        name,
        sort_into_pools(nodes, {key: each.spec.node_labels for key, each in flavors.items()}),
        GPURoom(nodes).stranded(*(_gpu_asks(engine, claimed, each) for each in (wanting, running))),
        placed=len(result.outcomes) - len(pending),
        backlog=backlog_of(result, Fixer(result, inputs, now, seed, asked)),
        preempted=sum(len(outcome.preempted) for outcome in result.outcomes),
        quotas=list(queues.view.quota_tree()) if queues else [],
    )


def _queued_needs(queues: AdmissionEngine) -> Iterator[_Need]:
    for demand in {each.requests for each in queues.view.workloads() if each.waits_in}:
        yield from (
            (want.node_requests, want.node_choice, want.tolerations, 0) for want in demand.pod_sets
        )


def use_of(info: NodeInfo, claimed: ClaimedGPUs, is_added: bool) -> NodeUse:
    node = info.node
    offered, used = size_of(node.allocatable.items()), size_of(info.requested.items())
    free = offered.gpu - used.gpu
    if (gpus := claimed.on(node.name)).offered:
        offered = offered._replace(gpu=gpus.offered * WHOLE)
        used = used._replace(gpu=offered.gpu - gpus.whole * WHOLE - sum(gpus.gaps))
        free = gpus.whole * WHOLE or max(gpus.gaps, default=0)
    return NodeUse(node.name, node.labels, offered, used, free, node.unschedulable, is_added)


def _need_of(pod: Pod, claimed: ClaimedGPUs) -> _Need:
    shape = pod.shape
    return shape.requests.plain, shape.node_choice, shape.tolerations, claimed.asked_by(pod)


def _gpu_asks(
    engine: PodEngine, claimed: ClaimedGPUs, needs: Iterable[_Need]
) -> Iterator[WantedGPUs]:
    nodes = engine.nodes
    rows = nodes.indexes(node.name for node in nodes)
    with_devices = nodes.named(node.name for node in nodes if claimed.on(node.name).offered)
    served = claimed.resources & engine.view.device_resources
    sizes: dict[tuple[str, NodeChoice, tuple[Toleration, ...]], set[Size]] = {}
    for amounts, choice, tolerations, in_claims in set(needs):
        gpus = {name: amount for name, amount in amounts if is_gpu(name) or name in served}
        if gpus or in_claims:
            size = size_of(amounts)._replace(gpu=sum(gpus.values()) * WHOLE + in_claims, pods=1)
            sizes.setdefault((next(iter(gpus), ""), choice, tolerations), set()).add(size)
    for (resource, choice, tolerations), each in sizes.items():
        offering = nodes.offering(resource) if resource else with_devices
        if resource in served:
            offering = offering | with_devices
        allowed = (nodes.selected_by(choice) & nodes.tolerated_by(tolerations) & offering)[rows]
        yield from (WantedGPUs(size, allowed) for size in each)
