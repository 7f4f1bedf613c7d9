"""Kueue's gauges, which are worked out at each scrape."""

import math
import platform
import sys
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import chain

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from berth._version import __version__
from berth.admission.queries import AdmissionView, ClusterQueueView, CohortView, LocalQueueView
from berth.api.kueue.queues import LocalQueue
from berth.live.admission.metrics import LOCAL, ROLE, is_served

_QUEUE, _RESOURCE = ("cluster_queue",), ("flavor", "resource")
_BY_RESOURCE, _PLACE = ("cohort", *_QUEUE, *_RESOURCE), ("parent_cohort", "root_cohort")
_WHY = *_QUEUE, "reason", "underlying_cause"
_GAUGES = {
    "admission_cycle_preemption_skips": ("1 if its last head lost its victims.", _QUEUE),
    "unadmitted_workloads": ("Workloads that are not admitted, by why.", _WHY),
    "local_queue_unadmitted_workloads": ("Workloads not admitted, by why.", (*LOCAL, *_WHY)),
    "pending_workloads": ("Workloads with no quota.", (*_QUEUE, "status")),
    "reserving_active_workloads": ("Workloads that hold quota.", _QUEUE),
    "admitted_active_workloads": ("Workloads that are admitted.", _QUEUE),
    "finished_workloads": ("Finished Workloads that still exist.", _QUEUE),
    "cluster_queue_status": ("1 for the status that a queue has.", (*_QUEUE, "status")),
    "cluster_queue_info": ("A queue's place in its tree.", (*_QUEUE, *_PLACE)),
    "cluster_queue_weighted_share": ("The share under fair sharing.", (*_QUEUE, "cohort")),
    "cluster_queue_resource_pending": ("What pending Workloads ask for.", (*_QUEUE, "resource")),
    "cluster_queue_resource_usage": ("What admitted Workloads hold.", _BY_RESOURCE),
    "cluster_queue_resource_reservation": ("What all Workloads hold.", _BY_RESOURCE),
    "cluster_queue_nominal_quota": ("The nominal quota.", _BY_RESOURCE),
    "cluster_queue_borrowing_limit": ("The most that may be borrowed.", _BY_RESOURCE),
    "cluster_queue_lending_limit": ("The most that may be lent.", _BY_RESOURCE),
    "cohort_info": ("A cohort's place in its tree.", ("cohort", *_PLACE)),
    "cohort_weighted_share": ("The share under fair sharing.", ("cohort",)),
    "cohort_subtree_quota": ("Its quota, and what is lent to it.", ("cohort", *_RESOURCE)),
    "cohort_subtree_resource_reservations": ("What all Workloads hold.", ("cohort", *_RESOURCE)),
    "cohort_subtree_admitted_active_workloads": ("Workloads that are admitted.", ("cohort",)),
    "local_queue_pending_workloads": ("Workloads with no quota.", (*LOCAL, "status")),
    "local_queue_reserving_active_workloads": ("Workloads that hold quota.", LOCAL),
    "local_queue_admitted_active_workloads": ("Workloads that are admitted.", LOCAL),
    "local_queue_finished_workloads": ("Finished Workloads that still exist.", LOCAL),
    "local_queue_admission_fair_sharing_usage": ("Recent usage, weighted.", (*LOCAL, *_QUEUE)),
    "local_queue_status": ("1 for the status that a queue has.", (*LOCAL, "active")),
    "local_queue_resource_usage": ("What admitted Workloads hold.", (*LOCAL, *_RESOURCE)),
    "local_queue_resource_reservation": ("What all Workloads hold.", (*LOCAL, *_RESOURCE)),
}

_Sample = tuple[str, tuple[str, ...], float]


def gauges(
    view: AdmissionView | None, is_fair: bool, gates_off: Container[str]
) -> Iterator[Metric]:
    """With no view, as before the cluster is listed, the families are empty."""
    families = {
        name: GaugeMetricFamily(f"kueue_{name}", about, labels=(*labels, "replica_role"))
        for name, (about, labels) in _GAUGES.items()
        if is_served(name, gates_off)
    }
    if view is not None:
        for name, labels, value in _samples(view):
            if name in families and (is_fair or not name.endswith("weighted_share")):
                families[name].add_metric((*labels, ROLE), value)
    yield from families.values()
    yield _build_info()


def _build_info() -> Metric:
    """berth's own version, under Kueue's labels."""
    labels = dict.fromkeys(("git_commit", "build_date", "go_version"), "") | {
        "git_version": f"v{__version__}",
        "compiler": f"{platform.python_implementation()} {platform.python_version()}",
        "platform": f"{sys.platform}/{platform.machine()}",
    }
    family = GaugeMetricFamily("kueue_build_info", "The version of berth.", labels=list(labels))
    family.add_metric(list(labels.values()), 1)
    return family


