"""The strategies, distances and the choice among the seeds that are left."""

import pytest

from testbed.garden import profile, region_config, seed, shoot
from tests.shoots.placing import explanation, outcome, outcomes

NEAREST = {"strategy": "MinimalDistance"}
ANY_PROVIDER = profile(providerTypes=["*"])
NO_CANDIDATE = (
    "no matching seed candidate found for Configuration "
    "(Cloud Profile 'profile', Region 'eu-west-1', SeedDeterminationStrategy '{}')"
)


def distances(*objects):
    return {each.seed.name: each.distance for each in explanation(*objects, **NEAREST).verdicts}


def test_same_region_needs_both_provider_and_region():
    seeds = seed("a", "eu-west-2"), seed("b", provider="gcp")
    assert outcome(ANY_PROVIDER, *seeds, shoot("s")) == NO_CANDIDATE.format("SameRegion")
    assert outcome(ANY_PROVIDER, *seeds, seed("c"), shoot("s")) == "c"


@pytest.mark.parametrize("strategy", ["SameRegion", "MinimalDistance"])
def test_a_testing_shoot_takes_its_provider_in_any_region(strategy):
    objects = ANY_PROVIDER, seed("a", provider="gcp"), shoot("s", purpose="testing")
    assert outcome(*objects, strategy=strategy) == NO_CANDIDATE.format(strategy)
    assert outcome(*objects, seed("b", "us-east-1"), seed("c"), strategy=strategy) == "b"


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        ("eu-west-1", {"eu-west-2": 2, "eu-central-1": 2, "us-west-1": 4, "eu-de-1": 5}),
        ("eu-west-1", {"eu-west-1": 0, "us-east-1": 6}),
        ("ap-southeast-1", {"ap-northeast-1": 2, "ap-south-1": 8}),
        ("westeurope", {"northeurope": 2, "westus": 10, "germanywestcentral": 26}),
    ],
)
def test_distance_by_name(region, expected):
    assert distances(*(seed(name, name) for name in expected), shoot("s", region)) == expected


def test_another_provider_is_two_further():
    objects = ANY_PROVIDER, seed("a", "us-west-1"), seed("b", provider="gcp"), shoot("s")
    assert distances(*objects) == {"a": 4, "b": 2}
    assert outcome(*objects, **NEAREST) == "b"


SEEDS = seed("home", capacity=0), seed("next", "eu-west-2"), seed("far", "us-east-1")
ENTRIES = {
    "it overrides the names": ("us-east-1: 5\neu-west-2: 6", "far"),
    "an unlisted region is left out": ("us-east-1: 900", "far"),
    "no listed seed survives": ("mars: 1", "next"),
    "an empty entry": ("", "next"),
    "only a comment": ("# none", "next"),
}


@pytest.mark.parametrize(("entry", "expected"), ENTRIES.values(), ids=ENTRIES)
def test_region_config(entry, expected):
    config = region_config({"eu-west-1": entry}, profiles="other, profile")
    assert outcome(*SEEDS, config, shoot("s"), **NEAREST) == expected


def test_the_own_region_is_nearest_unless_it_is_listed():
    objects = seed("home"), seed("far", "us-east-1"), shoot("s")
    assert distances(*objects, region_config({"eu-west-1": "us-east-1: 1"})) == {
        "home": 0,
        "far": 1,
    }
    listed = region_config({"eu-west-1": "{us-east-1: 1, eu-west-1: 2}"})
    assert outcome(*objects, listed, **NEAREST) == "far"


def test_which_region_config_counts():
    far, near = {"eu-west-1": "us-east-1: 1"}, {"eu-west-1": "eu-west-2: 1"}
    elsewhere = region_config(far)
    elsewhere["metadata"]["namespace"] = "default"
    backwards = region_config({"us-east-1": "eu-west-1: 0"})
    for ignored in elsewhere, backwards, region_config(far, profiles="profile-2"):
        assert outcome(*SEEDS, ignored, shoot("s"), **NEAREST) == "next"
    both = region_config(near, "b"), region_config(far, "a")
    assert outcome(*SEEDS, *both, shoot("s"), **NEAREST) == "far"


@pytest.mark.parametrize("entry", ["[1]", "us-east-1: near", "us-east-1: 1.5", "a: [", "text"])
def test_a_malformed_entry_fails_only_its_region(entry):
    objects = *SEEDS, region_config({"eu-west-1": entry}), shoot("s"), shoot("t", "us-east-1")
    found = outcomes(*objects, **NEAREST)

    assert found["t"] == "far"
    assert found["s"].startswith(
        "failed to determine seed candidates. "
        'Wrong format in region ConfigMap garden/regions, Region "eu-west-1": '
    )


def test_a_full_seed_spills_to_the_next_nearest():
    seeds = (
        seed("home", capacity=1),
        seed("next", "eu-west-2", capacity=1),
        seed("far", "us-east-1"),
    )
    found = outcomes(*seeds, *map(shoot, "stu"), **NEAREST)
    assert found == {"s": "home", "t": "next", "u": "far"}


def test_the_fewest_shoots_win_and_every_shoot_counts():
    counted = (
        shoot("migrating", seedName="a", status={"seedName": "b"}),
        shoot("once", seedName="c", status={"seedName": "c"}, namespace="other"),
        shoot("deleting", seedName="b", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        shoot("theirs", seedName="a", schedulerName="other"),
    )
    seeds = seed("a", capacity=1000), seed("b"), seed("c", capacity=2)

    assert outcomes(*seeds, *counted, *map(shoot, "stu")) == {"s": "c", "t": "a", "u": "b"}


def test_the_oldest_shoot_goes_first_and_some_are_left_alone():
    def made(name, day):
        return shoot(name, metadata={"creationTimestamp": f"2026-01-0{day}T00:00:00Z"})

    found = outcomes(
        seed("a", capacity=1),
        shoot("a-draft"),
        made("b-young", 2),
        made("c-old", 1),
        shoot("blank", seedName=""),
        shoot("theirs", schedulerName="other"),
        shoot("hosted", workers=[{"controlPlane": {}}]),
        shoot("deleting", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    )

    assert [name for name, place in found.items() if place == "a"] == ["c-old"]
    assert "blank" not in found
    assert found["theirs"] == 'the Shoot is left to the scheduler "other"'
    assert found["hosted"] == "the Shoot is self-hosted, and needs no seed"
    assert found["deleting"] == "the Shoot is being deleted"
