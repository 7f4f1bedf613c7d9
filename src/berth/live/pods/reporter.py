"""Tells users what was decided: PodScheduled conditions and events, behind the bindings."""

import logging
import time
from collections.abc import Callable
from typing import Any

from berth.api.caches import expiring
from berth.api.codec.wire import Named, decode
from berth.api.core.pod import Pod
from berth.cluster.scheduler import Scheduler
from berth.kube.client.rest import STRATEGIC_MERGE, Client
from berth.kube.client.retry import Refused, RequestFailed
from berth.kube.encoding import seconds_stamp, shallow
from berth.kube.events import Event, EventRecorder, Regarding
from berth.kube.workqueue import WorkQueue
from berth.live.pods.api import pod_path, regarding
from berth.live.pods.group_status import GroupWriter
from berth.pods.bounded_cache import BoundedCache
from berth.pods.decisions import Bind, Wait

log = logging.getLogger(__name__)

# At this backlog deciding pauses, so that no report is dropped for want of room.
MOST_QUEUED = 20_000
_WRITERS = 16
_REMEMBERED = 50_000


class Reporter:
    """Queues the condition and the event of each decision."""

    def __init__(
        self, scheduler: Scheduler, client: Client, event_client: Client, wake: Callable[[], None]
    ) -> None:
        self._conditions = _ConditionWriter(client, scheduler)
        self._condition_queue = WorkQueue(self._conditions.write, wake)
        self._events = EventRecorder(event_client, wake)
        self.groups = GroupWriter(scheduler, client, self._events, wake)

    @property
    def backlog(self) -> int:
        return len(self._condition_queue) + len(self._events) + self.groups.waiting

    async def nominate(self, bind: Bind) -> None:
        """Tells autoscalers where a pod is going. It is bound even if this fails."""
        try:
            await self._conditions.nominate(bind.pod, bind.node)
        except RequestFailed as error:
            log.warning("nominating %s to %s: %s", bind.pod, bind.node, error)

    def scheduled(self, bind: Bind) -> None:
        log.debug("bound %s to %s", bind.pod, bind.node)
        note = f"Successfully assigned {bind.pod} to {bind.node}"
        self._events.record(
            Event(regarding(bind.pod), bind.profile, "Normal", "Scheduled", "Binding", note)
        )

    def awaits_devices(self, bind: Bind) -> None:
        note = f"waiting for binding conditions for device on node {bind.node}"
        subject, reason = regarding(bind.pod), "BindingConditionsPending"
        self._events.record(Event(subject, bind.profile, "Normal", reason, "Scheduling", note))

    def failed(self, wait: Wait) -> None:
        log.debug("%s waits: %s", wait.pod, wait.message)
        reason = "SchedulerError" if wait.is_error else "Unschedulable"
        reason = "SchedulingGated" if wait.is_gated else reason
        if self._conditions.record(wait, reason, wait.pod.uid in self._condition_queue):
            self._condition_queue.put(wait.pod.uid)
        subject, note = regarding(wait.pod), wait.message
        self._events.record(
            Event(subject, wait.profile, "Warning", "FailedScheduling", "Scheduling", note)
        )

    def preempted(self, victim: Pod, preemption: Wait, is_in_memory: bool = False) -> None:
        pod = preemption.pod
        log.debug("preempted %s on %s for %s", victim, victim.node_name, pod.holder or pod)
        by, related = f"pod {pod.uid}", regarding(pod)
        if pod.holder is not None:  # The pod is a hold, which nobody could look up.
            by, related = str(pod.holder), Regarding(*pod.holder, "")
        note = f"Preempted by {by} on node {victim.node_name}"
        if is_in_memory:
            note += " (in kube-scheduler memory)."
        subject, profile = regarding(victim), preemption.profile
        event = Event(subject, profile, "Normal", "Preempted", "Preempting", note, related)
        self._events.record(event)

    def pump(self, is_busy: bool) -> None:
        """While bindings or evictions are in flight, one write of each kind goes at a time."""
        for work_queue in self._condition_queue, self._events, self.groups:
            work_queue.pump(1 if is_busy else _WRITERS)


class _ConditionWriter:
    """Writes the PodScheduled condition of pods that wait."""

    def __init__(self, client: Client, scheduler: Scheduler) -> None:
        self._client, self._engine = client, scheduler.pods
        self._unwritten: dict[str, tuple[Wait, str]] = {}  # Those that are yet to be written.
        # The version of each pod that our last patch replaced, and that the watch may still show.
        self._superseded: BoundedCache[str, str] = BoundedCache(_REMEMBERED)
        expiring(self, _ConditionWriter._forget_settled)

    def record(self, wait: Wait, reason: str, is_writing: bool) -> bool:
        """Returns whether the pod's uid should be given to `write`."""
        pod = wait.pod
        if not (is_writing or self._is_stale(pod) or _patch(pod, wait, reason)):
            return False
        self._unwritten[pod.uid] = wait, reason
        return True

    async def write(self, uid: str) -> None:
        """Writes the newest reason, unless the pod no longer waits."""
        report, pod = self._unwritten.get(uid), self._engine.waiting(uid)
        if pod is None and report is not None and report[0].is_error:
            pod = self._engine.assumed(uid)  # Its binding keeps failing.
        if report is not None and pod is not None:
            if self._is_stale(pod):
                raise Refused(409, f"the watch has not shown the last change to {pod}")
            if patch := _patch(pod, *report):
                await self._send(pod, patch)
        if self._unwritten.get(uid) is report:
            self._unwritten.pop(uid, None)

    async def nominate(self, pod: Pod, node: str) -> None:
        self._unwritten.pop(pod.uid, None)  # An earlier failure's would clear the nomination.
        if pod.nominated_node != node or self._is_stale(pod):
            await self._send(
                pod, {"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}
            )

    async def _send(self, pod: Pod, patch: dict[str, Any]) -> None:
        path = f"{pod_path(pod)}/status"
        response = await self._client.request("PATCH", path, patch, STRATEGIC_MERGE)
        if not response.ok and response.status != 404:
            raise Refused(response.status, f"the condition of {pod}: {response.message}")
        # A patch that changes nothing makes no new version for the watch to show.
        if response.ok and _version(response.body) != pod.resource_version:
            self._superseded.put(pod.uid, pod.resource_version)

    def _forget_settled(self) -> None:
        """A reason whose write was given up would stay for good."""
        for uid in list(self._unwritten):
            if not (self._engine.is_pending(uid) or self._engine.is_assumed(uid)):
                del self._unwritten[uid]

    def _is_stale(self, pod: Pod) -> bool:
        return self._superseded.get(pod.uid) == pod.resource_version


def _version(body: bytes) -> str:
    return decode(shallow(body), Named).metadata.resource_version


def _patch(pod: Pod, wait: Wait, reason: str) -> dict[str, Any] | None:
    """None if the pod says so already."""
    old = pod.unscheduled
    renominates = wait.nomination not in (None, pod.nominated_node)
    said = old and (old.reason, old.message, old.observed_generation)
    if said == (reason, wait.message, pod.generation) and not renominates:
        return None
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason,
        "message": wait.message,
        "observedGeneration": pod.generation,
    }
    if old is None:
        condition["lastTransitionTime"] = seconds_stamp(time.time())
    status: dict[str, Any] = {"conditions": [condition]}
    if renominates:
        status["nominatedNodeName"] = wait.nomination or None
    # The version keeps a late patch from marking a pod that has since been bound.
    return {"metadata": {"resourceVersion": pod.resource_version}, "status": status}
