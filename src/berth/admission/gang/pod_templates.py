"""The pods that an admission calls for, as they will reach the scheduler."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from berth.admission.cache.hierarchy import Hierarchy
from berth.admission.gang.gang import Gang, WorkloadPods, is_running
from berth.admission.pod_set_info import Conflict, PodSetInfo, pod_set_infos_of
from berth.admission.workload.info import WorkloadInfo
from berth.api import names
from berth.api.caches import memoized
from berth.api.codec.wire import Owner, Wire, decode
from berth.api.core.defaulting import Defaulter, resource_tolerations
from berth.api.core.pod import Holder, Pod, PodMetadata
from berth.api.core.pod_spec import Volume
from berth.api.core.policies import (
    ExtendedResourceToleration,
    Policy,
    PriorityClass,
    default_priority_class,
)
from berth.api.core.requests import containers_of
from berth.api.core.resource_quotas import NamespaceQuota, PodAllowance
from berth.api.core.selectors import share_labels
from berth.api.core.shape import Shape, shape_of
from berth.api.core.taints import Toleration
from berth.api.errors import FieldError
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import job_type_of
from berth.api.kueue.kinds import WORKLOAD
from berth.api.kueue.workload import NO_DOMAIN, Admission, PodSet, Workload, template_shape
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import Batch

Tag: TypeAlias = tuple[str, tuple[str, ...]]  # A pod set, and a domain of its topology if any.

# A Workload made of pods has them before it is admitted. Each comes with its pod set's name.
UnboundPods: TypeAlias = Callable[[Workload], Iterable[tuple[str, Pod]]]


class PodSetTemplate(NamedTuple):
    """A pod set that is tried on nodes."""

    model: Pod
    size: int
    pod_set_info: PodSetInfo


class _Pinned(Wire):
    node_name: str = ""


class _Template(Wire):
    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: _Pinned = field(default_factory=_Pinned)


class PodTemplates:
    """Makes, from a Workload's templates and its flavors, the pods that a trial places."""

    def __init__(
        self,
        engine: PodEngine,
        hierarchy: Hierarchy,
        owners: WorkloadPods,
        unbound_pods: UnboundPods,
        may_grow: Callable[[Mapping[str, str]], bool],
    ) -> None:
        """`may_grow` says whether an autoscaler could add a node with some labels."""
        self._may_grow = may_grow
        self._engine, self._hierarchy, self._owners = engine, hierarchy, owners
        self.quotas = NamespaceQuotas(engine.placed)
        self._unbound_pods = unbound_pods
        self._policies: dict[tuple[type, str, str], Policy] = {}
        self._defaulter: Defaulter | None = None

    @property
    def assumed(self) -> list[Policy]:
        """The policies that are no objects of the cluster."""
        return [e for e in self._policies.values() if isinstance(e, ExtendedResourceToleration)]

    def learn(self, policy: Policy, exists: bool) -> None:
        key = type(policy), policy.metadata.namespace, policy.metadata.name
        self._policies[key], self._defaulter = policy, None
        if not exists:
            del self._policies[key]
        if isinstance(policy, PriorityClass):
            self.quotas.set_default_class(default_priority_class(self._policies.values()))

    def pod_sets(self, info: WorkloadInfo, admission: Admission) -> dict[str, PodSetTemplate]:
        """Those that berth schedules, on flavors with the check on that have or may get nodes."""
        assigned_sets = admission.pod_set_assignments
        checked = [each for each in assigned_sets if self._are_checked(each.flavors, admission)]
        if not checked or not self._has_nodes({}, admission):
            return {}
        workload, found = info.workload, {}
        admitted = replace(workload, status=replace(workload.status, admission=admission))
        try:
            pod_set_infos = pod_set_infos_of(admitted, self._hierarchy.flavors) or {}
        except Conflict:  # The job cannot start, and is told so.
            return {}
        wanted = {resources.name: resources.count for resources in info.total_requests.pod_sets}
        for assigned in checked:
            if assigned.name not in wanted or assigned.name not in pod_set_infos:
                continue
            model = self.model(info, assigned.name)
            if model is not None and self._engine.profile_of(model):
                size = min(wanted[assigned.name], assigned.count or wanted[assigned.name])
                found[assigned.name] = PodSetTemplate(model, size, pod_set_infos[assigned.name])
        return found

    def batches(
        self, info: WorkloadInfo, pod_sets: Mapping[str, PodSetTemplate], only_pending: bool = False
    ) -> list[Batch]:
        """The pods that have no node yet and could exist. Those that do stand for themselves."""
        engine, workload, batches = self._engine, info.workload, list[Batch]()
        placed, unplaced = Counter[Tag](), {name: dict[str, Pod]() for name in pod_sets}
        for pod in self._owners.pods_of(workload):
            if (name := pod_set_of(workload, pod)) in pod_sets:
                stays = is_running(pod) and pod.uid not in self._owners.leaving
                if stays or engine.view.nominated_node(pod.uid):
                    placed[self.tag_of(pod, name, pod_sets[name])] += 1
                elif not pod.node_name and not engine.is_gated(pod.uid):
                    unplaced[name][pod.uid] = pod
        labels: dict[str, Mapping[str, str]] = {}  # The templates of a pod group have none.
        if not only_pending:
            for name, pod in self._unbound_pods(workload):
                labels[name] = pod.labels
                if name in pod_sets and pod.uid not in engine.placed:
                    unplaced[name].setdefault(pod.uid, pod)
        for name, template in pod_sets.items():
            lacking = self._lacking(name, template, placed)
            for pod in unplaced[name].values():
                own = self.tag_of(pod, name, template)
                if (tag := own if own in lacking else next(iter(lacking), None)) is not None:
                    batches.append(
                        Batch(_with_pod_set_info(pod, info, template, tag), 1, tag, exists=True)
                    )
                    lacking[tag] -= 1
                    if not lacking[tag]:
                        del lacking[tag]
            if only_pending:
                continue
            for tag, size in lacking.items():
                model = replace(
                    template.model,
                    name=":".join((workload.name, name, *tag[1])),
                    labels=labels.get(name, template.model.labels),
                )
                batches.append(Batch(_with_pod_set_info(model, info, template, tag), size, tag))
        return self.quotas.for_trial(info.total_requests.namespace, batches)

    def tag_of(self, pod: Pod, name: str, template: PodSetTemplate) -> Tag:
        if (domains := template.pod_set_info.domains) is None:
            return name, ()
        node = self._engine.nodes.get(pod.node_name)
        labels = node.labels if node else pod.shape.node_selector
        return name, tuple(labels.get(level, "") for level in domains.levels)

    def learn_real_pod(
        self, info: WorkloadInfo, name: str, template: PodSetTemplate, pod: Pod
    ) -> None:
        """A webhook may have changed the pod. From now on it is the model, in any flavor."""
        spec, model, pod_set_info = pod.shape.spec(), template.model.shape, template.pod_set_info
        if not set(resource_tolerations(spec)).issubset(spec.tolerations):
            for policy in self.assumed:
                self.learn(policy, exists=False)
        levels = pod_set_info.domains.levels if pod_set_info.domains else ()
        for key in (*pod_set_info.node_selector, *levels):
            spec.node_selector.pop(key, None)
        spec.node_selector |= model.node_selector
        added = set(pod_set_info.tolerations) - set(model.tolerations)
        spec.tolerations = tuple(each for each in spec.tolerations if each not in added)
        if pod.owner and pod.owner.kind == "StatefulSet":  # The others have claims of their own.
            spec.volumes = tuple(each for each in spec.volumes if not _is_own_claim(each, pod))
        shape = shape_of(spec, pod.namespace)
        info.real_pods[name] = replace(
            template.model,
            shape=shape,
            usage=shape.requests.usage,
            labels=pod.labels,
            annotations=pod.annotations,
            fault=pod.fault,
        )

    def _lacking(self, name: str, template: PodSetTemplate, placed: Counter[Tag]) -> dict[Tag, int]:
        left = template.size - sum(count for tag, count in placed.items() if tag[0] == name)
        domains, lacking = template.pod_set_info.domains, {}
        for values, count in domains.domains() if domains else [((), template.size)]:
            if (count := min(left, count - placed[name, values])) > 0:
                lacking[name, values] = count
                left -= count
        return lacking

    def _are_checked(self, flavors: Mapping[str, str], admission: Admission) -> bool:
        """Pods that ask for nothing get no flavor, and may go to the nodes of any in the queue."""
        if flavors:
            return all(self._is_checked(name, admission) for name in set(flavors.values()))
        queue = self._hierarchy.queue(admission.cluster_queue)
        return not any(map(self._is_off, queue.flavor_names))

    def _is_off(self, name: str) -> bool:
        flavor = self._hierarchy.flavors.get(name)
        return flavor is not None and flavor.metadata.annotations.get(names.NODE_CHECK) == "off"

    def _is_checked(self, name: str, admission: Admission) -> bool:
        flavor = self._hierarchy.flavors.get(name)
        if flavor is None or self._is_off(name):
            return False
        return self._has_nodes(flavor.spec.node_labels, admission)

    def _has_nodes(self, labels: Mapping[str, str], admission: Admission) -> bool:
        if self._engine.nodes.any_labelled(labels):
            return True
        return self._may_grow(labels) or self.requests_nodes(admission)

    def may_get_nodes(self, admission: Admission) -> bool:
        """Whether an autoscaler could add some for one of its flavors."""
        used = {name for each in admission.pod_set_assignments for name in each.flavors.values()}
        labels = (self._hierarchy.flavors[name].spec.node_labels for name in used)
        return any(map(self._may_grow, labels)) or self.requests_nodes(admission)

    def requests_nodes(self, admission: Admission) -> bool:
        return self._hierarchy.requests_nodes(admission)

    def model(self, info: WorkloadInfo, name: str) -> Pod | None:
        if name in info.real_pods:
            return info.real_pods[name]
        workload = info.workload
        pod_set = next(each for each in workload.spec.pod_sets if each.name == name)
        if (pod := _from_template(workload, pod_set)) is None:
            return None
        if self._defaulter is None:
            self._defaulter = Defaulter(self._policies.values())
        # What the API server would refuse is for it to say: berth may lack the object in question.
        pod = self._defaulter.admit(pod)
        return replace(pod, fault="") if pod.fault else pod


