"""Kueue's kinds on the real API server. Set KUEUE_CRDS to a folder to test on Kueue's own CRDs."""

import json
import threading
from contextlib import closing, contextmanager, suppress

from testbed.api import ApiError, eventually
from testbed.objects import rule, scheduler_rights
from testbed.queues import CRDS, GROUP, ROOT, collection_of, install_crds, kueue_config
from tests.live.watching import PODS, log_of

APPS = [
    f"/apis/apps/v1/namespaces/default/{plural}"
    for plural in ("deployments", "replicasets", "statefulsets")
]
JOBS = "/apis/batch/v1/namespaces/default/jobs"
WORKLOADS = f"{ROOT}/namespaces/default/workloads"
LOCAL_QUEUES = f"{ROOT}/namespaces/default/localqueues"
CLUSTER_WIDE = (
    "clusterqueues cohorts resourceflavors admissionchecks topologies workloadpriorityclasses"
    " provisioningrequestconfigs"
)
NOW = "?gracePeriodSeconds=0&propagationPolicy=Background"

OPERATORS = [
    "jobset.x-k8s.io",
    "kubeflow.org",
    "leaderworkerset.x-k8s.io",
    "ray.io",
    "sparkoperator.k8s.io",
    "trainer.kubeflow.org",
    "workload.codeflare.dev",
]

# The most that admission may need.
RULES = [
    rule(GROUP, "*", "get list watch patch"),
    rule(GROUP, "workloads", "create delete"),
    rule("batch", "jobs jobs/status", "get list watch patch"),
    rule("", "pods pods/status", "get list watch patch delete"),
    rule("batch", "jobs/finalizers", "update"),
    rule("", "pods/finalizers", "update"),
    *(rule(group, "*", "get list watch patch update") for group in OPERATORS),
    rule("", "namespaces nodes limitranges resourcequotas", "list watch"),
    rule("", "nodes", "get patch"),
    rule("", "configmaps", "list watch"),
    rule("", "podtemplates", "get list watch create patch delete"),
    rule("karpenter.sh", "nodepools", "list watch"),
    rule("autoscaling.x-k8s.io", "provisioningrequests", "get list watch create delete"),
    rule("autoscaling.x-k8s.io", "provisioningrequests/finalizers", "update"),
    rule(GROUP, "workloads/finalizers", "update"),
    rule("apps", "deployments statefulsets", "list watch"),
    rule("scheduling.k8s.io", "priorityclasses", "list watch"),
    rule("node.k8s.io", "runtimeclasses", "list watch"),
    rule("resource.k8s.io", "deviceclasses resourceclaimtemplates resourceslices", "list watch"),
    rule("events.k8s.io", "events", "create patch"),
    rule("coordination.k8s.io", "leases", "create get update"),
]


@contextmanager
def installed(plane):
    api = plane.api
    rights = scheduler_rights("admission", RULES)
    api.create_all(rights)
    definitions = install_crds(api)
    try:
        yield
    finally:
        for each in (*rights, *definitions):
            api.delete(each)
        eventually(
            lambda: all(each["spec"]["group"] != GROUP for each in api.list(CRDS)),
            "the CRDs to go",
            90,
        )


def holds(obj, type_, status="True"):
    conditions = obj.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (type_, status)), None)


