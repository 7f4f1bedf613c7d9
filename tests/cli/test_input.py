"""Files as people save them, and what is said about bad ones."""

import gzip
import json
import random
import tracemalloc

import pytest
import yaml

from berth.api.codec import files
from berth.api.codec.documents import read_documents
from berth.api.errors import InputError
from testbed.objects import HOSTNAME, apart, app, container, manifest, node, pod
from tests.helpers import run_cli

CLEAN = """\
apiVersion: v1
kind: Node
metadata: {name: n1, annotations: {note: größe}}
status:
  allocatable: {cpu: "2", memory: "4000000000", pods: "10"}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
  - {name: c, image: i, resources: {requests: {cpu: "1.5"}}}
---
apiVersion: v1
kind: Pod
metadata: {name: b}
spec:
  containers:
  - {name: c, image: i, resources: {requests: {cpu: "1.5"}}}
"""
OBJECTS = list(yaml.safe_load_all(CLEAN))
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
BARE_PODS = [{"metadata": each["metadata"], "spec": each["spec"]} for each in OBJECTS[1:]]
POD_LIST = {"apiVersion": "v1", "kind": "PodList", "items": BARE_PODS}
SHARING = [*OBJECTS[:2], OBJECTS[2] | {"spec": OBJECTS[1]["spec"]}]
FORMS = {
    "clean": CLEAN.encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16 and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n...\n".encode(),
    "unquoted numbers": CLEAN.replace('"', "").encode(),
    "nulls": CLEAN.replace("spec:\n", "status:\nspec:\n  tolerations:\n  affinity: ~\n").encode(),
    "anchors": yaml.dump(LIST | {"items": SHARING}).encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": b"".join(gzip.compress(t.encode()) for t in (CLEAN[:9], CLEAN[9:])),
    "a YAML List": yaml.dump(LIST).encode(),
    "flow YAML": yaml.dump(LIST, default_flow_style=True).encode(),
    "a JSON List": json.dumps(LIST, indent=4).encode(),
    "JSON in UTF-16": json.dumps(LIST).encode("utf-16"),
    "a JSON array": json.dumps(OBJECTS).encode(),
    "JSON after JSON": "\n".join(json.dumps(each, indent=2) for each in OBJECTS).encode(),
    "JSON between dashes": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "a PodList": (json.dumps(OBJECTS[0]) + json.dumps(POD_LIST)).encode(),
}


def placed(*arguments, stdin=None):
    result = run_cli("simulate", *arguments, "-o", "json", stdin=stdin)
    assert (result.exit_code, result.stderr) == (0, "")
    data = json.loads(result.stdout)
    return [(each["name"], each["node"]) for each in data["pods"]], data["summary"]["allocated"][
        "cpu"
    ]


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_reads_as_the_clean_file(content, tmp_path):
    (path := tmp_path / "input").write_bytes(content)

    assert placed(path) == placed("-", stdin=content) == ([("a", "n1"), ("b", None)], 0.75)


