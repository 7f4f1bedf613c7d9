"""ResourceQuotas limit `berth capacity`, and `simulate` warns of those that it exceeds."""

import json

import pytest

from testbed import queues, storage
from testbed.objects import GPU, REQUIRED, app, container, manifest, node, pod
from tests.helpers import run_cli

NODE = node("n1", 20, "99Gi", allocatable={GPU: 20})
WEB, OLD = pod("web", 1), pod("old", 2, nodeName="n1")


def quota(hard, name="q", namespace="default", used=None, **spec):
    status = {"used": used or {}}
    return manifest(
        "v1", "ResourceQuota", name, namespace, spec={"hard": hard, **spec}, status=status
    )


def of_class(operator, *values):
    rule = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return quota({"pods": 3}, scopeSelector={"matchExpressions": [rule]})


@pytest.fixture
def capacity(tmp_path):
    def run(file, beside, *flags):
        (path := tmp_path / "pod.json").write_text(json.dumps(file))
        return run_cli("capacity", path, "-f", "-", *flags, stdin=json.dumps([NODE, *beside]))

    return run


LIMITED = pod(
    "web", containers=[container(resources={"requests": {"cpu": 1}, "limits": {"cpu": 4}})]
)
DEFAULTS = manifest(
    "v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": 3}}]}
)
USUAL = manifest("scheduling.k8s.io/v1", "PriorityClass", "usual", value=1, globalDefault=True)
DB = app(
    "StatefulSet", "db", WEB, volumeClaimTemplates=[storage.claim_template("d", "disk", "2Gi")]
)
DISKS = [storage.storage_class("disk"), storage.claim("old", "disk", "3Gi")]
ENDS = pod("web", 1, activeDeadlineSeconds=60)
TERM = {"topologyKey": "zone", "namespaces": ["other"]}
AWAY = pod("web", 1, affinity={"podAntiAffinity": {REQUIRED: [TERM]}})
ACROSS = quota({"pods": 3}, scopes=["CrossNamespacePodAffinity"])
OF_DISK = "disk.storageclass.storage.k8s.io/requests.storage"

# The file, more of the cluster, the count, and what runs out first.
CASES = {
    "requests": (WEB, [OLD, quota({"requests.cpu": "7500m"})], 5, "q: requests.cpu"),
    "the nodes are the smaller": (WEB, [quota({"cpu": 21})], 20, "Insufficient cpu"),
    "the least of several": (WEB, [quota({"cpu": 9}), quota({"pods": 4}, "r")], 4, "r: pods"),
    "another namespace": (WEB, [quota({"pods": 0}, namespace="b")], 20, "Insufficient cpu"),
    "its status knows of more": (WEB, [quota({"cpu": 9}, used={"cpu": 8})], 1, "q: cpu"),
    "it is over already": (WEB, [OLD, quota({"cpu": 1})], 0, "q: cpu"),
    "pods that wait count": (WEB, [pod("big", 99), quota({"cpu": 101})], 2, "q: cpu"),
    "limits": (LIMITED, [quota({"limits.cpu": 9})], 2, "q: limits.cpu"),
    "a limit is missing": (WEB, [quota({"limits.cpu": 9})], 0, "q: limits.cpu"),
    "a LimitRange fills it in": (WEB, [DEFAULTS, quota({"limits.cpu": 9})], 3, "q: limits.cpu"),
    "GPUs": (pod("web", gpus=2), [quota({f"requests.{GPU}": 5})], 2, GPU),
    "claims": (DB, [*DISKS, quota({OF_DISK: "10Gi"})], 3, OF_DISK),
    "best effort": (pod("web"), [OLD, quota({"pods": 3}, scopes=["BestEffort"])], 3, "q: pods"),
    "not best effort": (WEB, [quota({"pods": 3}, scopes=["BestEffort"])], 20, "Insufficient cpu"),
    "it ends": (ENDS, [OLD, quota({"pods": 3}, scopes=["Terminating"])], 3, "q: pods"),
    "it may not end": (WEB, [OLD, quota({"pods": 3}, scopes=["NotTerminating"])], 2, "q: pods"),
    "not a pod that ends": (WEB, [quota({"pods": 3}, scopes=["Terminating"])], 20, "cpu"),
    "it names a namespace": (AWAY, [OLD, ACROSS], 3, "q: pods"),
    "it names none": (WEB, [ACROSS], 20, "Insufficient cpu"),
    "the default class": (WEB, [USUAL, of_class("In", "usual")], 3, "q: pods"),
    "another class": (WEB, [USUAL, of_class("NotIn", "usual")], 20, "Insufficient cpu"),
    "it comes with the pod": ([WEB, quota({"count/pods": 3})], [], 3, "q: count/pods"),
}


