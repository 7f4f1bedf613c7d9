"""Tells from a cluster's own pods whether its API server runs ExtendedResourceToleration."""

from collections.abc import Collection, Iterable, Mapping

from berth.api.codec.wire import Owner
from berth.api.core.defaulting import resource_tolerations
from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey, controller_keys
from berth.api.core.pod import Pod
from berth.api.core.requests import is_extended
from berth.api.names import POD_SET
from berth.offline.inputs.apps import App

PLUGINS = ("ExtendedResourceToleration",)


def shows_resource_tolerations(
    objects: Iterable[object], stored: Iterable[Pod], apps: Mapping[OwnerKey, App]
) -> bool:
    """Some pod has a toleration of the plugin's that its template lacks, and no pod lacks one."""
    nodes = (each for each in objects if type(each) is Node)
    if not (tainted := {e.key for node in nodes for e in node.taints if is_extended(e.key)}):
        return False
    seen: set[tuple[int, Owner | None]] = set()
    is_shown = False
    for pod in stored:
        if (key := (id(pod.shape.requests), pod.owner)) in seen:
            continue
        seen.add(key)
        if _asks_for(pod, tainted):
            given = set(resource_tolerations(pod.shape.spec()))
            if not given <= set(pod.shape.tolerations):
                return False
            app = next(filter(None, map(apps.get, controller_keys(pod))), None)
            if app and not app.parts and POD_SET not in pod.labels:  # A flavor adds some too.
                is_shown |= given.isdisjoint(app.template.shape.tolerations)
    return is_shown


def _asks_for(pod: Pod, resources: Collection[str]) -> bool:
    return any(name in resources for name, _ in pod.shape.requests.plain)
