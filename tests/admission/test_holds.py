"""Whole jobs as time passes: holds, their loss and their end."""

import math
import random

import pytest

from berth.admission.gang import portions
from berth.cluster.changes import EvictionFailed
from berth.pods.budget import ONE_ATTEMPT
from testbed import storage
from testbed.objects import GPU, HOSTNAME, app, container, node, owned_by, pod, taint
from testbed.queues import (
    admission_check,
    flavor,
    group,
    pod_set,
    preempts,
    queue,
    topology,
    workload,
)
from testbed.world import START, World

OWN = preempts("LowerPriority")


def world(*sizes, quota=99, notes=None, setup=(), policy=None, **options):
    default = flavor()
    default["metadata"]["annotations"] = notes or {}
    machines = (node(f"n{i}", cpu) for i, cpu in enumerate(sizes))
    return World(default, *setup, *queue("q", quota, **policy or {}), *machines, **options)


def gang(name, cpu, count, priority=0, at=0):
    return workload(name, "q", [pod_set(cpu, count)], priority, at)


def endings(w, name):
    return [run.ending for run in w.runs if run.name == name]


def why(w, name):
    return w.workload(name).status.condition("QuotaReserved", "False")


def test_room_is_held_from_admission_until_the_pods_are_bound_across_a_restart():
    w = world(4, 4, pods_after=10)
    w.submit(gang("g", 3, 2))
    w.wait(1)
    w.visit(pod("rival", 2), 99)
    w.restart()
    w.wait(1)
    assert (w.holds(), w.node_of("rival")) == (["n0", "n1"], "")
    w.wait(9)
    assert (w.holds(), w.runs[0].whole_at) == ([], START + 10)


def test_a_pod_first_seen_on_its_holds_node_frees_the_volume_that_it_did_not_take():
    local = storage.storage_class("local", storage.NO_PROVISIONER)
    disks = [storage.volume("disk", "local") | storage.AVAILABLE, storage.claim("data", "local")]
    w = world(4, pods_after=999, setup=[local, *disks])
    own = {"volumes": [storage.ephemeral("own", "local")]}
    w.submit(workload("g", "q", [pod_set(1, spec=own)]))
    w.wait(1)
    w.apply(pod("rival", 1, volumes=storage.using("data")))
    w.wait(20)
    assert (w.holds(), w.node_of("rival")) == (["n0"], "")
    w.apply(w.pod_of("g", "g-0", nodeName="n0"))
    w.wait(20)
    assert (w.holds(), w.node_of("rival")) == ([], "n0")


def test_a_restart_finds_room_again_for_every_workload_that_had_it():
    w = world(7, 7, pods_after=10)
    for index, cpu in enumerate((3, 3, 2, 2, 2, 2)):  # Packed afresh, the last would not fit.
        w.submit(gang(f"w{index}", cpu, 1))
        w.wait(1)
    w.restart()
    w.wait(20)
    assert [(run.ending, run.whole_at < math.inf) for run in w.runs] == [("", True)] * 6


@pytest.mark.parametrize("change", ["a pod leaves", "a node comes", "a taint goes"])
def test_a_workload_that_was_refused_for_nodes_wakes_when(change):
    w = world(4)
    w.apply(
        blocker := pod("blocker", 1, nodeName="n0"), node("n1", 4, taints=[taint("x:NoSchedule")])
    )
    w.submit(gang("g", 4, 1))
    w.wait(100)
    assert why(w, "g").reason == "WaitingForNodes"
    if change == "a pod leaves":
        w.remove(blocker)
    else:
        w.apply(node("n1" if change == "a taint goes" else "n2", 4))
    assert w.workload("g").is_admitted


@pytest.mark.parametrize(("spare", "ending"), [(1, "NodeFailures"), (4, "")])
def test_a_lost_node_moves_a_hold_or_requeues_the_whole(spare, ending):
    w = world(4, 4, pods_after=10)
    w.submit(gang("g", 4, 2))
    w.wait(1)
    w.apply(node("spare", spare))
    w.remove(node("n0"))
    w.wait(20)
    (run,) = w.runs
    if spare > 1:
        assert (run.ending, run.whole_at) == (ending, START + 10)
    else:
        assert (run.ending, run.pods, w.holds()) == ("NodeFailures", {}, [])
        assert "room for 1 of 2 pods" in w.workload("g").status.condition("Evicted").message


