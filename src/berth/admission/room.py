"""Whether nodes can hold what quota allows.

`Room` answers for flavors that have a topology, by Kueue's arithmetic. Where there is a pod engine,
`gangs` then tries the pods themselves.
"""

from typing import TYPE_CHECKING

from berth.admission.entry import Entry, Footprint
from berth.admission.hierarchy import Hierarchy
from berth.admission.offer import Offer, Part
from berth.admission.topology import Ground, footprint_of

if TYPE_CHECKING:
    from berth.admission.gangs.gangs import Gangs


class Room:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy = hierarchy
        self.ground = Ground()
        self.gangs: Gangs | None = None
        self.shifted_out: set[Entry] = set()  # For the length of a search or a turn.
        # Why the pods of a Workload that another admitted have no room, by its uid.
        self.misfits: dict[str, str] = {}

    def add(self, entry: Entry, sign: int) -> None:
        """The Workload comes onto its nodes, or leaves them."""
        if entry.charge is not None and entry.charge.footprint:
            self.ground.add(entry.charge.footprint, sign)

    def concerns(self, offer: Offer) -> list[Part]:
        is_implied = offer.queue.has_only_topologies
        return [each for each in offer.parts if each.count and (is_implied or each.want.topology)]

    def flavors_of(self, part: Part) -> list[str]:
        return sorted({name for name in part.flavors.values() if self._hierarchy.levels(name)})

    def place(self, offer: Offer, empty: bool = False) -> tuple[Part, str] | None:
        """Notes on the offer where its pods would go, or else gives the part that has no room.

        `empty` asks about nodes that every other Workload has left.
        """
        footprint: Footprint = ()
        ground = self.ground.emptied() if empty else self.ground
        try:
            for part in self.concerns(offer):
                flavors = self.flavors_of(part)
                if len(flavors) != 1:
                    many = f"more than one TAS flavor assigned: {', '.join(flavors)}"
                    return part, many if flavors else "no TAS flavor assigned"
                flavor, levels = (
                    self._hierarchy.flavors[flavors[0]],
                    self._hierarchy.levels(*flavors),
                )
                found = ground.place(part.want, part.count, flavor, levels, part.most_by_node)
                if isinstance(found, str):
                    return part, found
                part.domains = found
                taken = footprint_of(found, flavor.name, part.want.room)
                ground.add(taken)  # So that the next pod set finds it taken.
                footprint += taken
        finally:
            ground.add(footprint, -1)
        offer.footprint = footprint
        return None
