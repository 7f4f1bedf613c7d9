"""Whatever is wrong with one job, the others are admitted and placed."""

import json

import pytest

from berth.admission.flavor_assigner import FlavorAssigner
from berth.admission.gang.hold_repair import HoldRepair
from berth.admission.lifecycle import Lifecycle
from berth.admission.pod_set_info import assign_domains
from berth.admission.preemption.targets import TargetSearch
from berth.api import names
from berth.api.codec.merge_patch import merged
from berth.api.core.pod import JOB_INDEX
from berth.api.jobs.generic import Ranks
from berth.api.kueue.workload import TopologyAssignment
from testbed.objects import HOSTNAME, node, pod
from testbed.queues import (
    admission_check,
    flavor,
    job,
    preempts,
    queue,
    queued_pod,
    running,
    workload,
)
from testbed.world import StrictSimulator
from tests.admission.harness import Clocked, flat, run
from tests.admission.test_holds import gang, world
from tests.helpers import parse, run_cli

SNAPSHOT = {"kind": "Snapshot", "apiVersion": "snapshot.berth/v1", "time": "2026-01-05T09:00:00Z"}
CLUSTER = SNAPSHOT, node("n", 16), *queue("q", 8), *queue("other", 8), job("good", "other")
LABELS = names.MAX_SECONDS, names.POD_SET, names.PRIORITY_CLASS, names.POD_GROUP, JOB_INDEX
BAD = "", "pool=a", "-1", "²", "9" * 5000, '{"a b": "c d"}'


def is_good_placed(result):
    return any(each.node for each in result.outcomes if each.pod.name.startswith("good"))


@pytest.mark.parametrize(
    ("where", "key"),
    [
        *(("annotations", key) for key in names.ANNOTATIONS),
        *(("labels", key) for key in LABELS),
    ],
)
def test_no_value_of_a_label_or_annotation_stops_another_job(where, key):
    for value in BAD:
        mark = {"metadata": {where: {key: value}}}
        bad = (
            merged(queued_pod("lone", "q"), mark),
            merged(queued_pod("member", "q", of=("g", 1)), mark),
            merged(job("own", "q"), mark),
            merged(job("template", "q"), {"spec": {"template": mark}}),
            merged(workload("w", "q"), mark),
        )
        assert is_good_placed(run(*CLUSTER, *bad))


def test_an_index_that_is_no_rank_goes_last():
    pods = [parse(pod(f"p{len(each)}", labels={JOB_INDEX: each})) for each in ("9" * 5000, "0")]
    domains = TopologyAssignment.of((HOSTNAME,), [(("a",), 1), (("b",), 1)])

    assert [each.name for each, _ in assign_domains(domains, (), pods, Ranks(JOB_INDEX))] == [
        "p1",
        "p5000",
    ]


def test_a_pod_with_a_bad_node_selector_annotation_waits_and_says_why():
    odd = merged(queued_pod("odd", "q"), {"metadata": {"annotations": {names.NODE_SELECTOR: "a"}}})
    text = json.dumps([flavor(), *CLUSTER, odd, pod("web")])

    for command in ("simulate",), ("explain", "odd", "-f"), ("queues", "-f"):
        assert names.NODE_SELECTOR in run_cli(*command, "-", stdin=text).stdout


@pytest.mark.parametrize(
    "update", [{"tolerations": [{"key": "k", "operator": "Near"}]}, {"nodeSelector": {"a b": "c"}}]
)
def test_a_status_that_no_pod_could_follow_stops_no_other_job(update):
    bad = running("bad", "q")
    check = {"name": "c", "state": "Ready", "podSetUpdates": [{"name": "main"} | update]}
    bad["status"]["admissionChecks"] = [check]

    assert is_good_placed(run(*CLUSTER, admission_check("c"), bad))


def break_for(monkeypatch, owner, method, is_bad):
    real = getattr(owner, method)

    def broken(*args, **options):
        if is_bad(*args):
            raise ZeroDivisionError
        return real(*args, **options)

    monkeypatch.setattr(owner, method, broken)


@pytest.fixture
def faults(monkeypatch):
    """Stands for a driver, which logs them."""
    told = []
    monkeypatch.setattr(StrictSimulator, "fail", lambda _, fault: told.append(fault.workload.name))
    return told


def test_a_fault_in_a_cycle_sets_that_workload_aside_for_a_while(monkeypatch, faults):
    break_for(monkeypatch, FlavorAssigner, "assign", lambda self, *_: self._info.uid == "bad")
    queues = flat([queue("a", 4, "all"), queue("b", 4, "all")])
    live = Clocked(*queues, workload("first", "a"), workload("bad", "b"), workload("last", "b"))

    assert live.says("first", "Admitted") == live.says("last", "Admitted") == "True Admitted"
    assert "ZeroDivisionError" in json.dumps(live.tree("bad")["status"])
    assert faults == ["bad"]
    monkeypatch.undo()
    live.wait(60)
    assert live.says("bad", "Admitted") == "True Admitted"


def test_a_fault_while_victims_are_tried_frees_none_of_their_quota(monkeypatch, faults):
    break_for(monkeypatch, TargetSearch, "fits", lambda self, *_: self.victims)
    policy = preempts("LowerPriority")
    live = Clocked(queue("q", 1, preemption=policy), running("low", "q"))

    live.apply(workload("bad", "q", priority=9), workload("next", "q"))

    assert "ZeroDivisionError" in json.dumps(live.tree("bad")["status"])
    assert live.says("next", "QuotaReserved").startswith("False")


def test_a_fault_in_a_status_update_is_reported_offline(monkeypatch):
    break_for(monkeypatch, Lifecycle, "advance", lambda _, update, e: e.workload.name == "bad")

    result = run(*CLUSTER, workload("bad", "q"))

    assert is_good_placed(result)
    assert any("berth failed on Workload default/bad" in each for each in result.notes)


def test_a_fault_in_one_workloads_holds_leaves_the_others_theirs(monkeypatch, faults):
    w = world(4, 4, pods_after=30)
    w.submit(gang("bad", 3, 1))
    w.submit(gang("good", 3, 1))
    w.wait(1)
    break_for(
        monkeypatch,
        HoldRepair,
        "repair",
        lambda _, due: "bad" in [k.info.workload.name for k in due],
    )

    w.restart()
    w.wait(1)

    assert len(w.holds()) == 1 and "bad" in faults
