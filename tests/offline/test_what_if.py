"""`simulate --drain`, `--add-nodes`, `--scale` and `--fail-on-pending`."""

import json

import pytest
import yaml

from testbed import devices, queues, storage
from testbed.objects import (
    HOSTNAME,
    apart,
    app,
    manifest,
    node,
    owned_by,
    pod,
    taint,
    term,
)
from tests.helpers import run_cli

WEB = {"app": "web"}
HEADER = {"kind": "Snapshot", "apiVersion": "snapshot.berth/v1", "time": "2026-01-05T09:00:00Z"}
HEADER["showsPins"] = True


def simulate(objects, *flags):
    return run_cli("simulate", "-", *flags, stdin=json.dumps(objects))


def what_if(objects, *flags):
    result = simulate(objects, *flags, "-o", "json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def nodes_of(data):
    return {each["name"]: each["node"] for each in data["pods"]}


def fates(data):
    return {each["name"]: (each["fate"], each["node"]) for each in data["whatIf"]["drain"]["pods"]}


def replica(name, on, cpu=1, kind="ReplicaSet", owner="web-abc", labels=WEB, **spec):
    metadata = owned_by(manifest("apps/v1", kind, owner))
    return pod(name, cpu, labels=labels, metadata=metadata, nodeName=on, **spec)


def budget(name="web", selector=None, allowed=None, **spec):
    spec["selector"] = {"matchLabels": WEB} if selector is None else selector
    status = {} if allowed is None else {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", name, "default", spec=spec, status=status)


def test_a_drain_treats_each_kind_of_pod_as_kubectl_does():
    informers = {"annotations": {"kubernetes.io/config.mirror": "x"}}
    data = what_if(
        [
            node("n1", cpu=16),
            node("n2", cpu=3),
            replica("small", "n1", 2),
            replica("big", "n1", 4),
            replica("agent", "n1", kind="DaemonSet"),
            replica("proxy", "n1", kind="Node"),
            pod("etcd", metadata=informers, nodeName="n1"),
            replica("stubborn", "n1", 5, tolerations=[{"operator": "Exists"}]),
            pod("bare", 1, nodeName="n1"),
            pod("adopted", 1, labels={"app": "api"}, nodeName="n1"),
            app("Deployment", "api", pod("", 1)),
        ],
        "--drain=n1",
    )

    assert fates(data) == {
        "small": ("moved", "n2"),
        "big": ("pending", None),
        "agent": ("stays", "n1"),
        "proxy": ("stays", "n1"),
        "etcd": ("stays", "n1"),
        "stubborn": ("returns", "n1"),
        "bare": ("lost", None),
        "adopted": ("moved", "n2"),
    }
    assert data["whatIf"]["before"]["pods"] == []
    assert nodes_of(data) == {"small": "n2", "big": None, "stubborn": "n1", "adopted": "n2"}


SELECTORS = {
    "a": "a",
    "node/b": "b",
    "pool=x": "ab",
    "pool==x, size>4": "b",
    "pool!=x": "cd",
    "pool in (x, y),size<8": "a",
    "pool notin (x)": "cd",
    "size": "ab",
    "!pool": "d",
}


@pytest.mark.parametrize(("selector", "chosen"), SELECTORS.items())
def test_selectors_are_kubectls(selector, chosen):
    cluster = [
        node("a", labels={"pool": "x", "size": "4"}),
        node("b", labels={"pool": "x", "size": "8"}),
        node("c", labels={"pool": "y"}),
        node("d"),
    ]

    assert what_if(cluster, "--drain", selector)["whatIf"]["drain"]["nodes"] == list(chosen)


# Two of the three pods are on the drained node. The cpu that is free elsewhere comes second.
BUDGETS = {
    "room for both at once": ([budget(minAvailable=1)], 2, None),
    "one at a time": ([budget(maxUnavailable=1)], 2, False),
    "a percentage is rounded up": ([budget(minAvailable="50%")], 2, False),
    "none may go": ([budget(maxUnavailable=0)], 2, True),
    "all must stay": ([budget(minAvailable=3)], 2, True),
    "the replacements never start": ([budget(maxUnavailable=1)], 0, True),
    "it bears the loss": ([budget(maxUnavailable=2)], 0, None),
    "its status shows a pod that is not ready": ([budget(maxUnavailable=1, allowed=0)], 2, True),
    "an empty selector covers the namespace": ([budget(selector={}, minAvailable=3)], 2, True),
    "other pods": ([budget(selector={"matchLabels": {"a": "b"}}, maxUnavailable=0)], 2, None),
    "two budgets": ([budget(minAvailable=0), budget("twin", minAvailable=0)], 2, True),
}


@pytest.mark.parametrize(("budgets", "room", "blocks"), BUDGETS.values(), ids=BUDGETS)
def test_a_budget_blocks_a_drain_slows_it_or_does_neither(budgets, room, blocks):
    pods = [replica("w0", "n1"), replica("w1", "n1"), replica("w2", "n2")]

    drain = what_if([node("n1"), node("n2", 1 + room), *pods, *budgets], "--drain=n1")["whatIf"][
        "drain"
    ]

    assert {each["blocks"] for each in drain["budgets"]} == {blocks} - {None}
    assert drain["blocked"] == bool(blocks)


NOT_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
# The status of the one pod of three that is on the drained node. The budget allows no eviction.
UNREADY = {
    "the others are enough": (NOT_READY, {"minAvailable": 2}, False),
    "the others are too few": (NOT_READY, {"minAvailable": 3}, True),
    "the policy always allows it": (NOT_READY, {"minAvailable": 3} | ALWAYS, False),
    "it has not started": ({"phase": "Pending"}, {"minAvailable": 3}, False),
    "it is another that is not ready": ({"phase": "Running"}, {"minAvailable": 2} | ALWAYS, True),
}


@pytest.mark.parametrize(("status", "spec", "blocks"), UNREADY.values(), ids=UNREADY)
def test_a_pod_that_is_not_ready_may_be_evicted_past_its_budget(status, spec, blocks):
    pods = [replica("w0", "n1", status=status), replica("w1", "n2"), replica("w2", "n2")]

    data = what_if([node("n1"), node("n2"), *pods, budget(allowed=0, **spec)], "--drain=n1")

    assert data["whatIf"]["drain"]["blocked"] == blocks


def test_scaling_up_and_adding_a_node_unblock_a_drain():
    web = app("Deployment", "web", pod("", 1, labels=WEB), replicas=1)
    cluster = [HEADER, node("n1"), web, replica("w0", "n1"), budget(minAvailable=1, allowed=0)]
    flags = "--drain=n1", "--add-nodes=1:n1", "--fail-on-pending"

    blocked, free = simulate(cluster, *flags), simulate(cluster, *flags, "--scale=deploy/web=2")

    assert (blocked.exit_code, free.exit_code) == (1, 0)
    assert "minAvailable: 1 allows no eviction" in blocked.stdout
    assert "the drain is blocked" in blocked.stderr


def test_a_cluster_of_manifests_has_pods_to_evict():
    web = app("Deployment", "web", pod("", 1, labels=WEB), replicas=1)

    data = what_if([node("n1"), web, budget(minAvailable=1)], "--drain=n1", "--add-nodes=1:n1")

    assert fates(data) == {"web-0": ("moved", "n1-new-1")}
    assert data["whatIf"]["drain"]["blocked"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
@pytest.mark.parametrize("drained", ["n1", "n2"])
def test_an_evicted_replica_does_not_take_the_room_of_one_that_stays(kind, drained):
    size = {"parallelism" if kind == "Job" else "replicas": 2}

    data = what_if(
        [node("n1"), node("n2"), app(kind, "web", pod("", 4), **size)], f"--drain={drained}"
    )

    assert list(fates(data).values()) == [("pending", None)]
    assert nodes_of(data).keys() == {"web-0", "web-1"}


def test_a_job_that_is_admitted_in_the_run_is_stopped_unless_it_is_scaled():
    cluster = [
        node("n1"),
        node("n2"),
        queues.flavor(),
        *queues.queue("q", 8),
        queues.job("j", "q", 4, count=2),
    ]

    assert list(fates(what_if(cluster, "--drain=n1")).values()) == [("stopped", None)]
    assert fates(what_if(cluster, "--drain=n1", "--scale=job/j=1")) == {}


def test_a_drain_that_loses_a_pod_fails_ci():
    cluster = [node("n1"), node("n2"), pod("bare", 1, nodeName="n1")]

    result = simulate(cluster, "--drain=n1", "--fail-on-pending")

    assert result.exit_code == 1 and "the drain loses 1 pod" in result.stderr


def test_several_nodes_are_drained_by_name():
    data = what_if([node("n1"), node("n2"), node("n3")], "--drain=nodes/n3,n1")["whatIf"]

    assert (data["changes"], data["drain"]["nodes"]) == (["drain n1, n3"], ["n1", "n3"])


def test_a_local_volume_holds_its_pod_and_an_ephemeral_one_does_not():
    data = what_if(
        [
            node("n1"),
            node("n2"),
            storage.storage_class("local"),
            *(storage.volume(name, "local", on="n1") for name in ("kept", "scratch")),
            storage.claim("data", "local", volumeName="kept"),
            storage.claim("cache-tmp", "local", volumeName="scratch"),
            replica("db", "n1", volumes=storage.using("data")),
            replica("cache", "n1", volumes=[storage.ephemeral("tmp", "local")]),
        ],
        "--drain=n1",
    )

    assert fates(data) == {"db": ("pending", None), "cache": ("moved", "n2")}
    assert "only drained nodes reach its volume kept" in json.dumps(data["whatIf"]["drain"])


def test_an_evicted_pod_gives_up_its_device_and_gets_one_on_a_new_node():
    trainer = replica("train", "n1", resourceClaims=[{"name": "c", "resourceClaimName": "gpu"}])
    cluster = [
        node("n1"),
        devices.device_class(),
        devices.resource_slice("n1", 1),
        devices.allocated(devices.claim("gpu"), "n1", "d0"),
        trainer,
    ]

    assert fates(what_if(cluster, "--drain=n1")) == {"train": ("pending", None)}
    assert fates(what_if(cluster, "--drain=n1", "--add-nodes=1:n1")) == {
        "train": ("moved", "n1-new-1")
    }


def started_job(on, *conditions):
    """A Job of two pods that admission has started, as a cluster would hold it."""
    job = queues.job("train", "team", count=2, suspend=False)
    labels = {"app": "train"} | queues.marks(podset="main")
    job["metadata"]["uid"], job["spec"]["template"]["metadata"]["labels"] = "train", labels
    workload = queues.workload("job-train", "team", [queues.pod_set(1, 2)])
    workload["metadata"] |= owned_by(job)
    workload["status"] = queues.admitted_status("team", 2)
    workload["status"]["conditions"] += map(queues.condition, conditions)
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = 2
    pods = [pod(f"t{n}", 1, labels=labels, metadata=owned_by(job), nodeName=on) for n in (0, 1)]
    return [queues.flavor(), *queues.queue("team", 3), job, workload, *pods]


def test_a_job_that_another_admitted_is_told_only_of_changes_to_nodes():
    cluster = json.dumps([node("n1", cpu=1), *started_job("")])

    result = run_cli("explain", "job/train", "-f", "-", stdin=cluster)

    assert result.stdout.endswith("this change:\n  - add one more node like n1\n")


def test_a_queued_job_keeps_its_quota_through_a_drain():
    cluster = [node("n1"), node("n2"), *started_job("n1"), queues.job("next", "team", cpu=2)]

    data = what_if(cluster, "--drain=n1")

    assert fates(data) == {"t0": ("moved", "n2"), "t1": ("moved", "n2")}
    assert [each["state"] for each in data["workloads"]] == ["admitted", "pending"]


def test_a_queued_job_that_no_longer_fits_is_stopped_whole():
    job = started_job("n1", "berth/NodesChecked")

    data = what_if([node("n1"), node("n2", cpu=1), *job], "--drain=n1")

    assert fates(data) == {"t0": ("stopped", None), "t1": ("stopped", None)}
    assert [each["state"] for each in data["workloads"]] == ["pending"]


@pytest.mark.parametrize(("size", "state"), [(3, "admitted"), (4, "pending")])
def test_a_queued_job_that_is_scaled_queues_afresh(size, state):
    data = what_if([node("n1"), *started_job("n1")], f"--scale=job/train={size}")

    assert [each["state"] for each in data["workloads"]] == [state]
    assert len(data["pods"]) == (size if state == "admitted" else 0)


def test_a_new_node_has_its_own_hostname_and_its_pools_taints_but_no_cordon():
    taints = [taint("gpu:NoSchedule"), taint("node.kubernetes.io/unschedulable:NoSchedule")]
    alone = {"labels": WEB, "affinity": apart(term(HOSTNAME, app="web"))}
    web = pod("", tolerations=[{"key": "gpu", "operator": "Exists"}], **alone)
    cluster = [
        node("n1", labels={"pool": "a"}, taints=taints, unschedulable=True),
        app("Deployment", "web", web, replicas=3),
        pod("intolerant"),
    ]

    data = what_if(cluster, "--add-nodes=1:n1", "--add-nodes=1:pool=a")

    assert data["whatIf"]["addedNodes"] == ["n1-new-1", "n1-new-2"]
    assert sorted(map(str, nodes_of(data).values())) == ["None", "None", "n1-new-1", "n1-new-2"]
    assert nodes_of(data)["intolerant"] is None


def test_daemons_take_their_room_on_a_new_node_first():
    old = {"creationTimestamp": "2020-01-01T00:00:00Z"}
    cluster = [
        HEADER,
        node("n1"),
        app("DaemonSet", "logs", pod("", 1)),
        replica("logs-x", "n1", kind="DaemonSet", owner="logs", labels={"app": "logs"}),
        replica("unlisted-x", "n1", kind="DaemonSet", owner="unlisted"),
        replica("proxy-n1", "n1", kind="Node"),
        pod("filler", 1, nodeName="n1"),
        pod("two", 2, metadata=old),
        pod("one", 1, metadata=old),
    ]

    assert nodes_of(what_if(cluster, "--add-nodes=1:n1")) == {
        "two": None,
        "one": "n1-new-1",
        "logs-n1-new-1": "n1-new-1",
        "unlisted-n1-new-1": "n1-new-1",
    }


def test_a_new_node_has_the_same_volume_limit_and_local_space():
    local = {"topology.example.com/node": "n1"}
    template = pod("", volumes=[storage.ephemeral("tmp", "lvm")])
    cluster = [
        node("n1", labels=local, unschedulable=True),
        storage.storage_class("lvm"),
        storage.csi_driver(),
        storage.csi_node("n1", {storage.DRIVER: 2}),
        storage.capacity("n1", "lvm", local, capacity="10Gi"),
        app("Deployment", "web", template, replicas=3),
    ]

    assert list(nodes_of(what_if(cluster, "--add-nodes=1:n1")).values()) == ["n1-new-1"] * 2 + [
        None
    ]


def test_scaling_down_frees_room_as_the_controllers_would():
    db = [replica(f"db-{n}", "n1", kind="StatefulSet", owner="db", labels={}) for n in (0, 1)]
    cluster = [
        HEADER,
        node("n1"),
        node("n2", cpu=1),
        app("Deployment", "web", pod("", 1, labels=WEB), replicas=4),
        app("StatefulSet", "db", pod("", 1), replicas=2),
        *(replica(f"w{n}", on) for n, on in enumerate(("n2", "n1", "n1", ""))),
        *db,
        pod("waiting", 2),
    ]

    data = what_if(cluster, "--scale=deployment/web=2", "--scale=sts/default/db=1")

    assert set(data["whatIf"]["deletedPods"]) == {"default/w3", "default/w2", "default/db-1"}
    assert nodes_of(data) == {"waiting": "n1"}
    assert nodes_of(data["whatIf"]["before"]) == {"w3": None, "waiting": None}


def test_the_table_and_yaml_show_before_and_after():
    cluster = [node("n1"), app("Deployment", "web", pod("", 1, namespace="shop"))]

    table = simulate(cluster, "--scale=deploy/web=5").stdout
    as_yaml = yaml.safe_load(simulate(cluster, "--scale=deploy/web=5", "-o", "yaml").stdout)

    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert lines[:2] == ["Verdict: fails", "fails: Deployment shop/web"]
    assert "What if: scale Deployment shop/web from 1 to 5." in lines
    assert {"Pending pods 0 1", "Running pods 1 4", "cpu requested 25% 100%"} <= set(lines)
    assert (len(as_yaml["whatIf"]["before"]["pods"]), len(as_yaml["pods"])) == (1, 5)


@pytest.mark.parametrize(
    ("objects", "code"),
    [
        ([node("n1"), pod("fits", 4)], 0),
        ([node("n1"), pod("big", 5)], 1),
        ([queues.flavor(), *queues.queue("team", 1), queues.workload("big", "team", 2)], 1),
        ([manifest("core.gardener.cloud/v1beta1", "Shoot", "api", "garden-dev")], 1),
    ],
)
def test_fail_on_pending(objects, code):
    result = simulate(objects, "--fail-on-pending", "-o", "json")

    assert result.exit_code == code
    assert "summary" in json.loads(result.stdout)


MISTAKES = {
    "--drain=worker-11": 'did you mean "worker-1"?',
    "--drain=kubernetes.io/hostname=x": "the values of kubernetes.io/hostname are worker-1",
    "--drain=": "neither a node's name nor a label selector",
    "--drain=a in (b": "neither a node's name nor a label selector",
    "--drain=a>b": "needs an integer",
    "--add-nodes=worker-1": "is not N:LIKE",
    "--add-nodes=999999:worker-1": "at most 20,000",
    "--add-nodes=2:pool=none": "no node has this name or these labels",
    "--scale=web=2": "is not KIND/NAME=N",
    "--scale=deploy/web=-1": "is not KIND/NAME=N",
    "--scale=daemonset/web=2": "cannot be scaled",
    "--scale=deploy/wbe=2": "there is no Deployment of this name",
    "--scale=deploy/web=2": "write --scale deployment/a/web=2",
    "--scale=rs/web-abc=2": "scale deployment/web instead",
    "--scale=deploy/a/web=99999999": "over 1,000,000 pods",
}


@pytest.mark.parametrize(("flag", "complaint"), MISTAKES.items())
def test_a_bad_flag_is_refused(flag, complaint):
    a, b = (app("Deployment", "web", pod("", namespace=each)) for each in "ab")
    replicas = app("ReplicaSet", "web-abc", pod("", namespace="a"))
    replicas["metadata"] |= owned_by(a)

    result = simulate([node("worker-1"), a, b, replicas], flag)

    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
