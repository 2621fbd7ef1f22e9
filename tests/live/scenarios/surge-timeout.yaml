# The second pod finds no node. The first is given back, and deleted at the deadline less its grace.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: surge-timeout}
spec:
  duration: 20s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 1s
  terminationGracePeriod: 15s
  podRules: [{name: all, action: Surge, timeout: 8s}]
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
    spec: {terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
