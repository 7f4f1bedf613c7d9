"""Borrowing, lending, flavors and order. Expected values follow from Kueue's rules."""

import pytest

from testbed.objects import GPU, REQUIRED, container, manifest, taint
from testbed.queues import (
    cohort,
    flavor,
    group,
    kueue_config,
    local_queue,
    pod_set,
    preempts,
    queue,
    running,
    workload,
)
from tests.admission.harness import admitted, decide, fair, parts

# The most cpu that queue `a` can get.
CEILINGS = {
    "alone": ([queue("a", 4), queue("b", 6)], 4),
    "an idle neighbour lends all": ([queue("a", 4, "c"), queue("b", 6, "c")], 10),
    "but not what it uses": ([queue("a", 4, "c"), queue("b", 6, "c"), running("r", "b", 5)], 5),
    "a borrowing limit": ([queue("a", (4, 1), "c"), queue("b", 6, "c")], 5),
    "a lending limit": ([queue("a", 4, "c"), queue("b", (6, None, 2), "c")], 6),
    "use comes first out of what is kept": (
        [queue("a", 4, "c"), queue("b", (6, None, 2), "c"), running("r", "b", 5)],
        5,
    ),
    "what is kept is safe from borrowers": (
        [queue("a", (4, None, 1), "c"), queue("b", 6, "c"), running("r", "b", 7)],
        3,
    ),
    "a cohort's own quota": ([queue("a", 0, "c"), cohort("c", quota=7)], 7),
    "across a tree": (
        [
            queue("a", 1, "l"),
            queue("b", 2, "r"),
            cohort("l", "top"),
            cohort("r", "top"),
            cohort("top", quota=4),
        ],
        7,
    ),
    "a cohort's borrowing limit": (
        [queue("a", 1, "l"), cohort("l", "top", (2, 3)), cohort("top", quota=20)],
        6,
    ),
    "a cohort's lending limit": (
        [queue("a", 1, "top"), queue("b", 9, "r"), cohort("r", "top", (0, None, 2))],
        3,
    ),
    "an inactive queue still lends": (
        [queue("a", 1, "c"), queue("b", 2, "c", stopPolicy="Hold")],
        3,
    ),
}


@pytest.mark.parametrize(("setup", "most"), CEILINGS.values(), ids=CEILINGS)
def test_the_most_that_a_queue_can_get(setup, most):
    assert "w" in admitted(*setup, workload("w", "a", most))
    assert "w" not in admitted(*setup, workload("w", "a", f"{most * 1000 + 1}m"))


BORROW, PREEMPT = "whenCanBorrow", "whenCanPreempt"
NEXT, STOP = "TryNextFlavor", "MayStopSearch"
BOTH = {BORROW: NEXT, PREEMPT: NEXT}
# What each of two flavors would cost, the fungibility, and which is taken.
FUNGIBILITY = {
    "the first that fits": ("free free", {}, "one"),
    "borrowing ends the search": ("borrow free", {}, "one"),
    "unless told to go on": ("borrow free", {BORROW: NEXT}, "two"),
    "the earliest of equals": ("borrow borrow", {BORROW: NEXT}, "one"),
    "preemption does not end it": ("preempt borrow", {}, "two"),
    "unless told to": ("preempt free", {PREEMPT: STOP}, "one"),
    "a stop beats a better flavor before it": (
        "borrow preempt",
        {BORROW: NEXT, PREEMPT: STOP},
        "two",
    ),
    "no candidate is no reason to stop": ("full free", {PREEMPT: STOP}, "two"),
    "borrowing is preferred": ("preempt borrow", BOTH, "two"),
    "or else preemption": (
        "borrow preempt",
        BOTH | {"preference": "PreemptionOverBorrowing"},
        "two",
    ),
    "reclaiming beats preempting": ("preempt reclaim", {}, "two"),
}


