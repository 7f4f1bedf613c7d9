"""How many more of a pod its queue has unused quota for."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from berth.admission.explanation import explain_workload
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.workload import PodSet, Workload, WorkloadSpec
from berth.offline.loading import Inputs
from berth.offline.planning.specimen import Specimen
from berth.offline.simulation import prepare

_MORE_THAN_ANY_QUOTA = 2**31 - 1


class FlavorRoom(NamedTuple):
    flavor: str
    size: int
    resource: str  # The one that runs out.


@dataclass(frozen=True)
class QuotaRoom:
    local_queue: str
    cluster_queue: str | None
    flavors: list[FlavorRoom]
    message: str  # Why no flavor is listed.


def quota_room(inputs: Inputs, specimen: Specimen, now: float) -> QuotaRoom:
    """Admits all that can be, and reads what a job of endless copies would then be offered."""
    inputs.queues.is_in_play = True
    admitting = prepare(inputs, now=now).admitting
    assert admitting is not None
    pod, engine = specimen.app.template, admitting.engine
    template = msgspec.Raw(msgspec.json.encode({"spec": pod.shape.spec()}))
    metadata = FullMetadata(
        name=specimen.app.identity.name, namespace=pod.namespace, uid="capacity"
    )
    spec = WorkloadSpec(specimen.queue, (PodSet(template, count=_MORE_THAN_ANY_QUOTA),))
    engine.update(Workload(metadata, spec=spec))
    about = explain_workload(engine, engine.entries[metadata.uid])
    flavors = [
        min(
            FlavorRoom(attempt.flavor, each.available * part.count // each.needed, each.resource)
            for each in attempt.shortfalls
        )
        for part in (about.offer.parts if about.offer else ())
        for attempt in part.attempts
        if attempt.shortfalls
    ]
    is_unlimited = about.offer is not None and (about.offer.is_viable or about.offer.misfits)
    why = "no quota limits it" if is_unlimited else about.message
    return QuotaRoom(
        specimen.queue, about.queue.name if about.queue else None, flavors, "" if flavors else why
    )
