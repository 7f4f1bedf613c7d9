"""Builders for Kueue's kinds and for queued jobs, and a way to install the CRDs."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from testbed.api import Api, ApiError, collection, eventually
from testbed.objects import Manifest, app, container, manifest, pod

GROUP = "kueue.x-k8s.io"
VERSION = f"{GROUP}/v1beta2"
ROOT = f"/apis/{VERSION}"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
QUEUE = f"{GROUP}/queue-name"
GATE = [{"name": f"{GROUP}/admission"}]


def stamp(seconds: int) -> str:
    return f"2026-01-01T{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}Z"


def kueue_config(**fields: Any) -> Manifest:
    return {"apiVersion": f"config.{GROUP}/v1beta2", "kind": "Configuration", **fields}


def flavor(name: str = "default", **spec: Any) -> Manifest:
    return manifest(VERSION, "ResourceFlavor", name, spec=spec)


def group(**flavors: Any) -> Manifest:
    """For each flavor its quotas by resource, or just that of cpu.

    A quota is nominal, or (nominal, borrowing limit[, lending limit]).
    """
    keys, listed = ("nominalQuota", "borrowingLimit", "lendingLimit"), []
    for name, quotas in flavors.items():
        resources = []
        for resource, quota in (quotas if isinstance(quotas, dict) else {"cpu": quotas}).items():
            amounts = zip(keys, quota if isinstance(quota, tuple) else (quota,), strict=False)
            resources.append({"name": resource} | {k: v for k, v in amounts if v is not None})
        listed.append({"name": name, "resources": resources})
    return {"coveredResources": [each["name"] for each in resources], "flavors": listed}


def cluster_queue(name: str, quota: Any, cohort: str = "", **spec: Any) -> Manifest:
    """`quota` is a list of groups, or that of the default flavor."""
    groups = quota if isinstance(quota, list) else [group(default=quota)]
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | spec
    return manifest(
        VERSION, "ClusterQueue", name, spec=spec | ({"cohortName": cohort} if cohort else {})
    )


def local_queue(name: str, namespace: str = "default", **spec: Any) -> Manifest:
    return manifest(VERSION, "LocalQueue", name, namespace, spec={"clusterQueue": name} | spec)


def queue(name: str, quota: Any, cohort: str = "", **spec: Any) -> list[Manifest]:
    """A ClusterQueue, and a LocalQueue of the same name."""
    return [cluster_queue(name, quota, cohort, **spec), local_queue(name)]


def cohort(name: str, parent: str = "", quota: Any = None, **spec: Any) -> Manifest:
    spec |= {"parentName": parent} if parent else {}
    spec |= {} if quota is None else {"resourceGroups": [group(default=quota)]}
    return manifest(VERSION, "Cohort", name, spec=spec)


def preempts(own: str = "Never", others: str = "Never", **borrowing: Any) -> Manifest:
    policy = {"withinClusterQueue": own, "reclaimWithinCohort": others}
    return policy | (
        {"borrowWithinCohort": {"policy": "LowerPriority"} | borrowing} if borrowing else {}
    )


def priority_class(name: str, value: int) -> Manifest:
    return manifest(VERSION, "WorkloadPriorityClass", name, value=value)


def admission_check(name: str, controller: str = "example.com/check") -> Manifest:
    status = {"conditions": [condition("Active")]}
    return manifest(
        VERSION, "AdmissionCheck", name, spec={"controllerName": controller}, status=status
    )


def topology(name: str, *labels: str) -> Manifest:
    return manifest(
        VERSION, "Topology", name, spec={"levels": [{"nodeLabel": each} for each in labels]}
    )


def condition(type_: str, holds: bool = True, reason: str = "", at: int = 0) -> Manifest:
    why = {"reason": reason or type_, "message": ""}
    return {"type": type_, "status": str(holds), "lastTransitionTime": stamp(at), **why}


def pod_set(
    cpu: Any = 1,
    count: int = 1,
    name: str = "main",
    memory: Any = None,
    spec: Any = None,
    **more: Any,
) -> Manifest:
    template = {"spec": {"containers": [container(cpu, memory)]} | (spec or {})}
    return {"name": name, "count": count, "template": template, **more}


def workload(
    name: str,
    queue: str,
    cpu: Any = 1,
    priority: int = 0,
    at: int | None = None,
    namespace: str = "default",
    **spec: Any,
) -> Manifest:
    """`cpu` may be a list of pod sets."""
    pod_sets = cpu if isinstance(cpu, list) else [pod_set(cpu)]
    spec |= {"queueName": queue, "priority": priority, "podSets": pod_sets}
    metadata = {} if at is None else {"creationTimestamp": stamp(at)}
    return manifest(VERSION, "Workload", name, namespace, metadata=metadata, spec=spec)


def admitted_status(queue: str, cpu: Any, flavor: str = "default", at: int = 0) -> Manifest:
    part = {"name": "main", "count": 1, "flavors": {"cpu": flavor}, "resourceUsage": {"cpu": cpu}}
    return {
        "admission": {"clusterQueue": queue, "podSetAssignments": [part]},
        "conditions": [condition("QuotaReserved", at=at), condition("Admitted", at=at)],
    }


def running(
    name: str, queue: str, cpu: Any = 1, priority: int = 0, at: int = 0, flavor: str = "default"
) -> Manifest:
    """A Workload that was made and admitted `at` that second."""
    return workload(name, queue, cpu, priority, at) | {
        "status": admitted_status(queue, cpu, flavor, at)
    }


def marks(**values: Any) -> dict[str, str]:
    """Kueue's labels or annotations, from keywords."""
    return {f"{GROUP}/{key.replace('_', '-')}": str(value) for key, value in values.items()}


