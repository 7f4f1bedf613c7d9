import sys
from typing import Any

import click

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}
_BOOLEAN_FLAGS = ("--leader-elect",)


class _GoFlagsCommand(click.Command):
    """Reads flags as kube-scheduler does, and like it exits 1 on a usage error."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, self._normalised(args))
        except click.UsageError as error:
            error.exit_code = 1  # type: ignore[misc]
            raise

    def _normalised(self, args: list[str]) -> list[str]:
        takes_value = {name for param in self.params for name in param.opts}
        result: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                return [*result, word, *words]
            name, equals, value = word.partition("=")
            if name.startswith("--") or name == "-v":
                name = "--v" if name == "-v" else name.replace("_", "-")
                if not equals and name in _BOOLEAN_FLAGS:
                    equals, value = "=", "true"
                word = name + equals + value
            result.append(word)
            if word in takes_value:
                result += [following] if (following := next(words, None)) is not None else []
        return result


def _boolean(_context: click.Context, _option: click.Parameter, text: Any) -> bool | None:
    if text is not None and text not in _BOOLEANS:
        raise click.BadParameter(f'"{text}" is neither true nor false')
    return _BOOLEANS.get(text)


@click.command(cls=_GoFlagsCommand, short_help="Schedule the pods of a live cluster.")
@click.option("--config", "config_path", metavar="FILE", help="A KubeSchedulerConfiguration.")
@click.option(
    "--kubeconfig", default="", metavar="FILE", help="Ignored with --config, as upstream."
)
@click.option("--master", default="", metavar="URL", help="Overrides the kubeconfig's server.")
@click.option(
    "--leader-elect",
    metavar="[=BOOL]",
    callback=_boolean,
    help="Hold a Lease while scheduling. Overrides the configuration. Default: true.",
)
@click.option("--secure-port", type=int, help="Must be 0: berth serves no endpoints yet.")
@click.option("--controllers", type=click.Choice(["pods"]), expose_value=False, help="What to run.")
@click.option("-v", "--v", "verbosity", default=0, help="From 2 up, log every decision.")
def run(
    config_path: str | None,
    kubeconfig: str,
    master: str,
    leader_elect: bool | None,
    secure_port: int | None,
    verbosity: int,
) -> None:
    """Schedule the pods of a live cluster that name one of the configuration's profiles."""
    if secure_port:
        raise click.ClickException("--secure-port: berth serves no endpoints yet; pass 0")

    import logging

    import uvloop

    from berth.api.errors import InputError
    from berth.cli.problems import report
    from berth.cluster.wiring import configure
    from berth.config.scheduler import read_config_file
    from berth.kube.credentials import Credentials, CredentialsError
    from berth.live.runner import LeaseLost, serve

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("berth")
    log.setLevel(logging.DEBUG if verbosity >= 2 else logging.INFO)
    try:
        config = configure(read_config_file(config_path) if config_path else None, leader_elect)
    except InputError as error:
        report("error", error.problems)
        sys.exit(1)
    report("warning", config.warnings)
    if secure_port is None:
        log.warning("no health or metrics endpoint is served; --secure-port=0 silences this")
    if config_path and kubeconfig:
        log.warning("--kubeconfig is ignored with --config: set clientConnection.kubeconfig")

    try:
        uvloop.run(
            serve(config, Credentials(config.kubeconfig if config_path else kubeconfig, master))
        )
    except (CredentialsError, LeaseLost) as error:
        raise click.ClickException(str(error)) from None
