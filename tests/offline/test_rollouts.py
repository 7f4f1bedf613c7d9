"""`berth diff`, outages and upgrades. What is expected follows from the controllers' rules."""

import copy
import json

import pytest

import berth
from berth.api.registry import APP_KINDS
from berth.offline.pruning import prune
from berth.planning.what_if import scenario
from testbed import queues, storage
from testbed.autoscalers import node_pool
from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    apart,
    app,
    container,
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
STORED = {"uid": "stored"}


@pytest.fixture
def ask(tmp_path):
    def ask(objects, release=None, **changes):
        (path := tmp_path / "cluster.json").write_text(json.dumps(objects))
        if release is None:
            return berth.load(path).simulate(**changes)
        (other := tmp_path / "release.json").write_text(json.dumps(release))
        return berth.load(path).diff(other, **changes)

    return ask


def web(kind="Deployment", cpu=2, template=None, **spec):
    return app(kind, "web", pod("", cpu, labels=WEB, **(template or {})), **spec)


def running(controller, *nodes):
    """The controller, and a pod of it on each of these nodes."""
    name, template = controller["metadata"]["name"], controller["spec"]["template"]
    is_deployment = controller["kind"] == "Deployment"
    owner = manifest("apps/v1", "ReplicaSet", f"{name}-abc") if is_deployment else controller
    labels, metadata = template["metadata"]["labels"], owned_by(owner) | STORED
    spec = template["spec"] | {"priority": 0}
    pods = [
        pod(f"{name}-{index}", labels=labels, metadata=metadata, nodeName=on, **spec)
        for index, on in enumerate(nodes)
    ]
    return copy.deepcopy([controller, *pods])


def edited(controller, cpu=None, **spec):
    """With another environment, which no snapshot holds."""
    new = copy.deepcopy(controller)
    (first,) = new["spec"]["template"]["spec"]["containers"]
    first["env"] = [{"name": "VERSION", "value": "2"}]
    first["resources"]["requests"] |= {"cpu": cpu} if cpu else {}
    new["spec"] |= spec
    return new


def summary(result):
    kinds = {each.kind for each in result.verdict.findings if each.level != "note"}
    return " ".join([result.verdict.outcome, *sorted(kinds)])


def notes(result):
    return {each.kind: each.message for each in result.verdict.findings if each.level == "note"}


def rolling(**limits):
    return {"rollingUpdate": limits}


def budget(**spec):
    spec["selector"] = {"matchLabels": WEB}
    return manifest("policy/v1", "PodDisruptionBudget", "web", "default", spec=spec)


def quota(**hard):
    return manifest("v1", "ResourceQuota", "q", "default", spec={"hard": hard})


STUCK = "fails rollout-stuck"
# Two pods of 2 cpu fill the one node. The last figure is how many pods run in the end.
ROLLOUTS = {
    "no room for the surge": ("Deployment", {}, STUCK, 2),
    "one may be unavailable": ("Deployment", {"strategy": rolling(maxUnavailable=1)}, "safe", 2),
    "49% is rounded down": ("Deployment", {"strategy": rolling(maxUnavailable="49%")}, STUCK, 2),
    "recreate": ("Deployment", {"strategy": {"type": "Recreate"}}, "safe", 2),
    "recreate, too large": (
        "Deployment",
        {"strategy": {"type": "Recreate"}, "cpu": 3},
        "fails pods-pending",
        1,
    ),
    "paused": ("Deployment", {"paused": True, "cpu": 9}, "safe", 2),
    "a set needs no surge": ("StatefulSet", {}, "safe", 2),
    "a set stops at its first failure": ("StatefulSet", {"cpu": 3}, STUCK, 1),
    "on delete": ("StatefulSet", {"cpu": 9, "updateStrategy": {"type": "OnDelete"}}, "safe", 2),
    "a strategy of 1.37": (
        "StatefulSet",
        {"updateStrategy": {"type": "Recreate"}},
        "at risk not-modelled",
        2,
    ),
    "a partition": ("StatefulSet", {"cpu": 9, "updateStrategy": rolling(partition=2)}, "safe", 2),
}


