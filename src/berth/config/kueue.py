"""Kueue's Configuration document to a checked configuration with its defaults."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from berth.api.codec.documents import Document
from berth.api.codec.quantity import Quantity, parse_quantities
from berth.api.codec.wire import Whole, Wire, decode
from berth.api.core.groupings import NAMESPACE_NAME
from berth.api.core.selectors import LabelSelector, Requirement, Selector, parse_selector
from berth.api.dra.devices import DeviceSelector
from berth.api.errors import FieldError, InputError, Problem, require_one_of
from berth.api.jobs.kinds import BUILT_IN
from berth.api.kueue.common import Count
from berth.config.durations import parse_duration
from berth.config.kueue_gates import check_gates, gates_on, unmet_defaults
from berth.config.scheduler.configuration import Election

KIND = "Configuration"
_GROUP = "config.kueue.x-k8s.io"
_NAMESPACE = "kueue-system"
_LEASE = "c1f6bfd2.kueue.x-k8s.io"
_FRAMEWORKS = (*(each.framework() for each in BUILT_IN), "pod", "deployment", "statefulset")
FINAL_SHARE, INITIAL_SHARE = "LessThanOrEqualToFinalShare", "LessThanInitialShare"


class _Requeuing(Whole):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


class _PodsReady(Whole):
    enable: bool | None = None  # Only in v1beta1.
    timeout: str = "30m"
    recovery_timeout: str | None = None
    block_admission: bool | None = None
    requeuing_strategy: _Requeuing = msgspec.field(default_factory=_Requeuing)


class _FairSharing(Whole):
    enable: bool | None = None  # Only in v1beta1.
    preemption_strategies: tuple[str, ...] = ()


class _Transformation(Whole):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class _Counter(Whole):
    name: str
    driver: str
    device_selector: DeviceSelector


class _DeviceSource(Whole):
    counter: _Counter | None = None
    capacity: Any = None  # Read only to be refused.


class _DeviceMapping(Whole):
    name: Annotated[str, Meta(min_length=1)]
    device_class_names: Annotated[tuple[str, ...], Meta(min_length=1)]
    sources: tuple[_DeviceSource, ...] = ()


class _Resources(Whole):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[_Transformation, ...] = ()
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    device_class_mappings: tuple[_DeviceMapping, ...] = ()


class _Integrations(Whole):
    frameworks: tuple[str, ...] = _FRAMEWORKS
    label_keys_to_copy: tuple[str, ...] = ()
    external_frameworks: tuple[str, ...] = ()
    pod_options: Any = None


class _Election(Wire):
    leader_elect: bool | None = None
    resource_name: str = ""
    resource_namespace: str = ""
    lease_duration: str = "15s"
    renew_deadline: str = "10s"
    retry_period: str = "2s"


class _Connection(Whole):
    qps: float = 300.0
    burst: Annotated[int, Meta(ge=1)] = 500


class _WorkloadRetention(Whole):
    after_finished: str | None = None
    after_deactivated_by_kueue: str | None = None


class _Retention(Whole):
    workloads: _WorkloadRetention | None = None


class _AdmissionFairSharing(Whole):
    usage_half_life_time: str = "0s"
    usage_sampling_interval: str = "0s"
    resource_weights: dict[str, Annotated[float, Meta(ge=0)]] = {}


class _Written(Whole):
    api_version: str = ""
    kind: str = ""
    namespace: str = _NAMESPACE
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    wait_for_pods_ready: _PodsReady | None = None
    fair_sharing: _FairSharing | None = None
    resources: _Resources = msgspec.field(default_factory=_Resources)
    integrations: _Integrations = msgspec.field(default_factory=_Integrations)
    leader_election: _Election = msgspec.field(default_factory=_Election)
    client_connection: _Connection | None = None
    object_retention_policies: _Retention | None = None
    admission_fair_sharing: _AdmissionFairSharing | None = None
    feature_gates: dict[str, bool] = {}
    # These set up Kueue's own process, and bear on no decision.
    metadata: Any = None
    webhook: Any = None
    metrics: Any = None
    health: Any = None
    pprof_bind_address: Any = None
    controller: Any = None
    tls: Any = None
    internal_cert_management: Any = None
    # These are reported.
    multi_kueue: Any = None
    visibility_server: Any = None


@dataclass(frozen=True)
class PodsReady:
    """Kueue's `waitForPodsReady`, with times in seconds."""

    timeout: float
    recovery_timeout: float  # 0 is for ever.
    blocks_admission: bool
    keeps_place: bool
    most_requeues: int | None
    base_backoff: int
    max_backoff: int


