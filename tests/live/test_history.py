"""`berth history` against the real API server."""

import csv
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

from testbed import queues
from testbed.api import eventually
from testbed.objects import GPU, container
from tests.helpers import run_cli
from tests.live.proxy import proxy
from tests.live.queueing import JOBS, NOW, WORKLOADS, installed
from tests.live.watching import admin


def rows(path):
    return {row["job_id"]: row for row in csv.DictReader(path.read_text().splitlines())}


@contextmanager
def recording(plane, path):
    command = [sys.executable, "-m", "berth", "history", path, admin(plane)]
    # Tests that run in the background would pass on that Ctrl-C is ignored.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as child:
        try:
            assert "watching for more" in child.stderr.readline()
            yield child
        finally:
            child.kill()


def test_jobs_are_recorded_once_and_replayed(plane, tmp_path):
    api, path = plane.api, tmp_path / "jobs.csv"

    def url(name):
        return f"{queues.ROOT}/namespaces/default/workloads/{name}"

    def report(name, *conditions):
        stored = api.call("GET", url(name))
        status = queues.admitted_status("q", 1, at=100)
        status["conditions"] += conditions
        api.call("PUT", f"{url(name)}/status", stored | {"status": status})

    secret = container(2, gpus=4) | {"env": [{"name": "KEY", "value": "hunter2"}]}
    pods = [queues.pod_set(count=2, spec={"containers": [secret]})]
    unserved = run_cli("history", path, admin(plane))
    assert (unserved.exit_code, path.exists()) == (1, False)
    assert "cannot list workloads" in unserved.stderr
    with installed(plane):
        for name in "old", "seen", "deleted", "later", "waits":
            api.call("POST", url("")[:-1], queues.workload(name, "q", pods))
        report("old", queues.condition("Finished", reason="Succeeded", at=160))
        report("deleted")

        with recording(plane, path) as child:
            rival = run_cli("history", path, "--once", admin(plane))
            report("seen", queues.condition("Finished", reason="Failed", at=130))
            api.raw("DELETE", url("seen"))
            api.raw("DELETE", url("deleted"))
            eventually(lambda: len(rows(path)) == 3, "the rows")
            child.send_signal(signal.SIGINT)
            assert (child.stderr.read().split()[:2], child.wait()) == (["added", "3"], 0)
        report("later", queues.condition("Finished", reason="Succeeded", at=110))
        again = run_cli("history", path, "--once", admin(plane))

    assert rival.exit_code == 2 and "another berth history" in rival.stderr
    assert "added 1 job to" in again.stderr
    assert len(path.read_text().splitlines()) == 5 and "hunter2" not in path.read_text()
    assert {name[8:]: row["state"] for name, row in rows(path).items()} == {
        "old": "COMPLETED",
        "seen": "FAILED",
        "deleted": "CANCELLED",
        "later": "COMPLETED",
    }
    old = rows(path)["default/old"]
    assert [old[key] for key in ("vc", "gpu_num", "cpu_num", "duration")] == [
        "default/q",
        *"84",
        "60",
    ]
    files = json.dumps([queues.flavor(), *queues.queue("q", {"cpu": 99, GPU: 99})])
    replayed = run_cli("replay", "--jobs", path, "-f", "-", "-o", "json", stdin=files)
    assert json.loads(replayed.stdout)["jobs"] == 4


def test_a_jobs_deadline_and_user_are_recorded_though_it_is_deleted_first(plane, tmp_path):
    api, path, user = plane.api, tmp_path / "jobs.csv", {"berth/user": "ann"}

    def start(name, *objects):
        made = [api.create(each) for each in objects]
        workload = queues.workload(name, "q", 1)
        workload["metadata"]["ownerReferences"] = [
            {key: each[key] for key in ("apiVersion", "kind")}
            | {key: each["metadata"][key] for key in ("name", "uid")}
            for each in made
        ]
        if len(made) > 1:
            workload["metadata"]["annotations"] = queues.marks(is_group_workload="true")
        stored = api.call("POST", WORKLOADS, workload)
        status = queues.admitted_status("q", 1, at=100)
        api.call("PUT", f"{WORKLOADS}/{name}/status", stored | {"status": status})

    def member(name, seconds):
        return queues.queued_pod(name, "q", 1, ("group", 2), user, activeDeadlineSeconds=seconds)

    def refuse(method, path):
        return 403 if "/batch/v1/jobs" in path else None

    with installed(plane):
        start("early", queues.job("early", "q", labels=user, activeDeadlineSeconds=70))
        start("group", member("p0", 30), member("p1", 50))
        with recording(plane, path):
            start("late", queues.job("late", "q", labels=user, activeDeadlineSeconds=90))
            for name in "early", "late":
                api.raw("DELETE", f"{JOBS}/{name}{NOW}")
            for name in "early", "late", "group":
                api.raw("DELETE", f"{WORKLOADS}/{name}")
            eventually(lambda: len(rows(path)) == 3, "the rows")
        start("hidden", queues.job("hidden", "q", labels=user))
        with proxy(plane, refuse) as server:
            limited = run_cli("history", path, "--once", f"--kubeconfig={server.kubeconfig}")

    assert {name[8:]: (row["user"], row["deadline"]) for name, row in rows(path).items()} == {
        "early": ("default/ann", "70"),
        "late": ("default/ann", "90"),
        "group": ("default/ann", "50"),
    }
    assert limited.exit_code == 0 and "user of each Job are left out" in limited.stderr
