"""`berth manifests`."""

import re
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from berth.admission.jobs.objects import READS
from berth.api.codec.documents import Document
from berth.api.codec.yaml_writer import to_yaml, to_yaml_stream
from berth.api.gardener.crds import CRDS as GARDENER_CRDS
from berth.api.jobs.policies import POLICIES
from berth.api.kueue.crds import CRDS as KUEUE_CRDS
from berth.cli.options import version_options
from berth.cli.views.terminal import bad_input_exits
from berth.cluster.wiring import run_options
from berth.config.flags.parsing import Flags
from berth.install.launch.model import KUBERNETES
from berth.install.launch.rendering import read_sources
from berth.install.launch.sources import read_versions
from berth.install.manifests.deployment import RULE_GROUPS, beside
from berth.install.manifests.rbac import Manifest, needed_namespaces, reading, roles
from berth.install.manifests.replacement import replacing
from berth.live.controllers import CONFIG_KINDS
from berth.offline.capture import PODS, SHOOTS
from berth.pods.engine import KINDS

_CONTROLLERS = ("pods", "admission", "annotator", "shoots", "consolidation")
# For each controller, the system that owns its kinds, and their definitions.
_CRDS = {"admission": ("Kueue", KUEUE_CRDS), "shoots": ("Gardener", GARDENER_CRDS)}
_INSTALLERS = {"talos": "Talos", "kubeadm": "kubeadm", "acs-engine": "acs-engine"}
# What is printed in place of the Deployment, and the other options that count for it.
_MODES = {
    "replace": {"controllers", "image", "files", "talos_version", "acs_version", "only", "flags"},
    "read_only": {"controllers"},
    "crds": {"controllers", "policies"},
    "policies": {"controllers"},
    "recording_rules": set(),
    "": {"controllers", "image", "namespace", "config_paths", "only", "flags"},
}


def _controllers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str]:
    names = [] if text is None else [name.strip() for name in text.split(",")]
    for name in names:
        if name not in _CONTROLLERS:
            raise click.BadParameter(f'"{name}" is unknown; choose from {", ".join(_CONTROLLERS)}')
    return list(dict.fromkeys(names))


def _matching(pattern: str, what: str) -> Any:
    def check(_context: click.Context, _option: click.Parameter, text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise click.BadParameter(f'"{text}" is not {what}')
        return text

    return check


@click.command()
@click.option(
    "--controllers",
    metavar="NAME,...",
    callback=_controllers,
    help=f"Of {', '.join(_CONTROLLERS)}. Default: pods; with --crds, all that have CRDs.",
)
@click.option(
    "--image",
    default=f"localhost/berth:{KUBERNETES}-berth.1",
    show_default=True,
    callback=_matching(r"\S+", "an image"),
    help="Your build of the Containerfile.",
)
@click.option(
    "-n",
    "--namespace",
    default="kube-system",
    show_default=True,
    callback=_matching("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name"),
    help="Where the Deployment and its Lease go.",
)
@click.option(
    "--config", "config_paths", metavar="FILE", multiple=True, help="A configuration to embed."
)
@click.option(
    "--replace",
    type=click.Choice(list(_INSTALLERS)),
    help="Print the patch or static pod that puts berth in kube-scheduler's place.",
)
@click.option(
    "--from",
    "files",
    metavar="FILE",
    multiple=True,
    help="With --replace: the installer's own file, whose settings are kept.",
)
@version_options
@click.option(
    "--only",
    type=click.Choice(["rbac", "workload"]),
    help="Print only the service account and RBAC, or only the rest.",
)
@click.option(
    "--read-only", is_flag=True, help="Print the role for commands that only read, and --shadow."
)
@click.option("--crds", is_flag=True, help="Print CustomResourceDefinitions.")
@click.option(
    "--policies",
    is_flag=True,
    help="Print policies that refuse a queued job unless it is suspended or gated.",
)
@click.option("--recording-rules", is_flag=True, help="Print the annotator's Prometheus rules.")
@click.argument("flags", nargs=-1, metavar="[-- FLAG...]")
def manifests(**asked: Any) -> None:
    """Print what runs berth beside kube-scheduler, for pods with `schedulerName: berth`.

    Each FLAG is passed to `berth run`. Pipe the output to `kubectl apply -f -`, but that of
    --crds to `kubectl create -f -`, which never overwrites a real CRD.
    """
    mode = _mode(asked)
    if mode == "recording_rules":
        click.echo(to_yaml({"groups": RULE_GROUPS}), nl=False)
    elif mode in ("crds", "policies"):
        _print_definitions(asked["crds"], asked["policies"], asked["controllers"])
    else:
        with bad_input_exits():
            objects = _objects(mode, asked["controllers"] or ["pods"], asked)
        objects = _only(asked["only"], objects)
        click.echo(to_yaml_stream(objects), nl=False)
        _name_namespaces(objects)


def _name_namespaces(objects: Sequence[Manifest]) -> None:
    for name in needed_namespaces(objects):
        click.echo(f"# Unless it exists, first run: kubectl create namespace {name}", err=True)


def _mode(asked: dict[str, Any]) -> str:
    """An option that would do nothing is refused."""
    context = click.get_current_context()
    mode = next((name for name in _MODES if asked.get(name)), "")
    written = {each.name: each.opts[-1] for each in context.command.params}
    for name, value in asked.items():
        is_given = value and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if is_given and name != mode and name not in _MODES[mode]:
            fault = f"does not go with {written[mode]}" if mode else "needs --replace"
            raise click.UsageError(f"{written[name]} {fault}")
    return mode


def _print_definitions(crds: bool, policies: bool, controllers: Sequence[str]) -> None:
    names = [name for name in controllers or _CRDS if name in _CRDS]
    if not names:
        raise click.UsageError(f"only {' and '.join(_CRDS)} have CRDs")
    if policies:
        click.echo(to_yaml_stream(POLICIES), nl=False)
    if crds:
        for name in names:
            system, definitions = _CRDS[name]
            click.echo(f"# For --controllers={name}. Leave these out where {system} is installed.")
            click.echo(to_yaml_stream(definitions), nl=False)


def _objects(mode: str, controllers: Sequence[str], asked: dict[str, Any]) -> list[Manifest]:
    image, flags = asked["image"], asked["flags"]
    if mode == "read_only":
        return _reader(controllers)
    if mode == "replace":
        installer, sources = _INSTALLERS[asked["replace"]], read_sources(asked["files"])
        versions = read_versions(asked["talos_version"], asked["acs_version"])
        return replacing(installer, controllers, image, sources, versions, flags)
    return beside(controllers, image, asked["namespace"], _embedded(asked["config_paths"]), flags)


def _embedded(paths: Sequence[str]) -> list[Document]:
    return list(
        run_options(Flags({"config": paths, "controllers": ()}), CONFIG_KINDS).documents.values()
    )


def _reader(controllers: Sequence[str]) -> list[Manifest]:
    """Gardener's kinds only if asked for, since some are read in a namespace that may not exist."""
    listed = PODS.kinds + (SHOOTS.kinds if "shoots" in controllers else ())
    watched = (*KINDS, *(READS if "admission" in controllers else ()))
    return list(roles("berth-reader", reading(listed, "list") | reading(watched), None))


def _only(part: str | None, objects: list[Manifest]) -> list[Manifest]:
    def is_rbac(obj: Manifest) -> bool:
        return bool(re.search("Role|ServiceAccount", obj.get("kind", "")))

    return [each for each in objects if part is None or is_rbac(each) == (part == "rbac")]
