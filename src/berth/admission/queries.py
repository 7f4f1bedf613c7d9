"""Read-only questions about queues and Workloads, for code outside the admission engine.

Kueue's counterparts are the cache's `Snapshot` and the visibility API. No answer lets its reader
change the engine: each is frozen or a copy.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from berth.admission.cache.cache import Cache
from berth.admission.cache.hierarchy import ActiveStatus, ClusterQueueState
from berth.admission.resource_node import FlavorResource, Quota, ResourceNode, Share
from berth.admission.workload.info import (
    LocalQueueKey,
    LocalUsage,
    PreemptionCause,
    WorkloadInfo,
    usage_of,
)
from berth.admission.workload.resources import TotalRequests
from berth.api.kueue.common import Resource
from berth.api.kueue.queues import ClusterQueue, ClusterQueueSpec
from berth.api.kueue.workload import Workload

R = TypeVar("R", bound=Resource)


class WorkloadView(NamedTuple):
    """A Workload at one moment, with the decisions that are not yet stored."""

    workload: Workload
    state: str  # pending, reserved, admitted or finished.
    priority: int
    queued_at: float
    requests: TotalRequests
    waits_in: str | None  # The ClusterQueue in which it is pending.
    reserved_in: str | None  # The ClusterQueue whose quota it holds.
    is_reserving: bool  # Its quota is counted, and not yet stored.
    preemption: PreemptionCause | None  # One that is not yet stored.

    @property
    def uid(self) -> str:
        return self.workload.metadata.uid


class ClusterQueueView(NamedTuple):
    """A ClusterQueue at one moment. It outlives its object while Workloads hold its quota."""

    name: str
    exists: bool
    spec: ClusterQueueSpec
    status: ActiveStatus
    cohorts: tuple[str, ...]  # From its own up to the root.
    quotas: Mapping[FlavorResource, Quota]
    reserved: Counter[FlavorResource]  # By every Workload that holds quota.
    used: Counter[FlavorResource]  # By those that are admitted.
    share: Share
    pending: int
    inadmissible: int  # Of those that are pending.
    reserving: int
    admitted: int


class CohortView(NamedTuple):
    """A cohort at one moment, with all that is below it."""

    name: str
    cohorts: tuple[str, ...]  # From its parent up to the root.
    quotas: Mapping[FlavorResource, int]  # Its own, and what its children lend.
    reserved: Counter[FlavorResource]
    share: Share
    admitted: int


class LocalQueueView(NamedTuple):
    """A LocalQueue at one moment."""

    name: str
    namespace: str
    cluster_queue: str
    is_active: bool
    counts: Counter[str]  # Of Workloads: active, inadmissible, reserving, admitted and finished.
    reserved: Counter[FlavorResource]
    used: Counter[FlavorResource]
    asked: Counter[str]  # By those that are pending.
    usage: float | None  # Under admission fair sharing.


class QuotaTotals(NamedTuple):
    """One resource of one flavor, in a ClusterQueue or a cohort."""

    flavor: str
    resource: str
    used: int
    owned: int
    borrowed: int

    @property
    def fullness(self) -> float:
        return self.used / max(self.owned, 1)


class QuotaLine(NamedTuple):
    """A ClusterQueue or a cohort in the tree. A cohort counts all below it, lent or not."""

    depth: int
    name: str
    cohort: str | None
    status: ActiveStatus | None  # None for a cohort.
    admitted: int
    waiting: int
    totals: tuple[QuotaTotals, ...]


def view_of(info: WorkloadInfo) -> WorkloadView:
    state = "pending" if info.charge is None else "admitted" if info.is_admitted else "reserved"
    return WorkloadView(
        info.workload,
        "finished" if info.workload.is_finished else state,
        info.priority,
        info.queued_at,
        info.total_requests,
        info.waits_in.name if info.waits_in else None,
        info.charge.queue.name if info.charge else None,
        info.reserving is not None,
        info.preemption,
    )


class AdmissionView:
    """The queues and Workloads as they are now."""

    def __init__(
        self,
        cache: Cache,
        workloads: Mapping[str, WorkloadInfo],
        usage: Mapping[LocalQueueKey, LocalUsage],
    ) -> None:
        self._usage = usage
        self._cache, self._hierarchy, self._workloads = cache, cache.hierarchy, workloads

    def namespace_labels(self, namespace: str) -> Mapping[str, str]:
        return MappingProxyType(self._cache.labels_of(namespace))

    def objects(self, type_: type[R]) -> Mapping[str, R]:
        """The ClusterQueues, ResourceFlavors or the like, by name or by namespace/name."""
        return MappingProxyType(self._hierarchy.all(type_))

    @property
    def workload_count(self) -> int:
        return len(self._workloads)

    def was_skipped(self, queue: str) -> bool:
        """Whether its last head had victims, and lost them or their quota to another."""
        return queue in self._cache.skipped

    def workload(self, uid: str) -> WorkloadView | None:
        info = self._workloads.get(uid)
        return view_of(info) if info else None

    def queue_for(self, workload: Workload) -> str:
        """The ClusterQueue to which its LocalQueue leads, if any."""
        queue, _ = self._hierarchy.route(workload.metadata.scope, workload.spec.queue_name)
        return queue.name if queue else ""

    def possible_preemptors(self, uid: str) -> Iterator[tuple[str, float]]:
        """The ClusterQueues in which a newcomer above some priority could take its quota."""
        info = self._workloads[uid]
        if info.charge is None:
            return
        queue = self._cache.queue_of(info.charge)
        if queue.spec.preemption.within_cluster_queue != "Never":
            yield queue.name, info.priority
        if queue.is_borrowing(info.charge.usage):
            for each in queue.tree.queues:
                policy = each.spec.preemption.reclaim_within_cohort
                if each is not queue and policy != "Never":
                    yield each.name, -math.inf if policy == "Any" else info.priority

    def workloads(self) -> Iterator[WorkloadView]:
        return map(view_of, self._workloads.values())

    def pending_in(self, queue: str) -> list[WorkloadView]:
        """In the order in which they are tried."""
        return list(map(view_of, self._hierarchy.queues[queue].pending.in_order()))

    def reserving_in(self, queue: str) -> list[WorkloadView]:
        return list(map(view_of, self._hierarchy.queues[queue].holders.values()))

    def cluster_queues(self) -> list[ClusterQueueView]:
        return list(map(self.cluster_queue, self._hierarchy.queues))

    def cluster_queue(self, name: str) -> ClusterQueueView:
        queue = self._hierarchy.queues.get(name) or ClusterQueueState(name)
        admitted = [each for each in queue.holders.values() if each.is_admitted]
        pending = len(queue.pending)
        return ClusterQueueView(
            name,
            name in self._hierarchy.all(ClusterQueue),
            queue.spec,
            queue.active_status,
            tuple(each.name for each in queue.path())[1:],
            dict(queue.quotas),
            Counter(queue.usage),
            usage_of(admitted),
            queue.share(),
            pending=pending,
            inadmissible=queue.pending.parked if queue.active_status.is_active else pending,
            reserving=len(queue.holders),
            admitted=len(admitted),
        )

    def has_cohort(self, name: str) -> bool:
        return name in self._hierarchy.cohorts

    def cohorts_above(self, queue: str) -> list[str]:
        found = self._hierarchy.queues.get(queue)
        return [each.name for each in found.path()][1:] if found else []

    def cohorts(self) -> Iterator[CohortView]:
        stack = [tree.root for tree in self._hierarchy.trees]
        while stack:
            if isinstance(node := stack.pop(), ClusterQueueState):
                continue
            stack += node.children
            holders = [each for queue in _queues_under(node) for each in queue.holders.values()]
            yield CohortView(
                node.name,
                tuple(each.name for each in node.path())[1:],
                dict(node.subtree_quota),
                usage_of(holders),
                node.share(),
                sum(each.is_admitted for each in holders),
            )

    def local_queues(self) -> list[LocalQueueView]:
        hierarchy, views = self._hierarchy, {}
        for local in hierarchy.local_queues.values():
            key = local.metadata.scope, local.name
            is_active = hierarchy.route(*key)[1] is None
            views[key] = LocalQueueView(
                local.name,
                local.metadata.scope,
                local.spec.cluster_queue,
                is_active,
                Counter(),
                Counter(),
                Counter(),
                Counter(),
                self._usage[key].value if key in self._usage else None,
            )
        for info in self._workloads.values():
            if (view := views.get(info.local_queue)) is not None:
                _count(view, info)
        return list(views.values())

    def sharing_quota_with(self, queue: str) -> list[str]:
        """The ClusterQueues in its tree of cohorts, itself included."""
        return [each.name for each in self._hierarchy.queues[queue].tree.queues]

    def quota_tree(self) -> Iterator[QuotaLine]:
        """Depth first. A queue that does not exist is left out, unless its Workloads hold quota."""
        written = self._hierarchy.all(ClusterQueue)
        stack = [(0, tree.root) for tree in reversed(self._hierarchy.trees)]
        while stack:
            depth, node = stack.pop()
            if not isinstance(node, ClusterQueueState) or node.name in written or node.holders:
                yield _line(depth, node)
            stack += ((depth + 1, child) for child in reversed(node.children))


def _count(view: LocalQueueView, info: WorkloadInfo) -> None:
    if info.workload.is_finished:
        view.counts["finished"] += 1
    elif info.charge is not None:
        view.counts["reserving"] += 1
        view.reserved.update(info.charge.usage)
        if info.is_admitted:
            view.counts["admitted"] += 1
            view.used.update(info.charge.usage)
    elif (queue := info.waits_in) is not None:
        assert isinstance(queue, ClusterQueueState)
        is_tried = view.is_active and not queue.pending.is_parked(info)
        view.counts["active" if is_tried else "inadmissible"] += 1
        for pod_set in info.total_requests.pod_sets:
            for name, size in pod_set.quota_requests:
                view.asked[name] += size * pod_set.count


def _line(depth: int, node: ResourceNode) -> QuotaLine:
    queues, owned = _queues_under(node), _owned(node)
    used: Counter[FlavorResource] = Counter()
    for queue in queues:
        used.update(queue.usage)
    totals = (
        QuotaTotals(*key, used[key], owned[key], node.borrowed(key) if node.parent else 0)
        for key in {**owned, **+used}
    )
    return QuotaLine(
        depth,
        node.name,
        node.parent.name if node.parent else None,
        node.active_status if isinstance(node, ClusterQueueState) else None,
        sum(each.is_admitted for queue in queues for each in queue.holders.values()),
        sum(len(queue.pending) for queue in queues),
        tuple(totals),
    )


def _queues_under(node: ResourceNode) -> list[ClusterQueueState]:
    own = [node] if isinstance(node, ClusterQueueState) else []
    return own + [queue for child in node.children for queue in _queues_under(child)]


def _owned(node: ResourceNode) -> Counter[FlavorResource]:
    owned = Counter({key: quota.nominal for key, quota in node.quotas.items()})
    for child in node.children:
        owned.update(_owned(child))
    return owned
