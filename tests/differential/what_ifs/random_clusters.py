"""Small seeded clusters, each with a release to apply or nodes to drain.

Many share one control plane. Each has a namespace, and its pods select its own nodes.
"""

import copy
import random

from testbed.objects import (
    HOSTNAME,
    ZONE,
    apart,
    app,
    container,
    manifest,
    node,
    pod,
    spread,
    taint,
    term,
)

CLUSTER, POOL = "example.com/cluster", "example.com/pool"
PRIORITY_CLASSES = [
    manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, preemptionPolicy=policy)
    for name, value, policy in (
        ("low", -10, "PreemptLowerPriority"),
        ("high", 100, "PreemptLowerPriority"),
        ("patient", 100, "Never"),
    )
]
KINDS = {"Deployment": 52, "StatefulSet": 20, "DaemonSet": 10, "Job": 13, "Pod": 5}
DISRUPTED = [{"type": "DisruptionTarget"}]
FAILURE_RULES = [
    [{"action": "Ignore", "onPodConditions": DISRUPTED}],
    [{"action": "Count", "onPodConditions": DISRUPTED}],
    [{"action": "FailJob", "onPodConditions": DISRUPTED}],
    [
        {"action": "Ignore", "onPodConditions": DISRUPTED},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
    ],
    [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}],
]


def pod_spec(obj):
    return obj["spec"] if obj["kind"] == "Pod" else obj["spec"]["template"]["spec"]


def requests(obj):
    return pod_spec(obj)["containers"][0]["resources"]["requests"]


def millicores(obj):
    return int(requests(obj)["cpu"].removesuffix("m"))


