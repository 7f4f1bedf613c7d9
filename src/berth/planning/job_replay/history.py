"""Turns the Workloads that have ended into the rows of a trace."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Raw

from berth.admission.backfill.run_times import user_of
from berth.admission.workload.info import JobTerms
from berth.api.codec.kind import Kind
from berth.api.codec.wire import Identity, Owner, decode
from berth.api.errors import FieldError
from berth.api.kueue.workload import NO_DOMAIN, Workload, template_shape
from berth.planning.job_replay.history_file import HistoryFile, HistoryRow
from berth.planning.job_replay.history_terms import OwnerWatch, terms_seen
from berth.planning.job_replay.pod_sets import RecordedPodSet, is_gpu
from berth.planning.job_replay.trace import MOST_SECONDS

_WAITS_FOR_JOB = 5.0
_TIMED_OUT = "DeactivatedDueToMaximumExecutionTimeExceeded"


class Recorder:
    """Listens to Workloads. Only one that was admitted and has ended has a run time to record."""

    def __init__(
        self,
        file: HistoryFile,
        owner_kinds: Iterable[Kind],
        clock: Callable[[], float],
        warn: Callable[[str], None],
    ) -> None:
        self._file, self._clock, self._warn = file, clock, warn
        self.owners = {kind.name: OwnerWatch(kind, self._note_owners) for kind in owner_kinds}
        self._running: dict[str, Workload] = {}
        # Watches are not in step, so a Workload may be seen to end before its job is seen at all.
        self._ended: dict[str, tuple[Workload, HistoryRow]] = {}
        self._unread_kinds: set[str] = set()
        self._unreadable: set[str] = set()
        self._news = asyncio.Event()
        self._is_listed = False
        self._failure: OSError | None = None

    async def until_listed(self) -> None:
        await self._until(lambda: self._is_listed and self._are_owners_listed)
        self.flush()

    async def until_failure(self) -> None:
        await self._until(lambda: False)

    def flush(self) -> None:
        """Writes the rows whose jobs were never seen: those were gone already."""
        if self._are_owners_listed:
            for uid in list(self._ended):
                self._write(uid)
        if self._failure is not None:
            raise self._failure

    def changed(self, identity: Identity, data: Raw) -> None:
        was_running = self._running.pop(identity.uid, None)
        if identity.uid in self._file or identity.uid in self._ended:
            return
        try:
            workload = decode(data, Workload)
            if (row := row_of(workload, was_running)) is not None:
                self._add(workload, row)
            elif workload.may_run:
                self._terms(workload)  # If its kind is unread, that is said while it can be mended.
                self._running[identity.uid] = workload
        except FieldError as error:
            self._leave_out(identity, error)

    def deleted(self, identity: Identity) -> None:
        workload = self._running.pop(identity.uid, None)
        if workload is not None and (admitted := workload.status.condition("Admitted")):
            try:
                self._add(workload, _row(workload, "CANCELLED", admitted.since, self._clock()))
            except FieldError as error:
                self._leave_out(identity, error)
        if identity.uid in self._ended:  # A later run could not record it.
            asyncio.get_running_loop().call_later(_WAITS_FOR_JOB, self._give_up_on, identity.uid)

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

    @property
    def _are_owners_listed(self) -> bool:
        return all(each.is_listed for each in self.owners.values())

    def _terms(self, workload: Workload) -> JobTerms | None:
        return terms_seen(workload, self.owners, self._note_unread)

    def _note_unread(self, owner: Owner) -> None:
        if owner.kind not in self._unread_kinds:
            self._unread_kinds.add(owner.kind)
            self._warn(
                f"the deadline and user of each {owner.kind} are left out: history needs list and"
                " watch on that kind when it starts, and --config if a JobKinds file describes it"
            )

    def _note_owners(self) -> None:
        if self._are_owners_listed:
            for uid, (workload, _) in list(self._ended.items()):
                if self._terms(workload) is not None:
                    self._write(uid)
            self._news.set()

    def _add(self, workload: Workload, row: HistoryRow) -> None:
        self._ended[row.uid] = workload, row
        if self._are_owners_listed and self._terms(workload) is not None:
            self._write(row.uid)

    def _give_up_on(self, uid: str) -> None:
        if uid in self._ended:
            self._write(uid)

    def _write(self, uid: str) -> None:
        workload, row = self._ended.pop(uid)
        row = with_terms(row, workload, self._terms(workload) or JobTerms())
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


def with_terms(row: HistoryRow, workload: Workload, terms: JobTerms) -> HistoryRow:
    """Adds what backfill reads from the Workload's job."""
    return row._replace(
        user="/".join(filter(None, (workload.metadata.scope, user_of(workload, terms)))),
        deadline=int(min(terms.deadline, MOST_SECONDS)) if terms.deadline < math.inf else None,
        service=int(terms.is_service),
    )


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
        user=meta.scope,
        vc=f"{meta.scope}/{spec.queue_name}",
        gpu_num=sum(size for name, size in total.items() if is_gpu(name)),
        cpu_num=math.ceil(total["cpu"] / 1000),
        state=state,
        submit_time=int(meta.creation_timestamp.timestamp() if meta.creation_timestamp else start),
        duration=max(0, int(end - start)),
        start_time=int(start),
        time_limit=spec.maximum_execution_time_seconds,
        deadline=None,
        service=0,
        priority=spec.priority or 0,
        uid=meta.uid,
        pod_sets=msgspec.json.encode(pod_sets).decode(),
    )
