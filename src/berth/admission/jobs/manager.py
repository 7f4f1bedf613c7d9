"""Knows which objects are queued jobs, and which job each Workload and pod belongs to."""

from collections import Counter
from collections.abc import Collection, Container, Iterable
from itertools import chain
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from berth.admission.engine import AdmissionEngine, Known
from berth.admission.job_keys import JobKey, job_key_of, named_workload, plain_key, workload_key
from berth.admission.jobs.elastic import ElasticJob, current_slice
from berth.admission.jobs.interface import TOPOLOGY_KEYS, GenericJob
from berth.admission.jobs.objects import Member
from berth.admission.jobs.other_owners import (
    KindServed,
    OtherOwner,
    OwnerId,
    ReadOwner,
    is_built_in,
)
from berth.admission.jobs.pods import PodJob, Pods, is_let_go
from berth.admission.jobs.serving import ServingGroup
from berth.admission.jobs.suspendable import SuspendableJob
from berth.admission.jobs.upkeep import WorkloadUpkeep
from berth.admission.mode import LIVE, Mode
from berth.api import names
from berth.api.codec.wire import Owner
from berth.api.controllers import Controller
from berth.api.core.groupings import Namespace
from berth.api.core.owners import Indexer, OwnerIndex, OwnerKey, controller_keys, key_of, uids_agree
from berth.api.core.pod import Pod
from berth.api.core.policies import PriorityClass
from berth.api.jobs.batch import Job
from berth.api.jobs.generic import JobObject, Runtime
from berth.api.jobs.kinds import (
    JOB_TYPES,
    SERVING_TYPES,
    foreign_owner,
    is_unattended,
    job_named_by,
    job_type_of,
)
from berth.api.jobs.serving import ServingSet, StatefulSet
from berth.api.kueue.queues import LocalQueue, ResourceFlavor, WorkloadPriorityClass
from berth.api.kueue.versions import queue_named_by
from berth.api.kueue.workload import Workload

K = TypeVar("K")
T = TypeVar("T")
Arrival: TypeAlias = (
    Known | JobObject | Runtime | OtherOwner | KindServed | Member | Controller | PriorityClass
)


