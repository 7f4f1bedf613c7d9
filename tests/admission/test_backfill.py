"""Reservations in time: who may use a blocked job's room, and who may not."""

import math
import random
from collections import Counter

import pytest

from berth.admission.backfill.run_times import RunTimes
from berth.admission.backfill.starts import StartNotice
from berth.admission.jobs.objects import tree_of
from berth.api.codec.merge_patch import merged
from testbed.objects import HOSTNAME, apart, container, node, pod, term
from testbed.queues import (
    cluster_queue,
    flavor,
    group,
    local_queue,
    marks,
    pod_set,
    preempts,
    queue,
    topology,
    workload,
)
from testbed.world import START, World

HOUR = 3600


def chosen(setup, choice):
    if choice is not None:
        setup[0]["metadata"]["annotations"] = {"berth/backfill": choice}
    return setup


def world(*sizes, quota=None, choice=None, hold_after=None, setup=None, checks=True, **config):
    default = flavor()
    default["metadata"]["annotations"] = {"berth/hold-after": hold_after} if hold_after else {}
    queues = setup or chosen(queue("q", quota or sum(sizes)), choice)
    machines = (node(f"n{i}", cpu) for i, cpu in enumerate(sizes))
    return World(default, *queues, *machines, checks=checks, pods_after=0, grace=0, **config)


def submit(w, name, cpu, count=1, *, runs, at=0, limit=None, to="q", priority=0, **job):
    """`job` gives its `labels` and `spec`. Its Workload is queued when it comes."""
    pods = cpu if isinstance(cpu, list) else [pod_set(cpu, count)]
    made = workload(name, to, pods, priority, HOUR + at)
    labels = job.get("labels", {})
    if limit:
        made["spec"]["maximumExecutionTimeSeconds"] = limit
        labels = labels | marks(max_exec_time_seconds=limit)
    patch = {"metadata": {"labels": labels}, "spec": job.get("spec", {})}
    after = START + at - w.now
    w.submit(made, runs, after)
    w.later(after, lambda: w._store(merged(tree_of(w._job(name)), patch)))


def starts(w):
    return {run.name: run.whole_at - START for run in w.runs}


def said(w, name, type_="QuotaReserved", status="False"):
    condition = w.workload(name).status.condition(type_, status)
    return condition and condition.message


def blocked_world(**options):
    """Half of the room is free until 1,000 s, when `big` can have it all."""
    w = world(4, 4, **options)
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    return w


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("quota", [8, 99], ids=["lacks quota", "lacks nodes"])
def test_a_short_job_uses_the_reserved_room_and_a_long_one_waits(quota, restarts):
    w = blocked_world(quota=quota)
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    submit(w, "unknown", 4, runs=50, at=110)
    submit(w, "short", 4, runs=500, at=120, limit=600)
    for second in (99, 100, 115, 300) * restarts:
        w.later(second, w.restart)
    w.wait(115)
    assert "from about 2026-01-01 01:16 UTC" in said(w, "big", "berth/RoomReserved", "True")
    assert "it could delay Workload default/big" in said(w, "long")
    w.wait(9000)
    assert (starts(w)["short"], starts(w)["big"], starts(w)["long"]) == (120, 1000, 1100)
    assert not said(w, "big", "berth/RoomReserved", "True")
    assert not w.holds()


@pytest.mark.parametrize(("lingers", "next_to_start"), [(5, "big"), (500, "long")])
def test_the_reservation_outlasts_pods_that_briefly_outlive_their_job(lingers, next_to_start):
    w = blocked_world()
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(200)
    (name,) = w.runs[0].pods
    w.remove(workload("first", "q"))
    w.wait(lingers)
    w.remove(pod(name))
    w.wait(1)
    assert [run.name for run in w.runs] == ["first", next_to_start]


def test_a_long_job_starts_if_it_leaves_room_but_two_do_not():
    w = world(4, 4, 2)
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "a", 2, runs=5000, at=100, limit=6000)
    submit(w, "b", 2, runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w) == {"first": 0, "a": 100, "big": 1000, "b": 1100}


def test_a_long_job_shares_a_node_with_the_reservation():
    w = world(10, quota=99)
    submit(w, "first", 6, runs=1000, limit=1001)
    submit(w, "big", 8, runs=100, at=10)
    submit(w, "a", 2, runs=5000, at=100)
    submit(w, "b", 1, runs=5000, at=200)
    w.wait(2000)
    assert starts(w) == {"first": 0, "a": 100, "big": 1000, "b": 1100}


