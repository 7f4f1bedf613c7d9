"""The queues as they stand, as a result of the Python API and as the command line's JSON."""

from collections.abc import Mapping

from berth.admission.engine import AdmissionEngine
from berth.admission.queries import QuotaLine, WorkloadView
from berth.api.kueue.common import canonical
from berth.api.kueue.queues import ResourceFlavor
from berth.api.kueue.workload import Workload
from berth.api.text import plural
from berth.planning.queue_reports import QueueSurvey
from berth.sdk.results import FrozenDict, Result, StartEstimate
from berth.sdk.simulating import pod_set_outcomes, size_and_flavors


class Quota(Result, frozen=True):
    """One resource of one flavor. The amounts are Kubernetes quantities, such as "500m"."""

    flavor: str
    resource: str
    used: str
    quota: str
    borrowed: str


class CohortUse(Result, frozen=True):
    """A cohort, which counts all that is below it."""

    name: str
    cohort: str | None  # The one that it is in.
    quotas: tuple[Quota, ...]


class QueueUse(CohortUse, frozen=True):
    """A ClusterQueue and its Workloads."""

    active: bool
    message: str
    admitted: tuple[str, ...]
    reserved: tuple[str, ...]  # They have quota, and await an admission check.
    waiting: tuple[str, ...]  # In order.
    reasons: Mapping[str, str]  # What a simulation makes of each that waits.
    starts: Mapping[str, StartEstimate]  # Of those that it leaves waiting.


class FlavorUse(Result, frozen=True):
    """A ResourceFlavor, and the ClusterQueues that name it."""

    name: str
    used_by: tuple[str, ...]


class NamespaceUse(Result, frozen=True):
    """The quantities that a namespace's pods request on nodes, with quota and without."""

    name: str
    queued: Mapping[str, str]
    unqueued: Mapping[str, str]


class UnqueuedWorkload(Result, frozen=True):
    """A Workload that waits and is in no ClusterQueue."""

    name: str
    message: str


class Queues(Result, frozen=True):
    """Cohorts and ClusterQueues as they stand, and when their waiting jobs should start."""

    cohorts: tuple[CohortUse, ...]
    cluster_queues: tuple[QueueUse, ...]
    flavors: tuple[FlavorUse, ...]
    namespaces: tuple[NamespaceUse, ...]
    unqueued: tuple[UnqueuedWorkload, ...]
    kubernetes_version: str


def queues_result(survey: QueueSurvey, version: str) -> Queues:
    engine, lines = survey.engine, list(survey.engine.view.quota_tree())
    return Queues(
        tuple(CohortUse(e.name, e.cohort, _quotas(e)) for e in lines if not e.status),
        tuple(_queue_use(survey, each) for each in lines if each.status),
        flavor_uses(engine),
        tuple(
            NamespaceUse(name, _quantities(use.queued), _quantities(use.unqueued))
            for name, use in survey.namespaces.items()
        ),
        tuple(UnqueuedWorkload(str(e.workload), prospect(survey, e)) for e in unqueued(engine)),
        version,
    )


def flavor_uses(engine: AdmissionEngine) -> tuple[FlavorUse, ...]:
    flavors = sorted(engine.view.objects(ResourceFlavor).items())
    return tuple(FlavorUse(name, tuple(engine.statuses.users_of(e) or ())) for name, e in flavors)


def unqueued(engine: AdmissionEngine) -> list[WorkloadView]:
    return [e for e in engine.view.workloads() if e.waits_in is None and e.state == "pending"]


def prospect(survey: QueueSurvey, waiting: WorkloadView) -> str:
    """For a Workload that waits in the input."""
    if (outcome := survey.outcomes.get(str(waiting.workload))) is None:
        return "its job is over or gone"
    if outcome.state == "pending":
        return outcome.message
    start = f"would be {outcome.state} {where_admitted(outcome.workload)}"
    return f"{start}. {outcome.message}" if outcome.message else start


def where_admitted(workload: Workload) -> str:
    assert workload.status.admission is not None
    queue = workload.status.admission.cluster_queue
    pods, flavors = size_and_flavors(pod_set_outcomes(workload))
    return f"in ClusterQueue {queue}: {plural(pods, 'pod')} on {flavors or 'no flavor'}"


def _queue_use(survey: QueueSurvey, line: QuotaLine) -> QueueUse:
    assert line.status is not None
    holders = survey.engine.view.reserving_in(line.name)
    waiting = {str(each.workload): each for each in survey.engine.view.pending_in(line.name)}
    return QueueUse(
        line.name,
        line.cohort,
        _quotas(line),
        active=line.status.is_active,
        message=line.status.message,
        admitted=tuple(str(each.workload) for each in holders if each.state == "admitted"),
        reserved=tuple(str(each.workload) for each in holders if each.state != "admitted"),
        waiting=tuple(waiting),
        reasons=FrozenDict((name, prospect(survey, each)) for name, each in waiting.items()),
        starts=FrozenDict(
            (name, StartEstimate(*survey.starts[name])) for name in waiting if name in survey.starts
        ),
    )


def _quotas(line: QuotaLine) -> tuple[Quota, ...]:
    return tuple(
        Quota(flavor, name, *(canonical(name, each) for each in amounts))
        for flavor, name, *amounts in line.totals
    )


def _quantities(amounts: Mapping[str, int]) -> FrozenDict[str]:
    return FrozenDict((name, canonical(name, amount)) for name, amount in sorted(amounts.items()))
