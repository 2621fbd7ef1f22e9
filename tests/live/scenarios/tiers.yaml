# Ordinary pods go first, then DaemonSets', then critical ones, then critical DaemonSets'.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: tiers}
spec:
  duration: 18s
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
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
apiVersion: v1
kind: Pod
metadata: {name: batch, labels: {app: batch}}
spec: {nodeName: a, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec: {terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns}
spec:
  replicas: 1
  selector: {matchLabels: {app: dns}}
  template:
    metadata: {labels: {app: dns}}
    spec: {priorityClassName: system-cluster-critical, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec: {priorityClassName: system-node-critical, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]}
