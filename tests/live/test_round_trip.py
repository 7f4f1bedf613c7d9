"""From the real Kueue to berth and back, with a job of every kind running."""

from contextlib import ExitStack, contextmanager, suppress

import pytest
import yaml

from berth.api.codec.merge_patch import merged
from berth.api.jobs.kinds import BUILT_IN, JOB_TYPES
from berth.api.jobs.paths import object_at
from testbed.api import eventually
from testbed.job_kinds import GPU, SPECS, operated, runtime
from testbed.kueue import install_kueue, is_available, kueue, schemaless_crd, serve
from testbed.objects import app, node, owned_by, pod, scheduler_rights
from testbed.plane import control_plane
from testbed.queues import GATE, QUEUE, flavor, group, job, marks, queue, queued_pod
from testbed.serving import LWS, LWS_VERSION, leader_worker_set, replica_pod, stateful_set
from tests.helpers import run_cli
from tests.live.migrating import findings, follow
from tests.live.queueing import RULES, WORKLOADS, Cluster, history, holds
from tests.live.watching import admin, as_json

pytestmark = pytest.mark.skipif(not is_available(), reason="KUEUE_BINARY is not set")

TRAINER = "trainer.kubeflow.org/v1alpha1"
CRDS = [
    *(schemaless_crd(version, kind) for kind, (version, _) in SPECS.items()),
    schemaless_crd(LWS_VERSION, "LeaderWorkerSet"),
    schemaless_crd(TRAINER, "TrainingRuntime"),
    schemaless_crd(TRAINER, "ClusterTrainingRuntime", "Cluster"),
]
FRAMEWORKS = [*(each.framework() for each in BUILT_IN), "pod", "deployment", "statefulset"]
CONFIG = {"integrations": {"frameworks": FRAMEWORKS}}
CONTROLLERS = "job", "deployment", "replicaset", "statefulset", "garbagecollector"
# Beside one for each operated kind: a Job, a pod, a group, a StatefulSet, and two replicas each of
# a Deployment and a LeaderWorkerSet.
WORKLOADS_EACH, PODS_EACH = len(SPECS) + 8, 13


@contextmanager
def under_kueue(plane):
    config = CONFIG | {"featureGates": {"SparkApplicationIntegration": True}}
    with (
        kueue(plane, config, webhooks=True),
        plane.scheduler("kube-scheduler", plane.config_file()),
    ):
        yield


def submit(cluster, age, is_gated):
    """Gives the jobs that have a suspend flag. With no webhook, users suspend and gate."""
    gate = {"schedulingGates": GATE} if is_gated else {}
    labels = {"app": f"{age}-web"} | ({QUEUE: "q"} if is_gated else {})
    served = pod("web", 1, labels=labels, terminationGracePeriodSeconds=0, **gate)
    web = app("Deployment", f"{age}-web", served, replicas=2)
    web["metadata"]["labels"] = {QUEUE: "q"}
    jobs = [job(f"{age}-job", "q", count=2), *(operated(kind, age, "q") for kind in SPECS)]
    if is_gated:
        for each in jobs:
            *above, flag = JOB_TYPES[each["kind"]].suspend_path
            object_at(each, tuple(above))[flag] = True
    llm = leader_worker_set(f"{age}-llm", "q", replicas=2, leader_cpu=2)
    if is_gated:  # As the guide says, since these templates cannot be marked later.
        parent = "leaderworkerset.x-k8s.io/leaderworkerset"
        notes = marks(pod_suspending_parent=parent, pod_group_serving="true")
        marked = {"metadata": {"annotations": notes}}
        both = {"leaderTemplate": marked, "workerTemplate": marked}
        llm = merged(llm, {"spec": {"leaderWorkerTemplate": both}})
    cluster.create(
        *jobs,
        web,
        stateful_set(f"{age}-db", "q", replicas=2),
        queued_pod(f"{age}-lone", "q", **gate),
        *(queued_pod(f"{age}-gang-{n}", "q", of=(f"{age}-gang", 2), **gate) for n in "01"),
        llm,
    )
    operate(cluster, cluster.get(llm))
    return jobs


def operate(cluster, llm):
    """In its operator's place: each of a LeaderWorkerSet's pods gets a StatefulSet to make it."""
    for each in (replica_pod(llm, replica, index) for replica in (0, 1) for index in (0, 1)):
        maker = app("StatefulSet", f"{each['metadata']['name']}-of", each)
        maker["metadata"] |= owned_by(llm) | {"labels": {f"{LWS}/name": llm["metadata"]["name"]}}
        maker["spec"]["template"]["metadata"]["annotations"] = each["metadata"]["annotations"]
        cluster.create(maker)


def all_run(cluster, jobs, ages):
    """Plays the kubelet until all is admitted and running."""

    def probe():
        bound = [each for each in cluster.pods() if "nodeName" in each["spec"]]
        cluster.set_phase([p for p in bound if p["status"]["phase"] == "Pending"], "Running")
        ready = [p for p in bound if p["status"]["phase"] == "Running"]
        return (len(ready), len(admitted(cluster))) == (ages * PODS_EACH, ages * WORKLOADS_EACH)

    eventually(probe, "every job to run", 120)
    for each in jobs:
        cluster.wait(each, lambda found: not is_suspended(found), f"{each['kind']} to start")
    assert all(each["spec"].get("nodeSelector") or noted(each) for each in cluster.pods())


