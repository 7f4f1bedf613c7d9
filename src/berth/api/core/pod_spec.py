"""The parts of a pod's spec that bear on placement, as they are written."""

from msgspec import field

from berth.api.codec.quantity import Quantity
from berth.api.codec.wire import Frozen, Whole, Wire
from berth.api.core.claim_spec import ClaimTemplate
from berth.api.core.disks import DiskSources
from berth.api.core.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from berth.api.core.taints import Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
UNKNOWN_FIELD = "berth/unknownField"


class Reference(Wire):
    """Anything of which only the name is read, such as a scheduling gate."""

    name: str = ""


class Resources(Whole):
    """A container's or a pod's ResourceRequirements."""

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[Reference, ...] = ()


class Port(Wire):
    """A ContainerPort."""

    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Wire):
    """What the kubelet does when a container exits."""

    action: str = ""


class VolumeMount(Wire):
    """The part of a mount that not every kubelet can honour."""

    bind_mount_options: tuple[str, ...] = ()


class Container(Wire):
    """A container's image, resources and ports."""

    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class ClaimSource(Wire):
    """A volume that names a PersistentVolumeClaim."""

    claim_name: str = ""


class Ephemeral(Wire):
    """A volume whose claim is made from a template."""

    volume_claim_template: ClaimTemplate | None = None


class _Iscsi(Wire):
    iqn: str = ""
    read_only: bool = False


class _Rbd(Wire):
    monitors: tuple[str, ...] = ()
    pool: str = ""
    image: str = ""
    read_only: bool = False


class _Image(Wire):
    reference: str = ""


class _EmptyDir(Wire):
    medium: str = ""


class Volume(DiskSources):
    """Only the sources that a plugin judges, and those whose data stays on the node."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Ephemeral | None = None
    iscsi: _Iscsi | None = None
    rbd: _Rbd | None = None
    image: _Image | None = None
    empty_dir: _EmptyDir | None = None
    host_path: Wire | None = None

    @property
    def is_local(self) -> bool:
        """Whether a move loses its data. As for cluster-autoscaler, tmpfs does not count."""
        if self.empty_dir is not None:
            return self.empty_dir.medium != "Memory"
        return self.host_path is not None or self.ephemeral is not None


class PodResourceClaim(Frozen, frozen=True):
    """A pod's use of a ResourceClaim, by name or from a template."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str = ""


class PreferredNodeTerm(Whole):
    """A PreferredSchedulingTerm."""

    weight: int
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Whole):
    """A pod's required and preferred node selector terms."""

    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=PREFERRED)


class PodAffinityTerm(Whole):
    """Which pods to be near or away from, and within what topology."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Whole):
    """A preferred term with its weight."""

    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Whole):
    """The terms of either `podAffinity` or `podAntiAffinity`."""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(Whole):
    """A pod's `spec.affinity`."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None

    def pod_terms(self) -> list[PodAffinityTerm]:
        terms: list[PodAffinityTerm] = []
        for each in filter(None, (self.pod_affinity, self.pod_anti_affinity)):
            terms += (*each.required, *(weighted.pod_affinity_term for weighted in each.preferred))
        return terms


class TopologySpreadConstraint(Whole):
    """How unevenly matching pods may be spread over a topology."""

    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class SchedulingGroup(Whole):
    """The PodGroup that a pod is in."""

    pod_group_name: str


class WorkloadReference(Whole):
    """The group that a pod is in, as Kubernetes 1.35 names it."""

    name: str
    pod_group: str
    pod_group_replica_key: str = ""


class PodSpec(Wire):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool = True
    scheduler_name: str = ""
    scheduling_gates: tuple[Reference, ...] = ()
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    active_deadline_seconds: int | None = None
    # berth's own note of a field that it does not know and left out, which may bear on placement.
    unknown_field: str = field(default="", name=UNKNOWN_FIELD)


class ContainerStatus(Wire):
    """The resources that a running container has, which differ during a resize."""

    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
