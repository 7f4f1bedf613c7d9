"""A host of a topology assignment fails, with pods, holds and gates. The rules are Kueue's."""

import pytest

from berth.admission.jobs.objects import tree_of
from berth.api.codec.merge_patch import as_tree, merged
from berth.api.core.pod import Pod
from testbed.objects import HOSTNAME, node, pod
from testbed.queues import VERSION, condition, pod_set, queued_pod, workload
from testbed.world import World
from tests.admission.harness import Clocked, decide, resource, run
from tests.admission.test_gang_domains import WHOLE_RACK, WITH_A_PORT, racks
from tests.admission.test_gangs import bound

BROKEN = {"key": "example.com/broken", "effect": "NoExecute"}


def host(name, cpu=2, is_ready=True, **spec):
    made = node(name, cpu, labels={"pool": "t", "rack": name[0]})
    made["status"]["conditions"] = [condition("Ready", is_ready)]
    return made | {"spec": spec}


FAULTS = {
    "not ready": host("a0", is_ready=False),
    "tainted": host("a0", taints=[BROKEN]),
    "cordoned": host("a0", unschedulable=True),
}


def started(*more, spec=None, pods_after=1, sizes=(2, 2, 2), checks=True, **gates):
    """Two pods that need a rack, on a0 and a1."""
    nodes = racks(a=sizes, b=[8, 8])
    world = World(*nodes, *more, pods_after=pods_after, checks=checks, featureGates=gates)
    world.submit(workload("j", "q", [pod_set(2, 2, spec=spec, **WHOLE_RACK)]))
    world.wait(5)
    assert hosts(world) == {"a0": 1, "a1": 1}
    return world


def hosts(world, name="j"):
    return world.workload(name).status.admission.pod_set_assignments[0].hosts()


def pod_on(world, name):
    return next(uid for uid, each in world.running["j"].pods.items() if each.node_name == name)


def nodes(world):
    return sorted(each.node_name for each in world.running["j"].pods.values())


def endings(world):
    return [each.ending for each in world.runs]


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_host_with_a_fault_is_replaced_once_its_pods_have_left(fault, checks):
    world = started(checks=checks)
    world.apply(FAULTS[fault])
    world.wait(600)
    assert hosts(world) == {"a0": 1, "a1": 1}

    world.end_pod(pod_on(world, "a0"))
    world.wait(5)
    assert (hosts(world), nodes(world), endings(world)) == ({"a1": 1, "a2": 1}, ["a1", "a2"], [""])


def test_the_hold_on_a_lost_host_moves_to_the_new_one():
    world = started(pods_after=30)
    world.remove(host("a0"))
    assert (world.holds(), endings(world)) == (["a1", "a2"], [""])
    world.restart()
    world.wait(60)
    assert (nodes(world), endings(world)) == (["a1", "a2"], [""])


def test_a_pod_that_is_tried_before_admission_looks_does_not_evict_its_job():
    world = started(pods_after=30)
    world._make_pods(world.running["j"])
    world.run(("jobs",))
    world.delete(resource(host("a0")))
    world.run(("pods",))
    world.run()
    assert (hosts(world), endings(world)) == ({"a1": 1, "a2": 1}, [""])


def test_the_new_host_counts_before_it_is_stored():
    one_host = [pod_set(2, topologyRequest={"required": HOSTNAME})]
    live = Clocked(racks(a=[2, 2]), workload("first", "q", one_host))
    live.delete(resource(host("a0")))
    live.update(resource(workload("second", "q", one_host, priority=9)))
    live.run(("admission",))
    assert live.engine.view.workload("second").state == "pending"
    live.wait(0)
    first = live.engine.view.workload("first").workload
    assert first.status.admission.pod_set_assignments[0].hosts() == {"a1": 1}


def test_with_no_room_in_its_rack_the_job_starts_afresh_in_another():
    world = started(sizes=(2, 2))
    world.remove(host("a0"))
    world.wait(60)
    assert (endings(world), nodes(world)) == (["NodeFailures", ""], ["b0", "b0"])
    evicted = world.workload("j").status.condition("Evicted", "False")
    assert evicted.message.endswith("no replacement for unhealthy node(s): a0")


def test_two_hosts_that_fail_together_evict():
    world = started(sizes=(2, 2, 2, 2))
    world.delete(resource(host("a0")))
    world.remove(host("a1"))
    world.wait(60)
    assert (endings(world), nodes(world)) == (["NodeFailures", ""], ["a2", "a3"])


def test_the_new_host_is_one_that_the_scheduler_takes():
    blocker = pod("blocker", 1, nodeName="a2", **WITH_A_PORT)
    spec = {"containers": [WITH_A_PORT["containers"][0] | {"resources": {"requests": {"cpu": 2}}}]}
    world = started(blocker, spec=spec, sizes=(2, 2, 3, 3))
    world.remove(host("a0"))
    assert (hosts(world), endings(world)) == ({"a1": 1, "a3": 1}, [""])


def test_a_pod_that_was_sent_to_the_failed_host_is_ended():
    world = started()
    world.remove(host("a0"))
    stray = world.pod_of("j", "stray", schedulingGates=None, nodeSelector={HOSTNAME: "a0"})
    world.apply(stray)
    status = tree_of(world.stored[Pod, "stray"])["status"]
    assert status["phase"] == "Failed"
    assert [(each["type"], each["reason"]) for each in status["conditions"]] == [
        ("TerminatedByKueue", "UnschedulableOnAssignedNode")
    ]


