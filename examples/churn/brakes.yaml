# For workload.yaml. Expected: no report's node is quiet for long enough to become a destination, so `web` is
# never restarted. The price is that each of those nodes stands empty for 5 minutes before it goes.
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  consolidateAfter: 30s
  consolidationGracePeriod: 5m
  workloadCooldown: 30m
  minSavings: 10%
  offerings:
    - {instanceType: small, price: 0.10, allocatable: {cpu: 2, memory: 8Gi}}
    - {instanceType: large, price: 0.20, allocatable: {cpu: 4, memory: 16Gi}}
