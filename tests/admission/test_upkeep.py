"""Gated admission, changed priority classes, retention and Kueue's feature gates."""

import json

import pytest

from berth.admission.job_keys import JobKey
from berth.admission.jobs.objects import MEMBER, tree_of
from berth.api.codec.merge_patch import merged
from berth.api.errors import InputError
from berth.api.jobs.batch import Job
from testbed.queues import (
    GROUP,
    job,
    kueue_config,
    marks,
    pod_set,
    priority_class,
    queue,
    queued_pod,
    workload,
)
from tests.admission.harness import Clocked, admitted, resource, run
from tests.helpers import load

JOB = JobKey("Job", "default", "j")
GATED = marks(admission_gated_by="example.com/a")


def put(cluster, tree):
    cluster.update(Job.parse(json.dumps(tree).encode()))
    cluster.wait(0)


def edit(cluster, patch):
    put(cluster, merged(tree_of(cluster.scheduler.jobs.jobs[JOB]), patch))


def own(cluster):
    return cluster.scheduler.jobs.workload_of(JOB)


def keeping(**times):
    return Clocked(queue("q", 1), objectRetentionPolicies={"workloads": times})


def test_a_gated_job_waits_until_its_last_gate_is_gone():
    cluster = Clocked(queue("q", 1))
    put(cluster, job("j", "q", notes=marks(admission_gated_by="example.com/a,example.com/b")))
    edit(cluster, {"metadata": {"annotations": GATED}})
    said = own(cluster).status.condition("QuotaReserved", "False")
    assert (said.reason, said.message) == ("AdmissionGated", "Admission is gated by: example.com/a")
    edit(cluster, {"metadata": {"annotations": dict.fromkeys(GATED)}})
    assert own(cluster).is_admitted


def test_a_gated_job_blocks_no_queue_offline():
    strict = queue("q", 2, queueingStrategy="StrictFIFO")
    assert admitted(strict, job("a", "q", notes=GATED), job("b", "q")) == {"b"}


def test_a_running_job_follows_its_label_and_its_class_and_is_preempted_for_it():
    preempting = queue("q", 1, preemption={"withinClusterQueue": "LowerPriority"})
    cluster = Clocked(preempting, priority_class("a", 9), priority_class("b", 7))
    put(cluster, job("j", "q", labels=marks(priority_class="a")))
    uid = own(cluster).metadata.uid
    cluster.apply(workload("w", "q", priority=5))
    edit(cluster, {"metadata": {"labels": marks(priority_class="b")}})
    now = own(cluster)
    assert (now.metadata.uid, now.spec.priority, now.may_run) == (uid, 7, True)
    cluster.apply(priority_class("b", 1))
    assert own(cluster).spec.priority == 1
    assert cluster.says("w", "Admitted") == "True Admitted"


def test_a_priority_set_by_hand_lasts_until_its_class_changes():
    used = {"group": GROUP, "kind": "WorkloadPriorityClass", "name": "a"}
    cluster = Clocked(queue("q", 1), priority_class("a", 9))
    cluster.apply(workload("w", "q", priority=3, priorityClassRef=used), priority_class("b", 1))
    assert cluster.tree("w")["spec"]["priority"] == 3
    cluster.apply(priority_class("a", 4))
    assert cluster.tree("w")["spec"]["priority"] == 4
    cluster.edit("w", "spec", priority=8)
    assert cluster.tree("w")["spec"]["priority"] == 8


