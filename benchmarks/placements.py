"""Checks a race's placements with arithmetic of its own, sharing nothing with berth."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from benchmarks.workloads import Workload
from testbed.objects import REQUIRED, Manifest

_UNITS = {"m": 1, "": 1000, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}


def _millis(quantities: Manifest) -> Counter[str]:
    found = {name: re.fullmatch(r"(\d+)(\D*)", str(text)) for name, text in quantities.items()}
    return Counter({name: int(each[1]) * _UNITS[each[2]] for name, each in found.items()})


def _needs(pod: Manifest) -> Counter[str]:
    resources = pod["spec"]["containers"][0]["resources"]
    return _millis(resources.get("limits", {}) | resources["requests"] | {"pods": 1})


def check_placements(
    workload: Workload, placed: dict[str, str], evicted: Collection[str], is_whole: bool = True
) -> None:
    nodes = {node["metadata"]["name"]: node for node in workload.nodes}
    free = {name: _millis(node["status"]["allocatable"]) for name, node in nodes.items()}
    for pod in workload.bound:
        if pod["metadata"]["name"] not in evicted:
            free[pod["spec"]["nodeName"]].subtract(_needs(pod))
    assert workload.victims_each or not evicted, "a pod was evicted"

    alone: Counter[tuple[str, str]] = Counter()
    spread: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    left_out = set()
    for pod in workload.pending:
        name, spec = pod["metadata"]["name"], pod["spec"]
        if name not in placed:
            left_out.add(frozenset(_needs(pod).items()))
            continue
        free[placed[name]].subtract(_needs(pod))
        app, labels = (
            pod["metadata"]["labels"].get("app"),
            nodes[placed[name]]["metadata"]["labels"],
        )
        for term in spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ()):
            alone[app, labels[term["topologyKey"]]] += 1
        for constraint in spec.get("topologySpreadConstraints", ()):
            spread[app, constraint["topologyKey"]][labels[constraint["topologyKey"]]] += 1

    assert all(min(room.values()) >= 0 for room in free.values()), "a node is overcommitted"
    assert max(alone.values(), default=1) == 1, "anti-affinity is broken"
    if not is_whole:  # Bindings land out of order, so skew says nothing part of the way.
        return
    for key in {key for _, key in spread}:
        domains = {node["metadata"]["labels"][key] for node in workload.nodes}
        for counts in (counts for (_, each), counts in spread.items() if each == key):
            assert max(counts.values()) - min(counts[each] for each in domains) <= 1, (
                "skew is over 1"
            )
    assert not (workload.all_fit and left_out), "pods were left pending"
    for needs in left_out:
        fits = (all(room[name] >= amount for name, amount in needs) for room in free.values())
        assert not any(fits), "a pod that fits was left pending"
