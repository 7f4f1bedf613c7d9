"""Gives a Workload another host when one in its topology assignment fails.

This is Kueue's `nodeReconciler`, and its scheduler's second pass.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from berth.admission.cache.cache import Cache
from berth.admission.cache.tas_cache import Seekers, topology_usage_of
from berth.admission.gang.gang import is_running
from berth.admission.gang.gangs import Gangs
from berth.admission.gang.pod_templates import unconfined
from berth.admission.job_keys import is_lone_pod
from berth.admission.mode import Mode
from berth.admission.workload.info import Eviction, TopologyUsage, WorkloadInfo
from berth.admission.workload.resources import PodSetResources
from berth.admission.workload.status_update import StatusUpdate
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.taints import BLOCKING, UNSCHEDULABLE, Toleration, untolerated
from berth.api.kueue.workload import Admission, PodSetAssignment, UnhealthyNode, Workload
from berth.config.kueue import AdmissionConfig

PodsOf: TypeAlias = Callable[[Workload], Iterable[Pod]]

_GRACE = 30.0  # Kueue's `NodeFailureDelay`.
_GONE, _NOT_READY, _TAINTED, _TAINTED_SOON = "gone", "not ready", "tainted", "tolerated for a time"
_NO_REPLACEMENT = "Workload was evicted as there was no replacement for unhealthy node(s): {}"
_SEVERAL = "Workload eviction triggered due to multiple TAS assigned node failures, including: {}"


@dataclass(slots=True)
class _Watch:
    """What is known of a Workload that has a host with a fault."""

    since: dict[str, float] = field(default_factory=dict)  # When each host's fault was first seen.
    ran_on: set[str] = field(default_factory=set)  # Those hosts on which it has had pods since.
    failed: list[str] = field(default_factory=list)  # Those that await a replacement.
    nodes: list[str] = field(default_factory=list)  # Those of the hosts with a fault.
    # The eviction that the node check has asked for, and until when it is put off.
    put_off: tuple[Eviction, float] | None = None


class HostReplacer:
    """A new host counts at once, in `WorkloadInfo.reassigned`, and is written later."""

    def __init__(
        self,
        config: AdmissionConfig,
        mode: Mode,
        cache: Cache,
        gangs: Gangs | None,
        pods_of: PodsOf,
        sync: Callable[[WorkloadInfo], None],
    ) -> None:
        self._gates, self._mode, self._cache, self._gangs = config.gates, mode, cache, gangs
        self._pods_of = gangs.owners.pods_of if gangs else pods_of
        self._sync = sync
        self._watched: dict[WorkloadInfo, _Watch] = {}
        self._by_node: dict[str, dict[WorkloadInfo, None]] = {}  # The same, by the faults' nodes.
        self._lacking: dict[WorkloadInfo, None] = {}  # Those of them that await a replacement.
        self._due: dict[WorkloadInfo, None] = {}
        self._now, self._timer = 0.0, math.inf

    def follow(self, info: WorkloadInfo) -> None:
        """The Workload or its hosts may have changed."""
        charge, tas = info.charge, self._cache.tas
        if info in self._watched or (charge and not tas.are_hosts_plain(charge.topology_usage)):
            self._due[info] = None

    def forget(self, info: WorkloadInfo) -> None:
        self._unwatch(info)
        self._due.pop(info, None)

    def follow_pod(self, pod: Pod) -> None:
        """It may have been the last on a host with a fault, or have left room on another."""
        if self._watched:
            self._due |= self._by_node.get(pod.node_name, {})
            self.follow_room()

    def follow_room(self) -> None:
        self._due |= self._lacking

    @property
    def is_due(self) -> bool:
        return bool(self._due)

    def refresh(self, now: float) -> float:
        """Gives when it is next due."""
        self._now = now
        if self._timer <= now:
            self._timer = math.inf
            self._due |= dict.fromkeys(self._watched)
        while self._due:
            due, self._due = self._due, {}
            for info in sorted(due, key=replacing_order):
                self._review(info)
        return self._timer

    def puts_off(self, info: WorkloadInfo, eviction: Eviction) -> bool:
        """Whether pods that have lost their room may yet get it from another host."""
        before = info.admission
        self._review(info)
        if info.is_evicted or info.admission is not before:
            return True
        if (watch := self._watched.get(info)) is None:
            return False
        if not watch.failed and watch.put_off is None:  # Its other pods there may be about to go.
            watch.put_off = eviction, self._now + _GRACE
            self._due[info] = None
        return True

    def write(self, update: StatusUpdate, info: WorkloadInfo) -> None:
        """For a Workload that keeps its quota."""
        watch = self._watched.get(info)
        update.status.admission = info.reassigned or update.status.admission
        update.status.unhealthy_nodes = tuple(map(UnhealthyNode, watch.failed)) if watch else ()

    def _review(self, info: WorkloadInfo) -> None:
        watch = self._unwatch(info)
        admission, were_failed = info.admission, watch.failed
        if admission is None or not (faults := self._faults(info, admission)):
            if were_failed:
                self._sync(info)
            return
        watch.since = {host: watch.since.get(host, self._now) for host in faults}
        watch.failed = self._failed(info, watch, faults)
        if is_lone_pod(info.workload):  # It cannot move, and the Workload ends with it.
            is_stuck = not any(pod.node_name for pod in self._pods_of(info.workload))
            watch.failed = watch.failed if is_stuck else []
        elif len(watch.failed) == 1 and (new := self._replace(info, admission, *watch.failed)):
            info.reassigned = new
            self._sync(info)
            return
        if eviction := self._eviction(info, watch):
            info.eviction = eviction
            self._sync(info)
            return
        if watch.failed != were_failed:
            self._sync(info)
        self._watch(info, watch)

    def _watch(self, info: WorkloadInfo, watch: _Watch) -> None:
        self._watched[info], named = watch, self._cache.tas.nodes_named
        watch.nodes = [node.name for host in watch.since for node in named(host)]
        for name in watch.nodes:
            self._by_node.setdefault(name, {})[info] = None
        if watch.failed:
            self._lacking[info] = None

    def _unwatch(self, info: WorkloadInfo) -> _Watch:
        watch = self._watched.pop(info, None) or _Watch()
        self._lacking.pop(info, None)
        for name in watch.nodes:
            del self._by_node[name][info]
            if not self._by_node[name]:
                del self._by_node[name]
        return watch

    def _eviction(self, info: WorkloadInfo, watch: _Watch) -> Eviction | None:
        failed = watch.failed
        if len(failed) > 1:
            return Eviction("NodeFailures", _SEVERAL.format(", ".join(failed)), backs_off=False)
        if failed and (
            "TASFailedNodeReplacementFailFast" in self._gates or is_lone_pod(info.workload)
        ):
            return Eviction("NodeFailures", _NO_REPLACEMENT.format(*failed), backs_off=False)
        if not failed and watch.put_off and self._has_passed(watch.put_off[1]):
            return watch.put_off[0]
        return None

    def _has_passed(self, deadline: float) -> bool:
        """Where no time passes, all is decided as it would end."""
        if deadline <= self._now or not self._mode.time_passes:
            return True
        self._timer = min(self._timer, deadline)
        return False

    def _faults(self, info: WorkloadInfo, admission: Admission) -> dict[str, str]:
        """By host. Files that have no nodes say nothing of them."""
        tas, found = self._cache.tas, dict[str, str]()
        if (
            "TASFailedNodeReplacement" not in self._gates
            or not self._mode.writes_workloads
            or not (self._mode.sees_every_job or tas.has_nodes)
            or info.charge is None
            or info.reserving
            or info.is_evicted
            or info.is_unattended
        ):
            return found
        for part, resources in _parts_on_hosts(info, admission):
            tolerations = tuple(self._tolerations(info, part, resources))
            for host in part.hosts():
                faults = [self._fault(node, tolerations) for node in tas.nodes_named(host)]
                if all(faults) and found.get(host) != _TAINTED:
                    found[host] = faults[0] if faults else _GONE
        return found

    def _fault(self, node: Node, tolerations: tuple[Toleration, ...]) -> str:
        if not node.ready:
            return _NOT_READY
        taints = (*node.taints, UNSCHEDULABLE) if node.unschedulable else node.taints
        if not taints or "TASReplaceNodeOnNodeTaints" not in self._gates:
            return ""
        if untolerated(taints, tolerations, BLOCKING):
            return _TAINTED
        lasting = tuple(each for each in tolerations if each.toleration_seconds is None)
        return _TAINTED_SOON if untolerated(taints, lasting, BLOCKING) else ""

    def _tolerations(
        self, info: WorkloadInfo, part: PodSetAssignment, resources: PodSetResources
    ) -> Iterator[Toleration]:
        yield from resources.tolerations
        for flavor in filter(None, map(self._cache.hierarchy.flavors.get, part.flavors.values())):
            yield from flavor.spec.tolerations
        for check in info.workload.status.admission_checks:
            for update in check.pod_set_updates:
                if update.name == part.name:
                    yield from update.tolerations

    def _failed(self, info: WorkloadInfo, watch: _Watch, faults: dict[str, str]) -> list[str]:
        """By default a host with a fault is kept for as long as the Workload has pods on it."""
        pods = self._pods_of(info.workload)
        busy = {pod.node_name for pod in pods if is_running(pod) and not pod.finished}
        marked = {each.name for each in info.workload.status.unhealthy_nodes}
        minds_pods, found = "TASReplaceNodeOnPodTermination" in self._gates, []
        is_timed = "TASReplaceNodeDueToNotReadyOverFixedTime" in self._gates or not minds_pods
        for host, fault in faults.items():
            has_pods = any(node.name in busy for node in self._cache.tas.nodes_named(host))
            if has_pods:
                watch.ran_on.add(host)
            if (
                fault == _TAINTED_SOON
            ):  # Pods may still start there, so it fails once they have left.
                has_failed = host in watch.ran_on and not has_pods
            elif fault == _NOT_READY and is_timed:
                is_idle = minds_pods and not has_pods
                has_failed = is_idle or self._has_passed(watch.since[host] + _GRACE)
            else:
                has_failed = not (has_pods and minds_pods)
            if has_failed or host in marked:
                found.append(host)
        return found

    def _replace(self, info: WorkloadInfo, admission: Admission, host: str) -> Admission | None:
        """With the host's pods on others, if every pod set finds room."""
        hierarchy, tas = self._cache.hierarchy, self._cache.tas
        parts = {each.name: each for each in admission.pod_set_assignments}
        taken: TopologyUsage = ()
        try:
            for part, resources in _parts_on_hosts(info, admission):
                if not (lost := part.hosts().get(host)):
                    continue
                name = next(filter(hierarchy.levels, part.flavors.values()), None)
                if name is None:
                    return None
                found = tas.replace_host(
                    hierarchy.flavors[name],
                    hierarchy.levels(name),
                    Seekers(resources, lost, self._most_by_node(info, part.name, lost)),
                    {each: pods for each, pods in part.hosts().items() if each != host},
                    _partners_hosts(info, resources, parts),
                    host,
                )
                if found is None:
                    return None
                usage = topology_usage_of(found[1], name, resources.node_requests)
                tas.add(usage)  # So that the next pod set finds it taken.
                taken += usage
                parts[part.name] = replace(part, topology_assignment=found[0])
        finally:
            tas.add(taken, -1)
        return replace(admission, pod_set_assignments=tuple(parts.values()))

    def _most_by_node(self, info: WorkloadInfo, name: str, pods: int) -> dict[str, int] | None:
        """What the scheduler allows, which knows of ports, affinity, volumes and holds."""
        if (gangs := self._gangs) is None or info.admission is None:
            return None
        template = gangs.templates.pod_sets(info, info.admission).get(name)
        return template and gangs.pods.placer.most_by_node(unconfined(info, name, template, pods))


def replacing_order(info: WorkloadInfo) -> tuple[int, float, str]:
    """Workloads that lose the same host compete for the others."""
    return -info.priority, info.queued_at, info.uid


def _parts_on_hosts(
    info: WorkloadInfo, admission: Admission
) -> Iterator[tuple[PodSetAssignment, PodSetResources]]:
    by_name = {each.name: each for each in info.total_requests.pod_sets}
    for part in admission.pod_set_assignments:
        if part.name in by_name and part.hosts():
            yield part, by_name[part.name]


def _partners_hosts(
    info: WorkloadInfo, resources: PodSetResources, parts: dict[str, PodSetAssignment]
) -> Iterable[str]:
    """Those of the other pod set in its group."""
    if resources.partner is None:
        return ()
    partner = parts.get(info.total_requests.pod_sets[resources.partner].name)
    return partner.hosts() if partner else ()
