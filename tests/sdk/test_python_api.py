"""`import berth`: its page's examples, its results, and what it refuses."""

import doctest
import json
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pytest

import berth
from testbed.objects import app, manifest, node, pod
from tests.helpers import run_cli

DOCS = Path(__file__).parents[2] / "docs"
PAGE = DOCS / "reference/python.md"
FILES = "cluster.yaml", "search.yaml", "notebook.yaml", "queues.yaml", "garden.yaml"
FROM_FILES = [f"--filename={each}" for each in FILES]
NOW = datetime(2027, 1, 15, tzinfo=UTC)

# Each question, and the command that asks it.
QUESTIONS = {
    "simulate": (lambda c: c.simulate(seed=3), ["simulate", *FILES, "--seed=3"]),
    "what if": (
        lambda c: c.simulate(drain=["gpu-1"], add_nodes={"general-1": 2}, scale={"job/sweep": 3}),
        ["simulate", *FILES, "--drain=gpu-1", "--add-nodes=2:general-1", "--scale=job/sweep=3"],
    ),
    "pod": (lambda c: c.explain("notebook"), ["explain", "notebook", *FROM_FILES]),
    "job": (lambda c: c.explain_job("train"), ["explain", "job/train", *FROM_FILES]),
    "queues": (lambda c: c.queues(), ["queues", *FILES]),
    "shoot": (lambda c: c.explain_shoot("api"), ["explain", "shoot/api", *FROM_FILES]),
    "capacity": (lambda c: c.capacity("search.yaml"), ["capacity", "search.yaml", *FROM_FILES]),
}


@pytest.fixture(autouse=True)
def in_examples(monkeypatch):
    monkeypatch.chdir(DOCS / "examples")


@pytest.fixture
def cluster():
    return berth.load(*FILES, now=NOW)


@pytest.fixture
def write(tmp_path):
    def write(*objects):
        (path := tmp_path / "objects.json").write_text(json.dumps(objects))
        return path

    return write


def untimed(data):
    return re.sub(r'"decideSeconds": [^,]+', "", json.dumps(data))


def leaves(value):
    if isinstance(value, msgspec.Struct):
        with pytest.raises(AttributeError):
            setattr(value, value.__struct_fields__[0], None)
        value = msgspec.structs.astuple(value)
    elif isinstance(value, Mapping):
        with pytest.raises(TypeError):
            value["key"] = 1
        value = tuple(value.values())
    return [leaf for each in value for leaf in leaves(each)] if type(value) is tuple else [value]


def test_the_pages_examples_print_what_it_says():
    failed, tried = doctest.testfile(str(PAGE), module_relative=False)

    assert (failed, tried) == (0, PAGE.read_text().count("\n>>> "))


def test_the_page_has_every_name_and_no_other():
    assert set(re.findall(r"`berth\.(\w+)", PAGE.read_text())) == {*berth.__all__, "plugin"}
    assert all(getattr(berth, name).__name__ == name for name in berth.__all__)
    assert not hasattr(berth, "Scenario")


def test_importing_berth_imports_nothing_heavy():
    code = "import sys, berth; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"numpy", "msgspec", "click", "yaml", "asyncio"}.isdisjoint(loaded)


@pytest.mark.parametrize(("ask", "words"), QUESTIONS.values(), ids=QUESTIONS)
def test_a_result_is_frozen_plain_data_and_is_the_commands_json(cluster, ask, words):
    result = ask(cluster)
    printed = run_cli(*words, f"--now={NOW.isoformat()}", "-o", "json").stdout

    assert untimed(result.to_dict()) == untimed(json.loads(printed))
    assert set(map(type, leaves(result))) <= {str, int, float, bool, type(None)}
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, hash(copy)) == (result, hash(result))


@pytest.mark.parametrize("files", [FILES, FILES[:3]], ids=["with queues", "without"])
def test_no_question_changes_what_was_loaded(files):
    def answer(ask, cluster):
        try:
            return untimed(ask(cluster).to_dict())
        except berth.InputError as error:
            return str(error)

    asks = [ask for ask, _ in QUESTIONS.values()]
    fresh = [answer(ask, berth.load(*files, now=NOW)) for ask in asks]
    cluster = berth.load(*files, now=NOW)
    loaded = repr(cluster._source)

    assert [answer(ask, cluster) for ask in asks * 2] == fresh * 2
    assert repr(cluster._source) == loaded


