"""berth, a Kubernetes scheduler: load files or a live cluster, and ask what would happen.

    cluster = berth.load("cluster.json")
    result = cluster.simulate(drain="pool=old")

The names here and `berth.plugin` are public. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from berth._version import __version__ as __version__

if TYPE_CHECKING:
    from berth.api.errors import InputError
    from berth.sdk.cluster import Cluster, connect, load, replay
    from berth.sdk.plans import Consolidation
    from berth.sdk.queues import Queues
    from berth.sdk.replay_results import JobReplay
    from berth.sdk.results import (
        Capacity,
        JobExplanation,
        NodeUse,
        PodExplanation,
        PodOutcome,
        ShootExplanation,
        Simulation,
        WorkloadOutcome,
    )
else:

    def __getattr__(name):
        """A name is imported when it is first used, so that `import berth` stays quick."""
        if name not in __all__:
            raise AttributeError(f"module 'berth' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "berth.sdk.results")), name)

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "Capacity",
    "Cluster",
    "Consolidation",
    "InputError",
    "JobExplanation",
    "JobReplay",
    "NodeUse",
    "PodExplanation",
    "PodOutcome",
    "Queues",
    "ShootExplanation",
    "Simulation",
    "WorkloadOutcome",
    "connect",
    "load",
    "replay",
]
_HOMES = {
    "Consolidation": "berth.sdk.plans",
    "InputError": "berth.api.errors",
    "JobReplay": "berth.sdk.replay_results",
    "Queues": "berth.sdk.queues",
    **dict.fromkeys(("Cluster", "connect", "load", "replay"), "berth.sdk.cluster"),
}
