"""Reads a command's files or its cluster, with progress, notes and errors on standard error."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import click
from msgspec import Raw

from berth.api.codec.documents import Progress, Track
from berth.api.codec.kind import Kind
from berth.api.errors import Problem
from berth.api.text import printable
from berth.cli.collector import collector_paused
from berth.cli.views.terminal import exit_on, report
from berth.offline.inputs.loading import Inputs, load_files
from berth.offline.inputs.version import Asked
from berth.sdk.loaded import Loaded, loaded, notes_on, unplayed_edits

_WORTH_A_BAR = 2 * 2**20
_RARELY = 200_000  # An offline run makes little garbage.
_COUNT_EVERY = 500


@dataclass(frozen=True)
class Source:
    """Files or, where there are none, the live cluster."""

    paths: Sequence[str]
    kubeconfig: str
    context: str
    config_paths: Sequence[str]
    now: float | None
    kubernetes_version: str | None = None
    feature_gates: Sequence[str] = ()
    admission_plugins: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.paths and (self.kubeconfig or self.context):
            raise click.UsageError(
                "files are read alone: leave out --kubeconfig and --context, or the files"
            )

    def read(
        self, about: Literal["pods", "queues", "jobs", "shoots", "everything"] = "pods"
    ) -> Loaded:
        """`about` picks the kinds that are read from a cluster."""
        with collector_paused(_RARELY):
            source = self._read_files() if self.paths else self._read_cluster(about)
        inputs = source.inputs
        announce(inputs, source.warnings(needs_kueue=about == "queues"))
        if about != "everything" and inputs.earlier:
            report("warning", list(unplayed_edits(inputs)))
        is_about_pods = about == "pods" or (about == "everything" and not inputs.garden.objects)
        if source.is_live and is_about_pods and inputs.config is None:
            click.echo("no --config was given, so the default profile takes every pod", err=True)
        return source

    @property
    def _asked(self) -> Asked:
        gates = [item for each in self.feature_gates for item in each.split(",") if item]
        return Asked(self.kubernetes_version or "", gates, self.admission_plugins)

    def _read_files(self) -> Loaded:
        with progress_bars(_WORTH_A_BAR, "Reading ") as track:
            return loaded(load_files(self.paths, self.config_paths, track, self._asked), self.now)

    def _read_cluster(self, about: str) -> Loaded:
        # The API client is slow to import, and files have no use for it.
        from berth.kube.cluster_reader import ClusterReadError
        from berth.offline.capture import JOBS, PODS, QUEUES, SHOOTS, read_cluster

        scope = {"pods": PODS, "queues": QUEUES, "jobs": JOBS, "shoots": SHOOTS}.get(about)
        with exit_on(ClusterReadError):
            inputs, namespace = read_cluster(
                self.kubeconfig, self.context, self.config_paths, scope, counted, self._asked
            )
        return loaded(inputs, self.now, namespace, is_live=True)


@contextmanager
def progress_bars(least: int, prefix: str = "") -> Iterator[Track]:
    """On a terminal, one bar after another, for each task of at least this size."""
    with ExitStack() as bar:

        def track(name: str, size: int) -> Progress:
            bar.close()
            if size < least or not sys.stderr.isatty():
                return lambda _: None
            label = prefix + printable(name)
            return bar.enter_context(
                click.progressbar(
                    length=size, label=label, file=sys.stderr, update_min_steps=size // 200
                )
            ).update

        yield track


def announce(inputs: Inputs, warnings: Sequence[Problem]) -> None:
    report("warning", warnings)
    for note in notes_on(inputs):
        click.echo(printable(note), err=True)


def counted(kind: Kind, objects: Iterator[Raw]) -> Iterator[Raw]:
    """On a terminal, shows how far a long list has come."""
    line = ""
    for count, data in enumerate(objects, 1):
        if count % _COUNT_EVERY == 0 and sys.stderr.isatty():
            line = f"Reading {kind.plural}: {count:,}"
            click.echo(f"{line}\r", err=True, nl=False)
        yield data
    if line:
        click.echo(" " * len(line) + "\r", err=True, nl=False)
