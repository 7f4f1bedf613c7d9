from importlib import import_module

import click

# For each controller, the system that owns its kinds, and the module that has their `CRDS`.
_CRD_MODULES = {
    "admission": ("Kueue", "berth.api.kueue.crds"),
    "shoots": ("Gardener", "berth.api.gardener.crds"),
}


def _controllers(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in _CRD_MODULES:
            raise click.BadParameter(f'"{name}" has no CRDs; choose from {", ".join(_CRD_MODULES)}')
    return list(dict.fromkeys(names))


@click.command(short_help="Print the CRDs that berth's controllers read.")
@click.option("--crds", is_flag=True, help="Print CustomResourceDefinitions.")
@click.option(
    "--policies",
    is_flag=True,
    help="Print policies that refuse a queued job unless it is suspended or gated.",
)
@click.option(
    "--controllers",
    metavar="NAME,...",
    default=",".join(_CRD_MODULES),
    show_default=True,
    callback=_controllers,
    help="Whose CRDs to print.",
)
def manifests(crds: bool, policies: bool, controllers: list[str]) -> None:
    """Print small CRDs, for trying a controller on a cluster that lacks the system it replaces.

    Pipe them to `kubectl create -f -`, which unlike `apply` never overwrites a real CRD.
    """
    if not crds and not policies:
        raise click.UsageError("say what to print: --crds or --policies")

    from berth.cli.yaml_text import as_yaml

    if policies:
        from berth.api.kueue.crds import POLICIES

        click.echo(as_yaml(POLICIES), nl=False)
    for name in controllers if crds else ():
        system, module = _CRD_MODULES[name]
        click.echo(f"# For --controllers={name}. Leave these out where {system} is installed.")
        click.echo(as_yaml(import_module(module).CRDS), nl=False)
