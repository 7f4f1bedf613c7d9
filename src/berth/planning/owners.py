"""Finds what KIND/NAME stands for, and the pods that it owns."""

from collections.abc import Iterable

import msgspec

from berth.api.codec.documents import Document
from berth.api.codec.merge_patch import merged
from berth.api.core.owners import OwnerIndex, OwnerKey, key_of
from berth.api.core.pod import Pod
from berth.api.errors import FieldError, InputError, Problem, did_you_mean
from berth.api.jobs.batch import Job
from berth.api.jobs.kinds import JOB_KINDS, SERVING_TYPES
from berth.api.registry import APP_KINDS
from berth.offline.inputs.apps import parse_app
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import ownership

_CRON_JOB = "CronJob"
_SHORT_NAMES = {
    "cj": _CRON_JOB,
    "deploy": "Deployment",
    "ds": "DaemonSet",
    "lws": "LeaderWorkerSet",
    "rc": "ReplicationController",
    "rs": "ReplicaSet",
    "sts": "StatefulSet",
}


def kind_named(text: str, others: Iterable[str] = ()) -> str:
    """The kind that kubectl would take the text for, or else ""."""
    word = text.lower().partition(".")[0]
    for kind in (APP_KINDS | JOB_KINDS).values():
        if word in (kind.name.lower(), kind.plural):
            return kind.name
    for name in (_CRON_JOB, *others):
        if word in ((lower := name.lower()), f"{lower}s", f"{lower}es", f"{lower[:-1]}ies"):
            return name
    return _SHORT_NAMES.get(word, "")


def owner_named(inputs: Inputs, namespace: str, target: str) -> OwnerKey:
    """For [KIND/]NAME. A CronJob stands for its Job, and its next one may be added to `inputs`."""
    written, _, name = target.rpartition("/")
    if not (kind := kind_named(written or Job.kind) or kind_named(written, _other_kinds(inputs))):
        known = [each.lower() for each in (*APP_KINDS, *JOB_KINDS, *_other_kinds(inputs))]
        message = f'no "{written}" owns pods here, and berth knows no such kind'
        raise InputError(Problem(target, message, did_you_mean(written.lower(), known)))
    key = kind, namespace, name
    if kind in APP_KINDS or kind in JOB_KINDS:
        return key
    jobs = [
        (not app.job.is_suspended(), child)
        for child, app in inputs.apps.items()
        if app.job and not app.job.finished()
        if (owner := app.metadata.controller) and key_of(child[1], owner) == key
    ]
    if kind == _CRON_JOB:
        return min(jobs)[1] if jobs else _add_next_job(inputs, key)
    # A job that waits in a queue has no pods to tell of it.
    return next((child for is_started, child in jobs if not is_started), key)


def may_be_queued(inputs: Inputs, key: OwnerKey) -> bool:
    """Whether it may have a Workload of its own."""
    return inputs.queues.is_in_play and (key[0] in JOB_KINDS or key[0] in SERVING_TYPES)


def pods_under(inputs: Inputs, key: OwnerKey, pods: Iterable[Pod]) -> list[Pod]:
    """Those that it owns, itself or through others, or would adopt."""
    expansion, index = ownership(inputs), OwnerIndex()
    for each, app in inputs.apps.items():
        index.set_owner(each, app.identity.uid, app.metadata.controller)
    adopted = {e.uid for e in expansion.pods_of(inputs.apps[key])} if key in inputs.apps else ()
    return [
        pod
        for pod in pods
        if pod.namespace == key[1]
        and (
            pod.uid in adopted
            or expansion.job_of(pod) == key
            or any(key_of(pod.namespace, each) == key for each in index.chain_of(pod))
        )
    ]


def _other_kinds(inputs: Inputs) -> list[str]:
    owners = {pod.owner for pod in inputs.pods.values()}
    owners |= {app.metadata.controller for app in inputs.apps.values()}
    kinds = {each.kind for each in owners if each} | {e.kind for e in inputs.suspects.values()}
    return sorted(kinds)


def _add_next_job(inputs: Inputs, cron_job: OwnerKey) -> OwnerKey:
    _, namespace, name = cron_job
    where = f"{_CRON_JOB} {namespace}/{name}"
    found = inputs.suspects.get((f"{_CRON_JOB}.batch", namespace, name))
    if found is None or not isinstance(found.job_template, dict):
        hint = "to judge its next Job, give its manifest with -f, beside a snapshot"
        raise InputError(Problem(where, "has no Job that is running or waiting", hint))
    key = Job.kind, namespace, f"{name}-next"
    envelope = {"apiVersion": Job.api_version, "kind": Job.kind}
    named = envelope | {"metadata": {"name": key[2], "namespace": namespace}}
    data = msgspec.json.encode(merged(found.job_template, named))
    try:
        inputs.apps[key] = parse_app(found.file, Job.kind, key[2], data)
    except FieldError as error:
        raise InputError(error.under("spec.jobTemplate").located(found.file, where)) from None
    inputs.order[key] = None
    inputs.queues.add_app(key, Document(found.file, "", Job.api_version, *key, "", data, ""))
    return key
