"""The queue, assumed pods and holds, through the engine's public methods."""

import pytest

from berth.api.kinds import NAMESPACE
from berth.pods.engine import AttemptError, Wait
from berth.pods.framework.interface import Depends, Plugin, Reason
from berth.pods.plugins import PLUGINS
from testbed.objects import HOSTNAME, ZONE, apart, manifest, near, node, pod, spread, taint, term
from tests.helpers import parse
from tests.pods.engines import decisions, engine_with


def test_pods_go_by_priority_then_arrival():
    pods = pod("early"), pod("low", priority=-1), pod("urgent", priority=9), pod("late")

    order = [name for name, _ in decisions(engine_with(node("n"), *pods))]

    assert order == ["urgent", "early", "late", "low"]


HOG = pod("hog", cpu=4, nodeName="n")
DB = pod("db", labels={"app": "db"}, nodeName="n")
PROD = manifest("v1", "Namespace", "other", metadata={"labels": {"env": "prod"}})
IN_PROD = term(HOSTNAME, app="db") | {"namespaceSelector": {"matchLabels": {"env": "prod"}}}
WEB = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread(ZONE, app="web")]}
TWO_ZONES = [node("n", zone="a"), node("full", cpu=0, zone="b"), pod("w", nodeName="n", **WEB)]
# The cluster, the waiting pod's fields, and the update or removal that lets it fit.
WAKE_UPS = {
    "a first node": ([], {}, node("n"), None),
    "a node grows": ([node("n")], {"cpu": 8}, node("n", cpu=8), None),
    "a label appears": ([node("n")], {"nodeSelector": {ZONE: "a"}}, node("n", zone="a"), None),
    "a taint goes": ([node("n", taints=[taint("t:NoSchedule")])], {}, node("n"), None),
    "a node is uncordoned": ([node("n", unschedulable=True)], {}, node("n"), None),
    "a pod is deleted": ([node("n"), HOG], {"cpu": 1}, None, HOG),
    "a pod finishes": ([node("n"), HOG], {"cpu": 1}, HOG | {"status": {"phase": "Failed"}}, None),
    "a pod shrinks": ([node("n"), HOG], {"cpu": 1}, pod("hog", cpu=1, nodeName="n"), None),
    "a partner arrives": ([node("n")], {"affinity": near(term(HOSTNAME, app="db"))}, DB, None),
    "a rival is relabelled": (
        [node("n"), DB],
        {"affinity": apart(term(HOSTNAME, app="db"))},
        pod("db", nodeName="n"),
        None,
    ),
    "a namespace is labelled": (
        [node("n"), pod("db", namespace="other", labels={"app": "db"}, nodeName="n")],
        {"affinity": near(IN_PROD)},
        PROD,
        None,
    ),
    "the empty zone goes": (TWO_ZONES, {"cpu": 1, **WEB}, None, TWO_ZONES[1]),
    "the empty zone fills": (TWO_ZONES, {"cpu": 1, **WEB}, pod("x", nodeName="full", **WEB), None),
    "the pod gains a toleration": (
        [node("n", taints=[taint("t:NoSchedule")])],
        {},
        pod("p", tolerations=[{"operator": "Exists"}]),
        None,
    ),
}


@pytest.mark.parametrize(("cluster", "spec", "update", "removal"), WAKE_UPS.values(), ids=WAKE_UPS)
def test_a_waiting_pod_wakes(cluster, spec, update, removal):
    engine = engine_with(*cluster, pod("p", **spec))
    assert decisions(engine) == [("p", None)]

    engine.update(parse(update)) if update else engine.remove(parse(removal))

    assert decisions(engine) == [("p", "n")]


def test_a_waiting_pod_sleeps_through_changes_that_cannot_help():
    engine = engine_with(node("n"), pod("p", cpu=8))
    decisions(engine)

    for change in node("n", zone="a"), DB, PROD, pod("p", cpu=8, status={"phase": "Pending"}):
        engine.update(parse(change))
    engine.remove(parse(DB))

    assert decisions(engine, now=299) == []
    assert decisions(engine, now=330) == [("p", None)]


def test_a_pod_short_of_room_sleeps_until_one_node_has_enough():
    first, second, third = (pod(name, cpu=1, nodeName="n") for name in "abc")
    engine = engine_with(node("n"), first, second, third, pod("p", cpu=3), pod("q", cpu=4))
    decisions(engine)

    engine.remove(parse(first))
    assert decisions(engine) == []

    engine.remove(parse(second))
    assert decisions(engine) == [("p", "n")]


def test_a_pod_short_of_room_wakes_when_it_could_preempt_for_the_rest():
    high, higher = (pod(name, cpu=2, priority=9, nodeName="n") for name in "ab")
    engine = engine_with(node("n"), high, higher, pod("p", cpu=4, priority=5))
    decisions(engine)

    engine.remove(parse(high))
    engine.update(parse(pod("low", cpu=1, nodeName="n")))
    engine.remove(parse(higher))

    assert [victim.name for victim in engine.decide(0).victims] == ["low"]


def test_a_pod_short_of_room_on_one_node_wakes_when_a_rival_leaves_its_zone():
    nodes = node("small", cpu=1, zone="a"), node("big", zone="a")
    rival = pod("db", labels={"app": "db"}, nodeName="small")
    engine = engine_with(*nodes, rival, pod("p", cpu=2, affinity=apart(term(ZONE, app="db"))))
    decisions(engine)

    engine.remove(parse(rival))

    assert decisions(engine) == [("p", "big")]


