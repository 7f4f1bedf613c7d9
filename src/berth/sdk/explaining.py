"""Explains a pod or a Shoot, and makes the result."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.codec.kind import Kind
from berth.api.core.pod import Holder
from berth.cluster.explain.group import GroupExplanation
from berth.cluster.explain.pod import Explanation, victim_name
from berth.config.scheduler.dynamic import NAME as DYNAMIC
from berth.offline.shoots import find_and_explain
from berth.planning.explaining import JobRoom, explain_from_files, explain_pods_of_job
from berth.planning.owners import owner_named
from berth.planning.suggestions.change import Advice
from berth.pods.plugins.load.tracker import LoadReport
from berth.sdk import results
from berth.sdk.autoscaling import growth_of
from berth.sdk.loaded import Loaded
from berth.sdk.results import FrozenDict


def explain_pod(source: Loaded, namespace: str, name: str) -> results.PodExplanation:
    """`name` is a pod's, or KIND/NAME for all the pods that something owns."""
    inputs, now, default, is_live = source
    if "/" in name:
        owner = owner_named(inputs, namespace or default, name)
        found = explain_pods_of_job(inputs, owner, now, source_words(is_live))
    else:
        found = explain_from_files(inputs, namespace or default, name, now, is_live)
    version = inputs.features.version
    result = pod_result(found.explanation, found.advice, version, inputs.unread, found.room)
    return replace(result, autoscaled=growth_of(found.autoscaler), notes=found.notes)


def source_words(is_live: bool) -> str:
    return "on the cluster" if is_live else "in the input"


def pod_result(
    found: Explanation,
    advice: Advice,
    version: str,
    unread: Iterable[Kind] = (),
    room: JobRoom | None = None,
) -> results.PodExplanation:
    preemptions = tuple(
        results.Preemption(
            node=node,
            victims=tuple(str(each) for each in victims if not each.is_hold),
            holds=sum(each.is_hold for each in victims),
            budget_violations=violations,
            held_for=tuple(dict.fromkeys(str(each.holder) for each in victims if each.is_hold)),
        )
        for node, victims, violations in found.preemptions
    )
    return results.PodExplanation(
        namespace=found.pod.namespace,
        name=found.pod.name,
        node=found.pod.node_name or None,
        nominated_node=found.pod.nominated_node or None,
        best=tuple(found.best),
        message=found.message,
        profile=found.profile,
        preemptions=preemptions,
        held_for=held_room(found.held),
        unverified=found.is_unverified,
        nodes=tuple(_node_verdicts(found)),
        rejections=tuple(
            results.Rejection(each.plugin, each.reason, each.detail, tuple(each.nodes))
            for each in found.rejected
        ),
        unread=tuple(kind.name for kind in unread),
        suggestions=suggestions_of(advice),
        kubernetes_version=version,
        search_cut_short=advice.is_cut_short,
        pod_group=_group_verdict(found.group) if found.group else None,
        job=results.JobRoom(room.job[0], room.job[2], room.waiting, room.fitting) if room else None,
    )


def _group_verdict(group: GroupExplanation) -> results.PodGroupVerdict:
    return results.PodGroupVerdict(
        name=str(group.key),
        needed=group.needed,
        bound=group.bound,
        fitting=len(group.fitting),
        starts=group.starts,
        victims=tuple(map(victim_name, group.victims)),
        message=group.message,
    )


def explain_shoot(source: Loaded, namespace: str, name: str) -> results.ShootExplanation:
    inputs, _, default, is_live = source
    found = find_and_explain(inputs.garden, namespace or default, name, is_live)
    seeds = tuple(
        results.SeedVerdict(
            name=each.seed.name,
            provider=each.seed.provider,
            region=each.seed.region,
            shoots=each.shoots,
            allocatable=each.seed.capacity,
            feasible=not each.rejected_by,
            distance=each.distance,
            filter=each.rejected_by if each.reason else None,
            reasons=(each.reason,) if each.reason else (),
        )
        for each in found.verdicts
    )
    return results.ShootExplanation(
        namespace=found.shoot.namespace,
        name=found.shoot.name,
        current_seed=found.shoot.seed_name or None,
        testing=found.shoot.needs.is_testing,
        seed=found.best[0] if found.best else None,
        best=tuple(found.best),
        message=found.message,
        strategy=str(found.strategy),
        region_config=found.region_config or None,
        seeds=seeds,
    )


def suggestions_of(advice: Advice) -> tuple[results.Suggestion, ...]:
    return tuple(
        results.Suggestion(
            str(each),
            tuple(_frozen({"type": change.type, **change.details()}) for change in each.changes),
            each.preempted,
        )
        for each in advice.suggestions
    )


def _frozen(tree: Any) -> Any:
    if isinstance(tree, dict):
        return FrozenDict((key, _frozen(value)) for key, value in tree.items())
    return tuple(map(_frozen, tree)) if isinstance(tree, list) else tree


def held_room(held: Mapping[Holder, int]) -> tuple[results.HeldRoom, ...]:
    return tuple(
        results.HeldRoom(each.kind, each.namespace, each.name, pods) for each, pods in held.items()
    )


def _node_verdicts(found: Explanation) -> Iterator[results.NodeVerdict]:
    rejected: dict[str, tuple[str, list[str]]] = {}
    for group in found.rejected:
        for name in group.nodes:
            reason = group.reason
            if group.plugin == DYNAMIC:  # Crane's reason names the node, and a group's cannot.
                reason = reason.replace("node(s)", f"node[{name}]")
            rejected.setdefault(name, (group.plugin, []))[1].append(reason)
    for name in found.nodes:
        load = _node_load(found.load[name]) if name in found.load else None
        if (scored := found.scores.get(name)) is not None:
            scores = FrozenDict(scored.by_plugin)
            yield results.NodeVerdict(name, True, scored.total, scores, load=load)
        else:
            plugin, reasons = rejected[name]
            yield results.NodeVerdict(name, False, plugin=plugin, reasons=tuple(reasons), load=load)


def _node_load(report: LoadReport) -> results.NodeLoad:
    metrics = FrozenDict(
        (e.name, results.LoadMetric(e.value, e.age, e.limit, e.estimate, e.unknown))
        for e in report.metrics
    )
    return results.NodeLoad(metrics, report.hot_value)
