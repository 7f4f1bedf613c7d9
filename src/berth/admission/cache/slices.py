"""Which Workload of an elastic job takes over which one's quota: Kueue's `workloadslicing`."""

from msgspec.structs import replace

from berth.admission.workload.info import QuotaUsage, WorkloadInfo


class Slices:
    """Pairs each slice that holds quota with the one that it replaces, while that holds any."""

    def __init__(self) -> None:
        self._holders: dict[str, WorkloadInfo] = {}  # By namespace/name.
        self._replacements: dict[str, WorkloadInfo] = {}  # By that of the one that each replaces.

    def replaced_by(self, info: WorkloadInfo, queue: str) -> WorkloadInfo | None:
        """Kueue's `ReplacedWorkloadSlice`."""
        old = self._holders.get(info.workload.replaces)
        if old is None or old is info or old.charge is None or old.charge.queue.name != queue:
            return None
        return old if old.total_requests.namespace == info.total_requests.namespace else None

    def replacement_of(self, info: WorkloadInfo) -> WorkloadInfo | None:
        return self._replacements.get(str(info.workload))

    def link(self, info: WorkloadInfo, charge: QuotaUsage | None) -> QuotaUsage | None:
        """Gives what it counts for beyond the slice that it replaces, so no pod counts twice."""
        workload = info.workload
        for index, key in (self._holders, str(workload)), (self._replacements, workload.replaces):
            if charge is not None and key:
                index[key] = info
            elif index.get(key) is info:
                del index[key]
        if info.replaces is not None and info.replaces.replaced_by is info:
            info.replaces.replaced_by = None
        info.replaces = None
        old = self.replaced_by(info, charge.queue.name) if charge else None
        if not (charge and old and old.charge) or old.reserved_at > info.reserved_at:
            return charge
        if old.replaced_by is not None or old.replaces is not None:  # A chain is not followed.
            return charge
        info.replaces, old.replaced_by, held = old, info, old.charge.usage
        more = {fr: max(0, amount - held.get(fr, 0)) for fr, amount in charge.usage.items()}
        return replace(charge, usage=more)
