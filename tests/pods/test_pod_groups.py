"""A gang's pods are bound together or not at all, whichever kind of group names them."""

import json
import random

import pytest
from msgspec.structs import replace

from berth.api.registry import KINDS
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.offline.pruning import prune
from berth.pods.decisions import Bind, GroupAttempt, GroupChanged, Wait
from testbed.objects import HOSTNAME, ZONE, apart, app, near, node, pod, scheduler_config, term
from testbed.pod_groups import VERSIONS, member, members, pod_group
from testbed.storage import DRIVER, NO_PROVISIONER, claim, csi_node, storage_class, using, volume
from tests.helpers import explanations, outcomes, placements, run_cli

TOO_FEW = "waiting for minCount pods from a gang to appear in scheduling queue"
TASK = "volcano.sh/task-spec"
every_api = pytest.mark.parametrize("api", VERSIONS)


def placed(*objects):
    return {name: on for name, on in placements(*objects).items() if on}


def messages(*objects):
    return {each.message for each in outcomes(*objects).values()}


def parse(manifest):
    return KINDS[manifest["apiVersion"], manifest["kind"]].parse(json.dumps(manifest).encode())


class Cluster:
    """An engine in which time passes, and no write is made until a test says so."""

    def __init__(self, *objects):
        self.engine, self.now = Scheduler(configure(None)).pods, 1.0
        self.add(*objects)

    def add(self, *objects):
        for each in objects:
            self.engine.update(parse(each))

    def decide(self, after=0):
        self.now += after
        found = []
        for each in iter(lambda: self.engine.decide(self.now), None):
            found += each.decisions if isinstance(each, GroupAttempt) else [each]
        return [each for each in found if isinstance(each, Bind | Wait)]

    def bound(self, after=0):
        return {each.pod.name: each.node for each in self.decide(after) if isinstance(each, Bind)}


@every_api
def test_enough_pods_are_bound_or_none(api):
    group, pods = pod_group(api, "g", 3), members(api, "g", 4, 3)

    assert placed(node("a", 8), group, *pods, pod("other", 8)) == {"other": "a"}
    assert placed(node("a", 9), group, *pods) == {"g0": "a", "g1": "a", "g2": "a"}
    assert len(placed(node("a", 12), group, *pods)) == 4
    assert messages(node("a", 12), group, *pods[:2]) == {TOO_FEW}
    what = "workload" if api == "1.35" else "pod group"
    assert messages(node("a", 12), *pods) == {
        f'waiting for pods\'s {what} "g" to appear in scheduling queue'
    }


@every_api
def test_a_snapshot_keeps_the_group(api):
    objects = node("a", 8), pod_group(api, "g", 3), *members(api, "g", 3, 3)
    pruned = [
        json.loads(prune(KINDS[each["apiVersion"], each["kind"]], json.dumps(each).encode()))
        for each in objects
    ]

    assert messages(*pruned) == messages(*objects)
    assert not placed(*pruned)


def test_groups_of_one_name_are_apart():
    pods = member("volcano", "g", "v", 1), member("coscheduling", "g", "c", 1)
    groups = pod_group("volcano", "g", 1), pod_group("coscheduling", "g", 2)
    replicas = [
        member("1.35", "w", name, workloadRef=ref | {"podGroupReplicaKey": name[0]})
        for ref in [{"name": "w", "podGroup": "workers"}]
        for name in ("x1", "x2", "y1")
    ]

    assert placed(node("a"), *groups, *pods) == {"v": "a"}
    assert placed(node("a"), pod_group("1.35", "w", 2), *replicas).keys() == {"x1", "x2"}


def test_a_controllers_pods_join_by_its_template():
    job = app("Job", "train", member("coscheduling", "g", "t", 3), parallelism=3)

    assert not placed(node("a", 8), pod_group("coscheduling", "g", 3), job)
    assert len(placed(node("a", 9), pod_group("coscheduling", "g", 3), job)) == 3


