# A node is empty, and is terminated only once its volume has been detached.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: volume-wait}
spec:
  duration: 14s
  steps:
    - {at: 10s, delete: {kind: VolumeAttachment, name: data}}
---
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  podRules: [{name: all, action: Evict}]
  expireAfter: 1s
  minDrainTime: 0s
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: web}}}
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec: {nodeName: a, terminationGracePeriodSeconds: 1, containers: [{name: main, image: app}]}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: data}
spec: {attacher: disks.example, nodeName: a, source: {persistentVolumeName: data}}