@pytest.mark.parametrize(("kind", "edit", "expected", "pods"), ROLLOUTS.values(), ids=ROLLOUTS)
def test_a_rollout_follows_its_strategy(ask, kind, edit, expected, pods):
    old = web(kind, replicas=2)

    result = ask([node("n1"), *running(old, "n1", "n1")], [edited(old, **edit)])

    assert (summary(result), result.summary.running_pods) == (expected, pods)
    assert ("rollout-held" in notes(result)) == (edit.get("cpu") == 9)


@pytest.mark.parametrize(
    ("limits", "cpu", "expected", "pending"),
    [
        ({}, 3, "safe", 0),
        ({"maxSurge": 1, "maxUnavailable": 0}, 3, STUCK, 1),
        ({"maxSurge": 1, "maxUnavailable": 0}, 1, "safe", 0),
        ({"maxUnavailable": "34%"}, 5, STUCK, 2),
    ],
)
def test_a_daemon_set_rolls_node_by_node(ask, limits, cpu, expected, pending):
    old, nodes = web("DaemonSet", 3), ("n1", "n2", "n3")

    result = ask(
        [*map(node, nodes), *running(old, *nodes)],
        [edited(old, cpu, updateStrategy=rolling(**limits))],
    )

    assert (summary(result), len(result.pending)) == (expected, pending)


@pytest.mark.parametrize(("policy", "made"), [("OrderedReady", 2), ("Parallel", 3)])
def test_a_new_stateful_set_waits_for_each_pod_unless_it_is_parallel(ask, policy, made):
    result = ask([node("n1")], [web("StatefulSet", 3, replicas=3, podManagementPolicy=policy)])

    assert [each.name for each in result.pods] == ["web-0", "web-1", "web-2"][:made]


def test_a_pod_that_waits_may_take_the_room_that_a_rollout_frees(ask):
    old = web(cpu=4, strategy=rolling(maxSurge=0, maxUnavailable=1))

    result = ask([node("n1"), *running(old, "n1"), pod("waiting", 4)], [edited(old)])

    assert summary(result) == "at risk pods-pending"


def test_a_drain_that_depends_on_the_order_of_evictions_is_at_risk(ask):
    # The small pod prefers the larger node, which alone has room for the large one.
    small, large = (app("Deployment", n, pod("", cpu)) for n, cpu in (("small", 1), ("large", 4)))
    cluster = [
        node("old", 8),
        node("a"),
        node("b", 1),
        *running(large, "old"),
        *running(small, "old"),
    ]

    result = ask(cluster, drain="old")

    assert summary(result) == "at risk pods-pending" and result.failures


