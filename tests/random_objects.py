"""Seeded random objects that mix every feature, from small alphabets so that they interact."""

import random

from testbed.objects import GPU, HOSTNAME, PREFERRED, REQUIRED, ZONE, manifest, scheduler_config

NAMESPACES = ["default", "blue", "green"]
PROFILES = ["default-scheduler", "second", "third"]
POD_LABELS = {"app": ["web", "db", "job"], "tier": ["front", "back"], "rev": ["1", "2"]}
NODE_LABELS = {ZONE: ["a", "b", "c", ""], "rack": ["r1", "r2", "r3", "r4"], "gen": ["1", "5", "x"]}
TOPOLOGY_KEYS = [HOSTNAME, HOSTNAME, ZONE, ZONE, "rack"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]
IMAGES = {"big:1": 1900e6, "mid:latest": 420e6, "host:5000/lib:latest": 700e6, "tiny:1": 9e6}
SCORERS = [
    *("TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread"),
    *("InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality"),
]
FILTERS = ["NodeUnschedulable", "NodePorts", *SCORERS[:5]]
RESOURCES = ["cpu", "memory", "ephemeral-storage", GPU, "hugepages-2Mi"]


class RandomObjects(random.Random):
    def __init__(self, seed, node_count=12):
        super().__init__(seed)
        self.node_names = [f"n{number}" for number in range(node_count)]
        self._ports_in_use = set()

    def chance(self, probability):
        return self.random() < probability

    def some(self, choices, most=2, least=1):
        return self.sample(list(choices), self.randint(least, min(most, len(choices))))

    def several(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def maybe(self, **fields):
        """Each field is a probability and a function that makes its value."""
        return {name: make() for name, (odds, make) in fields.items() if self.chance(odds)}

    def labels(self, alphabet, odds):
        return {key: self.choice(values) for key, values in alphabet.items() if self.chance(odds)}

    def node(self, name):
        labels = self.labels(NODE_LABELS, 0.88)
        if self.chance(0.95):
            labels[HOSTNAME] = name if self.chance(0.97) else "shared"
        allocatable = {
            "cpu": self.choice(["2", "3500m", "8", "16", "64"]),
            "memory": self.choice(["3Gi", "7777777777", "32Gi", "256Gi"]),
            "pods": self.choice(["3", "110", "110", "110"]),
        }
        optional = {GPU: ["0", "2", "8"], "ephemeral-storage": ["10Gi", "1Ti"]}
        allocatable |= self.labels(optional | {"hugepages-2Mi": ["64Mi", "1Gi"]}, 0.6)
        if self.chance(0.03):
            del allocatable[self.choice(["cpu", "memory"])]
        taints = [
            {"key": key, "value": self.choice(["", "x"]), "effect": self.choice(EFFECTS)}
            for key in ("spot", "team", "node.kubernetes.io/not-ready")
            if self.chance(0.15)
        ]
        images = [{"names": [n], "sizeBytes": int(IMAGES[n])} for n in self.some(IMAGES, 3, 0)]
        return manifest(
            *("v1", "Node", name),
            metadata={"labels": labels},
            spec={"taints": taints, "unschedulable": self.chance(0.07)},
            status={"allocatable": allocatable, "capacity": allocatable, "images": images},
        )

    def namespace(self, name):
        labels = self.labels({"env": ["prod", "dev"]}, 0.8)
        return manifest("v1", "Namespace", name, metadata={"labels": labels})

    def service(self, name):
        spec = {"selector": self.labels(POD_LABELS, 0.4), "clusterIP": "None"}
        return manifest("v1", "Service", name, self.choice(NAMESPACES), spec=spec)

    def controller(self, kind, namespace):
        labels = {"app": self.choice(POD_LABELS["app"])}
        is_old = kind == "ReplicationController"
        spec = {
            "replicas": 0,
            "selector": labels if is_old else {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "c", "image": "x"}]},
            },
        }
        return manifest("v1" if is_old else "apps/v1", kind, "owner", namespace, spec=spec)

    def budget(self, name, namespace):
        spec = {"minAvailable": 1} | self.maybe(selector=(0.95, lambda: self.selector(POD_LABELS)))
        status = {"disruptionsAllowed": self.choice([0, 0, 1, 2])}
        return manifest(
            "policy/v1", "PodDisruptionBudget", name, namespace, spec=spec, status=status
        )

    def policies(self):
        """The objects that the API server's admission reads."""
        for name, value, policy in ("low", -5, None), ("high", 100, None), ("meek", 200, "Never"):
            yield manifest(
                *("scheduling.k8s.io/v1", "PriorityClass", name),
                value=value,
                preemptionPolicy=policy or "PreemptLowerPriority",
            )
        yield manifest(
            *("node.k8s.io/v1", "RuntimeClass", "sandbox"),
            handler="sandbox",
            overhead={"podFixed": {"cpu": "250m", "memory": "120Mi"}},
            scheduling={"tolerations": [{"key": "team", "operator": "Exists"}]},
        )
        limit = {"type": "Container", "defaultRequest": {"cpu": "50m", "memory": "64Mi"}}
        yield manifest("v1", "LimitRange", "floor", "green", spec={"limits": [limit]})

    def expression(self, alphabet, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(alphabet)), self.choice(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "gen", "operator": operator, "values": [self.choice(["0", "3", "5"])]}
        values = {"values": self.some(alphabet[key])} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def selector(self, alphabet):
        if self.chance(0.08):
            return {}
        key = self.choice(list(alphabet))
        exact = {"matchLabels": {key: self.choice(alphabet[key])}}
        expressions = {"matchExpressions": self.several(lambda: self.expression(alphabet))}
        return self.choice([exact, exact, exact, expressions, exact | expressions])

    def node_term(self):
        operators = ("In", "In", "NotIn", "NotIn", "Exists", "Exists", "DoesNotExist", "Gt", "Lt")

        def name_rule():
            names = [self.choice([*self.node_names, "absent"])]
            operator = self.choice(["In", "In", "NotIn"])
            return {"key": "metadata.name", "operator": operator, "values": names}

        return self.maybe(
            matchExpressions=(
                0.85,
                lambda: self.several(lambda: self.expression(NODE_LABELS, operators)),
            ),
            matchFields=(0.25, lambda: self.several(name_rule)),
        )

    def node_affinity(self, required_odds=0.5):
        def preference():
            return {"weight": self.randint(1, 100), "preference": self.node_term()}

        return self.maybe(
            **{
                REQUIRED: (
                    required_odds,
                    lambda: {"nodeSelectorTerms": self.several(self.node_term, 3)},
                ),
                PREFERRED: (0.7, lambda: self.several(preference, 3)),
            }
        )

    def pods_wanted(self, *label_key_fields):
        if self.chance(0.04):
            return {}
        # The API server refuses a key that is both in the selector and in a list of keys.
        if self.chance(0.2):
            alphabet = {key: POD_LABELS[key] for key in ("app", "tier")}
            return {
                "labelSelector": self.selector(alphabet),
                self.choice(label_key_fields): ["rev"],
            }
        return {"labelSelector": self.selector(POD_LABELS)}

    def pod_term(self):
        namespace_labels = {"env": ["prod", "dev"], "kubernetes.io/metadata.name": NAMESPACES}
        return {
            "topologyKey": self.choice(TOPOLOGY_KEYS),
            **self.pods_wanted("matchLabelKeys", "mismatchLabelKeys"),
            **self.maybe(
                namespaces=(0.25, lambda: self.some(NAMESPACES)),
                namespaceSelector=(0.3, lambda: self.selector(namespace_labels)),
            ),
        }

    def pod_affinity(self, required_odds):
        def weighted():
            return {"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term()}

        return self.maybe(
            **{
                REQUIRED: (required_odds, lambda: self.several(self.pod_term)),
                PREFERRED: (0.6, lambda: self.several(weighted)),
            }
        )

    def spread(self, with_selector=True):
        actions = ("DoNotSchedule", "ScheduleAnyway")
        constraints = []
        for key, action in self.some(
            [(k, a) for k in (HOSTNAME, ZONE, "rack") for a in actions], 3
        ):
            constraints.append(
                {
                    "topologyKey": key,
                    "whenUnsatisfiable": action,
                    "maxSkew": self.choice([1, 1, 2, 4]),
                }
                | (self.pods_wanted("matchLabelKeys") if with_selector else {})
                | self.maybe(
                    minDomains=(0.3 * (action == "DoNotSchedule"), lambda: self.randint(1, 5)),
                    nodeAffinityPolicy=(0.3, lambda: self.choice(["Honor", "Ignore"])),
                    nodeTaintsPolicy=(0.4, lambda: self.choice(["Honor", "Ignore"])),
                )
            )
        return constraints

    def toleration(self):
        keys = ["", "spot", "spot", "team", "team", "node.kubernetes.io/unschedulable"]
        key, effect = self.choice(keys), self.choice(["", "", *EFFECTS])
        if not key or self.chance(0.6):
            return {"key": key, "operator": "Exists", "effect": effect}
        return {"key": key, "value": self.choice(["", "x"]), "effect": effect}

    def container(self, name, ports, on_host_network):
        sizes = {
            "cpu": ["0", "10m", "100m", "333m", "0.5", "1", "3"],
            "memory": ["0", "100M", "256Mi", "1.1Gi", "4Gi"],
        }
        requests = self.labels(sizes, 0.75) | self.labels(
            {"ephemeral-storage": ["1Gi", "20Gi"]}, 0.1
        )
        limits = self.labels({GPU: ["1", "2", "4"]}, 0.12)
        if requests.keys() & sizes.keys():
            limits |= self.labels({"hugepages-2Mi": ["2Mi", "128Mi"]}, 0.05)
        if self.chance(0.2):
            requests, limits = {}, limits | requests
        image = self.choice(["big:1", "mid", "host:5000/lib", "tiny:1", "absent:2"])
        made = {"name": name, "image": image, "resources": {"requests": requests, "limits": limits}}
        if ports and self.chance(0.2):
            number = ports.pop()
            port = {"containerPort": number} | ({} if on_host_network else {"hostPort": number})
            addresses = ["127.0.0.1", "127.0.0.2", "0.0.0.0"]
            made["ports"] = [
                port | self.labels({"protocol": ["TCP", "UDP"], "hostIP": addresses}, 0.4)
            ]
        return made

    def pod(self, name, node=None):
        ports, on_host = self.sample([80, 443], 2), self.chance(0.1)
        containers = [
            self.container(f"c{i}", ports, on_host) for i in range(self.choice([1, 1, 2]))
        ]
        inits = [
            self.container(f"i{i}", ports, on_host)
            | self.labels({"restartPolicy": ["Always"]}, 0.5)
            for i in range(self.choice([0, 0, 0, 1, 3]))
        ]
        # Placed pods repel less often, or nothing would fit anywhere.
        affinity = self.maybe(
            nodeAffinity=(0.35, self.node_affinity),
            podAffinity=(0.25, lambda: self.pod_affinity(0.4)),
            podAntiAffinity=(0.25, lambda: self.pod_affinity(0.2 if node else 0.5)),
        )
        spec = {"containers": containers, "initContainers": inits, "hostNetwork": on_host}
        spec |= {"affinity": affinity, "schedulerName": self.choice(PROFILES)}
        spec |= self.maybe(
            nodeName=(1 if node else 0, lambda: node),
            nodeSelector=(0.1, lambda: self.labels(NODE_LABELS, 0.4)),
            tolerations=(0.6, lambda: self.several(self.toleration, 3)),
            topologySpreadConstraints=(0.4, self.spread),
            priorityClassName=(0.25, lambda: self.choice(["low", "high", "meek"])),
            runtimeClassName=(0.1, lambda: "sandbox"),
            resources=(0.08, self.whole_pod_resources),
        )
        metadata = {"labels": self.labels(POD_LABELS, 0.8)}
        if self.chance(0.5):
            kind = self.choice(["ReplicaSet", "StatefulSet", "ReplicationController", "DaemonSet"])
            version = "v1" if kind == "ReplicationController" else "apps/v1"
            owner = {"apiVersion": version, "kind": kind, "name": "owner", "uid": "1"}
            metadata["ownerReferences"] = [owner | {"controller": self.chance(0.9)}]
        namespace = self.choice(["default", *NAMESPACES])
        if namespace == "green" and "resources" in spec:
            namespace = "blue"  # With green's LimitRange, the API server would often refuse it.
        made = manifest("v1", "Pod", name, namespace, metadata=metadata, spec=spec)
        return made | ({"status": self.resize_status(spec)} if node and self.chance(0.2) else {})

    def placed_pod(self, name, node):
        """No kubelet runs two pods on one port, and upstream frees it when either is a victim."""
        made = self.pod(name, node)
        spec = made["spec"]
        for container in spec["containers"] + spec["initContainers"]:
            field = "containerPort" if spec["hostNetwork"] else "hostPort"
            numbers = {
                (node, port[field]) for port in container.get("ports", ()) if port.get(field)
            }
            if numbers & self._ports_in_use:
                del container["ports"]
            else:
                self._ports_in_use |= numbers
        return made

    def whole_pod_resources(self):
        sizes = {"cpu": "15", "memory": "20Gi"}
        return {
            self.choice(["requests", "limits"]): {name: sizes[name] for name in self.some(sizes)}
        }

    def resize_status(self, spec):
        def statuses(containers):
            sizes = {"cpu": ["5m", "700m"], "memory": ["10Mi", "2Gi"]}
            return [
                {"name": each["name"], "allocatedResources": self.labels(sizes, 0.5)}
                | self.maybe(resources=(0.8, lambda: {"requests": self.labels(sizes, 0.7)}))
                for each in containers
            ]

        reason = self.choice(["Infeasible", "Deferred"])
        return {
            "containerStatuses": statuses(spec["containers"]),
            "initContainerStatuses": statuses(spec["initContainers"]),
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        }

    def config(self):
        others = [{"schedulerName": name, **self.profile()} for name in PROFILES[1:]]
        return scheduler_config(profiles=[{"schedulerName": PROFILES[0]}, *others])

    def profile(self):
        def weighted(names):
            return [
                {"name": n} | self.maybe(weight=(0.8, lambda: self.randint(0, 9))) for n in names
            ]

        def named(names):
            return [{"name": name} for name in names]

        def disabled(names):
            # Upstream keeps a node's ports in a set. A probe that was let onto a port in use would
            # free it on leaving, and so change the cluster for the probes after it.
            return named(name for name in self.some(names) if name != "NodePorts")

        def changes(names, enabled, odds=0.5):
            return self.maybe(
                enabled=(0.6, lambda: enabled(self.some(names))),
                disabled=(odds, lambda: disabled(names)),
            )

        plugins = self.maybe(
            score=(0.5, lambda: changes(SCORERS, weighted)),
            filter=(0.5, lambda: changes(FILTERS, named, 0.3)),
            # Upstream fails on every pod if a plugin runs without its own preFilter or preScore.
            multiPoint=(0.4, lambda: {"enabled": weighted(self.some(SCORERS))}),
        )
        if self.chance(0.2):
            dropped = self.some(["DynamicResources", "DefaultPreemption", "ImageLocality"])
            plugins.setdefault("multiPoint", {})["disabled"] = named(dropped)
        args = self.maybe(
            NodeResourcesFit=(0.9, self.fit_args),
            NodeResourcesBalancedAllocation=(
                0.6,
                lambda: {"resources": named(self.some(RESOURCES, 5))},
            ),
            InterPodAffinity=(
                0.6,
                lambda: {
                    "hardPodAffinityWeight": self.choice([0, 1, 40]),
                    "ignorePreferredTermsOfExistingPods": self.chance(0.4),
                },
            ),
            NodeAffinity=(0.35, lambda: {"addedAffinity": self.node_affinity(0.4)}),
            PodTopologySpread=(
                0.5,
                lambda: {"defaultingType": "List", "defaultConstraints": self.spread(False)},
            ),
        )
        configs = [{"name": name, "args": each} for name, each in args.items()]
        return {"plugins": plugins, "pluginConfig": configs}

    def fit_args(self):
        strategy = {
            "type": self.choice(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]),
            "resources": [
                {"name": n, "weight": self.randint(1, 7)} for n in self.some(RESOURCES, 4)
            ],
        }
        if strategy["type"] == "RequestedToCapacityRatio":
            points = sorted(self.some(range(0, 101, 5), 4))
            shape = [{"utilization": point, "score": self.randint(0, 10)} for point in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        return {"scoringStrategy": strategy} | self.maybe(
            ignoredResources=(0.15, lambda: [GPU, "cpu"]),
            ignoredResourceGroups=(0.15, lambda: ["nvidia.com"]),
        )