def test_the_reservation_is_on_the_nodes_that_are_free_first():
    w = world(4, 4, quota=99)
    submit(w, "slow", 1, runs=9000, limit=9001)
    submit(w, "quick", 3, runs=1000, limit=1001)
    submit(w, "big", 4, runs=100, at=10)
    submit(w, "long", 1, 3, runs=9000, at=100)
    w.wait(2000)
    assert starts(w) == {"slow": 0, "quick": 0, "long": 100, "big": 1000}


@pytest.mark.parametrize(
    ("options", "long_starts"),
    [
        ({"hold_after": "never"}, 100),
        ({"hold_after": "5m"}, 100),
        ({"hold_after": "1m"}, 1100),
        ({"checks": False}, 100),
        ({"checks": False, "choice": "in-order"}, 1100),
        ({"choice": "shortest-first", "hold_after": "5m"}, 100),
    ],
)
def test_whether_there_is_a_reservation(options, long_starts):
    w = blocked_world(**options)
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w)["long"] == long_starts


def test_by_default_no_quota_is_kept_idle_for_an_end_that_nothing_foretells():
    w = world(4, 4)
    submit(w, "first", 4, runs=math.inf)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "long", 4, runs=5000, at=100)
    w.wait(200)
    assert starts(w)["long"] == 100


@pytest.mark.parametrize(("users", "choice"), [(1, None), (30, None), (1, "shortest-first")])
def test_predictions_alone_reserve_for_a_job_that_has_waited_long(users, choice):
    """Jobs of 100 s overlap for ever, so `big` would never start under Kueue."""
    w = world(4, 4, choice=choice)
    for index in range(30):
        submit(
            w,
            f"small{index}",
            4,
            runs=100,
            at=60 * index,
            labels={"berth/user": f"u{index % users}"},
        )
    submit(w, "big", 4, 2, runs=50, at=130, limit=100)
    w.wait(1800)
    assert 130 + 10 * 100 < starts(w)["big"] < 130 + 12 * 100


def test_jobs_that_wait_for_predictions_take_turns_to_empty_the_room():
    """`next` is shorter than `big`, but its wait counts only from when it is the first."""
    w = world(4, 4)
    for index in range(60):
        submit(w, f"small{index}", 4, runs=100, at=60 * index)
    submit(w, "big", 4, 2, runs=50, at=130, limit=100)
    submit(w, "next", 3, 2, runs=20, at=140, limit=30)
    w.wait(3000)
    assert 130 + 10 * 100 < starts(w)["big"] < starts(w)["next"]


def test_a_new_leader_goes_on_with_the_wait_for_predictions():
    w = world(4, 4)
    for index in range(60):
        submit(w, f"small{index}", 4, runs=100, at=60 * index)
    submit(w, "big", 4, 2, runs=50, at=130, limit=100)
    w.wait(900)
    w.update(StartNotice(w.workload("big").metadata.uid, False, "Unknown."), "admission")
    w.later(1, w.restart)
    w.wait(2000)
    assert 130 + 10 * 100 < starts(w)["big"] < 130 + 12 * 100


@pytest.mark.parametrize("to", ["q", "r"])
def test_a_job_stops_waiting_for_predictions_once_all_in_its_way_have_limits(to):
    w = world(4, 4, setup=[*queue("q", 99), *queue("r", 99)])
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "finished", 4, runs=200, to=to)
    submit(w, "predicted", 4, runs=200, at=210, to=to)
    submit(w, "big", 4, 2, runs=100, at=220, limit=900)
    submit(w, "long", 4, runs=5000, at=500, limit=6000)
    w.wait(6000)
    assert (starts(w)["big"], starts(w)["long"]) == (1000, 1100)


def test_a_job_that_can_never_fit_reserves_nothing_and_the_next_does():
    w = blocked_world(quota=99)
    submit(w, "too-wide", 5, runs=1, at=1)
    submit(w, "over-quota", 4, 30, runs=1, at=2)
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w) == {"first": 0, "big": 1000, "long": 1100}


def test_active_deadline_seconds_is_a_limit():
    w = blocked_world()
    submit(w, "short", 4, runs=500, at=100, spec={"activeDeadlineSeconds": 600})
    w.wait(200)
    assert starts(w)["short"] == 100


