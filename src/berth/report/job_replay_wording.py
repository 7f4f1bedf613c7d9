"""A replay's figures in words, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.api.text import plural, span
from berth.sdk.replay_results import EstimateFigures, JobReplay, PolicyReplay, ReplayFigures

TITLES = (
    *("mean wait", "median", "p99", "slowdown"),
    *("large p99", "large max", "utilisation", "evictions"),
)
ESTIMATE_TITLES = (
    *("starts estimated", "in range", "sooner", "later", "no range"),
    *("median width", "p90 width", "median wait"),
)
_MOST_REASONS = 5


class Row(NamedTuple):
    """One policy on one set-up."""

    title: str
    result: PolicyReplay


def rows_of(results: Sequence[JobReplay], change: str) -> list[Row]:
    """Each policy as things are, and then with the change if there is one."""
    return [
        Row(f"{name} with {change}" if index else name, result.policies[name])
        for name in results[0].policies
        for index, result in enumerate(results)
    ]


def summary(results: Sequence[JobReplay], change: str) -> str:
    first, *others = (
        f"{plural(each.jobs, 'job')} on {plural(round(each.capacity), each.unit)}"
        for each in results
    )
    return f"Replayed {first}" + "".join(f", and with {change}, {each}" for each in others)


def cells(figures: ReplayFigures) -> list[str]:
    """In the order of `TITLES`."""
    return [
        *map(span, (figures.mean_wait, figures.median_wait, figures.p99_wait)),
        "-" if figures.slowdown is None else f"{figures.slowdown:,.1f}",
        *map(span, (figures.large_p99_wait, figures.large_max_wait)),
        "-" if figures.utilisation is None else f"{figures.utilisation:.1%}",
        f"{figures.evictions:,}",
    ]


def estimate_cells(figures: EstimateFigures) -> list[str]:
    """In the order of `ESTIMATE_TITLES`."""
    counts = figures.within, figures.sooner, figures.later, figures.without_range
    return [
        f"{figures.jobs:,}",
        *(f"{each / figures.jobs:.0%}" if figures.jobs else "-" for each in counts),
        *map(span, (figures.median_width, figures.p90_width, figures.median_wait)),
    ]


def remarks(results: Sequence[JobReplay], change: str) -> list[str]:
    """What the figures leave out, or rest on."""
    found = dict.fromkeys(note for each in results for note in each.warnings)
    found |= dict.fromkeys(_by_reason(results[0].dropped, "dropped"))
    if results[-1].dropped != results[0].dropped:
        found[f"with {change} other jobs are dropped, so the figures are of other jobs"] = None
        found |= dict.fromkeys(_by_reason(results[-1].dropped, f"dropped with {change}"))
    for title, result in rows_of(results, change):
        fate = f"never ended under {title}, and count in no wait"
        found |= dict.fromkeys(_by_reason(result.unfinished_reasons, fate))
    return list(found)


def _by_reason(counts: Mapping[str, int], fate: str) -> Iterator[str]:
    for why, count in list(counts.items())[:_MOST_REASONS]:
        yield f"{plural(count, 'job')} {fate}: {why}"
    if rest := sum(list(counts.values())[_MOST_REASONS:]):
        yield f"{plural(rest, 'more job')} {fate}: -o json has every reason"
