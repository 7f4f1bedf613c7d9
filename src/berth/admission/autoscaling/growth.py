"""Asks whether pods that have no room would have it once an autoscaler had added nodes."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.admission.autoscaling.pools import Pool, Pools
from berth.admission.workload.info import WorkloadInfo
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.requests import PODS
from berth.api.core.selectors import HOSTNAME
from berth.api.core.shape import shape_of
from berth.api.node_pools import NODES
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Batch, Hints, NoRoom, Placement

# cluster-autoscaler's --max-node-provision-time, and Karpenter's time for a node to register.
WAITS_FOR_NODES = 900.0


class Growth(NamedTuple):
    """The new nodes that a Workload counts on."""

    message: str
    amounts: Mapping[tuple[str, str], int] = {}  # By pool and resource.
    lacking: int = 0  # Pods that need them.
    nodes: int = 0  # How many they need, where the nodes' sizes are known.


REQUESTED = Growth("a ProvisioningRequest asks for nodes")


class GrowthPlanner:
    """Tries pods on nodes that do not exist yet, and promises no part of a pool's limit twice."""

    def __init__(self, pods: PodEngine) -> None:
        self._pods, self.pools = pods, Pools(pods.nodes)
        self.promised: dict[str, Growth] = {}  # By the uid of a Workload that has quota.
        self.changed: list[str] = []  # Those that have begun or ceased to wait.
        self._failed: dict[str, tuple[float, set[str]]] = {}  # Until when, and which pools.

    def may_grow(self, labels: Mapping[str, str]) -> bool:
        return bool(self.pools) and any(each.may_label(labels) for each in self.pools.all())

    def promise(self, uid: str, growth: Growth) -> None:
        if uid not in self.promised:
            self.changed.append(uid)
        self.promised[uid] = growth

    def release(self, uid: str) -> None:
        """Its pods may now be bound, and other Workloads may count on the pool."""
        if self.promised.pop(uid, None) is not None:
            self.changed.append(uid)
            self._pods.holds.wake_pods()

    def give_up(self, info: WorkloadInfo, now: float) -> None:
        """The nodes never came. For a while the Workload tries other pools and flavors."""
        pools = {pool for pool, _ in self.promised[info.uid].amounts}
        info.is_tried_alone = True
        earlier = self._failed.pop(info.uid, (0, set[str]()))[1]
        self._failed[info.uid] = now + WAITS_FOR_NODES, pools | earlier

    @property
    def next_retry(self) -> float:
        return next(iter(self._failed.values()))[0] if self._failed else math.inf

    def retry_first(self) -> None:
        del self._failed[next(iter(self._failed))]

    def split(self, batches: list[Batch], hints: Hints) -> tuple[Placement, list[Batch]]:
        """Nodes for as many of the pods as have room, and the other pods."""
        rest: list[Batch] = []
        while isinstance(found := self._pods.placer.place(batches, hints), NoRoom):
            tag, kept = found.batch.tag, []
            room = min(found.fitted, sum(each.size for each in batches if each.tag == tag) - 1)
            for each in batches:
                size = each.size
                if each.tag == tag:
                    room -= (size := min(room, size))
                if size:
                    kept.append(each._replace(size=size))
                if size < each.size:
                    rest.append(each._replace(size=each.size - size))
            if not (batches := kept):
                return Placement([], []), rest
        return found, rest

    def plan(self, uid: str, held: Placement, rest: list[Batch]) -> Growth | str:
        """For what `split` gave. A text says why no pool helps, and is empty if none is in play."""
        if not self.pools or any(e.pod.fault or self._pods.holds.refusal_of(e.pod) for e in rest):
            return ""
        new: dict[str, tuple[Pool, Node]] = {}
        why_not: dict[str, None] = {}
        promised = Counter[tuple[str, str]]()
        for other, growth in self.promised.items():
            if other != uid:
                promised.update(growth.amounts)
        hints: dict[Hashable, list[str]] = {}
        for tag, pod, count in _kinds(rest):
            for pool, node in self._offers(uid, pod, count, promised, why_not):
                name = f"new node {len(new)}"
                labels = node.labels | {HOSTNAME: name}
                new[name] = pool, replace(node, name=name, labels=labels)
                hints.setdefault(tag, []).extend([name] * min(count, _copies(pod, node)))
        if not new:
            return "; ".join(why_not)
        is_open = any(not pool.models for pool, _ in new.values())
        rest = [each._replace(pod=_as_far_as_known(each.pod, is_open)) for each in rest]
        with self._pods.trial() as trial:
            for _, hold in held.holds:
                trial.add(hold)
            for _, node in new.values():
                trial.add_node(node)
            found = self._pods.placer.place(rest, hints)
        if isinstance(found, NoRoom):
            titles = _listed({pool.title for pool, _ in new.values()})
            return "; ".join(why_not) or f"it would not fit even if {titles} grew"
        amounts = Counter[tuple[str, str]]()
        for name in {hold.node_name for _, hold in found.holds} & new.keys():
            amounts.update(_cost(*new[name]))
        lacking, titles = len(found.holds), _listed({pool for pool, _ in amounts})
        pods = "1 pod" if lacking == 1 else f"{lacking} pods"
        nodes = 0 if is_open else sum(n for (_, name), n in amounts.items() if name == NODES)
        return Growth(f"{titles} can grow for {pods}", amounts, lacking, nodes) if amounts else ""

    def _offers(
        self,
        uid: str,
        pod: Pod,
        count: int,
        taken: Counter[tuple[str, str]],
        why_not: dict[str, None],
    ) -> Iterator[tuple[Pool, Node]]:
        """Enough nodes for the pods, within the pools' limits. Each counts in `taken`."""
        shape, selector = pod.shape, pod.shape.node_selector
        may_be_apart = bool(shape.host_ports or shape.spread or shape.pod_terms.anti_affinity)
        minds_zone = bool(shape.spread or shape.volumes or shape.pod_terms.affinity)
        failed = self._failed.get(uid, (0, set[str]()))[1]
        offers = [(pool, node) for pool in self.pools.all() for node in pool.new_nodes(pod)]
        # A group of which nothing is known is taken to be for the pods that no other is for.
        known = [each for each in offers if not each[0].is_unknown]
        if any(_copies(pod, node) for _, node in known) or (
            selector and self._pods.nodes.any_labelled(selector)
        ):
            offers = known
        for pool, node in offers:
            copies, obstacle = _copies(pod, node), pool.obstacle
            if not copies:
                obstacle = "has nodes that are too small for the pod"
            elif pool.title in failed:
                obstacle = "has just failed to add nodes for it"
            else:
                obstacle = pool.refusal_of(pod) or obstacle
            cost, wanted = _cost(pool, node), count
            while wanted > 0 and not obstacle:
                if short := [
                    n for n, most in pool.left.items() if _over(pool, n, most, cost, taken)
                ]:
                    obstacle = f"would go over its limit of {short[0]}"
                else:
                    taken.update(cost)
                    wanted -= 1 if may_be_apart else copies
                    yield pool, node
            if obstacle:
                why_not[f"{pool.title} {obstacle}"] = None
            if not (minds_zone and pool.models) and (count := wanted) <= 0:
                return


