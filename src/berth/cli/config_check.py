import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import click

from berth.cli.load_options import prometheus_options
from berth.cli.options import cluster_options

if TYPE_CHECKING:
    from berth.api.documents import Document
    from berth.api.errors import Problem


class Asked(NamedTuple):
    """The command's options, for the checks that take one."""

    load: Mapping[str, str]  # How to reach Prometheus and the cluster.


def _scheduler(document: "Document", _: Asked) -> Iterable["Problem"]:
    from berth.cluster.wiring import configure

    return configure(document).warnings


def _gardener(document: "Document", _: Asked) -> Iterable["Problem"]:
    from berth.config.gardener import load_gardener_config

    return load_gardener_config(document).warnings


def _load_policy(document: "Document", asked: Asked) -> Iterable["Problem"]:
    from berth.cli.load_check import check_policy

    return check_policy(document, asked.load)


# By kind. What a check gives is a finding, and so is what it raises as an InputError.
_CHECKS: dict[str, Callable[["Document", Asked], Iterable["Problem"]]] = {
    "DynamicSchedulerPolicy": _load_policy,
    "KubeSchedulerConfiguration": _scheduler,
    "SchedulerConfiguration": _gardener,
}


@click.command(short_help="Find what would stop the scheduler, or do nothing.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@prometheus_options
@cluster_options
def check(files: tuple[str, ...], **load: str) -> None:
    """Find what would stop the scheduler, or silently do nothing. Exit 1 on findings.

    With --prometheus-address, a DynamicSchedulerPolicy's metrics are matched to live nodes.
    """
    from berth.cli.problems import bad_input_exits
    from berth.cli.text import plural, printable
    from berth.config.scheduler import read_config_file

    with bad_input_exits():
        findings = list(_findings(map(read_config_file, files), Asked(load)))
    for finding in findings:
        click.echo("\n".join(map(printable, str(finding).split("\n"))))
    click.echo(plural(len(findings), "finding") if findings else "no findings")
    sys.exit(1 if findings else 0)


def _findings(documents: Iterable["Document"], asked: Asked) -> Iterator["Problem"]:
    from berth.api.errors import InputError

    for document in documents:
        try:
            yield from _CHECKS.get(document.kind, _scheduler)(document, asked)
        except InputError as error:
            yield from error.problems
