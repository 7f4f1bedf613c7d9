"""`berth run`, with kube-scheduler's flags or those that an installer's files give."""

import sys

import click
from click.shell_completion import CompletionItem

from berth._version import __version__
from berth.api.errors import FieldError
from berth.api.features import FOLLOWED
from berth.cli.collector import collector_paused
from berth.config.flags.parsing import parse_flags
from berth.config.flags.table import BERTH_FLAGS, FLAGS, LOAD_FLAGS, SECTIONS


class _GoFlagsCommand(click.Command):
    """Leaves the words to berth.config.flags, which reads them as kube-scheduler does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["words"] = args
        return []

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if not incomplete.startswith("-"):
            return [CompletionItem(incomplete, "file")]
        return [CompletionItem(f"--{name}") for name in FLAGS if f"--{name}".startswith(incomplete)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = {"berth's own": BERTH_FLAGS, "Placing by load": LOAD_FLAGS}
        for title, flags in (own | SECTIONS).items():
            rows = []
            for name, flag in flags.items():
                text = f"No effect: {flag.help}." if flag.unused else flag.help
                if (default := flag.default) and not flag.unused:
                    shown = ",".join(default) if flag.syntax.adds_up else str(default).lower()
                    text += f" Default: {shown}."
                rows.append((f"{'-v, ' * (name == 'v')}--{name} {flag.syntax.shown}", text))
            with formatter.section(title):
                formatter.write_dl(rows, col_max=42)


@click.command(cls=_GoFlagsCommand)
def run(words: list[str]) -> None:
    """Schedule the pods of a live cluster that name one of the configuration's profiles.

    The flags are kube-scheduler's. A boolean takes its value after =, as in --leader-elect=false.
    """
    try:
        flags = parse_flags(words)
    except FieldError as error:
        raise click.ClickException("; ".join(filter(None, (error.message, error.hint)))) from None
    if flags["help"]:
        click.echo(click.get_current_context().get_help())
    elif flags["version"]:
        click.echo(f"berth {__version__} (follows kube-scheduler {FOLLOWED})")
    else:
        with collector_paused():
            from berth.cli.running import run_scheduler  # Help and completion have no use for it.
        sys.exit(run_scheduler(flags))
