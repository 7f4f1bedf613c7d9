"""The Dynamic plugin. Expected values are worked out from Crane's formula."""

import json
import random
import struct
import time
from datetime import UTC, datetime

import pytest

from berth.cluster.explain.pod import explain_pod
from berth.install.manifests.deployment import DEFAULT_POLICY
from berth.offline.simulation import prepare, simulate
from berth.planning.explaining import explain_from_files
from berth.pods.engine import Bind, Wait
from testbed.load import METRICS, dynamic_profile, loaded, policy, sample, samples
from testbed.objects import app, container, node, owned_by, pod, scheduler_config
from tests.helpers import load, parse, run_cli

NOW = 1_800_000_000
CPU = "cpu_usage_avg_5m"
IN_FULL = {"enabled": True, "cpuPercent": 100, "memoryPercent": 100}
ESTIMATING = scheduler_config(profiles=[dynamic_profile(estimate=IN_FULL)])


@pytest.fixture(autouse=True)
def no_zone(monkeypatch):
    monkeypatch.delenv("TZ", raising=False)


def engine_with(*objects, given=DEFAULT_POLICY, now=NOW):
    return prepare(load(given, *objects), now=now).engine


def verdicts(engine, manifest=None):
    """Each node's unweighted score, or the reason that rejects it."""
    found = explain_pod(engine, parse(manifest or pod("probe")))
    scores = {name: each.by_plugin["Dynamic"] // 3 for name, each in found.scores.items()}
    return scores | {name: each.reason for each in found.rejected for name in each.nodes}


def too_high(metric=CPU):
    return f"Load[{metric}] of node(s) is too high"


def started(ago):
    return {"startTime": datetime.fromtimestamp(NOW - ago, UTC).isoformat()}


VECTORS = [
    ((0.63012, 0.63654, 0.63666, 0.21519, 0.217, 0.21614), 0, 57),
    ((0.63012, 0.63654, 0.63666, 0.21519, 0.217, 0.21614), 3, 27),
    ((0.66, 0.2, 0.2, 0.2, 0.2, 0.2), 0, too_high()),
    ((0.2, 0.76, 0.2, 0.9, 0.2, 0.2), 0, too_high("cpu_usage_max_avg_1h")),
    ((0.65,) * 6, 0, 35),
    ((0.34,) * 6, 0, 65),
    ((0.55,) * 6, 0, 45),
    ((0.1,) * 3, 0, 45),
    ((0.1,) * 6, 1e308, 0),
    ((0, 0, 1e308, 0, 0, 0), 0, 0),
    ((), 0, 0),
]


@pytest.mark.parametrize(("values", "hot", "expected"), VECTORS)
def test_cranes_arithmetic(values, hot, expected):
    written = dict(zip(METRICS, values, strict=False)) | {"node_hot_value": hot}
    engine = engine_with(loaded("n", {key: sample(each, NOW) for key, each in written.items()}))
    assert verdicts(engine) == {"n": expected}


READINGS = {
    "just fresh": (sample(0.9, NOW - 479), True),
    "just stale": (sample(0.9, NOW - 480), False),
    "from the future": (sample(0.9, NOW + 8 * 3600), True),
    "above one": (sample("9e0", NOW), True),
    "a space": (" " + sample(0.9, NOW), False),
    "an underscore": (sample("0.9_0", NOW), False),
    "three parts": (sample(0.9, NOW) + ",", False),
    "an offset": (sample(0.9, NOW)[:-1] + "+00:00", False),
    "no such day": ("0.9,2027-02-30T00:00:00Z", False),
    "negative": (sample(-1, NOW), False),
    "NaN": (sample("NaN", NOW), False),
    "too large": (sample("1e999", NOW), False),
    "not text": (0.9, False),
}


@pytest.mark.parametrize(("text", "counts"), READINGS.values(), ids=READINGS)
def test_what_counts_as_a_sample(text, counts):
    assert verdicts(engine_with(loaded("n", {CPU: text}))) == {"n": too_high() if counts else 0}


def test_a_garbled_sample_spoils_no_other_nodes():
    nodes = [loaded(f"n{at}", {CPU: text}) for at, (text, _) in enumerate(READINGS.values())]
    expected = [too_high() if counts else 0 for _, counts in READINGS.values()]
    found = verdicts(engine_with(*nodes))
    assert [found[f"n{at}"] for at in range(len(nodes))] == expected


def test_a_stamp_is_read_in_the_chosen_zone(monkeypatch):
    hot = loaded("n", {CPU: sample(0.9, NOW)})  # In Shanghai, that was eight hours ago.
    monkeypatch.setenv("TZ", "Asia/Shanghai")
    assert verdicts(engine_with(hot)) == {"n": 0}
    in_utc = scheduler_config(profiles=[dynamic_profile(timeZone="UTC")])
    assert verdicts(engine_with(hot, in_utc)) == {"n": too_high()}


def test_tz_may_name_a_file(monkeypatch, tmp_path):
    header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4)
    (path := tmp_path / "localtime").write_bytes(header + struct.pack(">l2x4s", 3600, b"CET"))
    monkeypatch.setenv("TZ", f":{path}")
    nodes = (loaded(f"n{hours}", {CPU: sample(0.9, NOW + 3600 * hours)}) for hours in (0, 1))
    assert verdicts(engine_with(*nodes)) == {"n0": 0, "n1": too_high()}


