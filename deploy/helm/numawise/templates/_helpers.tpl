{{/* Names are fixed: a cluster has one NodeTopology a node and one election, so one release. */}}

{{- define "numawise.labels" -}}
app.kubernetes.io/name: numawise
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "numawise.metadata" -}}
name: numawise-{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels: {{- include "numawise.labels" (index . 1) | nindent 2 }}
{{- end }}

{{/* Not empty if some agent runs with --manage. */}}
{{- define "numawise.managing" -}}
{{- if and (or .Values.manage.enabled .Values.colocation.enabled) (not .Values.manage.release) }}yes{{ end }}
{{- end }}

{{/* Not empty if some agent may evict. */}}
{{- define "numawise.evicting" -}}
{{- with .Values.colocation }}
{{- if and (include "numawise.managing" $) .enabled (not .dryRunEvictions) (not $.Values.manage.dryRun) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if the scheduler chooses DRA devices, and slots steer the kubelet to them. */}}
{{- define "numawise.choosingDevices" -}}
{{- if (.Values.dra).chooseDevices }}
{{- if not .Values.scheduler.enabled }}
{{- fail "dra.chooseDevices needs scheduler.enabled, as the scheduler chooses them" }}
{{- end }}yes{{ end }}
{{- end }}

{{/* The component whose pods answer Volcano, if any does. An upgrade may reuse older values. */}}
{{- define "numawise.volcanoServer" -}}
{{- if (.Values.volcano).enabled }}{{ ternary "scheduler" "shadow" .Values.scheduler.enabled }}{{ end }}
{{- end }}

{{/* Not empty if the shadow scheduler runs. */}}
{{- define "numawise.shadowing" -}}
{{- if or .Values.shadow.enabled (eq (include "numawise.volcanoServer" .) "shadow") }}yes{{ end }}
{{- end }}

{{- define "numawise.image" -}}
image: {{ .Values.image | default (print "numawise:" .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{/* What every pod has. Takes (list $ ITS_VALUES). */}}
{{- define "numawise.pod" -}}
enableServiceLinks: false
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with index . 1 }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.nodeSelector | default dict) | toJson }}
tolerations: {{ toJson .tolerations }}
{{- with .priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the fields that say who the container runs as. */}}
{{- define "numawise.confined" -}}
securityContext:
  {{- toYaml . | nindent 2 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* OpenShift picks the user from the namespace's range, and refuses any other. */}}
{{- define "numawise.unprivileged" -}}
{{- $user := include "numawise.openshift" . | empty | ternary (dict "runAsUser" 65532 "runAsGroup" 65532) dict }}
{{- include "numawise.confined" (set $user "runAsNonRoot" true) }}
{{- end }}

{{/* Takes the port. */}}
{{- define "numawise.status" -}}
ports: [{name: metrics, containerPort: {{ . }}}]
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 10
  failureThreshold: 9
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* One of our services that only talks to the API server. Takes (list $ COMPONENT PORT ARGS). */}}
{{- define "numawise.service" -}}
{{- $root := index . 0 }}
{{- $values := get $root.Values (index . 1) }}
{{- $volcano := eq (include "numawise.volcanoServer" $root) (index . 1) | ternary (list "--volcano-listen=:9451") list -}}
name: {{ index . 1 }}
{{ include "numawise.image" $root }}
args: {{- concat (index . 3) $volcano (list (print "--agent-namespace=" $root.Release.Namespace)) ($values.extraArgs | default list) | toYaml | nindent 2 }}
resources: {{ toJson $values.resources }}
{{ include "numawise.status" (index . 2) }}
{{ include "numawise.unprivileged" $root }}
{{- end }}
