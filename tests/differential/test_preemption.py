"""On crowded clusters, berth and the real kube-scheduler choose the same victims and node."""

from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest

from testbed.api import ApiError, eventually, path_of
from testbed.objects import manifest, pod
from tests.differential.comparing import build_cluster, conclude, if_oldest
from tests.random_newer import NewerObjects
from tests.random_objects import NAMESPACES

PODS_A_CLUSTER = 100
PRIORITIES = {"p-min": -(2**31), "p-1": 1, "p-2": 2, "p-50": 50}
SEEN = (
    *("preempts", "several victims", "spares a lower pod", "breaks a budget", "avoids a budget"),
    *("no victims", "still too big", "still skewed", "still repelled", "needs its partner"),
)
STILL = {
    "no victims": "No preemption victims",
    "still too big": "Insufficient",
    "still skewed": "spread constraints",
    "still repelled": "anti-affinity",
    "needs its partner": "match pod affinity",
}


class Crowded(NewerObjects):
    """Placed pods are many and of many priorities, and pods that wait seldom fit as things are."""

    def policies(self):
        yield from super().policies()
        for name, value in PRIORITIES.items():
            yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)

    def node(self, name):
        made = super().node(name)
        made["status"]["allocatable"] |= {
            "cpu": self.choice(["6", "8"]),
            "pods": self.choice(["6", "110"]),
        }
        return made | ({"spec": {}} if self.chance(0.7) else {})

    def pod(self, name, node=None):
        made = super().pod(name, node)
        spec = made["spec"]
        spec["priorityClassName"] = self.choice(
            [*PRIORITIES, "low"] if node else ["p-1", "p-2", "p-50", "high", "high", "high"]
        )
        if self.chance(0.8):
            size = self.choice(["500m", "1", "2"] if node else ["100m", "2", "4", "6"])
            spec["containers"] = [
                spec["containers"][0] | {"resources": {"requests": {"cpu": size}}}
            ]
            spec["affinity"].pop("nodeAffinity", None)
            spec |= {"initContainers": [], "resources": None}
            made.pop("status", None)
        if node:  # Upstream leaves ties between equal times open, so there are none.
            number = int(name.rpartition("-")[2]) * 7919 % 3600
            started = {"startTime": f"2026-01-01T00:{number // 60:02}:{number % 60:02}Z"}
            made["status"] = made.get("status", {}) | started
        return made


@pytest.fixture
def no_evictions(upstream):
    with refusing_evictions(upstream.plane) if upstream.plane else nullcontext():
        yield


@contextmanager
def refusing_evictions(plane):
    """The API server refuses the mark that comes before each eviction."""
    version = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    unmarked = "object.status.?conditions.orValue([]).all(c, c.type != 'DisruptionTarget')"
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/status"]}]},
        "validations": [{"expression": unmarked}],
    }
    binding = {"policyName": "no-evictions", "validationActions": ["Deny"]}
    made = [
        plane.api.create(manifest(version, "ValidatingAdmissionPolicy", "no-evictions", spec=spec)),
        plane.api.create(
            manifest(version, "ValidatingAdmissionPolicyBinding", "no-evictions", spec=binding)
        ),
    ]
    probe = plane.api.create(pod("marked", schedulerName="none"))
    mark = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}

    def is_refused():
        try:
            plane.api.call("PATCH", f"{path_of(probe)}/status?dryRun=All", mark)
        except ApiError:
            return True

    eventually(is_refused, "the policy to apply")
    yield
    probe = plane.api.create(pod("unmarked", schedulerName="none"))
    for each in made:
        plane.api.delete(each)
    eventually(lambda: not is_refused(), "the policy to end")
    plane.api.delete(probe)


def crowd(upstream, make):
    names = [f"placed-{number}" for number in range(100, 100 + 4 * len(make.node_names))]
    stored = build_cluster(upstream, make)
    stored += upstream.create_all(
        [make.placed_pod(name, make.choice(make.node_names)) for name in names]
    )
    budgets = [make.budget(f"b{n}", make.choice(NAMESPACES)) for n in range(make.randint(0, 8))]
    for budget in budgets:
        paid = make.some(names, 6, 0)
        budget["status"]["disruptedPods"] = dict.fromkeys(paid, "2026-01-01T00:00:00Z")
    return stored + upstream.create_all(budgets)


def differences(verdict, ours):
    victims = {c.node: ({pod.name for pod in c.victims}, c.violations) for c in ours.candidates}
    if verdict.feasible != ours.scores.keys():
        yield "feasible", sorted(verdict.feasible), sorted(ours.scores)
    if verdict.victims != victims:
        yield (
            "victims",
            {
                n: (verdict.victims.get(n), victims.get(n))
                for n in verdict.victims | victims
                if verdict.victims.get(n) != victims.get(n)
            },
        )
    if victims and verdict.nominated not in (best := [each.node for each in ours.best_candidates]):
        yield "node", verdict.nominated, best
    if verdict.message.removesuffix(" not found") != ours.message:
        yield "message", verdict.message, ours.message


def note_coverage(verdict, probe, cluster, seen):
    tail = verdict.message.partition("preemption: ")[2]
    seen.update(name for name, words in STILL.items() if words in tail)
    if verdict.nominated:
        victims, violations = verdict.victims[verdict.nominated]
        specs = (each["spec"] for each in cluster if each["kind"] == "Pod")
        there = [spec["priority"] for spec in specs if spec.get("nodeName") == verdict.nominated]
        seen["preempts"] += 1
        seen["several victims"] += len(victims) > 1
        seen["spares a lower pod"] += len(victims) < sum(
            p < probe["spec"]["priority"] for p in there
        )
        seen["breaks a budget"] += violations > 0
        seen["avoids a budget"] += any(count > violations for _, count in verdict.victims.values())


def test_same_victims_on_every_node_and_same_choice(upstream, berth, no_evictions):
    mismatches, seen = [], Counter()
    for seed in upstream.seeds(2 * PODS_A_CLUSTER):
        make = Crowded(seed, (6, 12, 3)[seed % 3], upstream.version)
        config, cluster = make.config(), crowd(upstream, make)
        with upstream.scheduler(config["profiles"], lets_preempt=True) as ask:
            asked = [ask(make.pod(f"probe-{number}")) for number in range(PODS_A_CLUSTER)]

        prepared = berth.prepare(config, *cluster, *(probe for probe, _ in asked))
        pending = {each.name: each for each in prepared.pending}
        for probe, verdict in asked:
            name = probe["metadata"]["name"]
            if found := next(differences(verdict, prepared.engine.assess(pending[name])), None):
                mismatches.append(f"seed {seed}, {name}: {found}")
            note_coverage(verdict, probe, cluster, seen)

    conclude(mismatches, seen, (*if_oldest(upstream, SEEN), "preempts", "several victims"))
