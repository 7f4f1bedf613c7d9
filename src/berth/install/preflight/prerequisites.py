"""What every controller needs: the APIs that it reads, its Lease and its permissions."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from berth.admission.jobs.objects import READS
from berth.api import names
from berth.api.codec.kind import Kind
from berth.api.codec.merge_patch import Tree
from berth.api.gardener import kinds as gardener
from berth.api.pod_groups import GROUP_KINDS
from berth.install.manifests.rbac import NAME, SECURE_PORT, Grant
from berth.install.manifests.replacement import SCHEDULER_USER, can_replace
from berth.install.manifests.requirements import Requirements, pod_group_grants, pod_kinds
from berth.install.preflight.findings import Finding, about
from berth.kube.cluster_reader import ClusterReader
from berth.live.annotator.matching import TARGET
from berth.live.consolidation.controller import READS as MOVES_READ

_READS: dict[str, tuple[Kind, ...]] = {
    "admission": READS,
    "annotator": (TARGET,),
    "shoots": gardener.REQUIRED,
    "consolidation": MOVES_READ,
}
_REPLACED = {
    "pods": "kube-scheduler",
    "admission": "Kueue",
    "annotator": "Crane's controller",
    "shoots": "Gardener's scheduler",
}
_ACCOUNT = "system:serviceaccount:"


def apis(cluster: ClusterReader, needs: Requirements) -> Iterator[Finding]:
    for controller in needs.controllers:
        for kind in pod_kinds(needs.options) if controller == "pods" else _READS[controller]:
            if not _is_served(cluster, kind):
                message = f"is not served, and the controller {controller} reads it"
                remedy = _remedy(cluster, kind, controller)
                yield about("apis", f"{kind.api_version} {kind.name}", message, remedy)


def _remedy(cluster: ClusterReader, kind: Kind, controller: str) -> str:
    group = kind.api_version.rpartition("/")[0]
    if group not in (names.GROUP, gardener.GROUP):
        return "enable it with the API server's --runtime-config"
    if group == names.GROUP and cluster.get(f"/apis/{group}") and not cluster.get(kind.group_path):
        return "upgrade Kueue to a release that serves v1beta2 first"
    return f"berth manifests --crds --controllers={controller} | kubectl create -f -"


def leases(cluster: ClusterReader, needs: Requirements) -> Iterator[Finding]:
    for controller, election in needs.elections.items():
        scope, name = quote(election.namespace, ""), quote(election.name, "")
        if cluster.get(f"/api/v1/namespaces/{scope}") is None:
            message = f"is missing, and is to hold the Lease of the controller {controller}"
            hint = f"kubectl create namespace {election.namespace}"
            yield about("leases", f"Namespace {election.namespace}", message, hint)
            continue
        lease = cluster.get(f"/apis/coordination.k8s.io/v1/namespaces/{scope}/leases/{name}")
        if lease and (holder := _rival(lease)):
            message = f"is held by {holder}, which is not berth, so berth would stand by"
            if controller != "pods" and "pods" in needs.elections:
                message += ", and meanwhile keep the scheduler's Lease and bind no pod"
            hint = f"stop {_REPLACED[controller]} at the cut-over"
            yield about("leases", f"Lease {election.namespace}/{election.name}", message, hint)


def _rival(lease: Tree) -> str:
    """Holders' names all look alike, but the API server notes which program wrote each field."""
    spec = lease.get("spec", {})
    renewed = datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else 0
    is_berths = any(
        each.get("manager") == NAME
        and "f:holderIdentity" in each.get("fieldsV1", {}).get("f:spec", {})
        for each in lease["metadata"].get("managedFields", ())
    )
    has_expired = renewed + spec.get("leaseDurationSeconds", 0) < time.time()
    return "" if is_berths or has_expired else spec.get("holderIdentity", "")


def permissions(cluster: ClusterReader, needs: Requirements, user: str) -> Iterator[Finding]:
    grants = needs.grants | (SECURE_PORT if needs.options.flags["secure-port"] else set())
    on_groups = grants & pod_group_grants(GROUP_KINDS)
    yield from _denied(cluster, grants - on_groups, user, _how_to_grant(needs.controllers, user))
    # Most clusters serve no pod groups, and kube-scheduler's stock role does not cover them all.
    served = [kind for kind in GROUP_KINDS if on_groups and _is_served(cluster, kind)]
    hint = "pods that name such a group would wait; the ClusterRole of `berth manifests` has these"
    yield from _denied(cluster, pod_group_grants(served), user, hint)


def _is_served(cluster: ClusterReader, kind: Kind) -> bool:
    refused = cluster.refusal(kind)
    return refused is None or refused.status != 404


def _denied(cluster: ClusterReader, grants: set[Grant], user: str, hint: str) -> Iterator[Finding]:
    ordered = sorted(grants)
    denied: defaultdict[str, list[str]] = defaultdict(list)
    for grant, is_allowed in zip(ordered, are_granted(cluster, ordered, user), strict=True):
        if not is_allowed:
            denied[_target(grant)].append(grant.verb)
    if denied:
        targets = tuple(f"{'/'.join(verbs)} {target}" for target, verbs in denied.items())
        yield Finding("permissions", targets, f"is not allowed to {user or 'the caller'}", hint)


def are_granted(cluster: ClusterReader, grants: list[Grant], user: str) -> list[bool]:
    review = "SubjectAccessReview" if user else "SelfSubjectAccessReview"
    who = {"user": user, "groups": _groups_of(user)} if user else {}
    return cluster.are_allowed(review, [who | _wish(each) for each in grants])


def _how_to_grant(controllers: list[str], user: str) -> str:
    command = f"berth manifests --only rbac --controllers={','.join(controllers)}"
    if user == SCHEDULER_USER and can_replace(controllers):
        return f"{command} --replace kubeadm prints that user's roles, which suit any installer"
    hint = f"{command} prints the roles, bound to the service account {NAME}"
    return hint if user else f"{hint}; --runs-as checks another user"


def _wish(grant: Grant) -> Tree:
    resource, _, subresource = grant.resource.partition("/")
    split = {"resource": resource, "subresource": subresource}
    return {"resourceAttributes": grant._asdict() | split}


def _target(grant: Grant) -> str:
    resource, slash, subresource = grant.resource.partition("/")
    kind = ".".join(filter(None, (resource, grant.group))) + slash + subresource
    return " ".join(filter(None, (kind, grant.name, grant.namespace and f"in {grant.namespace}")))


def _groups_of(user: str) -> list[str]:
    if not user.startswith(_ACCOUNT):
        return ["system:authenticated"]
    namespace = user.removeprefix(_ACCOUNT).partition(":")[0]
    return ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
