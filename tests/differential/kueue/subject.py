"""berth's admission, in the live mode, given the objects that Kueue was given."""

import msgspec

from berth.admission.jobs.objects import MEMBER, tree_of
from berth.admission.workload.status_update import moment
from berth.api.codec.merge_patch import as_tree, merged
from berth.api.jobs.kinds import JOB_KINDS, RUNTIME_KINDS
from berth.api.kinds import POLICIES, STATEFUL_SET
from berth.api.kueue.kinds import KINDS
from berth.cluster.changes import Listed
from berth.cluster.scheduler import Scheduler
from testbed.queues import VERSION, kueue_config
from testbed.world import START, StrictSimulator
from tests.differential.kueue.cluster import MOST_ROUNDS, awaits_release, released
from tests.helpers import load, parse


def key_of(obj):
    return obj["kind"], obj["metadata"]["name"]


def parsed(obj):
    others = {each.name: each for each in (MEMBER, STATEFUL_SET, *RUNTIME_KINDS, *POLICIES)}
    kind = (KINDS | JOB_KINDS | others).get(obj["kind"])
    return kind.parse(msgspec.json.encode(obj)) if kind else parse(msgspec.to_builtins(obj))


class Berth(StrictSimulator):
    """It admits on quota alone, as Kueue does. Every write is stored at once."""

    def __init__(self, config=None, now=START):
        admission = load(kueue_config() | (config or {})).queues.config
        super().__init__(Scheduler(admission=admission), now)
        self.scheduler.apply(Listed(now))
        self._given = {}

    def create(self, obj):
        """An object that Kueue's API server stored keeps its uid, and so its Workload's name."""
        identity = {"uid": obj["metadata"]["name"], "creationTimestamp": moment(self.now)}
        self._store(merged({"metadata": identity}, obj))

    def patch(self, obj, patch, subresource=""):
        self._store(merged(self.get(obj), patch))

    def remove(self, obj):
        self.delete(parsed(self.get(obj)))
        self._given.pop(key_of(obj), None)

    def get(self, obj):
        """With berth's edits."""
        kind, name = key = key_of(obj)
        if kind == "Workload":
            return self.workloads(lambda each: each.name == name)[0]
        jobs = self.scheduler.jobs
        known = {(each.kind, each.name): job for each, job in jobs.jobs.items()}
        known |= {("Pod", each.pod.name): each for each in jobs.members.values()}
        return tree_of(known[kind, name]) if key in known else self._given[key]

    def workloads(self, is_wanted=lambda workload: True):
        found = (each.workload for each in self.scheduler.admission.view.workloads())
        return [
            {"apiVersion": VERSION, "kind": "Workload", **as_tree(each)}
            for each in sorted(filter(is_wanted, found), key=lambda each: each.name)
        ]

    def settle(self, cycles=0, leaving_order=0, rests=True):
        """Gives the Workloads that were evicted. Those with no job leave after a while."""
        evicted = []
        for _ in range(MOST_ROUNDS):
            self.wait(1.5)
            found = self.workloads(lambda each: each.status.condition("Evicted"))
            if not (leaving := list(filter(awaits_release, found))):
                break
            evicted += leaving
            self.try_heads_again(cycles)
            for each in leaving[:: leaving_order or 1]:
                self.patch(each, {"status": released(each, self.now)})
                if not rests:
                    self.scheduler.admission.cycle(self.now)
                elif leaving_order:
                    self.run()
                    self.try_heads_again(cycles)
        return evicted

    def try_heads_again(self, cycles):
        """berth rests once a cycle would repeat an earlier one. Kueue goes on."""
        engine = self.scheduler.admission
        for _ in range(cycles):
            for tree in engine._hierarchy.trees:
                engine._queues.mark_changed(tree)
            engine.cycle(self.now)

    def _store(self, obj):
        self._given[key_of(obj)] = obj
        self.update(parsed(obj))
