"""The command contract."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from testbed.objects import ZONE, app, node, pod, scheduler_config, spread, taint
from tests.helpers import run_cli

CLUSTER = json.dumps(
    [
        node("n1", cpu=8),
        node("n2", cpu=6),
        node("n3", taints=[taint("gpu=a100:NoSchedule")]),
        pod("old", "2500m", nodeName="n1"),
        pod("web", "1", "1Gi"),
        pod("big", "8", "9Gi", namespace="ml"),
    ]
)


def explain(*arguments):
    return run_cli("explain", *arguments, "-f", "-", stdin=CLUSTER)


def test_simulate_lists_what_was_pending_as_json_or_yaml():
    data = json.loads(run_cli("simulate", "-", "-o", "json", stdin=CLUSTER).stdout)
    as_yaml = yaml.safe_load(run_cli("simulate", "-", "-o", "yaml", stdin=CLUSTER).stdout)

    web, big = data["pods"]
    assert web == {
        "namespace": "default",
        "name": "web",
        "node": "n2",
        "message": "",
        "preempted": [],
    }
    assert big["node"] is None and big["message"].startswith(
        "0/3 nodes are available: 1 node(s) had"
    )
    assert (data["workloads"], data["shoots"]) == ([], [])
    assert data["summary"]["allocated"]["cpu"] == 3.5 / 18
    assert data["summary"]["decideSeconds"] > 0
    assert as_yaml["pods"] == data["pods"]


def test_the_table_says_what_was_placed_and_what_waits():
    result = run_cli("simulate", "-", stdin=CLUSTER)

    assert result.exit_code == 0
    assert "Placed 1 of 2 pending pods" in result.stdout
    assert re.search(r"default +web +n2", result.stdout)
    assert re.search(r"ml/big\n +0/3 nodes are available", result.stdout)


def test_explain_as_json():
    data = json.loads(explain("pod/web", "-o", "json").stdout)

    assert (data["best"], data["message"]) == (["n2"], "")
    scores = {"TaintToleration": 300, "NodeResourcesFit": 85, "ImageLocality": 0}
    scores |= {"NodeResourcesBalancedAllocation": 73, "DynamicResources": 0}
    assert data["nodes"][1:] == [
        {"name": "n2", "feasible": True, "total": 458, "scores": scores},
        {
            "name": "n3",
            "feasible": False,
            "plugin": "TaintToleration",
            "reasons": ["node(s) had untolerated taint(s)"],
        },
    ]


def test_explain_gives_every_reason_of_a_node_and_the_numbers():
    data = json.loads(explain("big", "-n", "ml", "-o", "json").stdout)
    table = explain("big", "-n", "ml").stdout

    assert data["nodes"][0]["reasons"] == ["Insufficient cpu", "Insufficient memory"]
    assert "Pod ml/big cannot be scheduled" in table
    assert "needs 8 cpu, the freest has 6" in table
    assert "needs 9Gi memory, the freest has 8Gi" in table
    assert "does not tolerate gpu=a100:NoSchedule" in table


def test_explain_shows_the_best_nodes_scores():
    table = explain("web").stdout

    assert "fits on 2 of 3 nodes; the best is n2" in table
    assert re.search(r"BEST NODES +n2 +n1\n.*\nNodeResourcesFit +85 +\d+\n", table)


def test_explain_judges_a_bound_pod_without_counting_it():
    assert "already on n1" in explain("old").stdout
    assert json.loads(explain("old", "-o", "json").stdout)["best"] == ["n1"]


@pytest.mark.parametrize(
    ("target", "words"),
    [("big", "try -n ml"), ("wbe", "not in the input"), ("service/x", "berth knows no such kind")],
)
def test_explain_of_what_is_not_there(target, words):
    result = explain(target)

    assert result.exit_code == 2 and words in result.stderr


def test_a_configuration_counts_among_the_paths_or_as_a_flag(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(scheduler_config()))
    objects = json.dumps([node("n"), pod("p", schedulerName="other")])

    def outcome(*arguments):
        result = run_cli("simulate", "-", *arguments, "-o", "json", stdin=objects)
        return json.loads(result.stdout)["pods"][0]

    assert outcome()["node"] == "n"
    assert outcome(config) == outcome("--config", config)
    assert 'no profile is named "other"' in outcome(config)["message"]


def test_names_stay_text():
    objects = json.dumps([node("[bold]n\x1b[2J"), pod("[/red]:smile:")])

    table = run_cli("simulate", "-", stdin=objects).stdout

    assert "[/red]:smile:" in table and "[bold]n\\x1b[2J" in table


def test_output_does_not_depend_on_the_process():
    web = pod("web", "100m", topologySpreadConstraints=[spread(ZONE, app="web")])
    nodes = [node(f"n{i}", zone="abc"[i % 3]) for i in range(9)]
    objects = json.dumps([*nodes, app("Deployment", "web", web, replicas=30)]).encode()

    def table(hash_seed, seed):
        command = [sys.executable, "-m", "berth", "simulate", "-", f"--seed={seed}"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, input=objects, env=environment)

    assert table("1", 7) == table("2", 7) != table("1", 8)


def test_demo_schedules_and_explains():
    result = run_cli("demo")

    assert result.exit_code == 0
    assert re.search(r"Placed 1,7\d\d of 1,788", result.stdout)
    assert re.search(r"needs 8 nvidia.com/gpu, the freest has \d", result.stdout)


def test_help_imports_nothing_heavy():
    code = "import sys, berth.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"numpy", "msgspec", "rich", "yaml", "asyncio"}.isdisjoint(loaded)


RUN_ERRORS = {
    "an unknown flag": (["--port=1"], "--port"),
    "a boolean's value after a space": (["--leader-elect", "false"], "does not take any arguments"),
    "a bad boolean": (["--leader_elect=yes"], "neither true nor false"),
    "an unknown controller": (["--controllers=pods,pod"], 'unknown controller "pod"'),
    "an unwritable file": (["--write-config-to=no/such/folder"], "cannot be written"),
    "a missing configuration": (["-v=2", "--config", "no_such_file"], "no_such_file"),
    "a missing kubeconfig": (["--kubeconfig=no_such_file"], "no such kubeconfig"),
}


@pytest.mark.parametrize(("flags", "words"), RUN_ERRORS.values(), ids=RUN_ERRORS)
def test_run_exits_1_on_every_error(flags, words):
    command = [sys.executable, "-m", "berth", "run", "--secure-port=0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert result.returncode == 1
    assert words in result.stderr and "Traceback" not in result.stderr


def test_any_name_prints_in_an_ascii_locale():
    objects = json.dumps([node("größe"), pod("p")]).encode()
    command = [sys.executable, "-m", "berth", "simulate", "-"]

    table = subprocess.check_output(
        command, input=objects, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )

    assert b"gr\\xf6\\xdfe" in table