@pytest.mark.parametrize(("times", "left"), [({"afterFinished": "1m"}, 0), ({}, 1)])
def test_a_finished_workload_is_deleted_in_time_and_its_job_stays(times, left):
    cluster = keeping(**times)
    put(cluster, job("j", "q"))
    edit(cluster, {"status": {"conditions": [{"type": "Complete", "status": "True"}]}})
    cluster.wait(59)
    assert own(cluster).is_finished
    cluster.wait(2)
    assert cluster.engine.view.workload_count == left
    assert JOB in cluster.scheduler.jobs.jobs


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_only_a_job_that_berth_deactivated_is_deleted(is_by_hand):
    cluster = keeping(afterDeactivatedByKueue="1m")
    put(cluster, job("j", "q", labels=marks(max_exec_time_seconds=10)))
    if is_by_hand:
        tree = cluster.tree(own(cluster).metadata.uid)
        made = resource(merged(tree, {"spec": {"active": False}}))
        made.metadata.uid = own(cluster).metadata.uid
        cluster.update(made)
    cluster.wait(10)
    cluster.wait(55)
    assert not own(cluster).spec.active
    cluster.wait(10)
    assert (JOB in cluster.scheduler.jobs.jobs) == is_by_hand


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"featureGates": {"FlavorFungibility": False}}, "FlavorFungibility.*the value false"),
        ({"featureGates": {"PriorityBoost": True}}, "PriorityBoost.*the value true"),
        ({"featureGates": {"Nonsense": True}}, "Nonsense.*not a feature gate"),
        ({"objectRetentionPolicies": {"workloads": {"afterFinished": "-1s"}}}, "negative"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(written, words):
    with pytest.raises(InputError, match=f"(?s){words}"):
        load(kueue_config(**written))


def test_gates_are_honoured_and_a_default_that_berth_lacks_is_reported():
    gates = {"PartialAdmission": True, "MultiKueue": False, "VisibilityOnDemand": True}
    off = "SparkApplicationIntegration", "WorkloadPriorityClassDefaulting"
    cluster = Clocked(
        queue("q", 1), priority_class("default", 9), featureGates=gates | dict.fromkeys(off, False)
    )
    put(cluster, job("j", "q"))
    assert own(cluster).spec.priority == 0
    assert "sparkoperator.k8s.io/sparkapplication" not in cluster.config.frameworks
    (warning,) = cluster.config.warnings
    assert "featureGates.VisibilityOnDemand" in str(warning)


def test_without_its_gate_a_reclaimable_pod_keeps_its_quota():
    done = {"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}
    for is_on in True, False:
        config = kueue_config(featureGates={"ReclaimablePods": is_on})
        asked = workload("w", "q", [pod_set(1, 2)]) | done
        assert bool(admitted(config, queue("q", 1), asked)) == is_on


def test_without_its_gate_a_job_with_layers_of_slices_is_refused():
    layers = marks(podset_slice_required_topology_constraints='[{"topology": "rack", "size": 1}]')
    config = kueue_config(featureGates={"TASMultiLayerTopology": False})
    (warning,) = run(config, queue("q", 1), job("j", "q", pod_notes=layers)).notes
    assert "needs the feature gate TASMultiLayerTopology" in warning


def test_a_workloads_name_can_be_kept_short_enough_for_a_label():
    def name(is_on):
        config = kueue_config(featureGates={"ShortWorkloadNames": is_on})
        return run(config, queue("q", 1), job("j" * 60, "q")).workloads[0].workload.name

    assert (len(name(False)), name(True)) == (70, f"job-{'j' * 53}{name(False)[-6:]}")


@pytest.mark.parametrize("is_on", [False, True])
def test_a_terminating_pod_can_give_its_quota_back_at_once(is_on):
    def put_pod(tree):
        cluster.update(MEMBER.parse(json.dumps(tree).encode()))
        cluster.wait(0)

    cluster = Clocked(queue("q", 1), featureGates={"FastQuotaReleaseInPodIntegration": is_on})
    put_pod(merged(queued_pod("p", "q"), {"metadata": {"uid": "p"}}))
    cluster.apply(workload("next", "q"))
    leaving = {
        "metadata": {"deletionTimestamp": "2200-01-01T00:00:00Z"},
        "spec": {"nodeName": "n"},
        "status": {"phase": "Running"},
    }
    put_pod(merged(tree_of(cluster.scheduler.jobs.members["p"]), leaving))
    assert (cluster.says("next", "Admitted") == "True Admitted") == is_on
