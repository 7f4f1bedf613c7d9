"""Nodes with Crane's annotations, and the configuration that reads them."""

from datetime import UTC, datetime
from typing import Any

from testbed.objects import Manifest, node
from testbed.plane import ControlPlane

METRICS = tuple(
    f"{resource}_usage_{span}"
    for resource in ("cpu", "mem")
    for span in ("avg_5m", "max_avg_1h", "max_avg_1d")
)


def sample(value: object, time: float) -> str:
    return f"{value},{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def samples(time: float, cpu: float, memory: float = 0.1) -> dict[str, str]:
    """Every metric of the default policy."""
    return {name: sample(f"{cpu if 'cpu' in name else memory:.5f}", time) for name in METRICS}


def loaded(name: str, annotations: dict[str, str], *sizes: Any, **more: Any) -> Manifest:
    made = node(name, *sizes, **more)
    made["metadata"]["annotations"] = annotations
    return made


def policy(**spec: Any) -> Manifest:
    version = "scheduler.policy.crane.io/v1alpha1"
    return {"apiVersion": version, "kind": "DynamicSchedulerPolicy", "spec": spec}


def dynamic_profile(weight: int = 3, **args: Any) -> Manifest:
    """As Crane's users write it."""
    plugins = {
        "filter": {"enabled": [{"name": "Dynamic"}]},
        "score": {"enabled": [{"name": "Dynamic", "weight": weight}]},
    }
    return {"plugins": plugins, "pluginConfig": [{"name": "Dynamic", "args": args}]}


def node_patches(plane: ControlPlane) -> int:
    """By the API server's own count."""
    wanted = "apiserver_request_total{", 'resource="nodes"', 'subresource=""', 'verb="PATCH"'
    lines = plane.api.raw("GET", "/metrics").decode().splitlines()
    return sum(int(line.split()[-1]) for line in lines if all(part in line for part in wanted))
