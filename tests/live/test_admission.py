"""Admission on the real API server, with the real Job controller making the pods."""

import json
import threading
from collections import Counter

import yaml

from testbed.api import ApiError, eventually
from testbed.objects import HOSTNAME, app, manifest, node, pod, taint
from testbed.queues import (
    GATE,
    GROUP,
    QUEUE,
    admission_check,
    cluster_queue,
    cohort,
    collection_of,
    condition,
    flavor,
    group,
    job,
    local_queue,
    marks,
    preempts,
    priority_class,
    queue,
    queued_pod,
    topology,
    workload,
)
from tests.helpers import run_cli
from tests.live.probing import Port
from tests.live.proxy import proxy
from tests.live.queueing import JOBS, WORKLOADS, history, holds
from tests.live.watching import PODS

IN_USE = f"{GROUP}/resource-in-use"
URGENT = marks(priority_class="urgent")
SPOT = flavor(
    "spot", nodeLabels={"pool": "spot"}, tolerations=[{"key": "spot", "operator": "Exists"}]
)
NODES = [
    node("plain", 16),
    node("spot", 8, labels={"pool": "spot"}, taints=[taint("spot:NoSchedule")]),
]


def nodes_of(pods):
    return Counter(each["spec"].get("nodeName") for each in pods)


def table(cluster, kind):
    lines = cluster.plane.kubectl("get", kind).decode().splitlines()
    return [line.split() for line in lines]


def test_a_job_is_admitted_runs_is_preempted_restored_and_requeued(cluster):
    setup = queue("q", [group(spot=3)], preemption=preempts("LowerPriority"))
    low = job("low", "q", count=4, notes=marks(job_min_parallelism=2))
    high = job("high", "q", count=2, labels=URGENT)
    cluster.create(*NODES, SPOT, *setup, priority_class("urgent", 100), low)
    port = Port()
    with cluster.berth(*port.flags, "--authorization-always-allow-paths=/metrics"):
        assert nodes_of(cluster.wait_bound("low-", 3)) == {"spot": 3}
        stored, started = cluster.workload("low"), cluster.get(low)
        assert stored["status"]["admission"] == {
            "clusterQueue": "q",
            "podSetAssignments": [
                {
                    "name": "main",
                    "count": 3,
                    "flavors": {"cpu": "spot"},
                    "resourceUsage": {"cpu": "3"},
                }
            ],
        }
        assert stored["metadata"]["labels"] == marks(job_uid=started["metadata"]["uid"])
        assert stored["metadata"]["finalizers"] == [IN_USE]
        template = started["spec"]["template"]
        expected = marks(podset="main", local_queue_name="q", cluster_queue_name="q")
        assert template["metadata"]["labels"].items() >= expected.items()
        cluster.set_phase(cluster.pods("low-"), "Running")
        cluster.wait_for("low", "PodsReady", words="Started")

        cluster.create(high)
        running = cluster.wait_bound("high-", 2)
        waiting = cluster.wait_for("low", "QuotaReserved", "False", "insufficient")
        assert holds(waiting, "Preempted")["reason"] == "InClusterQueue"
        assert holds(waiting, "Requeued")["reason"] == "Preempted"
        stopped = cluster.get(low)
        assert (stopped["spec"]["suspend"], stopped["spec"]["parallelism"]) == (True, 4)
        assert not {"nodeSelector", "tolerations"} & stopped["spec"]["template"]["spec"].keys()
        assert not any(GROUP in key for key in stopped["spec"]["template"]["metadata"]["labels"])
        assert f"{GROUP}/stopping" not in stopped["metadata"]["annotations"]
        assert not cluster.pods("low-")

        status = cluster.wait(
            setup[0],
            lambda q: q["status"]["flavorsUsage"][0]["resources"][0]["total"] == "2",
            "the usage",
        )["status"]
        assert (status["pendingWorkloads"], status["admittedWorkloads"]) == (1, 1)
        assert table(cluster, "cq") == [["NAME", "COHORT", "PENDING", "WORKLOADS"], ["q", "1"]]
        assert table(cluster, "workloads")[1][1:4] == ["q", "q", "True"]
        kubeconfig = f"--kubeconfig={cluster.plane.admin_kubeconfig()}"
        told = json.loads(run_cli("explain", "job/low", kubeconfig, "-o", "json").stdout)
        assert (told["position"], told["flavors"][0]["shortfall"]) == (1, {"cpu": "3"})
        shown = json.loads(run_cli("queues", kubeconfig, "-o", "json").stdout)["clusterQueues"][0]
        assert (shown["quotas"][0]["used"], len(shown["waiting"])) == ("2", 1)

        cluster.set_phase(running, "Succeeded")
        cluster.wait_for("high", "Finished", words="Succeeded")
        assert nodes_of(cluster.wait_bound("low-", 3)) == {"spot": 3}
        eventually(
            lambda: "finalizers" not in cluster.workload("high")["metadata"], "the finalizer"
        )
        for reason in "CreatedWorkload", "Started", "Stopped":
            cluster.wait_event("low", reason)
        for reason in "QuotaReserved", "Admitted", "Preempted":
            cluster.wait_event(stored["metadata"]["name"], reason)
        usage = "kueue_cluster_queue_resource_usage", "q", "", "spot", "leader", "cpu"
        eventually(lambda: port.samples("/metrics").get(usage) == 3, "the gauge")
        samples = port.samples("/metrics")
        assert samples["kueue_admitted_workloads_total", "q", "", "leader"] == 2
        assert (
            samples["kueue_local_queue_admitted_workloads_total", "q", "default", "", "leader"] == 2
        )
        assert samples["kueue_finished_workloads_total", "q", "urgent", "leader"] == 1
        assert samples["kueue_preempted_workloads_total", "q", "InClusterQueue", "leader"] == 1


