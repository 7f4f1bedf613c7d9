"""Jobs, pods and their Workloads, offline."""

import pytest

from berth.api.codec.merge_patch import as_tree
from berth.sdk.simulating import simulation_result, totals
from testbed.objects import HOSTNAME, app, manifest, node, owned_by, pod, taint
from testbed.queues import (
    GATE,
    QUEUE,
    VERSION,
    admission_check,
    flavor,
    group,
    job,
    kueue_config,
    local_queue,
    marks,
    preempts,
    priority_class,
    queue,
    queued_pod,
    running,
    topology,
)
from tests.admission.harness import decide, parts, run

SPOT = flavor(
    "spot", nodeLabels={"pool": "spot"}, tolerations=[{"key": "spot", "operator": "Exists"}]
)
NODES = [
    node("plain", 64),
    node("spot", 8, labels={"pool": "spot"}, taints=[taint("spot:NoSchedule")]),
]
URGENT = marks(priority_class="urgent")


def placed(*objects):
    return {each.pod.name: each.node for each in run(NODES, SPOT, *objects).outcomes}


def test_a_workload_is_named_as_kueue_names_it():
    demo = job("demo", "q", count=5, completions=3, labels=marks(max_exec_time_seconds=60))
    demo["metadata"]["uid"] = "00000000-0000-0000-0000-000000000001"
    made = decide(queue("q", 9), demo)["demo"].workload
    assert (made.name, made.spec.pod_sets[0].count, made.spec.maximum_execution_time_seconds) == (
        "job-demo-001f5",
        3,
        60,
    )


def pod_class(name, value, **more):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **more)


DEFAULTING = kueue_config(featureGates={"WorkloadPriorityClassDefaulting": True})
PRIORITIES = {
    "none": ([], {}, 0),
    "the global default": ([pod_class("all", 3, globalDefault=True)], {}, 3),
    "the template's": ([pod_class("pods", 7)], {"pod_spec": {"priorityClassName": "pods"}}, 7),
    "the label's first": (
        [pod_class("pods", 7), priority_class("urgent", 9)],
        {"labels": URGENT, "pod_spec": {"priorityClassName": "pods"}},
        9,
    ),
    "a class named default": ([priority_class("default", 4)], {}, 0),
    "that class under its gate": ([priority_class("default", 4), DEFAULTING], {}, 4),
}


@pytest.mark.parametrize(("classes", "fields", "value"), PRIORITIES.values(), ids=PRIORITIES)
def test_priority(classes, fields, value):
    assert (
        decide(queue("q", 1), classes, job("j", "q", **fields))["j"].workload.spec.priority == value
    )


@pytest.mark.parametrize("suspend", [True, False])
def test_only_an_admitted_job_has_pods_and_they_go_to_its_flavor(suspend):
    jobs = [job(name, "q", count=2, suspend=suspend) for name in ("in", "out")]
    assert placed(queue("q", [group(spot=3)]), jobs) == {"in-0": "spot", "in-1": "spot"}


@pytest.mark.parametrize("gates", [GATE, []])
def test_a_plain_pod_waits_for_quota_with_or_without_its_gate(gates):
    pods = [queued_pod(name, "q", 2, schedulingGates=gates) for name in ("in", "out")]
    assert placed(queue("q", [group(spot=3)]), pods) == {"in": "spot", "out": None}


def test_a_group_is_admitted_whole_or_not_at_all():
    def members(name, count, size):
        return [queued_pod(f"{name}{i}", "q", of=(name, size)) for i in range(count)]

    found = placed(queue("q", 4), members("a", 3, 3), members("b", 2, 2), members("c", 1, 2))
    assert {name for name, where in found.items() if where} == {"a0", "a1", "a2"}


def test_a_deployment_hands_its_queue_to_its_pods():
    web = app("Deployment", "web", pod("web", 1), replicas=2)
    web["metadata"]["labels"] = {QUEUE: "q"}
    assert placed(queue("q", 1), web) == {"web-0": "plain", "web-1": None}


@pytest.mark.parametrize("is_in_the_input", [False, True])
def test_a_replica_set_is_not_a_deployments_because_of_its_name(is_in_the_input):
    web, canary = app("Deployment", "web", pod("web", 1)), app("ReplicaSet", "web-canary", pod("c"))
    web["metadata"]["labels"] = {QUEUE: "q"}
    own = pod("own", 1, labels={"app": "web-canary"}, metadata=owned_by(canary))
    found = placed(queue("q", 0), web, own, [canary] if is_in_the_input else [])
    assert found == {"own": "plain", "web-0": None}


def test_a_job_of_no_completions_takes_no_quota():
    found = decide(NODES, queue("q", 2), job("none", "q", 1, 2, completions=0), job("next", "q", 2))
    assert [each.count for each in found["none"].workload.spec.pod_sets] == [0]
    assert {each.state for each in found.values()} == {"admitted"}


