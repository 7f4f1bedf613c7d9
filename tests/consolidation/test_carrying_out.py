"""Plans are carried out on a cluster that lives through time."""

import json
import random
from itertools import pairwise

import pytest

from berth.api.core.replicas import Replicas, parse_replicas
from berth.cluster.moving.decisions import EvictToMove
from testbed import devices
from testbed.fragmented import MIXES, budget, half_full, replica
from testbed.objects import ZONE, apart, manifest, node, pod, term
from testbed.pod_groups import members, pod_group
from testbed.queues import flavor, pod_set, queue, workload
from testbed.world import START
from tests.consolidation.moving import Moving, readiness, time_of
from tests.helpers import run_cli

HOUR = 3600


def stranded(**spec):
    """Only a can be freed, by moving its two pods to b."""
    small = [replica(name, name, 1, nodeName="a", **spec) for name in ("x", "y")]
    return [node("a", zone="1"), node("b", zone="1"), *small, pod("fixed", 1, nodeName="b")]


def with_big(*more, **config):
    return Moving(*stranded(), *more, pod("big", 4), **config)


def test_room_is_made_for_a_pod_that_has_waited_five_minutes():
    world = with_big()
    world.wait(299)
    assert not world.told
    world.wait(HOUR)
    assert world.layout() == {"a": ["big"], "b": ["fixed", "x", "y"]}
    assert world.of(EvictToMove)[0].message == (
        "Evicting it from a, with room held on b, to make room for Pod default/big (move 1 of 2)"
    )
    assert world.endings() == ["Made 2 of 2 moves to make room for Pod default/big"]
    assert world.results() == ["moved", "moved"]
    assert not world.holds()


@pytest.mark.parametrize(("starts_in", "least"), [(1, 30), (200, 201)])
def test_a_move_waits_for_the_interval_and_for_the_last_replacement(starts_in, least):
    world = with_big()
    world.starts_in = starts_in
    world.wait(HOUR)
    (first, _), (second, _) = world.evictions
    assert least <= second - first <= least + 2


def test_a_replacement_lands_where_planned_though_another_node_scores_better():
    world = with_big()
    world.until_evicted()
    world.apply(node("roomy", 3, "1000Gi"))
    world.wait(HOUR)
    assert world.layout() == {"a": ["big"], "b": ["fixed", "x", "y"]}


def gang_of_two():
    return [pod_group("coscheduling", "gang", 2), *members("coscheduling", "gang", 2, 2)]


@pytest.mark.parametrize("waiter", ["pod", "gang", "job"])
def test_no_other_pod_or_job_takes_the_room_that_is_held_or_freed(waiter):
    queues = [flavor(), *queue("team", 100)]
    own = {"pod": [pod("big", 4)], "gang": gang_of_two(), "job": []}[waiter]
    objects = stranded()
    objects[2:] = [replica(n, n, 1.5, nodeName="a") for n in "xy"] + objects[4:]
    world = Moving(*objects, *queues, *own)
    if waiter == "job":
        world.submit(workload("big", "team", [pod_set(2, 2)]))
    world.until_evicted()
    world.apply(*(pod(f"thief-{n}", "500m") for n in range(4)))
    world.submit(workload("thief", "team", "500m"))
    world.wait(HOUR)
    layout = world.layout()
    assert layout["b"] == ["fixed", "x", "y"]
    assert len(layout["a"]) == (1 if waiter == "pod" else 2)
    assert not any("thief" in name for name in layout["a"])
    assert [each.partition(" to ")[0] for each in world.endings()] == ["Made 2 of 2 moves"]
    assert not world.holds()


def test_nothing_moves_for_a_job_that_lacks_quota():
    world = Moving(*stranded(), flavor(), *queue("team", 3))
    world.submit(workload("big", "team", 4))
    world.wait(HOUR)
    assert not world.told


def test_a_replacement_that_its_own_pod_keeps_out_waits_for_that_to_end():
    lone = replica("x", "x", 1, nodeName="a", affinity=apart(term(ZONE, app="x")))
    elsewhere = node("c", 2, zone="2"), pod("full", 2, nodeName="c")
    world = Moving(*stranded()[:2], lone, pod("fixed", 1, nodeName="b"), *elsewhere, pod("big", 4))
    world.until_evicted()
    world.remove(elsewhere[1])
    world.wait(HOUR)
    assert world.layout() == {"a": ["big"], "b": ["fixed", "x"]}


