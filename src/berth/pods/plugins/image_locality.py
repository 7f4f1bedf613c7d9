"""The ImageLocality plugin, as kube-scheduler's `plugins/imagelocality`."""

import numpy as np

from berth.api.core.pod import Pod
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Nodes, Row, Values
from berth.pods.framework.interface import MAX_SCORE, Depends, Plugin

_LEAST = 23 * 2**20
_MOST_A_CONTAINER = 1000 * 2**20

_Need = tuple[tuple[str, ...], int]  # The images, and how many would earn the full score.


class _Images(Tracker):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.sizes: dict[str, dict[int, int]] = {}

    def add_node(self, row: Row) -> None:
        for name, size in row.node.image_sizes.items():
            self.sizes.setdefault(name, {})[row.index] = size

    def remove_node(self, row: Row) -> None:
        for name in row.node.image_sizes:
            del self.sizes[name][row.index]
            if not self.sizes[name]:
                del self.sizes[name]


class ImageLocality(Plugin):
    """Prefers nodes that hold the pod's images, the more so the more nodes hold them.

    Unlike upstream's, this depends on no history: each node's own size for an image counts, and
    the number of nodes that hold it is always current.
    """

    points = ("score",)
    depends = Depends.NODES

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._sizes = state.tracker(_Images).sizes

    def pre_score(self, pod: Pod) -> _Need:
        images, volumes = pod.shape.images, pod.shape.volumes
        count = len(images)
        if volumes is not None and self.features.scores_image_volumes:
            images += volumes.images
        return images, len(images) if self.features.counts_image_volumes_as_containers else count

    def score(self, need: _Need, nodes: Nodes) -> Values:
        images, count = need
        held = [self._sizes[image] for image in images if image in self._sizes]
        if not held:
            return 0
        table, most = self.state.nodes, _MOST_A_CONTAINER * max(count, 1)
        total = np.zeros(len(table.rows))
        for sizes in held:
            weighed = np.fromiter(sizes.values(), float) * (len(sizes) / len(table))
            total[np.fromiter(sizes, np.intp)] += np.trunc(weighed)
        clamped = total.clip(_LEAST, most).astype(np.int64)
        return MAX_SCORE * (clamped - _LEAST) // (most - _LEAST)
