"""`berth queues`."""

from typing import Any

import click

from berth.cli.options import output_option, source_options
from berth.cli.reading import Source
from berth.cli.views import queues_view
from berth.cli.views.terminal import bad_input_exits
from berth.planning.queue_reports import survey_queues


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("-f", "--filename", "more_paths", metavar="PATH", multiple=True, help="As PATH.")
@source_options
@output_option
def queues(paths: tuple[str, ...], more_paths: tuple[str, ...], output: str, **given: Any) -> None:
    """Show cohorts and ClusterQueues as they stand: quota, usage, borrowing and waiting jobs,
    which queues use each flavor, and what each namespace uses, in a queue or not.

    Without a PATH, the live cluster is read."""
    source = Source(paths + more_paths, **given)
    with bad_input_exits():
        inputs, now, _, _ = source.read("queues")
        survey = survey_queues(inputs, now)
    queues_view.show(survey, output, inputs.features.version)
