"""Makes the result of a simulation, with or without what-if changes."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.api.errors import InputError, Problem
from berth.api.kueue.workload import Workload
from berth.api.registry import APP_KINDS
from berth.api.text import some
from berth.offline.shoots import ShootSimulation
from berth.offline.simulation import Simulation
from berth.planning.owners import kind_named
from berth.planning.what_if.draining import Drain
from berth.planning.what_if.scaling import Scaling
from berth.planning.what_if.scenario import Comparison, Settled
from berth.planning.what_if.upgrading import Upgrade
from berth.planning.what_if.verdict import Verdict
from berth.sdk import results
from berth.sdk.autoscaling import growth_of
from berth.sdk.results import FrozenDict

MOST_ADDED_NODES = 20_000
_UNSCALABLE = "", "AppWrapper", "CronJob", "DaemonSet"


def parse_scaling(target: str, size: int) -> Scaling:
    """`target` is KIND/NAME or KIND/NAMESPACE/NAME, with a kind as kubectl takes it."""
    match = re.fullmatch(r"([^/=]+)/(?:([^/=]+)/)?([^/=]+)", target)
    if match is None:
        form = "KIND/NAME or KIND/NAMESPACE/NAME, such as deployment/shop/web"
        raise InputError(Problem("scale", f"{target!r} is not {form}"))
    if (kind := kind_named(match[1])) in _UNSCALABLE:
        kinds = ", ".join(each.lower() for each in APP_KINDS if each not in _UNSCALABLE)
        raise InputError(Problem("scale", f"{match[1]!r} cannot be scaled; choose from {kinds}"))
    return Scaling(kind, match[2] or "", match[3], size)


def simulation_result(run: Simulation | Comparison) -> results.Simulation:
    if isinstance(run, Settled):
        verdict = _verdict(run.verdict) if run.verdict else None
        return replace(_result(run), verdict=verdict, autoscaled=growth_of(run.autoscaler))
    if isinstance(run, Simulation):
        return _result(run)
    what_if = results.WhatIf(
        changes=tuple(run.changes),
        added_nodes=tuple(run.added_nodes),
        deleted_pods=tuple(map(str, run.scaled_away)),
        drain=_drain(run.drain) if run.drain else None,
        before=_result(run.at_start),
        outage=_drain(run.outage) if run.outage else None,
        upgrade=_upgrade(run.upgrade) if run.upgrade else None,
    )
    growth = growth_of(run.play.autoscaler)
    return replace(
        _result(run.after), what_if=what_if, verdict=_verdict(run.verdict), autoscaled=growth
    )


def size_and_flavors(pod_sets: Mapping[str, results.PodSetOutcome]) -> tuple[int, str]:
    flavors = sorted({name for each in pod_sets.values() for name in each.flavors.values()})
    return sum(each.count or 0 for each in pod_sets.values()), ", ".join(flavors)


def pod_set_outcomes(workload: Workload) -> Mapping[str, results.PodSetOutcome]:
    if (admission := workload.status.reservation) is None:
        return FrozenDict()
    written, found = {each.name: each.count for each in workload.spec.pod_sets}, {}
    for each in admission.pod_set_assignments:
        domains = None
        if topology := each.topology_assignment:
            domains = tuple(
                results.Domain(FrozenDict(zip(topology.levels, values, strict=False)), pods)
                for values, pods in topology.domains()
            )
        count = written.get(each.name) if each.count is None else each.count
        found[each.name] = results.PodSetOutcome(count, FrozenDict(each.flavors), domains)
    return FrozenDict(found)


def totals(nodes: Iterable[results.NodeUse]) -> list[tuple[str, int, int]]:
    """Each resource that the nodes offer, how much is requested, and how much is allocatable."""
    requested: Counter[str] = Counter()
    allocatable: Counter[str] = Counter()
    for node in nodes:
        requested.update(node.requested)
        allocatable.update(node.allocatable)
    return [(name, requested[name], total) for name, total in sorted(allocatable.items()) if total]


def _result(run: Simulation) -> results.Simulation:
    pods = tuple(
        results.PodOutcome(
            each.pod.namespace,
            each.pod.name,
            each.node,
            each.message,
            tuple(map(str, each.preempted)),
            f"{owner.kind}/{owner.name}" if (owner := each.pod.owner) else None,
            each.is_unverified,
        )
        for each in run.outcomes
    )
    warnings = list(run.notes)
    if unverified := [str(each) for each in pods if each.unverified]:
        warnings.append(
            f"extenders are not asked offline, so these are unverified: {some(unverified)}"
        )
    nodes = _nodes(run)
    allocated = {name: used / total for name, used, total in totals(nodes)}
    running = sum(each.pods for each in nodes) + run.nodeless
    return results.Simulation(
        pods=pods,
        workloads=_workloads(run),
        shoots=tuple(
            results.ShootOutcome(each.shoot.namespace, each.shoot.name, each.seed, each.message)
            for each in run.shoots.outcomes
        ),
        summary=results.Summary(run.decide_seconds, FrozenDict(allocated), running),
        nodes=nodes,
        warnings=tuple(warnings),
        kubernetes_version=run.engine.features.version,
        garden=_garden(run.shoots) if run.shoots.has_garden else None,
    )


def _nodes(run: Simulation) -> tuple[results.NodeUse, ...]:
    found = []
    for node, requested, pods in run.nodes:
        allocatable = dict(node.allocatable)
        # Plugins keep counts of their own there. Those have a space, which no resource's name has.
        names = sorted({*allocatable, *(name for name in requested if " " not in name)})
        found.append(
            results.NodeUse(
                name=node.name,
                labels=FrozenDict(node.labels),
                unschedulable=node.unschedulable,
                pods=sum(not pod.is_hold for pod in pods),
                requested=FrozenDict({name: requested.get(name, 0) for name in names}),
                allocatable=FrozenDict({name: allocatable.get(name, 0) for name in names}),
            )
        )
    return tuple(found)


def _workloads(run: Simulation) -> tuple[results.WorkloadOutcome, ...]:
    found = []
    for each in run.workloads:
        workload = each.workload
        admission = None if each.state == "pending" else workload.status.admission
        found.append(
            results.WorkloadOutcome(
                namespace=workload.metadata.scope,
                name=workload.name,
                state=each.state,
                message=each.message,
                was_preempted=each.was_preempted,
                pod_sets=pod_set_outcomes(workload) if admission else FrozenDict(),
                job=f"{each.job.kind}/{each.job.name}" if each.job else None,
                cluster_queue=admission.cluster_queue if admission else None,
            )
        )
    return tuple(found)


def _garden(run: ShootSimulation) -> results.Garden:
    seeds = tuple(
        results.SeedUse(seed.name, seed.provider, seed.region, shoots, seed.capacity)
        for seed, shoots in run.engine.seed_usage()
    )
    return results.Garden(str(run.engine.strategy), seeds)


def _verdict(verdict: Verdict) -> results.Verdict:
    findings = tuple(results.Finding(*each) for each in verdict.findings)
    return results.Verdict(verdict.outcome, findings, verdict.orders)


def _upgrade(done: Upgrade) -> results.Upgrade:
    nodes, stuck_at = tuple(done.nodes), tuple(done.stuck_at)
    return results.Upgrade(nodes, done.surge, len(done.replaced), stuck_at, done.least_surge)


def _drain(drain: Drain) -> results.Drain:
    pods = tuple(
        results.DrainedPod(
            each.pod.namespace,
            each.pod.name,
            each.pod.node_name,
            each.fate,
            each.node,
            each.message,
        )
        for each in drain.pods
    )
    budgets = tuple(
        results.BudgetEffect(
            each.namespace, each.name, each.blocks, each.message, tuple(p.name for p in each.pods)
        )
        for each in drain.budgets
    )
    return results.Drain(tuple(drain.nodes), drain.is_blocked, pods, budgets)
