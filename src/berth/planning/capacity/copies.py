"""How many more of a pod fit: copies of it are scheduled, until one is not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import names
from berth.api.core.defaulting import Defaulter
from berth.api.core.pod import Pod
from berth.api.core.selectors import share_labels
from berth.api.core.shape import shape_of
from berth.api.core.taints import Toleration
from berth.api.jobs.batch import Job, JobSpec
from berth.api.jobs.serving import REVISION
from berth.api.storage.csi import CSI_DRIVER, CsiDriver
from berth.api.storage.volumes import StorageClass
from berth.api.text import plural
from berth.cluster.explain.pod import RejectedGroup, explain_pod
from berth.offline.controllers.topology_labels import selects_by_topology
from berth.offline.controllers.workloads import Expansion, pinned
from berth.offline.inputs.apps import App, AppSpec, AppStatus, Ordinals
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared, prepare, run_to_end
from berth.planning.capacity.pod_template import PodTemplate
from berth.planning.namespace_quotas import Allowance, QuotaAccounts
from berth.planning.what_if.edits import editable, own_claims, volume_claims_of
from berth.pods.engine import PodEngine
from berth.pods.queries import NodeLister

_FIRST_BATCH = 256
_GROWTH = 3
_LAST_IN_LINE = -(2**31)
_FIRST_ORDINAL = 1_000_000  # Beyond any that a real StatefulSet has claims for.
_KUBELET_IGNORES = Toleration("", "Exists", "", "NoSchedule")


@dataclass(frozen=True)
class Limit:
    """Why some nodes take no more."""

    group: RejectedGroup
    filled: int  # How many of them took a copy first.


@dataclass(frozen=True)
class Capacity:
    """How many copies of a pod fit, and what stops the next."""

    places: list[str]  # The node of each copy in turn, as if there were no ResourceQuota.
    is_full: bool  # False: counting stopped while the nodes still had room.
    message: str  # Why the nodes take no more.
    limits: list[Limit]  # What ran out comes first.
    allowances: list[Allowance]  # The least comes first.
    notes: list[str]

    @property
    def refusal(self) -> Allowance | None:
        """The API server has its say before any node does."""
        return next((each for each in self.allowances if each.size <= len(self.places)), None)

    @property
    def size(self) -> int:
        return self.refusal.size if self.refusal else len(self.places)

    @property
    def is_exact(self) -> bool:
        return self.is_full or self.refusal is not None

    @cached_property
    def by_node(self) -> Counter[str]:
        return Counter(self.places[: self.size])


class Settled(NamedTuple):
    """The cluster once every pod that is pending has had its turn."""

    inputs: Inputs
    run: Prepared
    pending: list[Pod]  # Those that had no node.

    def accounts(self) -> QuotaAccounts:
        pods = {pod.uid: pod for pod in self.pending} | dict(self.run.engine.placed)
        return QuotaAccounts(self.inputs, pods.values())


def settle(inputs: Inputs, now: float) -> Settled:
    run = prepare(inputs, now=now)
    return Settled(inputs, run, run_to_end(run, inputs))


def measure(cluster: Settled, pod_template: PodTemplate, most: int) -> Capacity:
    """Copies come after every pod that is pending, and preempt none. They stay on their nodes."""
    inputs, run, pending = cluster
    app, engine, accounts = pod_template.app, run.engine, cluster.accounts()
    waiting = sum(pod.uid in engine.placed for pod in pending)
    copies: list[Pod] = []
    size = min(_FIRST_BATCH, most + 1)
    while True:
        copies += _bring_copies(cluster, app, copies, size)
        stuck = next((pod for pod in copies if pod.uid not in engine.placed), None)
        if stuck is not None or len(copies) > most:
            break
        # No copy is made that could not fit by its size alone, but for the one that says why.
        room = engine.placer.ceiling(copies[0]).total
        size = min(len(copies) * _GROWTH, room + 1, most + 1 - len(copies))

    places = [engine.placed[pod.uid].node_name for pod in copies if pod.uid in engine.placed][:most]
    pod = copies[0]
    allowances = [] if pod.fault else accounts.allowances(app, pod)
    notes = [
        *run.notes,
        *caveats(inputs, app, pod, engine),
        *accounts.unjudged(pod),
        *_in_gangs(app.template, len(places), engine),
    ]
    if waiting:
        notes.append(f"{waiting:,} pod(s) that were pending are placed first")
    if stuck is None:
        return Capacity(places, False, "", [], allowances, notes)
    explanation = explain_pod(engine, stuck)
    filled = set(places)
    limits = [Limit(each, len(filled.intersection(each.nodes))) for each in explanation.rejected]
    limits.sort(key=lambda each: (-each.filled, -len(each.group.nodes)))
    # What it says of preemption is about the copies alone.
    message = explanation.diagnosis.summary if explanation.diagnosis else explanation.message
    return Capacity(places, True, message, limits, allowances, notes)


def _in_gangs(template: Pod, copies: int, engine: PodEngine) -> Iterator[str]:
    """Copies are counted one by one, and then in gangs of the size that their group asks for."""
    if template.group is None:
        return
    key = template.group.key
    if isinstance(policy := engine.groups.policy(key), str):
        yield f"it is counted as if it were in no pod group: {policy}"
    elif (size := policy.min_count) > 1:
        gangs = plural(copies // size, "whole gang")
        yield f"the pods of group {key} start {size:,} together: the nodes have room for {gangs}"


def with_companions(given: Inputs, pod_template: PodTemplate) -> Inputs:
    """The cluster's own copy of an object stands, since it knows what is bound or allocated."""
    inputs, more = editable(given), pod_template.companions
    inputs.objects |= {key: e for key, e in more.objects.items() if key not in given.objects}
    inputs.policies = more.policies | given.policies
    inputs.queues.objects = more.queues.objects | given.queues.objects
    return inputs


