-- Frozen: databases in use were made by this text. Change the schema in a new revision.

CREATE TABLE drainlog.clusters (
    cluster TEXT NOT NULL,
    id INTEGER GENERATED ALWAYS AS IDENTITY,
    uid TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    position BIGINT NOT NULL,
    hash BYTEA NOT NULL,
    cursors JSONB NOT NULL,
    seen_at TIMESTAMP(3) WITH TIME ZONE,
    mode TEXT,
    PRIMARY KEY (cluster),
    UNIQUE (id)
);
COMMENT ON TABLE drainlog.clusters IS 'One row per cluster: the head of its log, and its leader.';
COMMENT ON COLUMN drainlog.clusters.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.clusters.id IS 'Names the cluster''s lock and partitions.';
COMMENT ON COLUMN drainlog.clusters.uid IS 'The UID of the kube-system namespace, to which the name is bound.';
COMMENT ON COLUMN drainlog.clusters.epoch IS 'Rises with each new leader. A leader of an earlier epoch cannot write.';
COMMENT ON COLUMN drainlog.clusters.position IS 'The position of the last event; 0 if there is none.';
COMMENT ON COLUMN drainlog.clusters.hash IS 'The hash of the last event.';
COMMENT ON COLUMN drainlog.clusters.cursors IS 'The resourceVersion from which each kind''s watch resumes.';
COMMENT ON COLUMN drainlog.clusters.seen_at IS 'When a leader last wrote, by the database''s clock. A live one does every second.';
COMMENT ON COLUMN drainlog.clusters.mode IS 'The mode that the leader last reported: Observe, Guard or Manage.';

CREATE TABLE drainlog.events (
    cluster TEXT NOT NULL,
    part BIGINT NOT NULL,
    position BIGINT NOT NULL,
    batch BIGINT NOT NULL,
    at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    type TEXT NOT NULL,
    version INTEGER NOT NULL,
    node TEXT,
    subject TEXT,
    payload JSON NOT NULL,
    hash BYTEA NOT NULL,
    PRIMARY KEY (position, part, cluster)
)
 PARTITION BY LIST (cluster);
CREATE INDEX events_by_node ON drainlog.events (node, position);
CREATE INDEX events_by_subject ON drainlog.events (subject, position);
CREATE INDEX events_by_at ON drainlog.events (at, position);
COMMENT ON TABLE drainlog.events IS 'One row per event. Append-only.';
COMMENT ON COLUMN drainlog.events.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.events.part IS 'The partition that holds the event, named by its first position.';
COMMENT ON COLUMN drainlog.events.position IS 'The event''s place in its cluster''s log: 1, 2, 3, with no gaps.';
COMMENT ON COLUMN drainlog.events.batch IS 'The position of the first event of the same turn of the controller.';
COMMENT ON COLUMN drainlog.events.at IS 'When it was recorded, by drainlog''s clock. Never runs backwards.';
COMMENT ON COLUMN drainlog.events.type IS 'What happened, such as pod.observed or drain.started.';
COMMENT ON COLUMN drainlog.events.version IS 'The version of this type''s payload.';
COMMENT ON COLUMN drainlog.events.node IS 'The name of the node that it is about, if any.';
COMMENT ON COLUMN drainlog.events.subject IS 'The name, or namespace/name, of the object that it is about, if any.';
COMMENT ON COLUMN drainlog.events.payload IS 'The event''s fields. Those with their default value are left out.';
COMMENT ON COLUMN drainlog.events.hash IS 'SHA-256 over the previous event''s hash and this event.';

CREATE TABLE drainlog.log_parts (
    cluster TEXT NOT NULL,
    part BIGINT NOT NULL,
    relation TEXT NOT NULL,
    PRIMARY KEY (cluster, part)
);
COMMENT ON TABLE drainlog.log_parts IS 'One row per partition of events. Each but the log''s very first follows a checkpoint.';
COMMENT ON COLUMN drainlog.log_parts.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.log_parts.part IS 'The first position that the partition holds.';
COMMENT ON COLUMN drainlog.log_parts.relation IS 'The name of the partition''s table.';

