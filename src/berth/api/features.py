"""How a version of Kubernetes behaves with its gates. No other module compares versions."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from berth.api.errors import InputError
from berth.api.feature_gates import VERSIONS, gates_of

T = TypeVar("T")

OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]
DEFAULT_VERSION = "1.36"  # The newest that has been compared with a real kube-scheduler.
FOLLOWED = f"{OLDEST} to {NEWEST}"


def _gate(name: str) -> Any:
    return field(metadata={"gate": name})


def _since(version: str) -> Any:
    return field(metadata={"since": version})


@dataclass(frozen=True, slots=True)
class Features:
    """Upstream's `feature.Features`, with a name too for each change that has no gate."""

    version: str
    changed_gates: frozenset[str]  # Those that are not at their default.

    # berth honours these gates, on or off.
    component_flagz: bool = _gate("ComponentFlagz")
    component_statusz: bool = _gate("ComponentStatusz")
    dra_consumable_capacity: bool = _gate("DRAConsumableCapacity")
    dra_device_binding_conditions: bool = _gate("DRADeviceBindingConditions")
    dra_device_taint_rules: bool = _gate("DRADeviceTaintRules")
    dra_device_taints: bool = _gate("DRADeviceTaints")
    dra_extended_resource: bool = _gate("DRAExtendedResource")
    dra_partitionable_devices: bool = _gate("DRAPartitionableDevices")
    dynamic_resource_allocation: bool = _gate("DynamicResourceAllocation")
    in_place_pod_level_resources_vertical_scaling: bool = _gate(
        "InPlacePodLevelResourcesVerticalScaling"
    )
    logging_alpha_options: bool = _gate("LoggingAlphaOptions")
    logging_beta_options: bool = _gate("LoggingBetaOptions")
    max_unavailable_stateful_set: bool = _gate("MaxUnavailableStatefulSet")
    node_declared_features: bool = _gate("NodeDeclaredFeatures")
    nominated_node_name_for_expectation: bool = _gate("NominatedNodeNameForExpectation")
    pod_topology_labels_admission: bool = _gate("PodTopologyLabelsAdmission")
    storage_capacity_scoring: bool = _gate("StorageCapacityScoring")
    taint_toleration_comparison_operators: bool = _gate("TaintTolerationComparisonOperators")
    volume_limit_scaling: bool = _gate("VolumeLimitScaling")

    # Filters and scores.
    scores_change_in_balance: bool = _since("1.36")
    scores_image_volumes: bool = _since("1.36")
    declares_user_namespaces: bool = _since("1.36")  # A node must, for the host's network.
    shortens_declared_features_reason: bool = _since("1.36")
    has_declared_features_plugin: bool = _since("1.35")
    csi_drivers_opt_in: bool = _since("1.36")  # To keeping pods off nodes that lack them.
    counts_image_volumes_as_containers: bool = _since("1.37")
    resizes_whole_pod: bool = _since("1.37")  # The largest of three sums, not a sum of maximums.

    # Devices.
    scores_prioritized_lists: bool = _since("1.35")
    needs_complete_pools: bool = _since("1.35")
    init_containers_borrow_devices: bool = _since("1.35")  # Those of extended resources.
    sorts_pools: bool = _since("1.36")
    filter_timeout_is_error: bool = _since("1.36")
    charges_shares_once: bool = _since("1.37")  # To counters, even if they have no capacity.
    gates_taint_rules_apart: bool = _since("1.35")  # Until then they come with DRADeviceTaints.
    taint_rules_are_beta: bool = _since("1.36")
    taint_rules_are_stable: bool = _since("1.37")

    # Preemption and binding.
    cancels_victims_in_pre_bind: bool = _since("1.36")
    reports_preemption: bool = _since("1.37")
    gated_pods_keep_nominations: bool = _since("1.37")

    # Configuration, permissions and metrics.
    authorizes_claim_binding: bool = _since("1.36")
    counts_queued_entities: bool = _since("1.37")
    counts_pods_after_flush: bool = _since("1.36")
    has_binding_timeout_field: bool = _since("1.35")
    serves_configz_as_v1: bool = _since("1.36")
    has_placement_points: bool = _since("1.36")
    has_pod_group_post_filter: bool = _since("1.37")
    forbids_idle_ratio: bool = _since("1.36")  # requestedToCapacityRatio, with another strategy.


HONOURED_GATES = frozenset(
    each.metadata["gate"] for each in fields(Features) if "gate" in each.metadata
)


def features_of(
    version: str = DEFAULT_VERSION, gates: Mapping[str, bool] | None = None
) -> Features:
    """The version is one of VERSIONS. A gate that it lacks is off."""
    defaults = {name: default for name, (_, default) in gates_of(version).items()}
    chosen = defaults | dict(gates or {})
    values = {
        each.name: chosen.get(each.metadata["gate"], False)
        if "gate" in each.metadata
        else VERSIONS.index(version) >= VERSIONS.index(each.metadata["since"])
        for each in fields(Features)
        if each.metadata
    }
    changed = frozenset(name for name in defaults if chosen[name] != defaults[name])
    return Features(version, changed, **values)


def minor_version(text: str) -> tuple[int, int] | None:
    """Of what a server or a kubelet reports, such as v1.36.3-eks-1."""
    match = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})", text)
    return (int(match[1]), int(match[2])) if match else None


def nearest_version(reported: str) -> tuple[str, str]:
    """The version to follow for one that is reported, and a warning if the two differ."""
    if (minor := minor_version(reported)) is None:
        return DEFAULT_VERSION, f"is not a version, so berth decides as {DEFAULT_VERSION} does"
    if (version := "{}.{}".format(*minor)) in VERSIONS:
        return version, ""
    age, version = ("older", OLDEST) if minor < (minor_version(OLDEST) or ()) else ("newer", NEWEST)
    return version, f"is {age} than berth knows, so berth decides as {version} does"


def under_some_version(load: Callable[[str], T]) -> T:
    """Checks input before its version is known. If none takes it, the default's error is raised."""
    try:
        return load(DEFAULT_VERSION)
    except InputError as error:
        for version in reversed(VERSIONS):
            try:
                return load(version)
            except InputError:
                continue
        raise error
