"""A pod with a field that berth does not know waits, if the field may bear on placement."""

import json

import pytest

from berth.api.errors import InputError
from berth.api.kinds import POD
from berth.offline.controllers.workloads import unborn
from berth.offline.pruning import prune
from berth.offline.simulation import prepare, simulate
from testbed.objects import HOSTNAME, apart, app, container, node, owned_by, pod, term
from testbed.queues import flavor, job, queue
from tests.helpers import load, outcomes, parse, placements

BEARING = {
    "colocation": {"colocation": {"with": "secret"}},
    "avoids": {"avoids": ["secret"]},
    "gangName": {"gangName": "secret"},
    "preferredZone": {"preferredZone": "secret"},
    "containers[0].deviceShare": {"containers": [container(deviceShare=1)]},
    "volumes[0].nvme": {"volumes": [{"name": "v", "nvme": {"pool": "secret"}}]},
    "resourceClaims[0].pool": {"resourceClaims": [{"name": "c", "pool": "a"}]},
    "affinity.rackAffinity2": {"affinity": {"rackAffinity2": {"x": 1}}},
    "tolerations[0].cel": {"tolerations": [{"operator": "Exists", "cel": "true"}]},
}
HARMLESS = [
    {"enableWidgets": True},
    {"logPolicy": "Default"},
    {"nodeOptions": {}},
    {"replaceMode": "Fast"},
    {"evictionResponders": [{"name": "example.com/x"}]},
    {"containers": [container(stopPolicy=[{"signal": "TERM"}])]},
    {"securityContext": {"nodeUser": 1}},
]


def message_for(field):
    return f"berth does not know spec.{field}, which may bear on placement"


@pytest.mark.parametrize("field", BEARING)
def test_it_waits_and_names_the_field(field):
    waiting = pod("p", **BEARING[field])
    found = outcomes(node("n"), waiting, app("Deployment", "d", waiting), pod("other"))
    snapshot = prune(POD, json.dumps(waiting).encode())

    assert found.pop("other").node == "n"
    assert [(each.node, each.message) for each in found.values()] == 2 * [
        (None, message_for(field))
    ]
    assert parse(waiting).shape.unknown_field == field
    assert outcomes(node("n"), json.loads(snapshot))["p"].message == message_for(field)
    assert b"secret" not in snapshot


@pytest.mark.parametrize("spec", HARMLESS, ids=str)
def test_a_harmless_field_stops_nothing(spec):
    assert placements(node("n"), pod("p", **spec)) == {"p": "n"}
    assert not parse(pod("p", **spec)).shape.unknown_field


@pytest.mark.parametrize("field", BEARING)
def test_a_bound_pod_still_counts_with_its_constraints(field):
    bound = pod("bound", **BEARING[field], nodeName="n", overhead={"cpu": "3"})
    bound["spec"]["affinity"] = bound["spec"].get("affinity", {}) | apart(term(HOSTNAME, app="x"))
    probes = pod("big", "2"), pod("repelled", labels={"app": "x"}), pod("small", "1")

    assert placements(node("n"), bound, *probes) == {"big": None, "repelled": None, "small": "n"}


def test_a_bound_pod_with_an_unknown_operator_fails_nothing():
    bound = pod("bound", "3", nodeName="n", tolerations=[{"key": "k", "operator": "Near"}])

    assert placements(node("n"), bound, pod("big", "2"), pod("p", "1")) == {"big": None, "p": "n"}


def test_a_bound_pod_that_is_made_again_waits():
    owner = owned_by(app("ReplicaSet", "set", pod("set")))
    pods = [pod(name, metadata=owner, nodeName="n", **BEARING["avoids"]) for name in "ab"]
    engine = prepare(load(node("n"), *pods)).engine

    assert engine.assess(unborn(engine.placed["default/b"])).message == message_for("avoids")


def test_a_queued_job_is_not_admitted():
    waiting = job("j", "q", pod_spec=BEARING["avoids"])
    (found,) = simulate(load(node("n"), flavor(), *queue("q", 4), waiting), 0).workloads

    assert message_for("avoids") in found.message


def test_a_misspelling_is_pointed_out():
    (warning,) = load(pod("p", nodeSelecter={"a": "b"})).warnings

    assert "so the pod waits" in warning.message
    assert warning.hint == 'did you mean "nodeSelector"?'
    with pytest.raises(InputError, match='unknown field "nodeAfinity"'):
        load(pod("p", affinity={"nodeAfinity": {}}))
