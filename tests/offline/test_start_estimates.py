"""When a waiting job will start. The expected times are worked out by hand."""

import json
import math
import random
from itertools import islice, repeat

import pytest

import berth
from berth.admission.backfill.starts import StartNotice
from berth.admission.backfill.time_left import TimeLeft
from berth.admission.mode import LIVE
from berth.cluster.changes import Listed
from berth.cluster.scheduler import Scheduler
from berth.config.kueue import load_admission_config
from berth.live.admission.start_times import Notices
from berth.offline.forecast import estimates
from berth.offline.forecast.estimates import Estimate, Forecast
from berth.offline.inputs.loading import load_files
from berth.offline.simulation import simulate
from berth.offline.simulator import Simulator
from testbed.objects import manifest, node, pod
from testbed.queues import (
    admission_check,
    condition,
    flavor,
    group,
    job,
    kueue_config,
    marks,
    queue,
    running,
    stamp,
    topology,
    workload,
)
from tests.helpers import run_cli
from tests.offline.job_traces import as_swf, random_jobs, starts

NOW = 900


def limited(name, seconds, queue="q", cpu=4, **more):
    return job(name, queue, cpu, labels=marks(max_exec_time_seconds=seconds), **more)


def finished(name, seconds):
    found = running(name, "q", 4)
    found["status"]["conditions"].append(condition("Finished", reason="Succeeded", at=seconds))
    return found


def run(command, objects):
    result = run_cli(*command.split(), "--now", stamp(NOW), stdin=json.dumps(objects))
    assert result.exit_code == 0, result.stderr
    return result.stdout


def found(objects):
    """By the job's name."""
    queues = json.loads(run("queues - -o json", objects))["clusterQueues"]
    return {
        name.removeprefix("default/").removeprefix("job-").split("-")[0]: Estimate(**start)
        for each in queues
        for name, start in each["starts"].items()
    }


def latest(objects):
    return {name: each.latest for name, each in found(objects).items()}


LINE = [limited("a", 1000), limited("b", 200), job("c", "q", 4, activeDeadlineSeconds=40)]
LINE += [job("d", "q", 4)]
HOST = "kubernetes.io/hostname"


@pytest.mark.parametrize(
    "cluster",
    [
        pytest.param([flavor(), *queue("q", 4)], id="quota alone"),
        pytest.param([node("n", 4), flavor(), *queue("q", 100)], id="nodes"),
        pytest.param(
            [node("n", 8), pod("web", 4, nodeName="n"), flavor(), *queue("q", 100)],
            id="a pod in no queue stays",
        ),
        pytest.param(
            [
                node("n", 4, labels={"pool": "a"}),
                topology("t", HOST),
                flavor(topologyName="t", nodeLabels={"pool": "a"}),
                *queue("q", 100),
            ],
            id="topology",
        ),
        pytest.param(
            [
                *(node("n", 4), flavor(), admission_check("ok")),
                *queue("q", 4, admissionChecksStrategy={"admissionChecks": [{"name": "ok"}]}),
            ],
            id="admission check",
        ),
        pytest.param(
            [
                *(node("n", 4), flavor(), *queue("q", 4)),
                kueue_config(waitForPodsReady={"timeout": "1m", "blockAdmission": True}),
            ],
            id="waitForPodsReady",
        ),
    ],
)
def test_the_latest_start_follows_the_limits_of_all_before_it(cluster):
    # In the longest run, each takes 17/18 of its limit. The margin adds a quarter.
    assert latest(cluster + LINE) == {"b": 1181, "c": 1417, "d": 1464}


def test_a_large_cluster_gets_one_short_run_and_one_long(monkeypatch):
    monkeypatch.setattr(estimates, "_MOST_WAITING", 2)
    told = found([flavor(), *queue("q", 4), *LINE])
    assert (told["b"][:2], told["c"][:2]) == ((50, 1125), (60, 1350))


