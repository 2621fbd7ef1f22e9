# An evicted pod never stops, as its kubelet is dead. The node still goes at the deadline.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: dead-kubelet}
spec:
  duration: 20s
  steps:
    - {at: 0s, stopKubelet: a}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  terminationGracePeriod: 14s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
