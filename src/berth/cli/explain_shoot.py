"""`berth explain shoot/NAME`. On a live cluster, it reads Gardener's kinds alone."""

from collections.abc import Sequence

from berth.cli.problems import bad_input_exits
from berth.cli.reading import read_inputs
from berth.cli.shoot_views import show_explanation
from berth.offline.shoots import find_and_explain


def explain_shoot(
    name: str,
    namespace: str,
    paths: Sequence[str],
    kubeconfig: str,
    context: str,
    config_paths: Sequence[str],
    output: str,
) -> None:
    with bad_input_exits():
        if paths:
            inputs, own_namespace = read_inputs(paths, config_paths), "default"
        else:
            from berth.cli.capture import SHOOTS, read_cluster

            inputs, own_namespace = read_cluster(kubeconfig, context, config_paths, SHOOTS)
        explanation = find_and_explain(inputs.garden, namespace or own_namespace, name, not paths)
    show_explanation(explanation, output)