def test_jobs_of_another_queue_count_where_they_share_nodes():
    cluster = [node("n", 4), flavor(), *queue("q", 4), *queue("other", 4)]
    assert latest([*cluster, limited("a", 80), job("b", "other", 4)]) == {"b": 95}


def test_a_limit_on_other_nodes_is_no_basis():
    objects = [limited("a", 70, "y"), job("b", "x", 4), job("c", "x", 4)]
    for name in "xy":
        objects += node(name, 4, labels={"pool": name}), flavor(name, nodeLabels={"pool": name})
        objects += queue(name, [group(**{name: 4})])
    told = " ".join(run("explain job/c -f -", objects).split())
    assert "Its start cannot be estimated: no job in its way has a time limit" in told


def test_the_range_follows_the_finished_jobs_that_ran_longer_than_this_one_has():
    done = [finished(f"old{n}", n) for n in (10, 20, NOW + 100, NOW + 200, NOW + 300, NOW + 400)]
    objects = [flavor(), *queue("q", 4), *done, running("a", "q", 4), workload("b", "q", 4)]
    basis = "the run times of 6 finished jobs and no further arrivals, with a margin"
    # Four runs leave five gaps. The shortest draw is 5/18 into the first, or 27.8 s. The longest is
    # 13/18 into the last, so the job runs 18/5 times 1,300 s, of which 3,780 are left.
    (told,) = found(objects).values()
    assert told == (0, pytest.approx(4725, abs=1), basis)  # Half of 27.8 is below a hundredth.
    assert told.when == "within 79 min"


@pytest.mark.parametrize("age", [0, 3000])
@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda r: r.uniform(0, 9000), id="even"),
        pytest.param(lambda r: r.lognormvariate(8, 2), id="long tail"),
        pytest.param(lambda r: r.choice([100, 20_000]) + r.random(), id="two kinds"),
    ],
)
def test_quantiles_hold_their_share_of_jobs_whatever_the_distribution(draw, age):
    runs = (each for each in map(draw, repeat(random.Random(0))) if each > age)
    within = 0
    for _ in range(2000):
        left = TimeLeft(age, math.inf, tuple(sorted(islice(runs, 9))), ("like",))
        within += left.quantile(0.1) <= next(runs) - age <= left.quantile(0.9)
    assert within / 2000 == pytest.approx(0.8, abs=0.03)


def test_unlike_jobs_are_not_all_long_in_one_run():
    objects = [flavor(), *queue("q", 4)]
    for n in range(6):
        for each in finished(f"old{n}", 1000), workload(f"new{n}", "q", 4, at=n):
            each["metadata"]["labels"] = {"berth/user": f"u{n}"}
            objects.append(each)
    told = latest(objects)
    assert told["new1"] < told["new5"] < 3 * told["new1"]


def test_no_range_is_given_behind_a_job_whose_end_is_unknown():
    jobs = limited("a", 40), job("b", "q", 4), job("c", "q", 4), job("huge", "q", 5)
    told = found([flavor(), *queue("q", 4), *jobs])
    assert told["b"].latest == 48
    for name in "c", "huge":
        assert told[name][:2] == (None, None)
        assert "would still wait" in told[name].basis