def _over(
    pool: Pool,
    resource: str,
    most: int,
    cost: Mapping[tuple[str, str], int],
    taken: Counter[tuple[str, str]],
) -> bool:
    key = pool.title, resource
    if resource == NODES and not pool.models:  # One node of unknown size may take every pod.
        return most == 0
    return key in cost and taken[key] + cost[key] > most


def _cost(pool: Pool, node: Node) -> dict[tuple[str, str], int]:
    return {(pool.title, name): size for name, size in (node.allocatable | {NODES: 1}).items()}


def _copies(pod: Pod, node: Node) -> int:
    asked = (*pod.shape.requests.plain, (PODS, 1))
    return min(node.allocatable[name] // amount for name, amount in asked)


def _kinds(batches: list[Batch]) -> list[tuple[Hashable, Pod, int]]:
    """One pod of each tag and size, and how many there are."""
    counts, samples = Counter[Hashable](), dict[Hashable, Batch]()
    for each in batches:
        counts[key := (each.tag, each.pod.usage)] += each.size
        samples[key] = each
    return [(each.tag, each.pod, counts[key]) for key, each in samples.items()]


def _as_far_as_known(pod: Pod, is_open: bool) -> Pod:
    """Nothing tells of a new node's devices, nor of its zone if it has no model (`is_open`)."""
    shape = pod.shape
    if not (shape.has_claims or shape.spread or shape.pod_terms.affinity):
        return pod
    spec = shape.spec()
    spec.resource_claims = ()
    if is_open:
        spec.volumes, spec.topology_spread_constraints = (), ()
        if spec.affinity is not None:
            spec.affinity.pod_affinity = None
    return replace(pod, shape=shape_of(spec, pod.namespace))


def _listed(titles: set[str]) -> str:
    return " and ".join(sorted(titles))
