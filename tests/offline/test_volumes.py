"""Volumes in `simulate` and `explain`: what the controllers would do first, and bad input."""

import json

import pytest

from berth.api.errors import InputError
from testbed.objects import HOSTNAME, ZONE, app, node, pod
from testbed.storage import (
    BIND_COMPLETED,
    DRIVER,
    IS_DEFAULT,
    NO_PROVISIONER,
    capacity,
    claim,
    claim_template,
    csi_driver,
    csi_node,
    ephemeral,
    only_in,
    storage_class,
    using,
    volume,
)
from tests.helpers import explanations, load, outcomes, placements, run_cli

NODES = node("a", zone="a"), node("b", zone="b")
LOCAL = storage_class("local", NO_PROVISIONER)
STORED = {"uid": "1", "creationTimestamp": "2025-01-01T00:00:00Z"}
UNBOUND = "pod has unbound immediate PersistentVolumeClaims"


def zonal(name, zone, waits=True, **metadata):
    return storage_class(
        name, waits=waits, allowedTopologies=only_in(ZONE, zone), metadata=metadata
    )


def stateful_set(replicas, *templates, **spec):
    return app(
        "StatefulSet", "db", pod("db", **spec), replicas=replicas, volumeClaimTemplates=templates
    )


def test_each_replica_gets_its_own_volumes():
    volumes = [
        volume(f"{at}{i}", "local", on=at) for at, n in (("a", 3), ("b", 2)) for i in range(n)
    ]
    db = stateful_set(3, claim_template("data", "local"), claim_template("log", "local"))

    result = outcomes(*NODES, LOCAL, *volumes, db)

    assert {result["db-0"].node, result["db-1"].node} == {"a", "b"}
    assert "2 node(s) didn't find available persistent volumes to bind" in result["db-2"].message


def test_a_replica_goes_back_to_the_claim_that_it_left():
    kept = claim(
        "data-db-0", "csi", metadata=STORED | {"annotations": BIND_COMPLETED}, volumeName="v"
    )
    db = stateful_set(2, claim_template("data", "csi"), volumes=using("data"))

    placed = placements(*NODES, zonal("csi", "a"), volume("v", "csi", on="b"), kept, db)

    assert placed == {"db-0": "b", "db-1": "a"}


def test_ephemeral_volumes_count_against_the_limit():
    web = app("Deployment", "web", pod("web", volumes=[ephemeral("tmp", "csi")]), replicas=4)
    limits = csi_node("a", {DRIVER: 1}), csi_node("b", {DRIVER: 2})

    result = outcomes(*NODES, storage_class("csi"), *limits, web)

    assert sorted(result[f"web-{i}"].node for i in range(3)) == ["a", "b", "b"]
    assert "2 node(s) exceed max volume count" in result["web-3"].message


def test_pods_that_share_a_claim_follow_its_first_user():
    web = app("Deployment", "web", pod("web", volumes=using("data")), replicas=4)
    volumes = volume("on-a", "local", on="a"), volume("on-b", "local", on="b")

    for storage in [storage_class("local")], [LOCAL, *volumes]:
        placed = placements(*NODES, *storage, claim("data", "local"), web)

        assert set(placed.values()) in ({"a"}, {"b"})


