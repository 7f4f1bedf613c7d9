import json

import pytest

from testbed import devices, queues
from testbed.fragmented import fewest_moves, replica, stranded_gpus
from testbed.objects import GPU, HOSTNAME, ZONE, apart, app, node, pod, term
from testbed.pod_groups import members, pod_group
from tests.consolidation.planning import moves_of, plan, run, unchecked
from tests.helpers import run_cli


def halves(*names, **more):
    """Nodes of 4 cores, each with a pod of 1.5."""
    nodes = [node(name, **more) for name in names]
    return [*nodes, *(replica(f"on-{name}", name, 1.5, nodeName=name) for name in names)]


def test_one_move_frees_a_node_for_a_pod():
    big = pod("big", 4)

    found = plan([*halves("a", "b"), big], "--for", "pod/big", starts=[big])

    assert (len(found["moves"]), found["room"]["fewestMoves"], found["emptied"]) == (1, 1, [])


def test_of_as_many_moves_those_of_lower_priority_are_chosen():
    for low in "ab":
        pods = [replica(n, n, 1.5, nodeName=n, priority=1 if n == low else 9) for n in "ab"]

        found = plan([node("a"), node("b"), *pods, pod("big", 4)], "--for", "big")

        assert [each["name"] for each in found["moves"]] == [low]


def test_a_pod_makes_way_for_the_one_that_makes_room():
    """Only node a suits the pod, and node c has memory only for the smaller of the others."""
    nodes = [node("a", 5, labels={"for": "big"}), node("b", 3), node("c", 2, "1Gi")]
    pods = [replica("three", "x", 3, 2, nodeName="a"), replica("two", "y", 2, nodeName="b")]
    wanted = pod("big", 3, nodeSelector={"for": "big"})

    found = plan([*nodes, *pods, wanted], "--for", "big", starts=[wanted])

    assert [each["name"] for each in found["moves"]] == ["two", "three"]


@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
def test_a_pod_that_keeps_it_off_is_moved(key):
    nodes = [node("a", zone="1", labels={"disk": "ssd"}), node("b", zone="1"), node("c", zone="2")]
    rival = replica("rival", "noisy", 1, nodeName="a" if key == HOSTNAME else "b")
    wanted = pod("quiet", 1, nodeSelector={"disk": "ssd"}, affinity=apart(term(key, app="noisy")))
    objects = [*nodes, rival, replica("bystander", "calm", 1, nodeName="a"), wanted]

    found = plan(objects, "--for", "pod/quiet", starts=[wanted])

    assert [each["name"] for each in found["moves"]] == ["rival"]


def test_a_moved_pod_frees_its_devices_and_gets_others():
    objects = [devices.device_class(), devices.claim("both", devices.request(devices.ask(count=2)))]
    for name in "ab":
        claim = devices.allocated(devices.claim(f"of-{name}"), name, "d0")
        claim["status"]["reservedFor"] = [{"resource": "pods", "name": f"on-{name}", "uid": name}]
        own = [{"name": "gpu", "resourceClaimName": f"of-{name}"}]
        user = replica(f"on-{name}", name, 1, nodeName=name, resourceClaims=own)
        objects += node(name), devices.resource_slice(name, 2), claim, user

    found = unchecked([*objects, devices.claiming("wide", "both")], "--for", "pod/wide")

    [(_, source, _)] = moves_of(found)
    assert [each["node"] for each in found["room"]["places"]] == [source]
    assert unchecked(objects)["nodesAfter"] == 1


def test_a_pod_of_a_group_gets_room_for_the_whole_gang():
    gang = members("coscheduling", "g", 2, 3)
    objects = [*halves("a", "b", "c", "d"), pod_group("coscheduling", "g", 2), *gang]

    assert len(plan(objects, "--for", "pod/g0", starts=gang)["moves"]) == 2


def queued(quota, **more):
    return [queues.flavor(), *queues.queue("q", quota), queues.job("train", "q", 3, 2, **more)]