def test_a_later_job_of_the_same_size_passes_one_that_is_too_long():
    w = blocked_world()
    submit(w, "filler", 4, runs=200, limit=201, at=1, labels={"berth/user": "other"})
    for index, limit in enumerate((6000, 6000, 300, 6000, 300)):
        submit(w, f"j{index}", 2, runs=250, at=100 + index, limit=limit)
    w.wait(400)
    assert starts(w) == {"first": 0, "filler": 1, "j2": 201, "j4": 201}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_users_finished_jobs_predict_the_next(restarts):
    w = world(4, 4)
    for user, seconds in ("ann", 100), ("bob", 2000):
        submit(w, f"{user}1", 4, runs=seconds, limit=9000, labels={"berth/user": user})
    submit(w, "first", 4, runs=1000, limit=1001, at=3000, labels={"berth/user": "cy"})
    submit(w, "big", 4, 2, runs=100, at=3010)
    for at, user in (3100, "bob"), (3110, "ann"):
        submit(w, f"{user}2", 4, runs=100, at=at, limit=9000, labels={"berth/user": user})
    if restarts:
        w.later(3050, w.restart)
    w.wait(5000)
    assert [starts(w)[each] for each in ("ann2", "big", "bob2")] == [3110, 4000, 4100]


def test_a_short_job_says_nothing_of_one_with_a_longer_limit():
    w = blocked_world()
    submit(w, "short", 4, runs=5, at=100, limit=600)
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w) == {"first": 0, "short": 100, "big": 1000, "long": 1100}


def test_a_wrong_prediction_delays_a_job_and_ends_none():
    w = world(4, 4)
    submit(w, "sample", 4, runs=50, labels={"berth/user": "ann"})
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=60)
    submit(w, "slow", 4, runs=3000, at=100, labels={"berth/user": "ann"})
    w.wait(5000)
    assert (starts(w)["slow"], starts(w)["big"]) == (100, 3100)
    assert {run.ending for run in w.runs} == {"Succeeded"}


@pytest.mark.parametrize(("choice", "start"), [(None, 2300), ("shortest-first", 4300)])
def test_a_tenant_that_keeps_its_record_short_cannot_starve_a_large_job(choice, start):
    """Each long job comes under a user whose only finished job was short."""
    w, length = world(4, 4, choice=choice), 1000
    for index in range(24):
        user = {"berth/user": f"u{index}"}
        submit(w, f"short{index}", 1, runs=2, at=3 * index, labels=user)
        submit(w, f"long{index}", 4, runs=length, at=300 + 400 * index, labels=user)
    submit(w, "first", 4, runs=700, limit=701, at=100)
    submit(w, "big", 4, 2, runs=100, at=110, limit=101)
    w.wait(12 * length)
    assert starts(w)["big"] == start


def test_a_user_whose_jobs_run_long_is_soon_believed_no_more():
    w, ann = world(4, 4), {"berth/user": "ann"}
    submit(w, "bait", 4, runs=10, labels=ann)
    for index, at in enumerate((100, 5000)):
        other = {"berth/user": f"u{index}"}
        submit(w, f"first{index}", 4, runs=1000, limit=1001, at=at, labels=other)
        submit(w, f"big{index}", 4, 2, runs=100, at=at + 10)
        submit(w, f"long{index}", 4, runs=3000, at=at + 100, labels=ann)
    w.wait(7000)
    assert [starts(w)[each] for each in ("long0", "big1", "long1")] == [200, 6000, 6100]


def test_a_higher_priority_is_not_held_back():
    w = blocked_world()
    submit(w, "vip", 4, runs=5000, at=100, priority=1)
    w.wait(200)
    assert starts(w)["vip"] == 100


@pytest.mark.parametrize(("own_quota", "long_starts"), [(4, 100), (0, 1100)])
def test_another_queue_keeps_its_nominal_quota_but_borrows_only_what_is_spare(
    own_quota, long_starts
):
    w = world(4, 4, setup=[*queue("q", 8 - own_quota, "all"), *queue("r", own_quota, "all")])
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "long", 4, runs=5000, at=100, limit=6000, to="r")
    w.wait(2000)
    assert starts(w)["long"] == long_starts


@pytest.mark.parametrize(("is_fair", "long_starts"), [(True, 100), (False, 1100)])
def test_under_fair_sharing_a_lower_share_is_not_held_back(is_fair, long_starts):
    queues = [*queue("q", 0, "all"), *queue("r", 0, "all"), *queue("owner", 8, "all")]
    fair = {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}} if is_fair else {}
    w = world(4, 4, setup=queues, **fair)
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "long", 4, runs=5000, at=100, limit=6000, to="r")
    w.wait(2000)
    assert starts(w)["long"] == long_starts


@pytest.mark.parametrize(("quota", "long_starts"), [(8, 100), (99, 1100)])
def test_only_a_job_with_quota_keeps_nodes_from_another_cohort(quota, long_starts):
    w = world(4, 4, setup=[*queue("q", quota), *queue("r", 99)])
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "long", 4, runs=5000, at=100, limit=6000, to="r")
    w.wait(2000)
    assert starts(w)["long"] == long_starts


