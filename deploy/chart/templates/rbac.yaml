{{- $rank := dict "observe" 1 "guard" 2 "manage" 3 }}
{{- $granted := get $rank (.Values.rbac.mode | default .Values.mode) }}
{{- if lt $granted (get $rank .Values.mode) }}
{{- fail (printf "rbac.mode %s is too little for mode %s. Leave rbac.mode empty." .Values.rbac.mode .Values.mode) }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  {{- include "drainlog.metadata" . | nindent 2 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
rules:
  # Observe
  - {apiGroups: [""], resources: [nodes, pods, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [get, list, watch]}
  - {apiGroups: [drainlog.dev], resources: [disruptionpolicies], verbs: [get, list, watch]}
  {{- if ge $granted $rank.guard }}
  # Guard
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [drainlog.dev], resources: [disruptionpolicies/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [drainlog-leader], verbs: [get, create, update]}
  {{- if .Values.rbac.karpenter }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [patch]}
  {{- end }}
  {{- if include "drainlog.surges" . }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  {{- end }}
  {{- end }}
  {{- if ge $granted $rank.manage }}
  # Manage
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  {{- if .Values.rbac.karpenter }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, delete]}
  {{- end }}
  {{- if .Values.rbac.clusterAPI }}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [get, patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [get, list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
  {{- end }}
  {{- if include "drainlog.steers" . }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ .Release.Name }}-steering], verbs: [get, patch]}
  {{- end }}
  {{- if .Values.rbac.deleteNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
