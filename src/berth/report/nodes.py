"""How much of each node is taken, and the pools that the nodes' labels sort them into."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from berth.api.codec.quantity import format_amount
from berth.api.node_pools import POOL_LABELS
from berth.pods.plugins.gpus.shares import WHOLE


class Size(NamedTuple):
    """Millicores, bytes, thousandths of a GPU, and pods."""

    cpu: int = 0
    memory: int = 0
    gpu: int = 0
    pods: int = 0


@dataclass(frozen=True, slots=True)
class NodeUse:
    """What a node offers, and how much of it is requested."""

    name: str
    labels: Mapping[str, str]
    offered: Size
    used: Size
    largest_gpu_ask: int  # The most that one more pod could get: all whole GPUs, or one sliver.
    is_cordoned: bool = False
    is_added: bool = False
    is_counted: bool = True  # In totals and shares.

    @property
    def free_gpu(self) -> int:
        return max(0, self.offered.gpu - self.used.gpu) if self.is_counted else 0


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith("gpu.intel.com/i915")


def size_of(amounts: Iterable[tuple[str, int]]) -> Size:
    by_name = dict(amounts)
    gpus = sum(amount for name, amount in by_name.items() if is_gpu(name))
    cpu, memory, pods = (by_name.get(name, 0) for name in ("cpu", "memory", "pods"))
    return Size(cpu, memory, gpus * WHOLE, pods)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
)
_MOST_POOLS = 40

Flavors = Mapping[str, Mapping[str, str]]  # Each ResourceFlavor's node labels.


@dataclass(frozen=True)
class NodePool:
    """Nodes that share a pool label, a flavor, a model or a size."""

    name: str
    basis: str  # The label, or the like, that gave the name.
    nodes: list[NodeUse]
    parts: int = 1  # More, where the smallest pools are shown as one.

    @cached_property
    def offered(self) -> Size:
        return total(node.offered for node in self.nodes if node.is_counted)

    @cached_property
    def used(self) -> Size:
        return total(node.used for node in self.nodes if node.is_counted)


def sort_into_pools(nodes: Sequence[NodeUse], flavors: Flavors) -> list[NodePool]:
    """Pools with GPUs come first, and then the larger."""
    narrowest_first = sorted(
        ((name, labels) for name, labels in flavors.items() if labels),
        key=lambda flavor: (-len(flavor[1]), flavor[0]),
    )
    members: dict[tuple[str, str], list[NodeUse]] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        members.setdefault(_pool_of(node, narrowest_first), []).append(node)
    pools = [NodePool(*key, each) for key, each in members.items()]
    pools.sort(
        key=lambda pool: (
            -sum(each.offered.gpu for each in pool.nodes),
            -len(pool.nodes),
            pool.name,
        )
    )
    if len(pools) <= _MOST_POOLS:
        return pools
    shown, rest = pools[: _MOST_POOLS - 1], pools[_MOST_POOLS - 1 :]
    others = [node for pool in rest for node in pool.nodes]
    return [*shown, NodePool(f"{len(rest):,} other pools", "being small", others, len(rest))]


def _pool_of(node: NodeUse, flavors: list[tuple[str, Mapping[str, str]]]) -> tuple[str, str]:
    labels = node.labels
    if key := next(filter(labels.get, POOL_LABELS), None):
        return labels[key], key
    for name, wanted in flavors:
        if wanted.items() <= labels.items():
            return name, "ResourceFlavor"
    if key := next(filter(labels.get, MODEL_LABELS), None):
        return labels[key], key
    # Rounded, since machines of one type differ by a few pages of memory.
    cpu, memory, gpu, _ = node.offered
    size = f"{round(cpu / 1000)} cpu, {format_amount('memory', round(memory / 2**30) << 30)}"
    return (f"{size}, {gpu // WHOLE} GPU" if gpu else size), "size"
