"""`berth explain job/NAME` and `workload/NAME`."""

from collections.abc import Sequence

from berth.cli.options import time_to_decide_at
from berth.cli.problems import bad_input_exits
from berth.cli.reading import read_inputs
from berth.cli.workload_views import show_explanation
from berth.offline import queue_reports


def explain_job(
    target: tuple[str, str, str],
    paths: Sequence[str],
    cluster: tuple[str, str],
    config_paths: Sequence[str],
    now: float | None,
    output: str,
) -> None:
    """`target` is a kind, a namespace and a name; `cluster`, a kubeconfig and a context."""
    kind, namespace, name = target
    with bad_input_exits():
        if paths:
            inputs, own_namespace = read_inputs(paths, config_paths), "default"
        else:
            from berth.cli.capture import QUEUES, read_cluster

            inputs, own_namespace = read_cluster(*cluster, config_paths, QUEUES)
        explanation = queue_reports.explain_job(
            inputs,
            kind,
            namespace or own_namespace,
            name,
            time_to_decide_at(now, inputs.time),
            "in the input" if paths else "on the cluster",
        )
    show_explanation(explanation, output)
