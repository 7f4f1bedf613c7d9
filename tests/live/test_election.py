"""berth and kube-scheduler never act at once, and the runner starts and stops in order."""

import signal
import sys
import threading
from pathlib import Path

import pytest

from testbed.api import ApiError, eventually
from testbed.objects import node, pod
from testbed.plane import process
from tests.live.probing import Port
from tests.live.proxy import proxy, spoil
from tests.live.watching import berth, bound, events, log_of, wait_bound

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
QUICK = {"leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "300ms"}


@pytest.fixture(autouse=True)
def no_lease(plane):
    plane.api.create(node("n"))
    yield
    for name in "kube-scheduler", "second":
        plane.api.raw("DELETE", f"{LEASES}?fieldSelector=metadata.name={name}")


def lease(plane, name="kube-scheduler"):
    try:
        return plane.api.call("GET", f"{LEASES}/{name}")["spec"]
    except ApiError:
        return {}


def holder(plane, name="kube-scheduler"):
    return lease(plane, name).get("holderIdentity")


def wait_log(plane, words):
    eventually(lambda: words in log_of(plane), f'"{words}" in the log')


def through(server):
    return {"clientConnection": {"kubeconfig": server.kubeconfig}, "leaderElection": QUICK}


def test_the_lease_passes_both_ways(plane):
    config, port = plane.config_file(leaderElection=QUICK), Port()
    with plane.scheduler("kube-scheduler", config) as incumbent:
        first = eventually(lambda: holder(plane), "a leader")
        with berth(plane, *port.flags, leaderElection=QUICK) as child:
            eventually(lambda: port.status("/readyz") == 200, "berth to stand by")
            assert holder(plane) == first
            incumbent.kill()
            plane.api.create(pod("a"))
            wait_bound(plane, "a")
            ours = holder(plane)
            assert ours != first and ours in log_of(plane)

            with plane.scheduler("kube-scheduler", config):
                their_log = plane.folder / "kube-scheduler.log"
                eventually(lambda: their_log.read_text().count("to acquire") == 2, "a standby")
                assert holder(plane) == ours
                child.send_signal(signal.SIGTERM)
                assert child.wait(30) == 0
                plane.api.create(pod("b"))
                wait_bound(plane, "b")
                assert lease(plane)["leaseTransitions"] == 2


def test_a_leader_paused_past_its_lease_writes_nothing_and_exits(plane):
    with berth(plane, leaderElection=QUICK) as child:
        wait_log(plane, "scheduling, with")
        ours = holder(plane)
        child.send_signal(signal.SIGSTOP)
        other = {"leaderElection": QUICK, "profiles": [{"schedulerName": "other"}]}
        with plane.scheduler("kube-scheduler", plane.config_file(**other)):
            eventually(lambda: holder(plane) != ours, "a new leader")
            plane.api.create(pod("p"))
            child.send_signal(signal.SIGCONT)
            assert child.wait(30) == 1

    assert bound(plane) == {}
    assert "the Lease was lost" in log_of(plane)


def test_sigterm_finishes_the_writes_and_only_then_releases(plane):
    port, held_up, go_on = Port(), threading.Event(), threading.Event()

    def fault(_, path):
        if path.endswith("/binding"):
            held_up.set()
            go_on.wait(30)

    plane.api.create(pod("early"))
    with proxy(plane, fault) as server, berth(plane, *port.flags, **through(server)) as child:
        assert held_up.wait(30)
        child.send_signal(signal.SIGTERM)
        eventually(lambda: "[-]shutdown failed" in port.ask("/readyz")[2], "the drain")
        plane.api.create(pod("late"))
        assert holder(plane)
        go_on.set()
        assert child.wait(30) == 0

    assert bound(plane) == {"early": "n"}
    assert [each["reason"] for each in events(plane)] == ["Scheduled"]
    assert holder(plane) == ""


def with_second(plane, behaviour, *flags, **config):
    """Runs berth with the controller of second_controller.py."""
    script = Path(__file__).with_name("second_controller.py")
    command = [sys.executable, str(script), behaviour, f"--config={plane.config_file(**config)}"]
    return process([*command, "--secure-port=0", *flags], plane.folder / "berth.log")


def test_a_long_cycle_starves_neither_the_lease_nor_a_probe(plane):
    port, renewals = Port(), set()
    with with_second(plane, "spin", "--controllers=second", *port.flags, leaderElection=QUICK):
        wait_log(plane, "spinning")

        def has_outlasted_the_deadline():
            assert port.status("/healthz") == 200
            renewals.add(lease(plane, "second")["renewTime"])
            return len(renewals) > 11  # At least 300 ms apart.

        eventually(has_outlasted_the_deadline, "renewals")


def test_a_leader_that_cannot_renew_stops_writing(plane):
    """Its main loop is too busy to hear that the Lease is lost, so the client alone must refuse."""
    is_cut = False

    def fault(_, path):
        return 503 if is_cut and "/leases" in path else None

    with (
        proxy(plane, fault) as server,
        with_second(plane, "write late", "--controllers=second", **through(server)) as child,
    ):
        wait_log(plane, "spinning")
        is_cut = True
        assert child.wait(30) == 1

    assert "the first write: 201" in log_of(plane)
    assert "the late write: not sent" in log_of(plane)


def test_one_throttled_renewal_does_not_cost_the_lease(plane):
    with proxy(plane, spoil("")) as server, berth(plane, **through(server)) as child:
        wait_log(plane, "scheduling, with")
        server.fault = spoil("/leases", (429, 16))
        wait_log(plane, "no reply in time")
        before = lease(plane)["renewTime"]
        eventually(lambda: lease(plane)["renewTime"] != before, "a renewal")
        plane.api.create(pod("p"))
        wait_bound(plane, "p")
        assert child.poll() is None


def test_a_dead_leaders_leases_run_out_together(plane):
    for name, seconds in ("kube-scheduler", 3), ("second", 2):
        spec = {"holderIdentity": "dead", "leaseDurationSeconds": seconds}
        plane.api.call("POST", LEASES, {"metadata": {"name": name}, "spec": spec})
    plane.api.create(pod("p"))
    with (
        proxy(plane, spoil("")) as server,
        with_second(plane, "idle", "--controllers=second,pods", **through(server)),
    ):
        wait_bound(plane, "p")

    asked = [(method, path.rpartition("/")[2]) for _, method, path in server.requests]
    between = asked[asked.index(("PUT", "kube-scheduler")) : asked.index(("PUT", "second"))]
    # The read before the write, and perhaps the last of those that only observed.
    assert between.count(("GET", "second")) <= 2


def test_leases_are_taken_in_order_and_nothing_runs_until_all_are_held(plane):
    taken = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    plane.api.call("POST", LEASES, {"metadata": {"name": "second"}, "spec": taken})
    plane.api.create(pod("p"))
    with with_second(plane, "idle", "--controllers=second,pods", leaderElection=QUICK) as child:
        wait_log(plane, "waiting for the Lease second")
        assert holder(plane) and bound(plane) == {}

        plane.api.raw("DELETE", f"{LEASES}/second")
        wait_bound(plane, "p")
        child.send_signal(signal.SIGTERM)
        assert child.wait(30) == 0

    assert holder(plane) == holder(plane, "second") == ""


@pytest.mark.parametrize("missed", ["pods", "nodes"])
def test_a_standby_catches_up_before_it_decides(plane, missed):
    """Its watch misses a pod that fills the node, or the node's deletion, until after the win."""
    held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    plane.api.call("POST", LEASES, {"metadata": {"name": "kube-scheduler"}, "spec": held})
    plane.api.create(pod("waiting", 1))
    faults = ["go silent", "reply late"]

    def is_watch(path):
        return path.startswith(f"/api/v1/{missed}?") and "watch=true" in path

    def fault(_, path):
        return faults.pop(0) if is_watch(path) and faults else None

    with proxy(plane, fault) as server, berth(plane, **through(server)):
        eventually(lambda: len(faults) == 1, "the standby to watch")
        if missed == "pods":
            plane.api.create(pod("filling", 99, nodeName="n"))
        else:
            plane.api.delete(node("n"))
        plane.api.raw("DELETE", f"{LEASES}/kube-scheduler")

        eventually(lambda: events(plane), "a decision")
        assert [each["reason"] for each in events(plane)] == ["FailedScheduling"]
        first, second = [path for _, _, path in server.requests if is_watch(path)][:2]
        assert first == second  # It went on from where it was, and did not start again.


def test_a_standby_stops_when_told(plane):
    held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    plane.api.call("POST", LEASES, {"metadata": {"name": "kube-scheduler"}, "spec": held})
    with proxy(plane, lambda *_: None) as server, berth(plane, **through(server)) as child:
        eventually(lambda: any("watch=true" in each[2] for each in server.requests), "a watch")
        child.send_signal(signal.SIGTERM)
        assert child.wait(30) == 0

    assert holder(plane) == "another" and "Traceback" not in log_of(plane)
