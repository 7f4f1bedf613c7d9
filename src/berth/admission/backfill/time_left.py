"""How much longer a job may run, as a distribution."""

import math
from typing import NamedTuple

from berth.admission.workload.info import Timing

_YOUNGEST = 60.0


class TimeLeft(NamedTuple):
    """The next of n + 1 like runs is as likely to fall in any one of the gaps that n leave.

    That is Hill's assumption, and holds whatever the distribution of their run times is.
    """

    age: float
    limit: float
    longer: tuple[float, ...] = ()  # The run times of like jobs that are above its age, in order.
    like: tuple[str, ...] = ()  # The uids of the finished jobs that it goes by.

    def quantile(self, share: float) -> float:
        """The seconds within which this share of such jobs end. Infinite with no basis."""
        gap, part = divmod(share * (len(self.longer) + 1), 1)
        low, high = (self.age, *self.longer, self.limit)[int(gap) : int(gap) + 2]
        if high < math.inf:
            seconds = low + (high - low) * part
        elif self.like:  # Seen at a random moment, a job is as likely to be any part done.
            seconds = max(low, _YOUNGEST) / (1 - part)
        else:
            return math.inf
        return max(1.0, min(seconds, self.limit) - self.age)


def time_left(timing: Timing, age: float) -> TimeLeft:
    """By the jobs that are most like it, of those that have finished."""
    for group in timing.wider:
        if group.seconds:
            longer = sorted(each for each in group.seconds if each > age)
            return TimeLeft(age, timing.limit, tuple(longer), group.uids)
    return TimeLeft(age, timing.limit)