def test_a_folder_is_read_in_order_of_name(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, obj in zip(("nodes.json", "sub/z.yml", "sub/a.yaml"), OBJECTS, strict=True):
        (tmp_path / name).write_text(json.dumps(obj))
    for ignored in "README.md", ".hidden.yaml":
        (tmp_path / ignored).write_text("{ not an object")

    assert placed(tmp_path)[0] == [("b", "n1"), ("a", None)]


def selecting(**expression):
    return apart({"topologyKey": HOSTNAME, "labelSelector": {"matchExpressions": [expression]}})


BAD_OBJECTS = {
    "a quantity": (
        pod("p", memory="1GB"),
        "Pod default/p: spec.containers[0].resources.requests[memory]",
    ),
    "a quantity's type": (pod("p", cpu=1, memory=True), "resources.requests[memory]"),
    "a node's quantity": (node("n", cpu="lots"), "Node n: status.allocatable[cpu]"),
    "a template's quantity": (
        app("Deployment", "web", pod("p", cpu="-1")),
        "Deployment default/web: spec.template.spec.containers[0].resources.requests[cpu]",
    ),
    "a resource": (
        pod("p", containers=[container(resources={"limits": {"gpu": 1}})]),
        "limits[gpu]",
    ),
    "an operator": (
        pod("p", affinity=selecting(key="a", operator="Is")),
        "matchExpressions[0].operator",
    ),
    "In with no values": (pod("p", affinity=selecting(key="a", operator="In")), "[0].values"),
    "a label key": (pod("p", nodeSelector={"a b": "c"}), "spec.nodeSelector[a b]"),
    "an unquoted label": (pod("p", labels={"a": "b", "version": 2}), "metadata.labels[version]"),
    "a misspelt constraint": (
        pod("p", affinity={"nodeAfinity": {}}),
        'unknown field "nodeAfinity"',
    ),
    "a map for a list": (pod("p", tolerations={}), "spec.tolerations"),
    "a time with no zone": (
        pod("p", metadata={"creationTimestamp": "2026-01-01T00:00:00"}),
        "creationTimestamp",
    ),
    "a near group": (manifest("apps.k8s.io/v1", "Deployment", "web"), "a Deployment is apps/v1"),
    "no name": (manifest("v1", "Node", ""), "Node at document 1: metadata.name"),
    "no kind": ({"apiVersion": "v1", "metadata": {"name": "x"}}, "object x: kind"),
    "a kind in lower case": (pod("p") | {"kind": "pod"}, 'did you mean "Pod"?'),
    "a kind with a space": (pod("p") | {"kind": "Pod "}, 'did you mean "Pod"?'),
    "an old version": (manifest("extensions/v1beta1", "Deployment", "old"), "old: apiVersion"),
    "too many replicas": (app("Deployment", "web", pod("p"), replicas=10**9), "1,000,000 pods"),
}


@pytest.mark.parametrize(("obj", "words"), BAD_OBJECTS.values(), ids=BAD_OBJECTS)
def test_a_bad_object_is_named_with_its_file_and_field(obj, words, tmp_path):
    (path := tmp_path / "bad.json").write_text(json.dumps(obj))

    result = run_cli("simulate", path)

    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {path}: ")
    assert words in result.stderr


BAD_FILES = {
    "YAML": (b"a: b\nc: [d\ne: f\n", "line 3"),
    "JSON": (json.dumps(LIST, indent=1).encode()[:-20], "bad JSON"),
    "deep JSON": (b'{"a":' * 100_000, "nested too deeply"),
    "a missing ---": (CLEAN.replace("---\n", "").encode(), '"---" missing'),
    "aliases of items": (
        f"items: &a [{'x' * 2**20}]\nb: [{'*a, ' * 99}]".encode(),
        "aliases expand",
    ),
    "text": (b"just some words\n", "must be a Kubernetes object"),
    "a fence": (f"```yaml\n{CLEAN}```".encode(), "line 1 is a Markdown fence"),
    "a comment in JSON": (f"// today\n{json.dumps(LIST, indent=1)}".encode(), "// starts no"),
    "binary": (bytes(range(256)), "bad YAML"),
    "Latin-1 in JSON": (b'{"kind": "\xe4"}', "Invalid UTF-8"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-30], "cannot be read"),
    "a gzip bomb": (gzip.compress(b" " * 2**23), "more than 200 times"),
    "a List cut short": (yaml.dump(LIST).partition("kind: List")[0].encode(), "cut short"),
    "Latin-1 in YAML": (CLEAN.encode("latin-1"), "line 3"),
}