@pytest.mark.parametrize("is_snapshot", [False, True])
def test_a_manifest_is_held_against_what_the_server_made_of_it(ask, is_snapshot):
    main = container(
        "2000m", ports=[{"containerPort": 80}], readinessProbe={"httpGet": {"port": 80}}
    )
    written = web(template={"containers": [main], "serviceAccountName": "web"})
    stored = copy.deepcopy(written)
    template = stored["spec"]["template"]
    template["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "2026-01-01"}
    template["spec"] |= {
        "dnsPolicy": "ClusterFirst",
        "securityContext": {},
        "serviceAccount": "web",
    }
    template["spec"]["containers"][0] |= {
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": {"cpu": "2"}},
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
        "readinessProbe": {
            "httpGet": {"port": 80, "path": "/", "scheme": "HTTP"},
            "periodSeconds": 10,
        },
    }
    stored["spec"]["replicas"] = 2  # An autoscaler set it.
    stored, *pods = running(stored, "n1", "n1")
    if is_snapshot:
        stored = json.loads(prune(APP_KINDS["Deployment"], json.dumps(stored).encode()))
    cluster = [*[HEADER][:is_snapshot], node("n1"), stored, *pods, pod("hopeless", 99)]

    same = ask(cluster, [written])

    assert (same.verdict.outcome, same.verdict.findings, same.warnings) == ("safe", (), ())
    assert (same.summary.running_pods, [each.name for each in same.pods]) == (2, ["hopeless"])
    assert summary(ask(cluster, [edited(written)])) == STUCK


def test_a_quota_must_have_room_for_the_surge(ask):
    cluster = [node("n1", 16), *running(old := web(), "n1"), quota(cpu=3)]

    stuck = ask(cluster, [edited(old)])

    assert (
        summary(stuck) == STUCK and "ResourceQuota default/q" in stuck.verdict.findings[0].message
    )
    assert summary(ask(cluster, [edited(old), quota(cpu=4)])) == "safe"


def test_a_drain_that_sticks_on_one_node_frees_no_quota_on_the_next(ask):
    cluster = [
        *(node(name, 8) for name in ("n1", "n2", "n3")),
        *running(web(cpu=1, replicas=2), "n1", "n1"),
        *running(app("Deployment", "other", pod("", 2)), "n2"),
        budget(maxUnavailable=1),
        quota(cpu=3),
    ]

    findings = ask(cluster, drain="n1,n2").verdict.findings

    assert [each.level for each in findings if each.kind == "budget-blocks"] == ["fails"]


@pytest.mark.parametrize(("most", "expected"), [(0, "fails apply-refused"), (1, "safe")])
def test_a_quota_counts_controllers(ask, most, expected):
    assert (
        summary(ask([node("n1"), quota(**{"count/deployments.apps": most})], [web()])) == expected
    )


def test_a_quota_refuses_a_stateful_sets_claims(ask):
    claims = [storage.claim_template("data", "disk")]
    cluster = [node("n1"), storage.storage_class("disk"), quota(persistentvolumeclaims=1)]

    result = ask(cluster, [web("StatefulSet", 1, replicas=2, volumeClaimTemplates=claims)])

    assert (summary(result), result.summary.running_pods) == ("fails pods-refused", 1)


@pytest.mark.parametrize(("spare", "expected"), [(1, "fails pods-displaced"), (2, "safe")])
def test_a_preempted_pod_is_made_again(ask, spare, expected):
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    new = app("Deployment", "new", pod("", 4, priorityClassName="high"))
    cluster = [node("n1"), node("n2", spare), *running(web(), "n1")]

    assert summary(ask(cluster, [high, new])) == expected
    assert bool(ask([*cluster, high, new]).failures) == (expected != "safe")


def test_a_replacement_has_the_sidecar_that_a_webhook_gave_its_predecessor(ask):
    controller, replica = running(web(), "n1")
    replica["spec"]["containers"].append(container(1, name="proxy"))

    result = ask([node("n1"), node("n2", 2), controller, replica], drain="n1")

    assert summary(result) == "fails pods-pending"


def test_a_selector_cannot_be_edited(ask):
    new = app("Deployment", "web", pod("", 1, labels={"app": "other"}))

    assert summary(ask([node("n1"), *running(web(), "n1")], [new])) == "fails apply-refused"


def on_disruption(action):
    return {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}


KILLED = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}]}
INDEXED = {"completionMode": "Indexed", "completions": 1}
JOBS = {
    "the default allows six": ({}, 5, "safe"),
    "the seventh is too many": ({}, 6, "fails job-fails"),
    "none is allowed": ({"backoffLimit": 0}, 0, "fails job-fails"),
    "it is ignored": ({"backoffLimit": 0, "podFailurePolicy": on_disruption("Ignore")}, 0, "safe"),
    "it ends the job": ({"podFailurePolicy": on_disruption("FailJob")}, 0, "fails job-fails"),
    "by how it exits": ({"podFailurePolicy": KILLED}, 0, "at risk job-fails"),
    "an index has no retry": (INDEXED | {"backoffLimitPerIndex": 0}, 0, "fails job-fails"),
    "an index has its own count": (INDEXED | {"backoffLimitPerIndex": 1}, 9, "safe"),
}


