"""The clusters and backlogs that are raced."""

import csv
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from testbed import objects as make
from testbed.objects import GPU, HOSTNAME, PREFERRED, ZONE, Manifest

NODES = PODS = 5000


@dataclass(eq=False)
class Workload:
    nodes: list[Manifest]
    pending: list[Manifest]
    others: list[Manifest] = field(default_factory=list)
    bound: list[Manifest] = field(default_factory=list)
    all_fit: bool = True
    victims_each: int = 0  # How many bound pods each pending one must evict.
    has_status_updates: bool = False


@dataclass(frozen=True)
class Setting:
    live: bool
    openb: Path | None = None
    scale: float = 1.0

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def _nodes(setting: Setting) -> list[Manifest]:
    return [
        make.node(f"node-{number}", "32", "128Gi", zone=f"zone-{number % 3}")
        for number in range(setting.scaled(NODES))
    ]


def _alike(setting: Setting, count: int = PODS, **spec: object) -> Workload:
    pods = [
        make.pod(f"pod-{number}", "100m", "500Mi", labels={"app": "web"}, **spec)
        for number in range(setting.scaled(count))
    ]
    return Workload(_nodes(setting), pods)


def plain(setting: Setting) -> Workload:
    return _alike(setting)


def zone_spread(setting: Setting) -> Workload:
    return _alike(setting, topologySpreadConstraints=[make.spread(ZONE, app="web")])


def anti_affinity(setting: Setting) -> Workload:
    return _alike(setting, 4000, affinity=make.apart(make.term(HOSTNAME, app="web")))


def preferred_affinity(setting: Setting) -> Workload:
    wish = {"weight": 1, "podAffinityTerm": make.term(HOSTNAME, app="web")}
    return _alike(setting, affinity={"podAffinity": {PREFERRED: [wish]}})


def openb(setting: Setting) -> Workload:
    """Alibaba's cluster-trace-gpu-v2023, with each share of a GPU rounded up to a whole one."""

    def rows(name: str) -> list[dict[str, str]]:
        assert setting.openb is not None
        with open(setting.openb / name, newline="") as file:
            return list(csv.DictReader(file))

    def sizes(row: dict[str, str]) -> tuple[str, str]:
        return f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"

    nodes = [
        make.node(row["sn"], *sizes(row), allocatable={GPU: row["gpu"]})
        for row in rows("openb_node_list_all_node.csv")
    ]
    pods = [
        make.pod(row["name"], *sizes(row), gpus=int(row["num_gpu"]))
        for row in rows("openb_pod_list_default.csv")
    ]
    return Workload(nodes, pods, all_fit=False)


def all_different(setting: Setting) -> Workload:
    draw, pods = random.Random(1), []
    for number in range(setting.scaled(PODS)):
        app = f"app-{draw.randrange(setting.scaled(500))}"
        pods.append(
            make.pod(
                f"pod-{number}",
                f"{draw.randint(50, 4000)}m",
                f"{64 + number}Mi",
                labels={"app": app},
                topologySpreadConstraints=[make.spread(ZONE, app=app)],
                affinity=make.apart(make.term(HOSTNAME, app=app)),
            )
        )
    return Workload(_nodes(setting), pods)


def busy(setting: Setting) -> Workload:
    set_count, bound_count = (3000, 30_000) if setting.live else (10_000, 150_000)
    return scaling_up(setting, set_count, bound_count, PODS)


def scaling_up(setting: Setting, set_count: int, bound_count: int, pending_count: int) -> Workload:
    """ReplicaSets that are scaling up, so that default spreading applies to every pod."""
    draw, nodes = random.Random(2), _nodes(setting)
    templates = [
        make.pod(
            f"app-{number}",
            draw.choice(["50m", "100m", "250m", "500m", "1"]),
            draw.choice(["128Mi", "256Mi", "512Mi", "1Gi", "2Gi"]),
            labels={"app": f"app-{number}", "pod-template-hash": f"h{draw.getrandbits(36):x}"},
        )
        for number in range(setting.scaled(set_count))
    ]
    for template in templates:
        template["spec"]["containers"][0]["image"] = f"example.com/{template['metadata']['name']}:1"
    sets = [
        make.app("ReplicaSet", each["metadata"]["name"], each, replicas=0) for each in templates
    ]

    def replicas(prefix: str, count: int) -> Iterator[Manifest]:
        for number in range(count):
            index = draw.randrange(len(sets))
            sets[index]["spec"]["replicas"] += 1
            yield make.pod(
                f"{prefix}-{number}",
                labels=templates[index]["metadata"]["labels"],
                metadata=make.owned_by(sets[index]),
                **templates[index]["spec"],
            )

    bound = list(replicas("bound", setting.scaled(bound_count)))
    for number, pod in enumerate(bound):
        pod["spec"]["nodeName"] = nodes[number % len(nodes)]["metadata"]["name"]
    pending = list(replicas("pod", setting.scaled(pending_count)))
    return Workload(nodes, pending, sets, bound, has_status_updates=True)


def preemption(setting: Setting) -> Workload:
    """Every node is full, and each urgent pod needs the room of three of its four pods."""
    nodes = [make.node(f"node-{number}", "4", "32Gi") for number in range(setting.scaled(NODES))]
    # With no kubelet to end them, the victims must need no grace period.
    bound = [
        make.pod(
            f"bound-{number}-{each}",
            "900m",
            "500Mi",
            nodeName=f"node-{number}",
            terminationGracePeriodSeconds=0,
        )
        for number in range(len(nodes))
        for each in range(4)
    ]
    pending = [
        make.pod(f"pod-{number}", "3", "500Mi", priorityClassName="urgent")
        for number in range(setting.scaled(1000))
    ]
    urgent = make.manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    return Workload(nodes, pending, [urgent], bound, victims_each=3)


@dataclass(frozen=True)
class Race:
    build: Callable[[Setting], Workload]
    live_target: float  # Times kube-scheduler's rate.
    offline_target: float | None  # Pods a second.


RACES = {
    "plain": Race(plain, 2, 15_000),
    "zone-spread": Race(zone_spread, 5, 8000),
    "anti-affinity": Race(anti_affinity, 8, 8000),
    "preferred-affinity": Race(preferred_affinity, 5, 6000),
    "openb": Race(openb, 3, 8000),
    "all-different": Race(all_different, 6, 2000),
    "busy": Race(busy, 2, 2000),
    "preemption": Race(preemption, 3, None),
}
