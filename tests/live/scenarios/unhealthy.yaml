# A node has had a fault for 4 s. Its deadline is now, whatever the PDB says.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: unhealthy}
spec:
  duration: 14s
  steps:
    - at: 1s
      patch:
        kind: Node
        name: a
        merge: {status: {conditions: [{type: Ready, status: "True"}, {type: KernelDeadlock, status: "True"}]}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  repair: [{condition: KernelDeadlock, status: "True", after: 4s}]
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
    spec: {terminationGracePeriodSeconds: 30, containers: [{name: main, image: app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
