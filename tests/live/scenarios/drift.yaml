# A drifted node's pod has nowhere to go, so its replacement is launched and Ready before it is surged.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: drift}
spec:
  duration: 16s
  launchTime: 7s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  minDrainTime: 1s
  desiredNode: {matchLabels: {image: v2}}
  offerings: [{instanceType: small, allocatable: {cpu: 4, memory: 16Gi}}]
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