CREATE TABLE drainlog.checkpoints (
    cluster TEXT NOT NULL,
    position BIGINT NOT NULL,
    at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    version INTEGER NOT NULL,
    hash BYTEA NOT NULL,
    state BYTEA NOT NULL,
    PRIMARY KEY (cluster, position)
);
COMMENT ON TABLE drainlog.checkpoints IS 'One row per saved state of the controller, from which a restart or a replay can begin.';
COMMENT ON COLUMN drainlog.checkpoints.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.checkpoints.position IS 'The position of the last event that the state includes.';
COMMENT ON COLUMN drainlog.checkpoints.at IS 'When it was taken, by drainlog''s clock.';
COMMENT ON COLUMN drainlog.checkpoints.version IS 'The version of the state''s format.';
COMMENT ON COLUMN drainlog.checkpoints.hash IS 'The hash of the event at that position.';
COMMENT ON COLUMN drainlog.checkpoints.state IS 'The encoded state. It can be tens of megabytes.';

CREATE TABLE drainlog.drain_state (
    cluster TEXT NOT NULL,
    id BIGINT NOT NULL,
    node TEXT NOT NULL,
    policy TEXT,
    reason TEXT NOT NULL,
    actor TEXT NOT NULL,
    phase TEXT NOT NULL,
    started_at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    deadline TIMESTAMP(3) WITH TIME ZONE,
    deadline_source TEXT,
    pods_waiting BIGINT NOT NULL,
    pods_blocking BIGINT NOT NULL,
    daemon_pods_waiting BIGINT NOT NULL,
    PRIMARY KEY (cluster, id)
);
CREATE INDEX drain_state_by_node ON drainlog.drain_state (node);
COMMENT ON TABLE drainlog.drain_state IS 'One row per open drain.';
COMMENT ON COLUMN drainlog.drain_state.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.drain_state.id IS 'The drain''s id: the position of the event that started it.';
COMMENT ON COLUMN drainlog.drain_state.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.drain_state.policy IS 'The policy that governs the node, if any.';
COMMENT ON COLUMN drainlog.drain_state.reason IS 'Why the node is drained, such as Expired, Drifted or Manual.';
COMMENT ON COLUMN drainlog.drain_state.actor IS 'Who started the drain.';
COMMENT ON COLUMN drainlog.drain_state.phase IS 'The phase that the drain has reached, such as Draining or Terminating.';
COMMENT ON COLUMN drainlog.drain_state.started_at IS 'When the drain started.';
COMMENT ON COLUMN drainlog.drain_state.deadline IS 'When the node goes, whatever is left on it. NULL if there is no deadline.';
COMMENT ON COLUMN drainlog.drain_state.deadline_source IS 'Where the deadline comes from.';
COMMENT ON COLUMN drainlog.drain_state.pods_waiting IS 'How many pods the drain still awaits.';
COMMENT ON COLUMN drainlog.drain_state.pods_blocking IS 'How many pods are held by a blocker.';
COMMENT ON COLUMN drainlog.drain_state.daemon_pods_waiting IS 'How many of the awaited pods are a DaemonSet''s.';

CREATE TABLE drainlog.node_activity (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    node_uid TEXT NOT NULL,
    policy TEXT,
    mode TEXT NOT NULL,
    created_at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    expires_at TIMESTAMP(3) WITH TIME ZONE,
    last_pod_event_time TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    consolidatable_at TIMESTAMP(3) WITH TIME ZONE,
    cordoned_since TIMESTAMP(3) WITH TIME ZONE,
    hourly_price NUMERIC(24, 6),
    policy_uid TEXT,
    mode_cause TEXT,
    problem TEXT,
    PRIMARY KEY (cluster, node)
);
COMMENT ON TABLE drainlog.node_activity IS 'One row per live node.';
COMMENT ON COLUMN drainlog.node_activity.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.node_activity.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.node_activity.node_uid IS 'The node''s UID.';
COMMENT ON COLUMN drainlog.node_activity.policy IS 'The policy that governs the node, if any.';
COMMENT ON COLUMN drainlog.node_activity.mode IS 'The mode that applies to the node: Observe, Guard or Manage.';
COMMENT ON COLUMN drainlog.node_activity.created_at IS 'When the node was created.';
COMMENT ON COLUMN drainlog.node_activity.expires_at IS 'When the node expires. NULL if it never does.';
COMMENT ON COLUMN drainlog.node_activity.last_pod_event_time IS 'When a pod, other than a DaemonSet''s, last came or went.';
COMMENT ON COLUMN drainlog.node_activity.consolidatable_at IS 'When the node may first be consolidated. NULL if never.';
COMMENT ON COLUMN drainlog.node_activity.cordoned_since IS 'Since when the node has been cordoned, if it is.';
COMMENT ON COLUMN drainlog.node_activity.hourly_price IS 'What the node costs per hour, if that is known.';
COMMENT ON COLUMN drainlog.node_activity.policy_uid IS 'That policy''s UID in policy_history.';
COMMENT ON COLUMN drainlog.node_activity.mode_cause IS 'What keeps the mode below Manage: flag, policy, karpenter, broken or conflict.';
COMMENT ON COLUMN drainlog.node_activity.problem IS 'What is wrong, if its policy is broken or two policies select it.';

