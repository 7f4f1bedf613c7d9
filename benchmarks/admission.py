"""Kueue's own two benchmarks: the baseline on a real API server, and the large one offline."""

import asyncio
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import uvloop

from benchmarks.live import cpu_seconds
from benchmarks.offline import run_berth
from berth.api.codec.wire import Identity
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import JSON, MERGE, Client
from berth.kube.reflector import Reflector
from testbed import queues
from testbed.api import eventually
from testbed.objects import Manifest, manifest
from testbed.plane import control_plane

_NOMINAL, _BORROWING_LIMIT = 20, 100
_OFFLINE_TARGET, _LIVE_TARGET = 10, 1.3
# The first is Kueue's own. In the next two, half of the queues' small Workloads already run.
_WAITING, _BUSY, _FAIR = "all waiting", "with quota to reclaim", "the same under fair sharing"
_VARIED = "no two alike in size and priority"


class Size(NamedTuple):
    name: str
    cpu: int
    priority: int
    count: int  # For each queue.
    gap: float
    seconds: float


BASELINE = (
    Size("small", 1, 50, 350, 0.1, 0.2),
    Size("medium", 5, 100, 100, 0.5, 0.5),
    Size("large", 20, 200, 50, 1.2, 1.0),
)
_LARGE = (
    Size("small", 1, 50, 35, 0, 0),
    Size("medium", 5, 100, 11, 0, 0),
    Size("large", 20, 200, 4, 0, 0),
)


def _setup(cohorts: int, each: int) -> tuple[list[str], list[Manifest]]:
    names, objects = [], [queues.flavor()]
    policy = queues.preempts("LowerPriority", "Any")
    for number in range(cohorts * each):
        names.append(name := f"queue-{number}")
        quota = _NOMINAL, _BORROWING_LIMIT
        objects.append(
            queues.cluster_queue(name, quota, f"cohort-{number // each}", preemption=policy)
        )
        objects.append(queues.local_queue(name, name))
    return names, objects


def _workload(queue: str, size: Size, number: int) -> Manifest:
    return queues.workload(f"{size.name}-{number}", queue, size.cpu, size.priority, namespace=queue)


def _large(shape: str, scale: float) -> tuple[int, list[Manifest], dict[tuple[str, str], int]]:
    """How many queues, every object, and each Workload's millicores."""
    names, items = _setup(10, max(2, int(100 * scale)))
    draw, millicores = random.Random(1), {}
    for (index, name), size in product(enumerate(names), _LARGE):
        for number in range(size.count):
            each, amount = _workload(name, size, number), size.cpu * 1000
            if shape == _VARIED:
                amount, each["spec"]["priority"] = draw.randrange(500, 9000), draw.randrange(100)
                each["spec"]["podSets"] = [queues.pod_set(f"{amount}m")]
            elif shape != _WAITING and index % 2 and size.cpu == 1:
                each["status"] = queues.admitted_status(name, 1, at=number)
            millicores[name, each["metadata"]["name"]] = amount
            items.append(each)
    if shape == _FAIR:
        strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
        items.append(queues.kueue_config(fairSharing={"preemptionStrategies": strategies}))
    return len(names), items, millicores


def _offline(shape: str, scale: float) -> tuple[str, str, str]:
    count, items, millicores = _large(shape, scale)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "queues.json").write_bytes(msgspec.json.encode(items))
        runs = [run_berth("simulate", str(path), "-o", "json") for _ in range(3)]
    results = [msgspec.json.decode(output) for output, _, _ in runs]
    workloads = results[0]["workloads"]
    admitted = (each for each in workloads if each["state"] == "admitted")
    used = sum(millicores[each["namespace"], each["name"]] for each in admitted)
    assert len(workloads) == len(millicores) and 0.9 < used / (_NOMINAL * 1000 * count) <= 1
    seconds = statistics.median(each["summary"]["decideSeconds"] for each in results)
    whole = statistics.median(each for _, each, _ in runs)
    preempted = sum(each["wasPreempted"] for each in workloads)
    return (
        f"{len(workloads):,} Workloads over {count:,} ClusterQueues, {shape}",
        f"decided in {seconds:.1f} s, {whole:.1f} s in all; {preempted:,} preempted",
        f"{_OFFLINE_TARGET} s" + ("" if seconds <= _OFFLINE_TARGET else " **missed**"),
    )


