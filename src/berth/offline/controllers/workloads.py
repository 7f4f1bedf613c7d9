"""The pods that each controller would create next."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count, islice, pairwise, repeat

import msgspec
import numpy as np
from msgspec.structs import replace

from berth.api.codec.wire import Owner
from berth.api.core import pod_spec
from berth.api.core.constraints import PodMatcher
from berth.api.core.defaulting import NODE_TROUBLE
from berth.api.core.groupings import PodSelection
from berth.api.core.owners import TEMPLATE_HASH, OwnerIndex, OwnerKey, key_of
from berth.api.core.pod import JOB_INDEX, Pod
from berth.api.core.pod_spec import ClaimSource, Volume
from berth.api.core.selector_index import SelectorIndex
from berth.api.core.selectors import (
    Expression,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Selector,
    share_labels,
)
from berth.api.core.shape import shape_of
from berth.api.core.taints import Toleration
from berth.api.errors import InputError, Problem
from berth.api.jobs.batch import JOB_CONTROLLER, Job
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import job_named_by, job_type_of
from berth.api.jobs.serving import POD_INDEX, REVISION, LeaderWorkerSet
from berth.api.names import POD_SET
from berth.offline.controllers.refused_pods import quota_room
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.pods.look_alikes import LookAlikes
from berth.pods.queries import Mask, NodeLister

MAX_NEW_PODS = 1_000_000
MOST_REFUSED = 10_000  # Of one controller's pods, which are listed though a quota refuses them.

JOB_ENDS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_DAEMON_TOLERATES = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


class Expansion:
    """Stands in for kube-controller-manager's loops that make pods, and for the jobs' operators."""

    def __init__(
        self,
        apps: list[App],
        pods: Mapping[str, Pod],
        nodes: NodeLister,
        inputs: Inputs | None = None,
    ) -> None:
        """`pods` holds every pod that has not finished, by namespace/name.

        `inputs` has the ResourceQuotas.
        """
        self._inputs = inputs
        self.notes: list[str] = []
        self._nodes, self._existing = nodes, pods
        self._new: set[str] = set()
        self._apps = {_key(app): app for app in apps}
        self._owners = OwnerIndex()
        self._has_operated_jobs = any(app.parts for app in apps)
        for key, app in self._apps.items():
            self._owners.set_owner(key, app.identity.uid, app.metadata.controller)
        self._replica_sets: dict[OwnerKey, list[App]] = {}
        for app in apps:
            if (parent := self._parent_of(app)) is not None:
                self._replica_sets.setdefault(parent, []).append(app)
        self._known_uids: dict[OwnerKey, str] = {}  # By which each one's pods know it.
        self._terminating: dict[OwnerKey, int] = {}  # How many of each one's pods are.
        self._listed = list(pods.values()) if apps else []
        self._positions: dict[OwnerKey, list[int]] = {}  # Of each one's pods in `_listed`.
        if self._listed:
            self._sort_pods()
        # The ReplicaSets that Deployments would create, which default spreading reads.
        self.pod_sets: list[PodSelection] = []

    def missing_pods(self, app: App) -> list[Pod]:
        scope, kind, key = app.metadata.scope, app.identity.kind, _key(app)
        if app.metadata.deletion_timestamp or self._parent_of(app) is not None:
            return []
        if kind == "DaemonSet":
            return list(self._daemons(self.as_stored(app), self.pods_of(app)))
        if kind == "StatefulSet":
            whole = LeaderWorkerSet.kind, scope, app.metadata.labels.get(LeaderWorkerSet.name_label)
            if whole in self._apps:
                return []
            return list(self._ordinals(self.as_stored(app), self.pods_of(app)))
        if app.job is not None:
            return self.pods_for_job(self.as_stored(app), self.pods_of(app))
        owned = len(self._positions.get(key, ()))
        missing = self._allowed(app, app.spec.replicas - owned + self._terminating.get(key, 0))
        if missing <= 0 or (app.spec.paused and not owned and key not in self._replica_sets):
            return []
        app = self.as_stored(app)
        owner, labels = self._revision(app) if kind == "Deployment" else (app.identity, {})
        return [self._pod(app, name, owner, labels) for name in islice(self._names(app), missing)]

    def pods_for_job(self, app: App, owned: list[Pod]) -> list[Pod]:
        if isinstance(app.job, LeaderWorkerSet):
            return list(self._replica_pods(app, app.job))
        if isinstance(app.job, Job):
            return list(self._job_pods(app, app.job, owned))
        assert app.job is not None
        return list(self._operated_pods(app, app.job, owned))

    def as_stored(self, app: App) -> App:
        """A manifest has no UID. Applied, it keeps the one by which its pods know it."""
        uid = "" if app.identity.uid else self._known_uids.get(_key(app))
        return replace(app, identity=replace(app.identity, uid=uid)) if uid else app

    def replica_sets_of(self, app: App) -> list[App]:
        return self._replica_sets.get(_key(app), [])

    def pods_of(self, app: App) -> list[Pod]:
        """Those that it owns or would adopt. A Deployment has its ReplicaSets'."""
        return [self._listed[at] for at in self._positions.get(_key(app), ())]

    def parent(self, namespace: str, owner: Owner, pod: Pod | None = None) -> OwnerKey | None:
        """The job in the input that made this object, or the Deployment of this ReplicaSet.

        For an object that is not in the input, only a pod of it can tell.
        """
        if self._has_operated_jobs and (job := self._job_above(namespace, owner, pod)):
            return job
        if owner.kind != "ReplicaSet":
            return None
        if not self._owners.knows(namespace, owner):
            # A Deployment names its sets NAME-HASH, and selects their pods.
            key = "Deployment", namespace, owner.name.rpartition("-")[0]
            is_selected = pod and key in self._apps and self._apps[key].selector.matches(pod.labels)
            return key if is_selected else None
        for above in self._owners.chain(namespace, owner)[1:2]:
            if above.kind == "Deployment" and self._owners.knows(namespace, above):
                return key_of(namespace, above)
        return None

    def job_of(self, pod: Pod) -> OwnerKey | None:
        """The highest job that it is part of. Its own controller need not be in the input."""
        if pod.owner is None:
            return None
        above = self._has_operated_jobs and self._job_above(pod.namespace, pod.owner, pod)
        return above or (key_of(pod.namespace, pod.owner) if job_type_of(pod.owner) else None)

    def _parent_of(self, app: App) -> OwnerKey | None:
        meta = app.metadata
        return self.parent(meta.scope, app.identity) if meta.owner_references else None

    def _job_above(self, namespace: str, owner: Owner, pod: Pod | None) -> OwnerKey | None:
        top, chain = None, self._owners.chain(namespace, owner)
        for below, above in pairwise(chain):
            type_ = job_type_of(above)
            if type_ and below.kind in type_.child_kinds and self._owners.knows(namespace, above):
                top = key_of(namespace, above)
        if top is None and pod and (named := job_named_by(pod)):
            top = key_of(namespace, named)
        return top if top in self._apps and top != key_of(namespace, owner) else None

    def _sort_pods(self) -> None:
        pods, positions = self._listed, self._positions
        alike = LookAlikes(pods, "namespace", "owner", "terminating")
        by_owner: dict[tuple[str, Owner | None], list[int]] = {}
        terminating = Counter[tuple[str, Owner | None]]()
        for pod, group in zip(alike.firsts, alike.split(np.arange(len(pods))), strict=True):
            if (owned := by_owner.setdefault((pod.namespace, pod.owner), group)) is not group:
                owned += group
            if pod.terminating:
                terminating[pod.namespace, pod.owner] += len(group)
        orphans = []
        for (namespace, owner), owned in by_owner.items():
            owned.sort()
            if owner is None:
                orphans += owned
                continue
            key = key_of(namespace, owner)
            if parent := self.parent(namespace, owner, pods[owned[0]]):
                key = parent
            elif self._owners.knows(namespace, owner):
                self._known_uids[key] = owner.uid
            else:
                continue
            if (others := positions.setdefault(key, owned)) is not owned:
                others += owned
            if terminating:
                self._count_terminating(key, terminating[namespace, owner])
        if orphans:
            for key, at in self._adoptions(orphans):
                positions.setdefault(key, []).append(at)
                self._count_terminating(key, pods[at].terminating)

    def _count_terminating(self, key: OwnerKey, pods: int) -> None:
        self._terminating[key] = self._terminating.get(key, 0) + pods

    def _adoptions(self, orphans: list[int]) -> Iterator[tuple[OwnerKey, int]]:
        """A controller adopts a pod that has none and that its selector matches."""
        index: SelectorIndex[OwnerKey] = SelectorIndex()
        for key, app in self._apps.items():
            # A Job's own selector is generated, and matches no pod written by hand.
            if app.selector.requirements and (app.job is None or app.spec.selector):
                index.add(key, PodMatcher(app.selector, frozenset([key[1]])))
        for at in orphans:
            pod = self._listed[at]
            for key in index.candidates(pod.namespace, pod.labels):
                app = self._apps[key]
                if key[1] == pod.namespace and app.selector.matches(pod.labels):
                    yield self._parent_of(app) or key, at
                    break

    def _revision(self, app: App) -> tuple[Owner, dict[str, str]]:
        """The Deployment's current ReplicaSet: the one with its template, else a new one."""
        if known := current_set(app, self.replica_sets_of(app)):
            return known.identity, known.template.labels
        owner, labels, selection = new_replica_set(app, _digest(app.template))
        self.pod_sets.append(selection)
        return owner, labels

    def _ordinals(self, app: App, owned: list[Pod]) -> Iterator[Pod]:
        start, revision = app.spec.ordinals.start, update_revision(app)
        replicas = len(owned) + self._allowed(app, app.spec.replicas - len(owned))
        for ordinal in range(start, start + replicas):
            if self._is_free(app, f"{app.identity.name}-{ordinal}"):
                self._new.add((pod := ordinal_pod(app, ordinal, revision)).uid)
                yield pod

    def _job_pods(self, app: App, job: Job, owned: list[Pod]) -> Iterator[Pod]:
        spec, status, name = job.spec, job.status, app.identity.name
        ended = any(map(status.condition, JOB_ENDS))
        succeeded = status.all_succeeded
        if spec.suspend or ended or (spec.completions is None and succeeded):
            return
        if spec.managed_by != JOB_CONTROLLER:  # Such as MultiKueue, which runs it elsewhere.
            return
        wanted = spec.parallelism
        if spec.completions is not None:
            wanted = min(wanted, spec.completions - succeeded)
        if spec.pod_replacement_policy != "Failed" and spec.pod_failure_policy is None:
            owned = [pod for pod in owned if not pod.terminating]
        missing = max(0, self._allowed(app, wanted - len(owned)))
        uid = app.metadata.uid or f"{_digest(app.template)}-{name}"[:63].rstrip("-.")
        labels = job.pod_labels(name, uid) | app.template.labels
        indexes: Iterable[dict[str, str]] = repeat({})
        if spec.completion_mode == "Indexed":
            running = {pod.labels.get(JOB_INDEX) for pod in owned}
            left = map(str, job.indexes_left(spec.completions or wanted))
            indexes = ({JOB_INDEX: index} for index in left if index not in running)
        for index, pod_name in zip(islice(indexes, missing), self._names(app), strict=False):
            yield self._pod(app, pod_name, app.identity, labels | index)

    def _operated_pods(self, app: App, job: JobObject, owned: list[Pod]) -> Iterator[Pod]:
        """Those of every stage. The job owns them itself, with none of its children between."""
        if job.is_suspended() or job.finished() or job.is_run_elsewhere():
            return
        name, succeeded = app.identity.name, job.succeeded_pods()
        live = (pod for pod in owned if not pod.terminating)
        present = Counter(pod_set_of(pod, app, job) for pod in live)
        for pod_set, template in zip(job.pod_sets(), app.parts, strict=True):
            part, ranks = replace(app, template=template), pod_set.ranks
            first = present[pod_set.name] + succeeded.get(pod_set.name, 0)
            labels = job.pod_labels(name, app.identity.uid) | job.role_labels(pod_set.name)
            stem = pod_set.name if pod_set.name.startswith(f"{name}-") else f"{name}-{pod_set.name}"
            names = (each for n in count(first) if self._is_free(app, each := f"{stem}-{n}"))
            for rank in range(first, first + self._allowed(part, pod_set.count - first)):
                subgroup, index = divmod(rank, max(1, pod_set.count // (ranks.subgroups or 1)))
                own = {ranks.index_label: str(index), ranks.subgroup_label: str(subgroup)}
                own.pop("", None)
                yield self._pod(part, next(names), app.identity, labels | own)

    def _replica_pods(self, app: App, job: LeaderWorkerSet) -> Iterator[Pod]:
        """Each leader is NAME-GROUP, and its workers are NAME-GROUP-INDEX."""
        name, size = app.identity.name, sum(each.count for each in job.pod_sets())
        self._check_total(app, size * len(groups := job.groups()))
        notes = msgspec.json.decode(app.parts[-1].annotations or b"{}") or {}
        for group in groups:
            leader = f"{name}-{group}"
            noted = msgspec.json.encode(notes | {job.leader_note: leader})
            worker = replace(app, template=replace(app.parts[-1], annotations=noted))
            for index in range(size):
                own = {job.name_label: name, job.group_label: group, job.index_label: str(index)}
                if self._is_free(app, pod_name := f"{leader}-{index}" if index else leader):
                    yield self._pod(worker if index else app, pod_name, app.identity, own)

    def _daemons(self, app: App, owned: list[Pod]) -> Iterator[Pod]:
        spec, nodes = daemon_spec(app.template), self._nodes
        wanted = daemon_nodes(app.template, spec.tolerations, nodes)
        wanted &= ~nodes.named(daemon_target(pod) for pod in owned)
        self._check_total(app, int(wanted.sum()))

        for index in wanted.nonzero()[0].tolist():
            node = nodes.at(index).name
            name = f"{app.identity.name}-{node}"
            name = name if self._is_free(app, name) else next(self._names(app))
            yield pinned(self._pod(app, name, app.identity, {}), spec, node)

    def _allowed(self, app: App, pods: int) -> int:
        if pods > MOST_REFUSED and self._inputs is not None:
            room = quota_room(self._inputs, self._existing.values(), app.template, pods)
            if pods - room > MOST_REFUSED:
                whose = f"{app.identity.kind} {app.metadata.scope}/{app.identity.name}"
                self.notes.append(left_out(pods - room, whose))
                pods = room
        self._check_total(app, pods)
        return pods

    def _check_total(self, app: App, pods: int) -> None:
        check_total(app, len(self._new) + pods)

    def _is_free(self, app: App, name: str) -> bool:
        uid = f"{app.metadata.scope}/{name}"
        return uid not in self._existing and uid not in self._new

    def _names(self, app: App) -> Iterator[str]:
        # A StatefulSet of the same name has first claim on NAME-0 and the rest.
        is_shared = ("StatefulSet", app.metadata.scope, app.identity.name) in self._apps
        stem = app.identity.name + (f"-{app.identity.kind.lower()}" if is_shared else "")
        names = (f"{stem}-{number}" for number in count())
        return (name for name in names if self._is_free(app, name))

    def _pod(self, app: App, name: str, owner: Owner, labels: Mapping[str, str]) -> Pod:
        self._new.add((pod := pod_from(app.template, name, owner, labels)).uid)
        return pod


def pod_from(template: Pod, name: str, owner: Owner | None, labels: Mapping[str, str]) -> Pod:
    merged = share_labels({**template.labels, **labels})
    uid = f"{template.namespace}/{name}"
    return replace(template, uid=uid, name=name, owner=owner, labels=merged)


def unborn(pod: Pod) -> Pod:
    """The template that a pod stands for, where its controller's is not known."""
    return Pod(
        pod.uid,
        pod.namespace,
        pod.name,
        pod.labels,
        pod.shape,
        pod.shape.requests.usage,
        owner=pod.owner,
        generated_claims=pod.generated_claims,
        fault=pod.fault,
        annotations=pod.annotations,
        group=pod.group,
    )


def check_total(app: App, pods: int) -> None:
    if pods > MAX_NEW_PODS:
        where = f"{app.file}: {app.identity.kind} {app.identity.name}: spec"
        raise InputError(Problem(where, f"the input expands to over {MAX_NEW_PODS:,} pods"))


def current_set(deployment: App, sets: Iterable[App]) -> App | None:
    """The ReplicaSet that has the Deployment's template, as far as the input tells."""
    template, alike = deployment.template, []
    for known in sets:
        labels = {k: v for k, v in known.template.labels.items() if k != TEMPLATE_HASH}
        if known.template.shape == template.shape and labels == template.labels:
            alike.append(known)
    if len(alike) > 1:
        alike.sort(key=lambda each: (each.revision != deployment.revision, -each.spec.replicas))
    return alike[0] if alike else None


def new_replica_set(app: App, digest: str) -> tuple[Owner, dict[str, str], PodSelection]:
    """Gives its pods' owner and added labels, and what default spreading reads of it."""
    owner = Owner("apps/v1", "ReplicaSet", f"{app.identity.name}-{digest}", controller=True)
    own = Requirement(TEMPLATE_HASH, "In", (digest,))
    selector = Selector.of((*app.selector.requirements, own))
    selection = PodSelection(owner.kind, app.metadata.scope, owner.name, selector)
    return owner, {TEMPLATE_HASH: digest}, selection


def update_revision(app: App) -> str:
    return app.status.update_revision or f"{app.identity.name}-{_digest(app.template)}"


def ordinal_pod(app: App, ordinal: int, revision: str) -> Pod:
    name = f"{app.identity.name}-{ordinal}"
    labels = {
        "statefulset.kubernetes.io/pod-name": name,
        POD_INDEX: str(ordinal),
        REVISION: revision,
    }
    pod = pod_from(app.template, name, app.identity, labels)
    return _with_claims(pod, app.claim_templates) if app.claim_templates else pod


def daemon_spec(template: Pod) -> pod_spec.PodSpec:
    """With the tolerations that the DaemonSet controller adds."""
    spec = template.shape.spec()
    conditions = _DAEMON_TOLERATES + (("network-unavailable",) if spec.host_network else ())
    spec.tolerations += (
        *(Toleration(key, "Exists", effect="NoExecute") for key in NODE_TROUBLE),
        *(Toleration(f"node.kubernetes.io/{c}", "Exists", "", "NoSchedule") for c in conditions),
    )
    return spec


def daemon_nodes(template: Pod, tolerations: tuple[Toleration, ...], nodes: NodeLister) -> Mask:
    wanted = nodes.selected_by(template.shape.node_choice) & nodes.tolerated_by(tolerations)
    return wanted & nodes.named([template.node_name]) if template.node_name else wanted


def left_out(pods: int, whose: object) -> str:
    return f"{pods:,} pod(s) of {whose} are left out: a ResourceQuota refuses them"


def pinned(daemon: Pod, spec: pod_spec.PodSpec, node: str) -> Pod:
    """The pod with `spec`, which is edited to require the node as a DaemonSet would."""
    spec.affinity = spec.affinity or pod_spec.Affinity()
    spec.affinity.node_affinity = spec.affinity.node_affinity or pod_spec.NodeAffinity()
    term = NodeSelectorTerm(match_fields=(Expression("metadata.name", "In", (node,)),))
    spec.affinity.node_affinity.required = NodeSelector((term,))
    return replace(daemon, shape=shape_of(spec, daemon.namespace))


def pod_set_of(pod: Pod, app: App, job: JobObject) -> str:
    """By its labels, or else the first pod set whose template it is most like."""
    if POD_SET in pod.labels:
        return pod.labels[POD_SET]

    def likeness(index: int) -> tuple[bool, bool, bool]:
        role, template = job.role_labels(job.pod_sets()[index].name), app.parts[index]
        return (
            role.items() <= pod.labels.items() and bool(role or job.role_label == ""),
            template.labels.items() <= pod.labels.items(),
            template.shape.requests == pod.shape.requests,
        )

    return job.pod_sets()[max(range(len(app.parts)), key=likeness)].name


def _with_claims(pod: Pod, names: Collection[str]) -> Pod:
    """A StatefulSet's claims come first, and replace the template's volumes of the same names."""
    claimed = (
        Volume(name=name, persistent_volume_claim=ClaimSource(f"{name}-{pod.name}"))
        for name in names
    )
    written = pod.shape.volumes.written() if pod.shape.volumes else ()
    others = (volume for volume in written if volume.name not in names)
    return replace(pod, shape=pod.shape.with_volumes((*claimed, *others)))


def _key(app: App) -> OwnerKey:
    return key_of(app.metadata.scope, app.identity)


def _digest(template: Pod) -> str:
    text = template.shape.source + repr(sorted(template.labels.items())).encode()
    return hashlib.sha256(text).hexdigest()[:10]


def daemon_target(daemon: Pod) -> str:
    """The node that a DaemonSet's pod is on, or is meant for."""
    terms = daemon.shape.node_choice.terms or ()
    return daemon.node_name or next((rule.values[0] for t in terms for rule in t.names), "")
