"""Options that the offline commands share."""

import time
from datetime import datetime

import click


def _parse_now(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    if text is None:
        return time.time()
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is not None:
            return moment.timestamp()
    except ValueError:
        pass
    raise click.BadParameter(f'"{text}" is not an RFC 3339 time, such as 2026-01-05T09:00:00Z')


config_option = click.option(
    "--config",
    "config_paths",
    metavar="FILE",
    multiple=True,
    help="A KubeSchedulerConfiguration. Without one, the default profile takes every pod.",
)
now_option = click.option(
    "--now", metavar="RFC3339", callback=_parse_now, help="The time to decide at. Default: now."
)
