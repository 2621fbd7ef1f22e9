# Karpenter expired this NodeClaim 47 hours ago. The pool says 4h, but the claim is older than that
# setting, so it has no deadline, and a PDB that can never allow an eviction holds it.
# Expected with --mode guard: the pod is deleted at once with its whole 30 s of grace, and the claim
# gets a deadline of 30 s from now. With --mode observe, the drain is only recorded.
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: guard-ends-a-stuck-drain}
spec:
  start: 2026-01-05T00:00:00Z
  duration: 10m
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: mixed}
spec:
  disruption: {consolidateAfter: Never}
  template:
    spec:
      expireAfter: 168h
      terminationGracePeriod: 4h
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: mixed}
      requirements: []
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata:
  name: mixed-x2k
  labels: {karpenter.sh/nodepool: mixed}
  creationTimestamp: 2025-12-27T01:00:00Z
  deletionTimestamp: 2026-01-03T01:00:00Z
spec: {expireAfter: 168h}
status: {nodeName: node-a}
---
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels: {karpenter.sh/nodepool: mixed}
  creationTimestamp: 2025-12-27T01:01:00Z
spec:
  taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata:
  name: api-7d9f
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: rs-api, controller: true}]
spec:
  nodeName: node-a
  containers: [{name: api, image: api}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
---
apiVersion: v1
kind: Node
metadata: {name: spare}
