"""A plain pod, or a group of them. A pod cannot be suspended, so to stop it is to delete it."""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace

import msgspec

from berth.admission.jobs import interface
from berth.admission.jobs.objects import MEMBER, Member, tree_of
from berth.admission.pod_set_info import PodSetInfo, assign_domains, merge, ranks_in, ungate
from berth.admission.workload.info import JobReport
from berth.admission.workload.status_update import moment
from berth.admission.writes import JobEvent, ObjectRef, Write
from berth.api import names
from berth.api.codec.merge_patch import Tree, as_tree, difference
from berth.api.codec.wire import decode, without_nulls
from berth.api.core.pod import JOB_INDEX, Pod
from berth.api.errors import FieldError
from berth.api.jobs.generic import Ranks
from berth.api.kueue.common import positive_number
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.versions import queue_named_by
from berth.api.kueue.workload import ReclaimablePods, Workload

_TARGET = "TerminationTarget"
_MOST_ROLES = 18
_GROUP_RANKS, _JOB_RANKS = Ranks(names.GROUP_RANK), Ranks(JOB_INDEX)
_AS_WRITTEN = (
    "affinity",
    "priority",
    "resourceClaims",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
)


class PodJob:
    """What the jobs that are started and stopped pod by pod have in common."""

    prebuilt_name = ""
    _pods_outlive_workload = False  # Those that wait do so for the next one.

    def __init__(
        self, members: Collection[Member], queue_name: str, gates: Container[str], now: float
    ) -> None:
        self._waits_for_exit = "FastQuotaReleaseInPodIntegration" not in gates
        self._members, self._now = sorted(members, key=_age), now
        self._runnable = [each for each in self._members if _is_runnable_or_succeeded(each)]
        self.queue_name = queue_name
        ends = (m.metadata.deletion_timestamp for m in members if self._is_active(m))
        self.again_at = min((end.timestamp() for end in ends if end), default=math.inf)

    def start(self, workload: Workload, pod_set_infos: dict[str, PodSetInfo]) -> list[Write]:
        changes = []
        for role, pod_set_info in pod_set_infos.items():
            live = {
                each.pod.uid: each
                for each in self._runnable
                if not each.pod.finished and self._plays(each, role)
            }
            gated = [m.pod for m in live.values() if not _is_ungated(m, workload)]
            assigned: Iterable[tuple[Pod, dict[str, str]]] = ((pod, {}) for pod in gated)
            if pod_set_info.domains and gated:
                ungated = [m.pod for m in live.values() if _is_ungated(m, workload)]
                notes = live[gated[0].uid].metadata.annotations
                ranks = ranks_in(workload, role, self._ranks(role), notes)
                unhealthy = workload.status.unhealthy_nodes
                assigned = assign_domains(pod_set_info.domains, ungated, gated, ranks, unhealthy)
            for pod, domain in assigned:
                own = replace(pod_set_info, node_selector=pod_set_info.node_selector | domain)
                changes.append(_start(live[pod.uid], own, workload))
        return changes

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Write]:
        if workload is None:
            return []
        was_running = workload.is_admitted
        return [
            self._terminate(each, reason, message)
            for each in self._runnable
            if not each.pod.finished
            and (
                (workload.is_deleted and not self._pods_outlive_workload)
                or has_started(each, workload)
                or (was_running and each.pod.node_name)
            )
        ]

    def release(self) -> list[Write]:
        return [change for each in self._members for change in _let_go(each)]

    def unbound(self) -> list[tuple[str, Pod]]:
        """Each pod that is yet to get a node, with its role."""
        waiting = (m for m in self._runnable if not (m.pod.node_name or m.pod.finished))
        return [(self._role(each), each.pod) for each in waiting]

    def _role(self, member: Member, workload: Workload | None = None) -> str:
        """The name of its pod set."""
        raise NotImplementedError

    def _ranks(self, role: str) -> Ranks:
        raise NotImplementedError

    def _plays(self, member: Member, role: str) -> bool:
        return self._role(member) == role

    def _is_active(self, member: Member) -> bool:
        meta, pod = member.metadata, member.pod
        if not pod.node_name or pod.finished:
            return False
        if meta.deletion_timestamp is None:
            return True
        is_exiting = self._waits_for_exit and member.status.phase == "Running"
        return is_exiting and self._now < meta.deletion_timestamp.timestamp()

    def _add_owners(self, workload: Workload, members: Iterable[Member]) -> list[Write]:
        """The garbage collector deletes a Workload that has outlived all of its owners."""
        known = {each.uid for each in workload.metadata.owner_references} | {""}
        new = [_subject(each).reference() for each in members if each.metadata.uid not in known]
        owners = [*map(as_tree, workload.metadata.owner_references), *new]
        patch = {"metadata": {"ownerReferences": owners}}
        return [Write("patch", ObjectRef(WORKLOAD, workload.metadata), patch)] if new else []

    def _terminate(self, member: Member, reason: str, message: str) -> Write:
        if member.status.condition(_TARGET):
            return Write(
                "delete", _subject(member), {}, (JobEvent(_subject(member), "Stopped", message),)
            )
        condition = {"type": _TARGET, "status": "True", "reason": reason, "message": message}
        others = tree_of(member).get("status", {}).get("conditions", [])
        conditions = [each for each in others if each.get("type") != _TARGET]
        conditions.append(condition | {"lastTransitionTime": moment(self._now)})
        return Write("patch status", _subject(member), {"status": {"conditions": conditions}})


