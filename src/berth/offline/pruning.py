"""Cuts an object down to what bears on scheduling, so that a snapshot can be handed on.

Where users write free text (pods, their templates, all metadata) only listed fields are kept. Other
kinds lose the fields that are known to carry a driver's settings.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from berth.api.codec.kind import Kind
from berth.api.codec.wire import Json
from berth.api.core.node import looks_like_load, parse_node
from berth.api.core.pod_fields import unknown_placement_field
from berth.api.core.pod_spec import UNKNOWN_FIELD
from berth.api.errors import FieldError
from berth.api.gardener import kinds as gardener
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import BUILT_IN, JOB_TYPES
from berth.api.jobs.paths import Path
from berth.api.kinds import NODE
from berth.api.registry import APP_KINDS, KINDS
from berth.offline.inputs.templates import DIGEST, template_digest

# For each field: whether to keep it whole, or what to keep of it. A list takes its items' rule.
Fields: TypeAlias = dict[str, "Fields | bool"]
OTHERS = "*"


def _only(names: str = "", **nested: Fields) -> Fields:
    return {**dict.fromkeys(names.split(), True), **nested}


def _without(names: str = "", **nested: Fields) -> Fields:
    return {OTHERS: True, **dict.fromkeys(names.split(), False), **nested}


_METADATA = _only(
    """creationTimestamp deletionTimestamp finalizers generation labels name namespace
    ownerReferences resourceVersion uid""",
    annotations={
        key: True for kind in (*KINDS.values(), *gardener.KINDS) for key in kind.annotations
    },
)
_CONDITION = _only("observedGeneration reason status type")
_CLAIM = _only("spec", metadata=_METADATA)
_CONTAINER = _only(
    "image name ports resources restartPolicy",
    restartPolicyRules=_only("action"),
    volumeMounts=_only("bindMountOptions"),
)
_CONTAINER_STATUS = _only("allocatedResources name resources")
_POD_SPEC = _only(
    f"""{UNKNOWN_FIELD} activeDeadlineSeconds hostUsers
    affinity hostNetwork nodeName nodeSelector overhead preemptionPolicy priority
    priorityClassName resourceClaims resources runtimeClassName schedulerName schedulingGates
    terminationGracePeriodSeconds tolerations topologySpreadConstraints
    schedulingGroup workloadRef""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_only(
        """awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk iscsi name
        persistentVolumeClaim portworxVolume rbd vsphereVolume""",
        csi=_only("driver"),
        emptyDir=_only("medium"),
        hostPath=_only(),
        image=_only("reference"),
        ephemeral=_only(volumeClaimTemplate=_CLAIM),
    ),
)
_APP = _only(
    spec=_only(
        f"""{DIGEST} ordinals paused podManagementPolicy replicas selector serviceName strategy
        updateStrategy""",
        template=_only(metadata=_METADATA, spec=_POD_SPEC),
        volumeClaimTemplates=_CLAIM,
    ),
    status=_only(
        "currentNumberScheduled updatedNumberScheduled updateRevision", conditions=_CONDITION
    ),
)
_TEMPLATE = _only(metadata=_METADATA, spec=_POD_SPEC)
# What is kept of a field that a kind of job names, by that name. Any other is kept whole.
_OF_A_JOB: dict[str, Fields | bool] = {
    "annotations": _METADATA["annotations"],
    "conditions": _CONDITION,
    "initContainers": _CONTAINER,
    "metadata": _METADATA,
    "sidecars": _CONTAINER,
    "template": _TEMPLATE,
    "volumes": _POD_SPEC["volumes"],
}
_VOLUME_SPEC = _without(
    "mountOptions", csi=_without("volumeAttributes"), flexVolume=_without("options")
)
_DEVICES = _without(devices=_without("config"))


def _joined(one: Fields, other: Fields) -> Fields:
    found = dict(one)
    for name, rule in other.items():
        old = found.get(name)
        found[name] = (
            _joined(old, rule) if isinstance(old, dict) and isinstance(rule, dict) else rule
        )
    return found


def _along(paths: Iterable[Sequence[str | int]], rule: Fields | None = None) -> Fields:
    """Keeps what lies at each path, in every item of the lists on the way."""
    fields: Fields = {}
    for path in paths:
        *above, last = (step for step in path if isinstance(step, str))
        branch: Fields = {last: rule or _OF_A_JOB.get(last, True)}
        for name in reversed(above):
            branch = {name: branch}
        fields = _joined(fields, branch)
    return fields


def _dotted(paths: Iterable[str]) -> Fields:
    return _along(each.split(".") for each in paths)


@lru_cache(maxsize=256)
def _of_jobs(
    type_: type[JobObject], kept: tuple[str, ...], templates: tuple[Path, ...], for_plugins: bool
) -> Fields:
    fields = _along((type_.suspend_path, type_.managed_by_path, ("status", "conditions")))
    template = _with_pod_annotations(_TEMPLATE) if for_plugins else _TEMPLATE
    return _joined(_joined(_along(templates, template), _dotted(kept)), fields)


def _of_job(type_: type[JobObject], data: Json, for_plugins: bool) -> Fields:
    """What its entry says that it reads."""
    try:
        job = type_.parse(data)
    except FieldError:
        return {}
    templates = tuple(each.path for each in job.pod_sets())
    return _of_jobs(type_, tuple(job.kept_paths()), templates, for_plugins)


