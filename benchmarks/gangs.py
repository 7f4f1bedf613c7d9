"""Whole jobs: what the node check gains, and what its trials cost."""

import math
import random
import signal
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count

from benchmarks.live import QPS, Observer
from benchmarks.workloads import Workload
from testbed import objects, queues
from testbed.api import eventually
from testbed.objects import GPU, HOSTNAME, ZONE, Manifest, container
from testbed.plane import ControlPlane, Process, control_plane
from testbed.world import Run, World

CONTEST_TITLES = (
    *(
        "admission",
        "half-started",
        "needless evictions",
        "preemptor overtaken",
        "all evictions",
        "jobs completed",
    ),
    *("of 32 GPUs or more", "GPU hours: useful", "wasted", "more jobs a seed"),
)

_HOUR = 3600
_NODES, _GPUS, _HOURS = 32, 8, 12
_SEEDS = range(30)  # Any change of a tie moves a seed's count of jobs by about ten.
# Pods, GPUs for each, and how often such a job comes.
_JOBS = (
    (1, 1, 30),
    (1, 2, 15),
    (1, 4, 10),
    (4, 2, 10),
    (1, 8, 10),
    (2, 8, 10),
    (4, 8, 8),
    (8, 8, 3),
)
_LOAD = 1.1
_SLACK = 120  # Seconds that a start may take: termination, and the making of pods.
_SETTINGS = {
    "quota alone": (False, {}),
    "with the check": (True, {}),
    "with the check, `hold-after: never`": (True, {"berth/hold-after": "never"}),
}


def _gang(
    name: str, queue: str, size: int, gpus: int, priority: int = 0, at: int = 0, **spec: object
) -> Manifest:
    pods = queues.pod_set(count=size, spec={"containers": [container(gpus, gpus=gpus)], **spec})
    pods["template"]["metadata"] = {"labels": {"app": name}}
    return queues.workload(name, queue, [pods], priority, at)


def _machines(how_many: int) -> list[Manifest]:
    return [
        objects.node(f"n{i}", 64, "512Gi", f"z{i % 5}", allocatable={GPU: _GPUS})
        for i in range(how_many)
    ]