@pytest.mark.parametrize(
    ("api", "spec", "named"),
    [
        ("1.36", {"schedulingConstraints": {"topology": [{"key": ZONE}]}}, "schedulingConstraints"),
        ("1.36", {"disruptionMode": "PodGroup"}, "disruptionMode"),
        ("1.36", {"resourceClaims": [{"name": "link"}]}, "resourceClaims"),
        ("1.37", {"disruptionMode": {"all": {}}}, "disruptionMode"),
        ("1.37", {"parentCompositePodGroupName": "p"}, "parentCompositePodGroupName"),
        ("1.37", {"priority": 5}, "priority"),
        ("1.37", {"disruptionMode": {"single": {}}, "priority": 0}, None),
        ("coscheduling", {"yetToCome": 1}, "yetToCome"),
        ("coscheduling", {"scheduleTimeoutSeconds": 10}, None),
        ("volcano", {"queue": "research"}, "queue"),
        ("volcano", {"priorityClassName": "high"}, "priorityClassName"),
        ("volcano", {"networkTopology": {"mode": "hard"}}, "networkTopology"),
        ("volcano", {"subGroupPolicy": [{"name": "s"}]}, "subGroupPolicy"),
        ("volcano", {"queue": "default", "minResources": {"count/pods": 2, "cpu": 2}}, None),
    ],
)
def test_a_field_that_is_not_honoured_is_named(api, spec, named):
    [message] = messages(node("a"), pod_group(api, "g", 2, **spec), *members(api, "g", 2, 1))

    assert f"spec.{named}" in message if named else message == ""


def test_pods_that_disagree_wait():
    twice = member("1.36", "g", "p", labels={"scheduling.x-k8s.io/pod-group": "h"})
    pods = member("1.36", "g", "p"), member("1.36", "g", "q", schedulerName="other")
    config = scheduler_config(extenders=[{"urlPrefix": "http://127.0.0.1", "filterVerb": "f"}])
    cluster = node("a"), pod_group("1.36", "g", 2)

    assert "names two pod groups" in messages(*cluster, twice).pop()
    assert "should have the same .spec.schedulerName" in messages(*cluster, *pods).pop()
    assert "extender" in messages(*cluster, config, *members("1.36", "g", 2)).pop()


def test_the_minimum_of_resources_and_of_each_task():
    def group(**spec):
        return pod_group("volcano", "g", 2, **spec)

    workers = members("volcano", "g", 2, 1, labels={TASK: "worker"})
    chief = member("volcano", "g", "chief", 4, labels={TASK: "chief"})
    tasks = group(minTaskMember={"chief": 1, "worker": 1})

    assert len(placed(node("a", 4), group(minResources={"cpu": 4}), *workers)) == 2
    assert messages(node("a", 4), group(minResources={"cpu": 5}), *workers) == {
        "pod group is unschedulable, the cluster has less cpu free than minResources"
    }
    assert messages(node("a"), tasks, *workers) == {
        'waiting for minTaskMember pods of "chief" to appear'
    }
    assert not placed(node("a", 4), tasks, *workers, chief)
    assert placed(node("a", 5), tasks, *workers, chief).keys() == {"chief", "g0"}


def test_an_unlucky_order_does_not_keep_a_gang_waiting():
    small, big = member("1.36", "g", "small", 1), member("1.36", "g", "big", 8)
    together = members("1.36", "g", 3, 2, labels={"a": "b"}, affinity=near(term(ZONE, a="b")))
    zones = node("a", 5, zone="x"), *(node(name, 2, zone="y") for name in "bcd")

    assert placed(node("a", 8), node("b", 1), pod_group("1.36", "g", 2), small, big) == {
        "small": "b",
        "big": "a",
    }
    assert set(placed(*zones, pod_group("1.36", "g", 3), *together).values()) == set("bcd")


def test_victims_go_only_if_the_whole_gang_then_fits():
    def evicted(least, *more, **spec):
        nodes = [node(name) for name in "abc"]
        low = pod("low-a", 4, nodeName="a", priority=0), pod("low-b", 4, nodeName="b", priority=1)
        pods = members("1.37", "g", 3, 4, priority=5)
        found = outcomes(*nodes, *low, *more, pod_group("1.37", "g", least, **spec), *pods).values()
        return sum(bool(e.node) for e in found), {v.name for e in found for v in e.preempted}

    high = pod("high", 4, nodeName="c", priority=9)

    assert evicted(3) == (3, {"low-a", "low-b"})
    assert evicted(3, high) == (0, set())
    assert evicted(2, high) == (2, {"low-a", "low-b"})
    assert evicted(3, preemptionPolicy="Never") == (0, set())


