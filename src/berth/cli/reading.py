"""Reads a command's files, with a progress bar, notes and errors on standard error."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from berth.api.documents import Progress
from berth.cli.problems import report
from berth.cli.text import printable
from berth.offline.loading import Inputs, load_files

_WORTH_A_BAR = 2 * 2**20


def read_inputs(paths: Sequence[str], config_paths: Sequence[str]) -> Inputs:
    with collector_paused(), ExitStack() as bar:

        def track(name: str, size: int) -> Progress:
            bar.close()
            if size < _WORTH_A_BAR or not sys.stderr.isatty():
                return lambda _: None
            return bar.enter_context(
                click.progressbar(
                    length=size,
                    label=f"Reading {printable(name)}",
                    file=sys.stderr,
                    update_min_steps=size // 200,
                )
            ).update

        inputs = load_files(paths, config_paths, track)
    announce(inputs)
    return inputs


@contextmanager
def collector_paused() -> Iterator[None]:
    """Loading makes millions of objects and no garbage: collecting would only walk them again."""
    gc.disable()
    try:
        yield
        gc.freeze()
        gc.set_threshold(200_000)
    finally:
        gc.enable()


def announce(inputs: Inputs) -> None:
    report("warning", inputs.warnings)
    if inputs.skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in inputs.skipped.most_common())
        click.echo(printable(f"skipped {inputs.skipped.total()} object(s): {kinds}"), err=True)
    if inputs.replaced:
        click.echo(f"{inputs.replaced} object(s) were given again; the later copy stands", err=True)
