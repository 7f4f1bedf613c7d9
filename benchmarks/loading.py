"""How fast big dumps load, and how the whole run grows with its input."""

import random
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import yaml

from benchmarks import workloads
from benchmarks.offline import BERTH, run_apart, run_berth, write_input
from testbed.objects import Manifest

_STAMP = "2026-01-05T09:00:00Z"
_YAML_PODS = 10_000


def _realistic_pod(pod: Manifest, draw: random.Random) -> Manifest:
    """The pod as a kubelet and an API server would have left it: about 4 KB of JSON."""
    name, spec = pod["metadata"]["name"], pod["spec"]
    token, address = f"kube-api-access-{draw.getrandbits(20):x}", f"10.{draw.randrange(2**16)}"
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    mounts = [{"name": token, "readOnly": True, "mountPath": "/var/run/secrets/serviceaccount"}]
    container = spec["containers"][0] | {
        "args": ["--port=8080", "--log-level=info"],
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(12)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "livenessProbe": probe,
        "readinessProbe": dict(probe, httpGet=dict(probe["httpGet"])),
        "volumeMounts": mounts,
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    troubles = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    conditions = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    running = {
        "name": container["name"],
        "state": {"running": {"startedAt": _STAMP}},
        "ready": True,
        "restartCount": 0,
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{draw.getrandbits(256):x}",
        "containerID": f"containerd://{draw.getrandbits(256):x}",
        "allocatedResources": container["resources"]["requests"],
        "resources": container["resources"],
    }
    return pod | {
        "metadata": pod["metadata"]
        | {
            "uid": f"{draw.getrandbits(128):x}",
            "resourceVersion": str(draw.randrange(10**9)),
            "creationTimestamp": _STAMP,
            "annotations": {f"example.com/note-{n}": f"{name} {'x' * 40}" for n in range(6)},
        },
        "spec": spec
        | {
            "containers": [container],
            "volumes": [{"name": token, "projected": {"sources": sources, "defaultMode": 420}}],
            "tolerations": [toleration | {"key": key} for key in troubles],
            "priority": 0,
            "preemptionPolicy": "PreemptLowerPriority",
            "schedulerName": "default-scheduler",
            "serviceAccountName": "default",
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
        },
        "status": {
            "phase": "Running",
            "conditions": [
                {
                    "type": each,
                    "status": "True",
                    "lastProbeTime": None,
                    "lastTransitionTime": _STAMP,
                }
                for each in conditions
            ],
            "podIP": address,
            "startTime": _STAMP,
            "qosClass": "Burstable",
            "containerStatuses": [running],
        },
    }


def _dump() -> Iterator[Manifest]:
    busy, draw = workloads.busy(workloads.Setting(live=False)), random.Random(3)
    yield from busy.nodes
    yield from (_realistic_pod(pod, draw) for pod in busy.bound)


def report_loading() -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dump"
        with open(path, "wb") as file:
            file.write(b'{"apiVersion":"v1","kind":"List","items":[')
            for number, item in enumerate(_dump()):
                file.write(b"," * bool(number) + msgspec.json.encode(item))
            file.write(b"]}")
        _, seconds, peak, _ = run_apart(*BERTH, "simulate", str(path), "-o", "json")
        size = path.stat().st_size / 1e6
        yield (
            f"JSON, 5,000 nodes and 150,000 pods, {size:.0f} MB",
            f"{seconds:.1f} s, {peak / 2**30:.2f} GiB",
            "20 s, 2 GiB",
        )

        # Through JSON, so that shared values are written out, as kubectl writes them.
        items = msgspec.json.decode(msgspec.json.encode(list(islice(_dump(), 5000 + _YAML_PODS))))
        listed = {"apiVersion": "v1", "items": items, "kind": "List"}
        path.write_text(yaml.dump(listed, Dumper=yaml.CSafeDumper))
        _, seconds, _ = run_berth("simulate", str(path), "-o", "json")
        size = path.stat().st_size / 1e6
        yield f"YAML, {size:.0f} MB", f"{size / seconds:.1f} MB/s", "4 MB/s"

        def decide_seconds(nodes: float, pods: float) -> float:
            sized = (
                workloads.all_different(workloads.Setting(False, scale=s)) for s in (nodes, pods)
            )
            write_input(workloads.Workload(next(sized).nodes, next(sized).pending), path)
            runs = (run_berth("simulate", str(path), "-o", "json")[0] for _ in range(3))
            return sorted(msgspec.json.decode(run)["summary"]["decideSeconds"] for run in runs)[1]

        full = decide_seconds(1, 1)
        yield (
            "all-different, 500 to 5,000 nodes",
            f"{full / decide_seconds(0.1, 1):.1f}x the time",
            "10x",
        )
        yield (
            "all-different, 500 to 5,000 pods",
            f"{full / decide_seconds(1, 0.1):.1f}x the time",
            "10x",
        )
    seconds = sorted(run_berth("--help")[1] for _ in range(5))[2]
    yield "`berth --help`", f"{seconds:.2f} s", "0.2 s"
