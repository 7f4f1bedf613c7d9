"""`berth capacity`."""

import json

import pytest

from testbed import devices, queues, storage
from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    apart,
    app,
    container,
    manifest,
    node,
    pod,
    spread,
    taint,
    term,
)
from tests.helpers import run_cli

WEB = {"app": "web"}
CLUSTER = [
    node("n1", 8, zone="a"),
    node("n2", 4, zone="b"),
    node("n3", taints=[taint("spot:NoSchedule")]),
    pod("old", 1, labels=WEB, nodeName="n1"),
]


@pytest.fixture
def capacity(tmp_path):
    def run(file, *flags, beside=()):
        (path := tmp_path / "pod.json").write_text(json.dumps(file))
        return run_cli("capacity", path, "-f", "-", *flags, stdin=json.dumps([*CLUSTER, *beside]))

    return run


def as_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def web(*arguments, **spec):
    return pod("web", *arguments, labels=WEB, **spec)


def holding(kind, version="batch/v1", **spec):
    return manifest(version, kind, "web", spec=spec)


JOB = app("Job", "web", web(2), suspend=True, completions=1)
DELETED = app("Deployment", "web", web(2))
DELETED["metadata"]["deletionTimestamp"] = queues.stamp(0)
CLAIMS = {"volumeClaimTemplates": [storage.claim_template("data", "disk")]}
DISKS = [storage.volume(f"v{n}", "disk", on=on) for n, on in enumerate(("n1", "n2", "n2", "n3"))]
LIMITS = [storage.csi_node(name, {storage.DRIVER: 2}) for name in ("n1", "n2")]
GPUS = [devices.device_class(), devices.resource_slice("n1", 3)]

# The file, more of the cluster, the copies on n1 and on n2, and part of what stops them.
CASES = {
    "cpu": (web(2), [], 3, 2, "Insufficient cpu"),
    "memory": (web("100m", "3Gi"), [], 2, 2, "Insufficient memory"),
    "pod slots": (web(), [], 109, 110, "Too many pods"),
    "more than one batch": (web("10m"), [node("n2", 4, allocatable={"pods": 999})], 109, 400, ""),
    "anti-affinity": (web(affinity=apart(term(HOSTNAME, **WEB))), [], 0, 1, "anti-affinity"),
    "spread": (web(1, topologySpreadConstraints=[spread(ZONE, **WEB)]), [], 4, 4, ""),
    "a host port": (
        web(containers=[container(ports=[{"containerPort": 80, "hostPort": 80}])]),
        *([], 1, 1, "free ports"),
    ),
    "nodeName": (web(1, nodeName="n2"), [], 0, 4, "Insufficient cpu"),
    "nodeName, which no NoSchedule taint stops": (
        web(1, nodeName="n2"),
        *([node("n2", taints=[taint("a:NoSchedule")], unschedulable=True)], 0, 4, "cpu"),
    ),
    "a class that does not exist": (web(1, priorityClassName="no"), [], 0, 0, "no PriorityClass"),
    "one that is being deleted": (DELETED, [], 3, 2, ""),
    "another's Workload": (manifest("example.com/v1", "Workload", "web", pod=web(2)), [], 3, 2, ""),
    "a running pod": (web(2, nodeName="n2", metadata={"uid": "1"}), [], 3, 2, ""),
    "it preempts nothing, and pending pods go first": (
        web(1, priority=1000),
        *([pod("waiting", 6)], 1, 4, "Insufficient cpu"),
    ),
    "a Deployment that the cluster has too": (
        app("Deployment", "web", web(2)),
        *([app("Deployment", "web", web(2), replicas=1)], 3, 2, "Insufficient cpu"),
    ),
    "a suspended Job": (JOB, [], 3, 2, ""),
    "a DaemonSet": (app("DaemonSet", "web", web(2)), [], 3, 2, ""),
    "a CronJob": (holding("CronJob", jobTemplate={"spec": JOB["spec"]}), [], 3, 2, ""),
    "local volumes": (
        app("StatefulSet", "web", web(), **CLAIMS),
        *([storage.storage_class("disk", storage.NO_PROVISIONER), *DISKS], 1, 2, "persistent vol"),
    ),
    "attachments": (
        web(volumes=[storage.ephemeral("tmp", "disk")]),
        *([storage.storage_class("disk"), *LIMITS], 2, 2, "max volume count"),
    ),
    "devices, with the claim template in the file": (
        [devices.claim_template("gpu"), devices.claiming("web", template="gpu")],
        *(GPUS, 3, 0, "cannot allocate"),
    ),
}


@pytest.mark.parametrize(("file", "beside", "n1", "n2", "reason"), CASES.values(), ids=CASES)
def test_every_constraint_counts(capacity, file, beside, n1, n2, reason):
    data = as_json(capacity(file, "-o", "json", beside=beside))

    counts = {each["name"]: each["count"] for each in data["nodes"]}
    assert (counts.get("n1", 0), counts.get("n2", 0), data["count"]) == (n1, n2, n1 + n2)
    assert data["exact"]
    assert reason in data["limits"][0]["reason"]


@pytest.mark.parametrize(
    ("kind", "key"),
    [("Deployment", "pod-template-hash"), ("StatefulSet", "controller-revision-hash")],
)
def test_copies_are_of_the_same_revision_as_the_replicas(capacity, kind, key):
    alone = pod("", affinity=apart(term(HOSTNAME, app="api") | {"matchLabelKeys": [key]}))
    one = app(kind, "api", alone, replicas=1)

    assert as_json(capacity(one, "-o", "json", beside=[one]))["count"] == 1


