"""Races admission against the real Kueue: each in turn on a fresh control plane, with no limits."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
import uvloop
import yaml

from benchmarks.admission import BASELINE
from benchmarks.live import cpu_seconds
from berth.api.codec.wire import Identity
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import JSON, MERGE, Client
from berth.kube.reflector import Reflector
from testbed import objects as make
from testbed import queues
from testbed.api import eventually
from testbed.kueue import BINARY_VARIABLE, install_kueue, is_available, kueue
from testbed.objects import Manifest
from testbed.plane import ControlPlane, Process, control_plane, process

TITLES = "race", "seconds", "ratio", "ceiling", "CPU s", "admitted", "evicted", "target"
RUNNER_VARIABLE = "KUEUE_RUNNER"
_WORKLOADS = f"{queues.ROOT}/workloads"
_SENDERS = 64
_QUIET, _PATIENCE = 6.0, 3600.0
_NEVER_EMPTY = "never-empty"
_RACK = "example.com/rack"
_FAIR = {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}


class Backlog(NamedTuple):
    """What is there before the contestant starts, and what arrives later."""

    setup: list[Manifest]
    waiting: list[Manifest]  # Workloads, or Jobs.
    config: Manifest
    finishes: bool = False  # Each Workload ends as soon as it is admitted.
    load: Manifest | None = None  # What Kueue's runner makes once the contestant has started.
    arriving: int = 0

    @property
    def size(self) -> int:
        return len(self.waiting) + self.arriving

    @property
    def has_jobs(self) -> bool:
        return bool(self.waiting and self.waiting[0]["kind"] == "Job")


class Result(NamedTuple):
    seconds: float
    cpu: float
    admitted: int
    evicted: int
    progress: int
    is_cut: bool


def _workloads(scale: float, takes_turns: bool) -> Backlog:
    names, each = [f"queue-{n}" for n in range(30)], max(10, int(100 * scale))
    setup = [queues.flavor()]
    for number, name in enumerate(names):
        setup += queues.queue(name, each // 10 if takes_turns else each, f"cohort-{number // 6}")
    waiting = [queues.workload(f"{name}-{n}", name) for n in range(each) for name in names]
    return Backlog(setup, waiting, queues.kueue_config(), takes_turns)


def _baseline(scale: float) -> Backlog:
    counts = [max(1, int(each.count * scale)) for each in BASELINE]
    sets = [
        {
            "count": count,
            "creationIntervalMs": int(each.gap * 1000),
            "workloads": [
                {"className": each.name, "runtimeMs": int(each.seconds * 1000)}
                | {"priority": each.priority, "request": each.cpu}
            ],
        }
        for each, count in zip(BASELINE, counts, strict=True)
    ]
    queue = {"className": "cq", "count": 6, "nominalQuota": 20, "borrowingLimit": 100}
    queue |= queues.preempts("LowerPriority", "Any") | {"workloadsSets": sets}
    load = {"cohorts": [{"className": "cohort", "count": 5, "queuesSets": [queue]}]}
    # The runner stops when no ClusterQueue's status shows any work, and a status may lag.
    never_fits = queues.workload("too-large", _NEVER_EMPTY, 2)
    setup = [queues.flavor(), *queues.queue(_NEVER_EMPTY, 1), never_fits]
    return Backlog(setup, [], queues.kueue_config(), load=load, arriving=30 * sum(counts))


def gpu_jobs(scale: float, has_topology: bool) -> Backlog:
    """Three nodes in twenty have GPUs, and the Jobs ask for five times as many."""
    size, draw = max(100, int(2000 * scale)), random.Random(1)
    setup = [_node(number) for number in range(size)]
    names, gpus = [f"team-{n}" for n in range(size // 10)], size // 20 * 3 * 8
    share = gpus // len(names)
    quota = queues.group(gpu={"cpu": share * 8, "memory": f"{share * 64}Gi", make.GPU: share})
    policy = queues.preempts("LowerPriority", "Any")
    for number, name in enumerate(names):
        cohort = f"org-{number // 10}" if has_topology else "all"
        setup += queues.queue(name, [quota], cohort, preemption=policy)
    setup += (queues.priority_class(f"p{value}", value) for value in (10, 100, 1000))
    setup.append(flavor := queues.flavor("gpu", nodeLabels={"pool": "gpu"}))
    if has_topology:
        flavor["spec"]["topologyName"] = "racks"
        setup.append(queues.topology("racks", make.ZONE, _RACK, make.HOSTNAME))
    notes = queues.marks(podset_preferred_topology=_RACK) if has_topology else {}
    jobs = [_job(f"train-{n}", draw.choice(names), notes, draw) for n in range(size)]
    config = queues.kueue_config(**({} if has_topology else {"fairSharing": _FAIR}))
    return Backlog(setup, jobs, config)


def _node(number: int) -> Manifest:
    pool, gpus = ("gpu", {make.GPU: 8}) if number % 20 < 3 else ("general", {})
    labels = {"pool": pool, _RACK: f"rack-{number // 100}"}
    found = make.node(f"node-{number}", 64, "512Gi", f"zone-{number % 3}", labels, gpus)
    found["status"]["conditions"] = [queues.condition("Ready")]
    return found


def _job(name: str, queue: str, notes: Manifest, draw: random.Random) -> Manifest:
    gpus, pods = draw.choice((1, 1, 2, 4, 8)), draw.choice((1, 1, 1, 2, 4))
    labels = queues.marks(priority_class=f"p{draw.choice((10, 100, 1000))}")
    size = gpus * draw.choice((2, 4, 6)), f"{gpus * draw.choice((8, 16, 32))}Gi", gpus
    spec = {"containers": [make.container(*size)]}
    return queues.job(name, queue, count=pods, labels=labels, pod_notes=notes, pod_spec=spec)


def _path(obj: Manifest) -> str:
    return f"{queues.collection_of(obj)}/{obj['metadata']['name']}"


def _is(workload: Manifest, type_: str) -> bool:
    conditions = workload.get("status", {}).get("conditions", ())
    return any(each["type"] == type_ and each["status"] == "True" for each in conditions)


class _Observer:
    """Times the writes that move a job, from the first to the last, and ends Workloads."""

    def __init__(self, client: Client, backlog: Backlog) -> None:
        self._client, self._backlog = client, backlog
        self._turns, self._tasks = asyncio.Semaphore(_SENDERS), asyncio.TaskGroup()
        self.workloads: dict[str, Manifest] = {}
        self.admitted: set[str] = set()
        self._started: set[str] = set()
        self._evicted: set[str] = set()
        self._finished: set[str] = set()
        self.evictions, self.first, self.last, self.is_cut = 0, 0.0, 0.0, False
        self._listed = asyncio.Event()

    async def watching(self) -> None:
        """A watch that opened late could expire, and would then miss the first moves."""
        await self._listed.wait()
        await asyncio.sleep(0.5)

    @property
    def progress(self) -> int:
        """The steps towards the outcome that stand."""
        if self._backlog.has_jobs:
            return len(self.workloads) + len(self.admitted) + len(self._started)
        return len(self._finished if self._backlog.load else self.admitted)

    async def run(
        self, limit: float = _PATIENCE, on_move: Callable[[], None] = lambda: None
    ) -> None:
        """Gives up when `limit` seconds have passed since the first move."""
        paths = _WORKLOADS, *(["/apis/batch/v1/jobs"] if self._backlog.has_jobs else [])
        async with self._tasks, asyncio.timeout(_PATIENCE):
            reflectors = (Reflector(self._client, path, "", self) for path in paths)
            watches = [self._tasks.create_task(each.run()) for each in reflectors]
            seen = 0.0
            while not (self.is_cut or self._is_over()):
                await asyncio.sleep(0.1)
                if seen != (seen := self.last):
                    on_move()
                    self.is_cut = self.last > self.first + limit
                # A long wait for a move is no progress either.
                self.is_cut |= 0 < self.first < time.perf_counter() - limit - 2 * _QUIET
            for each in watches:
                each.cancel()

    def _is_over(self) -> bool:
        if not self._backlog.has_jobs:
            return self.progress == self._backlog.size
        is_whole = len(self.workloads) == self._backlog.size and not self._evicted & self.admitted
        is_whole = is_whole and len(self._started) == len(self.admitted)
        return is_whole and time.perf_counter() > self.last + _QUIET

    def changed(self, identity: Identity, data: msgspec.Raw) -> None:
        uid, obj = identity.uid, msgspec.json.decode(data)
        if "template" in obj["spec"]:
            self._note(self._started, uid, not obj["spec"]["suspend"])
            return
        if uid not in self.workloads and self._backlog.has_jobs:
            self._note_move()
        self.workloads[uid] = obj | {"apiVersion": queues.VERSION, "kind": "Workload"}
        self.evictions += self._note(self._evicted, uid, _is(obj, "Evicted"))
        if self._backlog.load:
            self._note(self._finished, uid, _is(obj, "Finished"))
        if self._note(self.admitted, uid, _is(obj, "Admitted")) and self._backlog.finishes:
            conditions = [*obj["status"]["conditions"], queues.condition("Finished")]
            body = {"status": {"conditions": conditions}}
            path = f"{_path(self.workloads[uid])}/status"
            self._tasks.create_task(self.send("PATCH", path, body))

    def _note(self, among: set[str], uid: str, belongs: bool) -> bool:
        """Gives whether it has just joined."""
        if belongs == (uid in among):
            return False
        among ^= {uid}
        self._note_move()
        return belongs

    def _note_move(self) -> None:
        self.last = time.perf_counter()
        self.first = self.first or self.last

    def deleted(self, identity: Identity) -> None:
        raise AssertionError(f"{identity.name} was deleted")

    def listed(self, uids: set[str]) -> None:
        self._listed.set()

    async def send(self, method: str, path: str, body: Manifest) -> None:
        async with self._turns:
            form = MERGE if method == "PATCH" else JSON
            response = await self._client.request(method, path, body, form, timeout=120)
        assert response.ok, response.message


@contextmanager
def _cluster(objects: list[Manifest]) -> Iterator[ControlPlane]:
    with control_plane() as plane, ThreadPoolExecutor(16) as pool:
        install_kueue(plane)
        list(pool.map(lambda obj: plane.api.raw("POST", queues.collection_of(obj), obj), objects))
        yield plane


def _contestant(name: str, plane: ControlPlane, config: Manifest) -> Any:
    if name == "Kueue":
        return kueue(plane, config)
    (file := plane.folder / "admission.json").write_bytes(msgspec.json.encode(config))
    own = plane.config_file(clientConnection={"kubeconfig": plane.admin_kubeconfig()})
    return plane.scheduler("berth", own, "--controllers=admission", f"--config={file}")


def _cpu(child: Process) -> float:
    return cpu_seconds(child.pid)


async def _observer(plane: ControlPlane, backlog: Backlog) -> _Observer:
    credentials = Credentials(plane.admin_kubeconfig(), "")
    return _Observer(Client(credentials, await credentials.load()), backlog)


@contextmanager
def _runner(plane: ControlPlane, load: Manifest) -> Iterator[Process]:
    """Kueue's runner, which makes the queues and the Workloads, and ends each after its time."""
    path = f"{queues.ROOT}/clusterqueues/{_NEVER_EMPTY}"
    eventually(
        lambda: plane.api.call("GET", path).get("status", {}).get("pendingWorkloads"), "counts", 120
    )
    (file := plane.folder / "generator.yaml").write_text(yaml.safe_dump(load))
    flags = {"kubeconfig": plane.admin_kubeconfig(), "generatorConfig": file, "o": plane.folder}
    flags |= {"qps": 10**6, "burst": 10**6, "timeout": f"{_PATIENCE}s"}
    words = (f"--{flag}={value}" for flag, value in flags.items())
    command = [os.environ[RUNNER_VARIABLE], *words, "--zap-log-level=error"]
    with process(command, plane.folder / "runner.log") as child:
        yield child


