# One pod asks to be evicted. The other has no owner, so it is awaited, and the node goes once that has finished.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: wait-completed}
spec:
  duration: 20s
  steps:
    - {at: 8s, patch: {kind: Pod, name: batch, merge: {status: {phase: Succeeded}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 1s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}, annotations: {drainlog.dev/on-drain: Evict}}
    spec: {terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: batch, labels: {app: batch}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