def admits(objects, found):
    """Whether `simulate` admits the job once the moves are written into the manifests."""
    objects = json.loads(json.dumps(objects))
    for move in found["moves"]:
        moved = next(
            e for e in objects if (e["kind"], e["metadata"]["name"]) == ("Pod", move["name"])
        )
        moved["spec"]["nodeName"] = move["to"]
    result = json.loads(run_cli("simulate", "-", "-o", "json", stdin=json.dumps(objects)).stdout)
    return result["workloads"][0]["state"] == "admitted"


def test_a_queued_job_gets_room_for_all_its_pods():
    objects = [*halves("a", "b", "c", "d"), *queued(6)]

    found = plan(objects, "--for", "job/train")

    assert len(found["moves"]) == 2
    assert admits(objects, found)
    assert not admits(objects, {"moves": found["moves"][:1]})


def test_it_says_when_quota_and_not_room_is_what_blocks():
    objects = [*halves("a", "b", "c", "d"), *queued(5)]

    found = plan(objects, "--for", "job/train")

    assert (found["moves"], found["room"]["blockedBy"]) == ([], "quota")
    assert "Quota, not room, blocks Job default/train." in run(objects, "--for", "job/train").stdout


def test_the_flavor_that_takes_fewer_moves_is_chosen():
    crowded = [replica(f"c{at}", "c", 1, nodeName="a") for at in range(2)]
    nodes = [node("a", labels={"kind": "x"}), *halves("b", labels={"kind": "y"}), node("spare")]
    flavors = [queues.flavor(name, nodeLabels={"kind": name}) for name in "xy"]
    queue = queues.queue("q", [queues.group(x=4, y=4)])

    found = plan([*nodes, *crowded, *flavors, *queue, queues.job("j", "q", 4)], "--for", "job/j")

    assert [each["name"] for each in found["moves"]] == ["on-b"]


def test_a_required_topology_is_made_room_for_in_one_domain():
    """Node a is free, but the other node of its rack is pinned."""
    racks = [
        *(node(name, labels={"rack": "1"}) for name in "ab"),
        pod("anchor", 2, nodeName="b"),
        *halves("c", "d", labels={"rack": "2"}),
    ]
    for each in racks:
        each["metadata"]["labels"]["tas"] = "yes"
    tas = [
        queues.topology("t", "rack", HOSTNAME),
        queues.flavor(topologyName="t", nodeLabels={"tas": "yes"}),
    ]
    notes = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    objects = [*racks, *tas, *queued(6, pod_notes=notes)[1:]]

    found = plan(objects, "--for", "job/train")

    assert sorted(each["node"] for each in found["room"]["places"]) == ["c", "d"]
    assert admits(objects, found)


NO_PLAN = {
    "too few or too small": (pod("big", 5), ()),
    "too little cpu free": (app("Deployment", "big", pod("big", 3), replicas=2), ()),
    "no node has the labels": (pod("big", 1, gpus=1), ()),
    "at least 1 move": (pod("big", 4), ("--max-moves", 0)),
    "scheduling gates": (pod("big", 4, schedulingGates=[{"name": "wait"}]), ()),
}


@pytest.mark.parametrize("why", NO_PLAN)
def test_it_says_why_there_is_no_plan(why):
    wanted, arguments = NO_PLAN[why]

    found = plan([*halves("a", "b"), wanted], "--for", f"{wanted['kind']}/big", *arguments)

    assert (found["moves"], found["room"]["starts"]) == ([], False)
    assert why in found["room"]["message"]


@pytest.mark.parametrize("seed", [1, 44])
def test_it_takes_as_few_moves_as_the_exact_solver(seed):
    objects, wanted = stranded_gpus(seed)

    found = plan(objects, "--for", "job/wanted", starts=wanted)

    assert (
        found["room"]["fewestMoves"] <= len(found["moves"]) == fewest_moves(objects, wanted).moves
    )


@pytest.mark.parametrize("target", ["pod/big", "job/train"])
def test_explain_offers_the_moves(target):
    objects = [*halves("a", "b", "c", "d", allocatable={GPU: 1}), pod("big", 4), *queued(6)]

    result = run_cli("explain", target, "-f", "-", "-o", "json", stdin=json.dumps(objects))

    [change] = json.loads(result.stdout)["suggestions"][0]["changes"]
    assert change["type"] == "movePods"
    assert change["moves"] == plan(objects, "--for", target)["moves"]
