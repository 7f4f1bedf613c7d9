"""Workloads whose pods claim devices from templates: quota, the node check and holds."""

import pytest

from berth.api.codec.merge_patch import as_tree
from berth.api.errors import InputError
from testbed.devices import (
    allocated,
    ask,
    claim,
    claim_template,
    claiming,
    device_class,
    request,
    resource_slice,
)
from testbed.objects import node
from testbed.queues import flavor, group, job, kueue_config, pod_set, preempts, queue, workload
from testbed.world import World
from tests.admission.harness import decide, run
from tests.helpers import load

MAPPED = {"resources": {"deviceClassMappings": [{"name": "gpus", "deviceClassNames": ["gpu"]}]}}
OWN = {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "two"}]}


def cluster(quota):
    limits = {"resourceGroups": [group(default={"cpu": 99, "gpus": quota})]}
    nodes = [each for name in "ab" for each in (node(name), resource_slice(name, 3))]
    own = queue("q", 0, preemption=preempts("LowerPriority"), **limits)
    return [*own, device_class(), *nodes, claim_template("two", request(ask(count=2)))]


def placed(result):
    return sorted(each.pod.name.partition("-")[0] for each in result.outcomes if each.node)


def test_offline_a_job_needs_both_quota_and_devices_on_single_nodes():
    jobs = [job(name, "q", 1, n, pod_spec=OWN) for name, n in (("three", 3), ("two", 2))]
    assert placed(run(kueue_config(**MAPPED), cluster(99), jobs)) == ["two", "two"]
    found = decide(kueue_config(**MAPPED), cluster(3), jobs[1])
    assert "insufficient quota for gpus" in found["two"].reason.message


def test_devices_are_held_until_the_pods_come():
    w = World(flavor(), *cluster(99), claim("big", request(ask(count=2))), pods_after=60, **MAPPED)
    w.submit(workload("w", "q", [pod_set(1, 2, spec=OWN)]))
    w.visit(claiming("rival", "big"), 99, after=1)
    w.wait(5)
    assert (w.holds(), w.node_of("rival")) == (["a", "b"], "")


def test_offline_a_job_gets_the_devices_of_the_one_that_it_preempts():
    low, high = (job(name, "q", 1, 1, pod_spec=OWN) for name in ("low", "high"))
    low["metadata"]["uid"], low["spec"]["suspend"] = "low", False
    high["spec"]["template"]["spec"]["priority"] = 9
    high["spec"]["parallelism"] = high["spec"]["completions"] = 2
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "low", "uid": "low"}
    owned = {"ownerReferences": [owner | {"controller": True}]}
    held = decide(kueue_config(**MAPPED), cluster(4), job("low", "q", 1, 1, pod_spec=OWN))
    stored = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"}
    stored |= as_tree(held["low"].workload)
    stored["metadata"] |= owned
    running = claiming("low-0", template="two", nodeName="a", metadata=owned)
    running["status"] = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "c"}]}
    taken = allocated(claim("c", request(ask(count=2))), "a", "d0", "d1")
    taken["metadata"]["ownerReferences"] = [{"name": "low-0", "controller": True}]
    taken["status"]["reservedFor"] = [{"resource": "pods", "name": "low-0"}]
    result = run(kueue_config(**MAPPED), cluster(4), low, stored, running, taken, high)
    assert placed(result) == ["high", "high"]


def test_a_workload_waits_for_its_template():
    *rest, template = cluster(4)
    w = World(flavor(), *rest, pods_after=60, **MAPPED)
    w.submit(workload("w", "q", [pod_set(1, 2, spec=OWN)]))
    w.wait(5)
    why = w.workload("w").status.condition("QuotaReserved", "False").message
    assert why == "pod set main: ResourceClaimTemplate two: not found"
    w.apply(template)
    assert w.workload("w").is_admitted


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"name": "gpus", "deviceClassNames": ["b"]}, "is listed twice"),
        ({"name": "more", "deviceClassNames": ["gpu"]}, "is mapped twice"),
        ({"name": "m", "deviceClassNames": ["b"], "sources": [{"capacity": {}}]}, "only counter"),
    ],
)
def test_a_mapping_that_cannot_be_honoured_is_refused(second, words):
    mappings = [*MAPPED["resources"]["deviceClassMappings"], second]
    with pytest.raises(InputError, match=words):
        load(kueue_config(resources={"deviceClassMappings": mappings}))
