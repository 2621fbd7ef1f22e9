apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  {{- include "drainlog.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, this lets a lone replica go.
  maxUnavailable: 1
  # While Postgres is down no replica is Ready, and they must not hold up anyone's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "drainlog.selector" . | nindent 6 }}
