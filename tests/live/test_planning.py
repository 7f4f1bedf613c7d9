"""Planning commands on a live cluster, and a drain's verdicts beside the real eviction API's."""

import json

import pytest

from testbed.api import ApiError
from testbed.objects import app, container, manifest, node, owned_by, pod
from tests.helpers import run_cli
from tests.live.watching import admin, as_json

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
# By the app that they cover, in a namespace of its own: each budget's selector and allowance.
BUDGETS = {
    "free": [({"matchLabels": {"app": "free"}}, 1)],
    "strict": [({"matchLabels": {"app": "strict"}}, 0)],
    "blanket": [({}, 0)],
    "twice": [({"matchLabels": {"app": "twice"}}, 1), ({}, 1)],
    "unready": [({"matchLabels": {"app": "unready"}}, 0)],
    "lone": [({"matchLabels": {"app": "lone"}}, 1)],
    "excused": [({"matchLabels": {"app": "excused"}}, 0)],
    "unstarted": [({"matchLabels": {"app": "unstarted"}}, 0)],
}
UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
STATUSES = dict.fromkeys(("unready", "lone", "excused"), UNREADY) | {
    "unstarted": {"phase": "Pending"}
}


def is_evicted(api, namespace):
    eviction = manifest("policy/v1", "Eviction", "p", namespace)
    try:
        api.call("POST", f"/api/v1/namespaces/{namespace}/pods/p/eviction?dryRun=All", eviction)
    except ApiError as error:
        assert error.status in (429, 500)
        return False
    return True


def test_planning_reads_the_cluster_and_agrees_with_its_eviction_api(plane, tmp_path):
    api = plane.api
    api.create_all([node("n1", 8), node("n2", 8)])
    for name, budgets in BUDGETS.items():
        scope, labels = f"drain-{name}", {"app": name}
        api.create(manifest("v1", "Namespace", scope))
        owner = api.create(app("ReplicaSet", name, pod("", "1", namespace=scope, labels=labels)))
        api.create(pod("p", "1", None, 0, scope, labels, owned_by(owner), nodeName="n1"))
        state = STATUSES.get(name, READY)
        api.raw("PATCH", f"/api/v1/namespaces/{scope}/pods/p/status", {"status": state})
        for number, (selector, allowed) in enumerate(budgets):
            spec = {"selector": selector, "maxUnavailable": allowed}
            if name == "excused":
                spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
            api.create(manifest("policy/v1", "PodDisruptionBudget", f"b{number}", scope, spec=spec))
            ready = int(state is READY)
            status = {"observedGeneration": 1, "disruptionsAllowed": allowed * ready}
            status |= {"currentHealthy": ready, "desiredHealthy": 1 - allowed, "expectedPods": 1}
            path = f"/apis/policy/v1/namespaces/{scope}/poddisruptionbudgets/b{number}/status"
            api.raw("PATCH", path, {"status": status})
    (file := tmp_path / "pod.json").write_text(json.dumps(pod("web", "2")))
    stored = api.list("/api/v1/pods"), api.list("/api/v1/nodes")

    drain = as_json("simulate", "--drain=n1", admin(plane))["whatIf"]["drain"]
    scaled = run_cli("simulate", "--scale=rs/free=10", "--fail-on-pending", admin(plane))
    room = as_json("capacity", file, admin(plane))

    assert (api.list("/api/v1/pods"), api.list("/api/v1/nodes")) == stored
    assert [each["node"] for each in drain["pods"]] == ["n2"] * 8
    refused = {scope for name in BUDGETS if not is_evicted(api, scope := f"drain-{name}")}
    assert {each["namespace"] for each in drain["budgets"] if each["blocks"]} == refused
    assert len(refused) == 5
    assert (scaled.exit_code, scaled.stderr.splitlines()[-1]) == (
        1,
        '--fail-on-pending: 1 pod pending, the verdict is "fails"',
    )
    assert room["nodes"] == [{"name": "n2", "count": 4}]


def test_capacity_counts_as_many_pods_as_a_resource_quota_lets_in(plane, tmp_path):
    api = plane.api
    hard = {"pods": "9", "requests.cpu": "9", "limits.memory": "7Gi"}
    api.create(manifest("v1", "ResourceQuota", "q", "default", spec={"hard": hard}))
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}  # As its controller would set it.
    api.raw("PATCH", "/api/v1/namespaces/default/resourcequotas/q/status", {"status": status})
    asks = {"requests": {"cpu": "1", "memory": "1Mi"}, "limits": {"memory": "1Gi"}}
    helper = container(name="helper", restartPolicy="Always", resources=asks)
    spec = {"containers": [container(resources=asks)], "initContainers": [helper]}
    api.create_all([node("n1", 99), pod("old", **spec)])
    (file := tmp_path / "pod.json").write_text(json.dumps(pod("web", **spec)))

    room = as_json("capacity", file, admin(plane))

    assert room["resourceQuotas"] == [
        {"name": "default/q", "count": 2, "limitedBy": "limits.memory"}
    ]
    for number in range(room["count"]):
        api.create(pod(f"web-{number}", **spec))
    with pytest.raises(ApiError, match="exceeded quota"):
        api.create(pod("one-more", **spec))