@pytest.mark.parametrize(
    ("costs", "fungibility", "expected"), FUNGIBILITY.values(), ids=FUNGIBILITY
)
def test_flavor_fungibility(costs, fungibility, expected):
    costs = dict(zip(("one", "two"), costs.split(), strict=True))
    own = group(**{name: 0 if cost == "borrow" else 2 for name, cost in costs.items()})
    lent = group(**{name: 2 if cost == "borrow" else 0 for name, cost in costs.items()})
    holders = {"preempt": ("a", 0), "full": ("a", 9), "reclaim": ("b", 0)}
    found = decide(
        *map(flavor, costs),
        queue(
            "a",
            [own],
            "c",
            flavorFungibility=fungibility,
            preemption=preempts("LowerPriority", "Any"),
        ),
        queue("b", [lent], "c"),
        [
            running(name, holders[c][0], 2, holders[c][1], flavor=name)
            for name, c in costs.items()
            if c in holders
        ],
        workload("w", "a", 2, priority=5),
    )
    assert parts(found["w"])[0].flavors == {"cpu": expected}


def needs(*terms):
    listed = [
        {"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in t.items()]}
        for t in terms
    ]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


TOLERATES = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
MATCHES = {
    "an untolerated taint": (
        {"nodeTaints": [taint("spot=yes:NoSchedule")]},
        {},
        "untolerated taint {spot yes NoSchedule <nil>} in flavor default",
    ),
    "the pod tolerates it": ({"nodeTaints": [taint("spot:NoExecute")]}, TOLERATES, ""),
    "the flavor tolerates it": ({"nodeTaints": [taint("spot:NoSchedule")], **TOLERATES}, {}, ""),
    "a preference": ({"nodeTaints": [taint("spot:PreferNoSchedule")]}, {}, ""),
    "another value": (
        {"nodeLabels": {"t": "a"}},
        {"nodeSelector": {"t": "b"}},
        "flavor default doesn't match node affinity",
    ),
    "another key": ({"nodeLabels": {"t": "a"}}, {"nodeSelector": {"zone": "b"}}, ""),
    "one term of two": ({"nodeLabels": {"t": "a"}}, needs({"t": "b"}, {"t": "a", "z": "1"}), ""),
    "no term": (
        {"nodeLabels": {"t": "a"}},
        needs({"t": "b", "z": "1"}),
        "flavor default doesn't match node affinity",
    ),
    "a term left empty voids all": ({"nodeLabels": {"t": "a"}}, needs({"t": "b"}, {"z": "1"}), ""),
}


@pytest.mark.parametrize(("of_flavor", "of_pod", "why"), MATCHES.values(), ids=MATCHES)
def test_a_flavor_must_suit_the_pods(of_flavor, of_pod, why):
    found = decide(flavor(**of_flavor), queue("a", 1), workload("w", "a", [pod_set(spec=of_pod)]))
    assert found["w"].message == (why and f"couldn't assign flavors to pod set main: {why}")


MESSAGES = {
    "short": (
        workload("w", "a", "2500m"),
        "insufficient unused quota for cpu in flavor default, 1500m more needed",
    ),
    "too big": (
        workload("w", "a", [pod_set(1, name="lead"), pod_set(1, 4)]),
        "previously considered podsets requests (1)"
        " + current podset request (4) > maximum capacity (4)",
    ),
    "uncovered": (
        workload("w", "a", [pod_set(memory="1Gi")]),
        "resource memory unavailable in ClusterQueue",
    ),
    "no queue": (workload("w", "nowhere"), "LocalQueue nowhere doesn't exist"),
    "no cluster queue": (workload("w", "dangling"), "ClusterQueue dangling doesn't exist"),
    "no selector matches nothing": (
        workload("w", "closed"),
        "workload namespace doesn't match ClusterQueue selector",
    ),
    "inactive": (workload("w", "a", active=False), "The workload is deactivated"),
    "gates": (
        workload("w", "a", preemptionGates=[{"name": "g"}]),
        "berth does not implement spec.preemptionGates",
    ),
    "claims": (
        workload("w", "a", [pod_set(spec={"resourceClaims": [{"name": "gpu"}]})]),
        "cannot be counted against quota",
    ),
    "slices": (
        workload("w", "a", [pod_set(topologyRequest={"podSetSliceRequiredTopology": "rack"})]),
        "a slice needs both a topology and a size",
    ),
}


@pytest.mark.parametrize(("waiting", "words"), MESSAGES.values(), ids=MESSAGES)
def test_why_a_workload_waits(waiting, words):
    setup = queue("a", 4), queue("closed", 4, namespaceSelector=None), local_queue("dangling")
    found = decide(*setup, running("r", "a", 3), waiting)["w"]
    assert found.state == "pending" and words in found.message


FAULTS = {
    "a negative quota": (queue("a", -1), 'nominalQuota: "-1" must not be negative'),
    "a limit with no cohort": (
        queue("a", (1, 1)),
        "borrowingLimit: must be nil when cohort is empty",
    ),
    "lending more than it has": (queue("a", (1, None, 2), "c"), "is above its nominalQuota"),
    "a flavor twice": (
        queue("a", [group(default=1), group(default={"memory": 1})]),
        '"default" is listed twice',
    ),
    "one missing flavor of two": (
        queue("a", [group(default=1, spot=1)]),
        "references missing ResourceFlavor(s): spot",
    ),
    "below a cycle": (
        [*queue("a", 1, "z"), cohort("z", "x"), cohort("x", "y"), cohort("y", "x")],
        "Cohort x: it is in a cycle",
    ),
    "a bad cohort": (
        [*queue("a", 1, "z"), cohort("z", quota=-1)],
        "Cohort z: spec.resourceGroups[0]",
    ),
    "a missing topology": (
        [*queue("a", [group(t=1)]), flavor("t", topologyName="racks")],
        'there is no Topology "racks"',
    ),
    "usage-based order": (
        queue("a", 1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
        "needs admissionFairSharing",
    ),
}


@pytest.mark.parametrize(("setup", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_disables_only_its_own_queue(setup, words):
    found = decide(setup, queue("b", 1, "c"), workload("w", "a"), workload("other", "b"))
    assert (
        found["w"].message.startswith("ClusterQueue a is inactive") and words in found["w"].message
    )
    assert found["other"].state == "admitted"


LINE = [workload("big", "a", 3, at=1), workload("small", "a", 1, at=2), running("r", "a", 2)]
ORDERS = {
    "best effort passes a blocked head": ([queue("a", 4), *LINE], {"r", "small"}),
    "strict does not": ([queue("a", 4, queueingStrategy="StrictFIFO"), *LINE], {"r"}),
    "priority before age": (
        [
            queue("a", 1, queueingStrategy="StrictFIFO"),
            workload("old", "a", at=1),
            workload("vip", "a", 1, 1, at=2),
        ],
        {"vip"},
    ),
    "age before the input's order": (
        [queue("a", 1), workload("new", "a", at=2), workload("old", "a", at=1)],
        {"old"},
    ),
    "an owner before a borrower": (
        [
            queue("a", 0, "c"),
            queue("b", 2, "c"),
            workload("vip", "a", 2, 9),
            workload("owner", "b", 2),
        ],
        {"owner"},
    ),
    "the nearer borrower first": (
        [
            queue("a", 0, "l"),
            queue("b", 0, "top"),
            cohort("l", "top", 2),
            workload("far", "b", 2, 9),
            workload("near", "a", 2),
        ],
        {"near"},
    ),
    "a blocked owner keeps its quota from borrowers": (
        [
            queue("a", 4, "c", queueingStrategy="StrictFIFO"),
            queue("b", 0, "c"),
            running("r", "b", 2),
            workload("owner", "a", 4),
            workload("more", "b", 1),
        ],
        {"r"},
    ),
    "the lower share first": (
        [
            fair(),
            cohort("c", quota=4),
            queue("a", 0, "c"),
            queue("b", 0, "c"),
            running("r", "a", 2),
            workload("rich", "a", 2, 9),
            workload("poor", "b", 2),
        ],
        {"r", "poor"},
    ),
    "shares follow weights": (
        [
            fair(),
            cohort("c", quota=4),
            queue("a", 0, "c", fairSharing={"weight": 3}),
            queue("b", 0, "c"),
            running("ra", "a", 2),
            running("rb", "b", 1),
            workload("light", "b", 1, 9),
            workload("heavy", "a"),
        ],
        {"ra", "rb", "heavy"},
    ),
    "a cohort is judged as a whole": (
        [
            fair(),
            cohort("top", quota=4),
            cohort("l", "top"),
            queue("a", 0, "l"),
            queue("b", 0, "l"),
            queue("c", 0, "top"),
            running("r", "a", 2),
            workload("sibling", "b", 2, 9),
            workload("cousin", "c", 2),
        ],
        {"r", "cousin"},
    ),
}


@pytest.mark.parametrize(("objects", "expected"), ORDERS.values(), ids=ORDERS)
def test_order(objects, expected):
    assert admitted(*objects) == expected


def test_a_head_that_loses_its_flavor_goes_on_to_the_next():
    both = [group(one=0, two=0)]
    lender = queue("lender", [group(one=2, two=2)], "c")
    found = decide(
        flavor("one"),
        flavor("two"),
        lender,
        queue("a", both, "c"),
        queue("b", both, "c"),
        workload("x", "a", 2),
        workload("y", "b", 2),
    )
    assert [parts(found[name])[0].flavors["cpu"] for name in "xy"] == ["one", "two"]


def test_each_pod_set_gets_one_flavor_for_each_group():
    groups = [group(one={"cpu": 3, "pods": 9}, two={"cpu": 9, "pods": 9}), group(gpus={GPU: 2})]
    with_gpu = pod_set(name="lead", spec={"containers": [container(2, gpus=2)]})
    found = decide(
        *map(flavor, ("one", "two", "gpus")),
        queue("a", groups),
        workload("w", "a", [with_gpu, pod_set(1, 2)]),
    )
    lead, main = parts(found["w"])
    assert (lead.flavors, main.flavors) == (
        {"cpu": "one", "pods": "one", GPU: "gpus"},
        {"cpu": "two", "pods": "two"},
    )
    assert main.resource_usage == {"cpu": "2", "pods": "2"}


PARTIAL = {
    "as many as fit": ([pod_set(2, 20, minCount=3)], [], [5]),
    "not below the least": ([pod_set(2, 20, minCount=6)], [], []),
    "each shrinks by its slack": (
        [pod_set(1, 10, "x", minCount=2), pod_set(1, 6, "y", minCount=2), pod_set(1, 1, "z")],
        [],
        [5, 4, 1],
    ),
    "a bigger size that preempts wins": (
        [pod_set(2, 20, minCount=1)],
        [running("r", "a", 6, -1)],
        [5],
    ),
}


@pytest.mark.parametrize(("pod_sets", "others", "counts"), PARTIAL.values(), ids=PARTIAL)
def test_partial_admission(pod_sets, others, counts):
    found = decide(
        queue("a", 10, preemption=preempts("LowerPriority")), others, workload("w", "a", pod_sets)
    )
    assert [each.count for each in parts(found["w"])] == counts


def test_reclaimable_pods_are_neither_charged_nor_asked_for():
    holder = running("r", "a", 6) | {"spec": workload("r", "a", [pod_set(2, 3)])["spec"]}
    holder["status"]["admission"]["podSetAssignments"][0]["count"] = 3
    holder["status"]["reclaimablePods"] = [{"name": "main", "count": 2}]
    again = workload("w", "a", [pod_set(1, 9)]) | {
        "status": {"reclaimablePods": [{"name": "main", "count": 5}]}
    }
    found = decide(queue("a", 6), holder, again, workload("late", "a"))
    assert ([each.count for each in parts(found["w"])], found["late"].state) == ([4], "pending")


def limits(**limit):
    return manifest(
        "v1", "LimitRange", "l", "default", spec={"limits": [{"type": "Container", **limit}]}
    )


def asking(**resources):
    return {"containers": [container(resources=resources)]}


CREDITS = {"input": "cpu", "strategy": "Replace", "outputs": {"credits": "2.5"}}
BY_GPUS = {"transformations": [CREDITS | {"multiplyBy": "nvidia.com/gpu"}]}
TWO_DEFAULTS = limits() | {
    "spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": n}} for n in (1, 3)]}
}
SANDBOX = manifest(
    "node.k8s.io/v1", "RuntimeClass", "box", handler="h", overhead={"podFixed": {"cpu": "250m"}}
)
REQUESTS = {
    "a limit stands in": ([], asking(limits={"cpu": 2}), {"cpu": "4"}),
    "before a range's default": (
        [limits(defaultRequest={"cpu": 1})],
        asking(limits={"cpu": 2}),
        {"cpu": "4"},
    ),
    "and below it too": (
        [limits(defaultRequest={"cpu": 3})],
        asking(limits={"cpu": 2}),
        {"cpu": "4"},
    ),
    "a pod's own limit does too": (
        [limits(defaultRequest={"cpu": 1})],
        asking() | {"resources": {"limits": {"cpu": 3}}},
        {"cpu": "6"},
    ),
    "a range's last default wins": ([TWO_DEFAULTS], asking(), {"cpu": "6"}),
    "an excluded multiplier": (
        [kueue_config(resources=BY_GPUS | {"excludeResourcePrefixes": ["nvidia.com"]})],
        {"containers": [container(2, gpus=3)]},
        {"credits": "30"},
    ),
    "an excluded input": (
        [
            kueue_config(
                resources={"transformations": [CREDITS], "excludeResourcePrefixes": ["cpu"]}
            )
        ],
        asking(requests={"cpu": 2, "memory": "1Gi"}),
        {"memory": "2Gi"},
    ),
    "overhead": ([SANDBOX], {"runtimeClassName": "box"}, {"cpu": "2500m"}),
    "an init container": (
        [],
        {"initContainers": [container(3, "1536Mi", name="init")]},
        {"cpu": "6", "memory": "3Gi"},
    ),
    "an excluded prefix": (
        [kueue_config(resources={"excludeResourcePrefixes": ["nvidia.com"]})],
        {"containers": [container(1, gpus=1)]},
        {"cpu": "2"},
    ),
    "a transformation": (
        [kueue_config(resources={"transformations": [CREDITS]})],
        asking(requests={"cpu": 2}),
        {"credits": "10"},
    ),
    "a name with no domain": ([], asking(requests={"credits": 3}), {"credits": "6"}),
    "a range that is broken": ([limits(max={"cpu": "500m"})], {}, None),
    "a ratio is not minded": ([limits(maxLimitRequestRatio={"cpu": 2})], {}, {"cpu": "2"}),
    "nor a missing limit": ([limits(type="Pod", max={"cpu": 1})], {}, {"cpu": "2"}),
    "a pod below its range": ([limits(type="Pod", min={"cpu": 2})], {}, None),
    "a pod above its own limit": (
        [],
        {"resources": {"requests": {"cpu": 3}, "limits": {"cpu": 2}}},
        None,
    ),
    "a request above its limit": ([], asking(requests={"cpu": 2}, limits={"cpu": 1}), None),
}


