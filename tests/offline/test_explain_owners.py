"""`explain KIND/NAME` for anything that owns pods, and use by namespace in `queues`."""

import json

import pytest

from testbed.objects import app, manifest, node, pod
from testbed.queues import flavor, job, queue, queued_pod, running
from tests.helpers import run_cli


def explain(target, *objects):
    result = run_cli("explain", target, "-f-", "-ojson", stdin=json.dumps([node("n1"), *objects]))
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


def owned(obj, kind):
    owner = {"apiVersion": "example.com/v1", "kind": kind, "name": "x", "controller": True}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [owner]}}


def three(kind, name="x"):
    return app(kind, name, pod(name, 3), **{"parallelism" if kind == "Job" else "replicas": 3})


def cron_job(template):
    return manifest("batch/v1", "CronJob", "x", spec={"jobTemplate": template})


OWNERS = {
    "deploy/x": [three("Deployment")],
    "replicasets.apps/x": [three("ReplicaSet")],
    "sts/x": [three("StatefulSet")],
    "rc/x": [three("ReplicationController")],
    "job/x": [three("Job")],
    "cronjob/x": [owned(three("Job", "x-123"), "CronJob")],
    "cj/x": [cron_job({"spec": three("Job")["spec"]})],
    "rollout/x": [owned(three("ReplicaSet", "x-abc"), "Rollout")],
    "widgets/x": [owned(pod(name, 3), "Widget") for name in "abc"],
}


@pytest.mark.parametrize(("target", "objects"), OWNERS.items(), ids=OWNERS)
def test_all_the_pods_of_an_owner_are_judged_together(target, objects):
    found = explain(target, pod("stranger", 3), *objects)

    assert (found["job"]["waiting"], found["job"]["fitting"]) == (3, 1)
    assert "add 2 more nodes like n1" in [each["message"] for each in found["suggestions"]]


def test_a_daemon_set_is_explained_by_the_pod_that_has_no_room():
    found = explain("ds/x", node("n2", 1), app("DaemonSet", "x", pod("x", 2)))

    assert (found["name"], found["job"]["fitting"]) == ("x-n2", 1)
    assert [each["message"] for each in found["suggestions"]] == ["request 1 cpu or less"]


def test_a_cron_jobs_next_job_is_judged_against_its_queue():
    found = explain("cronjob/x", flavor(), *queue("team", 1), cron_job(job("j", "team", 2)))

    assert "insufficient quota for cpu" in found["message"]


def test_an_owner_that_is_not_there_is_said_to_be_missing():
    assert 'did you mean "deployment"' in explain("deploymnt/x")
    assert "has no Job that is running" in explain("cronjob/x")
    assert "has no pods in the input" in explain("rig/x", manifest("a.io/v1", "Rig", "x"))


def test_a_scheduler_that_has_placed_no_pod_is_named():
    waiting, placed = (pod(n, schedulerName="other") for n in "pq")
    placed["spec"]["nodeName"] = "n1"

    assert "Unless that is running, the pod stays pending" in explain("p", waiting)["notes"][0]
    assert "as some running pods do" in explain("p", waiting, placed)["notes"][0]
    assert "notes" not in explain("p", pod("p"))


def test_queues_shows_what_namespaces_use_outside_any_queue():
    member, workload = queued_pod("a", "team", 2), running("pod-a", "team", 2)
    member["spec"]["nodeName"] = "n1"
    member["metadata"]["uid"] = "u"
    workload["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "u", "controller": True}
    ]
    others = pod("b", 1, nodeName="n1"), pod("waits", 9)
    text = json.dumps([node("n1"), flavor(), *queue("team", 4), member, workload, *others])

    (use,) = json.loads(run_cli("queues", "-", "-ojson", stdin=text).stdout)["namespaces"]

    assert (use["name"], use["queued"]["cpu"], use["unqueued"]["cpu"]) == ("default", "2", "1")
    assert "default cpu 2 1 3" in " ".join(run_cli("queues", "-", stdin=text).stdout.split())
