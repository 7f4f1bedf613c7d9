"""Reservations through the commands, which decide at one instant."""

import json

import pytest

from testbed.objects import node
from testbed.queues import condition, flavor, job, marks, queue, running, stamp, workload
from tests.helpers import run_cli


def cluster(choice=None, **status):
    """`first` has ten more minutes to run, and `big` needs its room."""
    queues = queue("q", 8)
    queues[0]["metadata"]["annotations"] = {"berth/backfill": choice} if choice else {}
    first = running("first", "q", 4)
    first["spec"]["maximumExecutionTimeSeconds"] = 1200
    return [
        *(node("n0", 8), flavor(), *queues, first),
        workload("big", "q", 8, at=1) | {"status": status},
        job("long", "q", 3, labels=marks(max_exec_time_seconds=700)),
        job("short", "q", 1, activeDeadlineSeconds=500),
    ]


def run(command, objects):
    result = run_cli(*command.split(), "--now", stamp(600), stdin=json.dumps(objects))
    assert result.exit_code == 0, result.stderr
    return result.stdout


REFUSED = condition("QuotaReserved", False, "Pending", at=1)
SEEN_WAITING = [REFUSED, condition("berth/StartEstimated", False, at=60)]


def finished(made, started):
    found = workload("done", "q", 4, at=made) | {
        "status": running("_", "q", 4, at=started)["status"]
    }
    found["status"]["conditions"].append(condition("Finished", reason="Succeeded", at=599))
    return found


@pytest.mark.parametrize(
    ("objects", "started"),
    [
        (cluster(), ["long", "short"]),
        (cluster("in-order"), ["short"]),
        (cluster(conditions=[condition("berth/RoomReserved")]), ["short"]),
        (cluster(conditions=SEEN_WAITING), ["short"]),
        pytest.param(cluster(conditions=[REFUSED]), ["long", "short"], id="only Kueue saw it wait"),
        pytest.param(
            [*cluster(conditions=SEEN_WAITING), finished(made=0, started=590)],
            ["long", "short"],
            id="it became the first 10 s ago",
        ),
        pytest.param(
            [*cluster(conditions=SEEN_WAITING), finished(made=2, started=590)],
            ["short"],
            id="a later job passed it",
        ),
    ],
)
def test_simulate_keeps_to_a_reservation_that_is_chosen_stored_or_due(objects, started):
    pods = json.loads(run("simulate - -o json", objects))["pods"]
    assert sorted(each["name"].partition("-")[0] for each in pods if each["node"]) == started


def test_explain_says_who_waits_for_whom_and_until_when():
    def told(name):
        return " ".join(run(f"explain {name} -f -", cluster("in-order")).split())

    when = "from about 2026-01-01 00:20 UTC"
    assert f"it could delay Workload default/big, for which quota is reserved {when}" in told(
        "job/long"
    )
    assert f"Room is reserved for it {when}" in told("workload/big")
