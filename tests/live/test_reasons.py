"""What the commands and admission make of queued jobs, on the real API server."""

import json

import pytest

from testbed.objects import container, manifest, node, owned_by, pod
from testbed.queues import flavor, group, job, queue
from tests.helpers import run_cli
from tests.live.queueing import holds, installed

NO_CRDS = "Kueue's CRDs are not installed"


def admin(plane):
    return f"--kubeconfig={plane.admin_kubeconfig()}"


def data(*arguments):
    return json.loads(run_cli(*arguments, "-ojson").stdout)


def test_without_the_crds_the_commands_say_so(plane, tmp_path):
    result = run_cli("queues", admin(plane))
    assert (result.exit_code, result.stdout) == (1, "") and NO_CRDS in result.stderr
    snapshot = tmp_path / "snapshot.json"
    assert run_cli("snapshot", admin(plane), snapshot).exit_code == 0
    assert NO_CRDS in run_cli("queues", snapshot).stderr
    assert NO_CRDS in run_cli("simulate", snapshot, "-", stdin=json.dumps(job("j", "q"))).stderr
    assert NO_CRDS not in run_cli("simulate", snapshot).stderr
    queues = json.dumps([flavor(), *queue("q", 1)])
    assert NO_CRDS not in run_cli("queues", snapshot, "-", stdin=queues).stderr


def test_without_the_crds_a_job_is_still_explained(plane):
    plain = plane.api.create(job("plain", "", suspend=False))
    labels = plain["spec"]["template"]["metadata"]["labels"]
    plane.api.create_all([node("n"), pod("plain-0", labels=labels, metadata=owned_by(plain))])
    try:
        result = run_cli("explain", "job/plain", admin(plane))
        assert result.exit_code == 0 and NO_CRDS not in result.output, result.output
        plane.api.create(job("queued", "q"))
        assert NO_CRDS in run_cli("explain", "job/queued", admin(plane)).stderr
    finally:
        plane.api.raw(
            "DELETE", "/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background"
        )


@pytest.fixture(scope="class")
def kueue(shared_plane):
    with installed(shared_plane), shared_plane.controller_manager("job"):
        yield


class TestWithTheCrds:
    def test_the_cluster_its_snapshot_and_the_workload_give_one_reason(self, cluster, tmp_path):
        cluster.create(node("a", 4), node("b", 4), flavor(), *queue("q", 9))
        cluster.create(job("big", "q", 5), job("huge", "q", 1, 10))
        with cluster.berth():
            stored = {
                "big": cluster.wait_for("big", "QuotaReserved", "False", "Insufficient cpu"),
                "huge": cluster.wait_for("huge", "QuotaReserved", "False", "maximum capacity"),
            }
        said = {
            f"default/{each['metadata']['name']}": holds(each, "QuotaReserved", "False")["message"]
            for each in stored.values()
        }
        live, snapshot = admin(cluster.plane), tmp_path / "snapshot.json"
        run_cli("snapshot", live, snapshot)
        for source, given in (live, live), (snapshot, f"-f{snapshot}"):
            assert data("queues", source)["clusterQueues"][0]["reasons"] == said
            explained = [data("explain", f"job/{name}", given) for name in stored]
            for found in explained, data("simulate", source)["workloads"]:
                assert {f"default/{each['name']}": each["message"] for each in found} == said

    def test_a_job_is_admitted_as_the_api_server_makes_its_pods(self, cluster, request):
        scheduling = {"nodeSelector": {"machine": "metal"}}
        defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
        for policy in (
            manifest("node.k8s.io/v1", "RuntimeClass", "vm", handler="h", scheduling=scheduling),
            manifest("v1", "LimitRange", "defaults", "default", spec=defaults),
        ):
            cluster.api.create(policy)
            request.addfinalizer(lambda policy=policy: cluster.api.delete(policy))
        for name in "spot", "metal":
            labels = {"machine": name}
            cluster.create(node(name, labels=labels), flavor(name, nodeLabels=labels))
        limited = container(resources={"limits": {"cpu": "2"}})
        written = job("j", "q")
        written["spec"]["template"]["spec"] |= {"runtimeClassName": "vm", "containers": [limited]}
        cluster.create(*queue("q", [group(spot=8, metal=8)]), written)
        with cluster.berth():
            (bound,) = cluster.wait_bound("j-", 1)
        assert bound["spec"]["nodeName"] == "metal"
        (part,) = cluster.workload("j")["status"]["admission"]["podSetAssignments"]
        assert part["resourceUsage"] == bound["spec"]["containers"][0]["resources"]["requests"]
