"""A Workload, with its topology assignment. Its templates stay JSON until they are needed."""

from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Raw, field

from berth.api import names
from berth.api.caches import memoized
from berth.api.codec.quantity import Quantity
from berth.api.codec.wire import Frozen, Timestamp, Whole, Wire, decode
from berth.api.core.pod_fields import unknown_placement_field
from berth.api.core.pod_spec import PodSpec
from berth.api.core.requests import STANDARD, containers_of, is_scalar
from berth.api.core.selectors import HOSTNAME
from berth.api.core.shape import Shape, shape_of
from berth.api.core.taints import Toleration
from berth.api.errors import FieldError
from berth.api.kueue.common import Conditioned, Count, Positive, Resource
from berth.api.kueue.queues import Int32


class Roots(Wire):
    """Label values with their common prefix and suffix taken out."""

    roots: tuple[str, ...]
    prefix: str = ""
    suffix: str = ""


class LevelValues(Wire):
    """One level's label value in each domain of a slice, or one for all."""

    universal: str | None = None
    individual: Roots | None = None


class PodCounts(Wire):
    """The pods in each domain of a slice, or one number for all."""

    universal: Positive | None = None
    individual: tuple[Count, ...] = ()


class Slice(Wire):
    """A TopologyAssignmentSlice: some of the domains."""

    domain_count: Annotated[int, Meta(ge=1, le=100_000)]
    values_per_level: tuple[LevelValues, ...]
    pod_counts: PodCounts


Domains: TypeAlias = list[tuple[tuple[str, ...], int]]  # Each one's label values, and its pods.


class TopologyAssignment(Wire):
    """How many of a pod set's pods go to each domain."""

    levels: tuple[str, ...]
    slices: tuple[Slice, ...]

    @classmethod
    def of(cls, levels: tuple[str, ...], domains: Domains) -> "TopologyAssignment":
        columns = zip(*(values for values, _ in domains), strict=True)
        per_level = tuple(
            LevelValues(column[0]) if len(set(column)) == 1 else LevelValues(None, Roots(column))
            for column in columns
        )
        counts = tuple(count for _, count in domains)
        pods = PodCounts(counts[0]) if len(set(counts)) == 1 else PodCounts(None, counts)
        return cls(levels, (Slice(len(domains), per_level, pods),))

    def domains(self) -> Domains:
        found: Domains = []
        for part in self.slices:
            columns = [
                [f"{each.prefix}{root}{each.suffix}" for root in each.roots]
                if (each := level.individual)
                else [level.universal or ""] * part.domain_count
                for level in part.values_per_level
            ]
            pods = part.pod_counts
            counts = pods.individual or (pods.universal or 0,) * part.domain_count
            found += zip(zip(*columns, strict=False), counts, strict=False)
        return found


# A Workload may ask for a resource that no pod could, such as "gpu". Its shape has it under this.
NO_DOMAIN = "/"


class SliceLayer(Whole):
    """Each run of `size` pods must share a domain of this level."""

    topology: str
    size: Positive


class TopologyRequest(Whole):
    """A PodSetTopologyRequest: how close together the pods must be."""

    required: str = ""
    preferred: str = ""
    unconstrained: bool = False
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: Count | None = None
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: Positive | None = None
    podset_slice_required_topology_constraints: tuple[SliceLayer, ...] = ()

    @property
    def slices(self) -> tuple[tuple[str, int], ...]:
        """The level and size of each layer, outermost first, however they were written."""
        if self.pod_set_slice_required_topology:
            return ((self.pod_set_slice_required_topology, self.pod_set_slice_size or 1),)
        return tuple((e.topology, e.size) for e in self.podset_slice_required_topology_constraints)


class PodSet(Whole):
    """Some number of pods with one template."""

    template: Raw
    name: str = "main"
    count: Count = 1
    min_count: Positive | None = None
    topology_request: TopologyRequest | None = None


class PriorityClassRef(Whole):
    """The class from which a Workload's priority came."""

    group: str
    kind: str
    name: str


class WorkloadSpec(Whole):
    """What a Workload asks for, and of which queue."""

    queue_name: str = ""
    pod_sets: Annotated[tuple[PodSet, ...], Meta(max_length=18)] = ()
    priority: Int32 | None = None
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: Positive | None = None
    preemption_gates: tuple[dict[str, str], ...] = ()  # Read only to be refused.


