"""The engine's side of extenders: the cluster goes on changing while one thinks."""

import pytest

from berth.cluster.scheduler import Scheduler
from berth.pods.engine import AdmissionHooks, AttemptError, Bind, PodEngine
from berth.pods.extenders import ExtenderResult
from berth.pods.framework.interface import PluginError, Reason
from testbed.objects import node, pod, scheduler_config
from tests.helpers import config_of, parse


def engine_asking(verb, *objects, **args):
    profile = {"pluginConfig": [{"name": "DefaultPreemption", "args": args}]}
    config = scheduler_config(extenders=[{f"{verb}Verb": verb}], profiles=[profile])
    engine = Scheduler(config_of(config)).pods
    for each in objects:
        engine.update(parse(each))
    return engine


def test_pods_are_asked_about_one_at_a_time_by_priority():
    engine = engine_asking("filter", node("a"), pod("first"))
    question, order = engine.decide_or_ask(0), []
    for each in pod("low"), pod("deleted", priority=9), pod("high", priority=5):
        engine.update(parse(each))
        assert engine.decide_or_ask(0) is None
    engine.remove(parse(pod("deleted")))

    while question is not None:
        order.append(engine.answer(question, ExtenderResult(["a"], {}, {}), 0).pod.name)
        question = engine.decide_or_ask(0)

    assert order == ["first", "high", "low"]


def test_a_change_during_a_question_is_not_lost():
    engine = engine_asking("preempt", node("a"), pod("x", 4, nodeName="a"), pod("p", 4, priority=5))
    question = engine.decide_or_ask(0)

    engine.update(parse(node("b")))

    assert engine.answer(question, [], 0).message.endswith("no candidate node for preemption")
    assert isinstance(engine.decide_or_ask(0), Bind)


def test_a_rejected_pod_is_asked_about_again_when_another_arrives():
    engine = engine_asking("filter", node("a"), pod("p"))
    engine.answer(engine.decide_or_ask(0), ExtenderResult([], {"a": Reason("no")}, {}), 0)
    assert engine.decide_or_ask(0) is None

    engine.update(parse(pod("other", namespace="far", nodeName="a")))

    assert engine.decide_or_ask(0).nodes == ["a"]


def test_only_the_best_candidates_are_proposed_and_one_that_has_changed_is_not_taken():
    nodes = [node(f"n{n}") for n in range(5)]
    low = [pod(f"x{n}", 4, nodeName=f"n{n}", priority=-n) for n in range(5)]
    engine = engine_asking(
        "preempt", *nodes, *low, pod("p", 4, priority=5), minCandidateNodesAbsolute=2
    )
    question = engine.decide_or_ask(0)
    assert [each.node for each in question.candidates] == ["n4", "n3"]

    engine.update(parse(pod("guard", 1, nodeName="n4", priority=9)))

    assert engine.answer(question, question.candidates, 0) is None
    assert [each.node for each in engine.decide_or_ask(0).candidates] == ["n3", "n2"]


def test_a_fault_in_taking_a_hold_stays_with_that_pod():
    class BrokenHook:
        def notice(self, *_):
            pass

        on_event = is_queued = notice

        def take_hold(self, pod):
            if pod.name == "queued":
                raise PluginError("the filter broke")

    config = config_of(scheduler_config(extenders=[{"filterVerb": "filter"}]))
    engine = PodEngine(config, admission=lambda _: AdmissionHooks(lambda _: "", BrokenHook()))
    for each in node("a"), pod("queued"), pod("next"):
        engine.update(parse(each))

    with pytest.raises(AttemptError, match="the filter broke"):
        engine.decide_or_ask(0)

    assert engine.decide_or_ask(0).pod.name == "next"
    assert engine.is_pending("default/queued")
