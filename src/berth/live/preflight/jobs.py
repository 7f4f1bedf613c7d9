"""What admission would make of the queues and jobs that a cluster has, by its own first steps."""

import time
from collections.abc import Iterator

import msgspec

from berth.admission.engine import AdmissionEngine
from berth.admission.entry import Entry
from berth.admission.jobs.adapter import Job
from berth.admission.jobs.desk import Desk, Key
from berth.admission.jobs.objects import PARENTS, Parent
from berth.admission.validation import check_fault
from berth.api.errors import FieldError
from berth.api.kueue.crds import POLICIES
from berth.api.kueue.queues import AdmissionCheck, ClusterQueue, LocalQueue
from berth.kube.reflector import Identity
from berth.live.admission.controller import READS
from berth.live.feed import Feed
from berth.live.install.needs import Needs
from berth.live.preflight.findings import Finding, about
from berth.live.preflight.kueue import config_of
from berth.live.survey import Survey

_HARMS = ("Stopped", "DeletedWorkload", "ExcessPodDeleted")
_DO_WITHOUT = "do without it, or let the job finish under Kueue"
_LIKELY_CAUSE = "check that --config is Kueue's own configuration, or let the job finish first"


class _Listed(msgspec.Struct):
    metadata: Identity


def policies(cluster: Survey, needs: Needs) -> Iterator[Finding]:
    root = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
    for name in {each["metadata"]["name"] for each in POLICIES}:
        if "pods" not in needs.controllers and cluster.get(f"{root}/{name}") is None:
            yield about(
                "policies",
                f"ValidatingAdmissionPolicyBinding {name}",
                "is missing, so another scheduler may bind a job that is not suspended or gated",
                "once Kueue's webhooks are gone: berth manifests --policies | kubectl apply -f -",
            )


def rehearsal(cluster: Survey, needs: Needs) -> Iterator[Finding]:
    for refused in filter(None, map(cluster.refusal, READS)):
        if refused.status == 404:
            return  # That is a finding of its own.
        raise refused
    binds_pods = "pods" in needs.controllers
    profiles = [each.name for each in needs.options.scheduler.profiles] if binds_pods else []
    desk = Desk(engine := AdmissionEngine(config_of(needs)), profiles)
    yield from _read(cluster, desk)
    engine.refresh(now := time.time())
    yield from _queues(engine)
    for key in list(desk.due):
        yield from _job(desk, key, now)
        if binds_pods and (job := desk.job(key, now)) and not job.outcome(desk.workload_of(key)):
            yield from _scheduler(key, desk.scheduler_of(key), profiles)
    for entry in engine.entries.values():
        if not entry.workload.is_finished:
            yield from _workload(desk, entry, now)


def _read(cluster: Survey, desk: Desk) -> Iterator[Finding]:
    parents: list[Parent] = []
    for kind in READS:
        feed = Feed(kind, desk, lambda: None)
        for data in cluster.objects(kind):
            feed.changed(msgspec.json.decode(data, type=_Listed).metadata, data)
            parents += [kind.parse(data)] if kind in PARENTS else []
    for each in parents:
        if notice := desk.warning_for(each):
            key = Key(each.kind, each.metadata.scope, each.metadata.name)
            yield about("scheduler", key, notice.message, "edit it while Kueue still runs")


def _queues(engine: AdmissionEngine) -> Iterator[Finding]:
    hierarchy = engine.hierarchy
    for check in hierarchy.all(AdmissionCheck).values():
        if fault := check_fault(check):
            hint = "take it out of every ClusterQueue and delete it, or stay with Kueue"
            yield about("queues", f"AdmissionCheck {check}", fault, hint)
    for name in hierarchy.all(ClusterQueue):
        standing = hierarchy.queue(name).standing
        if standing.reason not in ("Ready", "Stopped", "Terminating"):
            hint = "mend it, or its jobs will wait"
            yield about("queues", f"ClusterQueue {name}", standing.message, hint)
    for local in hierarchy.all(LocalQueue).values():
        if local.unreadable:
            hint = "mend it, or its jobs will wait"
            yield about("queues", f"LocalQueue {local}", local.unreadable, hint)


def _job(desk: Desk, key: Key, now: float) -> Iterator[Finding]:
    step, _ = desk.step(key, now)
    job, workload = desk.job(key, now), desk.workload_of(key)
    if job is None or job.outcome(workload):
        return
    if refusal := (step.refusal.message if step.refusal else _refusal(job)):
        yield about("unsupported", key, refusal, _DO_WITHOUT)
    if workload is None or workload.may_run:
        for notice in (each for change in step.changes for each in change.notices):
            if notice.reason in _HARMS:
                yield about("adoption", key, f"would be stopped: {notice.message}", _LIKELY_CAUSE)


def _refusal(job: Job) -> str:
    """Admission asks for a description only to make a Workload, and Kueue has made this one's."""
    try:
        job.describe()
    except FieldError as error:
        return str(error)
    return ""


def _scheduler(key: Key, scheduler: str, profiles: list[str]) -> Iterator[Finding]:
    if scheduler not in profiles:
        yield about(
            "scheduler",
            key,
            f"names the scheduler {scheduler}, whose pods berth can neither hold back nor place",
            f"set schedulerName: {profiles[0]}, or create such jobs suspended or gated",
        )


def _workload(desk: Desk, entry: Entry, now: float) -> Iterator[Finding]:
    workload = entry.workload
    subject = desk.key_of(entry.uid) or f"Workload {workload}"
    if workload.is_unattended and (owner := workload.foreign_owner):
        yield about(
            "unsupported",
            f"{owner.kind} {workload.metadata.scope}/{owner.name}",
            f"berth cannot start, stop or finish a {owner.kind}. One that waits would wait on,"
            " and one that runs would keep its quota until it is deleted",
            "let it finish under Kueue, or delete it when it is done",
        )
    elif entry.demand.fault:
        yield about("unsupported", subject, entry.demand.fault, _DO_WITHOUT)
    if (new := desk.engine.draft(entry.uid, now)) is None:
        return
    if (ended := new.status.condition("Finished")) and ended.reason == "OwnerNotFound":
        message = "is not one that berth would queue, so its Workload would be ended"
        yield about("adoption", subject, message, _LIKELY_CAUSE)
    elif workload.may_run and (evicted := new.status.condition("Evicted")):
        yield about("adoption", subject, f"would be evicted: {evicted.reason}", _LIKELY_CAUSE)
