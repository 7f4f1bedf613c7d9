"""JobSets and TrainJobs keep their Jobs through a stop. The test plays their operators."""

import json

import pytest

from berth.admission.job_keys import JobKey
from berth.admission.jobs.objects import tree_of
from berth.api.codec.merge_patch import merged
from berth.api.jobs.kinds import JOB_KINDS, JOB_TYPES
from testbed.job_kinds import GPU, operated, runtime
from testbed.objects import owned_by
from testbed.queues import GROUP, flavor, group, job, queue
from tests.admission.harness import Clocked

SPOT = {"key": "spot", "operator": "Exists"}
OWN = {
    "nodeSelector": {"alpha.jobset.sigs.k8s.io/namespaced-job": "default_child"},
    "tolerations": [{"key": "alpha.jobset.sigs.k8s.io/no-schedule", "operator": "Exists"}],
}
QUOTA = [group(spot={"cpu": 9, GPU: 9})]
SUSPENDED = {"spec": {"suspend": True}}


class Running(Clocked):
    """One job that has been started, with the jobs that its operators have made from it."""

    def __init__(self, kind):
        spot = flavor("spot", nodeLabels={"pool": "spot"}, tolerations=[SPOT])
        super().__init__(spot, queue("q", QUOTA))
        self.key = JobKey(kind, "default", "train")
        self.update(JOB_TYPES["TrainJob"].runtime_kinds[0].parse(json.dumps(runtime()).encode()))
        above = merged(operated(kind, queue="q"), SUSPENDED | {"metadata": {"uid": "top"}})
        self.put(above)
        started = self.scheduler.jobs.jobs[self.key]
        assert not started.is_suspended()
        if kind == "TrainJob":
            meta = owned_by(above) | {"uid": "between"}
            self.put(above := merged(operated("JobSet"), {"metadata": meta}))
        template = started.template_of(started.pod_sets()[-1])
        template["spec"]["nodeSelector"] |= OWN["nodeSelector"]
        template["spec"]["tolerations"] += OWN["tolerations"]
        child = job("child", "", suspend=False) | {"status": {"startTime": "2026-01-01T00:00:00Z"}}
        child["spec"]["template"] = template
        self.put(merged(child, {"metadata": owned_by(above) | {"uid": "child"}}))

    def put(self, tree):
        self.update(JOB_KINDS[tree["kind"]].parse(json.dumps(tree).encode()))
        self.wait(0)

    def stored(self, kind, name="train"):
        return tree_of(self.scheduler.jobs.jobs[JobKey(kind, "default", name)])

    def workload(self):
        return self.scheduler.jobs.workload_of(self.key)

    def evict(self):
        self.apply(queue("q", QUOTA, stopPolicy="HoldAndDrain"))
        assert self.stored(self.key.kind)["spec"]["suspend"]

    def suspend_children(self):
        self.put(merged(self.stored("JobSet"), SUSPENDED))
        self.put(merged(self.stored("Job", "child"), SUSPENDED))

    def is_injected(self):
        return f"{GROUP}/podset" in json.dumps(self.stored(self.key.kind))


@pytest.fixture(params=["JobSet", "TrainJob"])
def cluster(request):
    return Running(request.param)


def test_a_stop_takes_the_flavor_from_its_jobs_and_leaves_what_the_operator_added(cluster):
    cluster.evict()
    cluster.suspend_children()
    child = cluster.stored("Job", "child")
    template = child["spec"]["template"]
    assert {key: template["spec"][key] for key in OWN} == OWN
    assert GROUP not in json.dumps(template) and "startTime" not in child["status"]
    assert not cluster.is_injected() and cluster.workload().status.reservation is None


def test_it_keeps_its_quota_and_its_edits_until_its_jobs_are_suspended(cluster):
    """Trainer fails to suspend a JobSet in the same write that takes the labels from its pods."""
    cluster.evict()
    assert cluster.is_injected() and cluster.workload().status.reservation is not None


@pytest.mark.parametrize(
    "over",
    [
        {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
        {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}},
    ],
)
def test_a_job_that_will_not_be_resumed_is_not_waited_for(cluster, over):
    cluster.evict()
    cluster.put(merged(cluster.stored("JobSet"), SUSPENDED))
    cluster.put(merged(cluster.stored("Job", "child"), over))
    assert not cluster.is_injected() and cluster.workload().status.reservation is None