def job(
    name: str,
    queue: str,
    cpu: Any = 1,
    count: int = 1,
    labels: Any = None,
    notes: Any = None,
    pod_notes: Any = None,
    pod_spec: Any = None,
    **spec: Any,
) -> Manifest:
    template = pod(name, cpu, terminationGracePeriodSeconds=0, **(pod_spec or {}))
    found = app(
        "Job",
        name,
        template,
        **{"parallelism": count, "completions": count, "suspend": True} | spec,
    )
    found["metadata"] |= {
        "labels": ({QUEUE: queue} if queue else {}) | (labels or {}),
        "annotations": notes or {},
    }
    found["spec"]["template"]["metadata"]["annotations"] = pod_notes or {}
    return found


def queued_pod(
    name: str, queue: str, cpu: Any = 1, of: Any = None, labels: Any = None, **spec: Any
) -> Manifest:
    """`of` is a group's name and size."""
    labels = {QUEUE: queue} | (marks(pod_group_name=of[0]) if of else {}) | (labels or {})
    notes = {"annotations": marks(pod_group_total_count=of[1]) if of else {}}
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0} | spec
    return pod(name, cpu, labels=labels, metadata=notes, **spec)


def collection_of(obj: Manifest) -> str:
    is_scoped = obj["kind"] in ("Workload", "LocalQueue") or GROUP not in obj["apiVersion"]
    return collection(obj) if is_scoped else collection(obj).replace("/namespaces/default", "")


def install_crds(api: Api) -> list[Manifest]:
    """berth's own, or those in the folder that KUEUE_CRDS names."""
    folder = os.environ.get("KUEUE_CRDS")
    command = [sys.executable, "-m", "berth", "manifests", "--crds", "--controllers=admission"]
    texts = (
        [each.read_bytes() for each in Path(folder).glob("*.yaml")]
        if folder
        else [subprocess.check_output(command)]
    )
    definitions = [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each]
    api.create_all(definitions)

    def is_served() -> bool:
        with suppress(ApiError):
            return all(
                api.raw("GET", f"{ROOT}/{each['spec']['names']['plural']}") for each in definitions
            )
        return False

    eventually(is_served, "the CRDs")
    return definitions
