"""Gated admission, changed priorities, retention, prebuilt Workloads and admission fair sharing."""

from berth.api import names
from testbed.objects import manifest
from testbed.queues import (
    GROUP,
    condition,
    local_queue,
    marks,
    preempts,
    priority_class,
    workload,
)
from tests.differential.kueue.random_queues import Quotas
from tests.differential.kueue.scenarios import compare

RETENTION = {"objectRetentionPolicies": {"workloads": {"afterFinished": "30m"}}}
# Usage hardly decays in a run, so it is half of all that has been admitted.
BY_USAGE = {
    "admissionFairSharing": {"usageHalfLifeTime": "9999h", "usageSamplingInterval": "9999h"}
}


class Edits(Quotas):
    """Between arrivals and departures, `edit` may change a Workload that is still there."""

    def steps(self):
        living, steps = [], []
        for step in super().steps():
            steps.append(step)
            (living.append if step[0] == "create" else living.remove)(step[1])
            if living and self.sometimes(0.5):
                steps += self.edit(living)
        return steps[:40]


class Gated(Edits):
    def __init__(self, rng, prefix):
        super().__init__(rng, prefix)
        self.gated = []

    def workload(self, name):
        made = super().workload(name)
        if self.sometimes(0.5):
            made["metadata"]["annotations"] = {names.GATED_BY: "example.com/a,example.com/b"}
            self.gated += [(made, "example.com/b"), (made, None)][self.sometimes(0.7) :]
        return made

    def edit(self, living):
        for made, gates in self.gated:
            if made in living:
                self.gated.remove((made, gates))
                return [["patch", made, {"metadata": {"annotations": {names.GATED_BY: gates}}}, ""]]
        return []


class Priorities(Edits):
    """Each Workload has a class of its own, since Kueue updates those of one class in any order."""

    def __init__(self, rng, prefix):
        super().__init__(rng, prefix)
        self.classes = {
            f"{prefix}w{n}": priority_class(f"{prefix}c{n}", rng.randint(0, 3)) for n in range(40)
        }

    @classmethod
    def generate(cls, rng, prefix):
        scenario = super().generate(rng, prefix)
        made = [step[1] for step in scenario.steps if step[0] == "create"]
        used = {each["spec"]["priorityClassRef"]["name"] for each in made}
        kept = (e for e in scenario.objects if "value" not in e or e["metadata"]["name"] in used)
        return scenario._replace(objects=list(kept))

    def objects(self):
        return [*super().objects(), *self.classes.values()]

    def workload(self, name):
        made, own = super().workload(name), self.classes[name]
        reference = {"group": GROUP, "kind": own["kind"], "name": own["metadata"]["name"]}
        made["spec"] |= {"priority": own["value"], "priorityClassRef": reference}
        return made

    def edit(self, living):
        own = self.classes[self.rng.choice(living)["metadata"]["name"]]
        return [["patch", own, {"value": self.rng.randint(-1, 4)}, ""]]


class Retained(Quotas):
    """A Workload finishes either long ago, or so far ahead that it is never deleted."""

    def departure(self, leaving):
        when = {"lastTransitionTime": f"{self.rng.choice([2020, 2200])}-01-01T00:00:00Z"}
        finished = condition("Finished", reason="Succeeded") | when
        return ["patch", leaving, {"status": {"conditions": [finished]}}, "/status"]


class Prebuilt(Edits):
    """A Job that does not match its Workload finishes it. Nothing is preempted."""

    def __init__(self, rng, prefix):
        super().__init__(rng, prefix)
        self.taken = []

    def policies(self):
        return super().policies() | {"preemption": preempts()}

    def workload(self, name):
        part = self.pod_set("main")
        part["template"]["spec"]["restartPolicy"] = "Never"
        part["template"]["spec"]["containers"][0] |= {  # As the API server defaults a Job's.
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
        }
        return workload(name, self.rng.choice(self.queues), [part], self.rng.randint(0, 3))

    def edit(self, living):
        if (made := self.rng.choice(living)) in self.taken:
            return []
        self.taken.append(made)
        name, (part,) = made["metadata"]["name"], made["spec"]["podSets"]
        labels = marks(queue_name=made["spec"]["queueName"], prebuilt_workload_name=name)
        size = part["count"] + self.sometimes(0.5)
        spec = {"suspend": True, "parallelism": size, "template": part["template"]}
        job = manifest("batch/v1", "Job", f"{name}-job", metadata={"labels": labels}, spec=spec)
        return [["create", job]]


class ByUsage(Quotas):
    """The weights keep any two LocalQueues' usage apart, since the clock would break a tie."""

    def objects(self):
        found, weights = super().objects(), ["1", "1370m", "710m"]
        self.queues = [f"{name}-{n}" for name in self.queues[:2] for n in range(3)]
        for n, name in enumerate(self.queues):
            weight = {"weight": weights[n % 3]}
            found.append(local_queue(name, clusterQueue=name[:-2], fairSharing=weight))
        return found

    def policies(self):
        scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
        return super().policies() | {"admissionScope": scope}


def test_gated_admission(kueue):
    assert compare(kueue, Gated.generate, RETENTION)["InClusterQueue"]


def test_changed_priorities(kueue):
    assert compare(kueue, Priorities.generate, RETENTION)["InClusterQueue"]


def test_retention(kueue):
    assert compare(kueue, Retained.generate, RETENTION)["finished"]


def test_prebuilt_workloads(kueue):
    assert compare(kueue, Prebuilt.generate, RETENTION)["finished"]


def test_admission_fair_sharing(kueue):
    assert compare(kueue, ByUsage.generate, BY_USAGE)["InClusterQueue"]
