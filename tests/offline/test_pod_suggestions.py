"""What `explain` suggests for a pod: applied to the manifests it is enough, and any less is not."""

import json
from collections import Counter

import pytest

from berth.cluster.explain.pod import explain_pod
from berth.offline.simulation import simulate
from berth.planning.explaining import explain_from_files
from berth.planning.suggestions.for_pods import suggest_for_pods
from berth.sdk.explaining import suggestions_of
from testbed import devices, queues
from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    apart,
    app,
    container,
    manifest,
    near,
    node,
    owned_by,
    pod,
    spread,
    taint,
    term,
)
from tests.helpers import load, placements, run_cli
from tests.offline.applying import apply, less
from tests.random_objects import RandomObjects

WEB = {"app": "web"}
SPOT = [taint("spot=true:NoSchedule")]
PORT = [container(ports=[{"containerPort": 80, "hostPort": 80}])]
HIGH = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
SPREAD = {"labels": WEB, "topologySpreadConstraints": [spread(ZONE, app="web")]}
LOGS = manifest("apps/v1", "DaemonSet", "logs")
PAGES = "hugepages-1Gi"
LEAST = {"limits": [{"type": "Container", "min": {"cpu": "2"}}]}


def stuck(*arguments, **spec):
    return pod("stuck", *arguments, **spec)


def busy(name, cpu=None, **spec):
    return pod(name, cpu, nodeName="n1", priority=1_000_000_000, **spec)


