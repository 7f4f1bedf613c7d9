"""berth and the real kube-scheduler judge the same pods on the same random clusters."""

import re
from collections import Counter

from testbed.api import ApiError, eventually
from testbed.objects import pod
from tests.conftest import empty
from tests.differential.oracle import oracle
from tests.helpers import explanations
from tests.random_objects import NAMESPACES, SCORERS, RandomObjects

PODS_A_CLUSTER = 100
REASONS = (
    *("were unschedulable", "untolerated taint", "Pod's node affinity/selector", "free ports"),
    *("Too many pods", "Insufficient cpu", "Insufficient nvidia.com/gpu", "satisfy plugin(s)"),
    *("missing required label", "match pod affinity rules", "match pod anti-affinity rules"),
    *("existing pods anti-affinity", "No preemption victims", "preemptionPolicy=Never"),
)


def build_cluster(api, make):
    """Gives every object as the API server stored it."""
    stored = []
    for namespace in map(make.namespace, NAMESPACES):
        try:
            api.create(namespace)
        except ApiError as error:
            assert error.status == 409
        labels = {"env": None} | namespace["metadata"]["labels"]
        stored.append(api.patch(namespace, {"metadata": {"labels": labels}}))
    kinds = "ReplicaSet", "StatefulSet", "ReplicationController"
    stored += api.create_all(
        [
            *make.policies(),
            *map(make.node, make.node_names),
            *(make.service(f"service-{number}") for number in range(make.randint(0, 5))),
            *(make.controller(kind, space) for kind in kinds for space in make.some(NAMESPACES, 3)),
        ]
    )
    wait_for_admission(api)
    for number in range(make.randint(0, 3 * len(make.node_names))):
        placed = api.create(
            make.placed_pod(f"placed-{number}", make.choice([*make.node_names, "gone"]))
        )
        if make.chance(0.1):
            api.delete(placed, grace_seconds=3600)
        elif make.chance(0.05):
            api.patch(placed, {"status": {"phase": "Succeeded"}}, "/status")
        stored.append(api.get(placed))
    for number in range(make.choice([0, 0, 3])):
        # It fits nowhere and may not preempt, so it keeps its nomination.
        waiting = make.pod(f"nominated-{number}")
        waiting["spec"] |= {"priorityClassName": "meek", "nodeSelector": {"nowhere": "true"}}
        waiting["spec"] |= {"schedulerName": "default-scheduler"}
        waiting["spec"]["affinity"].pop("nodeAffinity", None)
        status = {"nominatedNodeName": make.choice(make.node_names)}
        stored.append(api.create(waiting | {"status": status}))
    return stored


def wait_for_admission(api):
    """Admission reads classes and ranges from caches, which lag a little."""
    probe = pod("probe", namespace="green", priorityClassName="meek", runtimeClassName="sandbox")

    def is_defaulted():
        try:
            made = api.call("POST", "/api/v1/namespaces/green/pods?dryRun=All", probe)
        except ApiError:
            return False
        return made["spec"]["containers"][0]["resources"]

    eventually(is_defaulted, "admission to see the policies")


def differences(verdict, explanation):
    if verdict.feasible != explanation.scores.keys():
        yield "feasible", sorted(verdict.feasible), sorted(explanation.scores), verdict.message
    elif len(verdict.feasible) > 1:  # A lone feasible node is not scored.
        for name, ours in explanation.scores.items():
            if (verdict.scores[name], verdict.totals[name]) != (ours.by_plugin, ours.total):
                yield name, verdict.scores[name], ours
        if verdict.winner not in explanation.best:
            yield "winner", verdict.winner, explanation.best
    theirs, ours = verdict.message.removesuffix(" not found"), explanation.message
    if verdict.victims:  # The oracle's extender turned every candidate down.
        theirs = re.sub(
            r" (no new claims to deallocate, )?preemption: no candidate node.*", "", theirs
        )
    if theirs != ours:
        yield "message", verdict.message, explanation.message


def note_coverage(verdict, seen):
    seen["placed" if verdict.winner else "pending"] += 1
    seen.update(reason for reason in REASONS if reason in verdict.message)
    seen["skew"] += bool(re.search(r"spread constraints[,.]", verdict.message))
    for plugin in SCORERS:
        seen[plugin] += len({scores.get(plugin) for scores in verdict.scores.values()}) > 1


def test_same_feasible_nodes_scores_and_messages(plane, pytestconfig):
    first_seed = pytestconfig.getoption("differential_seed")
    clusters = -(-pytestconfig.getoption("differential_pods") // PODS_A_CLUSTER)
    mismatches, seen = [], Counter()
    for seed in range(first_seed, first_seed + clusters):
        make = RandomObjects(seed, node_count=(12, 5, 12, 24)[seed % 4])
        config, cluster = make.config(), build_cluster(plane.api, make)
        written = [make.pod(f"probe-{number}") for number in range(PODS_A_CLUSTER)]
        with oracle(plane, config["profiles"]) as upstream:
            stored, verdicts = zip(*map(upstream.ask, written), strict=True)
        empty(plane)

        # As written, a pod goes through berth's defaulting; as stored, through the server's.
        for form, pods in ("stored", stored), ("written", written):
            ours = explanations(config, *cluster, *pods)
            for probe, verdict in zip(pods, verdicts, strict=True):
                name = probe["metadata"]["name"]
                if found := next(differences(verdict, ours[name]), None):
                    mismatches.append(f"seed {seed}, {name} as {form}: {found}")
        for verdict in verdicts:
            note_coverage(verdict, seen)

    print(f"{clusters * PODS_A_CLUSTER} pods, {len(mismatches)} mismatches; {dict(seen)}")
    assert not mismatches, "\n".join(mismatches[:20])
    assert [each for each in (*REASONS, *SCORERS, "skew") if not seen[each]] == []