def test_a_metric_that_is_not_synced_is_unknown_and_a_zero_limit_is_none():
    limits = [{"name": "a", "maxLimitPecent": 0.5}, {"name": "b", "maxLimitPecent": 0}]
    given = policy(syncPolicy=[{"name": "b", "period": "1m"}], predicate=limits)
    hot = loaded("n", {"a": sample(0.9, NOW), "b": sample(0.9, NOW)})
    assert verdicts(engine_with(hot, given=given)) == {"n": 0}


@pytest.mark.parametrize("is_controller", [True, False])
def test_a_daemon_sets_pod_passes_and_is_scored(is_controller):
    metadata = owned_by(app("DaemonSet", "agent", pod("")))
    metadata["ownerReferences"][0]["controller"] = is_controller
    hot = samples(NOW, 0.2, 0.2) | {CPU: sample(0.66, NOW)}
    assert verdicts(engine_with(loaded("n", hot)), pod("p", metadata=metadata)) == {"n": 75}


def test_recent_bindings_count_at_once_and_then_expire():
    ages = [10] * 6 + [100] * 5 + [400] * 9
    bound = [pod(f"p{n}", nodeName="n", status=started(age)) for n, age in enumerate(ages)]
    annotations = samples(NOW, 0, 0) | {"node_hot_value": sample(1, NOW)}
    engine = engine_with(loaded("n", annotations), pod("undated", nodeName="n"), *bound)
    assert verdicts(engine) == {"n": 50}  # 11 // 5 + 6 // 2
    engine.update(parse(pod("a")))
    engine.update(parse(pod("b")))
    assert [type(engine.decide(NOW)) for _ in "ab"] == [Bind, Bind]
    for later, score in (0, 40), (50, 70), (60, 80), (290, 90), (300, 100):
        engine._state.now = NOW + later
        assert verdicts(engine) == {"n": score}


def test_a_result_lists_no_plugins_counts_among_a_nodes_resources():
    ports = [{"containerPort": 80, "hostPort": 80}]
    objects = DEFAULT_POLICY, loaded("n", samples(time.time(), 0.1))
    objects += (pod("p", containers=[container(1, ports=ports)]),)
    written = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    (found,) = json.loads(run_cli("simulate", "-", "-o", "json", stdin=written).stdout)["nodes"]
    assert found["requested"] == {"cpu": 1000, "memory": 0, "pods": 1}


def test_nothing_is_preempted_for_load():
    def outcome(cpu):
        full = loaded("n", samples(NOW, cpu)), pod("low", 4, nodeName="n", priority=0)
        urgent = pod("urgent", 4, priority=9, metadata={"uid": "u"})
        (found,) = simulate(load(DEFAULT_POLICY, *full, urgent), NOW).outcomes
        return found.node, len(found.preempted)

    assert (outcome(0.1), outcome(0.9)) == (("n", 1), (None, 0))


def test_a_new_sample_wakes_only_the_pods_it_helps_and_clears_no_cache():
    engine = engine_with(loaded("n", samples(NOW, 0.9)), pod("small"), pod("big", 99))
    assert too_high() in engine.decide(NOW).message
    assert type(engine.decide(NOW)) is Wait
    kept = engine._state.nodes.memo("key", object)

    engine.update(parse(loaded("n", samples(NOW, 0.8))))
    assert engine.decide(NOW) is None
    engine.update(parse(loaded("n", samples(NOW, 0.5))))
    decision = engine.decide(NOW)
    assert (decision.pod.name, decision.node, engine.decide(NOW)) == ("small", "n", None)
    assert engine._state.nodes.memo("key", object) is kept


def test_a_recent_pod_that_leaves_makes_room():
    recent = pod("recent", 1, nodeName="n", status=started(0))
    engine = engine_with(ESTIMATING, loaded("n", samples(NOW, 0.5), 10), recent, pod("p", 1))
    assert too_high() in engine.decide(NOW).message
    engine.remove(*engine.placed.values())
    assert type(engine.decide(NOW + 20)) is Bind


