"""Stands in for cluster-autoscaler and Karpenter: the nodes that they add for pods that wait."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.selectors import ZONE
from berth.api.node_pools import NODES, NodeGroups, NodePool
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import nodes_of
from berth.planning.what_if.new_nodes import NewNode, NodeCopier, join_in_trial
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import bulk
from berth.pods.queries import NodeLister
from berth.pods.trial import Trial

if TYPE_CHECKING:
    from berth.admission.autoscaling.pools import Pool

MOST_ADDED_NODES = 20_000
# The scheduler may give a new node to other pods, and the autoscaler then adds another.
_MOST_TRIES = 10


def autoscaler_of(inputs: Inputs) -> "Autoscaler | None":
    published = [
        each
        for each in inputs.queues.autoscaling.values()
        if isinstance(each, NodePool | NodeGroups)
    ]
    return Autoscaler(inputs, published) if published else None


class Autoscaler:
    """Packs pods onto copies of a pool's nodes, as cluster-autoscaler's estimator does.

    It makes up no size of node, since a pod that asks for too much would then seem to run.
    """

    def __init__(self, inputs: Inputs, published: Iterable[NodePool | NodeGroups]) -> None:
        # Only a cluster with an autoscaler pays for importing this.
        from berth.admission.autoscaling.pools import Pools

        self._nodes, self._copier = nodes_of(inputs), NodeCopier(inputs)
        pools = Pools(NodeLister.of(self._nodes.values()))
        for each in published:
            pools.learn(each, exists=True)
        self._pools = [(pool, pools.with_models(pool)) for pool in pools.all()]
        self._taken = Counter[tuple[str, str]]()  # By pool and resource.
        self._copies = Counter[str]()  # By the name of the model.
        self._spares: dict[str, tuple[NewNode, Iterator[NewNode]]] = {}  # The next of each model.
        self._tries = Counter[str]()
        self.added: dict[str, list[str]] = {}  # The new nodes' names, by pool.
        # By uid, for the pods that the last call left without a node.
        self.remarks: dict[str, str] = {}
        self.unsized: dict[str, list[Pod]] = {}  # By the pool that may have a node for them.

    def grow(self, engine: PodEngine, pods: Iterable[Pod] | None = None) -> list[NewNode]:
        """The nodes to add for these pods, or for all that wait. The engine is left as it is."""
        waiting = [
            pod
            for pod in (engine.pending() if pods is None else pods)
            if not (pod.fault or engine.obstacle(pod)) and self._tries[pod.uid] < _MOST_TRIES
        ]
        waiting.sort(key=lambda pod: (pod.shape.priority, bulk(pod)), reverse=True)
        zones = {node.labels.get(ZONE) for node in engine.nodes} if waiting else set()
        added: list[NewNode] = []
        stuck: dict[Hashable, tuple[str, str]] = {}
        self.remarks, self.unsized = {}, {}
        with engine.trial() as trial:
            for pod in waiting:
                if (kind := (pod.shape, id(pod.labels))) not in stuck:
                    if isinstance(trial.place(pod), str):
                        continue
                    if isinstance(found := self._node_for(engine, pod, zones), NewNode):
                        self._tries[pod.uid] += 1
                        added.append(found)
                        continue
                    stuck[kind] = found
                remark, pool = stuck[kind]
                if remark:
                    self.remarks[pod.uid] = remark
                if pool:
                    self.unsized.setdefault(pool, []).append(pod)
        return added

    def _node_for(
        self, engine: PodEngine, pod: Pod, zones: set[str | None]
    ) -> NewNode | tuple[str, str]:
        """Or else why there is none, and any pool that may have a size which berth cannot see."""
        offers = [
            (pool, self._nodes[model.name])
            for _, pool in self._pools
            if pool.models
            for model in pool.new_nodes(pod)
            # A zone with no node left is out.
            if model.labels.get(ZONE) in zones or ZONE not in model.labels
        ]
        offers.sort(key=lambda each: (_size(each[1]), self._copies[each[1].name]))
        why_not: dict[str, str] = {}
        for pool, model in offers:
            is_big_enough = all(
                model.allocatable[n] >= size for n, size in pod.shape.requests.plain
            )
            with engine.trial() as trial:
                new = self._next_like(model, engine)
                if not (is_big_enough and _runs_on(engine, trial, pod, new)):
                    why_not.setdefault(pool.title, "has no kind of node that it would fit on")
                elif obstacle := self._obstacle(pool, pod, model):
                    why_not[pool.title] = obstacle
                else:
                    trial.keep()
                    self._take(pool, model, new)
                    return new
        for pool, _ in self._pools:
            if not pool.models and (node := next(pool.new_nodes(pod), None)):
                if not (obstacle := self._obstacle(pool, pod, node)):
                    return (
                        f"{pool.title} may add a node for it, of a kind not seen here",
                        pool.title,
                    )
                why_not[pool.title] = obstacle
        return "; ".join(f"{title} {why}" for title, why in why_not.items()), ""

    def _obstacle(self, pool: "Pool", pod: Pod, node: Node) -> str:
        if refusal := pool.obstacle or pool.refusal_of(pod):
            return refusal
        if self._copies.total() >= MOST_ADDED_NODES:
            return f"is not followed beyond {MOST_ADDED_NODES:,} new nodes"
        cost = node.allocatable | {NODES: 1}
        for name, left in pool.left.items():
            if name in cost and self._taken[pool.title, name] + cost[name] > left:
                return f"would go over its limit of {name}"
        return ""

    def _next_like(self, model: Node, engine: PodEngine) -> NewNode:
        if model.name not in self._spares:
            copies = self._copier.copies(model, "auto")
            self._spares[model.name] = next(copies), copies
        new, copies = self._spares[model.name]
        while new.node.name in engine.nodes:
            new = next(copies)
        self._spares[model.name] = new, copies
        return new

    def _take(self, pool: "Pool", model: Node, new: NewNode) -> None:
        for name, amount in (model.allocatable | {NODES: 1}).items():
            self._taken[pool.title, name] += amount
        self._copies[model.name] += 1
        self.added.setdefault(pool.title, []).append(new.node.name)


def _runs_on(engine: PodEngine, trial: Trial, pod: Pod, new: NewNode) -> bool:
    join_in_trial(engine, trial, [new])
    return isinstance(trial.place(pod, new.node.name), str)


def _size(node: Node) -> tuple[int, int, int]:
    """Both autoscalers prefer the node that wastes least. Memory differs a little among twins."""
    devices = sum(amount for name, amount in node.allocatable.items() if "/" in name)
    return devices, node.allocatable["cpu"], node.allocatable["memory"] >> 30
