import pytest

from testbed.plane import control_plane

COLLECTIONS = {
    "/api/v1": (
        "pods",
        "events",
        "limitranges",
        "resourcequotas",
        "services",
        "replicationcontrollers",
    ),
    "/apis/apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "/apis/batch/v1": ("jobs",),
    "/apis/policy/v1": ("poddisruptionbudgets",),
}


def pytest_addoption(parser):
    parser.addoption("--differential-pods", type=int, default=1000)
    parser.addoption("--differential-seed", type=int, default=0)
    parser.addoption("--differential-steps", type=int, default=200, help="for each test of Kueue")
    parser.addoption("--differential-clusters", type=int, default=12, help="releases and drains")
    parser.addoption("--record", action="store_true", help="keep the real programs' answers")


@pytest.fixture(scope="session")
def shared_plane():
    with control_plane() as plane:
        yield plane


@pytest.fixture
def plane(shared_plane):
    """The real control plane, emptied after each test."""
    yield shared_plane
    empty(shared_plane)


def empty(plane):
    api = plane.api
    now = "?gracePeriodSeconds=0&propagationPolicy=Background"
    for pod in api.list("/api/v1/pods"):
        if pod["metadata"].get("finalizers"):
            api.patch(pod | {"apiVersion": "v1", "kind": "Pod"}, {"metadata": {"finalizers": None}})
    for namespace in (each["metadata"]["name"] for each in api.list("/api/v1/namespaces")):
        if not namespace.startswith("kube-"):
            for root, names in COLLECTIONS.items():
                for name in names:
                    api.raw("DELETE", f"{root}/namespaces/{namespace}/{name}{now}")
    api.raw("DELETE", "/api/v1/nodes")
    api.raw("DELETE", "/apis/node.k8s.io/v1/runtimeclasses")
    for each in api.list("/apis/scheduling.k8s.io/v1/priorityclasses"):
        if not (name := each["metadata"]["name"]).startswith("system-"):
            api.raw("DELETE", f"/apis/scheduling.k8s.io/v1/priorityclasses/{name}")
    for name in "berth", "kube-scheduler":
        (plane.folder / f"{name}.log").unlink(missing_ok=True)