class PodSetAssignment(Wire, omit_defaults=False):
    """The flavors, size and domains that a pod set was given."""

    name: str = "main"
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    topology_assignment: TopologyAssignment | None = None

    def hosts(self) -> dict[str, int]:
        """The pods on each, if its domains are hosts."""
        assigned = self.topology_assignment
        if assigned is None or assigned.levels[-1:] != (HOSTNAME,):
            return {}
        return {values[-1]: pods for values, pods in assigned.domains()}


class Admission(Wire):
    """The quota that a ClusterQueue has reserved for a Workload."""

    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetUpdate(Wire):
    """What an admission check adds to a pod set's template."""

    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class AdmissionCheckState(Wire, omit_defaults=False):
    """What one admission check has answered for a Workload."""

    name: str
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    message: str = ""
    last_transition_time: Timestamp | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None


class ReclaimablePods(Frozen, frozen=True):
    """How many of a pod set's pods need no more quota."""

    name: str
    count: Count


class RequeueState(Wire):
    """How often a Workload has been requeued, and when its backoff ends."""

    count: Count | None = None
    requeue_at: Timestamp | None = None


class PodSetRequest(Wire):
    """What a waiting pod set asks for in all."""

    name: str
    resources: dict[str, Quantity] = {}


class Evictions(Wire):
    """A WorkloadSchedulingStatsEviction: the count for one reason."""

    reason: str
    underlying_cause: str
    count: Count


class SchedulingStats(Wire):
    """A Workload's evictions so far."""

    evictions: tuple[Evictions, ...] = ()


class UnhealthyNode(Wire):
    """A host that has failed, and that awaits a replacement."""

    name: str


class WorkloadStatus(Conditioned):
    """A Workload's conditions, reservation and checks."""

    admission: Admission | None = None
    admission_checks: tuple[AdmissionCheckState, ...] = ()
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    requeue_state: RequeueState | None = None
    resource_requests: tuple[PodSetRequest, ...] = ()
    accumulated_past_execution_time_seconds: int | None = None
    scheduling_stats: SchedulingStats | None = None
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()

    @property
    def reservation(self) -> Admission | None:
        return (
            None if self.admission and self.condition("QuotaReserved", "False") else self.admission
        )


class Workload(Resource):
    """A job's request for quota, which is admitted or evicted as a whole."""

    namespaced: ClassVar[bool] = True

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def is_finished(self) -> bool:
        return self.status.condition("Finished") is not None

    @property
    def is_admitted(self) -> bool:
        return bool(self.status.reservation and self.status.condition("Admitted"))

    @property
    def is_elastic(self) -> bool:
        return self.metadata.annotations.get(names.ELASTIC) == "true"

    @property
    def first_slice(self) -> str:
        """The name of an elastic job's first Workload."""
        return self.metadata.annotations.get(names.FIRST_SLICE) or self.name

    @property
    def replaces(self) -> str:
        """The namespace/name of the Workload whose quota it takes over, as its job grows."""
        return self.metadata.annotations.get(names.REPLACES, "")

    @property
    def may_run(self) -> bool:
        is_over = self.is_finished or self.is_deleted or self.status.condition("Evicted")
        return self.is_admitted and self.spec.active and not is_over


class _Template(Wire):
    spec: PodSpec = field(default_factory=PodSpec)


@memoized(1 << 10)
def template_shape(template: bytes, namespace: str) -> Shape:
    """Raises a FieldError whose field is relative to the template."""
    spec = decode(template, _Template).spec
    spec.unknown_field = spec.unknown_field or unknown_placement_field(template)
    for container, _, _ in containers_of(spec):
        asked = container.resources
        asked.requests, asked.limits = _qualified(asked.requests), _qualified(asked.limits)
    try:
        return shape_of(spec, namespace)
    except FieldError as error:
        raise error.under("spec") from None


def _qualified(amounts: dict[str, Quantity]) -> dict[str, Quantity]:
    return {
        name if name in STANDARD or is_scalar(name) else NO_DOMAIN + name: amount
        for name, amount in amounts.items()
    }


def check_templates(workload: Workload) -> None:
    for index, pod_set in enumerate(workload.spec.pod_sets):
        try:
            template_shape(bytes(pod_set.template), "")
        except FieldError as error:
            raise error.under(f"spec.podSets[{index}].template") from None