def test_a_job_that_claims_devices_gets_no_range():
    version, pool = "resource.k8s.io/v1", {"name": "n", "generation": 1, "resourceSliceCount": 1}
    devices = {"driver": "gpu.example.com", "nodeName": "n", "devices": [{"name": "gpu0"}]}
    claim = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}}
    mappings = [{"name": "gpus", "deviceClassNames": ["gpu"]}]
    spec = {"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "one"}]}
    objects = [
        *(node("n", 100), flavor(), *queue("q", [group(default={"cpu": 100, "gpus": 10})])),
        kueue_config(resources={"deviceClassMappings": mappings}),
        manifest(version, "DeviceClass", "gpu", spec={}),
        manifest(version, "ResourceSlice", "n", spec=devices | {"pool": pool}),
        manifest(version, "ResourceClaimTemplate", "one", "default", spec={"spec": claim}),
        *(limited(name, 4000, pod_spec=spec) for name in "abc"),
    ]
    told = found(objects)
    for name in "bc":
        assert told[name][:2] == (None, None)
        assert "claims devices" in told[name].basis


def test_with_no_basis_nothing_is_run(monkeypatch):
    monkeypatch.delattr(estimates, "ForwardRun")
    objects = [flavor(), *queue("q", 4), job("a", "q", 4), limited("b", 5)]
    assert found(objects)["b"][:2] == (None, None)
    assert "A start is unknown where no job" in run("queues -", objects)


def test_a_run_that_is_cut_short_gives_no_latest_start(monkeypatch):
    monkeypatch.setattr(estimates, "MOST_WORK", 100)
    objects = [flavor(), *queue("q", 4), *(limited(f"j{n}", 100) for n in range(40))]
    told = found(objects)
    assert told["j1"].latest == 119
    assert told["j39"].earliest >= 60
    assert told["j39"].latest is None
    monkeypatch.setattr(estimates, "MOST_WORK", 10)
    assert found(objects)["j39"] == (None, None, "too many jobs come before it")


def test_where_work_is_short_jobs_end_together_and_the_range_only_widens(monkeypatch):
    jobs = [limited(f"j{n}", 100 + n, cpu=1) for n in range(60)]
    objects = [flavor(), *queue("q", 40), *jobs]
    exact = found(objects)
    monkeypatch.setattr(estimates, "MOST_WORK", 120)
    coarse = found(objects)
    assert (exact["j40"].latest, exact["j59"].latest) == (119, 141)
    assert coarse["j40"].latest > 119
    for name, each in exact.items():
        assert coarse[name].earliest <= each.earliest < each.latest <= coarse[name].latest


def test_the_terminal_and_the_python_api_agree(tmp_path):
    objects = [flavor(), *queue("q", 4), limited("a", 1000), job("b", "q", 4)]
    told = " ".join(run("explain job/b -f -", objects).split())
    assert "should start in 27 s to 20 min. That rests on 1 time limit and no further" in told
    assert "in 27 s to 20 min" in run("queues -", objects)
    (path := tmp_path / "all.json").write_text(json.dumps(objects))
    cluster = berth.load(path)
    assert cluster.explain_job("b").start.latest in (1180, 1181)  # It is some way into a second.
    assert cluster.explain_job("a").start is None


def test_a_replay_measures_estimates_and_is_not_changed_by_them(tmp_path):
    jobs = random_jobs(3, count=30)
    (path := tmp_path / "trace").write_text(as_swf(jobs))
    result = berth.replay(path, policy="easy", estimate_starts=100).policies["easy"]
    expected = starts(jobs, "easy")
    assert {each.job: each.start for each in result.schedule} == expected
    waited = [each for each in result.schedule if each.start > each.submit]
    assert [each for each in result.schedule if each.estimate] == waited
    within = [e for e in waited if e.estimate.earliest <= e.start - e.submit <= e.estimate.latest]
    assert (result.start_estimates.jobs, result.start_estimates.within) == (
        len(waited),
        len(within),
    )
    assert len(within) > len(waited) / 2
    shown = run_cli("replay", "--jobs", str(path), "--policy=fifo", "--estimate-starts=20")
    assert "IN RANGE" in shown.stdout


def inputs_of(objects, folder):
    (path := folder / "all.json").write_text(json.dumps(objects))
    return load_files([str(path)])


def test_short_steps_give_the_same_answers_and_leave_the_scheduler_alone(tmp_path):
    inputs = inputs_of([node("n", 4), flavor(), *queue("q", 100), *LINE], tmp_path)
    scheduler = simulate(inputs, NOW).scheduler
    before = list(scheduler.admission.view.workloads()), dict(scheduler.pods.placed)
    objects = *inputs.objects.values(), *inputs.queues.objects.values()
    forecast = Forecast(scheduler, lambda: objects, NOW, scheduler.admission.starts.waiting())
    assert sum(1 for _ in forecast.steps()) > 20
    assert [each.latest for each in forecast.estimates.values()] == [1181, 1417, 1464]
    assert before == (list(scheduler.admission.view.workloads()), dict(scheduler.pods.placed))


def test_the_condition_comes_after_kueues_and_goes_with_the_wait(tmp_path):
    objects = [flavor(), *queue("q", 4), running("a", "q", 4), workload("b", "q", 4)]
    *others, first, second = inputs_of(objects, tmp_path).queues.objects.values()
    simulator = Simulator(scheduler := Scheduler(None, load_admission_config(), mode=LIVE), NOW)
    for each in *others, first, second:
        simulator.update(each, "admission")
    scheduler.apply(Listed(NOW))

    def conditions():
        simulator.run()
        return scheduler.admission.view.workload(second.metadata.uid).workload.status.conditions

    kueues = conditions()
    simulator.update(StartNotice(second.metadata.uid, True, "Soon."), "admission")
    *earlier, last = conditions()
    assert (tuple(earlier), last.type, last.message) == (kueues, "berth/StartEstimated", "Soon.")
    simulator.delete(first, "admission")
    holding = [each.type for each in conditions() if each.status == "True"]
    assert holding == ["QuotaReserved", "Admitted"]


def test_a_condition_is_rounded_and_is_written_again_only_when_it_moves_far():
    notices = Notices()

    def told(earliest, latest, now):
        return notices.of({"a": Estimate(earliest, latest, "limits")}, now)

    words = "between 1970-01-01 00:10 UTC and 1970-01-01 02:05 UTC. That rests on limits."
    assert told(700, 7300, 0) == [StartNotice("a", True, f"It should start {words}")]
    assert not told(800, 8000, 60)
    assert not told(10, 5000, 2000)  # Its earliest has passed, as it said.
    assert told(10, 9000, 2060)
    assert not told(None, None, 2120)[0].is_known
    assert not told(None, None, 9000)


def test_a_round_writes_to_few_workloads_and_the_next_goes_on():
    notices, many = Notices(), {str(n): Estimate(1, 2, "") for n in range(70)}
    assert [len(notices.of(many, 0)) for _ in range(3)] == [50, 20, 0]


def replayed(folder, cluster, rows):
    """By id. Each row has its id, user, processors, submit time, duration and limit."""
    lines = ["job_id,user,cpu_num,submit_time,duration,time_limit,gpu_num"]
    (trace := folder / "jobs.csv").write_text("\n".join(lines + [f"{row},0" for row in rows]))
    (files := folder / "cluster.json").write_text(json.dumps(cluster))
    result = berth.load(files).replay(trace, estimate_starts=100).policies["configured"]
    return {each.job: each for each in result.schedule}


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(
            ["a,u,2,0,9000,9000", "big,u,4,10,10000,20000", "last,u,2,5000,100,50000"],
            id="it has waited out hold-after",
        ),
        pytest.param(
            [
                *("old,u,2,0,30000,", "a,u,2,30000,30000,"),
                *("big,v,4,30010,10000,20000", "last,w,2,55000,100,50000"),
            ],
            id="it has waited long enough to trust predictions",
        ),
    ],
)
def test_a_range_counts_the_reservation_of_a_job_that_has_long_been_blocked(tmp_path, rows):
    jobs = replayed(tmp_path, [node("n", 4), flavor(), *queue("q", 100)], rows)
    last = jobs["last"]
    assert last.start == jobs["big"].end
    assert 0 < last.estimate.earliest <= last.start - last.submit <= last.estimate.latest
