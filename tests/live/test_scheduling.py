"""`berth run` on the real API server, as system:kube-scheduler."""

import signal
from collections import Counter

from msgspec import Raw

from testbed.api import eventually
from testbed.objects import HOSTNAME, REQUIRED, ZONE, app, node, pod, spread, taint
from tests.live.watching import (
    PODS,
    berth,
    bound,
    condition,
    events,
    log_of,
    wait_bound,
    wait_message,
)


def written_by(plane, scheduler):
    """What a scheduler writes for one pod that fits and one that does not."""
    pods = plane.api.create_all([pod(f"fits-{scheduler}", "1"), pod(f"big-{scheduler}", "9")])
    names = [each["metadata"]["name"] for each in pods]
    with plane.scheduler(scheduler, plane.config_file()):
        eventually(lambda: all(events(plane, n) and condition(plane, n) for n in names), "reports")
    written = []
    for name, created in zip(names, pods, strict=True):
        event, said = events(plane, name)[0], condition(plane, name)
        assert event["regarding"].pop("uid") == created["metadata"]["uid"]
        assert int(event.pop("metadata")["name"].removeprefix(f"{name}."), 16)
        assert said.pop("lastTransitionTime") and event.pop("eventTime")
        assert event["regarding"].pop("resourceVersion")
        written.append(repr([event, said]).replace(name, "NAME"))
        plane.api.delete(created)
    return written


def test_conditions_and_events_are_those_of_kube_scheduler(plane):
    plane.api.create_all([node("n1"), node("n2", taints=[taint("gpu:NoSchedule")])])

    assert written_by(plane, "berth") == written_by(plane, "kube-scheduler")


def test_a_burst_fills_the_nodes_exactly_and_loses_no_event(plane):
    plane.api.create_all(node(f"n{i}", cpu=10) for i in range(30))
    plane.api.create_all(pod(f"early-{i}", "500m") for i in range(520))  # More than one page.
    with berth(plane):
        plane.api.create_all(pod(f"late-{i}", "500m") for i in range(100))
        eventually(lambda: len({e["regarding"]["name"] for e in events(plane)}) == 620, "events")

    assert set(Counter(bound(plane).values()).values()) == {20}
    assert Counter(e["reason"] for e in events(plane)) == {"Scheduled": 600, "FailedScheduling": 20}


def test_waiting_pods_wake_on_the_changes_that_help(plane):
    api = plane.api
    tainted = api.create(node("n", taints=[taint("t:NoSchedule")]))
    hog = api.create(pod("hog", "4", nodeName="n"))
    gated = api.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    api.create_all([pod("p", "1"), pod("foreign", schedulerName="other")])
    with berth(plane):
        first = wait_message(plane, "p", "1 node(s) had untolerated taint(s)")
        api.patch(tainted, {"spec": {"taints": None}})
        second = wait_message(plane, "p", "1 Insufficient cpu")
        api.patch(hog, {"status": {"phase": "Succeeded"}}, "/status")
        wait_bound(plane, "p")
        assert (condition(plane, "gated")["reason"], events(plane, "gated")) == (
            "SchedulingGated",
            [],
        )
        api.patch(gated, {"spec": {"schedulingGates": None}})
        assert "foreign" not in wait_bound(plane, "gated")

    assert first["lastTransitionTime"] == second["lastTransitionTime"]
    assert condition(plane, "foreign") == {}


def test_repeated_failures_become_a_series(plane):
    small = plane.api.create(node("n"))
    plane.api.create(pod("p", "9"))
    with berth(plane):
        wait_message(plane, "p", "Insufficient cpu")
        plane.api.patch(small, {"status": {"allocatable": {"cpu": "5"}}}, "/status")
        eventually(lambda: any("series" in each for each in events(plane, "p")), "a series")

    assert [each["series"]["count"] for each in events(plane, "p")] == [2]


def test_profiles_take_their_own_pods(plane):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    profiles = [{"schedulerName": "spread"}, {"schedulerName": "pack", "pluginConfig": [packing]}]
    plane.api.create_all([node("busy"), node("idle"), pod("old", "2", "4Gi", nodeName="busy")])
    plane.api.create_all(
        pod(name, "100m", "200Mi", schedulerName=name) for name in ("pack", "spread")
    )
    with berth(plane, profiles=profiles):
        placed = wait_bound(plane, "pack", "spread")
        event = eventually(lambda: events(plane, "pack"), "an event")[0]

    assert (placed["pack"], placed["spread"]) == ("busy", "idle")
    assert event["reportingController"] == "pack"


def test_a_real_deployment_is_spread_over_zones(plane):
    plane.api.create_all(node(f"n{i}", zone="aaabc"[i]) for i in range(5))
    web = pod("web", "100m", topologySpreadConstraints=[spread(ZONE, app="web")])
    with berth(plane), plane.controller_manager("deployment", "replicaset"):
        plane.api.create(app("Deployment", "web", web, replicas=12))
        eventually(lambda: len(bound(plane)) == 12, "twelve pods")

    assert Counter("aaabc"[int(n[1])] for n in bound(plane).values()) == {"a": 4, "b": 4, "c": 4}


def test_pods_that_berth_cannot_honour_stop_no_other(plane):
    odd = {"matchExpressions": [{"key": HOSTNAME, "operator": "Gt", "values": ["x"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": odd}]}
    impossible = {REQUIRED: {"nodeSelectorTerms": [odd]}}
    plane.api.create_all(
        [
            node("n"),
            pod("odd-wish", affinity={"nodeAffinity": wish}),
            pod("odd-need", affinity={"nodeAffinity": impossible}),
            pod("claim", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]),
            pod("fine"),
        ]
    )
    with berth(plane):
        wait_message(plane, "odd-wish", "needs an integer")
        wait_message(plane, "odd-need", "didn't match Pod's node affinity")
        wait_message(plane, "claim", 'persistentvolumeclaim "v" not found')
        assert wait_bound(plane, "fine").keys() == {"fine"}


def test_sigterm_lets_every_event_be_written(plane):
    plane.api.create_all(node(f"n{i}") for i in range(5))
    plane.api.create_all(pod(f"p{i}") for i in range(400))
    with berth(plane) as child:
        eventually(lambda: bound(plane), "a first binding")
        child.send_signal(signal.SIGTERM)
        assert child.wait(30) == 0

    assert len(events(plane)) == len(bound(plane))
    assert plane.scheduler_token not in log_of(plane)


def test_an_absurdly_nested_pod_stops_no_other_and_still_takes_room(plane):
    def create_nested(name):
        entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
        metadata = {
            "managedFields": [entry | {"fieldsV1": Raw(b'{"f:a":' * 1500 + b"{}" + b"}" * 1500)}]
        }
        assert (
            plane.api.raw("POST", PODS, pod(name, "2", nodeName="n", metadata=metadata)).count(
                b"f:a"
            )
            >= 1500
        )

    plane.api.create(node("n"))
    create_nested("listed")
    try:
        with berth(plane):
            eventually(lambda: "scheduling, with" in log_of(plane), "the first lists")
            create_nested("watched")
            plane.api.create(pod("p", "1"))
            wait_message(plane, "p", "Insufficient cpu")
    finally:
        plane.api.raw(
            "DELETE", f"{PODS}?gracePeriodSeconds=0"
        )  # The tests' decoder would choke too.