CREATE TABLE drainlog.node_history (
    cluster TEXT NOT NULL,
    node_uid TEXT NOT NULL,
    node TEXT NOT NULL,
    policy TEXT,
    instance_type TEXT,
    zone TEXT,
    hourly_price NUMERIC(24, 6),
    created_at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    removed_at TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, node_uid)
);
CREATE INDEX node_history_by_created_at ON drainlog.node_history (created_at);
CREATE INDEX node_history_by_node ON drainlog.node_history (node);
COMMENT ON TABLE drainlog.node_history IS 'One row per node, live or gone.';
COMMENT ON COLUMN drainlog.node_history.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.node_history.node_uid IS 'The node''s UID.';
COMMENT ON COLUMN drainlog.node_history.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.node_history.policy IS 'The policy that last governed the node, if any.';
COMMENT ON COLUMN drainlog.node_history.instance_type IS 'Its instance type label.';
COMMENT ON COLUMN drainlog.node_history.zone IS 'Its zone label.';
COMMENT ON COLUMN drainlog.node_history.hourly_price IS 'What the node last cost per hour, if that is known.';
COMMENT ON COLUMN drainlog.node_history.created_at IS 'When the node was created.';
COMMENT ON COLUMN drainlog.node_history.removed_at IS 'When it was seen to be gone. NULL while it lives.';

CREATE TABLE drainlog.policy_history (
    cluster TEXT NOT NULL,
    policy_uid TEXT NOT NULL,
    policy TEXT NOT NULL,
    kind TEXT NOT NULL,
    mode TEXT NOT NULL,
    problem TEXT,
    settings JSONB NOT NULL,
    since TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    until TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, policy_uid, since)
);
CREATE INDEX policy_history_by_since ON drainlog.policy_history (since);
COMMENT ON TABLE drainlog.policy_history IS 'One row per interval in which a policy was in force unchanged.';
COMMENT ON COLUMN drainlog.policy_history.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.policy_history.policy_uid IS 'The policy''s UID; file:KIND/NAME for one from a file.';
COMMENT ON COLUMN drainlog.policy_history.policy IS 'The policy''s name.';
COMMENT ON COLUMN drainlog.policy_history.kind IS 'DisruptionPolicy or NodePool.';
COMMENT ON COLUMN drainlog.policy_history.mode IS 'The mode that applied, with --mode taken into account.';
COMMENT ON COLUMN drainlog.policy_history.problem IS 'Why the policy could not be used, if so.';
COMMENT ON COLUMN drainlog.policy_history.settings IS 'Its main fields, inherited values included.';
COMMENT ON COLUMN drainlog.policy_history.since IS 'When the interval began.';
COMMENT ON COLUMN drainlog.policy_history.until IS 'When it ended. NULL while it lasts.';

CREATE TABLE drainlog.shortfalls (
    cluster TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    since TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    until TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, kind, name, since)
);
CREATE INDEX shortfalls_by_name ON drainlog.shortfalls (name);
CREATE INDEX shortfalls_by_since ON drainlog.shortfalls (since);
COMMENT ON TABLE drainlog.shortfalls IS 'One row per interval in which a workload had no Ready pod, or fewer healthy ones than its PDB asks for.';
COMMENT ON COLUMN drainlog.shortfalls.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.shortfalls.kind IS 'zero-ready or below-pdb.';
COMMENT ON COLUMN drainlog.shortfalls.name IS 'The workload, or the PDB as namespace/name.';
COMMENT ON COLUMN drainlog.shortfalls.since IS 'When the interval began.';
COMMENT ON COLUMN drainlog.shortfalls.until IS 'When it ended. NULL while it lasts.';

