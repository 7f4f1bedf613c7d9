"""What the reconciler asks of a job, and the writes that it answers with."""

import hashlib
from collections.abc import Container
from typing import Protocol

import msgspec

from berth.admission.pod_set_info import PodSetInfo
from berth.admission.workload.info import JobReport
from berth.admission.workload.topology_requests import request_of
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.errors import FieldError
from berth.api.jobs.generic import NO_RANKS, Ranks
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.workload import PodSet, Workload, template_shape

TOPOLOGY_KEYS = (
    names.REQUIRED_TOPOLOGY,
    names.PREFERRED_TOPOLOGY,
    names.ANY_TOPOLOGY,
    *names.SLICES_AND_GROUPS,
)


class GenericJob(Protocol):
    """Kueue's `jobframework.GenericJob`, for a suspendable job or for plain pods.

    Its methods change nothing. Each list of writes is one step, after which it is asked again.
    """

    subject: ObjectRef  # Whose labels count, and who gets the events.
    queue_name: str
    prebuilt_name: str  # Of a Workload that another makes for it.
    again_at: float  # When the answers may change with time alone.

    @property
    def workload_name(self) -> str: ...

    def owns(self, workload: Workload) -> bool: ...

    def scheduler_names(self) -> list[str]: ...

    def gated_by(self) -> str:
        """The controllers that keep it from being admitted, as the annotation lists them."""

    def outcome(self, workload: Workload | None) -> tuple[str, str] | None:
        """The reason and the message, once it has finished."""

    def describe(self) -> Tree | None:
        """Its Workload's metadata and pod sets, once known. Raises FieldError to be refused.

        A `priorityClassName` beside the pod sets goes before those of their templates.
        """

    def matches(self, workload: Workload) -> bool: ...

    def progress(self, workload: Workload) -> JobReport:
        """`has_stopped` is whether none of its pods is active."""

    def upkeep(self, workload: Workload | None) -> list[Write]:
        """Writes that are due whether it runs or not."""

    def start(self, workload: Workload, pod_set_infos: dict[str, PodSetInfo]) -> list[Write]: ...

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Write]: ...

    def release(self) -> list[Write]:
        """Its Workload is over."""

    def delete(self) -> list[Write]:
        """It has been deactivated for longer than `afterDeactivatedByKueue`."""


def workload_name(subject: ObjectRef, gates: Container[str], *more: str) -> str:
    kind, meta = subject
    identity = "\n".join((kind.name, kind.group, meta.name, meta.uid, *more))
    digest = hashlib.sha1(identity.encode()).hexdigest()
    longest = 57 if "ShortWorkloadNames" in gates else 247
    return f"{f'{kind.name.lower()}-{meta.name}'[:longest]}-{digest[:5]}"


def prebuilt_name(meta: FullMetadata) -> str:
    return meta.annotations.get(names.PREBUILT) or meta.labels.get(names.PREBUILT, "")


def has_shape_of(template: Tree, theirs: PodSet, only_requests: bool = False) -> bool:
    try:
        ours = template_shape(msgspec.json.encode(template), "")
        stored = template_shape(bytes(theirs.template), "")
    except FieldError:
        return True  # The Workload says what is wrong with it.
    fields = ("requests",) if only_requests else ("requests", "tolerations", "node_choice")
    return all(getattr(ours, each) == getattr(stored, each) for each in fields)


def is_owner(subject: ObjectRef, workload: Workload) -> bool:
    """An object that was written by hand has no uid."""
    kind, meta = subject
    return any(
        (each.kind, each.name) == (kind.name, meta.name) and meta.uid in (each.uid, "")
        for each in workload.metadata.owner_references
    )


def started(subject: ObjectRef, workload: Workload) -> JobEvent:
    assert workload.status.admission is not None
    message = f"Admitted by clusterQueue {workload.status.admission.cluster_queue}"
    return JobEvent(subject, "Started", message)


def without_finalizer(subject: ObjectRef, finalizer: str) -> list[Write]:
    if finalizer not in subject.metadata.finalizers:
        return []
    rest = [each for each in subject.metadata.finalizers if each != finalizer]
    return [Write("patch", subject, {"metadata": {"finalizers": rest}})]


def expired(subject: ObjectRef) -> Write:
    event = JobEvent(subject, "Deleted", "Deleted job: deactivation retention period expired")
    # By default the API server would leave a Job's pods behind.
    return Write("delete", subject, {"propagationPolicy": "Background"}, (event,))


def default_class_noted(subject: ObjectRef, workload: Workload | None) -> list[Write]:
    """Kueue takes a class off a Workload whose job does not name it, or fails if it has quota."""
    used = workload.spec.priority_class_ref if workload else None
    is_default = used is not None and (used.group, used.name) == (names.GROUP, "default")
    if not is_default or names.PRIORITY_CLASS in subject.metadata.labels:
        return []
    return [Write("patch", subject, {"metadata": {"labels": {names.PRIORITY_CLASS: "default"}}})]


def pod_set_of(name: str, count: int, template: Tree, ranks: Ranks = NO_RANKS) -> Tree:
    notes = template.get("metadata", {}).get("annotations", {})
    request = request_of(notes, count)
    pod_set = {"name": name, "count": count, "template": template}
    if ranks.index_label:
        request["podIndexLabel"] = ranks.index_label
    if ranks.subgroup_label:
        request["subGroupIndexLabel"] = ranks.subgroup_label
    if ranks.subgroups is not None:
        request["subGroupCount"] = ranks.subgroups
    if request:
        pod_set["topologyRequest"] = request
    return pod_set


def refuse_elastic(meta: FullMetadata) -> None:
    if meta.annotations.get(names.ELASTIC) == "true":
        raise FieldError(names.ELASTIC, "only a Job and the Ray kinds can be elastic")