@pytest.mark.parametrize(("spare", "ending"), [(1, "NodeFailures"), (4, "")])
def test_the_replacement_of_a_drained_pod_gets_a_node_or_the_job_is_requeued(spare, ending):
    w = world(4, 4)
    w.submit(gang("g", 4, 2))
    w.wait(5)
    w.apply(node("spare", spare), node("n0", 4, unschedulable=True))
    w.end_pod(next(uid for uid, each in w.runs[0].pods.items() if each.node_name == "n0"))
    w.wait(60)
    assert endings(w, "g") == [ending]
    assert sorted(p.node_name for p in w.pods.placed.values()) == (
        [] if ending else ["n1", "spare"]
    )


def test_the_room_of_a_pod_that_ends_is_kept_for_the_next_of_its_job():
    w = world(4, 4, pods_after=40)
    w.submit(gang("g", 4, 2))
    w.wait(45)
    w.visit(pod("rival", 1), 999)
    w.end_pod(next(iter(w.runs[0].pods)))
    w.wait(60)
    assert w.node_of("rival") == ""
    assert [bool(each.node_name) for each in w.runs[0].pods.values()] == [True, True]


@pytest.mark.parametrize(
    ("sizes", "expected"), [((4, 3, 4), [""]), ((8, 3), [""]), ((4, 3), ["NodeFailures"])]
)
def test_pods_that_a_webhook_makes_larger_start_whole_or_not_at_all(sizes, expected):
    w = world(*sizes)
    w.webhook = lambda spec: spec["containers"].append(container(1, name="sidecar"))
    w.submit(gang("g", 3, 2))
    w.wait(3000)
    assert endings(w, "g") == expected, "and it is not let in again on its template's word"
    assert w.runs[0].first_bound_at == w.runs[0].whole_at


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("has_plugin", [True, False])
def test_pods_tolerate_their_resources_taint_until_one_shows_otherwise(has_plugin, count):
    """GKE and EKS run ExtendedResourceToleration, so their users' templates have no toleration."""
    machine = node("n", 8, allocatable={GPU: 8}, taints=[taint(f"{GPU}=present:NoSchedule")])
    w = World(flavor(), *queue("q", [group(default={"cpu": 8, GPU: 8})]), machine)
    if has_plugin:
        given = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
        w.webhook = lambda spec: spec.update(tolerations=[given])
    pods = pod_set(1, count)
    pods["template"]["spec"]["containers"] = [container(1, gpus=1)]
    w.submit(workload("first", "q", [pods]), 10)
    w.submit(workload("second", "q", [pods]), 10, after=100)
    w.wait(3000)
    if has_plugin:
        assert endings(w, "first") == endings(w, "second") == ["Succeeded"]
    else:
        assert (endings(w, "first"), endings(w, "second")) == (["NodeFailures"], [])
        assert "untolerated taint" in why(w, "second").message


def test_a_preemptor_keeps_the_flavors_that_it_preempted_for():
    """With its victim gone, `own` would rather borrow, and so takes its turn after the victim."""
    reclaims = preempts("Never", "Any")
    w = World(
        *(flavor("a"), flavor("b"), node("n", 99)),
        *queue("z", [group(a=4, b=1)], "c", preemption=reclaims),
        *queue("x", [group(a=1)], "c"),
    )
    w.submit(workload("borrower", "x", 4, priority=1), 100)
    w.submit(workload("own", "z", [pod_set(4, name="big"), pod_set(1)]), 100, after=50)
    w.wait(300)
    assert [(each.name, each.ending) for each in w.runs] == [
        ("borrower", "Preempted"),
        ("own", "Succeeded"),
        ("borrower", "Succeeded"),
    ]


def test_a_preemptor_holds_its_victims_room_and_takes_no_more_while_they_terminate():
    w = world(4, 4, 4, policy={"preemption": OWN})
    for name in "abc":
        w.submit(gang(name, 3, 1))
    w.wait(5)
    w.submit(gang("vip", 4, 2, priority=9))
    for second in range(1, 40):
        w.visit(pod(f"small{second}", 1), 500, after=second)
    w.wait(10)
    assert why(w, "vip").reason == "WaitingForPreemptedWorkloads"
    w.restart()
    w.wait(30)
    assert sorted(run.ending for run in w.runs) == ["", "", "Preempted", "Preempted"]
    assert w.running["vip"].whole_at == START + 5 + 30 + 1


