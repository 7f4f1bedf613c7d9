"""The indexed engine against Gardener's rules written out seed by seed, on random gardens."""

import json
import random
from collections import Counter
from functools import cache
from ipaddress import ip_network

import pytest

from berth.api.gardener.kinds import KINDS
from berth.offline.pruning import prune
from testbed.garden import profile, region_config, seed, shoot
from tests.shoots.placing import explanation, outcomes

REGIONS = "eu-west-1 eu-central-1 eu-de-1 us-east-1 westeurope ap-southeast-1 ap-south-1 x"
CIDRS = "10.0.0.0/8 242.1.0.0/16 2001:db8::/32 2001:db8:1::/48 2001:db8:2::/48 2001:db9::/64"
RESERVED = ["fd8f:6d53:b97a:1::/96", *(f"{first}.0.0.0/8" for first in range(240, 245))]
TABLE = {"eu-west-1": {"us-east-1": 3, "eu-de-1": 3, "x": 9}, "x": {"x": 4, "westeurope": 1}}


def some(draw, values, chance=0.5):
    return [each for each in values if draw.random() < chance]


def random_seed(draw, name):
    networks = {
        use: draw.choice(CIDRS.split()) for use in some(draw, ("pods", "services", "nodes"))
    }
    networks["shootDefaults"] = {
        use: draw.choice(CIDRS.split()) for use in some(draw, ["services"], 0.3)
    }
    return seed(
        name,
        draw.choice(REGIONS.split()),
        draw.choice(("aws", "gcp")),
        draw.choice((None, 0, 1, 2, 4)),
        some(draw, "1234", 0.7),
        metadata={"labels": {key: draw.choice("xy") for key in some(draw, "kl")}},
        networks=networks,
        settings={"zoneSelection": {"mode": draw.choice(("", "Prefer", "Enforce"))}},
        taints=[{"key": key} for key in some(draw, "tu", 0.15)],
        accessRestrictions=[{"name": name} for name in some(draw, "rs")],
        dns={"defaults": [{"domain": each} for each in some(draw, ("g.io", "dev.g.io"), 0.3)]},
    )


def random_shoot(draw, name):
    operators = {"In": ["x"], "NotIn": ["x"], "Exists": [], "DoesNotExist": []}
    terms = [
        {"key": draw.choice("kl"), "operator": each, "values": operators[each]}
        for each in some(draw, operators, 0.12)
    ]
    networking = {use: draw.choice(CIDRS.split()) for use in some(draw, ("nodes", "services"), 0.3)}
    tolerance = {"failureTolerance": {"type": draw.choice(("node", "node", "zone"))}}
    return shoot(
        name,
        draw.choice(REGIONS.split()),
        draw.choice(("aws", "gcp")),
        [{"zones": some(draw, "1234", 0.3)}],
        purpose=draw.choice(("testing", "production", "production")),
        seedSelector={"matchExpressions": terms},
        networking=networking | {"ipFamilies": [draw.choice(("IPv4", "IPv6"))]},
        controlPlane={"highAvailability": tolerance, "zones": some(draw, "12", 0.1)},
        tolerations=[{"key": key} for key in some(draw, "tu")],
        accessRestrictions=[{"name": name} for name in some(draw, "rs", 0.15)],
        dns={"domain": draw.choice((f"{name}.dev.g.io", "own.example", "own.example", "x.g.io"))},
    )


@cache
def edits(a, b):
    if not a or not b:
        return len(a + b)
    return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))


def name_distance(*regions):
    words = "north", "south", "east", "west", "central"
    ours, theirs = sides = [next((w for w in words if w in name), "") for name in regions]
    bases = (n.replace(side, ":", 1) if side else n for n, side in zip(regions, sides, strict=True))
    return 2 * edits(*bases) + (0 if ours == theirs else 2 if ours and theirs else 1)


def selected(labels, term):
    holds = labels.get(term["key"]) in term["values"] if term["values"] else term["key"] in labels
    return holds == (term["operator"] in ("In", "Exists"))


def clashes(asked, networks):
    own = [ip_network(asked[use]) for use in ("nodes", "services") if use in asked]
    if "services" not in asked and (default := networks["shootDefaults"].get("services")):
        own += [ip_network(default)] * (f"IPv{ip_network(default).version}" in asked["ipFamilies"])
    theirs = [cidr for cidr in networks.values() if isinstance(cidr, str) and ":" in cidr]
    avoided = list(map(ip_network, RESERVED + theirs))
    return any(a.version == b.version and a.overlaps(b) for a in own for b in avoided)


