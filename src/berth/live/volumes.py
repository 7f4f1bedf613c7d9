"""Writes the volumes that were chosen for a pod, before the pod is bound."""

from collections.abc import Awaitable, Callable
from typing import Any

from berth.live.preparation import Means
from berth.pods.engine import Bind

# By the type of the reservation. Each returns once the engine has seen what was written.
PREPARERS: dict[type, Callable[[Any, Bind, Means], Awaitable[None]]] = {}
