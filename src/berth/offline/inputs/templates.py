"""Tells whether two pod templates are the same once the API server has filled in its defaults."""

import hashlib
from contextlib import suppress
from typing import Any

import msgspec

from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.codec.quantity import parse_quantities
from berth.api.codec.wire import Json, Wire, decode
from berth.api.core.owners import TEMPLATE_HASH
from berth.api.core.pod_volumes import tagged
from berth.api.errors import FieldError

# In a snapshot's spec. The snapshot leaves out most of a template, and any change starts a rollout.
DIGEST = "berth/templateDigest"

_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
# By the name of the field that holds them.
_DEFAULTS: dict[str, Tree] = {
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "volumeMode": "Filesystem",
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{key: {"defaultMode": 0o644} for key in ("configMap", "downwardAPI", "projected", "secret")},
    "fieldRef": {"apiVersion": "v1"},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "ports": {"protocol": "TCP"},
    "resourceFieldRef": {"divisor": "0"},
    "serviceAccountToken": {"expirationSeconds": 3600},
}
# For these the server does not tell false or 0 from absence.
_UNSET_IF_ZERO = frozenset(
    (
        "hostIPC",
        "hostNetwork",
        "hostPID",
        "hostPort",
        "initialDelaySeconds",
        "readOnly",
        "stdin",
        "stdinOnce",
        "tty",
    )
)
_AMOUNTS = ("limits", "overhead", "requests")
# Others put these on a stored template, and kubectl apply leaves them there.
_NOT_APPLIED = frozenset(
    (TEMPLATE_HASH, "kubectl.kubernetes.io/restartedAt", names.MANAGED, names.SUSPENDING_PARENT)
)


class _Spec(Wire):
    template: Tree = {}
    digest: str = msgspec.field(default="", name=DIGEST)


class _Controller(Wire):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def template_digest(controller: Json) -> str:
    """Equal for a manifest and for what the API server stores of it."""
    spec = decode(controller, _Controller).spec
    if spec.digest:
        return spec.digest
    text = msgspec.json.encode(_plain(spec.template, ""), order="sorted")
    return hashlib.sha256(text).hexdigest()[:10]


def _plain(value: Any, parent: str) -> Any:
    """Without what is empty or has its default."""
    if isinstance(value, list):
        return [_plain(item, parent) for item in value]
    if not isinstance(value, dict):
        return value
    if parent in _AMOUNTS:
        with suppress(FieldError):
            return {name: str(nanos) for name, nanos in parse_quantities(value, "").items()}
    if parent in ("labels", "annotations", "nodeSelector", "matchLabels"):
        return {key: text or "" for key, text in value.items() if key not in _NOT_APPLIED}
    defaults, kept = _DEFAULTS.get(parent, {}), {}
    if isinstance(image := value.get("image") or value.get("reference"), str):
        is_latest = tagged(image.partition("@")[0]).endswith(":latest")
        is_latest &= "@" not in image or ":latest@" in image
        policy = "Always" if is_latest else "IfNotPresent"
        defaults = defaults | {"imagePullPolicy": policy, "pullPolicy": policy}
    for key, written in value.items():
        item = _plain(written, key)
        if item in (None, "", [], {}, defaults.get(key)) or (key in _UNSET_IF_ZERO and not item):
            continue
        kept[key] = item
    if parent == "spec" and "serviceAccount" in kept:
        kept.setdefault("serviceAccountName", kept.pop("serviceAccount"))
    if parent == "emptyDir" and "sizeLimit" in kept:
        return _plain({"sizeLimit": kept.pop("sizeLimit")}, "limits") | kept
    return kept