@pytest.mark.parametrize(("spec", "failed", "expected"), JOBS.values(), ids=JOBS)
def test_an_eviction_counts_against_a_job(ask, spec, failed, expected):
    scratch = {"volumes": [{"name": "checkpoints", "emptyDir": {}}]}
    job, worker = running(
        web("Job", template=scratch, **spec) | {"status": {"failed": failed}}, "n1"
    )
    worker["metadata"]["labels"] = {"batch.kubernetes.io/job-completion-index": "0"}
    job = json.loads(prune(APP_KINDS["Job"], json.dumps(job).encode()))

    result = ask([node("n1"), node("n2"), job, worker], drain="n1", delete_emptydir_data=True)

    assert summary(result) == expected
    assert "checkpoints" in notes(result)["data-lost"]


@pytest.mark.parametrize(
    ("kind", "spec", "blocks"),
    [
        ("Deployment", {}, True),
        ("Job", {"maxUnavailable": 1}, True),
        ("Job", {"minAvailable": 0}, False),
        ("Deployment", {"maxUnavailable": 1}, True),  # It wants two pods, and has one.
        ("Deployment", {"maxUnavailable": 2}, False),
    ],
)
def test_a_budget_counts_by_its_pods_controllers(ask, kind, spec, blocks):
    controller = web(kind, **({} if kind == "Job" else {"replicas": 2}))

    result = ask(
        [HEADER, node("n1"), node("n2"), *running(controller, "n1"), budget(**spec)], drain="n1"
    )

    assert result.what_if.drain.blocked == blocks


def test_an_evicted_pod_is_admitted_afresh_in_another_flavor(ask):
    flavors = [queues.flavor(name, nodeLabels={"pool": name}) for name in ("old", "new")]
    local, cluster_queue = sorted(queues.queue("q", 4), key=lambda each: each["kind"], reverse=True)
    (group,) = cluster_queue["spec"]["resourceGroups"]
    group["flavors"] = [group["flavors"][0] | {"name": name} for name in ("old", "new")]
    queued = app("Deployment", "web", pod("", 1, labels=WEB | {"kueue.x-k8s.io/queue-name": "q"}))
    nodes = [node(name, labels={"pool": name}) for name in ("old", "new")]

    result = ask([*nodes, *flavors, local, cluster_queue, queued], drain="old")

    assert [(each.fate, each.node) for each in result.what_if.drain.pods] == [("moved", "new")]
    assert [each.pod_sets["main"].flavors["cpu"] for each in result.workloads] == ["new"]


def test_a_drained_host_of_a_topology_assignment_is_replaced(ask):
    levels = {"levels": [{"nodeLabel": HOSTNAME}]}
    topology = manifest("kueue.x-k8s.io/v1beta2", "Topology", "t", spec=levels)
    flavor = queues.flavor(nodeLabels={"pool": "a"}, topologyName="t")
    nodes = [node(name, labels={"pool": "a"}) for name in ("n0", "n1", "n2")]
    job = queues.job("j", "q", 4, count=2)

    result = ask([*nodes, topology, flavor, *queues.queue("q", 8), job], drain="n0")

    assert (summary(result), {each.node for each in result.pods}) == ("safe", {"n1", "n2"})


@pytest.mark.parametrize(("cpu", "expected"), [(2, "safe"), (3, "fails pods-pending")])
def test_a_new_job_needs_its_queues_quota(ask, cpu, expected):
    result = ask([node("n1"), queues.flavor(), *queues.queue("q", 2)], [queues.job("j", "q", cpu)])

    assert (summary(result), result.summary.running_pods) == (expected, expected == "safe")


def test_a_new_volume_ties_its_other_users_to_its_zone(ask):
    spec = {"volumes": storage.using("data"), "affinity": apart(term(HOSTNAME, app="web"))}
    nodes = [node(zone + number, zone=zone) for zone in "ab" for number in "12"]
    disks = [storage.storage_class("disk"), storage.claim("data", "disk")]

    result = ask([*nodes, *disks, web(template=spec, replicas=3)])

    assert sorted(each.node for each in result.pods if each.node) in (["a1", "a2"], ["b1", "b2"])


