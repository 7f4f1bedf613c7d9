"""Kueue 0.19's feature gates, and the values of each that berth can honour."""

from collections.abc import Iterator, Mapping

from berth.api.errors import FieldError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ON = _names(
    """AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods
    CleanupProvisioningRequestsOnEviction DeferRayServiceFinalizationForRedisCleanup
    ElasticJobsViaWorkloadSlices FairSharingPreemptWithinNominal
    FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads FlavorFungibility
    FlavorFungibilityPreserveScanProgress HierarchicalCohorts KueueDRAIntegration
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices
    KueueDRARejectWorkloadsWhenDRADisabled LWSImmutableGroupSize LocalQueueMetrics
    ManagedJobsNamespaceSelectorAlwaysRespected MetricForWorkloadCreationLatency
    MetricsForCohorts MultiKueue MultiKueueAdaptersForCustomJobs
    MultiKueueIncrementalDispatcherConfig MultiKueueIncrementalDispatcherRespectConfigOrder
    MultiKueueRedoAdmissionOnEvictionInWorker MultiKueueRemoteSpecSync
    MultiKueueWaitForWorkloadAdmitted ObjectRetentionPolicies PartialAdmission
    PodIntegrationValidateGroupOwner PrioritySortingWithinCohort
    PropagateBatchJobLabelsToWorkload QuotaCheckStrategy ReclaimablePods
    RemoveFinalizersWithStrictPatch SchedulingEquivalenceHashing
    SkipAncestorCheckForDeletedWorkloads SkipFinalizersForPodsSuspendedByParent
    SkipReassignmentForPodOwnedWorkloads TASAssignmentsEncodingByHostnamePrefix
    TASCacheNodeMatchResults TASCachingRemainingResources TASFailedNodeReplacement
    TASFailedNodeReplacementFailFast TASHandleOverlappingFlavors TASMultiLayerTopology
    TASProfileMixed TASRecomputeAssignmentWithinSchedulingCycle TASReplaceNodeOnNodeTaints
    TASReplaceNodeOnPodTermination TASValidateWorkloadSliceSize TLSOptions
    TopologyAwareScheduling ValidateRayAndSparkJobUpdates VectorizedResourceRequests
    VisibilityOnDemand WorkloadIdentifierAnnotations WorkloadValidateResourcesAreNonNegative
    WorkloadValidationForPodSetMetadata"""
)
_OFF = _names(
    """ConcurrentAdmission CustomMetricLabels DisableWaitForPodsReady
    ElasticJobsViaWorkloadSlicesWithTAS FailureRecoveryPolicy
    FastQuotaReleaseInPodIntegration KueueDRAIntegrationConsumableCapacity
    MultiKueueAllowInsecureKubeconfigs MultiKueueClusterProfile
    MultiKueueKubeConfigPathValidation MultiKueueManagerQuotaAutomation
    MultiKueueOrchestratedPreemption PrioritizePreemptorWorkloads PriorityBoost
    RecomputeAssignmentUponPreemptionTargetsOverlap RejectUpdatesToCQWithInvalidOnFlavors
    SchedulerLibraryIntegration SchedulerLongRequeueInterval
    SchedulerTimestampPreemptionBuffer ShortWorkloadNames SparkApplicationIntegration
    TASBalancedPlacement TASCacheTopologyTree TASReplaceNodeDueToNotReadyOverFixedTime
    TASRespectNodeAffinityPreferred UnadmittedWorkloadsExplicitStatus
    UnadmittedWorkloadsObservability WorkloadPriorityClassDefaulting
    WorkloadRequestUseMergePatch"""
)
_HONOURED = _names(
    """AdmissionFairSharing DisableWaitForPodsReady ElasticJobsViaWorkloadSlices
    FairSharingPreemptWithinNominal FairSharingPrioritizeNonBorrowing KueueDRAIntegration
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices
    KueueDRARejectWorkloadsWhenDRADisabled LocalQueueMetrics MetricForWorkloadCreationLatency
    MetricsForCohorts PartialAdmission PrioritySortingWithinCohort QuotaCheckStrategy
    ReclaimablePods SparkApplicationIntegration TASFailedNodeReplacement
    TASFailedNodeReplacementFailFast TASMultiLayerTopology TASReplaceNodeDueToNotReadyOverFixedTime
    TASReplaceNodeOnNodeTaints TASReplaceNodeOnPodTermination WorkloadPriorityClassDefaulting
    FastQuotaReleaseInPodIntegration ShortWorkloadNames"""
)
# These tune Kueue's own process, and bear on no decision.
_INTERNAL = _names(
    """RemoveFinalizersWithStrictPatch SchedulerLongRequeueInterval SchedulingEquivalenceHashing
    TASAssignmentsEncodingByHostnamePrefix TASCacheNodeMatchResults TASCacheTopologyTree
    TASCachingRemainingResources TLSOptions VectorizedResourceRequests
    WorkloadRequestUseMergePatch"""
)
# berth always behaves as Kueue does when these are not at their defaults.
_REVERSED = _names(
    """MultiKueue MultiKueueAdaptersForCustomJobs MultiKueueIncrementalDispatcherConfig
    MultiKueueIncrementalDispatcherRespectConfigOrder MultiKueueRedoAdmissionOnEvictionInWorker
    MultiKueueRemoteSpecSync MultiKueueWaitForWorkloadAdmitted PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap VisibilityOnDemand"""
)


def check_gates(gates: Mapping[str, bool]) -> None:
    """Refuses a gate that asks for behaviour that berth does not have."""
    for name, value in gates.items():
        at = f"featureGates.{name}"
        if name not in _ON | _OFF:
            raise FieldError(at, "is not a feature gate of Kueue 0.19")
        if value != (name in _ON) and name not in _HONOURED | _INTERNAL | _REVERSED:
            message = f"berth does not implement the value {str(value).lower()}"
            raise FieldError(at, message, "remove the gate")


def gates_on(gates: Mapping[str, bool]) -> frozenset[str]:
    return frozenset(name for name in _ON | _OFF if gates.get(name, name in _ON))


def unmet_defaults(gates: Mapping[str, bool]) -> Iterator[str]:
    """Those that spell out a default from which berth differs. They ask for nothing new."""
    return (name for name, value in gates.items() if name in _REVERSED and value == (name in _ON))
