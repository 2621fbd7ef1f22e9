# The only pod of `api` has a PDB that can never allow an eviction, and takes 30 s to start.
# Its node is drained at 60 s.
# Expected: a second pod is Ready at 90 s, and the first is evicted at 95 s. There is no outage, and
# nothing is deleted by force.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: surge}
spec:
  duration: 5m
  steps:
    - {at: 30s, apply: {apiVersion: v1, kind: Node, metadata: {name: new}}}
    - {at: 60s, patch: {kind: Node, name: old, merge: {metadata: {annotations: {drainlog.dev/drain: "true", drainlog.dev/terminate: "true"}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  terminationGracePeriod: 4h
---
apiVersion: v1
kind: Node
metadata: {name: old, labels: {pool: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api}
      annotations: {sim.drainlog.dev/start-after: 30s}
    spec:
      containers: [{name: main, image: api}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  minAvailable: 1
