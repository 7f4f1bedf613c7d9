"""What a node's free GPUs are worth, if the pods to come are like those seen."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from berth.api.constraints import NodeChoice
from berth.pods.plugins.gpus.mix import Ask
from berth.pods.plugins.gpus.shares import WHOLE
from berth.pods.views import Values

Floats = NDArray[np.float64]

# What a GPU loses when a part p of the demand could not be fed on it: _STARVED * p, and then
# _STARVED_SQUARED * p², since a few hungry pods can go elsewhere and many cannot.
_STARVED, _STARVED_SQUARED = 0.15, 0.5
# What a GPU loses if it is left over when its node is divided among pods of one size.
_LEFT_OVER = 0.015
# For each share that a gap is offered, the chance that no more will come.
_LAST_OFFER = 0.01

_LARGEST_POD = 16  # One that asks for more GPUs, perhaps by mistake, counts for no more.
_LARGEST_NODE = 256
_SMALLEST_SHARE = 10
_MOST_CHOICES = 32


class Outlook:
    """Amounts are in thousandths of a GPU. A pod counts by how much GPU it asks for."""

    def __init__(self, counts: Mapping[Ask, int]) -> None:
        self.counts = counts
        asks = np.array([(a.cpu, a.memory, a.gpus, a.demand, n) for a, n in counts.items()], float)
        cpu, memory, gpus, demand, pods = asks.reshape(-1, 5).T
        parts = np.minimum(demand, _LARGEST_POD * WHOLE) * pods
        parts /= parts.sum()
        self.fill = _fill(np.bincount(demand[gpus == 0].astype(int), pods[gpus == 0]))
        self._cpu, self._memory = _hunger(cpu / demand, parts), _hunger(memory / demand, parts)
        self._left_over = _left_over(gpus, parts)
        tied = Counter[NodeChoice]()
        for ask, part in zip(counts, parts.tolist(), strict=True):
            if ask.choice:
                tied[ask.choice] += part
        # The commonest node selectors, each with its part of all demand.
        self.choices = tuple(tied.most_common(_MOST_CHOICES))

    def worth(self, usable: Values, whole: Values, cpu: Values, memory: Values) -> Values:
        """Of the `usable` GPU on each node, given its free whole GPUs, cpu and memory."""
        divisor = np.maximum(usable, 1)
        starved = np.maximum(
            np.interp(cpu / divisor, *self._cpu), np.interp(memory / divisor, *self._memory)
        )
        kept = 1 - starved * (_STARVED + _STARVED_SQUARED * starved)
        return usable * kept - self._left_over.take(whole, mode="clip")


def _fill(shares: Values) -> Floats:
    """How much of a gap of each width is likely to be filled, given the count of each share.

    A gap is offered random shares, and takes one only if that beats waiting. So it takes the best
    few, and the sum that says how many is the highest of the running sums.
    """
    fill = np.zeros(WHOLE)
    if not len(sizes := shares.nonzero()[0]):
        return fill
    chances = shares[sizes] / shares.sum()
    sizes = np.maximum(sizes, _SMALLEST_SHARE)
    # A gap depends only on those narrower by a share, so that many are done at once.
    for start in range(sizes[0], WHOLE, sizes[0]):
        gaps = np.arange(start, min(start + sizes[0], WHOLE))
        rests = gaps[:, np.newaxis] - sizes[sizes <= gaps[-1]]
        filled = np.where(
            rests >= 0, gaps[:, np.newaxis] - rests + fill.take(rests, mode="clip"), 0
        )
        order = np.argsort(-filled, axis=1)
        taken = chances[order]
        gains = (np.take_along_axis(filled, order, axis=1) * taken).cumsum(axis=1)
        fill[gaps] = (gains / (taken.cumsum(axis=1) + _LAST_OFFER)).max(axis=1)
    return fill


def _hunger(ratios: Floats, parts: Floats) -> tuple[Floats, Floats]:
    """A curve from the cpu or memory on hand for each GPU to the part of the GPUs that starve.

    Pods that want twice what is on hand could use half of the GPUs.
    """
    order = np.argsort(ratios)[np.count_nonzero(ratios == 0) :]
    ratios, parts = ratios[order], parts[order]
    hungrier, slopes = (np.append(each[::-1].cumsum()[::-1], 0) for each in (parts, parts / ratios))
    knots = np.append(0, ratios)
    return knots, hungrier - knots * slopes


def _left_over(gpus: Floats, parts: Floats) -> Floats:
    """The loss for each count of free whole GPUs. A pod of 4 cannot use 3 of 7."""
    by_size = np.bincount(np.clip(gpus, 1, _LARGEST_NODE + 1).astype(int), parts)
    sizes = by_size.nonzero()[0]
    remainders = np.arange(_LARGEST_NODE + 1)[:, np.newaxis] % sizes
    losses: Floats = (remainders * by_size[sizes]).sum(axis=1) * _LEFT_OVER * WHOLE
    return losses
