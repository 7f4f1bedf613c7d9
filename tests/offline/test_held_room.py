"""Whole jobs through the commands: whose room is held, and claims that a job's pods share."""

import json

import pytest

from testbed import storage
from testbed.objects import ZONE, app, manifest, node, pod
from testbed.queues import admission_check, flavor, job, marks, queue
from tests.helpers import run_cli

QUEUE = flavor(), *queue("q", 99)
SHARING = {"volumes": storage.using("data")}


def run(command, objects):
    result = run_cli(*command.split(), stdin=json.dumps(objects))
    assert result.exit_code == 0, result.stderr
    return result


def as_data(command, objects):
    return json.loads(run(f"{command} -o json", objects).stdout)


def zoned(zones):
    return [node(f"n{i}", 4, labels={ZONE: zone}) for i, zone in enumerate(zones)]


def new_claim(mode, **more):
    return storage.storage_class("nas", **more), storage.claim("data", "nas", accessModes=[mode])


def nodes_taken(objects):
    return sorted(each["node"] for each in as_data("simulate -", objects)["pods"] if each["node"])


@pytest.mark.parametrize(
    ("mode", "zones", "taken"),
    [
        ("ReadWriteMany", "", ["n0", "n1", "n2"]),
        ("ReadOnlyMany", "", ["n0", "n1", "n2"]),
        ("ReadWriteMany", "ab", ["n0", "n1", "n2"]),
        ("ReadWriteMany", "a", []),
        ("ReadWriteOnce", "", []),
    ],
)
def test_a_new_shared_claim_confines_a_job_only_as_far_as_its_class_does(mode, zones, taken):
    more = {"allowedTopologies": storage.only_in(ZONE, *zones)} if zones else {}
    gang = job("g", "q", 4, 3, pod_spec=SHARING)
    assert nodes_taken([*zoned("aab"), *new_claim(mode, **more), *QUEUE, gang]) == taken


def test_pods_in_no_queue_follow_a_new_shared_claim_within_its_class():
    setup = new_claim("ReadWriteMany", allowedTopologies=storage.only_in(ZONE, "a"))
    web = app("Deployment", "web", pod("web", 4, **SHARING), replicas=3)
    assert nodes_taken([*zoned("aab"), *setup, web]) == ["n0", "n1"]


def test_explain_names_the_job_that_holds_the_room():
    checks = {"admissionChecks": [{"name": "budget"}]}
    setup = flavor(), admission_check("budget"), *queue("q", 99, admissionChecksStrategy=checks)
    objects = [*zoned("ab"), *setup, job("g", "q", 4, 2), pod("other", 1)]
    assert "Job default/g (2 pods)" in run("explain other -f -", objects).stdout
    held = [{"kind": "Job", "namespace": "default", "name": "g", "pods": 2}]
    assert as_data("explain other -f -", objects)["heldFor"] == held
    objects.append(job("next", "q", 4, 1))
    assert as_data("explain job/next -f -", objects)["heldFor"] == held


@pytest.mark.parametrize("check", ["on", "off"])
def test_a_queued_job_gets_only_the_pods_that_its_resource_quota_allows(check):
    default = flavor()
    default["metadata"]["annotations"] = {"berth/node-check": check}
    huge = job("huge", "q", count=1000, notes=marks(job_min_parallelism=1))
    huge["spec"]["template"]["spec"]["containers"][0]["resources"] = {}
    limit = manifest("v1", "ResourceQuota", "limit", "default", spec={"hard": {"pods": 5}})
    other = pod("other", 1, metadata={"namespace": "other"})
    objects = [node("n0", 4), default, *queue("q", 99), limit, huge, other]
    assert nodes_taken(objects) == ["n0"] * 6
    assert "995 pod(s) of Job default/huge are left out" in run("simulate -", objects).stderr
    assert as_data("explain other -n other -f -", objects)["best"] == ["n0"]


AWAITS_CHECK = (
    *(flavor(), admission_check("budget")),
    *queue("q", 99, admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]}),
)


@pytest.mark.parametrize("volumes", [storage.using("data"), [storage.ephemeral("own", "local")]])
@pytest.mark.parametrize(("disks", "taken"), [("a", []), ("aa", ["n0"])])
def test_a_hold_keeps_its_free_volume_from_other_pods(volumes, disks, taken):
    objects = [*zoned("a"), storage.storage_class("local", storage.NO_PROVISIONER), *AWAITS_CHECK]
    objects += (storage.volume(f"disk{i}", "local") for i in range(len(disks)))
    objects += storage.claim("data", "local"), storage.claim("rival", "local")
    objects += [job("g", "q", 1, pod_spec={"volumes": volumes})]
    assert nodes_taken([*objects, pod("rival", 1, volumes=storage.using("rival"))]) == taken


def test_a_hold_keeps_a_new_claim_from_being_provisioned_elsewhere():
    objects = [*zoned("ab"), *new_claim("ReadWriteOnce"), *AWAITS_CHECK]
    gang = job("g", "q", 2, pod_spec=SHARING | {"nodeSelector": {ZONE: "a"}})
    assert nodes_taken([*objects, gang, pod("other", 1, **SHARING)]) == ["n0"]


@pytest.mark.parametrize("mode", ["ReadWriteMany", "ReadWriteOnce"])
def test_a_jobs_own_pods_get_the_volumes_of_their_holds(mode):
    objects = [*zoned("aa"), storage.storage_class("local", storage.NO_PROVISIONER), *QUEUE]
    objects += (storage.volume(f"disk{i}", "local", accessModes=[mode]) for i in range(5))
    objects += [storage.claim("data", "local", accessModes=[mode])]
    own = storage.ephemeral("own", "local")
    own["ephemeral"]["volumeClaimTemplate"]["spec"]["accessModes"] = [mode]
    gang = job("g", "q", 2, 4, pod_spec={"volumes": [*storage.using("data"), own]})
    assert nodes_taken([*objects, gang]) == ["n0", "n0", "n1", "n1"]
