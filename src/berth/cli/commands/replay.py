"""`berth replay`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from berth.api.features import DEFAULT_VERSION
from berth.api.text import plural
from berth.cli.commands.simulate import parse_addition
from berth.cli.options import (
    check_writable,
    kubernetes_version_option,
    output_option,
    report_option,
)
from berth.cli.reading import Source
from berth.cli.views import job_replay_view, replay_view
from berth.cli.views.terminal import bad_input_exits
from berth.offline.inputs.loading import load_files
from berth.offline.inputs.version import Asked
from berth.planning.job_replay import policies as queueing
from berth.planning.job_replay.job_csv import read_pools
from berth.planning.job_replay.reading import read_jobs
from berth.planning.job_replay.setups import set_up
from berth.planning.replay import run
from berth.planning.replay.trace import read_trace
from berth.sdk.loaded import Loaded, loaded
from berth.sdk.replaying import MOST_JITTER, replay_jobs

POLICIES = ("best-fit", "fgd", "berth", "default")
_FOR_JOBS = {
    "pools": "--pools",
    "paths": "-f",
    "compared": "--compare",
    "additions": "--add-nodes",
    "jitter": "--jitter",
    "estimate_starts": "--estimate-starts",
    "schedule": "--schedule",
}
_MOST_LOAD = 10


class _ManyPolicies(click.Command):
    """click gives an option one value, so `--policy a b` becomes `--policy a --policy b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = ""
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option == "--policy" and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


def _check_load(
    _context: click.Context, _option: click.Parameter, load: float | None
) -> float | None:
    if load is not None and not 0 < load <= _MOST_LOAD:
        raise click.BadParameter(f"{load:g} is not above 0 and at most {_MOST_LOAD}; 130% is 1.3")
    return load


@click.command(cls=_ManyPolicies)
@click.option("--jobs", metavar="FILE", help="A trace of jobs: SWF, CSV or the output of sacct.")
@click.option("--pools", metavar="CSV", help="With --jobs: the nodes of each pool.")
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="With --jobs: nodes, queues and configuration to run them on. Repeatable.",
)
@click.option(
    "--compare",
    "compared",
    metavar="PATH",
    multiple=True,
    help="With --jobs: run again with these manifests applied, or with these pools if the name"
    " ends in .csv. Repeatable.",
)
@click.option(
    "--add-nodes",
    "additions",
    metavar="N:LIKE",
    multiple=True,
    help="With --jobs and -f: run again with N more nodes like this one. Repeatable.",
)
@click.option(
    "--jitter",
    type=click.IntRange(0, MOST_JITTER),
    metavar="SECONDS",
    help="With --jobs: delay each arrival by a uniform 0 to SECONDS.",
)
@click.option(
    "--estimate-starts",
    type=click.IntRange(1, 100),
    metavar="PERCENT",
    help="With --jobs: estimate the start of this share of the jobs that wait, and report how"
    " often the range was right.",
)
@click.option(
    "--schedule",
    metavar="OUT.csv",
    help="With --jobs and one policy: write each job's submit, start and end.",
)
@click.option("--nodes", metavar="CSV", help="A trace of pods: its node list.")
@click.option("--pods", metavar="CSV", help="A trace of pods: its pod list.")
@click.option(
    "--load",
    type=float,
    callback=_check_load,
    help="Shuffle and resample the pods until they ask for this many times the cluster's GPUs. "
    "Default: each pod once, in the file's order.",
)
@click.option(
    "--policy",
    "policies",
    metavar="NAME...",
    multiple=True,
    help=f"For jobs, any of {', '.join(queueing.NAMES)}. For pods, any of {', '.join(POLICIES)}."
    " Default: all, or the queues in the files as they are configured.",
)
@click.option(
    "--seed",
    type=int,
    default=0,
    show_default=True,
    help="Draws the jitter and the sample, or the pods' order.",
)
@kubernetes_version_option(f"that of the files, or {DEFAULT_VERSION}")
@output_option
@report_option
def replay(
    jobs: str | None,
    nodes: str | None,
    pods: str | None,
    load: float | None,
    policies: tuple[str, ...],
    **given: Any,
) -> None:
    """Replay a trace under each policy: jobs through time, or pods onto an empty cluster.

    With --jobs, each job arrives, waits in its queue, runs and ends, and the waits are reported.

    With --nodes and --pods in the openb format, pods arrive one at a time and never leave. One that
    fits nowhere is dropped.
    """
    if jobs is not None:
        _refuse({"--nodes": nodes, "--pods": pods, "--load": load}, "is for pods, not for --jobs")
        _replay_jobs(jobs, _checked(policies, queueing.NAMES), **given)
        return
    if nodes is None or pods is None:
        missing = "--nodes" if nodes is None else "--pods"
        raise click.UsageError(f"Missing option '{missing}'. Give --nodes and --pods, or --jobs.")
    _refuse({flag: given.pop(name) for name, flag in _FOR_JOBS.items()}, "needs --jobs")
    _replay_pods(nodes, pods, load, _checked(policies, POLICIES) or POLICIES, **given)


def _refuse(options: dict[str, object], why: str) -> None:
    for flag, value in options.items():
        if value not in (None, ()):
            raise click.UsageError(f"{flag} {why}")


def _checked(policies: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    for each in policies:
        if each not in known:
            choices = ", ".join(map(repr, known))
            raise click.BadParameter(f"{each!r} is not one of {choices}.", param_hint="'--policy'")
    return list(dict.fromkeys(policies))


def _replay_pods(
    nodes: str,
    pods: str,
    load: float | None,
    policies: Sequence[str],
    seed: int,
    kubernetes_version: str | None,
    output: str,
    report_path: str | None,
) -> None:
    with bad_input_exits():
        trace = read_trace(nodes, pods)
        replay_view.warn_of(trace)
        result = run.replay(trace, policies, load, seed, kubernetes_version or DEFAULT_VERSION)
    replay_view.show(trace, result, output)
    if report_path:
        from berth.report.html.replay_page import write_report  # Slow, for Jinja.

        write_report(report_path, trace, result, (nodes, pods))


def _replay_jobs(
    jobs: str,
    policies: Sequence[str],
    pools: str | None,
    paths: tuple[str, ...],
    compared: tuple[str, ...],
    additions: tuple[str, ...],
    jitter: int | None,
    estimate_starts: int | None,
    schedule: str | None,
    seed: int,
    kubernetes_version: str | None,
    output: str,
    report_path: str | None,
) -> None:
    def read(paths: Sequence[str]) -> Loaded:
        if paths:
            return Source(paths, "", "", (), None, kubernetes_version).read()
        return loaded(load_files((), asked=Asked(kubernetes_version or "")), None)

    added = list(map(parse_addition, additions))
    sources = [jobs, *filter(None, [pools]), *paths]
    with bad_input_exits():
        trace, given = read_jobs(jobs), read(paths)
        setups = [set_up(trace, read_pools(pools) if pools else (), given.inputs, given.now)]
        policies = policies or queueing.default_policies(given.inputs)
        if schedule is not None:
            _check_schedule(schedule, len(policies) + len(compared + additions), sources)
        if compared or additions:
            pools = next(filter(_is_csv, reversed(compared)), pools)
            if manifests := [each for each in compared if not _is_csv(each)]:
                given = read([*paths, *manifests])
            other_pools = read_pools(pools) if pools else ()
            setups.append(set_up(trace, other_pools, given.inputs, given.now, added))
        results = [
            replay_jobs(trace, each, policies, jitter or 0, seed, estimate_starts or 0)
            for each in setups
        ]
    more = [plural(sum(each.size for each in added), "more node")] if added else []
    change = " and ".join([*(Path(each).name for each in compared), *more])
    # The files come first, since a reader such as `head` may close standard output.
    if schedule is not None:
        job_replay_view.write_schedule(schedule, results[0].policies[policies[0]])
    if report_path:
        from berth.report.html.job_replay_page import write_report  # Slow, for Jinja.

        write_report(report_path, results, change, [*sources, *compared])
    job_replay_view.show(results, change, output)


def _is_csv(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(".csv")


def _check_schedule(path: str, runs: int, sources: Sequence[str]) -> None:
    if runs > 1:
        raise click.UsageError("--schedule is of one run: give one --policy, and compare nothing")
    if path in ("", "-"):
        raise click.BadParameter("give a file, such as schedule.csv", param_hint="'--schedule'")
    if os.path.realpath(path) in map(os.path.realpath, sources):
        raise click.BadParameter(f"{path} is one of the inputs", param_hint="'--schedule'")
    check_writable(path, "schedule.csv")