def test_holds_end_when_the_pods_are_not_ready_in_time():
    w = world(4, waitForPodsReady={"timeout": "1m"})
    w.apply(gang("no-pods", 4, 1))
    w.visit(pod("rival", 1), 999)
    w.wait(59)
    assert w.node_of("rival") == ""
    w.wait(5)
    assert (w.node_of("rival"), w.holds()) == ("n0", [])


@pytest.mark.parametrize(("rival_stays", "is_admitted"), [(70, True), (999, False)])
def test_holds_that_await_a_check_time_out_and_the_room_must_be_found_again(
    rival_stays, is_admitted
):
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}}
    w = world(
        4, setup=[admission_check("budget")], policy=checks, waitForPodsReady={"timeout": "1m"}
    )
    w.submit(gang("g", 4, 1))
    w.visit(pod("rival", 1), rival_stays, after=1)
    w.wait(59)
    assert (w.node_of("rival"), w.holds()) == ("", ["n0"])
    w.wait(5)
    assert (w.node_of("rival"), w.holds()) == ("n0", [])
    w.wait(20)
    w.edit("g", "status", admissionChecks=[{"name": "budget", "state": "Ready"}])
    assert w.workload("g").is_admitted == is_admitted
    assert w.holds() == ["n0"] * is_admitted


def stream(w, seconds, **fields):
    """Every node always has some small pod on it."""
    for second in range(0, seconds, 2):
        w.visit(pod(f"small{second}", 1, **fields), 20, after=second)


@pytest.mark.parametrize(("notes", "gets_in"), [({}, True), ({"berth/hold-after": "never"}, False)])
def test_a_large_gang_gets_in_against_a_stream_of_small_pods(notes, gets_in):
    w = world(4, 4, 4, 4, notes=notes)
    stream(w, 300)
    w.submit(gang("g", 4, 3), after=30)
    w.wait(120)
    assert [run.whole_at < math.inf for run in w.runs] == [True] * gets_in
    assert not w.holds()


def test_no_node_is_left_to_empty_if_its_pods_will_never_end():
    w = world(4, 4)
    owner = owned_by(app("ReplicaSet", "web", pod("web")))
    w.apply(pod("web", 1, metadata=owner, nodeName="n0"))
    stream(w, 100)
    w.submit(gang("g", 4, 2))
    for _ in range(90):
        w.wait(1)
        assert not w.holds()


def test_a_node_reservation_gives_way_to_a_higher_workload_and_ends_if_nodes_do_not_empty():
    w = world(4, 4, 1, waitForPodsReady={"timeout": "5m"})
    w.apply(pod("slow", 1, nodeName="n0"))
    for second in range(0, 900, 5):
        w.visit(pod(f"tick{second}", 1, nodeName="n2"), 2, after=second)
    w.submit(gang("g", 4, 2))
    w.submit(gang("equal", 2, 1, at=60), after=60)
    w.submit(gang("higher", 2, 1, priority=1), 10, after=60)
    w.wait(200)
    assert (w.holds(), [run.name for run in w.runs]) == (["n0", "n1"], ["higher"])
    w.wait(200)
    assert (w.holds(), [run.name for run in w.runs]) == ([], ["higher", "equal"])


