"""Prints a replay of jobs, and writes its schedule."""

from collections.abc import Iterable, Sequence

import click

from berth.api.codec.writing import whole_file
from berth.api.text import printable
from berth.cli.views.terminal import MOST_ROWS, Terminal, echo_json, say_version
from berth.planning.job_replay.job_csv import as_cell, csv_lines
from berth.report import job_replay_wording as wording
from berth.sdk.replay_figures import LARGE
from berth.sdk.replay_results import JobReplay, PolicyReplay


def show(results: Sequence[JobReplay], change: str, output: str) -> None:
    """A second result is that with the change."""
    for remark in wording.remarks(results, change):
        click.echo(printable(remark), err=True)
    if output == "json":
        compared = {"compared": results[1].to_dict()} if results[1:] else {}
        echo_json(results[0].to_dict() | compared)
        return
    page, rows = Terminal(), wording.rows_of(results, change)
    titles = [each.upper() for each in wording.TITLES]
    page.line(f"{wording.summary(results, change)}.", "bold")
    page.table(("POLICY", *titles), ((title, *wording.cells(e)) for title, e in rows))
    queues = sorted({name for _, each in rows for name in each.queues})
    if len(queues) > 1:
        by_queue: Iterable[Sequence[str | int]] = (
            (name, title, figures.jobs, *wording.cells(figures))
            for name in queues[:MOST_ROWS]
            for title, each in rows
            if (figures := each.queues.get(name))
        )
        page.table(("QUEUE", "POLICY", "JOBS", *titles), by_queue)
        page.left_out(len(queues))
    if estimated := [(title, e.start_estimates) for title, e in rows if e.start_estimates]:
        page.table(
            ("POLICY", *(each.upper() for each in wording.ESTIMATE_TITLES)),
            ((title, *wording.estimate_cells(each)) for title, each in estimated),
        )
    page.line()
    page.line(f"A large job has {LARGE} {results[0].unit}s or more.", "dim")
    say_version(results[0].kubernetes_version)


def write_schedule(path: str, result: PolicyReplay) -> None:
    rows = ((as_cell(each.job), each.submit, each.start, each.end) for each in result.schedule)
    with whole_file(path) as file:
        file.write(csv_lines([("job", "submit", "start", "end"), *rows]))
    click.echo(f"wrote {printable(path)}", err=True)
