{{- define "drainlog.selector" -}}
app.kubernetes.io/name: drainlog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The namespace and labels of a namespaced object. Further labels may follow it. */}}
{{- define "drainlog.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "drainlog.selector" . | nindent 2 }}
{{- end }}

{{- /* Not empty if the account may patch pods. A value that `--reuse-values` left out counts as true. */}}
{{- define "drainlog.surges" -}}
{{- if and (ne (toString .Values.rbac.surge) "false") (ne (.Values.rbac.mode | default .Values.mode) "observe") }}true{{ end }}
{{- end }}

{{- /* Not empty if the webhook is installed. Only Manage plans where pods go. */}}
{{- define "drainlog.steers" -}}
{{- if and (.Values.steering).enabled (eq .Values.mode "manage") }}true{{ end }}
{{- end }}