def pod_set_of(workload: Workload, pod: Pod) -> str:
    pod_sets = workload.spec.pod_sets
    return pod_sets[0].name if len(pod_sets) == 1 else pod.labels.get(names.POD_SET, "")


def unconfined(info: WorkloadInfo, name: str, template: PodSetTemplate, size: int) -> Batch:
    """So many of a pod set's pods, free to go to any domain."""
    return Batch(_with_pod_set_info(template.model, info, template, (name, ())), size, (name, ()))


def _is_own_claim(volume: Volume, pod: Pod) -> bool:
    claim = volume.persistent_volume_claim
    return claim is not None and claim.claim_name == f"{volume.name}-{pod.name}"


def holder_of(workload: Workload) -> Holder:
    meta = workload.metadata
    if (job := meta.controller) is not None:
        return Holder(job.api_version, job.kind, meta.scope, job.name, job.uid)
    return Holder(WORKLOAD.api_version, WORKLOAD.name, meta.scope, meta.name, meta.uid)


def _from_template(workload: Workload, pod_set: PodSet) -> Pod | None:
    """None for pods that name their node, and so never come to a scheduler."""
    meta, job = workload.metadata, workload.metadata.controller
    return _template_pod(
        bytes(pod_set.template),
        pod_set.name,
        meta.scope,
        meta.uid,
        job,
        job_type_of(job) if job else None,
        meta.labels.get(names.JOB_UID, meta.uid),
    )