def test_two_gangs_that_each_need_most_of_the_cluster_take_turns():
    w = world(4, 4, 4, 4)
    stream(w, 400)
    for name in "ab":
        w.submit(gang(name, 4, 3), 30, after=30)
    w.wait(400)
    assert [run.ending for run in w.runs] == ["Succeeded"] * 2


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_no_job_is_half_started_no_node_overfull_and_all_finish(seed):
    chance = random.Random(seed)
    w = world(*[8] * 5, quota=chance.choice((30, 99)), policy={"preemption": OWN})
    for index in range(30):
        sets = [
            pod_set(chance.choice((1, 2, 4, 8)), chance.randint(1, 3), name)
            for name in ("a", "b")[: chance.randint(1, 2)]
        ][: 1 + (index % 2)]
        if sum(each["count"] for each in sets) > 3:
            del sets[1]
        made = workload(f"w{index}", "q", sets, chance.randint(0, 2), index)
        w.submit(made, chance.uniform(10, 200), after=chance.uniform(0, 600))
        priority = chance.choice((0, 0, 5))
        visitor = pod(f"p{index}", chance.choice((1, 3)), priority=priority)
        w.visit(visitor, chance.uniform(5, 100), after=chance.uniform(0, 600))
    for _ in range(3):
        w.later(chance.uniform(0, 900), w.restart)
    for _ in range(200):
        w.wait(5)
        for row in w.pods._state.nodes:
            assert sum(dict(p.usage)["cpu"] for p in row.pods.values() if not p.is_hold) <= 8000
    w.wait(9000)
    assert sum(run.ending == "Succeeded" for run in w.runs) == 30
    assert not w.holds()
    # A pod that has room held behind a terminating one may come that much later than the rest.
    assert all(min(r.whole_at, r.ended_at) <= r.first_bound_at + 40 for r in w.runs)


STRICT = {"queueingStrategy": "StrictFIFO"}


def test_a_job_that_may_shrink_waits_for_nodes_when_its_smallest_size_has_quota():
    w = world(4, quota=4)
    w.apply(blocker := pod("blocker", 4, nodeName="n0"))
    w.submit(workload("g", "q", [pod_set(1, 8, minCount=2)]))
    w.wait(100)
    assert why(w, "g").reason == "WaitingForNodes"
    w.remove(blocker)
    assert w.holds() == ["n0"] * 4


def test_a_new_head_of_a_strict_queue_takes_over_the_room_that_the_last_one_held():
    w = world(4, 4, policy={"preemption": OWN} | STRICT)
    for second, (name, priority) in enumerate((("low", 0), ("stays", 7), ("mid", 5), ("top", 9))):
        w.submit(gang(name, 4, 1, priority), after=5 * second)
    w.wait(200)
    assert {run.name: run.ending for run in w.runs} == {"low": "Preempted", "stays": "", "top": ""}


def test_a_node_reservation_does_not_keep_the_head_of_a_strict_queue_from_empty_nodes():
    w = world(4, 4, policy=STRICT)
    stream(w, 60)
    w.submit(gang("g", 4, 2, at=100), 10, after=10)
    while not w.holds():
        w.wait(1)
    w.submit(gang("older", 4, 1), 10)
    w.wait(200)
    assert [run.name for run in w.runs] == ["older", "g"]


def test_a_node_reservation_ends_when_its_quota_is_gone():
    w = world(4, 4, 3, quota=8)
    stream(w, 60)
    w.submit(gang("g", 4, 2), after=10)
    while not w.holds():
        w.wait(1)
    w.submit(gang("for-ever", 1, 1))
    w.wait(200)
    assert (why(w, "g").reason, w.holds()) == ("WaitingForQuota", [])


def test_nobody_is_preempted_for_the_successor_of_a_pod_that_may_have_finished():
    w = world(4, 4, 4)
    w.apply(pod("bystander", 4, nodeName="n2"))
    w.submit(workload("g", "q", [pod_set(4, 2, spec={"priority": 100})]))
    w.wait(5)
    first = next(iter(w.runs[0].pods.values()))
    w.remove(pod(first.name))
    w.apply(node(first.node_name, 4, unschedulable=True))
    w.wait(100)
    assert (w.node_of("bystander"), endings(w, "g")) == ("n2", [""])


def test_a_pod_that_could_not_be_evicted_is_tried_again():
    w = world(4)
    w.apply(pod("low", 4, nodeName="n0"))
    end_pod = w.end_pod

    def refuse_once(uid, is_preempted):
        w.end_pod = end_pod
        w.scheduler.apply(EvictionFailed(w.pods.placed[uid], "refused", w.now))

    w.end_pod = refuse_once
    w.submit(workload("g", "q", [pod_set(4, 1, spec={"priority": 100})]))
    w.wait(60)
    assert w.runs[0].admitted_at == START + 10 + 30


