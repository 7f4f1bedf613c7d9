"""Times `berth simulate` as a user runs it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.placements import check_placements
from benchmarks.workloads import Workload
from testbed.objects import Manifest

RUNS = 5


def run_berth(*arguments: str) -> tuple[bytes, float, int]:
    """Its output, wall time and peak memory."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "berth", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"berth {arguments} failed"
    return output, time.perf_counter() - started, usage.ru_maxrss * 1024


def as_stored(pod: Manifest) -> Manifest:
    """As in a dump, which needs no admission."""
    metadata = pod["metadata"] | {"uid": pod["metadata"]["name"]}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"priority": 0}}


def write_input(workload: Workload, path: Path) -> None:
    """Bound pods are written as in a dump, and pending ones as by hand."""
    items = [*workload.nodes, *workload.others, *map(as_stored, workload.bound), *workload.pending]
    path.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))


def pods_a_second(workload: Workload, how_often: int = RUNS) -> float:
    """The median of several runs, from decideSeconds."""
    with tempfile.TemporaryDirectory() as folder:
        write_input(workload, path := Path(folder) / "input.json")
        runs = [run_berth("simulate", str(path), "-o", "json")[0] for _ in range(how_often)]
    results = [msgspec.json.decode(run) for run in runs]
    assert len(results[0]["pods"]) == len(workload.pending)
    pods = results[0]["pods"]
    evicted = {victim.partition("/")[2] for pod in pods for victim in pod["preempted"]}
    check_placements(workload, {pod["name"]: pod["node"] for pod in pods if pod["node"]}, evicted)
    seconds = statistics.median(result["summary"]["decideSeconds"] for result in results)
    return len(workload.pending) / seconds