def test_gated_foreign_and_terminating_pods_stay_out_of_the_queue():
    deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    gated = pod("gated", schedulingGates=[{"name": "wait"}])
    engine = engine_with(node("n"), gated, pod("a", schedulerName="x"), pod("b", metadata=deleted))
    assert decisions(engine) == []

    engine.update(parse(pod("gated")))

    assert decisions(engine) == [("gated", "n")]


def test_a_refused_binding_frees_the_node_and_backs_off():
    engine = engine_with(node("n"), pod("a", cpu=4))
    times = []
    for _ in range(6):
        now = engine.next_due() if times else 0
        assert times == [] or decisions(engine, now - 0.1) == []
        assert decisions(engine, now) == [("a", "n")]
        engine.refuse("default/a", now)
        times.append(now)

    assert times == [0, 1, 3, 7, 15, 25]


def test_an_assumed_pod_keeps_its_room_through_stale_news():
    engine = engine_with(node("n"), pod("a", cpu=4))
    decisions(engine)

    for news in pod("a", cpu=4), pod("a", cpu=4, nodeName="n"), pod("a", cpu=4), pod("b", cpu=1):
        engine.update(parse(news))

    assert decisions(engine) == [("b", None)]


def test_an_assumed_pod_that_is_bound_elsewhere_frees_its_room():
    engine = engine_with(node("n"), pod("a", cpu=4), pod("b", cpu=4))
    assert decisions(engine) == [("a", "n"), ("b", None)]

    engine.update(parse(pod("a", cpu=4, nodeName="elsewhere")))

    assert decisions(engine) == [("b", "n")]


def test_a_pod_seen_before_its_node_counts_once_the_node_comes():
    engine = engine_with(HOG, node("n"))
    engine.remove(parse(node("n")))
    for each in node("n"), pod("p", cpu=1):
        engine.update(parse(each))

    assert decisions(engine) == [("p", None)]


def test_a_nominated_node_is_taken_without_scoring_and_kept_from_lower_pods():
    nominated = pod("vip", cpu=3, priority=5, status={"nominatedNodeName": "small"})
    engine = engine_with(node("small"), node("big", cpu=64), nominated)
    assert engine.assess(parse(pod("p", cpu=2))).scores.keys() == {"big"}
    assert engine.assess(parse(pod("p", cpu=2, priority=6))).scores.keys() == {"big", "small"}

    assert decisions(engine) == [("vip", "small")]


class OpensAtNoon(Plugin):
    depends = Depends.TIME

    def pre_filter(self, pod):
        if pod.name == "cursed":
            raise RuntimeError("boom")
        return True

    def filter(self, need, nodes):
        return [(self.state.now < 1200, Reason(f"closed at {self.state.now}"))]


def test_a_result_that_depends_on_time_is_not_reused_later():
    engine = engine_with(node("n"), pod("p"), plugins=PLUGINS | {"NodeName": OpensAtNoon})

    assert "1 closed at 0" in engine.decide(0).message
    assert "1 closed at 600" in engine.decide(600).message
    assert decisions(engine, 1200) == [("p", "n")]


def test_a_fault_in_a_plugin_delays_only_its_pod():
    plugins = PLUGINS | {"NodeName": OpensAtNoon}
    engine = engine_with(node("n"), pod("cursed"), pod("fine"), plugins=plugins)

    with pytest.raises(AttemptError) as caught:
        engine.decide(1200)

    assert isinstance(caught.value.wait, Wait) and "boom" in caught.value.wait.message
    assert decisions(engine, 1200) == [("fine", "n")]


def test_a_hopeless_pod_is_not_retried_for_every_deletion():
    others = [pod(f"other-{i}", nodeName="n") for i in range(20)]
    shy = pod("p", affinity=apart(term(HOSTNAME, app="db")))
    engine = engine_with(node("n"), DB, *others, shy)
    tries = decisions(engine)
    for other in others:
        engine.remove(parse(other))
        tries += decisions(engine)

    assert len(tries) == 3
    assert engine.next_due() == 1
    assert decisions(engine, 1) == [("p", None)]


def test_a_binding_says_whether_only_the_time_woke_its_pod():
    engine = engine_with(pod("first"), pod("second"))
    assert decisions(engine, 1.0) == [("first", None), ("second", None)]
    assert engine.decide(400.0).pod.name == "first"  # Both were flushed, and it fails again.

    engine.update(parse(node("n")))

    binds = engine.decide(420.0), engine.decide(420.0)
    assert {each.pod.name: each.was_flushed for each in binds} == {"first": False, "second": True}


def test_without_namespaces_a_pod_waits_only_while_a_placed_pod_may_repel_it():
    engine = engine_with(node("n", 8))
    engine.set_served(NAMESPACE, False)
    engine.update(parse(pod("before", labels={"app": "db"})))
    assert decisions(engine) == [("before", "n")]

    repelling = parse(pod("repelling", nodeName="n", affinity=apart(IN_PROD)))
    engine.update(repelling)
    engine.update(parse(pod("during", cpu=2, labels={"app": "db"})))
    assert decisions(engine) == [("during", None)]

    engine.remove(repelling)
    engine.update(parse(pod("after", cpu=2, labels={"app": "db"})))
    assert ("after", "n") in decisions(engine)
