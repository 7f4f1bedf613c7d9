"""Each rule on a small case. Expected values are worked by hand from upstream's formulas."""

import pytest

from testbed.objects import (
    GPU,
    HOSTNAME,
    ZONE,
    container,
    node,
    pod,
    scheduler_config,
    spread,
    taint,
)
from tests.helpers import explanations, outcomes, placements

TAINTS = {
    "an untolerated taint blocks": ("gpu=a100:NoSchedule", [], False),
    "Exists tolerates any value": (
        "gpu=a:NoSchedule",
        [{"key": "gpu", "operator": "Exists"}],
        True,
    ),
    "the value must match": ("gpu=a:NoSchedule", [{"key": "gpu", "value": "b"}], False),
    "the effect must match": ("gpu:NoExecute", [{"key": "gpu", "effect": "NoSchedule"}], False),
    "a preference never blocks": ("spot:PreferNoSchedule", [], True),
}


@pytest.mark.parametrize(("text", "tolerations", "fits"), TAINTS.values(), ids=TAINTS)
def test_taints(text, tolerations, fits):
    placed = placements(node("n", taints=[taint(text)]), pod("p", tolerations=tolerations))

    assert placed == {"p": "n" if fits else None}


def fit_strategy(**strategy):
    args = {"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}
    return scheduler_config(profiles=[{"pluginConfig": [args]}])


FALLING = {"shape": [{"utilization": 0, "score": 10}, {"utilization": 30, "score": 0}]}
STRATEGIES = {
    "least": ({"type": "LeastAllocated"}, (75 + 50) // 2),
    "most": ({"type": "MostAllocated"}, (25 + 50) // 2),
    # cpu: 100 - 2500/30 cut toward zero is 17. Memory scores 0, and so is left out.
    "ratio": ({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": FALLING}, 17),
}


@pytest.mark.parametrize(("strategy", "score"), STRATEGIES.values(), ids=STRATEGIES)
def test_resource_scores(strategy, score):
    explained = explanations(fit_strategy(**strategy), node("n"), pod("p", "1", "4Gi"))["p"]

    assert explained.scores["n"].by_plugin == {
        "TaintToleration": 300,
        "NodeResourcesFit": score,
        "NodeResourcesBalancedAllocation": 87,
        "ImageLocality": 0,
    }


def test_image_locality_uses_each_nodes_own_size_whatever_the_order():
    nodes = [
        node(name, images=[{"names": ["example.com/app:1"], "sizeBytes": mib * 2**20}])
        for name, mib in (("small", 23), ("large", 1000))
    ]
    for order in nodes, nodes[::-1]:
        scores = explanations(*order, pod("p"))["p"].scores

        assert [scores[n].by_plugin["ImageLocality"] for n in ("small", "large")] == [0, 100]


def test_hard_spread_keeps_zones_even():
    nodes = [node(f"n{i}", cpu=64 if i == 0 else 4, zone="aabc"[i]) for i in range(4)]
    web = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread(ZONE, app="web")]}

    chosen = list(placements(*nodes, *(pod(f"p{i}", "1", **web) for i in range(9))).values())

    assert (chosen.count("n2"), chosen.count("n3")) == (3, 3)


def test_ties_are_broken_by_the_seed():
    cluster = [*(node(f"n{i}") for i in range(4)), pod("p")]

    chosen = [placements(*cluster, seed=seed)["p"] for seed in range(40)]

    assert set(chosen) == {"n0", "n1", "n2", "n3"}
    assert chosen == [placements(*cluster, seed=seed)["p"] for seed in range(40)]


def test_reasons_are_sorted_as_text():
    nodes = [node(f"n{i}", unschedulable=i < 10) for i in range(12)]

    assert outcomes(*nodes, pod("p", cpu=5))["p"].message == (
        "0/12 nodes are available: 10 node(s) were unschedulable, 2 Insufficient cpu. "
        "no new claims to deallocate, preemption: 0/12 nodes are available: "
        "12 Preemption is not helpful for scheduling."
    )


def test_absurd_amounts_neither_overflow_nor_fit():
    giants = [pod(f"giant-{i}", memory="7Ei", nodeName="full") for i in range(200)]
    cluster = node("full"), node("vast", memory="8Ei"), *giants

    placed = placements(*cluster, pod("small", memory="1Gi"), pod("huge", memory="1e99"))

    assert placed == {"small": "vast", "huge": None}


def test_volumes_that_no_plugin_judges_are_no_obstacle():
    volumes = [{"name": "a", "emptyDir": {}}, {"name": "b", "configMap": {"name": "b"}}]

    assert placements(node("n"), pod("p", volumes=volumes)) == {"p": "n"}


def test_offline_a_pod_that_an_extender_would_judge_is_marked_unverified():
    extender = {"filterVerb": "filter", "managedResources": [{"name": GPU}]}
    cluster = scheduler_config(extenders=[extender]), node("n", allocatable={GPU: 1})

    result = outcomes(*cluster, pod("plain"), pod("gpu", containers=[container(gpus=1)]))

    assert [(each.node, each.is_unverified) for each in result.values()] == [
        ("n", False),
        ("n", True),
    ]


def test_a_pod_needs_its_topology_label():
    explained = explanations(
        node("n"), pod("p", topologySpreadConstraints=[spread(ZONE), spread(HOSTNAME)])
    )

    assert [group.detail for group in explained["p"].rejected] == [f"needs the label {ZONE}"]