def test_a_pod_with_no_room_waits_a_while_for_the_others_on_its_host_to_leave():
    def drained(seconds_apart):
        world = World(*racks(a=[4, 4]))
        world.submit(workload("j", "q", [pod_set(2, 2, **WHOLE_RACK)]))
        world.wait(5)
        world.apply(host("a0", 4, unschedulable=True))
        for each in list(world.running["j"].pods):
            world.end_pod(each)
            world.wait(seconds_apart)
        world.wait(60)
        return endings(world), nodes(world)

    assert drained(10) == ([""], ["a1", "a1"])
    assert drained(60) == (["NodeFailures", ""], ["a1", "a1"])


@pytest.mark.parametrize(("seconds", "expected"), [(None, "a0"), (60, "a2")])
def test_a_taint_that_is_tolerated_for_a_time_counts_once_the_pods_have_left(seconds, expected):
    toleration = BROKEN | {"operator": "Exists"} | ({"tolerationSeconds": 60} if seconds else {})
    world = started(FAULTS["tainted"], spec={"tolerations": [toleration]})
    world.end_pod(pod_on(world, "a0"))
    world.wait(60)
    assert (set(nodes(world)), endings(world)) == ({"a1", expected}, [""])


@pytest.mark.parametrize("mended", [host("a0"), host("a9")], ids=["repaired", "added"])
def test_without_fail_fast_the_workload_names_the_host_and_waits(mended):
    world = started(sizes=(2, 2), TASFailedNodeReplacementFailFast=False)
    world.apply(FAULTS["not ready"])
    world.end_pod(pod_on(world, "a0"))
    world.wait(60)
    world.restart()
    world.wait(60)
    assert [each.name for each in world.workload("j").status.unhealthy_nodes] == ["a0"]
    assert nodes(world) == ["", "a1"]

    world.apply(mended)
    world.wait(5)
    assert (set(nodes(world)), endings(world)) == ({"a1", mended["metadata"]["name"]}, [""])
    assert not world.workload("j").status.unhealthy_nodes


@pytest.mark.parametrize(
    ("gates", "fault", "at_once", "later"),
    [
        ({"TASReplaceNodeOnPodTermination": False}, "tainted", "a2", "a2"),
        ({"TASReplaceNodeOnPodTermination": False}, "not ready", "a0", "a2"),
        ({"TASReplaceNodeDueToNotReadyOverFixedTime": True}, "not ready", "a0", "a2"),
        ({"TASReplaceNodeDueToNotReadyOverFixedTime": True}, "tainted", "a0", "a0"),
    ],
)
def test_gates_replace_a_host_that_still_has_pods(gates, fault, at_once, later):
    world = started(**gates)
    world.apply(FAULTS[fault])
    world.wait(29)
    assert set(hosts(world)) == {"a1", at_once}
    world.wait(2)
    assert set(hosts(world)) == {"a1", later}


@pytest.mark.parametrize("gate", ["TASFailedNodeReplacement", "TASReplaceNodeOnNodeTaints"])
def test_with_a_gate_off_only_the_node_check_acts(gate):
    world = started(pods_after=30, **{gate: False})
    world.apply(FAULTS["tainted"])
    assert endings(world)[0] == "NodeFailures"


def test_offline_a_host_that_the_files_lack_is_replaced_unless_they_have_no_nodes():
    setup = racks(a=[2, 2, 2])
    first = decide(setup, workload("j", "q", [pod_set(2, 2, **WHOLE_RACK)]))["j"].workload
    admitted = {"apiVersion": VERSION, "kind": "Workload", **as_tree(first)}
    for gone, expected in (["a0"], {"a1", "a2"}), (["a0", "a1", "a2"], {"a0", "a1"}):
        left = [each for each in setup if each["metadata"]["name"] not in gone]
        status = decide(left, admitted)["j"].workload.status
        assert set(status.admission.pod_set_assignments[0].hosts()) == expected
        assert status.scheduling_stats is None


def test_offline_a_pod_that_waits_for_a_failed_host_is_made_anew():
    world = started()
    stored = [
        {"apiVersion": "batch/v1", "kind": "Job", **tree_of(world._job("j"))},
        {"apiVersion": VERSION, "kind": "Workload", **as_tree(world.workload("j"))},
    ]
    for name in "a0", "a1":
        made = world.pod_of("j", name, schedulingGates=None, nodeSelector={HOSTNAME: name})
        stored.append(merged(made, {"spec": {"nodeName": "a1" if name == "a1" else None}}))
    setup = [each for each in racks(a=[2, 2, 2]) if each["metadata"]["name"] != "a0"]
    assert bound(run(setup, stored, FAULTS["cordoned"])) == ["a2"]


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_lone_pod_is_never_moved_and_is_ended_only_if_it_waits_for_the_host(is_bound):
    world = World(*racks(a=[2, 3]))
    world._store(queued_pod("p", "q", 2))
    world.run(("jobs", "workloads", "admission", *["pods"] * is_bound))
    world.remove(host("a0"))
    (view,) = world.scheduler.admission.view.workloads()
    assert bool(view.workload.status.condition("Evicted")) != is_bound
    assert world.stored[Pod, "p"].pod.terminating != is_bound
    assert not is_bound or hosts(world, view.workload.name) == {"a0": 1}
