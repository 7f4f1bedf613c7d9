"""The kinds of job that an operator runs, in files."""

import json
from collections import Counter

import pytest

import berth
from berth.admission.jobs.objects import tree_of
from berth.api.codec.merge_patch import as_tree, merged
from berth.api.errors import InputError
from berth.api.jobs.kinds import JOB_KINDS, RUNTIME_KINDS
from berth.offline.pruning import prune
from berth.offline.simulation import prepare, simulate
from testbed.job_kinds import GPU, SPECS, operated, runtime, team, team_kinds, template
from testbed.objects import manifest, node, owned_by, pod
from testbed.queues import (
    QUEUE,
    VERSION,
    flavor,
    group,
    job,
    kueue_config,
    local_queue,
    marks,
    preempts,
    priority_class,
    queue,
)
from tests.helpers import load, outcomes, placements, run_cli

# Beside its workers.
OTHER_PODS = dict.fromkeys(SPECS, 1) | {"JAXJob": 0, "RayJob": 2}


def machines(*gpus):
    room = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return [
        merged(
            node(f"n{n}", labels={"pool": "a"}),
            {"status": {"allocatable": room | {GPU: str(count)}}},
        )
        for n, count in enumerate(gpus)
    ]


def queues(gpus, **spec):
    quota = group(default={"cpu": 99, "memory": "99Gi", GPU: gpus})
    return [flavor(nodeLabels={"pool": "a"}), *queue("q", [quota], **spec)]


def saved(tmp_path, *objects, name="all.json"):
    (path := tmp_path / name).write_text(json.dumps(objects))
    return path


@pytest.mark.parametrize("kind", SPECS)
def test_a_job_in_no_queue_makes_its_pods(kind):
    placed = placements(*machines(2), operated(kind, workers=3), runtime())
    assert Counter(placed.values()) == {"n0": 2 + OTHER_PODS[kind], None: 1}


@pytest.mark.parametrize("kind", SPECS)
@pytest.mark.parametrize(("quota", "gpus", "starts"), [(3, 3, True), (2, 3, False), (3, 2, False)])
def test_a_queued_job_starts_whole_or_not_at_all(kind, quota, gpus, starts):
    given = load(*machines(gpus), *queues(quota), operated(kind, queue="q", workers=3), runtime())
    result = simulate(given, 0)
    assert [each.state for each in result.workloads] == ["admitted" if starts else "pending"]
    assert [each.node for each in result.outcomes] == ["n0"] * (3 + OTHER_PODS[kind]) * starts
    assert all(each.pod.shape.node_selector == {"pool": "a"} for each in result.outcomes)


@pytest.mark.parametrize("kind", SPECS)
def test_a_snapshot_keeps_what_is_scheduled_and_no_secret(kind):
    kinds = JOB_KINDS | {each.name: each for each in RUNTIME_KINDS}
    whole = [operated(kind, queue="q"), runtime()]
    pruned = [prune(kinds[each["kind"]], json.dumps(each).encode()) for each in whole]
    assert b"hunter2" not in b"".join(pruned)
    before, after = (
        [
            (each.pod.name, each.pod.shape.requests, each.node)
            for each in outcomes(*machines(2), *queues(2), *given).values()
        ]
        for given in (whole, map(json.loads, pruned))
    )
    assert before == after != []


def test_the_children_of_a_job_make_no_pods_beside_its_own_and_take_no_quota():
    whole = operated("JobSet", queue="q")
    child = merged(job("train-worker-0", "", suspend=False), {"metadata": owned_by(whole)})
    result = simulate(
        load(*machines(2), *queues(2), local_queue("default", clusterQueue="q"), child, whole), 0
    )
    assert [str(each.job) for each in result.workloads] == ["JobSet default/train"]
    assert len(result.outcomes) == 3


