"""Each filter's rule and words, as Gardener's source has them."""

import pytest

from testbed.garden import NAMESPACE, VERSION, profile, seed, shoot
from testbed.objects import manifest
from tests.shoots.placing import explanation, outcome, outcomes

STOP = "shoot.gardener.cloud/emergency-stop-reconciliations"
ZONAL = {"highAvailability": {"failureTolerance": {"type": "zone"}}}
IN_ZONE_1 = [{"zones": ["1"]}]
UNUSABLE = "none of the 1 seeds is valid for scheduling (not deleting, visible and ready)"


def labelled(name, **labels):
    return seed(name, metadata={"labels": labels})


def zoned(name, mode, *zones, **more):
    return seed(name, zones=zones, settings={"zoneSelection": {"mode": mode}}, **more)


def owning(name, domain, **more):
    return seed(name, dns={"defaults": [{"domain": domain}]}, **more)


def conditions(**statuses):
    return {"conditions": [{"type": name, "status": each} for name, each in statuses.items()]}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def ineligible(reason):
    return f"0/1 seed cluster candidate(s) are eligible for scheduling: {{a => {reason}}}"


USABLE = {
    "deleting": (seed("a", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}), False),
    "invisible": (seed("a", settings={"scheduling": {"visible": False}}), False),
    "empty scheduling settings hide it": (seed("a", settings={"scheduling": {}}), False),
    "absent scheduling settings do not": (seed("a", settings={}), True),
    "never reconciled": (seed("a", status={"lastOperation": None}), False),
    "any last operation will do": (seed("a", status={"lastOperation": {"state": "Error"}}), True),
    "gardenlet unknown": (seed("a", status=conditions(GardenletReady="Unknown")), False),
    "gardenlet missing": (seed("a", status=conditions()), False),
    "backup without its condition": (seed("a", backup={}), False),
    "backup ready": (
        seed("a", backup={}, status=conditions(GardenletReady="True", BackupBucketsReady="True")),
        True,
    ),
    "other conditions are ignored": (
        seed("a", status=conditions(GardenletReady="True", BackupBucketsReady="False")),
        True,
    ),
}


@pytest.mark.parametrize(("candidate", "usable"), USABLE.values(), ids=USABLE)
def test_usable(candidate, usable):
    assert outcome(candidate, shoot("s")) == ("a" if usable else UNUSABLE)


