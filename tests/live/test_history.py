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
from tests.live.queueing import installed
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
