"""Manifests for a trace's own pools, and for nodes that have no queue."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from berth.api import names
from berth.api.codec.documents import read_documents
from berth.api.codec.merge_patch import Tree
from berth.api.core.node import Node
from berth.api.kueue.common import canonical
from berth.config.scheduler import schema
from berth.config.scheduler.schema import GPU
from berth.offline.inputs.loading import Inputs, Loader
from berth.offline.inputs.version import Asked
from berth.planning.job_replay.job_csv import Pool
from berth.planning.job_replay.pod_sets import Sizes
from berth.planning.job_replay.trace import Demand

_POOL = "berth/pool"
_ANY_NUMBER_OF_PODS = 10**6


def queue_name(pool: str) -> str:
    """As near as Kubernetes allows."""
    return re.sub("[^a-z0-9]+", "-", pool.lower())[:50].strip("-") or "default"


def distinct_names(pools: Iterable[str]) -> dict[str, str]:
    found, taken = dict[str, str](), set[str]()
    for pool in pools:
        name = queue_name(pool)
        while name in taken:
            name += f"-{len(taken)}"
        taken.add(name)
        found[pool] = name
    return found


def pool_of_nodes(name: str, pool: Pool) -> Iterator[Tree]:
    sizes = _sizes(Demand(pool.gpus, pool.cpus))
    allocatable = {key: canonical(key, size) for key, size in sizes.items()}
    for index in range(pool.nodes):
        node = f"{name}-{index}"
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": node, "labels": {_POOL: name, "kubernetes.io/hostname": node}},
            "status": {"allocatable": {**allocatable, "pods": str(_ANY_NUMBER_OF_PODS)}},
        }
    yield from _queue(name, {key: size * pool.nodes for key, size in sizes.items()}, {_POOL: name})


def pool_of_processors(name: str, size: Demand) -> Iterator[Tree]:
    """It has quota and no nodes, so a job fits if enough is free."""
    return _queue(name, _sizes(size), {})


def queue_over(name: str, nodes: Iterable[Node]) -> Iterator[Tree]:
    total = Counter[str]()
    for node in nodes:
        total.update(node.allocatable)
    return _queue(name, {key: size for key, size in total.items() if size and key != "pods"}, {})


def packing_profile() -> Tree:
    """A pod goes to the fullest node that has room."""
    weights = [{"name": GPU, "weight": 100}, {"name": "cpu", "weight": 1}]
    args = {"scoringStrategy": {"type": "MostAllocated", "resources": weights}}
    score = {"enabled": [{"name": "NodeResourcesFit"}], "disabled": [{"name": "*"}]}
    profile = {
        "plugins": {"score": score},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": args}],
    }
    return {"apiVersion": schema.API_VERSION, "kind": schema.KIND, "profiles": [profile]}


def load(manifests: Iterable[Tree], asked: Asked) -> Inputs:
    loader = Loader(asked)
    whole = {"apiVersion": "v1", "kind": "List", "items": list(manifests)}
    loader.add_all(read_documents("the pools", msgspec.json.encode(whole)))
    return loader.finish()


def _sizes(demand: Demand) -> Sizes:
    sizes = {GPU: demand.gpus, "cpu": demand.cpus * 1000}
    return {key: size for key, size in sizes.items() if size} or {GPU: 0}


def _queue(name: str, quota: Sizes, node_labels: dict[str, str]) -> Iterator[Tree]:
    resources = [{"name": key, "nominalQuota": canonical(key, n)} for key, n in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": name, "resources": resources}]}
    for kind, spec in (
        ("ResourceFlavor", {"nodeLabels": node_labels}),
        ("ClusterQueue", {"namespaceSelector": {}, "resourceGroups": [group]}),
    ):
        yield {"apiVersion": names.VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
