"""The volumes that a hold keeps for the pod that is to come."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.core.shape import Shape
from berth.api.storage.volumes import ClaimKey
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Row
from berth.pods.framework.interface import Reservation
from berth.pods.plugins.volumes.reservation import VolumeReservation
from berth.pods.plugins.volumes.storage import Choice, Storage

_NO_CLAIM = ClaimKey("", "")


class HeldVolumes(Tracker):
    """Sets a hold's choices aside while it is on a node. Made with the first hold that has any."""

    def follows(self, shape: Shape) -> bool:
        return False  # Only a hold has `held_volumes`.

    def assume(self, pod: Pod, row: Row) -> None:
        for choice in pod.held_volumes:
            self.state.tracker(Storage).hold(choice)

    def forget(self, pod: Pod, row: Row) -> None:
        for choice in pod.held_volumes:
            self.state.tracker(Storage).release(choice)


def volumes_to_hold(
    state: ClusterState, pod: Pod, reservations: Iterable[Reservation]
) -> tuple[Choice, ...]:
    """Those of the pod's choices that another pod could spoil."""
    if found := tuple(_lasting(pod, reservations)):
        state.tracker(HeldVolumes)
    return found


def _lasting(pod: Pod, reservations: Iterable[Reservation]) -> Iterator[Choice]:
    chosen = (c for e in reservations if isinstance(e, VolumeReservation) for c in e.choices)
    for claim, volume, node, _ in chosen:
        if claim.owner_uid != pod.uid:
            # Whichever pod comes first has a claim for many nodes provisioned, on its own node.
            if volume or not claim.demand.access.is_for_many_nodes:
                yield Choice(claim, volume, node, _ignore)
        elif volume:  # Any pod of its kind may take the hold, so the volume is no one claim's.
            yield Choice(replace(claim, key=_NO_CLAIM), volume, node, _ignore)


def _ignore() -> None:
    """No binding waits for a hold's claims."""
