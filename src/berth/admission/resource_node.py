"""The arithmetic of a tree of quotas, as in Kueue's `resource_node.go`.

This is where nominalQuota, borrowingLimit and lendingLimit take effect.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

FlavorResource: TypeAlias = tuple[str, str]  # A flavor and a resource.
Usage: TypeAlias = Mapping[FlavorResource, int]


class Quota(NamedTuple):
    """A queue's or a cohort's own quota for one resource of one flavor: Kueue's `ResourceQuota`."""

    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class Share(NamedTuple):
    """Kueue's `DRS`. Shares compare as tuples, and one whose weight is 0 is above all others."""

    is_infinite: bool = False
    value: float = 0.0

    def rounded(self) -> int:
        return 2**63 - 1 if self.is_infinite else min(math.ceil(self.value), 2**63 - 1)


NO_QUOTA = Quota()


class ResourceNode:
    """A ClusterQueue or a cohort, with its quotas and usage: Kueue's `resourceNode`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: ResourceNode | None = None
        self.children: list[ResourceNode] = []
        self.quotas: dict[FlavorResource, Quota] = {}
        self.weight = 1.0
        self.fault = ""
        self.usage: defaultdict[FlavorResource, int] = defaultdict(int)
        # What `update_subtree` derives.
        self.height = 0
        self.subtree_quota: dict[FlavorResource, int] = {}
        self.local_quota: dict[FlavorResource, int] = {}  # What lendingLimit keeps from others.
        self._lendable: dict[str, int] | None = None
        self._share: Share | None = None  # Until its usage changes.
        self._shares_without: dict[tuple[tuple[FlavorResource, int], ...], Share] = {}  # As long.

    def path(self) -> Iterator["ResourceNode"]:
        """From this one up to the root."""
        node: ResourceNode | None = self
        while node is not None:
            yield node
            node = node.parent

    def update_subtree(self) -> None:
        """Derives quotas and usage from the children's: Kueue's `updateCohortResourceNode`."""
        self._share = None
        self.subtree_quota = {fr: quota.nominal for fr, quota in self.quotas.items()}
        for child in self.children:
            child.update_subtree()
            self.height = max(self.height, child.height + 1)
            for fr, amount in child.subtree_quota.items():
                self.subtree_quota[fr] = (
                    self.subtree_quota.get(fr, 0) + amount - child.local_quota.get(fr, 0)
                )
            for fr, used in child.usage.items():
                self.usage[fr] += max(0, used - child.local_quota.get(fr, 0))
        self.local_quota = {
            fr: max(0, self.subtree_quota[fr] - quota.lending_limit)
            for fr, quota in self.quotas.items()
            if quota.lending_limit is not None
        }

    def add(self, usage: Usage, sign: int = 1) -> None:
        """Kueue's `addUsage`, or with a negative sign `removeUsage`."""
        for fr, amount in usage.items():
            node: ResourceNode | None = self
            change = sign * amount
            while node is not None and change:
                before = node.usage[fr]
                after = node.usage[fr] = before + change
                node._share = None  # noqa: SLF001 (an ancestor, of this class)
                if kept := node.local_quota.get(fr):
                    change = max(after, kept) - max(before, kept)
                node = node.parent

    def available(self, fr: FlavorResource) -> int:
        """Negative where more is in use than the quota allows."""
        subtree_quota, used = self.subtree_quota.get(fr, 0), self.usage[fr]
        if self.parent is None:
            return subtree_quota - used
        kept, above = self.local_quota.get(fr, 0), self.parent.available(fr)
        limit = self.quotas.get(fr, NO_QUOTA).borrowing_limit
        # Every assignment comes here, and comparisons cost a fraction of what `min` and `max` do.
        if (
            limit is not None
            and (most := subtree_quota + limit - (used if used > kept else kept)) < above
        ):
            above = most
        return above + kept - used if kept > used else above

    def fits(self, usage: Usage) -> bool:
        for fr, amount in usage.items():  # noqa: SIM110 (a generator is slower)
            if amount > 0 and amount > self.available(fr):
                return False
        return True

    def potential_available(self, fr: FlavorResource) -> int:
        """What would be available if nothing were in use: Kueue's `potentialAvailable`."""
        subtree_quota = self.subtree_quota.get(fr, 0)
        if self.parent is None:
            return subtree_quota
        most = self.local_quota.get(fr, 0) + self.parent.potential_available(fr)
        limit = self.quotas.get(fr, NO_QUOTA).borrowing_limit
        return most if limit is None or most < subtree_quota + limit else subtree_quota + limit

    def borrowed(self, fr: FlavorResource, extra: int = 0) -> int:
        over = self.usage[fr] + extra - self.subtree_quota.get(fr, 0)
        return over if over > 0 else 0

    def is_borrowing(self, frs: "Mapping[FlavorResource, object] | set[FlavorResource]") -> bool:
        for fr in frs:  # noqa: SIM110 (every search for victims asks every queue)
            if self.usage[fr] > self.subtree_quota.get(fr, 0):
                return True
        return False

    def fits_in_quota(self, usage: Usage) -> bool:
        """Whether it could take that much more without borrowing: `QuantitiesFitInQuota`."""
        for fr, amount in usage.items():
            if self.usage[fr] + amount > self.subtree_quota.get(fr, 0):
                return False
        return True

    def local_available(self, fr: FlavorResource) -> int:
        """Kueue's `LocalAvailable`."""
        return max(0, self.local_quota[fr] - self.usage[fr]) if fr in self.local_quota else 0

    def borrow_level(self, fr: FlavorResource, amount: int) -> tuple[int, bool]:
        """Kueue's `FindHeightOfLowestSubtreeThatFits`, and whether that subtree has a parent."""
        node = self
        while node.parent is not None and node.borrowed(fr, amount):
            amount -= node.local_available(fr)
            node = node.parent
        return node.height, node.parent is not None

    def share(self) -> Share:
        """Kueue's `dominantResourceShare`: thousandths of what is lendable, over the weight."""
        if self._share is None:
            self._share, self._shares_without = self._dominant_share({}), {}
        return self._share

    def share_without(self, less: Usage) -> Share:
        """What the share would be if its usage were that much lower."""
        self.share()
        if (found := self._shares_without.get(key := tuple(less.items()))) is None:
            found = self._shares_without[key] = self._dominant_share(less)
        return found

    def children_from(self, least: Share) -> list["ResourceNode"]:
        """Those whose share is that high. Every fair search for victims asks, so calls are few."""
        return [e for e in self.children if (e._share or e.share()) >= least]  # noqa: SLF001

    def _dominant_share(self, less: Usage) -> Share:
        if self.parent is None:
            return Share()
        borrowed: dict[str, int] = {}
        for fr, quota in self.subtree_quota.items():
            if (over := self.usage[fr] - quota - less.get(fr, 0)) > 0:
                borrowed[fr[1]] = borrowed.get(fr[1], 0) + over
        lendable, ratio = self.parent.lendable(), 0.0
        for name, over in borrowed.items():
            if (most := lendable.get(name)) and (part := over * 1000 / most) > ratio:
                ratio = part
        return Share(False, ratio / self.weight) if self.weight else Share(ratio > 0, ratio)

    def lendable(self) -> dict[str, int]:
        if self._lendable is None:
            *_, root = self.path()
            self._lendable = {}
            for fr in root.subtree_quota:
                self._lendable[fr[1]] = self._lendable.get(fr[1], 0) + self.potential_available(fr)
        return self._lendable