@pytest.mark.parametrize(("is_shown", "placed"), [(True, "gpu"), (False, None)])
def test_the_clusters_pods_show_that_it_adds_tolerations(ask, is_shown, placed):
    controller, replica = running(app("Deployment", "llm", pod("", gpus=1)), "gpu")
    toleration = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    replica["metadata"]["labels"] = {"app": "llm", "pod-template-hash": "abc"}
    replica["spec"]["tolerations"] = [toleration] if is_shown else []
    gpus = node("gpu", allocatable={GPU: 8}, taints=[taint(f"{GPU}=true:NoSchedule")])
    cluster = [gpus, controller, replica, pod("new", gpus=1)]

    asked = run_cli(
        "simulate",
        "-",
        "--fail-on-pending",
        "--enable-admission-plugins=ExtendedResourceToleration",
        stdin=json.dumps(cluster),
    )

    assert ([each.node for each in ask(cluster).pods], asked.exit_code) == ([placed], 0)


def test_an_outage_asks_no_budget(ask):
    nodes = [node("a1", zone="a"), node("b1", zone="b")]
    agent = running(app("DaemonSet", "agent", pod("")), "a1", "b1")

    result = ask(
        [*nodes, *agent, *running(web(), "a1"), budget(maxUnavailable=0)], fail=f"{ZONE}=a"
    )

    assert summary(result) == "safe" and [each.name for each in result.nodes] == ["b1"]
    assert [(each.fate, each.node) for each in result.what_if.outage.pods] == [("moved", "b1")]


def test_an_upgrade_says_where_it_sticks_and_the_least_surge_that_works(ask):
    nodes = [node(name, labels={"pool": "a"}) for name in ("n1", "n2", "n3")]
    agent = running(app("DaemonSet", "agent", pod("")), "n1", "n2", "n3")
    pods = running(web(replicas=6), *["n1", "n2", "n3"] * 2)
    cluster = [*nodes, *agent, *pods, budget(maxUnavailable=1)]

    stuck, done = (ask(cluster, upgrade="pool=a", surge=surge) for surge in (0, 2))

    upgrade = stuck.what_if.upgrade
    assert summary(stuck) == "fails budget-blocks pods-pending"
    assert (upgrade.replaced, upgrade.stuck_at, upgrade.least_surge) == (0, ("n1",), 1)
    assert (summary(done), done.what_if.upgrade.replaced) == ("safe", 3)
    assert [each.pods for each in done.nodes] == [3, 3, 3]


def test_diff_gates_on_what_it_cannot_model_unless_told_not_to(tmp_path):
    (path := tmp_path / "cluster.json").write_text(json.dumps([node("n1")]))
    release = [manifest("batch/v1", "CronJob", "nightly", spec={"schedule": "@daily"}), web()]
    del release[1]["metadata"]["namespace"]

    def diff(*flags):
        return run_cli(
            "diff", "-", "-f", str(path), "-n", "shop", *flags, stdin=json.dumps(release)
        )

    gated, allowed = diff(), diff("--allow-unmodelled=cronjob")

    assert (gated.exit_code, gated.stdout.splitlines()[0]) == (1, "Verdict: at risk")
    assert allowed.exit_code == 0 and "create Deployment shop/web" in allowed.stdout


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"drain": "n1"}, "fails data-lost"),
        ({"upgrade": "n1"}, "fails data-lost"),
        ({"drain": "n1", "delete_emptydir_data": True}, "safe"),
        ({"fail": "n1"}, "safe"),
    ],
)
def test_an_eviction_must_be_allowed_to_delete_an_empty_dir(ask, changes, expected):
    scratch = web(template={"volumes": [{"name": "scratch", "emptyDir": {}}]})

    result = ask([node("n1"), node("n2"), *running(scratch, "n1")], **changes)

    assert (summary(result), bool(result.failures)) == (expected, expected != "safe")
    assert "scratch" in result.verdict.findings[0].message


