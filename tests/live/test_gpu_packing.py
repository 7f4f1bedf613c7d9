"""GPUFragmentation on the real API server."""

from testbed.gpus import packing_config
from testbed.objects import GPU, node, pod
from tests.live.watching import berth, wait_bound


def test_a_new_scheduler_learns_from_the_cluster_and_keeps_room_for_its_pods(plane):
    sizes = {"a-two": 2, "b-three": 3, "full": 8}
    plane.api.create_all(node(name, 64, allocatable={GPU: gpus}) for name, gpus in sizes.items())
    plane.api.create_all(pod(f"old-{n}", 1, gpus=2, nodeName="full") for n in range(4))

    with berth(plane, profiles=packing_config()["profiles"]):
        plane.api.create(pod("single", 1, gpus=1))
        assert wait_bound(plane, "single")["single"] == "b-three"  # Not merely the fuller node.
        plane.api.create_all(pod(f"pair-{n}", 1, gpus=2) for n in range(2))
        placed = wait_bound(plane, "pair-0", "pair-1")

    assert {placed["pair-0"], placed["pair-1"]} == {"a-two", "b-three"}
