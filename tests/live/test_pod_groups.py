"""`berth run` with gangs, on CRDs for coscheduling's and Volcano's groups."""

import asyncio

import pytest
from prometheus_client import CollectorRegistry

from berth.api.crds import crd
from berth.api.registry import KINDS
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.install.manifests.rbac import roles
from berth.install.manifests.requirements import GRANTS
from berth.live.pods.metrics import PodMetrics
from berth.live.runner import Runner
from berth.pods.decisions import GroupAttempt
from testbed import devices, storage
from testbed.api import eventually
from testbed.binaries import chosen
from testbed.objects import node, pod
from testbed.plane import control_plane
from testbed.pod_groups import VERSIONS, member, members, pod_group
from testbed.queues import CRDS
from tests.live.migrating import findings
from tests.live.proxy import proxy, through
from tests.live.watching import admin, as_json, berth, bound, events, wait_bound, wait_message


@pytest.fixture
def install(plane):
    """Gives a function that installs a kind of group, and berth's own rights."""
    api, made = plane.api, []

    def install(name):
        definition = crd(kind := KINDS[VERSIONS[name], "PodGroup"], {})
        definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
        if name == "volcano":
            del definition["spec"]["versions"][0]["subresources"]
        api.call("POST", CRDS, definition)
        made.append(f"{CRDS}/{definition['metadata']['name']}")
        eventually(lambda: is_served(kind), "the CRD")

    def is_served(kind):
        return kind.api_version in str(api.call("GET", "/apis")) and any(
            each["type"] == "Established" and each["status"] == "True"
            for each in api.call("GET", made[-1])["status"]["conditions"] or ()
        )

    user = {"kind": "User", "name": "system:kube-scheduler"}
    rights = list(roles("pod-groups", GRANTS["pods"](), user))
    api.create_all(rights)
    yield install
    for each in rights:
        api.delete(each)
    for path in made:
        api.raw("DELETE", path)
    eventually(
        lambda: not any("podgroups" in e["metadata"]["name"] for e in api.list(CRDS)), "CRDs"
    )


def wait_phase(plane, group, phase):
    def probe():
        status = plane.api.get(group).get("status", {})
        return status.get("phase") == phase and status

    return eventually(probe, f"the phase {phase}")


def wait_event(plane, name, reason):
    return eventually(lambda: [e for e in events(plane, name) if e["reason"] == reason], reason)[0]


def test_with_no_right_to_read_groups_only_their_pods_wait(plane):
    plane.api.create_all([node("a"), pod("plain", 1), member("volcano", "g", "g0", 1)])
    with berth(plane):
        wait_message(plane, "g0", "could not list podgroups of scheduling.volcano.sh")
        assert wait_bound(plane, "plain") == {"plain": "a"}


def test_preflight_asks_for_rights_only_on_the_groups_that_are_served(plane, install):
    def denied():
        said = findings(plane, "--controllers=pods", "--runs-as=nobody")
        return {name for name in said if "podgroups" in name}

    assert denied() == set()
    install("volcano")
    assert denied() == {
        "get/list/patch/watch podgroups.scheduling.volcano.sh",
        "patch podgroups.scheduling.volcano.sh/status",
    }


def test_coscheduling_from_a_missing_crd_to_the_end(plane, install):
    api, group, pods = (
        plane.api,
        pod_group("coscheduling", "g", 3),
        members("coscheduling", "g", 3, 2),
    )
    api.create_all([node("a"), *pods[:2]])
    with berth(plane):
        assert wait_message(plane, "g0", "could not list podgroups")["reason"] == "SchedulingGated"
        install("coscheduling")
        api.create(group)
        wait_message(plane, "g0", "waiting for minCount pods from a gang to appear")
        api.create(pods[2])
        assert wait_message(plane, "g0", "pod group is unschedulable")["reason"] == "Unschedulable"
        wait_message(plane, "g2", "Insufficient cpu")
        wait_phase(plane, group, "Pending")
        wait_event(plane, "g", "FailedScheduling")
        assert bound(plane) == {}
        assert as_json("explain", "g0", admin(plane))["podGroup"]["fitting"] == 2

        api.create(node("b"))
        wait_bound(plane, "g0", "g1", "g2")
        wait_phase(plane, group, "Running")
        wait_event(plane, "g", "Scheduled")
        for each in pods:
            api.patch(each, {"status": {"phase": "Succeeded"}}, "/status")
        assert wait_phase(plane, group, "Finished")["succeeded"] == 3


