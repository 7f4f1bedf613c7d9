"""Suggestions for a queued job in a large cluster, where admitting afresh would take too long."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from berth.admission.queries import WorkloadView
from berth.api.core.node import Node
from berth.api.errors import FieldError
from berth.api.kueue.queues import Topology
from berth.cluster.changes import Deleted, Updated
from berth.cluster.explain.pod import victim_name
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions.asked import Asked
from berth.planning.suggestions.change import Changes
from berth.planning.suggestions.job_fixes import JobFixes
from berth.planning.suggestions.node_changes import NodeChanges
from berth.planning.suggestions.queue_changes import JobChange, edited_workload
from berth.planning.suggestions.search import CandidateFix, OutOfTrials, Start
from berth.pods.trial import Trial

# In trials of a Workload. Counts, not seconds, so that the same input gives the same suggestions.
_EFFORT = 4_000
_COST_OF_A_TRIAL, _COST_OF_FIXES = 5, 200
_WORKLOADS_A_TRIAL = 25  # A changed queue makes admission look at every Workload again.


class JobInItsTurn:
    """A job as the subject of a search, in a Scheduler that is at rest and decides no more.

    The jobs ahead of it in its queue take what they can. Those of other queues stay as they are.
    """

    def __init__(
        self,
        inputs: Inputs,
        scheduler: Scheduler,
        job: WorkloadView,
        can_shrink: bool,
        now: float,
        asked: Asked,
    ) -> None:
        self._inputs, self._scheduler, self._job = inputs, scheduler, job
        self._can_shrink, self._now, self._asked = can_shrink, now, asked
        self._starts: dict[Changes, Start | None] = {}
        self._effort = _EFFORT
        self.has_missed_fixes = False

    def attempt(self, changes: Changes) -> Start | None:
        if changes not in self._starts:
            self._spend(_COST_OF_A_TRIAL)
            self._starts[changes] = None
            with suppress(FieldError), self._changed(changes) as trial:
                turn, tried = self._scheduler.admission.explainer.in_its_turn(self._job.uid, trial)
                self._effort -= tried
                if turn is not None and turn.is_viable:
                    victims = *map(str, turn.victims), *map(victim_name, turn.pod_victims)
                    self._starts[changes] = Start(preempted=tuple(sorted(set(victims))))
        return self._starts[changes]

    def candidate_fixes(self, changes: Changes, focus: None) -> list[CandidateFix]:
        self._spend(_COST_OF_FIXES)
        with suppress(FieldError), self._changed(changes):
            job = self._scheduler.admission.view.workload(self._job.uid)
            assert job is not None
            fixes = JobFixes(
                self._inputs,
                self._scheduler,
                job,
                self._can_shrink,
                is_alone=True,
                asked=self._asked,
            )
            found = list(map(CandidateFix, fixes))
            self.has_missed_fixes |= fixes.is_cut_short
            return found
        return []

    def _spend(self, cost: int) -> None:
        if self._effort <= 0:
            raise OutOfTrials
        self._effort -= cost

    @contextmanager
    def _changed(self, changes: Changes) -> Iterator[Trial]:
        """Admission has no trial, so it is told of each changed object, and then of the old one."""
        scheduler, nodes = self._scheduler, NodeChanges.of(changes)
        pairs: list[tuple[object, object]] = [*self._queue_objects(changes)]
        if pairs:
            self._effort -= scheduler.admission.view.workload_count // _WORKLOADS_A_TRIAL
        if (workload := edited_workload(self._job.workload, changes)) != self._job.workload:
            pairs.append((self._job.workload, workload))
        if scheduler.admission.view.objects(Topology):
            changed: list[Node] = [*nodes.opened, *(each.node for each in nodes.added)]
            pairs += ((scheduler.pods.nodes.get(each.name), each) for each in changed)
        self._effort -= nodes.size
        try:
            for _, new in pairs:
                scheduler.apply(Updated(new, "admission"))
            scheduler.admission.refresh(self._now)
            with scheduler.trial() as trial:
                nodes.make(scheduler.pods, trial)
                yield trial
        finally:
            for old, new in pairs:
                scheduler.apply(Updated(old, "admission") if old else Deleted(new, "admission"))

    def _queue_objects(self, changes: Changes) -> Iterator[tuple[object, object]]:
        """Each that is changed, as it was and as it is to be."""
        given = self._inputs.queues
        queues = dataclasses.replace(given, objects=dict(given.objects))
        for each in changes:
            if not (isinstance(each, JobChange) or NodeChanges.includes(each)):
                each.edit_cluster(dataclasses.replace(self._inputs, queues=queues))
        for key, new in queues.objects.items():
            if new is not given.objects[key]:
                yield given.objects[key], new