@dataclass
class _Driver:
    """Makes the Workloads, runs each for its time once admitted, and gives up what is evicted.

    For the floor it admits them itself, with no pause and no decision.
    """

    client: Client
    names: list[str]
    sizes: list[Size]
    is_floor: bool
    latest: dict[str, Manifest] = field(default_factory=dict)
    created: dict[tuple[str, str], float] = field(default_factory=dict)
    waits: defaultdict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    held: dict[str, int] = field(default_factory=dict)
    used: Counter[int] = field(default_factory=Counter)
    finished: set[str] = field(default_factory=set)
    evictions: int = 0

    async def run(self) -> float:
        self._done, self._turns = asyncio.Event(), asyncio.Semaphore(64)
        self._runs: dict[str, asyncio.Task[None]] = {}
        started = time.perf_counter()
        async with asyncio.TaskGroup() as self._tasks:
            watch = self._tasks.create_task(
                Reflector(self.client, f"{queues.ROOT}/workloads", "", self).run()
            )
            for name in self.names:
                for size in self.sizes:
                    self._tasks.create_task(self._stream(name, size))
            await self._done.wait()
            watch.cancel()
        return time.perf_counter() - started

    async def _stream(self, queue: str, size: Size) -> None:
        for number in range(size.count):
            await asyncio.sleep(0 if self.is_floor else size.gap)
            self.created[queue, f"{size.name}-{number}"] = time.perf_counter()
            path = f"{queues.ROOT}/namespaces/{queue}/workloads"
            assert await self._send("POST", path, _workload(queue, size, number)) == 201

    def changed(self, identity: Identity, data: msgspec.Raw) -> None:
        uid, obj = identity.uid, msgspec.json.decode(data)
        status, self.latest[uid] = obj.get("status", {}), obj
        true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        size = next(each for each in self.sizes if identity.name.startswith(each.name))
        self._count(identity, size.cpu if "admission" in status and "Finished" not in true else 0)
        if "Finished" in true:
            self.finished.add(uid)
            if len(self.finished) == len(self.names) * sum(each.count for each in self.sizes):
                self._done.set()
        elif "Evicted" in true and "admission" in status:
            self.evictions += 1
            if run := self._runs.pop(uid, None):
                run.cancel()
            conditions = [
                queues.condition(each, False, "Pending") for each in ("QuotaReserved", "Admitted")
            ]
            self._tasks.create_task(self._patch(obj, conditions, admission=None))
        elif "Admitted" in true and uid not in self._runs:
            self.waits[size.name][uid] = (
                time.perf_counter() - self.created[identity.namespace, identity.name]
            )
            self._runs[uid] = self._tasks.create_task(self._finish(uid, size))
        elif self.is_floor and not true:
            admitted = queues.admitted_status(identity.namespace, size.cpu)
            self._tasks.create_task(self._patch(obj, admitted.pop("conditions"), **admitted))

    def deleted(self, identity: Identity) -> None:
        raise AssertionError(f"{identity.name} was deleted")

    def listed(self, uids: set[str]) -> None:
        pass

    def _count(self, identity: Identity, cpu: int) -> None:
        cohort = int(identity.namespace.rpartition("-")[2]) // 6
        self.used[cohort] += cpu - self.held.get(identity.uid, 0)
        self.held[identity.uid] = cpu
        assert self.is_floor or self.used[cohort] <= 6 * _NOMINAL, "a cohort's quota was exceeded"

    async def _finish(self, uid: str, size: Size) -> None:
        await asyncio.sleep(0 if self.is_floor else size.seconds)
        while not await asyncio.shield(
            self._patch(self.latest[uid], [queues.condition("Finished")])
        ):
            await asyncio.sleep(0.05)

    async def _patch(self, obj: Manifest, conditions: list[Manifest], **status: Any) -> bool:
        meta, old = obj["metadata"], obj.get("status", {}).get("conditions", [])
        status["conditions"] = list({each["type"]: each for each in old + conditions}.values())
        path = f"{queues.ROOT}/namespaces/{meta['namespace']}/workloads/{meta['name']}/status"
        body = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        code = await self._send("PATCH", path, body)
        assert code in (200, 409), code
        return code == 200

    async def _send(self, method: str, path: str, body: Manifest) -> int:
        async with self._turns:
            content_type = MERGE if method == "PATCH" else JSON
            return (await self.client.request(method, path, body, content_type, timeout=120)).status


def _live(sizes: list[Size], is_floor: bool) -> tuple[float, _Driver, float]:
    """The wall time, what the driver saw, and berth's CPU time."""
    names, objects = _setup(5, 6)
    with control_plane() as plane, ExitStack() as stack:
        queues.install_crds(plane.api)
        plane.api.create_all(manifest("v1", "Namespace", name) for name in names)
        for each in objects:
            plane.api.call("POST", queues.collection_of(each), each)
        kubeconfig, cpu = plane.admin_kubeconfig(), 0.0
        if not is_floor:
            config = plane.config_file(clientConnection={"kubeconfig": kubeconfig})
            child = stack.enter_context(plane.scheduler("berth", config, "--controllers=admission"))
            path = f"{queues.ROOT}/localqueues"
            eventually(lambda: all("status" in each for each in plane.api.list(path)), "berth")

        async def drive() -> tuple[float, _Driver]:
            credentials = Credentials(kubeconfig, "")
            driver = _Driver(Client(credentials, await credentials.load()), names, sizes, is_floor)
            return await driver.run(), driver

        seconds, driver = uvloop.run(drive())
        if not is_floor:
            cpu = cpu_seconds(child.pid)
    return seconds, driver, cpu


def report_offline(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    """Rows of what was measured, the result, and the target."""
    for shape in _WAITING, _BUSY, _FAIR, _VARIED:
        yield _offline(shape, scale)


def report_live(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    sizes = [each._replace(count=max(1, int(each.count * scale))) for each in BASELINE]
    by_quota = sum(each.cpu * each.count * each.seconds for each in sizes) / _NOMINAL
    by_server, _, _ = _live(sizes, True)
    seconds, driver, cpu = _live(sizes, False)
    ratio = seconds / max(by_quota, by_server)
    waits = ", ".join(
        f"{name} {statistics.mean(each.values()):.1f} s"
        for name, each in sorted(driver.waits.items())
    )
    yield "floor of the baseline", f"quota {by_quota:.0f} s, the API server {by_server:.0f} s", ""
    yield (
        f"Kueue's baseline, {len(driver.finished):,} Workloads, live",
        f"{seconds:.0f} s, {ratio:.2f}x the floor",
        f"{_LIVE_TARGET}x" + ("" if ratio <= _LIVE_TARGET else " **missed**"),
    )
    yield "mean wait", waits, ""
    yield "evictions, and berth's CPU time", f"{driver.evictions:,}, {cpu:.0f} s", ""
