"""Objects that make pods from a template: Deployments, Jobs and the like."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from berth.api.codec.wire import Json, Metadata, Named, Owner, Wire, convert, decode, without_nulls
from berth.api.core.claim_spec import ClaimTemplate, StorageRequest, parse_template
from berth.api.core.pod import Pod, PodMetadata, WirePod, build_pod
from berth.api.core.pod_fields import decode_known, unknown_placement_field
from berth.api.core.pod_spec import PodSpec
from berth.api.core.selectors import LabelSelector, Selector, parse_selector
from berth.api.errors import FieldError
from berth.api.jobs.batch import Job
from berth.api.jobs.generic import JobObject
from berth.api.jobs.paths import path_text
from berth.api.registry import APP_KINDS
from berth.offline.inputs.templates import template_digest


class _Template(Wire):
    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: PodSpec = field(default_factory=PodSpec)


class Ordinals(Wire):
    """Where a StatefulSet starts to number its pods."""

    start: int = 0


class RollingUpdate(Wire):
    """The limits of a rollout. Each kind has its own defaults."""

    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int = 0


class Strategy(Wire):
    """How a controller replaces its pods when its template changes."""

    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: RollingUpdate = field(default_factory=RollingUpdate)


class AppSpec(Wire):
    """The fields of any app's spec that decide its pods. A Job's own are in `App.job`."""

    selector: dict[str, Any] | None = None
    template: _Template = field(default_factory=_Template)
    replicas: int = 1
    paused: bool = False
    ordinals: Ordinals = field(default_factory=Ordinals)
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    strategy: Strategy | None = None  # A Deployment's.
    update_strategy: Strategy | None = None
    service_name: str = ""
    pod_management_policy: Literal["", "OrderedReady", "Parallel"] = ""


class AppStatus(Wire):
    """What a StatefulSet's or a DaemonSet's status says of which pods are up to date."""

    update_revision: str = ""
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class _WireApp(Named):
    spec: AppSpec = field(default_factory=AppSpec)
    status: AppStatus = field(default_factory=AppStatus)


class _Written(Wire):
    spec: dict[str, Any] = {}


class App(Struct, gc=False):
    """A controller or a job in the input, with its template compiled to a pod."""

    file: str
    identity: Owner  # As its pods' owner reference would name it.
    metadata: Metadata
    selector: Selector
    template: Pod
    spec: AppSpec
    status: AppStatus
    claim_templates: dict[str, StorageRequest]  # By the name of the volume.
    job: JobObject | None = None
    # Of a job that an operator runs, a pod for each pod set. `template` is the first.
    parts: tuple[Pod, ...] = ()
    data: Json = b"{}"  # As it was written.

    @property
    def strategy(self) -> Strategy:
        return self.spec.strategy or self.spec.update_strategy or Strategy()

    @property
    def revision(self) -> str:
        """It changes with the template."""
        return template_digest(self.data)

    @property
    def size(self) -> int:
        """Its replicas, or a Job's parallelism."""
        return self.job.spec.parallelism if isinstance(self.job, Job) else self.spec.replicas


def parse_app(file: str, kind: str, name: str, data: Json) -> App:
    wire, unknown = decode_known(data, _WireApp, "spec.template.spec")
    meta, spec, template = wire.metadata, wire.spec, wire.spec.template
    unknown = unknown or unknown_placement_field(data, ("spec", "template", "spec"))
    template.spec.unknown_field = template.spec.unknown_field or unknown
    if spec.replicas < 0:
        raise FieldError("spec.replicas", "must not be negative")
    if spec.ordinals.start < 0:
        raise FieldError("spec.ordinals.start", "must not be negative")
    _check_strategy(spec.strategy, "spec.strategy")
    _check_strategy(spec.update_strategy, "spec.updateStrategy")
    if not template.spec.containers:
        raise FieldError("spec.template.spec.containers", "is missing")
    try:
        labels, notes = template.metadata.labels, template.metadata.annotations
        pod_meta = PodMetadata(namespace=meta.scope, labels=labels, annotations=notes)
        pod = build_pod(WirePod(pod_meta, template.spec))
    except FieldError as error:
        raise error.under("spec.template") from None
    spec.template = _Template()  # The compiled pod stands for it.
    identity = Owner(APP_KINDS[kind].api_version, kind, name, controller=True, uid=meta.uid)
    claims = _claim_templates(spec) if kind == "StatefulSet" else {}
    job = Job.parse(data) if kind == Job.kind else None
    selector = _selector(kind, spec, pod)
    return App(
        file, identity, meta, selector, pod, spec, wire.status, claims, job, data=bytes(data)
    )


