"""The pod sets of a trace's job: those that were recorded, or else made from its totals."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta

from berth.api.codec.merge_patch import Tree
from berth.api.codec.quantity import Quantity
from berth.api.codec.wire import Whole, decode
from berth.api.core.pod_spec import NodeAffinity
from berth.api.core.taints import Toleration
from berth.api.errors import FieldError
from berth.api.kueue.common import Count, canonical
from berth.api.kueue.workload import PodSet, TopologyRequest, template_shape

Sizes = Mapping[str, int]  # By resource, in the scheduler's units.


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


class RecordedPodSet(Whole):
    """What a trace keeps of a pod set. No command, variable or image is among it."""

    count: Count
    requests: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    node_affinity: NodeAffinity | None = None
    topology_request: TopologyRequest | None = None

    @classmethod
    def of(cls, count: int, sizes: Sizes) -> "RecordedPodSet":
        return cls(count, {name: canonical(name, size) for name, size in sizes.items() if size})

    def pod_set(self, index: int) -> PodSet:
        limits = {name: size for name, size in self.requests.items() if "/" in name or "-" in name}
        resources = {"requests": self.requests, "limits": limits}
        spec: Tree = {"containers": [{"name": "main", "resources": resources}]}
        if self.node_selector:
            spec["nodeSelector"] = self.node_selector
        if self.tolerations:
            spec["tolerations"] = self.tolerations
        if self.node_affinity:
            spec["affinity"] = {"nodeAffinity": self.node_affinity}
        template = msgspec.Raw(msgspec.json.encode({"spec": spec}))
        return PodSet(template, f"set{index}", self.count, topology_request=self.topology_request)


@lru_cache(maxsize=1 << 12)
def parse_pod_sets(text: str) -> tuple[PodSet, ...]:
    try:
        recorded = decode(text.encode(), _Recorded)
        pod_sets = tuple(each.pod_set(index) for index, each in enumerate(recorded))
        for each in pod_sets:
            template_shape(bytes(each.template), "")
    except FieldError as error:
        raise FieldError("pod_sets", str(error), error.hint) from None
    return pod_sets


_Recorded = Annotated[list[RecordedPodSet], Meta(min_length=1, max_length=18)]


def split(
    totals: Sizes, unit: str, step: int, most_in_a_pod: int, nodes: int
) -> tuple[PodSet, ...]:
    """Shares out `unit`, in whole steps, and the other resources in proportion.

    With `nodes` there are so many pods, as even as can be. Otherwise all are full but the last.
    """
    units = totals[unit] // step
    if nodes := min(nodes, units):
        each, larger = divmod(units, nodes)
        groups = [(larger, each + 1), (nodes - larger, each)]
    else:
        full, rest = divmod(units, most_in_a_pod)
        groups = [(full, most_in_a_pod), (1, rest)]
    recorded = [
        RecordedPodSet.of(count, {name: total * size // units for name, total in totals.items()})
        for count, size in groups
        if count and size
    ]
    if is_gpu(unit):  # As ExtendedResourceToleration would have it.
        for pod_set in recorded:
            pod_set.tolerations = (Toleration(unit, "Exists", effect="NoSchedule"),)
    return tuple(each.pod_set(index) for index, each in enumerate(recorded))