def test_devices_are_held_for_the_replacement_and_for_the_pod_that_waits():
    objects = [devices.device_class(), devices.claim("both", devices.request(devices.ask(count=2)))]
    for name in "ab":
        claim = devices.allocated(devices.claim(f"of-{name}"), name, "d0")
        claim["status"]["reservedFor"] = [{"resource": "pods", "name": name, "uid": name}]
        own = [{"name": "gpu", "resourceClaimName": f"of-{name}"}]
        user = replica(name, name, 1, nodeName=name, resourceClaims=own)
        objects += node(name), devices.resource_slice(name, 2), claim, user
    world = Moving(*objects, devices.claiming("wide", "both"))
    world.until_evicted()
    world.apply(devices.claim("one"), devices.claiming("thief", "one"))
    world.wait(200)
    assert sorted(world.layout().values()) == [["a", "b"], ["wide"]]
    assert world.results() == ["moved"]


def test_a_replacement_that_is_never_ready_stops_all_moves_across_a_restart():
    world = with_big()
    world.starts_in = float("inf")
    world.wait(HOUR)
    assert world.results() == ["not_ready"]
    assert "was not ready within 10m0s" in world.endings()[0]
    assert not world.holds()
    world.restart()
    world.wait(HOUR)
    ((_, first),) = world.evictions
    world.set_ready(f"{first.name}+")
    world.wait(HOUR)
    assert world.node_of("big") == "a"


def test_no_sibling_follows_a_pod_that_nothing_replaced():
    twins = [replica(name, "x", 1, nodeName="a") for name in ("x1", "x2")]
    world = Moving(node("a"), node("b"), *twins, pod("fixed", 1, nodeName="b"), pod("big", 4))
    world.replaces = False
    world.wait(3 * HOUR)
    assert len(world.evictions) == 1
    assert "nothing replaced" in world.endings()[0]
    assert not world.holds()


def test_a_refusal_frees_the_room_at_once_and_is_tried_again_later():
    world = with_big()
    world.refusal = "no"
    world.until_evicted()
    assert (world.results(), world.holds()) == (["refused"], [])
    world.refusal = ""
    world.wait(599)
    assert len(world.evictions) == 1
    world.wait(HOUR)
    assert world.node_of("big") == "a"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w, other: w.apply(budget(other, 0)), "allows no eviction"),
        (lambda w, _: w.apply(pod("late", 1, nodeName="a")), "would no longer have room"),
        (lambda w, _: w.apply(node("b", unschedulable=True)), "cannot go to b"),
        (lambda w, _: w.remove(pod("big", 4)), "no longer waits"),
        (lambda w, _: w.apply(pod("urgent", 3, priority=9)), "pod default/urgent took room"),
    ],
)
def test_a_plan_that_no_longer_holds_makes_no_more_moves(change, words):
    world = Moving(*stranded()[:4], pod("fixed", 2, nodeName="b", priority=10), pod("big", 4))
    world.until_evicted()
    world.wait(25)
    change(world, {"x": "y", "y": "x"}[world.evictions[0][1].name])
    world.wait(40)
    assert len(world.evictions) == 1
    assert words in world.endings()[0]
    assert not world.holds()


def test_a_plan_that_stops_still_gives_the_evicted_pod_its_room():
    world = with_big()
    world.until_evicted()
    world.remove(pod("big", 4))
    assert world.holds() == ["b"]
    world.wait(HOUR)
    assert world.results() == ["moved"]


