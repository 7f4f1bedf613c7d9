"""Jobs under their real operators, from the queue to the end, while berth is killed on the way.

Each kind has a node and a queue of its own, with room for one job. They all run side by side.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
import yaml

from berth.api.codec.merge_patch import merged
from testbed.api import ApiError, collection, eventually
from testbed.job_kinds import runtime, template
from testbed.objects import HOSTNAME, manifest, node, pod
from testbed.operators import JOBSET, LWS, TRAINER, operator
from testbed.plane import control_plane
from testbed.queues import (
    QUEUE,
    flavor,
    group,
    install_crds,
    job,
    marks,
    preempts,
    priority_class,
    queue,
    topology,
)
from testbed.serving import leader_worker_set
from tests.helpers import run_cli
from tests.live.queueing import WORKLOADS, Cluster, holds
from tests.live.watching import PODS, log_of

pytestmark = pytest.mark.skipif(
    not all(each.is_available() for each in (JOBSET, LWS, TRAINER)),
    reason="JOBSET_BINARY, LWS_BINARY and TRAINER_BINARY are not all set",
)

SIZE = 3  # Pods in a job, each of one CPU.


def host(name, **labels):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    return merged(node(name, SIZE, labels=labels), {"status": ready})


def job_set(name, sizes, order=None, notes=None):
    jobs = [
        {
            "name": role,
            "template": {"spec": {"parallelism": n, "completions": n, "template": template()}},
        }
        for role, n in sizes.items()
    ]
    jobs[-1] |= order or {}
    meta, spec = {"annotations": notes or {}}, {"replicatedJobs": jobs}
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, "default", metadata=meta, spec=spec)


def train_job(name, runtime_name, nodes):
    spec = {"runtimeRef": {"name": runtime_name}, "trainer": {"numNodes": nodes}}
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", name, "default", spec=spec)


def runtimes():
    staged = runtime("staged", data="dataset-initializer", node="trainer")
    last = staged["spec"]["template"]["spec"]["replicatedJobs"][-1]
    last["dependsOn"] = [{"name": "data", "status": "Complete"}]
    return runtime("plain", node="trainer"), staged


def serving(name, policy):
    made = leader_worker_set(name, "", size=SIZE, leader_cpu=1)
    for role in "leaderTemplate", "workerTemplate":
        del made["spec"]["leaderWorkerTemplate"][role]["spec"]["terminationGracePeriodSeconds"]
    return merged(made, {"spec": {"startupPolicy": policy}})


TWO_ROLES = {"leader": 1, "worker": 2}
IN_ORDER = {"spec": {"startupPolicy": {"startupPolicyOrder": "InOrder"}}}
AFTER_LEADER = {"dependsOn": [{"name": "leader", "status": "Ready"}]}
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"}
# How each is made, how many of its pods are bound before any runs, and how many run in the end.
KINDS = {
    "jobset": (partial(job_set, sizes=TWO_ROLES), 3, 3),
    "depends": (partial(job_set, sizes=TWO_ROLES, order=AFTER_LEADER), 1, 3),
    "ordered": (lambda name: merged(job_set(name, TWO_ROLES), IN_ORDER), 1, 3),
    "exclusive": (partial(job_set, sizes={"all": 3}, notes=EXCLUSIVE), 3, 3),
    "train": (partial(train_job, runtime_name="plain", nodes=3), 3, 3),
    "initialized": (partial(train_job, runtime_name="staged", nodes=2), 1, 2),
    "lws": (partial(serving, policy="LeaderCreated"), 3, 3),
    "leader": (partial(serving, policy="LeaderReady"), 1, 3),
}


class Watched(Cluster):
    """Follows pods and Workloads by watch, and ends deleted pods as a kubelet would."""

    def __init__(self, plane):
        super().__init__(plane)
        self.seen, self.ever_bound = {PODS: {}, WORKLOADS: {}}, set()
        for path in self.seen:
            stream = self.api.watch(path, self.api.call("GET", path)["metadata"]["resourceVersion"])
            threading.Thread(target=self._follow, args=(path, stream), daemon=True).start()

    def _follow(self, path, stream):
        with suppress(Exception), closing(stream):  # The API server goes away under it at the end.
            for event in map(json.loads, stream):
                meta = (found := event["object"])["metadata"]
                others = {k: v for k, v in self.seen[path].items() if k != meta["uid"]}
                is_gone = event["type"] == "DELETED"
                self.seen[path] = others if is_gone else others | {meta["uid"]: found}
                if "nodeName" in found["spec"]:
                    self.ever_bound.add(meta["name"])
                    if meta.get("deletionGracePeriodSeconds") and not is_gone:
                        self._end(found)

    def _end(self, made):
        same = {"uid": made["metadata"]["uid"]}
        with suppress(ApiError):
            if made["status"]["phase"] != "Succeeded":
                self.api.patch(made, {"metadata": same, "status": {"phase": "Failed"}}, "/status")
            options = {"gracePeriodSeconds": 0, "preconditions": same}
            self.api.raw("DELETE", self.path(made), options)

    def bound(self, prefix, *phases):
        return [
            each
            for each in self.seen[PODS].values()
            if each["metadata"]["name"].startswith(prefix)
            and "nodeName" in each["spec"]
            and "deletionTimestamp" not in each["metadata"]
            and each["status"]["phase"] in (phases or ("Pending", "Running"))
        ]

    def workloads(self, name):
        every = self.seen[WORKLOADS].values()
        return [each for each in every if f"-{name}-" in each["metadata"]["name"]]

    def until(self, name, type_, status="True", words=""):
        def probe():
            found = (holds(each, type_, status) for each in self.workloads(name))
            return any(each and words in each["reason"] + each["message"] for each in found)

        eventually(probe, f"{name} to have {type_}={status} {words}", 60)

    def run(self, name, count):
        """Starts each pod that is bound. One that loads data ends at once."""

        def probe():
            for each in self.bound(name, "Pending"):
                is_brief = "-data-" in each["metadata"]["name"]
                self.set_phase([each], "Succeeded" if is_brief else "Running")
            return len(self.bound(name, "Running")) == count

        eventually(probe, f"{count} pods of {name} to run", 60)
        self.until(name, "Admitted")
        return self.bound(name)

    def decisions(self):
        """Who holds which quota, and which pod is on which node."""
        return {
            uid: each["status"]["admission"]
            for uid, each in self.seen[WORKLOADS].items()
            if holds(each, "Admitted") and not holds(each, "Finished")
        } | {each["metadata"]["uid"]: each["spec"]["nodeName"] for each in self.bound("")}


@pytest.fixture(scope="module")
def cluster():
    with control_plane() as plane, ExitStack() as stack:
        install_crds(plane.api)
        for each in JOBSET, LWS, TRAINER:
            stack.enter_context(operator(plane, each))
        stack.enter_context(plane.controller_manager("job", "statefulset", "garbagecollector"))
        found = Watched(plane)
        found.create(manifest("v1", "Namespace", "kueue-system"), *runtimes())
        found.create(*printed("--controllers=pods,admission", "--only=rbac"))
        found.create(priority_class("high", 10), topology("hosts", HOSTNAME))
        found.create(node("spare", 1), flavor(nodeLabels={HOSTNAME: "spare"}), *queue("spare", 1))
        yield found


def printed(*flags):
    return list(yaml.safe_load_all(run_cli("manifests", *flags).stdout))


def life(cluster, own, kind, has_policies, aware):
    """Pauses wherever berth is to be killed."""
    make, at_first, at_last = KINDS[kind]

    def submit(role, **labels):
        made = merged(
            make(f"{own}-{role}"), {"metadata": {"labels": {QUEUE: own} | marks(**labels)}}
        )
        if has_policies and made["kind"] != "LeaderWorkerSet":
            assert is_refused(cluster, made)
            made["spec"]["suspend"] = True
        cluster.create(made)
        return made

    def finish(made):
        name = made["metadata"]["name"]
        if made["kind"] == "LeaderWorkerSet":
            cluster.delete(made)
        else:
            cluster.set_phase(cluster.bound(name), "Succeeded")
            cluster.until(name, "Finished", words="Succeeded")

    cluster.create(
        host(own, pool=own),
        flavor(own, nodeLabels={"pool": own}, **aware),
        *queue(own, [group(**{own: SIZE})], preemption=preempts("LowerPriority")),
        job(f"{own}-first", own),
    )
    first, low, high = cluster.run(f"{own}-first", 1), f"{own}-low", f"{own}-high"
    made = submit("low")
    cluster.until(low, "QuotaReserved", "False", "insufficient")
    yield

    assert not [name for name in set(cluster.ever_bound) if name.startswith(low)]
    cluster.set_phase(first, "Succeeded")
    eventually(lambda: len(cluster.bound(low)) == at_first, f"{low} to start", 60)
    cluster.until(low, "Admitted")
    yield

    # The room of a later stage is held again.
    cluster.create(other := pod(f"{own}-other", 1, nodeSelector={"pool": own}))
    cluster.wait(other, lambda found: holds(found, "PodScheduled", "False"), "no room")
    cluster.delete(other)
    before = cluster.run(low, at_last)
    assert {each["spec"]["nodeName"] for each in before} == {own}
    urgent = submit("high", priority_class="high")
    cluster.until(low, "Evicted", words="Preempted")
    cluster.run(high, at_last)
    cluster.until(low, "QuotaReserved", "False")
    yield

    assert not cluster.bound(low)
    finish(urgent)
    after = cluster.run(low, at_last)
    assert {each["spec"]["nodeName"] for each in after} == {own}
    cluster.create(job(last := f"{own}-last", own, SIZE))
    cluster.until(last, "QuotaReserved", "False", "insufficient")
    assert len(cluster.workloads(low)) == 1
    finish(made)
    cluster.run(last, 1)


def move(cluster, own, kind, aware):
    """It is admitted as soon as it is made, and resumes on a flavor that has other labels."""
    make, _, count = KINDS[kind]
    here, there, name = f"{own}-a", f"{own}-b", f"{own}-low"
    cluster.create(
        host(here, pool=here, tier="none"),
        host(there, tier=there),
        flavor(here, nodeLabels={"pool": here}, **aware),
        flavor(there, nodeLabels={"tier": there}, **aware),
        *queue(own, [group(**{here: SIZE, there: SIZE})], preemption=preempts("LowerPriority")),
    )
    cluster.create(merged(make(name), {"metadata": {"labels": {QUEUE: own}}}))
    assert {each["spec"]["nodeName"] for each in cluster.run(name, count)} == {here}
    yield

    pinned = {"nodeSelector": {"pool": here, "tier": "none"}}  # It may not take the other flavor.
    cluster.create(
        job(f"{own}-high", own, SIZE, labels=marks(priority_class="high"), pod_spec=pinned)
    )
    cluster.run(f"{own}-high", 1)
    assert {each["spec"]["nodeName"] for each in cluster.run(name, count)} == {there}


def restart(cluster, own, kind):
    """Its operator makes all its pods again when one is lost, and it keeps its quota."""
    made = merged(KINDS[kind][0](name := f"{own}-low"), {"metadata": {"labels": {QUEUE: own}}})
    if made["kind"] == "JobSet":
        made["spec"] |= {"failurePolicy": {"maxRestarts": 1}, "suspend": True}
        made["spec"]["replicatedJobs"][-1]["template"]["spec"]["backoffLimit"] = 0
    cluster.create(
        host(own, pool=own),
        flavor(own, nodeLabels={"pool": own}),
        *queue(own, [group(**{own: SIZE})]),
        made,
    )

    def replace_all(cause):
        old = {each["metadata"]["uid"] for each in cluster.run(name, SIZE)}
        cause()
        eventually(lambda: not old & cluster.seen[PODS].keys(), f"the pods of {name} to go", 60)
        cluster.run(name, SIZE)

    last = max(cluster.run(name, SIZE), key=lambda each: each["metadata"]["name"])
    held = [(w["metadata"]["uid"], holds(w, "Admitted")) for w in cluster.workloads(name)]
    replace_all(lambda: cluster.api.delete(last, grace_seconds=1))
    assert [(w["metadata"]["uid"], holds(w, "Admitted")) for w in cluster.workloads(name)] == held
    yield

    if made["kind"] == "LeaderWorkerSet":
        templates = cluster.get(made)["spec"]["leaderWorkerTemplate"]
        templates["workerTemplate"]["spec"]["containers"][0]["image"] = "work:2"
        replace_all(lambda: cluster.edit(made, "spec", leaderWorkerTemplate=templates))
        cluster.edit(made, "spec", replicas=2)
        cluster.until(f"{name}-1", "QuotaReserved", "False", "insufficient")
        cluster.edit(made, "spec", replicas=0)
        eventually(lambda: not cluster.workloads(name), f"the Workloads of {name} to go", 60)
        assert not [each for each in set(cluster.ever_bound) if each.startswith(f"{name}-1")]


def is_refused(cluster, made):
    try:
        cluster.api.call("POST", f"{collection(made)}?dryRun=All", made)
    except ApiError as error:
        return "must be created suspended" in str(error)
    return False


def pass_a_job_through(cluster, name):
    """By the time that it has finished, every older object has been looked at."""
    cluster.create(job(name, "spare"))
    cluster.set_phase(cluster.run(name, 1), "Succeeded")
    cluster.until(name, "Finished")


@pytest.mark.parametrize("mode", ["bare", "policies", "topology"])
def test_each_kind_waits_runs_is_preempted_resumes_and_ends(cluster, mode):
    account = "/api/v1/namespaces/kube-system/serviceaccounts/berth/token"
    token = cluster.api.call("POST", account, {"spec": {}})["status"]["token"]
    kubeconfig, has_policies = cluster.plane.kubeconfig({"token": token}), mode == "policies"
    aware = {"topologyName": "hosts"} if mode == "topology" else {}  # For the flavors.
    lives = {kind: life(cluster, f"{mode[0]}{kind}", kind, has_policies, aware) for kind in KINDS}
    if not has_policies:
        for kind in "depends", "initialized", "train", "lws":
            lives[f"moved {kind}"] = move(cluster, f"{mode[0]}m{kind}", kind, aware)
    if mode == "bare":
        for kind in "depends", "lws", "leader":
            lives[f"restarted {kind}"] = restart(cluster, f"r{kind}", kind)
    failures = {}
    with ExitStack() as stack, ThreadPoolExecutor(len(lives)) as pool:
        if has_policies:
            for each in cluster.api.create_all(printed("--policies")):
                stack.callback(cluster.api.delete, each)
            eventually(lambda: is_refused(cluster, job("j", "q", suspend=False)), "the policies")
        for start in range(4):
            before = cluster.decisions()
            with cluster.berth(kubeconfig=kubeconfig):  # Leaving this is a kill -9.
                pass_a_job_through(cluster, f"{mode}-{start}")
                if not failures:
                    eventually(lambda b=before: cluster.decisions() == b, "nothing to differ", 5)
                steps = {kind: pool.submit(next, each, None) for kind, each in lives.items()}
                failures |= {k: error for k, step in steps.items() if (error := step.exception())}
    if failures:
        raise ExceptionGroup(", ".join(failures), list(failures.values()))
    # No write was refused, by RBAC or by an operator's webhook.
    assert not [line for line in log_of(cluster.plane).splitlines() if not line.startswith("I")]
