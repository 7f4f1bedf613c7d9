"""Jobs that are resized as they run: quota, gates, holds, eviction and restarts."""

import pytest

from berth.admission.jobs.objects import tree_of
from berth.api import names
from berth.api.codec.merge_patch import as_tree, merged
from berth.cluster.changes import Listed, Updated
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from testbed.job_kinds import GPU, operated
from testbed.objects import manifest, node, owned_by, pod
from testbed.queues import condition, flavor, group, job, preempts, queue, workload
from tests.admission.harness import run
from tests.admission.test_serving import Live

ELASTIC = {names.ELASTIC: "true"}
READY = {"phase": "Running", "conditions": [condition("Ready")]}


class Growing(Live):
    """It plays the controller of one Job, which starts with two pods."""

    def __init__(self, *objects, **config):
        self._objects, self._made = [flavor(), *objects], 0
        super().__init__(*objects, job("j", "q", 1, 2, notes=ELASTIC, completions=99), **config)
        self.make_pods(2)

    def job(self):
        return tree_of(next(iter(self.scheduler.jobs.jobs.values())))

    def scale(self, count):
        generation = self.job()["metadata"].get("generation", 0) + 1
        patch = {"metadata": {"generation": generation}, "spec": {"parallelism": count}}
        self.apply(merged(self.job(), patch))

    def make_pods(self, count):
        template = self.job()["spec"]["template"]
        for _ in range(count):
            self._made += 1
            metadata = template["metadata"] | owned_by(self.job())
            bare = manifest("v1", "Pod", f"p{self._made}", "default", metadata=metadata)
            self.apply(bare | {"spec": template["spec"], "status": READY})

    def slices(self):
        views = self.scheduler.admission.view.workloads()
        own = (each for each in views if each.workload.is_elastic and each.state != "finished")
        return sorted((each.workload.spec.pod_sets[-1].count, each.state) for each in own)

    def used(self):
        (main,) = self.scheduler.admission.view.cluster_queues()
        return main.reserved["default", "cpu"] // 1000

    def restart(self):
        """As after kill -9. The newest Workload is listed first."""
        old = self.scheduler
        stored = [each.workload for each in old.admission.view.workloads()][::-1]
        self.scheduler = Scheduler(configure(None), old.admission.config)
        given = (merged({"metadata": {"uid": e["metadata"]["name"]}}, e) for e in self._objects)
        for each in *map(self._parse, given), *stored, *old.jobs.jobs.values():
            self.scheduler.apply(Updated(each))
        for each in old.jobs.members.values():
            self.scheduler.apply(Updated(each))
        self.scheduler.apply(Listed(self.now))
        self.wait(2)


def test_it_grows_by_the_difference_and_room_is_held_for_the_new_pods():
    live = Growing(node("n", 4), *queue("q", 4))
    live.scale(4)
    assert (live.slices(), live.used(), live.holds()) == ([(4, "admitted")], 4, 2)
    live.apply(pod("rival", 1))
    live.make_pods(2)
    assert (live.running(), live.holds()) == (["p1", "p2", "p3", "p4"], 0)
    live.scale(1)
    assert (live.slices(), live.used()) == ([(1, "admitted")], 1)


@pytest.mark.parametrize(("cpus", "quota"), [(3, 9), (9, 3)])
def test_it_runs_on_for_as_long_as_nodes_or_quota_are_short(cpus, quota):
    live = Growing(node("n", cpus), *queue("q", quota))
    live.apply(live.job() | {"status": {"active": 2, "ready": 2}})
    live.scale(4)
    live.make_pods(2)
    live.restart()
    live.wait(7200)
    assert (live.running(), live.slices()) == (["p1", "p2"], [(2, "admitted"), (4, "pending")])
    assert live.gate("p3") == "waiting for Job default/j to be admitted at its new size"
    live.apply(node("n", 9), queue("q", 9))
    assert (len(live.running()), live.slices()) == (4, [(4, "admitted")])


def test_two_slices_count_once_while_a_check_is_awaited_and_after_a_restart():
    check = manifest(names.VERSION, "AdmissionCheck", "c", spec={"controllerName": "other"})
    check["status"] = {"conditions": [condition("Active")]}
    checked = queue("q", 4, admissionChecksStrategy={"admissionChecks": [{"name": "c"}]})
    live = Growing(node("n", 4), check, *queue("q", 4))
    live.apply(checked)
    live._objects += checked
    live.scale(4)
    live.make_pods(2)
    live.restart()
    assert (live.slices(), live.used()) == ([(2, "admitted"), (4, "reserved")], 4)
    assert (live.running(), live.holds()) == (["p1", "p2"], 2)
    (new,) = (e.workload for e in live.scheduler.admission.view.workloads() if e.workload.replaces)
    passed = {"status": {"admissionChecks": [{"name": "c", "state": "Ready"}]}}
    live.apply(merged({"kind": "Workload", **as_tree(new)}, passed))
    assert (live.slices(), live.used(), len(live.running())) == ([(4, "admitted")], 4, 4)


def test_one_that_is_evicted_as_it_waits_to_grow_stops_and_queues_at_its_new_size():
    live = Growing(node("n", 9), *queue("q", 3, preemption=preempts("LowerPriority")))
    live.scale(4)
    live.apply(workload("urgent", "q", 3, 9))
    assert (live.job()["spec"]["suspend"], live.slices()) == (True, [(4, "pending")])
    assert not live.job()["spec"]["template"]["spec"].get("schedulingGates")


def test_a_ray_job_follows_the_cluster_that_its_autoscaler_resizes():
    ray = operated("RayJob", "r", "q")
    ray["metadata"] |= {"annotations": ELASTIC, "uid": "r"}
    ray["spec"]["rayClusterSpec"]["enableInTreeAutoscaling"] = True
    ray["spec"]["suspend"] = True
    live = Live(queue("q", [group(default={"cpu": 99, "memory": "9Gi", GPU: 99})]), ray)
    started = tree_of(next(iter(live.scheduler.jobs.jobs.values())))
    child = operated("RayCluster", "child", workers=7)
    child["metadata"] |= owned_by(ray)
    live.apply(started | {"status": {"rayClusterName": "child"}}, child)
    views = live.scheduler.admission.view.workloads()
    (admitted,) = (each.workload for each in views if each.state == "admitted")
    asked = live.scheduler.jobs.jobs["RayCluster", "default", "child"].pod_sets()[1].count
    assert admitted.replaces and admitted.spec.pod_sets[1].count == asked


def test_offline_its_pods_are_placed():
    result = run(node("n", 4), queue("q", 4), job("j", "q", 1, 3, notes=ELASTIC))
    assert [each.node for each in result.outcomes] == ["n"] * 3


@pytest.mark.parametrize(("quota", "expected"), [(4, ["n", "n"]), (3, [None, None])])
def test_offline_one_that_has_been_scaled_up_keeps_its_pods(quota, expected):
    live = Growing(node("n", 9), *queue("q", 4))
    (view,) = live.scheduler.admission.view.workloads()
    stored = {"apiVersion": names.VERSION, "kind": "Workload", **as_tree(view.workload)}
    pods = list(map(tree_of, live.scheduler.jobs.members.values()))
    grown = merged(live.job(), {"spec": {"parallelism": 4}})
    result = run(node("n", 9), queue("q", quota), stored, grown, pods)
    assert [each.node for each in result.outcomes] == expected
    assert all(each.node or each.waits_for for each in result.outcomes)