class JobManager:
    """The caches and indexes of Kueue's `jobframework`. Objects may arrive in any order."""

    def __init__(
        self, engine: AdmissionEngine, guarded: Container[str] = (), mode: Mode = LIVE
    ) -> None:
        """`guarded` names the schedulers that ask `gate_reason` before they bind a pod."""
        self.engine, self.guarded, self._mode = engine, guarded, mode
        self._local_queues = engine.view.objects(LocalQueue)
        self.jobs: dict[JobKey, JobObject] = {}
        self.members: dict[str, Member] = {}
        self.priority_classes: dict[str, PriorityClass] = {}
        self.owners = OwnerIndex()
        self.upkeep = WorkloadUpkeep(engine, mode)
        self._due: dict[JobKey, None] = {}
        self._parents: dict[OwnerKey, str] = {}  # The queue that each names.
        self._workloads = Indexer[JobKey, str, Workload]()
        self._pods = Indexer[JobKey, str, Member]()
        # Workloads of jobs that berth does not run, under those jobs, with the jobs' UIDs.
        self._foreign = Indexer[OwnerKey, str, str]()
        self._groups: dict[JobKey, Collection[str]] = {}  # Of each `ServingSet`.
        self._unowned: dict[OwnerKey, Workload] = {}  # Those that a job may name as prebuilt.
        self._awaiting = Indexer[OwnerKey, JobKey, JobKey]()  # Jobs, under the one that they lack.
        self._runtimes: dict[OwnerKey, bytes] = {}
        self._others: dict[OwnerId, OtherOwner] = {}
        self.unread_owners: dict[ReadOwner, None] = {}  # Those that something waits for.
        self._queue_counts = Counter[str]()  # Of LocalQueues, by namespace.
        self._unlisted: set[str] = set()  # Kinds of job.
        self._idle: set[str] = set()  # Those, and the ones that are not enabled.
        self._note_idle_kinds()

    def update(self, obj: Arrival, exists: bool = True) -> Collection[JobKey]:
        """Gives the jobs that may now need a write."""
        if isinstance(obj, Workload):
            self._update_workload(obj, exists)
        elif isinstance(obj, Member):
            self._update_member(obj, exists)
        elif isinstance(obj, JobObject):
            self._update_job(obj, exists)
        elif isinstance(obj, Controller) and obj.kind == StatefulSet.kind:
            self._update_stateful_set(obj, exists)
        elif isinstance(obj, Controller):
            key = JobKey(obj.kind, obj.namespace, obj.name)
            if (exists := exists and bool(obj.queue_name)) or key in self._parents:
                _put(self._parents, key, obj.queue_name, exists)
                self._update_owner(key, exists, obj.uid, obj.controller)
        elif isinstance(obj, PriorityClass):
            _put(self.priority_classes, obj.metadata.name, obj, exists)
            self.engine.update(obj, exists)
            self._due.update(dict.fromkeys(chain(self.jobs, self._pods.by_key)))
        elif isinstance(obj, Runtime):
            _put(self._runtimes, obj.key, obj.data, exists)
            for job in [each for each in self.jobs.values() if each.runtime_key() == obj.key]:
                self._update_job(job, exists=True)
        elif isinstance(obj, OtherOwner):
            _put(self._others, obj.asked.id, obj, exists)
            if exists:
                self._reindex(key_of(*obj.asked))
        elif isinstance(obj, KindServed):
            self._update_kind(obj)
        else:
            self._update_other(obj, exists)
        due, self._due = self._due, {}
        if self._groups:
            for key in [each for each in due if each in self._groups]:
                due.update(dict.fromkeys(map(key.replica, self._groups[key])))
        return due

    def job(self, key: JobKey, now: float) -> GenericJob | None:
        """None unless it exists and is queued."""
        pods, gates = self.members_of(key), self.engine.config.gates
        if key.is_suspendable or key.is_serving:
            job = self.jobs.get(key.whole)
            if job is None or job.metadata.deletion_timestamp:
                return None
            if (queue := self._queue_of(job)) is None or self._above(job) is not None:
                return None
            if isinstance(job, ServingSet):
                # One that is scaled away keeps its quota until its pods are told to stop.
                is_wanted = (index := key.replica_index) in self._groups[key.whole]
                if is_wanted or (index and not all(map(is_let_go, pods))):
                    return ServingGroup(job, index, pods, queue, gates, now)
                return None
            if self._is_elastic(job):
                named = job.scaled_child()
                child = self.jobs.get(JobKey(named[0], key.namespace, named[1])) if named else None
                return ElasticJob(job, queue, pods, self.guarded, gates, now, child)
            children = self._kept_children(key, job)
            return SuspendableJob(job, queue, pods, self.guarded, gates, now, children)
        if members := [each for each in pods if not is_let_go(each)]:
            first = members[0].pod
            queue = first.labels.get(names.QUEUE) or self._queue_of_pod(first)
            return Pods(members, key.name if key.is_group else "", queue, gates, now)
        return None

    def workloads_of(self, key: JobKey) -> Collection[Workload]:
        """With those of its namesakes that are gone."""
        return self._workloads.get(key).values()

    def workload_of(self, key: JobKey, job: GenericJob | None = None) -> Workload | None:
        """An elastic job may have several, of which one holds its quota."""
        if (job := job or self.job(key, 0)) is None:
            return None
        owned = list(filter(job.owns, self.workloads_of(key)))
        return owned[0] if len(owned) == 1 and not owned[0].is_finished else current_slice(owned)

    def replacement_of(self, key: JobKey, own: Workload) -> Workload | None:
        """The slice in which an elastic job waits to grow."""
        if not (own.is_elastic and own.may_run):
            return None
        slices = (each for each in self.workloads_of(key) if each.replaces == str(own))
        return next((each for each in slices if not (each.is_finished or each.is_deleted)), None)

    def unowned_workload(self, namespace: str, name: str) -> Workload | None:
        return self._unowned.get(workload_key(namespace, name))

    def await_workload(self, key: JobKey, name: str) -> None:
        """The job is due when a Workload of that name changes. With no name, it awaits none."""
        if name or key in self._awaiting.keys:
            self._awaiting.put(key, key, (workload_key(key.namespace, name),) if name else ())

    def has_workload(self, key: JobKey) -> bool:
        return key in self._workloads.by_key

    def keys_with_workloads(self) -> Collection[JobKey]:
        return self._workloads.by_key.keys()

    def key_of(self, uid: str) -> JobKey | None:
        """The job of a Workload, or of a pod."""
        keys = self._workloads.keys.get(uid) or self._pods.keys.get(uid)
        return keys[0] if keys else None

    def pods_of(self, key: JobKey) -> list[Pod]:
        own = {uid: each.pod for uid, each in self._pods.get(key).items()}
        return list((own | self.owners.pods_under(key)).values())

    def members_of(self, key: JobKey) -> Collection[Member]:
        return self._pods.get(key).values()

    def started_for(self, workload: Workload) -> Collection[Pod]:
        """The pods that name the Workload."""
        return self.owners.pods_under(workload_key(workload.metadata.scope, workload.name)).values()

    def key_for(self, pod: Pod) -> JobKey | None:
        """The queued job that a pod is part of. A job that has not been seen may be queued."""
        member, owner = self.members.get(pod.uid), pod.owner
        notes = member.metadata.annotations if member else {}
        if owner is not None:
            if self._foreign.keys and self._is_foreign(
                pod.namespace, owner, named_workload(pod.namespace, notes)
            ):
                return None
            if key := self._top_job(pod.namespace, owner):
                return _replica_of(pod, key)
            named = job_named_by(pod)
            is_known = named is not None and self.owners.knows(pod.namespace, named)
            is_known |= named is not None and named.kind in SERVING_TYPES  # Or else it waits.
            if named and is_known and (key := self._top_job(pod.namespace, named)):
                return _replica_of(pod, key)
            if _is_stateful_set(owner):
                job = self.jobs.get(key := JobKey(owner.kind, pod.namespace, owner.name))
                if job and self.owners.knows(pod.namespace, owner) and self._queue_of(job):
                    return key
                if names.SUSPENDING_PARENT in notes:  # Its set has left the queue.
                    return None
        if names.MANAGED not in pod.labels and (
            not self._queue_of_pod(pod) or self._is_external(pod.namespace, owner)
        ):
            return None
        return plain_key(pod, notes)

    def owner_obstacle(self, pod: Pod) -> str:
        """Why a pod that is in no job of berth's must wait: something above it may name a queue."""
        owner, namespace = pod.owner, pod.namespace
        if owner is not None and _is_stateful_set(owner):
            return self._set_obstacle(pod, owner)
        if owner is None or owner.api_version == "apps/v1":
            return ""
        for each in self.owners.chain(namespace, owner):
            type_ = job_type_of(each)
            if is_built_in(each) or (type_ and self._is_enabled(type_)):
                continue
            member = self.members.get(pod.uid)
            named = named_workload(namespace, member.metadata.annotations if member else {})
            if not self._is_managed(namespace) or self._is_foreign(namespace, owner, named):
                return ""
            if (found := self._other_owner(namespace, each)) is None:
                return f"waiting to learn whether {each.kind} {namespace}/{each.name} is queued"
            if found.queued is not None:
                return self._why_not_queued(namespace, found.queued)
            if (hidden := found.forbidden) and (sign := self._sign_of_a_queue(pod, hidden)):
                whole = f"{hidden.kind} {namespace}/{hidden.name}"
                return f"berth may not read {whole}, which may be queued: {sign}"
        return ""

    def _sign_of_a_queue(self, pod: Pod, owner: Owner) -> str:
        if (owner.api_version, owner.kind) in self.engine.config.external_frameworks:
            return "its kind is in integrations.externalFrameworks"
        member = self.members.get(pod.uid)
        keys = *pod.labels, *pod.shape.gates, *(member.metadata.annotations if member else ())
        mark = next((key for key in keys if key.partition("/")[0].endswith(names.GROUP)), "")
        return mark and f"the pod has {mark}"

    def refusal_of(self, found: OtherOwner) -> str:
        """Why the pods of an owner that names a queue wait, unless a controller will see to it."""
        owner, pods = found.queued, self.owners.pods_under(key_of(*found.asked)).values()
        if (
            owner is None
            or (owner.api_version, owner.kind) in self.engine.config.external_frameworks
        ):
            return ""
        unqueued = (pod for pod in pods if not pod.finished and self.key_for(pod) is None)
        return next(filter(None, map(self.owner_obstacle, unqueued)), "")

    def awaits_listing(self, owner: Owner) -> bool:
        """Whether its pods wait because its kind cannot be listed."""
        type_ = job_type_of(owner)
        return type_ is not None and owner.kind in self._unlisted and self._is_enabled(type_)

    def unattended_owner(self, workload: Workload) -> Owner | None:
        """Its job, if nothing starts or stops that."""
        idle = self._unattended_kinds()
        return foreign_owner(workload, idle) if is_unattended(workload, idle) else None

    def manages(self, framework: str, namespace: str) -> bool:
        return framework in self.engine.config.frameworks and self._is_managed(namespace)

    def _is_managed(self, namespace: str) -> bool:
        return self.engine.config.namespaces.matches(self.engine.view.namespace_labels(namespace))

    def _is_enabled(self, type_: type[JobObject]) -> bool:
        return type_.is_described or type_.framework() in self.engine.config.frameworks

    def _is_elastic(self, job: JobObject) -> bool:
        asks = job.metadata.annotations.get(names.ELASTIC) == "true"
        return asks and job.may_be_elastic and self.engine.config.has_elastic_jobs

    def _kept_children(self, key: JobKey, job: JobObject) -> list[JobObject]:
        """The jobs below a suspended one that its next start would resume."""
        if self._mode.jobs_stop_at_once or not _awaits_its_children(job):
            return []
        below = (self.jobs.get(JobKey(*each)) for each in self.owners.descendants(key)[1:])
        return [
            each
            for each in below
            if each and not (each.finished() or each.metadata.deletion_timestamp)
            if job.metadata.uid
            in (up.uid for up in self.owners.chain(key.namespace, each.metadata.controller))
        ]

    def _has_queues(self, namespace: str) -> bool:
        return namespace in self._queue_counts or self.engine.config.manages_all_jobs

    def _other_owner(self, namespace: str, owner: Owner) -> OtherOwner | None:
        """None until it has been read, which is worth it only where there are queues."""
        asked = ReadOwner(namespace, owner)
        if job_type_of(owner) and self.owners.knows(namespace, owner):
            job = self.jobs[JobKey(owner.kind, namespace, owner.name)]
            return OtherOwner(asked, owner if queue_named_by(job.metadata) else None)
        known = self._others.get(asked.id)
        if known is not None and uids_agree(known.asked.owner.uid, owner.uid):
            return known
        can_read = self._mode.sees_every_job and self._mode.writes_workloads
        if not (can_read and self._has_queues(namespace)):
            return OtherOwner(asked)
        self.unread_owners[asked] = None
        return None

    def _set_obstacle(self, pod: Pod, owner: Owner) -> str:
        """For a StatefulSet's pod. A process that binds pods watches every StatefulSet."""
        namespace, whole = pod.namespace, job_named_by(pod) or owner
        named = (workload_key(namespace, pod.workload),)
        if not self._is_managed(namespace) or self._is_foreign(namespace, owner, named):
            return ""
        if job := self.jobs.get(JobKey(whole.kind, namespace, whole.name)):
            is_queued = queue_named_by(job.metadata) and not job.is_exempt()
            if is_queued and not self._is_enabled(type(job)):
                return self._why_not_queued(namespace, whole)
        can_tell = self._mode.sees_every_job and pod.shape.scheduler_name in self.guarded
        if can_tell and self._has_queues(namespace) and not self.owners.knows(namespace, owner):
            return f"waiting to learn whether {owner.kind} {namespace}/{owner.name} is queued"
        return ""

    def _why_not_queued(self, namespace: str, owner: Owner) -> str:
        whole, type_ = f"{owner.kind} {namespace}/{owner.name}", job_type_of(owner)
        type_ = StatefulSet if _is_stateful_set(owner) else type_
        if (owner.api_version, owner.kind) in self.engine.config.external_frameworks:
            return f"waiting for the controller of {whole} to make its Workload"
        if type_ is not None:
            return f"{whole} names a queue, but integrations.frameworks lacks {type_.framework()}"
        return (
            f"{whole} names a queue, but berth does not know the kind {owner.kind}"
            f" of {owner.api_version}. Describe it in a JobKinds file, or remove the label"
        )

    def _is_external(self, namespace: str, controller: Owner | None) -> bool:
        """Whether an object may be part of a queued job of `externalFrameworks`."""
        if kinds := self.engine.config.external_frameworks:
            for owner in self.owners.chain(namespace, controller):
                if (owner.api_version, owner.kind) in kinds:
                    found = self._other_owner(namespace, owner)
                    return found is None or (found.queued or found.forbidden) is not None
        return False

    def _top_job(self, namespace: str, owner: Owner) -> JobKey | None:
        """The highest job that is or may be queued: Kueue's `FindAncestorJobManagedByKueue`."""
        if (type_ := job_type_of(owner)) is None:
            return None
        key = JobKey(owner.kind, namespace, owner.name)
        if not self.owners.knows(namespace, owner):
            if not (self._is_enabled(type_) and self._is_managed(namespace)):
                return None
            if owner.kind not in self._unlisted:
                return key
            self._other_owner(namespace, owner)  # To tell whether berth may not read it.
            return key if self._has_queues(namespace) else None
        job = self.jobs[key]
        return self._above(job) or (None if self._queue_of(job) is None else key)

    def _above(self, job: JobObject) -> JobKey | None:
        """The queued job that made this one, and whose quota covers it."""
        controller = job.metadata.controller
        if controller and (type_ := job_type_of(controller)) and job.kind in type_.child_kinds:
            key = self._top_job(job.metadata.scope, controller)
            if key and (key in self.jobs or self.has_workload(key)):
                return key
            if self._mode.sees_every_job and self._may_be_covered(job):
                return key
        return None

    def _may_be_covered(self, job: JobObject) -> bool:
        """One with a Workload of its own keeps it while its owner cannot be seen."""
        meta = job.metadata
        return bool(meta.owner_references) and not self.has_workload(
            JobKey(job.kind, meta.scope, meta.name)
        )

    def _is_foreign(self, namespace: str, controller: Owner, named: Iterable[OwnerKey]) -> bool:
        """Whether an object is part of a job that berth does not run, whose Workload counts it."""
        return any(map(self._foreign.get, named)) or any(
            uids_agree(uid, owner.uid)
            for owner in self.owners.chain(namespace, controller)
            for uid in self._foreign.get(key_of(namespace, owner)).values()
        )

    def _queue_of(self, job: JobObject) -> str | None:
        """None if it is in no queue. Under `manageJobsWithoutQueueName` the name may be empty."""
        meta = job.metadata
        if not (self._is_enabled(type(job)) and self._is_managed(meta.scope)) or job.is_exempt():
            return None
        if self._may_be_covered(job) and self._is_external(meta.scope, meta.controller):
            return None
        controller = meta.controller if self._foreign.keys else None
        if controller and self._is_foreign(meta.scope, controller, _started_for(job)):
            return None
        if name := queue_named_by(meta):
            return name
        if default := self._local_queues.get(f"{meta.scope}/default"):
            made, since = meta.creation_timestamp, default.metadata.creation_timestamp
            if made is None or (since is not None and made >= since):
                return default.name
        return "" if self.engine.config.manages_all_jobs else None

    def _queue_of_pod(self, pod: Pod) -> str:
        namespace = pod.namespace
        if name := pod.labels.get(names.QUEUE):
            is_managed = self.manages("pod", namespace) or self.manages("deployment", namespace)
            return name if is_managed else ""
        if self._parents and not pod.node_name:
            for owner in self.owners.chain_of(pod):
                queue = self._parents.get(key_of(namespace, owner))
                if queue and owner.api_version == "apps/v1" and self.owners.knows(namespace, owner):
                    return queue if self.manages("deployment", namespace) else ""
        return ""

    def unbound_pods(self, workload: Workload) -> Iterable[tuple[str, Pod]]:
        """Of a Workload that is made of pods, each with its pod set's name."""
        key = self.key_of(workload.metadata.uid)
        job = self.job(key, 0) if key and not key.is_suspendable else None
        return job.unbound() if isinstance(job, PodJob) else ()

    def _update_other(self, obj: Known, exists: bool) -> None:
        if isinstance(obj, Pod) and (member := self.members.get(obj.uid)):
            self._update_member(member, exists=False)
        bears_on_jobs = isinstance(obj, Namespace | ResourceFlavor | WorkloadPriorityClass) or (
            isinstance(obj, LocalQueue)
            and obj.name == "default"
            and exists != (str(obj) in self._local_queues)
        )
        scope = obj.name if isinstance(obj, Namespace) else None
        if isinstance(obj, LocalQueue) and exists != (str(obj) in self._local_queues):
            counts, scope = self._queue_counts, obj.metadata.scope
            counts[scope] += 1 if exists else -1
            bears_on_jobs |= counts[scope] == exists  # It is the first, or was the last.
            if not counts[scope]:
                del counts[scope]
        self.engine.update(obj, exists)
        if exists and isinstance(obj, WorkloadPriorityClass):
            self._due.update(dict.fromkeys(self.upkeep.follow_classes(obj.name)))
        if bears_on_jobs:
            keys = chain(self.jobs, self._pods.by_key, self.owners.keys_with_pods())
            for key in dict.fromkeys(key for key in keys if scope is None or key[1] == scope):
                self._reindex(key)

    def _update_job(self, job: JobObject, exists: bool) -> None:
        if (needed := job.runtime_key()) is not None:
            job = replace(job, runtime=self._runtimes.get(needed, b""))
        meta = job.metadata
        _put(self.jobs, key := JobKey(job.kind, meta.scope, meta.name), job, exists)
        if isinstance(job, ServingSet):
            self._due.update(dict.fromkeys(map(key.replica, self._groups.get(key, ()))))
            _put(self._groups, key, dict.fromkeys(job.groups()), exists)
        self._update_owner(key, exists, meta.uid, meta.controller, _started_for(job))
        for owner in self.owners.chain(meta.scope, meta.controller):
            parent = self.jobs.get(above := JobKey(owner.kind, meta.scope, owner.name))
            if parent is not None and (
                _awaits_its_children(parent) or parent.scaled_child() == (job.kind, meta.name)
            ):
                self._due[above] = None

    def _update_stateful_set(self, seen: Controller, exists: bool) -> None:
        key = JobKey(seen.kind, seen.namespace, seen.name)
        if exists and seen.data:
            self._update_job(StatefulSet.parse(seen.data), exists=True)
            return
        if key in self.jobs:
            self._update_job(self.jobs[key], exists=False)
        self._update_owner(key, exists, seen.uid, seen.controller)

    def _update_kind(self, change: KindServed) -> None:
        """The Workloads of jobs that cannot be listed are kept as they are."""
        (self._unlisted.discard if change.is_served else self._unlisted.add)(change.kind)
        self._note_idle_kinds()
        for view in list(self.engine.view.workloads()):
            if any(each.kind == change.kind for each in view.workload.metadata.owner_references):
                self._update_workload(view.workload, exists=True)
        for key in dict.fromkeys(chain(self.jobs, self.owners.keys_with_pods())):
            if not (key in self.jobs and self.jobs[JobKey(*key)].metadata.controller is None):
                self._reindex(key)

    def _note_idle_kinds(self) -> None:
        types = {**JOB_TYPES, **SERVING_TYPES}
        off = {kind for kind, each in types.items() if not self._is_enabled(each)}
        self._idle = (off | self._unlisted) - {Job.kind}
        self.engine.set_unattended_kinds(self._unattended_kinds())

    def _unattended_kinds(self) -> set[str]:
        return self._idle - {kind for _, kind in self.engine.config.external_frameworks}

    def _update_owner(
        self,
        key: JobKey,
        exists: bool,
        uid: str,
        controller: Owner | None,
        also: Iterable[OwnerKey] = (),
    ) -> None:
        if exists:
            self.owners.set_owner(key, uid, controller, also)
        else:
            self.owners.remove_owner(key)
        self._reindex(key)

    def _update_workload(self, workload: Workload, exists: bool) -> None:
        self.engine.update(workload, exists)
        if kept := self.upkeep.update(workload, exists):
            self._due[kept] = None
        meta, owner = workload.metadata, foreign_owner(workload, self._idle) if exists else None
        job_key = _reconciled_as(workload) if exists and owner is None else None
        if (
            owner
            and (workload.is_deleted or workload.is_finished)
            and self.unattended_owner(workload)
        ):
            job_key = JobKey(*workload_key(meta.scope, meta.name))
        self._file(self._workloads, meta.uid, workload, job_key)
        own_key, is_unowned = workload_key(meta.scope, meta.name), job_key is None
        _put(self._unowned, own_key, workload, exists and is_unowned and not meta.controller)
        self._due.update(dict.fromkeys(self._awaiting.get(own_key)))
        new = (workload_key(meta.scope, meta.name), key_of(meta.scope, owner)) if owner else ()
        old = self._foreign.put(meta.uid, owner.uid if owner else "", new)
        if old != new:
            for key in (*old, *new):
                self._reindex(key)

    def _update_member(self, member: Member, exists: bool) -> None:
        pod, notes = member.pod, member.metadata.annotations
        _put(self.members, pod.uid, member, exists)
        if exists:
            own = (plain_key(pod, notes),) if names.QUEUE in pod.labels else ()
            named = named_workload(pod.namespace, notes)
            if distant := job_named_by(pod):
                named += (key_of(pod.namespace, distant),)
            self.owners.set_pod(pod, (*controller_keys(pod), *own, *named))
        else:
            self.owners.remove_pod(pod)
        self._file(self._pods, pod.uid, member, self.key_for(pod) if exists else None)
        is_assigned = names.POD_SET in pod.labels and any(key in notes for key in TOPOLOGY_KEYS)
        self.engine.update(pod, exists and not is_assigned)

    def _reindex(self, key: OwnerKey) -> None:
        """What is below the key may now belong to another job, or to none."""
        for each in self.owners.descendants(key):
            self._due[JobKey(*each)] = None
        for uid, pod in self.owners.pods_under(key).items():
            self._file(self._pods, uid, self.members[uid], self.key_for(pod))

    def _file(self, index: Indexer[JobKey, str, T], uid: str, obj: T, key: JobKey | None) -> None:
        new = (key,) if key else ()
        for each in (*index.put(uid, obj, new), *new):
            self._due[each] = None