CASES = {
    "no seeds": ([shoot("s")], UNUSABLE.replace("1", "0")),
    "no profile named": (
        [seed("a"), shoot("s", cloudProfile=None)],
        "could not determine cloudprofile from shoot",
    ),
    "the older profile field": (
        [seed("a"), shoot("s", cloudProfile=None, cloudProfileName="profile")],
        "a",
    ),
    "profile missing": (
        [seed("a"), shoot("s", cloudProfile={"name": "gone"})],
        'CloudProfile.core.gardener.cloud "gone" not found',
    ),
    "the profile's selector comes first": (
        [
            profile(matchLabels={"env": "prod"}),
            seed("a"),
            shoot("s", seedSelector={"matchLabels": {"x": "y"}}),
        ],
        "none out of the 1 seeds has the matching labels required by seed selector of "
        "'CloudProfile' (selector: 'env=prod')",
    ),
    "the selector is printed as Kubernetes prints it, and N is what entered": (
        [
            seed("a"),
            seed("hidden", settings={"scheduling": {}}),
            shoot(
                "s",
                seedSelector={
                    "matchLabels": {"m": "1"},
                    "matchExpressions": [
                        expression("z", "In", "b", "a"),
                        expression("n", "NotIn", "x"),
                        expression("b", "DoesNotExist"),
                        expression("a", "Exists"),
                    ],
                },
            ),
        ],
        "none out of the 1 seeds has the matching labels required by seed selector of "
        "'Shoot' (selector: 'a,!b,m=1,n notin (x),z in (a,b)')",
    ),
    "a selector picks": (
        [
            labelled("a", t="1"),
            labelled("b", t="2"),
            shoot("s", seedSelector={"matchLabels": {"t": "2"}}),
        ],
        "b",
    ),
    "an empty selector matches all": ([seed("a"), shoot("s", seedSelector={})], "a"),
    "another provider": (
        [seed("a", provider="gcp"), shoot("s")],
        'none out of the 1 seeds has a matching provider for "aws"',
    ),
    "providerTypes do not imply the Shoot's own": (
        [profile(providerTypes=["gcp"]), seed("a"), shoot("s")],
        'none out of the 1 seeds has a matching provider for "aws"',
    ),
    "the Shoot's providerTypes are never read": (
        [seed("a"), shoot("s", seedSelector={"providerTypes": ["gcp"]})],
        "a",
    ),
    "two zones are too few": (
        [seed("a", zones=("1", "2")), shoot("s", controlPlane=ZONAL)],
        "none of the 1 seeds has at least 3 zones for hosting a shoot control plane with failure "
        "tolerance type 'zone'",
    ),
    "zone tolerance skips zone selection": (
        [zoned("a", "Enforce", "2", "3", "4"), shoot("s", workers=IN_ZONE_1, controlPlane=ZONAL)],
        "a",
    ),
    "control plane zones must all be there": (
        [seed("a", zones=("1",)), shoot("s", controlPlane={"zones": ["2", "1"]})],
        "none of the 1 seeds contains all requested control plane zones [2 1]",
    ),
    "control plane zones override the mode": (
        [zoned("a", "Enforce", "2"), shoot("s", workers=IN_ZONE_1, controlPlane={"zones": ["2"]})],
        "a",
    ),
    "Enforce": (
        [zoned("a", "Enforce", "2"), shoot("s", workers=IN_ZONE_1)],
        "none of the 1 seeds has any zone overlap with the shoot's worker pool zones "
        "(zone selection mode: Enforce)",
    ),
    "Enforce with no worker zones": ([zoned("a", "Enforce", "2"), shoot("s")], "a"),
    "Prefer falls back": ([zoned("a", "Prefer", "2"), shoot("s", workers=IN_ZONE_1)], "a"),
    "Prefer gives way even to a seed that fails later": (
        [zoned("p", "Prefer", "2"), seed("a", capacity=0), shoot("s", workers=IN_ZONE_1)],
        ineligible("seed does not have available capacity for shoots"),
    ),
    "access restrictions": (
        [
            seed("a", accessRestrictions=[{"name": "eu"}]),
            shoot("s", accessRestrictions=[{"name": "eu"}, {"name": "de"}]),
        ],
        "none of the 1 seeds supports the access restrictions configured in the shoot "
        "specification",
    ),
    "a default domain picks its seed": (
        [seed("a"), owning("b", "g.io"), shoot("s", dns={"domain": "s.dev.g.io"})],
        "b",
    ),
    "a default domain must have the Project's name": (
        [
            manifest(VERSION, "Project", "team", spec={"namespace": NAMESPACE}),
            owning("a", "g.io"),
            shoot("s", dns={"domain": "s.dev.g.io"}),
        ],
        'none of the 1 seeds support the domain "s.dev.g.io" configured in the shoot specification',
    ),
    "a domain whose owner is out counts as custom": (
        [seed("a"), owning("b", "g.io", provider="gcp"), shoot("s", dns={"domain": "x.g.io"})],
        "a",
    ),
    "a suffix must be a whole label": (
        [owning("a", "g.io"), shoot("s", dns={"domain": "x.big.io"})],
        "a",
    ),
    "emergency stop": (
        [seed("a", metadata={"annotations": {STOP: "true"}}), shoot("s")],
        "none of the 1 seeds have enabled shoot reconciliations currently",
    ),
    "only exactly true stops": (
        [seed("a", metadata={"annotations": {STOP: "True"}}), shoot("s")],
        "a",
    ),
    "each seed's first failure, by name": (
        [seed("b", capacity=0, taints=[{"key": "k"}]), seed("a", capacity="0"), shoot("s")],
        "0/2 seed cluster candidate(s) are eligible for scheduling: {a => seed does not have "
        "available capacity for shoots, b => shoot does not tolerate the seed's taints}",
    ),
    "status.capacity is not read": (
        [seed("a", status={"capacity": {"shoots": 0}}), shoot("s")],
        "a",
    ),
    "capacity is a quantity": ([seed("a", capacity="1k"), shoot("s")], "a"),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_filters(objects, expected):
    assert outcome(*objects) == expected


TAINTS = {
    "no toleration": ({"key": "k"}, [], False),
    "a bare taint takes any value": ({"key": "k"}, [{"key": "k", "value": "v"}], True),
    "a value must be equal": ({"key": "k", "value": "v"}, [{"key": "k"}], False),
    "absent reads as empty": ({"key": "k", "value": ""}, [{"key": "k"}], True),
    "the last of a key wins": (
        {"key": "k", "value": "v"},
        [{"key": "k", "value": "v"}, {"key": "k", "value": "w"}],
        False,
    ),
}


@pytest.mark.parametrize(("taint", "tolerations", "fits"), TAINTS.values(), ids=TAINTS)
def test_taints(taint, tolerations, fits):
    found = outcome(seed("a", taints=[taint]), shoot("s", tolerations=tolerations))
    assert found == ("a" if fits else ineligible("shoot does not tolerate the seed's taints"))


V6 = {"services": "2001:db8:1::/64", "pods": "2001:db8:2::/64", "nodes": "2001:db8:3::/64"}
DEFAULTS = {"shootDefaults": {"pods": "241.1.0.0/16"}}
NETWORKS = {
    "IPv4 may overlap the seed's": (
        {"pods": "10.1.0.0/16"},
        {"networking": {"pods": "10.1.0.0/16"}},
        "",
    ),
    "IPv6 may not, and host bits are masked": (
        V6,
        {"networking": {"pods": "2001:db8:2::1/47", "services": "2001:db8:1::/112"}},
        'Invalid value: "2001:db8:1::/112": shoot service network intersects with seed service '
        'network Invalid value: "2001:db8:2::1/47": shoot pod network intersects with seed pod '
        'network Invalid value: "2001:db8:2::1/47": shoot pod network intersects with seed node '
        "network",
    ),
    "neighbours do not overlap": (V6, {"networking": {"pods": "2001:db8:2:1::/64"}}, ""),
    "the VPN's range": (
        {},
        {"networking": {"nodes": "fd8f::/16"}},
        'Invalid value: "fd8f::/16": node network intersects with default vpn network '
        "(fd8f:6d53:b97a:1::/96)",
    ),
    "a default is checked": (
        DEFAULTS,
        {},
        'Invalid value: "241.1.0.0/16": pod network intersects with reserved seed pod network '
        "mapping range (241.0.0.0/8)",
    ),
    "a Shoot without workers takes no pod default": (DEFAULTS, {"workers": []}, ""),
    "nor one of another family": (DEFAULTS, {"networking": {"ipFamilies": ["IPv6"]}}, ""),
    "nor one with its own": (DEFAULTS, {"networking": {"pods": "10.0.0.0/8"}}, ""),
    "the status's lists are required": (
        {},
        {"status": {"networking": {"nodes": ["244.0.0.0/24"]}}},
        'Invalid value: "244.0.0.0/24": node network intersects with reserved shoot pod network '
        "mapping range (244.0.0.0/8) Required value: services is required Required value: pods is "
        "required",
    ),
    **{
        f"{cidr} is no CIDR": (
            {},
            {"networking": {"pods": cidr}},
            f'Invalid value: "{cidr}": pod network is not a valid CIDR',
        )
        for cidr in ("10.0.0.0/33", "10.0.0.1", "10.0.0.0/255.0.0.0", "10.0.0/8", "")
    },
}


@pytest.mark.parametrize(("networks", "asked", "errors"), NETWORKS.values(), ids=NETWORKS)
def test_networks(networks, asked, errors):
    found = outcome(seed("a", networks=networks), shoot("s", **asked))
    assert found == (ineligible(f"invalid networks: [{errors}]") if errors else "a")


def test_a_namespaced_profile_is_read_from_its_status_or_else_its_parent():
    def namespaced(name, **status):
        spec = {"parent": {"kind": "CloudProfile", "name": "profile"}}
        return manifest(
            VERSION, "NamespacedCloudProfile", name, NAMESPACE, spec=spec, status=status
        )

    def using(name):
        return shoot(name, cloudProfile={"kind": "NamespacedCloudProfile", "name": name})

    assert outcomes(
        *(labelled(name, id=name) for name in "abc"),
        profile(matchLabels={"id": "c"}),
        namespaced("merged", cloudProfileSpec={"seedSelector": {"matchLabels": {"id": "b"}}}),
        namespaced("bare"),
        *map(using, ("merged", "bare", "profile")),
    ) == {
        "merged": "b",
        "bare": "c",
        "profile": 'NamespacedCloudProfile.core.gardener.cloud "profile" not found',
    }


def test_a_malformed_object_fails_only_what_depends_on_it():
    bad_selector = {"matchExpressions": [expression("k", "Near")]}
    objects = (
        seed("a", networks={"pods": "nonsense"}),
        seed("b", capacity=2),
        profile("broken", **bad_selector),
        shoot("assigned", region=5, seedName="b"),
        shoot("bad-selector", seedSelector=bad_selector),
        shoot("bad-profile", cloudProfile={"name": "broken"}),
        shoot("s"),
        shoot("t"),
    )
    cause = 'spec.seedSelector.matchExpressions[0].operator: unsupported value "Near"'

    assert outcomes(*objects) == {
        "bad-selector": f"berth cannot read this Shoot: {cause}",
        "bad-profile": f"berth cannot read CloudProfile broken: {cause}",
        "s": "b",
        "t": ineligible("seed does not have available capacity for shoots").replace("{a", "{b"),
    }
    reason = 'berth cannot read it: spec.networks.pods: "nonsense" is not a valid CIDR'
    assert explanation(*objects).verdicts[0].reason == reason
