"""From Kueue to berth and back, by the commands of docs/guides/migrating.md."""

import json
from contextlib import ExitStack

from testbed.api import eventually
from testbed.objects import app, manifest, node, owned_by, pod
from testbed.queues import (
    CRDS,
    GATE,
    GROUP,
    QUEUE,
    admission_check,
    cluster_queue,
    condition,
    group,
    install_crds,
    job,
    kueue_config,
    marks,
    preempts,
    priority_class,
    queue,
    queued_pod,
)
from tests.admission import kueue_made
from tests.helpers import run_cli
from tests.live import migrating
from tests.live.migrating import HOME, LEASE, LEASE_PATH, findings, follow
from tests.live.proxy import proxy
from tests.live.queueing import JOBS, WORKLOADS, history, holds
from tests.live.watching import PODS, log_of

NODE = node("n", 64, labels={"pool": "spot"})
URGENT = marks(priority_class="urgent")
QUICK = {"leaseDuration": "2s", "renewDeadline": "1500ms", "retryPeriod": "200ms"}
JOBSET = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "set", metadata={"uid": "set"})


def set_up(cluster, quota):
    setup = queue("q", [group(spot=quota)], preemption=preempts("LowerPriority"))
    cluster.create(NODE, kueue_made.SPOT, *setup, priority_class("urgent", 100))
    return setup[0]


def start_jobset(cluster):
    child = job("set-0", "q")
    whole = migrating.admit(cluster, kueue_made.workload_of(JOBSET, child["spec"]["template"]))
    child["metadata"] |= owned_by(JOBSET)
    cluster.create(child)
    cluster.api.patch(child, kueue_made.job_start_patch(whole))


def start_one_of_each(cluster):
    """Seven pods in all."""
    migrating.start_job(
        cluster, job("train", "q", count=2), is_ready=False
    )  # Kueue has yet to see.
    lone = migrating.as_gated(cluster, queued_pod("lone", "q"))
    migrating.start_pods(cluster, [lone], kueue_made.workload_of(lone))
    gang = [migrating.as_gated(cluster, queued_pod(f"gang-{i}", "q", of=("gang", 2))) for i in "01"]
    migrating.start_pods(cluster, gang, kueue_made.group_workload("gang", gang))
    served = pod("web", 1, labels={QUEUE: "q"}, terminationGracePeriodSeconds=0)
    served = kueue_made.gated(served, "0ddba11", "deployment")
    web = app("Deployment", "web", served)
    web["metadata"]["labels"] = {QUEUE: "q"}
    web["spec"]["template"]["metadata"]["annotations"] = served["metadata"]["annotations"]
    cluster.create(web)
    replicas = eventually(lambda: cluster.pods("web-"), "the Deployment's pod")
    migrating.start_pods(cluster, replicas, kueue_made.workload_of(replicas[0]))
    start_jobset(cluster)
    eventually(lambda: len(cluster.pods()) == 7, "the Jobs' pods")
    for name in (each["metadata"]["name"] for each in cluster.pods()):
        binding = {"metadata": {"name": name}, "target": {"name": "n"}}
        cluster.api.call("POST", f"{PODS}/{name}/binding", binding)
    cluster.set_phase(cluster.pods(), "Running")
    cluster.wait(job("train", "q"), lambda found: found["status"].get("ready") == 2, "ready pods")


def test_preflight_names_each_job_that_would_suffer_and_stores_nothing(cluster, tmp_path):
    set_up(cluster, 9)
    cluster.create(
        admission_check("remote", f"{GROUP}/multikueue"),
        cluster_queue(
            "fair", 1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}
        ),
        job("fine", "q"),
        job("elsewhere", "q", pod_spec={"schedulerName": "volcano"}),
        job("stray", "q", suspend=False),
        job("classless", "q", labels=marks(priority_class="none")),
    )
    migrating.start_job(cluster, job("elastic", "q", notes=marks(elastic_job="true")))
    migrating.start_job(cluster, job("unready", "q"), is_ready=False)
    migrating.start_job(cluster, job("unlabelled", ""))
    start_jobset(cluster)
    config = tmp_path / "kueue.json"
    config.write_text(json.dumps(kueue_config(namespace="kube-absent", multiKueue={"a": 1})))

    with proxy(cluster.plane, lambda *_: None) as server:
        said = findings(cluster.plane, "--controllers=admission", kubeconfig=server.kubeconfig)
    writes = {path for _, method, path in server.requests if method != "GET"}
    assert writes == {"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"}
    assert "forbidden" in said["the check of webhooks"]

    said = findings(cluster.plane, f"--config={config}")
    expected = {
        f"{config}: multiKueue": "configuration: is not implemented",
        "Namespace kube-absent": "kubectl create namespace kube-absent",
        "AdmissionCheck remote": "does not implement MultiKueue",
        "ClusterQueue fair": "spec.admissionScope",
        "Job default/elsewhere": "scheduler: names the scheduler volcano",
        "Job default/stray": "adoption: would be stopped: Missing Workload",
        "Job default/classless": 'WorkloadPriorityClass "none" not found',
        "Job default/unready": "would be evicted: PodsReadyTimeout",
        "Job default/unlabelled": "its Workload would be ended",
        "JobSet default/set": "cannot start, stop or finish a JobSet",
    }
    # Kueue's own CRDs, without their webhook, are a finding too.
    assert {name for name in said if not name.startswith("CRD ")} == expected.keys()
    assert all(words in said[name] for name, words in expected.items()), said


