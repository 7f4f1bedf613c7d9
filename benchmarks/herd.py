"""Placing by load: where a burst of pods goes, and what the plugin and the annotator cost."""

import json
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks import live, offline
from benchmarks.workloads import Setting, Workload, plain
from berth.api.documents import read_documents
from berth.config.load_manifests import DEFAULT_POLICY
from berth.offline.loading import Loader
from berth.offline.simulation import simulate
from testbed import load
from testbed import objects as make
from testbed.api import eventually
from testbed.objects import Manifest
from testbed.plane import BERTH, control_plane, process
from testbed.prometheus import serving

HERD_TITLES = (
    "pods request",
    "scoring",
    "peak load",
    "spread",
    "nodes pushed past 0.65",
    "pending",
)
COST_TITLES = ("plain pods", "pods/s without", "pods/s with Dynamic", "loss", "target")
TRAFFIC_TITLES = ("a period of all six metrics", "queries", "writes")

NODES, PODS, CORES, LIMIT = 100, 500, 32, 0.65
_SEEDS = range(5)
_LIVE_RUNS = 3  # Two runs of one race differ by more than the plugin costs.
_MOST_LOSS = 0.10
# Crane's hot value changes only with the next sample, so during a burst it has none.
_WITHOUT_HOT_VALUE = load.policy(**DEFAULT_POLICY["spec"] | {"hotValue": []})


def _weighted(weight: int, **args: object) -> Manifest:
    return make.scheduler_config(profiles=[load.dynamic_profile(weight, timeZone="UTC", **args)])


SCORINGS = {
    "requests only": [],
    "Crane's formula, weight 3": [_WITHOUT_HOT_VALUE, _weighted(3)],
    "Crane's formula, weight 10": [_WITHOUT_HOT_VALUE, _weighted(10)],
    "with berth's hot value, weight 3": [DEFAULT_POLICY, _weighted(3)],
    "berth's estimate, weight 3": [DEFAULT_POLICY, _weighted(3, estimate={"enabled": True})],
    "berth's estimate, weight 10": [DEFAULT_POLICY, _weighted(10, estimate={"enabled": True})],
}
# How many times its request a pod's limit is.
BURSTS = {"a quarter of their limit": 4, "their limit": 1}


class Burst(NamedTuple):
    peak: float
    spread: float  # The standard deviation of the nodes' load.
    pushed_past: int
    pending: int


def burst(configuration: list[Manifest], times: int, seed: int) -> Burst:
    """Nodes' load and pods' true use are drawn apart from requests, limits and estimates."""
    draw, now = random.Random(seed), time.time()
    before = {f"node-{number}": draw.uniform(0.05, 0.6) for number in range(NODES)}
    objects = []
    for name, cpu in before.items():
        objects.append(load.loaded(name, load.samples(now, cpu, 0.3), CORES, "128Gi"))
        objects.append(make.pod(f"on-{name}", draw.randint(4, 16), "32Gi", nodeName=name))
    for number in range(PODS):
        limit = draw.choice((500, 1000, 1500))
        container = make.container(f"{limit // times}m", "1Gi")
        container["resources"]["limits"] = {"cpu": f"{limit}m"}
        objects.append(make.pod(f"pod-{number}", containers=[container]))
    use = {f"pod-{number}": draw.lognormvariate(-0.35, 0.5) for number in range(PODS)}  # Mean 0.8.

    loader = Loader()
    loader.add_all(read_documents("burst", json.dumps(objects + configuration).encode()))
    outcomes = simulate(loader.finish(), now, seed).outcomes
    added: Counter[str | None] = Counter()
    for each in outcomes:
        added[each.node] += use[each.pod.name] / CORES
    after = [cpu + added[name] for name, cpu in before.items()]
    pending = sum(each.node is None for each in outcomes)
    return Burst(max(after), statistics.pstdev(after), sum(each > LIMIT for each in after), pending)


def report_herd() -> Iterator[tuple[str, ...]]:
    """Each figure is the mean over the seeds."""
    for (pods, times), (name, configuration) in product(BURSTS.items(), SCORINGS.items()):
        runs = [burst(configuration, times, seed) for seed in _SEEDS]
        peak, spread, past, pending = map(statistics.mean, zip(*runs, strict=True))
        yield pods, name, f"{peak:.3f}", f"{spread:.3f}", f"{past:g}", f"{pending:g}"


def _with_load(workload: Workload) -> Workload:
    draw, now = random.Random(0), time.time()
    for node in workload.nodes:
        samples = load.samples(now, draw.uniform(0.05, 0.7), draw.uniform(0.05, 0.7))
        node["metadata"]["annotations"] = samples | {"node_hot_value": load.sample(0, now)}
    return workload


def report_cost(scale: float = 1.0) -> Iterator[tuple[str, ...]]:
    """The plain-pods race on annotated nodes, with the plugin off and on."""

    def row(where: str, off: float, on: float) -> tuple[str, ...]:
        target = f"{_MOST_LOSS:.0%}" + (" **missed**" if 1 - on / off > _MOST_LOSS else "")
        return where, f"{off:,.0f}", f"{on:,.0f}", f"{1 - on / off:.0%}", target

    def rate(**fields: object) -> float:
        return live.race("berth", _with_load(plain(Setting(True, scale=scale))), **fields)[0].rate

    workload = _with_load(plain(Setting(False, scale=scale)))
    with_policy = replace(workload, others=[DEFAULT_POLICY, _weighted(3)])
    yield row("offline", offline.pods_a_second(workload), offline.pods_a_second(with_policy))

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.json")).write_text(json.dumps(DEFAULT_POLICY))
        profile = load.dynamic_profile(policyConfigPath=str(path), timeZone="UTC")
        runs = [(rate(), rate(profiles=[profile])) for _ in range(_LIVE_RUNS)]
    yield row("live", *map(statistics.median, zip(*runs, strict=True)))


def report_traffic(nodes: int = 1000) -> Iterator[tuple[str, ...]]:
    """berth's first round is counted by the servers. Crane's count follows from its loop."""
    names, queries = [f"node-{number}" for number in range(nodes)], []
    series = [{"metric": {"instance": f"{name}:9100"}, "value": [0, "20"]} for name in names]
    reply = json.dumps({"status": "success", "data": {"resultType": "vector", "result": series}})

    def is_annotated() -> bool:
        return all("annotations" in each["metadata"] for each in plane.api.list("/api/v1/nodes"))

    with (
        control_plane() as plane,
        serving(lambda path, _: queries.append(path) or (200, reply)) as port,
    ):
        plane.api.create_all(map(make.node, names))
        before = load.node_patches(plane)
        (path := plane.folder / "policy.json").write_text(json.dumps(DEFAULT_POLICY))
        flags = "--controllers=annotator", "--leader-elect=false", "--health-port=0"
        flags += f"--config={path}", f"--kubeconfig={plane.admin_kubeconfig()}"
        flags += "--secure-port=0", f"--prometheus-address=http://127.0.0.1:{port}"
        with process([*BERTH, *flags], plane.folder / "berth.log"):
            eventually(is_annotated, "every node's annotations", 170)
        writes = load.node_patches(plane) - before
    yield "berth", f"{len(queries):,}", f"{writes:,}"
    items = nodes * len(load.METRICS)
    yield "Crane (calculated)", f"{items:,} to {3 * items:,}", f"{2 * items:,}"