@pytest.mark.parametrize(("content", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named(content, words, tmp_path):
    (path := tmp_path / "bad").write_bytes(content)

    result = run_cli("simulate", path)

    assert result.exit_code == 2
    assert str(path) in result.stderr and words in result.stderr


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "sparse", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)

    assert "larger than 4 GiB" in run_cli("simulate", path).stderr


def test_every_problem_is_reported_in_one_run(tmp_path):
    (path := tmp_path / "two.json").write_text(json.dumps([pod("a", "x"), pod("b", "y")]))

    errors = run_cli("simulate", path, tmp_path / "missing.yaml").stderr

    assert errors.count("error: ") == 3


def test_what_is_passed_over_is_said():
    others = [manifest("v1", "ConfigMap", n) for n in "ab"]
    others.append(manifest("batch.volcano.sh/v1alpha1", "Job", "v"))
    objects = [node("n"), node("n"), pod("p", nodeSelecter={"a": "b"}), *others]

    result = run_cli("simulate", "-", stdin=json.dumps(objects))

    assert result.exit_code == 0
    assert "skipped 3 object(s): 2 ConfigMap, 1 Job" in result.stderr
    assert 'did you mean "nodeSelector"?' in result.stderr
    assert "1 object(s) were given again" in result.stderr


WEB = app("Deployment", "web", pod("web"))
WARNINGS = {
    "a container's field": (
        [pod("p", containers=[container(resource={})])],
        "spec.containers[0].resource\n",
    ),
    "a misplaced field": (
        [app("Deployment", "web", pod("web"), nodeSelector={})],
        "spec.nodeSelector",
    ),
    "a node's field": ([node("n", taint=[])], 'did you mean "taints"?'),
    "a kind": ([manifest("apps/v1", "Deploymnet", "web")], 'did you mean "Deployment"?'),
    "an absent node": ([pod("p", nodeName="ghost")], "not in the input, such as ghost"),
    "a template's nodeName": ([node("n"), app("Job", "j", pod("j", nodeName="n"))], "unchecked"),
}


@pytest.mark.parametrize(("objects", "words"), WARNINGS.values(), ids=WARNINGS)
def test_likely_mistakes_are_warned_of(objects, words):
    result = run_cli("simulate", "-", stdin=json.dumps(objects))

    assert result.exit_code == 0
    assert "warning: " in result.stderr and words in result.stderr


FAILED_EXPORTS = {
    "nothing": b"",
    "a newline": b"\r\n",
    "a byte order mark": "".encode("utf-16"),
    "gzip of nothing": gzip.compress(b""),
    "comments": b"# exported today\n---\n",
    "null": b"null\n",
    "an array": b"[]",
    "kubectl's List": b'{"apiVersion": "v1", "items": [], "kind": "List"}',
    "a server's error": b'{"apiVersion": "v1", "kind": "Status", "message": "forbidden"}',
}


@pytest.mark.parametrize("content", FAILED_EXPORTS.values(), ids=FAILED_EXPORTS)
def test_a_failed_export_is_an_error_on_every_way_in(content, tmp_path):
    (good := tmp_path / "good.yaml").write_text(CLEAN)
    (bad := tmp_path / "bad.yaml").write_bytes(content)
    (one := tmp_path / "pod").write_text(json.dumps(pod("p")))

    for arguments in (
        ("simulate", "--fail-on-pending", bad),
        ("simulate", "--fail-on-pending", good, bad),
        ("simulate", "--fail-on-pending", tmp_path),
        ("simulate", "--fail-on-pending", good, "-"),
        ("simulate", good, "--config", bad),
        ("explain", "a", "-f", good, "-f", bad),
        ("queues", "-f", bad),
        ("capacity", one, "-f", good, "-f", bad),
        ("capacity", bad, "-f", good),
        ("convert", good, bad),
        ("config", "check", bad),
    ):
        result = run_cli(*arguments, stdin=content)

        assert (result.exit_code, result.stdout) == (2, ""), arguments
        assert f"error: {'standard input' if '-' in arguments else bad}" in result.stderr


def test_a_servers_empty_list_is_taken_but_not_alone(tmp_path):
    (none := tmp_path / "pods.json").write_text(json.dumps(POD_LIST | {"items": []}))

    assert placed(none, "-", stdin=CLEAN)[1] == 0.75
    assert "holds no object" in run_cli("simulate", none).stderr


@pytest.mark.parametrize("level", [1, 9])
def test_a_padded_gzip_bomb_is_refused_in_little_memory(level, tmp_path):
    padding = gzip.compress(random.Random(0).randbytes(2**20), 0)
    (path := tmp_path / "bomb").write_bytes(padding + gzip.compress(bytes(2**24), level) * 8)

    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 200 times"):
            files.read_file(str(path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 2**23


def test_a_large_dump_of_like_pods_is_no_bomb(tmp_path):
    text = json.dumps(pod("NAME", containers=[container() for _ in range(9)]), indent=4)
    content = "".join(text.replace("NAME", f"p{n}") for n in range(30_000)).encode()
    (path := tmp_path / "dump").write_bytes(gzip.compress(content, 6))

    assert len(content) > 2**25 and files.read_file(str(path)) == content


NBSP = "a non-breaking space (U+00A0)"
INVISIBLE = {
    "a tab as indentation": (CLEAN.replace("  alloc", "\talloc"), "line 5 has a tab (U+0009)"),
    "a tab after a value": (CLEAN.replace("  - {", "  a: b\n\t- {"), "has a tab"),
    "indentation": (CLEAN.replace("  alloc", "\xa0\xa0alloc"), f"line 5 has {NBSP}"),
    "after a key": (CLEAN.replace("kind: Node", "kind:\xa0Node"), f"line 2 has {NBSP}"),
    "after the first key": (CLEAN.replace(": v1", ":\xa0v1"), f"line 1 has {NBSP}"),
    "after an only key": (CLEAN.replace(" {name: a}", "\n  name:\xa0a"), f"line 10 has {NBSP}"),
    "in a flow map": (CLEAN.replace(", image", ",\xa0image"), f"line 12 has {NBSP}"),
    "after a dash": (CLEAN.replace("- {", "-\xa0{"), f"line 12 has {NBSP}"),
    "in a value": (CLEAN.replace('"4000000000"', "4\xa0Gi"), NBSP),
    "in JSON": (json.dumps(LIST, indent="\xa0"), f"line 2 has {NBSP}"),
    "of no width": (CLEAN.replace("spec:", "\u200bspec:"), "a zero width space (U+200B)"),
}


@pytest.mark.parametrize(("text", "words"), INVISIBLE.values(), ids=INVISIBLE)
def test_an_invisible_character_is_named(text, words):
    result = run_cli("simulate", "-", stdin=text)

    assert result.exit_code == 2 and words in result.stderr


def test_an_invisible_character_is_named_in_other_files(tmp_path):
    (path := tmp_path / "file").write_text("version:\xa0v1alpha1\nmachine: {}\n")

    for arguments in ("config", "render", path), ("snapshot", "--kubeconfig", path):
        assert f"line 1 has {NBSP}" in run_cli(*arguments).stderr


def test_a_non_breaking_space_is_text_inside_a_value():
    assert placed("-", stdin=CLEAN.replace("größe", "Note:\xa0x"))[1] == 0.75


def test_yaml_output_keeps_names_as_text():
    names = ["y", "089", "1e3", "0o17", "null"]
    objects = [node("n"), *map(pod, names)]

    shown = run_cli("simulate", "-", "-o", "yaml", stdin=json.dumps(objects)).stdout_bytes

    (document,) = read_documents("out", b"apiVersion: a\nkind: B\n" + shown)
    pods = json.loads(document.data)["pods"]
    assert [(each["name"], each["node"]) for each in pods] == [(name, "n") for name in names]
