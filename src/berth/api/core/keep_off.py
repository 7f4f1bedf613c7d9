"""The annotations by which autoscalers and the descheduler are told to leave something alone."""

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"  # Its name before Karpenter 0.32.
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"

ON_PODS = SAFE_TO_EVICT, SAFE_VOLUMES, DO_NOT_DISRUPT, DO_NOT_EVICT, PREFER_NO_EVICTION
ON_NODES = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    DO_NOT_DISRUPT,
    "karpenter.sh/do-not-consolidate",
)
