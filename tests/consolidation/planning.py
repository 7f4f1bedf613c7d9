"""Runs `berth consolidate` on manifests, and has the independent checker play its plan."""

import json

from testbed.moves import Player
from tests.helpers import run_cli


def run(objects, *arguments):
    return run_cli("consolidate", "-", *arguments, stdin=json.dumps(objects))


def unchecked(objects, *arguments):
    """For what the checker does not know, such as devices and allowances."""
    result = run(objects, "-o", "json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def plan(objects, *arguments, starts=()):
    found = unchecked(objects, *arguments)
    player = Player(objects, may_move_jobs="jobs" in arguments)
    player.play(found)
    if starts:
        assert found["room"]["starts"], found["room"]["message"]
        player.start(starts, [each["node"] for each in found["room"]["places"]])
    return found


def moves_of(found):
    return [(each["name"], each["from"], each["to"]) for each in found["moves"]]


def pins_of(found):
    return {each["name"]: each["pins"] for each in found["kept"] if each["pins"]}