@pytest.mark.parametrize(("others", "spec", "usage"), REQUESTS.values(), ids=REQUESTS)
def test_what_two_pods_are_charged(others, spec, usage):
    found = decide(
        others,
        queue("a", {"cpu": 9, "memory": "9Gi", "credits": 99}),
        workload("w", "a", [pod_set(1, 2, spec=spec)]),
    )
    assert [each.resource_usage for each in parts(found["w"])] == ([usage] if usage else [])


def test_a_broken_range_is_told_in_kueues_words():
    found = decide(limits(min={"cpu": 2}), queue("a", 9), workload("w", "a"))
    assert found["w"].message == (
        "resources didn't satisfy LimitRange constraints: spec.podSets[0].template.spec"
        '.containers[0]: Invalid value: ["cpu"]: requests must not be below the limitRange min'
    )


def test_scans_that_chase_each_other_do_not_block_the_queue():
    three = [pod_set(2, name=name) for name in "abc"]
    setup = flavor("spot"), queue("a", [group(default=2, spot=2)])
    assert admitted(*setup, workload("big", "a", three), workload("small", "a")) == {"small"}


def test_under_fair_sharing_a_tie_goes_to_the_first_in_the_input():
    setup = fair(), cohort("c", quota=1), queue("a", 0, "c"), queue("b", 0, "c")
    assert admitted(*setup, workload("first", "b"), workload("second", "a")) == {"first"}


def test_a_class_with_no_priority_is_not_taken_for_zero():
    reference = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"}
    waiting = workload("w", "a", priority=None, priorityClassRef=reference)
    assert "priority should not be nil" in decide(queue("a", 1), waiting)["w"].message


def test_a_copy_that_kept_its_uid_is_a_workload_of_its_own():
    copies = [workload(n, "a") | {"metadata": {"name": n, "uid": "same"}} for n in "vw"]
    assert admitted(queue("a", 2), copies) == {"v", "w"}
