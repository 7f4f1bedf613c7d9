"""What applying a release's objects does to those of the cluster."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from berth.api.codec.merge_patch import Tree
from berth.api.codec.quantity import NANO
from berth.api.codec.wire import decode
from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.api.core.resource_quotas import NamespaceQuota
from berth.api.dra.claims import ResourceClaim
from berth.api.jobs.batch import Job
from berth.api.kueue.workload import Workload
from berth.api.registry import APP_KINDS
from berth.api.storage.volumes import Claim, PersistentVolume
from berth.api.text import plural, some
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controllers.workloads import unborn
from berth.offline.inputs.apps import App, applied
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import editable
from berth.planning.what_if.verdict import Finding

_Action = Literal["create", "roll out", "edit", ""]
_HOOKS = "helm.sh/hook", "argocd.argoproj.io/hook"  # Such a Job is deleted, and made again.


def split_edits(given: Inputs) -> tuple[Inputs, Inputs | None]:
    """A running controller that is given again with other pods is a release, and is taken apart."""
    edited = {
        key: new
        for key, old in given.earlier.items()
        if (new := given.apps.get(key)) and not new.job and _replaces_pods(old, new)
    }
    pods = defaultdict[str, list[Pod]](list)
    for pod in given.pods.values() if edited else []:
        pods[pod.namespace].append(pod)
    running = {
        key: app
        for key, app in edited.items()
        if any(given.earlier[key].selector.matches(pod.labels) for pod in pods[key[1]])
    }
    if not running:
        return given, None
    cluster = editable(given)
    cluster.apps |= {key: given.earlier[key] for key in running}
    return cluster, Inputs(apps=running)


def described(cluster: Inputs, release: Inputs) -> str:
    actions = defaultdict[str, list[str]](list)
    for key, app in release.apps.items():
        if action := _action(cluster.apps.get(key), app):
            actions[action].append(_title(key))
    parts = [f"{action} {some(titles)}" for action, titles in actions.items()]
    if new := [uid for uid in release.pods if uid not in cluster.pods]:
        parts.append(f"create {plural(len(new), 'pod')}")
    return (
        f"apply a release: {'; '.join(parts)}"
        if parts
        else "apply a release that changes no controller"
    )


def apply_release(manager: ControllerManager, release: Inputs) -> Iterator[Finding]:
    """Gives what the API server would refuse, and what berth cannot follow."""
    store = manager.store
    yield from _apply_objects(manager, release)
    yield from _over_count(store.inputs, release)
    for key, app in release.apps.items():
        old = store.inputs.apps.get(key)
        if not (action := _action(old, app)):
            continue
        if old is not None and action == "create":
            name = f"{key[2]}-again"
            key, app, old = (
                (*key[:2], name),
                replace(app, identity=replace(app.identity, name=name)),
                None,
            )
        if old is not None and (finding := _obstacle(key, old, app)):
            yield finding
            continue
        if data := release.queues.apps.get((*key[:2], app.metadata.name or key[2])):
            store.inputs.queues.apps[key] = data
        manager.apply(app if old is None or app.job else applied(old, app))
    for uid, pod in release.pods.items():
        if uid not in store.pods:
            if data := release.queues.pods.get(uid):
                store.inputs.queues.pods[uid] = data
            if fault := manager.create(replace(unborn(pod), node_name=pod.node_name)).fault:
                yield Finding("fails", "pods-refused", f"Pod {pod}", fault, (str(pod),))
    if release.garden.objects:
        message = "diff does not schedule Shoots; simulate does"
        yield Finding("at risk", "not-modelled", "Shoot and other objects of Gardener", message)


def _apply_objects(manager: ControllerManager, release: Inputs) -> Iterator[Finding]:
    store, inputs = manager.store, manager.store.inputs
    # What binds or allocates these is in the stored copy alone.
    objects = {
        key: replace(obj, phase="Available")
        if isinstance(obj, PersistentVolume) and not obj.phase
        else obj
        for key, obj in release.objects.items()
        if key not in inputs.objects
        or not isinstance(obj, Claim | PersistentVolume | ResourceClaim | Node)
    }
    queued = {}
    for key, each in release.queues.objects.items():
        if (old := inputs.queues.objects.get(key)) is None:
            queued[key] = each
        elif not isinstance(each, Workload):
            metadata = replace(old.metadata, labels=each.metadata.labels)
            queued[key] = replace(each, metadata=metadata)
    inputs.objects |= objects
    inputs.policies |= release.policies
    inputs.queues.objects |= queued
    inputs.queues.runtimes = inputs.queues.runtimes | release.queues.runtimes
    store.read_policies()
    for obj in objects.values():
        if isinstance(obj, Node):
            manager.add_node(obj, ())
        elif not isinstance(obj, Claim):
            store.simulator.update(obj, "pods")
        if isinstance(obj, PodDisruptionBudget):
            manager.evictions.learn(obj)
    for obj in objects.values():
        if isinstance(obj, Claim) and (fault := store.add_claim(obj)):
            yield Finding(
                "fails", "apply-refused", f"PersistentVolumeClaim {'/'.join(obj.key)}", fault
            )
    if store.admitting:
        known = *release.policies.values(), *queued.values(), *release.queues.runtimes.values()
        store.admitting.add_objects(objects.values(), known)


def _over_count(cluster: Inputs, release: Inputs) -> Iterator[Finding]:
    """The controllers, and their new ReplicaSets, for which a quota's count has no room."""
    new = defaultdict[tuple[str, str], list[OwnerKey]](list)
    for key, app in release.apps.items():
        action, kind = _action(cluster.apps.get(key), app), APP_KINDS.get(key[0])
        if kind and action == "create" and key not in cluster.apps:
            new[key[1], f"count/{kind.plural}.{kind.group}".rstrip(".")].append(key)
        if key[0] == "Deployment" and action in ("create", "roll out"):
            new[key[1], "count/replicasets.apps"].append(key)
    for quota in (each for each in cluster.objects.values() if type(each) is NamespaceQuota):
        for name, most in quota.hard.items():
            stored = (APP_KINDS.get(key[0]) for key in cluster.apps if key[1] == quota.namespace)
            if keys := new.get((quota.namespace, name)):
                used = sum(bool(e and name.startswith(f"count/{e.plural}")) for e in stored)
                for key in keys[
                    max(0, most // NANO - max(used, quota.used.get(name, 0) // NANO)) :
                ]:
                    message = f"ResourceQuota {quota} has no room for more of {name}"
                    yield Finding("fails", "apply-refused", _title(key), message)


def _replaces_pods(old: App, new: App) -> bool:
    is_resumed = old.spec.paused and not new.spec.paused
    return old.revision != new.revision or new.size < old.size or is_resumed


def _action(old: App | None, new: App) -> _Action:
    if old is None or (new.job and _is_hook(new)):
        return "create"
    if isinstance(new.job, Job) and isinstance(old.job, Job):
        is_same = (old.size, _needs(old)) == (new.size, _needs(new))
        is_held = b'"suspend"' in bytes(new.data) and new.job.spec.suspend != old.job.spec.suspend
        return "" if is_same and not is_held else "edit"
    if new.job and old.job:
        sizes = [[each.count for each in job.pod_sets()] for job in (old.job, new.job)]
        return "" if (sizes[0], _needs(old)) == (sizes[1], _needs(new)) else "edit"
    new = applied(old, new)
    if old.revision != new.revision:
        return "roll out"
    return "" if _settings(old) == _settings(new) else "edit"


def _needs(app: App) -> list[object]:
    """What is left of a job's templates, once its controller and its queue have added theirs."""
    return [(pod.shape.images, pod.shape.requests) for pod in app.parts or (app.template,)]


def _settings(app: App) -> tuple[object, ...]:
    """Those that can add or remove a pod while the template stays the same."""
    spec, strategy = app.spec, app.strategy
    rolling = strategy.type or "RollingUpdate", strategy.rolling_update.partition
    return spec.replicas, spec.paused, spec.ordinals, rolling, _fixed(app)


def _fixed(app: App) -> dict[str, object]:
    """The fields that cannot be edited."""
    claims = {name: (each.size, each.access) for name, each in app.claim_templates.items()}
    return {
        "selector": None
        if app.identity.kind == "ReplicationController"
        else set(app.selector.requirements),
        "volumeClaimTemplates": claims,
    }


def _is_hook(app: App) -> bool:
    metadata = decode(app.job.data if app.job else app.data, Tree).get("metadata") or {}
    return any(key in (metadata.get("annotations") or {}) for key in _HOOKS)


def _obstacle(key: OwnerKey, old: App, new: App) -> Finding | None:
    if new.parts:
        message = "it exists, and its operator decides what an edit does"
        return Finding("at risk", "not-modelled", _title(key), message)
    if key[0] != "Deployment" and new.strategy.type == "Recreate":
        message = "berth does not play out its updateStrategy, Recreate"
        return Finding("at risk", "not-modelled", _title(key), message)
    if new.job:
        changed = ["template"] if _needs(old) != _needs(new) else []
    else:
        changed = [name for name, value in _fixed(new).items() if value != _fixed(old)[name]]
    message = f"the API server would refuse it, since spec.{''.join(changed[:1])} cannot be changed"
    return Finding("fails", "apply-refused", _title(key), message) if changed else None


def _title(key: OwnerKey) -> str:
    return "{} {}/{}".format(*key)
