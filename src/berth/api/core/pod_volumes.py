"""A pod's volumes, reduced to the claims that it uses and the disks that it names itself."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from berth.api.caches import memoized
from berth.api.core.claim_spec import StorageRequest, parse_template
from berth.api.core.constraints import Value
from berth.api.core.disks import Handle, migrated_disk
from berth.api.core.pod_spec import Volume
from berth.api.errors import FieldError

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[Volume, ...]).decode
_NO_SOURCE = Volume()


class ClaimUse(NamedTuple):
    """One of a pod's volumes that is a claim, named or ephemeral."""

    name: str  # The claim's; for an ephemeral volume, the volume's.
    is_ephemeral: bool = False
    template: StorageRequest | None = None

    def claim_name(self, pod_name: str) -> str:
        return f"{pod_name}-{self.name}" if self.is_ephemeral else self.name


class Mount(NamedTuple):
    """A disk that two pods on a node can share only if both just read it."""

    disk: str
    read_only: bool


class PodVolumes(Value, frozen=True):
    """All that plugins read of a pod's volumes."""

    source: bytes
    claims: tuple[ClaimUse, ...]
    mounts: tuple[Mount, ...]
    handles: tuple[Handle, ...]
    images: tuple[str, ...]

    def written(self) -> tuple[Volume, ...]:
        return _decode(self.source)


def parse_volumes(volumes: Iterable[Volume]) -> PodVolumes | None:
    """None if no plugin judges any of them."""
    # The others keep only their place, for errors: a token volume's name is random.
    kept = [each if _has_source(each) else _NO_SOURCE for each in volumes]
    while kept and kept[-1] is _NO_SOURCE:
        kept.pop()
    return _compile(_encode(kept)) if kept else None


def tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _has_source(volume: Volume) -> bool:
    return volume != Volume(
        name=volume.name, empty_dir=volume.empty_dir, host_path=volume.host_path
    )


@memoized(1 << 10)
def _compile(source: bytes) -> PodVolumes:
    volumes = _decode(source)
    return PodVolumes(
        source=source,
        claims=tuple(dict.fromkeys(_claims(volumes))),
        mounts=tuple(mount for volume in volumes for mount in _mounts(volume)),
        handles=tuple(disk[1] for volume in volumes if (disk := migrated_disk(volume, {}))),
        images=tuple(tagged(volume.image.reference) for volume in volumes if volume.image),
    )


def _claims(volumes: tuple[Volume, ...]) -> Iterator[ClaimUse]:
    for index, volume in enumerate(volumes):
        if claim := volume.persistent_volume_claim:
            if not claim.claim_name:
                raise FieldError(f"volumes[{index}].persistentVolumeClaim.claimName", "is missing")
            yield ClaimUse(claim.claim_name)
        elif volume.ephemeral:
            at = f"volumes[{index}].ephemeral.volumeClaimTemplate"
            template = volume.ephemeral.volume_claim_template
            yield ClaimUse(volume.name, True, parse_template(template, at) if template else None)


def _mounts(volume: Volume) -> Iterator[Mount]:
    if aws := volume.aws_elastic_block_store:
        yield Mount(f"EBS volume {aws.volume_id}", read_only=False)
    if gce := volume.gce_persistent_disk:
        yield Mount(f"GCE disk {gce.pd_name}", gce.read_only)
    if iscsi := volume.iscsi:
        yield Mount(f"iSCSI target {iscsi.iqn}", iscsi.read_only)
    if rbd := volume.rbd:
        for monitor in rbd.monitors:
            yield Mount(f"RBD image {rbd.pool or 'rbd'}/{rbd.image} at {monitor}", rbd.read_only)
