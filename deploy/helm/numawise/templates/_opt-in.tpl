{{/* How pods opt in: "webhook", a policy's apiVersion, or nothing. An upgrade may reuse older values. */}}
{{- define "numawise.optIn" -}}
{{- if (.Values.scheduler.optIn).enabled }}
{{- if not .Values.scheduler.enabled }}
{{- fail "scheduler.optIn.enabled needs scheduler.enabled, or the pods that it takes would stay Pending" }}
{{- end }}
{{- $served := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $served = print "admissionregistration.k8s.io/" . }}
{{- end }}
{{- end }}
{{- $method := .Values.scheduler.optIn.method | default "auto" }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if eq $method "webhook" }}webhook
{{- else if $served }}{{ $served }}
{{- else if eq $method "auto" }}webhook
{{- else if or (lookup "v1" "Namespace" "" "kube-system") (semverCompare "<1.32.0-0" $version) }}
{{- fail "scheduler.optIn.method is policy, but this cluster does not serve MutatingAdmissionPolicy: use auto or webhook" }}
{{- /* `helm template` knows no kinds, so the version decides. */}}
{{- else if semverCompare "<1.34.0-0" $version }}admissionregistration.k8s.io/v1alpha1
{{- else if semverCompare "<1.36.0-0" $version }}admissionregistration.k8s.io/v1beta1
{{- else }}admissionregistration.k8s.io/v1
{{- end }}
{{- end }}
{{- end }}

{{/* Not empty if the scheduler serves a webhook: to opt pods in, or to add GPU slots. */}}
{{- define "numawise.hasWebhook" -}}
{{- if or (eq (include "numawise.optIn" .) "webhook") (include "numawise.choosingDevices" .) }}yes{{ end }}
{{- end }}

{{/* The data of the webhook's Secret: that of the last revision, or else new at each call. */}}
{{- define "numawise.webhookCertificate" -}}
{{- with (lookup "v1" "Secret" .Release.Namespace "numawise-opt-in").data }}
{{- toYaml . }}
{{- else }}
{{- $made := genSelfSignedCert "numawise-opt-in" nil (list (printf "numawise-opt-in.%s.svc" .Release.Namespace)) 3650 }}
{{- dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) | toYaml }}
{{- end }}
{{- end }}

{{/* Takes (list $ CERTIFICATE), so that the scheduler's pods and these agree on a new one. */}}
{{- define "numawise.optInObjects" -}}
{{- $root := index . 0 }}
{{- $certificate := index . 1 }}
{{- $method := include "numawise.optIn" $root }}
{{- $rules := $root.Files.Get "generated/opt-in.yaml" | replace "RELEASE_NAMESPACE" $root.Release.Namespace | fromYaml }}
{{- $creation := `[{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]` }}
{{- $addsSlots := include "numawise.choosingDevices" $root }}
{{- if include "numawise.hasWebhook" $root }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "numawise.metadata" (list $root "opt-in") | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $certificate }}
---
apiVersion: v1
kind: Service
metadata: {{- include "numawise.metadata" (list $root "opt-in") | nindent 2 }}
spec:
  selector: {{- include "numawise.labels" "scheduler" | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: 9452}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: numawise-opt-in
  labels: {{- include "numawise.labels" "opt-in" | nindent 4 }}
webhooks:
  {{- if eq $method "webhook" }}
  - name: opt-in.numawise.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded  # a later webhook may add a device or a gang marker
    clientConfig:
      service: {name: numawise-opt-in, namespace: {{ quote $root.Release.Namespace }}, path: /opt-in}
      caBundle: {{ get $certificate "tls.crt" }}
    rules: {{ $creation }}
    namespaceSelector: {{ toJson $rules.namespaceSelector }}
    # Pods that are never taken do not wait for a webhook that hangs.
    matchConditions: {{- toYaml $rules.mayTake | nindent 6 }}
  {{- end }}
  {{- if $addsSlots }}
  # Policies and the webhooks above come first, so this one sees the pods that they opt in.
  - name: gpu-slots.numawise.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded  # a later webhook may add a claim
    clientConfig:
      service: {name: numawise-opt-in, namespace: {{ quote $root.Release.Namespace }}, path: /gpu-slots}
      caBundle: {{ get $certificate "tls.crt" }}
    rules: {{ $creation }}
    {{- $slots := $root.Files.Get "generated/gpu-slots.yaml" | replace "RELEASE_NAMESPACE" $root.Release.Namespace | fromYaml }}
    matchConditions: {{- toYaml $slots.mayGet | nindent 6 }}
  {{- end }}
{{- end }}
{{- if and $method (ne $method "webhook") }}
---
apiVersion: {{ $method }}
kind: MutatingAdmissionPolicy
metadata:
  name: numawise-opt-in
  labels: {{- include "numawise.labels" "opt-in" | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded  # a webhook may add a device or a gang marker
  matchConstraints:
    resourceRules: {{ $creation }}
    namespaceSelector: {{ toJson $rules.namespaceSelector }}
  matchConditions:
    {{- toYaml $rules.mayTake | nindent 4 }}
    {{- if not $root.Values.scheduler.optIn.allPods }}
    {{- list $rules.needsUs | toYaml | nindent 4 }}
    {{- end }}
  mutations:
    - patchType: JSONPatch
      jsonPatch: {expression: {{ quote $rules.patch }}}
---
apiVersion: {{ $method }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: numawise-opt-in
  labels: {{- include "numawise.labels" "opt-in" | nindent 4 }}
spec:
  policyName: numawise-opt-in
{{- end }}
{{- end }}
