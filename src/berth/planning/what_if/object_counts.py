"""Holds a release's objects against the ResourceQuotas that count objects."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from berth.api.codec.quantity import NANO
from berth.api.core.owners import OwnerKey
from berth.api.core.resource_quotas import NamespaceQuota, count_name
from berth.api.registry import APP_KINDS, KINDS
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.verdict import Finding

_REPLICA_SETS = "count/replicasets.apps"


class _Charge(NamedTuple):
    subject: str
    amount: int
    is_new: bool | None  # None if the input does not show whether it is charged already.


def over_count(
    cluster: Inputs, release: Inputs, actions: Mapping[OwnerKey, str]
) -> Iterator[Finding]:
    """`actions` says what the release does to each controller. Pods and claims are not counted."""
    objects = cluster.objects | release.objects
    if not (quotas := {key: e for key, e in objects.items() if type(e) is NamespaceQuota}):
        return
    known = {*cluster.objects, *cluster.policies, *cluster.apps, *cluster.skipped_keys}
    charges = _charges(release, known, actions)
    for key, quota in quotas.items():
        stored = cluster.objects.get(key)
        status = stored.used if isinstance(stored, NamespaceQuota) else {}
        for name, hard in quota.hard.items():
            if not (own := charges.get((quota.namespace, name))):
                continue
            kinds = {"ReplicaSet"} if name == _REPLICA_SETS else {own[0].subject.split()[0]}
            seen = sum(each[0] in kinds and each[1] == quota.namespace for each in known)
            used = max(0 if name.startswith("services.") else seen, status.get(name, 0) // NANO)
            yield from _judged(quota, name, own, used, hard // NANO, any(actions.values()))


def _charges(
    release: Inputs, known: Collection[OwnerKey], actions: Mapping[OwnerKey, str]
) -> dict[tuple[str, str], list[_Charge]]:
    """By namespace, and the quota's name for what is counted."""
    charges = defaultdict[tuple[str, str], list[_Charge]](list)
    read = {kind.name for kind in KINDS.values()} - {"ConfigMap"}
    listed = {key[:2] for key in known}
    for key, amounts in release.counted.items():
        for name, amount in amounts.items():
            is_new: bool | None = None
            if key not in known and (key[0] in read or key[:2] in listed):
                is_new = True
            # Whether a Service that exists has a load balancer or node ports is not kept.
            elif key in known and not name.startswith("services."):
                continue
            charges[key[1], name].append(_Charge("{} {}/{}".format(*key), amount, is_new))
    for key, action in actions.items():
        charge, kind = _Charge("{} {}/{}".format(*key), 1, True), APP_KINDS.get(key[0])
        if kind and action == "create" and key not in known:
            charges[key[1], count_name(kind.plural, kind.group)].append(charge)
        if key[0] == "Deployment" and action in ("create", "roll out"):
            charges[key[1], _REPLICA_SETS].append(charge)
    return charges


def _judged(
    quota: NamespaceQuota, name: str, charges: list[_Charge], used: int, hard: int, changes: bool
) -> Iterator[Finding]:
    """Where the release `changes` no controller, what may exist already is taken to."""
    message = f"ResourceQuota {quota} has no room for more of {name}: {used} of {hard} is used"
    least = most = covered = used
    doubtful = ""
    for each in charges:
        paid = 0 if each.is_new else min(covered, each.amount)
        covered, least, most = covered - paid, least + each.amount - paid, most + each.amount
        if least > hard and each.amount > paid:
            yield Finding("fails", "apply-refused", each.subject, message)
        elif most > hard:
            doubtful = each.subject
    if doubtful and changes and least <= hard:
        message += ", and the input does not show which of the release's objects that includes"
        yield Finding("at risk", "not-modelled", doubtful, message)