@dataclass(frozen=True)
class Transformation:
    """Kueue's `ResourceTransformation`."""

    retains: bool
    multiply_by: str
    outputs: dict[str, int]  # Factors, in billionths.


@dataclass(frozen=True)
class CounterSource:
    """Kueue's `DeviceClassCounterSource`: a counter that one driver's devices consume."""

    name: str
    driver: str
    selector: str


@dataclass(frozen=True)
class DeviceMapping:
    """What a DeviceClass counts as. With no counters, each device counts as one."""

    resource: str
    counters: tuple[CounterSource, ...]


@dataclass(frozen=True)
class UsageRules:
    """Kueue's `admissionFairSharing`, with times in seconds."""

    half_life: float  # With 0, no usage is kept.
    interval: float
    weights: dict[str, float]


@dataclass(frozen=True)
class AdmissionConfig:
    """A checked Configuration of Kueue's, with its defaults."""

    namespaces: Selector
    pods_ready: PodsReady | None
    election: Election
    elects: bool | None
    manages_all_jobs: bool
    frameworks: tuple[str, ...]
    # By apiVersion and kind, those whose Workloads another controller makes.
    external_frameworks: frozenset[tuple[str, str]]
    copied_labels: tuple[str, ...]
    fair_strategies: tuple[str, ...]  # With none, fair sharing is off.
    excluded_prefixes: tuple[str, ...]
    transformations: dict[str, Transformation]
    device_mappings: dict[str, DeviceMapping]  # By DeviceClass.
    ignores_undeclared: bool
    rate_limit: tuple[float, int] | None
    keeps_finished: float  # Seconds until such a Workload is deleted.
    keeps_deactivated: float  # Seconds until the job of such a Workload is deleted.
    default_priority_class: str  # The WorkloadPriorityClass of a job that names none.
    usage_rules: UsageRules | None
    gates: frozenset[str]  # Those that are on, by default or in the file.
    gates_off: frozenset[str]  # Those that the file turns off.
    warnings: list[Problem] = field(default_factory=list)

    @property
    def has_elastic_jobs(self) -> bool:
        return "ElasticJobsViaWorkloadSlices" not in self.gates_off


def is_admission_config(document: Document) -> bool:
    return document.kind == KIND and document.api_version.startswith(f"{_GROUP}/")


def load_admission_config(document: Document | None = None) -> AdmissionConfig:
    """With no document, the defaults."""
    if document is None:
        return _build(_Written())
    try:
        versions = f"{_GROUP}/v1beta2", f"{_GROUP}/v1beta1"
        require_one_of(document.api_version, versions, "apiVersion")
        if document.repeated_key:
            raise FieldError(document.repeated_key, "is set twice")
        written = decode(document.data, _Written)
        config = _build(written)
    except FieldError as error:
        raise InputError(error.located(document.file)) from None
    config.warnings.extend(each.located(document.file) for each in _unimplemented(written))
    return config


