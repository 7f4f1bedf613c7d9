"""Turns the Workloads that have ended into the rows of a trace."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable

import msgspec
from msgspec import Raw

from berth.api import names
from berth.api.codec.wire import Identity, decode
from berth.api.errors import FieldError
from berth.api.kueue.workload import NO_DOMAIN, Workload, template_shape
from berth.planning.job_replay.history_file import HistoryFile, HistoryRow
from berth.planning.job_replay.pod_sets import RecordedPodSet, is_gpu

_TIMED_OUT = "DeactivatedDueToMaximumExecutionTimeExceeded"


class Recorder:
    """Listens to Workloads. Only one that was admitted and has ended has a run time to record."""

    def __init__(
        self,
        file: HistoryFile,
        clock: Callable[[], float],
        warn: Callable[[str], None],
    ) -> None:
        self._file, self._clock, self._warn = file, clock, warn
        self._running: dict[str, Workload] = {}
        self._unreadable: set[str] = set()
        self._news = asyncio.Event()
        self._is_listed = False
        self._failure: OSError | None = None

    async def until_listed(self) -> None:
        await self._until(lambda: self._is_listed)

    async def until_failure(self) -> None:
        await self._until(lambda: False)

    def changed(self, identity: Identity, data: Raw) -> None:
        was_running = self._running.pop(identity.uid, None)
        if identity.uid in self._file:
            return
        try:
            workload = decode(data, Workload)
            if (row := row_of(workload, was_running)) is not None:
                self._add(row)
            elif workload.may_run:
                self._running[identity.uid] = workload
        except FieldError as error:
            self._leave_out(identity, error)

    def deleted(self, identity: Identity) -> None:
        workload = self._running.pop(identity.uid, None)
        if workload is not None and (admitted := workload.status.condition("Admitted")):
            try:
                self._add(_row(workload, "CANCELLED", admitted.since, self._clock()))
            except FieldError as error:
                self._leave_out(identity, error)

    def listed(self, uids: set[str]) -> None:
        for uid in self._running.keys() - uids:
            self._warn(f"Workload {self._running.pop(uid)} is left out: its end was not seen")
        self._is_listed = True
        self._news.set()

    def unserved(self) -> bool:
        return False

    async def _until(self, is_done: Callable[[], bool]) -> None:
        while self._failure is None and not is_done():
            await self._news.wait()
            self._news.clear()
        if self._failure is not None:
            raise self._failure

    def _add(self, row: HistoryRow) -> None:
        try:
            if self._failure is None:  # A row after half a row would spoil both.
                self._file.add(row)
        except OSError as error:
            self._failure = error
            self._news.set()

    def _leave_out(self, identity: Identity, error: FieldError) -> None:
        if identity.uid not in self._unreadable:
            self._unreadable.add(identity.uid)
            self._warn(f"Workload {identity.namespace}/{identity.name} is left out: {error}")


def row_of(workload: Workload, was_running: Workload | None = None) -> HistoryRow | None:
    """The run time is that of its last admission. A finished Workload may no longer show one."""
    status, deleted_at = workload.status, workload.metadata.deletion_timestamp
    limit = workload.spec.maximum_execution_time_seconds
    if (evicted := status.condition("Evicted")) and evicted.reason == _TIMED_OUT and limit:
        return _row(workload, "TIMEOUT", evicted.since - limit, evicted.since)
    if (admitted := status.condition("Admitted")) is None and was_running is not None:
        admitted = was_running.status.condition("Admitted")
    if admitted is None:
        return None
    if finished := status.condition("Finished"):
        state = "COMPLETED" if finished.reason == "Succeeded" else "FAILED"
        return _row(workload, state, admitted.since, finished.since)
    if deleted_at is not None:
        return _row(workload, "CANCELLED", admitted.since, deleted_at.timestamp())
    return None


def _row(workload: Workload, state: str, start: float, end: float) -> HistoryRow:
    meta, spec, total, pod_sets = workload.metadata, workload.spec, Counter[str](), []
    for each in spec.pod_sets:
        shape = template_shape(bytes(each.template), meta.scope)
        sizes = {name.removeprefix(NO_DOMAIN): size for name, size in shape.requests.plain}
        total.update({name: size * each.count for name, size in sizes.items()})
        written, recorded = shape.spec(), RecordedPodSet.of(each.count, sizes)
        recorded.node_selector, recorded.tolerations = written.node_selector, written.tolerations
        recorded.node_affinity = written.affinity.node_affinity if written.affinity else None
        recorded.topology_request = each.topology_request
        pod_sets.append(recorded)
    if not pod_sets:
        raise FieldError("spec.podSets", "is empty")
    return HistoryRow(
        job_id=str(workload),
        user="/".join(filter(None, (meta.scope, meta.labels.get(names.USER)))),
        vc=f"{meta.scope}/{spec.queue_name}",
        gpu_num=sum(size for name, size in total.items() if is_gpu(name)),
        cpu_num=math.ceil(total["cpu"] / 1000),
        state=state,
        submit_time=int(meta.creation_timestamp.timestamp() if meta.creation_timestamp else start),
        duration=max(0, int(end - start)),
        start_time=int(start),
        time_limit=spec.maximum_execution_time_seconds,
        priority=spec.priority or 0,
        uid=meta.uid,
        pod_sets=msgspec.json.encode(pod_sets).decode(),
    )
