"""Classic preemption: take back what others borrow, then what ranks lower in the queue itself."""

import heapq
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
    Order,
    Search,
    eviction_order,
)

# A candidate's rank: the preemptor has a better claim to its quota, has none, or is in its queue.
_OUTRANKED, _FOREIGN, _OWN = range(3)


class _Source(NamedTuple):
    """A queue that has candidates."""

    queue: Queue
    rank: int
    borrowers: tuple[Branch, ...]  # Each must still borrow when a candidate's turn comes.


def classic_victims(search: Search) -> list[Victim]:
    # Most searches fail, and these two checks spare them a walk through every other queue.
    may_stay_within = _may_stay_within_nominal(search)
    is_forbidden = search.queue.spec.preemption.borrow_within_cohort.policy == "Never"
    found = _sources(search, needs_claim=is_forbidden and not may_stay_within)
    sources = [each for each in found if search.candidates(each.queue)]
    ranks = {each.rank for each in sources}
    for may_borrow in _attempts(search, ranks, is_forbidden) if may_stay_within else (True,):
        # Few of the candidates are ever reached, so they are merged as needed and never sorted.
        for _, victim, source in heapq.merge(*(_line(search, s, may_borrow) for s in sources)):
            if all(branch.borrows(search.short) for branch in source.borrowers):
                search.take(*victim)
                if search.fits(may_borrow):
                    search.spare_needless(may_borrow)
                    return search.restore()
        search.restore()
    return []


def _may_stay_within_nominal(search: Search) -> bool:
    """Whether it would, with every candidate of its own queue gone."""
    over = {slot: search.queue.borrowed(slot, amount) for slot, amount in search.usage.items()}
    for entry in search.candidates(search.queue) if any(over.values()) else ():
        assert entry.charge is not None
        for slot in over:
            over[slot] -= entry.charge.usage.get(slot, 0)
    return all(amount <= 0 for amount in over.values())


def _attempts(search: Search, ranks: set[int], is_forbidden: bool) -> tuple[bool, ...]:
    """For each attempt, whether the preemptor may end up borrowing."""
    queue = search.queue
    is_full = any(queue.usage[slot] >= queue.subtree.get(slot, 0) for slot in search.short)
    if ranks <= {_OWN} or (is_forbidden and is_full):
        return (True,)
    return (False, True) if is_forbidden and _OUTRANKED not in ranks else (True, False)


def _sources(search: Search, needs_claim: bool) -> Iterator[_Source]:
    yield _Source(search.queue, _OWN, ())
    if search.queue.spec.preemption.reclaim_within_cohort == "Never":
        return
    rest, has_claim = dict(search.usage), False
    for ours in search.queue.path():
        has_claim = has_claim or not any(ours.borrowed(*each) for each in rest.items())
        rest = {slot: max(0, amount - ours.unused_kept(slot)) for slot, amount in rest.items()}
        if ours.parent is None or (needs_claim and not has_claim):
            continue
        for sibling in ours.parent.children:
            if sibling is not ours and sibling.borrows(search.short):
                yield from _borrowers(search, (sibling,), _OUTRANKED if has_claim else _FOREIGN)


def _borrowers(search: Search, path: tuple[Branch, ...], rank: int) -> Iterator[_Source]:
    if isinstance(branch := path[-1], Queue):
        yield _Source(branch, rank, path)
    for child in branch.children:
        if child.borrows(search.short):
            yield from _borrowers(search, (*path, child), rank)


def _line(
    search: Search, source: _Source, may_borrow: bool
) -> Iterator[tuple[Order, Victim, _Source]]:
    for entry in search.candidates(source.queue):
        reason = IN_QUEUE if source.rank == _OWN else RECLAMATION
        if source.rank == _FOREIGN and _yields_to_a_borrower(search, entry):
            reason = WHILE_BORROWING
        elif source.rank == _FOREIGN and may_borrow:
            if not entry.is_evicted:
                return  # The rest rank higher still.
            continue
        yield eviction_order(entry, source.rank), Victim(entry, reason), source


def _yields_to_a_borrower(search: Search, entry: Entry) -> bool:
    rule = search.queue.spec.preemption.borrow_within_cohort
    threshold = rule.max_priority_threshold
    is_low = threshold is None or entry.priority <= threshold
    return rule.policy != "Never" and is_low and entry.priority < search.preemptor.priority
