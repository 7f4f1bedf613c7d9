"""How the live tests run berth, and what they wait for."""

import json
from contextlib import contextmanager

from testbed.api import eventually
from tests.helpers import run_cli

PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"


@contextmanager
def berth(plane, *flags, **config):
    with plane.scheduler("berth", plane.config_file(**config), *flags) as child:
        try:
            yield child
        finally:
            print(log_of(plane))
    assert "Traceback" not in log_of(plane)


def admin(plane):
    return f"--kubeconfig={plane.admin_kubeconfig()}"


def as_json(*arguments, stdin=None):
    result = run_cli(*arguments, "-o", "json", stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def log_of(plane):
    return (plane.folder / "berth.log").read_text()


def bound(plane):
    pods = plane.api.list(PODS)
    return {p["metadata"]["name"]: p["spec"]["nodeName"] for p in pods if "nodeName" in p["spec"]}


def wait_bound(plane, *names):
    eventually(lambda: bound(plane).keys() >= set(names), f"{names[:3]} to be bound")
    return bound(plane)


def condition(plane, name):
    conditions = plane.api.call("GET", f"{PODS}/{name}")["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def wait_message(plane, name, words):
    def matching():
        found = condition(plane, name)
        return words in found.get("message", "") and found

    return eventually(matching, f"{name}: {words}")


def events(plane, name=None):
    # Some builds of the API server record events of their own, which regard no named object.
    named = (each for each in plane.api.list(EVENTS) if "name" in each["regarding"])
    return [each for each in named if name in (None, each["regarding"]["name"])]
