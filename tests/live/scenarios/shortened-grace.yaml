# A pod's grace period is longer than the drain's, and it has no owner. It is awaited for half of that, and gets the rest.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: shortened-grace}
spec:
  duration: 14s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 1s
  terminationGracePeriod: 8s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: slow, labels: {app: slow}}
spec: {nodeName: a, terminationGracePeriodSeconds: 600, containers: [{name: main, image: app}]}