CASES = {
    "it fits": ([node("n1"), stuck(1)], []),
    "a taint": ([node("n1", taints=SPOT), stuck()], ["tolerate spot=true:NoSchedule"]),
    "a broken node is not tolerated": (
        [node("n1", taints=[taint("node.kubernetes.io/unreachable:NoSchedule")]), stuck()],
        ["add one more node like n1"],
    ),
    "a full node": (
        [node("n1", 8), HIGH, pod("old", 2, nodeName="n1", priority=7), stuck(7)],
        [
            "request 6 cpu or less",
            "add one more node like n1",
            "raise its priority to 8 or more, as the class high does"
            " (it would preempt default/old)",
        ],
    ),
    "too big for any node, in two ways": (
        [node("n1"), stuck(6, "9Gi")],
        ["request 4 cpu or less, and request 8Gi memory or less"],
    ),
    "the last GPU is not given up": (
        [node("n0"), node("n1", allocatable={GPU: 1}), busy("old", gpus=1), stuck(gpus=1)],
        ["add one more node like n1"],
    ),
    "huge pages come whole": (
        [
            node("n1", allocatable={PAGES: "3584Mi"}),
            stuck(containers=[container(resources={"limits": {"cpu": 1, PAGES: "4Gi"}})]),
        ],
        [f"request 3Gi {PAGES} or less"],
    ),
    "only a class can let it preempt": (
        [node("n1"), pod("old", 4, nodeName="n1"), stuck(4, priority=1, preemptionPolicy="Never")],
        [
            "add one more node like n1",
            "set preemptionPolicy to PreemptLowerPriority, by way of its PriorityClass"
            " (it would preempt default/old)",
        ],
    ),
    "a LimitRange forbids so small a request": (
        [node("n1"), manifest("v1", "LimitRange", "l", spec=LEAST), busy("old", 3), stuck(2)],
        ["add one more node like n1"],
    ),
    "the one cordoned node that is big enough": (
        [node("n0", 1, unschedulable=True), node("n1", unschedulable=True), stuck(2)],
        ["uncordon n1", "add one more node like n1"],
    ),
    "one key of a selector": (
        [node("n1", zone="a"), stuck(nodeSelector={ZONE: "a", "disk": "ssd"})],
        ["stop requiring nodes with disk=ssd"],
    ),
    "pod affinity": (
        [node("n1"), stuck(affinity=near(term(HOSTNAME, app="db")))],
        [f"drop the required pod affinity to app=db by {HOSTNAME}"],
    ),
    "anti-affinity over a zone, which no new node cures": (
        [
            node("n1", zone="a"),
            busy("old", labels=WEB),
            stuck(affinity=apart(term(ZONE, app="db"), term(ZONE, app="web"))),
        ],
        [f"drop the required pod anti-affinity to app=web by {ZONE}"],
    ),
    "skew": (
        [
            node("n1", zone="a"),
            node("n2", zone="b", allocatable={"pods": 0}),
            *(busy(name, labels=WEB) for name in "abc"),
            stuck(**SPREAD),
        ],
        [f"raise maxSkew over {ZONE} to 4"],
    ),
    "no zones": ([node("n1"), stuck(**SPREAD)], [f"make the spread over {ZONE} ScheduleAnyway"]),
    "a host port": (
        [node("n1"), busy("old", containers=PORT), stuck(containers=PORT)],
        ["give up host port 80", "add one more node like n1"],
    ),
    "a gate, and more behind it": (
        [node("n1", taints=SPOT), stuck(6, schedulingGates=[{"name": "review"}])],
        [
            "remove the scheduling gate review, tolerate spot=true:NoSchedule,"
            " and request 4 cpu or less"
        ],
    ),
    "a new node's daemons leave too little": (
        [node("n1"), app("DaemonSet", "logs", pod("", 2)), busy("old", 4), stuck(3)],
        ["request 2 cpu or less, and add one more node like n1"],
    ),
    "a DaemonSet in mid-rollout gives a new node one pod": (
        [node("n1"), *(busy(name, 2, metadata=owned_by(LOGS)) for name in "ab"), stuck(2)],
        ["add one more node like n1"],
    ),
    "devices": (
        [
            node("n0"),
            node("n1"),
            devices.device_class(),
            devices.resource_slice("n1", 1),
            devices.allocated(devices.claim("taken"), "n1", "d0"),
            devices.claim_template("gpu"),
            devices.claiming("stuck", template="gpu"),
        ],
        ["add one more node like n1"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_suggestions(objects, expected):
    _, advice, *_ = explain_from_files(load(*objects), "default", "stuck", 0)

    assert list(map(str, advice.suggestions)) == expected


def test_explain_ends_with_them():
    def explain(*flags):
        cluster = json.dumps([node("n1", taints=SPOT), stuck()])
        return run_cli("explain", "stuck", "-f", "-", *flags, stdin=cluster).stdout

    toleration = {"key": "spot", "value": "true", "effect": "NoSchedule"}
    assert explain().endswith("it started after this change:\n  - tolerate spot=true:NoSchedule\n")
    assert json.loads(explain("-o", "json"))["suggestions"] == [
        {
            "message": "tolerate spot=true:NoSchedule",
            "changes": [{"type": "tolerate", "toleration": toleration}],
            "preempted": [],
        }
    ]


def test_a_group_gets_what_all_of_it_needs_and_the_engine_is_left_as_it_was():
    inputs = load(node("n1"), app("Deployment", "web", pod("", 2), replicas=7))
    result = simulate(inputs, 0)
    pending = [each.pod for each in result.outcomes if each.node is None]
    before = explain_pod(result.engine, pending[0])

    advice = suggest_for_pods(inputs, result.engine, pending)

    assert list(map(str, advice.suggestions)) == ["add 3 more nodes like n1"]
    assert explain_pod(result.engine, pending[0]) == before


def test_a_replica_is_not_told_to_preempt_its_siblings():
    inputs = load(node("n1"), app("Deployment", "web", pod("", 4), replicas=2))
    result = simulate(inputs, 0)

    advice = suggest_for_pods(inputs, result.engine, [result.outcomes[1].pod])

    assert list(map(str, advice.suggestions)) == ["add one more node like n1"]


@pytest.mark.parametrize("in_template", [False, True])
def test_a_queued_deployments_pod_that_is_yet_to_be_made_is_changed_in_its_template(in_template):
    web = app("Deployment", "web", pod("", 3))
    (web["spec"]["template"] if in_template else web)["metadata"]["labels"] = WEB | {
        queues.QUEUE: "small"
    }
    cluster = node("n1"), queues.flavor(), *queues.queue("small", 2), *queues.queue("big", 9), web

    _, advice, *_ = explain_from_files(load(*cluster), "default", "web-0", 0)

    assert {"request 2 cpu or less", "submit it to LocalQueue big"} <= {
        *map(str, advice.suggestions)
    }


def test_a_hold_is_never_named_as_a_pod():
    held = [node("n1"), queues.flavor(), *queues.queue("q", 4), queues.workload("w", "q", 4)]

    def explain(priority, *flags):
        objects = json.dumps([*held, pod("p", 1, priority=priority)])
        return run_cli("explain", "p", "-f", "-", *flags, stdin=objects).stdout

    assert "(it would preempt room held for Workload default/w)" in explain(0)
    assert "it would preempt room held for Workload default/w on n1" in explain(9)
    (preemption,) = json.loads(explain(9, "-o", "json"))["preemptions"]
    assert (preemption["victims"], preemption["holds"]) == ([], 1)


def starts(cluster, probe, changes):
    cluster, probe = json.loads(json.dumps([cluster, probe]))
    for change in sorted(filter(None, changes), key=lambda each: -each.get("index", 0)):
        apply(change, probe["spec"], cluster)
    return placements(*cluster, probe)["probe"] is not None


def test_each_suggestion_is_enough_and_none_could_be_smaller():
    seen = Counter()
    for seed in range(80):
        make = RandomObjects(seed, node_count=3)
        pods = [make.placed_pod(f"p{n}", make.choice(make.node_names)) for n in range(9)]
        probe = make.pod("probe")
        for each in (*pods, probe):
            each["metadata"].pop("ownerReferences", None)
            each["spec"].pop("runtimeClassName", None)
            each["spec"]["priority"] = make.choice([0, 0, 5, 10])
        probe["spec"]["preemptionPolicy"] = make.choice(["Never", "PreemptLowerPriority"])
        cluster = [*map(make.node, make.node_names), *pods]

        _, found, *_ = explain_from_files(
            load(*cluster, probe), probe["metadata"]["namespace"], "probe", 0
        )

        for changes in (each.to_dict()["changes"] for each in suggestions_of(found)):
            assert starts(cluster, probe, changes), (seed, changes)
            for at, change in enumerate(changes):
                smaller = [*changes[:at], less(change), *changes[at + 1 :]]
                assert not starts(cluster, probe, smaller), (seed, smaller)
                seen[change["type"]] += 1
            seen["combination"] += len(changes) > 1
    assert len(seen) > 10, seen