def test_a_gang_keeps_its_room_and_chooses_no_more_victims_while_they_leave():
    low = [pod(f"low-{name}", 4, nodeName=name, priority=0) for name in "bcd"]
    gang = pod_group("1.36", "g", 3), *members("1.36", "g", 3, 4, priority=5)
    cluster = Cluster(*map(node, "abcd"), *low, *gang)

    waits = cluster.decide()
    first, second = (victim for each in waits for victim in each.victims)
    nominated = {each.pod.name: each.nomination for each in waits}
    cluster.add(pod("rival", 4, priority=5, preemptionPolicy="Never"))
    later = []
    for victim in first, second:
        cluster.engine.update(replace(victim, terminating=True, being_preempted=True))
        later += cluster.decide(after=20)
    cluster.engine.remove(first)
    later += cluster.decide(after=20)
    cluster.engine.remove(second)

    assert set(nominated.values()) == {"a", first.node_name, second.node_name}
    assert all(isinstance(each, Wait) and not each.victims for each in later)
    assert cluster.bound(after=20) == nominated


def test_a_gang_starts_whatever_comes_last():
    parts = [node("a"), pod_group("volcano", "g", 3), *members("volcano", "g", 3, 1)]
    for seed in range(30):
        random.Random(seed).shuffle(parts)
        cluster = Cluster()
        for each in parts:
            assert cluster.bound(after=2) == {}
            cluster.add(each)
        assert len(cluster.bound(after=2)) == 3


def test_a_lowered_minimum_lets_the_pods_go():
    cluster = Cluster(node("a"), pod_group("volcano", "g", 3), *members("volcano", "g", 2, 1))
    assert [each.is_gated for each in cluster.decide()] == [True, True]

    cluster.add(pod_group("volcano", "g", 1))

    assert len(cluster.bound(after=2)) == 2


def test_a_refused_pod_keeps_its_room_and_follows_the_others():
    cluster = Cluster(node("a"), pod_group("volcano", "g", 2), *members("volcano", "g", 2, 2))
    assert len(cluster.bound()) == 2

    cluster.engine.refuse("default/g1", cluster.now)
    cluster.add(pod("rival", 2))

    assert cluster.bound() == {}
    assert cluster.bound(after=2) == {"g1": "a"}


def test_each_refusal_is_reported_since_a_retry_withdraws_the_last_one():
    cluster = Cluster(node("a"), pod_group("volcano", "g", 2), *members("volcano", "g", 2, 2))
    assert len(cluster.bound()) == 2

    for _ in range(3):
        cluster.engine.refuse("default/g1", cluster.now)
        assert isinstance(cluster.engine.decide(cluster.now), GroupChanged)
        assert cluster.bound(after=20) == {"g1": "a"}


def test_the_rest_of_a_gang_that_is_partly_bound_go_first():
    started, rest = member("1.36", "g", "g0", 2, nodeName="a"), member("1.36", "g", "g1", 2)

    assert Cluster(
        node("a"), pod("older", 2), rest, started, pod_group("1.36", "g", 2)
    ).bound() == {"g1": "a"}


def test_volcano_counts_the_pods_that_have_succeeded():
    group = pod_group("volcano", "g", 3) | {"status": {"succeeded": 2}}
    last = member("volcano", "g", "last", 1)
    cluster = Cluster(node("a"), group, last)

    assert placed(node("a"), group, last) == {"last": "a"}
    assert cluster.bound() == {}  # Live, that count may be of an earlier run.
    cluster.engine.groups.set_succeeded(parse(last).group.key, 2)
    assert cluster.bound(after=2) == {"last": "a"}


def test_a_gang_over_its_budget_of_work_lets_other_pods_go(monkeypatch):
    monkeypatch.setattr("berth.pods.groups.trial.ONE_TRIAL", 500)
    pods = node("a"), *members("1.36", "g", 100), pod("other")

    found = outcomes(pod_group("1.36", "g", 100), *pods)

    assert "over its budget of work" in found["g0"].message
    assert [name for name, each in found.items() if each.node] == ["other"]
    assert len(placed(pod_group("1.36", "g", 5), *pods)) == 101


