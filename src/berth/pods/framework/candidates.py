"""Nodes that evictions would open to a pod, and upstream's choice among them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.core.pod import Pod
from berth.pods.cache.views import Indexes, Integers, Mask

# A row for each of upstream's measures, the weightiest first, and a column for each node.
Harms: TypeAlias = NDArray[np.float64]
MEASURES = 5


class Candidate(NamedTuple):
    """A node and the victims that would make room on it, as upstream's type of this name."""

    node: str
    victims: tuple[Pod, ...]  # The most important first.
    violations: int  # How many of them break a PodDisruptionBudget.

    @classmethod
    def of(cls, node: str, victims: Iterable[Pod], violations: int) -> "Candidate":
        return cls(node, tuple(sorted(victims, key=by_importance)), violations)


class Candidates:
    """All of one pod's candidates, by position. Valid until the cluster next changes."""

    def __init__(
        self,
        harms: Harms,
        columns: Indexes,
        tied: Indexes,
        candidate_in: Callable[[int], Candidate],
        column_of: Callable[[str], int | None],
    ) -> None:
        """`columns` are those of `harms` that hold a candidate, in order.

        `tied` is their `least_harmful`.
        """
        self._harms, self._columns, self._tied = harms, columns, tied
        self._candidate_in, self._column_of = candidate_in, column_of
        self.shortlist_size = len(columns)

    @classmethod
    def of(cls, listed: Sequence[Candidate]) -> "Candidates":
        size = max(len(each.victims) for each in listed), len(listed)
        is_victim, priority, started = np.zeros(size, bool), np.zeros(size, int), np.zeros(size)
        for position, each in enumerate(listed):
            for slot, pod in enumerate(each.victims):
                at = slot, position
                is_victim[at], priority[at], started[at] = True, pod.shape.priority, start_of(pod)
        harms = harms_of(is_victim, priority, started, np.array([e.violations for e in listed]))
        return cls(
            harms,
            columns := np.arange(len(listed)),
            least_harmful(harms, columns),
            lambda at: Candidate.of(*listed[at]),
            lambda node: next((at for at, each in enumerate(listed) if each.node == node), None),
        )

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, position: int) -> Candidate:
        return self._candidate_in(self._columns.item(position))

    def listed(self) -> list[Candidate]:
        return [self[position] for position in range(len(self))]

    def position_of(self, node: str) -> int | None:
        found = (self._columns == self._column_of(node)).nonzero()[0]
        return found.item() if len(found) else None

    def shortlist(self) -> list[Candidate]:
        """The least harmful, for an extender to choose from."""
        best = np.lexsort(self._harms[::-1, self._columns])[: self.shortlist_size]
        return [self[position] for position in best.tolist()]

    def tied_best(self) -> Indexes:
        """The positions that tie on every measure."""
        return self._tied


def least_harmful(harms: Harms, columns: Indexes) -> Indexes:
    """The positions in `columns` that tie for the best: upstream's pickOneNodeForPreemption."""
    tied = np.arange(len(columns))
    for by_column in harms:
        if len(tied) <= 1:
            break
        harm = by_column.take(columns)
        if (least := harm[harm.argmin()]) != harm[harm.argmax()]:
            is_least = harm == least
            tied, columns = tied[is_least], columns[is_least]
    return tied


def harms_of(
    is_victim: Mask,
    priority: NDArray[np.integer],
    started: NDArray[np.float64],
    violations: Integers,
) -> Harms:
    """The matrices have a row for each slot that a node's pods fill."""
    # Offset, so that every victim adds to the sum and an empty slot does not.
    weight = (priority.astype(np.int64) + 2**31) * is_victim
    top = weight.max(axis=0)
    oldest = np.where(is_victim & (weight == top), started, np.inf).min(axis=0)
    return np.array([violations, top, weight.sum(axis=0), is_victim.sum(axis=0), -oldest])


def start_of(pod: Pod) -> float:
    """A pod that has not started is the youngest."""
    return pod.started.timestamp() if pod.started else math.inf


def by_importance(pod: Pod) -> tuple[int, float]:
    """A sort key for upstream's MoreImportantPod."""
    return -pod.shape.priority, start_of(pod)
