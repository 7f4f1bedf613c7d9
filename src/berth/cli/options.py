"""Options that several commands share."""

import io
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from berth.api.feature_gates import VERSIONS

F = TypeVar("F", bound=Callable[..., None])

_INPUT_NAME = re.compile(r"\.(json|ya?ml|csv)(\.gz)?$", re.IGNORECASE)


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


def cluster_options(command: F) -> F:
    kubeconfig = click.option(
        "--kubeconfig", default="", metavar="FILE", help="Default: $KUBECONFIG, or ~/.kube/config."
    )
    context = click.option(
        "--context", default="", metavar="NAME", help="The kubeconfig's context."
    )
    return kubeconfig(context(command))


_config_option = click.option(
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
_now_option = click.option(
    "--now",
    metavar="RFC3339",
    callback=_parse_now,
    help="The time to decide at. Default: a snapshot's own, or now.",
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table"
)
seed_option = click.option(
    "--seed", type=int, default=0, show_default=True, help="Breaks ties between nodes."
)
unmodelled_option = click.option(
    "--allow-unmodelled",
    "allowed",
    metavar="KIND",
    multiple=True,
    callback=lambda _context, _option, texts: tuple(k for each in texts for k in each.split(",")),
    help="Pass although berth cannot model objects of this kind, or of `all` kinds. Repeatable.",
)


_gates_option = click.option(
    "--feature-gates",
    metavar="NAME=BOOL,...",
    multiple=True,
    help="Those that kube-scheduler is given.",
)
_plugins_option = click.option(
    "--enable-admission-plugins",
    "admission_plugins",
    type=click.Choice(["ExtendedResourceToleration"]),
    multiple=True,
    help="One that the API server runs. Default: as the cluster's pods show.",
)


def kubernetes_version_option(default: str) -> Callable[[F], F]:
    about = f"Follow this version of Kubernetes. Default: {default}."
    return click.option("--kubernetes-version", type=click.Choice(VERSIONS), help=about)


def source_options(command: F) -> F:
    """Each field of a `Source` but its paths."""
    command = kubernetes_version_option("the cluster's")(_gates_option(_plugins_option(command)))
    return cluster_options(_config_option(_now_option(command)))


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


def _check_path(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if text in ("", "-"):
        raise click.BadParameter("give a file, such as report.html")
    # With the name forgotten, the option would take the first input and write over it.
    if _INPUT_NAME.search(text):
        raise click.BadParameter(f"{text} is named like an input; give one such as report.html")
    check_writable(text, "report.html")
    sys.stdout, sys.stderr = _outliving_its_reader(sys.stdout), _outliving_its_reader(sys.stderr)
    return text


class _Pipe(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _outliving_its_reader(stream: TextIO) -> TextIO:
    """The report is written last, and `| head` must not end the command before that."""
    with suppress(OSError, AttributeError):  # It is closed, or is no file.
        if stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            return io.TextIOWrapper(pipe, stream.encoding, stream.errors)
    return stream


def check_writable(text: str, example: str) -> None:
    """Before the work, whose result would be lost."""
    path = Path(text)
    try:
        if path.is_dir() or text.endswith(os.sep):
            raise click.BadParameter(f"{text} is a folder; give a file, such as {example}")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise click.BadParameter(f"{text} cannot be written: {error.strerror}") from None


report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE.html",
    callback=_check_path,
    help="Also write the result as one web page, which needs no network.",
)
