"""ClusterQueues' statuses wait for a lull, like other reports, but only for so long."""

import math
from collections import OrderedDict

from berth.admission.decisions import UpdateQueue
from berth.kube.workqueue import WorkQueue

# With the time that it takes to notice a change and to write it, a status is at most 10 s old.
_WAITS_AT_MOST = 6.0
# Where there are more queues, they wait longer rather than crowd out the decisions.
_MOST_A_SECOND = 40


class StaleStatuses:
    """The ClusterQueues whose counts have changed, and since when."""

    def __init__(self, writes: WorkQueue[UpdateQueue]) -> None:
        self._writes = writes
        self._since: OrderedDict[UpdateQueue, float] = OrderedDict()

    def put(self, update: UpdateQueue, now: float) -> None:
        self._since.setdefault(update, now)

    def release(self, now: float, spare: int) -> float:
        """Queues the overdue ones, and others until `spare` are being written.

        Gives when the next is overdue.
        """
        while self._since:
            update, since = next(iter(self._since.items()))
            due = since + max(_WAITS_AT_MOST, len(self._since) / _MOST_A_SECOND)
            if due > now and len(self._writes) >= spare:
                return due
            del self._since[update]
            self._writes.put(update)
        return math.inf