def test_no_second_victim_is_taken_while_the_watch_on_pods_lags():
    w = world(4, 4, policy={"preemption": OWN})
    w.submit(gang("a", 4, 1))
    w.submit(gang("b", 4, 1, priority=1))
    end_pod = w.end_pod
    w.end_pod = lambda uid: w.later(1, lambda: end_pod(uid))
    w.submit(gang("vip", 4, 1, priority=9), after=5)
    w.wait(100)
    assert {run.name: run.ending for run in w.runs} == {"a": "Preempted", "b": "", "vip": ""}


def test_a_preemptor_keeps_its_nomination_while_its_scan_passes_an_earlier_flavor():
    flavors = [flavor(each, nodeLabels={"pool": each}, topologyName="t") for each in "ab"]
    machines = [node(f"{each}0", 4, labels={"pool": each}) for each in "ab"]
    setup = queue("q", [group(a=99, b=99)], preemption=OWN)
    w = World(*flavors, topology("t", HOSTNAME), *setup, *machines)
    for second, (name, priority) in enumerate((("top", 9), ("low", 0), ("mid", 5))):
        w.submit(gang(name, 4, 1, priority), after=5 * second)
    w.wait(20)
    assert w.holds() == ["b0"]
    w.wait(40)
    assert list(w.running) == ["top", "mid"]


@pytest.mark.parametrize("size", [6, 300])
def test_a_search_for_victims_has_one_budget_and_takes_none_in_vain(size):
    """Host ports make the ceiling useless, so each set of victims costs a trial."""
    port = {"containers": [container(1, ports=[{"containerPort": 80, "hostPort": 80}])]}
    w = world(*[8] * size, quota=9999, policy={"preemption": OWN}, pods_after=math.inf)
    for index in range(size // 2):
        w.submit(workload(f"v{index}", "q", [pod_set(1, 2, spec=port)], priority=index))
    w.wait(1)
    w.submit(workload("big", "q", [pod_set(1, size * 2 // 3, spec=port)], priority=999))
    before = w.pods.placer.work

    w.wait(1)

    assert 0 < w.pods.placer.work - before < ONE_ATTEMPT
    preempted = [w.workload(f"v{i}").status.condition("Preempted") for i in range(size // 2)]
    assert list(map(bool, preempted)) == [True] * (size // 3) + [False] * (size // 6)
    assert w.workload("big").is_admitted


def test_the_large_heads_of_a_cohort_are_tried_in_their_order_over_several_steps(monkeypatch):
    """The first fails its trial and stays a head. There is room for two of the others."""
    monkeypatch.setattr(portions, "_MOST_PODS", 5)
    port = {"containers": [container(1, ports=[{"containerPort": 80, "hostPort": 80}])]}
    queues = (e for i in range(4) for e in queue(f"q{i}", 9, "all", queueingStrategy="StrictFIFO"))
    w = world(8, setup=queues, pods_after=math.inf)
    for i in range(4):
        pods = pod_set(1, 4, spec=port if i == 3 else None)
        w.submit(workload(f"w{i}", f"q{i}", [pods], priority=i))
    tried, step = [], w.scheduler.step

    def counting(*arguments):
        before, decisions = w.pods.placer.work, step(*arguments)
        tried.append(w.pods.placer.work - before)
        return decisions

    monkeypatch.setattr(w.scheduler, "step", counting)
    w.wait(1)

    assert [w.workload(f"w{i}").is_admitted for i in range(4)] == [False, True, True, False]
    assert 0 < max(tried) < 5 * 20  # A pod's trial counts for less than 20.


def test_a_workload_that_lacks_room_is_tried_again_only_when_its_own_nodes_gain_some():
    pools = (node(f"n{pool}", 4, labels={"pool": pool}) for pool in "ab")
    busy = [pod(f"on-{pool}", 3, nodeName=f"n{pool}") for pool in "ab"]
    w = World(flavor(nodeLabels={"pool": "a"}), *queue("q", 99), *pools, *busy)
    w.submit(gang("waits", 2, 1))
    w.wait(1)
    decisions, carry_out = [], w.carry_out
    w.carry_out = lambda each: (decisions.append(type(each).__name__), carry_out(each))

    w.remove(busy[1])
    assert "CycleEnded" not in decisions

    w.remove(busy[0])
    assert w.workload("waits").is_admitted
