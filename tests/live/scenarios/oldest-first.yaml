# A budget of one node lets three expired nodes go one by one, the oldest first.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: oldest-first}
spec:
  duration: 14s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  minDrainTime: 1s
  budgets: [{nodes: 1}]
  maxDisrupted: 3
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}, creationTimestamp: 2026-01-02T00:00:00Z}}
---
{apiVersion: v1, kind: Node, metadata: {name: b, labels: {pool: web}, creationTimestamp: 2026-01-03T00:00:00Z}}
---
{apiVersion: v1, kind: Node, metadata: {name: c, labels: {pool: web}, creationTimestamp: 2026-01-01T00:00:00Z}}
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec: {nodeName: a, terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