def hook(events, cpu, name="migrate", kind="Job"):
    made = pod(name, cpu) if kind == "Pod" else app(kind, name, pod("", cpu))
    made["metadata"]["annotations"] = {"helm.sh/hook": events}
    return made


# The release halves a set of two pods that leave 1 cpu free.
HOOKS = {
    "it runs before room is freed": ([hook("pre-upgrade", 2)], "fails pods-pending"),
    "as a pod": ([hook("pre-upgrade", 2, kind="Pod")], "fails pods-pending"),
    "it runs afterwards": ([hook("post-upgrade", 2)], "safe"),
    "each ends before the next": ([hook("pre-upgrade", 1, n) for n in "abcd"], "safe"),
    "so do pods": ([hook("pre-upgrade", 1, n, "Pod") for n in "abcd"], "safe"),
    "this is no install": ([hook("pre-install,post-install", 9)], "safe"),
    "nor a test": ([hook("test", 9, kind="Pod"), hook("pre-delete", 9)], "safe"),
    "too large": ([hook("post-install,post-upgrade", 9)], "fails pods-pending"),
}


@pytest.mark.parametrize(("hooks", "expected"), HOOKS.values(), ids=HOOKS)
def test_hooks_run_in_turn(ask, hooks, expected):
    earlier = app("Job", "migrate", pod("", 1)) | {"status": {"succeeded": 1}}
    cluster = [node("n1", 5), earlier, *running(web(replicas=2), "n1", "n1")]

    assert summary(ask(cluster, [web(replicas=1), *hooks])) == expected


def test_an_install_runs_its_own_hooks(ask):
    assert summary(ask([node("n1")], [web(), hook("pre-install", 9)])) == "fails pods-pending"
    assert summary(ask([node("n1")], [web(), hook("pre-upgrade", 9)])) == "safe"


def plain(kind, name, **body):
    return manifest("v1", kind, name, "default", **body)


def used(hard, **amounts):
    return quota(**dict.fromkeys(amounts, hard)) | {"status": {"used": amounts}}


BALANCER = plain("Service", "lb", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})
SECRETS = [plain("Secret", name) for name in "ab"]
REFUSED = "fails apply-refused"
COUNTS = {
    "a new service": ([used(1, services=1)], [BALANCER], REFUSED),
    "one that exists": ([used(1, services=1), BALANCER], [BALANCER], "safe"),
    "no load balancer": ([quota(**{"services.loadbalancers": 0})], [BALANCER], REFUSED),
    "its node port": ([used(2, **{"services.nodeports": 2})], [BALANCER], REFUSED),
    "room for all": ([used(3, secrets=1)], SECRETS, "safe"),
    "more than there may be": ([used(1, **{"count/secrets": 1})], SECRETS, REFUSED),
    "they may exist": ([used(3, secrets=2)], SECRETS, "at risk not-modelled"),
    "they do exist": ([used(3, secrets=2), *SECRETS], SECRETS, "safe"),
    "claims not in the input": (
        [used(1, persistentvolumeclaims=1)],
        [storage.claim("data", "disk")],
        REFUSED,
    ),
    "pods not in the input": ([used(3, cpu=2)], [], "fails pods-refused"),
    "the quota is applied again": ([used(3, cpu=2)], [quota(cpu=3)], "fails pods-refused"),
    "none counts twice": ([used(4, cpu=2), pod("old", 2, nodeName="n1")], [], "safe"),
}


@pytest.mark.parametrize(("stored", "objects", "expected"), COUNTS.values(), ids=COUNTS)
def test_a_quota_counts_what_its_status_says(ask, stored, objects, expected):
    assert summary(ask([node("n1"), *stored], [web(), *objects])) == expected