def test_a_long_job_takes_another_flavor():
    flavors = [flavor(name, nodeLabels={"pool": name}) for name in "ab"]
    machines = [node(f"n{i}", 4, labels={"pool": name}) for i, name in enumerate("aab")]
    pools = cluster_queue("q", 0, resourceGroups=[group(a=8, b=4)])
    w = World(*flavors, pools, local_queue("q"), *machines, pods_after=0)
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w) == {"first": 0, "long": 100, "big": 1000}


def test_a_job_that_needs_one_rack_reserves_one():
    machines = [node(f"n{i}", 4, labels={"rack": rack, "t": "y"}) for i, rack in enumerate("aabb")]
    racks = topology("racks", "rack", HOSTNAME), flavor(topologyName="racks", nodeLabels={"t": "y"})
    w = World(*racks, *queue("q", 99), *machines, pods_after=0)
    for name, cpu, count, seconds in ("x", 3, 2, 1000), ("y", 3, 2, 9000):
        pods = [pod_set(cpu, count, topologyRequest={"required": "rack"})]
        submit(w, name, pods, runs=seconds, limit=seconds + 1)
    submit(w, "big", [pod_set(4, 2, topologyRequest={"required": "rack"})], runs=100, at=10)
    for index in range(3):
        submit(w, f"long{index}", 1, runs=8000, at=100 + index, limit=8001)
    w.wait(2000)
    assert [starts(w)[e] for e in ("long0", "long1", "big", "long2")] == [100, 101, 1000, 1100]


def test_a_job_that_keeps_its_pods_apart_is_given_the_time_at_which_it_fits():
    w = world(8, 2, quota=99)
    spec = {"containers": [container(2)], "affinity": apart(term(HOSTNAME, app="big"))}
    pods = pod_set(count=2, spec=spec)
    pods["template"]["metadata"] = {"labels": {"app": "big"}}
    on_n1 = {"containers": [container(1)], "nodeSelector": {HOSTNAME: "n1"}}
    submit(w, "first", [pod_set(spec=on_n1)], runs=1000, limit=1001)
    submit(w, "big", [pods], runs=100, at=10)
    submit(w, "long", [pod_set(spec=on_n1)], runs=5000, at=100, limit=6000)
    w.wait(2000)
    assert starts(w) == {"first": 0, "big": 1000, "long": 1100}


def test_held_nodes_are_lent_to_a_short_job_and_not_to_a_pod():
    w = world(4, 4, 1, quota=99)
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "big", 4, 2, runs=100, at=10)
    for second in range(10, 60, 5):
        w.visit(pod(f"tick{second}", 1, nodeName="n2"), 2, after=second)
    submit(w, "short", 4, runs=500, at=100, limit=600)
    w.visit(pod("rival", 2), 9000, after=90)
    w.later(80, w.restart)
    w.wait(95)
    assert (w.holds(), w.node_of("rival")) == (["n0", "n1"], "")
    w.wait(2000)
    assert starts(w) == {"first": 0, "short": 100, "big": 1000}


def test_a_job_that_holds_nodes_takes_them_although_a_shorter_one_like_it_waits():
    w = world(4, 4, 4, 1, choice="shortest-first")
    submit(w, "days", 4, runs=90_000, limit=90_001)
    submit(w, "a", 3, runs=1000, limit=1001)
    submit(w, "b", 3, runs=2000, limit=2001)
    submit(w, "first", 4, 3, runs=50, at=10, limit=60)
    submit(w, "holder", 3, runs=100, at=20, limit=300)
    for second in range(30, 90, 5):
        w.visit(pod(f"tick{second}", 1, nodeName="n3"), 2, after=second)
    submit(w, "shorter", 3, runs=100, at=500, limit=200)
    w.wait(900)
    assert said(w, "holder", "berth/RoomHeld", "True")
    w.wait(2000)
    assert (starts(w)["holder"], starts(w)["shorter"]) == (1000, 1100)


def test_another_queues_reservation_keeps_no_older_job_waiting_behind_a_shorter():
    w = world(4, 4, setup=[*queue("q", 99), *chosen(queue("r", 4), "shortest-first")])
    submit(w, "first", 4, runs=1000, limit=1001)
    submit(w, "brief", 4, runs=100, limit=101, to="r")
    submit(w, "older", 4, runs=5000, at=5, limit=6000, to="r")
    submit(w, "big", 4, 2, runs=100, at=10)
    submit(w, "shorter", 4, runs=1500, at=50, limit=2000, to="r")
    w.wait(200)
    assert starts(w) == {"first": 0, "brief": 0, "older": 100}


