"""Each policy of a replay, as the settings that choose it on a cluster."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from berth.api import names
from berth.api.kueue.common import Resource
from berth.api.kueue.queues import ClusterQueue, ResourceFlavor
from berth.offline.inputs.loading import Inputs

CONFIGURED = "configured"  # The queues are left as the files have them.


class Policy(NamedTuple):
    """An annotation whose value is None is taken off."""

    strategy: Literal["BestEffortFIFO", "StrictFIFO"]
    queue_annotations: dict[str, str | None]
    flavor_annotations: dict[str, str | None]


POLICIES = {
    "fifo": Policy("StrictFIFO", {names.BACKFILL: None}, {names.HOLD_AFTER: "never"}),
    "best-effort": Policy("BestEffortFIFO", {names.BACKFILL: None}, {names.HOLD_AFTER: "never"}),
    "easy": Policy("BestEffortFIFO", {names.BACKFILL: names.BY_LIMIT}, {names.HOLD_AFTER: None}),
    "berth": Policy(
        "BestEffortFIFO", {names.BACKFILL: names.SHORTEST_FIRST}, {names.HOLD_AFTER: None}
    ),
}
NAMES = (*POLICIES, CONFIGURED)


def default_policies(inputs: Inputs) -> list[str]:
    has_queues = any(isinstance(each, ClusterQueue) for each in inputs.queues.objects.values())
    return [CONFIGURED] if has_queues else list(POLICIES)


def under(name: str, obj: Resource) -> Resource:
    """The object as the policy has it."""
    if name == CONFIGURED:
        return obj
    policy = POLICIES[name]
    if isinstance(obj, ClusterQueue):
        spec = replace(obj.spec, queueing_strategy=policy.strategy)
        return _annotated(replace(obj, spec=spec), policy.queue_annotations)
    return _annotated(obj, policy.flavor_annotations) if isinstance(obj, ResourceFlavor) else obj


def _annotated(obj: Resource, changes: dict[str, str | None]) -> Resource:
    both = {**obj.metadata.annotations, **changes}
    notes = {key: value for key, value in both.items() if value is not None}
    return replace(obj, metadata=replace(obj.metadata, annotations=notes))
