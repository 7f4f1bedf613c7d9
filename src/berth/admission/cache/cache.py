"""What the Workloads with quota hold: the counterpart of Kueue's scheduler cache."""

from collections.abc import Iterable
from contextlib import suppress

from berth.admission.cache.hierarchy import ClusterQueueState, Hierarchy
from berth.admission.cache.slices import Slices
from berth.admission.cache.tas_cache import TASCache, topology_usage_of
from berth.admission.resource_node import FlavorResource
from berth.admission.workload.info import PendingReason, QuotaUsage, TopologyUsage, WorkloadInfo
from berth.api.codec.quantity import parse_quantities, to_amount
from berth.api.core.groupings import NAMESPACE_NAME, Namespace
from berth.api.core.requests import PODS
from berth.api.errors import FieldError
from berth.api.kueue.workload import Admission

_WRONG_NAMESPACE = PendingReason(
    "Misconfigured", "workload namespace doesn't match ClusterQueue selector"
)


class Cache:
    """Quota and topology in use. Where Kueue takes a `Snapshot`, berth changes this and undoes."""

    def __init__(self) -> None:
        self.hierarchy = Hierarchy()
        self.tas = TASCache()
        self.slices = Slices()
        self.skipped: set[str] = set()  # The queues whose last head lost its victims to another.
        self.on_topology: set[str] = set()  # The uids of those with a topology assignment.
        self.unready: set[str] = set()  # Of those that `blockAdmission` waits for.
        self.removed: set[WorkloadInfo] = set()  # For the length of a search or of one entry.
        self._namespaces: dict[str, dict[str, str]] = {}

    def update_namespace(self, namespace: Namespace, exists: bool) -> None:
        if exists:
            self._namespaces[namespace.name] = namespace.labels
        else:
            self._namespaces.pop(namespace.name, None)

    def labels_of(self, namespace: str) -> dict[str, str]:
        return self._namespaces.get(namespace) or {NAMESPACE_NAME: namespace}

    def refusal(self, info: WorkloadInfo, queue: ClusterQueueState) -> PendingReason | None:
        """Why the queue would not take the Workload, whatever quota it had."""
        selector, requests = queue.namespaces, info.total_requests
        if selector is None or (
            selector.requirements and not selector.matches(self.labels_of(requests.namespace))
        ):
            return _WRONG_NAMESPACE
        return PendingReason("Misconfigured", requests.fault) if requests.fault else None

    def queue_of(self, charge: QuotaUsage) -> ClusterQueueState:
        return self.hierarchy.queues[charge.queue.name]

    def add_workload(self, info: WorkloadInfo, charge: QuotaUsage) -> None:
        info.charge, self.queue_of(charge).holders[info.uid] = charge, info
        charge.queue.add(charge.usage)
        if charge.topology_usage:
            self.tas.add(charge.topology_usage)
            self.on_topology.add(info.uid)

    def delete_workload(self, info: WorkloadInfo, charge: QuotaUsage) -> None:
        info.charge = None
        del self.queue_of(charge).holders[info.uid]
        charge.queue.add(charge.usage, -1)
        if charge.topology_usage:
            self.tas.add(charge.topology_usage, -1)
            self.on_topology.discard(info.uid)

    def remove(self, infos: Iterable[WorkloadInfo]) -> None:
        """Takes Workloads' usage away until `restore`: Kueue's `Snapshot.RemoveWorkload`."""
        for info in infos:
            self._add_usage(info, -1)
            self.removed.add(info)

    def restore(self, infos: Iterable[WorkloadInfo]) -> None:
        for info in infos:
            self._add_usage(info, 1)
            self.removed.discard(info)

    def _add_usage(self, info: WorkloadInfo, sign: int) -> None:
        charge = info.charge
        assert charge is not None
        charge.queue.add(charge.usage, sign)
        if charge.topology_usage:
            self.tas.add(charge.topology_usage, sign)


def charge_of(info: WorkloadInfo, admission: Admission, hierarchy: Hierarchy) -> QuotaUsage:
    """What a reservation counts for. Reclaimable pods count no longer."""
    pod_sets = {resources.name: resources for resources in info.total_requests.pod_sets}
    usage: dict[FlavorResource, int] = {}
    topology_usage: TopologyUsage = ()
    for pod_set in admission.pod_set_assignments:
        resources = pod_sets.get(pod_set.name)
        count = pod_set.count if pod_set.count is not None else resources.count if resources else 0
        # `resourceUsage` is optional.
        sizes = (*resources.quota_requests, (PODS, 1)) if resources else ()
        amounts = {name: size * count for name, size in sizes}
        with suppress(FieldError):
            written = parse_quantities(pod_set.resource_usage, "")
            amounts |= {name: to_amount(name, nanos) for name, nanos in written.items()}
        for name, flavor in pod_set.flavors.items():
            amount = amounts.get(name, 0)
            if resources and resources.count < count:
                amount = amount // count * resources.count
            usage[flavor, name] = usage.get((flavor, name), 0) + amount
        if pod_set.topology_assignment and resources:
            flavor = next(filter(hierarchy.levels, pod_set.flavors.values()), "")
            topology_usage += topology_usage_of(
                pod_set.topology_assignment, flavor, resources.node_requests
            )
    return QuotaUsage(hierarchy.queue(admission.cluster_queue), usage, topology_usage)
