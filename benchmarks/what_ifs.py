"""What each what-if costs beside a plain `simulate`, on a cluster of Deployments and databases."""

import json
import random
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.offline import as_stored, run_berth
from testbed import storage
from testbed.objects import ZONE, Manifest, app, manifest, node, owned_by, pod, spread

TITLES = "what-if", "verdict", "orders", "CPU s", "times a plain `simulate`"
NODES = 2000
_ZONES = "abc"


def _running(controller: Manifest, nodes: list[str], has_claims: bool = False) -> list[Manifest]:
    name, template = controller["metadata"]["name"], controller["spec"]["template"]
    is_deployment = controller["kind"] == "Deployment"
    owner = manifest("apps/v1", "ReplicaSet", f"{name}-abc") if is_deployment else controller
    objects, labels = [controller], template["metadata"]["labels"]
    for index, on in enumerate(nodes):
        spec = template["spec"] | {"nodeName": on}
        if has_claims:
            claim = f"data-{name}-{index}"
            zone = storage.affinity(ZONE, on[0])
            objects += (
                storage.volume(claim, "disk", nodeAffinity=zone),
                storage.claim(claim, "disk", volumeName=claim),
            )
            spec["volumes"] = storage.using(claim)
        made = pod(f"{name}-{index}", labels=labels, metadata=owned_by(owner), **spec)
        objects.append(as_stored(made))
    return objects


def _agent() -> Manifest:
    return app("DaemonSet", "agent", pod("", "50m"))


def _service(name: str, cpu: str) -> Manifest:
    rules = [spread(ZONE, hard=False, app=name)]
    template = pod("", cpu, "1Gi", labels={"app": name}, topologySpreadConstraints=rules)
    return app("Deployment", name, template, replicas=6)


def cluster(size: int) -> list[Manifest]:
    """For each node: a daemon, and 12 pods of Deployments, half of which have a budget."""
    draw, names = random.Random(1), {z: [f"{z}{n}" for n in range(size // 3)] for z in _ZONES}
    objects = [storage.storage_class("disk")]
    for zone in _ZONES:
        objects += (node(name, 32, "64Gi", zone, {"pool": "all"}) for name in names[zone])
    objects += _running(_agent(), [name for zone in _ZONES for name in names[zone]])
    for number in range(2 * size):
        name, nodes = f"app{number}", [draw.choice(names[zone]) for zone in _ZONES * 2]
        objects += _running(_service(name, f"{draw.randrange(100, 1000, 10)}m"), nodes)
        if number % 2:
            spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}}
            objects.append(manifest("policy/v1", "PodDisruptionBudget", name, "default", spec=spec))
    for number in range(size // 5):
        claims = [storage.claim_template("data", "disk")]
        database = app(
            "StatefulSet", f"db{number}", pod("", 1), replicas=3, volumeClaimTemplates=claims
        )
        objects += _running(database, [draw.choice(names[zone]) for zone in _ZONES], True)
    return objects


def _timed(*words: str) -> tuple[Manifest, float]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = json.loads(run_berth(*words, "-o", "json")[0])
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def report_costs(scale: float) -> Iterator[tuple[object, ...]]:
    agent = _agent()
    agent["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/app:2"
    inputs = cluster(max(30, int(NODES * scale))), [_service("app1", "1")], [agent]
    with tempfile.TemporaryDirectory() as folder:
        path, service, daemons = paths = [f"{folder}/{n}.json" for n in range(len(inputs))]
        for each, objects in zip(paths, inputs, strict=True):
            Path(each).write_text(json.dumps(objects))
        plain = _timed("simulate", path)[1]
        yield "none", "", "", f"{plain:.1f}", 1
        for title, words in {
            "roll out a Deployment": ("diff", service, "-f", path),
            "roll out a DaemonSet": ("diff", daemons, "-f", path),
            "drain 9 nodes": ("simulate", path, "--drain", ",".join(f"a{n}" for n in range(9))),
            "lose a zone": ("simulate", path, "--fail", f"{ZONE}=a"),
            "upgrade every node": ("simulate", path, "--upgrade", "pool=all"),
        }.items():
            output, seconds = _timed(*words)
            verdict = output["verdict"]
            yield (
                title,
                verdict["outcome"],
                verdict["orders"],
                f"{seconds:.1f}",
                f"{seconds / plain:.1f}",
            )
