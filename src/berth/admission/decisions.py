"""What admission asks of its driver. A write's body is worked out again when its turn comes."""

from msgspec import Struct

from berth.api.kueue.workload import Workload


class UpdateWorkload(Struct, frozen=True, gc=False):
    """A Workload needs a write. Only a driver that writes at once may use `new` as it is."""

    old: Workload
    new: Workload

    @property
    def is_urgent(self) -> bool:
        """Whether more changes than why it waits, and whether its pods are ready while it does."""
        return _urgent_fields(self.old) != _urgent_fields(self.new)


class UpdateReason(Struct, frozen=True, gc=False):
    """A Workload may need a write, at most to say why it waits."""

    uid: str


class UpdateQueue(Struct, frozen=True, gc=False):
    """A queue, cohort, flavor or the like may need a new status or finalizer, or is gone."""

    kind: str
    path: str

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


class ReconcileRequests(Struct, frozen=True, gc=False):
    """A Workload's ProvisioningRequests or their PodTemplates may need writes."""

    uid: str


class CycleEnded(Struct, frozen=True, gc=False):
    """One admission cycle ran. Its writes follow as decisions of their own."""

    has_admitted: bool
    lacked_nodes: bool  # Every head was tried on the nodes, and found no room.
    may_preempt: bool  # The queue of some head has a policy that lets it.


class WorkloadFault(Struct, frozen=True):
    """berth failed on one Workload, which is set aside for a while. The others go on."""

    workload: Workload
    error: Exception


def _urgent_fields(workload: Workload) -> object:
    status = workload.status
    return (
        workload.spec.active,
        status.admission,
        status.unhealthy_nodes,
        {each.type for each in status.conditions if each.status == "True"},
        status.requeue_state,
        status.reclaimable_pods,
        status.admission_checks,
    )
