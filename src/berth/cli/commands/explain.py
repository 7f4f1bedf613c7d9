"""`berth explain`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import click

from berth.api.codec.wire import Named, decode
from berth.api.kinds import POD
from berth.cli.options import files_option, output_option, source_options
from berth.cli.reading import Source
from berth.cli.views import explanation_view
from berth.cli.views.terminal import bad_input_exits, echo_json, say_version
from berth.planning.owners import kind_named, may_be_queued, owner_named
from berth.sdk.explaining import explain_pod, explain_shoot
from berth.sdk.loaded import Loaded

_PODS = ("", "pod", "pods", "po")
_WORKLOADS = ("workload", "workloads", "kwl", "workload.kueue.x-k8s.io")
_SHOOTS = ("shoot", "shoots", "shoot.core.gardener.cloud")


def _pending_pods(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Completion must stay quiet, so a cluster that cannot be read gives no names."""
    from berth.kube.cluster_reader import (  # Files have no use for it.
        ClusterReadError,
        open_cluster,
    )

    given = context.params
    prefix = "pod/" if start.startswith("pod/") else ""
    if not given["paths"]:
        with (
            suppress(ClusterReadError),
            open_cluster(given["kubeconfig"] or "", given["context"] or "") as cluster,
        ):
            selector = (
                f"spec.nodeName=,metadata.namespace={given['namespace'] or cluster.namespace}"
            )
            pods = cluster.objects(replace(POD, field_selector=selector))
            names = [prefix + decode(each, Named).metadata.name for each in pods]
            return [name for name in names if name.startswith(start)]
    return []


@click.command()
@click.argument("target", metavar="[KIND/]NAME", shell_complete=_pending_pods)
@click.option("-n", "--namespace", default="", help="Default: the context's; with -f, default.")
@files_option
@source_options
@output_option
def explain(target: str, namespace: str, paths: tuple[str, ...], output: str, **given: Any) -> None:
    """Judge one pod against the cluster as given: which nodes reject it and why, and how the
    others score. Anything that owns pods, such as deployment/NAME or jobset/NAME, is judged by all
    its pods together, and a queued job against its queue. A Shoot is judged against the seeds.

    Without -f, the live cluster is read."""
    written, _, name = target.rpartition("/")
    kind, source = written.lower(), Source(paths, **given)
    with bad_input_exits():
        if kind in _SHOOTS:
            shoot = explain_shoot(source.read("shoots"), namespace, name)
            (echo_json if output == "json" else explanation_view.show_shoot)(shoot)
        elif kind in _PODS:
            _show_pods(source.read(), namespace, name, output)
        elif kind in _WORKLOADS:
            _show_queued(source.read("queues"), "Workload", namespace, name, output)
        else:
            if "/" in written:
                raise click.UsageError(f'cannot explain "{target}": write KIND/NAME -n NAMESPACE')
            about: Literal["jobs", "pods"] = "jobs" if kind_named(kind) == "Job" else "pods"
            _show_owner(source.read(about), namespace, target, output)


def _show_owner(loaded: Loaded, namespace: str, target: str, output: str) -> None:
    kind, namespace, name = owner_named(loaded.inputs, namespace or loaded.namespace, target)
    if may_be_queued(loaded.inputs, (kind, namespace, name)):
        from berth.planning.queue_reports import NoWorkload

        with suppress(NoWorkload):
            _show_queued(loaded, kind, namespace, name, output)
            return
    _show_pods(loaded, namespace, f"{kind}/{name}", output)


def _show_pods(loaded: Loaded, namespace: str, name: str, output: str) -> None:
    found = explain_pod(loaded, namespace, name)
    if output == "json":
        echo_json(found)
    else:
        explanation_view.show_pod(found)
        say_version(found.kubernetes_version)


def _show_queued(loaded: Loaded, kind: str, namespace: str, name: str, output: str) -> None:
    # Only a job pays for importing admission.
    from berth.cli.views import workloads_view
    from berth.sdk.explaining_jobs import explain_queued, job_result

    job = explain_queued(loaded, kind, namespace, name)
    if output == "json":
        echo_json(job_result(job))
    else:
        workloads_view.show_explanation(job)
        say_version(job.kubernetes_version)
