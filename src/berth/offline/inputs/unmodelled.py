"""Finds what may make pods among the objects that berth has no model of."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from berth.api.codec.documents import Document
from berth.api.codec.wire import decode
from berth.api.core.pod import Pod
from berth.api.errors import FieldError
from berth.offline.inputs.apps import App

_Key = tuple[str, str, str]  # Kind, namespace and name.

_OPERATED = "its operator makes pods"
_INSTALLS = "it installs other objects"
_SCALES = "it scales by load"
# Those that need no field which would give them away.
_KNOWN = {
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): "it changes the requests of pods",
    ("keda.sh", "ScaledObject"): _SCALES,
    ("argoproj.io", "Application"): _INSTALLS,
    ("argoproj.io", "ApplicationSet"): _INSTALLS,
    ("helm.cattle.io", "HelmChart"): _INSTALLS,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): _INSTALLS,
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): _INSTALLS,
    ("operators.coreos.com", "Subscription"): _INSTALLS,
    ("argoproj.io", "CronWorkflow"): _OPERATED,
    ("argoproj.io", "Rollout"): _OPERATED,
    ("argoproj.io", "Workflow"): _OPERATED,
    ("gateway.networking.k8s.io", "Gateway"): "its controller may make pods",
    ("kubevirt.io", "VirtualMachine"): _OPERATED,
    ("kubevirt.io", "VirtualMachineInstance"): _OPERATED,
    ("monitoring.coreos.com", "Alertmanager"): _OPERATED,
    ("monitoring.coreos.com", "Prometheus"): _OPERATED,
    ("serving.kserve.io", "InferenceService"): _OPERATED,
    ("tekton.dev", "PipelineRun"): _OPERATED,
    ("tekton.dev", "TaskRun"): _OPERATED,
}
# These describe pods, or patterns of them, and make none.
_INERT_GROUPS = ("kyverno.io", "gatekeeper.sh", "cert-manager.io", "networking.istio.io")
_INERT_KINDS = ("Template", "Runtime", "Policy", "Class")  # By how the name ends.
_TEMPLATE_KEYS = frozenset(("containers", "podTemplate", "podSpec", "jobTemplate"))
_POD_KEYS = frozenset(("image", "imageName", "instances", "replicaCount", "replicas", "requests"))


class Unmodelled(NamedTuple):
    """An object that berth skips."""

    file: str
    api_version: str
    kind: str
    namespace: str
    name: str
    reason: str  # Why it may make pods. Empty if nothing in the object itself says so.
    scales: _Key | None = None  # An autoscaler's target,
    least: int = 0  # and the size that it would raise that to.
    job_template: object = None  # A CronJob's.

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"

    @property
    def key(self) -> _Key:
        return f"{self.kind}.{_group(self.api_version)}", self.namespace or "default", self.name


def is_built_in(api_version: str) -> bool:
    group = _group(api_version)
    return "." not in group or group.endswith(".k8s.io")


def suspect(document: Document, reason: str = "") -> Unmodelled | None:
    """None for a kind that never makes pods, such as a ConfigMap."""
    group, kind = _group(document.api_version), document.kind
    name = document.name or document.generate_name
    found = Unmodelled(document.file, document.api_version, kind, document.namespace, name, reason)
    is_timer = (group, kind) == ("batch", "CronJob")
    is_autoscaler = (group, kind) == ("autoscaling", "HorizontalPodAutoscaler")
    reason = reason or _KNOWN.get((group, kind), "")
    if not (reason or is_timer or is_autoscaler):
        if is_built_in(document.api_version):
            return None
        if group.endswith(_INERT_GROUPS) or kind.endswith(_INERT_KINDS):
            return found
    try:
        tree = decode(document.data, dict[str, Any])
    except FieldError:
        return found._replace(reason="it cannot be read")
    if is_autoscaler:
        return _autoscaler(found, tree)
    if is_timer:
        is_suspended = _at(tree, "spec", "suspend") is True
        reason = "" if is_suspended else "it makes Jobs on a schedule"
        return found._replace(reason=reason, job_template=_at(tree, "spec", "jobTemplate"))
    if _at(tree, "spec", "updatePolicy", "updateMode") == "Off":  # It only recommends requests.
        return found
    return found._replace(reason=reason or _sign_of_pods(tree.get("spec")))


def may_make_pods(
    suspects: Mapping[_Key, Unmodelled], apps: Mapping[_Key, App], pods: Iterable[Pod]
) -> Iterator[Unmodelled]:
    """Each with its reason, which may lie in the rest of the input."""
    owners: set[_Key] = set()
    if not all(each.reason or each.scales for each in suspects.values()):
        owned = chain(
            ((pod.namespace, pod.owner) for pod in pods),
            ((app.metadata.scope, app.metadata.controller) for app in apps.values()),
        )
        for namespace, owner in set(owned):
            if owner:
                title = f"{owner.kind}.{_group(owner.api_version)}"
                # An owner that names no namespace may be of a kind that has none.
                owners |= {(title, namespace, owner.name), (title, "default", owner.name)}
    for key, each in suspects.items():
        if each.scales:
            if (app := apps.get(each.scales)) and 0 < app.size < each.least:
                target = f"{app.identity.kind} {app.identity.name}"
                yield each._replace(
                    reason=f"it would scale {target} from {app.size} to {each.least}"
                )
        elif each.reason:
            yield each
        elif key in owners and not is_built_in(each.api_version):
            yield each._replace(reason="it owns pods")


def _autoscaler(found: Unmodelled, tree: dict[str, Any]) -> Unmodelled:
    kind, name = (str(_at(tree, "spec", "scaleTargetRef", key)) for key in ("kind", "name"))
    sizes = _at(tree, "spec", "minReplicas"), _at(tree, "status", "desiredReplicas")
    least = max((each for each in sizes if isinstance(each, int)), default=1)
    return found._replace(scales=(kind, found.namespace or "default", name), least=least)


def _sign_of_pods(spec: object) -> str:
    keys: set[str] = set()
    pending = [spec]
    while pending:
        if isinstance(each := pending.pop(), dict):
            keys.update(key for key, value in each.items() if value)
            pending += each.values()
        elif isinstance(each, list):
            pending += each
    if keys & _TEMPLATE_KEYS:
        return "it has a pod template"
    return f'its spec sets "{min(keys & _POD_KEYS)}"' if keys & _POD_KEYS else ""


def _at(tree: object, *path: str) -> object:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
