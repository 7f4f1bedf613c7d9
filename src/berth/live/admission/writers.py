"""Each writer takes a key, and works out what to write only when the key's turn has come."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from berth.admission.decisions import UpdateQueue
from berth.admission.job_keys import JobKey
from berth.admission.jobs.interface import without_finalizer
from berth.admission.jobs.objects import MEMBER
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.kind import Kind
from berth.api.codec.merge_patch import as_tree, difference
from berth.api.kueue.common import Resource
from berth.api.kueue.kinds import KINDS, TYPES, WORKLOAD
from berth.cluster.changes import ReservationRefused, ReservationUnsent, Retry
from berth.cluster.scheduler import Scheduler
from berth.kube.client.retry import Refused
from berth.live.admission.mutation_cache import MutationCache
from berth.live.admission.recorder import Recorder
from berth.live.runner import now

log = logging.getLogger(__name__)

_AFTER_REFUSAL = 10.0
_PODS_AT_ONCE = 16


class Writers:
    """The writes for one Workload, one job and one queue."""

    def __init__(
        self,
        scheduler: Scheduler,
        caches: Mapping[Kind, MutationCache],
        recorder: Recorder,
        wake: Callable[[], None],
    ) -> None:
        self._scheduler, self._engine = scheduler, scheduler.admission
        self._caches, self._recorder, self._wake = caches, recorder, wake
        self._warnings: dict[JobKey, str] = {}
        self._in_doubt: set[str] = set()  # Those whose reservation was sent, to no known end.

    def takes_back(self, uid: str) -> bool:
        """A victim whose reservation was never sent needs no write at all."""
        known = self._engine.view.workload(uid)
        if known is None or not (known.is_reserving and known.preemption) or uid in self._in_doubt:
            return False
        self._scheduler.apply(ReservationUnsent(uid))
        return True

    async def workload(self, uid: str) -> None:
        if self.takes_back(uid):
            return
        new = self._engine.next_version(uid, now())
        if new is None or (known := self._engine.view.workload(uid)) is None:
            self._in_doubt.discard(uid)
            return
        old = known.workload
        subject = ObjectRef(WORKLOAD, old.metadata)
        if new.spec.active != old.spec.active:
            change = Write("patch", subject, {"spec": {"active": new.spec.active}})
        else:
            status = difference(as_tree(old.status), as_tree(new.status))
            change = Write("patch status", subject, {"status": status})
        if known.is_reserving:
            self._in_doubt.add(uid)
        try:
            is_written = await self._caches[WORKLOAD].write(change)
        except Refused as refusal:
            self._scheduler.apply(Retry(uid, now() + _AFTER_REFUSAL))
            if known.is_reserving and not refusal.may_have_landed:
                log.warning("cannot reserve quota for Workload %s: %s", old, refusal)
                self._scheduler.apply(ReservationRefused(uid, str(refusal)))
            raise
        self._in_doubt.discard(uid)
        if is_written:
            self._recorder.written(old, new, known.preemption, now())
            log.debug("Workload %s: %s", old, change.body)
        else:
            self._scheduler.apply(Retry(uid))

    async def job(self, key: JobKey) -> None:
        scheduler = self._scheduler
        step = scheduler.reconcile(key, now())
        self._wake()  # What it reported of the job need not wait for the writes.
        try:
            if not await self._change_all(step.changes):
                # It may have met another job's Workload, of which it hears nothing.
                scheduler.apply(Retry(key))
        except Refused as refusal:
            scheduler.apply(Retry(key, now() + _AFTER_REFUSAL))
            # A conflict lasts only where the Workload's name is another's.
            is_race = refusal.status == 409 and scheduler.jobs.has_workload(key)
            is_busy = refusal.may_have_landed or refusal.status == 429
            if not (is_race or is_busy) and (job := scheduler.jobs.job(key, now())):
                self.warn(key, JobEvent(job.subject, "WriteRefused", str(refusal), True))
            raise
        self.warn(key, step.refusal)

    async def requests(self, uid: str) -> None:
        """One at a time, so that a refusal can say what it is about."""
        for change in self._engine.request_writes(uid):
            try:
                if not await self._change(change):
                    self._scheduler.apply(Retry(uid))
            except Refused as refusal:
                self._scheduler.apply(Retry(uid, now() + _AFTER_REFUSAL))
                known, (kind, meta) = self._engine.view.workload(uid), change.subject
                if known and change.verb == "create" and not refusal.may_have_landed:
                    message = f'Error creating {kind.name} "{meta.name}": {refusal}'
                    self._engine.note_request_refusal(uid, message)
                    about = ObjectRef(WORKLOAD, known.workload.metadata)
                    self._recorder.note(JobEvent(about, "FailedCreate", message, True))
                raise
            self._engine.note_request_refusal(uid, "")

    async def queue(self, update: UpdateQueue) -> None:
        """A finalizer while the object may be in use, and its status."""
        kind = update.kind
        for changes_of in self._protection, self._status:
            self._engine.refresh(now())
            if (obj := self._engine.view.objects(TYPES[kind]).get(update.path)) is None:
                return
            try:
                await self._change_all(changes_of(kind, obj))
            except Refused:
                self._scheduler.apply(Retry(update, now() + _AFTER_REFUSAL))
                raise

    def warn(self, key: JobKey, notice: JobEvent | None) -> None:
        """Once, for as long as it holds."""
        earlier = self._warnings.pop(key, None)
        if notice is not None:
            self._warnings[key] = notice.message
            if notice.message != earlier:
                log.warning("%s: %s", key, notice.message)
                self._recorder.note(notice)

    def _protection(self, kind: str, obj: Resource) -> list[Write]:
        subject, finalizers = ObjectRef(KINDS[kind], obj.metadata), obj.metadata.finalizers
        if (names.IN_USE in finalizers) != obj.is_deleted:
            return []
        users = self._engine.statuses.users_of(obj)
        if users is None or (obj.is_deleted and users):
            return []
        added = Write("patch", subject, {"metadata": {"finalizers": [*finalizers, names.IN_USE]}})
        return without_finalizer(subject, names.IN_USE) or [added]

    def _status(self, kind: str, obj: Resource) -> list[Write]:
        old, new = getattr(obj, "status", None), self._engine.statuses.status_of(obj, now())
        if new is None or new == old:
            return []
        patch = {"status": difference(as_tree(old), as_tree(new))}
        return [Write("patch status", ObjectRef(KINDS[kind], obj.metadata), patch)]

    async def _change_all(self, changes: list[Write]) -> bool:
        """Gives whether all were made. A pod whose change is refused holds up no other."""
        refusal, are_made = None, True
        for first in range(0, len(changes), _PODS_AT_ONCE):
            batch = map(self._change, changes[first : first + _PODS_AT_ONCE])
            for outcome in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(outcome, Refused) and not outcome.may_pass:
                    refusal = refusal or outcome
                elif isinstance(outcome, BaseException):
                    raise outcome
                else:
                    are_made &= outcome
        if refusal is not None:
            raise refusal
        return are_made

    async def _change(self, change: Write) -> bool:
        kind, meta = change.subject
        member = self._scheduler.jobs.members.get(meta.uid) if kind is MEMBER else None
        if is_made := await self._caches[kind].write(change):
            for notice in change.events:
                self._recorder.note(notice)
                if kind is WORKLOAD and change.verb == "create":
                    self._recorder.created_workload(notice.about, now())
            if member and "schedulingGates" in (spec := change.body.get("spec", {})):
                left = {each["name"] for each in spec["schedulingGates"] or ()}
                self._count_ungating(meta.uid, set(member.pod.shape.gates) - left)
        return is_made

    def _count_ungating(self, pod_uid: str, gates: set[str]) -> None:
        jobs = self._scheduler.jobs
        key = jobs.key_of(pod_uid)
        if key and (workload := next((e for e in jobs.workloads_of(key) if e.may_run), None)):
            self._recorder.ungated(gates, workload, key.is_group or key.is_serving, now())
