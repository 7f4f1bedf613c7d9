import random

import numpy as np
import pytest

from berth.pods.cache.table import NodeTable
from berth.pods.framework.score_cache import Baseline
from testbed.objects import node
from tests.helpers import parse


def test_the_best_rows_are_followed_as_totals_rise_and_fall():
    generator = random.Random(1)
    totals = np.zeros(40, dtype=np.int64)
    baseline = Baseline(totals, 0, len(totals))

    for _ in range(5000):
        best = (totals == totals.max()).nonzero()[0].tolist()
        assert (baseline.top(), list(baseline.tied_best())) == (totals.max(), best)
        for _ in range(generator.choice([1, 1, 2, 30])):
            index = generator.choice([generator.choice(best), generator.randrange(len(totals))])
            totals[index] += generator.randint(-3, 3)
            baseline.follow(index, int(totals[index]))


@pytest.mark.parametrize("size", [3, 1000, 2**46 - 1, 2**46, 2**56 - 1])
def test_a_whole_percent_is_exact_for_a_node_of_any_size(size):
    table = NodeTable()
    table.add(parse(node("a", memory=str(size))))
    borders = [size * percent // 100 + step for percent in range(101) for step in (-1, 0, 1)]
    amounts = [each * 100 for each in borders if 0 <= each <= size]

    found = table.quotient(np.array(amounts), table.divisor("memory"))

    assert found.tolist() == [each // size for each in amounts]