def test_preflight_checks_the_controllers_and_the_user_that_it_is_given(cluster):
    plane, user = cluster.plane, "system:serviceaccount:default:nobody"
    assert not findings(plane, "--controllers=pods", "--runs-as=system:kube-scheduler")
    flags = "--controllers=admission,shoots", f"--runs-as={user}", "--", "--leader-elect=false"
    said = findings(plane, *flags)
    assert f"is not allowed to {user}" in said[f"patch workloads.{GROUP}/status"]
    assert "--crds --controllers=shoots" in said["core.gardener.cloud/v1beta1 Shoot"]
    assert "--policies" in said["ValidatingAdmissionPolicyBinding berth-queued-pods-are-gated"]
    assert not any("leases" in name for name in said)
    said = findings(plane, "--controllers=pods,shoots", "--runs-as=system:kube-scheduler")
    assert "--replace kubeadm" in said["update shoots.core.gardener.cloud/binding"]

    mistyped = run_cli("preflight", "--controllers=admision")
    assert (mistyped.exit_code, 'did you mean "admission"?' in mistyped.stderr) == (2, True)
    unreadable = run_cli("preflight", f"--kubeconfig={plane.folder / 'none'}")
    assert (unreadable.exit_code, unreadable.stdout, unreadable.stderr[:6]) == (1, "", "error:")


def test_a_shadow_judges_kueue_lists_what_does_not_fit_and_writes_nothing(cluster):
    plane = cluster.plane
    set_up(cluster, 200)
    with (
        proxy(plane, lambda *_: None) as server,
        cluster.berth("--shadow", kubeconfig=server.kubeconfig, elects=True) as child,
    ):
        eventually(lambda: "shadowing admission" in log_of(plane), "the lists")
        migrating.start_job(cluster, job("tune", "q"), is_ready=False)
        migrating.start_job(cluster, job("train", "q", cpu=100), is_ready=False)
        cluster.create(kueue_made.workload_of(cluster.api.create(job("small", "q"))))
        for words in "still waits", "does not fit":
            eventually(lambda words=words: words in log_of(plane), words)
        child.terminate()
        assert child.wait(30) == 0

    log = log_of(plane)
    assert "Job default/tune got quota in q (1 main on spot), as it would under berth" in log
    assert "Job default/train got quota in q (1 main on spot): berth would wait" in log
    assert "Job default/small still waits: berth would admit it to q (1 main on spot)" in log
    assert "3 admission decisions: 1 same, 0 different, 1 refused, 1 missed; 1 do not fit" in log
    assert log.count("Job default/train has quota and does not fit") == 2
    assert {method for _, method, _ in server.requests} == {"GET"}
    assert not any("leases" in path for *_, path in server.requests)


def test_a_standby_takes_over_admission_and_stops_no_job(cluster):
    set_up(cluster, 3)
    migrating.make_home(api := cluster.api)
    cluster.create(job("first", "q", count=2))
    with ExitStack() as stack:
        stack.callback(api.raw, "DELETE", LEASE_PATH)
        options = {"leaderElection": QUICK | {"leaderElect": True}}
        leader = stack.enter_context(cluster.berth(**options))
        running = cluster.wait_bound("first-", 2)
        stack.enter_context(cluster.berth(**options))
        eventually(lambda: log_of(cluster.plane).count("waiting for the Lease") == 2, "a standby")
        versions = stack.enter_context(history(api, JOBS))
        leader.kill()
        cluster.create(job("second", "q", count=2), job("third", "q"))
        cluster.wait_bound("third-", 1)
        cluster.wait_for("second", "QuotaReserved", "False", "insufficient")
        assert api.call("GET", LEASE_PATH)["spec"]["leaseTransitions"] == 1
        assert all(not j["spec"]["suspend"] for j in versions if j["metadata"]["name"] == "first")
        cluster.set_phase(running, "Succeeded")
        cluster.wait_bound("second-", 2)


def test_cut_over_rollback_and_removal(cluster, tmp_path):
    plane, api = cluster.plane, cluster.api
    the_queue = set_up(cluster, 7)
    start_one_of_each(cluster)
    cluster.create(kueue_made.workload_of(api.create(job("waiting", "q"))))
    before = cluster.all(WORKLOADS)
    try:
        with migrating.kueue_installed(api, leaderElection={"leaderElect": True}):
            assert f"ConfigMap {HOME}/kueue-manager-config" in findings(plane)
            cut_over(plane, tmp_path)
            with cluster.berth(leaderElection={"leaderElect": True}) as child:
                adopt(cluster, before, the_queue)
                assert findings(plane, f"--config={tmp_path}/kueue.yaml").keys() == {
                    "JobSet default/set"
                }
                child.terminate()
                assert child.wait(30) == 0
        roll_back(cluster, tmp_path)
        remove(cluster, tmp_path)
    finally:
        if all(each["spec"]["group"] != GROUP for each in api.list(CRDS)):
            install_crds(api)


