"""Start times in the conditions of Workloads, on the real API server."""

import re
from datetime import UTC, datetime

import pytest

from berth.live.admission.start_times import EVERY
from testbed.api import eventually
from testbed.objects import node
from testbed.queues import flavor, group, job, marks, queue
from tests.live.queueing import holds, installed

ESTIMATED = "berth/StartEstimated"


@pytest.fixture(scope="module")
def kueue(shared_plane):
    with installed(shared_plane), shared_plane.controller_manager("job"):
        yield


def test_a_waiting_workload_gets_its_range_or_is_told_that_there_is_no_basis(cluster):
    for pool in "timed", "open":
        cluster.create(node(pool, 4, labels={"pool": pool}))
        cluster.create(flavor(pool, nodeLabels={"pool": pool}), *queue(pool, [group(**{pool: 4})]))
    cluster.create(job("limited", "timed", 4, labels=marks(max_exec_time_seconds=7200)))
    cluster.create(job("endless", "open", 4))
    with cluster.berth():
        first = cluster.wait_bound("limited-", 1)
        cluster.wait_bound("endless-", 1)
        cluster.create(job("known", "timed", 4), job("unknown", "open", 4))
        told = eventually(lambda: holds(cluster.workload("known"), ESTIMATED), "a range", 2 * EVERY)
        earliest, latest = (
            (datetime.fromisoformat(each).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
            for each in re.findall(r"(\S+ \S+) UTC", told["message"])
        )
        assert -330 < earliest < 200  # Half of an eighteenth of the limit, rounded down.
        assert 7200 < latest < 9000
        assert "That rests on 1 time limit" in told["message"]
        cluster.wait_for("unknown", ESTIMATED, "False", "NoBasisIts start cannot be estimated")

        cluster.set_phase(first, "Succeeded")
        started = cluster.wait_for("known", "Admitted")
        assert ESTIMATED not in [each["type"] for each in started["status"]["conditions"]]
