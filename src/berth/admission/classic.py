"""Classic preemption: take back what others borrow, then what ranks lower in the queue itself."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.admission.entry import Entry
from berth.admission.hierarchy import Queue
from berth.admission.offer import Victim
from berth.admission.quota import Branch
from berth.admission.victims import (
    IN_QUEUE,
    RECLAMATION,
    WHILE_BORROWING,
    Search,
    eviction_order,
)

# A candidate's rank: the preemptor has a better claim to its quota, has none, or is in its queue.
_OUTRANKED, _FOREIGN, _OWN = range(3)


class _Candidate(NamedTuple):
    order: tuple[bool, int, int, float, str]
    entry: Entry
    reason: str
    borrowers: tuple[Branch, ...]  # Each must still borrow when its turn comes.


def classic_victims(search: Search) -> list[Victim]:
    candidates = sorted(_candidates(search))
    for may_borrow in _attempts(search, {each.order[1] for each in candidates}):
        for order, entry, reason, borrowers in candidates:
            if may_borrow and order[1] == _FOREIGN and reason == RECLAMATION:
                continue
            if all(branch.borrows(search.short) for branch in borrowers):
                search.take(entry, reason)
                if search.fits(may_borrow):
                    search.spare_needless(may_borrow)
                    return search.restore()
        search.restore()
    return []


def _attempts(search: Search, ranks: set[int]) -> tuple[bool, ...]:
    """For each attempt, whether the preemptor may end up borrowing."""
    queue = search.queue
    is_forbidden = queue.spec.preemption.borrow_within_cohort.policy == "Never"
    is_full = any(queue.usage[slot] >= queue.subtree.get(slot, 0) for slot in search.short)
    if ranks <= {_OWN} or (is_forbidden and is_full):
        return (True,)
    return (False, True) if is_forbidden and _OUTRANKED not in ranks else (True, False)


def _candidates(search: Search) -> Iterator[_Candidate]:
    for entry in search.candidates(search.queue):
        yield _Candidate(eviction_order(entry, _OWN), entry, IN_QUEUE, ())
    if search.queue.spec.preemption.reclaim_within_cohort == "Never":
        return
    rest, has_claim = dict(search.usage), False
    for ours in search.queue.path():
        has_claim = has_claim or not any(ours.borrowed(*each) for each in rest.items())
        rest = {slot: max(0, amount - ours.unused_kept(slot)) for slot, amount in rest.items()}
        for sibling in ours.parent.children if ours.parent else ():
            if sibling is not ours and sibling.borrows(search.short):
                yield from _foreign(search, (sibling,), has_claim)


def _foreign(
    search: Search, borrowers: tuple[Branch, ...], has_claim: bool
) -> Iterator[_Candidate]:
    branch = borrowers[-1]
    for child in branch.children:
        if child.borrows(search.short):
            yield from _foreign(search, (*borrowers, child), has_claim)
    if not isinstance(branch, Queue):
        return
    rule = search.queue.spec.preemption.borrow_within_cohort
    highest = search.preemptor.priority - 1
    if rule.max_priority_threshold is not None:
        highest = min(highest, rule.max_priority_threshold)
    may_borrow, rank = (
        rule.policy != "Never" and not has_claim,
        _OUTRANKED if has_claim else _FOREIGN,
    )
    for entry in search.candidates(branch):
        reason = WHILE_BORROWING if may_borrow and entry.priority <= highest else RECLAMATION
        yield _Candidate(eviction_order(entry, rank), entry, reason, borrowers)
