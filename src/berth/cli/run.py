import click


@click.command()
def run() -> None:
    """Schedule the pods of a live cluster."""
