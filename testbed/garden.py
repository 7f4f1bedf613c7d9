"""Builders for Gardener's kinds."""

from typing import Any

from testbed.objects import Manifest, manifest

VERSION = "core.gardener.cloud/v1beta1"
NAMESPACE = "garden-dev"


def gardener_config(strategy: str = "SameRegion", syncs: int = 0, **fields: Any) -> Manifest:
    shoots = {"candidateDeterminationStrategy": strategy, "concurrentSyncs": syncs}
    return {
        "apiVersion": "scheduler.config.gardener.cloud/v1alpha1",
        "kind": "SchedulerConfiguration",
        "schedulers": {"shoot": shoots},
        **fields,
    }


def seed(
    name: str,
    region: str = "eu-west-1",
    provider: str = "aws",
    capacity: Any = None,
    zones: tuple[str, ...] = (),
    metadata: Manifest | None = None,
    status: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    """One that is ready."""
    spec["provider"] = {"type": provider, "region": region, "zones": list(zones)}
    spec.setdefault("networks", {"pods": "10.1.0.0/16", "services": "10.2.0.0/16"})
    ready = {
        "lastOperation": {"type": "Reconcile", "state": "Succeeded"},
        "conditions": [{"type": "GardenletReady", "status": "True"}],
        **({} if capacity is None else {"allocatable": {"shoots": capacity}}),
    }
    body = {"metadata": metadata or {}, "spec": spec, "status": ready | (status or {})}
    return manifest(VERSION, "Seed", name, **body)


def shoot(
    name: str,
    region: str = "eu-west-1",
    provider: str = "aws",
    workers: list[Manifest] | None = None,
    namespace: str = NAMESPACE,
    metadata: Manifest | None = None,
    status: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    pools = [{"name": "pool"}] if workers is None else workers
    spec |= {"region": region, "provider": {"type": provider, "workers": pools}}
    spec.setdefault("cloudProfile", {"name": "profile"})
    body = {"metadata": metadata or {}, "spec": spec, "status": status or {}}
    return manifest(VERSION, "Shoot", name, namespace, **body)


def profile(name: str = "profile", **selector: Any) -> Manifest:
    spec = {"type": "aws", **({"seedSelector": selector} if selector else {})}
    return manifest(VERSION, "CloudProfile", name, spec=spec)


def region_config(data: Manifest, name: str = "regions", profiles: str = "profile") -> Manifest:
    metadata = {
        "labels": {"scheduling.gardener.cloud/purpose": "region-config"},
        "annotations": {"scheduling.gardener.cloud/cloudprofiles": profiles},
    }
    return manifest("v1", "ConfigMap", name, "garden", metadata=metadata, data=data)
