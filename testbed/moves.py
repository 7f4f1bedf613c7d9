"""Plays a plan of `berth consolidate` on plain manifests. It imports nothing of berth's.

It knows resources, selectors, taints, host ports, required affinity, hard spread, disruption
budgets, zonal volumes and what must never be moved. Constraints must select by the label `app`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import groupby
from typing import Any

from testbed.objects import REQUIRED, Manifest

GANG = "scheduling.x-k8s.io/pod-group"
_UNITS = {"": 1, "m": Fraction(1, 1000), "Mi": 2**20, "Gi": 2**30}
_KEEP_OFF = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


class BadPlan(AssertionError):
    """A move, or a claim of the plan's, does not hold."""


def require(holds: object, why: str) -> None:
    if not holds:
        raise BadPlan(why)


def amount(quantity: object) -> int:
    """In thousandths."""
    match = re.fullmatch(r"([0-9.]+)(\w*)", str(quantity))
    assert match is not None
    return int(Fraction(match[1]) * _UNITS[match[2]] * 1000)


def requests_of(pod: Manifest) -> Counter[str]:
    asked = Counter({"pods": 1000})
    for each in pod["spec"]["containers"]:
        resources = each.get("resources", {})
        written = resources.get("limits", {}) | resources.get("requests", {})
        asked.update({name: amount(size) for name, size in written.items()})
    return asked


def name_of(obj: Manifest) -> str:
    return f"{obj['metadata'].get('namespace', 'default')}/{obj['metadata']['name']}"


def _labels(obj: Manifest) -> Mapping[str, str]:
    return obj["metadata"].get("labels", {})  # type: ignore[no-any-return]


def _selects(selector: Manifest, labels: Mapping[str, str]) -> bool:
    wanted = selector.get("matchExpressions", ())
    assert all(each["operator"] == "In" for each in wanted)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in wanted
    )


def _terms(pod: Manifest, kind: str) -> list[Manifest]:
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])  # type: ignore[no-any-return]


def _spreads(pod: Manifest) -> list[Manifest]:
    written = pod["spec"].get("topologySpreadConstraints", ())
    return [each for each in written if each["whenUnsatisfiable"] == "DoNotSchedule"]


def _apps(pod: Manifest) -> list[tuple[str, str]]:
    rules = *_terms(pod, "podAffinity"), *_terms(pod, "podAntiAffinity"), *_spreads(pod)
    apps = {each["labelSelector"]["matchLabels"]["app"] for each in rules}
    apps |= {_labels(pod).get("app")} - {None}
    return [(pod["metadata"]["namespace"], app) for app in sorted(apps)]


def _ports(pod: Manifest) -> set[int]:
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    return {each["hostPort"] for each in ports if "hostPort" in each}


def _owner(pod: Manifest) -> str:
    return next((each["kind"] for each in pod["metadata"].get("ownerReferences", ())), "")


