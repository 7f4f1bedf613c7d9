"""The four volume plugins, and the picture of storage that they share."""

from berth.pods.plugins.volumes.node_volume_limits import NodeVolumeLimits
from berth.pods.plugins.volumes.volume_binding import VolumeBinding
from berth.pods.plugins.volumes.volume_restrictions import VolumeRestrictions
from berth.pods.plugins.volumes.volume_zone import VolumeZone

__all__ = ["NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