@memoized(1 << 11)
def _template_pod(
    template: bytes,
    name: str,
    namespace: str,
    workload_uid: str,
    job: Owner | None,
    job_type: type[JobObject] | None,
    job_uid: str,
) -> Pod | None:
    """Each flavor that is tried asks for it, and so does each repair of the holds."""
    try:
        shape, labels, annotations, is_pinned = _read(template, namespace)
    except FieldError:
        return None
    owner = None
    if job is not None and job_type is not None:
        owner = job
        labels = labels | job_type.pod_labels(job.name, job_uid) | job_type.role_labels(name)
    uid, usage = f"{workload_uid}/{name}", shape.requests.usage
    pod = Pod(uid, namespace, name, share_labels(labels), shape, usage, "", owner)
    return None if is_pinned else replace(pod, annotations=annotations)


@memoized(1 << 11)
def _read(template: bytes, namespace: str) -> tuple[Shape, dict[str, str], bytes, bool]:
    written, spec = decode(template, _Template), template_shape(template, namespace).spec()
    for container, _, _ in containers_of(spec):  # What no pod could ask for is a matter of quota.
        for amounts in container.resources.requests, container.resources.limits:
            for name in [each for each in amounts if each.startswith(NO_DOMAIN)]:
                del amounts[name]
    meta = written.metadata
    return (
        shape_of(spec, namespace),
        meta.labels,
        bytes(meta.annotations),
        bool(written.spec.node_name),
    )


