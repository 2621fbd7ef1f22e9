# Pods go by their rules' order, each once the one before has gone, and a skipped one is left.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: skip-and-order}
spec:
  duration: 18s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 1s
  podRules:
    - {name: first, action: Evict, order: -1, selector: {matchLabels: {app: web}}}
    - {name: last, action: Evict, order: 1, selector: {matchLabels: {app: cache}}}
    - {name: left, action: Skip, selector: {matchLabels: {app: agent}}}
    - {name: rest, action: Evict}
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: cache, labels: {app: cache}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: v1
kind: Pod
metadata: {name: agent, labels: {app: agent}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