def test_nothing_is_bound_before_it_is_admitted_even_if_not_suspended_or_gated(cluster):
    setup = queue("q", [group(spot=0)])
    hasty, bare = job("hasty", "q", count=2, suspend=False, backoffLimit=0), queued_pod("bare", "q")
    web = app("Deployment", "web", pod("web", 1, terminationGracePeriodSeconds=0))
    web["metadata"]["labels"] = {QUEUE: "q"}
    cluster.create(*NODES, SPOT, *setup, hasty, bare, web, job("free", "", suspend=False))
    eventually(lambda: len(cluster.pods()) == 5, "the pods")
    with history(cluster.api, PODS) as versions, cluster.berth():
        cluster.wait_bound("free-", 1)
        for name in "hasty", "bare", cluster.pods("web-")[0]["metadata"]["name"]:
            cluster.wait_for(name, "QuotaReserved", "False", "ExceedsMaxQuota")
        eventually(lambda: not cluster.pods("hasty-"), "the early pods to go")
        assert {p["metadata"]["name"][:5] for p in versions if "nodeName" in p["spec"]} == {"free-"}

        cluster.edit(setup[0], "spec", resourceGroups=[group(spot=4)])
        for prefix, count in ("hasty-", 2), ("bare", 1), ("web-", 1):
            assert nodes_of(cluster.wait_bound(prefix, count)) == {"spot": count}
        assert not cluster.get(hasty)["status"].get("failed")
        cluster.set_phase(cluster.pods("bare"), "Succeeded")
        cluster.wait_for("bare", "Finished", words="Succeeded")
        cluster.wait(bare, lambda p: "finalizers" not in p["metadata"], "the pod's finalizer")


