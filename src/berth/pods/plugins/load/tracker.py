"""Keeps each load policy's columns up to date, and reports what they say of each node."""

import math
from dataclasses import dataclass

from berth.api.core.pod import Pod
from berth.config.scheduler.plugin_args import DynamicArgs
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Row
from berth.pods.cluster_events import ClusterEvent
from berth.pods.plugins.load.columns import CraneColumns, LoadColumns
from berth.pods.plugins.load.estimate import EstimateColumns
from berth.pods.plugins.load.samples import read_samples


class Loads(Tracker):
    """Each policy's load columns.

    None is read before the time is known, and pods that are placed by then do not count as recent
    bindings.
    """

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.by_args: dict[DynamicArgs, LoadColumns] = {}
        self.now: float | None = None
        self.has_cooled = False  # By time alone. The engine wakes the pods, and clears it.
        self._arrivals: dict[str, dict[str, float]] = {}  # By node and uid.
        # A trial or an update takes a pod off its node and puts it back, with its time.
        self._departed: dict[str, float] = {}

    def columns_for(self, args: DynamicArgs) -> LoadColumns:
        if args not in self.by_args:
            kind = EstimateColumns if args.estimate else CraneColumns
            self.by_args[args] = kind(args, self.state.nodes, f"load {len(self.by_args)} ")
        return self.by_args[args]

    def advance(self, now: float) -> None:
        before = self.now
        if before is not None and before - 1 < now < math.floor(before) + 1:
            return  # Stamps are whole seconds.
        self.now = now
        self._departed.clear()
        nodes = self.state.nodes
        for columns in self.by_args.values():
            if before is None or now < before:
                due = list(nodes)
            else:
                due = [nodes.by_name[name] for name, e in columns.loads.items() if e.due <= now]
            self.has_cooled |= self._read(columns, due)

    def add_node(self, row: Row) -> None:
        self.reload(row)

    def remove_node(self, row: Row) -> None:
        for columns in self.by_args.values():
            columns.drop(row)
        if not row.pods:
            self._arrivals.pop(row.node.name, None)

    def reload(self, row: Row) -> ClusterEvent | None:
        cooled = [self._read(columns, [row]) for columns in self.by_args.values()]
        return ClusterEvent.NODE_LOAD if any(cooled) else None

    def assume(self, pod: Pod, row: Row) -> None:
        now = self.now
        if pod.uid in self._departed:
            time = self._departed.pop(pod.uid)
        elif pod.started is None and now is not None:
            time = now
        else:
            time = date.timestamp() if (date := pod.started or pod.created) else -math.inf
        self._arrivals.setdefault(row.node.name, {})[pod.uid] = time
        if now is not None:
            for columns in self.by_args.values():
                columns.add_or_remove(row, pod, time, now, 1)

    def forget(self, pod: Pod, row: Row) -> None:
        time = self._arrivals[row.node.name].pop(pod.uid)
        if time != self.now:
            self._departed[pod.uid] = time
        if self.now is not None:
            for columns in self.by_args.values():
                columns.add_or_remove(row, pod, time, self.now, -1)

    def _read(self, columns: LoadColumns, rows: list[Row]) -> bool:
        if self.now is None or not rows:
            return False
        self.state.version += 1
        for row in rows:
            self.state.nodes.mark_changed(row.index)
        return columns.read(rows, self._arrivals, self.now)


@dataclass(frozen=True)
class Metric:
    """One of a node's load annotations."""

    name: str
    value: float | None  # As it is written, even if it is stale.
    age: float | None
    limit: float | None
    unknown: str  # Why it does not count, if it does not.
    estimate: float  # What is added to it, for this pod and recent ones.


@dataclass(frozen=True)
class LoadReport:
    """One node's load, as it bears on one pod."""

    metrics: list[Metric]
    hot_value: float


@dataclass(frozen=True)
class LoadStatus:
    """Where the plugin has no load to go by."""

    metrics: frozenset[str]  # All that some policy uses.
    unknown: dict[str, dict[str, str]]  # By node and metric: missing, garbled or stale.
    ahead: list[str]  # The nodes whose load is stamped in the future.


def load_status(loads: Loads) -> LoadStatus:
    unknown: dict[str, dict[str, str]] = {}
    ahead = []
    for columns in loads.by_args.values():
        for name, load in columns.doubtful.copy().items():
            if load.unknown:
                unknown.setdefault(name, {}).update(load.unknown)
            if load.is_ahead:
                ahead.append(name)
    metrics = frozenset(name for each in loads.by_args.values() for name in each.lifetimes)
    return LoadStatus(metrics, unknown, ahead)


def load_reports(loads: Loads, args: DynamicArgs, pod: Pod) -> dict[str, LoadReport]:
    columns, state = loads.columns_for(args), loads.state
    return {row.node.name: _report(columns, row, pod, state.now) for row in state.nodes}


def _report(columns: LoadColumns, row: Row, pod: Pod, now: float) -> LoadReport:
    load, policy = columns.loads[row.node.name], columns.policy
    metrics, names = [], list(dict(policy.limits + policy.weights))
    for name, (value, time) in zip(
        names, read_samples([row], names, columns.args.zone), strict=True
    ):
        metrics.append(
            Metric(
                name,
                value=None if time is None else value,
                age=None if time is None else now - time,
                limit=min((limit for each, limit in policy.limits if each == name), default=None),
                unknown=load.unknown.get(name, "" if name in load.values else "not in syncPolicy"),
                estimate=columns.added(row, name, pod)
                if isinstance(columns, EstimateColumns)
                else 0,
            )
        )
    return LoadReport(metrics, columns.hot_value(load) if isinstance(columns, CraneColumns) else 0)
