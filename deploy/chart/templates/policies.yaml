{{- if .Values.policies }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policies
  {{- include "drainlog.metadata" . | nindent 2 }}
data:
  policies.yaml: |
    {{- range $name, $spec := .Values.policies }}
    ---
    apiVersion: drainlog.dev/v1alpha1
    kind: DisruptionPolicy
    metadata: {name: {{ quote $name }}}
    spec: {{- toYaml $spec | nindent 6 }}
    {{- end }}
{{- end }}