CREATE TABLE drainlog.drains (
    cluster TEXT NOT NULL,
    id BIGINT NOT NULL,
    node TEXT NOT NULL,
    policy TEXT,
    reason TEXT NOT NULL,
    actor TEXT NOT NULL,
    phase TEXT NOT NULL,
    started_at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    deadline TIMESTAMP(3) WITH TIME ZONE,
    deadline_source TEXT,
    node_uid TEXT NOT NULL,
    inferred BOOLEAN NOT NULL,
    ended_at TIMESTAMP(3) WITH TIME ZONE,
    end_cause TEXT,
    hourly_price NUMERIC(24, 6),
    hourly_saving NUMERIC(24, 6),
    policy_uid TEXT,
    nodeclaim TEXT,
    PRIMARY KEY (cluster, id)
);
CREATE INDEX drains_by_node ON drainlog.drains (node, started_at);
CREATE INDEX drains_by_started_at ON drainlog.drains (started_at);
COMMENT ON TABLE drainlog.drains IS 'One row per drain, open or ended. The view disruptions adds counts of pods.';
COMMENT ON COLUMN drainlog.drains.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.drains.id IS 'The drain''s id: the position of the event that started it.';
COMMENT ON COLUMN drainlog.drains.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.drains.policy IS 'The policy that governs the node, if any.';
COMMENT ON COLUMN drainlog.drains.reason IS 'Why the node is drained, such as Expired, Drifted or Manual.';
COMMENT ON COLUMN drainlog.drains.actor IS 'Who started the drain.';
COMMENT ON COLUMN drainlog.drains.phase IS 'The phase that the drain has reached, such as Draining or Terminating.';
COMMENT ON COLUMN drainlog.drains.started_at IS 'When the drain started.';
COMMENT ON COLUMN drainlog.drains.deadline IS 'When the node goes, whatever is left on it. NULL if there is no deadline.';
COMMENT ON COLUMN drainlog.drains.deadline_source IS 'Where the deadline comes from.';
COMMENT ON COLUMN drainlog.drains.node_uid IS 'The node''s UID.';
COMMENT ON COLUMN drainlog.drains.inferred IS 'Whether actor and reason were inferred rather than observed.';
COMMENT ON COLUMN drainlog.drains.ended_at IS 'When the drain ended. NULL while it is open.';
COMMENT ON COLUMN drainlog.drains.end_cause IS 'Why it ended.';
COMMENT ON COLUMN drainlog.drains.hourly_price IS 'What the node cost per hour, if that is known.';
COMMENT ON COLUMN drainlog.drains.hourly_saving IS 'What the drain was expected to save per hour.';
COMMENT ON COLUMN drainlog.drains.policy_uid IS 'The policy''s UID in policy_history.';
COMMENT ON COLUMN drainlog.drains.nodeclaim IS 'The name of the node''s NodeClaim, if it has one.';

CREATE TABLE drainlog.pod_disruptions (
    cluster TEXT NOT NULL,
    pod_uid TEXT NOT NULL,
    disruption_id BIGINT,
    at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    node TEXT NOT NULL,
    namespace TEXT NOT NULL,
    pod TEXT NOT NULL,
    workload TEXT NOT NULL,
    method TEXT NOT NULL,
    actor TEXT NOT NULL,
    overrode TEXT,
    grace_seconds BIGINT,
    planned_node TEXT,
    replacement_pod TEXT,
    replacement_node TEXT,
    replacement_ready_at TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, pod_uid)
);
CREATE INDEX pod_disruptions_by_at ON drainlog.pod_disruptions (at);
CREATE INDEX pod_disruptions_by_disruption_id ON drainlog.pod_disruptions (disruption_id);
CREATE INDEX pod_disruptions_by_namespace ON drainlog.pod_disruptions (namespace, at);
CREATE INDEX pod_disruptions_by_node ON drainlog.pod_disruptions (node, at);
CREATE INDEX pod_disruptions_by_pod ON drainlog.pod_disruptions (pod, namespace);
CREATE INDEX pod_disruptions_by_workload ON drainlog.pod_disruptions USING hash (workload);
COMMENT ON TABLE drainlog.pod_disruptions IS 'One row per disrupted pod, whoever did it.';
COMMENT ON COLUMN drainlog.pod_disruptions.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.pod_disruptions.pod_uid IS 'The pod''s UID.';
COMMENT ON COLUMN drainlog.pod_disruptions.disruption_id IS 'The id of the drain that it was part of, if any.';
COMMENT ON COLUMN drainlog.pod_disruptions.at IS 'When the pod was disrupted.';
COMMENT ON COLUMN drainlog.pod_disruptions.node IS 'The name of the node that it ran on.';
COMMENT ON COLUMN drainlog.pod_disruptions.namespace IS 'The pod''s namespace.';
COMMENT ON COLUMN drainlog.pod_disruptions.pod IS 'The pod''s name.';
COMMENT ON COLUMN drainlog.pod_disruptions.workload IS 'The workload that owns the pod.';
COMMENT ON COLUMN drainlog.pod_disruptions.method IS 'evicted, forced (deleted directly by a drain), abandoned (died with its node), deleted, preempted, taint-evicted, kubelet-evicted or garbage-collected.';
COMMENT ON COLUMN drainlog.pod_disruptions.actor IS 'Who disrupted the pod.';
COMMENT ON COLUMN drainlog.pod_disruptions.overrode IS 'The protections that were overridden, comma-separated: do-not-disrupt, pdb, grace.';
COMMENT ON COLUMN drainlog.pod_disruptions.grace_seconds IS 'How many seconds the pod was given to stop.';
COMMENT ON COLUMN drainlog.pod_disruptions.planned_node IS 'The node on which its replacement was expected.';
COMMENT ON COLUMN drainlog.pod_disruptions.replacement_pod IS 'The name of the pod that replaced it.';
COMMENT ON COLUMN drainlog.pod_disruptions.replacement_node IS 'The node to which the replacement was bound.';
COMMENT ON COLUMN drainlog.pod_disruptions.replacement_ready_at IS 'When the replacement became Ready.';

