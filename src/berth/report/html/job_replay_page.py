"""Writes the report of a replay of jobs."""

from collections.abc import Sequence
from typing import NamedTuple

from berth.api.text import span
from berth.report import job_replay_wording as wording
from berth.report.html.curves import Chart, Series, Tick, chart_of
from berth.report.html.rendering import write_page
from berth.report.job_replay_curves import STEPS, backlog, by_size, in_use
from berth.sdk.replay_figures import LARGE, window_of
from berth.sdk.replay_results import JobReplay

_UNITS = (86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")
_MOST_QUEUES = 50


class Card(NamedTuple):
    """One chart, in words."""

    title: str
    about: str
    across: str
    chart: Chart


def write_report(
    path: str, results: Sequence[JobReplay], change: str, paths: Sequence[str]
) -> None:
    rows = wording.rows_of(results, change)
    queues = sorted({name for row in rows for name in row.result.queues})
    write_page(
        path,
        "job_replay.html",
        paths,
        notes=wording.remarks(results, change),
        kubernetes=results[0].kubernetes_version,
        summary=wording.summary(results, change),
        rows=rows,
        best=min(rows, key=lambda row: (row.result.unfinished, row.result.mean_wait or 0)),
        kinds=_kinds(len(rows), is_compared=len(results) > 1),
        queues=queues[:_MOST_QUEUES] if len(queues) > 1 else [],
        more_queues=len(queues[_MOST_QUEUES:]),
        cards=[*_over_time(rows, results), *_over_sizes(rows, results[0].unit)],
        large=f"{LARGE} {results[0].unit}s",
        wording=wording,
    )


def _kinds(rows: int, is_compared: bool) -> list[str]:
    """Two rows differ in colour. With more, a policy keeps its own and is pale before a change."""
    if rows <= 2:
        return ["series-1", "series-2"][-rows:]
    if is_compared:
        return [f"series-{at // 2}" + " before" * (at % 2 == 0) for at in range(rows)]
    return [f"series-{at}" for at in range(rows)]


def _unit(seconds: float) -> tuple[int, str]:
    return next((each for each in _UNITS if seconds >= 3 * each[0]), _UNITS[-1])


def _over_time(rows: Sequence[wording.Row], results: Sequence[JobReplay]) -> list[Card]:
    schedules = [row.result.schedule for row in rows]
    first, last = window_of([job for each in schedules for job in each])
    # A short trace is drawn to its end. A long one's last job may run alone for weeks.
    latest = max(job.end or last for each in schedules for job in each)
    window = first, max(latest if latest - first < 2 * (last - first) else last, first + 1)
    length, name = _unit(window[1] - first)
    times = [(step + 0.5) * (window[1] - first) / STEPS / length for step in range(STEPS)]

    def chart(lines: list[list[float]]) -> Chart:
        return chart_of([[(0, each[0]), *zip(times, each, strict=True)] for each in lines], "", "")

    across, unit = f"{name.capitalize()} since the first job came", results[0].unit
    sizes = " and ".join(dict.fromkeys(f"{each.capacity:,.0f}" for each in results))
    step = f"Means over {span((window[1] - first) / STEPS)}"
    use, waiting = ([curve(each, window) for each in schedules] for curve in (in_use, backlog))
    return [
        Card(f"{unit[0].upper()}{unit[1:]}s in use", f"{step}, of {sizes}.", across, chart(use)),
        Card("Jobs waiting", f"{step}. Lower is better.", across, chart(waiting)),
    ]


def _over_sizes(rows: Sequence[wording.Row], unit: str) -> list[Card]:
    classes = [by_size(row.result.schedule) for row in rows]
    sizes = sorted({least for each in classes for least in each})
    if len(sizes) < 2:
        return []
    ticks = [Tick(round(100 * at / (len(sizes) - 1), 2), f"{e:,}") for at, e in enumerate(sizes)]

    def card(title: str, about: str, field: str) -> Card:
        waits = [{k: getattr(each[k], field) for k in sorted(each)} for each in classes]
        length, name = _unit(max(wait for each in waits for wait in each.values()))
        lines: list[Series] = [
            [(sizes.index(least), wait / length) for least, wait in each.items()] for each in waits
        ]
        chart = chart_of(lines, "", "")._replace(across=ticks)
        return Card(
            title, f"{about}, in {name}.", f"Jobs of this many {unit}s, up to the next", chart
        )

    return [
        card("Mean wait by size", "From a job's submission to its start", "mean"),
        card("Longest waits by size", "The 99th percentile", "p99"),
    ]