class Player:
    """A cluster on which pods are moved one at a time."""

    def __init__(self, objects: Iterable[Manifest], may_move_jobs: bool = False) -> None:
        self._may_move_jobs = may_move_jobs
        self._all: defaultdict[str, dict[str, Manifest]] = defaultdict(dict)
        for each in objects:
            self._all[each["kind"]][name_of(each)] = each
        self.nodes = {each["metadata"]["name"]: each for each in self._all["Node"].values()}
        self.pods = self._all["Pod"]
        self.free = {
            name: Counter({k: amount(v) for k, v in node["status"]["allocatable"].items()})
            for name, node in self.nodes.items()
        }
        self.at: dict[str, str] = {}
        self.on: dict[str, dict[str, Manifest]] = {name: {} for name in self.nodes}
        # Placed pods by their own `app` label, and by each that their constraints select.
        self._of_app: defaultdict[tuple[str, str], dict[str, Manifest]] = defaultdict(dict)
        self._budgets: defaultdict[str, list[Manifest]] = defaultdict(list)
        for key, budget in self._all["PodDisruptionBudget"].items():
            self._budgets[key.partition("/")[0]].append(budget)
        self._domains: dict[str, set[str]] = {}
        for pod in self.pods.values():
            if node := pod["spec"].get("nodeName"):
                self.put(pod, node)

    def play(self, plan: Mapping[str, Any]) -> None:
        """Takes the JSON. Raises BadPlan."""
        for each in plan["moves"]:
            self.move(f"{each['namespace']}/{each['name']}", each["from"], each["to"])
        names = [f"{each['namespace']}/{each['name']}" for each in plan["moves"]]
        for gang, moved in groupby(names, lambda name: _labels(self.pods[name]).get(GANG)):
            if gang:
                whole = [name for name in self.at if _labels(self.pods[name]).get(GANG) == gang]
                require(sorted(moved) == sorted(whole), f"gang {gang} does not move as one")
        for name in plan["emptied"]:
            require(not self.movers_on(name), f"{name} is not empty")
        before, after = plan["nodesBefore"], plan["nodesAfter"]
        require(before == len(self.nodes), "nodesBefore is wrong")
        require(after == before - len(set(plan["emptied"])), "nodesAfter is wrong")
        require(plan["lowerBound"] <= after, "the bound is above the plan")

    def start(self, pods: Sequence[Manifest], places: Sequence[str]) -> None:
        """Pods that waited go to these nodes."""
        for pod, node in zip(pods, places, strict=True):
            require(not (why := self.refusal(pod, node)), f"{name_of(pod)} on {node}: {why}")
            self.put(pod, node)

    def move(self, name: str, source: str, destination: str) -> None:
        pod = self.pods[name]
        require(self.at.get(name) == source != destination, f"{name} is not on {source}")
        require(not (pin := self.pin(pod)), f"{name} must stay: {pin}")
        peers = self._peers(pod)
        spreads = {
            repr(rule): (each, rule)
            for each in peers
            for rule in _spreads(each)
            if _selects(rule["labelSelector"], _labels(pod))
        }.values()
        skews = [max(self._skew(*each), each[1]["maxSkew"]) for each in spreads]
        relying = (
            e for e in peers if any(self._is_about(t, pod) for t in _terms(e, "podAffinity"))
        )
        content = [each for each in relying if self._is_near(each, self.at[name_of(each)])]
        self.lift(pod)
        require(not (why := self.refusal(pod, destination)), f"{name} to {destination}: {why}")
        self.put(pod, destination)
        for each, allowed in zip(spreads, skews, strict=True):
            require(self._skew(*each) <= allowed, f"{name} spoils a spread")
        for each in content:
            require(self._is_near(each, self.at[name_of(each)]), f"{name} leaves {name_of(each)}")

    def movers_on(self, node: str) -> list[Manifest]:
        return [
            each for each in self.on[node].values() if _owner(each) not in ("DaemonSet", "Node")
        ]

    def pin(self, pod: Manifest) -> str:
        owners = "ReplicaSet", "StatefulSet", *(["Job"] if self._may_move_jobs else [])
        notes = pod["metadata"].get("annotations", {})
        if _owner(pod) not in owners:
            return "its owner"
        if _KEEP_OFF.items() & notes.items() or any(k.startswith("descheduler") for k in notes):
            return "an annotation"
        if any("emptyDir" in e or "hostPath" in e for e in pod["spec"].get("volumes", ())):
            return "local data"
        budgets = [
            each["status"]["disruptionsAllowed"]
            for each in self._budgets[name_of(pod).partition("/")[0]]
            if _selects(each["spec"]["selector"], _labels(pod))
        ]
        return "a budget" if len(budgets) > 1 or 0 in budgets else ""

    def refusal(self, pod: Manifest, name: str) -> str:
        """Why the node would not take a pod that has none."""
        node, spec = self.nodes[name], pod["spec"]
        assert not spec.get("resourceClaims") and "nodeAffinity" not in spec.get("affinity", {})
        if any(size > self.free[name][each] for each, size in requests_of(pod).items()):
            return "no room"
        if node["spec"].get("unschedulable") or not self._suits(pod, node):
            return "its labels or a cordon"
        tolerated = {each.get("key") for each in spec.get("tolerations", ())}
        if None not in tolerated and any(
            e["key"] not in tolerated for e in node["spec"].get("taints", ())
        ):
            return "a taint"
        if (ports := _ports(pod)) and any(ports & _ports(each) for each in self.on[name].values()):
            return "a port"
        if not all(self._reaches(pod, each, node) for each in spec.get("volumes", ())):
            return "a volume"
        for other in self._peers(pod):
            there = self.at[name_of(other)]
            for one, two in (pod, other), (other, pod):
                for term in _terms(one, "podAntiAffinity"):
                    if self._is_about(term, two) and self._share(term, name, there):
                        return "anti-affinity"
        for rule in _spreads(pod):
            counts = self._counts(pod, rule)
            own = _selects(rule["labelSelector"], _labels(pod))
            if (
                counts[_labels(node)[rule["topologyKey"]]] + own - min(counts.values())
                > rule["maxSkew"]
            ):
                return "spread"
        return "" if self._is_near(pod, name) else "affinity"

    def put(self, pod: Manifest, node: str) -> None:
        name = name_of(pod)
        self.at[name] = node
        self.on[node][name] = pod
        for app in _apps(pod):
            self._of_app[app][name] = pod
        self.free[node].subtract(requests_of(pod))

    def lift(self, pod: Manifest) -> None:
        node = self.at.pop(name := name_of(pod))
        del self.on[node][name]
        for app in _apps(pod):
            del self._of_app[app][name]
        self.free[node].update(requests_of(pod))

    def _peers(self, pod: Manifest) -> list[Manifest]:
        """All that it can select or be selected by, and some more."""
        return list({k: e for app in _apps(pod) for k, e in self._of_app[app].items()}.values())

    def _suits(self, pod: Manifest, node: Manifest) -> bool:
        return _selects({"matchLabels": pod["spec"].get("nodeSelector", {})}, _labels(node))

    def _reaches(self, pod: Manifest, volume: Manifest, node: Manifest) -> bool:
        if "persistentVolumeClaim" not in volume:
            return True
        key = f"{pod['metadata']['namespace']}/{volume['persistentVolumeClaim']['claimName']}"
        bound = self._all["PersistentVolumeClaim"][key]["spec"]["volumeName"]
        affinity = self._all["PersistentVolume"][f"default/{bound}"]["spec"]["nodeAffinity"]
        return any(_selects(e, _labels(node)) for e in affinity["required"]["nodeSelectorTerms"])

    def _is_about(self, term: Manifest, pod: Manifest) -> bool:
        assert term.keys() == {"labelSelector", "topologyKey"}
        return _selects(term["labelSelector"], _labels(pod))

    def _share(self, term: Manifest, one: str, other: str) -> bool:
        key = term["topologyKey"]
        return _labels(self.nodes[one])[key] == _labels(self.nodes[other])[key]

    def _is_near(self, pod: Manifest, node: str) -> bool:
        if not (terms := _terms(pod, "podAffinity")):
            return True
        wanted = [
            e for e in self._peers(pod) if e is not pod and all(self._is_about(t, e) for t in terms)
        ]
        if not wanted:
            return all(self._is_about(term, pod) for term in terms)
        return all(any(self._share(t, node, self.at[name_of(e)]) for e in wanted) for t in terms)

    def _counts(self, pod: Manifest, rule: Manifest) -> dict[str, int]:
        key = rule["topologyKey"]
        if (scope := f"{key} {pod['spec'].get('nodeSelector')}") not in self._domains:
            self._domains[scope] = {
                _labels(e)[key] for e in self.nodes.values() if self._suits(pod, e)
            }
        counts = dict.fromkeys(self._domains[scope], 0)
        for each in self._peers(pod):
            if _selects(rule["labelSelector"], _labels(each)):
                node = self.nodes[self.at[name_of(each)]]
                if self._suits(pod, node):
                    counts[_labels(node)[key]] += 1
        return counts

    def _skew(self, pod: Manifest, rule: Manifest) -> int:
        counts = self._counts(pod, rule).values()
        return max(counts) - min(counts)
