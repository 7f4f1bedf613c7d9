"""Ends the pods that were sent to a host that has failed. Their selector can no longer change."""

from collections.abc import Collection, Iterable, Iterator

from berth.admission.gang.pod_templates import pod_set_of
from berth.admission.jobs.objects import MEMBER, Member, tree_of
from berth.admission.workload.status_update import moment
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.core.pod import Pod
from berth.api.core.selectors import HOSTNAME
from berth.api.kueue.workload import Workload

_MESSAGE = "Its host {} has failed, or is no longer in the Workload's topology assignment"


def fail_stray_pods(workload: Workload, members: Collection[Member], now: float) -> list[Write]:
    """Kueue's `markPodsFailed`, with the condition that a `podFailurePolicy` may name."""
    strays = {pod.uid for pod in stray_pods(workload, (each.pod for each in members))}
    return [_fail(each, now) for each in members if each.pod.uid in strays] if strays else []


def stray_pods(workload: Workload, pods: Iterable[Pod]) -> Iterator[Pod]:
    """Those of an admitted Workload that wait for a host which it no longer has."""
    assert workload.status.admission is not None
    parts = workload.status.admission.pod_set_assignments
    if not (hosts := {each.name: found for each in parts if (found := each.hosts())}):
        return
    unhealthy = {each.name for each in workload.status.unhealthy_nodes}
    for pod in pods:
        is_waiting = not (pod.node_name or pod.finished or pod.terminating or pod.shape.gates)
        if is_waiting and names.POD_SET in pod.labels:
            own, host = hosts.get(pod_set_of(workload, pod)), pod.shape.node_selector.get(HOSTNAME)
            if own and host and (host not in own or host in unhealthy):
                yield pod


def _fail(member: Member, now: float) -> Write:
    message = _MESSAGE.format(member.pod.shape.node_selector[HOSTNAME])
    condition = {
        "type": "TerminatedByKueue",
        "status": "True",
        "reason": "UnschedulableOnAssignedNode",
        "message": message,
        "lastTransitionTime": moment(now),
    }
    others = tree_of(member).get("status", {}).get("conditions", [])
    subject, status = ObjectRef(MEMBER, member.metadata), {"conditions": [*others, condition]}
    event = JobEvent(subject, "PodTerminatedByKueue", message)
    return Write("patch status", subject, {"status": status | {"phase": "Failed"}}, (event,))
