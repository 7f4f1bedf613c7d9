"""`berth snapshot` and `berth explain` against the real API server."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from testbed.api import eventually
from testbed.objects import (
    HOSTNAME,
    ZONE,
    apart,
    app,
    container,
    manifest,
    node,
    owned_by,
    pod,
    scheduler_config,
    spread,
    taint,
    term,
)
from tests.helpers import run_cli
from tests.live.proxy import proxy
from tests.live.watching import admin, as_json

SECRET = "hunter2"
RBAC = "rbac.authorization.k8s.io"
PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}


@pytest.fixture
def create(plane):
    """For the kinds that the `plane` fixture does not clear away."""
    with ExitStack() as stack:

        def create(obj):
            created = plane.api.create(obj)
            stack.callback(plane.api.delete, obj)
            # No controller runs that would take them off.
            stack.callback(plane.api.patch, obj, {"metadata": {"finalizers": None}})
            return created

        yield create


def reader_of(plane, create, *resources):
    """A user who may list these, and nothing else."""
    create(manifest("v1", "ServiceAccount", "reader", "default"))
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}]
    create(manifest(f"{RBAC}/v1", "ClusterRole", "reader", rules=rules))
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
    }
    create(manifest(f"{RBAC}/v1", "ClusterRoleBinding", "reader", **binding))
    path = "/api/v1/namespaces/default/serviceaccounts/reader/token"
    token = plane.api.call("POST", path, {"spec": {}})["status"]["token"]
    review = {
        "user": "system:serviceaccount:default:reader",
        "resourceAttributes": {"verb": "list", "resource": resources[0]},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(
        lambda: plane.api.call("POST", reviews, {"spec": review})["status"]["allowed"], "RBAC"
    )
    return f"--kubeconfig={plane.kubeconfig({'token': token})}"


def test_explain_agrees_on_the_cluster_its_snapshot_and_a_kubectl_dump(plane, tmp_path):
    image = {"names": ["example.com/app:1"], "sizeBytes": 900_000_000}
    web = {"app": "web"}
    replicas = plane.api.create(app("ReplicaSet", "web", pod("", labels=web), replicas=3))
    owned = {"labels": web, "metadata": owned_by(replicas)}
    ports = [container("1", ports=[{"containerPort": 80, "hostPort": 80}])]
    by_label = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}}
    resized = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}
    pending = [
        pod("sibling", "500m", **owned),
        pod("big", "3", initContainers=[container("500m", name="side", restartPolicy="Always")]),
        pod("port", containers=ports, tolerations=[{"key": "gpu", "operator": "Exists"}]),
        pod("spread", labels=web, topologySpreadConstraints=[spread(ZONE, app="web")]),
        pod("shy", affinity=apart(term(HOSTNAME, app="web") | by_label)),
        pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
    ]
    plane.api.create_all(
        [
            node("n1", zone="a", images=[image]),
            node("n2", zone="a"),
            node("n3", zone="b", taints=[taint("gpu=a100:NoSchedule")]),
            node("n4", zone="b", unschedulable=True),
            node("n5", zone="c"),
            pod("web-a", containers=ports, nodeName="n1", **owned),
            pod("web-b", "1", nodeName="n2", status=resized, **owned),
            pod("done", "4", nodeName="n5", status={"phase": "Succeeded"}),
            *pending,
        ]
    )
    dump, snapshot = tmp_path / "dump.json", tmp_path / "snapshot.json.gz"
    dump.write_bytes(plane.kubectl("get", "nodes,ns,pods,svc,rs", "-A", "-o", "json"))

    assert run_cli("snapshot", snapshot, admin(plane)).exit_code == 0

    # These nodes have no kubelet, so the dump alone does not tell the version.
    answers, version = {}, f"--kubernetes-version={plane.version}"
    for name in ("web-a", *(each["metadata"]["name"] for each in pending)):
        answers[name] = as_json("explain", name, "-f", dump, version)
        assert as_json("explain", name, "-f", snapshot) == answers[name]
        assert as_json("explain", name, admin(plane)) == answers[name]
    assert answers["big"]["best"] == ["n5"]
    assert as_json("simulate", snapshot)["pods"] == as_json("simulate", dump, version)["pods"]
    assert json.loads(gzip.decompress(snapshot.read_bytes()))["kind"] == "List"
    assert {each.name for each in tmp_path.iterdir()} == {dump.name, snapshot.name}


def test_planted_secrets_are_left_out(plane, create, tmp_path):
    noted = {"annotations": {"example.com/note": SECRET}}
    hook = {"exec": {"command": [SECRET]}}
    telling = container(
        env=[{"name": "PASSWORD", "value": SECRET}],
        command=[SECRET],
        args=[SECRET],
        workingDir=f"/{SECRET}",
    )
    header = {"port": 80, "httpHeaders": [{"name": "Authorization", "value": SECRET}]}
    probes = {"livenessProbe": hook, "readinessProbe": {"httpGet": header}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    driver = {"driver": "example.com", "volumeAttributes": {"password": SECRET}}
    template = pod(
        "told",
        metadata=noted,
        containers=[telling | probes | {"lifecycle": {"preStop": hook}}],
        initContainers=[telling | {"name": "init"}],
        volumes=[
            {"name": "a", "csi": driver},
            {"name": "b", "flexVolume": {"driver": "example.com/x", "options": {"key": SECRET}}},
            {"name": "c", "gitRepo": {"repository": f"https://me:{SECRET}@example.com/x"}},
            {"name": "d", "ephemeral": {"volumeClaimTemplate": {"metadata": noted, "spec": claim}}},
        ],
        status={"message": SECRET, "conditions": [{"type": "Ready", "message": SECRET}]},
    )
    kinds = "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"
    apps = [app(kind, "told", template) for kind in kinds]
    for each in apps:
        each["metadata"] |= noted
        each["spec"]["template"]["metadata"] |= noted
    host = node("n")
    host["metadata"] |= noted
    plane.api.create_all([host, template, *apps])
    options = {"mountOptions": [f"password={SECRET}"]}
    disk = {"capacity": {"storage": "1Gi"}, "csi": driver | {"volumeHandle": "disk-1"}} | options
    create(
        manifest("v1", "PersistentVolume", "told", spec=disk | {"accessModes": ["ReadWriteOnce"]})
    )
    settings = {"provisioner": "example.com", "parameters": {"key": SECRET}} | options
    create(manifest("storage.k8s.io/v1", "StorageClass", "told", **settings))
    opaque = [{"opaque": {"driver": "example.com", "parameters": {"key": SECRET}}}]
    create(manifest("resource.k8s.io/v1", "DeviceClass", "told", spec={"config": opaque}))
    devices = {"devices": {"config": opaque}}
    create(manifest("resource.k8s.io/v1", "ResourceClaim", "told", spec=devices))
    create(manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "told", spec={"spec": devices}))
    extender = {
        "urlPrefix": f"https://me:{SECRET}@example.com/{SECRET}?key={SECRET}",
        "tlsConfig": {"keyFile": f"/{SECRET}"},
    }
    config = scheduler_config(clientConnection={"kubeconfig": SECRET}, extenders=[extender])
    (config_file := tmp_path / "config.json").write_text(json.dumps(config))

    taken = run_cli("snapshot", admin(plane), "--config", config_file).stdout

    assert SECRET not in taken and "managedFields" not in taken
    header, *items = json.loads(taken)["items"]
    assert {each["kind"] for each in items if each["metadata"]["name"] == "told"} >= {"Pod", *kinds}
    assert header["configurations"][0]["extenders"] == [{"urlPrefix": "https://example.com"}]
    assert [each["name"] for each in as_json("simulate", "-", stdin=taken)["pods"]] == ["told"]


def test_manifests_are_simulated_on_top_under_the_embedded_configuration(plane, tmp_path):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "2"}}]
    plane.api.create_all([node("empty"), node("used"), pod("old", "1", nodeName="used")])
    plane.api.create(manifest("v1", "LimitRange", "defaults", "default", spec={"limits": limits}))
    plane.api.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=9))
    config = plane.config_file(profiles=[{"pluginConfig": [PACKING]}])
    snapshot, before = tmp_path / "cluster.json", datetime.now(UTC).replace(microsecond=0)

    said = run_cli("snapshot", snapshot, admin(plane), "--config", config).stderr

    new = json.dumps([pod("a"), pod("b", priorityClassName="high")])
    placed = as_json("simulate", snapshot, "-", stdin=new)["pods"]
    assert {each["name"]: each["node"] for each in placed} == {"b": "used", "a": "empty"}
    assert "profiles: default-scheduler" in said
    taken = json.loads(snapshot.read_text())["items"][0]["time"]
    assert before <= datetime.fromisoformat(taken) <= datetime.now(UTC)


def test_a_user_who_may_not_list_some_kinds_is_told(plane, create):
    plane.api.create_all([node("n"), pod("plain"), app("Deployment", "web", pod(""), replicas=2)])
    user = reader_of(plane, create, "nodes", "pods", "deployments")

    live = run_cli("explain", "plain", user)
    taken = run_cli("snapshot", user)
    later = run_cli("simulate", "-", "-o", "json", stdin=taken.stdout)

    assert "fits on 1 of 1 node" in live.stdout and "Profile: default-scheduler" in live.stdout
    assert {"Service", "ReplicaSet", "Namespace"} <= {*as_json("explain", "plain", user)["unread"]}
    for result in live, taken, later:
        assert result.exit_code == 0
        assert "Service objects, so default topology spreading" in result.stderr
        assert "cluster-autoscaler-status objects, so no node group" in result.stderr
        assert 'User "system:serviceaccount:default:reader" cannot list' in result.stderr
    assert [each["name"] for each in json.loads(later.stdout)["pods"]] == ["plain"]


def test_a_pod_that_needs_a_kind_that_cannot_be_read_says_so(plane, create):
    by_label = term(HOSTNAME, app="web") | {"namespaceSelector": {"matchLabels": {"team": "a"}}}
    disk = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    needs = {
        "namespaces of v1": pod("shy", affinity=apart(by_label)),
        "of resource.k8s.io/v1": pod(
            "gpu", resourceClaims=[{"name": "c", "resourceClaimName": "c"}]
        ),
        "persistentvolumeclaims of v1": pod("disk", volumes=[disk]),
    }
    plane.api.create_all([node("n"), *needs.values()])
    user = reader_of(plane, create, "nodes", "pods")

    simulated = as_json("simulate", "-", stdin=run_cli("snapshot", user).stdout)["pods"]

    messages = {each["name"]: each["message"] for each in simulated}
    for words, needy in needs.items():
        name = needy["metadata"]["name"]
        assert words in messages[name] and words in as_json("explain", name, user)["message"]


def test_a_failed_snapshot_leaves_the_earlier_file(plane, create, tmp_path):
    (path := tmp_path / "cluster.json").write_text("earlier")

    def fails_late(_, path):
        return 403 if "/pods?" in path and "limit=500" in path else None

    with proxy(plane, fails_late) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        users = {
            'cannot list resource "pods"': reader_of(plane, create, "nodes"),
            "cannot list pods": f"--kubeconfig={server.kubeconfig}",
            "cannot read the version of 127.0.0.1": "--kubeconfig="
            + plane.kubeconfig(server=f"https://127.0.0.1:{deaf.getsockname()[1]}"),
        }
        for words, user in users.items():
            result = run_cli("snapshot", path, user)
            assert result.exit_code == 1 and words in result.stderr

    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_what_a_refused_kubectl_prints_does_not_pass(plane):
    for output in "json", "yaml":
        with pytest.raises(subprocess.CalledProcessError) as refused:
            plane.kubectl("get", "pods", "--as=nobody", "-o", output)
        assert b"List" in refused.value.stdout

        result = run_cli("simulate", "-", "--fail-on-pending", stdin=refused.value.stdout)

        assert result.exit_code == 2 and "holds no object" in result.stderr


def test_sigterm_leaves_no_file(plane, tmp_path):
    asked, ended = threading.Event(), threading.Event()

    def stalls(_, path):
        if "/pods?" in path and "limit=500" in path:
            asked.set()
            ended.wait()
            return 503
        return None

    with proxy(plane, stalls) as server:
        command = [sys.executable, "-m", "berth", "snapshot", tmp_path / "cluster.json.gz"]
        child = subprocess.Popen([*command, f"--kubeconfig={server.kubeconfig}"])
        try:
            assert asked.wait(60) and list(tmp_path.iterdir())
            child.terminate()
            assert child.wait(60) == -signal.SIGTERM
        finally:
            child.kill()
            ended.set()

    assert not list(tmp_path.iterdir())


def test_a_long_list_is_read_in_pages_and_nothing_is_written(plane):
    plane.api.create_all(node(f"n{i}") for i in range(501))
    faults = ["expire the page", 500, "lose the reply"]

    def spoil_second_page(_, path):
        return faults.pop() if "continue=" in path and faults else None

    with proxy(plane, spoil_second_page) as server:
        items = json.loads(run_cli("snapshot", "--kubeconfig", server.kubeconfig).stdout)["items"]

    assert sum(each["kind"] == "Node" for each in items) == 501 and not faults
    assert {method for _, method, _ in server.requests} == {"GET"}


def test_the_context_names_the_cluster_and_the_namespace(plane, tmp_path):
    plane.api.create_all([node("n"), pod("p")])
    with open(plane.admin_kubeconfig()) as file:
        config = json.load(file)
    elsewhere = {"cluster": "test", "user": "test", "namespace": "kube-public"}
    config["contexts"].append({"name": "public", "context": elsewhere})
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))

    missed = run_cli("explain", "p", "--kubeconfig", path, "--context", "public")
    unknown = run_cli("explain", "p", "--kubeconfig", path, "--context", "nowhere")

    assert missed.exit_code == 2 and "pod kube-public/p" in missed.stderr
    assert "try -n default" in missed.stderr
    assert unknown.exit_code == 1 and "nowhere" in unknown.stderr