def test_a_deployment_that_gets_its_label_back_is_queued_again(cluster):
    web = app("Deployment", "web", pod("web", 1, terminationGracePeriodSeconds=0), replicas=0)
    web["metadata"]["labels"] = {QUEUE: "q"}
    canary = app("ReplicaSet", "web-canary", pod("canary", 1, terminationGracePeriodSeconds=0))
    cluster.create(NODES[0], flavor(), *queue("q", 0), web, canary)
    with cluster.berth():
        cluster.wait_bound("web-canary-", 1)
        for label in None, "q":
            cluster.api.patch(web, {"metadata": {"labels": {QUEUE: label}}})
        cluster.create(queued_pod("later", "q"))
        cluster.wait_for("later", "QuotaReserved", "False")
        cluster.api.patch(web, {"spec": {"replicas": 1}})
        (made,) = eventually(
            lambda: [p for p in cluster.pods("web-") if "canary" not in p["metadata"]["name"]],
            "the Deployment's pod",
        )
        name = made["metadata"]["name"]
        wait_to_be_told(cluster, name, f"waiting for Pod default/{name} to be admitted")


def wait_to_be_told(cluster, prefix, message):
    def is_told():
        said = holds(cluster.pods(prefix)[0], "PodScheduled", "False")
        return said and (said["reason"], said["message"]) == ("SchedulingGated", message)

    eventually(is_told, f"{prefix} to say: {message}")


def test_a_pod_says_so_while_it_waits_for_admission_to_list(cluster):
    lacking = "Workloads: the cluster lacks Kueue's v1beta2 CRDs"
    gated = queued_pod("gated", "q", schedulingGates=GATE)
    cluster.create(NODES[0], job("free", "", suspend=False), gated)
    eventually(lambda: cluster.pods("free-"), "the Job's pod")
    served = threading.Event()

    def fault(method, path):
        return 404 if GROUP in path and not served.is_set() else None

    with proxy(cluster.plane, fault) as server, cluster.berth(kubeconfig=server.kubeconfig):
        for name in "free-", "gated":
            wait_to_be_told(cluster, name, f"waiting for admission to list {lacking}")
        served.set()
        cluster.wait_bound("free-", 1)
        wait_to_be_told(cluster, "gated", "Scheduling is blocked due to non-empty scheduling gates")


def test_a_pod_that_waited_for_admission_to_start_is_bound_on_a_quiet_cluster(cluster):
    cluster.create(NODES[0], job("free", "", suspend=False), pod("plain", 1))
    eventually(lambda: cluster.pods("free-"), "the Job's pod")
    listable = threading.Event()

    def fault(method, path):
        if "/workloads" in path:
            listable.wait(30)

    with proxy(cluster.plane, fault) as server, cluster.berth(kubeconfig=server.kubeconfig):
        cluster.wait_event("plain", "Scheduled")
        assert "nodeName" not in cluster.pods("free-")[0]["spec"]
        listable.set()
        cluster.wait_bound("free-", 1)


def test_a_victim_is_told_why_it_waits_even_while_its_eviction_awaits_a_reply(cluster):
    policy = preempts("LowerPriority")
    cluster.create(flavor(), priority_class("urgent", 10), *queue("q", 2, preemption=policy))

    def fault(method, path):
        return "reply late" if method == "PATCH" and "/workloads/job-low" in path else None

    with (
        proxy(cluster.plane, fault) as server,
        cluster.berth(controllers="admission", kubeconfig=server.kubeconfig),
    ):
        cluster.create(job("low", "q", 2))
        cluster.wait_for("low", "Admitted")
        cluster.create(job("high", "q", 2, labels=URGENT))
        cluster.wait_for("high", "Admitted")
        cluster.wait_for("low", "QuotaReserved", "False", "insufficient unused quota")


