# The chart's defaults at 0.1.0. `helm upgrade --reuse-values` from that release renders with these.
image:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  repository: drainlog
  tag: ""
  pullSecrets: []

mode: observe
cluster: default
retention: Never
policies: {}

database: {secret: drainlog, key: database-url}
token: {secret: drainlog, key: token}

rbac:
  mode: ""
  karpenter: false
  deleteNodes: false
admissionPolicy: true

monitoring:
  serviceMonitor: false
  prometheusRule: false
  dashboard: false
  labels: {}

replicas: 2
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
env: []
volumes: []
volumeMounts: []
