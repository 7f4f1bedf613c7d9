"""Prints the explanation of a job or a Workload."""

from berth.admission.explanation import MODE_TEXT, FlavorAttempt, TrialAssignment
from berth.api.codec.quantity import format_amount
from berth.api.text import some
from berth.cli.views.explanation_view import show_held, show_suggestions
from berth.cli.views.terminal import Terminal
from berth.planning.queue_reports import JobExplanation
from berth.sdk.explaining import held_room
from berth.sdk.explaining_jobs import job_result
from berth.sdk.queues import where_admitted


def show_explanation(explanation: JobExplanation) -> None:
    page, about = Terminal(), explanation.about
    page.line(_headline(explanation), "bold green" if about.subject.reserved_in else "bold red")
    if about.message:
        page.line(about.message, "dim")
    if about.position is not None:
        place = f"{about.position:,} of {about.pending:,}"
        page.line(f"Place in ClusterQueue {about.queue} ({about.queueing_strategy}): {place}")
    if ahead := [f"{each.workload} (priority {each.priority})" for each in about.ahead]:
        page.line(f"Ahead of it: {some(ahead, 5)}")
    if explanation.overtakers:
        page.line(f"Admitted before it: {some(list(map(str, explanation.overtakers)), 5)}")
    if explanation.start is not None:
        page.line(explanation.start.sentences())
    if about.assignment is not None:
        _show_assignment(page, about.assignment)
    show_held(page, held_room(explanation.held))
    show_suggestions(page, job_result(explanation))


def _headline(explanation: JobExplanation) -> str:
    subject, job = explanation.about.subject, explanation.job
    name = f"{job} (Workload {subject.workload.name})" if job else f"Workload {subject.workload}"
    if subject.reserved_in is None:
        verb = "would be preempted, and then" if explanation.was_preempted else "is"
        return f"{name} {verb} {subject.state}."
    verb = "would be" if explanation.is_new else "is"
    return f"{name} {verb} {subject.state} {where_admitted(subject.workload)}."


def _show_assignment(page: Terminal, assignment: TrialAssignment) -> None:
    rows = [
        (part.resources.name, attempt.flavor, MODE_TEXT[attempt.mode], _shortfall(attempt))
        for part in assignment.pod_sets
        for attempt in part.attempts
    ]
    if rows:
        page.table(("POD SET", "FLAVOR", "VERDICT", "SHORTFALL"), rows)
    if victims := list(map(str, assignment.victims)):
        page.line(f"In its turn it would preempt {some(victims, 5)}.")


def _shortfall(attempt: FlavorAttempt) -> str:
    parts = []
    for name, needed, available, most in attempt.shortfalls:
        short, needed_text, free, limit = (
            format_amount(name, n) for n in (needed - available, needed, available, most)
        )
        parts.append(f"{short} {name} (needs {needed_text}, {free} unused of at most {limit})")
    return ", ".join(parts or attempt.messages)
