"""Follows the jobs and pods that own Workloads, for what they say of their run times."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from msgspec import Raw

from berth.admission.job_keys import job_key_of
from berth.admission.jobs.objects import member_of
from berth.admission.jobs.terms import group_terms, job_terms, pod_terms
from berth.admission.workload.info import JobTerms
from berth.api import kinds, names
from berth.api.codec.kind import Kind
from berth.api.codec.wire import Identity, Owner
from berth.api.core.pod import parse_pod
from berth.api.errors import FieldError
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.jobs.serving import StatefulSet
from berth.api.kueue.workload import Workload

_MOST_GONE = 100_000  # A job is deleted before its Workload is, and may be seen so much earlier.


def owner_kinds() -> list[Kind]:
    """Those that may own a Workload. A pod that is queued itself is given its queue's label."""
    pods = replace(kinds.POD, parse=lambda data: member_of(parse_pod(data), data))
    sets = replace(kinds.STATEFUL_SET, parse=StatefulSet.parse)
    labelled = (replace(e, field_selector="", label_selector=names.QUEUE) for e in (pods, sets))
    return [*JOB_KINDS.values(), *labelled]


class OwnerWatch:
    """Listens to one kind of owner, and keeps each object's terms by its uid."""

    def __init__(self, kind: Kind, on_news: Callable[[], None]) -> None:
        self.kind, self._on_news, self.is_listed = kind, on_news, False
        self.terms: dict[str, JobTerms] = {}
        self._present: set[str] = set()
        self._gone: deque[str] = deque()

    def changed(self, identity: Identity, data: Raw) -> None:
        is_new = identity.uid not in self.terms
        read = pod_terms if self.kind.name == kinds.POD.name else job_terms
        try:
            self.terms[identity.uid] = read(self.kind.parse(data))
        except FieldError:
            self.terms[identity.uid] = JobTerms()
        self._present.add(identity.uid)
        if is_new:
            self._on_news()

    def deleted(self, identity: Identity) -> None:
        self._retire(identity.uid)

    def listed(self, uids: set[str]) -> None:
        for uid in self._present - uids:
            self._retire(uid)
        self.is_listed = True
        self._on_news()

    def unserved(self) -> bool:
        self.listed(set())
        return True

    def _retire(self, uid: str) -> None:
        self._present.discard(uid)
        self._gone.append(uid)
        if len(self._gone) > _MOST_GONE:
            self.terms.pop(self._gone.popleft(), None)


def terms_seen(
    workload: Workload, watches: dict[str, OwnerWatch], on_unread: Callable[[Owner], None]
) -> JobTerms | None:
    """`watches` are by kind. None if the Workload's job is watched, and has not been seen."""
    owners = workload.metadata.owner_references
    if key := job_key_of(workload):
        kind = kinds.POD.name if key.is_plain else key.kind
        owners = tuple(each for each in owners if each.kind == kind)
    if not owners:
        return JobTerms()
    if key is None or (watch := watches.get(owners[0].kind)) is None:
        on_unread(owners[0])
        return JobTerms()
    found = [watch.terms[each.uid] for each in owners if each.uid in watch.terms]
    return group_terms(found) if found else None
