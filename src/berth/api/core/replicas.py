"""Whether a controller of replicas can spare a pod, and would replace it with its like."""

from msgspec import Struct, field

from berth.api.codec.wire import Json, Named, Wire, decode


class Replicas(Struct, frozen=True, gc=False):
    """How a controller of pods stands."""

    uid: str
    obstacle: str  # Why none of its pods should be evicted now, if that is so.


class _PodSpec(Wire):
    node_name: str = ""
    scheduling_gates: tuple[dict[str, str], ...] = ()


class _Template(Wire):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Spec(Wire):
    replicas: int = 1
    template: _Template = field(default_factory=_Template)


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    update_revision: str = ""  # Only a StatefulSet has these.
    updated_replicas: int = 0


class _Controller(Named):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def parse_replicas(data: Json) -> Replicas:
    wire = decode(data, _Controller)
    return Replicas(wire.metadata.uid, _obstacle(wire))


def _obstacle(wire: _Controller) -> str:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    if meta.deletion_timestamp:
        return "is being deleted"
    if spec.template.spec.node_name or spec.template.spec.scheduling_gates:
        return "gives its pods a nodeName or a scheduling gate"
    if status.observed_generation < meta.generation:
        return "has just been changed"
    if not spec.replicas == status.replicas == status.ready_replicas:
        return "does not have all its pods ready"
    if status.update_revision and status.updated_replicas < spec.replicas:
        return "could replace it with another version"
    return ""
