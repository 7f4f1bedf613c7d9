"""What one policy makes of each node's annotations, kept in the node table's columns.

A node is read when its annotations change or one of them expires, and never for a pod.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from berth.api.core.node import HOT_VALUE
from berth.api.core.pod import Pod
from berth.config.scheduler.plugin_args import DynamicArgs
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Nodes, Row, Values
from berth.pods.framework.interface import Reason
from berth.pods.plugins.load.samples import Samples, annotations_of, read_samples

# A sample outlives its period by this much, and the hot value lives this long.
GRACE = 300.0
# A stamp this far ahead of the clock was likely written in another time zone.
SKEW = 300.0
FAULTS = ("missing", "garbled", "stale")

# A node fails if its column is above the bound.
Bounds: TypeAlias = tuple[tuple[str, int, Reason], ...]


def _too_high(metric: str) -> Reason:
    """Crane's words name the node, which would make a summary list each node apart."""
    return Reason(f"Load[{metric}] of node(s) is too high", subject=metric)


class NodeLoad(Struct, gc=False):
    """What one policy reads from one node's annotations."""

    values: dict[str, float]  # Of each metric that has a fresh sample.
    stamps: dict[str, float]
    unknown: dict[str, str]  # Why each other metric has no value.
    hot: float
    is_ahead: bool
    due: float  # When time alone next changes it.
    points: int = 0  # Crane's score, before the hot value's penalty.
    recent: list[int] = []  # What the columns sum over the pods that came lately.


class LoadColumns:
    """One policy's view of every node's load. Subclasses give the arithmetic."""

    def __init__(self, args: DynamicArgs, nodes: NodeTable, prefix: str) -> None:
        assert args.policy is not None
        self.args, self.policy = args, args.policy
        self._nodes, self._prefix = nodes, prefix
        periods = dict(self.policy.periods)
        used = dict(self.policy.limits + self.policy.weights)
        self.lifetimes = {name: periods[name] + GRACE for name in used if name in periods}
        self._reasons = [_too_high(name) for name, _ in self.policy.limits]
        self._total_weight = 0.0
        for _, weight in self.policy.weights:  # `sum` rounds otherwise than Go's loop.
            self._total_weight += weight
        self.loads: dict[str, NodeLoad] = {}
        self.doubtful: dict[str, NodeLoad] = {}  # Those with a metric unknown or from the future.

    def read(
        self, rows: Sequence[Row], arrivals: Mapping[str, dict[str, float]], now: float
    ) -> bool:
        """Returns whether some node may take a pod that it rejected before."""
        samples = read_samples(rows, (*self.lifetimes, HOT_VALUE), self.args.zone)
        has_cooled = False
        for row in rows:
            name, load = row.node.name, self._next_load(row, samples, now)
            if (old := self.loads.get(name)) is not None:
                has_cooled = has_cooled or self._has_cooled(old, load)
            self.loads[name] = load
            if load.unknown or load.is_ahead:
                self.doubtful[name] = load
            elif old is not None:
                self.doubtful.pop(name, None)
            self._start(row, load)
            if name in arrivals:
                for uid, time in arrivals[name].items():
                    self._count(load, row.pods[uid], time, now, 1)
            self._publish(row, load)
        return has_cooled

    def add_or_remove(self, row: Row, pod: Pod, time: float, now: float, sign: int) -> None:
        """A pod that came at `time` is added to the node, or taken off it."""
        load = self.loads[row.node.name]
        if self._count(load, pod, time, now, sign):
            self._publish(row, load)

    def drop(self, row: Row) -> None:
        self.loads.pop(row.node.name, None)
        self.doubtful.pop(row.node.name, None)
        for column in [each for each in row.requested if each.startswith(self._prefix)]:
            self._nodes.assign(row, column, 0)

    def _next_load(self, row: Row, samples: Samples, now: float) -> NodeLoad:
        """Takes the row's samples: one for each metric, and then the hot value."""
        values, stamps, unknown = {}, {}, {}
        is_ahead, due, latest = False, math.inf, now + SKEW
        for metric, lifetime in self.lifetimes.items():
            value, time = next(samples)
            if time is None:
                unknown[metric] = "garbled" if metric in annotations_of(row) else "missing"
            elif now >= (expiry := time + lifetime):
                unknown[metric] = "stale"
            else:
                if expiry < due:
                    due = expiry
                if time > latest:
                    is_ahead, due = True, min(due, time - SKEW)
                    time = now  # Or it would seem to show pods yet to come.
                values[metric], stamps[metric] = value, time
        hot, time = next(samples)
        if time is None or now >= time + GRACE:
            hot = 0.0
        elif time + GRACE < due:
            due = time + GRACE
        return NodeLoad(values, stamps, unknown, hot, is_ahead, due)

    def _points(self, values: dict[str, float]) -> float:
        """Crane's float operations, in its order. An unknown metric counts as a full node."""
        total = 0.0
        for metric, weight in self.policy.weights:
            if weight and metric in values:
                total += (1 - values[metric]) * weight * 100
        return total / self._total_weight if total > 0 else 0.0

    def _has_cooled(self, old: NodeLoad, new: NodeLoad) -> bool:
        raise NotImplementedError

    def _start(self, row: Row, load: NodeLoad) -> None:
        """Sets `recent` as for a node with no pods."""
        raise NotImplementedError

    def _count(self, load: NodeLoad, pod: Pod, time: float, now: float, sign: int) -> bool:
        """Returns whether the columns must be published again."""
        raise NotImplementedError

    def _publish(self, row: Row, load: NodeLoad) -> None:
        raise NotImplementedError

    def bounds(self, pod: Pod) -> Bounds:
        raise NotImplementedError

    def size(self, pod: Pod) -> Hashable:
        """What `score` needs of the pod."""
        raise NotImplementedError

    def score(self, size: Values, nodes: Nodes) -> Values:
        raise NotImplementedError