def test_without_the_plugin_a_sample_changes_nothing():
    engine = prepare(load(loaded("n", samples(NOW, 0.1)))).engine
    marks = engine._state.version, engine._state.nodes.position
    engine.update(parse(loaded("n", samples(NOW, 0.9))))
    assert (engine._state.version, engine._state.nodes.position) == marks


@pytest.mark.parametrize("ahead", [0, 8 * 3600], ids=["one zone", "stamped in Shanghai"])
def test_the_estimate_fills_a_node_to_its_limit_and_no_further(ahead):
    machine = loaded("n", samples(NOW + ahead, 0.25), 10, "100Gi")
    machine["status"]["allocatable"] = machine["status"]["capacity"] | {"cpu": 8}
    pods = [pod(f"p{n}", 1, "1Mi") for n in range(6)]
    found = simulate(load(DEFAULT_POLICY, ESTIMATING, machine, *pods), NOW).outcomes
    assert [each.node for each in found] == ["n"] * 4 + [None] * 2  # 0.25 + 4 / 10 is the limit.


def test_the_estimate_counts_the_pods_that_a_sample_cannot_show():
    ages = {"shown": 300, "too-new": 299}
    bound = [pod(name, 2, "20Gi", nodeName="n", status=started(ages[name])) for name in ages]
    engine = engine_with(ESTIMATING, loaded("n", samples(NOW, 0.2, 0.1), 10, "100Gi"), *bound)
    probe = pod("probe", 1, "20Gi")
    assert verdicts(engine, probe) == {"n": 50}  # 0.2 + 0.2 + 0.1, and 0.1 + 0.2 + 0.2
    engine.update(parse(loaded("n", samples(NOW + 1, 0.2, 0.1), 10, "100Gi")))
    assert verdicts(engine, probe) == {"n": 70}


SIZES = {
    "the request": ({"requests": {"cpu": 2}}, 1.7),
    "the limit": ({"requests": {"cpu": 1}, "limits": {"cpu": 2}}, 1.7),
    "at most four requests": ({"requests": {"cpu": 1}, "limits": {"cpu": 64}}, 3.4),
    "neither": ({}, 0.212),
}


@pytest.mark.parametrize(("resources", "cores"), SIZES.values(), ids=SIZES)
def test_what_a_pod_is_expected_to_use(resources, cores):
    config = scheduler_config(profiles=[dynamic_profile(estimate={"enabled": True})])
    objects = (
        loaded("n", samples(NOW, 0.1), 10),
        pod("p", containers=[container(resources=resources)]),
    )
    found, *_ = explain_from_files(load(DEFAULT_POLICY, config, *objects), "default", "p", NOW)
    assert found.load["n"].metrics[0].estimate == pytest.approx(cores / 10)


@pytest.mark.parametrize("config", [(), (ESTIMATING,)], ids=["crane", "estimate"])
def test_an_engine_that_lived_through_changes_agrees_with_a_fresh_one(config):
    draw, now, nodes, pods = random.Random(1), NOW, {}, {}
    engine, probe = engine_with(*config), pod("probe", "300m", "1Gi")
    for step in range(400):
        name, roll = f"n{draw.randrange(14)}", draw.random()
        if roll < 0.3:
            annotations = samples(now - draw.randrange(600), draw.random(), draw.random() * 0.7)
            nodes[name] = loaded(name, annotations, draw.choice((16, 16, 32)), "64Gi")
            engine.update(parse(nodes[name]))
        elif roll < 0.35:
            nodes[name] = node(name, 16, "64Gi")
            engine.update(parse(nodes[name]))
        elif roll < 0.4 and name in nodes:
            engine.remove(parse(nodes.pop(name)))
        elif roll < 0.5 and pods:
            engine.remove(parse(pods.pop(draw.choice(list(pods)))))
        elif roll < 0.6:
            engine._state.now = now = now + draw.randrange(-20, 70)
        else:
            status = started(NOW - now + draw.randrange(90))
            pods[step] = pod(f"p{step}", "200m", "512Mi", nodeName=name, status=status)
            engine.update(parse(pods[step]))
        if step % 10:
            engine.node_scores(parse(probe))  # Keeps the cached totals in use.
        else:
            fresh = engine_with(*config, *nodes.values(), *pods.values(), now=now)
            assert (
                explain_pod(engine, parse(probe)).scores == explain_pod(fresh, parse(probe)).scores
            )
            assert verdicts(engine, probe) == verdicts(fresh, probe)
