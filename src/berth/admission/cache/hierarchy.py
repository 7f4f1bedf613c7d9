"""ClusterQueues and cohorts, linked into trees of quota, and the objects that they refer to."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from berth.admission.cache import validation
from berth.admission.cache.pending_workloads import PendingWorkloads
from berth.admission.resource_node import FlavorResource, ResourceNode
from berth.admission.workload.info import PendingReason, WorkloadInfo
from berth.api import names
from berth.api.core.selectors import Selector, parse_selector
from berth.api.errors import FieldError
from berth.api.kueue.common import Resource
from berth.api.kueue.provisioning import CONFIG, ConfigSpec, ProvisioningRequestConfig
from berth.api.kueue.queues import (
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    CohortSpec,
    LocalQueue,
    ResourceFlavor,
    Topology,
)
from berth.api.kueue.workload import Admission
from berth.api.names import PROVISIONING

R = TypeVar("R", bound=Resource)

_DEEPEST = 100  # Quota is reckoned by recursion.


class ActiveStatus(NamedTuple):
    """A queue's Active condition."""

    reason: str = "Ready"
    message: str = "Can admit new workloads"

    @property
    def is_active(self) -> bool:
        return self.reason == "Ready"


class CohortTree:
    """Queues that share quota, and so are decided together."""

    def __init__(self, root: ResourceNode) -> None:
        self.root = root
        self.queues: list[ClusterQueueState] = []
        # The sets of heads that were tried since anything changed. To meet one again is to spin.
        self.tried: set[Hashable] = set()
        self.is_new = self.is_woken = self.has_new_capacity = self.has_rested = True
        self.woken_at = self.nodes_tried_at = 0.0


