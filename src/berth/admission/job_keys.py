"""The keys under which a job, its Workload and its pods find each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from berth.api import names
from berth.api.codec.wire import decode
from berth.api.core.owners import OwnerKey, key_of
from berth.api.core.pod import Pod
from berth.api.jobs.kinds import JOB_TYPES, SERVING_TYPES, is_integrated
from berth.api.kueue.workload import Workload

_GROUP = "Group"
_GROUP_NOTE = names.POD_GROUP.encode()


class JobKey(NamedTuple):
    """Names a job of a kind in `JOB_KINDS`, a plain pod, a pod group or a pod's parent.

    A replica of a LeaderWorkerSet is a job of its own, named NAME/INDEX.
    """

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def is_suspendable(self) -> bool:
        return self.kind in JOB_TYPES and self.kind not in SERVING_TYPES

    @property
    def is_serving(self) -> bool:
        return self.kind in SERVING_TYPES

    @property
    def is_plain(self) -> bool:
        """Whether it is known by its pods alone."""
        return not (self.is_suspendable or self.is_serving)

    @property
    def whole(self) -> "JobKey":
        """That of the object of which it is a replica, or else itself."""
        return self._replace(name=self.name.partition("/")[0]) if "/" in self.name else self

    @property
    def replica_index(self) -> str:
        return self.name.partition("/")[2]

    def replica(self, index: str) -> "JobKey":
        return self._replace(name=f"{self.name}/{index}") if index else self

    @property
    def is_group(self) -> bool:
        return self.kind == _GROUP


def plain_key(pod: Pod, annotations: Mapping[str, str]) -> JobKey:
    """That of a pod that is queued on its own or in a pod group."""
    group = annotations.get(names.POD_GROUP) or pod.labels.get(names.POD_GROUP)
    return JobKey(_GROUP if group else "Pod", pod.namespace, group or pod.name)


def workload_key(namespace: str, name: str) -> OwnerKey:
    """No job has this key. What was started for a Workload names it in an annotation."""
    return "Workload", namespace, name


def named_workload(namespace: str, annotations: Mapping[str, str]) -> tuple[OwnerKey, ...]:
    name = annotations.get(names.WORKLOAD)
    return (workload_key(namespace, name),) if name else ()


def owner_uids_of(workload: Workload) -> dict[OwnerKey, str]:
    """The keys under which its pods are found, each with its object's UID if that is known."""
    meta = workload.metadata
    found: dict[OwnerKey, str] = {workload_key(meta.scope, meta.name): ""}
    if workload.is_elastic:
        found[workload_key(meta.scope, workload.first_slice)] = ""
    if meta.annotations.get(names.IS_GROUP) == "true":
        return found | {(_GROUP, meta.scope, meta.name): ""}
    return found | {key_of(meta.scope, each): each.uid for each in meta.owner_references}


def owner_keys_of(pod: Pod) -> tuple[OwnerKey, ...]:
    """Those under which a Workload may count it, the surest first. Most pods have none."""
    labels, owner, scope = pod.labels, pod.owner, pod.namespace
    found: tuple[OwnerKey, ...] = (workload_key(scope, pod.workload),) if pod.workload else ()
    if owner is not None and (owner.kind in JOB_TYPES or names.POD_SET in labels):
        found += (key_of(scope, owner),)
    if names.QUEUE in labels or names.MANAGED in labels:
        is_noted = not pod.workload and _GROUP_NOTE in pod.annotations
        found += (plain_key(pod, decode(pod.annotations, dict[str, Any]) if is_noted else {}),)
    return found


def job_key_of(workload: Workload) -> JobKey | None:
    """That of its job, if berth starts and stops such jobs."""
    meta = workload.metadata
    if meta.annotations.get(names.IS_GROUP) == "true":
        for each in meta.owner_references:
            if (type_ := SERVING_TYPES.get(each.kind)) and is_integrated(each):
                # A Workload of an older Kueue has its index only in its name, before the hash.
                named = meta.name.rpartition("-")[0].rpartition("-")[2]
                index = meta.annotations.get(names.GROUP_INDEX, named) if type_.group_label else ""
                return JobKey(each.kind, meta.scope, each.name).replica(index)
        return JobKey(_GROUP, meta.scope, meta.name)
    owner = next(filter(is_integrated, meta.owner_references), None)
    return JobKey(owner.kind, meta.scope, owner.name) if owner else None


def replaces_pods(workload: Workload) -> bool:
    """Whether berth knows that a pod which leaves before the job ends is followed by another."""
    key = job_key_of(workload)
    return key is not None and (key.is_suspendable or key.is_group or key.is_serving)


def is_lone_pod(workload: Workload) -> bool:
    return job_key_of(workload) is not None and not replaces_pods(workload)
