"""berth and kube-scheduler never act at once."""

import signal

import pytest

from testbed.api import ApiError, eventually
from testbed.objects import node, pod
from tests.live.watching import berth, bound, log_of, wait_bound

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
QUICK = {"leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "300ms"}


@pytest.fixture(autouse=True)
def no_lease(plane):
    plane.api.create(node("n"))
    yield
    plane.api.raw("DELETE", f"{LEASES}/kube-scheduler")


def lease(plane):
    try:
        return plane.api.call("GET", f"{LEASES}/kube-scheduler")["spec"]
    except ApiError:
        return {}


def test_the_lease_passes_both_ways(plane):
    config = plane.config_file(leaderElection=QUICK)
    with plane.scheduler("kube-scheduler", config) as incumbent:
        first = eventually(lambda: lease(plane).get("holderIdentity"), "a leader")
        with berth(plane, leaderElection=QUICK) as child:
            eventually(lambda: "waiting for the Lease" in log_of(plane), "berth to start")
            incumbent.send_signal(signal.SIGSTOP)
            plane.api.create(pod("a"))
            wait_bound(plane, "a")
            assert lease(plane)["holderIdentity"] != first
            incumbent.kill()

            child.send_signal(signal.SIGTERM)
            assert child.wait(30) == 0
            assert lease(plane)["holderIdentity"] == ""

    with plane.scheduler("kube-scheduler", config):
        plane.api.create(pod("b"))
        wait_bound(plane, "b")


def test_a_leader_paused_past_its_lease_writes_nothing_and_exits(plane):
    with berth(plane, leaderElection=QUICK) as child:
        eventually(lambda: "scheduling, with" in log_of(plane), "berth to lead")
        ours = lease(plane)["holderIdentity"]
        child.send_signal(signal.SIGSTOP)
        other = {"leaderElection": QUICK, "profiles": [{"schedulerName": "other"}]}
        with plane.scheduler("kube-scheduler", plane.config_file(**other)):
            eventually(lambda: lease(plane)["holderIdentity"] != ours, "a new leader")
            plane.api.create(pod("p"))
            child.send_signal(signal.SIGCONT)
            assert child.wait(30) == 1

    assert bound(plane) == {}
    assert "the Lease was lost" in log_of(plane)
