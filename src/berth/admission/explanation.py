"""Why a Workload stands where it does, from the offers that the engine decides by."""

from dataclasses import dataclass, field

from berth.admission.engine import AdmissionEngine
from berth.admission.entry import Entry
from berth.admission.hierarchy import Queue
from berth.admission.offer import Mode, Offer


@dataclass(frozen=True)
class WorkloadExplanation:
    entry: Entry
    message: str
    queue: Queue | None
    ahead: list[Entry] = field(default_factory=list)
    offer: Offer | None = None  # What it would get if its turn came at once.

    @property
    def position(self) -> int | None:
        return len(self.ahead) + 1 if self.entry.waits_in else None


def state_of(entry: Entry) -> str:
    if entry.workload.is_finished:
        return "finished"
    return "pending" if entry.charge is None else "admitted" if entry.is_admitted else "reserved"


def message_of(engine: AdmissionEngine, entry: Entry) -> str:
    """Why it is not running, if it is not."""
    status, queue = entry.workload.status, entry.waits_in
    if finished := status.condition("Finished"):
        return finished.message
    if entry.charge is not None:
        waiting = ", ".join(each.name for each in status.admission_checks if each.state != "Ready")
        if entry.is_admitted:
            misfit = engine.room.misfits.get(entry.uid)
            return f"It is admitted, but {misfit}" if misfit else ""
        return f"The workload has not all checks ready: {waiting}"
    verdict = engine.verdict(entry) or (queue and engine.refusal(entry, queue))
    if verdict:
        return f"{verdict.message}: {verdict.cause}" if verdict.cause else verdict.message
    assert queue is not None
    head = queue.line.head()
    if head is not None and head is not entry:
        return f"waiting behind {head.workload} in ClusterQueue {queue.name}"
    return engine.assess(entry, queue).message or "it fits, and is next in its queue"


def explain_workload(engine: AdmissionEngine, entry: Entry) -> WorkloadExplanation:
    queue, message = entry.waits_in, message_of(engine, entry)
    if queue is None:
        return WorkloadExplanation(entry, message, entry.charge.queue if entry.charge else None)
    line = queue.line.in_order()
    is_open = queue.standing.is_active and engine.refusal(entry, queue) is None
    offer = engine.assess(entry, queue) if is_open else None
    if offer and not offer.is_viable and message.startswith("couldn't assign"):
        message = offer.message  # Others may have come and gone since its turn.
    return WorkloadExplanation(entry, message, queue, line[: line.index(entry)], offer)


PROSPECTS = {
    Mode.NO_FIT: "does not fit",
    Mode.NO_CANDIDATES: "nothing may be preempted",
    Mode.PREEMPT: "fits by preempting",
    Mode.RECLAIM: "fits by reclaiming",
    Mode.FIT: "fits",
}
