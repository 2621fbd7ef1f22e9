# enforceExpireAfter passes a budget of 0 and a pod's do-not-disrupt.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: enforced-expiry}
spec:
  duration: 10s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  enforceExpireAfter: true
  budgets: [{nodes: 0}]
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: batch, labels: {app: batch}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