def applied(old: App, new: App) -> App:
    """What `kubectl apply` makes of a stored controller. It keeps a size that `new` omits."""
    written = decode(new.data, _Written).spec
    kept = {
        name: getattr(old.spec, name)
        for name in ("replicas", "paused")
        if written.get(name) is None
    }
    if new.metadata.uid:  # It is a later dump.
        return new
    metadata = replace(old.metadata, labels=old.metadata.labels | new.metadata.labels)
    spec = replace(new.spec, **kept)
    return replace(new, identity=old.identity, metadata=metadata, spec=spec, status=old.status)


def _check_strategy(strategy: Strategy | None, at: str) -> None:
    if strategy is None:
        return
    limits = strategy.rolling_update
    for name, limit in ("maxSurge", limits.max_surge), ("maxUnavailable", limits.max_unavailable):
        if limit is not None and not re.fullmatch(
            "[0-9]{1,9}%" if isinstance(limit, str) else "[0-9]+", str(limit)
        ):
            message = f'"{limit}" is neither a number nor a percentage'
            raise FieldError(f"{at}.rollingUpdate.{name}", message)
    if limits.partition < 0:
        raise FieldError(f"{at}.rollingUpdate.partition", "must not be negative")


def app_of_job(file: str, job: JobObject) -> App:
    """For a job that an operator runs. It has its runtime, and at least one pod set."""
    if job.fault:
        raise job.fault
    meta, parts = job.metadata, []
    for each in job.pod_sets():
        written = {
            "metadata": {"namespace": meta.scope},
            "spec": {"template": job.pod_template_of(each)},
        }
        try:
            parts.append(parse_app(file, "ReplicaSet", meta.name, msgspec.json.encode(written)))
        except FieldError as error:
            field = error.field.removeprefix("spec.template").removeprefix(".")
            raise FieldError(field, error.message, error.hint).under(path_text(each.path)) from None
    if not parts:
        raise FieldError("spec", "holds no pod template")
    identity = Owner(job.api_version, job.kind, meta.name, controller=True, uid=meta.uid)
    pods = tuple(each.template for each in parts)
    return replace(
        parts[0], identity=identity, metadata=meta, selector=Selector(), job=job, parts=pods
    )


def rewritten(app: App, data: Json) -> App:
    """The app as this JSON has it."""
    if app.job is None or not app.parts:
        return parse_app(app.file, app.identity.kind, app.identity.name, data)
    job = replace(app.job.parse(data), runtime=app.job.runtime)
    job.metadata.name = app.identity.name
    return app_of_job(app.file, job)


def _claim_templates(spec: AppSpec) -> dict[str, StorageRequest]:
    demands = {}
    for index, template in enumerate(spec.volume_claim_templates):
        at = f"spec.volumeClaimTemplates[{index}]"
        if not template.metadata.name:
            raise FieldError(f"{at}.metadata.name", "is missing")
        demands[template.metadata.name] = parse_template(template, at)
    return demands


def _selector(kind: str, spec: AppSpec, template: Pod) -> Selector:
    written = without_nulls(
        spec.selector or {}, "labels" if kind == "ReplicationController" else ""
    )
    if kind == "ReplicationController" or not written:
        written = {"matchLabels": written or dict(template.labels)}
    try:
        wire = convert(written, LabelSelector)
    except FieldError as error:
        raise error.under("spec.selector") from None
    selector = parse_selector(wire, "spec.selector") or Selector()
    if not selector.matches(template.labels):
        raise FieldError("spec.selector", f"{selector} does not match the template's labels")
    return selector
