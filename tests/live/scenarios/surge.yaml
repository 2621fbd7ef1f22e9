# A second pod is started for one whose PDB allows nothing. The first is evicted once that is Ready.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: surge}
spec:
  duration: 20s
  steps:
    - {at: 1s, apply: {apiVersion: v1, kind: Node, metadata: {name: spare}}}
    - {at: 3s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/drain: "true", drainlog.dev/terminate: "true"}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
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
    metadata: {labels: {app: api}, annotations: {sim.drainlog.dev/start-after: 2s}}
    spec: {terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {maxUnavailable: 0, selector: {matchLabels: {app: api}}}
