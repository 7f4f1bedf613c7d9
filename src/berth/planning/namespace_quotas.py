"""How many more of a pod the ResourceQuotas let in after a simulation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from berth.api.core.pod import Pod
from berth.api.core.pod_spec import PodSpec
from berth.api.core.policies import default_priority_class
from berth.api.core.resource_quotas import (
    NamespaceQuota,
    claim_charge,
    covers,
    is_in_scope,
    pod_charge,
    quota_amount,
    unspecified,
)
from berth.api.storage.volumes import Claim, StorageClass, default_class
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import own_claims

_OF_DEVICES = ".deviceclass.resource.k8s.io/devices", "/resourceclaims.resource.k8s.io"


class Allowance(NamedTuple):
    """How many more of a pod one quota lets in."""

    size: int
    quota: str  # Its namespace/name.
    resource: str  # The one that runs out.
    detail: str

    @property
    def reason(self) -> str:
        return f"ResourceQuota {self.quota}: {self.resource}"


class QuotaAccounts:
    """What each ResourceQuota has left after a simulation."""

    def __init__(self, inputs: Inputs, pods: Iterable[Pod]) -> None:
        """`pods` are those that exist at the end of the run."""
        self._inputs = inputs
        self._quotas = [e for e in inputs.objects.values() if isinstance(e, NamespaceQuota)]
        self._pods: defaultdict[str, list[Pod]] = defaultdict(list)
        self._claims: defaultdict[str, Counter[str]] = defaultdict(Counter)
        if not self._quotas:
            return
        for pod in pods:
            if not (pod.is_hold or (pod.fault and self._is_new(pod))):
                self._pods[pod.namespace].append(pod)
        objects, policies = inputs.objects.values(), inputs.policies.values()
        disks = default_class(each for each in objects if isinstance(each, StorageClass))
        self._storage_class = disks.name if disks else None
        self._priority_class = default_priority_class(policies)
        for claim in (each for each in objects if isinstance(each, Claim)):
            demand = claim.demand
            self._claims[claim.key.namespace] += self._on_disk(demand.storage_class, demand.size)

    def allowances(self, app: App, pod: Pod) -> list[Allowance]:
        """For copies of a pod of this app, as the API server would store it. The least is first."""
        return self.allowances_for(app, [(pod, 1)])

    def allowances_for(self, app: App, pod_sets: Sequence[tuple[Pod, int]]) -> list[Allowance]:
        """For copies of a job, which has so many of each pod."""
        found = []
        for quota in (each for each in self._quotas if each.namespace == app.metadata.scope):
            charge, unset = Counter[str](), set[str]()
            for pod, count in pod_sets:
                spec, own = self._spec(pod.shape.spec(), True), Counter[str]()
                if covers(quota.scopes, spec):
                    own += pod_charge(spec)
                    unset |= quota.hard.keys() & unspecified(spec)
                if not quota.scopes:
                    for demand in own_claims(app, pod):
                        own += self._on_disk(demand.storage_class, demand.size)
                charge.update({name: amount * count for name, amount in own.items()})
            if unset:
                found.append(
                    Allowance(0, str(quota), min(unset), "every container must specify it")
                )
            elif names := quota.hard.keys() & charge:
                used = self._used(quota) | Counter(quota.used)
                found.append(min(_allowance(quota, e, charge[e], used[e]) for e in names))
        return sorted(found)

    def unjudged(self, pod: Pod) -> Iterator[str]:
        for quota in (each for each in self._quotas if each.namespace == pod.namespace):
            if covers(quota.scopes, spec := self._spec(pod.shape.spec(), True)) is None:
                unread = (e.scope_name for e in quota.scopes if is_in_scope(e, spec) is None)
                yield f"not counted: ResourceQuota {quota}, with the scope {', '.join(unread)}"
            elif spec.resource_claims and any(name.endswith(_OF_DEVICES) for name in quota.hard):
                yield f"not counted: what ResourceQuota {quota} allows of devices and their claims"

    def _used(self, quota: NamespaceQuota) -> Counter[str]:
        used = Counter[str]() if quota.scopes else self._claims[quota.namespace].copy()
        for spec, count in self._covered(quota, self._pods[quota.namespace]):
            used.update({name: nanos * count for name, nanos in pod_charge(spec).items()})
        return used

    def _covered(self, quota: NamespaceQuota, pods: Iterable[Pod]) -> Iterator[tuple[PodSpec, int]]:
        alike = Counter((pod.shape.with_volumes(()), self._is_new(pod)) for pod in pods)
        for (shape, is_new), count in alike.items():
            if covers(quota.scopes, spec := self._spec(shape.spec(), is_new)):
                yield spec, count

    def _is_new(self, pod: Pod) -> bool:
        """A bound pod that is written by hand stands for one that runs."""
        given = self._inputs.pods.get(pod.uid)
        return given is None or (pod.uid in self._inputs.unstored and not given.node_name)

    def _spec(self, spec: PodSpec, is_new: bool) -> PodSpec:
        if is_new and not spec.priority_class_name:
            spec.priority_class_name = self._priority_class
        return spec

    def _on_disk(self, storage_class: str | None, size: int) -> Counter[str]:
        return claim_charge(self._storage_class if storage_class is None else storage_class, size)


def _allowance(quota: NamespaceQuota, name: str, each: int, used: int) -> Allowance:
    most = quota.hard[name]
    asks, taken, limit = (quota_amount(name, nanos) for nanos in (each, used, most))
    detail = f"each needs {asks}, and {taken} of {limit} is used"
    return Allowance(max(0, most - used) // each, str(quota), name, detail)
