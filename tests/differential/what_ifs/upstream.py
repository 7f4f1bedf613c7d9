"""Plays many clusters' releases and drains at once, on the real controllers and kubectl."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException
from itertools import count, zip_longest

import msgspec

from testbed.api import ApiError, eventually
from testbed.objects import app, manifest, node, pod
from testbed.plane import control_plane, process
from tests.differential.what_ifs.kubelet import Kubelet, readiness
from tests.differential.what_ifs.random_clusters import CLUSTER, PRIORITY_CLASSES

CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job"),
    *("disruption", "resourcequota", "nodelifecycle"),
)
COLLECTIONS = {
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "Namespace": "/api/v1/namespaces",
    "Node": "/api/v1/nodes",
    "LimitRange": "/api/v1/limitranges",
    "ResourceQuota": "/api/v1/resourcequotas",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "ControllerRevision": "/apis/apps/v1/controllerrevisions",
    "Job": "/apis/batch/v1/jobs",
    "Pod": "/api/v1/pods",
}
# By kind, the field of the status that counts ready pods.
READY = {
    "Deployment": "readyReplicas",
    "StatefulSet": "readyReplicas",
    "DaemonSet": "numberReady",
    "Job": "ready",
}
PROBES = "probes"
PATIENCE_SECONDS = 240


def play(clusters):
    """For each cluster: its objects before and after the change, and how kubectl ended."""
    with control_plane() as plane, ExitStack() as stack:
        return Stage(plane, stack, clusters).play()


def as_applied(obj):
    """With the note that `kubectl apply` leaves, by which it later finds removed fields."""
    note = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(obj)}
    return obj | {"metadata": obj["metadata"] | {"annotations": note}}


def is_in_motion(each):
    status = each["status"]
    if "deletionTimestamp" in each["metadata"]:
        return True
    if each["spec"].get("nodeName"):
        return status["phase"] == "Pending"
    return "nominatedNodeName" in status or not status.get("conditions")


class Stage:
    def __init__(self, plane, stack, clusters):
        self.plane, self.api, self.stack, self.clusters = plane, plane.api, stack, clusters
        self.pods, self.changes, self.numbers = {}, 0, count()
        self.scheduler = stack.enter_context(ExitStack())
        self.pool = stack.enter_context(ThreadPoolExecutor(8))
        delays = {each.name: (each.start_seconds, each.stop_seconds) for each in clusters}
        self.kubelet = Kubelet(self.api, self.pool, delays)

    def play(self):
        self.build()
        before = self.objects()
        commands = [self.begin(each) for each in self.clusters]
        self.finish(commands)
        after = self.objects()
        return [
            {
                "seed": each.seed,
                "namespace": each.name,
                "release": each.release,
                "drain": each.drain,
                "before": before[each.name],
                "after": after[each.name],
                "exitCode": command.poll(),  # None if it would try for ever.
                "output": self.log_of(each).read_text(),
            }
            for each, command in zip(self.clusters, commands, strict=True)
        ]

    def build(self):
        api, clusters = self.api, self.clusters
        flags = {"kube-api-burst": 1000, "node-monitor-grace-period": "1h"}
        self.stack.enter_context(self.plane.controller_manager(*CONTROLLERS, more=flags))
        self.restart_scheduler()
        version = api.call("GET", COLLECTIONS["Pod"])["metadata"]["resourceVersion"]
        threading.Thread(target=self.follow, args=(version,), daemon=True).start()
        names = [PROBES, *(each.name for each in clusters)]
        api.create_all([*PRIORITY_CLASSES, *(manifest("v1", "Namespace", n) for n in names)])
        spare = node(PROBES, labels={CLUSTER: PROBES}, allocatable={"pods": "9999"})
        spare["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        api.create_all([spare, *(made for each in clusters for made in each.nodes)])
        self.probe()
        for apps in zip_longest(*(each.apps for each in clusters)):
            api.create_all(as_applied(each) for each in apps if each)
            self.probe("Deployment")
        for each in clusters:
            for name, replicas in each.autoscaled.items():
                target = manifest("apps/v1", "Deployment", name, each.name)
                api.patch(target, {"spec": {"replicas": replicas}})
        self.wait_for_quiet()
        api.create_all(made for each in clusters for made in each.policies)
        for each in clusters:
            for made in each.earlier:
                api.patch(made, as_applied(made))
        self.wait_for_quiet()
        for each in clusters:
            for found in self.pods_of(each):
                if found["metadata"]["labels"]["app"] == each.unready and found["spec"].get(
                    "nodeName"
                ):
                    api.patch(found, {"status": readiness(False)}, "/status")
                    break
        self.settle()

    def begin(self, cluster):
        if cluster.release:
            file = self.plane.folder / f"{cluster.name}.json"
            file.write_text("\n".join(map(json.dumps, cluster.release)))
            words = ["apply", "--validate=false", "--openapi-patch=false", "-n", cluster.name]
            words += ["-f", str(file)]
        else:
            words = ["drain", "--ignore-daemonsets", "--delete-emptydir-data", "--force"]
            words.append(f"--selector={cluster.drain}" if "=" in cluster.drain else cluster.drain)
        command = self.plane.kubectl_command(*words)
        return self.stack.enter_context(process(command, self.log_of(cluster)))

    def log_of(self, cluster):
        return self.plane.folder / f"{cluster.name}.log"

    def finish(self, commands):
        """Until nothing moves, and each kubectl has ended or would be refused for ever."""
        pairs = list(zip(self.clusters, commands, strict=True))

        def are_over():
            return all(run.poll() is not None or self.is_blocked(each) for each, run in pairs)

        def is_finished():
            self.wait_for_quiet()
            if not are_over():
                return False
            self.settle()
            changes = self.changes
            return are_over() and changes == self.changes

        eventually(is_finished, "kubectl to end", PATIENCE_SECONDS)

    def is_blocked(self, cluster):
        """Whether the API server would again refuse each eviction that kubectl keeps trying."""
        log = self.log_of(cluster).read_text()
        waiting = set(re.findall(r"evicting pod \S+/(\S+)", log))
        waiting -= set(re.findall(r"pod/(\S+) evicted", log))
        answers = {self.try_eviction(cluster.name, name) for name in waiting}
        return answers - {404, 500} == {429}  # It tries no more for a pod with two budgets.

    def try_eviction(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction?dryRun=All"
        try:
            self.api.raw("POST", path, manifest("policy/v1", "Eviction", name, namespace))
        except ApiError as error:
            return error.status
        return 201

    def follow(self, version):
        with suppress(OSError, HTTPException):  # The API server is killed at the end.
            while True:  # It also ends a watch that falls behind.
                for line in self.api.watch(COLLECTIONS["Pod"], version):
                    event = msgspec.json.decode(line)
                    version = event["object"]["metadata"]["resourceVersion"]
                    self.see(event["object"], event["type"] == "DELETED")

    def see(self, each, is_gone):
        uid = each["metadata"]["uid"]
        was_at_rest = uid in self.pods and not is_in_motion(self.pods[uid])
        if each["metadata"]["namespace"] != PROBES:
            self.changes += is_gone or not was_at_rest or is_in_motion(each)
        if is_gone:
            del self.pods[uid]
        else:
            self.pods[uid] = each
            self.kubelet.see(each)

    def pods_of(self, cluster):
        pods = list(self.pods.values())
        return [each for each in pods if each["metadata"]["namespace"] == cluster.name]

    def probe(self, *kinds):
        """Runs one new pod of each kind. Queues are first in, first out, so earlier work is done.

        It takes longer on a busy machine, as a fixed wait would not.
        """
        made = []
        for kind in kinds or READY:
            template = pod("", namespace=PROBES, nodeSelector={CLUSTER: PROBES})
            template["spec"]["priorityClassName"] = "low"
            made.append(self.api.create(app(kind, f"probe{next(self.numbers)}", template)))
        for each in made:
            eventually(
                lambda each=each: self.api.get(each)["status"].get(READY[each["kind"]]),
                f"a {each['kind']} to run",
                PATIENCE_SECONDS,
            )

    def is_quiet(self):
        changes = self.changes
        self.probe()
        return changes == self.changes and not any(map(is_in_motion, list(self.pods.values())))

    def wait_for_quiet(self):
        eventually(self.is_quiet, "the pods to come to rest", PATIENCE_SECONDS)

    def settle(self):
        """Until nothing moves even when all that is backing off tries again."""
        while True:
            self.restart_scheduler()
            quotas = {each["metadata"]["namespace"] for each in self.list("ResourceQuota")}
            note = {"metadata": {"annotations": {"example.com/retry": str(next(self.numbers))}}}
            changes = self.changes
            for kind in "ReplicaSet", "StatefulSet", "DaemonSet", "Job":
                for each in self.list(kind):
                    if each["metadata"]["namespace"] in quotas:
                        self.api.patch(each, note)
            stale = [b for b in self.list("PodDisruptionBudget") if "disruptedPods" in b["status"]]
            self.wait_for_quiet()
            if changes == self.changes and not stale:
                return
            # A pod that came back under its name, unseen, would count as evicted for two minutes.
            for each in stale:
                expired = dict.fromkeys(each["status"]["disruptedPods"])
                self.api.patch(each, {"status": {"disruptedPods": expired}}, "/status")

    def restart_scheduler(self):
        """A new one tries every pending pod, which a running one may put off for five minutes."""
        self.scheduler.close()
        config = self.plane.config_file(
            clientConnection={"qps": -1}, podInitialBackoffSeconds=1, podMaxBackoffSeconds=1
        )
        self.scheduler.enter_context(self.plane.scheduler("kube-scheduler", config))

    def list(self, kind):
        found = self.api.call("GET", COLLECTIONS[kind])
        return [{"apiVersion": found["apiVersion"], "kind": kind} | each for each in found["items"]]

    def objects(self):
        """By cluster, as `kubectl get` gives them."""
        found = {each.name: [] for each in self.clusters}
        for kind in COLLECTIONS:
            for each in self.list(kind):
                meta = each["metadata"]
                home = meta.get("namespace") or meta.get("labels", {}).get(CLUSTER) or meta["name"]
                for name in found.keys() if kind == "PriorityClass" else found.keys() & {home}:
                    found[name].append(each)
        return found
