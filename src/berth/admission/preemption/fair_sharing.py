"""Fair sharing: the lowest share is served first, and the highest gives way."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import pairwise
from typing import TypeAlias

from berth.admission.assignment import Assignment, Target
from berth.admission.cache.hierarchy import ClusterQueueState
from berth.admission.preemption.targets import (
    FAIR_SHARING,
    IN_QUEUE,
    RECLAMATION,
    TargetSearch,
    candidate_order,
)
from berth.admission.resource_node import ResourceNode, Share
from berth.admission.workload.info import WorkloadInfo
from berth.config.kueue import FINAL_SHARE, AdmissionConfig

# Each queue's candidates, the next one last.
_Candidates: TypeAlias = dict[ResourceNode, list[WorkloadInfo]]
_Rank: TypeAlias = tuple[bool, Share, int, float, str]
_Entrant: TypeAlias = tuple[_Rank, Assignment]
# The highest share is the least, and then the next candidate's order decides.
_Giver: TypeAlias = tuple[bool, float, tuple[object, ...], int, ResourceNode]


def fair_sharing_order(
    assignments: list[Assignment], root: ResourceNode, gates: Container[str]
) -> Iterator[Assignment]:
    """Kueue's `fairSharingIterator`: a tournament up the tree, held again after each entry."""
    # Only its own assignment changes a queue's usage in a cycle, so its rank holds throughout.
    ranked = sorted(((_rank(each, each.queue, gates), each) for each in assignments), key=_by_rank)
    left: dict[ResourceNode, list[_Entrant]] = {}  # By cohort, the best last.
    cohorts_in: defaultdict[ResourceNode, dict[ResourceNode, None]] = defaultdict(dict)
    for entrant in reversed(ranked):
        _, cohort, *above = entrant[1].queue.path()
        left.setdefault(cohort, []).append(entrant)
        for child, parent in pairwise((cohort, *above)):
            cohorts_in[parent][child] = None

    def winner(cohort: ResourceNode) -> _Entrant | None:
        entrants = left.get(cohort, [])[-1:]
        for child in cohorts_in[cohort]:
            if found := winner(child):
                entrants.append((_rank(found[1], child, gates), found[1]))
        return min(entrants, key=_by_rank, default=None)

    while found := winner(root):
        assert found[1].queue.parent is not None
        left[found[1].queue.parent].pop()
        yield found[1]


def _by_rank(entrant: _Entrant) -> _Rank:
    return entrant[0]


def _rank(assignment: Assignment, node: ResourceNode, gates: Container[str]) -> _Rank:
    assignment.queue.add(assignment.usage)
    borrows = "FairSharingPrioritizeNonBorrowing" in gates and any(
        amount and node.borrowed(fr) for fr, amount in assignment.usage.items()
    )
    share = node.share()
    assignment.queue.add(assignment.usage, -1)
    info = assignment.info
    priority = info.priority if "PrioritySortingWithinCohort" in gates else 0
    return borrows, share, -priority, info.queued_at, info.uid


def fair_preemptions(search: TargetSearch, config: AdmissionConfig) -> list[Target]:
    """Kueue's `fairPreemptions`. Empty if no victims would make the Workload fit."""
    candidates: _Candidates = {}
    for queue in _within_reach(search):
        is_open = queue is search.queue or queue.is_borrowing(search.short)
        if is_open and (infos := search.find_candidates(queue)):
            candidates[queue] = list(reversed(infos))
    if not candidates:
        return []
    search.queue.add(search.usage)  # Shares are compared as if the preemptor were in.
    set_aside: _Candidates = {}
    found = _run_first_strategy(search, candidates, config, set_aside)
    found = found or (len(config.fair_strategies) > 1 and _run_second_strategy(search, set_aside))
    search.queue.add(search.usage, -1)
    if found:
        search.fill_back_workloads()
    victims = search.restore()
    return victims if found else []


def _within_reach(search: TargetSearch) -> list[ClusterQueueState]:
    """All queues but the siblings whose share is less than a borrowing preemptor's can become."""
    ours = search.queue
    if ours.fits_in_quota({fr: search.usage.get(fr, 0) for fr in search.short}):
        return ours.tree.queues
    freed = [each.charge.usage for each in search.find_candidates(ours) if each.charge]
    change = Counter(search.usage)
    for usage in freed:
        change.subtract(usage)
    ours.add(change)
    least = ours.share()
    ours.add(change, -1)
    parent, queues = ours.parent, ours.tree.queues
    if parent is None:
        return queues
    siblings = (each for each in parent.children_from(least) if each is not ours)
    found = [ours, *[each for each in siblings if isinstance(each, ClusterQueueState)]]
    if parent.height == 1 and parent.parent is None:
        return found
    return found + [each for each in queues if each.parent is not parent]