def test_only_the_missing_pods_of_a_running_job_are_made():
    whole = operated("JobSet", workers=3)
    child = merged(job("train-worker-0", "", suspend=False), {"metadata": owned_by(whole)})
    labels = {"jobset.sigs.k8s.io/replicatedjob-name": "worker"}
    running = merged(pod("w", nodeName="n0"), {"metadata": owned_by(child) | {"labels": labels}})
    made = placements(*machines(8), whole, child, running)
    assert made.keys() == {"train-leader-0", "train-worker-1", "train-worker-2"}


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob", "AppWrapper", "SparkApplication"])
def test_a_job_of_higher_priority_goes_first(kind):
    urgent = merged(
        operated(kind, "urgent", "q"),
        {"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}},
    )
    high = manifest("kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", "high", value=9)
    setup = *machines(2), *queues(2, preemption=preempts("LowerPriority")), high, runtime()
    assert all(
        name.startswith("urgent") for name in placements(*setup, operated(kind, "low", "q"), urgent)
    )


def test_spark_asks_for_its_cores_and_its_overhead():
    spark = merged(
        operated("SparkApplication"),
        {"spec": {"executor": {"coreRequest": None, "cores": 3, "memory": "10g"}}},
    )
    asked = {
        name: dict(each.pod.shape.requests.plain)
        for name, each in outcomes(*machines(2), spark).items()
    }
    assert asked["train-driver-0"]["memory"] == (512 + 384) * 2**20
    assert (asked["train-executor-0"]["cpu"], asked["train-executor-0"]["memory"]) == (
        3000,
        11 * 2**30,
    )


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("RayJob", {"shutdownAfterJobFinishes": False}, "spec.shutdownAfterJobFinishes"),
        ("RayCluster", {"enableInTreeAutoscaling": True}, "spec.enableInTreeAutoscaling"),
        (
            "RayCluster",
            {"workerGroupSpecs": [{"groupName": "head", "template": template()}]},
            'two pod sets named "head"',
        ),
        ("SparkApplication", {"mode": "client"}, "spec.mode"),
        ("SparkApplication", {"dynamicAllocation": {"enabled": True}}, "spec.dynamicAllocation"),
        ("MPIJob", {"runPolicy": {"managedBy": "kueue.x-k8s.io/multikueue"}}, "MultiKueue"),
    ],
)
def test_what_kueue_refuses_stays_stopped_and_says_why(kind, spec, words):
    result = simulate(
        load(*machines(8), *queues(8), merged(operated(kind, queue="q"), {"spec": spec})), 0
    )
    assert not result.outcomes and not result.workloads
    assert any("is not queued" in note and words in note for note in result.notes)


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("TrainJob", {}, 'spec.runtimeRef\n  ClusterTrainingRuntime "torch" not found'),
        (
            "JobSet",
            {"replicatedJobs": [{"name": "w", "replicas": -1}]},
            "replicatedJobs[0].replicas",
        ),
        (
            "JAXJob",
            {"jaxReplicaSpecs": {"Worker": {"template": {"spec": {"containers": None}}}}},
            "Worker.template.spec.containers",
        ),
        ("AppWrapper", {"components": [{"podSets": [{"path": "a..b"}]}]}, "components[0].podSets"),
        ("SparkApplication", {"driver": {"memory": "lots"}}, "spec.driver.memory"),
    ],
)
def test_a_bad_job_is_an_error_that_names_the_field(kind, spec, words):
    with pytest.raises(InputError) as raised:
        load(merged(operated(kind), {"spec": spec}))
    assert words in str(raised.value)


def test_a_kind_may_be_described_after_its_objects():
    placed = placements(*machines(0), *queues(0), team(), team_kinds())
    assert placed == dict.fromkeys(("t-leader-0", "t-worker-0", "t-worker-1"), "n0")
    assert load(team()).skipped == {"Team": 1}  # Another input's description does not count.


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kind": "JobSet"}, "kinds[0].kind"),
        ({"suspend": "spec..x"}, "kinds[0].suspend"),
        ({"ready": {}}, "kinds[0].ready"),
        ({"podSets": [{"template": "spec.template"}]}, "kinds[0].podSets[0]"),
        ({"podSet": []}, 'unknown field "podSet"'),
    ],
)
def test_a_bad_description_is_an_error_that_names_the_field(change, words):
    with pytest.raises(InputError) as raised:
        load(team_kinds(**change))
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("whole", "config", "words"),
    [
        (
            manifest("example.com/v1", "Flow", "f", metadata={"labels": {QUEUE: "q"}}),
            {},
            "does not know the kind Flow",
        ),
        (
            operated("JobSet", queue="q"),
            {"integrations": {"frameworks": ["batch/job"]}},
            "lacks jobset.x-k8s.io/jobset",
        ),
    ],
)
def test_the_pods_of_a_queued_owner_that_berth_does_not_handle_wait(whole, config, words):
    own = merged(pod("p"), {"metadata": owned_by(whole)})
    found = outcomes(*machines(8), *queues(8), kueue_config(**config), whole, own).values()
    assert found and all(each.node is None and words in each.message for each in found)