class Pods(PodJob):
    """The `GenericJob` of Kueue's pod integration. A group's pod sets are its pods' roles."""

    def __init__(
        self,
        members: Collection[Member],
        group: str,
        queue_name: str,
        gates: Container[str],
        now: float,
    ) -> None:
        """`group` is empty for a pod on its own."""
        super().__init__(members, queue_name, gates, now)
        self._group = group
        self.subject = _subject((self._runnable or self._members)[0])
        self.workload_name = group or interface.workload_name(self.subject, gates)
        self.prebuilt_name = interface.prebuilt_name(meta := self.subject.metadata)
        self._is_serving = bool(group) and meta.annotations.get(names.SERVING) == "true"

    def owns(self, workload: Workload) -> bool:
        if self._group and not workload.is_finished:
            return True
        return any(interface.is_owner(_subject(each), workload) for each in self._members)

    def scheduler_names(self) -> list[str]:
        return [self._members[0].pod.shape.scheduler_name]

    def outcome(self, workload: Workload | None) -> tuple[str, str] | None:
        succeeded = sum(each.status.phase == "Succeeded" for each in self._members)
        if not self._group:
            if succeeded:
                return "Succeeded", "Pod succeeded"
            is_over = not self._runnable and not self._is_active(self._members[0])
            return ("Failed", "Pod failed or was deleted") if is_over else None
        if workload is None or self._is_serving:
            return None
        total = sum(each.count for each in workload.spec.pod_sets)
        is_final = any(
            m.metadata.annotations.get(names.RETRIABLE) == "false" for m in self._members
        )
        is_going = any(
            self._is_active(m) or not (m.pod.finished or m.pod.terminating) for m in self._members
        )
        if succeeded >= total or (is_final and not is_going):
            reason = "Succeeded" if succeeded >= total else "Failed"
            return reason, f"Pods succeeded: {succeeded}/{total}."
        return None

    def describe(self) -> Tree | None:
        self._check()
        chosen = self._runnable[: (size := self._size())]
        counts = Counter(map(self._role, chosen))
        if chosen and self.subject.metadata.annotations.get(names.FAST_ADMISSION) == "true":
            counts = Counter({self._role(chosen[0]): size})
        if not chosen or (counts.total() < size and not self.prebuilt_name):
            return None
        if len(counts) > _MOST_ROLES:
            raise FieldError(
                names.POD_GROUP, f"pod group can't include more than {_MOST_ROLES} roles"
            )
        examples = {self._role(each): each for each in reversed(chosen)}
        pod_sets = [
            interface.pod_set_of(r, counts[r], _template(examples[r]), _GROUP_RANKS)
            for r in sorted(counts)
        ]
        owners = [_subject(each).reference() for each in chosen]
        metadata: Tree = {"ownerReferences": owners}
        if self._group:
            metadata["annotations"] = {names.IS_GROUP: "true"}
        else:
            owners[0] |= {"controller": True, "blockOwnerDeletion": True}
        return {"metadata": metadata, "spec": {"podSets": pod_sets}}

    def gated_by(self) -> str:
        gates = (each.metadata.annotations.get(names.GATED_BY, "") for each in self._runnable)
        return max(gates, default="")

    def delete(self) -> list[Write]:
        left = (each for each in self._members if not each.metadata.deletion_timestamp)
        return [interface.expired(_subject(each)) for each in left] or self.release()

    def matches(self, workload: Workload) -> bool:
        if not self.prebuilt_name:
            return True  # A pod that does not fit the Workload's roles is surplus.
        stored = workload.spec.pod_sets
        if not self._group:
            template = _template(self._members[0])
            is_one = [each.count for each in stored] == [1]
            return is_one and interface.has_shape_of(template, stored[0], only_requests=True)
        return Counter(map(self._role, self._runnable)) <= Counter(
            {e.name: e.count for e in stored}
        )

    def progress(self, workload: Workload) -> JobReport:
        done = Counter(self._role(m) for m in self._members if m.status.phase == "Succeeded")
        if self._is_serving:
            done.clear()
        ready = done.total() + sum(map(is_ready, self._runnable))
        sizes = {each.name: each.count for each in workload.spec.pod_sets}
        return JobReport(
            is_ready=ready >= sum(sizes.values()),
            reclaimable=tuple(
                ReclaimablePods(r, min(done[r], sizes[r])) for r in sorted(done) if r in sizes
            ),
            has_stopped=not any(map(self._is_active, self._members)),
        )

    def upkeep(self, workload: Workload | None) -> list[Write]:
        if workload is None:
            if over := [m for m in self._members if _has_failed(m) or self._has_left(m)]:
                return [change for each in over for change in _let_go(each)]
            self._check()  # A pod that is refused is not adopted.
        changes = [change for each in self._runnable if (change := self._adopt(each, workload))]
        changes = changes or [
            change
            for each in self._runnable
            for change in interface.default_class_noted(_subject(each), workload)
        ]
        if changes or not self._group or workload is None:
            return changes
        if all(self._has_left(m) and _was_deleted_by_hand(m) for m in self._members):
            return self.release()
        surplus = [] if self.prebuilt_name else list(self._delete_surplus(workload))
        doomed = {each.subject.metadata.name for each in surplus}
        return (
            self._add_owners(workload, (m for m in self._runnable if m.metadata.name not in doomed))
            or surplus
            or [change for each in self._replaced_pods(workload) for change in _let_go(each)]
        )

    def _check(self) -> None:
        for each in self._runnable:
            meta = each.metadata
            interface.refuse_elastic(meta)
            if self._group and interface.prebuilt_name(meta) not in ("", self._group):
                raise FieldError(names.PREBUILT, f"must be the same as {names.POD_GROUP}")
            if (queue_named_by(meta) or self.queue_name) != self.queue_name:
                raise FieldError(names.QUEUE, "differs between the pods of the group")
            if self._group and self._size(each) != self._size():
                raise FieldError(names.POD_GROUP_SIZE, "differs between the pods of the group")

    def _size(self, member: Member | None = None) -> int:
        if not self._group:
            return 1
        notes = (member.metadata if member else self.subject.metadata).annotations
        return positive_number(notes.get(names.POD_GROUP_SIZE, ""), names.POD_GROUP_SIZE)

    def _role(self, member: Member, workload: Workload | None = None) -> str:
        if not self._group:
            return "main"
        noted = member.metadata.annotations.get(names.ROLE_HASH)
        return noted or role_of(tree_of(member).get("spec", {}), workload)

    def _plays(self, member: Member, role: str) -> bool:
        return not self._group or self._role(member) == role

    def _ranks(self, role: str) -> Ranks:
        return _GROUP_RANKS if names.GROUP_RANK in self.subject.metadata.labels else _JOB_RANKS

    def _has_left(self, member: Member) -> bool:
        return member.pod.terminating and not self._is_active(member)

    def _adopt(self, member: Member, workload: Workload | None) -> Write | None:
        """The role is noted before a start changes the fields that it is reckoned from."""
        meta = member.metadata
        if names.MANAGED in meta.finalizers and (
            not self._group or names.ROLE_HASH in meta.annotations
        ):
            return None
        patch: Tree = {
            "labels": {names.MANAGED: "true", names.QUEUE: self.queue_name},
            "finalizers": list(dict.fromkeys((*meta.finalizers, names.MANAGED))),
        }
        notes = patch["annotations"] = {}
        if names.ROLE_HASH not in meta.annotations:
            notes[names.ROLE_HASH] = role_of(tree_of(member).get("spec", {}), workload)
        if not self._group and (owner := member.pod.owner) and owner.kind == "ReplicaSet":
            # A Kueue that queues Deployments and no other pods lets go only of those so marked.
            notes[names.SUSPENDING_PARENT] = "deployment"
        if (rank := meta.labels.get(meta.annotations.get(names.GROUP_INDEX_LABEL, ""))) is not None:
            patch["labels"][names.GROUP_RANK] = rank
        return Write("patch", _subject(member), {"metadata": patch}, not_gated(member, workload))

    def _delete_surplus(self, workload: Workload) -> Iterator[Write]:
        room = Counter({each.name: each.count for each in workload.spec.pod_sets})
        for each in sorted(self._runnable, key=lambda m: not has_started(m, workload)):
            room[self._role(each)] -= 1
            if room[self._role(each)] < 0 and not each.pod.terminating:
                event = JobEvent(_subject(each), "ExcessPodDeleted", "Excess pod deleted")
                yield Write("delete", _subject(each), {}, (event,))

    def _replaced_pods(self, workload: Workload) -> Iterator[Member]:
        """A pod that failed or was evicted stands for its replacement until that comes."""
        vacant = Counter({each.name: each.count for each in workload.spec.pod_sets})
        vacant.subtract(map(self._role, self._runnable))
        for each in reversed(self._members):
            if _is_runnable_or_succeeded(each):
                if each.pod.terminating and vacant[self._role(each)] < 0:  # It was surplus.
                    vacant[self._role(each)] += 1
                    yield each
            elif self._is_active(each):
                continue
            elif _was_deleted_by_hand(each) or vacant[self._role(each)] <= 0:
                yield each
            else:
                vacant[self._role(each)] -= 1


