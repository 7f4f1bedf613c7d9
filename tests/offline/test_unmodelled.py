"""What berth skips: objects that may make pods, and the files of a folder that hold no object."""

import json

import pytest
import yaml

from testbed.objects import app, manifest, node, pod
from tests.helpers import load, run_cli

TEMPLATE = {"spec": pod("p")["spec"]}
WEB = app("Deployment", "web", pod("web"), replicas=2)


def custom(kind, group="example.com", **spec):
    return manifest(f"{group}/v1", kind, "x", spec=spec)


def autoscaler(least, **status):
    target = {"kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 9}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "x", spec=spec, status=status)


def owned(obj):
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "x", "controller": True}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [owner]}}


CASES = {
    "a template": ([custom("Rig", roles=[{"template": TEMPLATE}])], "it has a pod template"),
    "a size": ([custom("Database", instances=3)], 'its spec sets "instances"'),
    "an owner of a pod": ([custom("Widget"), owned(pod("p"))], "it owns pods"),
    "an owner of a controller": ([custom("Widget"), owned(WEB)], "it owns pods"),
    "a known operator": (
        [custom("Prometheus", "monitoring.coreos.com")],
        "its operator makes pods",
    ),
    "a CronJob": ([custom("CronJob", "batch")], "it makes Jobs on a schedule"),
    "a minimum": ([autoscaler(3), WEB], "it would scale Deployment web from 2 to 3"),
    "load": ([autoscaler(1, desiredReplicas=5), WEB], "it would scale Deployment web from 2 to 5"),
    "an autoscaler at rest": ([autoscaler(2), WEB], None),
    "a suspended CronJob": ([custom("CronJob", "batch", suspend=True)], None),
    "no sign of pods": ([custom("Widget", colour="red")], None),
    "a policy": ([custom("ClusterPolicy", "kyverno.io", pattern=TEMPLATE)], None),
    "a PodTemplate": ([manifest("v1", "PodTemplate", "x", template=TEMPLATE)], None),
    "a ConfigMap": ([manifest("v1", "ConfigMap", "x", data={"replicas": "3"})], None),
}


@pytest.mark.parametrize(("objects", "reason"), CASES.values(), ids=CASES)
def test_what_may_make_pods_is_listed(objects, reason):
    assert [each.reason for each in load(*objects).unmodelled] == ([reason] if reason else [])


@pytest.mark.parametrize(("hook", "pods"), [("test", 0), ("pre-delete, post-upgrade", 1)])
def test_only_the_hooks_of_an_install_or_upgrade_count(hook, pods):
    hooked = pod("p")
    hooked["metadata"]["annotations"] = {"helm.sh/hook": hook}

    assert len(load(hooked).pods) == pods


OTHER_FILES = {
    "cluster_version.json": '{"info": {"major": "1"}}',
    "pods-errors.json": '["forbidden"]',
    "analysis.json": '[{"name": "a", "involvedObject": {"kind": "Pod", "apiVersion": "v1"}}]',
    "Chart.yaml": "apiVersion: v2\nname: shop\n",
    "values.yaml": "kind: Deployment\nreplicas: 3\n",
    "notes.json": "error: no such command\n\t{",
    "empty.yaml": "",
}
BROKEN = {
    "no kind": "apiVersion: v1\nmetadata: {name: p}\n",
    "no envelope": '[{"metadata": {"name": "p"}, "spec": {}}]',
    "bad YAML": "apiVersion: v1\nkind: Pod\nmetadata: {name: {{ .Name }\n",
    "a misspelt List": json.dumps({"apiVersion": "v1", "kind": "list", "items": [pod("p")]}),
    "cut short": json.dumps(pod("p"))[:-9],
    "beside an object": f"a: b\n---\n{json.dumps(pod('p'))}",
}


def test_a_folder_may_hold_other_files(tmp_path):
    for name, text in (OTHER_FILES | {"all.json": json.dumps([node("n"), pod("p")])}).items():
        (tmp_path / name).write_text(text)

    result = run_cli("simulate", tmp_path)

    assert "Placed 1 of 1" in result.stdout
    assert "skipped 7 files with no Kubernetes object" in result.stderr
    assert result.stderr.count("warning") == 1 and "empty.yaml\n  holds no object" in result.stderr
    assert run_cli("simulate", tmp_path, tmp_path / "Chart.yaml").exit_code == 2


@pytest.mark.parametrize("text", BROKEN.values(), ids=BROKEN)
def test_a_broken_manifest_in_a_folder_is_an_error(tmp_path, text):
    (tmp_path / "node.json").write_text(json.dumps(node("n")))
    (tmp_path / "broken.yaml").write_text(text)

    result = run_cli("simulate", tmp_path)

    assert result.exit_code == 2 and "broken.yaml" in result.stderr


@pytest.mark.parametrize(
    "write", [lambda v: json.dumps(v, indent=4) + "\n", lambda v: "---\n" + yaml.dump(v)]
)
def test_the_logs_in_a_cluster_info_dump_are_passed_over(write):
    def listed(obj):
        return write({"apiVersion": "v1", "kind": f"{obj['kind']}List", "items": [obj]})

    which = "logs for container c of pod default/a ===="
    logs = f"==== START {which}\n{json.dumps(pod('logged'))}\nno end of line==== END {which}\n"

    result = run_cli("simulate", "-", stdin=listed(node("n1")) + logs + listed(pod("p")) + logs)

    assert "Placed 1 of 1" in result.stdout