def _race(name: str, backlog: Backlog, limit: float) -> tuple[Result, list[Manifest]]:
    """Also gives the Workloads as they ended."""

    async def run(plane: ControlPlane) -> tuple[Result, list[Manifest]]:
        seen, cpu = await _observer(plane, backlog), [0.0]
        children: list[Any] = []
        watch = asyncio.create_task(seen.run(limit, lambda: cpu.extend(map(_cpu, children[:1]))))
        await seen.watching()
        contexts = [_contestant(name, plane, backlog.config)]
        contexts += [_runner(plane, backlog.load)] if backlog.load else []
        with ExitStack() as stack:
            for each in contexts:
                # In a thread, since Kueue begins to admit before it says that it is ready.
                children.append(await asyncio.to_thread(stack.enter_context, each))
            while not (await asyncio.wait([watch], timeout=1))[0]:
                for child, log in zip(children, (name.lower(), "runner"), strict=False):
                    assert child.poll() is None, (plane.folder / f"{log}.log").read_text()[-3000:]
            await watch
            cpu_used = cpu[-1] or _cpu(children[0])
        seconds = max(seen.last - seen.first, limit * seen.is_cut)
        counts = len(seen.admitted), seen.evictions, seen.progress
        return Result(seconds, cpu_used, *counts, seen.is_cut), list(seen.workloads.values())

    with _cluster([*backlog.setup, *backlog.waiting]) as plane:
        return uvloop.run(run(plane))


