"""Whether memory stays flat under churn, and whether hopeless pods slow the others."""

import multiprocessing
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice

import msgspec
import psutil

from berth.api.caches import EXPIRE_EVERY, expire_caches
from berth.api.codec.wire import Identity
from berth.api.kinds import Object
from berth.cluster.changes import Deleted, Updated
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.kube.informer import Informer
from berth.pods.decisions import Bind
from testbed import objects
from testbed.objects import HOSTNAME, ZONE, Manifest

_NODES = 500
_CHURNED = 300_000
_RUNNING = 2_000
_PARKED = 5_000
_TIMED = 60_000
_TURN = 250
_PODS_A_SECOND = 1_000  # The pace of the engine's clock, by which parked pods are tried again.
_PODS_A_NAMESPACE = 4


class _Cluster:
    """Plays the API server's part: objects reach the engine as a watch would bring them."""

    def __init__(self) -> None:
        self._scheduler = Scheduler(configure(None))
        self._informers_by_kind = {
            k.name: Informer(k, self._apply) for k in self._scheduler.pods.kinds
        }
        self._now = 0.0
        self.failures = 0
        for number in range(_NODES):
            self.put(_node(number))

    def _apply(self, obj: Object, exists: bool) -> None:
        self._scheduler.apply(Updated(obj) if exists else Deleted(obj))

    def put(self, obj: Manifest) -> None:
        identity = _identity(obj)
        obj["metadata"]["uid"] = identity.uid
        self._informers_by_kind[obj["kind"]].changed(
            identity, msgspec.Raw(msgspec.json.encode(obj))
        )

    def delete(self, obj: Manifest) -> None:
        self._informers_by_kind[obj["kind"]].deleted(_identity(obj))

    def schedule(self, pod: Manifest) -> bool:
        """Adds the pod and decides all that is due. Returns whether the pod was bound."""
        self.put(pod)
        self._now += 1 / _PODS_A_SECOND
        while decisions := self._scheduler.step(self._now):
            (decision,) = decisions
            if not isinstance(decision, Bind):
                self.failures += 1
                continue
            assert decision.pod.name == pod["metadata"]["name"]
            pod["spec"]["nodeName"] = decision.node
            self.put(pod)
        return "nodeName" in pod["spec"]


def _identity(obj: Manifest) -> Identity:
    name = obj["metadata"]["name"]
    return Identity(name, obj["metadata"].get("namespace", ""), f"{obj['kind']}-{name}")


def _node(number: int) -> Manifest:
    labels = {"batch": f"b{number}"}
    return objects.node(f"n{number}", "64", "256Gi", f"z{number % 5}", labels)


def _novel(number: int) -> list[Manifest]:
    """A pod like no earlier one, after the objects that come with it. One in ten fits nowhere."""
    name, namespace = f"p{number}", f"team-{number // _PODS_A_NAMESPACE}"
    own = {f"key-{number}": name}
    constraints = (
        {"affinity": objects.apart(objects.term(HOSTNAME, **own))},
        {"topologySpreadConstraints": [objects.spread(ZONE, **own)]},
        {"tolerations": [{"key": name, "operator": "Exists"}], "priority": -number},
    )
    spec = constraints[number % 3] | ({} if number % 10 else {"nodeSelector": own})
    main = objects.container(f"{1 + number % 997}m", 2**20 + number, image=f"example.com/{name}")
    found = [
        objects.manifest("v1", "Service", name, namespace, spec={"selector": own}),
        objects.pod(name, namespace=namespace, labels=own, containers=[main], **spec),
    ]
    if number % _PODS_A_NAMESPACE == 0:
        found.insert(0, objects.manifest("v1", "Namespace", namespace, metadata={"labels": own}))
    return found


def _churn(pods: int) -> list[tuple[int, int]]:
    """Pods so far and resident bytes, at each fifth of the way. Nodes are replaced too."""
    cluster, alive, samples = _Cluster(), deque[list[Manifest]](), []
    for number in range(1, pods + 1):
        alive.append(novel := _novel(number))
        for obj in novel[:-1]:
            cluster.put(obj)
        assert cluster.schedule(novel[-1]) == bool(number % 10)
        if len(alive) > _RUNNING:
            for obj in reversed(alive.popleft()):
                cluster.delete(obj)
        if number % 100 == 0:
            cluster.delete(_node(number // 100 - 1))
            cluster.put(_node(number // 100 - 1 + _NODES))
        if number % (pods // 5) == 0:
            samples.append((number, psutil.Process().memory_info().rss))
        if number % (EXPIRE_EVERY * _PODS_A_SECOND) == 0:  # As `berth run` does.
            expire_caches()
    return samples


def _stream(cluster: _Cluster) -> Iterator[float]:
    """The CPU seconds of each turn. Each pod that leaves wakes those that are parked."""
    alive = deque[Manifest]()
    for first in count(0, _TURN):
        started = time.process_time()
        for number in range(first, first + _TURN):
            alive.append(objects.pod(f"p{number}", "100m", "128Mi", labels={"app": "web"}))
            assert cluster.schedule(alive[-1])
            if len(alive) > _RUNNING:
                cluster.delete(alive.popleft())
        yield time.process_time() - started


def _rates(turns: int, cpu: int) -> tuple[float, float, int]:
    """Pods bound in a CPU second without and with parked pods, and how often those were retried."""
    clear, crowded = _Cluster(), _Cluster()
    for number in range(_NODES):
        for cluster in clear, crowded:
            cluster.put(objects.pod(f"resident{number}", 1, nodeName=f"n{number}"))
    for number in range(_PARKED):
        kind = number % 50
        hopeless = objects.pod(f"big{number}", cpu, f"{1 + kind}Gi", labels={"app": f"a{kind}"})
        assert not crowded.schedule(hopeless)
    # The two take turns, so that the machine's noise falls on both alike.
    seconds = islice(zip(_stream(clear), _stream(crowded), strict=True), turns)
    alone, beside = (turns * _TURN / sum(each) for each in zip(*seconds, strict=True))
    return alone, beside, crowded.failures - _PARKED


def report_endurance(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    # Each in a fresh process, where no memory freed earlier can hide a leak.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        samples = pool.submit(_churn, int(_CHURNED * scale)).result()
        yield (
            f"RSS after {', '.join(f'{pods:,}' for pods, _ in samples)} pods of ever-new shapes",
            ", ".join(f"{size / 2**20:.0f}" for _, size in samples) + " MiB",
            "flat",
        )
        for which, cpu in ("too big for any node", 65), ("that need an empty node", 64):
            alone, beside, retries = pool.submit(_rates, int(_TIMED * scale) // _TURN, cpu).result()
            yield (
                f"pods/s as others leave, without and with {_PARKED:,} pods {which}",
                f"{alone:,.0f} and {beside:,.0f} ({beside / alone:.2f}x; {retries:,} retries)",
                "no slower",
            )
