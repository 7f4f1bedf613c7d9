"""What applying a release's objects does to those of the cluster."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Literal

from msgspec.structs import replace

from berth.api.core.disruption_budgets import PodDisruptionBudget
from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey
from berth.api.core.pod import Pod
from berth.api.dra.claims import ResourceClaim
from berth.api.jobs.batch import Job
from berth.api.kueue.workload import Workload
from berth.api.storage.volumes import Claim, PersistentVolume
from berth.api.text import plural, some
from berth.offline.controller_manager.jobs import JobController
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controllers.workloads import unborn
from berth.offline.inputs.apps import App, applied
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import unseen_schedulers
from berth.planning.what_if.edits import editable
from berth.planning.what_if.object_counts import over_count
from berth.planning.what_if.verdict import Finding

_Action = Literal["create", "roll out", "edit", ""]
_REFUSED = "the API server would refuse it, since"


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
    for key, action in _actions(cluster, release).items():
        if action:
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
    cluster = manager.store.inputs
    actions = _actions(cluster, release)
    before, along, after = (_hooks(cluster, release, stage) for stage in ("pre", "", "post"))
    yield from over_count(cluster, release, actions)
    yield from _apply_objects(manager, release)
    if not (yield from _run_hooks(manager, release, before)):
        return
    for key, action in actions.items():
        if action and (key in along or key not in release.hooks):
            yield from _apply_app(manager, release, key, action)
    for uid, pod in release.pods.items():
        key = "Pod", pod.namespace, pod.name
        if uid not in manager.store.pods and (key in along or key not in release.hooks):
            yield from _create_pod(manager, release, pod)
    if after:
        manager.settle()
        yield from _run_hooks(manager, release, after)
    if release.garden.objects:
        message = "diff does not schedule Shoots; simulate does"
        yield Finding("at risk", "not-modelled", "Shoot and other objects of Gardener", message)


def _actions(cluster: Inputs, release: Inputs) -> dict[OwnerKey, _Action]:
    """A hook is made afresh each time that it runs."""
    run = {key for stage in ("pre", "", "post") for key in _hooks(cluster, release, stage)}
    return {
        key: "create" if key in run else _action(cluster.apps.get(key), app)
        for key, app in release.apps.items()
        if key in run or key not in release.hooks
    }


def _hooks(cluster: Inputs, release: Inputs, stage: str) -> list[OwnerKey]:
    """Those that run at this stage, in order. It is an upgrade if one of its controllers exists."""
    verbs: tuple[str, ...] = ("install", "upgrade")
    if release.hooks and (own := release.apps.keys() - release.hooks.keys()):
        verbs = ("install",) if own.isdisjoint(cluster.apps) else ("upgrade",)
    due = [key for key, hook in release.hooks.items() if hook.runs(stage, verbs)]
    return sorted(due, key=lambda key: (release.hooks[key].weight, key[2]))


def _run_hooks(
    manager: ControllerManager, release: Inputs, keys: list[OwnerKey]
) -> Generator[Finding, None, bool]:
    """Each ends before the next starts. Gives whether all could start."""
    store = manager.store
    for key in keys:
        if key[0] == "Pod":
            if (pod := release.pods.get(uid := "/".join(key[1:]))) is None:
                continue
            if uid in store.pods:
                store.delete(store.pods[uid], "deleted")
            yield from _create_pod(manager, release, pod)
            manager.settle()
            if uid not in store.pods or uid in store.waiting:
                return False
            store.delete(store.pods[uid], "deleted")
        else:
            job = manager.controller((yield from _apply_app(manager, release, key, "create")))
            manager.settle()
            assert isinstance(job, JobController)
            if job.missing:
                return False
            job.complete()
        manager.settle()
    return True


def _apply_app(
    manager: ControllerManager, release: Inputs, key: OwnerKey, action: _Action
) -> Generator[Finding, None, OwnerKey]:
    """Gives the key that it has in the cluster."""
    inputs, app = manager.store.inputs, release.apps[key]
    data = release.queues.apps.get((*key[:2], app.metadata.name or key[2]))
    while action == "create" and key in inputs.apps:
        key = *key[:2], f"{key[2]}-again"
        app = replace(app, identity=replace(app.identity, name=key[2]))
    if (old := inputs.apps.get(key)) is not None and (finding := _obstacle(key, old, app)):
        yield finding
        return key
    if why := _bad_limits(app):
        yield Finding("fails", "apply-refused", _title(key), f"{_REFUSED} {why}")
        return key
    if data:
        inputs.queues.apps[key] = data
    for template in app.parts or (app.template,):
        yield from _doubts_on_placing(manager, template, _title(key))
    manager.apply(app if old is None or app.job else applied(old, app))
    return key


def _create_pod(manager: ControllerManager, release: Inputs, pod: Pod) -> Iterator[Finding]:
    if data := release.queues.pods.get(pod.uid):
        manager.store.inputs.queues.pods[pod.uid] = data
    yield from _doubts_on_placing(manager, pod, f"Pod {pod}")
    if fault := manager.create(replace(unborn(pod), node_name=pod.node_name)).fault:
        yield Finding("fails", "pods-refused", f"Pod {pod}", fault, (str(pod),))


def _doubts_on_placing(manager: ControllerManager, pod: Pod, whose: str) -> Iterator[Finding]:
    store = manager.store
    if pod.node_name:
        message = f"it sets nodeName, and berth does not check that {pod.node_name} would run it"
        yield Finding("at risk", "not-modelled", whose, message)
    for name in unseen_schedulers(store.engine, [pod], store.inputs.pods.values()):
        message = f"{whose} names it, but no running pod does. Unless it runs, those pods wait"
        yield Finding("at risk", "not-modelled", f"Scheduler {name}", message)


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


def _replaces_pods(old: App, new: App) -> bool:
    is_resumed = old.spec.paused and not new.spec.paused
    return old.revision != new.revision or new.size < old.size or is_resumed


def _action(old: App | None, new: App) -> _Action:
    if old is None:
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
    is_same = _settings(old) == _settings(new) and not (_is_renamed(old, new) or _bad_limits(new))
    return "" if is_same else "edit"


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
    claims = {
        name: (each.size, each.access, each.storage_class)
        for name, each in app.claim_templates.items()
    }
    return {
        "selector": None
        if app.identity.kind == "ReplicationController"
        else set(app.selector.requirements),
        "volumeClaimTemplates": claims,
        "podManagementPolicy": app.spec.pod_management_policy or "OrderedReady",
    }


def _is_renamed(old: App, new: App) -> bool:
    """An older snapshot lacks the name."""
    return len({old.spec.service_name, new.spec.service_name} - {""}) > 1


def _bad_limits(app: App) -> str:
    limits = app.strategy.rolling_update
    surge, unavailable = (
        None if each is None else int(str(each).rstrip("%"))
        for each in (limits.max_surge, limits.max_unavailable)
    )
    if surge == unavailable == 0:
        return "maxSurge and maxUnavailable are both 0"
    if app.identity.kind == "DaemonSet" and surge and unavailable:
        return "a DaemonSet may set only one of maxSurge and maxUnavailable above 0"
    return ""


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
        changed += ["serviceName"] if _is_renamed(old, new) else []
    message = f"{_REFUSED} spec.{''.join(changed[:1])} cannot be changed"
    return Finding("fails", "apply-refused", _title(key), message) if changed else None


def _title(key: OwnerKey) -> str:
    return "{} {}/{}".format(*key)
