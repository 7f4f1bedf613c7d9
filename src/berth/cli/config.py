import click

from berth.cli.config_check import check


@click.group(commands=[check])
def config() -> None:
    """Render and check a scheduler's configuration."""
