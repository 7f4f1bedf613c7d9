"""Times `berth simulate` on a garden of 10,000 Shoots and 500 Seeds."""

import random
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.offline import RUNS, run_berth
from testbed.garden import gardener_config, profile, seed, shoot
from testbed.objects import Manifest

_SHOOTS, _SEEDS, _TARGET_SECONDS = 10_000, 500, 2
_PROVIDERS = ("aws", "azure", "gcp")
_REGIONS = [
    f"{area}-{side}-{number}"
    for area in ("ap", "eu", "sa", "us")
    for side in ("central", "east", "north", "south", "west")
    for number in (1, 2, 3)
]
# The strategy, and each seed's capacity.
_GARDENS = {
    "SameRegion": ("SameRegion", 40),
    "MinimalDistance": ("MinimalDistance", 40),
    "MinimalDistance, room for half": ("MinimalDistance", 10),
}


def _seed(number: int, capacity: int, draw: random.Random) -> Manifest:
    region = draw.choice(_REGIONS)
    return seed(
        f"seed-{number}",
        region,
        draw.choice(_PROVIDERS),
        capacity,
        zones=tuple(region + letter for letter in "abc"[: draw.choice((2, 3, 3))]),
        metadata={"labels": {"name": f"seed-{number}", "tier": draw.choice("ab")}},
        taints=[{"key": "protected"}] if draw.random() < 0.1 else [],
        networks={"pods": f"2001:db8:{number:x}::/48", "services": "10.2.0.0/16"},
        dns={"defaults": [{"domain": "example.com"}]},
    )


def _shoot(number: int, draw: random.Random) -> Manifest:
    """No two are alike, in their networks and their domain at least."""
    name, region = f"shoot-{number}", draw.choice(_REGIONS)
    avoid = {"key": "name", "operator": "NotIn", "values": [f"seed-{draw.randrange(_SEEDS)}"]}
    failure = {"failureTolerance": {"type": draw.choice(("node", "zone"))}}
    return shoot(
        name,
        region,
        draw.choice(_PROVIDERS),
        [{"name": "pool", "zones": [f"{region}a"]}],
        networking={
            "nodes": f"10.{number >> 8}.{number & 255}.0/24",
            "pods": f"2001:db9:{number:x}::/48" if draw.random() < 0.2 else "100.96.0.0/11",
            "services": "100.64.0.0/13",
        },
        dns={"domain": f"{name}.dev.example.com"},
        controlPlane={"highAvailability": failure},
        seedSelector={"matchExpressions": [avoid]} if draw.random() < 0.2 else {},
        tolerations=[{"key": "protected"}] if draw.random() < 0.2 else [],
    )


def report_shoots(scale: float = 1.0) -> Iterator[tuple[str, str, str]]:
    """Rows of what was measured, the median of several whole commands, and the target."""
    shoots, seeds = int(_SHOOTS * scale), max(1, int(_SEEDS * scale))
    for title, (strategy, capacity) in _GARDENS.items():
        draw = random.Random(1)
        items = [gardener_config(strategy), profile()]
        items += (_seed(number, capacity, draw) for number in range(seeds))
        items += (_shoot(number, draw) for number in range(shoots))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "garden.json").write_bytes(msgspec.json.encode(items))
            runs = [run_berth("simulate", str(path), "-o", "json") for _ in range(RUNS)]
        results = [msgspec.json.decode(output) for output, _, _ in runs]
        placed = Counter(each["seed"] for each in results[0]["shoots"] if each["seed"])
        assert len(results[0]["shoots"]) == shoots and max(placed.values()) <= capacity
        whole = statistics.median(seconds for _, seconds, _ in runs)
        deciding = statistics.median(each["summary"]["decideSeconds"] for each in results)
        yield (
            f"{shoots:,} Shoots over {seeds:,} Seeds, {title}",
            f"{whole:.2f} s, {deciding:.2f} s of it deciding; {placed.total():,} placed",
            f"{_TARGET_SECONDS} s" + ("" if whole <= _TARGET_SECONDS else " **missed**"),
        )