class ClusterQueueState(ResourceNode):
    """A ClusterQueue. It outlives its object, whose Workloads may still hold quota."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.pending = PendingWorkloads()
        self.holders: dict[str, WorkloadInfo] = {}
        # The holders that use any of some resources, as victims. Kept until any holder changes.
        self.rankings: dict[frozenset[FlavorResource], list[WorkloadInfo]] = {}
        self.spec = ClusterQueueSpec()
        self.namespaces: Selector | None = None
        self.active_status = _MISSING
        self.tree = CohortTree(self)
        self.group_of: dict[str, int] = {}  # The index of the group that covers each resource.
        self.has_only_topologies = False
        self.backfill: str | None = None  # Its annotation.

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.spec.resource_groups for flavor in group.flavors]

    @property
    def check_names(self) -> list[str]:
        strategy = self.spec.admission_checks_strategy
        return [rule.name for rule in strategy.admission_checks] if strategy else []

    def checks_for(self, admission: Admission) -> list[str]:
        if (strategy := self.spec.admission_checks_strategy) is None:
            return []
        used = {name for each in admission.pod_set_assignments for name in each.flavors.values()}
        return sorted(
            rule.name
            for rule in strategy.admission_checks
            if not rule.on_flavors or used.intersection(rule.on_flavors)
        )


_MISSING = ActiveStatus("NotFound", "it does not exist")


class Hierarchy:
    """Every Kueue object but Workloads, and the trees they form: Kueue's `hierarchy.Manager`."""

    def __init__(self) -> None:
        self._objects: dict[type[Resource], dict[str, Any]] = {}
        self.flavors = self.all(ResourceFlavor)
        self.local_queues = self.all(LocalQueue)
        self.queues: dict[str, ClusterQueueState] = {}
        self.cohorts: dict[str, ResourceNode] = {}
        self.trees: list[CohortTree] = []
        self.takes_scopes = False  # The Configuration says what an `admissionScope` does.

    def all(self, type_: type[R]) -> dict[str, R]:
        """By name, or by namespace/name."""
        return self._objects.setdefault(type_, {})

    def queue(self, name: str) -> ClusterQueueState:
        return self.queues.get(name) or self.queues.setdefault(name, ClusterQueueState(name))

    def store(self, obj: Resource, exists: bool) -> bool:
        """Gives whether the change can bear on a decision."""
        known, key = self.all(type(obj)), str(obj)
        old = known.get(key)
        known[key] = obj
        if not exists:
            del known[key]
        return old is None or not exists or _deciding_fields(old) != _deciding_fields(obj)

    def levels(self, flavor: str) -> tuple[str, ...]:
        """The labels of the flavor's topology, widest first, if it has one."""
        found = self.flavors.get(flavor)
        topology = found and self.all(Topology).get(found.spec.topology_name)
        return tuple(each.node_label for each in topology.spec.levels) if topology else ()

    def may_share_nodes(self, flavors: Collection[str], others: Iterable[str]) -> bool:
        """Flavors that give one label different values have no node in common."""
        for other in others:
            theirs = self.flavors[other].spec.node_labels
            for own in flavors:
                labels = self.flavors[own].spec.node_labels
                if all(theirs.get(key, value) == value for key, value in labels.items()):
                    return True
        return False

    def route(
        self, namespace: str, name: str
    ) -> tuple[ClusterQueueState | None, PendingReason | None]:
        """Where a LocalQueue's Workloads wait, and why none of them can be admitted."""
        local = self.local_queues.get(f"{namespace}/{name}")
        if local is None:
            return None, PendingReason("Misconfigured", f"LocalQueue {name} doesn't exist")
        if local.spec.stop_policy != "None" or local.unreadable:
            cause = local.unreadable or "it is stopped"
            return None, PendingReason("Suspended", f"LocalQueue {name} is inactive", cause)
        queue = self.queue(local.spec.cluster_queue)
        if queue.active_status is _MISSING:
            return None, PendingReason("Misconfigured", f"ClusterQueue {queue.name} doesn't exist")
        if not queue.active_status.is_active:
            message = f"ClusterQueue {queue.name} is inactive"
            return queue, PendingReason("Suspended", message, queue.active_status.message)
        return queue, None

    def link(self) -> None:
        """Builds the trees afresh. Queues keep their pending Workloads and their usage."""
        written = self.all(ClusterQueue)
        self.cohorts = {}
        for cohort in self.all(Cohort).values():
            self._set_quotas(self._cohort(cohort.name), cohort.spec, cohort.unreadable)
        self._link_cohorts()
        for name in written:
            self.queue(name)
        for name, queue in sorted(self.queues.items()):
            self._link_queue(queue, written.get(name))
            if name not in written and not queue.holders and not queue.pending:
                del self.queues[name]
        trees: dict[ResourceNode, CohortTree] = {}
        for node in (*self.cohorts.values(), *self.queues.values()):
            if node.parent is None:
                node.update_subtree()
                trees[node] = CohortTree(node)
        for _, queue in sorted(self.queues.items()):
            *_, root = queue.path()
            queue.tree = trees[root]
            queue.tree.queues.append(queue)
        self.trees = list(trees.values())

    def _cohort(self, name: str) -> ResourceNode:
        return self.cohorts.get(name) or self.cohorts.setdefault(name, ResourceNode(name))

    def _link_cohorts(self) -> None:
        parents = {name: each.spec.parent_name for name, each in self.all(Cohort).items()}
        for name in sorted(parents):
            chain, cohort = [name], self._cohort(name)
            while (above := parents.get(chain[-1])) and above not in chain:
                chain.append(above)
                if len(chain) > _DEEPEST:
                    break
            if above == name:
                cohort.fault = f"it is in a cycle: {' -> '.join((*chain, name))}"
            elif len(chain) > _DEEPEST:
                cohort.fault = f"it is more than {_DEEPEST} cohorts deep"
            elif parents[name]:
                _attach(cohort, self._cohort(parents[name]))

    def _set_quotas(
        self, node: ResourceNode, spec: ClusterQueueSpec | CohortSpec, fault: str
    ) -> None:
        parent = spec.cohort_name if isinstance(spec, ClusterQueueSpec) else spec.parent_name
        node.quotas, node.fault = {}, fault
        try:
            node.quotas = validation.parse_quotas(spec.resource_groups, bool(parent))
            node.weight = validation.parse_weight(spec.fair_sharing)
            if isinstance(node, ClusterQueueState):
                selector = node.spec.namespace_selector
                node.namespaces = parse_selector(selector, "spec.namespaceSelector")
                validation.check_queue(node.spec, node.quotas, self.takes_scopes)
                if node.backfill is not None:
                    validation.check_backfill(node.backfill, node.spec)
        except FieldError as error:
            node.fault = str(error)

    def _link_queue(self, queue: ClusterQueueState, written: ClusterQueue | None) -> None:
        queue.parent = None
        spec = queue.spec = written.spec if written else ClusterQueueSpec()
        queue.backfill = written.metadata.annotations.get(names.BACKFILL) if written else None
        self._set_quotas(queue, spec, written.unreadable if written else "")
        if spec.cohort_name:
            _attach(queue, self._cohort(spec.cohort_name))
        queue.group_of = {
            name: index
            for index, group in enumerate(spec.resource_groups)
            for name in group.covered_resources
        }
        queue.has_only_topologies = bool(queue.quotas) and all(map(self.levels, queue.flavor_names))
        if written is None:
            queue.active_status = _MISSING
        elif written.is_deleted:
            message = "Can't admit new workloads; clusterQueue is terminating"
            queue.active_status = ActiveStatus("Terminating", message)
        elif reasons := list(self._reasons(queue)):
            words = ", ".join(words for _, words in reasons)
            queue.active_status = ActiveStatus(
                reasons[0][0], f"Can't admit new workloads: {words}."
            )
        else:
            queue.active_status = ActiveStatus()

    def _reasons(self, queue: ClusterQueueState) -> Iterator[tuple[str, str]]:
        if queue.spec.stop_policy != "None":
            yield "Stopped", "is stopped"
        if missing := [name for name in queue.flavor_names if name not in self.flavors]:
            yield "FlavorNotFound", f"references missing ResourceFlavor(s): {','.join(missing)}"
        yield from self._check_reasons(sorted(queue.check_names))
        yield from self._provisioning_reasons(queue)
        for name in queue.flavor_names:
            if name in self.flavors:
                yield from self._flavor_reasons(self.flavors[name])
        for node in queue.path():
            if node.fault:
                whose = "" if node is queue else f"Cohort {node.name}: "
                yield "Misconfigured", whose + node.fault

    def requests_nodes(self, admission: Admission) -> bool:
        """Whether one of its admission checks makes a ProvisioningRequest."""
        wanted = self.queue(admission.cluster_queue).checks_for(admission)
        return any(map(self.provisioning_check, wanted))

    def provisioning_check(self, name: str) -> AdmissionCheck | None:
        check = self.all(AdmissionCheck).get(name)
        return check if check and check.spec.controller_name == PROVISIONING else None

    def provisioning_config(self, check: AdmissionCheck) -> ConfigSpec | str:
        """A text says why the check has none."""
        named = check.spec.parameters or {}
        if (named.get("apiGroup"), named.get("kind")) != (CONFIG.group, CONFIG.name):
            return f"spec.parameters must name a {CONFIG.name} of {CONFIG.group}"
        config = self.all(ProvisioningRequestConfig).get(name := named.get("name", ""))
        return config.spec if config else f'there is no {CONFIG.name} "{name}" that berth can read'

    def _provisioning_reasons(self, queue: ClusterQueueState) -> Iterator[tuple[str, str]]:
        if (strategy := queue.spec.admission_checks_strategy) is None:
            return
        for rule in strategy.admission_checks:
            flavors = rule.on_flavors or queue.flavor_names
            if self.provisioning_check(rule.name) and any(map(self.levels, flavors)):
                what = "ProvisioningRequests for a flavor with a topology"
                yield "Misconfigured", f"berth does not implement {what}"

    def _check_reasons(self, wanted: list[str]) -> Iterator[tuple[str, str]]:
        checks, inactive = self.all(AdmissionCheck), []
        if missing := ",".join(name for name in wanted if name not in checks):
            yield "AdmissionCheckNotFound", f"references missing AdmissionCheck(s): {missing}"
        for check in (checks[name] for name in wanted if name in checks):
            if fault := validation.check_fault(check):
                inactive.append(f"{check.name} ({fault})")
            elif self.provisioning_check(check.name):
                if isinstance(why := self.provisioning_config(check), str):
                    inactive.append(f"{check.name} ({why})")
            elif not check.status.condition("Active"):
                inactive.append(check.name)
        if listed := ",".join(inactive):
            yield "AdmissionCheckInactive", f"references inactive AdmissionCheck(s): {listed}"

    def _flavor_reasons(self, flavor: ResourceFlavor) -> Iterator[tuple[str, str]]:
        if name := flavor.spec.topology_name:
            topology = self.all(Topology).get(name)
            if topology is None:
                yield "TopologyNotFound", f'there is no Topology "{name}" for TAS flavor "{flavor}"'
            elif fault := validation.topology_fault(topology):
                yield "Misconfigured", f"Topology {name}: {fault}"
        if fault := validation.flavor_fault(flavor):
            yield "Misconfigured", f"ResourceFlavor {flavor}: {fault}"


def _attach(child: ResourceNode, parent: ResourceNode) -> None:
    child.parent = parent
    parent.children.append(child)


def _deciding_fields(obj: Resource) -> object:
    is_active = isinstance(obj, AdmissionCheck) and obj.status.condition("Active") is not None
    keys = names.NODE_CHECK, names.HOLD_AFTER, names.BACKFILL
    notes = [obj.metadata.annotations.get(key) for key in keys]
    return getattr(obj, "spec", None), obj.is_deleted, obj.unreadable, is_active, notes
