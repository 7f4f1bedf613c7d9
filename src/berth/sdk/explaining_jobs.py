"""Explains a queued job, and makes the result. Only this needs admission to be imported."""

from berth.admission.explanation import MODE_TEXT
from berth.api.kueue.common import canonical
from berth.planning.queue_reports import JobExplanation, explain_job
from berth.sdk import results
from berth.sdk.explaining import held_room, source_words, suggestions_of
from berth.sdk.loaded import Loaded
from berth.sdk.results import FrozenDict
from berth.sdk.simulating import pod_set_outcomes


def explain_queued(source: Loaded, kind: str, namespace: str, name: str) -> JobExplanation:
    """`kind` is Workload or a kind of job. The table shows more of this than `job_result` keeps."""
    inputs, now, default, is_live = source
    return explain_job(inputs, kind, namespace or default, name, now, source_words(is_live))


def job_result(found: JobExplanation) -> results.JobExplanation:
    about = found.about
    workload, assignment = about.subject.workload, about.assignment
    pod_sets, victims = (assignment.pod_sets, assignment.victims) if assignment else ((), ())
    flavors = tuple(
        results.FlavorVerdict(
            pod_set=part.resources.name,
            name=attempt.flavor,
            verdict=MODE_TEXT[attempt.mode],
            reasons=tuple(attempt.messages),
            shortfall=FrozenDict(
                (each.resource, canonical(each.resource, each.needed - each.available))
                for each in attempt.shortfalls
            ),
        )
        for part in pod_sets
        for attempt in part.attempts
    )
    return results.JobExplanation(
        namespace=workload.metadata.scope,
        name=workload.name,
        state=about.subject.state,
        message=about.message,
        was_preempted=found.was_preempted,
        pod_sets=pod_set_outcomes(workload),
        local_queue=workload.spec.queue_name,
        cluster_queue=about.queue,
        position=about.position,
        ahead=tuple(str(each.workload) for each in about.ahead),
        held_for=held_room(found.held),
        admitted_before=tuple(map(str, found.overtakers)),
        flavors=flavors,
        victims=tuple(map(str, victims)),
        suggestions=suggestions_of(found.advice),
        kubernetes_version=found.kubernetes_version,
        search_cut_short=found.advice.is_cut_short,
        untried_rivals=found.advice.rivals,
        start=results.StartEstimate(*found.start) if found.start else None,
    )
