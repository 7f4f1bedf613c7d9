"""The changes that a rejected pod can wait for."""

from enum import Enum


class ClusterEvent(Enum):
    """What may help a rejected pod. A new node, or a change to the pod itself, always may.

    Each value is the nearest of upstream's events, for metrics.
    """

    __hash__ = object.__hash__  # Enum's own is a Python function, and sets of these are common.

    NODE_REMOVED = "NodeDelete"
    NODE_LABELS = "NodeUpdateNodeLabel"
    NODE_TAINTS = "NodeUpdateNodeTaint"
    NODE_ALLOCATABLE = "NodeUpdateNodeAllocatable"
    NODE_FEATURES = "NodeUpdateNodeDeclaredFeature"
    NODE_LOAD = "NodeUpdateNodeAnnotation"  # A node cooled, or its sample went stale.
    POD_LEFT = "AssignedPodDelete"  # Or it was scaled down, or a nomination ended.
    POD_RELABELLED = "AssignedPodUpdatePodLabel"  # Or it began to terminate.
    POD_ARRIVED = "AssignedPodAdd"  # For Workloads. A pod is woken by the pods that it names.
    GROUPING = "NamespaceUpdate"  # A namespace's labels, a Service or a controller.
    NODE_OTHER = "NodeUpdate"  # Told only where there are extenders.
    NODE_ADDED = "NodeAdd"
    # Any object that the volume plugins or DynamicResources read, or one of their reservations.
    STORAGE = "PersistentVolumeClaimUpdate"
    DEVICES = "resource.k8s.io/ResourceClaimUpdate"


OF_PODS_AND_NODES = frozenset(ClusterEvent) - {
    ClusterEvent.POD_ARRIVED,
    ClusterEvent.NODE_OTHER,
    ClusterEvent.NODE_LOAD,
    ClusterEvent.STORAGE,
    ClusterEvent.DEVICES,
}
