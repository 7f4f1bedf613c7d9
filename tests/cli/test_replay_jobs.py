import csv
import json
from pathlib import Path

import pytest

import berth
from testbed import objects, queues
from testbed.objects import GPU
from tests.helpers import run_cli
from tests.offline.job_traces import Job, as_csv, as_swf, random_jobs, starts

POOLS = "vc,nodes,gpus_per_node\na,{},8\n"
HEADER = "job_id,vc,gpu_num,submit_time,duration,time_limit,priority\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def replay(trace, *flags):
    return run_cli("replay", "--jobs", saved("trace", trace), *flags)


def data(trace, *flags):
    result = replay(trace, *flags, "-o", "json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def schedule(trace, *flags):
    """By job, its submit, start and end."""
    result = replay(trace, *flags, "--schedule", "out.csv")
    assert result.exit_code == 0, result.stderr
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["job", "submit", "start", "end"]
    return {job: tuple(int(each) if each else None for each in times) for job, *times in rows}


def starts_of(trace, *flags):
    return {job: start for job, (_, start, _) in schedule(trace, *flags).items()}


def gpu_nodes(count):
    return [objects.node(f"n{i}", 64, allocatable={GPU: 8}) for i in range(count)]


def cluster(*manifests):
    return "-f", saved("cluster.json", [queues.flavor(), *manifests])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("policy", ["fifo", "best-effort", "easy"])
def test_a_machine_of_processors_gives_the_models_schedule(policy, seed):
    jobs = random_jobs(seed)
    began = starts(jobs, policy)

    found = schedule(as_swf(jobs), "--policy", policy)

    assert found == {e.id: (e.submit, began[e.id], began[e.id] + e.run) for e in jobs}


@pytest.mark.parametrize("policy", ["fifo", "best-effort"])
def test_jobs_that_cannot_share_a_node_fare_as_if_nodes_were_counted(policy):
    jobs = random_jobs(2, 80, sizes=(5, 7, 8, 13, 16, 30))
    in_nodes = [job._replace(size=-(-job.size // 8)) for job in jobs]

    found = starts_of(as_csv(jobs), "--pools", saved("p.csv", POOLS.format(4)), "--policy", policy)

    assert found == starts(in_nodes, policy, size=4)


def test_the_rest_of_a_job_goes_to_the_fullest_node_with_room():
    sizes = 4, 6, 2, 4, 8, 1
    jobs = [Job(str(at), at, 100, size) for at, size in enumerate(sizes)]

    found = starts_of(as_csv(jobs), "--pools", saved("p.csv", POOLS.format(3)), "--policy", "fifo")

    assert list(found.values()) == [0, 1, 2, 3, 4, 100]


def test_the_figures_are_the_protocols():
    jobs = [Job("1", 0, 100, 32), Job("2", 10, 5, 1), Job("3", 20, 50, 32), Job("4", 200, 10, 1)]

    found = data(as_swf(jobs), "--policy", "fifo")["policies"]["fifo"]

    assert found.pop("queues") == {"all": {k: v for k, v in found.items() if "Reasons" not in k}}
    assert found == {
        "jobs": 4,
        "unfinished": 0,
        "unfinishedReasons": {},
        "meanWait": (90 + 85) / 4,
        "medianWait": 0,
        "p99Wait": 90,
        "slowdown": pytest.approx((1 + 9.5 + 2.7 + 1) / 4),
        "largeJobs": 2,
        "largeP99Wait": 85,
        "largeMaxWait": 85,
        "utilisation": pytest.approx((3200 + 5 + 1600) / 32 / 200),
        "evictions": 0,
    }


def test_jitter_delays_each_arrival_by_the_seed():
    jobs = random_jobs(0, 30)
    first, again, other = (
        schedule(as_swf(jobs), "--policy", "fifo", "--jitter", 60, "--seed", seed)
        for seed in (1, 1, 2)
    )

    delays = {first[job.id][0] - job.submit for job in jobs}
    assert first == again != other
    assert 0 <= min(delays) < 15 < 45 < max(delays) <= 60
    shaken = sorted((e._replace(submit=first[e.id][0]) for e in jobs), key=lambda e: e.submit)
    assert {job: times[1] for job, times in first.items()} == starts(shaken, "fifo")


def test_jobs_that_could_never_run_are_counted_and_block_nobody():
    trace = HEADER + "1,a,9,0,5\n2,b,1,0,5\n3,a,0,0,5\n4,a,8,0,5\n"

    found = data(trace, "--pools", saved("p.csv", POOLS.format(1)), "--policy", "fifo")

    large, *others = found["dropped"]
    assert large.startswith("a could never admit it") and "maximum capacity (8)" in large
    assert others == ['there is no pool or queue "b"', "it asks for nothing that a has quota for"]
    assert (found["jobs"], found["policies"]["fifo"]["meanWait"]) == (1, 0)


@pytest.mark.parametrize("nodes", [0, 1])
def test_a_preempted_job_starts_afresh(nodes):
    queue = queues.queue("q", {GPU: 8}, preemption=queues.preempts("LowerPriority"))
    flags = cluster(*queue, *gpu_nodes(nodes))
    trace = HEADER + "low,q,8,0,100,,-1\nhigh,q,4,30,50,,0\n"

    assert schedule(trace, *flags) == {"low": (0, 80, 180), "high": (30, 30, 80)}
    assert data(trace, *flags)["policies"]["configured"]["evictions"] == 1


def test_a_job_that_evictions_take_over_its_limit_never_ends_and_says_why():
    flags = cluster(*queues.queue("q", {GPU: 8}, preemption=queues.preempts("LowerPriority")))
    trace = HEADER + "low,q,8,0,100,110,0\nhigh,q,4,30,50,,1\n"

    found = data(trace, *flags)["policies"]["configured"]

    assert found["unfinishedReasons"] == {"The workload is deactivated": 1}
    assert schedule(trace, *flags)["low"] == (0, None, None)


def test_queues_borrow_and_are_reported_apart():
    flags = cluster(*queues.queue("a", {GPU: 8}, "all"), *queues.queue("b-1", {GPU: 8}, "all"))
    trace = HEADER + "1,default/a,16,0,100\n2,B_1,8,10,100\n"

    found = data(trace, *flags)["policies"]["configured"]["queues"]

    assert {name: each["meanWait"] for name, each in found.items()} == {"a": 0, "b-1": 90}


def test_a_snapshots_jobs_are_left_out_and_its_other_pods_stay():
    queued = objects.pod("queued", gpus=4, nodeName="n0", labels={queues.QUEUE: "q"})
    service = objects.pod("service", gpus=4, nodeName="n0")
    old = queues.job("old", "q"), queues.running("older", "q", 64)
    flags = cluster(*queues.queue("q", {GPU: 8, "cpu": 64}), *gpu_nodes(1), queued, service, *old)
    jobs = [Job("1", 0, 100, 4), Job("2", 0, 100, 4)]

    assert starts_of(as_csv(jobs, "q"), *flags) == {"1": 0, "2": 100}


def test_without_the_node_check_a_job_starts_when_its_last_pod_has_a_node():
    unchecked = queues.flavor()
    unchecked["metadata"]["annotations"] = {"berth/node-check": "off"}
    ready = queues.kueue_config(waitForPodsReady={"timeout": "5m"})
    flags = cluster(unchecked, ready, *queues.queue("q", {GPU: 99}), *gpu_nodes(2))

    found = schedule(HEADER + "1,q,8,0,100\n2,q,16,10,1000\n", *flags)

    assert found == {"1": (0, 0, 100), "2": (10, 100, 1100)}


@pytest.mark.parametrize("change", ["quota.json", "more.csv"])
def test_two_set_ups_are_compared(change):
    saved("quota.json", queues.cluster_queue("a", {GPU: 16}))
    saved("more.csv", POOLS.format(2))
    is_pools = change == "more.csv"
    given = ("--pools", saved("p.csv", POOLS.format(1)))
    flags = *(given if is_pools else cluster(*queues.queue("a", {GPU: 8}))), "--compare", change
    trace = HEADER + "1,a,8,0,100\n2,a,8,0,100\n"

    found, table = data(trace, *flags, "--policy", "fifo"), replay(trace, *flags, "--policy=fifo")

    waits = [each["policies"]["fifo"]["meanWait"] for each in (found, found["compared"])]
    assert waits == [50, 0]
    summary, _, _, before, after, *_ = (line.split() for line in table.stdout.splitlines())
    assert " ".join(summary) == f"Replayed 2 jobs on 8 GPUs, and with {change}, 2 jobs on 16 GPUs."
    assert (before[:3], after[:5]) == (["fifo", "50", "s"], ["fifo", "with", change, "0", "s"])


REFUSED = {
    "--schedule out.csv": "--schedule is of one run",
    "--schedule trace --policy fifo": "trace is one of the inputs",
    "--schedule no/such.csv --policy fifo": "cannot be written",
    "--policy fgd": "'fgd' is not one of 'fifo'",
    "--load 1": "--load is for pods",
    "--jitter -1": "--jitter",
    "--pools absent.csv": "absent.csv",
}


@pytest.mark.parametrize(("flags", "message"), REFUSED.items())
def test_bad_options_exit_2(flags, message):
    trace = as_swf(random_jobs(0, 2))

    result = replay(trace, *flags.split())

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert Path("trace").read_text() == trace


def test_a_csv_needs_pools_or_files():
    result = replay(as_csv(random_jobs(0, 2)))

    assert result.exit_code == 2
    assert "give its pools with --pools" in result.stderr


def test_the_python_api_gives_the_commands_json_and_each_job():
    jobs = random_jobs(0, 20)
    printed = data(as_swf(jobs), "--policy", "fifo", "--jitter", 9, "--seed", 3)

    shaken, plain = berth.replay("trace", policy="fifo", jitter=9, seed=3), berth.replay("trace")

    assert shaken.to_dict() == printed
    assert {e.job: e.start for e in plain.policies["fifo"].schedule} == starts(jobs, "fifo")
    with pytest.raises(berth.InputError, match='"fgd" is not a policy'):
        berth.replay("trace", policy=["fgd"])


def test_each_partition_of_sacct_is_a_pool_and_counts_what_its_jobs_use():
    trace = """JobID|Partition|Submit|Start|End|AllocTRES
1|gpu|100|100|200|cpu=8,gres/gpu=4,node=2
2|gpu|150|900|1000|cpu=2,gres/gpu=1,node=1
3|cpu|100|100|125|cpu=64,mem=1G,node=2
"""

    found = data(trace, "--policy", "fifo")["policies"]["fifo"]["queues"]

    keys = "meanWait", "largeJobs", "utilisation"
    assert [[found[name][key] for key in keys] for name in found] == [[0, 1, 0.5], [25, 0, 1]]


def test_a_job_starts_in_its_topologys_domain():
    flavor, rack = queues.flavor(topologyName="racks", nodeLabels={"a": "b"}), "example.com/rack"
    nodes = [
        objects.node(f"n{i}", labels={"a": "b", rack: f"r{i}"}, allocatable={GPU: 8}) for i in "01"
    ]
    flags = cluster(flavor, queues.topology("racks", rack), *queues.queue("q", {GPU: 16}), *nodes)
    pods = [{"count": 5, "requests": {GPU: 1}, "topologyRequest": {"required": rack}}]
    cell = json.dumps(pods).replace('"', '""')
    rows = "".join(f'{n},5,0,100,"{cell}"\n' for n in "123")

    found = starts_of(f"job_id,gpu_num,submit_time,duration,pod_sets\n{rows}", *flags)

    assert found == {"1": 0, "2": 0, "3": 100}


def test_nodes_with_no_queue_are_shared_and_a_gpu_job_tolerates_its_taint():
    tainted = objects.node(
        "n", allocatable={GPU: 8}, taints=[objects.taint(f"{GPU}=present:NoSchedule")]
    )
    flags = "-f", saved("nodes.json", [tainted]), "--policy", "fifo"

    assert starts_of(HEADER + "1,a,8,0,100\n2,b,1,0,100\n", *flags) == {"1": 0, "2": 100}


def test_added_nodes_have_their_daemons_and_shorten_the_wait():
    daemons = objects.app("DaemonSet", "agent", objects.pod("", gpus=1))
    given = *queues.queue("q", {GPU: 99}), *gpu_nodes(1), daemons, queues.job("old", "q")
    flags = *cluster(*given), "--add-nodes", "2:n0"
    trace = HEADER + "".join(f"{number},q,4,0,100\n" for number in range(4))

    found = data(trace, *flags)

    both = found, found["compared"]
    assert [each["capacity"] for each in both] == [8, 24]
    assert [each["policies"]["configured"]["meanWait"] for each in both] == [150, 25]