def test_a_suggestion_is_for_the_whole_job(tmp_path):
    cluster = berth.load(saved(tmp_path, *machines(1), operated("PyTorchJob", workers=4)))
    for name in "train-worker-0", "pytorchjob/train":
        found = cluster.explain(name)
        assert found.job.to_dict() == {
            "kind": "PyTorchJob",
            "name": "train",
            "waiting": 5,
            "fitting": 2,
        }
        added = [
            each["count"]
            for fix in found.suggestions
            for each in fix.changes
            if each["type"] == "addNodes"
        ]
        assert added == [3]


def test_a_job_of_any_kind_is_explained_by_its_name(tmp_path):
    jobs = operated("RayJob", "queued", "q", workers=4), operated("MPIJob", "free", workers=9)
    path = saved(tmp_path, *machines(8), *queues(3), *jobs, team(), team_kinds())
    found = berth.load(path).explain_job("rayjob/queued")
    assert found.state == "pending"
    assert f"1 more {GPU} of quota" in found.suggestions[0].message
    said = run_cli("explain", "mpijobs.kubeflow.org/free", "-f", path).stdout
    assert "MPIJob default/free has 10 pods with no node, and there is room for 9" in said
    assert (
        json.loads(run_cli("explain", "team/t", "-f", path, "-o", "json").stdout)["state"]
        == "admitted"
    )


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob"])
def test_capacity_counts_whole_jobs(kind, tmp_path):
    cluster = berth.load(saved(tmp_path, *machines(4, 4)))
    found = cluster.capacity(saved(tmp_path, operated(kind, workers=3), runtime(), name="job.json"))
    assert (found.whole_jobs, found.count) == (2, 8)


def test_whole_jobs_are_held_to_both_kinds_of_quota(tmp_path):
    job = saved(tmp_path, operated("PyTorchJob", queue="q", workers=3), name="job.json")
    few_pods = manifest("v1", "ResourceQuota", "few", spec={"hard": {"pods": "7"}})

    for more, size, limit in ([], 2, "LocalQueue q"), ([few_pods], 1, "default/few: pods"):
        found = berth.load(saved(tmp_path, *machines(12), *queues(8), *more)).capacity(job)

        assert (found.whole_jobs_on_nodes, found.whole_jobs) == (4, size)
        assert limit in found.whole_jobs_limit


@pytest.mark.parametrize("kind", ["JobSet", "RayJob", "TrainJob"])
def test_a_running_job_is_preempted_whole(kind):
    setup = *machines(2), *queues(2, preemption=preempts("LowerPriority")), runtime()
    first = prepare(load(*setup, operated(kind, "low", "q"))).admitting
    started = tree_of(first.jobs.jobs[kind, "default", "low"])
    (view,) = first.engine.view.workloads()
    stored = {"apiVersion": VERSION, "kind": "Workload", **as_tree(view.workload)}
    running = [
        manifest("v1", "Pod", each.name, metadata=owned_by(started) | {"labels": each.labels})
        | {"spec": as_tree(each.shape.spec()) | {"nodeName": "n0"}}
        for each in first.fresh
    ]
    cluster = *setup, started, stored, *running
    assert not placements(*cluster)
    urgent = merged(
        operated("JAXJob", "urgent", "q"), {"metadata": {"labels": marks(priority_class="high")}}
    )
    placed = placements(*cluster, priority_class("high", 9), urgent)
    assert placed == {"urgent-worker-0": "n0", "urgent-worker-1": "n0"}


def test_the_report_suggests_for_the_whole_job(tmp_path):
    path = saved(tmp_path, *machines(1), operated("PyTorchJob", workers=4))
    run_cli("simulate", path, "--report", page := tmp_path / "report.html")
    assert "dd 3 more nodes like n0" in page.read_text()


@pytest.mark.parametrize("kind", [each for each in SPECS if each != "AppWrapper"])
@pytest.mark.parametrize("queued", [{}, {"queue": "q"}], ids=["alone", "queued"])
def test_scaling_a_job_sets_its_workers(kind, queued, tmp_path):
    objects = *machines(16), *queues(16), operated(kind, workers=3, **queued), runtime()
    cluster = berth.load(saved(tmp_path, *objects))

    for size in 2, 5:
        found = cluster.simulate(scale={f"{kind}/train": size})

        assert found.what_if.changes[0].endswith(f"from 3 to {size}")
        assert found.summary.running_pods == size + OTHER_PODS[kind]
        assert found.verdict.outcome == "safe"
