"""Plays the API server for admission: every write is made at once, in memory."""

import msgspec
from msgspec.structs import replace

from berth.admission.draft import moment
from berth.admission.engine import AdmissionEngine
from berth.admission.entry import Verdict
from berth.admission.jobs.adapter import Change
from berth.admission.jobs.desk import Desk, Key
from berth.admission.jobs.objects import JOB, MEMBER, member_of, parse_job, tree_of
from berth.api.decoding import convert
from berth.api.kueue.workload import Workload
from berth.api.merging import Tree, as_tree, merged
from berth.api.pod import parse_pod
from berth.config.admission import load_admission_config
from berth.offline.queue_inputs import QueueInputs

# Some policies let Workloads preempt one another in a ring, which on a cluster goes on for ever.
_MOST_PREEMPTIONS = 20
_IN_A_RING = Verdict(
    "PendingEvaluation", f"preempted {_MOST_PREEMPTIONS} times over, so it is left out of the run"
)


class QueueStore:
    def __init__(self, inputs: QueueInputs, now: float) -> None:
        self.engine = AdmissionEngine(inputs.config or load_admission_config(), timeless=True)
        self.desk = Desk(self.engine)
        self._inputs, self._now = inputs, now
        self.preemptions: dict[str, int] = {}  # By the victim's uid.
        self.admitted: dict[str, None] = {}  # Those that got quota in this run, in order.
        self.refusals: dict[Key, str] = {}
        self.changed_jobs: set[Key] = set()
        self.deleted_pods: set[str] = set()

    def settle(self, admits: bool) -> None:
        """Jobs are started last, so that one that is preempted in the run has never run."""
        self.engine.refresh(self._now)
        while self.desk.due or self.engine.due:
            while self.desk.due:
                self._tend_job(next(iter(self.desk.due)))
            self._store_drafts()
            while admits and self.engine.cycle(self._now) is not None:
                self._store_drafts()

    def _store_drafts(self) -> None:
        engine = self.engine
        while engine.due:
            uid, _ = engine.due.popitem()
            entry = engine.entries.get(uid)
            # Why a Workload waits is read from the engine, so there is no need to store it.
            if entry is None or (new := engine.draft(uid, self._now, says_why=False)) is None:
                continue
            if entry.reserving is not None:
                self.admitted[uid] = None
            elif entry.preemption is not None:
                self.admitted.pop(uid, None)
                self.preemptions[uid] = self.preemptions.get(uid, 0) + 1
                if self.preemptions[uid] >= _MOST_PREEMPTIONS:
                    engine.set_aside(uid, _IN_A_RING)
            self.desk.update(new)
            if entry.is_evicted and (key := self.desk.key_of(uid)):
                self._tend_job(key)

    def _tend_job(self, key: Key) -> None:
        self.desk.due[key] = None
        while key in self.desk.due:
            del self.desk.due[key]
            step, _ = self.desk.step(key, self._now, is_live=False)
            if step.refusal is not None:
                self.refusals[key] = step.refusal.message
            for change in step.changes:
                if change.subject.kind is JOB:
                    self._change_job(key, change.body)
                elif change.subject.kind is MEMBER:
                    self._change_pod(change)
                else:
                    self._change_workload(change)

    def _change_job(self, key: Key, patch: Tree) -> None:
        old = tree_of(self.desk.jobs[key])
        new = merged(old, patch)
        if new["spec"].get("suspend"):
            new = merged(new, {"status": {"active": None, "ready": None}})
        if new != old:
            self.changed_jobs.add(key)
            self.desk.update(parse_job(msgspec.json.encode(new)))

    def _change_pod(self, change: Change) -> None:
        meta, patch = change.subject.metadata, change.body
        old = self.desk.members[f"{meta.scope}/{meta.name}"]
        if change.verb == "delete":
            self.deleted_pods.add(old.pod.uid)
            patch = {
                "metadata": {"deletionTimestamp": moment(self._now)},
                "status": {"phase": "Failed"},
            }
        data = msgspec.json.encode(merged(tree_of(old), patch))
        new = parse_pod(data)
        pod = replace(
            old.pod,
            labels=new.labels,
            shape=new.shape,
            finished=new.finished,
            terminating=new.terminating,
        )
        self.desk.update(member_of(pod, data))

    def _change_workload(self, change: Change) -> None:
        if change.verb == "create":
            tree = merged(change.body, {"metadata": {"uid": self._inputs.next_uid()}})
            tree["metadata"].setdefault(
                "creationTimestamp", change.subject.metadata.creation_timestamp
            )
        else:
            old = as_tree(self.engine.entries[change.subject.metadata.uid].workload)
            deletion = {"metadata": {"deletionTimestamp": moment(self._now)}}
            tree = merged(old, deletion if change.verb == "delete" else change.body)
            if tree == old:
                return
        workload = convert(merged({}, tree), Workload)
        self.desk.update(
            workload, exists=not workload.is_deleted or bool(workload.metadata.finalizers)
        )