def cut_over(plane, folder):
    follow(plane, folder, "> kueue.yaml")
    printed = follow(plane, folder, "berth preflight")
    for words in (
        f"leases: Lease {HOME}/{LEASE}\n  is held by kueue-0",
        f"kueue: Deployment {HOME}/kueue-controller-manager",
        "webhooks: MutatingWebhookConfiguration kueue-mutating-webhook-configuration",
        "webhooks: ValidatingWebhookConfiguration kueue-validating-webhook-configuration",
        f"visibility: APIService v1beta1.visibility.{GROUP}\nvisibility: APIService v1beta2",
        "may have objects stored as v1beta1",
        "converts through Kueue's webhook",
    ):
        assert words in printed
    assert "permissions:" not in printed and "adoption:" not in printed
    follow(plane, folder, "storedVersions")
    follow(plane, folder, "--replicas=0")
    plane.api.call("PATCH", LEASE_PATH, {"spec": {"holderIdentity": ""}})  # As Kueue leaves it.


def adopt(cluster, before, the_queue):
    pods = {each["metadata"]["uid"] for each in cluster.pods()}
    cluster.wait_for("train", "PodsReady")
    cluster.wait_for("waiting", "QuotaReserved", "False", "1 more needed")
    cluster.wait(the_queue, lambda q: q.get("status", {}).get("admittedWorkloads") == 5, "counts")
    cluster.wait(cluster.pods("web-")[0], lambda p: p["metadata"].get("finalizers"), "adoption")
    after = cluster.all(WORKLOADS)
    assert after.keys() == before.keys()
    for name, old in ((name, each["status"]) for name, each in before.items() if "status" in each):
        assert after[name]["status"]["admission"] == old["admission"]
        assert holds(after[name], "PodsReady") and not holds(after[name], "Evicted")
    assert {each["metadata"]["uid"] for each in cluster.pods()} == pods
    assert not any(cluster.get(job(name, "q"))["spec"]["suspend"] for name in ("train", "set-0"))

    cluster.set_phase(cluster.pods("gang-1"), "Failed")
    cluster.create(queued_pod("gang-2", "q", of=("gang", 2), schedulingGates=GATE))
    cluster.wait_bound("gang-2", 1)
    cluster.set_phase(cluster.pods("train-"), "Succeeded")
    cluster.wait_for("train", "Finished")
    cluster.wait_bound("waiting-", 1)
    cluster.create(queued_pod("too-big", "q", 50, schedulingGates=GATE))
    cluster.wait_for("too-big", "QuotaReserved", "False")


def roll_back(cluster, folder):
    """Kueue finds a Job's Workload by its controller, and compares these fields."""
    started, workload = cluster.get(job("waiting", "q")), cluster.workload("waiting")
    (pod_set,) = workload["spec"]["podSets"]
    assert workload["metadata"]["ownerReferences"] == [kueue_made.reference(started)]
    assert (
        pod_set["template"]["spec"]["containers"]
        == (started["spec"]["template"]["spec"]["containers"])
    )

    def evicted():
        """By the conditions and the admission that it leaves out."""
        status = {"conditions": [condition("QuotaReserved", False), condition("Admitted", False)]}
        return migrating.apply_as_kueue(cluster.plane, workload, status, "&dryRun=All")["status"]

    assert "admission" in evicted()
    follow(cluster.plane, folder, "managedFields")
    assert cluster.workload("waiting")["status"] == workload["status"]
    assert "admission" not in evicted()
    # Kueue may first write for another reason, and then repeats the admission as it is.
    kept = {key: workload["status"][key] for key in ("admission", "conditions")}
    assert holds(migrating.apply_as_kueue(cluster.plane, workload, kept), "Admitted")
    assert "admission" not in evicted()


def remove(cluster, folder):
    plane, lone = cluster.plane, cluster.pods("lone")[0]
    cluster.api.patch(lone, {"metadata": {"finalizers": ["example.com/theirs"]}})
    cluster.api.patch(NODE, {"metadata": {"annotations": {"node_hot_value": "0", "theirs": "1"}}})
    follow(plane, folder, "deleteFromPrimitiveList")
    follow(plane, folder, "node_hot_value-")
    pods = cluster.api.list(PODS)
    finalizers = {f for each in pods for f in each["metadata"].get("finalizers", ())}
    assert finalizers == {"example.com/theirs", "batch.kubernetes.io/job-tracking"}
    assert not any(each["spec"].get("schedulingGates") for each in pods)
    assert cluster.api.get(NODE)["metadata"]["annotations"] == {"theirs": "1"}
    assert "--crds --controllers=admission" in findings(plane)[f"{GROUP}/v1beta2 Workload"]