@pytest.mark.parametrize("quota", [8, 99], ids=["lacks quota", "lacks nodes"])
def test_an_end_that_is_always_forecast_for_now_does_not_make_planning_spin(quota, monkeypatch):
    asked = Counter()

    def end(self, info, now, *_):
        asked[now] += 1
        assert asked[now] < 30
        return now

    monkeypatch.setattr(RunTimes, "_end", end)
    w = blocked_world(quota=quota, choice="in-order")
    submit(w, "other", 4, 2, runs=100, at=20)
    w.wait(2000)
    assert starts(w) == {"first": 0, "big": 1000, "other": 1100}
    assert asked


@pytest.mark.parametrize(
    ("choice", "order"), [(None, "abc"), ("by-limit", "abc"), ("shortest-first", "bac")]
)
def test_only_a_queue_that_chooses_it_puts_a_short_job_first(choice, order):
    """`c` is short too, but comes later than `a` by over one and a half times its run time."""
    w = world(4, choice=choice)
    submit(w, "first", 4, runs=4000, limit=4001, labels={"berth/user": "other"})
    for name, at, limit in ("a", 10, 2000), ("b", 20, 100), ("c", 2900, 100):
        submit(w, name, 4, runs=limit - 1, at=at, limit=limit, labels={"berth/user": name})
    w.wait(9000)
    assert "".join(run.name for run in w.runs[1:]) == order


@pytest.mark.parametrize(
    ("choice", "spec", "words"),
    [
        ("yes", {}, 'metadata.annotations[berth/backfill]: unsupported value "yes"'),
        ("in-order", {"queueingStrategy": "StrictFIFO"}, "needs BestEffortFIFO"),
    ],
)
def test_a_bad_choice_makes_the_queue_inactive(choice, spec, words):
    w = world(4, setup=chosen(queue("q", 4, **spec), choice))
    submit(w, "a", 1, runs=1)
    w.wait(1)
    assert words in w.scheduler.admission.explainer.reason("a").message
    assert not w.runs


def test_to_take_the_choice_away_frees_those_that_were_held_back():
    w = blocked_world(checks=False, choice="in-order")
    submit(w, "long", 4, runs=5000, at=100, limit=6000)
    w.wait(200)
    w.apply(queue("q", 8)[0])
    w.wait(1)
    assert starts(w)["long"] == 200
    assert not said(w, "big", "berth/RoomReserved", "True")


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_every_job_finishes_and_no_node_is_overfull(seed):
    draw, setup = random.Random(seed), []
    for name, cohort in ("a", "all"), ("b", "all"), ("c", ""):
        policy = draw.choice(({}, {"preemption": preempts("LowerPriority", "Any")}))
        choice = draw.choice((None, None, "in-order", "by-limit", "shortest-first"))
        setup += chosen(queue(name, draw.choice((12, 24)), cohort, **policy), choice)
    fair = {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}} if seed % 2 else {}
    w = world(8, 8, 8, 4, setup=setup, **fair)
    for index in range(40):
        (cpu, count), runs = (
            draw.choice(((1, 1), (2, 2), (4, 3), (8, 1), (6, 2))),
            draw.randint(5, 900),
        )
        fields = {
            "limit": draw.choice((None, runs + 200, 9000)),
            "priority": draw.choice((0, 0, 1)),
        }
        at, user = draw.randint(0, 3000), {"berth/user": draw.choice("xy")}
        submit(
            w,
            f"w{index}",
            cpu,
            count,
            runs=runs,
            at=at,
            to=draw.choice("abc"),
            labels=user,
            **fields,
        )
        if index % 4 == 0:
            w.visit(pod(f"p{index}", 1), draw.uniform(5, 500), after=at)
    w.later(draw.uniform(0, 3000), w.restart)
    for _ in range(300):
        w.wait(100)
        for node_info in w.pods.nodes.infos():
            used = sum(dict(each.usage)["cpu"] for each in node_info.pods if not each.is_hold)
            assert used <= node_info.node.allocatable["cpu"]
    # One that is preempted starts afresh, and may run out of time.
    left = [each for each in (w.workload(f"w{n}") for n in range(40)) if not each.is_finished]
    assert [each.name for each in left if each.spec.active] == []
    assert all(min(run.whole_at, run.ended_at) <= run.first_bound_at + 1 for run in w.runs)
    assert not w.holds()
