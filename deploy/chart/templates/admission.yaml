{{- if .Values.admissionPolicy }}
# A kubelet may annotate its own Node. With drainlog's annotations it could have itself drained, or never drained.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-node-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An update of the status may change annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: kubelets
      expression: has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - expression: >-
        variables.after.all(key, !key.startsWith('drainlog.dev/') ||
        (key in variables.before && variables.before[key] == variables.after[key]))
      message: a kubelet may not set or change a drainlog.dev/ annotation
      reason: Forbidden
    - expression: variables.before.all(key, !key.startsWith('drainlog.dev/') || key in variables.after)
      message: a kubelet may not remove a drainlog.dev/ annotation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-node-annotations
spec:
  policyName: {{ .Release.Name }}-node-annotations
  validationActions: [Deny]
{{- end }}
