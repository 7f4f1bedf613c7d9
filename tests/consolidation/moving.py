"""A World in which moves are on, with ReplicaSets, the eviction API and readiness."""

import json
import math
from datetime import UTC, datetime

from berth.api.core.pod import Pod
from berth.api.core.replicas import Replicas
from berth.api.names import MOVED_FROM
from berth.api.registry import KINDS
from berth.cluster.moving.consolidator import Consolidator
from berth.cluster.moving.decisions import (
    EvictToMove,
    MoveDecision,
    MoveEnded,
    PlanEnded,
    PlanFault,
)
from berth.config.consolidation import ConsolidationConfig
from berth.pods.decisions import Bind
from testbed.world import START, World


def time_of(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def readiness(is_ready):
    return {"status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]}}


class Moving(World):
    """Its first pods are a week old. An evicted pod ends in 20 s, and a new one is ready in 10."""

    def __init__(self, *objects, **config):
        self.settings = ConsolidationConfig(**config)
        self.told, self.evictions, self.owners = [], [], set()
        self.refusal, self.starts_in, self.replaces = "", 10, True
        for each in objects:
            if each["kind"] == "Pod" and "nodeName" in each["spec"]:
                each["metadata"].setdefault("creationTimestamp", time_of(START - 7 * 86_400))
        super().__init__(*objects, grace=20)

    def restart(self):
        super().restart()
        for uid in self.owners:
            self.consolidator.update(Replicas(uid, ""), True)

    def of(self, type_):
        return [each for each in self.told if isinstance(each, type_)]

    def results(self):
        return [each.result for each in self.of(MoveEnded)]

    def endings(self):
        return [each.message for each in self.of(PlanEnded)]

    def until_evicted(self, count=1):
        for _ in range(3600):
            if len(self.evictions) < count:
                self.wait(1)
        assert len(self.evictions) == count

    def layout(self):
        """The pods' apps, by node."""
        found = {}
        for pod in self.pods.placed.values():
            if not pod.is_hold:
                found.setdefault(pod.node_name, []).append(pod.labels.get("app", pod.name))
        return {name: sorted(apps) for name, apps in found.items()}

    def run(self, *parts):
        had_work = super().run(*parts)
        while (decisions := self.consolidator.step(self.now)) is not None:
            for each in decisions:
                self.carry_out(each)
            super().run(*parts)
        if self._alarm != (due := self.consolidator.next_due()) or due <= self.now + 1e-6:
            self._alarm = due
            self.later(due - self.now + 1e-6, lambda: None)
        return had_work

    def carry_out(self, decision):
        if isinstance(decision, PlanFault):
            raise decision.error
        if isinstance(decision, MoveDecision):
            self.told.append(decision)
            if isinstance(decision, EvictToMove):
                self._evict(decision.pod)
            return
        if isinstance(decision, Bind) and "+" in (name := decision.pod.name):
            notes = {MOVED_FROM: decision.moved_from} if decision.moved_from else {}
            self._patch_pod(name, {"metadata": {"annotations": notes}} | readiness(False))
            self.later(self.starts_in, lambda: self.set_ready(name))
        super().carry_out(decision)

    def set_ready(self, name):
        if (Pod, name) in self.stored:
            self._patch_pod(name, readiness(True))

    def _evict(self, pod):
        self.evictions.append((self.now, pod))
        if self.refusal:
            self.consolidator.refuse(pod.uid, self.refusal)
            return
        old, name = self._manifests[pod.name], f"{pod.name}+"
        meta = {key: old["metadata"][key] for key in ("namespace", "labels", "ownerReferences")}
        spec = {key: value for key, value in old["spec"].items() if key != "nodeName"}
        new = {"kind": "Pod", "metadata": meta | {"name": name}, "spec": spec}
        self.end_pod(pod.name)
        self.later(1 if self.replaces else math.inf, lambda: self._store(new))

    def _store(self, obj):
        if obj["kind"] in ("Pod", "Workload"):
            obj["metadata"].setdefault("creationTimestamp", time_of(self.now))
        for owner in obj["metadata"].get("ownerReferences", ()):
            if owner["kind"] == "ReplicaSet" and owner["uid"] not in self.owners:
                self.owners.add(owner["uid"])
                self.consolidator.update(Replicas(owner["uid"], ""), True)
        if obj["kind"] == "PodGroup":
            self.update(KINDS[obj["apiVersion"], "PodGroup"].parse(json.dumps(obj).encode()))
        else:
            super()._store(obj)

    def _new_scheduler(self):
        scheduler = super()._new_scheduler()
        self.consolidator, self._alarm = Consolidator(self.settings, scheduler), None
        return scheduler
