"""What an admission adds to a job's pods."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.admission.workload.topology_requests import partner_of
from berth.api import names
from berth.api.caches import memoized
from berth.api.codec.merge_patch import Tree, as_tree
from berth.api.core.pod import Pod
from berth.api.core.selectors import parse_label_map
from berth.api.core.taints import Toleration, check_tolerations
from berth.api.errors import FieldError
from berth.api.jobs.generic import Ranks
from berth.api.kueue.queues import ResourceFlavor
from berth.api.kueue.workload import PodSetAssignment, TopologyAssignment, UnhealthyNode, Workload

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_MARKS = (names.POD_SET, names.LOCAL_QUEUE, names.CLUSTER_QUEUE, names.WORKLOAD, names.FIRST_SLICE)
_NO_RANK = 2**63


class Conflict(Exception):
    """Two values for one key, or one that no pod may have. The job cannot start."""


@dataclass
class PodSetInfo:
    """What is merged into one pod set's template at a start: Kueue's `podset.PodSetInfo`."""

    count: int | None
    domains: TopologyAssignment | None
    labels: dict[str, str]
    annotations: dict[str, str]
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()

    def apply(self, template: Tree) -> None:
        meta, spec = template.setdefault("metadata", {}), template.setdefault("spec", {})
        merge(meta.setdefault("labels", {}), self.labels, "labels")
        merge(meta.setdefault("annotations", {}), self.annotations, "annotations")
        if self.node_selector:
            merge(spec.setdefault("nodeSelector", {}), self.node_selector, "nodeSelector")
        for toleration in map(as_tree, self.tolerations):
            if toleration not in spec.setdefault("tolerations", []):
                spec["tolerations"].append(toleration)


def merge(into: dict[str, str], more: Mapping[str, str], what: str) -> None:
    for key, value in more.items():
        if into.get(key, value) != value and key not in _MARKS:
            raise Conflict(
                f"invalid admission check PodSetUpdate: conflict for {what}:"
                f" conflict for key={key}, value1={into[key]}, value2={value}"
            )
        into[key] = value


def pod_set_infos_of(
    workload: Workload, flavors: Mapping[str, ResourceFlavor]
) -> dict[str, PodSetInfo] | None:
    """By pod set. None while a flavor is missing."""
    assert workload.status.admission is not None
    parts = workload.status.admission.pod_set_assignments
    if any(name not in flavors for part in parts for name in part.flavors.values()):
        return None
    return {part.name: _pod_set_info(workload, part, flavors) for part in parts}


def _pod_set_info(
    workload: Workload, part: PodSetAssignment, flavors: Mapping[str, ResourceFlavor]
) -> PodSetInfo:
    assert workload.status.admission is not None
    labels = _queue_labels(workload.spec.queue_name, workload.status.admission.cluster_queue)
    found = PodSetInfo(
        part.count,
        part.topology_assignment,
        {names.POD_SET: part.name, **labels},
        {names.WORKLOAD: workload.name},
    )
    if workload.is_elastic:
        found.annotations[names.FIRST_SLICE] = workload.first_slice
    if part.topology_assignment and not _asks_for_topology(workload, part.name):
        found.annotations[names.ANY_TOPOLOGY] = "true"
    for name in sorted(set(part.flavors.values())):
        flavor = flavors[name].spec
        found.node_selector = flavor.node_labels | found.node_selector
        found.tolerations += flavor.tolerations
    for check in workload.status.admission_checks:
        for update in (each for each in check.pod_set_updates if each.name == part.name):
            merge(found.labels, update.labels, "labels")
            merge(found.annotations, update.annotations, "annotations")
            merge(found.node_selector, update.node_selector, "nodeSelector")
            found.tolerations += update.tolerations
    _check(found)
    return found


@memoized(1 << 10)
def _queue_labels(local_queue: str, cluster_queue: str) -> Mapping[str, str]:
    queues = {names.LOCAL_QUEUE: local_queue, names.CLUSTER_QUEUE: cluster_queue}
    return {key: name for key, name in queues.items() if _DNS_LABEL.fullmatch(name)}


def _asks_for_topology(workload: Workload, name: str) -> bool:
    """Kueue writes a request that only names the index label."""
    pod_set = next((each for each in workload.spec.pod_sets if each.name == name), None)
    asked = pod_set and pod_set.topology_request
    return bool(
        asked and (asked.required or asked.preferred or asked.unconstrained or asked.slices)
    )


def _check(pod_set_info: PodSetInfo) -> None:
    """No schema guards these parts of a status, and the API server would refuse such a pod."""
    try:
        _check_placement(pod_set_info.tolerations, tuple(pod_set_info.node_selector.items()))
        if (assigned := pod_set_info.domains) is not None:
            for values, _ in assigned.domains():
                _check_placement((), tuple(zip(assigned.levels, values, strict=False)))
    except FieldError as error:
        raise Conflict(f"the Workload's status would give its pods an invalid {error}") from None


@memoized(1 << 12)
def _check_placement(
    tolerations: tuple[Toleration, ...], selector: tuple[tuple[str, str], ...]
) -> None:
    check_tolerations(tolerations, "tolerations")
    parse_label_map(dict(selector), "nodeSelector")


def assign_domains(
    domains: TopologyAssignment,
    ungated: Iterable[Pod],
    gated: Iterable[Pod],
    ranks: Ranks,
    unhealthy: Iterable[UnhealthyNode] = (),
) -> Iterator[tuple[Pod, dict[str, str]]]:
    """A node selector for each gated pod that there is room for, with near ranks together.

    This is Kueue's `assignGatedPodsToDomains`.
    """
    free = dict(domains.domains())
    by_rank = [values for values, count in free.items() for _ in range(count)]
    free |= {(each.name,): 0 for each in unhealthy}
    for pod in ungated:
        chosen = pod.shape.node_selector
        if (values := tuple(chosen.get(level, "") for level in domains.levels)) in free:
            free[values] -= 1
    others = iter(by_rank)
    ranked = ((_rank(pod, ranks, len(by_rank)), pod) for pod in gated)
    for rank, pod in sorted(ranked, key=lambda each: (each[0], each[1].name)):
        own = by_rank[rank : rank + 1]
        domain = (
            own[0] if own and free[own[0]] > 0 else next((v for v in others if free[v] > 0), None)
        )
        if domain is None:
            return
        free[domain] -= 1
        yield pod, dict(zip(domains.levels, domain, strict=False))


def ranks_in(workload: Workload, name: str, ranks: Ranks, notes: Mapping[str, str]) -> Ranks:
    """With the index of the pod set's first pod. `notes` are the annotations of any of its pods."""
    first, pod_sets = _number(notes.get(names.POD_INDEX_OFFSET, "")) or 0, workload.spec.pod_sets
    for index, own in enumerate(pod_sets):
        if own.name == name and (other := partner_of(pod_sets, own)) is not None:
            # The indexes of a group's workers follow that of its leader.
            first += (pod_sets[other].count, other) < (own.count, index)
    return replace(ranks, first_index=first) if first else ranks


def _rank(pod: Pod, ranks: Ranks, count: int) -> int:
    rank = _number(pod.labels.get(ranks.index_label, ""))
    if rank is not None and ranks.subgroup_label:
        size = count // ranks.subgroups if ranks.subgroups else 0
        subgroup = _number(pod.labels.get(ranks.subgroup_label, ""))
        rank = None if subgroup is None or rank >= size else rank + subgroup * size
    return _NO_RANK if rank is None or rank < ranks.first_index else rank - ranks.first_index


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def ungate(spec: Tree, *gates: str) -> None:
    if rest := [each for each in spec.pop("schedulingGates", ()) if each.get("name") not in gates]:
        spec["schedulingGates"] = rest
