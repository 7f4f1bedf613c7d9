"""The plugins that only a replay has: shares of a GPU, and two policies to compare berth with.

The policies are Fragmentation Gradient Descent and the best-fit baseline of its paper, Weng et al.,
USENIX ATC 2023.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from berth.api.core.pod import Pod
from berth.api.errors import InputError, Problem
from berth.config.scheduler.schema import GPU
from berth.planning.replay.trace import MODEL, Task
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Feasible, Indexes, Integers, Nodes, Row, Values
from berth.pods.framework.interface import MAX_SCORE, Depends, Plugin, Reason, Rejections
from berth.pods.plugins.gpus.fragmentation import GPURequest, ask_of
from berth.pods.plugins.gpus.shares import GAPS, WHOLE, WIDEST_GAP, Shares, share_of

_NO_ROOM = Reason("node(s) had no GPU with room for the share", eviction_helps=True)


class GPUSharing(Plugin):
    """A share needs a free device, or a gap as wide as itself. It never spans devices."""

    points = ("filter",)
    depends = Depends.ROW
    fixes_ties = True  # The protocol's rule, whatever the policy.

    def __init__(self, args: object, state: ClusterState) -> None:
        super().__init__(args, state)
        state.tracker(Shares)

    def pre_filter(self, pod: Pod) -> int | None:
        return share_of(pod.shape) or None

    def filter(self, need: int, nodes: Nodes) -> Rejections:
        is_full = nodes.requested[GPU] >= nodes.allocatable[GPU]
        return [(is_full & (nodes.requested[WIDEST_GAP] < need), _NO_ROOM)]


class BestFit(Plugin):
    """Prefers the node with the least cpu and GPU left."""

    args: tuple[int, int]  # The millicores and the GPUs against which what is left is measured.
    points = ("score",)
    depends = Depends.ROW

    def pre_score(self, pod: Pod) -> GPURequest:
        return ask_of(pod.shape, GPU)

    def score(self, need: GPURequest, nodes: Nodes) -> Values:
        allocatable, requested = nodes.allocatable, nodes.requested
        cpu = allocatable["cpu"] - requested["cpu"] - need.cpu
        gpu = (allocatable[GPU] - requested[GPU]) * WHOLE + requested[GAPS] - need.demand
        most_cpu, most_gpus = self.args
        left = (cpu / most_cpu + gpu / (most_gpus * WHOLE)) / 2
        return nodes.truncate(MAX_SCORE * (1 - nodes.maximum(left, 0)))


_COVERED = 0.95
_MOST_CELLS = 2**26


class TypicalPods:
    """The commonest shapes of the whole trace, which FGD knows in advance."""

    def __init__(self, tasks: Iterable[Task], models: Collection[str]) -> None:
        typical = _commonest(Counter(task._replace(memory_mib=0) for task in tasks))
        self.count = sum(typical.values())
        self.models = {model: number for number, model in enumerate(sorted(models))}
        self._cpus = np.array(sorted({task.cpu_milli for task in typical}))
        # A column for each amount that may be free on a device, then for each count of whole ones.
        self._most_gpus = max(1, *(task.gpus for task in typical))
        size = len(self.models), len(self._cpus) + 1, WHOLE + self._most_gpus + 1
        if np.prod(size) > _MOST_CELLS:
            message = f"{len(self._cpus):,} cpu requests on {size[0]:,} GPU models are too many"
            raise InputError(Problem("--policy fgd", message, "round the requests"))
        takers = np.zeros(size, dtype=np.int32)
        for task, count in typical.items():
            if task.gpus:
                allowed = [n for m, n in self.models.items() if not task.models or m in task.models]
                level = self._cpus.searchsorted(task.cpu_milli, "right")
                takers[allowed, level, task.gpu_milli : WHOLE] += count
                takers[allowed, level, WHOLE + task.gpus :] += count
        self._size, self._takers = size, takers.cumsum(axis=1, dtype=np.int32).ravel()

    def lines(self, models: Values, cpu: Values) -> Values:
        """Where the table tells of nodes with these models and this much free cpu."""
        return (models * self._size[1] + self._cpus.searchsorted(cpu, "right")) * self._size[2]

    def in_gaps(self, lines: Values, gaps: Values) -> Values:
        """The free GPU in each gap, times the number of pods that could use it."""
        return self._takers.take(lines + gaps) * gaps

    def in_whole(self, lines: Values, whole: Values) -> Values:
        return self._takers.take(lines + WHOLE + np.minimum(whole, self._most_gpus)) * whole * WHOLE


def _commonest(counts: Counter[Task]) -> dict[Task, int]:
    def rank(task: Task) -> tuple[object, ...]:
        return counts[task], task.cpu_milli, task.gpu_milli, task.gpus, task.models

    kept, uncovered = {}, _COVERED * counts.total()
    for task in sorted(counts, key=rank, reverse=True):
        if uncovered > 0:
            kept[task] = counts[task]
            uncovered -= counts[task]
    return kept


class FGD(Plugin):
    """Prefers the node on which the GPU that a typical pod cannot use would grow least."""

    args: TypicalPods
    points = ("score",)
    depends = Depends.CLUSTER
    is_relative = True  # Only so as to judge the feasible nodes alone.

    def __init__(self, args: TypicalPods, state: ClusterState) -> None:
        super().__init__(args, state)
        self._shares = state.tracker(Shares)
        self._shares.choose_device = self._choose_device

    def pre_score(self, pod: Pod) -> GPURequest:
        return ask_of(pod.shape, GPU)

    def normalize_score(self, need: GPURequest, feasible: Feasible) -> Values:
        return self._score(self._usable_lost(need, feasible.mask.nonzero()[0]).min(axis=0), need)

    def _choose_device(self, pod: Pod, row: Row) -> int:
        ask = ask_of(pod.shape, GPU)
        # The node's cpu has been charged by now.
        lost = self._usable_lost(ask, np.array([row.index]), refund=ask.cpu)[:, 0]
        scores = np.where(np.isfinite(lost), self._score(lost, ask), -1)
        return int(scores.argmax())

    def _score(self, lost: Values, ask: GPURequest) -> Values:
        # What is free and not usable is fragmented. The floor makes ties, which then pack.
        growth = np.minimum(lost / self.args.count - ask.demand, 100 * WHOLE)
        return (MAX_SCORE / (1 + np.exp(growth / WHOLE))).astype(np.int64)

    def _usable_lost(self, ask: GPURequest, rows: Indexes, refund: int = 0) -> Values:
        """By node, in a row for each gap that a share may take, and a last for whole devices."""
        nodes, typical = self.state.nodes, self.args
        models: Integers = nodes.memo(FGD, lambda: nodes.label(MODEL).map(self._model_number))
        cpu = (nodes.allocatable["cpu"] - nodes.requested["cpu"]).take(rows) + refund
        whole = (nodes.allocatable[GPU] - nodes.requested[GPU]).take(rows)
        gaps, models = self._shares.gaps().take(rows, axis=1), models.take(rows)
        before, after = typical.lines(models, cpu), typical.lines(models, cpu - ask.cpu)

        in_gaps, in_whole = typical.in_gaps(after, gaps), typical.in_whole(after, whole)
        to_cpu = (typical.in_gaps(before, gaps) - in_gaps).sum(axis=0)
        to_cpu += typical.in_whole(before, whole) - in_whole
        to_whole = in_whole - typical.in_whole(after, np.maximum(whole - ask.devices, 0))
        if not ask.share:
            return (to_cpu + to_whole)[np.newaxis]
        to_whole -= typical.in_gaps(after, WHOLE - ask.share)
        to_gaps = in_gaps - typical.in_gaps(after, np.maximum(gaps - ask.share, 0))
        fits = np.vstack((gaps >= ask.share, whole > 0))
        return np.where(fits, to_cpu + np.vstack((to_gaps, to_whole)), np.inf)

    def _model_number(self, model: str | None) -> int:
        return 0 if model is None else self.args.models[model]