def test_the_table_says_how_many_where_and_what_runs_out(capacity):
    lines = [" ".join(line.split()) for line in capacity(web(2)).stdout.splitlines()]

    assert lines[:2] == [
        "There is room for 5 more pods like Pod default/web, on 2 nodes.",
        "What stops it first: Insufficient cpu",
    ]
    assert {"2 2 Insufficient cpu needs 2 cpu, the freest has 1", "n1 3", "n2 2"} <= set(lines)
    assert capacity(web(9)).stdout.startswith("There is no room for a pod like Pod default/web.")


@pytest.mark.parametrize(("most", "is_exact"), [(4, False), (5, True)])
def test_counting_stops_at_max(capacity, most, is_exact):
    data = as_json(capacity(web(2), f"--max={most}", "-o", "json"))

    assert (data["count"], data["exact"]) == (most, is_exact)


def test_it_says_what_it_could_not_count(capacity):
    volumes = [*storage.using("shared"), storage.ephemeral("tmp", "disk")]
    file = [web(2, volumes=volumes), storage.claim("shared", "disk")]

    shared, space = as_json(capacity(file, "-o", "json", beside=[storage.storage_class("disk")]))[
        "notes"
    ]

    assert "all share the claim shared" in shared
    assert "the free space of StorageClass disk" in space


def test_a_queued_pod_is_told_of_its_quota(capacity):
    quotas = [queues.group(default={"cpu": 9, "memory": "9Gi"}, spot={"cpu": 1, "memory": 0})]
    beside = [queues.flavor(), queues.flavor("spot"), *queues.queue("team", quotas)]
    beside.append(queues.running("busy", "team", 4))

    data = as_json(capacity(queues.job("web", "team", 2), "-o", "json", beside=beside))
    lost = capacity(queues.queued_pod("web", "none", 2, schedulingGates=queues.GATE), beside=beside)

    assert data["quota"]["flavors"] == [
        {"name": "default", "count": 2, "limitedBy": "cpu"},
        {"name": "spot", "count": 0, "limitedBy": "cpu"},
    ]
    assert "no quota limits it" in capacity(queues.job("web", "team", None), beside=beside).stdout
    assert "LocalQueue none doesn't exist" in lost.stdout


@pytest.mark.parametrize(
    ("names", "spec", "nodes"),
    [
        (["b"], {}, {"n2"}),
        (["b", "spot"], {}, {"n2", "n3"}),
        (["b", "default"], {}, {"n1", "n2"}),
        (["a", "b"], {"nodeSelector": {ZONE: "a"}}, {"n1"}),
    ],
)
def test_a_queued_pod_is_counted_on_the_nodes_of_its_flavors(capacity, names, spec, nodes):
    tolerant = {"nodeLabels": {HOSTNAME: "n3"}, "tolerations": [{"operator": "Exists"}]}
    beside = [queues.flavor(each, nodeLabels={ZONE: each}) for each in "ab"]
    beside += queues.flavor(), queues.flavor("spot", **tolerant)
    beside += queues.queue("team", [queues.group(**dict.fromkeys(names, 99))])

    data = as_json(capacity(queues.job("web", "team", 1, pod_spec=spec), "-ojson", beside=beside))

    assert {each["name"] for each in data["nodes"]} == nodes


def test_a_job_finds_its_queue_by_default_or_in_its_cron_job(capacity):
    beside = [queues.flavor(), *queues.queue("default", 4), *queues.queue("team", 6)]
    labelled = {"metadata": {"labels": {queues.QUEUE: "team"}}, "spec": JOB["spec"]}

    job, cron, lone = (
        as_json(capacity(each, "-o", "json", beside=beside))["quota"]
        for each in (JOB, holding("CronJob", jobTemplate=labelled), web(2))
    )

    assert (job["localQueue"], cron["localQueue"], lone) == ("default", "team", None)


CPUS = queues.group(default=9, spot=1)
# The queue's resource groups, and the copies that each flavor allows or why none does.
GROUPS = {
    "it needs a flavor of each": (
        [CPUS, queues.group(a100={GPU: 2})],
        [("default", 2, GPU), ("spot", 1, "cpu"), ("a100", 2, GPU)],
    ),
    "none covers a resource": ([CPUS], f"resource {GPU} unavailable"),
    "one has no flavor that suits": ([CPUS, queues.group(tainted={GPU: 2})], "untolerated taint"),
}


@pytest.mark.parametrize(("groups", "expected"), GROUPS.values(), ids=GROUPS)
def test_every_resource_group_limits_the_quota(capacity, groups, expected):
    flavors = [*map(queues.flavor, ("default", "spot", "a100"))]
    flavors.append(queues.flavor("tainted", nodeTaints=[taint("a:NoSchedule")]))
    file = queues.job("web", "team", pod_spec={"containers": [container(1, gpus=1)]})

    beside = [*flavors, *queues.queue("team", groups)]
    quota = as_json(capacity(file, "-o", "json", beside=beside))["quota"]

    listed = [tuple(each.values()) for each in quota["flavors"]]
    assert listed == expected or (not listed and expected in quota["message"])


MISTAKES = {
    "no pod": ([node("n1")], "pod.json\n  holds no pod and no pod template"),
    "two": ([web(), JOB], "holds 2 pods or templates: Pod web, Job web spec.template"),
    "a pod's field": (web("lots"), "Pod default/web: spec.containers[0].resources.requests[cpu]"),
    "a template's field": (
        holding("Rollout", "example.com/v1", template=web("lots")),
        "Rollout web: spec.template.spec.containers[0].resources.requests[cpu]",
    ),
    "no containers": (web(containers=[]), "Pod default/web: spec.containers\n  is missing"),
}


@pytest.mark.parametrize(("file", "complaint"), MISTAKES.values(), ids=MISTAKES)
def test_a_bad_file_is_refused(capacity, file, complaint):
    result = capacity(file)

    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
