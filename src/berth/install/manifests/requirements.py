"""What a command line of `berth run` needs in a cluster: its Leases and its permissions."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from berth.admission.jobs.objects import READS
from berth.admission.workload.devices import DEVICE_KINDS
from berth.api.codec.kind import Kind
from berth.api.core.membership import GroupApi
from berth.api.errors import FieldError, InputError, Problem
from berth.api.features import features_of
from berth.api.gardener import kinds as gardener
from berth.api.jobs.kinds import JOB_KINDS, optional_kinds
from berth.api.kueue.provisioning import POD_TEMPLATE, PROVISIONING_KINDS, REQUEST
from berth.api.names import GROUP as KUEUE
from berth.api.node_pools import NODE_POOL, STATUS_NAME
from berth.api.pod_groups import GROUP_KINDS
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import run_options
from berth.config.flags.parsing import parse_flags
from berth.config.kueue import KIND as KUEUE_CONFIG
from berth.config.kueue import load_admission_config
from berth.config.options import Options
from berth.config.scheduler.configuration import Election
from berth.install.manifests.rbac import EVENTS, Grant, allow, holding, reading
from berth.live.annotator.matching import TARGET
from berth.live.consolidation.controller import READS as MOVES_READ
from berth.live.controllers import CONFIG_KINDS, CONTROLLERS, plan_controllers
from berth.pods.engine import KINDS as POD_ENGINE_KINDS

_CLAIM_BINDING = allow("patch update", "resource.k8s.io", "resourceclaims/binding")
_OWN_CLAIMS = allow("create delete", "resource.k8s.io", "resourceclaims")  # For extended resources.


class Requirements(NamedTuple):
    """What one command line of `berth run` would start, and what that needs."""

    options: Options
    controllers: list[str]
    elections: dict[str, Election]  # By controller, in the order in which the Leases are taken.
    grants: set[Grant]  # The secure port's are left out.


def needs_of(words: Sequence[str], files: Mapping[str, bytes]) -> Requirements:
    """Raises InputError if it would not start."""
    try:
        flags = parse_flags(words)
    except FieldError as error:
        raise InputError(error.located("the flags after --")) from None
    for name in filter(flags.given.get, ("help", "version", "write-config-to", "from")):
        raise InputError(Problem(f"--{name}", "after --, it would keep the pod from running"))
    options = run_options(flags, CONFIG_KINDS, files)
    names = [name for name in CONTROLLERS if name in map(str.strip, flags["controllers"])]
    plans = zip(names, plan_controllers(options), strict=True)
    elections = {name: plan.election for name, plan in plans if plan.election}
    grants = set[Grant]().union(
        *(GRANTS[name]() for name in names), *map(holding, elections.values())
    )
    if "admission" in names:
        config = load_admission_config(options.documents.get(KUEUE_CONFIG))
        if config.keeps_deactivated < math.inf:
            grants.update(*(allow("delete", e.group, e.plural) for e in JOB_KINDS.values()))
        external = config.external_frameworks
        grants |= reading((Kind(version, kind, bytes) for version, kind in external), "get")
    return Requirements(options, names, elections, grants)


def pod_group_grants(kinds: Collection[Kind]) -> set[Grant]:
    grants = reading(kinds)
    for kind in kinds:
        api = GROUP_KINDS[kind]
        if api is not GroupApi.WORKLOAD:  # It has no status.
            grants |= allow("get", kind.group, kind.plural)
            grants |= allow("patch", kind.group, f"{kind.plural}/status")
        if api is GroupApi.VOLCANO:  # Its CRD has no subresource for the status.
            grants |= allow("patch", kind.group, kind.plural)
    return grants


def _pods() -> set[Grant]:
    return (
        reading(POD_ENGINE_KINDS)
        | pod_group_grants(GROUP_KINDS)
        | EVENTS
        | allow("get delete", "", "pods")
        | allow("create", "", "pods/binding")
        | allow("patch", "", "pods/status")
        | allow("get patch", "", "persistentvolumes", "persistentvolumeclaims")
        | allow("get patch update", "resource.k8s.io", "resourceclaims")
        | allow("patch update", "resource.k8s.io", "resourceclaims/status")
        | _CLAIM_BINDING
        | _OWN_CLAIMS
    )


def pod_kinds(options: Options) -> tuple[Kind, ...]:
    return Scheduler(options.scheduler).pods.kinds


def under_version(needs: Requirements, version: str) -> Requirements:
    """Less the grants that only other versions need, which a role has so as to outlast upgrades.

    Raises InputError if the command line would not start on this version.
    """
    if not needs.options.schedules_pods:
        return needs
    options = run_options(needs.options.flags, CONFIG_KINDS, needs.options.files, version)
    spare = reading(POD_ENGINE_KINDS) - reading(pod_kinds(options))
    if not features_of(version).authorizes_claim_binding:  # The server's doing, whatever the flags.
        spare |= _CLAIM_BINDING
    if not options.scheduler.features.dra_extended_resource:
        spare |= _OWN_CLAIMS
    for name in set(needs.controllers) - {"pods"}:
        spare -= GRANTS[name]()
    return needs._replace(options=options, grants=needs.grants - spare)


def _admission() -> set[Grant]:
    protected = "clusterqueues", "resourceflavors", "admissionchecks", "topologies"
    reported = "workloads", "clusterqueues", "localqueues", "cohorts", "admissionchecks"
    jobs: set[Grant] = set()
    for kind in JOB_KINDS.values():
        jobs |= allow("get patch", kind.group, kind.plural)
        jobs |= allow("patch", kind.group, f"{kind.plural}/status")
        jobs |= allow("update", kind.group, f"{kind.plural}/finalizers")
    return (
        reading((*READS, *optional_kinds(), NODE_POOL, *PROVISIONING_KINDS, *DEVICE_KINDS))
        | allow("get create delete", REQUEST.group, REQUEST.plural)
        | allow("get create patch delete", "", POD_TEMPLATE.plural)
        | allow("update", REQUEST.group, f"{REQUEST.plural}/finalizers")
        | allow("update", KUEUE, "workloads/finalizers")
        | allow("get patch", "", "nodes")  # To keep an autoscaler from removing one that is held.
        | allow("list watch", "", "configmaps", namespace="kube-system", name=STATUS_NAME)
        | EVENTS
        | allow("create delete", KUEUE, "workloads")
        | allow("get patch", KUEUE, "workloads", *protected)
        | allow("get", KUEUE, *reported)  # A write that meets a conflict reads afresh.
        | allow("patch", KUEUE, *(f"{each}/status" for each in reported))
        | jobs
        # OwnerReferencesPermissionEnforcement asks for finalizers, for blockOwnerDeletion.
        | allow("update", "", "pods/finalizers")
        | allow("get patch delete", "", "pods")
        | allow("patch", "", "pods/status")
    )


def _annotator() -> set[Grant]:
    return (
        reading([TARGET]) | EVENTS | allow("patch", "", "nodes") | allow("list watch", "", "events")
    )


def _shoots() -> set[Grant]:
    return (
        reading(gardener.KINDS)
        | EVENTS
        | allow("get patch", gardener.GROUP, "shoots")  # A plain CRD has no `binding` to update.
        | allow("update", gardener.GROUP, "shoots/binding")
        | allow("patch", gardener.GROUP, "shoots/status")
    )


def _consolidation() -> set[Grant]:
    return reading(MOVES_READ) | EVENTS | allow("create", "", "pods/eviction")


GRANTS: dict[str, Callable[[], set[Grant]]] = {
    "pods": _pods,
    "admission": _admission,
    "annotator": _annotator,
    "shoots": _shoots,
    "consolidation": _consolidation,
}