CREATE TABLE drainlog.blockers (
    cluster TEXT NOT NULL,
    disruption_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    node TEXT NOT NULL,
    namespace TEXT,
    pod TEXT,
    kind TEXT NOT NULL,
    name TEXT,
    figures JSONB NOT NULL,
    since TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    until TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, position)
);
CREATE INDEX blockers_by_node ON drainlog.blockers (node, since);
CREATE INDEX blockers_by_pod ON drainlog.blockers (pod, namespace);
CREATE INDEX blockers_by_since ON drainlog.blockers (since);
CREATE INDEX blockers_by_disruption_id ON drainlog.blockers (disruption_id);
COMMENT ON TABLE drainlog.blockers IS 'One row per interval in which something held up a drain.';
COMMENT ON COLUMN drainlog.blockers.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.blockers.disruption_id IS 'The id of the drain.';
COMMENT ON COLUMN drainlog.blockers.position IS 'The position of the event that opened the interval.';
COMMENT ON COLUMN drainlog.blockers.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.blockers.namespace IS 'The namespace of the pod or object in the way, if it has one.';
COMMENT ON COLUMN drainlog.blockers.pod IS 'The name of the pod in the way, if it is a pod.';
COMMENT ON COLUMN drainlog.blockers.kind IS 'The kind of obstacle, such as pdb, do-not-disrupt or volume.';
COMMENT ON COLUMN drainlog.blockers.name IS 'The name of the obstacle, such as that of the PDB.';
COMMENT ON COLUMN drainlog.blockers.figures IS 'The figures behind the obstacle when it was first seen.';
COMMENT ON COLUMN drainlog.blockers.since IS 'When the interval began.';
COMMENT ON COLUMN drainlog.blockers.until IS 'When it ended. NULL while it lasts.';

CREATE TABLE drainlog.deferrals (
    cluster TEXT NOT NULL,
    reason TEXT NOT NULL,
    position BIGINT NOT NULL,
    node TEXT NOT NULL,
    namespace TEXT,
    pod TEXT,
    kind TEXT NOT NULL,
    name TEXT,
    figures JSONB NOT NULL,
    since TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    until TIMESTAMP(3) WITH TIME ZONE,
    PRIMARY KEY (cluster, position)
);
CREATE INDEX deferrals_by_node ON drainlog.deferrals (node, since);
CREATE INDEX deferrals_by_since ON drainlog.deferrals (since);
CREATE INDEX deferrals_by_pod ON drainlog.deferrals (pod, namespace);
COMMENT ON TABLE drainlog.deferrals IS 'One row per interval in which a node was due and not drained.';
COMMENT ON COLUMN drainlog.deferrals.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.deferrals.reason IS 'Why the node was due, such as Expired.';
COMMENT ON COLUMN drainlog.deferrals.position IS 'The position of the event that opened the interval.';
COMMENT ON COLUMN drainlog.deferrals.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.deferrals.namespace IS 'The namespace of the pod or object in the way, if it has one.';
COMMENT ON COLUMN drainlog.deferrals.pod IS 'The name of the pod in the way, if it is a pod.';
COMMENT ON COLUMN drainlog.deferrals.kind IS 'The kind of obstacle, such as pdb, do-not-disrupt or volume.';
COMMENT ON COLUMN drainlog.deferrals.name IS 'The name of the obstacle, such as that of the PDB.';
COMMENT ON COLUMN drainlog.deferrals.figures IS 'The figures behind the obstacle when it was first seen.';
COMMENT ON COLUMN drainlog.deferrals.since IS 'When the interval began.';
COMMENT ON COLUMN drainlog.deferrals.until IS 'When it ended. NULL while it lasts.';

