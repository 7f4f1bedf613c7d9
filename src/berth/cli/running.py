"""Starts the scheduler for `berth run`, once its flags are read."""

import logging
import os
import sys
import time
from collections.abc import Mapping

import click
import uvloop

from berth.api.codec.writing import whole_file
from berth.api.errors import MAX_PROBLEMS, FieldError, InputError, Problem
from berth.api.text import one_line
from berth.cli.collector import collector_paused
from berth.cli.views.terminal import report
from berth.cluster.wiring import run_options
from berth.config.flags.parsing import Flags
from berth.config.options import Options
from berth.config.scheduler.dumps import as_yaml
from berth.kube.auth.credentials import CredentialsError
from berth.live.controllers import CONFIG_KINDS, plan_controllers
from berth.live.following import options_if_answered
from berth.live.logs import start_logging
from berth.live.manager import LeaseLost, serve


def run_scheduler(flags: Flags) -> int:
    """Gives the exit code."""
    return _logged(*_from_installer(flags)) if flags["from"] else _logged(flags, {})


def _from_installer(asked: Flags) -> tuple[Flags, Mapping[str, bytes]]:
    """Exits if there is nothing to start."""
    # Only --from pays for importing the installers' formats.
    from berth.install.launch.command_line import host_flags
    from berth.install.launch.rendering import read_sources, render
    from berth.install.launch.sources import read_versions

    try:
        versions = read_versions(asked["talos-version"], asked["acs-version"])
        launch = render(read_sources(asked["from"]), versions)
        report("warning", launch.findings)
        if launch.pod is None:
            click.echo("the scheduler is disabled (enabled: false), so nothing is started")
            sys.exit(0)
        flags, files = host_flags(launch, launch.pod, asked, os.environ)
        os.environ.update(launch.spec.environment_variables)
    except InputError as error:
        report("error", error.problems)
    except FieldError as error:
        report("error", [error.located(", ".join(asked["from"]))])
    except (OSError, ValueError) as error:
        raise click.ClickException(f"cannot set the scheduler's environment: {error}") from None
    else:
        time.tzset()
        return flags, files
    sys.exit(1)


def _logged(flags: Flags, files: Mapping[str, bytes]) -> int:
    """Gives the exit code. From here on, all that berth says is a log line."""
    start_logging(flags)
    log = logging.getLogger("berth")
    try:
        options = run_options(flags, CONFIG_KINDS, files)
        for warning in options.remarks():
            log.warning("%s", warning)
        _start(options)
        return 0
    except InputError as error:
        for problem in error.problems[:MAX_PROBLEMS]:
            log.error("%s", one_line(problem))
    except (CredentialsError, LeaseLost) as error:
        log.error("%s", error)
    except Exception:
        log.exception("berth failed")
    return 1


def _start(options: Options) -> None:
    with collector_paused():  # It imports the controllers.
        plans = plan_controllers(options)
    if path := options.flags["write-config-to"]:
        _write_config(uvloop.run(options_if_answered(options)), path)
    else:
        uvloop.run(serve(options, plans, read_only=options.flags["shadow"]))


def _write_config(options: Options, path: str) -> None:
    try:
        with whole_file(path) as file:
            file.write(as_yaml(options.scheduler).encode())
    except OSError as error:
        raise InputError(Problem("--write-config-to", str(error))) from None