@pytest.mark.parametrize("why", ["young", "critical", "sibling", "controller", "job"])
def test_these_pods_stay(why):
    objects = stranded()
    mover, more = objects[2], []
    if why == "young":
        mover["metadata"]["creationTimestamp"] = time_of(START - 1)
    elif why == "critical":
        mover["spec"]["priority"] = 2_000_000_000
    elif why == "sibling":
        more = [replica("x2", "x", 0, nodeName="b") | readiness(False)]
    elif why == "job":
        mover["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "kind": "Job"}
    world = Moving(*objects, *more, pod("big", 4))
    if why == "controller":
        world.consolidator.update(Replicas("x", "is being deleted"), True)
    world.wait(590)
    assert not world.told


def test_a_pod_that_was_moved_rests_for_a_day_and_never_goes_back():
    def crowd(name):
        return pod(f"for-{name}", 4, nodeSelector={"kubernetes.io/hostname": name})

    world = Moving(node("a"), node("b"), replica("x", "x", 1, nodeName="a"), crowd("a"))
    world.wait(HOUR)
    world.remove(crowd("a"))
    world.apply(crowd("b"), third := node("c", 1))
    world.restart()
    world.wait(22 * HOUR)
    world.remove(third)
    world.wait(4 * HOUR)
    assert world.layout() == {"b": ["x"]}
    world.apply(third)
    world.wait(HOUR)
    assert world.layout() == {"b": ["for-b"], "c": ["x"]}


def test_nodes_are_emptied_only_if_that_is_turned_on():
    world = Moving(*stranded())
    world.wait(HOUR)
    assert not world.told


@pytest.mark.parametrize("restarts", [False, True])
def test_an_emptied_node_is_used_last_for_half_an_hour(restarts):
    world = Moving(*stranded(), empties_nodes=True)
    world.wait(300)
    assert world.endings() == ["Made 2 of 2 moves to empty a"]
    if restarts:
        world.restart()
        world.wait(1)
    world.apply(small := pod("small", "100m"), large := pod("large", 2))
    assert (world.node_of("small"), world.node_of("large")) == ("b", "a")
    world.remove(small)
    world.remove(large)
    world.wait(1800)
    world.apply(pod("later", "100m"))
    assert world.node_of("later") == "a"


@pytest.mark.parametrize("seed", [0, 2])
def test_a_cluster_settles_on_fewer_nodes_through_restarts(seed):
    objects, draw = half_full(MIXES["tangled"], seed, nodes=9), random.Random(seed)
    world = Moving(*objects, empties_nodes=True, max_moves=20)
    before = sum(map(len, world.layout().values()))
    for _ in range(6):
        world.wait(draw.uniform(100, 900))
        world.restart()
        assert not world.holds()
    world.wait(HOUR)
    layout = world.layout()
    assert sum(map(len, layout.values())) == before
    assert any(len(apps) == 1 for apps in layout.values())  # Its daemon.
    assert set(world.results()) == {"moved"}
    assert not any("+" in each.name for _, each in world.evictions)
    assert all(b - a >= 30 for (a, _), (b, _) in pairwise(world.evictions))


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        ({}, {}, ""),
        ({"replicas": 3}, {}, "does not have all its pods ready"),
        ({}, {"readyReplicas": 1}, "does not have all its pods ready"),
        ({}, {"observedGeneration": 1}, "has just been changed"),
        ({}, {"updateRevision": "b", "updatedReplicas": 1}, "another version"),
        ({"template": {"spec": {"nodeName": "a"}}}, {}, "nodeName"),
    ],
)
def test_whether_a_controller_can_spare_a_pod(spec, status, words):
    whole = {"replicas": 2, "readyReplicas": 2, "observedGeneration": 2}
    body = {"metadata": {"generation": 2}, "spec": {"replicas": 2} | spec, "status": whole | status}
    found = parse_replicas(json.dumps(manifest("apps/v1", "StatefulSet", "db", **body)).encode())
    assert words in found.obstacle
    assert bool(words) == bool(found.obstacle)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"allow": ["jobs"]}, 'allow[0]: "jobs" is no class'),
        ({"moveInterval": "0s"}, "moveInterval: must be above 0"),
        ({"minPodAge": "soon"}, 'minPodAge: "soon" is not a duration'),
        ({"maxMoves": 0}, "maxMoves: 0 is not in valid range"),
        ({"emptyNode": True}, "emptyNode"),
    ],
)
def test_a_bad_configuration_is_refused_by_field(tmp_path, fields, words):
    path = tmp_path / "moves.json"
    path.write_text(json.dumps({"apiVersion": "config.berth/v1", "kind": "Consolidation"} | fields))
    result = run_cli("config", "check", str(path))
    assert result.exit_code == 1
    assert words in result.output.replace("\n  ", ": ")


def test_only_this_controller_may_evict_and_it_needs_the_scheduler():
    assert "pods/eviction" not in run_cli("manifests", "--controllers=pods,admission").stdout
    assert "pods/eviction" in run_cli("manifests", "--controllers=pods,consolidation").stdout
    assert (
        '"consolidation" needs "pods"' in run_cli("manifests", "--controllers=consolidation").stderr
    )