def _bring_copies(cluster: Settled, app: App, earlier: list[Pod], size: int) -> list[Pod]:
    inputs, run, pending = cluster
    # Under an owner of their own, no controller or queue in the cluster takes them for its pods.
    owner = replace(app.identity, name=f"{app.identity.name} (more)")
    if app.claim_templates:
        inputs.apps[owner.kind, app.metadata.scope, owner.name] = replace(app, identity=owner)
    first, admit = _FIRST_ORDINAL + len(earlier), Defaulter(inputs.policies.values()).admit
    new = []
    for number, pod in enumerate(_copies(inputs, app, first, size), first):
        name = f"{app.identity.name}-{number}"
        new.append(admit(replace(pod, uid=f"{pod.namespace}/{name}", name=name, owner=owner)))
    if run.engine.features.pod_topology_labels_admission:
        run.simulator.copies_topology_labels |= selects_by_topology({new[0].shape}, ())
    if new[0].shape.has_claims:  # Volumes are bound afresh, so every claim must be in line.
        new = run.arrivals.provide_for([*pending, *earlier, *new])[-size:]
    run.arrivals.bring(new)
    run.simulator.run(("pods",))
    return new


def _copies(inputs: Inputs, app: App, first: int, size: int) -> list[Pod]:
    # A rule with matchLabelKeys tells revisions apart, so the copies are of the replicas' own.
    labels = _replicas(app, _FIRST_ORDINAL, 1, inputs.apps.values())[0].labels
    template, spec = app.template, app.template.shape.spec()
    spec.scheduling_gates = ()
    if not Defaulter(inputs.policies.values()).admit(template).fault:  # Such as a missing class.
        spec.priority, spec.preemption_policy = _LAST_IN_LINE, "Never"
    template = replace(
        template,
        shape=shape_of(spec, template.namespace),
        group=None,
        labels=share_labels({key: text for key, text in labels.items() if names.GROUP not in key}),
    )
    if template.node_name:
        spec.tolerations += (_KUBELET_IGNORES,)
        template = replace(pinned(template, spec, template.node_name), node_name="")
    kind = "StatefulSet" if app.identity.kind == "StatefulSet" else "ReplicaSet"
    model = replace(
        app,
        identity=replace(app.identity, kind=kind),
        template=template,
        status=AppStatus(update_revision=labels.get(REVISION, "")),
    )
    return _replicas(model, first, size)


def _replicas(app: App, first: int, size: int, others: Iterable[App] = ()) -> list[Pod]:
    """As if it had none yet, and nothing held it back."""
    kind = "ReplicaSet" if app.identity.kind == "DaemonSet" else app.identity.kind
    fresh = replace(
        app,
        identity=replace(app.identity, kind=kind),
        metadata=replace(app.metadata, deletion_timestamp=None),
        spec=AppSpec(replicas=size, ordinals=Ordinals(first)),
        job=Job(spec=JobSpec(parallelism=size)) if kind == Job.kind else None,
    )
    revisions = (each for each in others if each.identity.kind == "ReplicaSet")
    return Expansion([*revisions, fresh], {}, NodeLister.of()).missing_pods(fresh)


def caveats(inputs: Inputs, app: App, pod: Pod, engine: PodEngine) -> Iterator[str]:
    """`pod` is one of the copies of the app's template."""
    if gates := app.template.shape.gates:
        yield f"it is counted as if its scheduling gates were gone: {', '.join(gates)}"
    if engine.profile_of(pod) and engine.is_unverified(pod):
        yield "not counted: an extender has a say in this pod, and was not asked"
    for claim, is_ephemeral in volume_claims_of(inputs, pod):
        if not is_ephemeral and claim.demand.access.modes == {"ReadWriteOnce"}:
            yield f"not counted: all share the claim {claim.key.name}, which one node can mount"
    wanted = {demand.storage_class for demand in own_claims(app, pod)}
    if not wanted:
        return
    for each in inputs.objects.values():
        if isinstance(each, StorageClass) and each.provisions and _is_among(each, wanted):
            driver = inputs.objects.get((CSI_DRIVER.name, "", each.provisioner))
            if not (isinstance(driver, CsiDriver) and driver.reports_capacity):
                why = "is not reported"
            elif not each.waits_for_pod:
                why = "no scheduler checks for a class that binds at once"
            else:
                continue
            yield f"not counted: the free space of StorageClass {each.name}, which {why}"


def _is_among(storage_class: StorageClass, names: set[str | None]) -> bool:
    return storage_class.name in names or (storage_class.is_default and None in names)
