import random

import numpy as np
from msgspec.structs import replace

from berth.api.core.pod import parse_pod
from berth.pods import look_alikes
from berth.pods.look_alikes import LookAlikes

POD = parse_pod(b'{"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a"}]}}')


def some_pods():
    draw, names = random.Random(1), [f"name-{number}" for number in range(5)]
    return [
        replace(POD, namespace=draw.choice(names), node_name=draw.choice(names)) for _ in range(200)
    ]


def test_groups_and_their_pods_keep_the_order_of_the_input():
    pods, expected = some_pods(), {}
    for at, pod in enumerate(pods):
        expected.setdefault((pod.namespace, pod.node_name), []).append(at)
    alike = LookAlikes(pods, "namespace", "node_name")
    assert alike.split(np.arange(len(pods))) == list(expected.values())
    assert alike.firsts == [pods[each[0]] for each in expected.values()]


def test_unlike_pods_stay_apart_though_their_digests_collide(monkeypatch):
    monkeypatch.setattr(look_alikes, "_MIXER", 0)
    alike = LookAlikes(pods := some_pods(), "namespace", "node_name")
    assert [alike.firsts[group] for group in alike.group_of] == pods


def test_no_pods_make_no_groups():
    alike = LookAlikes([], "namespace", "node_name")
    assert alike.firsts == alike.split(np.arange(0)) == []