CREATE TABLE drainlog.decisions (
    cluster TEXT NOT NULL,
    position BIGINT NOT NULL,
    at TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    node TEXT,
    subject TEXT,
    type TEXT NOT NULL,
    rule TEXT NOT NULL,
    evidence JSONB NOT NULL,
    PRIMARY KEY (cluster, position)
);
CREATE INDEX decisions_by_node ON drainlog.decisions (node, position);
CREATE INDEX decisions_by_at ON drainlog.decisions (at);
CREATE INDEX decisions_by_subject ON drainlog.decisions (subject, position);
COMMENT ON TABLE drainlog.decisions IS 'One row per decision.';
COMMENT ON COLUMN drainlog.decisions.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.decisions.position IS 'The position of the decision''s event.';
COMMENT ON COLUMN drainlog.decisions.at IS 'When it was decided.';
COMMENT ON COLUMN drainlog.decisions.node IS 'The name of the node that it is about, if any.';
COMMENT ON COLUMN drainlog.decisions.subject IS 'The name, or namespace/name, of the object that it is about, if any.';
COMMENT ON COLUMN drainlog.decisions.type IS 'What was decided, such as pod.evict.';
COMMENT ON COLUMN drainlog.decisions.rule IS 'The rule that decided it.';
COMMENT ON COLUMN drainlog.decisions.evidence IS 'The figures on which the rule decided.';

CREATE TABLE drainlog.watch_gaps (
    cluster TEXT NOT NULL,
    position BIGINT NOT NULL,
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    since TIMESTAMP(3) WITH TIME ZONE NOT NULL,
    until TIMESTAMP(3) WITH TIME ZONE,
    blind BOOLEAN NOT NULL,
    PRIMARY KEY (cluster, position, kind)
);
CREATE INDEX watch_gaps_by_since ON drainlog.watch_gaps (since);
COMMENT ON TABLE drainlog.watch_gaps IS 'One row per interval in which one kind of object was not watched.';
COMMENT ON COLUMN drainlog.watch_gaps.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.watch_gaps.position IS 'The position of the event that opened the interval.';
COMMENT ON COLUMN drainlog.watch_gaps.kind IS 'The kind of object, such as pod.';
COMMENT ON COLUMN drainlog.watch_gaps.cause IS 'Why it was not watched.';
COMMENT ON COLUMN drainlog.watch_gaps.since IS 'When the interval began.';
COMMENT ON COLUMN drainlog.watch_gaps.until IS 'When it ended. NULL while it lasts.';
COMMENT ON COLUMN drainlog.watch_gaps.blind IS 'Whether the watch could not be resumed, so that changes were seen only in sum.';

CREATE VIEW drainlog.disruptions AS
SELECT d.cluster, d.id, d.node, d.policy, d.reason, d.actor, d.phase,
    d.started_at, d.deadline, d.deadline_source, d.node_uid, d.inferred, d.ended_at, d.end_cause,
    d.hourly_price, d.hourly_saving, d.policy_uid, d.nodeclaim, pods.evicted, pods.forced