def unfinished(cluster):
    return [each for each in cluster.all(WORKLOADS).values() if not holds(each, "Finished")]


def admitted(cluster):
    return [each["metadata"]["name"] for each in unfinished(cluster) if holds(each, "Admitted")]


def noted(made):
    return "berth/node-selector" in made["metadata"].get("annotations", {})


def is_suspended(stored):
    spec = stored["spec"]
    return any(at.get("suspend") for at in (spec, *(v for v in spec.values() if type(v) is dict)))


def snapshot(cluster, jobs):
    """What would differ if a job had been stopped, or had lost its quota."""
    return (
        {each["metadata"]["uid"]: each["status"]["admission"] for each in unfinished(cluster)}
        | {each["metadata"]["uid"]: each["spec"]["nodeName"] for each in cluster.pods()}
        | {(e["kind"], e["metadata"]["name"]): cluster.get(e)["spec"] for e in jobs}
    )


def replace_pods(cluster, jobs, age):
    """A pod of a Deployment and of a StatefulSet is deleted. Its replacement is queued and runs."""
    gone = [cluster.pods(f"{age}-{name}")[0] for name in ("web", "db")]
    for each in gone:
        cluster.delete(each)
    uids = {each["metadata"]["uid"] for each in gone}
    eventually(lambda: not uids & {p["metadata"]["uid"] for p in cluster.pods()}, "pods to go")
    all_run(cluster, jobs, 2)


def assert_kept(cluster, jobs, before, versions):
    after = snapshot(cluster, jobs)
    assert {key: after.get(key) for key in before} == before
    for each in (each for each in versions if each["metadata"]["uid"] in before):
        is_over = holds(each, "Evicted") or holds(each, "Finished")
        assert holds(each, "Admitted") and not is_over, each


def assert_offline_agrees(cluster, path):
    assert run_cli("snapshot", str(path), admin(cluster.plane)).exit_code == 0
    found = as_json("simulate", str(path))["workloads"]
    states = {each["name"]: each["state"] for each in found}
    assert states == dict.fromkeys(cluster.all(WORKLOADS), "admitted")


def pass_a_job_through(cluster, name):
    """By the time that it has started and finished, every older object has been looked at."""
    cluster.create(marker := job(name, "q"))
    cluster.set_phase(cluster.wait_bound(name, 1), "Succeeded")
    cluster.wait_for(name, "Finished")
    cluster.delete(marker)
    eventually(lambda: not cluster.pods(name), "its pod to go")


def test_no_job_stops_or_loses_quota(tmp_path):
    with control_plane() as plane, ExitStack() as stack:
        cluster, api = Cluster(plane), plane.api
        install_kueue(plane)
        serve(api, CRDS)
        api.create_all(scheduler_rights("admission", RULES))
        stack.enter_context(plane.controller_manager(*CONTROLLERS))
        main = queue("q", [group(default={"cpu": 999, "memory": "99Gi", GPU: 999})])
        with under_kueue(plane):
            api.create_all(
                [node("n", 999, "99Gi", labels={"pool": "a"}, allocatable={GPU: 999}), runtime()]
            )
            cluster.create(flavor(nodeLabels={"pool": "a"}), *main)
            jobs = submit(cluster, "old", is_gated=False)
            all_run(cluster, jobs, 1)
        before, versions = snapshot(cluster, jobs), stack.enter_context(history(api, WORKLOADS))

        follow(plane, tmp_path, "pod-suspending-parent")
        said = findings(plane, "--controllers=pods,admission")
        assert not [each for each in said.values() if each.startswith(("adoption", "unsupported"))]
        policies = list(yaml.safe_load_all(run_cli("manifests", "--policies").stdout))
        api.create_all(policies)
        with cluster.berth(**CONFIG):
            jobs += submit(cluster, "new", is_gated=True)
            all_run(cluster, jobs, 2)
            assert_kept(cluster, jobs, before, versions)
            assert_offline_agrees(cluster, tmp_path / "snapshot.json")
            replace_pods(cluster, jobs, "old")
            pass_a_job_through(cluster, "first")
        before, versions = snapshot(cluster, jobs), stack.enter_context(history(api, WORKLOADS))

        follow(plane, tmp_path, "managedFields")
        follow(plane, tmp_path, "pod-suspending-parent")
        for each in policies:
            api.delete(each)
        with under_kueue(plane):
            pass_a_job_through(cluster, "second")
            assert_kept(cluster, jobs, before, versions)
            replace_pods(cluster, jobs, "new")
            # Kueue has not merely left them alone: it can stop every one.
            running = {each["metadata"]["uid"] for each in cluster.pods()}
            cluster.edit(main[0], "spec", stopPolicy="HoldAndDrain")
            with suppress(TimeoutError):
                eventually(lambda: not admitted(cluster), "Kueue to take back all the quota", 120)
            assert not admitted(cluster)
            assert all(is_suspended(cluster.get(each)) for each in jobs)
            assert not running & {each["metadata"]["uid"] for each in cluster.pods()}
