"""`berth demo`."""

import click
import msgspec

from berth.api.codec.documents import read_documents
from berth.api.features import DEFAULT_VERSION
from berth.cli.options import kubernetes_version_option, report_option
from berth.cli.views import explanation_view, simulation_view
from berth.cli.views.terminal import Terminal
from berth.cluster.explain.pod import explain_pod
from berth.offline.inputs import demo_cluster
from berth.offline.inputs.loading import Loader
from berth.offline.inputs.version import Asked
from berth.offline.simulation import simulate
from berth.planning.suggestions.for_pods import suggest_for_pods
from berth.sdk.explaining import pod_result
from berth.sdk.simulating import simulation_result


@click.command()
@kubernetes_version_option(DEFAULT_VERSION)
@report_option
def demo(kubernetes_version: str | None, report_path: str | None) -> None:
    """Schedule a generated cluster, and explain one pending pod."""
    loader = Loader(Asked(kubernetes_version or ""))
    loader.add_all(read_documents("demo", msgspec.json.encode(list(demo_cluster.manifests()))))
    inputs = loader.finish()
    result = simulate(inputs, now=0)
    stuck = next(outcome.pod for outcome in result.outcomes if outcome.node is None)

    page = Terminal()
    page.line("A generated cluster: a web shop, batch jobs and GPU training, all starting at once.")
    page.line()
    simulation_view.show(shown := simulation_result(result), "table")
    page.line()
    advice = suggest_for_pods(inputs, result.engine, [stuck])
    explanation = explain_pod(result.engine, stuck)
    explanation_view.show_pod(pod_result(explanation, advice, inputs.features.version))
    page.line()
    page.line("Now try it on a cluster of your own:", "bold")
    page.line("  berth snapshot cluster.json")
    page.line("  berth simulate cluster.json")
    page.line("  berth explain POD -n NAMESPACE -f cluster.json")
    if report_path:
        from berth.report.html.simulation_page import write_report  # Slow, for Jinja.

        write_report(report_path, result, shown, inputs, 0, 0, ["a generated cluster"])
