"""Lays out a replay's curves. Places are percentages of the plot, from its top left."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from berth.planning.replay.run import Point

_TICKS = 5
_TAIL = 0.6  # The policies part only once the cluster is nearly full.

Series = list[tuple[float, float]]


class Tick(NamedTuple):
    """A mark on an axis."""

    place: float
    label: str


class Chart(NamedTuple):
    """Curves and their axes."""

    lines: list[str]  # Each as the `points` of a polyline.
    across: list[Tick]
    down: list[Tick]


class _Axis(NamedTuple):
    start: float
    end: float
    step: float

    def place(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    def marks(self) -> list[float]:
        first = math.ceil(round(self.start / self.step, 6))
        return [n * self.step for n in range(first, int(round(self.end / self.step, 6)) + 1)]


def allocated(curves: Sequence[Sequence[Point]]) -> Chart:
    series = [[(0.0, 0.0), *((100 * x, 100 * y) for x, y in curve)] for curve in curves]
    return chart_of(series, "%", "%")


def lost(curves: Sequence[Sequence[Point]], gpus: float) -> Chart:
    """The GPUs left unallocated, of those that the load could have filled."""
    start = _TAIL * min(1, max(point.arrived for curve in curves for point in curve))
    series = [
        [(100 * x, gpus * max(0, min(x, 1) - y)) for x, y in curve if x >= start]
        for curve in curves
    ]
    return chart_of(series, "%", "")


def chart_of(series: list[Series], unit_across: str, unit: str) -> Chart:
    xs, ys = zip(*(point for each in series for point in each), strict=True)
    width, top = max(max(xs) - min(xs), 1), max(*ys, 1)
    across = _Axis(min(xs), min(xs) + width, _round_step(width))
    step = _round_step(top)
    up = _Axis(0, step * math.ceil(round(top / step, 6)), step)
    return Chart(
        [
            " ".join(f"{across.place(x)},{100 - up.place(y):.2f}" for x, y in each)
            for each in series
        ],
        [Tick(across.place(x), f"{x:g}{unit_across}") for x in across.marks()],
        [Tick(100 - up.place(y), f"{y:,g}{unit}") for y in up.marks()],
    )


def _round_step(span: float) -> float:
    power: float = 10 ** math.floor(math.log10(span / _TICKS))
    return next(n * power for n in (1, 2, 5, 10) if span / (n * power) <= _TICKS + 2)