def _with_pod_set_info(pod: Pod, info: WorkloadInfo, template: PodSetTemplate, tag: Tag) -> Pod:
    """With all that a start adds to it."""
    pod_set_info, selector = template.pod_set_info, template.pod_set_info.node_selector
    if pod_set_info.domains is not None:
        selector = selector | dict(zip(pod_set_info.domains.levels, tag[1], strict=False))
    shape = _with(pod.shape, pod.namespace, tuple(selector.items()), pod_set_info.tolerations)
    labels = pod.labels if pod.workload else share_labels(pod.labels | pod_set_info.labels)
    return replace(
        pod,
        shape=shape,
        labels=labels,
        workload=info.uid,
        holder=holder_of(info.workload),
        nominated_node="",
    )


@memoized(1 << 11)
def _with(
    shape: Shape,
    namespace: str,
    selector: tuple[tuple[str, str], ...],
    tolerations: tuple[Toleration, ...],
) -> Shape:
    spec = shape.spec()
    spec.node_selector |= selector
    spec.tolerations = tuple(dict.fromkeys(spec.tolerations + tolerations))
    return shape_of(spec, namespace)


class _Namespace(Struct):
    quotas: dict[str, NamespaceQuota] = {}
    left: PodAllowance | None = None  # Beside `running`. None until it has been counted.
    running: dict[str, Shape] = {}
    gangs: dict[str, Gang] = {}  # At least those that have holds.

    def count(self, uid: str, pod: Pod | None) -> None:
        assert self.left is not None
        if (old := self.running.pop(uid, None)) is not None:
            self.left.charge(old, -1)
        if pod is not None and not (pod.terminating or pod.is_hold):
            self.running[uid] = pod.shape
            self.left.charge(pod.shape, 1)


class NamespaceQuotas:
    """Leaves out of trials and holds the pods that a namespace's ResourceQuotas would refuse.

    A quota's `status.used` is not read. It counts a pod before the watch shows it and after it has
    gone, which are the very moments at which its room must be held.
    """

    def __init__(self, placed: Mapping[str, Pod]) -> None:
        self._placed = placed
        self._namespaces: dict[str, _Namespace] = {}  # Those that have a quota.
        self._default_class = ""

    def learn(self, quota: NamespaceQuota, exists: bool) -> bool:
        """Gives whether the namespace's limits have changed."""
        space = self._namespaces.setdefault(quota.namespace, _Namespace())
        old = space.quotas.pop(quota.name, None)
        if exists:
            space.quotas[quota.name] = quota
        elif not space.quotas:
            del self._namespaces[quota.namespace]
        if exists and old is not None and (old.hard, old.scopes) == (quota.hard, quota.scopes):
            return False
        space.left = None
        return True

    def set_default_class(self, name: str) -> None:
        if name != self._default_class:
            self._default_class = name
            for space in self._namespaces.values():
                space.left = None

    def notice(self, pod: Pod) -> None:
        space = self._namespaces.get(pod.namespace)
        if space is not None and space.left is not None:
            space.count(pod.uid, self._placed.get(pod.uid))

    def whole(self, namespace: str) -> PodAllowance | None:
        """That of the namespace if it had no pods. None if it has no quota."""
        space = self._namespaces.get(namespace)
        return PodAllowance(space.quotas.values(), self._default_class) if space else None

    def for_trial(self, namespace: str, batches: list[Batch]) -> list[Batch]:
        """Those that could exist together, once the namespace's other pods have ended."""
        allowance = self.whole(namespace)
        return batches if allowance is None else _within(allowance, batches)

    def for_holds(self, gang: Gang, batches: list[Batch]) -> list[Batch]:
        """Those that can exist now, beside the namespace's running pods and its other holds."""
        uid, space = gang.info.uid, self._namespaces.get(gang.info.total_requests.namespace)
        if space is None or not batches:
            return batches
        if space.left is None:
            self._count_afresh()
        assert space.left is not None
        left = space.left.copy()
        space.gangs = {key: each for key, each in space.gangs.items() if key != uid and len(each)}
        for other in space.gangs.values():
            for hold, count in other.samples():
                left.charge(hold.shape, count)
        space.gangs[uid] = gang
        return _within(left, batches)

    def _count_afresh(self) -> None:
        """One pass over the pods serves every namespace whose quotas have changed."""
        stale = {name: each for name, each in self._namespaces.items() if each.left is None}
        for name, space in stale.items():
            space.left, space.running = self.whole(name), {}
        for pod in self._placed.values():
            if pod.namespace in stale:
                stale[pod.namespace].count(pod.uid, pod)


def _within(allowance: PodAllowance, batches: list[Batch]) -> list[Batch]:
    found = [each for each in batches if each.exists]
    for each in found:
        allowance.charge(each.pod.shape, each.size)
    for each in batches:
        if not each.exists and (size := allowance.take(each.pod.shape, each.size)):
            found.append(each._replace(size=size))
    return found
