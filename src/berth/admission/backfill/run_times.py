"""How long a Workload should run, from its limit and from Workloads that have finished.

Every answer follows from the stored Workloads and the time, so a restart changes none, as long as
the finished Workloads still exist.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from berth.admission.workload.info import JobTerms, RecentRuns, Timing, WorkloadInfo
from berth.api import names
from berth.api.kueue.workload import Workload

TermsOf: TypeAlias = Callable[[Workload], JobTerms]

GUESS = 3600.0  # For a job with no limit, whose user has finished none.
STOPPING = 30.0  # For one that is being stopped: a pod's default grace period.

_RUNS_KEPT, _GROUPS_KEPT = 10, 20_000
_NO_LIMIT = 14 * 86_400.0  # What counts as the limit where only limits count.
_GROWTH = 4  # Run times have a long tail, so a job that outruns its like is far from done.
_LONGEST_OVERRUN = 86_400.0
_DID_NOT_END = ("FailedToStart", "OutOfSync", "OwnerNotFound", "WorkloadSliceReplaced")


class RunRecord(NamedTuple):
    """A change: what another engine knows of run times, for a copy that has none of its jobs."""

    terms: dict[str, JobTerms]  # By the Workload's uid.
    runs: dict[Hashable, tuple[tuple[float, ...], tuple[str, ...]]]  # Seconds and uids, by group.


class RunTimes:
    """Learns from each Workload that finishes, and predicts the others."""

    def __init__(self, terms_of: TermsOf) -> None:
        self._terms_of = terms_of
        self._groups: WeakValueDictionary[Hashable, RecentRuns] = WeakValueDictionary()
        self._kept: dict[RecentRuns, None] = {}  # Those that have runs, the stalest first.
        self._given: dict[str, JobTerms] = {}
        self.finished: list[WorkloadInfo] = []  # Since the last `learn`.

    def learn(self) -> None:
        """Call it once their jobs are known too."""
        runs = []
        for info in self.finished:
            status = info.workload.status
            began, ended = status.condition("Admitted"), status.condition("Finished")
            if began and ended and ended.reason not in _DID_NOT_END:
                runs.append((ended.since, info.uid, max(1.0, ended.since - began.since), info))
        self.finished.clear()
        for _, uid, seconds, info in sorted(runs, key=lambda each: each[:2]):
            for group in self.timing(info).wider:
                uids = (*group.uids[1 - _RUNS_KEPT :], uid)
                self._keep(group, (*group.seconds[1 - _RUNS_KEPT :], seconds), uids)
        while len(self._kept) > _GROUPS_KEPT:
            del self._kept[next(iter(self._kept))]

    def _keep(self, group: RecentRuns, seconds: tuple[float, ...], uids: tuple[str, ...]) -> None:
        group.seconds, group.mean, group.uids = seconds, sum(seconds) / len(seconds), uids
        runs = group.ascending = tuple(sorted(seconds))
        sums = enumerate(accumulate(reversed(runs)), 1)
        group.means_from = tuple([math.ceil(total / count) for count, total in sums][::-1])
        self._kept.pop(group, None)
        self._kept[group] = None

    def record(self, infos: Iterable[WorkloadInfo]) -> RunRecord:
        """All that bears on these Workloads."""
        found = RunRecord({}, {})
        for info in infos:
            found.terms[info.uid] = self._terms(info)
            for group in self.timing(info).wider:
                if group.seconds:
                    found.runs[group.key] = group.seconds, group.uids
        return found

    def adopt(self, record: RunRecord) -> None:
        """Before its Workloads are read."""
        self._given |= record.terms
        for key, runs in record.runs.items():
            self._keep(self._group(key), *runs)

    def timing(self, info: WorkloadInfo) -> Timing:
        return info.timing or self.read(info)

    def read(self, info: WorkloadInfo) -> Timing:
        """Reads the Workload and its job afresh."""
        workload = info.workload
        terms = self._terms(info)
        spec, namespace = workload.spec, workload.metadata.scope
        user = user_of(workload, terms)
        allowed = spec.maximum_execution_time_seconds or math.inf
        limit = min(allowed, terms.deadline)
        size = tuple([each.quota_requests for each in info.total_requests.pod_sets])
        counts = tuple([each.count for each in spec.pod_sets])
        keys: list[Hashable] = [(namespace, user, size, counts, limit)]
        if limit == math.inf:  # A job's own limit says more than jobs that are unlike it do.
            keys += (namespace, user), namespace
        wider = () if terms.is_service else tuple(map(self._group, keys))
        left = max(1.0, allowed - (workload.status.accumulated_past_execution_time_seconds or 0))
        info.timing = Timing(min(left, limit), left, wider[:2], wider, terms.is_service)
        return info.timing

    def _terms(self, info: WorkloadInfo) -> JobTerms:
        return self._given.get(info.uid) or self._terms_of(info.workload)

    def _group(self, key: Hashable) -> RecentRuns:
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = RecentRuns(key)
        return group

    def predicted(self, info: WorkloadInfo) -> float:
        """In seconds. Infinite if it has no limit and nothing like it has finished."""
        timing = info.timing or self.read(info)
        for group in timing.groups:
            if group.seconds:
                return group.mean if group.mean < timing.limit else timing.limit
        return timing.limit

    def guessed(self, info: WorkloadInfo) -> float:
        """As `predicted`, but infinite only for a service."""
        seconds = self.predicted(info)
        return GUESS if seconds == math.inf and not self.timing(info).is_service else seconds

    def declared(self, info: WorkloadInfo) -> float:
        """By its limit alone."""
        timing = info.timing or self.read(info)
        return _NO_LIMIT if timing.limit == math.inf and not timing.is_service else timing.limit

    def has_basis(self, info: WorkloadInfo) -> bool:
        timing = self.timing(info)
        return timing.limit < math.inf or any(group.seconds for group in timing.wider)

    def age(self, info: WorkloadInfo, now: float) -> float:
        """For how many seconds it has run."""
        return now - _began(info, now) if info.charge else 0.0

    def predicted_end(self, info: WorkloadInfo, now: float) -> float:
        """Of one that has quota. Infinite with no basis, as when it has far outrun its like.

        Its namespace's jobs count too, or a new user's name on each job would hide its end.
        """
        return self._end(info, now, self.timing(info).wider, math.inf, _LONGEST_OVERRUN)

    def limited_end(self, info: WorkloadInfo, now: float) -> float:
        """As `predicted_end`, but infinite without a limit."""
        return math.inf if self.timing(info).limit == math.inf else self.predicted_end(info, now)

    def guessed_end(self, info: WorkloadInfo, now: float) -> float:
        return self._end(info, now, self.timing(info).groups, GUESS, math.inf)

    def declared_end(self, info: WorkloadInfo, now: float) -> float:
        return self._end(info, now, (), _NO_LIMIT, math.inf)

    def _end(
        self,
        info: WorkloadInfo,
        now: float,
        groups: tuple[RecentRuns, ...],
        seconds: float,
        longest_overrun: float,
    ) -> float:
        """`seconds` is the run time of a job with no limit, if none of the groups has a run."""
        timing, began = info.timing or self.read(info), _began(info, now)
        limit = timing.limit
        if info.is_evicted or began + limit <= now:
            return now + STOPPING
        for group in groups:
            if runs := group.ascending:
                if now - began < runs[-1]:
                    mean = group.means_from[bisect_right(runs, now - began)]
                    return began + (mean if mean < limit else limit)
                if limit == math.inf and began + runs[-1] + longest_overrun < now:
                    return math.inf
                seconds = group.mean
                break
        if limit < math.inf or timing.is_service:
            return began + limit
        while began + seconds <= now:
            seconds *= _GROWTH
        return began + math.ceil(seconds) if seconds < math.inf else seconds


def user_of(workload: Workload, terms: JobTerms) -> str:
    return workload.metadata.labels.get(names.USER, terms.user)


def _began(info: WorkloadInfo, now: float) -> float:
    began, status = info.reserved_at, info.workload.status
    if status.admission_checks:
        admitted = status.condition("Admitted")
        began = admitted.since if admitted else now
    return began if began < now else now
