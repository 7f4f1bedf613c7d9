"""What a trace runs on: nodes, queues and configuration, and the queue that each job joins."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.codec.quantity import parse_quantities, to_amount
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.resource_quotas import NamespaceQuota
from berth.api.errors import InputError, Problem
from berth.api.jobs.kinds import job_type_of
from berth.api.kueue.common import FullMetadata, Resource
from berth.api.kueue.queues import (
    ClusterQueue,
    Cohort,
    LocalQueue,
    LocalQueueSpec,
    ResourceFlavor,
)
from berth.api.kueue.workload import PodSet, Workload
from berth.api.text import plural, some
from berth.config.scheduler.schema import GPU
from berth.offline.inputs.loading import Inputs
from berth.offline.inputs.queues import QueueInputs
from berth.offline.inputs.version import Asked
from berth.offline.simulation import simulate
from berth.planning.job_replay import machines
from berth.planning.job_replay.job_csv import Pool
from berth.planning.job_replay.pod_sets import is_gpu, parse_pod_sets, split
from berth.planning.job_replay.trace import Demand, JobTrace
from berth.planning.what_if.edits import delete_pods, editable, nodes_of, ownership
from berth.planning.what_if.scenario import Addition, Scenario, changed_inputs

R = TypeVar("R", bound=Resource)


class Route(NamedTuple):
    """Where the jobs of one of the trace's queues go."""

    namespace: str
    local_queue: str
    cluster_queue: str
    title: str  # As the results name it.
    is_pool: bool  # It was made from the pools, and knows only GPUs and processors.


@dataclass
class Setup:
    """An idle cluster. `inputs` has no job, and `background` are the pods that stay throughout."""

    inputs: Inputs
    routes: dict[str, Route]  # By the trace's name for the queue.
    background: list[Pod] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.nodes: list[Node] = list(nodes_of(self.inputs).values())
        self._most_gpus: dict[str, int] = {}

    def pod_sets(self, route: Route, demand: Demand) -> tuple[PodSet, ...]:
        """Of the job's totals, only those that its queue has quota for are asked for."""
        if demand.pod_sets and not route.is_pool:
            return parse_pod_sets(demand.pod_sets)
        covered = _nominal(self._queue(route))
        gpu = next(filter(is_gpu, sorted(covered, key=GPU.__ne__)), GPU)
        totals = {"cpu": demand.cpus * 1000, "memory": demand.memory}
        totals = {name: size for name, size in totals.items() if name in covered}
        if demand.gpus:
            most = self._largest_node(route, gpu) or demand.gpus
            return split(totals | {gpu: demand.gpus}, gpu, 1, most, demand.nodes)
        if not totals.get("cpu"):
            return ()
        return split(totals, "cpu", 1000, 1 if self.nodes else demand.cpus, demand.nodes)

    def capacity(self, counts_gpus: bool, route: Route | None = None) -> float:
        """A queue's nominal quota. Without one, what the nodes have, or else all quota."""
        if route is not None:
            amounts = [_nominal(self._queue(route))]
        elif self.nodes:
            amounts = [Counter(node.allocatable) for node in self.nodes if not node.unschedulable]
        else:
            owners = self.inputs.queues.objects.values()
            amounts = [_nominal(e) for e in owners if isinstance(e, ClusterQueue | Cohort)]
        if counts_gpus:
            return sum(size for each in amounts for name, size in each.items() if is_gpu(name))
        return sum(each["cpu"] for each in amounts) / 1000

    def _queue(self, route: Route) -> ClusterQueue:
        queue = self.inputs.queues.objects["ClusterQueue", route.cluster_queue]
        assert isinstance(queue, ClusterQueue)
        return queue

    def _largest_node(self, route: Route, gpu: str) -> int:
        """The most GPUs in a node of any of the queue's flavors."""
        if route.cluster_queue not in self._most_gpus:
            groups, objects = self._queue(route).spec.resource_groups, self.inputs.queues.objects
            given = (f for group in groups if gpu in group.covered_resources for f in group.flavors)
            flavors = (objects.get(("ResourceFlavor", each.name)) for each in given)
            sizes = [
                node.allocatable.get(gpu, 0)
                for flavor in flavors
                if isinstance(flavor, ResourceFlavor)
                for node in self.nodes
                if flavor.spec.node_labels.items() <= node.labels.items()
            ]
            self._most_gpus[route.cluster_queue] = max(sizes, default=0)
        return self._most_gpus[route.cluster_queue]


def _nominal(owner: ClusterQueue | Cohort) -> Counter[str]:
    total = Counter[str]()
    for group in owner.spec.resource_groups:
        for flavor in group.flavors:
            written = {each.name: each.nominal_quota for each in flavor.resources}
            for name, nanos in parse_quantities(written, "nominalQuota").items():
                total[name] += to_amount(name, nanos)
    return total