def _put(known: dict[K, T], key: K, value: T, exists: bool) -> None:
    known[key] = value
    if not exists:
        del known[key]


def _awaits_its_children(job: JobObject) -> bool:
    return job.keeps_its_children and job.is_suspended()


def _is_stateful_set(owner: Owner) -> bool:
    return owner.kind == StatefulSet.kind and owner.api_version == StatefulSet.api_version


def _replica_of(pod: Pod, key: JobKey) -> JobKey:
    type_ = SERVING_TYPES.get(key.kind)
    return key.replica(pod.labels.get(type_.group_label, "")) if type_ else key


def _started_for(job: JobObject) -> list[OwnerKey]:
    """The Workloads that its templates name, if it has a controller that could have put them."""
    if not job.metadata.owner_references:
        return []
    notes = (each.template.metadata.annotations for each in job.pod_sets())
    return [key for each in notes for key in named_workload(job.metadata.scope, each)]


def _reconciled_as(workload: Workload) -> JobKey | None:
    """That of its job. One that only needs its finalizer taken off has a key of its own."""
    meta = workload.metadata
    if key := job_key_of(workload):
        return key
    is_orphan = names.JOB_UID in meta.labels or workload.is_deleted or workload.is_finished
    if is_orphan and names.IN_USE in meta.finalizers and not meta.owner_references:
        return JobKey(*workload_key(meta.scope, meta.name))
    return None