FROM drainlog.drains d
LEFT JOIN LATERAL (
    SELECT count(*) FILTER (WHERE method = 'evicted') AS evicted, count(*) FILTER (WHERE method = 'forced') AS forced
    FROM drainlog.pod_disruptions p
    WHERE p.cluster = d.cluster AND p.disruption_id = d.id
) pods ON true;
COMMENT ON VIEW drainlog.disruptions IS 'One row per drain, open or ended, with counts of its pods.';
COMMENT ON COLUMN drainlog.disruptions.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.disruptions.id IS 'The drain''s id: the position of the event that started it.';
COMMENT ON COLUMN drainlog.disruptions.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.disruptions.policy IS 'The policy that governs the node, if any.';
COMMENT ON COLUMN drainlog.disruptions.reason IS 'Why the node is drained, such as Expired, Drifted or Manual.';
COMMENT ON COLUMN drainlog.disruptions.actor IS 'Who started the drain.';
COMMENT ON COLUMN drainlog.disruptions.phase IS 'The phase that the drain has reached, such as Draining or Terminating.';
COMMENT ON COLUMN drainlog.disruptions.started_at IS 'When the drain started.';
COMMENT ON COLUMN drainlog.disruptions.deadline IS 'When the node goes, whatever is left on it. NULL if there is no deadline.';
COMMENT ON COLUMN drainlog.disruptions.deadline_source IS 'Where the deadline comes from.';
COMMENT ON COLUMN drainlog.disruptions.node_uid IS 'The node''s UID.';
COMMENT ON COLUMN drainlog.disruptions.inferred IS 'Whether actor and reason were inferred rather than observed.';
COMMENT ON COLUMN drainlog.disruptions.ended_at IS 'When the drain ended. NULL while it is open.';
COMMENT ON COLUMN drainlog.disruptions.end_cause IS 'Why it ended.';
COMMENT ON COLUMN drainlog.disruptions.hourly_price IS 'What the node cost per hour, if that is known.';
COMMENT ON COLUMN drainlog.disruptions.hourly_saving IS 'What the drain was expected to save per hour.';
COMMENT ON COLUMN drainlog.disruptions.policy_uid IS 'The policy''s UID in policy_history.';
COMMENT ON COLUMN drainlog.disruptions.nodeclaim IS 'The name of the node''s NodeClaim, if it has one.';
COMMENT ON COLUMN drainlog.disruptions.evicted IS 'How many of its pods were evicted.';
COMMENT ON COLUMN drainlog.disruptions.forced IS 'How many of its pods were deleted directly.';

CREATE VIEW drainlog.workload_churn AS
SELECT cluster, workload, count(*) AS disrupted,
    count(*) FILTER (WHERE method = 'evicted') AS evicted,
    count(*) FILTER (WHERE method = 'forced') AS forced,
    count(*) FILTER (WHERE method = 'abandoned') AS abandoned,
    count(DISTINCT disruption_id) AS drains, min(at) AS first_at, max(at) AS last_at,
    trim_scale(extract(epoch FROM max(replacement_ready_at - at))) AS longest_recovery_seconds
FROM drainlog.pod_disruptions
GROUP BY cluster, workload;
COMMENT ON VIEW drainlog.workload_churn IS 'One row per workload that has had a pod disrupted.';
COMMENT ON COLUMN drainlog.workload_churn.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.workload_churn.workload IS 'The workload, as kind/namespace/name.';
COMMENT ON COLUMN drainlog.workload_churn.disrupted IS 'How many of its pods were disrupted, in any way.';
COMMENT ON COLUMN drainlog.workload_churn.evicted IS 'How many of those were evicted.';
COMMENT ON COLUMN drainlog.workload_churn.forced IS 'How many were deleted directly by a drain.';
COMMENT ON COLUMN drainlog.workload_churn.abandoned IS 'How many died with their node.';
COMMENT ON COLUMN drainlog.workload_churn.drains IS 'In how many drains it lost a pod.';
COMMENT ON COLUMN drainlog.workload_churn.first_at IS 'When the first was disrupted.';
COMMENT ON COLUMN drainlog.workload_churn.last_at IS 'When the last was disrupted.';
COMMENT ON COLUMN drainlog.workload_churn.longest_recovery_seconds IS 'The longest time from a disruption until its replacement was Ready.';

CREATE VIEW drainlog.zero_ready_time AS
SELECT s.cluster, s.name AS workload, count(*) AS outages,
    trim_scale(sum(lasted.seconds)) AS seconds, trim_scale(max(lasted.seconds)) AS longest_seconds,
    max(s.since) AS last_since, bool_or(s.until IS NULL) AS ongoing
FROM drainlog.shortfalls s
JOIN drainlog.clusters c USING (cluster),
LATERAL (SELECT extract(epoch FROM greatest(coalesce(s.until, c.seen_at), s.since) - s.since) AS seconds) lasted
WHERE s.kind = 'zero-ready'
GROUP BY s.cluster, s.name;
COMMENT ON VIEW drainlog.zero_ready_time IS 'One row per workload that has been without a Ready pod.';
COMMENT ON COLUMN drainlog.zero_ready_time.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.zero_ready_time.workload IS 'The workload, as kind/namespace/name.';
COMMENT ON COLUMN drainlog.zero_ready_time.outages IS 'How many times it had no Ready pod.';
COMMENT ON COLUMN drainlog.zero_ready_time.seconds IS 'For how long in all. An outage that lasts counts up to where the record ends.';
COMMENT ON COLUMN drainlog.zero_ready_time.longest_seconds IS 'For how long at a stretch.';
COMMENT ON COLUMN drainlog.zero_ready_time.last_since IS 'When the last outage began.';
COMMENT ON COLUMN drainlog.zero_ready_time.ongoing IS 'Whether that one still lasts.';

