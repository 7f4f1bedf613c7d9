"""Reads load annotations, many at a time. Each is a number, a comma and a time."""

import math
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import chain
from typing import TypeAlias

from berth.api.core.node import parse_stamp
from berth.pods.cache.views import Row

Samples: TypeAlias = Iterator[tuple[float, float | None]]

_NO_TIME = "0"
_WITHOUT_NUMERALS = str.maketrans("", "", "0123456789.+-eE")


def annotations_of(row: Row) -> dict[str, str]:
    return row.node.load.annotations if row.node.load else {}


def read_samples(rows: Sequence[Row], keys: Sequence[str], zone: tzinfo) -> Samples:
    """A value and a time for each key of each row in turn. No time means missing or garbled."""
    numbers, stamps = [], []
    for annotations in map(annotations_of, rows):
        for key in keys:
            number, _, stamp = annotations.get(key, _NO_TIME).partition(",")
            numbers.append(number)
            stamps.append(stamp)
    time_of = {stamp: parse_stamp(stamp, zone) for stamp in set(stamps)}
    return _paired(numbers, list(map(time_of.get, stamps)))


def _paired(numbers: list[str], times: list[float | None]) -> Samples:
    """The numbers are checked all at once, and then by halves if one is garbled."""
    # `float` also takes spaces, words and other scripts' digits.
    if not "".join(numbers).translate(_WITHOUT_NUMERALS):
        try:
            values = list(map(float, numbers))
        except ValueError:
            pass
        else:
            if not values or (min(values) >= 0 and sum(values) < math.inf):
                return zip(values, times, strict=True)
    if not (half := len(numbers) // 2):
        return iter([(0.0, None)])
    return chain(_paired(numbers[:half], times[:half]), _paired(numbers[half:], times[half:]))