def _contest(seed: int, checks: bool, notes: dict[str, str]) -> Counter[str]:
    """Two teams that borrow from each other, among notebooks that are in no queue."""
    draw, total, flavor = random.Random(seed), _NODES * _GPUS, queues.flavor()
    flavor["metadata"]["annotations"] = notes
    notebooks = total // 16
    share = {"cpu": 9999, GPU: (total - notebooks) // 2}
    policy = queues.preempts("LowerPriority", "Any")
    teams = [each for name in "ab" for each in queues.queue(name, share, "all", preemption=policy)]
    world = World(
        flavor, *teams, *_machines(_NODES), checks=checks, waitForPodsReady={"timeout": "5m"}
    )
    for number in range(notebooks * _HOURS):
        notebook = objects.pod(f"notebook{number}", 1, gpus=1)
        world.visit(notebook, _HOUR, after=number * _HOUR / notebooks)
    weights, sizes, minutes = [weight for *_, weight in _JOBS], {}, 40
    mean = sum(size * gpus * weight for size, gpus, weight in _JOBS) / sum(weights)
    gap, at = mean * minutes * 60 / (_LOAD * (total - notebooks)), 0.0
    while (at := at + draw.expovariate(1 / gap)) < _HOURS * _HOUR:
        (size, gpus, _), name = draw.choices(_JOBS, weights)[0], f"job{len(sizes)}"
        sizes[name] = size * gpus
        made = _gang(name, draw.choice("ab"), size, gpus, draw.choice((0, 0, 0, 1)), int(at))
        world.submit(made, draw.uniform(0.25, 1.75) * minutes * 60, after=at)
    world.wait(_HOURS * _HOUR)
    return _score(world, sizes)


def _score(world: World, gpus: dict[str, int]) -> Counter[str]:
    found: Counter[str] = Counter()
    runs: dict[str, list[Run]] = {}
    for run in world.runs:
        runs.setdefault(run.name, []).append(run)
    for run in world.runs:
        end = min(run.ended_at, world.now)
        found["half"] += min(run.whole_at, end) - run.first_bound_at > _SLACK
        if run.ending in ("Succeeded", ""):
            found["useful"] += int(gpus[run.name] * max(0, end - run.whole_at))
            found["done"] += bool(run.ending)
            found["large"] += bool(run.ending) and gpus[run.name] >= 32
        else:
            found["wasted"] += _bound_seconds(run, gpus[run.name])
            found["evictions"] += 1
        if run.preemptor and end + _SLACK < world.now:
            soon = [each for each in runs.get(run.preemptor, ()) if each.admitted_at >= end][:1]
            if not any(each.whole_at <= end + _SLACK for each in soon):
                is_overtaken = any(e.preemptor and e.ended_at <= end + _SLACK for e in soon)
                found["overtaken" if is_overtaken else "needless"] += 1
    return found


def _bound_seconds(run: Run, gpus: int) -> int:
    bound = sum(bool(pod.node_name) for pod in run.pods.values())
    return int(gpus * bound / run.size * (run.ended_at - run.first_bound_at)) if bound else 0


def report_contest() -> Iterator[tuple[str, ...]]:
    by_quota: list[Counter[str]] = []
    for title, (checks, notes) in _SETTINGS.items():
        with ProcessPoolExecutor() as pool:
            scores = list(pool.map(partial(_contest, checks=checks, notes=notes), _SEEDS))
        by_quota, total = by_quota or scores, sum(scores, Counter[str]())
        counts = (
            total[key] for key in ("half", "needless", "overtaken", "evictions", "done", "large")
        )
        hours = (round(total[key] / _HOUR) for key in ("useful", "wasted"))
        gain = _gain(scores, by_quota) if checks else ""
        yield title, *(f"{each:,}" for each in (*counts, *hours)), gain


def _gain(scores: list[Counter[str]], baseline: list[Counter[str]]) -> str:
    """In jobs completed, seed by seed: the mean and its standard error."""
    gains = [ours["done"] - theirs["done"] for ours, theirs in zip(scores, baseline, strict=True)]
    return f"{statistics.mean(gains):+.1f} ± {statistics.stdev(gains) / math.sqrt(len(gains)):.1f}"


def _trial_seconds(nodes: int, size: int, **spec: object) -> float:
    """From the Workload's arrival until its quota is reserved and its holds are placed."""
    setup = queues.queue("q", {"cpu": 10**6, GPU: 10**6})
    busy = (objects.pod(f"busy{i}", 1, gpus=i % 5, nodeName=f"n{i}") for i in range(nodes))
    world = World(queues.flavor(), *setup, *_machines(nodes), *busy)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        world.apply(gang := _gang("gang", "q", size, 4, **spec))
        times.append(time.perf_counter() - started)
        assert len(world.holds()) == size
        world.remove(gang)
    return statistics.median(times)


def _binding_rate(plane: ControlPlane, child: Process, names: Iterator[int], size: int) -> float:
    """A backlog is bound while other pods leave, each of which wakes the waiting gangs."""
    leaving, pods = (
        [objects.pod(f"p{next(names)}", "10m", **spec) for _ in range(how_many)]
        for how_many, spec in ((size // 4, {"nodeName": "n0"}), (size, {}))
    )
    child.send_signal(signal.SIGSTOP)
    plane.api.create_all(leaving + pods)
    seen, done = Observer(plane.api, Workload([], pods)), threading.Event()

    def leave() -> None:
        while leaving and not done.wait(0.05):
            plane.api.delete(leaving.pop())

    (thread := threading.Thread(target=leave)).start()
    child.send_signal(signal.SIGCONT)
    eventually(lambda: len(seen.bound_at) == size, "the bindings", 600)
    done.set()
    thread.join()
    eventually(lambda: len(seen.scheduled) == size, "the events", 600)
    return len(seen.bound_at) / (seen.bound_at[-1] - seen.bound_at[0])


def _rates(nodes: int, gangs: int, pods: int) -> tuple[float, float]:
    """Without and with the gangs. Rounds without come before and after, to even out drift."""
    path, names = f"{queues.ROOT}/namespaces/default/workloads", count()
    with control_plane() as plane:
        queues.install_crds(plane.api)
        plane.api.create_all(_machines(nodes))
        plane.api.create_all(
            objects.pod(f"busy{i}", 1, gpus=1, nodeName=f"n{i}") for i in range(nodes)
        )
        for each in queues.flavor(), *queues.queue("q", {"cpu": 10**6, GPU: 10**6}):
            plane.api.call("POST", queues.collection_of(each), each)
        connection = {"kubeconfig": plane.admin_kubeconfig(), "qps": QPS, "burst": QPS}
        config = plane.config_file(clientConnection=connection)
        with plane.scheduler("berth", config, "--controllers=pods,admission") as child:
            eventually(lambda: "status" in plane.api.list(f"{queues.ROOT}/localqueues")[0], "berth")
            alone = [_binding_rate(plane, child, names, pods) for _ in range(2)]
            # No two are alike, so each is tried on its own.
            plane.api.create_all(_gang(f"g{i}", "q", 2 + i, _GPUS) for i in range(gangs))
            eventually(
                lambda: str(plane.api.list(path)).count("WaitingForNodes") == gangs, "all", 300
            )
            beside = [_binding_rate(plane, child, names, pods) for _ in range(4)]
            plane.api.raw("DELETE", path)
            alone += (_binding_rate(plane, child, names, pods) for _ in range(2))
    return statistics.mean(alone), statistics.mean(beside)


def report_costs(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    nodes, size = math.ceil(5000 * scale), math.ceil(1000 * scale)
    for what, spec in (
        ("plain", {}),
        ("one to a node", {"affinity": objects.apart(objects.term(HOSTNAME, app="gang"))}),
        ("spread over zones", {"topologySpreadConstraints": [objects.spread(ZONE, app="gang")]}),
    ):
        seconds = _trial_seconds(nodes, size, **spec)
        target = "0.3 s" + " **missed**" * (seconds >= 0.3)
        yield f"a gang of {size:,} on {nodes:,} nodes, {what}", f"{seconds:.2f} s", target
    alone, beside = _rates(nodes // 5, size, math.ceil(1500 * scale))
    yield (
        f"live pods/s, without and with {size:,} waiting gangs",
        f"{alone:,.0f} and {beside:,.0f} ({beside / alone:.2f}x)",
        "0.8x" + " **missed**" * (beside < 0.8 * alone),
    )