class Cluster:
    def __init__(self, plane):
        self.plane, self.api = plane, plane.api

    def path(self, obj):
        return f"{collection_of(obj)}/{obj['metadata']['name']}"

    def create(self, *objects):
        for obj in objects:
            self.api.call("POST", collection_of(obj), obj)
            if GROUP in obj["apiVersion"] and "status" in obj:
                self.edit(obj, "status", **obj["status"])

    def get(self, obj):
        return self.api.call("GET", self.path(obj))

    def exists(self, obj):
        return obj["metadata"]["name"] in self.all(collection_of(obj))

    def all(self, path):
        return {each["metadata"]["name"]: each for each in self.api.list(path)}

    def edit(self, obj, section, **fields):
        """Reads, changes and writes back, until no other writer comes between."""

        def attempt():
            found = self.get(obj)
            found[section] = found.get(section, {}) | fields
            try:
                return self.api.call(
                    "PUT", self.path(obj) + "/status" * (section == "status"), found
                )
            except ApiError as error:
                assert error.status == 409, error

        eventually(attempt, "an edit")

    def delete(self, obj):
        self.api.raw("DELETE", self.path(obj) + NOW)

    def wait(self, obj, test, what):
        return eventually(lambda: test(found := self.get(obj)) and found, what)

    def workload(self, name):
        """By its own name, or by its job's."""
        for key, each in self.all(WORKLOADS).items():
            if name in (key, key.partition("-")[2].rpartition("-")[0]):
                return each
        return {}

    def wait_for(self, name, type_, status="True", words=""):
        def probe():
            condition = holds(found := self.workload(name), type_, status)
            return condition and words in condition["reason"] + condition["message"] and found

        return eventually(probe, f"{name} to have {type_}={status} {words}")

    def pods(self, prefix=""):
        pods = [each | {"apiVersion": "v1", "kind": "Pod"} for each in self.api.list(PODS)]
        return [
            p
            for p in pods
            if p["metadata"]["name"].startswith(prefix) and "deletionTimestamp" not in p["metadata"]
        ]

    def wait_bound(self, prefix, count):
        def probe():
            bound = [each for each in self.pods(prefix) if "nodeName" in each["spec"]]
            return len(bound) == count and bound

        return eventually(probe, f"{count} pods of {prefix} to be bound")

    def set_phase(self, pods, phase):
        """As a kubelet would."""
        ready = [{"type": "Ready", "status": str(phase == "Running")}]
        for each in pods:
            self.api.patch(each, {"status": {"phase": phase, "conditions": ready}}, "/status")

    def wait_event(self, name, reason):
        def probe():
            events = self.api.list("/apis/events.k8s.io/v1/namespaces/default/events")
            return [e for e in events if (e["regarding"]["name"], e["reason"]) == (name, reason)]

        return eventually(probe, f"the event {reason} on {name}")[0]

    @contextmanager
    def berth(self, *flags, controllers="pods,admission", kubeconfig=None, elects=False, **config):
        path = self.plane.folder / "kueue-config.json"
        path.write_text(json.dumps(kueue_config(**config)))
        own = self.plane.config_file(
            clientConnection={"kubeconfig": kubeconfig} if kubeconfig else {},
            leaderElection={"leaderElect": elects},
        )
        flags = f"--controllers={controllers}", f"--config={path}", *flags
        with self.plane.scheduler("berth", own, *flags) as child:
            try:
                yield child
            finally:
                print(log_of(self.plane)[-3000:])
        assert "Traceback" not in log_of(self.plane)

    def empty(self):
        """Sweeps all kinds until none is left: a controller that lags makes its objects again."""
        others = (f"{ROOT}/{plural}" for plural in CLUSTER_WIDE.split())
        paths = *APPS, JOBS, PODS, WORKLOADS, LOCAL_QUEUES, *others
        eventually(lambda: not [path for path in paths if self._sweep(path)], "an empty cluster")

    def _sweep(self, path):
        if found := self.all(path):
            self.api.raw("DELETE", path + NOW)
            for name, each in self.all(path).items():
                each["metadata"]["finalizers"] = []
                with suppress(ApiError):
                    self.api.call("PUT", f"{path}/{name}", each)
        return found


@contextmanager
def history(api, path):
    """Every version of every object under the path, in the order in which they were stored."""
    versions = []
    stream = api.watch(path, api.call("GET", path)["metadata"]["resourceVersion"])

    def follow():
        with suppress(Exception), closing(stream):  # The API server goes away under it at the end.
            versions.extend(json.loads(line)["object"] for line in stream)

    threading.Thread(target=follow, daemon=True).start()
    yield versions