def test_each_nodes_use_counts_running_and_placed_pods(write):
    objects = node("a", 4), node("b", 1), pod("old", "1", "1Gi", nodeName="a"), pod("new", "2")

    a, b = berth.load(write(*objects)).simulate(drain="b").nodes

    assert (a.name, a.pods, a.unschedulable, a.allocatable["cpu"]) == ("a", 2, False, 4000)
    assert (a.requested["cpu"], a.requested["memory"], a.requested["pods"]) == (3000, 2**30, 2)
    assert a.requested.keys() == a.allocatable.keys() == node("a")["status"]["allocatable"].keys()
    assert (b.pods, b.unschedulable, b.requested["cpu"]) == (0, True, 0)


def test_explain_takes_what_if_changes(write):
    cluster = berth.load(write(node("a", 2), pod("old", "2", nodeName="a"), pod("new", "1")))

    assert cluster.explain("new").best == ()
    assert len(cluster.explain("new", add_nodes={"a": np.int64(2)}).best) == 2


def test_a_workload_is_explained_as_its_job_is(cluster):
    job = cluster.explain_job("train")

    assert cluster.explain_workload(job.name) == job
    assert cluster.explain_job("train", add_nodes={"pool=gpu": 1}).state == "admitted" != job.state


def test_a_resource_quota_refuses_pods(write):
    quota = manifest("v1", "ResourceQuota", "q", "default", spec={"hard": {"pods": "1"}})
    web = app("Deployment", "web", pod("", "1", labels={"app": "web"}), replicas=2)

    (refused,) = berth.load(write(node("a"), quota, web)).simulate().pending

    assert "exceeds ResourceQuota default/q" in refused.message


def test_doubtful_input_is_warned_of_at_the_callers_line(write):
    path = write(node("a"), pod("p", nodeSelecter={}), manifest("v1", "Secret", "s"))

    with pytest.warns(UserWarning, match="nodeSelecter") as caught:
        cluster = berth.load(path)

    assert caught[0].filename == __file__
    assert cluster.warnings == (str(caught[0].message), "skipped 1 object(s): 1 Secret")


BAD = {
    "absent.yaml": lambda _: berth.load("absent.yaml"),
    "no file or folder": lambda _: berth.load(),
    "a dict is not a path": lambda _: berth.load({"kind": "Pod"}),
    "absent-config": lambda _: berth.load(*FILES, config=Path("absent-config")),
    "with a time zone": lambda _: berth.load(*FILES, now=datetime(2027, 1, 1)),
    "no such kubeconfig": lambda _: berth.connect("absent"),
    "no node has this name": lambda c: c.simulate(drain="pool=none"),
    "not nodes' names": lambda c: c.simulate(drain=3),
    "is not a what-if change": lambda c: c.simulate(drains="gpu-1"),
    "is not a dict": lambda c: c.simulate(add_nodes="3:gpu-1"),
    "from 0 to 20,000": lambda c: c.simulate(add_nodes={"gpu-1": -1}),
    "1.5 is not a whole number": lambda c: c.simulate(scale={"deployment/web": 1.5}),
    "cannot be scaled": lambda c: c.simulate(scale={"pod/notebook": 1}),
    "is not KIND/NAME": lambda c: c.simulate(scale={"web": 1}),
    "'x' is not a whole number": lambda c: c.simulate(seed="x"),
    "try -n default": lambda c: c.explain("notebook", "other"),
    "is not a name": lambda c: c.explain(None),
    'did you mean "train"': lambda c: c.explain_job("trian"),
    "holds no pod": lambda c: c.capacity("garden.yaml"),
    "from 1 to": lambda c: c.capacity("search.yaml", max=0),
}


@pytest.mark.parametrize(("words", "ask"), BAD.items(), ids=BAD)
def test_bad_input_raises_input_error(cluster, words, ask):
    with pytest.raises(berth.InputError, match=re.escape(words)):
        ask(cluster)
