"""Backfill on the real API server, with the real Job controller making the pods."""

import pytest

from testbed.objects import node
from testbed.queues import flavor, job, marks, queue
from tests.helpers import run_cli
from tests.live.queueing import holds, installed


@pytest.fixture(scope="module")
def kueue(shared_plane):
    with installed(shared_plane), shared_plane.controller_manager("job"):
        yield


def test_a_short_job_runs_in_a_large_jobs_room_and_a_kill_changes_nothing(cluster):
    eager = flavor()
    eager["metadata"]["annotations"] = {"berth/hold-after": "1ms"}
    cluster.create(node("n0", 4), node("n1", 4), eager, *queue("q", 8))
    cluster.create(job("first", "q", 4, labels=marks(max_exec_time_seconds=3600)))
    with cluster.berth() as child:
        first = cluster.wait_bound("first-", 1)
        cluster.create(job("big", "q", 4, 2))
        name = cluster.wait_for("big", "berth/RoomReserved")["metadata"]["name"]
        assert (
            "Room is reserved for it from about" in cluster.wait_event(name, "RoomReserved")["note"]
        )
        child.kill()
    # The next leader could not wait this out, so it must take up the reservation that is stored.
    cluster.edit(eager, "metadata", annotations={"berth/hold-after": "10h"})
    cluster.create(job("long", "q", 4, activeDeadlineSeconds=7200))
    cluster.create(job("short", "q", 4, activeDeadlineSeconds=600))
    with cluster.berth() as child:
        short = cluster.wait_bound("short-", 1)
        child.kill()
    with cluster.berth():
        cluster.set_phase(short, "Succeeded")
        cluster.wait_for("short", "Finished")
        cluster.create(job("later", "q", 3, activeDeadlineSeconds=7200))
        cluster.wait_for("later", "QuotaReserved", "False", f"could delay Workload default/{name}")
        told = run_cli("explain", "job/later", "--kubeconfig", cluster.plane.admin_kubeconfig())
        assert "could delay Workload" in " ".join(told.stdout.split())
        cluster.set_phase(first, "Succeeded")
        cluster.wait_bound("big-", 2)
        assert not holds(cluster.workload("big"), "berth/RoomReserved")
        assert not any(holds(cluster.workload(each), "Admitted") for each in ("long", "later"))
