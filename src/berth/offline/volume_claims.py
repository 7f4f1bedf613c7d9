"""What the control plane's controllers would do about volumes before a pod is scheduled."""

from collections.abc import Collection

from berth.api.kinds import Object
from berth.api.pod import Pod
from berth.offline.apps import App


def settle(
    objects: Collection[Object], apps: Collection[App], pods: list[Pod]
) -> tuple[list[Object], list[Pod]]:
    """Gives the objects that are made or changed, and the pods as they then are."""
    return [], pods
