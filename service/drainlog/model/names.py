"""Labels, annotations and taints that drainlog reads or writes."""

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
CAPACITY_TYPES = ("on-demand", "spot", "reserved")  # its values
NODE_POOL = "karpenter.sh/nodepool"
INITIALIZED = "karpenter.sh/initialized"
CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
EXCLUDE_FROM_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"  # the same, of an Argo Rollout
NAMESPACE_NAME = "kubernetes.io/metadata.name"
CLUSTER_API_DRAIN = "cluster.x-k8s.io/drain"
KEEP = "drainlog.dev/keep"
LAUNCH = "drainlog.dev/launch"
GKE_MAINTENANCE = "cloud.google.com/scheduled-maintenance-time"

DRAIN = "drainlog.dev/drain"
MAINTENANCE = "drainlog.dev/maintenance"
MAINTAINED_BY = "drainlog.dev/maintained-by"  # NAMESPACE/NAME of the node's pod that runs `drainlog maintain`
INTERRUPT_AT = "drainlog.dev/interrupt-at"
HOOK_PREFIX = "hook.drainlog.dev/"
PAUSED = "drainlog.dev/paused"  # on the namespace below: entries NAME or NAME=END, with commas. * is everything
RESUMED = "drainlog.dev/resumed"  # there too: entries NAME=TIME. Each new one writes off that policy's missing pods
PAUSE_NAMESPACE = "kube-system"
EVERYTHING = "*"
TERMINATE = "drainlog.dev/terminate"
IN_TURN = "drainlog.dev/in-turn"  # its drain by hand waits for a place
FORCE = "drainlog.dev/force"  # a time. Its drain by hand evicts the pods with no owner that had been made by then
HOLD = "drainlog.dev/hold"  # "true", or the time at which it ends
SIGNED = (DRAIN, MAINTENANCE, HOLD)
BY, WHY = "-by", "-reason"  # after the key of a request, those of its signature
HOURLY_PRICE = "drainlog.dev/hourly-price"
OWNS_DO_NOT_DISRUPT = "drainlog.dev/owns-do-not-disrupt"
OWNS_CORDON = "drainlog.dev/owns-cordon"
OWNS_SCALE_DOWN_DISABLED = "drainlog.dev/owns-scale-down-disabled"
ON_DRAIN = "drainlog.dev/on-drain"
DISRUPT_WINDOW = "drainlog.dev/disrupt-window"
DETACHED_FROM = "drainlog.dev/detached-from"  # on a pod that is being surged: NAME/UID of its ReplicaSet
STEERED_TO = "drainlog.dev/steered-to"  # on a successor: the node for which the webhook gave it a preference
OWNS_DEADLINE = "drainlog.dev/owns-deadline"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"
CLAIM_DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

DISRUPTED_TAINT = "drainlog.dev/disrupted"
PLANNED_TAINT = "drainlog.dev/planned"
KARPENTER_TAINT = "karpenter.sh/disrupted"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
SPOT_TAINT = "aws-node-termination-handler/spot-itn"
LIFECYCLE_TAINT = "aws-node-termination-handler/asg-lifecycle-termination"
SCHEDULED_TAINT = "aws-node-termination-handler/scheduled-maintenance"
REBALANCE_TAINT = "aws-node-termination-handler/rebalance-recommendation"
GKE_TAINT = "cloud.google.com/impending-node-termination"
UNSCHEDULABLE_TAINT = "node.kubernetes.io/unschedulable"
# How the keys end of the taints that Kubernetes, cloud controllers and node agents lift once a new node is of use.
START_UP_TAINTS = ("not-ready", "/network-unavailable", "/uninitialized", "/unregistered")

KARPENTER, CLUSTER_AUTOSCALER, UNKNOWN_ACTOR = "karpenter", "cluster-autoscaler", "unknown"
CLUSTER_API = "cluster-api"
# Taints that say that someone else is removing the node, and who.
PEER_TAINTS = {
    KARPENTER_TAINT: KARPENTER,
    "karpenter.sh/disruption": KARPENTER,
    AUTOSCALER_TAINT: CLUSTER_AUTOSCALER,
    SPOT_TAINT: "aws-node-termination-handler",
    SCHEDULED_TAINT: "aws-node-termination-handler",
    LIFECYCLE_TAINT: "aws-node-termination-handler",
    GKE_TAINT: "gke-termination-handler",
}

DRAIN_IN_PROGRESS = "DrainInProgress"
DRAINED = "Drained"
VM_EVENT = "VMEventScheduled"  # AKS's. Its fact has the event and its time, from the message, as its reason
CONDITION_REASON = "Drainlog"  # tells drainlog's node conditions from anyone else's of the same type

KARPENTER_FINALIZER = "karpenter.sh/termination"
DRAINLOG = "drainlog"  # as an actor, a field manager and the value of the load-balancer label
UNSTEERED = ("kube-system", DRAINLOG)  # the namespaces that the webhook leaves out: the second stands for its own

# No other annotation reaches the log: they are free text, and often hold whole manifests or secrets.
POD_ANNOTATIONS = frozenset(
    {DO_NOT_DISRUPT, DO_NOT_EVICT, SAFE_TO_EVICT, DELETION_COST, ON_DRAIN, DISRUPT_WINDOW, STEERED_TO}
)
NODE_ANNOTATIONS = frozenset(
    {
        DRAIN,
        MAINTENANCE,
        MAINTAINED_BY,
        TERMINATE,
        IN_TURN,
        FORCE,
        HOLD,
        HOURLY_PRICE,
        DO_NOT_DISRUPT,
        OWNS_DO_NOT_DISRUPT,
        OWNS_CORDON,
        SCALE_DOWN_DISABLED,
        OWNS_SCALE_DOWN_DISABLED,
        INTERRUPT_AT,
    }
)
NODE_CLAIM_ANNOTATIONS = frozenset({CLAIM_DEADLINE, OWNS_DEADLINE})
POD_CONDITIONS = frozenset({"PodScheduled", "Ready", "DisruptionTarget"})
NO_CAPACITY_EVENT = "InsufficientCapacityError"  # the reason of Karpenter's Event about a claim that it cannot launch