def test_volcano_through_a_refused_binding_a_restart_and_a_replaced_pod(plane, install):
    install("volcano")
    api, group = plane.api, pod_group("volcano", "g", 3)
    pods = members("volcano", "g", 4, 1, schedulerName="volcano")
    profiles = [{"schedulerName": "volcano"}]
    api.create_all([node("a", 3), group])

    def refuse(_, path):
        return 403 if path.endswith("/g2/binding") else None

    with proxy(plane, refuse) as server, berth(plane, profiles=profiles, **through(server)):
        wait_phase(plane, group, "Inqueue")  # Operators wait for this before they make pods.
        api.create_all(pods[:3])
        [said] = wait_phase(plane, group, "Unknown")["conditions"]
        assert "of the 3 pods needed are bound: pod default/g2 could not be" in said["message"]
        wait_event(plane, "g", "PartlyScheduled")
    api.create(pod("an-earlier-name", 1, schedulerName="volcano"))
    with berth(plane, profiles=profiles):
        assert wait_bound(plane, "g2").keys() == {"g0", "g1", "g2"}
        assert [each["type"] for each in wait_phase(plane, group, "Running")["conditions"]] == [
            "Scheduled"
        ]
        api.patch(pods[0], {"status": {"phase": "Succeeded"}}, "/status")
        api.patch(pods[1], {"status": {"phase": "Failed"}}, "/status")
        api.create(pods[3])
        wait_bound(plane, "g3")


def test_no_pod_is_bound_until_all_have_their_devices(plane, install):
    install("coscheduling")
    pods = members("coscheduling", "g", 3, 1)
    for each in pods[1:]:  # These two share one.
        each["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "shared"}]
    gpus = devices.device_class(), devices.resource_slice("a", [devices.device("gpu-0")])
    claim = devices.claim("shared", devices.request(devices.ask()))
    plane.api.create_all([node("a"), *gpus, claim, pod_group("coscheduling", "g", 3), *pods])
    refusing = [True]

    def refuse(method, path):
        return 400 if refusing and method != "GET" and "resourceclaims" in path else None

    try:
        with proxy(plane, refuse) as server, berth(plane, **through(server)):
            wait_message(plane, "g0", "another pod of its pod group could not be made ready")
            assert bound(plane) == {}
            refusing.clear()
            wait_bound(plane, "g0", "g1", "g2")
    finally:
        devices.remove_devices(plane.api)


@pytest.mark.parametrize(("reach", "count"), [(None, 3), ("a", 0)])
def test_a_gang_on_several_nodes_shares_a_new_claim(plane, install, reach, count):
    """The test plays the provisioner and the PV controller."""
    install("coscheduling")
    api, modes = plane.api, ["ReadWriteMany"]
    claim = storage.claim("data", "nas", accessModes=modes)
    pods = [member("coscheduling", "g", f"g{i}", 4, volumes=storage.using("data")) for i in "012"]
    api.create_all([*(node(name, 4) for name in "abc"), storage.storage_class("nas"), claim])
    api.create_all([pod_group("coscheduling", "g", 3), *pods])
    try:
        with berth(plane):
            meta = eventually(
                lambda: "annotations" in (found := api.get(claim)["metadata"]) and found,
                "a node to be selected",
            )
            assert bound(plane) == {}
            reference = {key: meta[key] for key in ("namespace", "name", "uid")}
            api.create(storage.volume("v", "nas", on=reach, accessModes=modes, claimRef=reference))
            notes = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            api.patch(claim, {"metadata": notes, "spec": {"volumeName": "v"}})
            if count:
                wait_bound(plane, "g0", "g1", "g2")
            else:
                wait_message(plane, "g2", "didn't match PersistentVolume's node affinity")
            assert len(set(bound(plane).values())) == count
    finally:
        storage.remove_storage(api)


def test_attempts_are_counted_under_upstreams_names():
    async def scrape():
        runner = Runner(Scheduler(configure(None)), CollectorRegistry())
        PodMetrics(runner).attempted_group(GroupAttempt("p", "waiting_on_preemption", ()), 0.1)
        labels = {"profile": "p", "result": "waiting_on_preemption"}
        value = runner.registry.get_sample_value
        return [
            value("scheduler_podgroup_schedule_attempts_total", labels),
            value("scheduler_podgroup_scheduling_attempt_duration_seconds_sum", labels),
            value("scheduler_podgroup_scheduling_algorithm_duration_seconds_count"),
        ]

    assert asyncio.run(scrape()) == [1, 0.1, 1]


if (VERSION := chosen().version) in VERSIONS:  # An older server has no such kinds.

    def test_upstreams_own_kind_under_the_stock_role():
        gates = {"GenericWorkload": True, "GangScheduling": True}
        with control_plane(gates=gates, runtime_config={VERSIONS[VERSION]: True}) as plane:
            api, group = plane.api, pod_group(VERSION, "g", 3)

            def says(status):
                conditions = api.get(group).get("status", {}).get("conditions", ())
                return VERSION == "1.35" or [each["status"] for each in conditions] == [status]

            api.create_all([node("a"), group, *members(VERSION, "g", 3, 2)])
            with berth(plane):
                wait_message(plane, "g0", "pod group is unschedulable")
                wait_event(plane, "g", "FailedScheduling")
                eventually(lambda: says("False"), "the condition")
                assert bound(plane) == {}
                api.create(node("b"))
                wait_bound(plane, "g0", "g1", "g2")
                eventually(lambda: says("True"), "the condition")