@pytest.mark.parametrize(("updated", "expected"), [(0, STUCK), (1, STUCK), (2, "safe")])
def test_a_daemon_set_knows_its_old_pods(ask, updated, expected):
    stored = web("DaemonSet", updateStrategy={"type": "OnDelete"})
    stored["status"] = {"currentNumberScheduled": 2, "updatedNumberScheduled": updated}
    stored, *pods = running(stored, "n1", "n2")
    for index, each in enumerate(pods):
        generation = str(9 + (index < updated))
        labels = {"controller-revision-hash": generation, "pod-template-generation": generation}
        each["metadata"]["labels"] = WEB | labels
    stored = json.loads(prune(APP_KINDS["DaemonSet"], json.dumps(stored).encode()))
    release = web("DaemonSet", updateStrategy=rolling(maxSurge=1, maxUnavailable=0))

    assert summary(ask([HEADER, node("n1"), node("n2", 3), stored, *pods], [release])) == expected


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_scheduler_that_has_placed_no_pod_is_named(ask, is_seen):
    cluster = [node("n1"), *[pod("p", nodeName="n1", schedulerName="other")][:is_seen]]
    new = web(template={"schedulerName": "other"})

    assert summary(ask(cluster, [new])) == ("safe" if is_seen else "at risk not-modelled")
    assert summary(ask(cluster, [new], allow_unmodelled="scheduler")) == "safe"
    said = run_cli("simulate", "-", stdin=json.dumps([*cluster, new])).stderr
    assert ('the scheduler "other"' in said) != is_seen


@pytest.mark.parametrize(
    ("modes", "strategy", "expected"),
    [
        (["ReadWriteOnce"], {}, "at risk rollout-stuck"),
        (["ReadWriteOnce"], {"type": "Recreate"}, "safe"),
        (["ReadWriteMany"], {}, "safe"),
    ],
)
def test_an_old_pod_keeps_its_disk_from_a_new_one_elsewhere(ask, modes, strategy, expected):
    old = web(template={"volumes": storage.using("data")}, strategy=strategy)
    disks = [
        storage.storage_class("disk", waits=False),
        storage.volume("pv", "disk", accessModes=modes),
        storage.claim("data", "disk", accessModes=modes),
    ]

    result = ask([node("n1", 3), node("n2"), *disks, *running(old, "n1")], [edited(old)])

    assert summary(result) == expected


@pytest.mark.parametrize(("cpu", "expected"), [(8, "safe"), (4, "fails pods-pending")])
def test_an_autoscaler_makes_room_for_a_drain_within_its_limit(ask, cpu, expected):
    pool = node_pool("k", limits={"cpu": cpu}) | {"status": {"resources": {"cpu": 4}}}
    old = node("n1", labels={"karpenter.sh/nodepool": "k"})

    result = ask([pool, old, *running(web(), "n1")], drain="n1")

    assert summary(result) == expected


@pytest.mark.parametrize(
    ("cpu", "expected", "is_settled"), [(5, "fails", True), (4, "at risk", False)]
)
def test_a_large_cluster_gets_one_order_only_if_that_settles_it(
    ask, monkeypatch, cpu, expected, is_settled
):
    monkeypatch.setattr(scenario, "_EFFORT", 1)
    small, large = (app("Deployment", n, pod("", c)) for n, c in (("small", 1), ("large", cpu)))
    pods = *running(small, "old"), *running(large, "old")

    verdict = ask([node("old", 8), node("a"), node("b", 1), *pods], drain="old").verdict

    assert (verdict.outcome, verdict.orders == 1) == (expected, is_settled)


@pytest.mark.parametrize(("most", "moves"), [(1, 1), (0, 0)])
def test_a_budget_over_a_namespace_is_counted_for_moves(most, moves):
    spec = {"selector": {}, "maxUnavailable": most}
    blanket = manifest("policy/v1", "PodDisruptionBudget", "all", "default", spec=spec)
    cluster = [node("n1"), node("n2"), blanket, *running(web(replicas=2), "n1", "n2")]

    plan = json.loads(run_cli("consolidate", "-", "-ojson", stdin=json.dumps(cluster)).stdout)

    assert len(plan["moves"]) == moves


def autoscaler(least):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": least}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec)


