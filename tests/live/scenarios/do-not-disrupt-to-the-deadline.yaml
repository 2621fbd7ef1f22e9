# A do-not-disrupt pod is never evicted, and is deleted for the deadline. Its neighbour does not wait for it.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: do-not-disrupt-to-the-deadline}
spec:
  duration: 20s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  terminationGracePeriod: 16s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: batch, labels: {app: batch}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
spec: {nodeName: a, terminationGracePeriodSeconds: 3, containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec: {nodeName: a, terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