def test_beside_kube_scheduler_it_suspends_warns_and_can_insist(cluster):
    space = manifest("v1", "Namespace", "kube-admission")
    cluster.create(*NODES, flavor(), *queue("q", 1), space)
    lease = "/apis/coordination.k8s.io/v1/namespaces/kube-admission/leases/c1f6bfd2.kueue.x-k8s.io"
    with (
        cluster.plane.scheduler("kube-scheduler", cluster.plane.config_file()),
        cluster.berth(controllers="admission", elects=True, namespace="kube-admission"),
    ):
        cluster.create(queued_pod("gated", "q", schedulingGates=GATE))
        cluster.wait_bound("gated", 1)
        assert cluster.api.call("GET", lease)["spec"]["holderIdentity"]
        cluster.create(hasty := job("hasty", "q", suspend=False))
        assert cluster.wait_event("hasty", "NotSuspended")["type"] == "Warning"
        assert cluster.get(hasty)["spec"]["suspend"]
        web = app("Deployment", "web", pod("web", 1), replicas=0)
        web["metadata"]["labels"] = {QUEUE: "q"}
        cluster.create(web)
        assert "pod template" in cluster.wait_event("web", "NotGated")["note"]
    cluster.api.raw("DELETE", lease)
    cluster.api.delete(space)
    cluster.api.call("PUT", "/api/v1/namespaces/kube-admission/finalize", space | {"spec": {}})

    def is_refused(obj):
        try:
            cluster.api.call("POST", collection_of(obj) + "?dryRun=All", obj)
        except ApiError as error:
            return "names a queue" in str(error)
        return False

    policies = list(yaml.safe_load_all(run_cli("manifests", "--policies").stdout))
    cluster.api.create_all(policies)
    try:
        eventually(lambda: is_refused(job("j", "q", suspend=False)), "the policy on Jobs")
        eventually(lambda: is_refused(queued_pod("p", "q")), "the policy on pods")
        good = (
            job("j", "q"),
            job("j", "", suspend=False),
            queued_pod("p", "q", schedulingGates=GATE),
        )
        assert not any(map(is_refused, good))
    finally:
        for each in policies:
            cluster.api.delete(each)
    eventually(lambda: not is_refused(queued_pod("p", "q")), "the policies to go")


def test_a_pod_group_starts_whole_and_is_evicted_whole(cluster):
    setup = queue("q", [group(spot=4)], preemption=preempts("LowerPriority"))

    def member(name, cpu):
        return queued_pod(name, "q", cpu, of=("gang", 3), schedulingGates=GATE)

    cluster.create(
        *NODES, SPOT, *setup, priority_class("urgent", 100), member("g-lead", 2), member("g-a", 1)
    )
    with cluster.berth():
        cluster.wait(member("g-a", 1), lambda p: "finalizers" in p["metadata"], "the finalizer")
        assert not cluster.workload("gang")
        cluster.create(member("g-b", 1))
        assert nodes_of(cluster.wait_bound("g-", 3)) == {"spot": 3}
        assert sorted(each["count"] for each in cluster.workload("gang")["spec"]["podSets"]) == [
            1,
            2,
        ]
        cluster.create(extra := member("g-extra", 1))
        eventually(lambda: not cluster.exists(extra), "the surplus pod to go")

        cluster.create(queued_pod("vip", "q", 4, labels=URGENT, schedulingGates=GATE))
        vip = cluster.wait_bound("vip", 1)
        assert not cluster.pods("g-")
        cluster.create(member("h-lead", 2), member("h-a", 1), member("h-b", 1))
        eventually(lambda: len(cluster.all(PODS)) == 4, "the evicted pods to be let go")
        cluster.set_phase(vip, "Succeeded")
        again = cluster.wait_bound("h-", 3)
        cluster.set_phase(again[:1], "Succeeded")
        eventually(lambda: cluster.workload("gang")["status"].get("reclaimablePods"), "reclaiming")
        cluster.set_phase(again, "Succeeded")
        cluster.wait_for("gang", "Finished", words="Pods succeeded: 3/3.")


