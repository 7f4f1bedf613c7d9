"""Runs the engine on parsed input until nothing more changes."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING

from berth.admission.mode import AT_ONE_INSTANT
from berth.api.core.defaulting import Defaulter
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.cluster.changes import FirstObjects, FirstPods, Served
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.offline.arrivals import Arrivals
from berth.offline.controllers.disruption import settle_budgets
from berth.offline.controllers.refused_pods import with_refusals
from berth.offline.controllers.topology_labels import selects_by_topology, with_topology_labels
from berth.offline.controllers.workloads import Expansion
from berth.offline.inputs.loading import Inputs
from berth.offline.shoots import ShootSimulation, simulate_shoots
from berth.offline.simulator import Simulator
from berth.pods.decisions import Bind, Wait
from berth.pods.engine import PodEngine
from berth.pods.framework.fit_error import Diagnosis
from berth.pods.queries import NodeInfo

if TYPE_CHECKING:
    from berth.admission.engine import AdmissionEngine
    from berth.offline.admitting import Admitting, WorkloadOutcome

STOPPED = "deleted, since its Workload was evicted"


@dataclass(frozen=True)
class Prepared:
    """A simulator that knows the cluster as given, and has placed no pod."""

    simulator: Simulator
    pending: list[Pod]  # In the input's order.
    notes: list[str]
    admitting: "Admitting | None"  # Only where the input has to do with queues.
    arrivals: Arrivals

    @property
    def engine(self) -> PodEngine:
        return self.simulator.scheduler.pods

    def obstacle(self, pod: Pod) -> tuple[str, str]:
        """Why a pod stays out of the queue, and the uid of a Workload that it waits for."""
        message = self.engine.obstacle(pod)
        if not (message and self.admitting and (gate := self.simulator.scheduler.gate(pod))):
            return message, ""
        workload, why = self.admitting.why_gated(pod)
        return f"{message}: {why}" if why and message == gate else message, workload


@dataclass(frozen=True)
class Outcome:
    pod: Pod
    node: str | None
    message: str
    preempted: tuple[Pod, ...] = ()
    is_unverified: bool = False  # An extender would have had a say.
    waits_for: str = ""  # The uid of the Workload that must be admitted first.
    diagnosis: Diagnosis | None = None  # If every node rejected it.
    was_preempted: bool = False  # It was placed in this run, and then evicted.


@dataclass(frozen=True)
class Simulation:
    scheduler: Scheduler
    outcomes: list[Outcome]
    decide_seconds: float
    notes: list[str]
    shoots: ShootSimulation
    workloads: "list[WorkloadOutcome]"
    queues: "AdmissionEngine | None"  # Only where the input has to do with queues.
    nodes: list[NodeInfo]
    nodeless: int  # How many pods are on nodes that are not in the input.

    @property
    def engine(self) -> PodEngine:
        return self.scheduler.pods


def prepare(
    inputs: Inputs,
    seed: int = 0,
    now: float = 0,
    admits: bool = True,
    checks_nodes: bool | None = None,
) -> Prepared:
    """By default, Workloads are tried on nodes if any are admitted."""
    scheduler = _scheduler_for(inputs, seed, admits if checks_nodes is None else checks_nodes)
    simulator, engine = Simulator(scheduler, now, inputs.queues.next_uid), scheduler.pods
    simulator.apply_all(Served(kind, False) for kind in inputs.unread)
    scheduler.apply(FirstObjects(inputs.objects.values()))

    defaulter = Defaulter(inputs.policies.values())
    pods = inputs.pods | defaulter.admit_all(inputs.unstored.values())
    expansion = Expansion(list(inputs.apps.values()), pods, engine.nodes, inputs)
    fresh = []
    for key in inputs.order:
        if isinstance(key, str):
            fresh.append(pods[key])
        else:
            fresh += map(defaulter.admit, expansion.missing_pods(inputs.apps[key]))
    if scheduler.features.pod_topology_labels_admission and selects_by_topology(
        set(map(attrgetter("shape"), chain(pods.values(), fresh))), inputs.objects.values()
    ):
        simulator.copies_topology_labels = True
        pods |= {uid: with_topology_labels(pods[uid], engine.nodes) for uid in inputs.unstored}
        fresh = [with_topology_labels(pod, engine.nodes) for pod in fresh]
    fresh = _within_quotas(inputs, pods, fresh, expansion)
    arrivals = Arrivals(simulator, inputs)
    fresh = arrivals.provide_for(fresh)
    for obj in expansion.pod_sets:
        simulator.update(obj, "pods")
    scheduler.apply(FirstPods(filter(attrgetter("node_name"), pods.values()), now))

    admitting = None
    if inputs.queues.is_in_play:
        from berth.offline.admitting import Admitting

        arrivals.bring(pod for pod in fresh if pod.node_name)
        admitting = Admitting(inputs, pods, fresh, simulator, defaulter, admits)
        _admit(admitting, arrivals)
        fresh = admitting.fresh
    else:
        arrivals.bring(fresh)
    pending = [pod for pod in fresh if not pod.node_name]
    simulator.apply_all(settle_budgets(engine.view, chain(engine.placed.values(), pending)))
    notes = expansion.notes + (admitting.remarks() if admitting else [])
    if absent := engine.view.missing_nodes():
        pods_there, example = sum(map(len, absent.values())), next(iter(absent))
        notes.append(
            f"{pods_there} pod(s) are on nodes that are not in the input, such as {example}"
        )
    if bypassing := len(fresh) - len(pending):
        notes.append(f"{bypassing} new pod(s) set nodeName, and take room there unchecked")
    for name in unseen_schedulers(engine, pending, pods.values()):
        notes.append(
            f'some pods name the scheduler "{name}", but no running pod does;'
            " they are placed here as the default scheduler would, and wait unless it runs"
        )
    return Prepared(simulator, pending, notes, admitting, arrivals)


def unseen_schedulers(engine: PodEngine, new: Iterable[Pod], existing: Iterable[Pod]) -> list[str]:
    """Those for which the default profile stands in, and which have placed no existing pod."""
    named = {pod.shape.scheduler_name: pod for pod in new if not pod.node_name}
    names = {name for name, pod in named.items() if engine.profile_of(pod) not in (name, None)}
    if names:
        names -= {pod.shape.scheduler_name for pod in existing if pod.node_name}
    return sorted(names)


def _within_quotas(
    inputs: Inputs, pods: dict[str, Pod], fresh: list[Pod], owners: Expansion
) -> list[Pod]:
    """Gives a fault to each new pod that a ResourceQuota refuses. Jobs may be queued first."""
    is_in_play = inputs.queues.is_in_play
    new = {
        pod.uid: pod
        for pod in fresh
        if pod.uid not in pods or pod.uid in inputs.unstored
        if not (is_in_play and owners.job_of(pod))
    }
    existing = (pod for uid, pod in pods.items() if uid not in new)
    if not (refused := with_refusals(inputs, existing, new.values()) if new else {}):
        return fresh
    pods |= {uid: pod for uid, pod in refused.items() if uid in pods}
    return [refused.get(pod.uid, pod) for pod in fresh]


def _scheduler_for(inputs: Inputs, seed: int, checks_nodes: bool) -> Scheduler:
    admission = None
    if inputs.queues.is_in_play:
        from berth.config.kueue import load_admission_config

        admission = inputs.queues.config or load_admission_config()
        checks_nodes &= any(isinstance(each, Node) for each in inputs.objects.values())
    return Scheduler(
        inputs.config or configure(None, None, inputs.features),
        admission,
        mode=AT_ONE_INSTANT,
        seed=seed,
        # With no configuration, the default profile takes every pod.
        any_scheduler_name=not inputs.config or inputs.config.is_implied,
        checks_nodes=checks_nodes,
    )


def _admit(admitting: "Admitting", arrivals: Arrivals) -> None:
    gone = admitting.run()
    for uid in gone:
        admitting.simulator.decided.pop(uid, None)
    arrivals.forget(gone)
    admitting.fresh = arrivals.provide_for(admitting.fresh)
    arrivals.bring(admitting.fresh)


def simulate(inputs: Inputs, now: float, seed: int = 0) -> Simulation:
    started = time.perf_counter()
    prepared = prepare(inputs, seed, now)
    return summed_up(prepared, run_to_end(prepared, inputs), inputs, started)


def summed_up(
    prepared: Prepared, pods: Iterable[Pod], inputs: Inputs, started: float
) -> Simulation:
    """`pods` are those that had no node, and `started` is a reading of `time.perf_counter`."""
    engine, admitting = prepared.engine, prepared.admitting
    workloads = list(admitting.outcomes()) if admitting else []
    shoots = simulate_shoots(inputs.garden, prepared.simulator.now)
    seconds = time.perf_counter() - started
    outcomes = [_outcome(pod, prepared) for pod in pods]
    queues = admitting.engine if admitting else None
    nodes = list(engine.nodes.infos())
    nodeless = sum(map(len, engine.view.missing_nodes().values()))
    return Simulation(
        prepared.simulator.scheduler,
        outcomes,
        seconds,
        prepared.notes,
        shoots,
        workloads,
        queues,
        nodes,
        nodeless,
    )


def run_to_end(prepared: Prepared, inputs: Inputs) -> list[Pod]:
    """Places the pods. Gives those that had no node."""
    simulator, admitting, pending = prepared.simulator, prepared.admitting, prepared.pending
    # A pod that preempts may cost a Workload its place, which frees room and quota for others.
    while simulator.run(("pods",)) and admitting and admitting.is_due:
        _admit(admitting, prepared.arrivals)
        left = {pod.uid: pod for pod in admitting.fresh if not pod.node_name}
        for pod in (each for each in pending if each.uid not in left):
            if pod.uid in inputs.pods or pod.uid in simulator.victims:  # It must still be listed.
                simulator.decided[pod.uid], left[pod.uid] = Wait(pod, STOPPED, ""), pod
        pending = list(left.values())
    if admitting is not None:
        admitting.credit_victims(pending)
        admitting.conclude()
    return pending


def _outcome(pod: Pod, prepared: Prepared) -> Outcome:
    simulator = prepared.simulator
    decision = simulator.decided.get(pod.uid)
    if decision is None:
        message, workload = (pod.fault, "") if pod.fault else prepared.obstacle(pod)
        return Outcome(pod, None, message, waits_for=workload)
    victims = tuple(simulator.victims.get(pod.uid, ()))
    is_unverified = simulator.scheduler.pods.is_unverified(pod)
    if isinstance(decision, Bind):
        return Outcome(pod, decision.node, "", victims, is_unverified)
    # Only a victim's Wait is about a pod that has a node.
    diagnosis, was_preempted = decision.diagnosis, bool(decision.pod.node_name)
    return Outcome(
        pod, None, decision.message, victims, is_unverified, "", diagnosis, was_preempted
    )