def _ceiling(backlog: Backlog, workloads: list[Manifest]) -> float:
    """The seconds that the same outcome takes with no decision, no eviction and no event."""

    async def write(seen: _Observer, workload: Manifest) -> None:
        meta, status = workload["metadata"], workload.get("status", {})
        if backlog.has_jobs:
            new = {key: meta[key] for key in ("name", "labels", "finalizers")}
            await seen.send("POST", queues.collection_of(workload), workload | {"metadata": new})
        if _is(workload, "Admitted"):
            held = [each for each in status["conditions"] if each["type"] != "Finished"]
            body = {"status": status | {"conditions": held}}
            await seen.send("PATCH", f"{_path(workload)}/status", body)
            for job in meta.get("ownerReferences", ()):
                path = _path(job | {"metadata": {"name": job["name"]}})
                await seen.send("PATCH", path, {"spec": {"suspend": False}})

    async def run(plane: ControlPlane) -> float:
        seen, todo = await _observer(plane, backlog), iter(workloads)

        async def sender() -> None:
            for each in todo:
                await write(seen, each)

        watch = asyncio.create_task(seen.run())
        await seen.watching()
        await asyncio.gather(*(sender() for _ in range(_SENDERS // 2)))
        await asyncio.wait([watch], timeout=1)  # For the watch to show the last writes.
        watch.cancel()
        return seen.last - seen.first

    with _cluster([*backlog.setup, *backlog.waiting]) as plane:
        return uvloop.run(run(plane))


def _speed_up(ours: Result, theirs: Result) -> float:
    """Where the limit has cut either short, their rates are compared."""
    share = ours.progress / max(1, theirs.progress) if ours.is_cut or theirs.is_cut else 1
    return share * theirs.seconds / ours.seconds


def _row(
    title: str, ours: Result, theirs: Result, ceiling: float, target: str, is_met: bool
) -> tuple[str, ...]:
    def pair(field: str, form: str) -> str:
        return " / ".join(format(getattr(each, field), form) for each in (ours, theirs))

    seconds = (f"{each.seconds:.1f}" + " (cut)" * each.is_cut for each in (ours, theirs))
    return (
        *(title, " / ".join(seconds), f"{_speed_up(ours, theirs):.1f}x"),
        f"{ceiling:.1f} s, {ceiling / ours.seconds:.0%}" if ceiling else "",
        *(pair("cpu", ".1f"), pair("admitted", ","), pair("evicted", ",")),
        target + ("" if is_met else " **missed**"),
    )


def _backlog_race(
    title: str,
    backlog: Backlog,
    limit: float,
    target: str,
    judge: Callable[[float, float, float], bool],
) -> tuple[str, ...]:
    """`judge` gets the ratio of speeds, berth's share of the ceiling, and its share of the CPU.

    The ceiling is measured only if the target is not met without it.
    """
    theirs, _ = _race("Kueue", backlog, limit)
    ours, workloads = _race("berth", backlog, limit)
    ratio = _speed_up(ours, theirs)
    of_cpu = (ours.cpu / ours.seconds) / (theirs.cpu / theirs.seconds) / ratio
    ceiling = 0 if judge(ratio, 0, of_cpu) else _ceiling(backlog, workloads)
    is_met = judge(ratio, ceiling / ours.seconds, of_cpu)
    return _row(f"{len(backlog.waiting):,} {title}", ours, theirs, ceiling, target, is_met)


def _all_fit(scale: float, limit: float) -> tuple[str, ...]:
    return _backlog_race(
        "Workloads that all fit",
        _workloads(scale, takes_turns=False),
        limit,
        "90% of the ceiling, on half the CPU",
        lambda _, of_ceiling, of_cpu: of_ceiling >= 0.9 and of_cpu < 0.5,
    )


def _in_turns(scale: float, limit: float) -> tuple[str, ...]:
    title, backlog = "Workloads, a tenth at a time", _workloads(scale, takes_turns=True)
    return _backlog_race(title, backlog, limit, "2x", lambda ratio, *_: ratio >= 2)


def _jobs(has_topology: bool, scale: float, limit: float) -> tuple[str, ...]:
    return _backlog_race(
        "Jobs on a topology" if has_topology else "Jobs under fair sharing",
        gpu_jobs(scale, has_topology),
        limit,
        "3x, or 90% of the ceiling",
        lambda ratio, of_ceiling, _: ratio >= 3 or of_ceiling >= 0.9,
    )


def _with_runner(scale: float, limit: float) -> tuple[str, ...]:
    if RUNNER_VARIABLE not in os.environ:
        return (f"Not run: Kueue's baseline. Give the path of its runner as {RUNNER_VARIABLE}.",)
    backlog = _baseline(scale)
    theirs, ours = (_race(name, backlog, limit)[0] for name in ("Kueue", "berth"))
    is_met = _speed_up(ours, theirs) > 1 and ours.evicted <= theirs.evicted
    title = f"{backlog.size:,} Workloads of Kueue's baseline"
    return _row(title, ours, theirs, 0, "sooner, with no more evictions", is_met)


RACES: dict[str, Callable[[float, float], tuple[str, ...]]] = {
    "all-fit": _all_fit,
    "in-turns": _in_turns,
    "baseline": _with_runner,
    "fair-sharing": partial(_jobs, False),
    "topology": partial(_jobs, True),
}


def report_race(name: str, scale: float, limit: float) -> Iterator[tuple[str, ...]]:
    """Pairs are berth / Kueue."""
    if is_available():
        yield RACES[name](scale, limit)
    else:
        yield (f"Not run: {name}. Give the path of Kueue as {BINARY_VARIABLE}.",)
