# A hold cancels a drain. Once it is lifted, a new drain starts and runs to its own deadline.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: hold}
spec:
  duration: 24s
  steps:
    - {at: 2s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/hold: "true"}}}}}
    - {at: 5s, patch: {kind: Node, name: a, merge: {metadata: {annotations: {drainlog.dev/hold: null}}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 1s
  terminationGracePeriod: 15s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: batch, labels: {app: batch}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
