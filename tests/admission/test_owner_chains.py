"""What the owners above a pod mean for it, and holds for pods that come in stages."""

import json

import pytest

from berth.admission.job_keys import JobKey
from berth.admission.jobs.objects import tree_of
from berth.admission.jobs.other_owners import KindServed, OtherOwner, ReadOwner
from berth.api.codec.merge_patch import merged
from berth.api.codec.wire import Owner
from berth.api.jobs.kinds import JOB_KINDS
from testbed.job_kinds import GPU, operated
from testbed.objects import manifest, node, owned_by, pod
from testbed.queues import flavor, group, job, queue, workload
from testbed.world import World

FLOW = manifest("example.com/v1", "Flow", "f", metadata={"uid": "f"})
ASKED = ReadOwner("default", Owner("example.com/v1", "Flow", "f", True, "f"))


def world(gpus=8, **config):
    quota = group(default={"cpu": 99, "memory": "99Gi", GPU: gpus})
    machine = merged(node("n", 16), {"status": {"allocatable": {GPU: "8", "memory": "64Gi"}}})
    return World(flavor(), *queue("q", [quota]), machine, **config)


def put(w, whole):
    """Gives it as berth has left it."""
    whole = merged(whole, {"metadata": {"uid": whole["metadata"]["name"]}})
    w.update(JOB_KINDS[whole["kind"]].parse(json.dumps(whole).encode()))
    w.wait(1)
    return tree_of(w.scheduler.jobs.jobs[whole["kind"], "default", whole["metadata"]["name"]])


def under(owner, obj):
    return merged(
        obj, {"metadata": owned_by(merged(owner, {"metadata": {"uid": owner["metadata"]["name"]}}))}
    )


def why(w, name):
    return w.scheduler.gate(w.scheduler.jobs.members[name].pod)


def test_no_pod_is_bound_before_the_top_of_its_chain_is_known():
    w, whole = world(gpus=1), operated("JobSet", queue="q")
    child = under(whole, job("child", "", suspend=False))
    w.apply(under(child, pod("p")))
    put(w, child)
    assert why(w, "p") == "waiting to learn whether JobSet default/train is queued"
    put(w, whole)
    assert why(w, "p") == "waiting for JobSet default/train to be admitted"
    put(w, operated("JobSet"))
    assert w.node_of("p") == "n"


def test_an_executor_belongs_to_its_application_though_the_driver_owns_it():
    w = world(gpus=1)
    put(w, operated("SparkApplication", queue="q"))
    labels = {"sparkoperator.k8s.io/app-name": "train"}
    w.apply(merged(under(pod("driver"), pod("p")), {"metadata": {"labels": labels}}))
    assert why(w, "p") == "waiting for SparkApplication default/train to be admitted"


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({}, ""),
        ({"forbidden": ASKED.owner}, ""),
        ({"queued": ASKED.owner}, "Flow default/f names a queue, but berth does not know the kind"),
    ],
)
def test_an_owner_of_an_unknown_kind_is_read_first(answer, words):
    w = world()
    w.apply(under(FLOW, pod("p")))
    assert why(w, "p") == "waiting to learn whether Flow default/f is queued"
    w.update(OtherOwner(ASKED, **answer))
    w.wait(1)
    assert why(w, "p").startswith(words) if words else w.node_of("p") == "n"


@pytest.mark.parametrize(
    ("part", "config"),
    [
        ({"labels": {"kueue.x-k8s.io/podset": "main"}}, {}),
        ({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}, {}),
        ({}, {"integrations": {"externalFrameworks": ["Flow.v1.example.com"]}}),
    ],
)
def test_a_pod_that_looks_queued_waits_for_an_owner_that_may_not_be_read(part, config):
    w = world(**config)
    w.apply(under(FLOW, pod("p", metadata=part)))
    w.update(OtherOwner(ASKED, forbidden=ASKED.owner))
    w.wait(1)
    assert not w.node_of("p")
    assert why(w, "p").startswith("berth may not read Flow default/f, which may be queued")


def test_no_owner_is_read_in_a_namespace_with_no_queue():
    w = World(node("n", 4))
    w.apply(under(FLOW, pod("p")))
    assert w.node_of("p") == "n"


def test_an_external_framework_covers_its_jobs_once_it_has_a_workload():
    w = world(integrations={"externalFrameworks": ["Flow.v1.example.com"]})
    child = under(FLOW, job("child", "q", suspend=False))
    assert not put(w, child)["spec"]["suspend"]
    w.update(OtherOwner(ASKED, queued=ASKED.owner))
    w.apply(under(child, pod("p")))
    assert why(w, "p") == "waiting for the controller of Flow default/f to make its Workload"
    w.apply(under(FLOW, workload("theirs", "q", 1)))
    w.wait(1)
    assert w.node_of("p") == "n"
    assert not w.scheduler.jobs.has_workload(JobKey("Job", "default", "child"))


def test_a_job_keeps_its_quota_while_its_kind_cannot_be_listed():
    w = world()
    started = put(w, operated("JobSet", queue="q"))
    w.delete(w.scheduler.jobs.jobs["JobSet", "default", "train"])
    w.update(KindServed("JobSet", False))
    w.wait(1)
    (view,) = w.scheduler.admission.view.workloads()
    assert view.workload.may_run
    w.update(KindServed("JobSet", True))
    assert put(w, started) == started
    assert [each.uid for each in w.scheduler.admission.view.workloads()] == [view.uid]


def test_a_job_that_is_queued_on_its_own_keeps_its_quota_while_its_owner_cannot_be_seen():
    w, whole = world(), operated("JobSet")
    put(w, whole)
    child = put(w, under(whole, job("child", "q")))
    w.delete(w.scheduler.jobs.jobs["JobSet", "default", "train"])
    w.update(KindServed("JobSet", False))
    put(w, child)
    assert w.scheduler.jobs.workload_of(JobKey("Job", "default", "child")).may_run


@pytest.mark.parametrize(("waits", "held"), [(True, 2), (False, 0)])
def test_room_stays_held_for_a_later_stage(waits, held):
    w, whole = world(), operated("JobSet", queue="q")
    if waits:
        whole["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "leader", "status": "Complete"}]
    first = put(w, whole)["spec"]["replicatedJobs"][0]["template"]
    put(w, child := under(whole, manifest("batch/v1", "Job", "leader", spec=first["spec"])))
    w.apply(under(child, merged(pod("p"), first["spec"]["template"])))
    w.wait(600)
    assert w.node_of("p") == "n"
    assert len(w.holds()) == held
