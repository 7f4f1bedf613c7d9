"""Gardener's kinds as CRDs. Gardener itself serves them from an API server of its own."""

from berth.api.crds import crd
from berth.api.gardener import kinds

# Shoots come last, so that whoever waits for them finds the other kinds served too.
CRDS = (
    crd(kinds.PROJECT, {"Namespace": ".spec.namespace"}),
    crd(kinds.PROFILE, {"Provider": ".spec.type"}),
    crd(kinds.NAMESPACED_PROFILE, {"Parent": ".spec.parent.name"}),
    crd(
        kinds.SEED,
        {
            "Provider": ".spec.provider.type",
            "Region": ".spec.provider.region",
            "Ready": '.status.conditions[?(@.type=="GardenletReady")].status',
            "Allocatable": ".status.allocatable.shoots",
        },
    ),
    crd(
        kinds.SHOOT,
        {
            "Provider": ".spec.provider.type",
            "Region": ".spec.region",
            "Seed": ".spec.seedName",
            "State": ".status.lastOperation.state",
        },
    ),
)
