{{- /* What a pod's author may write in its annotations. A Binding is not checked by these. */}}

{{- /* Takes the name. The caller adds the rest of the policy's spec. */}}
{{- define "numawise.podPolicy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numawise-{{ . }}
  labels: {{- include "numawise.labels" "tenants" | nindent 4 }}
spec:
  policyName: numawise-{{ . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numawise-{{ . }}
  labels: {{- include "numawise.labels" "tenants" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
{{- end }}

{{- /* An upgrade with --reuse-values from a chart without these values has none. */}}
{{- $tenants := .Values.tenants | default dict }}

{{- if dig "protectPredictions" true $tenants }}
---
{{ include "numawise.podPolicy" "predictions" }}
  matchConditions:
    # Nobody believes the annotations on other pods, and our Binding overwrites them.
    - name: is-bound-and-ours
      expression: object.spec.?schedulerName.orValue('') == 'numawise' && object.spec.?nodeName.orValue('') != ''
  validations:
    # A copy of a pod names that pod's UID, so its annotations are not believed either.
    - expression: >-
        oldObject != null ||
        object.metadata.?annotations[?'numawise.io/numa-nodes'].orValue('') == '' ||
        object.metadata.?annotations[?'numawise.io/pod-uid'].orValue('') != ''
      message: only the scheduler sets numawise.io/numa-nodes; remove that annotation or spec.nodeName
      reason: Forbidden
    - expression: >-
        oldObject == null ||
        ['numa-nodes', 'container-numa-nodes', 'report-version', 'pod-uid'].all(name,
          object.metadata.?annotations[?('numawise.io/' + name)].orValue('') ==
          oldObject.metadata.?annotations[?('numawise.io/' + name)].orValue(''))
      message: the annotations that numawise records on a bound pod cannot be changed
      reason: Forbidden
{{- end }}

{{- /* For each value: the policy, the annotation, the word that it looks for, and its harmless use. */}}
{{- $limits := dict
  "systemCores" (list "system-cores" "qos_level" "system_cores" "")
  "numaExclusive" (list "numa-exclusive" "memory_enhancement" "numa_exclusive" `"numa_exclusive" *: *("false"|false)`)
  "namedPools" (list "named-pools" "cpu_enhancement" "cpuset_pool" `"cpuset_pool" *: *"(share)?"`)
}}
{{- range $value, $limit := $limits }}
{{- $allowed := dig "namespaces" $value (list "*") $tenants }}
{{- if not (has "*" $allowed) }}
{{- $annotation := print "katalyst.kubewharf.io/" (index $limit 1) }}
---
{{ include "numawise.podPolicy" (index $limit 0) }}
  matchConditions:
    - name: is-limited
      expression: {{ printf "!(request.namespace in %s)" (toJson $allowed) | quote }}
  variables:
    - name: text
      expression: object.metadata.?annotations[?'{{ $annotation }}'].orValue('')
  validations:
    # A pod that had it before the limit can still be updated. CEL cannot parse JSON, and an
    # escape could hide the word, so none is allowed.
    - expression: >-
        (oldObject != null && oldObject.metadata.?annotations[?'{{ $annotation }}'].orValue('') == variables.text) ||
        (!variables.text.contains('\\') &&
        variables.text.findAll('{{ index $limit 2 }}').size() ==
        {{ with index $limit 3 }}variables.text.findAll('{{ . }}').size(){{ else }}0{{ end }})
      message: pods of this namespace may not use {{ index $limit 2 }}, or a backslash, in {{ $annotation }}
      reason: Forbidden
{{- end }}
{{- end }}
