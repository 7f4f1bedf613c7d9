"""Sorts a whole cluster's pods into groups, with no step of Python for each pod."""

from collections.abc import Sequence
from itertools import chain, pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from berth.api.core.pod import Pod

_MIXER = 0x9E3779B97F4A7C15  # Any large odd number would do.


class LookAlikes:
    """Groups of pods that hold the very same objects in several fields.

    Equal values are nearly always one shared object, so identity finds nearly every match. Groups
    are numbered in the order of their first pods.
    """

    def __init__(self, pods: Sequence[Pod], *fields: str) -> None:
        size = len(pods)
        values = chain.from_iterable(map(attrgetter(*fields), pods))
        # An array of objects holds their addresses.
        addresses = np.fromiter(values, object, size * len(fields)).tobytes()
        columns = np.frombuffer(addresses, np.uintp).reshape(size, len(fields)).T
        digests = np.zeros(size, np.uint64)
        for column in columns:
            digests = (digests + column) * np.uint64(_MIXER)
        order = digests.argsort()
        # The digests only bring pods together. Whether they are alike is read from the columns.
        is_new = np.arange(size) == 0
        for column in columns:
            ordered = column.take(order)
            is_new[1:] |= ordered[1:] != ordered[:-1]
        firsts = np.minimum.reduceat(order, is_new.nonzero()[0])
        self.firsts = [pods[at] for at in np.sort(firsts).tolist()]
        self.group_of: NDArray[np.intp] = np.empty(size, np.intp)  # By the pod's position.
        self.group_of[order] = firsts.argsort().argsort().take(is_new.cumsum() - 1)

    def split(self, numbers: NDArray[np.intp]) -> list[list[int]]:
        """Deals a number for each pod, none negative, out to the groups. Each list is sorted."""
        ordered = (np.sort(self.group_of << 32 | numbers) & (2**32 - 1)).tolist()
        ends = np.bincount(self.group_of).cumsum().tolist()
        return [ordered[start:end] for start, end in pairwise([0, *ends])]