def _build(written: _Written) -> AdmissionConfig:
    selector = written.managed_jobs_namespace_selector
    spared = Requirement(NAMESPACE_NAME, "NotIn", ("kube-system", written.namespace))
    connection, resources = written.client_connection, written.resources
    check_gates(written.feature_gates)
    gates = gates_on(written.feature_gates)
    off = frozenset(name for name, is_on in written.feature_gates.items() if not is_on)
    kept = (written.object_retention_policies or _Retention()).workloads or _WorkloadRetention()
    frameworks = written.integrations.frameworks
    if "SparkApplicationIntegration" in off:
        frameworks = tuple(each for each in frameworks if not each.endswith("/sparkapplication"))
    return AdmissionConfig(
        namespaces=parse_selector(selector, "managedJobsNamespaceSelector") or Selector((spared,)),
        pods_ready=_pods_ready(written),
        election=_election(written),
        elects=written.leader_election.leader_elect,
        manages_all_jobs=written.manage_jobs_without_queue_name,
        frameworks=frameworks,
        keeps_finished=_retention(kept.after_finished, "afterFinished"),
        keeps_deactivated=_retention(kept.after_deactivated_by_kueue, "afterDeactivatedByKueue"),
        default_priority_class="default" if "WorkloadPriorityClassDefaulting" in gates else "",
        usage_rules=None if "AdmissionFairSharing" in off else _usage_rules(written),
        gates=gates,
        gates_off=off,
        external_frameworks=frozenset(_external_frameworks(written.integrations)),
        copied_labels=written.integrations.label_keys_to_copy,
        fair_strategies=_strategies(written),
        excluded_prefixes=resources.exclude_resource_prefixes,
        transformations={
            each.input: _transformation(each, f"resources.transformations[{index}].outputs")
            for index, each in enumerate(resources.transformations)
        },
        device_mappings=_device_mappings(resources, off),
        ignores_undeclared=resources.quota_check_strategy == "IgnoreUndeclared"
        and "QuotaCheckStrategy" not in off,
        rate_limit=(connection.qps, connection.burst)
        if connection and connection.qps > 0
        else None,
    )


def _device_mappings(written: _Resources, off: frozenset[str]) -> dict[str, DeviceMapping]:
    found: dict[str, DeviceMapping] = {}
    for index, each in enumerate(written.device_class_mappings):
        at, counters = f"resources.deviceClassMappings[{index}]", []
        if any(each.name == other.resource for other in found.values()):
            raise FieldError(f"{at}.name", f'"{each.name}" is listed twice')
        for source in each.sources:
            if (counter := source.counter) is None or source.capacity is not None:
                raise FieldError(f"{at}.sources", "berth implements only counter")
            if (gate := "KueueDRAIntegrationPartitionableDevices") in off:
                raise FieldError(f"{at}.sources", f"needs the gate {gate}")
            selector = counter.device_selector.cel.expression
            counters.append(CounterSource(counter.name, counter.driver, selector))
        for name in each.device_class_names:
            if name in found:
                raise FieldError(f"{at}.deviceClassNames", f'"{name}" is mapped twice')
            found[name] = DeviceMapping(each.name, tuple(counters))
    return found


def _external_frameworks(written: _Integrations) -> Iterator[tuple[str, str]]:
    for index, each in enumerate(written.external_frameworks):
        at, parts = f"integrations.externalFrameworks[{index}]", each.split(".", 2)
        if len(parts) < 3 or not all(parts):
            raise FieldError(at, f'"{each}" is not Kind.version.group')
        kind, version, group = parts
        if f"{group}/{kind.lower()}" in set(written.frameworks) & set(_FRAMEWORKS):
            raise FieldError(at, f"berth queues a {kind} itself", "leave it out of frameworks")
        yield f"{group}/{version}", kind


def _is_old(written: _Written) -> bool:
    return written.api_version.endswith("v1beta1")


def _is_enabled(written: _Written, block: _PodsReady | _FairSharing) -> bool:
    return not _is_old(written) if block.enable is None else block.enable


