"""The ResourceClaims that the control plane would make from templates."""

from collections.abc import Collection

from berth.api.kinds import Kind, Object
from berth.api.pod import Pod

KINDS: tuple[Kind, ...] = ()  # Read from files alone.


def settle(objects: Collection[Object], pods: list[Pod]) -> tuple[list[Object], list[Pod]]:
    """Gives the objects that are made or changed, and the pods as they then are."""
    return [], pods
