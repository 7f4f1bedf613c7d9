"""Plugins that berth does not implement. A pod that one of them would judge stays pending."""

from typing import ClassVar

from berth.api.pod import Pod
from berth.pods.plugin import Plugin, Refusal

_CLAIMS = frozenset({"persistentVolumeClaim", "ephemeral"})


class _VolumePlugin(Plugin):
    points: ClassVar[tuple[str, ...]] = ("preFilter", "filter")
    reads_whole_pod = False
    retry_on = frozenset()
    sources: ClassVar[frozenset[str]] = _CLAIMS

    def pre_filter(self, pod: Pod) -> Refusal | None:
        for source in pod.shape.volume_sources:
            if source in self.sources:
                return Refusal(f"berth does not yet support {source} volumes")
        return None


class VolumeRestrictions(_VolumePlugin):
    sources = _CLAIMS | {"awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd"}


class NodeVolumeLimits(_VolumePlugin):
    # These in-tree volumes count against the limit of the CSI driver that replaced them.
    sources = _CLAIMS | {
        *("awsElasticBlockStore", "azureDisk", "azureFile", "cinder"),
        *("gcePersistentDisk", "portworxVolume", "vsphereVolume"),
    }


class VolumeBinding(_VolumePlugin):
    points = ("preFilter", "filter", "preScore", "score", "reserve", "preBind")


class VolumeZone(_VolumePlugin):
    pass
