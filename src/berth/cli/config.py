import click

from berth.cli.config_check import check
from berth.cli.config_render import render


@click.group(commands=[render, check])
def config() -> None:
    """Render and check a scheduler's configuration."""