def is_let_go(member: Member) -> bool:
    """Whether the pod is over, and no longer speaks for its job."""
    is_over = member.pod.finished or member.pod.terminating
    return is_over and names.MANAGED not in member.metadata.finalizers


def has_started(member: Member, workload: Workload) -> bool:
    is_marked = member.metadata.annotations.get(names.WORKLOAD) == workload.name
    return is_marked and names.ADMISSION_GATE not in member.pod.shape.gates


def is_ready(member: Member) -> bool:
    return not member.pod.finished and member.status.condition("Ready") is not None


def not_gated(member: Member, workload: Workload | None) -> tuple[JobEvent, ...]:
    """The warning for a pod that is adopted too late. Kueue may have started it, though."""
    if not member.pod.node_name or (workload and has_started(member, workload)):
        return ()
    warning = f"Bound before it was admitted. Create it with the gate {names.ADMISSION_GATE}"
    return (JobEvent(_subject(member), "NotGated", warning, is_warning=True),)


def _is_ungated(member: Member, workload: Workload) -> bool:
    """Kueue lifts its two gates one after the other, and may have been stopped in between."""
    return has_started(member, workload) and names.TOPOLOGY_GATE not in member.pod.shape.gates


def _start(member: Member, pod_set_info: PodSetInfo, workload: Workload) -> Write:
    old, new = tree_of(member), tree_of(member)
    if not member.pod.shape.gates and pod_set_info.node_selector:
        # Only a gated pod's nodeSelector can be changed.
        merge(dict(old["spec"].get("nodeSelector", {})), pod_set_info.node_selector, "nodeSelector")
        kept = {names.NODE_SELECTOR: msgspec.json.encode(pod_set_info.node_selector).decode()}
        pod_set_info = replace(
            pod_set_info, node_selector={}, annotations=pod_set_info.annotations | kept
        )
    pod_set_info.apply(new)
    ungate(new["spec"], names.ADMISSION_GATE, names.TOPOLOGY_GATE)
    subject = _subject(member)
    return Write("patch", subject, difference(old, new), (interface.started(subject, workload),))