class RandomCluster:
    """Even seeds have a `release`, and odd ones a `drain`: a node's name or a selector."""

    def __init__(self, seed):
        self.seed, self.name, self._random = seed, f"c{seed}", random.Random(seed)
        # A drain itself takes room. With fewer obstacles, about half of them fail too.
        self._obstacles = 0.5 if seed % 2 else 1
        self.is_tight = self._chance(0.55 * self._obstacles)
        self.start_seconds, self.stop_seconds = (self._pick(0, 0.1, 0.4) for _ in range(2))
        self.nodes = self._nodes()
        self.apps = self._apps()
        self._rolling = [each for each in self.apps if each["kind"] not in ("Job", "Pod")]
        # By name, the replicas of those whose manifest leaves them to an autoscaler.
        self.autoscaled = {}
        self.policies = [*self._budgets(), *self._quotas()]
        for each in self._rolling:
            if each["kind"] == "Deployment" and self._chance(0.1):
                self.autoscaled[each["metadata"]["name"]] = each["spec"].pop("replicas")
        # A release that came before, and may still be stuck.
        self.earlier = []
        if self._chance(0.12):
            self.earlier = [copy.deepcopy(self._pick(*self._rolling))]
            self._grow(self.earlier[0])
        # The app of which one pod fails its readiness probe.
        self.unready = self._pick(*self._rolling)["metadata"]["name"] if self._chance(0.1) else None
        self.release = None if seed % 2 else self._release()
        self.drain = self._drain() if seed % 2 else None

    def _chance(self, share):
        return self._random.random() < share

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _nodes(self):
        zones, sizes = self._pick("a", "ab", "ab", "abc"), self._pick([4], [4], [8], [4, 8])
        nodes = []
        for number in range(self._random.randint(2 + self.seed % 2, 6)):
            labels = {CLUSTER: self.name, POOL: "old" if number < 2 else "new"}
            cpu, zone = self._pick(*sizes), zones[number % len(zones)]
            made = node(f"{self.name}-n{number}", str(cpu), f"{cpu * 2}Gi", zone, labels)
            made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
            if number > 1 and self._chance(0.15):
                made["spec"]["taints"] = [taint("dedicated=batch:NoSchedule")]
            elif number > 1 and self._chance(0.04):
                made["spec"]["unschedulable"] = True
            nodes.append(made)
        return nodes

    def _apps(self):
        usable = [each for each in self.nodes if not each["spec"]]
        room = sum(1000 * int(each["status"]["capacity"]["cpu"]) for each in usable)
        room *= self._random.uniform(*((0.65, 1.0) if self.is_tight else (0.15, 0.45)))
        count, apps = self._random.randint(2, 5), []
        for number in range(count):
            kind = self._kind() if number else self._pick("Deployment", "Deployment", "StatefulSet")
            apps.append(self._app(kind, f"app{number}", room / (count - number)))
            room -= millicores(apps[-1]) * self._replicas(apps[-1])
        return apps

    def _kind(self):
        return self._random.choices(list(KINDS), list(KINDS.values()))[0]

    def _replicas(self, obj):
        if obj["kind"] == "DaemonSet":
            return len(self.nodes)
        return obj["spec"].get("replicas", obj["spec"].get("parallelism", 1))

    def _app(self, kind, name, room):
        """One that asks for about `room` millicores in all."""
        replicas = {"Pod": 1, "Job": self._pick(1, 2, 3), "DaemonSet": 2 * len(self.nodes)}.get(
            kind, self._pick(1, 2, 2, 3, 3, 4, 5, 6)
        )
        cpu = min(max(int(room / replicas / 250), 1), 12) * 250
        main = container(f"{cpu}m", self._pick("256Mi", "512Mi", "1Gi", "1Gi", "3Gi"))
        if self._chance(0.7):
            main["resources"]["limits"] = {"memory": main["resources"]["requests"]["memory"]}
        made = pod(name, namespace=self.name, labels={"app": name}, containers=[main])
        del made["status"]
        made["spec"]["nodeSelector"] = {CLUSTER: self.name}
        self._constrain(made, name, kind, replicas)
        if kind == "Pod":
            return made
        specs = {
            "Deployment": self._deployment,
            "StatefulSet": self._stateful_set,
            "DaemonSet": self._daemon_set,
            "Job": self._job,
        }
        return app(kind, name, made, **specs[kind](replicas))

    def _constrain(self, made, name, kind, replicas):
        spec = made["spec"]
        # Mostly where each replica can have a node, as in a cluster that works.
        exclusive = 0.14 if replicas <= len(self.nodes) else 0.03 * self._obstacles
        if self._chance(0.3):
            spec["priorityClassName"] = self._pick("low", "low", "high", "high", "patient")
        if kind != "DaemonSet" and self._chance(exclusive):
            other = "app0" if self._chance(0.15) else name
            spec["affinity"] = apart(term(self._pick(*[HOSTNAME] * 5, ZONE), app=other))
        if kind != "DaemonSet" and self._chance(0.18 * self._obstacles):
            key, skew = self._pick(HOSTNAME, ZONE), self._pick(1, 1, 2)
            constraint = spread(key, skew, self._chance(0.8), app=name)
            if self._chance(0.3):
                constraint["nodeTaintsPolicy"] = "Honor"
            if kind == "Deployment" and self._chance(0.3):
                constraint["matchLabelKeys"] = ["pod-template-hash"]
            spec["topologySpreadConstraints"] = [constraint]
        if self._chance(0.3 if kind == "DaemonSet" else exclusive / 2):
            port = self._pick(8080, 9090, 9100)
            spec["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port}]
        if self._chance(0.25):
            dedicated = {"key": "dedicated", "operator": "Exists"}
            spec["tolerations"] = [{"operator": "Exists"} if self._chance(0.15) else dedicated]
        if self._chance(0.07):
            spec["nodeSelector"][POOL] = self._pick(*self.nodes)["metadata"]["labels"][POOL]
        if self._chance(0.15):
            spec["volumes"] = [{"name": "scratch", "emptyDir": {}}]

    def _deployment(self, replicas):
        steps = (1, 0), (1, 0), (0, 1), (1, 1), (2, 0), ("100%", 0), ("50%", "50%"), (0, "10%")
        surge, unavailable = self._pick(*steps)
        rolling = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
        strategy = self._pick(None, None, rolling, rolling, rolling, {"type": "Recreate"})
        return {"replicas": replicas} | ({"strategy": strategy} if strategy else {})

    def _stateful_set(self, replicas):
        spec = {"replicas": replicas, "serviceName": "headless"}
        if self._chance(0.4):
            spec["podManagementPolicy"] = "Parallel"
        if self._chance(0.25):
            partition = {"rollingUpdate": {"partition": self._random.randint(1, replicas)}}
            spec["updateStrategy"] = self._pick(partition, partition, {"type": "OnDelete"})
        return spec

    def _daemon_set(self, _):
        surge, unavailable = self._pick((1, 0), ("50%", 0), (0, 2), (0, "50%"))
        rolling = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
        strategy = self._pick(None, None, rolling, rolling, rolling, {"type": "OnDelete"})
        return {"updateStrategy": strategy} if strategy else {}

    def _job(self, replicas):
        spec = {"parallelism": replicas, "completions": replicas + self._pick(0, 0, 3)}
        if self._chance(0.3):
            spec["completionMode"] = "Indexed"
        if "completionMode" in spec and self._chance(0.4):
            spec["backoffLimitPerIndex"] = self._pick(0, 1)
        elif self._chance(0.75):
            spec["backoffLimit"] = self._pick(0, 0, 1, 2)
        if self._chance(0.4):
            spec["podFailurePolicy"] = {"rules": self._pick(*FAILURE_RULES)}
        return spec

    def _budgets(self):
        for each in self.apps:
            name, replicas = each["metadata"]["name"], self._replicas(each)
            if self._chance(0.35 if "replicas" in each["spec"] else 0.08):
                yield self._budget(name, {"matchLabels": {"app": name}}, replicas)
        if self._chance(0.08):
            several = {"key": "app", "operator": "In", "values": ["app0", "app1"]}
            yield self._budget("shared", self._pick({}, {"matchExpressions": [several]}), 3)

    def _budget(self, name, selector, replicas):
        field, value = self._pick(
            *(("maxUnavailable", each) for each in (0, 1, 1, 1, 2, "10%", "50%")),
            *(("minAvailable", each) for each in (1, replicas - 1, replicas - 1, replicas)),
            *(("minAvailable", each) for each in ("30%", "50%", "80%")),
        )
        spec = {"selector": selector, field: value}
        if self._chance(0.25):
            spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
        return manifest("policy/v1", "PodDisruptionBudget", name, self.name, spec=spec)

    def _quotas(self):
        """It comes after the pods, so the namespace may be over it."""
        if not self._chance(0.28):
            return
        spec, apps = {}, self.apps
        if self._chance(0.15):
            scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
            spec["scopeSelector"] = {"matchExpressions": [scope]}
            apps = [each for each in apps if pod_spec(each).get("priorityClassName") == "high"]
        pods = sum(self._replicas(each) for each in apps)
        cpu = sum(self._replicas(each) * millicores(each) for each in apps)
        spare = self._pick(-1, 0, 0, 0, 1, 1, 2, 6)
        by_cpu = {"requests.cpu": f"{max(cpu + 1000 * spare, 0)}m"}
        spec["hard"] = self._pick({"pods": str(max(pods + spare, 0))}, by_cpu)
        if self._chance(0.15):
            spec["hard"]["limits.memory"] = "200Gi"  # It refuses a pod that sets no limit.
        yield manifest("v1", "ResourceQuota", "quota", self.name, spec=spec)
        if self._chance(0.2):
            limits = {"limits": [{"type": "Container", "default": {"memory": "4Gi"}}]}
            yield manifest("v1", "LimitRange", "defaults", self.name, spec=limits)

    def _drain(self):
        if len(self.nodes) > 3 and self._chance(0.3):
            return f"{CLUSTER}={self.name},{POOL}=old"
        return self._pick(*self.nodes)["metadata"]["name"]

    def _release(self):
        current = {each["metadata"]["name"]: each for each in [*self._rolling, *self.earlier]}
        apps = copy.deepcopy(list(current.values()))
        self._random.shuffle(apps)
        count = self._pick(0, 1, 1, 1, 1, 1, 2, 2)
        edits = [self._new_image] * 5 + [self._grow] * 4 + [self._scale] * 3
        edits += [self._shrink, self._separate, self._move, self._promote]
        for each in apps[:count]:
            for edit in self._random.sample(edits, self._pick(1, 1, 2)):
                edit(each)
        release = apps if not count or self._chance(0.5) else apps[:count]
        if self._chance(0.2 if count else 0.6):
            release.append(self._app(self._kind(), "added", self._pick(1000, 3000, 6000)))
            if self._chance(0.4):
                self._promote(release[-1])
        if self._chance(0.5):
            for each in release:
                del each["metadata"]["namespace"]
        return release

    def _new_image(self, obj):
        pod_spec(obj)["containers"][0]["image"] = "example.com/app:2"

    def _grow(self, obj):
        requests(obj)["cpu"] = f"{millicores(obj) + self._pick(250, 500, 1000, 2000, 4000)}m"

    def _shrink(self, obj):
        requests(obj)["cpu"] = f"{millicores(obj) // 2}m"

    def _scale(self, obj):
        if "replicas" in obj["spec"]:
            obj["spec"]["replicas"] = max(obj["spec"]["replicas"] + self._pick(-2, -1, 1, 2, 4), 0)

    def _separate(self, obj):
        pod_spec(obj)["affinity"] = apart(term(HOSTNAME, app=obj["metadata"]["name"]))

    def _move(self, obj):
        pod_spec(obj)["nodeSelector"][POOL] = self._pick("old", "new")

    def _promote(self, obj):
        pod_spec(obj)["priorityClassName"] = "high"
