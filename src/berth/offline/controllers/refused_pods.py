"""The API server's ResourceQuota admission."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from berth.api.core.defaulting import REFUSAL, Defaulter
from berth.api.core.pod import Pod
from berth.api.core.policies import default_priority_class
from berth.api.core.resource_quotas import (
    NamespaceQuota,
    PodAllowance,
    covers,
    quota_amount,
)
from berth.api.storage.volumes import Claim
from berth.offline.inputs.loading import Inputs
from berth.offline.inputs.quota_use import quota_terms


class QuotaAdmission:
    """What each ResourceQuota has used. A namespace is added up when it is first asked about."""

    def __init__(
        self, inputs: Inputs, contents: Callable[[str], Iterable[Pod | Claim]] = lambda _: ()
    ) -> None:
        """`contents` gives what a namespace holds at that time."""
        self._inputs, self._contents = inputs, contents
        self._quotas = _quotas_of(inputs)
        self._default_class = default_priority_class(inputs.policies.values())
        self._used: dict[str, list[Counter[str]]] = {}

    def __bool__(self) -> bool:
        return bool(self._quotas)

    def limits(self, namespace: str) -> bool:
        return namespace in self._quotas

    def take(self, obj: Pod | Claim) -> str:
        """Charges a new object, or says why it is refused."""
        if (namespace := _namespace(obj)) not in self._quotas:
            return ""
        for quota, used in zip(self._quotas[namespace], self._used_in(namespace), strict=True):
            charge, unset = quota_terms(quota, obj, self._default_class)
            if name := min(unset & quota.hard.keys(), default=""):
                return f"{REFUSAL}: ResourceQuota {quota} needs every container to specify {name}"
            for name, most in quota.hard.items():
                if charge[name] and used[name] + charge[name] > most:
                    asks, has, limit = (
                        quota_amount(name, n) for n in (charge[name], used[name], most)
                    )
                    return (
                        f"{REFUSAL}: it exceeds ResourceQuota {quota}: it needs {asks} of {name},"
                        f" and {has} of {limit} is used"
                    )
        self._charge(obj, 1)
        return ""

    def release(self, obj: Pod | Claim) -> None:
        self._charge(obj, -1)

    def unjudged(self, pod: Pod) -> Iterator[NamespaceQuota]:
        """Those with a scope that berth does not read."""
        for quota in self._quotas.get(pod.namespace, ()):
            if quota.scopes and covers(quota.scopes, pod.shape.spec()) is None:
                yield quota

    def _charge(self, obj: Pod | Claim, sign: int) -> None:
        if (namespace := _namespace(obj)) in self._used:
            for quota, used in zip(self._quotas[namespace], self._used[namespace], strict=True):
                charge, _ = quota_terms(quota, obj, self._default_class)
                used.update({name: sign * n for name, n in charge.items()})

    def _used_in(self, namespace: str) -> list[Counter[str]]:
        if namespace not in self._used:
            self._used[namespace] = [
                self._inputs.unseen_use.of(each, self._default_class)
                for each in self._quotas[namespace]
            ]
            for each in self._contents(namespace):
                if not (isinstance(each, Pod) and (each.terminating or was_refused(each))):
                    self._charge(each, 1)
        return self._used[namespace]


def with_refusals(inputs: Inputs, existing: Iterable[Pod], new: Iterable[Pod]) -> dict[str, Pod]:
    """The new pods that a ResourceQuota refuses, each with its fault. They are made in order."""
    by_namespace = defaultdict[str, list[Pod]](list)
    if not (quotas := QuotaAdmission(inputs, by_namespace.__getitem__)):
        return {}
    for pod in existing:
        if quotas.limits(pod.namespace):
            by_namespace[pod.namespace].append(pod)
    refusals = ((pod, quotas.take(pod)) for pod in new if not pod.fault)
    return {pod.uid: replace(pod, fault=why) for pod, why in refusals if why}


def quota_room(inputs: Inputs, existing: Iterable[Pod], template: Pod, wanted: int) -> int:
    """How many of the wanted copies of a controller's template would not be refused."""
    if not (quotas := _quotas_of(inputs).get(template.namespace)):
        return wanted
    left = PodAllowance(quotas, default_priority_class(inputs.policies.values()))
    for pod in existing:
        if pod.namespace == template.namespace and not pod.terminating:
            left.charge(pod.shape, 1)
    return left.take(Defaulter(inputs.policies.values()).admit(template).shape, wanted)


def was_refused(pod: Pod) -> bool:
    return pod.fault.startswith(REFUSAL)


def _namespace(obj: Pod | Claim) -> str:
    return obj.namespace if isinstance(obj, Pod) else obj.key.namespace


def _quotas_of(inputs: Inputs) -> dict[str, list[NamespaceQuota]]:
    quotas: dict[str, list[NamespaceQuota]] = {}
    for each in inputs.objects.values():
        if type(each) is NamespaceQuota:
            quotas.setdefault(each.namespace, []).append(each)
    return quotas
