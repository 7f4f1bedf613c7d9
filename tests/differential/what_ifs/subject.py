"""berth's verdict on a change that was played, from the objects as they were before it."""

import json

from berth.api.registry import KINDS
from berth.offline.pruning import prune
from tests.helpers import run_cli


def as_snapshot(objects):
    """What `berth snapshot` keeps of them."""
    for each in objects:
        if kind := KINDS.get((each["apiVersion"], each["kind"])):
            yield json.loads(prune(kind, json.dumps(each).encode()))


def ask(played, objects, folder):
    """The command's exit code and verdict."""
    cluster, release = folder / "cluster.json", folder / "release.json"
    cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}))
    if played["drain"]:
        words = "simulate", cluster, "--drain", played["drain"], "--fail-on-pending"
        words += ("--delete-emptydir-data",)
    else:
        release.write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": played["release"]})
        )
        words = "diff", release, "-f", cluster, "-n", played["namespace"]
    result = run_cli(*words, "-o", "json")
    assert result.exit_code in (0, 1), result.stderr
    return result.exit_code, json.loads(result.stdout)["verdict"]