OLD = zonal("old", "a", creationTimestamp="2024-01-01T00:00:00Z", **IS_DEFAULT)
NEW = zonal("new", "b", creationTimestamp="2025-01-01T00:00:00Z", **IS_DEFAULT)
CLAIMS = {
    "the newest default class": ([OLD, NEW, claim("c", None)], "b"),
    "no default class": ([zonal("csi", "a"), claim("c", None)], None),
    "an empty class is not the default": ([NEW, claim("c", "")], None),
    "a stored claim gets no default": ([NEW, claim("c", None, metadata=STORED)], None),
    "provisioned at once": ([zonal("now", "b", waits=False), claim("c", "now")], "b"),
    "a free volume before a fresh one": (
        [zonal("now", "b", waits=False), volume("v", "now", on="a"), claim("c", "now")],
        "a",
    ),
    "a stored claim is not bound": (
        [zonal("now", "b", waits=False), claim("c", "now", metadata=STORED)],
        None,
    ),
    "a released volume is not free": (
        [volume("v", "") | {"status": {"phase": "Released"}}, claim("c", "")],
        None,
    ),
    "a volume that another claim names": (
        [volume("v", ""), claim("c", ""), claim("other", "", volumeName="v")],
        None,
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CLAIMS.values(), ids=CLAIMS)
def test_a_claim_with_no_volume(objects, expected):
    outcome = outcomes(*NODES, *objects, pod("p", volumes=using("c")))["p"]

    assert outcome.node == expected
    assert expected or UNBOUND in outcome.message


def bound(**more):
    return [volume("v", "", **more), claim("c", "", volumeName="v")]


DISK = [{"name": "d", "gcePersistentDisk": {"pdName": "pd"}}]
SOLE = claim("c", "csi", accessModes=["ReadWriteOncePod"])
DETAILS = {
    f"claim c is bound to v, which needs {HOSTNAME}=b": bound(on="b"),
    f"its volumes need {ZONE} in (b,c)": bound(labels={ZONE: "b__c"}),
    "claim c needs 1Gi ReadWriteOnce of class local, which has no provisioner": [
        LOCAL,
        claim("c", "local"),
    ],
    f"of class csi, which provisions for {ZONE}=b": [zonal("csi", "b"), claim("c", "csi")],
    "claim c needs 5Gi ReadWriteOnce of class csi; the most there is 2Gi": [
        *(storage_class("csi"), csi_driver(), claim("c", "csi", "5Gi")),
        capacity("pool", "csi", {ZONE: "a"}, capacity="9Gi", maximumVolumeSize="2Gi"),
    ],
    f"needs 1 of {DRIVER}; at best 0 of 0 are in use": [*bound(), csi_node("a", {DRIVER: 0})],
    "another pod there has GCE disk pd": [*bound(), pod("old", nodeName="a", volumes=DISK)],
    "claim c is in use on a": [
        storage_class("csi"),
        SOLE,
        pod("o", nodeName="a", volumes=using("c")),
    ],
}


@pytest.mark.parametrize(("words", "objects"), DETAILS.items())
def test_explain_gives_the_numbers_behind_a_rejection(words, objects):
    explained = explanations(NODES[0], *objects, pod("p", volumes=using("c") + DISK))["p"]

    assert [words in group.detail for group in explained.rejected] == [True]


BAD = {
    "PersistentVolumeClaim default/c: spec.resources.requests[storage]": claim("c", "", "1GB"),
    "PersistentVolume v: spec.accessModes[0]": volume("v", "", accessModes=["RWO"]),
    "PersistentVolume v: spec.nodeAffinity": volume("v", "", nodeAffinity={"require": {}}),
    "StorageClass s: volumeBindingMode": storage_class("s") | {"volumeBindingMode": "Wait"},
    "CSINode n: spec.drivers[0].allocatable.count": csi_node("n", {DRIVER: -1}),
    "CSIStorageCapacity default/c: capacity": capacity("c", "s", {}, capacity="much"),
    "spec.volumeClaimTemplates[0].spec.resources.requests[storage]": stateful_set(
        1, {"metadata": {"name": "data"}}
    ),
    "spec.volumes[1].ephemeral.volumeClaimTemplate.spec.resources": pod(
        "p", volumes=[{"name": "a", "emptyDir": {}}, ephemeral("b", "", "-1")]
    ),
}


@pytest.mark.parametrize(("where", "bad"), BAD.items(), ids=BAD)
def test_bad_storage_is_named_by_object_and_field(where, bad):
    with pytest.raises(InputError) as caught:
        load(bad)

    assert where in caught.value.problems[0].where


def test_the_command_reads_storage_kinds():
    objects = [*NODES, LOCAL, volume("v", "local", on="b")]
    objects.append(stateful_set(1, claim_template("data", "local")))

    result = run_cli("simulate", "-", "-o", "json", stdin=json.dumps(objects))

    assert [each["node"] for each in json.loads(result.stdout)["pods"]] == ["b"]
