# A drain by hand that a PDB blocks is withdrawn, and nothing happens at what was its deadline.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: cancel}
spec:
  duration: 24s
  steps:
    - {at: 1s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/drain: "true", drainlog.dev/terminate: "true"}}}}}
    - {at: 4s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/drain: null}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  terminationGracePeriod: 20s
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
    metadata: {labels: {app: api}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