@pytest.mark.parametrize(("least", "expected"), [(2, "safe"), (3, "fails pods-pending")])
def test_an_autoscaler_raises_a_release_to_its_least_size(ask, least, expected):
    release = [web(), autoscaler(least)]

    assert summary(ask([node("n1")], release)) == expected
    assert summary(ask([node("n1"), *running(web(replicas=2), "n1", "n1")], release)) == expected


def test_an_autoscaler_takes_back_what_a_release_removes(ask):
    cluster = [node("n1"), autoscaler(2), *running(web(replicas=2), "n1", "n1")]
    other = app("Deployment", "other", pod("", 2))

    assert ask(cluster, [web(replicas=1), other]).verdict.outcome != "safe"


SET = {"serviceName": "a", "volumeClaimTemplates": [storage.claim_template("data", "disk")]}
INVALID = {
    "service": ("StatefulSet", {"serviceName": "b"}),
    "policy": ("StatefulSet", {"podManagementPolicy": "Parallel"}),
    "class": ("StatefulSet", {"volumeClaimTemplates": [storage.claim_template("data", "ssd")]}),
    "no room to roll": ("Deployment", {"strategy": rolling(maxSurge=0, maxUnavailable="0%")}),
    "both limits": ("DaemonSet", {"updateStrategy": rolling(maxSurge=1, maxUnavailable=1)}),
}


@pytest.mark.parametrize(("kind", "edit"), INVALID.values(), ids=INVALID)
def test_an_edit_that_the_server_refuses_fails(ask, kind, edit):
    spec = SET if kind == "StatefulSet" else {}

    result = ask([node("n1"), *running(web(kind, **spec), "n1")], [web(kind, **spec | edit)])

    assert summary(result) == REFUSED


def test_a_release_that_bypasses_the_scheduler_is_not_called_safe(ask):
    pinned = web(cpu=9, template={"nodeName": "n1"})

    assert summary(ask([node("n1")], [pinned])) == "at risk not-modelled"


def local_disks(size):
    spaces = (storage.capacity(e, "lvm", {HOSTNAME: e}, capacity=size) for e in "ab")
    return [
        node("a", 99),
        node("b", 99),
        storage.storage_class("lvm"),
        storage.csi_driver(),
        *spaces,
    ]


def test_new_volumes_use_up_the_free_space_that_a_driver_reports(ask, tmp_path):
    db = web("StatefulSet", volumeClaimTemplates=[storage.claim_template("d", "lvm", "4Gi")])
    for replicas, outcome in (4, "safe"), (5, "fails"):
        db["spec"]["replicas"] = replicas
        assert ask(local_disks("9Gi"), [db]).verdict.outcome == outcome
    (left,) = ask([*local_disks("9Gi"), db]).pending
    assert "did not have enough free storage" in left.message
    (path := tmp_path / "disks.json").write_text(json.dumps(local_disks("400Gi")))
    room = berth.load(path).capacity(tmp_path / "release.json")
    assert room.count == 98  # For cpu.
    path.write_text(json.dumps(local_disks("160Gi")))
    assert berth.load(path).capacity(tmp_path / "release.json").count == 80


def test_an_ephemeral_volume_gives_its_space_back(ask):
    template = {"volumes": [storage.ephemeral("tmp", "lvm", "4Gi")]}
    old, new = (web(cpu=cpu, template=template, replicas=3) for cpu in (1, 2))
    result = ask([*local_disks("8Gi"), old], [new])
    assert (result.verdict.outcome, result.pending) == ("safe", ())


def test_a_drain_is_at_risk_where_the_snapshot_could_not_show_local_data(ask):
    cluster = [node("a", 8), node("b", 8), *running(web(replicas=1), "a")]
    assert ask([HEADER | {"showsPins": True}, *cluster], drain="a").verdict.outcome == "safe"
    (finding,) = ask([HEADER, *cluster], drain="a").verdict.findings
    assert (finding.level, finding.subject) == ("at risk", "Snapshot file")
    assert ask([HEADER, *cluster], drain="a", delete_emptydir_data=True).verdict.outcome == "safe"