def set_up(
    trace: JobTrace,
    pools: Sequence[Pool],
    given: Inputs,
    now: float,
    additions: Sequence[Addition] = (),
) -> Setup:
    """The user's objects stand in place of those of the same names that the pools make."""
    inputs = changed_inputs(_without_jobs(given), Scenario(additions=tuple(additions)), now)
    notes: list[str] = []
    if inputs.queues.autoscaling:
        notes.append("no autoscaler adds nodes in a replay")
    if any(isinstance(each, NamespaceQuota) for each in inputs.objects.values()):
        notes.append("no ResourceQuota limits a job in a replay")
    manifests, made = _missing_parts(trace, pools, inputs, notes)
    own = machines.load(manifests, Asked(inputs.features.version))
    made = {k: v for k, v in made.items() if ("ClusterQueue", v) not in inputs.queues.objects}
    inputs.objects = own.objects | inputs.objects
    inputs.queues.objects = own.queues.objects | inputs.queues.objects
    inputs.config = inputs.config or own.config
    routes = {}
    for name in dict.fromkeys(job.queue for job in trace.jobs):
        if route := _route(name, made, inputs):
            routes[name] = route
    if background := _background(inputs, now):
        notes.append(f"{plural(len(background), 'pod')} outside any job keep their room throughout")
    return Setup(inputs, routes, background, notes)


def _missing_parts(
    trace: JobTrace, pools: Sequence[Pool], inputs: Inputs, notes: list[str]
) -> tuple[list[Tree], dict[str, str]]:
    """Manifests for what the user did not give, and the ClusterQueue of each pool among them."""
    if pools:
        made = machines.distinct_names(each.name for each in pools)
        manifests = [one for each in pools for one in machines.pool_of_nodes(made[each.name], each)]
        return manifests + [machines.packing_profile()] * (not nodes_of(inputs)), made
    if _all(inputs, ClusterQueue):
        return [], {}
    if nodes := nodes_of(inputs):
        notes.append("the files have no ClusterQueue, so all jobs share one over all the nodes")
        return list(machines.queue_over("default", nodes.values())), {}
    if not trace.machine:
        hint = "give its pools with --pools, or nodes and queues with -f"
        raise InputError(Problem(trace.name, "does not say what its jobs ran on", hint))
    notes += trace.notes
    made = machines.distinct_names(trace.machine)
    sizes = trace.machine.items()
    return [one for name, n in sizes for one in machines.pool_of_processors(made[name], n)], made


def _without_jobs(given: Inputs) -> Inputs:
    """The trace has the jobs, so those in the files would count twice."""
    inputs = editable(given)
    owners, queues = ownership(inputs), inputs.queues
    jobs = [key for key, app in inputs.apps.items() if app.job or key in queues.apps]
    ending = [pod for key in jobs for pod in owners.pods_of(inputs.apps[key])]
    ending += (pod for pod in inputs.pods.values() if _is_of_a_job(pod))
    delete_pods(inputs, ending)
    for key in jobs:
        del inputs.apps[key]
        inputs.order.pop(key, None)
        queues.apps.pop(key, None)
    queues.objects = {k: v for k, v in queues.objects.items() if not isinstance(v, Workload)}
    return inputs


def _is_of_a_job(pod: Pod) -> bool:
    is_queued = names.QUEUE in pod.labels or names.POD_SET in pod.labels
    return is_queued or (pod.owner is not None and job_type_of(pod.owner) is not None)


def _background(inputs: Inputs, now: float) -> list[Pod]:
    if not (inputs.pods or inputs.apps):
        return []
    unqueued = editable(inputs)
    unqueued.queues = QueueInputs()
    return [pod for pod in simulate(unqueued, now).engine.placed.values() if not pod.terminating]


def _all(inputs: Inputs, type_: type[R]) -> list[R]:
    return [each for each in inputs.queues.objects.values() if isinstance(each, type_)]


def _route(name: str, made: dict[str, str], inputs: Inputs) -> Route | None:
    """By a pool, NAMESPACE/LOCALQUEUE, a ClusterQueue, a LocalQueue, or else the only queue."""
    queues = {each.name: each for each in _all(inputs, ClusterQueue)}
    if name in made:
        return _way_into(queues[made[name]], inputs)._replace(title=name or "all", is_pool=True)
    locals_ = [each for each in _all(inputs, LocalQueue) if each.spec.cluster_queue in queues]
    spellings = name, machines.queue_name(name)
    if own := next((each for each in locals_ if str(each) == name), None):
        return _through(own)
    if queue := next(filter(None, map(queues.get, spellings)), None):
        return _way_into(queue, inputs)
    alike = [each for each in locals_ if each.name in spellings]
    if len({each.spec.cluster_queue for each in alike}) == 1:
        return _through(alike[0])
    if len(queues) == 1 and not (made and name):
        only = _way_into(next(iter(queues.values())), inputs)
        return only._replace(is_pool=bool(made))
    if not name:
        message = f"the trace names no queue, and there are several: {some(sorted(queues))}"
        raise InputError(Problem("--jobs", message, 'give only one, or name one "default"'))
    return None


def _through(local: LocalQueue) -> Route:
    queue = local.spec.cluster_queue
    return Route(local.metadata.scope, local.name, queue, queue, is_pool=False)


def _way_into(queue: ClusterQueue, inputs: Inputs) -> Route:
    """Its first LocalQueue, which is made if it has none."""
    for local in _all(inputs, LocalQueue):
        if local.spec.cluster_queue == queue.name:
            return _through(local)
    meta = FullMetadata(name=f"replay-{queue.name}", namespace="default")
    local = LocalQueue(meta, spec=LocalQueueSpec(queue.name))
    inputs.queues.objects["LocalQueue", str(local)] = local
    return _through(local)
