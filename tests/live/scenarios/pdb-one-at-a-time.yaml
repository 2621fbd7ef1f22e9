# A PDB allows the second eviction once the first pod's replacement is Ready.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: pdb-one-at-a-time}
spec:
  duration: 20s
  steps:
    - {at: 1s, apply: {apiVersion: v1, kind: Node, metadata: {name: spare}}}
    - {at: 7s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/drain: "true", drainlog.dev/terminate: "true"}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}, annotations: {sim.drainlog.dev/start-after: 6s}}
    spec: {terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
