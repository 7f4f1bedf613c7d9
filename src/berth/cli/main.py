"""The `berth` command. Only the subcommand that runs is imported, so --help stays quick."""

import io
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from berth._version import __version__
from berth.cli.collector import collector_paused


class LazyGroup(click.Group):
    """A group whose subcommand NAME is the attribute NAME of the module `prefix` + NAME."""

    def __init__(self, prefix: str, summaries: Mapping[str, str], **settings: Any) -> None:
        super().__init__(**settings)
        self._prefix = prefix
        self._summaries = summaries
        # Help and completion list these, and a command is imported only to be run.
        for name, summary in summaries.items():
            self.add_command(click.Command(name, short_help=summary))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name is not None and name in self._summaries:
            with collector_paused():
                command = getattr(import_module(self._prefix + name), name)
        return name, command, rest


@click.group(
    cls=LazyGroup,
    prefix="berth.cli.commands.",
    summaries={
        "capacity": "Say how many more of a pod fit, and what runs out first.",
        "consolidate": "Plan the moves that empty nodes, or make room for a pod or job.",
        "convert": "Rewrite manifests of older API versions.",
        "demo": "Schedule a generated cluster, and explain one pending pod.",
        "diff": "Say what applying a release would do, and fail if anything gets worse.",
        "explain": "Say why a pod, job or Shoot is pending, or where it would go.",
        "history": "Record a live cluster's queued jobs as a trace, for replay.",
        "manifests": "Print what installs berth in a cluster.",
        "preflight": "List what stands in the way of running berth on a cluster.",
        "queues": "Show the cohort tree with its usage and its waiting jobs.",
        "replay": "Compare queueing or GPU packing policies on a trace.",
        "run": "Schedule the pods of a live cluster.",
        "simulate": "Schedule what is pending, as things are or after a change.",
        "snapshot": "Save what scheduling reads of a live cluster.",
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="berth %(version)s")
def berth() -> None:
    """A Kubernetes scheduler that decides as kube-scheduler does, live or on files."""


@berth.group(
    cls=LazyGroup,
    prefix="berth.cli.commands.config_",
    summaries={
        "check": "Find what would stop the scheduler, or do nothing.",
        "render": "Show the scheduler that an installer's files start.",
    },
)
def config() -> None:
    """Render and check a scheduler's configuration."""


@berth.command()
def version() -> None:
    """Print berth's version."""
    from berth.api.features import FOLLOWED

    click.echo(f"berth {__version__} (follows kube-scheduler {FOLLOWED})")


def main() -> None:
    # berth does no linear algebra, yet importing NumPy would start a spinning thread on each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not fail in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    is_plugin = Path(sys.argv[0]).name == "kubectl-berth"
    try:
        berth(prog_name="kubectl berth" if is_plugin else "berth")
    except OSError as error:  # Such as a full disk under standard output.
        sys.exit(f"error: {error}")
