"""Plain pods and ClusterQueues' statuses, while admission works through a backlog of Jobs."""

import asyncio
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import msgspec
import uvloop

from benchmarks.kueue import gpu_jobs
from berth.api.codec.wire import Identity
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import JSON, Client
from berth.kube.reflector import Reflector
from testbed import objects as make
from testbed import queues
from testbed.objects import Manifest
from testbed.plane import ControlPlane, control_plane

_PODS, _SENDERS, _ROUNDS_ALONE, _MOST_ROUNDS = 300, 32, 3, 12
_BETWEEN_ROUNDS, _PATIENCE = 3.0, 1800.0
_SLOWER_AT_MOST, _OLDEST = 3, 10.0
_POD_PATH = "/api/v1/namespaces/default/pods"
_WATCHED = _POD_PATH, f"{queues.ROOT}/workloads", f"{queues.ROOT}/clusterqueues"


class _Driver:
    """Makes pods in rounds, and checks each queue's count of admitted Workloads."""

    def __init__(self, client: Client) -> None:
        self._client, self._serial = client, count()
        self._bound: set[str] = set()
        self._holders: dict[str, str] = {}  # Each Workload's ClusterQueue, if it has one.
        self._truth: Counter[str] = Counter()
        self._said: Counter[str] = Counter()
        # By queue, when each count stopped being true.
        self._true_until: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self.moved_at = self.oldest_status = 0.0

    def changed(self, identity: Identity, data: msgspec.Raw) -> None:
        obj = msgspec.json.decode(data)
        spec, status = obj["spec"], obj.get("status", {})
        if "resourceGroups" in spec:
            self._note_age(identity.name)
            self._said[identity.name] = status.get("admittedWorkloads", 0)
        elif "podSets" in spec:
            new = status.get("admission", {}).get("clusterQueue", "")
            if (old := self._holders.get(identity.uid)) != new:
                self._holders[identity.uid], self.moved_at = new, time.perf_counter()
                for queue, change in (old, -1), (new, 1):
                    if queue:
                        self._true_until[queue][self._truth[queue]] = self.moved_at
                        self._truth[queue] += change
        elif "nodeName" in spec:
            self._bound.add(identity.name)

    def deleted(self, identity: Identity) -> None:
        raise AssertionError(f"{identity.name} was deleted")

    def listed(self, uids: set[str]) -> None:
        pass

    def _note_age(self, queue: str) -> None:
        """A count that has never been true is ahead of the watch on Workloads."""
        if (said := self._said[queue]) != self._truth[queue]:
            now = time.perf_counter()
            age = now - self._true_until[queue].get(said, now)
            self.oldest_status = max(self.oldest_status, age)

    async def _round(self) -> float:
        """The seconds from the first pod's creation to the last one's binding."""
        names = {f"plain-{next(self._serial)}" for _ in range(_PODS)}
        todo, started = iter(names), time.perf_counter()

        async def send() -> None:
            for name in todo:
                pod = make.pod(name)
                (await self._client.request("POST", _POD_PATH, pod, JSON, timeout=120)).checked()

        await asyncio.gather(*(send() for _ in range(_SENDERS)))
        while not names <= self._bound:
            await asyncio.sleep(0.01)
        return time.perf_counter() - started

    async def alone(self) -> list[float]:
        """The first round only waits for berth to start."""
        return [await self._round() for _ in range(1 + _ROUNDS_ALONE)][1:]

    async def beside(self, jobs: int) -> list[float]:
        """Rounds for as long as Workloads are being made, admitted or evicted."""
        rounds: list[float] = []
        while len(self._holders) < jobs or not self._truth or self._has_moved_in(2 * _OLDEST):
            if self._has_moved_in(_BETWEEN_ROUNDS) and len(rounds) < _MOST_ROUNDS:
                rounds.append(await self._round())
            await asyncio.sleep(_BETWEEN_ROUNDS)
        for queue in self._truth:
            self._note_age(queue)
        return rounds

    def _has_moved_in(self, seconds: float) -> bool:
        return bool(self.moved_at) and time.perf_counter() < self.moved_at + seconds


def _create(plane: ControlPlane, objects: list[Manifest]) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda obj: plane.api.raw("POST", queues.collection_of(obj), obj), objects))


async def _measure(plane: ControlPlane, scale: float) -> tuple[list[float], list[float], float]:
    backlog, credentials = gpu_jobs(scale, False), Credentials(plane.admin_kubeconfig(), "")
    _create(plane, backlog.setup)
    (file := plane.folder / "admission.json").write_bytes(msgspec.json.encode(backlog.config))
    own = plane.config_file(clientConnection={"kubeconfig": plane.admin_kubeconfig()})
    flags = "--controllers=pods,admission", f"--config={file}"
    client = Client(credentials, await credentials.load())
    driver = _Driver(client)
    async with asyncio.TaskGroup() as tasks, asyncio.timeout(_PATIENCE):
        watches = [tasks.create_task(Reflector(client, e, "", driver).run()) for e in _WATCHED]
        with plane.scheduler("berth", own, *flags):
            alone = await driver.alone()
        await asyncio.to_thread(_create, plane, backlog.waiting)
        with plane.scheduler("berth", own, *flags):
            beside = await driver.beside(len(backlog.waiting))
        for each in watches:
            each.cancel()
    return alone, beside, driver.oldest_status


def report_backlog(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    """Rows of what was measured, the result, and the target."""
    with control_plane() as plane:
        queues.install_crds(plane.api)
        alone, beside, oldest = uvloop.run(_measure(plane, scale))
    base, usual = statistics.median(alone), statistics.median(beside)
    ratio = max(beside) / base
    yield f"{_PODS} plain pods, made and bound, alone", f"{base:.1f} s", ""
    yield (
        f"the same beside the backlog, in {len(beside)} rounds",
        f"median {usual:.1f} s, longest {max(beside):.1f} s, {ratio:.1f}x",
        f"{_SLOWER_AT_MOST}x" + ("" if ratio <= _SLOWER_AT_MOST else " **missed**"),
    )
    yield (
        "the oldest ClusterQueue status meanwhile",
        f"{oldest:.1f} s",
        f"{_OLDEST:.0f} s" + ("" if oldest <= _OLDEST else " **missed**"),
    )
