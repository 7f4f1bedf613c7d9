"""Times `berth simulate` as a user runs it."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.placements import check_placements
from benchmarks.workloads import Workload
from testbed.objects import Manifest

RUNS = 5
BERTH = sys.executable, "-m", "berth"
RACE_TITLES = "workload", "offline pods/s", "ratio", "CPU s of the whole command", "placements"


class Run(NamedTuple):
    """One run of a command."""

    output: bytes
    seconds: float
    peak_bytes: int
    cpu_seconds: float


def run(*command: str) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"{command} failed"
    seconds = time.perf_counter() - started
    return Run(output, seconds, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def run_apart(*command: str) -> Run:
    """A child's peak memory starts from its parent's, so this one has a fresh parent."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *command).result()


def run_berth(*arguments: str) -> tuple[bytes, float, int]:
    """Its output, wall time and peak memory."""
    return run(*BERTH, *arguments)[:3]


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
    results = [msgspec.json.decode(each) for each in runs]
    assert len(results[0]["pods"]) == len(workload.pending)
    pods = results[0]["pods"]
    evicted = {victim.partition("/")[2] for pod in pods for victim in pod["preempted"]}
    check_placements(workload, {pod["name"]: pod["node"] for pod in pods if pod["node"]}, evicted)
    seconds = statistics.median(result["summary"]["decideSeconds"] for result in results)
    return len(workload.pending) / seconds


def race(workload: Workload, other: Path, version: str | None) -> tuple[str, ...]:
    """Medians, in turns with another `berth`. Only this one is given the Kubernetes version."""
    ours, theirs = [], []
    flags = [f"--kubernetes-version={version}"] if version else []
    with tempfile.TemporaryDirectory() as folder:
        write_input(workload, path := Path(folder) / "input.json")
        arguments = "simulate", str(path), "-o", "json"
        for _ in range(RUNS):
            ours.append(run(*BERTH, *arguments, *flags))
            theirs.append(run(str(other), *arguments))
    rates, cpu, nodes = [], [], []
    for runs in ours, theirs:
        results = [msgspec.json.decode(each.output) for each in runs]
        seconds = statistics.median(each["summary"]["decideSeconds"] for each in results)
        rates.append(len(workload.pending) / seconds)
        cpu.append(statistics.median(each.cpu_seconds for each in runs))
        nodes.append({pod["name"]: pod["node"] for pod in results[0]["pods"]})
    return (
        "{:,.0f} / {:,.0f}".format(*rates),
        f"{rates[0] / rates[1]:.2f}x",
        "{:.2f} / {:.2f}".format(*cpu),
        "the same" if nodes[0] == nodes[1] else "differ",
    )