def test_checks_stops_and_the_timeout_for_ready_pods(cluster):
    setup = queue("q", 2, admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]})
    slow = job("slow", "q")
    cluster.create(*NODES, flavor(), admission_check("budget"), *setup, *queue("other", 1), slow)

    def answer(state, **more):
        check = {"name": "budget", "state": state, "message": "", **more}
        check["lastTransitionTime"] = condition("")["lastTransitionTime"]
        cluster.edit(cluster.workload("slow"), "status", admissionChecks=[check])

    with cluster.berth():
        cluster.wait_for("slow", "Admitted", "False", "UnsatisfiedAdmissionChecks")
        assert cluster.get(slow)["spec"]["suspend"]
        answer("Ready", podSetUpdates=[{"name": "main", "annotations": {"ticket": "7"}}])
        assert cluster.wait_bound("slow-", 1)[0]["metadata"]["annotations"]["ticket"] == "7"

        cluster.edit(setup[0], "spec", stopPolicy="HoldAndDrain")
        cluster.wait_for("slow", "Requeued", "False", "ClusterQueueStopped")
        cluster.edit(setup[0], "spec", stopPolicy="None")
        cluster.wait_for("slow", "Admitted", "False", "UnsatisfiedAdmissionChecks")
        answer("Rejected")
        assert not cluster.wait_for("slow", "Evicted", words="DueToAdmissionCheck")["spec"][
            "active"
        ]

    patience = {
        "timeout": "1s",
        "requeuingStrategy": {"backoffBaseSeconds": 1, "backoffLimitCount": 1},
    }
    cluster.create(job("unready", "other"))
    with cluster.berth(waitForPodsReady=patience):
        found = cluster.wait_for("unready", "Evicted", words="DueToRequeuingLimitExceeded")
        evictions = found["status"]["schedulingStats"]["evictions"]
        assert {each["reason"]: each["count"] for each in evictions} == {
            "PodsReadyTimeout": 1,
            "Deactivated": 1,
        }


def test_pods_go_to_the_domains_of_their_topology(cluster):
    racks = {"a1": ("a", 2), "a2": ("a", 1), "b1": ("b", 2), "b2": ("b", 2), "c1": ("c", 8)}
    cluster.create(
        *(
            node(name, cpu, labels={"rack": rack, "tas": "yes"})
            for name, (rack, cpu) in racks.items()
        )
    )
    cluster.create(
        topology("racks", "rack", HOSTNAME), *queue("q", 100), pod("tenant", 6, nodeName="c1")
    )
    cluster.create(flavor(nodeLabels={"tas": "yes"}, topologyName="racks"))
    required = marks(podset_required_topology="rack")
    with cluster.berth():
        cluster.create(job("first", "q", count=4, pod_notes=required, completionMode="Indexed"))
        by_rank = [each["spec"]["nodeName"] for each in cluster.wait_bound("first-", 4)]
        assert by_rank == ["b1", "b1", "b2", "b2"]
        cluster.create(job("second", "q", count=4, pod_notes=required))
        cluster.wait_for("second", "QuotaReserved", "False", "allows to fit only 3 out of 4 pod(s)")
        cluster.delete(pod("tenant"))
        assert nodes_of(cluster.wait_bound("second-", 4)) == {"c1": 4}

        cluster.create(node("b3", 2, labels={"rack": "b", "tas": "yes"}))
        cluster.api.delete(node("b2"))
        for each in cluster.pods("first-"):
            if each["spec"]["nodeName"] == "b2":
                cluster.delete(each)
        mended = {"b1": 2, "b3": 2}
        eventually(lambda: nodes_of(cluster.pods("first-")) == mended, "a new host", 60)
        assert not holds(cluster.wait_for("first", "Admitted"), "Evicted")


