"""Builders that let a case state only what matters."""

from typing import Any

Manifest = dict[str, Any]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    metadata |= body.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def scheduler_config(**fields: Any) -> Manifest:
    version = "kubescheduler.config.k8s.io/v1"
    return {"apiVersion": version, "kind": "KubeSchedulerConfiguration", **fields}


def rule(group: str, resources: str, verbs: str) -> Manifest:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def scheduler_rights(name: str, rules: list[Manifest]) -> list[Manifest]:
    """A ClusterRole, and its binding to system:kube-scheduler."""
    group = "rbac.authorization.k8s.io"
    role = {"apiGroup": group, "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "User", "name": "system:kube-scheduler"}]
    return [
        manifest(f"{group}/v1", "ClusterRole", name, rules=rules),
        manifest(f"{group}/v1", "ClusterRoleBinding", name, subjects=subjects, roleRef=role),
    ]


def node(
    name: str,
    cpu: Any = "4",
    memory: Any = "8Gi",
    zone: str | None = None,
    labels: Manifest | None = None,
    allocatable: Manifest | None = None,
    images: list[Manifest] | None = None,
    **spec: Any,
) -> Manifest:
    labels = {HOSTNAME: name, **({} if zone is None else {ZONE: zone}), **(labels or {})}
    resources = {"cpu": cpu, "memory": memory, "pods": "110", **(allocatable or {})}
    status = {"allocatable": resources, "capacity": resources, "images": images or []}
    return manifest("v1", "Node", name, metadata={"labels": labels}, spec=spec, status=status)


def container(cpu: Any = None, memory: Any = None, gpus: int = 0, **more: Any) -> Manifest:
    requests = {name: size for name, size in (("cpu", cpu), ("memory", memory)) if size is not None}
    resources = {"requests": requests, **({"limits": {GPU: gpus}} if gpus else {})}
    return {"name": "main", "image": "example.com/app:1", "resources": resources, **more}


def pod(
    name: str,
    cpu: Any = None,
    memory: Any = None,
    gpus: int = 0,
    namespace: str = "default",
    labels: Manifest | None = None,
    metadata: Manifest | None = None,
    status: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    spec.setdefault("containers", [container(cpu, memory, gpus)])
    meta = {"labels": labels or {}, **(metadata or {})}
    return manifest("v1", "Pod", name, namespace, metadata=meta, spec=spec, status=status or {})


def app(kind: str, name: str, template: Manifest, **spec: Any) -> Manifest:
    """A controller whose pods are like the pod `template`."""
    labels = template["metadata"]["labels"] or {"app": name}
    pod_spec = template["spec"] | ({"restartPolicy": "Never"} if kind == "Job" else {})
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod_spec}
    if kind != "Job":
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    return manifest(version, kind, name, template["metadata"]["namespace"], spec=spec)


def owned_by(owner: Manifest) -> Manifest:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    name = owner["metadata"]["name"]
    reference |= {"name": name, "uid": owner["metadata"].get("uid", name), "controller": True}
    return {"ownerReferences": [reference]}


def taint(text: str) -> Manifest:
    """From key[=value]:Effect."""
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def term(key: str, **labels: str) -> Manifest:
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def spread(key: str, max_skew: int = 1, hard: bool = True, **labels: str) -> Manifest:
    action = "DoNotSchedule" if hard else "ScheduleAnyway"
    return term(key, **labels) | {"maxSkew": max_skew, "whenUnsatisfiable": action}


def near(*terms: Manifest) -> Manifest:
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms: Manifest) -> Manifest:
    return {"podAntiAffinity": {REQUIRED: list(terms)}}
