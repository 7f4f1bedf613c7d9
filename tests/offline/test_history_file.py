import json

import pytest

import berth
from berth.admission.workload.info import JobTerms
from berth.api.codec.wire import convert
from berth.api.errors import InputError
from berth.api.kueue.workload import Workload
from berth.planning.job_replay.history import row_of, with_terms
from berth.planning.job_replay.history_file import open_history
from berth.planning.job_replay.reading import read_jobs
from testbed.queues import condition, flavor, pod_set, queue, running


def ended(name, *conditions, **spec):
    tree = running(name, "q", at=10)
    tree["metadata"]["uid"] = name
    tree["spec"] |= spec
    tree["status"]["conditions"] += conditions or [condition("Finished", reason="Succeeded", at=70)]
    return convert(tree, Workload)


ROWS = [row_of(ended(name)) for name in "ab"]


def record(path, rows=ROWS):
    with open_history(str(path)) as file:
        for row in rows:
            file.add(row)
    return path.read_bytes()


def test_a_file_that_was_cut_anywhere_is_made_whole(tmp_path):
    whole = record(path := tmp_path / "jobs.csv")

    for size in *range(0, len(whole), 7), *range(len(whole) - 30, len(whole) + 1):
        path.write_bytes(whole[:size])
        assert record(path) == whole


def test_a_last_row_with_no_line_end_is_kept(tmp_path):
    whole = record(path := tmp_path / "jobs.csv")
    path.write_bytes(whole.rstrip())

    assert record(path, []) == whole


@pytest.mark.parametrize("content", [b"notes", b"job_id,user\n1,a\n2,b", b"\x1f\x8b\x00\xff\n"])
def test_another_file_is_left_as_it_is(tmp_path, content):
    (path := tmp_path / "jobs.csv").write_bytes(content)

    with pytest.raises(InputError, match="is not a trace of berth history"):
        record(path)
    assert path.read_bytes() == content


def test_users_text_stays_text_and_comes_back(tmp_path):
    row = ROWS[0]._replace(job_id='=1+1,"x"', user="@me", uid="-1", priority=-5)

    record(path := tmp_path / "jobs.csv", [row])
    text = record(path, [row]).decode()

    assert text.splitlines()[1].startswith('"\'=1+1,""x""",\'@me,')
    (job,) = read_jobs(str(path)).jobs
    assert (job.id, job.user, job.priority, job.duration) == (row.job_id, "@me", -5, 60)


def test_what_ties_a_job_to_nodes_is_kept():
    ties = {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    request = {"topologyRequest": {"required": "rack"}}

    row = row_of(ended("a", podSets=[pod_set("500m", 3, memory="1Gi", spec=ties, **request)]))

    asked = {"count": 3, "requests": {"cpu": "500m", "memory": "1Gi"}}
    assert (json.loads(row.pod_sets), row.cpu_num) == ([asked | ties | request], 2)


def test_a_job_that_met_its_limit_has_ended_and_a_preempted_one_has_not():
    over = condition("Evicted", reason="DeactivatedDueToMaximumExecutionTimeExceeded", at=40)

    row = row_of(ended("a", over, maximumExecutionTimeSeconds=30))

    assert (row.state, row.duration, row.time_limit) == ("TIMEOUT", 30, 30)
    assert row_of(ended("a", condition("Evicted", reason="Preempted"))) is None


@pytest.mark.parametrize(
    ("first", "short", "start"),
    [
        (JobTerms(deadline=1000), JobTerms(deadline=500), 20),
        (JobTerms(deadline=1000), JobTerms(deadline=5000), 1100),
        (JobTerms(deadline=1000), JobTerms(is_service=True), 1100),
        (JobTerms(), JobTerms(deadline=5000), 20),
    ],
)
def test_a_replay_backfills_by_what_the_jobs_said(tmp_path, first, short, start):
    def row(name, cpu, submit, duration, terms):
        workload = ended(name, podSets=[pod_set(cpu)])
        found = row_of(workload)._replace(submit_time=submit, duration=duration)
        return with_terms(found, workload, terms)

    rows = row("a", 2, 0, 1000, first), row("big", 4, 10, 100, JobTerms())
    record(trace := tmp_path / "jobs.csv", [*rows, row("short", 2, 20, 100, short)])
    (files := tmp_path / "queues.json").write_text(json.dumps([flavor(), *queue("q", 4)]))

    schedule = berth.load(files).replay(trace, policy="easy").policies["easy"].schedule

    assert schedule[2].start == start