class CraneColumns(LoadColumns):
    """Crane's arithmetic: samples as they are, and a penalty for each few recent bindings.

    `recent` holds the bindings in each of the policy's windows.
    """

    def __init__(self, args: DynamicArgs, nodes: NodeTable, prefix: str) -> None:
        super().__init__(args, nodes, prefix)
        self._score, self._over = f"{prefix}score", f"{prefix}over"

    def hot_value(self, load: NodeLoad) -> float:
        """The annotation lags by a period, so a burst would see none of its own bindings in it."""
        counted = 0
        if any(load.recent):
            for index, (_, count) in enumerate(self.policy.hot_windows):
                counted += load.recent[index] // count
        return counted if counted >= load.hot else load.hot

    def _limits_left(self, load: NodeLoad) -> int:
        """How many limits there are from the first that is exceeded on."""
        left = len(self.policy.limits)
        for metric, limit in self.policy.limits:
            if load.values.get(metric, 0) > limit:
                break
            left -= 1
        return left

    def _has_cooled(self, old: NodeLoad, new: NodeLoad) -> bool:
        return self._limits_left(old) > 0 == self._limits_left(new)

    def _start(self, row: Row, load: NodeLoad) -> None:
        load.recent = [0] * len(self.policy.hot_windows)
        load.points = int(self._points(load.values))
        if (left := self._limits_left(load)) or self._over in row.requested:
            self._nodes.assign(row, self._over, left)

    def _count(self, load: NodeLoad, pod: Pod, time: float, now: float, sign: int) -> bool:
        matters = False
        for index, (seconds, count) in enumerate(self.policy.hot_windows):
            if (expiry := time + seconds) > now:
                before = load.recent[index]
                load.recent[index] = before + sign
                matters |= before // count != (before + sign) // count
                if expiry < load.due:
                    load.due = expiry
        return matters

    def _publish(self, row: Row, load: NodeLoad) -> None:
        penalty = self.hot_value(load) * 10
        score = load.points - int(penalty) if penalty < load.points else 0
        self._nodes.assign(row, self._score, score)

    def bounds(self, pod: Pod) -> Bounds:
        last = len(self._reasons) - 1
        return tuple((self._over, last - index, each) for index, each in enumerate(self._reasons))

    def size(self, pod: Pod) -> tuple[()]:
        return ()

    def score(self, size: Values, nodes: Nodes) -> Values:
        return nodes.requested[self._score]
