"""The changes that a rejected pod can wait for."""

from enum import Enum, auto


class Change(Enum):
    """What may help a rejected pod. A new node, or a change to the pod itself, always may."""

    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    NODE_TAINTS = auto()
    NODE_ALLOCATABLE = auto()
    POD_LEFT = auto()  # A placed pod was deleted or scaled down, or a nomination ended.
    POD_RELABELLED = auto()  # Or it began to terminate.
    GROUPING = auto()  # A namespace's labels, a Service or a controller.
    NODE_ADDED = auto()
    STORAGE = auto()  # A claim, a volume, a class, a driver, or a reservation of a volume.
    DEVICES = auto()  # A claim, a class, a slice, or a reservation of a device.


OF_PODS_AND_NODES = frozenset(Change) - {Change.STORAGE, Change.DEVICES}
