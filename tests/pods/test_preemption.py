"""What follows the choice of victims, which tests/differential compares with kube-scheduler."""

import json

import pytest
from msgspec.structs import replace

from testbed.objects import manifest, node, pod
from tests.helpers import outcomes, parse, run_cli
from tests.pods.engines import decisions, engine_with


def low(name, cpu=4, on="a", priority=0, **more):
    return pod(name, cpu, nodeName=on, priority=priority, **more)


def leaving(victim):
    return replace(victim, terminating=True, being_preempted=True)


def test_a_preemptor_chooses_no_more_victims_while_its_own_leave():
    engine = engine_with(node("a"), node("b"), low("x"), low("y", on="b", priority=1))
    engine.update(parse(pod("p", 4, priority=5)))
    first = engine.decide(0)
    assert (first.nomination, [each.name for each in first.victims]) == ("a", ["x"])

    # Nor does an echo of the pod from before its nomination undo that.
    for change in pod("p", 4, priority=5, labels={"edited": "yes"}), node("c", cpu=1):
        engine.update(parse(change))
    assert engine.decide(400) is None

    engine.update(leaving(first.victims[0]))
    second = engine.decide(400)
    assert second.message.endswith("not eligible due to a terminating pod on the nominated node.")
    assert (second.nomination, second.victims) == ("a", ())

    engine.update(parse(pod("rival", 4, priority=5, preemptionPolicy="Never")))
    engine.remove(first.victims[0])
    assert dict(decisions(engine, 400)) == {"rival": None, "p": "a"}


def test_a_higher_preemptor_takes_over_a_nomination():
    engine = engine_with(node("a"), low("x"), pod("p", 4, priority=5))
    engine.update(leaving(victim := engine.decide(0).victims[0]))
    decisions(engine)

    engine.update(parse(pod("q", 4, priority=9)))
    said = {each.pod.name: each.nomination for each in iter(lambda: engine.decide(0), None)}
    engine.remove(victim)

    assert said == {"q": "a", "p": ""}
    assert decisions(engine, 20) == [("q", "a"), ("p", None)]


def test_a_victim_that_cannot_be_evicted_costs_the_nomination_and_a_backoff():
    engine = engine_with(node("a"), low("x", 2), low("y", 2), pod("p", 4, priority=5))
    stays, goes = engine.decide(0).victims

    [told] = engine.spare(stays, "forbidden", 0)
    engine.remove(goes)

    assert (told.message, told.nomination, told.is_error) == ("forbidden", "", True)
    assert engine.decide(0.5) is None
    assert engine.decide(1).victims == (stays,)


def budget(**spec):
    spec["selector"] = {"matchLabels": {"app": "db"}}
    return manifest("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec)


@pytest.mark.parametrize(
    ("protection", "evicted"),
    [
        (budget(minAvailable=3), 0),
        (budget(minAvailable="34%"), 1),
        (budget(maxUnavailable="34%"), 2),
        (budget(minAvailable=3) | {"status": {"disruptionsAllowed": 1}}, 1),
    ],
)
def test_offline_a_budget_is_worked_out_and_used_up(protection, evicted):
    protected = [low(f"db-{n}", on=f"a{n}", labels={"app": "db"}) for n in range(3)]
    others = [low(f"other-{n}", on=f"b{n}", priority=1) for n in range(3)]
    nodes = [node(each["spec"]["nodeName"]) for each in protected + others]
    urgent = [pod(f"p{n}", 4, priority=5) for n in range(3)]

    results = outcomes(protection, *nodes, *protected, *others, *urgent).values()
    victims = [pod.name for each in results for pod in each.preempted]

    assert len(victims) == 3
    assert sum(name.startswith("db") for name in victims) == evicted


def test_offline_a_preemptor_goes_before_later_pods_and_leaves_them_the_rest():
    result = outcomes(node("a"), low("x"), pod("p", 3, priority=5), pod("q", 1), pod("r", 1))

    assert {name: each.node for name, each in result.items()} == {"p": "a", "q": "a", "r": None}
    assert [str(each) for each in result["p"].preempted] == ["default/x"]


def test_the_commands_name_the_victims():
    protected = low("x", labels={"app": "db"})
    cluster = json.dumps([node("a"), protected, budget(minAvailable=1), pod("p", 4, priority=5)])

    def run(*arguments):
        return " ".join(run_cli(*arguments, stdin=cluster).stdout.split())

    assert "default/x, for default/p" in run("simulate", "-")
    assert json.loads(run("simulate", "-", "-o", "json"))["pods"][0]["preempted"] == ["default/x"]
    assert "it would preempt default/x on a" in run("explain", "p", "-f", "-")
    assert json.loads(run("explain", "p", "-f", "-", "-o", "json"))["preemptions"] == [
        {"node": "a", "victims": ["default/x"], "holds": 0, "budgetViolations": 1}
    ]


def test_a_nomination_stays_where_other_nodes_only_tie():
    deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    cluster = [x for n in "abcdefgh" for x in (node(n), low(f"on-{n}", on=n, metadata=deleted))]
    engine = engine_with(*cluster, pod("p", 4, priority=5))

    assert len({engine.decide(400 * n).nomination for n in range(10)}) == 1


def test_a_node_that_changes_joins_and_leaves_the_tie_of_a_like_preemptor():
    cluster = [x for n in "abc" for x in (node(n), low(f"on-{n}", on=n, priority=1))]
    engine, preemptor = engine_with(*cluster), parse(pod("p", 4, priority=5))

    def best_with(priority):
        engine.update(parse(low("on-a", priority=priority)))
        return "".join(each.node for each in engine.assess(preemptor).best_candidates)

    assert list(map(best_with, (1, 2, 1, 0, 2, 0, 9))) == ["abc", "bc", "abc", "a", "bc", "a", "bc"]


def test_a_wait_keeps_the_reasons_of_its_message():
    cordoned = node("b") | {"spec": {"unschedulable": True}}
    wait = engine_with(node("a"), cordoned, low("x"), pod("p", 4)).decide(0)

    assert [(each.plugin, each.reason, each.nodes) for each in wait.diagnosis.reasons] == [
        ("NodeUnschedulable", "node(s) were unschedulable", 1),
        ("NodeResourcesFit", "Insufficient cpu", 1),
    ]
    assert wait.diagnosis.post_filter[-1].plugin == "DefaultPreemption"
    assert "1 No preemption victims found" in wait.diagnosis.post_filter[-1].text
    assert wait.message == wait.diagnosis.message and not wait.diagnosis.can_preempt
    assert engine_with(node("a"), low("x"), pod("p", 4, priority=1)).decide(0).diagnosis.can_preempt
