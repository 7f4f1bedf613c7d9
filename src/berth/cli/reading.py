"""Reads a command's files, with a progress bar, notes and errors on standard error."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from berth.api.documents import Progress
from berth.api.errors import InputError, Problem
from berth.cli.text import printable
from berth.offline.loading import MAX_PROBLEMS, Inputs, load_files

_WORTH_A_BAR = 2 * 2**20


@contextmanager
def bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        report("error", error.problems)
        if len(error.problems) >= MAX_PROBLEMS:
            click.echo(f"stopped after {len(error.problems)} problems", err=True)
        sys.exit(2)


def report(level: str, problems: Sequence[Problem]) -> None:
    for problem in problems[:MAX_PROBLEMS]:
        click.echo(f"{level}: " + "\n".join(map(printable, str(problem).split("\n"))), err=True)


def read_inputs(paths: Sequence[str], config_paths: Sequence[str]) -> Inputs:
    # Loading makes millions of objects and no garbage, so collecting would only walk them again.
    gc.disable()
    with ExitStack() as bar:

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
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()

    report("warning", inputs.warnings)
    if inputs.skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in inputs.skipped.most_common())
        click.echo(printable(f"skipped {inputs.skipped.total()} object(s): {kinds}"), err=True)
    if inputs.replaced:
        click.echo(f"{inputs.replaced} object(s) were given again; the later copy stands", err=True)
    return inputs
