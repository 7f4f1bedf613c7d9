"""One scheduler against one backlog, on a fresh control plane."""

import asyncio
import math
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException
from itertools import count
from pathlib import Path

import msgspec
import psutil
import uvloop

from benchmarks.placements import check_placements
from benchmarks.workloads import Workload
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import STRATEGIC_MERGE, Client
from berth.live.pods.binder import MOST_UNACKNOWLEDGED
from testbed.api import Api, ApiError, eventually
from testbed.binaries import chosen
from testbed.plane import ControlPlane, control_plane

QPS = 5000
STATUS_UPDATES_A_SECOND = 50
_PATIENCE = 1200
_PODS = "/api/v1/namespaces/default/pods"
_EVENTS = "/api/v1/namespaces/default/events"


@dataclass(frozen=True)
class Result:
    rate: float
    bound: int
    first_binding: float
    last_event: float = 0.0
    cpu_a_pod: float = 0.0
    peak_bytes: int = 0
    evicted: frozenset[str] = frozenset()
    server_cpu_a_pod: float = 0.0


class _Name(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Object(msgspec.Struct, rename="camel"):
    metadata: _Name = msgspec.field(default_factory=_Name)
    spec: _Spec = msgspec.field(default_factory=_Spec)
    involved_object: _Name = msgspec.field(default_factory=_Name)
    reason: str = ""


class _Change(msgspec.Struct):
    type: str
    object: _Object


def _follow(api: Api, path: str, on_change: Callable[[_Change], None]) -> None:
    """Watches from now on, in a thread that ends with the API server."""
    version = api.call("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
    stream = api.watch(path, version)

    def read() -> None:
        nonlocal stream, version
        with suppress(OSError, HTTPException, msgspec.DecodeError):
            while version:  # The server closes a watch that falls behind. An error has no version.
                for line in stream:
                    on_change(change := msgspec.json.decode(line, type=_Change))
                    version = change.object.metadata.resource_version
                stream = api.watch(path, version)

    threading.Thread(target=read, daemon=True).start()


class Observer:
    def __init__(self, api: Api, workload: Workload) -> None:
        self._pending = {pod["metadata"]["name"] for pod in workload.pending}
        self._all_fit = workload.all_fit
        self.evicted: set[str] = set()
        self._first_eviction = 0.0
        self.nodes: dict[str, str] = {}
        self.bound_at: list[float] = []
        self.scheduled: set[str] = set()
        self.failed: set[str] = set()
        self.preempted: set[str] = set()
        self.last_event = 0.0
        _follow(api, _PODS, self._on_pod)
        _follow(api, _EVENTS, self._on_event)

    def _on_pod(self, change: _Change) -> None:
        pod, name = change.object, change.object.metadata.name
        if change.type == "DELETED":
            self.evicted.add(name)
            self._first_eviction = self._first_eviction or time.monotonic()
        if pod.spec.node_name and name in self._pending and name not in self.nodes:
            self.nodes[name] = pod.spec.node_name
            self.bound_at.append(time.monotonic())

    def _on_event(self, change: _Change) -> None:
        event = change.object
        told = {"Scheduled": self.scheduled, "Preempted": self.preempted}.get(
            event.reason, self.failed
        )
        if event.involved_object.name not in told:
            told.add(event.involved_object.name)
            self.last_event = time.monotonic()

    def has_every_event(self) -> bool:
        """Each bound pod has its Scheduled event, each victim its Preempted, and each other pod
        its FailedScheduling."""
        told = self.scheduled if self._all_fit else self.scheduled | self.failed
        if len(told) < len(self._pending):
            return False
        return self.scheduled == set(self.nodes) and self.evicted <= self.preempted

    def rate(self) -> float:
        """Between the 5th and the 95th percentile of bindings, unless pods were evicted."""
        if self.evicted:  # A scheduler may do all its evicting first, and then bind in a rush.
            return len(self.bound_at) / (self.bound_at[-1] - self._first_eviction)
        low, high = len(self.bound_at) * 5 // 100, len(self.bound_at) * 95 // 100
        return (high - low) / (self.bound_at[high] - self.bound_at[low])


@contextmanager
def _status_updates(api: Api, workload: Workload) -> Iterator[None]:
    """Stands in for the kubelets of the bound pods."""
    done = threading.Event()

    def update() -> None:
        started = time.monotonic()
        for number in count():
            if done.wait(started + number / STATUS_UPDATES_A_SECOND - time.monotonic()):
                return
            pod = workload.bound[number * 7919 % len(workload.bound)]
            ready = {"type": "Ready", "status": "True", "message": f"update {number}"}
            api.patch(pod, {"status": {"phase": "Running", "conditions": [ready]}}, "/status")

    thread = threading.Thread(target=update if workload.has_status_updates else done.wait)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@lru_cache(maxsize=1)
def _stored(workload: Workload) -> tempfile.TemporaryDirectory[str]:
    """A copy of etcd's files with the workload in them, since creating it takes the longest."""
    kept = tempfile.TemporaryDirectory(prefix="berth-backlog-")
    with control_plane() as plane:
        for objects in workload.nodes, workload.others, workload.bound, workload.pending:
            plane.api.create_all(objects)
        plane.api_server.kill()
        time.sleep(1)  # etcd commits every 100 ms.
        shutil.copytree(plane.folder / "etcd", Path(kept.name) / "etcd")
    return kept


def cpu_seconds(pid: int) -> float:
    used = psutil.Process(pid).cpu_times()
    return float(used.user + used.system)


@contextmanager
def backlog(workload: Workload, is_quiet: bool = False) -> Iterator[tuple[ControlPlane, Observer]]:
    with tempfile.TemporaryDirectory(prefix="berth-plane-") as folder, ExitStack() as stack:
        shutil.copytree(_stored(workload).name, folder, dirs_exist_ok=True)
        plane = ControlPlane(Path(folder), stack, chosen(), {}, {})
        for path in "/api/v1/nodes", _PODS, "/apis/apps/v1/replicasets":
            # This is refused until the server's cache of the kind is full.
            cached = f"{path}?resourceVersion=0&fieldSelector=metadata.name=none"
            eventually(lambda each=cached: _answers(plane.api, each), path, 120)
        observer = Observer(plane.api, workload)
        with nullcontext() if is_quiet else _status_updates(plane.api, workload):
            yield plane, observer


def _answers(api: Api, path: str) -> bool:
    with suppress(ApiError):
        return bool(api.call("GET", path))
    return False


def race(
    scheduler: str,
    workload: Workload,
    check: Callable[[Api, dict[str, str]], None] | None = None,
    most_seconds: float = math.inf,
    **fields: object,
) -> tuple[Result, dict[str, str]]:
    """Also gives the placements, which `check` may compare with what else was written.

    A scheduler that is stopped after `most_seconds` is judged by the pods that it has bound.
    """
    with backlog(workload) as (plane, seen):
        config = plane.config_file(clientConnection={"qps": QPS, "burst": QPS}, **fields)
        started, server_before = time.monotonic(), cpu_seconds(plane.api_server.pid)
        with plane.scheduler(scheduler, config) as child:

            def has_ended() -> bool:
                is_late = time.monotonic() - started > most_seconds and len(seen.nodes) > 1
                return is_late or seen.has_every_event()

            eventually(has_ended, f"all of {scheduler}'s events", _PATIENCE)
            is_whole = seen.has_every_event() or most_seconds == math.inf
            cpu, server_cpu = cpu_seconds(child.pid), cpu_seconds(plane.api_server.pid)
            peak = _peak_memory(child.pid)
        check_placements(workload, seen.nodes, seen.evicted, is_whole)
        if is_whole and check is not None:
            check(plane.api, seen.nodes)
        pods = len(workload.pending if is_whole else seen.nodes)
        result = Result(
            rate=seen.rate(),
            bound=len(seen.nodes),
            first_binding=seen.bound_at[0] - started,
            last_event=seen.last_event - started if is_whole else math.nan,
            cpu_a_pod=cpu / pods,
            server_cpu_a_pod=(server_cpu - server_before) / pods,
            peak_bytes=peak,
            evicted=frozenset(seen.evicted),
        )
        return result, seen.nodes


def _peak_memory(pid: int) -> int:
    if not os.path.exists(status := f"/proc/{pid}/status"):
        return int(psutil.Process(pid).memory_info().rss)
    with open(status) as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def ceiling(workload: Workload, placements: dict[str, str], evicted: frozenset[str]) -> Result:
    """Evictions and bindings sent with no decision at all, and no events."""
    victims: defaultdict[str, list[str]] = defaultdict(list)
    for each in workload.bound:
        if each["metadata"]["name"] in evicted:
            victims[each["spec"]["nodeName"]].append(f"{_PODS}/{each['metadata']['name']}")
    mark = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}

    async def bind_all(credentials: Credentials) -> None:
        client, todo = Client(credentials, await credentials.load()), iter(placements.items())

        async def sender() -> None:
            for pod, node in todo:
                for victim in victims.pop(node, ()):
                    await client.request("PATCH", f"{victim}/status", mark, STRATEGIC_MERGE)
                    await client.request("DELETE", victim)
                body = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
                response = await client.request("POST", f"{_PODS}/{pod}/binding", body)
                assert response.ok, response.message

        await asyncio.gather(*(sender() for _ in range(MOST_UNACKNOWLEDGED)))
        client.close()

    with backlog(workload) as (plane, seen):
        started = time.monotonic()
        uvloop.run(bind_all(Credentials(plane.kubeconfig())))
        eventually(lambda: len(seen.nodes) == len(placements), "the bindings")
        return Result(seen.rate(), len(seen.nodes), seen.bound_at[0] - started)
