"""`berth history`."""

import time
from contextlib import suppress

import click

from berth.api.kueue.kinds import WORKLOAD
from berth.api.text import plural, printable
from berth.cli.options import cluster_options
from berth.cli.views.terminal import bad_input_exits, exit_on
from berth.kube.cluster_reader import ClusterReadError, open_cluster
from berth.offline.inputs.loading import load_files
from berth.planning.job_replay.history import Recorder
from berth.planning.job_replay.history_file import open_history
from berth.planning.job_replay.history_terms import owner_kinds


@click.command()
@click.argument("path", metavar="FILE")
@click.option("--once", is_flag=True, help="Record the jobs that have already ended, and stop.")
@click.option(
    "--config",
    "config_paths",
    metavar="FILE",
    multiple=True,
    help="A JobKinds file, if berth runs with one. May be repeated.",
)
@cluster_options
def history(
    path: str, once: bool, config_paths: tuple[str, ...], kubeconfig: str, context: str
) -> None:
    """Record a live cluster's queued jobs in FILE, as a CSV trace for replay --jobs.

    It adds the jobs that have ended and are still there, and then each that ends, until you stop
    it. Run it again on the same file to add more. It only reads the cluster.
    """
    if path == "-" or path.lower().endswith(".gz"):
        raise click.BadParameter("give a plain file, such as jobs.csv", param_hint="FILE")
    with bad_input_exits():
        load_files((), config_paths)  # It registers their kinds.
    with exit_on(ClusterReadError), open_cluster(kubeconfig, context) as cluster:
        if (refusal := cluster.refusal(WORKLOAD)) is not None:
            raise cluster.failure(WORKLOAD, refusal)
        readable = [each for each in owner_kinds() if cluster.refusal(each) is None]
        with bad_input_exits(), open_history(path) as file:
            recorder = Recorder(file, readable, time.time, lambda text: _say(f"warning: {text}"))

            async def until_stopped() -> None:
                await recorder.until_listed()
                if not once:
                    _say(f"{path} has {plural(len(file), 'job')}; watching for more until Ctrl-C")
                    await recorder.until_failure()

            owners = {each.kind: each for each in recorder.owners.values()}
            with suppress(KeyboardInterrupt):
                cluster.follow({WORKLOAD: recorder, **owners}, until_stopped)
            recorder.flush()
    _say(f"added {plural(file.added, 'job')} to {path}, which now has {len(file):,}")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
