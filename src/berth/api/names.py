"""The labels, annotations, gates and finalizers that Kueue defines."""

GROUP = "kueue.x-k8s.io"
VERSION = f"{GROUP}/v1beta2"

QUEUE = f"{GROUP}/queue-name"
PRIORITY_CLASS = f"{GROUP}/priority-class"
MAX_SECONDS = f"{GROUP}/max-exec-time-seconds"
JOB_UID = f"{GROUP}/job-uid"
IN_USE = f"{GROUP}/resource-in-use"
PROVISIONING = f"{GROUP}/provisioning-request"  # The controller of such admission checks.
PROVISIONING_PARAMETER = f"provreq.{GROUP}/"  # The prefix of a job's annotations for its request.

MIN_PARALLELISM = f"{GROUP}/job-min-parallelism"
COMPLETIONS_FOLLOW = f"{GROUP}/job-completions-equal-parallelism"
STOPPING = f"{GROUP}/stopping"

MANAGED = f"{GROUP}/managed"
ADMISSION_GATE = f"{GROUP}/admission"
POD_GROUP = f"{GROUP}/pod-group-name"
POD_GROUP_SIZE = f"{GROUP}/pod-group-total-count"
IS_GROUP = f"{GROUP}/is-group-workload"
ROLE_HASH = f"{GROUP}/role-hash"
SUSPENDING_PARENT = f"{GROUP}/pod-suspending-parent"
RETRIABLE = f"{GROUP}/retriable-in-group"
SERVING = f"{GROUP}/pod-group-serving"
FAST_ADMISSION = f"{GROUP}/pod-group-fast-admission"
GROUP_RANK = f"{GROUP}/pod-group-pod-index"
GROUP_INDEX_LABEL = f"{GROUP}/pod-group-pod-index-label"  # Names the label that holds that rank.
GATED_BY = f"{GROUP}/admission-gated-by"
PREBUILT = f"{GROUP}/prebuilt-workload-name"

# On the Workload of a StatefulSet, or of a LeaderWorkerSet's replica.
OWNER_KIND = f"{GROUP}/job-owner-gvk"
OWNER_NAME = f"{GROUP}/job-owner-name"
GROUP_INDEX = f"{GROUP}/component-workload-index"

# What the pods of a job that was started carry.
POD_SET = f"{GROUP}/podset"
LOCAL_QUEUE = f"{GROUP}/local-queue-name"
CLUSTER_QUEUE = f"{GROUP}/cluster-queue-name"
WORKLOAD = f"{GROUP}/workload"

TOPOLOGY_GATE = f"{GROUP}/topology"
REQUIRED_TOPOLOGY = f"{GROUP}/podset-required-topology"
PREFERRED_TOPOLOGY = f"{GROUP}/podset-preferred-topology"
POD_INDEX_OFFSET = f"{GROUP}/pod-index-offset"
ANY_TOPOLOGY = f"{GROUP}/podset-unconstrained-topology"
SLICE_TOPOLOGY = f"{GROUP}/podset-slice-required-topology"
SLICE_SIZE = f"{GROUP}/podset-slice-size"
SLICE_LAYERS = f"{GROUP}/podset-slice-required-topology-constraints"
POD_SET_GROUP = f"{GROUP}/podset-group-name"
SLICES_AND_GROUPS = (SLICE_TOPOLOGY, SLICE_SIZE, SLICE_LAYERS, POD_SET_GROUP)

ELASTIC = f"{GROUP}/elastic-job"  # An annotation of a job and its Workloads, and its pods' gate.
FIRST_SLICE = f"{GROUP}/workload-slice-name"  # On each of its Workloads, and on its pods.
REPLACES = f"{GROUP}/workload-slice-replacement-for"

# The API groups of the other kinds of job that Kueue itself starts, stops and finishes.
INTEGRATED_GROUPS = (
    "apps",
    "jobset.x-k8s.io",
    "kubeflow.org",
    "leaderworkerset.x-k8s.io",
    "ray.io",
    "sparkoperator.k8s.io",
    "trainer.kubeflow.org",
    "workload.codeflare.dev",
)

# berth's own. A pod that was made without a gate cannot be given a nodeSelector, so its flavor's
# labels are kept here, as a JSON object, for the pod engine.
NODE_SELECTOR = "berth/node-selector"
# On a ResourceFlavor. With "off", its Workloads are admitted without a look at the nodes.
NODE_CHECK = "berth/node-check"
# On a ResourceFlavor: how long a Workload is passed over before nodes are left to empty for it.
HOLD_AFTER = "berth/hold-after"
# A Workload's condition: all its pods had a node in a trial when its quota was reserved.
NODES_CHECKED = "berth/NodesChecked"
ROOM_HELD = "berth/RoomHeld"
ROOM_RESERVED = "berth/RoomReserved"
START_ESTIMATED = "berth/StartEstimated"
# On a ClusterQueue: how it reserves room for a blocked Workload, and lends it meanwhile.
BACKFILL = "berth/backfill"
IN_ORDER, BY_LIMIT, SHORTEST_FIRST = "in-order", "by-limit", "shortest-first"
# On the replacement of a pod that berth has moved: the node that the pod was on.
MOVED_FROM = "berth/moved-from"
# A job's label. Its run time is predicted from the jobs in its namespace that have the same.
USER = "berth/user"

# Every annotation that is read.
ANNOTATIONS = (
    *(QUEUE, MIN_PARALLELISM, COMPLETIONS_FOLLOW, STOPPING, WORKLOAD, NODE_SELECTOR),
    *(POD_GROUP, POD_GROUP_SIZE, IS_GROUP, ROLE_HASH, RETRIABLE),
    *(SERVING, FAST_ADMISSION, GROUP_INDEX_LABEL, PREBUILT, GROUP_INDEX, SUSPENDING_PARENT),
    *(GATED_BY, NODE_CHECK, HOLD_AFTER, BACKFILL),
    *(*SLICES_AND_GROUPS, POD_INDEX_OFFSET),
    *(REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, ANY_TOPOLOGY, ELASTIC, FIRST_SLICE, REPLACES),
)
