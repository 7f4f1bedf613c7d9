"""The fields that a pod's spec can have, and which unknown ones may bear on placement.

A newer server may add a field to every pod, so not every unknown one can hold a pod back. Such a
default is a plain value or is empty, whereas a constraint has parts, or is named for what it does.
"""

import difflib
import re
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from berth.api.codec.wire import Json, decode, without_field
from berth.api.core.pod_spec import PodSpec
from berth.api.errors import FieldError

T = TypeVar("T")
# For each field, those below it; or None where they are not checked.
Fields: TypeAlias = dict[str, "Fields | None"]


def fields(names: str, **nested: Fields) -> Fields:
    return {**dict.fromkeys(names.split()), **nested}


_CONTAINER = fields(
    """args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe
    resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin
    stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
    workingDir""",
    ports=fields("containerPort hostIP hostPort name protocol"),
)
CLAIM_SPEC = fields(
    """accessModes dataSource dataSourceRef resources selector storageClassName
    volumeAttributesClassName volumeMode volumeName"""
)
_RESOURCE_CLAIM = fields("name resourceClaimName resourceClaimTemplateName")
# Those that berth reads, and those that no scheduler does.
POD_SPEC = dict.fromkeys(PodSpec.__struct_encode_fields__) | fields(
    """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride
    imagePullSecrets os readinessGates restartPolicy securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resourceClaims=_RESOURCE_CLAIM,
    volumes=fields(
        """awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir
        fc flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi
        name nfs persistentVolumeClaim photonPersistentDisk portworxVolume projected quobyte rbd
        scaleIO secret storageos vsphereVolume""",
        ephemeral=fields("", volumeClaimTemplate=fields("metadata", spec=CLAIM_SPEC)),
    ),
)
_PLACEMENT_WORD = re.compile(
    r"(?:^|(?=[A-Z]))(?i:affinit|claim|constraint|device|gang|node|overhead|place|preempt|priorit"
    r"|reserv|resource|schedul|spread|tolera|topolog|zone)"
)
_UNKNOWN = re.compile(r'unknown field "(.*)"', re.S)
_MOST_UNKNOWN = 16


class UnknownField(NamedTuple):
    """A field that is not in a table of `Fields`."""

    path: str
    name: str
    siblings: Fields
    bears_on_placement: bool


def unknown_in(
    tree: Any, known: Fields, at: str = "", in_spec: bool = False
) -> Iterator[UnknownField]:
    in_spec = in_spec or known is POD_SPEC
    if isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from unknown_in(item, known, f"{at}[{index}]", in_spec)
    elif isinstance(tree, dict):
        for name, value in tree.items():
            path = f"{at}.{name}" if at else name
            if name not in known:
                yield UnknownField(path, name, known, in_spec and _may_bear(name, value, known))
            elif (below := known[name]) is not None:
                yield from unknown_in(value, below, path, in_spec)


def _may_bear(name: str, value: object, siblings: Fields) -> bool:
    if not value:
        return False
    if siblings is _RESOURCE_CLAIM or _PLACEMENT_WORD.search(name):
        return True
    # A container's other fields are the kubelet's, and the server has given it lists by default.
    return isinstance(value, dict | list) and siblings is not _CONTAINER


def strict_type(known: Fields) -> Any:
    """Most objects have no unknown field, and msgspec sees that several times as fast as a walk."""
    names = {f"field{index}": name for index, name in enumerate(known)}  # Not all are identifiers.
    members = [
        (alias, msgspec.Raw if below is None else strict_type(below), None)
        for alias, below in zip(names, known.values(), strict=True)
    ]
    struct: Any = msgspec.defstruct(
        "Known", members, rename=names, forbid_unknown_fields=True, gc=False
    )
    return struct | list[struct] | None


@cache
def _spec_decoder(path: tuple[str, ...]) -> "msgspec.json.Decoder[Any]":
    found = strict_type(POD_SPEC)
    for name in reversed(path):
        found = msgspec.defstruct("Outer", [(name, found, None)], gc=False)
    return msgspec.json.Decoder(found)


def unknown_placement_field(data: Json, path: tuple[str, ...] = ("spec",)) -> str:
    """The first, relative to the pod's spec, which `path` leads to. Or else ""."""
    try:
        _spec_decoder(path).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        spec = reduce(lambda tree, name: tree.get(name) or {}, path, decode(data, dict[str, Any]))
        return next((e.path for e in unknown_in(spec, POD_SPEC) if e.bears_on_placement), "")
    return ""


def decode_known(data: Json, wire_type: type[T], spec: str = "spec") -> tuple[T, str]:
    """Leaves out the unknown fields of constraints, and gives the first that is under `spec`.

    One that looks like a misspelt or misplaced field is an error.
    """
    first, left = "", _MOST_UNKNOWN
    while True:
        try:
            return decode(data, wire_type), first
        except FieldError as error:
            found = _UNKNOWN.fullmatch(error.message)
            if not found or not left or _looks_misspelt(found[1]):
                raise
            data, left = without_field(data, error.field, found[1]), left - 1
            if not first and error.field.startswith(f"{spec}."):
                first = f"{error.field.removeprefix(f'{spec}.')}.{found[1]}"


@cache
def _field_names() -> frozenset[str]:
    _, schemas = msgspec.json.schema_components([PodSpec])
    return frozenset(name for each in schemas.values() for name in each.get("properties", ()))


def _looks_misspelt(name: str) -> bool:
    return bool(difflib.get_close_matches(name, _field_names(), n=1, cutoff=0.8))
