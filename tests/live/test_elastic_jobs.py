"""An elastic Job and a Job with devices, under the real controllers."""

from berth.api import names
from testbed.api import eventually
from testbed.devices import claim_template, device_class, remove_devices, resource_slice
from testbed.objects import node
from testbed.queues import flavor, group, job, queue
from tests.live.queueing import WORKLOADS, holds


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


def waiting(cluster):
    return [
        each for each in cluster.all(WORKLOADS).values() if holds(each, "QuotaReserved", "False")
    ]


def test_a_job_is_resized_across_a_kill_and_loses_no_pod(cluster):
    train = job("train", "q", 1, 2, notes={names.ELASTIC: "true"}, completions=99)
    cluster.create(node("n", 8), flavor(), *queue("q", 3), train)
    with cluster.berth() as berth:
        first = uids(cluster.wait_bound("train-", 2))
        cluster.api.patch(train, {"spec": {"parallelism": 5}})
        eventually(lambda: waiting(cluster) and len(cluster.pods()) == 5, "a slice and its pods")
        berth.kill()
    assert uids(cluster.wait_bound("train-", 2)) == first
    cluster.api.patch(train, {"spec": {"parallelism": 3}})
    with cluster.berth():
        assert uids(cluster.wait_bound("train-", 3)) > first
        cluster.api.patch(train, {"spec": {"parallelism": 1}})
        cluster.create(job("next", "q", 1, 2))
        cluster.wait_bound("next-", 2)
        cluster.wait_bound("train-", 1)
    endings = (holds(each, "Finished") for each in cluster.all(WORKLOADS).values())
    assert [each["reason"] for each in endings if each] == ["WorkloadSliceReplaced"]


def test_a_job_that_claims_devices_takes_quota_for_them(cluster):
    mappings = [{"name": "gpus", "deviceClassNames": ["gpu"]}]
    own = {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "one"}]}
    cluster.create(node("n", 8), flavor(), *queue("q", [group(default={"cpu": 9, "gpus": 3})]))
    cluster.create(device_class(), resource_slice("n", 2), claim_template("one"))
    try:
        with (
            cluster.berth(resources={"deviceClassMappings": mappings}),
            cluster.plane.controller_manager("resourceclaim-controller"),
        ):
            cluster.create(job("big", "q", 1, 3, pod_spec=own))
            cluster.wait_for("big", "QuotaReserved", "False", "cannot allocate all claims")
            cluster.create(job("fits", "q", 1, 2, pod_spec=own))
            cluster.wait_bound("fits-", 2)
            (part,) = cluster.workload("fits")["status"]["admission"]["podSetAssignments"]
            assert part["resourceUsage"] == {"cpu": "2", "gpus": "2"}
    finally:
        cluster.empty()
        remove_devices(cluster.api)
