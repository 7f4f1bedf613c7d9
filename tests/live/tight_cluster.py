"""A cluster with more pods than room, and a judge of it that shares no code with berth."""

from collections import Counter, defaultdict

from testbed.api import eventually
from testbed.objects import (
    HOSTNAME,
    REQUIRED,
    ZONE,
    apart,
    container,
    node,
    pod,
    spread,
    taint,
    term,
)
from tests.live.watching import PODS

_PORT = [{"containerPort": 80, "hostPort": 80}]
_ROLES = {
    "shy": (9, {"affinity": apart(term(HOSTNAME, role="shy"))}),
    "port": (9, {"containers": [container("300m", ports=_PORT)]}),
    "even": (12, {"topologySpreadConstraints": [spread(ZONE, role="even")]}),
    "picky": (9, {"nodeSelector": {ZONE: "z0"}}),
    "plain": (40, {}),
}


def nodes():
    """Spread pods cannot go to "zoneless", so its loss breaks no skew."""
    zoned = [node(f"n{i}", "3200m", zone=f"z{i % 3}") for i in range(6)]
    return [
        *zoned,
        node("zoneless", "3200m"),
        node("tainted", "3200m", taints=[taint("a:NoSchedule")]),
    ]


def pods():
    """The roles take turns, so that a burst holds all of them."""
    return [
        pod(f"{i:02}-{role}", "400m", labels={"role": role}, **spec)
        for i in range(40)
        for role, (count, spec) in _ROLES.items()
        if i < count
    ]


def assert_recovers(plane):
    """Within 30 s no pending pod fits anywhere, and meanwhile no pod is where it must not be."""

    def is_full():
        cluster = Judge(plane)
        assert cluster.broken() == {}
        return not cluster.placeable() and cluster

    cluster = eventually(is_full, "every pod that fits to be bound", 30)
    assert cluster.pending, "the cluster is meant to be too small"


class Judge:
    def __init__(self, plane):
        self.nodes = {each["metadata"]["name"]: each for each in plane.api.list("/api/v1/nodes")}
        listed = plane.api.list(PODS)
        self.pending = [each for each in listed if "nodeName" not in each["spec"]]
        self.bound = [each for each in listed if each["spec"].get("nodeName") in self.nodes]
        self._pods_on = defaultdict(list)
        for each in self.bound:
            self._pods_on[each["spec"]["nodeName"]].append(each)

    def broken(self):
        found = {
            p["metadata"]["name"]: self._objection(p, p["spec"]["nodeName"]) for p in self.bound
        }
        return {name: why for name, why in found.items() if why}

    def placeable(self):
        return [
            pod
            for pod in self.pending
            if any(not self._objection(pod, n) and self._keeps_even(pod, n) for n in self.nodes)
        ]

    def skew(self):
        """Bindings land in any order, so this is judged only once they all have."""
        counts = self._spread().values()
        return max(counts) - min(counts)

    def _objection(self, pod, name):
        host, spec = self.nodes[name], pod["spec"]
        others = [each for each in self._pods_on[name] if each is not pod]
        labels = host["metadata"]["labels"]
        if sum(map(_cpu, [pod, *others])) > _millis(host["status"]["allocatable"]["cpu"]):
            return "overcommitted"
        if host["spec"].get("taints"):
            return "tainted"
        if not spec.get("nodeSelector", {}).items() <= labels.items():
            return "not selected"
        if "topologySpreadConstraints" in spec and ZONE not in labels:
            return "in no zone"
        if any(_ports(pod) & _ports(other) for other in others):
            return "port taken"
        if any(_repels(pod, other) or _repels(other, pod) for other in others):
            return "repelled"
        return ""

    def _keeps_even(self, pod, name):
        if "topologySpreadConstraints" not in pod["spec"]:
            return True
        counts = self._spread()
        return counts[self._zone(name)] == min(counts.values())

    def _spread(self):
        counts = Counter({zone: 0 for name in self.nodes if (zone := self._zone(name))})
        spreading = (p for p in self.bound if "topologySpreadConstraints" in p["spec"])
        counts.update(self._zone(p["spec"]["nodeName"]) for p in spreading)
        return counts

    def _zone(self, name):
        return self.nodes[name]["metadata"]["labels"].get(ZONE)


def _millis(text):
    return int(text[:-1]) if text.endswith("m") else int(text) * 1000


def _cpu(pod):
    return _millis(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", "0"))


def _ports(pod):
    return {each["hostPort"] for each in pod["spec"]["containers"][0].get("ports", ())}


def _repels(pod, other):
    terms = pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
    labels = other["metadata"].get("labels", {}).items()
    return any(each["labelSelector"]["matchLabels"].items() <= labels for each in terms)
