import click

from berth.cli.options import cluster_options, config_option, now_option, time_to_decide_at


@click.command(short_help="Show the cohort tree with its usage and its waiting jobs.")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("-f", "--filename", "more_paths", metavar="PATH", multiple=True, help="As PATH.")
@cluster_options
@config_option
@now_option
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table")
def queues(
    paths: tuple[str, ...],
    more_paths: tuple[str, ...],
    kubeconfig: str,
    context: str,
    config_paths: tuple[str, ...],
    now: float | None,
    output: str,
) -> None:
    """Show cohorts and ClusterQueues as they stand: quota, usage, borrowing and waiting jobs, and
    which queues use each flavor. Without a PATH, the live cluster is read."""
    paths += more_paths
    if paths and (kubeconfig or context):
        raise click.UsageError("a PATH is read alone: leave it out, or --kubeconfig and --context")

    from berth.cli import queues_view
    from berth.cli.problems import bad_input_exits
    from berth.cli.reading import read_inputs
    from berth.offline.queue_reports import queues_as_given

    with bad_input_exits():
        if paths:
            inputs = read_inputs(paths, config_paths)
        else:
            from berth.cli.capture import QUEUES, read_cluster

            inputs, _ = read_cluster(kubeconfig, context, config_paths, QUEUES)
        engine = queues_as_given(inputs, time_to_decide_at(now, inputs.time))
    queues_view.show(engine, output)
