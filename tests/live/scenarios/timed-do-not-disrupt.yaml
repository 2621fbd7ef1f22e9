# A pod is protected for 12 s from its start, and then evicted.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: timed-do-not-disrupt}
spec:
  duration: 18s
  steps:
    - at: 0s
      apply:
        apiVersion: v1
        kind: Pod
        metadata: {name: batch, labels: {app: batch}, annotations: {karpenter.sh/do-not-disrupt: 12s}}
        spec: {nodeName: a, terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
    - {at: 2s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/drain: "true", drainlog.dev/terminate: "true"}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
