"""Chooses among a topology's domains, given how many pods each of the lowest ones holds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.admission.workload.resources import PodSetResources
from berth.api.kueue.workload import Domains


@dataclass(slots=True)
class Domain:
    """A block, a rack or a host, and its room."""

    values: tuple[str, ...]
    pods: int = 0  # How many fit.
    slices: int = 0  # Without slices, each pod is one. Zero below the outermost layer's level.
    with_leader: int = -1  # How many pods fit beside the leader. Negative if it does not fit.
    children: list["Domain"] = field(default_factory=list)


class Choice(NamedTuple):
    """The lowest domains that get the pods, and the one that gets their leader."""

    domains: Domains
    leader: tuple[str, ...] = ()


_Shares: TypeAlias = list[tuple[Domain, int]]


def choose(
    leaves: list[Domain], levels: tuple[str, ...], resources: PodSetResources, count: int
) -> Choice | str:
    """Or else what the topology lacks: Kueue's `findTopologyAssignment`, with no leader."""
    leaves = [each for each in leaves if each.pods]  # On a busy cluster, few have room.
    size, slice_depth = 1, len(levels) - 1
    inner = [1] * len(levels)  # A domain of each level takes a multiple of this many pods.
    if resources.slices:
        size, slice_depth = resources.slices[0][1], levels.index(resources.slices[0][0])
        for level, pods in resources.slices:
            for at in range(slice_depth + 1, levels.index(level) + 1):
                inner[at] = max(inner[at], pods)
        tiers = _tiers([Domain(each.values, each.pods) for each in leaves], inner)
        _count_slices(tiers[: slice_depth + 1], size)
    else:
        tiers = _tiers(leaves, inner)
    # A job that is partly admitted or partly done may not fill its last slice.
    wanted, least_free_first = -(-count // size), not resources.level
    depth = 0 if resources.slices else slice_depth
    if resources.level:
        depth = levels.index(resources.level)
    while resources.topology == "preferred" and depth and _most(tiers[depth]) < wanted:
        depth -= 1
    domains = tiers[depth]
    most = _most(domains) if resources.topology == "required" else sum(d.slices for d in domains)
    if most < wanted:
        return _lack(most, wanted, "slice" if size > 1 else "pod")
    chosen = _spread(domains, wanted, least_free_first and _most(domains) < wanted)
    for _ in range(depth, slice_depth):
        chosen = _spread(_children(chosen), wanted, least_free_first)
    chosen = [(domain, slices * size) for domain, slices in chosen]
    for unit in inner[slice_depth + 1 :]:
        chosen = [share for domain, pods in chosen for share in _divide(domain, pods, unit)]
    found = []
    for values, pods in _in_order(chosen):
        if pods := min(pods, count):
            found.append((values, pods))
            count -= pods
    return Choice(found)


def choose_with_leader(
    leaves: list[Domain], levels: tuple[str, ...], resources: PodSetResources, count: int
) -> Choice | str:
    """For a pod set group: `count` workers, and one more pod that belongs with them."""
    tiers, depth = _tiers(leaves, [1] * len(levels)), levels.index(resources.level)
    for tier in reversed(tiers[:-1]):
        for each in tier:
            if costs := [c.pods - c.with_leader for c in each.children if c.with_leader >= 0]:
                each.with_leader = each.pods - min(costs)
    while (most := max(each.with_leader for each in tiers[depth])) < count:
        if resources.topology == "required":
            return f"{_lack(max(most, 0), count, 'pod')} beside their leader"
        if not depth:
            break
        depth -= 1
    order = sorted(tiers[depth], key=lambda each: (-each.with_leader, each.values))
    total = sum(each.pods for each in order)
    most = max((total - e.pods + e.with_leader for e in order if e.with_leader >= 0), default=0)
    if most < count:
        return f"{_lack(most, count, 'pod')} beside their leader"
    chosen = _spread_with_leader(order, count)
    for _ in levels[depth + 1 :]:
        order = sorted(_children(chosen), key=lambda each: (-each.pods, each.values))
        chosen = _spread_with_leader(order, count)
    return Choice(_in_order(chosen), chosen[0][0].values)


def replacement_scope(
    kept: Mapping[tuple[str, ...], int],
    near: tuple[str, ...],
    levels: tuple[str, ...],
    resources: PodSetResources,
    lost: int,
) -> tuple[tuple[str, ...], PodSetResources]:
    """The domain in which a failed host's pods must stay, and what they ask for within it.

    This is Kueue's `requiredReplacementDomain`. `near` is any host whose domain they must share.
    """
    if broken := [(level, size) for level, size in resources.slices if lost % size]:
        level, size = broken[-1]
        counts = Counter[tuple[str, ...]]()
        for values, pods in kept.items():
            counts[values[: levels.index(level) + 1]] += pods
        for domain, pods in counts.items():
            if (pods + lost) % size == 0:
                intact = [each for each in resources.slices if each not in broken]
                return domain, replace(resources, slices=tuple(intact))
    is_bound = resources.topology == "required"
    return near[: levels.index(resources.level) + 1] if is_bound else (), resources


def _tiers(leaves: list[Domain], inner: list[int]) -> list[list[Domain]]:
    """The domains of each level, widest first."""
    tiers = [leaves]
    for unit in reversed(inner[1:]):
        parents: dict[tuple[str, ...], Domain] = {}
        for child in tiers[0]:
            key = child.values[:-1]
            if (parent := parents.get(key)) is None:
                parent = parents[key] = Domain(key)
            parent.pods += child.pods - child.pods % unit
            parent.slices += child.slices
            parent.children.append(child)
        tiers.insert(0, list(parents.values()))
    return tiers


def _count_slices(tiers: list[list[Domain]], size: int) -> None:
    for each in tiers[-1]:
        each.slices = each.pods // size
    for tier in reversed(tiers[:-1]):
        for each in tier:
            each.slices = sum(child.slices for child in each.children)


def _most(domains: list[Domain]) -> int:
    return max([each.slices for each in domains], default=0)


def _lack(most: int, wanted: int, unit: str) -> str:
    verb = f"allows to fit only {most} out of" if most else "doesn't allow to fit any of"
    return f"{verb} {wanted} {unit}(s)"


def _children(chosen: _Shares) -> list[Domain]:
    return [child for domain, _ in chosen for child in domain.children]


def _in_order(chosen: _Shares) -> Domains:
    return sorted((domain.values, pods) for domain, pods in chosen if pods)


def _spread(domains: list[Domain], count: int, least_free_first: bool = False) -> _Shares:
    """The tightest domain that holds `count` slices. Failing that, several, filled in turn."""
    order = sorted(
        (each for each in domains if each.slices),
        key=lambda each: (
            each.slices if least_free_first else -each.slices,
            each.pods,
            each.values,
        ),
    )
    chosen = []
    for index, domain in enumerate(order):
        if domain.slices >= count:
            enough = (each for each in order[index:] if each.slices >= count)
            chosen.append((min(enough, key=lambda each: each.slices), count))
            break
        chosen.append((domain, domain.slices))
        count -= domain.slices
    return chosen


def _divide(domain: Domain, count: int, unit: int) -> _Shares:
    """Within a slice's domain, Kueue fills the children that have the least room first."""
    chosen = []
    for child in sorted(domain.children, key=lambda each: (each.pods, each.values)):
        if pods := min(count, child.pods - child.pods % unit):
            chosen.append((child, pods))
            count -= pods
    return chosen


def _spread_with_leader(order: list[Domain], count: int) -> _Shares:
    """The leader's domain comes first: the first in which it leaves the workers enough room."""
    spare = sum(each.pods for each in order) - count
    first = next(e for e in order if e.with_leader >= 0 and e.pods - e.with_leader <= spare)
    if first.with_leader >= count:
        enough = (each for each in (first, *order) if each.with_leader >= count)
        return [(min(enough, key=lambda each: each.with_leader), count)]
    rest = [each for each in order if each is not first]
    return [(first, first.with_leader), *_spread(rest, count - first.with_leader)]
