"""The VolumeZone plugin, as kube-scheduler's `plugins/volumezone`."""

from typing import TypeAlias

from berth.api.core.disks import BETA_REGION, BETA_ZONE, REGION
from berth.api.core.pod import Pod
from berth.api.core.selectors import ZONE, Requirement
from berth.api.storage.volumes import CLAIM, CLASS, VOLUME, Claim
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Mask, Nodes, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.framework.interface import Depends, Plugin, Reason, Refusal, Rejections, Sees
from berth.pods.plugins.volumes.storage import Storage, not_found

_ELSEWHERE = Reason("node(s) had no available volume zone")
# Each label of a volume, and the one that stands in for it on a node that lacks it.
_FALLBACKS = {ZONE: ZONE, REGION: REGION, BETA_ZONE: ZONE, BETA_REGION: REGION}

_Need: TypeAlias = tuple[Requirement, ...]


class VolumeZone(Plugin):
    """Keeps a pod in the zones and regions that its volumes' labels name."""

    points = ("preFilter", "filter")
    reads = (CLAIM, VOLUME, CLASS)
    depends = Depends.NODES
    sees = Sees.CLAIMS
    retry_on = frozenset({ClusterEvent.NODE_LABELS, ClusterEvent.STORAGE})

    def __init__(self, args: None, state: ClusterState) -> None:
        super().__init__(args, state)
        self._storage = state.tracker(Storage)

    def pre_filter(self, pod: Pod) -> _Need | Refusal | None:
        if pod.shape.volumes is None:
            return None
        rules = set()
        for use, name, claim in self._storage.claims_of(pod):
            if use.is_ephemeral:
                continue
            if claim is None:
                return Refusal(not_found(CLAIM, name), names=(name,))
            demand = claim.demand
            if why := self._obstacle(claim):
                return Refusal(why, names=(demand.volume_name, demand.storage_class or ""))
            if volume := self._storage.volumes.get(demand.volume_name):
                for key in _FALLBACKS.keys() & volume.labels.keys():
                    if all(values := volume.labels[key].split("__")):  # Else upstream skips it.
                        rules.add(Requirement(key, "In", tuple(values)))
        return tuple(sorted(rules)) or None

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        label = self.state.nodes.label
        outside: Values = False
        for rule in need:
            own, fallback = label(rule.key), label(_FALLBACKS[rule.key])
            inside = own.among(rule.values) | ((own.ids == 0) & fallback.among(rule.values))
            outside = outside | ~inside
        has_any_label = sum(label(key).ids for key in _FALLBACKS) > 0
        return [(outside & has_any_label, _ELSEWHERE)]

    def describe(self, need: _Need, reason: Reason, rejected: Mask) -> str:
        return f"its volumes need {','.join(map(str, need))}"

    def _obstacle(self, claim: Claim) -> str:
        if name := claim.demand.volume_name:
            return "" if name in self._storage.volumes else not_found(VOLUME, name)
        if not claim.demand.storage_class:
            return "PersistentVolumeClaim had no pv name and storageClass name"
        if (storage_class := self._storage.class_of(claim)) is None:
            return not_found(CLASS, claim.demand.storage_class)
        return "" if storage_class.waits_for_pod else "PersistentVolume had no name"
