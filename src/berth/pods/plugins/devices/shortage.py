"""The numbers behind "cannot allocate all claims", for a person."""

from berth.api.device_claims import ResourceClaim
from berth.pods.plugins.devices.demand import Ask, Lens
from berth.pods.plugins.devices.inventory import Inventory
from berth.pods.plugins.devices.pools import Pool
from berth.pods.views import Mask


def describe_shortage(
    claims: list[ResourceClaim], lens: Lens, inventory: Inventory, rejected: Mask
) -> str:
    nodes = inventory.state.nodes
    reach = [inventory.pools(nodes.row(index)) for index in rejected.nonzero()[0].tolist()]
    if not any(reach):
        return "no ResourceSlice offers devices there"
    parts = []
    for ask in (ask for asks in lens.steps for ask in asks):
        counts = [_count(ask, pools, lens, inventory) for pools in reach]
        matching, free = (_span(each) for each in zip(*counts, strict=True))
        option, claim = ask.option, claims[ask.claim]
        agreed = [claim.spec.requests.constraints[each] for each in option.matched]
        parts.append(
            f"claim {claim.name}, request {option.name} needs {option.count or 'all'}"
            f" of class {option.class_name}"
            + (f" with the same {' and '.join(agreed)}" if agreed else "")
            + f": {matching} match, {free} free"
        )
    return "; ".join(parts)


def _count(ask: Ask, pools: list[Pool], lens: Lens, inventory: Inventory) -> tuple[int, int]:
    matching = [
        device
        for pool in pools
        for device, look in zip(pool.devices, lens.looks(pool), strict=True)
        if look.verdicts[ask.verdict] is True
    ]
    free = sum(ask.option.is_admin or each.id not in inventory.taken for each in matching)
    return len(matching), free


def _span(counts: tuple[int, ...]) -> str:
    low, high = min(counts), max(counts)
    return str(low) if low == high else f"{low} to {high}"
