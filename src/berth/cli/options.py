"""Options that the offline commands share."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., None])


def _parse_now(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is not None:
            return moment.timestamp()
    except ValueError:
        pass
    raise click.BadParameter(f'"{text}" is not an RFC 3339 time, such as 2026-01-05T09:00:00Z')


def time_to_decide_at(now: float | None, snapshot_time: float | None) -> float:
    return next(each for each in (now, snapshot_time, time.time()) if each is not None)


def cluster_options(command: F) -> F:
    kubeconfig = click.option(
        "--kubeconfig", default="", metavar="FILE", help="Default: $KUBECONFIG, or ~/.kube/config."
    )
    context = click.option(
        "--context", default="", metavar="NAME", help="The kubeconfig's context."
    )
    return kubeconfig(context(command))


config_option = click.option(
    "--config",
    "config_paths",
    metavar="FILE",
    multiple=True,
    help="kube-scheduler's, Kueue's or Gardener's configuration, or a load policy. May be"
    " repeated. Default: a snapshot's, or the defaults.",
)
files_option = click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="A file, a folder or - for standard input, in place of the cluster. May be repeated.",
)
now_option = click.option(
    "--now",
    metavar="RFC3339",
    callback=_parse_now,
    help="The time to decide at. Default: a snapshot's own, or now.",
)
