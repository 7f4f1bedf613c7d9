import random

import numpy as np
import pytest

from berth.pods.cache.all_rows import AllRows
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


@pytest.mark.parametrize(
    "size", [3, 1000, 7910, 3**26, 2**42 - 1, 2**42, 2**42 + 1, 2**46 - 1, 2**46, 2**56 - 1]
)
def test_a_whole_percent_is_exact_for_a_node_of_any_size(size):
    table = NodeTable()
    table.add(parse(node("a", memory=str(size))))
    borders = [size * percent // 100 + step for percent in range(101) for step in (-1, 0, 1)]
    amounts = [each for each in borders if 0 <= each <= size]

    for view in table, AllRows(table).up_to_date():
        found = view.percent("memory", np.array(amounts))
        assert found.tolist() == [each * 100 // size for each in amounts]


@pytest.mark.parametrize("size", [1000, 2**46 - 1, 2**56])
def test_every_view_agrees_on_what_is_left_as_pods_come_and_go(size):
    generator, table, charges = random.Random(size), NodeTable(), []
    for number, memory in enumerate([size, size // 3, size // 7, size]):
        table.add(parse(node(f"n{number}", memory=str(memory))))
    whole = AllRows(table)

    for _ in range(300):
        for _ in range(generator.choice([1, 1, 1, 7])):
            if charges and generator.random() < 0.55:
                table.charge(*charges.pop(generator.randrange(len(charges))), -1)
            else:
                amount = generator.choice([1, size // 9, size // 9, 2**63])
                charges.append((generator.choice(table.rows), (("memory", amount),)))
                table.charge(*charges[-1], 1)
        amount = generator.choice([1, size // 7, size // 7 + 1, size])
        left = [row.left("memory", "memory", amount) for row in table]
        lacks = [row.lacks("memory", amount) for row in table]
        for view in table, whole.up_to_date():
            assert view.left("memory", "memory", amount).tolist() == left
            assert np.broadcast_to(view.lacks("memory", amount), 4).tolist() == lacks
