"""What ResourceQuotas' statuses count, and the input does not hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from berth.api.core.pod import Pod
from berth.api.core.resource_quotas import NamespaceQuota, claim_charge, terms_of
from berth.api.storage.volumes import Claim


def quota_terms(
    quota: NamespaceQuota, obj: Pod | Claim, default_class: str
) -> tuple[Counter[str], frozenset[str]]:
    """What the quota charges for it, and what it leaves unspecified."""
    if isinstance(obj, Pod):
        return terms_of(obj.shape.with_volumes(()), quota.scopes, default_class)
    charge = claim_charge(obj.demand.storage_class, obj.demand.size)
    return Counter() if quota.scopes else charge, frozenset()


class UnseenUse:
    """Such as finished pods, or those that a dump left out. It reads the input as it was loaded."""

    def __init__(
        self,
        objects: Iterable[object] = (),
        pods: Mapping[str, Pod] | None = None,
        unstored: Collection[str] = (),
    ) -> None:
        self._objects, self._pods, self._unstored = objects, pods or {}, unstored

    def of(self, quota: NamespaceQuota, default_class: str) -> Counter[str]:
        """`quota` may be a later manifest, which has no status."""
        if (stored := self._stored.get((quota.namespace, quota.name))) is None:
            return Counter()
        seen = Counter[str]()
        for each in self._contents[quota.namespace]:
            seen.update(quota_terms(stored, each, default_class)[0])
        return Counter(stored.used) - seen

    @cached_property
    def _stored(self) -> dict[tuple[str, str], NamespaceQuota]:
        quotas = (each for each in self._objects if type(each) is NamespaceQuota)
        return {(each.namespace, each.name): each for each in quotas if each.used}

    @cached_property
    def _contents(self) -> dict[str, list[Pod | Claim]]:
        found = defaultdict[str, list[Pod | Claim]](list)
        for uid, pod in self._pods.items():
            if pod.node_name or uid not in self._unstored:
                found[pod.namespace].append(pod)
        for each in self._objects:
            if isinstance(each, Claim):
                found[each.key.namespace].append(each)
        return found
