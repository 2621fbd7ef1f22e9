{{- if include "drainlog.steers" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-steering
  {{- include "drainlog.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "drainlog.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: steering}
---
# drainlog writes the caBundle, so that every rendering of the chart is the same.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-steering
webhooks:
  - name: steering.drainlog.dev
    clientConfig:
      service: {name: {{ .Release.Name }}-steering, namespace: {{ quote .Release.Namespace }}, path: /steer, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote .Release.Namespace }}]}
    matchConditions:
      - name: may-be-a-successor
        expression: >-
          !has(object.spec.nodeName) && has(object.metadata.ownerReferences) &&
          !object.metadata.ownerReferences.exists(owner, owner.kind == 'DaemonSet')
{{- if .Values.admissionPolicy }}
---
# Whoever may edit a webhook could have it called for any object, and change that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-steering
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [mutatingwebhookconfigurations]}
  matchConditions:
    - name: drainlog
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - name: after
      expression: dyn(object.webhooks[0])
    - name: before
      expression: dyn(oldObject.webhooks[0])
  validations:
    - expression: >-
        size(object.webhooks) == 1 && size(variables.after) == size(variables.before) &&
        variables.after.all(key, key == 'clientConfig' ||
        (key in variables.before && variables.after[key] == variables.before[key])) &&
        variables.after.clientConfig.all(key, key == 'caBundle' ||
        (key in variables.before.clientConfig && variables.after.clientConfig[key] == variables.before.clientConfig[key]))
      message: drainlog may change only the caBundle of its webhook
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-steering
spec:
  policyName: {{ .Release.Name }}-steering
  validationActions: [Deny]
{{- end }}
{{- end }}
