import json
import signal

import pytest

import berth
from berth.cluster.consolidation.emptying import Emptying
from berth.cluster.consolidation.moves import check_moves
from berth.cluster.consolidation.pins import Policy
from berth.offline.simulation import prepare
from testbed import storage
from testbed.fragmented import MIXES, budget, half_full, one_at_a_time, replica
from testbed.moves import GANG, BadPlan, Player
from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    apart,
    app,
    manifest,
    near,
    node,
    owned_by,
    pod,
    spread,
    term,
)
from testbed.pod_groups import pod_group
from tests.consolidation.planning import moves_of, pins_of, plan, run, unchecked
from tests.helpers import load, parse

CA = "cluster-autoscaler.kubernetes.io"
NOW = "2026-01-01T01:00:00Z"


def owner(kind, version="apps/v1"):
    return owned_by(manifest(version, kind, "owner"))


def beside_an_anchor(subject, *more):
    """Node b is pinned and has room, so only the subject can keep node a."""
    subject["spec"]["nodeName"] = "a"
    return [node("a"), node("b"), pod("anchor", 1, nodeName="b"), subject, *more]


def noted(notes, **spec):
    made = replica("p", "web", 1, **spec)
    made["metadata"]["annotations"] = notes
    made["status"] = {"startTime": "2026-01-01T00:00:00Z"}
    return made


