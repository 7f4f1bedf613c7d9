"""The feature gates that kube-scheduler 1.34 knows, by stage and default."""

_NAMES = {
    ("alpha", False): """
        APIServingWithRoutine AllowUnsafeMalformedObjectDeletion CBORServingAndStorage
        CPUManagerPolicyAlphaOptions CSIVolumeHealth ClearingNominatedNodeNameAfterBinding
        ClientsAllowCBOR ClientsPreferCBOR CloudControllerManagerWebhook ComponentFlagz
        ComponentStatusz ContainerRestartRules ContainerStopSignals CrossNamespaceVolumeDataSource
        CustomCPUCFSQuotaPeriod DRAConsumableCapacity DRADeviceBindingConditions DRADeviceTaints
        DRAExtendedResource DRAPartitionableDevices DeploymentReplicaSetTerminatingReplicas EnvFiles
        EventedPLEG HPAConfigurableTolerance HPAScaleToZero HostnameOverride
        InPlacePodVerticalScalingExclusiveCPUs InPlacePodVerticalScalingExclusiveMemory
        InTreePluginPortworxUnregister InformerResourceVersion KubeletCrashLoopBackOffMax
        KubeletEnsureSecretPulledImages KubeletInUserNamespace LoggingAlphaOptions
        MaxUnavailableStatefulSet MemoryQoS NominatedNodeNameForExpectation
        PodAndContainerStatsFromCRI PodCertificateRequest PodLogsQuerySplitStreams
        PodTopologyLabelsAdmission QOSReserved ReduceDefaultCrashLoopBackOffDecay
        RelaxedServiceNameValidation ResourceHealthStatus RuntimeClassInImageCriApi
        StorageCapacityScoring StorageVersionAPI StorageVersionMigrator StrictIPCIDRValidation
        TopologyManagerPolicyAlphaOptions UnknownVersionInteroperabilityProxy
        UserNamespacesPodSecurityStandards WindowsCPUAndMemoryAffinity
    """,
    ("beta", False): """
        ClusterTrustBundle ClusterTrustBundleProjection ConcurrentWatchObjectDecode
        CoordinatedLeaderElection DeclarativeValidationTakeover ImageVolume
        LocalStorageCapacityIsolationFSQuotaMonitoring MutableCSINodeAllocatableCount
        MutatingAdmissionPolicy NodeLogQuery SELinuxMount SchedulerAsyncAPICalls
        WatchCacheInitializationPostStartHook WatchListClient
    """,
    ("beta", True): """
        APIResponseCompression APIServerIdentity AllowParsingUserUIDFromCertAuth
        CPUManagerPolicyBetaOptions ContainerCheckpoint ContextualLogging DRAAdminAccess
        DRAPrioritizedList DRAResourceClaimDeviceStatus DRASchedulerFilterTimeout
        DeclarativeValidation DetectCacheInconsistency DisableCPUQuotaWithExclusiveCPUs
        ExternalServiceAccountTokenSigner GracefulNodeShutdown
        GracefulNodeShutdownBasedOnPodPriority ImageMaximumGCAge InOrderInformers
        InPlacePodVerticalScaling JobManagedBy KubeletFineGrainedAuthz KubeletPSI
        KubeletPodResourcesDynamicResources KubeletPodResourcesGet KubeletSeparateDiskGC
        KubeletServiceAccountTokenForCredentialProviders ListFromCacheSnapshot LoggingBetaOptions
        MatchLabelKeysInPodTopologySpread MatchLabelKeysInPodTopologySpreadSelectorMerge
        OpenAPIEnums PodDeletionCost PodLevelResources PodObservedGenerationTracking
        PodReadyToStartContainersCondition PortForwardWebsockets PreferSameTrafficDistribution
        PreventStaticPodAPIReferences ProcMountType ReloadKubeletServerCertificateFile
        RemoteRequestHeaderUID RotateKubeletServerCertificate SELinuxChangePolicy
        SELinuxMountReadWriteOncePod SchedulerAsyncPreemption SchedulerPopFromBackoffQ
        ServiceAccountNodeAudienceRestriction SizeBasedListCostEstimate
        StatefulSetSemanticRevisionComparison StorageVersionHash
        StructuredAuthenticationConfigurationEgressSelector SupplementalGroupsPolicy SystemdWatchdog
        TokenRequestServiceAccountUIDValidation TopologyManagerPolicyBetaOptions
        TranslateStreamCloseWebsocketRequests UnauthenticatedHTTP2DOSMitigation
        UserNamespacesSupport WatchList WindowsGracefulNodeShutdown
    """,
    ("locked", False): """
        AllowServiceLBStatusOnNonLB WatchFromStorageWithoutResourceVersion
    """,
    ("locked", True): """
        APIServerTracing AnonymousAuthConfigurableEndpoints AnyVolumeDataSource
        AuthorizeNodeWithSelectors AuthorizeWithSelectors BtreeWatchCache CPUManagerPolicyOptions
        CRDValidationRatcheting CSIMigrationPortworx ComponentSLIs ConsistentListFromCache
        CronJobsScheduledAnnotation CustomResourceFieldSelectors HonorPVReclaimPolicy
        JobBackoffLimitPerIndex JobPodReplacementPolicy JobSuccessPolicy KubeletCgroupDriverFromCRI
        KubeletTracing LoadBalancerIPMode LogarithmicScaleDown MatchLabelKeysInPodAffinity
        MemoryManager MultiCIDRServiceAllocator NFTablesProxyMode
        NodeInclusionPolicyInPodTopologySpread NodeSwap OrderedNamespaceDeletion PodIndexLabel
        PodLifecycleSleepAction PodLifecycleSleepActionAllowZero PodSchedulingReadiness
        ProbeHostPodSecurityStandards RecoverVolumeExpansionFailure RecursiveReadOnlyMounts
        RelaxedDNSSearchValidation RelaxedEnvironmentVariableValidation
        ResilientWatchCacheInitialization RetryGenerateName SchedulerQueueingHints
        SeparateTaintEvictionController ServiceAccountTokenJTI ServiceAccountTokenNodeBinding
        ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo
        ServiceTrafficDistribution SidecarContainers SizeMemoryBackedVolumes
        StatefulSetAutoDeletePVC StreamingCollectionEncodingToJSON
        StreamingCollectionEncodingToProtobuf StrictCostEnforcementForVAP
        StrictCostEnforcementForWebhooks StructuredAuthenticationConfiguration
        StructuredAuthorizationConfiguration TopologyAwareHints WinDSR WinOverlay
    """,
    ("settled", False): """
        AllowDNSOnlyNodeCSR AllowInsecureKubeletCertificateSigningRequests
        AllowOverwriteTerminationGracePeriodSeconds GitRepoVolumeDriver
        InPlacePodVerticalScalingAllocatedStatus KMSv1 KubeletRegistrationGetOnExistsOnly
        SeparateCacheWatchRPC WindowsHostNetwork
    """,
    ("settled", True): """
        AggregatedDiscoveryRemoveBetaType DisableAllocatorDualWrite DisableNodeKubeProxyVersion
        DynamicResourceAllocation ExecProbeTimeout KubeletPodResourcesListUseActivePods
        StorageNamespaceIndex TopologyManagerPolicyOptions VolumeAttributesClass
    """,
}

GATES = {name: facts for facts, names in _NAMES.items() for name in names.split()}