def _run_first_strategy(
    search: TargetSearch, candidates: _Candidates, config: AdmissionConfig, set_aside: _Candidates
) -> bool:
    """Kueue's `runFirstFsStrategy`, by LessThanOrEqualToFinalShare or LessThanInitialShare."""
    strategy, reclaims = (
        config.fair_strategies[0],
        "FairSharingPreemptWithinNominal" in config.gates,
    )
    is_within_nominal = reclaims and not search.queue.is_borrowing(search.short)
    for queue in _by_highest_share(search, candidates):
        left = candidates[queue]
        if queue is search.queue or is_within_nominal:
            if _take(search, left.pop(), IN_QUEUE if queue is search.queue else RECLAMATION):
                return True
            continue
        ours, theirs = _almost_lcas(search.queue, queue)
        share, initial = ours.share(), theirs.share()
        if share > initial:  # No candidate's leaving would make theirs any higher.
            set_aside[queue] = candidates.pop(queue) + set_aside.get(queue, [])
            continue
        refused = None
        while left:
            info = left.pop()
            assert info.charge is not None
            if info.charge.usage != refused and (
                share <= _share_without(info, theirs)
                if strategy == FINAL_SHARE
                else share < initial
            ):
                if _take(search, info, FAIR_SHARING):
                    return True
                break
            refused = info.charge.usage  # The next of this size would fare alike.
            set_aside.setdefault(queue, []).insert(0, info)
    return False


def _run_second_strategy(search: TargetSearch, candidates: _Candidates) -> bool:
    """Kueue's `runSecondFsStrategy`."""
    for queue in _by_highest_share(search, candidates):
        ours, theirs = _almost_lcas(search.queue, queue)
        info = candidates.pop(queue)[-1]
        if ours.share() < theirs.share() and _take(search, info, FAIR_SHARING):
            return True
    return False


def _take(search: TargetSearch, info: WorkloadInfo, reason: str) -> bool:
    """Gives whether the preemptor then fits."""
    search.take(info, reason)
    search.queue.add(search.usage, -1)
    fits = search.fits()
    search.queue.add(search.usage)
    return fits


def _share_without(info: WorkloadInfo, node: ResourceNode) -> Share:
    assert info.charge is not None
    if node is info.charge.queue:
        return node.share_without(info.charge.usage)
    info.charge.queue.add(info.charge.usage, -1)
    share = node.share()
    info.charge.queue.add(info.charge.usage)
    return share


def _almost_lcas(
    ours: ClusterQueueState, theirs: ResourceNode
) -> tuple[ResourceNode, ResourceNode]:
    """The two children of the lowest common ancestor: Kueue's `getAlmostLCAs`."""
    if ours.parent is theirs.parent:
        return ours, theirs
    by_parent = {each.parent: each for each in ours.path()}
    return next(
        (by_parent[each.parent], each) for each in theirs.path() if each.parent in by_parent
    )


def _by_highest_share(search: TargetSearch, candidates: _Candidates) -> Iterator[ResourceNode]:
    """Kueue's `TargetClusterQueueOrdering`: the queue to take from next, while there is one.

    Only the path of the queue that was given changes before the next is asked for.
    """
    own_path, root = set(search.queue.path()), search.queue.tree.root
    heaps: dict[ResourceNode, list[_Giver]] = {}  # Each cohort's children that may have to give.

    def giver(index: int, node: ResourceNode) -> _Giver | None:
        if not (node.children or candidates.get(node)):
            return None
        is_infinite, value = node.share()
        if not (value or node in own_path or node.is_borrowing(node.subtree_quota)):
            return None
        order = () if node.children else candidate_order(candidates[node][-1], node is search.queue)
        return not is_infinite, -value, order, index, node

    def descend(node: ResourceNode) -> ResourceNode | None:
        if not node.children:
            return node if candidates.get(node) else None
        if (heap := heaps.get(node)) is None:
            heap = heaps[node] = [
                found
                for index, each in enumerate(node.children)
                if (each in candidates or each.children) and (found := giver(index, each))
            ]
            heapq.heapify(heap)
        while heap:
            if queue := descend(heap[0][-1]):
                return queue
            heapq.heappop(heap)
        return None

    while queue := descend(root):
        yield queue
        node = queue
        while node.parent is not None:
            heap = heaps[node.parent]
            if found := giver(heapq.heappop(heap)[3], node):
                heapq.heappush(heap, found)
            node = node.parent