@pytest.mark.parametrize(("file", "beside", "count", "first"), CASES.values(), ids=CASES)
def test_a_quota_limits_the_count(capacity, file, beside, count, first):
    data = json.loads(capacity(file, beside, "-o", "json").stdout)

    assert data["count"] == sum(each["count"] for each in data["nodes"]) == count
    assert data["limits"][0]["reason"].endswith(first)


def test_the_table_names_the_quota_and_what_the_nodes_would_hold(capacity):
    assert capacity(WEB, [OLD, quota({"cpu": 7})]).stdout.splitlines()[:3] == [
        "There is room for 5 more pods like Pod default/web, on 1 node.",
        "What stops it first: ResourceQuota default/q: cpu (each needs 1, and 2 of 7 is used)",
        "The nodes alone have room for 18.",
    ]


@pytest.mark.parametrize(("most", "is_exact"), [(2, False), (3, True)])
def test_a_quota_makes_a_count_exact(capacity, most, is_exact):
    data = json.loads(capacity(WEB, [quota({"pods": 3})], f"--max={most}", "-o", "json").stdout)

    assert (data["count"], data["exact"]) == (most, is_exact)


def test_a_scope_that_cannot_be_judged_is_named(capacity):
    shown = capacity(WEB, [quota({"pods": 3}, scopes=["Future"])]).stdout

    assert "room for 20 more" in shown
    assert "not counted: ResourceQuota default/q, with the scope Future" in shown


def test_a_bad_quota_is_refused(capacity):
    result = capacity(WEB, [quota({"cpu": "lots"})])

    assert result.exit_code == 2 and "spec.hard[cpu]" in result.stderr


@pytest.mark.parametrize(("size", "refused"), [(0, 0), (3, 0), (4, 1)])
def test_a_quota_refuses_the_pods_that_scaling_would_add_beyond_it(size, refused):
    cluster = [NODE, OLD, app("Deployment", "web", WEB), quota({"cpu": 5})]

    result = run_cli(
        "simulate", "-", f"--scale=deploy/web={size}", "-o", "json", stdin=json.dumps(cluster)
    )

    messages = [each["message"] for each in json.loads(result.stdout)["pods"] if not each["node"]]
    assert len(messages) == refused
    assert all("default/q: it needs 1 of cpu, and 5 of 5 is used" in each for each in messages)


@pytest.mark.parametrize("kind", ["Job", "queued Job", "Deployment", "StatefulSet"])
def test_a_vast_controller_makes_what_its_quota_allows_and_stops_no_other(kind):
    if kind == "queued Job":
        vast = [queues.flavor(), *queues.queue("q", 10**7), queues.job("vast", "q", 1, 2_000_000)]
    else:
        vast = [
            app(kind, "vast", WEB, **{"parallelism" if kind == "Job" else "replicas": 2_000_000})
        ]
    other = pod("other", 1)
    other["metadata"]["namespace"] = "b"
    cluster = [NODE, OLD, quota({"pods": 5}), *vast, other]

    result = run_cli("simulate", "-", "-o", "json", stdin=json.dumps(cluster))

    assert result.exit_code == 0
    assert f"1,999,996 pod(s) of {kind.split()[-1]} default/vast are left out" in result.stderr
    assert sum(bool(each["node"]) for each in json.loads(result.stdout)["pods"]) == 5
