"""Options of the commands that read an installer's files."""

import click

from berth.cli.options import F


def version_options(command: F) -> F:
    talos = click.option(
        "--talos-version",
        default="",
        metavar="V",
        help="Such as 1.14 or 1.12.6. Default: what the files need, and at least 1.12.",
    )
    acs = click.option(
        "--acs-version",
        default="",
        metavar="V",
        help="From 0.25 on, --profiling is a default. Default: 0.24, which enforces it.",
    )
    return talos(acs(command))