def test_a_fault_disables_only_what_depends_on_it_and_what_is_in_use_stays(cluster):
    good, faulty = (
        queue("good", 1),
        {
            "lost": (cluster_queue("lost", [group(absent=1)]), "FlavorNotFound", "absent"),
            "ring": (cluster_queue("ring", 1, "x"), "Misconfigured", "cycle: x -> y -> x"),
            "minus": (cluster_queue("minus", "-1"), "Misconfigured", "must not be negative"),
            "multi": (
                cluster_queue(
                    "multi", 1, admissionChecksStrategy={"admissionChecks": [{"name": "far"}]}
                ),
                "AdmissionCheckInactive",
                "MultiKueue",
            ),
        },
    )
    cluster.create(
        flavor(),
        cohort("x", "y"),
        cohort("y", "x"),
        *good,
        far := admission_check("far", f"{GROUP}/multikueue"),
    )
    for name, (obj, _, _) in faulty.items():
        cluster.create(obj, local_queue(name), workload(name, name))
    odd = workload("odd", "good")
    odd["spec"]["podSets"][0]["template"]["spec"]["tolerations"] = [{"operator": "Maybe"}]
    cluster.create(odd, workload("astray", "nowhere"), fine := job("fine", "good"))
    cluster.create(job("classless", "good", labels=URGENT))
    cluster.create(queued_pod("namesake", "good", of=("astray", 1), schedulingGates=GATE))
    with cluster.berth(controllers="admission"):
        cluster.wait_for("fine", "Admitted")
        for name, (obj, reason, words) in faulty.items():
            found = holds(
                cluster.wait(obj, lambda q: holds(q, "Active", "False"), name), "Active", "False"
            )
            assert found["reason"] == reason and words in found["message"]
            cluster.wait_for(name, "QuotaReserved", "False", f"ClusterQueue {name} is inactive")
        cluster.wait(far, lambda check: holds(check, "Active", "False"), "the check")
        cluster.wait_for("astray", "QuotaReserved", "False", "LocalQueue nowhere doesn't exist")
        cluster.wait_for("odd", "QuotaReserved", "False", "tolerations[0].operator")
        assert "urgent" in cluster.wait_event("classless", "NotQueued")["note"]
        assert "already exists" in cluster.wait_event("namesake", "WriteRefused")["note"]
        cluster.create(flavor("absent"))
        cluster.wait_for("lost", "Admitted")

        for obj in good[0], flavor("absent"):
            cluster.wait(
                obj, lambda found: IN_USE in found["metadata"].get("finalizers", ()), "a finalizer"
            )
            cluster.delete(obj)
        cluster.wait(good[0], lambda q: holds(q, "Active", "False"), "Terminating")
        assert cluster.exists(flavor("absent"))
        cluster.delete(fine)
        cluster.delete(workload("lost", ""))
        cluster.delete(faulty["lost"][0])
        cluster.wait_for("fine", "Finished", words="OwnerNotFound")
        eventually(
            lambda: not cluster.exists(good[0]) and not cluster.exists(flavor("absent")),
            "the deletions",
        )


def test_being_killed_after_each_write_leaks_nothing_and_admits_nothing_twice(cluster):
    setup = queue("q", [group(spot=2)], preemption=preempts("LowerPriority"))
    cluster.create(SPOT, *setup, priority_class("urgent", 100), job("low", "q", 2))
    allowed = threading.Semaphore(0)
    spent = threading.Event()

    def fault(method, path):
        if method == "GET" or not path.startswith((WORKLOADS, JOBS)):
            return None
        if not allowed.acquire(blocking=False):
            return 503
        spent.set()
        return "lose the reply"

    def is_running(name):
        return not cluster.get(job(name, "q"))["spec"]["suspend"]

    def crash_until(goal):
        while not goal():
            spent.clear()
            allowed.release()
            with cluster.berth(controllers="admission", kubeconfig=server.kubeconfig):
                eventually(lambda: spent.is_set() or goal(), "a write")
            allowed.acquire(blocking=False)

    with proxy(cluster.plane, fault) as server, history(cluster.api, WORKLOADS) as versions:
        crash_until(lambda: is_running("low"))
        cluster.create(job("high", "q", 2, labels=URGENT))
        crash_until(lambda: is_running("high"))
    assert (
        not is_running("low")
        and "nodeSelector" not in cluster.get(job("low", "q"))["spec"]["template"]["spec"]
    )
    holders, admissions = set(), []
    for each in versions:
        name = each["metadata"]["ownerReferences"][0]["name"]
        if "admission" not in each.get("status", {}):
            holders.discard(name)
        elif name not in holders:
            holders.add(name)
            admissions.append(name)
        assert len(holders) <= 1
    assert (admissions, holders, len(cluster.all(WORKLOADS))) == (["low", "high"], {"high"}, 2)