def _let_go(member: Member) -> list[Write]:
    return interface.without_finalizer(_subject(member), names.MANAGED)


def _subject(member: Member) -> ObjectRef:
    return ObjectRef(MEMBER, member.metadata)


def _age(member: Member) -> tuple[float, str]:
    return member.pod.created.timestamp() if member.pod.created else math.inf, member.pod.name


def _has_failed(member: Member) -> bool:
    return member.status.phase == "Failed"


def _is_runnable_or_succeeded(member: Member) -> bool:
    """One that has succeeded does so even if it is deleted, or its group could never finish."""
    return member.status.phase == "Succeeded" or not (member.pod.terminating or _has_failed(member))


def _was_deleted_by_hand(member: Member) -> bool:
    return member.pod.terminating and not member.status.condition(_TARGET)


def _template(member: Member) -> Tree:
    notes = member.metadata.annotations
    template = {"spec": tree_of(member)["spec"]}
    if kept := {key: notes[key] for key in interface.TOPOLOGY_KEYS if key in notes}:
        template["metadata"] = {"annotations": kept}
    return template


def role_of(pod_spec: Tree, workload: Workload | None = None) -> str:
    """A Workload that another release made may know the role by another name."""
    traits = _traits(pod_spec)
    digest = hashlib.sha256(msgspec.json.encode(traits)).hexdigest()[:8]
    pod_sets = workload.spec.pod_sets if workload else ()
    if all(each.name != digest for each in pod_sets):
        for each in pod_sets:
            if _traits(without_nulls(decode(each.template, Tree)).get("spec", {})) == traits:
                return each.name
    return digest


def _traits(spec: Tree) -> Tree:
    """Go writes a map's keys in order, and a struct's fields as the API server has sent them."""
    traits = {key: spec.get(key) for key in _AS_WRITTEN}
    traits |= {key: _in_order(spec.get(key, {})) for key in ("nodeSelector", "overhead")}
    for key in "containers", "initContainers":
        traits[key] = [
            {"ports": each.get("ports"), "resources": {"requests": _requests(each)}}
            for each in spec.get(key, ())
        ] or None
    if "resources" in spec:
        traits["resources"] = _requests(spec, is_pod=True)
    return {"spec": dict(sorted(traits.items()))}


def _requests(holder: Tree, is_pod: bool = False) -> Tree | None:
    """In a file, a container's limit may stand for the request that the API server would add."""
    resources = holder.get("resources", {})
    implied = {} if is_pod and "requests" in resources else resources.get("limits", {})
    return _in_order(implied | resources.get("requests", {}))


def _in_order(values: Tree) -> Tree | None:
    return {key: str(values[key]) for key in sorted(values)} or None
