"""Nodes that `--add-nodes` adds, and those that an autoscaler would."""

import json
from collections import Counter

import pytest

from testbed.autoscalers import POOL, autoscaler_status, node_pool
from testbed.objects import ZONE, app, node, pod
from tests.helpers import run_cli

AGENT = app("DaemonSet", "agent", pod("agent", 1))


def added(objects, addition):
    result = run_cli("simulate", "-", "--add-nodes", addition, "-ojson", stdin=json.dumps(objects))
    data = json.loads(result.stdout)
    return [each for each in data["nodes"] if each["name"] in data["whatIf"]["addedNodes"]]


@pytest.mark.parametrize(("size", "zones"), [(1, "b"), (4, "abbc"), (6, "aabbbc")])
def test_a_selector_keeps_the_mix_of_zones(size, zones):
    pool = [node(f"n{n}", labels={"pool": "p", ZONE: zone}) for n, zone in enumerate("abbc")]

    assert Counter(e["labels"][ZONE] for e in added(pool, f"{size}:pool=p")) == Counter(zones)


def test_a_node_in_a_file_gets_the_clusters_daemons(tmp_path):
    (path := tmp_path / "big.json").write_text(json.dumps(node("big", 64)))

    nodes = added([node("n1"), AGENT, pod("wide", 63)], f"2:{path}")

    assert sorted(each["requested"]["cpu"] for each in nodes) == [1000, 64000]


@pytest.mark.parametrize(("content", "said"), [(pod("p"), "holds no Node"), (None, "be read")])
def test_a_file_without_a_node_is_refused(tmp_path, content, said):
    if content:
        (tmp_path / "new.json").write_text(json.dumps(content))

    flag = f"--add-nodes=1:{tmp_path}/new.json"
    result = run_cli("simulate", "-", flag, stdin=json.dumps(node("n1")))

    assert result.exit_code == 2 and said in result.stderr


def grown(*objects):
    text = json.dumps([AGENT, *objects])
    data = json.loads(run_cli("explain", "deploy/web", "-f-", "-ojson", stdin=text).stdout)
    pools = data.get("autoscaled", ())
    return {e["pool"]: (len(e["nodes"]), len(e.get("unverifiedPods", ()))) for e in pools}, data


def web(cpu, replicas):
    return app("Deployment", "web", pod("web", cpu), replicas=replicas)


FULL = [node("n1", labels={POOL: "big"}), pod("old", 4, nodeName="n1")]
KARPENTERS = [node("n1", labels={"karpenter.sh/nodepool": "k"}), pod("old", 4, nodeName="n1")]
GROWTH = {
    "three pods beside the daemon": ([*FULL, autoscaler_status(big=(1, 9)), web(1, 7)], 3, 0, ""),
    "up to its limit": ([*FULL, autoscaler_status(big=(1, 3)), web(1, 7)], 2, 0, "limit of nodes"),
    "too big with it": ([*FULL, autoscaler_status(big=(1, 9)), web(4, 1)], 0, 0, "no kind of node"),
    "backing off": ([*FULL, autoscaler_status("Backoff", big=(1, 9)), web(1, 1)], 0, 0, "backing"),
    "a NodePool's own kind": ([*KARPENTERS, node_pool("k"), web(1, 4)], 2, 0, ""),
    "its limit": ([*KARPENTERS, node_pool("k", limits={"cpu": 8}), web(1, 4)], 1, 0, "of cpu"),
    "its limit, used up": (
        [*KARPENTERS, node_pool("k", limits={"cpu": 4}), web(1, 4)],
        0,
        0,
        "cpu",
    ),
    "a size that nothing shows": ([*KARPENTERS, node_pool("k"), web(500, 2)], 0, 2, ""),
}


@pytest.mark.parametrize(("objects", "nodes", "unverified", "note"), GROWTH.values(), ids=GROWTH)
def test_an_autoscaler_adds_as_few_nodes_as_will_do(objects, nodes, unverified, note):
    pools, data = grown(*objects)

    assert list(pools.values()) == ([(nodes, unverified)] if nodes or unverified else [])
    assert [note in each for each in data.get("notes", ())] == [True] * bool(note)


def simulated(objects, *flags):
    text = json.dumps(objects)
    result = run_cli("simulate", "-", "--fail-on-pending", "-ojson", *flags, stdin=text)
    data = json.loads(result.stdout)
    return result.exit_code, [len(each["nodes"]) for each in data.get("autoscaled", ())]


def test_a_gate_counts_on_the_nodes_that_an_autoscaler_would_add():
    assert simulated([*FULL, autoscaler_status(big=(1, 9)), web(2, 3)]) == (0, [2])
    assert simulated([*FULL, autoscaler_status(big=(1, 2)), web(2, 3)]) == (1, [1])
    assert simulated([*KARPENTERS, node_pool("k"), web(500, 1)]) == (1, [0])


def test_a_pool_grows_within_a_what_if_but_not_into_a_zone_that_is_lost():
    nodes = [node(f"n{zone}", zone=zone, labels={POOL: "big"}) for zone in "ab"]
    anywhere = [*nodes, autoscaler_status(big=(2, 9)), web(3, 2)]
    zonal = app("Deployment", "db", pod("db", 1, nodeSelector={ZONE: "a"}))

    assert simulated(anywhere, "--drain=na") == (0, [1])
    assert simulated(anywhere, "--scale=deploy/web=5") == (0, [3])
    assert simulated(anywhere, "--fail=na") == (0, [1])
    assert simulated([*anywhere, zonal], "--fail=na") == (1, [1])