CREATE VIEW drainlog.stuck_node_hours AS
SELECT d.cluster, d.id AS disruption_id, d.node, d.policy, d.started_at, d.ended_at,
    trim_scale(round(held.hours, 6)) AS hours, trim_scale(round(held.hours * d.hourly_price, 6)) AS cost
FROM drainlog.drains d
JOIN drainlog.clusters c USING (cluster),
LATERAL (
    SELECT sum(extract(epoch FROM upper(span) - lower(span))) / 3600 AS hours
    FROM unnest((
        SELECT range_agg(tstzrange(b.since, greatest(coalesce(b.until, c.seen_at), b.since)))
        FROM drainlog.blockers b
        WHERE b.cluster = d.cluster AND b.disruption_id = d.id
    )) span
) held
WHERE held.hours > 0;
COMMENT ON VIEW drainlog.stuck_node_hours IS 'One row per drain that a blocker has held up.';
COMMENT ON COLUMN drainlog.stuck_node_hours.cluster IS 'The cluster''s name, as given to --cluster.';
COMMENT ON COLUMN drainlog.stuck_node_hours.disruption_id IS 'The id of the drain.';
COMMENT ON COLUMN drainlog.stuck_node_hours.node IS 'The node''s name.';
COMMENT ON COLUMN drainlog.stuck_node_hours.policy IS 'The policy that governs the node, if any.';
COMMENT ON COLUMN drainlog.stuck_node_hours.started_at IS 'When the drain started.';
COMMENT ON COLUMN drainlog.stuck_node_hours.ended_at IS 'When the drain ended. NULL while it is open.';
COMMENT ON COLUMN drainlog.stuck_node_hours.hours IS 'For how long at least one blocker held it, within the record.';
COMMENT ON COLUMN drainlog.stuck_node_hours.cost IS 'What the node cost in that time. NULL if its price is not known.';

-- Compressing a large state here would hold up the leader's next commit for seconds.
ALTER TABLE drainlog.checkpoints ALTER COLUMN state SET STORAGE EXTERNAL;

CREATE FUNCTION drainlog.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'drainlog.events is append-only: % is refused', TG_OP USING ERRCODE = 'restrict_violation';
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON drainlog.events
    FOR EACH STATEMENT EXECUTE FUNCTION drainlog.refuse_change();

-- Starts the partition that takes the events after the head, and returns its name. Tables are made
-- apart and then attached, because CREATE TABLE ... PARTITION OF would wait for every running query.
-- It is one call so that a client that freezes cannot keep the locks.
CREATE FUNCTION drainlog.start_part(cluster_name text, wait_ms integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    copy constant text := 'CREATE TABLE drainlog.%I (LIKE drainlog.events INCLUDING COMMENTS) %s';
    -- Partitions do not inherit a statement trigger.
    guard constant text := 'CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON drainlog.%I '
        'FOR EACH STATEMENT EXECUTE FUNCTION drainlog.refuse_change()';
    attach constant text := 'ALTER TABLE drainlog.%I ATTACH PARTITION drainlog.%I FOR VALUES IN (%L)';
    parent text;
    child text;
    first_position bigint;
BEGIN
    PERFORM set_config('lock_timeout', wait_ms::text, true);
    SELECT 'events_' || c.id, c.position + 1 INTO STRICT parent, first_position
    FROM drainlog.clusters c WHERE c.cluster = cluster_name FOR UPDATE;
    child := parent || '_' || first_position;
    IF to_regclass(format('drainlog.%I', parent)) IS NULL THEN
        EXECUTE format(copy, parent, 'PARTITION BY LIST (part)');
        EXECUTE format(guard, parent);
        EXECUTE format(attach, 'events', parent, cluster_name);
    END IF;
    EXECUTE format(copy, child, '');
    EXECUTE format(guard, child);
    EXECUTE format(attach, parent, child, first_position);
    INSERT INTO drainlog.log_parts (cluster, part, relation) VALUES (cluster_name, first_position, child);
    RETURN child;
END $$;

REVOKE ALL ON FUNCTION drainlog.start_part FROM PUBLIC;
