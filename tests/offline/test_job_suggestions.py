"""What `explain` suggests for a job: applied to the manifests it is enough, and any less is not."""

import json
import random
from collections import Counter

import pytest

from berth.offline.simulation import simulate
from berth.planning.queue_reports import explain_job
from berth.planning.suggestions import for_workloads
from berth.sdk.explaining import suggestions_of
from testbed import storage
from testbed.objects import GPU, HOSTNAME, apart, container, node, pod, taint, term
from testbed.queues import (
    GATE,
    QUEUE,
    flavor,
    group,
    job,
    marks,
    pod_set,
    preempts,
    priority_class,
    queue,
    queued_pod,
    running,
    topology,
    workload,
)
from tests.helpers import load, run_cli
from tests.offline.applying import apply, less

MORE = "give ClusterQueue team {} more cpu of quota in flavor default"
OFF = "annotate flavor {} with berth/node-check=off if an autoscaler grows this pool"
ALONE = {"affinity": apart(term(HOSTNAME, app="stuck"))}
RACK = marks(podset_required_topology="rack")
TWO_GPUS = {"containers": [container(gpus=2)]}

CASES = {
    "it is admitted": ([*queue("team", 4), job("stuck", "team", 4)], []),
    "quota": (
        [*queue("team", {GPU: 6}), job("stuck", "team", count=4, pod_spec=TWO_GPUS)],
        [
            f"give ClusterQueue team 2 more {GPU} of quota in flavor default",
            "run 3 pods or fewer",
            f"request 1 {GPU} or less",
        ],
    ),
    "a job ahead would take the first of any new quota": (
        [*queue("team", 0), job("first", "team", 2), job("stuck", "team", 3)],
        [MORE.format(5)],
    ),
    "it waits behind the head": (
        [
            *queue("team", 2, queueingStrategy="StrictFIFO"),
            priority_class("urgent", 50),
            workload("head", "team", 3, priority=7),
            job("stuck", "team", 1),
        ],
        [MORE.format(2), "raise its priority to 8 or more, as the class urgent does"],
    ),
    "preemption": (
        [
            *queue("team", 1, preemption=preempts("LowerPriority")),
            running("old", "team", 1, priority=3),
            job("stuck", "team", 1),
        ],
        [MORE.format(1), "raise its priority to 4 or more (it would preempt default/old)"],
    ),
    "a flavor's taint, and another queue": (
        [
            flavor("spot", nodeTaints=[taint("spot=true:NoSchedule")]),
            *queue("team", [group(spot=4)]),
            *queue("spare", 4),
            job("stuck", "team"),
        ],
        ["tolerate spot=true:NoSchedule", "submit it to LocalQueue spare"],
    ),
    "quota is free, but the nodes are not": (
        [node("n1"), *queue("team", 100), job("stuck", "team", 3, count=3)],
        [
            "request 1333m cpu or less",
            "add 2 more nodes like n1",
            "run 1 pod at a time",
            OFF.format("default"),
        ],
    ),
    "jobs ahead would take more new nodes than it has pods": (
        [
            node("n1"),
            *queue("team", 100),
            *(job(name, "team", 4) for name in ("a", "b", "c", "stuck")),
        ],
        ["add 3 more nodes like n1", "raise its priority to 1 or more", OFF.format("default")],
    ),
    "the pool that it selects is scaled to zero": (
        [
            node("n1"),
            *queue("team", 9),
            job("stuck", "team", pod_spec={"nodeSelector": {"pool": "spot"}}),
        ],
        ["stop requiring nodes with pool=spot", OFF.format("default")],
    ),
    "both run out": (
        [node("n1", 1), *queue("team", 1), job("stuck", "team", 1, count=2, pod_spec=ALONE)],
        [
            "run 1 pod at a time",
            f"{MORE.format(1)}, and add one more node like n1",
            f"{MORE.format(1)}, and {OFF.format('default')}",
        ],
    ),
    "no autoscaler helps a pod that is too big for the pool": (
        [node("n1"), *queue("team", 100), job("stuck", "team", 5)],
        ["request 4 cpu or less"],
    ),
    "only its flavor's nodes are copied": (
        [
            node("big", 64),
            node("n1", 1, labels={"pool": "spot"}),
            flavor("spot", nodeLabels={"pool": "spot"}),
            *queue("team", [group(spot=9)]),
            pod("old", 1, nodeName="n1"),
            job("stuck", "team"),
        ],
        ["add one more node like n1", OFF.format("spot")],
    ),
    "each pod takes an attachment": (
        [
            node("n1"),
            storage.storage_class("disk"),
            storage.csi_node("n1", {storage.DRIVER: 1}),
            *queue("team", 9),
            job("stuck", "team", count=3, pod_spec={"volumes": [storage.ephemeral("tmp", "disk")]}),
        ],
        ["add 2 more nodes like n1", "run 1 pod at a time", OFF.format("default")],
    ),
    "no rack is big enough": (
        [
            *(node(name, 1, labels={"rack": name, "pool": "a"}) for name in ("n1", "n2")),
            topology("racks", "rack", HOSTNAME),
            flavor("racked", nodeLabels={"pool": "a"}, topologyName="racks"),
            *queue("team", [group(racked=9)]),
            job("stuck", "team", count=2, pod_notes=RACK),
        ],
        ["add one more node like n1", "run 1 pod at a time"],
    ),
    "a stopped queue that has no quota either": (
        [*queue("team", 0, stopPolicy="Hold"), job("stuck", "team")],
        [f"set stopPolicy to None on ClusterQueue team, and {MORE.format(1)}"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_suggestions(objects, expected):
    found = explain_job(load(flavor(), *objects), "Job", "default", "stuck", 0, "")

    assert list(map(str, found.advice.suggestions)) == expected


def explain(target, *objects):
    cluster = json.dumps([flavor(), *queue("team", 3), *objects])
    result = run_cli("explain", target, "-f", "-", "-o", "json", stdin=cluster)
    return [each["message"] for each in json.loads(result.stdout)["suggestions"]]


def test_a_workload_that_stands_alone_and_a_pod_group():
    members = [queued_pod(name, "team", 2, ("pair", 2), schedulingGates=GATE) for name in "ab"]
    alone = workload("alone", "team", [pod_set(2, 2)])
    idle = workload("idle", "team", active=False)
    smaller = "request 1500m cpu or less"

    assert explain("workload/pair", *members) == [MORE.format(1), smaller]
    assert explain("pod/a", *members) == [MORE.format(1), smaller]
    assert explain("workload/alone", alone) == [MORE.format(1), "run 1 pod at a time", smaller]
    assert explain("workload/idle", idle) == ["set spec.active to true on its Workload"]


def test_a_search_that_runs_out_of_trials_says_so():
    cluster = [flavor(), node("n1"), *queue("team", 10**6)]

    def ask(count, *flags):
        objects = json.dumps([*cluster, job("j", "team", 4, count=count)])
        return run_cli("explain", "job/j", "-f", "-", *flags, stdin=objects).stdout

    assert "ran out of trials" in ask(30_000)
    assert json.loads(ask(30_000, "-o", "json"))["searchCutShort"]
    assert not json.loads(ask(3, "-o", "json"))["searchCutShort"]


def random_queues(draw):
    objects = [flavor(), flavor("spot", nodeTaints=[taint("spot=true:NoSchedule")])]
    for name in "ab":
        quotas = group(default=draw.randint(0, 6), spot=draw.randint(0, 6))
        objects += queue(
            name,
            [quotas],
            cohort=draw.choice(["", "all"]),
            queueingStrategy=draw.choice(["BestEffortFIFO", "StrictFIFO"]),
            preemption=preempts(draw.choice(["Never", "LowerPriority"])),
        )
        objects.append(running(f"old-{name}", name, draw.randint(1, 3), draw.randint(0, 2)))
        objects.append(workload(f"rival-{name}", name, draw.randint(1, 5), draw.randint(0, 2)))
    return objects + [node(f"n{n}", draw.randint(1, 6)) for n in range(draw.randint(0, 2))]


def less_of(change):
    match change["type"]:
        case "quota":
            return change | {"nominalQuota": int(change["nominalQuota"]) - 1}
        case "pods":
            return change | {"count": change["count"] + 1}
    return less(change)


def is_admitted(cluster, probe, changes):
    cluster, probe = json.loads(json.dumps([cluster, probe]))
    named = {(each["kind"], each["metadata"]["name"]): each for each in cluster}
    for change in filter(None, changes):
        match change["type"]:
            case "quota":
                (flavors,) = named["ClusterQueue", change["clusterQueue"]]["spec"]["resourceGroups"]
                found = next(e for e in flavors["flavors"] if e["name"] == change["flavor"])
                found["resources"][0]["nominalQuota"] = change["nominalQuota"]
            case "nodeCheckOff":
                meta = named["ResourceFlavor", change["flavor"]]["metadata"]
                meta["annotations"] = {"berth/node-check": "off"}
            case "pods":
                probe["spec"] |= dict.fromkeys(("parallelism", "completions"), change["count"])
            case "localQueue":
                probe["metadata"]["labels"][QUEUE] = change["name"]
            case "priority":
                cluster.append(priority_class("mine", change["value"]))
                probe["metadata"]["labels"] |= marks(priority_class="mine")
            case _:
                apply(change, probe["spec"]["template"]["spec"], cluster)
    outcomes = simulate(load(*cluster, probe), 0).workloads
    return next(each.state for each in outcomes if each.job) == "admitted"


def test_each_suggestion_is_enough_and_none_could_be_smaller():
    seen = Counter()
    for seed in (
        *range(25),
        237,
        262,
        427,
    ):  # In the last three, one change alters what another needs.
        draw = random.Random(seed)
        cluster, probe = (
            random_queues(draw),
            job("probe", "a", draw.randint(1, 3), draw.randint(1, 4)),
        )

        found = explain_job(load(*cluster, probe), "Job", "default", "probe", 0, "").advice

        assert bool(found.suggestions) != is_admitted(cluster, probe, []), seed
        for changes in (each.to_dict()["changes"] for each in suggestions_of(found)):
            assert is_admitted(cluster, probe, changes), (seed, changes)
            for at, change in enumerate(changes):
                smaller = [*changes[:at], less_of(change), *changes[at + 1 :]]
                assert not is_admitted(cluster, probe, smaller), (seed, smaller)
                seen[change["type"]] += 1
    assert seen.keys() >= {
        "quota",
        "pods",
        "request",
        "tolerate",
        "priority",
        "localQueue",
        "addNodes",
        "nodeCheckOff",
    }, seen


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(for_workloads, "_CHEAP_RUN", 0)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_a_trial_in_its_turn_gives_the_same(objects, expected):
    # A job that the run has admitted stays so, where a run afresh would put this one first.
    is_too_late = "add 3 more nodes like n1" in expected
    test_suggestions(objects, [e for e in expected if not (is_too_late and "priority" in e)])


@pytest.mark.usefixtures("as_if_large")
def test_behind_a_long_line_it_may_go_first_and_others_are_counted():
    line = [job(f"j{n}", "team", 1) for n in range(9)]
    others = [*queue("far", 0), job("far", "far", 1)]
    objects = flavor(), *queue("team", 0), *line, *others, job("stuck", "team", 1)

    found = explain_job(load(*objects), "Job", "default", "stuck", 0, "").advice

    assert list(map(str, found.suggestions)) == [
        MORE.format(10),
        f"{MORE.format(1)}, and raise its priority to 1 or more",
    ]
    assert found.rivals == 1


def test_only_its_own_victims_are_listed():
    """More quota also lets the job ahead start, by preempting."""
    objects = [
        *queue("team", 2, preemption=preempts("LowerPriority"), queueingStrategy="StrictFIFO"),
        running("old", "team", 2, priority=0),
        workload("ahead", "team", 4, priority=5),
        workload("stuck", "team", 1, priority=3),
    ]

    found = explain_job(load(flavor(), *objects), "Workload", "default", "stuck", 0, "").advice

    assert str(found.suggestions[0]) == MORE.format(3)
