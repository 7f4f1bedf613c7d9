"""The FGD paper's best-fit baseline."""

from berth.api.pod import Pod
from berth.config.schema import GPU
from berth.pods.plugin import MAX_SCORE, Depends, Plugin
from berth.pods.plugins.gpus.mix import Ask, ask_of
from berth.pods.plugins.gpus.shares import GAPS, WHOLE
from berth.pods.views import Nodes, Values


class BestFit(Plugin):
    """Prefers the node with the least cpu and GPU left."""

    args: tuple[int, int]  # The millicores and the GPUs against which what is left is measured.
    points = ("score",)
    depends = Depends.ROW
    reads_whole_pod = False

    def pre_score(self, pod: Pod) -> Ask:
        return ask_of(pod.shape, GPU)

    def score(self, need: Ask, nodes: Nodes) -> Values:
        allocatable, requested = nodes.allocatable, nodes.requested
        cpu = allocatable["cpu"] - requested["cpu"] - need.cpu
        gpu = (allocatable[GPU] - requested[GPU]) * WHOLE + requested[GAPS] - need.demand
        most_cpu, most_gpus = self.args
        left = (cpu / most_cpu + gpu / (most_gpus * WHOLE)) / 2
        return nodes.truncate(MAX_SCORE * (1 - nodes.maximum(left, 0)))
