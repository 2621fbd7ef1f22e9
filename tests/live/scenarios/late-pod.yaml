# A pod is bound to an empty node after the taint. It is evicted, and the node still waits out minDrainTime.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: late-pod}
spec:
  duration: 18s
  steps:
    - at: 2s
      apply:
        apiVersion: v1
        kind: Pod
        metadata: {name: late, labels: {app: late}}
        spec: {nodeName: a, terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  minDrainTime: 15s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