@pytest.mark.parametrize("seed", range(20))
def test_no_gang_is_split_and_nothing_is_remembered(seed):
    rng = random.Random(seed)
    least = {name: rng.randint(1, 5) for name in "fghi"}
    objects = [node(f"n{index}", rng.randint(2, 8)) for index in range(4)]
    for name, count in least.items():
        more = {"affinity": apart(term(HOSTNAME, of=name))} if rng.random() < 0.3 else {}
        objects.append(pod_group("1.36", name, count))
        objects += (
            member("1.36", name, f"{name}{at}", rng.randint(1, 3), labels={"of": name}, **more)
            for at in range(rng.randint(1, 6))
        )
    rng.shuffle(objects)
    cluster, bound = Cluster(), {}
    for each in objects:
        cluster.add(each)
        bound |= cluster.bound(after=2)
        for name, count in least.items():
            assert not 0 < sum(each.startswith(name) for each in bound) < count
    for each in objects:
        cluster.engine.remove(parse(each))

    groups = cluster.engine.groups
    assert not (groups.members or groups.key_of or groups.changed)


def test_explain_and_capacity_speak_of_the_whole_gang(tmp_path):
    pods = members("1.36", "g", 3, 3)
    objects = node("a", 8), pod_group("1.36", "g", 3), *pods
    (cluster := tmp_path / "cluster.json").write_text(json.dumps(objects))
    (template := tmp_path / "pod.json").write_text(json.dumps(member("1.36", "g", "more", 1)))

    found = json.loads(run_cli("explain", "g0", "-f", cluster, "-o", "json").stdout)
    counted = json.loads(run_cli("capacity", template, "-f", cluster, "-o", "json").stdout)

    assert found["best"] == []
    assert found["message"].endswith("its pod g2, 0/1 nodes are available: 1 Insufficient cpu.")
    assert [found["podGroup"][key] for key in ("needed", "fitting", "starts")] == [3, 2, False]
    assert [each["message"] for each in found["suggestions"]] == [
        "request 2666m cpu or less",
        "add one more node like a",
    ]
    assert "the nodes have room for 2 whole gangs" in " ".join(counted["notes"])
    assert explanations(node("a", 9), *objects[1:])["g2"].group.starts


def test_a_gang_that_does_not_fit_keeps_no_volume():
    volumes = storage_class("local", NO_PROVISIONER), volume("only", "local")
    claims = [claim(name, "local") for name in ("x", "y", "z")]
    pods = [member("1.36", "g", name, volumes=using(name)) for name in "xy"]
    cluster = node("a"), *volumes, *claims, pod_group("1.36", "g", 2), *pods

    assert placed(*cluster, pod("z", volumes=using("z"))) == {"z": "a"}
    assert placed(*cluster, volume("second", "local")) == {"x": "a", "y": "a"}


def test_no_suggestion_leaves_the_minimum_of_resources_unmet(tmp_path):
    group = pod_group("coscheduling", "g", 3, minResources={"cpu": 9})
    objects = node("a", 8), group, *members("coscheduling", "g", 3, 3)
    (cluster := tmp_path / "cluster.json").write_text(json.dumps(objects))

    found = json.loads(run_cli("explain", "g0", "-f", cluster, "-o", "json").stdout)

    assert [each["message"] for each in found["suggestions"]] == ["add one more node like a"]


@pytest.mark.parametrize(
    ("mode", "keys", "zones", "count"),
    [
        ("ReadWriteMany", None, "aab", 3),
        ("ReadOnlyMany", None, "aab", 3),
        ("ReadWriteMany", [ZONE], "aaa", 3),
        ("ReadWriteMany", [ZONE], "aab", 0),
        ("ReadWriteOnce", None, "aaa", 0),
    ],
)
def test_a_gang_that_shares_a_new_claim_goes_as_far_as_its_volume(mode, keys, zones, count):
    objects = [storage_class("nas"), claim("data", "nas", accessModes=[mode])]
    for index, zone in enumerate(zones):
        objects.append(node(f"n{index}", 4, labels={ZONE: zone}))
        if keys:
            objects.append(drivers := csi_node(f"n{index}", {DRIVER: None}))
            drivers["spec"]["drivers"][0]["topologyKeys"] = keys
    pods = [member("volcano", "g", f"g{index}", 4, volumes=using("data")) for index in range(3)]

    assert len(placed(*objects, pod_group("volcano", "g", 3), *pods)) == count
