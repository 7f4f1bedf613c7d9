"""What an autoscaler would add, as a result."""

from berth.planning.what_if.autoscaler import Autoscaler
from berth.sdk.results import PoolGrowth


def growth_of(autoscaler: Autoscaler | None) -> tuple[PoolGrowth, ...]:
    if autoscaler is None:
        return ()
    added, unsized = autoscaler.added, autoscaler.unsized
    return tuple(
        PoolGrowth(pool, tuple(added.get(pool, ())), tuple(map(str, unsized.get(pool, ()))))
        for pool in sorted({*added, *unsized})
    )