def system(obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": "kube-system"}}


HASTY = job("j", "", suspend=False)
MANAGED = {
    "no label": ([], HASTY, False),
    "a queue named default": ([local_queue("default", clusterQueue="q")], HASTY, True),
    "every Job": ([kueue_config(manageJobsWithoutQueueName=True)], HASTY, True),
    "kube-system": ([], system(job("j", "q", suspend=False)), False),
    "v1alpha1's annotation": ([], job("j", "", notes={QUEUE: "q"}, suspend=False), True),
}


@pytest.mark.parametrize(("others", "written", "is_held"), MANAGED.values(), ids=MANAGED)
def test_which_jobs_are_queued(others, written, is_held):
    assert placed(queue("q", 0), others, written) == ({} if is_held else {"j-0": "plain"})


REFUSED = {
    "a missing class": ({"labels": URGENT}, 'WorkloadPriorityClass "urgent" not found'),
    "a bad number": (
        {"notes": marks(job_min_parallelism="few")},
        '"few" is not a positive whole number',
    ),
    "elastic": (
        {"notes": marks(elastic_job="true", job_min_parallelism=1)},
        "cannot be used in an elastic job",
    ),
    "MultiKueue": (
        {"managedBy": "kueue.x-k8s.io/multikueue"},
        "berth does not implement MultiKueue",
    ),
}


@pytest.mark.parametrize(("fields", "words"), REFUSED.values(), ids=REFUSED)
def test_a_job_that_cannot_be_queued_does_not_run_and_says_why(fields, words):
    result = run(NODES, queue("q", 9), job("j", "q", suspend=False, **fields))
    assert not result.outcomes and words in result.notes[0]


def started(owner, cpu, count=1):
    """As in a dump: a running job, its Workload, and its bound pods."""
    name = owner["metadata"]["name"]
    held = running(f"job-{name}", "q", cpu * count)
    held["metadata"] |= owned_by(owner)
    held["spec"]["podSets"] = [
        {"name": "main", "count": count, "template": owner["spec"]["template"]}
    ]
    held["status"]["admission"]["podSetAssignments"][0]["count"] = count
    pods = [
        pod(f"{name}-old{i}", cpu, metadata=owned_by(owner), nodeName="only") for i in range(count)
    ]
    return [owner | {"status": {"active": count} | owner.get("status", {})}, held, *pods]


def test_a_preempted_job_gives_up_its_nodes_and_starts_again_in_another_flavor():
    setup = queue("q", [group(default=4, spot=4)], preemption=preempts("LowerPriority"))
    vip = job("vip", "q", 4, labels=URGENT, pod_spec={"nodeSelector": {"pool": "own"}})
    only = node("only", 4, labels={"pool": "own"})
    result = run(
        only,
        NODES[1],
        SPOT,
        setup,
        priority_class("urgent", 9),
        started(job("low", "q", 2, 2, suspend=False), 2, 2),
        vip,
    )
    assert {each.pod.name: each.node for each in result.outcomes} == {
        "vip-0": "only",
        "low-0": "spot",
        "low-1": "spot",
    }
    assert [(each.state, each.was_preempted) for each in result.workloads] == [
        ("admitted", True),
        ("admitted", False),
    ]


def test_a_running_job_gives_back_the_quota_of_pods_that_will_not_be_replaced():
    ending = job("ending", "q", 1, 3, suspend=False, completions=5) | {"status": {"succeeded": 4}}
    found = decide(node("only", 8), queue("q", 3), started(ending, 1, 3), job("next", "q", 2))
    assert as_tree(found["ending"].workload.status)["reclaimablePods"] == [
        {"name": "main", "count": 2}
    ]
    assert found["next"].state == "admitted"


def test_a_job_that_has_grown_is_queued_afresh():
    objects = started(job("j", "q", 1, 2, suspend=False), 1, 2)
    objects[0]["spec"] |= {"parallelism": 3, "completions": 3}
    (outcome,) = run(node("only"), queue("q", 2), objects).workloads
    assert (outcome.state, outcome.workload.spec.pod_sets[0].count) == ("pending", 3)


def test_a_job_that_runs_with_no_workload_in_the_input_is_left_alone():
    owner, _, bound = started(job("j", "q", 3, suspend=False), 3)
    result = run(node("only"), queue("q", 0), owner, bound)
    assert ("cpu", 3000, 4000) in totals(simulation_result(result).nodes)
    assert "Job default/j" in result.notes[0]


def test_a_selector_that_a_check_contradicts_fails_the_start():
    groups = [group(default=1), group(spot={"memory": "1Gi"})]
    clash = job("j", "q", pod_spec={"nodeSelector": {"pool": "spot"}})
    strategy = {"admissionChecks": [{"name": "c"}]}
    found = decide(
        SPOT, admission_check("c"), queue("q", groups, admissionChecksStrategy=strategy), clash
    )["j"]
    assert found.state == "reserved"
    stored = {"apiVersion": VERSION, "kind": "Workload", **as_tree(found.workload)}
    update = {"name": "main", "nodeSelector": {"pool": "other"}}
    stored["status"]["admissionChecks"] = [
        {"name": "c", "state": "Ready", "podSetUpdates": [update]}
    ]
    found = decide(
        SPOT,
        admission_check("c"),
        queue("q", groups, admissionChecksStrategy=strategy),
        clash,
        stored,
    )["j"]
    assert found.workload.status.condition("Finished").reason == "FailedToStart"


def test_pods_are_made_in_the_number_and_the_domains_that_were_admitted():
    nodes = [node(f"n{i}", 2, labels={"rack": str(i // 2)}) for i in range(1, 4)]
    wide = job(
        "j",
        "q",
        count=9,
        notes=marks(job_min_parallelism=2),
        pod_notes=marks(podset_required_topology="rack"),
    )
    result = run(
        nodes, topology("t", "rack", HOSTNAME), flavor(topologyName="t"), queue("q", 9), wide
    )
    assert parts(result.workloads[0])[0].count == 4
    assert [each.node for each in result.outcomes] == ["n2", "n2", "n3", "n3"]
