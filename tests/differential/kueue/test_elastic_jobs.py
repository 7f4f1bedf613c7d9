"""Elastic jobs: their slices, the edits to them, and their pods' gates."""

import re
from collections import Counter

from berth.api import names
from testbed.job_kinds import GPU, operated
from testbed.objects import manifest, owned_by
from testbed.queues import cluster_queue, flavor, group, job, local_queue, pod_set, workload
from tests.differential.kueue import scenarios
from tests.differential.kueue.cluster import admission_of, condition_of
from tests.differential.kueue.jobs import Pair
from tests.differential.kueue.random_queues import STEPS, Quotas
from tests.differential.kueue.scenarios import compare, tally
from tests.differential.kueue.test_operated_jobs import CONFIG, CRDS

ELASTIC = {names.ELASTIC: "true"}


def sizes(workloads):
    """Of the last pod set of each slice that has not finished, and whether that has quota."""
    return sorted(
        (each["spec"]["podSets"][-1]["count"], bool(admission_of(each)))
        for each in workloads
        if not condition_of(each, "Finished")
    )


def scale(pair, obj, patch):
    """A slice is named from its job's generation, which only the API server counts."""
    stored = pair.kueue.patch(obj, patch)
    assert "refused" not in stored, stored
    pair.berth.patch(obj, patch | {"metadata": {"generation": stored["metadata"]["generation"]}})


def unlisted(mismatches):
    listed = (
        # Kueue copies into a later slice what the start added to the job's template.
        r"workloads.*\.template\.(metadata|spec\.nodeSelector)",
        r"workloads.*finalizers: Kueue has .*, berth has None",  # On a slice that was replaced.
        r"raycluster-podset-replica-sizes",
        # Kueue's webhook gates a RayJob's pods in the RayCluster that it makes.
        r"ray\.spec\.(rayClusterSpec|submitterPodTemplate).*schedulingGates: Kueue has None",
    )
    return [each for each in mismatches if not re.search("|".join(listed), each)]


def test_a_job_grows_and_shrinks_as_it_runs(kueue):
    pair = Pair(kueue, CONFIG, webhooks=True, crds=CRDS)
    train = job("train", "main", 1, 2, notes=ELASTIC, completions=99)
    pair.create(flavor(nodeLabels={"pool": "a"}), cluster_queue("main", 4), local_queue("main"))
    pair.create(train)
    pair.compare("started", train, until=lambda found: sizes(found) == [(2, True)])
    stored = pair.kueue.get(train)
    template, pods = stored["spec"]["template"], []
    for number in range(5):
        metadata = template["metadata"] | owned_by(stored)
        pods.append(
            manifest("v1", "Pod", f"p{number}", "default", metadata=metadata, spec=template["spec"])
        )
    pair.create(*pods)
    for count, expected in (
        (3, [(3, True)]),
        (6, [(3, True), (6, False)]),
        (5, [(3, True), (5, False)]),
        (4, [(4, True)]),
        (1, [(1, True)]),
    ):
        scale(pair, train, {"spec": {"parallelism": count}})
        pair.kueue.workloads(lambda found, expected=expected: sizes(found) == expected)
        pair.kueue.settle()  # Kueue takes gates off in batches.
        pair.compare(f"at {count}", train, *pods)
    gated = [bool(pair.kueue.get(each)["spec"].get("schedulingGates")) for each in pods]
    assert gated == [False, False, False, False, True]
    assert not unlisted(pair.mismatches), "\n".join(unlisted(pair.mismatches))


def test_each_ray_kind_grows(kueue):
    pair = Pair(kueue, CONFIG, webhooks=True, crds=CRDS)
    quota = [group(default={"cpu": 999, "memory": "99Gi", GPU: 999})]
    kinds = "RayCluster", "RayJob", "RayService"
    jobs = [operated(kind, "ray", "main") for kind in kinds]
    for each in jobs:
        each["metadata"]["annotations"] = ELASTIC
    pair.create(flavor(), cluster_queue("main", quota), local_queue("main"), *jobs)
    pair.compare("started", *jobs, until=lambda found: [e[1] for e in sizes(found)] == [True] * 3)
    for each, field in zip(jobs, ("", "rayClusterSpec", "rayClusterConfig"), strict=True):
        spec = pair.kueue.get(each)["spec"]
        groups = spec.get(field, spec)["workerGroupSpecs"]
        patch = {"workerGroupSpecs": [groups[0] | {"replicas": 5}, *groups[1:]]}
        scale(pair, each, {"spec": {field: patch} if field else patch})
    pair.compare("grown", *jobs, until=lambda found: len(found) == 6 and len(sizes(found)) == 3)
    assert not unlisted(pair.mismatches), "\n".join(unlisted(pair.mismatches))


class Slices(Quotas):
    """Each growth is a Workload that names the last. One that has no quota to take over is new."""

    def steps(self):
        rng, living = self.rng, []
        for number in range(STEPS):
            name = f"{self.prefix}w{number}"
            if living and self.sometimes(0.4):
                living.append(self.grown(living.pop(rng.randrange(len(living))), name))
                yield ["create", living[-1]]
            elif self.sometimes(min(len(living) / 10, 0.7)):
                yield self.departure(living.pop(rng.randrange(len(living))))
            else:
                part = pod_set(rng.choice([1, 1, 2]), rng.choice([1, 1, 2]))
                living.append(workload(name, rng.choice(self.queues), [part], rng.randint(0, 3)))
                living[-1]["metadata"]["annotations"] = ELASTIC
                yield ["create", living[-1]]

    def grown(self, old, name):
        (part,), replaces = old["spec"]["podSets"], f"default/{old['metadata']['name']}"
        larger = part | {"count": part["count"] + self.rng.randint(1, 2)}
        metadata = {"name": name, "annotations": ELASTIC | {names.REPLACES: replaces}}
        return old | {
            "metadata": old["metadata"] | metadata,
            "spec": old["spec"] | {"podSets": [larger]},
        }


def exceeds_quota(scenario, holders):
    """Whether more of a flavor is held than all queues and cohorts have."""
    left = Counter()
    for owner in scenario.objects:
        for each in owner["spec"].get("resourceGroups", [{"flavors": []}])[0]["flavors"]:
            left[each["name"]] += int(each["resources"][0]["nominalQuota"])
    made = {each["metadata"]["name"]: each["spec"]["podSets"][0] for _, each in scenario.steps}
    for name, held in holders.items():
        (count, flavors, _), (container,) = (
            held["main"],
            made[name]["template"]["spec"]["containers"],
        )
        left[flavors["cpu"]] -= count * int(container["resources"]["requests"]["cpu"])
    return min(left.values()) < 0


def until_quota_is_exceeded(counts, config, scenario, outcomes):
    """In the cycle that replaces a slice, Kueue may also give its quota to another Workload."""
    for index, each in enumerate(outcomes):
        if isinstance(each, dict) and exceeds_quota(scenario, each["holders"]):
            outcomes[index:] = ["Kueue exceeds its quota"]
            break
    return tally(counts, config, scenario, outcomes)


def test_slices(kueue, monkeypatch):
    monkeypatch.setattr(scenarios, "tally", until_quota_is_exceeded)
    assert compare(kueue, Slices.generate)["InClusterQueue"]
