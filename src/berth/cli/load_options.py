"""How a command other than `run` is told where Prometheus is."""

import click

from berth.cli.options import F

_METAVARS = {
    "selector": "MATCHERS",
    "auth-bearertoken-file": "FILE",
    "auth-username": "NAME",
    "auth-password-file": "FILE",
    "ca-file": "FILE",
}


def prometheus_options(command: F) -> F:
    for name, metavar in reversed(_METAVARS.items()):
        option = click.option(
            f"--prometheus-{name}", default="", metavar=metavar, help="As in run."
        )
        command = option(command)
    about = "Prometheus, to ask for a policy's metrics."
    return click.option("--prometheus-address", default="", metavar="URL", help=about)(command)