def by_zone(want, left):
    def zones(each):
        return set(each["spec"]["provider"]["zones"])

    def without(mode, seeds):
        workers = set(want["provider"]["workers"][0]["zones"])
        apart = [each for each in seeds if workers and not workers & zones(each)]
        out = [each for each in apart if each["spec"]["settings"]["zoneSelection"]["mode"] == mode]
        return [each for each in seeds if each not in out]

    if want["controlPlane"]["highAvailability"]["failureTolerance"]["type"] == "zone":
        return [each for each in left if len(zones(each)) >= 3]
    if want["controlPlane"]["zones"]:
        return [each for each in left if zones(each) >= set(want["controlPlane"]["zones"])]
    return without("Prefer", without("Enforce", left)) or without("Enforce", left)


def by_domain(name, domain, left):
    def domains(each):
        return [default["domain"] for default in each["spec"]["dns"]["defaults"]]

    if not any(domain.endswith(f".{d}") for each in left for d in domains(each)):
        return left
    return [each for each in left if any(domain == f"{name}.dev.{d}" for d in domains(each))]


def by_strategy(want, strategy, left):
    provider, region = want["provider"]["type"], want["region"]
    places = {each["metadata"]["name"]: each["spec"]["provider"] for each in left}
    same = [name for name, place in places.items() if place["type"] == provider]
    if want["purpose"] == "testing":
        return same
    if strategy == "SameRegion":
        return [name for name in same if places[name]["region"] == region]
    table = {region: 0} | TABLE[region] if region in TABLE else {}
    far = {name: table[at["region"]] for name, at in places.items() if at["region"] in table} or {
        name: name_distance(at["region"], region) + 2 * (name not in same)
        for name, at in places.items()
    }
    return [name for name in far if far[name] == min(far.values())]


def finalists(subject, seeds, strategy, usage):
    want = subject["spec"]
    terms = want["seedSelector"]["matchExpressions"]
    left = [e for e in seeds if all(selected(e["metadata"]["labels"], term) for term in terms)]
    left = by_zone(want, left)
    asked = want["accessRestrictions"]
    left = [e for e in left if all(each in e["spec"]["accessRestrictions"] for each in asked)]
    left = [
        each
        for each in by_domain(subject["metadata"]["name"], want["dns"]["domain"], left)
        if not clashes(want["networking"], each["spec"]["networks"])
        and all(taint in want["tolerations"] for taint in each["spec"]["taints"])
        and usage[each["metadata"]["name"]]
        < each["status"].get("allocatable", {}).get("shoots", 99)
    ]
    return sorted(by_strategy(want, strategy, left))


@pytest.mark.parametrize("strategy", ["SameRegion", "MinimalDistance"])
def test_random_gardens(strategy):
    placed = Counter()
    for number in range(25):
        draw, usage = random.Random(number), Counter()
        seeds = [random_seed(draw, f"seed-{i}") for i in range(draw.choice((3, 12, 70)))]
        shoots = [random_shoot(draw, f"s{i:02}") for i in range(40)]
        config = region_config({region: str(table) for region, table in TABLE.items()})
        objects = profile(providerTypes=["*"]), config, *seeds, *shoots

        verdicts = explanation(*objects, name="s00", strategy=strategy).verdicts
        assert [each.seed.name for each in verdicts] == sorted(e["metadata"]["name"] for e in seeds)
        feasible = [each.seed.name for each in verdicts if not each.reason]
        assert feasible == finalists(shoots[0], seeds, strategy, usage)

        found = outcomes(*objects, strategy=strategy)
        for each, place in zip(shoots, found.values(), strict=True):
            expected = min(
                finalists(each, seeds, strategy, usage), key=usage.__getitem__, default=None
            )
            assert (place if " " not in place else None) == expected, (number, each)
            assert "invalid networks: []" not in place and not place.startswith("berth")
            usage[expected] += 1
            placed[expected is not None] += 1

    assert min(placed[True], placed[False]) > 100


def test_a_snapshot_keeps_all_that_decides():
    draw, kinds = random.Random(0), {kind.name: kind for kind in KINDS}
    objects = [
        profile(providerTypes=["*"]),
        region_config({region: str(table) for region, table in TABLE.items()}),
        *(random_seed(draw, f"seed-{i}") for i in range(20)),
        seed("backed-up", backup={"credentialsRef": {"name": "private"}}),
        *(random_shoot(draw, f"s{i:03}") for i in range(200)),
        shoot("migrating", seedName="seed-1", status={"seedName": "seed-2"}),
        shoot("hosted", workers=[{"controlPlane": {"backup": "private"}}]),
        shoot("malformed", networking="calico"),
    ]
    pruned = [prune(kinds[each["kind"]], json.dumps(each).encode()) for each in objects]

    before = outcomes(*objects, strategy="MinimalDistance")
    assert outcomes(*map(json.loads, pruned), strategy="MinimalDistance") == before
    assert b"private" not in b"".join(pruned)