def _samples(view: AdmissionView) -> Iterator[_Sample]:
    queues = {each.name: each for each in view.cluster_queues() if each.exists}
    members = defaultdict(list)
    for local in view.local_queues():
        members[local.cluster_queue].append(local)
        yield from _of_local_queue(local, queues.get(local.cluster_queue))
    for name, queue in queues.items():
        yield from _of_cluster_queue(queue, members[name])
        yield "admission_cycle_preemption_skips", (name,), view.was_skipped(name)
    yield from _unadmitted(view)
    yield from chain.from_iterable(map(_of_cohort, view.cohorts()))


def _unadmitted(view: AdmissionView) -> Iterator[_Sample]:
    """By the reasons that are stored, which may be some seconds behind."""
    local_queues, counts = view.objects(LocalQueue), Counter[tuple[str, tuple[str, ...]]]()
    for each in view.workloads():
        workload = each.workload
        if each.state in ("admitted", "finished") or workload.is_deleted:
            continue
        own = workload.spec.queue_name, workload.metadata.scope
        if (local := local_queues.get(f"{own[1]}/{own[0]}")) is None:
            continue
        said = workload.status.condition("Admitted", "False")
        refusal = workload.status.condition("QuotaReserved", "False")
        unsaid = "" if workload.status.reservation else "PendingEvaluation"
        why = said.reason if said else "NoReservation", refusal.reason if refusal else unsaid
        counts["unadmitted_workloads", (local.spec.cluster_queue, *why)] += 1
        counts["local_queue_unadmitted_workloads", (*own, local.spec.cluster_queue, *why)] += 1
    return ((name, labels, count) for (name, labels), count in counts.items())


def _of_cluster_queue(queue: ClusterQueueView, members: list[LocalQueueView]) -> Iterator[_Sample]:
    name, cohort, reason = queue.name, queue.spec.cohort_name, queue.status.reason
    yield "pending_workloads", (name, "active"), queue.pending - queue.inadmissible
    yield "pending_workloads", (name, "inadmissible"), queue.inadmissible
    yield "reserving_active_workloads", (name,), queue.reserving
    yield "admitted_active_workloads", (name,), queue.admitted
    yield "finished_workloads", (name,), sum(each.counts["finished"] for each in members)
    status = {"Ready": "active", "Terminating": "terminating"}.get(reason, "pending")
    for each in "pending", "active", "terminating":
        yield "cluster_queue_status", (name, each), each == status
    yield "cluster_queue_info", (name, cohort, queue.cohorts[-1] if queue.cohorts else ""), 1
    yield "cluster_queue_weighted_share", (name, cohort), _share(queue)
    asked = Counter({resource: 0 for _, resource in queue.quotas})
    for local in members:
        asked.update(local.asked)
    for resource, total in asked.items():
        yield "cluster_queue_resource_pending", (name, resource), _units(resource, total)
    for key, quota in queue.quotas.items():
        amounts = {
            "resource_usage": queue.used[key],
            "resource_reservation": queue.reserved[key],
            "nominal_quota": quota.nominal,
            "borrowing_limit": quota.borrowing_limit,
            "lending_limit": quota.lending_limit,
        }
        for what, amount in amounts.items():
            yield f"cluster_queue_{what}", (cohort, name, *key), _units(key[1], amount)


def _of_local_queue(local: LocalQueueView, queue: ClusterQueueView | None) -> Iterator[_Sample]:
    own, counts = (local.name, local.namespace), local.counts
    for each in "active", "inadmissible":
        yield "local_queue_pending_workloads", (*own, each), counts[each]
    for each in "reserving", "admitted":
        yield f"local_queue_{each}_active_workloads", own, counts[each]
    yield "local_queue_finished_workloads", own, counts["finished"]
    for each in "True", "False", "Unknown":
        yield "local_queue_status", (*own, each), each == str(local.is_active)
    if local.usage is not None:
        yield "local_queue_admission_fair_sharing_usage", (*own, local.cluster_queue), local.usage
    if queue is not None:
        for key in queue.quotas:
            for what, held in ("usage", local.used), ("reservation", local.reserved):
                yield f"local_queue_resource_{what}", (*own, *key), _units(key[1], held[key])


def _of_cohort(cohort: CohortView) -> Iterator[_Sample]:
    name, above = cohort.name, cohort.cohorts
    yield "cohort_info", (name, above[0], above[-1]) if above else (name, "", name), 1
    yield "cohort_weighted_share", (name,), _share(cohort)
    yield "cohort_subtree_admitted_active_workloads", (name,), cohort.admitted
    for what, amounts in ("quota", cohort.quotas), ("resource_reservations", cohort.reserved):
        for key, amount in amounts.items():
            if amount > 0:
                yield f"cohort_subtree_{what}", (name, *key), _units(key[1], amount)


def _share(node: ClusterQueueView | CohortView) -> float:
    return math.nan if node.share.is_infinite else node.share.value


def _units(resource: str, amount: int | None) -> float:
    return math.inf if amount is None else amount / (1000 if resource == "cpu" else 1)
