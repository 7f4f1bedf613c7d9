"""Nothing of a job stays in memory once it is gone."""

import asyncio
import gc
import sys
from collections import Counter
from contextlib import closing
from types import FunctionType, ModuleType

from msgspec import Raw, Struct
from prometheus_client import CollectorRegistry

from berth.admission.gang import hold_repair
from berth.admission.workload.info import RecentRuns
from berth.api.caches import expire_caches
from berth.api.codec import quantity
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.config.kueue import load_admission_config
from berth.kube import events
from berth.kube.auth.credentials import Credentials
from berth.kube.client.rest import Client
from berth.live.admission.controller import AdmissionController
from berth.live.pods.controller import PodController
from berth.live.runner import Runner
from testbed.api import eventually
from testbed.objects import HOSTNAME, ZONE, apart, container, node, pod, spread, term
from testbed.queues import flavor, job, queue, queued_pod
from tests.helpers import parse
from tests.live.queueing import JOBS, NOW, WORKLOADS, Cluster, installed
from tests.live.watching import PODS


def come_and_go(cluster, prefix):
    """Jobs and pods that run and that fit nowhere. Gives their uids, and their Workloads'."""
    for name in f"{prefix}-runs", f"{prefix}-waits":
        spec = {
            "containers": [container("100m", image=name)],
            "affinity": apart(term(HOSTNAME, app=name)),
            "topologySpreadConstraints": [spread(ZONE, app=name)],
            "nodeSelector": {"pool": name} if name.endswith("waits") else {},
        }
        labels = {"app": name}
        cluster.create(
            job(f"{name}-job", "q", count=2, pod_spec=spec),
            queued_pod(f"{name}-queued", "q", labels=labels, **spec),
            pod(f"{name}-plain", labels=labels, **spec),
        )
    for each in cluster.wait_bound(f"{prefix}-runs", 4):
        running = {"phase": "Running", "containerStatuses": [{"name": "main"}]}
        cluster.api.patch(each, {"status": running}, "/status")
    cluster.wait_for(f"{prefix}-waits-job", "QuotaReserved", "False")
    cluster.wait_event(f"{prefix}-waits-plain", "FailedScheduling")
    paths = JOBS, PODS, WORKLOADS
    uids = [each["metadata"]["uid"] for path in paths for each in cluster.api.list(path)]

    def is_empty():
        for path in paths:
            cluster.api.raw("DELETE", path + NOW)
        return not any(map(cluster.api.list, paths))

    eventually(is_empty, "the jobs to go")
    return uids


def retained(roots, words):
    """How many texts with one of the words can be reached, by the way that leads to them."""
    found, seen, todo = Counter(), set(), [(each, ()) for each in roots]
    for obj, way in todo:
        if id(obj) in seen or isinstance(obj, type | ModuleType | asyncio.AbstractEventLoop):
            continue
        seen.add(id(obj))
        if isinstance(obj, RecentRuns):  # The last ten finished jobs are kept, for predictions.
            continue
        if isinstance(obj, str | bytes | Raw):
            text = obj if isinstance(obj, str) else bytes(obj).decode(errors="ignore")
            if any(word in text for word in words):
                found[" > ".join(way[:12])] += 1
            continue
        if isinstance(obj, Struct):  # The collector does not look into most of these.
            parts = [getattr(obj, name) for name in obj.__struct_fields__]
        elif isinstance(obj, FunctionType):
            parts = obj.__closure__ or ()
        else:
            parts = gc.get_referents(obj) + (list(obj) if isinstance(obj, dict) else [])
        onward = (*way, getattr(obj, "__qualname__", type(obj).__name__))
        todo += [(each, onward) for each in parts]
    return found


def globals_of_berth():
    modules = [each for name, each in sys.modules.items() if name.startswith("berth.")]
    return [v for each in modules for k, v in vars(each).items() if not k.startswith("__")]


async def churn(cluster, client):
    config = load_admission_config()
    runner = Runner(Scheduler(configure(None), config), CollectorRegistry())
    runner.controllers = [
        AdmissionController(runner, config, client),
        PodController(runner, client, client),
    ]
    watching, running = asyncio.create_task(runner.watch()), asyncio.create_task(runner.run())
    try:
        words = ["first-", *await asyncio.to_thread(come_and_go, cluster, "first")]
        # Some structures keep the latest of a kind, which these replace.
        await asyncio.to_thread(come_and_go, cluster, "second")
        roots = [runner, *globals_of_berth()]
        assert retained(roots, words), "the caches should have had something to expire"
        for _ in range(8):  # Counted, not timed: on a busy machine one search can take seconds.
            for _ in range(5):
                await asyncio.sleep(0.2)
                expire_caches()
            if not (left := retained(roots, words)):
                break
        return left
    finally:
        runner.stop()
        await running
        watching.cancel()


def test_nothing_is_left_of_jobs_and_pods_that_are_gone(plane, monkeypatch):
    monkeypatch.setattr(events, "_SERIES_ENDS_AFTER", 0)
    monkeypatch.setattr(hold_repair, "WAITS_FOR_PODS", 2)
    monkeypatch.setattr(gc, "freeze", lambda: None)

    async def main():
        credentials = Credentials(plane.admin_kubeconfig())
        with closing(Client(credentials, await credentials.load())) as client:
            return await churn(cluster, client)

    with installed(plane), plane.controller_manager("job"):
        cluster = Cluster(plane)
        cluster.create(*(node(f"n{i}", zone=f"z{i}") for i in range(4)), flavor(), *queue("q", 8))
        try:
            assert asyncio.run(main()) == {}
        finally:
            cluster.empty()


def test_pods_still_share_a_shape_and_labels_after_an_expiry():
    before = parse(pod("a", "123m", labels={"app": "web"}))
    expire_caches()
    after = parse(pod("b", "123m", labels={"app": "web"}))
    assert after.shape is before.shape and after.labels is before.labels


def test_amounts_that_were_parsed_are_forgotten():
    parse(pod("a", "987654m"))
    expire_caches()
    expire_caches()
    assert quantity._nanos.cache_info().currsize == 0
