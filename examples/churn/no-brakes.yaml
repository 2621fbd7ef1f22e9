# For workload.yaml. Expected: `web` moves onto each report's node, since that frees its own, and onto a new
# small node when the report ends. It is restarted 12 times, and ends on a node like the one it began on.
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  consolidateAfter: 30s
  offerings:
    - {instanceType: small, price: 0.10, allocatable: {cpu: 2, memory: 8Gi}}
    - {instanceType: large, price: 0.20, allocatable: {cpu: 4, memory: 16Gi}}
