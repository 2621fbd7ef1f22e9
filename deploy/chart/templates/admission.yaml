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
        variables.after.all(key, !key.matches('^(hook[.])?drainlog[.]dev/') ||
        (key in variables.before && variables.before[key] == variables.after[key]))
      message: a kubelet may not set or change a drainlog.dev/ annotation
      reason: Forbidden
    - expression: variables.before.all(key, !key.matches('^(hook[.])?drainlog[.]dev/') || key in variables.after)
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
---
# A signature counts while drainlog's field manager owns its request, and any client may call itself that. So nobody
# may write another's, or make one that was left behind count for a new request. Anyone may keep or remove one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-signatures
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status]}
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
        resourceNames: [kube-system]
  matchConditions:
    - name: signed
      expression: >-
        has(object.metadata.annotations) && ['drain', 'maintenance', 'hold', 'paused'].exists(name,
        'drainlog.dev/' + name + '-by' in object.metadata.annotations)
  variables:
    - {name: after, expression: object.metadata.annotations}
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: requests
      expression: "['drain', 'maintenance', 'hold', 'paused'].map(name, 'drainlog.dev/' + name)"
    {{- range $name, $of := dict "ownedAfter" "object" "ownedBefore" "oldObject" }}
    - name: {{ $name }}
      expression: >-
        variables.requests.filter(key, {{ $of }} != null && dyn({{ $of }}.metadata).?managedFields.orValue([]).exists(entry,
        entry.?manager.orValue('') == 'drainlog' && entry.?fieldsV1[?'f:metadata'][?'f:annotations'][?('f:' + key)].hasValue()))
    {{- end }}
    - {name: paused, expression: "variables.before[?'drainlog.dev/paused'].orValue('')"}
  validations:
    - expression: >-
        variables.requests.all(key, key == 'drainlog.dev/paused' ||
        variables.after[?(key + '-by')].orValue('') in ['', request.userInfo.username] ||
        (oldObject == null && !(key in variables.ownedAfter)) ||
        (variables.after[key + '-by'] == variables.before[?(key + '-by')].orValue('') &&
        variables.after[?(key + '-reason')].orValue('') in ['', variables.before[?(key + '-reason')].orValue('')] &&
        (!(key in variables.ownedAfter) ||
        (key in variables.ownedBefore && variables.after[?key] == variables.before[?key]))))
      message: nobody may sign a drain, maintenance or a hold as another user. Leave out its -by annotation
      reason: Forbidden
    # Each line is an entry of drainlog.dev/paused, a user and a reason, with tabs between.
    - expression: >-
        variables.after[?'drainlog.dev/paused-by'].orValue('').split('\n').all(line,
        line.split('\t')[?1].orValue('') in ['', request.userInfo.username] ||
        (line in variables.before[?'drainlog.dev/paused-by'].orValue('').split('\n') &&
        (!('drainlog.dev/paused' in variables.ownedAfter) || ('drainlog.dev/paused' in variables.ownedBefore &&
        (variables.after[?'drainlog.dev/paused'].orValue('') == variables.paused ||
        line.split('\t')[0] in variables.paused.split(','))))))
      message: nobody may sign a pause as another user. Leave that line out of drainlog.dev/paused-by
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-signatures
spec:
  policyName: {{ .Release.Name }}-signatures
  validationActions: [Deny]
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name }}
---
# RBAC cannot tell whose cordon a patch lifts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-cordons
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: drainlog
      expression: request.userInfo.username == '{{ $account }}'
  variables:
    - name: cordonedByOthers
      expression: >-
        oldObject.?spec.?unschedulable.orValue(false) &&
        !('drainlog.dev/owns-cordon' in oldObject.metadata.?annotations.orValue({}))
  validations:
    - expression: >-
        !variables.cordonedByOthers || (object.?spec.?unschedulable.orValue(false) &&
        !('drainlog.dev/owns-cordon' in object.metadata.?annotations.orValue({})))
      message: drainlog may not lift or claim a cordon that someone else set
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-cordons
spec:
  policyName: {{ .Release.Name }}-cordons
  validationActions: [Deny]
{{- if include "drainlog.surges" . }}
---
# The right to patch a pod is also the right to change its image, or the Service that it is behind.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-surges
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: drainlog
      expression: request.userInfo.username == '{{ $account }}'
  variables:
    - {name: hash, expression: "'pod-template-hash'"}
    - {name: from, expression: "'drainlog.dev/detached-from'"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: owners, expression: "object.metadata.?ownerReferences.orValue([])"}
    - {name: oldOwners, expression: "oldObject.metadata.?ownerReferences.orValue([])"}
    - {name: controllers, expression: "variables.owners.filter(owner, owner.?controller.orValue(false))"}
    - {name: oldControllers, expression: "variables.oldOwners.filter(owner, owner.?controller.orValue(false))"}
    - name: detaches
      expression: >-
        variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
        variables.from in variables.annotations &&
        variables.oldControllers.exists(old,
        old.kind == 'ReplicaSet' && variables.annotations[variables.from] == old.name + '/' + old.uid &&
        variables.controllers.exists(owner,
        owner.kind == 'Deployment' && old.name == owner.name + '-' + variables.oldLabels[variables.hash]))
    - name: givesBack
      expression: >-
        !(variables.hash in variables.oldLabels) && variables.hash in variables.labels &&
        variables.from in variables.oldAnnotations && !(variables.from in variables.annotations) &&
        variables.controllers.exists(owner,
        owner.kind == 'ReplicaSet' && variables.oldAnnotations[variables.from].startsWith(owner.name + '/') &&
        owner.name.endsWith('-' + variables.labels[variables.hash]) &&
        variables.oldControllers.all(old, (old.kind == 'ReplicaSet' && old.name == owner.name) ||
        (old.kind == 'Deployment' && owner.name == old.name + '-' + variables.labels[variables.hash])))
  validations:
    - expression: variables.detaches || variables.givesBack
      message: drainlog may only move a pod from its own ReplicaSet to that one's Deployment, or back
      reason: Forbidden
    - expression: >-
        variables.labels.all(key, key == variables.hash ||
        (key in variables.oldLabels && variables.oldLabels[key] == variables.labels[key])) &&
        variables.oldLabels.all(key, key == variables.hash || key in variables.labels) &&
        variables.annotations.all(key, key == variables.from ||
        (key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key])) &&
        variables.oldAnnotations.all(key, key == variables.from || key in variables.annotations) &&
        variables.oldOwners.all(owner, owner.?controller.orValue(false) || owner in variables.owners) &&
        variables.owners.all(owner, owner.?controller.orValue(false) || owner in variables.oldOwners) &&
        variables.controllers.all(owner, owner.apiVersion == 'apps/v1' && !has(owner.blockOwnerDeletion)) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?generateName.orValue('') == oldObject.metadata.?generateName.orValue('') &&
        object.spec == oldObject.spec
      message: drainlog may change nothing else of a pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-surges
spec:
  policyName: {{ .Release.Name }}-surges
  validationActions: [Deny]
{{- end }}
{{- end }}
