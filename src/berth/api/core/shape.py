"""A pod's spec, checked and compiled once for all the pods that share it."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

import msgspec

from berth.api.caches import WHOLE_CLUSTER, memoized, shared
from berth.api.core.constraints import (
    NO_POD_TERMS,
    NodeChoice,
    NodePreference,
    PodTerms,
    Spread,
    Value,
    parse_node_affinity,
    parse_pod_terms,
    parse_spread,
)
from berth.api.core.pod_spec import Container, PodResourceClaim, PodSpec, Volume
from berth.api.core.pod_volumes import PodVolumes, parse_volumes, tagged
from berth.api.core.requests import Requests, containers_of, pod_requests
from berth.api.core.taints import Toleration, check_tolerations
from berth.api.errors import FieldError, require_one_of

H = TypeVar("H", bound=Hashable)

DEFAULT_SCHEDULER = "default-scheduler"
ANY_ADDRESS = "0.0.0.0"
USER_NAMESPACES_ON_HOST_NETWORK = "UserNamespacesHostNetworkSupport"

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(PodSpec).decode


class HostPort(NamedTuple):
    """A port that a pod takes on its node."""

    protocol: str
    port: int
    address: str


class Shape(Value, frozen=True, gc=True, weakref=True):
    """All that scheduling reads of a pod's spec. Pods with equal specs share one."""

    source: bytes  # Less the volumes, which alone tell a StatefulSet's pods apart.
    requests: Requests
    priority: int
    scheduler_name: str
    may_preempt: bool
    gates: tuple[str, ...]
    node_choice: NodeChoice
    node_preferences: tuple[NodePreference, ...]
    tolerations: tuple[Toleration, ...]
    host_ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    pod_terms: PodTerms
    spread: tuple[Spread, ...]
    volumes: PodVolumes | None
    device_claims: tuple[PodResourceClaim, ...]
    node_features: tuple[str, ...]  # What a node must declare.
    unknown_field: str  # Such a pod waits.

    @property
    def has_claims(self) -> bool:
        """Whether other objects, which change, say where such a pod may go."""
        return self.volumes is not None or bool(self.device_claims)

    @property
    def node_selector(self) -> dict[str, str]:
        return {each.key: each.values[0] for each in self.node_choice.selector.requirements}

    def spec(self) -> PodSpec:
        """A fresh copy of the spec, without nodeName, that the caller may edit."""
        spec = _decode(self.source)
        if self.volumes is not None:
            spec.volumes = self.volumes.written()
        return spec

    def with_volumes(self, volumes: Iterable[Volume]) -> "Shape":
        parsed = parse_volumes(volumes)
        return self if parsed is self.volumes else msgspec.structs.replace(self, volumes=parsed)

    def with_standing_of(self, spec: PodSpec) -> "Shape":
        """The shape of a copy in which only priority, preemption and tolerations were edited."""
        return msgspec.structs.replace(
            self,
            source=_source(spec),
            priority=spec.priority or 0,
            may_preempt=spec.preemption_policy != "Never",
            tolerations=spec.tolerations,
        )


def shape_of(spec: PodSpec, namespace: str) -> Shape:
    """Raises a FieldError whose field is relative to the spec."""
    shape = _compile(_source(spec), namespace)
    return shape.with_volumes(spec.volumes) if spec.volumes else shape


def _source(spec: PodSpec) -> bytes:
    return _encode(msgspec.structs.replace(spec, node_name="", volumes=()))


@memoized(WHOLE_CLUSTER)
def _compile(source: bytes, namespace: str) -> Shape:
    spec = _decode(source)
    for container in spec.containers + spec.init_containers:
        if mounts := container.volume_mounts:  # Plain ones must not tell shapes apart.
            container.volume_mounts = tuple(each for each in mounts if each.bind_mount_options)
    # Specs that differ mostly agree in their constraints, or else in their requests.
    constraining = PodSpec(
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        tolerations=spec.tolerations,
        topology_spread_constraints=spec.topology_spread_constraints,
    )
    choice, preferences, tolerations, terms, spread = _constraints(_encode(constraining), namespace)
    if not -(2**31) <= (spec.priority or 0) < 2**31:
        raise FieldError("priority", f"{spec.priority} does not fit in 32 bits")
    asking = PodSpec(
        _asks(spec.containers), _asks(spec.init_containers), spec.resources, spec.overhead
    )
    shape = Shape(
        source=_encode(spec) if b'"volumeMounts"' in source else source,
        requests=_requests(_encode(asking)),
        priority=spec.priority or 0,
        scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER,
        may_preempt=spec.preemption_policy != "Never",
        gates=tuple([gate.name for gate in spec.scheduling_gates]),
        node_choice=choice,
        node_preferences=preferences,
        tolerations=tolerations,
        host_ports=_host_ports(spec) if b'"ports"' in source else (),
        images=tuple([tagged(each.image) for each in spec.init_containers + spec.containers]),
        pod_terms=terms,
        spread=spread,
        volumes=None,
        device_claims=spec.resource_claims,
        node_features=_node_features(spec),
        unknown_field=spec.unknown_field,
    )
    return shared(shape)


@memoized(1 << 12)
def _constraints(
    source: bytes, namespace: str
) -> tuple[
    NodeChoice, tuple[NodePreference, ...], tuple[Toleration, ...], PodTerms, tuple[Spread, ...]
]:
    spec = _decode(source)
    check_tolerations(spec.tolerations, "tolerations", may_compare=True)
    choice, preferences = parse_node_affinity(
        spec.node_selector,
        spec.affinity.node_affinity if spec.affinity else None,
        "affinity.nodeAffinity",
    )
    terms = parse_pod_terms(spec.affinity, namespace)
    spread = tuple(
        parse_spread(constraint, f"topologySpreadConstraints[{index}]")
        for index, constraint in enumerate(spec.topology_spread_constraints)
    )
    terms = terms if terms is NO_POD_TERMS else _same(terms)
    return _same(choice), _same(preferences), _same(spec.tolerations), terms, _same(spread)


def _asks(containers: tuple[Container, ...]) -> tuple[Container, ...]:
    """With only the fields that requests are summed from."""
    return tuple(
        [Container(resources=e.resources, restart_policy=e.restart_policy) for e in containers]
    )


@memoized(1 << 12)
def _requests(source: bytes) -> Requests:
    return _same(pod_requests(_decode(source)))


@memoized(1 << 13)
def _same(part: H) -> H:
    """Shapes share their equal parts, which caches then find by identity."""
    return part


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    found = []
    for container, role, field in containers_of(spec):
        for index, port in enumerate(container.ports):
            protocol = port.protocol or "TCP"
            require_one_of(protocol, ("TCP", "UDP", "SCTP"), f"{field}.ports[{index}].protocol")
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if not 0 <= number < 2**16:
                raise FieldError(f"{field}.ports[{index}]", f"{number} is not a port number")
            if number > 0 and role != "init":
                found.append(HostPort(protocol, number, port.host_ip or ANY_ADDRESS))
    return tuple(found)


def _node_features(spec: PodSpec) -> tuple[str, ...]:
    needed = set()
    if spec.host_network and not spec.host_users:
        needed.add(USER_NAMESPACES_ON_HOST_NETWORK)
    for container in spec.containers + spec.init_containers:
        if container.volume_mounts:
            needed.add("VolumeBindMountOptions")
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.add("RestartAllContainersOnContainerExits")
    return tuple(sorted(needed))