SCRATCH = [{"name": "scratch", "emptyDir": {}}]
PINNED = {
    "no controller": (pod("p", 1), "no-controller"),
    "a Job": (pod("p", 1, metadata=owner("Job", "batch/v1")), "jobs"),
    "an unknown owner": (pod("p", 1, metadata=owner("Workflow", "x/v1")), "other-controllers"),
    "emptyDir": (noted({}, volumes=SCRATCH), "local-data"),
    "hostPath": (noted({}, volumes=[{"name": "h", "hostPath": {"path": "/d"}}]), "local-data"),
    "another volume is safe": (
        noted({f"{CA}/safe-to-evict-local-volumes": "cache"}, volumes=SCRATCH),
        "local-data",
    ),
    "cluster-autoscaler": (noted({f"{CA}/safe-to-evict": "false"}), "keep-off"),
    "Karpenter": (noted({"karpenter.sh/do-not-disrupt": "true"}), "keep-off"),
    "Karpenter, for two hours": (noted({"karpenter.sh/do-not-disrupt": "2h"}), "keep-off"),
    "descheduler": (noted({"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}), "keep-off"),
}


@pytest.mark.parametrize(("subject", "allowance"), PINNED.values(), ids=PINNED)
def test_a_pod_that_would_lose_something_moves_only_if_allowed(subject, allowance):
    objects = beside_an_anchor(subject)

    found = unchecked(objects, "--now", NOW)

    assert found["moves"] == found["emptied"] == []
    assert [(e["pod"], e["allow"]) for e in pins_of(found)["a"]] == [("default/p", allowance)]
    assert found["lowerBound"] == 2
    assert unchecked(objects, "--now", NOW, "--allow", allowance)["nodesAfter"] == 1


MOVABLE = {
    "tmpfs": noted({}, volumes=[{"name": "t", "emptyDir": {"medium": "Memory"}}]),
    "a safe volume": noted({f"{CA}/safe-to-evict-local-volumes": "a,scratch"}, volumes=SCRATCH),
    "safe to evict": noted({f"{CA}/safe-to-evict": "true"}, volumes=SCRATCH),
    "Karpenter's time is up": noted({"karpenter.sh/do-not-disrupt": "30m"}),
}


@pytest.mark.parametrize("subject", MOVABLE.values(), ids=MOVABLE)
def test_what_the_autoscalers_would_move_is_moved(subject):
    assert moves_of(unchecked(beside_an_anchor(subject), "--now", NOW)) == [("p", "a", "b")]


WHOLE_NAMESPACE = budget("web", 0)
WHOLE_NAMESPACE["spec"]["selector"] = {}
LOCAL_VOLUME = [
    storage.volume("disk", "local", on="a"),
    storage.claim(
        "data", "local", metadata={"annotations": storage.BIND_COMPLETED}, volumeName="disk"
    ),
]
STUCK = {
    "allows no eviction": ({}, [budget("web", 0)]),
    "web allows no": ({}, [WHOLE_NAMESPACE]),
    "other and web cover it": ({}, [budget("web", 1), budget("web", 1, "other")]),
    "allow no other node": ({"nodeSelector": {HOSTNAME: "a"}}, []),
    "volumes allow no other": ({"volumes": storage.using("data")}, LOCAL_VOLUME),
    "sets nodeName": ({}, [app("ReplicaSet", "web", pod("web", 1, nodeName="a"))]),
}


@pytest.mark.parametrize("why", STUCK)
def test_some_pins_no_allowance_lifts(why):
    spec, more = STUCK[why]
    objects = beside_an_anchor(replica("p", "web", 1, **spec), *more)

    found = unchecked(objects, "--allow", "local-data,keep-off,jobs")

    assert found["moves"] == []
    assert why in pins_of(found)["a"][0]["reason"]


def test_a_budget_can_cover_a_pod_that_has_no_labels():
    rule = budget("web", 0)
    rule["spec"]["selector"] = {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}

    assert (
        unchecked(beside_an_anchor(pod("p", 1, metadata=owner("ReplicaSet")), rule))["moves"] == []
    )


def test_daemons_mirror_pods_and_leaving_pods_pin_no_node():
    leaving = pod("leaving", 1, nodeName="a", metadata={"deletionTimestamp": NOW})
    daemon = pod("agent", "100m", nodeName="a", metadata=owner("DaemonSet"))
    mirror = pod("proxy", "100m", nodeName="a", metadata=owner("Node", "v1"))

    found = unchecked(beside_an_anchor(replica("p", "web", 1), daemon, mirror, leaving))

    assert (moves_of(found), found["emptied"]) == ([("p", "a", "b")], ["a"])


def test_a_pod_that_a_template_would_put_on_a_node_stays_there():
    fixed = app("Deployment", "web", pod("web", 1, nodeName="a"))

    assert unchecked([node("a"), node("b"), pod("anchor", 1, nodeName="b"), fixed])["moves"] == []


def test_a_node_may_be_pinned_itself():
    kept = node("kept")
    kept["metadata"]["annotations"] = {f"{CA}/scale-down-disabled": "true"}
    plane = node("plane", labels={"node-role.kubernetes.io/control-plane": ""})

    assert plan([kept, plane, node("idle")])["emptied"] == ["idle"]


def test_an_old_snapshot_cannot_show_that_a_pod_is_safe_to_move():
    header = {"kind": "Snapshot", "apiVersion": "snapshot.berth/v1", "time": NOW}
    objects = beside_an_anchor(replica("p", "web", 1))

    assert "too old" in pins_of(unchecked([header, *objects]))["a"][0]["reason"]
    assert unchecked([header | {"showsPins": True}, *objects])["emptied"] == ["a"]


def test_a_move_keeps_the_required_affinity_of_a_pod_that_stays():
    nodes = [node("a", zone="1"), node("b", zone="1", cpu=1), node("c", zone="2")]
    fan = pod("fan", 1, nodeName="b", affinity=near(term(ZONE, app="db")))
    objects = [*nodes, fan, pod("anchor", 1, nodeName="c"), replica("db", "db", 1, nodeName="a")]

    found = plan(objects)

    assert found["moves"] == []
    assert pins_of(found)["a"] == [
        {"pod": "default/db", "reason": "no node that stays would take it"}
    ]
    with pytest.raises(BadPlan, match="leaves default/fan"):
        Player(objects).move("default/db", "a", "c")


def test_a_move_that_its_own_filter_allows_may_not_widen_a_skew():
    """From 1, 1, 3 to 0, 2, 3: the new zone is within 2 of the emptiest, and the third is not."""
    rule = {"topologySpreadConstraints": [spread(ZONE, 2, app="web")]}
    pinned = [
        pod(f"w{at}", 1, labels={"app": "web"}, nodeName=name, **rule)
        for at, name in enumerate("bccc")
    ]
    nodes = [node("a", zone="1"), node("b", zone="2"), node("c", zone="3")]
    objects = [*nodes, *pinned, replica("p", "web", 1, nodeName="a", **rule)]

    assert plan(objects)["moves"] == []
    with pytest.raises(BadPlan, match="spoils a spread"):
        Player(objects).move("default/p", "a", "b")


def test_a_large_pod_pushes_out_a_smaller_one_first():
    anchors = [pod("x", 1, nodeName="b"), pod("y", 3, nodeName="c")]
    movers = [replica("large", "l", 3, nodeName="a"), replica("small", "s", 1, nodeName="b")]

    found = plan([node("a"), node("b"), node("c"), *anchors, *movers])

    assert moves_of(found) == [("small", "b", "c"), ("large", "a", "b")]


def test_the_bound_counts_pods_that_keep_apart():
    rule = apart(term(HOSTNAME, app="web"))
    pods = [replica(f"p{at}", "web", 0.1, nodeName=f"n{at}", affinity=rule) for at in range(3)]

    found = plan([*(node(f"n{at}") for at in range(5)), *pods])

    assert (found["nodesAfter"], found["lowerBound"], found["moves"]) == (3, 3, [])


def test_a_gang_moves_whole_or_not_at_all():
    labels = {"app": "train", GANG: "train"}
    gang = [
        pod(name, 1, labels=labels, nodeName=at, metadata=owner("Job", "batch/v1"))
        for name, at in (("t0", "a"), ("t1", "b"))
    ]
    anchors = [pod("x", 1, nodeName="b"), pod("y", 1, nodeName="c")]
    objects = [
        node("a"),
        node("b"),
        node("c"),
        pod_group("coscheduling", "train", 2),
        *gang,
        *anchors,
    ]

    found = plan(objects, "--allow", "jobs")

    assert sorted((e["name"], e["gang"]) for e in found["moves"]) == [("t0", 1), ("t1", 1)]
    assert plan([*objects, budget("train", 1)], "--allow", "jobs")["moves"] == []


def test_room_is_kept_for_pods_that_are_about_to_start():
    web = app("Deployment", "web", pod("web", 2), replicas=4)

    found = plan([*(node(f"n{at}") for at in range(4)), web])

    assert (found["nodesAfter"], found["lowerBound"], found["moves"]) == (2, 2, [])


def test_prices_keep_the_cheaper_nodes_and_choose_what_to_buy():
    nodes = [
        node("big", 8, labels={"size": "big"}),
        *(node(name, labels={"size": "small"}) for name in ("s1", "s2")),
        node("gpu", allocatable={GPU: 2}, labels={"size": "gpu"}),
    ]
    running = [replica(f"p{at}", "web", 2, nodeName="big") for at in range(4)]
    objects = [*nodes, *running, pod("busy", 4, gpus=2, nodeName="gpu")]
    waiting = [*(pod(f"w{at}", 1, gpus=1) for at in range(3)), pod("huge", 99)]
    prices = "--price", "5:size=big", "--price", "1.5:size=small", "--price", "9:size=gpu"

    found = plan([*objects, *waiting], *prices)

    assert plan(objects)["emptied"] == ["s1", "s2"]
    assert found["emptied"] == ["big"]
    assert found["cost"] == {
        "before": 17,
        "after": 12,
        "lowerBound": 12,
        "buy": [{"shape": "size=gpu", "like": "gpu", "count": 2, "price": 9, "pods": 3}],
        "unplaced": ["default/huge"],
    }


@pytest.fixture(scope="module")
def mixed():
    return half_full(MIXES["even"], seed=7, nodes=40)


def test_it_ends_nearer_the_bound_than_one_node_at_a_time_in_fewer_moves(mixed):
    nodes, moves = one_at_a_time(mixed)

    found = plan(mixed)

    assert found["nodesAfter"] <= min(nodes, found["lowerBound"] + 1)
    assert len(found["moves"]) <= moves


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_plans_hold_among_spread_affinity_budgets_and_gangs(seed):
    objects, wanted = half_full(MIXES["tangled"], seed, nodes=12), [pod("wanted", 7.5)]
    for each in objects:
        if (name := each["metadata"].get("labels", {}).get("app", "")).endswith(("3", "7")):
            each["metadata"]["labels"][GANG] = name
    options = "--allow", "jobs", "--seed", seed

    assert plan(objects, *options)["moves"]
    assert len(plan(objects, *options, "--max-moves", 12)["moves"]) <= 12
    plan([*objects, *wanted], *options, "--for", "wanted", starts=wanted)


@pytest.mark.parametrize("most", [0, 5, 20])
def test_max_moves_is_spent_on_the_cheapest_nodes(mixed, most):
    player = Player(mixed)
    own = (player.movers_on(name) for name in player.nodes)
    sizes = sorted(len(pods) for pods in own if not any(map(player.pin, pods)))

    found = plan(mixed, "--max-moves", most)

    assert len(found["moves"]) <= most
    assert len(found["emptied"]) == max(n for n in range(len(sizes)) if sum(sizes[:n]) <= most)


def test_steps_change_nothing_and_give_the_same_plan(mixed):
    scheduler = prepare(load(*mixed)).simulator.scheduler
    before = dict(scheduler.pods.placed)
    whole = Emptying(scheduler, Policy(0), most_moves=30).run()

    search, steps = Emptying(scheduler, Policy(0), most_moves=30), 1
    while not search.step(2000):
        assert scheduler.pods.placed == before
        steps += 1

    assert steps > 10
    assert search.plan == whole


def test_a_move_is_checked_again_as_the_cluster_is_now():
    run = prepare(load(*beside_an_anchor(replica("p", "web", 1))))
    scheduler = run.simulator.scheduler
    moves = Emptying(scheduler, Policy(0)).run().moves

    assert check_moves(scheduler, moves, Policy(0)) == ""
    run.simulator.update(parse(pod("late", 3, nodeName="b")))
    assert "Insufficient cpu" in check_moves(scheduler, moves, Policy(0))
    run.simulator.update(parse(budget("web", 0)))
    assert "allows no eviction" in check_moves(scheduler, moves, Policy(0))
    run.simulator.delete(moves[0].pod)
    assert "no longer runs on a" in check_moves(scheduler, moves, Policy(0))


def test_ctrl_c_prints_the_best_so_far(mixed, monkeypatch):
    class Progress:
        def __set__(self, search, text):
            search.text = text
            if "nodes after" in text:
                signal.raise_signal(signal.SIGINT)

        def __get__(self, search, _):
            return search.text

    whole = plan(mixed)
    monkeypatch.setattr(Emptying, "progress", Progress(), raising=False)

    result = run(mixed, "-o", "json")

    Player(mixed).play(found := json.loads(result.stdout))
    assert (result.exit_code, found["interrupted"]) == (130, True)
    assert 0 < len(found["emptied"]) < len(whole["emptied"])
    assert "moves in order" in result.stderr


def test_the_python_api_gives_the_commands_json(mixed, tmp_path):
    (path := tmp_path / "cluster.json").write_text(json.dumps(mixed))

    found = berth.load(path).consolidate(max_moves=20, seed=3)

    assert isinstance(found, berth.Consolidation)
    assert found.to_dict() == plan(mixed, "--max-moves", 20, "--seed", 3)


BAD = {
    "--allow everything": "choose from jobs, local-data",
    "--price cheap": "PRICE:SELECTOR",
    "--price 0:a": "not a number above 0",
    "--price 1:a": "no price is given for b",
    "--price 1:pool=none": "no node has this name or these labels",
    "--for pod/q": "is not in the input",
    "--for gadget/p": "knows no such kind",
    "--for job/shop/p": "give a namespace with -n",
    "--max-moves -1": "not in the range",
    "-n shop": "namespace of --for",
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input(words):
    result = run(beside_an_anchor(replica("p", "web", 1)), *words.split())

    assert (result.exit_code, result.stdout) == (2, "")
    assert BAD[words] in result.stderr


@pytest.mark.parametrize("arguments", [(), ("--for", "pod/p")])
def test_a_cluster_with_no_nodes(arguments):
    assert unchecked([pod("p", 1)], *arguments)["nodesAfter"] == 0
