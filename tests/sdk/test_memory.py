"""A process that asks many questions keeps no engine that has answered."""

import gc
from pathlib import Path

import berth
from berth.pods.cache.state import ClusterState

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def engines():
    gc.collect()
    return sum(isinstance(each, ClusterState) for each in gc.get_objects())


def test_an_engine_is_freed_with_its_answer():
    before, cluster = engines(), berth.load(EXAMPLES / "stranded.yaml")

    assert cluster.simulate().pods and cluster.consolidate().moves
    del cluster
    assert engines() <= before