def _pods_ready(written: _Written) -> PodsReady | None:
    block = written.wait_for_pods_ready or _PodsReady()
    if written.feature_gates.get("DisableWaitForPodsReady") or not _is_enabled(written, block):
        return None
    timeout = _duration(block.timeout, "waitForPodsReady.timeout")
    recovery = parse_duration(
        block.recovery_timeout or block.timeout, "waitForPodsReady.recoveryTimeout"
    )
    requeuing = block.requeuing_strategy
    return PodsReady(
        timeout,
        max(recovery, 0),
        _is_old(written) if block.block_admission is None else block.block_admission,
        requeuing.timestamp == "Creation",
        requeuing.backoff_limit_count,
        requeuing.backoff_base_seconds,
        requeuing.backoff_max_seconds,
    )


def _strategies(written: _Written) -> tuple[str, ...]:
    block, both = written.fair_sharing, (FINAL_SHARE, INITIAL_SHARE)
    if block is None or not _is_enabled(written, block):
        return ()
    strategies = block.preemption_strategies or (both if _is_old(written) else ())
    if strategies not in (both, both[:1], both[1:]):
        message = f"must list {FINAL_SHARE}, {INITIAL_SHARE}, or both in that order"
        raise FieldError("fairSharing.preemptionStrategies", message)
    return strategies


def _transformation(written: _Transformation, at: str) -> Transformation:
    # A negative factor is an allowance that other outputs are set against.
    sizes = {name: str(factor).removeprefix("-") for name, factor in written.outputs.items()}
    outputs = {
        name: -nanos if str(written.outputs[name]).startswith("-") else nanos
        for name, nanos in parse_quantities(sizes, at).items()
    }
    return Transformation(written.strategy == "Retain", written.multiply_by, outputs)


def _election(written: _Written) -> Election:
    vote = written.leader_election
    election = Election(
        vote.resource_namespace or written.namespace,
        vote.resource_name or _LEASE,
        _duration(vote.lease_duration, "leaderElection.leaseDuration"),
        _duration(vote.renew_deadline, "leaderElection.renewDeadline"),
        _duration(vote.retry_period, "leaderElection.retryPeriod"),
    )
    if not election.retry_period < election.renew_deadline < election.lease_duration:
        raise FieldError("leaderElection", "needs retryPeriod < renewDeadline < leaseDuration")
    return election


def _retention(text: str | None, name: str) -> float:
    return math.inf if text is None else _time(text, f"objectRetentionPolicies.workloads.{name}")


def _usage_rules(written: _Written) -> UsageRules | None:
    if (block := written.admission_fair_sharing) is None:
        return None
    return UsageRules(
        _time(block.usage_half_life_time, "admissionFairSharing.usageHalfLifeTime"),
        _time(block.usage_sampling_interval, "admissionFairSharing.usageSamplingInterval") or 300.0,
        block.resource_weights,
    )


def _time(text: str, at: str) -> float:
    if (seconds := parse_duration(text, at)) < 0:
        raise FieldError(at, "must not be negative")
    return seconds


def _duration(text: str, at: str) -> float:
    if (seconds := parse_duration(text, at)) <= 0:
        raise FieldError(at, "must be greater than zero")
    return seconds


def _unimplemented(written: _Written) -> Iterator[FieldError]:
    gates = {f"featureGates.{name}": True for name in unmet_defaults(written.feature_gates)}
    fields = {
        "multiKueue": written.multi_kueue,
        "metrics.localQueueMetrics": isinstance(written.metrics, dict)
        and written.metrics.get("localQueueMetrics"),
        "visibilityServer": written.visibility_server,
        "integrations.podOptions": written.integrations.pod_options,
    }
    for name, value in (fields | gates).items():
        if value:
            yield FieldError(name, "is not implemented by berth, and has no effect")
    frameworks = written.integrations.frameworks
    if others := [each for each in frameworks if each not in _FRAMEWORKS]:
        yield FieldError("integrations.frameworks", f"berth does not queue {', '.join(others)}")
    if written.manage_jobs_without_queue_name and "pod" in frameworks:
        yield FieldError("manageJobsWithoutQueueName", "covers Jobs; a pod needs the queue label")
