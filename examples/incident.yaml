# The night that docs/incident.md looks into. At 01:00 someone lowers expireAfter for the pool `web`.
# Expected: `web-a` expires at once, and `web-b` waits until its pods are back. The volume of `api` allows no second
# pod, so a PDB holds its only one until the deadline deletes it at 01:59:30, and it is down for 2m. `report` is
# evicted although it looks protected, and moves twice, since `web-c` and `web-d` are cordoned for an hour.
# Meanwhile `batch-a` is stuck from 02:00 with no deadline, and `tools-a` is consolidated away.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: incident}
spec:
  duration: 6h
  steps:
    - {at: 40m, stopController: 5m}
    - {at: 59m, patch: {kind: Node, name: web-c, merge: {spec: {unschedulable: true}}}}
    - {at: 59m, patch: {kind: Node, name: web-d, merge: {spec: {unschedulable: true}}}}
    - {at: 1h, patch: {kind: DisruptionPolicy, name: web, merge: {spec: {expireAfter: 72h}}}}
    - {at: 1h59m, patch: {kind: Node, name: web-c, merge: {spec: {unschedulable: false}}}}
    - {at: 1h59m, patch: {kind: Node, name: web-d, merge: {spec: {unschedulable: false}}}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  expireAfter: 168h
  terminationGracePeriod: 1h
  budgets: [{nodes: "1"}]
---
apiVersion: v1
kind: Node
metadata:
  name: web-a
  labels: {pool: web}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-01T00:00:00Z
---
apiVersion: v1
kind: Node
metadata:
  name: web-b
  labels: {pool: web}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-01T12:00:00Z
---
apiVersion: v1
kind: Node
metadata:
  name: web-c
  labels: {pool: web}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-04T00:00:00Z
---
apiVersion: v1
kind: Node
metadata:
  name: web-d
  labels: {pool: web}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-04T00:10:00Z
---
apiVersion: v1
kind: Pod
metadata:
  name: api-7d9f-x
  labels: {app: api, pod-template-hash: 7d9f}
  annotations: {sim.drainlog.dev/start-after: 2m}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-7d9f, uid: api, controller: true}]
spec:
  nodeName: web-a
  nodeSelector: {pool: web}
  containers: [{name: main, image: api, resources: {requests: {cpu: 500m}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: api}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: api}
spec: {accessModes: [ReadWriteOnce], volumeName: api}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: api}
spec: {accessModes: [ReadWriteOnce]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: report-7d9f-x
  labels: {app: report, pod-template-hash: 7d9f}
  annotations: {karpenter.sh/do-not-disrupt: "True", drainlog.dev/on-drain: Evict, sim.drainlog.dev/start-after: 20s}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: report-7d9f, uid: report, controller: true}]
spec:
  nodeName: web-a
  nodeSelector: {pool: web}
  containers: [{name: main, image: report, resources: {requests: {cpu: 500m}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: probe-7d9f-x
  labels: {app: probe, pod-template-hash: 7d9f, cluster.x-k8s.io/drain: skip}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: probe-7d9f, uid: probe, controller: true}]
spec:
  nodeName: web-a
  nodeSelector: {pool: web}
  tolerations: [{operator: Exists}]
  containers: [{name: main, image: probe, resources: {requests: {cpu: 100m}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: shop-7d9f-x
  labels: {app: shop, pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: shop-7d9f, uid: shop, controller: true}]
spec:
  nodeName: web-c
  nodeSelector: {pool: web}
  containers: [{name: main, image: shop, resources: {requests: {cpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: shop-7d9f-y
  labels: {app: shop, pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: shop-7d9f, uid: shop, controller: true}]
spec:
  nodeName: web-d
  nodeSelector: {pool: web}
  containers: [{name: main, image: shop, resources: {requests: {cpu: 1}}}]
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: batch}
spec:
  nodeSelector: {matchLabels: {pool: batch}}
  expireAfter: 48h
---
apiVersion: v1
kind: Node
metadata:
  name: batch-a
  labels: {pool: batch}
  annotations: {drainlog.dev/hourly-price: "0.50"}
  creationTimestamp: 2026-01-03T02:00:00Z
---
apiVersion: v1
kind: Pod
metadata:
  name: train-x
  labels: {app: train}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train, controller: true}]
spec:
  nodeName: batch-a
  nodeSelector: {pool: batch}
  containers: [{name: main, image: train, resources: {requests: {cpu: 3}}}]
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: tools}
spec:
  nodeSelector: {matchLabels: {pool: tools}}
  consolidateAfter: 3h
---
apiVersion: v1
kind: Node
metadata:
  name: tools-a
  labels: {pool: tools}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-05T00:00:00Z
---
apiVersion: v1
kind: Node
metadata:
  name: tools-b
  labels: {pool: tools}
  annotations: {drainlog.dev/hourly-price: "0.20"}
  creationTimestamp: 2026-01-05T00:00:00Z
---
apiVersion: v1
kind: Pod
metadata:
  name: wiki-7d9f-x
  labels: {app: wiki, pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: wiki-7d9f, uid: wiki, controller: true}]
spec:
  nodeName: tools-a
  nodeSelector: {pool: tools}
  containers: [{name: main, image: wiki, resources: {requests: {cpu: 500m}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: git-0
  labels: {app: git}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: git, uid: git, controller: true}]
spec:
  nodeName: tools-b
  nodeSelector: {pool: tools}
  containers: [{name: main, image: git, resources: {requests: {cpu: 1}}}]
