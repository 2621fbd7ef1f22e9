# `web` runs all day on a small node. Every 20 minutes a report needs a large node for 4 minutes.
# Run it with one of the two policies beside it:
#   drainlog simulate examples/churn/workload.yaml examples/churn/no-brakes.yaml
apiVersion: drainlog.dev/v1alpha1
kind: Scenario
metadata: {name: churn}
spec:
  duration: 2h
  autoscale: true
  steps:
    - {at: 5m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 10m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
    - {at: 25m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 30m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
    - {at: 45m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 50m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
    - {at: 65m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 70m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
    - {at: 85m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 90m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
    - {at: 105m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 1}}}}
    - {at: 110m, patch: {kind: Deployment, name: report, merge: {spec: {replicas: 0}}}}
---
apiVersion: v1
kind: Node
metadata: {name: first, labels: {pool: web, node.kubernetes.io/instance-type: small}}
status: {allocatable: {cpu: 2, memory: 8Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: web, resources: {requests: {cpu: 1}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: report}
spec:
  replicas: 0
  selector: {matchLabels: {app: report}}
  template:
    metadata: {labels: {app: report}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
    spec:
      containers: [{name: main, image: report, resources: {requests: {cpu: 2500m}}}]
