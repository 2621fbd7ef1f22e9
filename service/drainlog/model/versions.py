"""The versions of the rules, and what changed in each.

Every leader records the version that it decides by. Where a rule has changed, the code asks `state.follows(CHANGE)`
and keeps the old way for older logs, so that replay can still check their decisions.
"""

# Raise it, once for each release, if the same state can give another decision or other evidence.
RULES_VERSION = 2

ARRIVAL_BY_ORDER = 2  # within one millisecond, the log's order says whether a pod came before a drain or during it
ZONE_LABELS = 2  # a new machine is expected to have the labels that follow from its zone
FOLLOWERS = 2  # pods that find no room are tried again, each within reach of those that have affinity to it
CANCEL_WHILE_TERMINATING = 2  # a drain can be called off until the provider has accepted its termination
DEADLINES_FIRST = 2  # nodes are reconciled in the order of their deadlines, and only then by name
PARTIAL_VIEW = 2  # a stale watch stops only what depends on its kind
KEPT_RESERVATIONS = 2  # recorded moves are kept in the snapshot, and not checked and packed again for every start
PACED_DEFERRALS = 2  # a deferral is recorded as soon as it is known, and one that keeps changing is left to stand
SPARES_STARTING_NODES = 2  # consolidation leaves alone a node with a start-up taint, or one that a pod may wait for
SPARES_LOCAL_VOLUMES = 2  # consolidation leaves alone a node that holds a Bound local volume
VOLUME_TIMEOUT = 2  # the wait for volumes ends on a node that is not Ready
AGENTS_AWAIT_VOLUMES = 2  # DaemonSets' and critical pods are evicted only once other pods' volumes have detached
LEAVES_UNCOUNTED_DAEMONS = 2  # a DaemonSet's pod under a PDB that cannot count it goes with its node
DRAINED_MEANS_STOPPED = 2  # a drain that keeps its machine waits, past the deadline too, for pods that still run
LINGERING_PLACES = 2  # forceCooldown; maxDisrupted counts all that is out; no node counts against its own drain
CONDITIONS_AS_SEEN = 2  # a wait on a node's condition goes by drainlog's clock
TERMINATION_REPEATED = 2  # one that was accepted and does not happen is reported, and asked for again
MANUAL_DEADLINE_HURRIES = 2  # it ends Preparing
FLAGS_IN_ANY_CASE = 2  # keep and terminate are read as hold and drain are
LATE_CLAIM_DEADLINE = 2  # a deadline goes on the NodeClaim when it has passed, and not as soon as it is known
SLOW_CLOCK = 2  # waits that began by a slow clock are moved with it when it is set right
RESTORED_PODS = 2  # a pod that a restore brings back awaits no replacement, and is no latecomer
CORDONS = 2  # a node is cordoned from Draining on
POD_MARKERS = 2  # the labels and annotations by which other drainers are told to skip or await a pod count
REBOUND_PODS = 2  # a node is looked at again when a restore of etcd has put one of its pods elsewhere
ROLLOUTS = 2  # rollouts are recorded, and nodes that wait their turn are tainted and shunned as destinations
OTHERS_DRAINS = 2  # a drain by cordon is tracked, and one that deletes nothing gives way to drainlog's own
END_STATE = 2  # a plan is one end state with a price on each move, and pods with few homes are evicted first
PDB_DELAYS = 2  # a PDB that is spent for the moment delays Proposed and Preparing, and does not cancel them
SOLD_OUT = 2  # an offering whose launch failed is passed over for a while, in place of the node's back-off
STATIC_POOLS = 2  # a drain that needs a launch into a NodePool with `replicas` does not start
DEVICES = 2  # a launch names the devices that Karpenter knows, and Preparing waits for all to appear
EMPTY_SAVINGS = 2  # an Empty drain is expected to save its node's price
EMPTY_SCALE_DOWNS = 2  # a node's pods tell whether Cluster Autoscaler removed it as Empty