KEPT: dict[str, Fields] = {
    **dict.fromkeys(APP_KINDS.keys() - JOB_TYPES, _APP),
    **{
        kind.name: _dotted(each.runtime_kept.split())
        for each in BUILT_IN
        for kind in each.runtime_kinds
    },
    "Pod": _only(
        spec=_POD_SPEC,
        status=_only(
            "allocatedResources nominatedNodeName phase resources resourceClaimStatuses startTime",
            conditions=_CONDITION,
            containerStatuses=_CONTAINER_STATUS,
            initContainerStatuses=_CONTAINER_STATUS,
        ),
    ),
    "Node": _only(
        spec=_only("taints unschedulable"),
        status=_only("allocatable capacity declaredFeatures images", conditions=_CONDITION),
    ),
    "Workload": _without(
        spec=_without(podSets=_without(template=_only(metadata=_METADATA, spec=_POD_SPEC)))
    ),
    "PodGroup": _only("spec", status=_only("succeeded")),
    "WorkloadPriorityClass": _without("description"),
    "NodePool": _only(
        spec=_only(
            "limits replicas",
            template=_only(metadata=_only("labels"), spec=_only("requirements taints")),
        ),
        status=_only("resources", conditions=_CONDITION),
    ),
    "Namespace": _only(),
    "Service": _only(spec=_only("selector")),
    "PriorityClass": _without("description"),
    "PersistentVolume": _only(spec=_VOLUME_SPEC, status=_only("phase")),
    "StorageClass": _without("mountOptions parameters"),
    "VolumeAttachment": _only(
        spec=_without(source=_without(inlineVolumeSpec=_VOLUME_SPEC)), status=_only("attached")
    ),
    "DeviceClass": _without(spec=_without("config")),
    "ResourceClaim": _without(
        spec=_DEVICES, status=_without(allocation=_DEVICES, devices=_without("data"))
    ),
    "ResourceClaimTemplate": _without(spec=_only(metadata=_METADATA, spec=_DEVICES)),
    "Shoot": _only(
        spec=_only(
            """cloudProfile cloudProfileName controlPlane purpose region schedulerName seedName
            seedSelector tolerations""",
            accessRestrictions=_only("name"),
            dns=_only("domain"),
            networking=_only("ipFamilies nodes pods services"),
            provider=_only("type", workers=_only("zones", controlPlane=_only())),
        ),
        status=_only("seedName", networking=_only("nodes pods services")),
    ),
    "Seed": _only(
        spec=_only(
            "accessRestrictions taints",
            backup=_only(),
            dns=_only(defaults=_only("domain")),
            networks=_only("nodes pods services shootDefaults"),
            provider=_only("region type zones"),
            settings=_only("scheduling zoneSelection"),
        ),
        status=_only("allocatable", conditions=_CONDITION, lastOperation=_only("state type")),
    ),
    "CloudProfile": _only(spec=_only("seedSelector")),
    "NamespacedCloudProfile": _only(
        spec=_only("parent"), status=_only(cloudProfileSpec=_only("seedSelector"))
    ),
    "Project": _only(spec=_only("namespace", tolerations=_only("defaults"))),
    "ConfigMap": _only("data"),  # Only Gardener's distances and cluster-autoscaler's status.
}


def _with_pod_annotations(fields: Fields) -> Fields:
    kept = {
        name: _with_pod_annotations(rule) if isinstance(rule, dict) else rule
        for name, rule in fields.items()
    }
    if fields.get("spec") is _POD_SPEC:
        kept["metadata"] = _METADATA | {"annotations": True}
    return kept


_KEPT_FOR_PLUGINS = {name: _with_pod_annotations(fields) for name, fields in KEPT.items()}

_Scalar: TypeAlias = str | int | float | bool | None  # A CRD takes one in place of an object.
# One level at a time, so that what is dropped or kept whole is never built.
_decode_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | _Scalar).decode


def prune(kind: Kind, data: Json, for_plugins: bool = False) -> bytes:
    """The items of a list do not say their kind, so that is added.

    `for_plugins` keeps all the annotations of pods and their templates. They may hold secrets, so
    it is not for what is written out.
    """
    if type_ := JOB_TYPES.get(kind.name):
        kept = _of_job(type_, data, for_plugins)
    else:
        kept = (_KEPT_FOR_PLUGINS if for_plugins else KEPT).get(kind.name, _without())
    fields = {"metadata": _metadata(kind, data)} | kept
    tree = {"apiVersion": kind.api_version, "kind": kind.name, **_keep(data, fields)}
    if KEPT.get(kind.name) is _APP and isinstance(tree.get("spec"), dict):
        with suppress(FieldError):
            tree["spec"][DIGEST] = template_digest(data)
    return msgspec.json.encode(tree)


def _metadata(kind: Kind, data: Json) -> Fields:
    """A load policy names its own metrics, so their annotations are known by their form."""
    if kind is NODE:
        with suppress(FieldError):
            if load := parse_node(data).load:
                samples = [
                    key for key, text in load.annotations.items() if looks_like_load(key, text)
                ]
                return _METADATA | {
                    "annotations": dict.fromkeys((*NODE.annotations, *samples), True)
                }
    return _METADATA


def _keep(data: Json, fields: Fields) -> Any:
    level = _decode_level(data)
    if not isinstance(level, dict):
        return [_keep(item, fields) for item in level] if isinstance(level, list) else level
    others = fields.get(OTHERS, False)
    kept = {
        name: value if rule is True else _keep(value, rule)
        for name, value in level.items()
        if (rule := fields.get(name, others)) is not False
    }
    if UNKNOWN_FIELD in fields and (unknown := unknown_placement_field(data, ())):
        kept[UNKNOWN_FIELD] = unknown  # Its value may hold anything, so only its name is kept.
    if isinstance(mounts := kept.get("volumeMounts"), list) and not any(mounts):
        del kept["volumeMounts"]
    return kept
