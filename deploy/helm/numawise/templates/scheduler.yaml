{{- $choosingDevices := include "numawise.choosingDevices" . }}
{{- $hasWebhook := include "numawise.hasWebhook" . }}
{{- if and (.Values.scheduler.placeholders).enabled (not .Values.scheduler.enabled) }}
{{- fail "scheduler.placeholders.enabled needs scheduler.enabled, as only that scheduler makes them" }}
{{- end }}
{{- if .Values.scheduler.enabled }}
{{- $certificate := and $hasWebhook (include "numawise.webhookCertificate" . | fromYaml) }}
{{- $config := .Files.Get "generated/kube-scheduler.yaml" }}
{{- $parsed := fromYaml $config }}
{{- $listen := (urlParse (first $parsed.extenders).urlPrefix).host }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "numawise.metadata" (list . "scheduler") | nindent 2 }}
data:
  config.yaml: | {{- trim $config | nindent 4 }}
---
{{- /* kube-scheduler would make it, and leave it behind. Unheld, it lets no extender bind. */}}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $parsed.leaderElection.resourceName }}
  namespace: {{ $parsed.leaderElection.resourceNamespace }}
  labels: {{- include "numawise.labels" "scheduler" | nindent 4 }}
---
{{- /* Otherwise the Lease's renewals would queue behind the same account's binds. */}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: numawise-leader-election
  labels: {{- include "numawise.labels" "scheduler" | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: numawise-scheduler, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ $parsed.leaderElection.resourceNamespace }}]
          verbs: [get, create, update]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "numawise.metadata" (list . "scheduler") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "numawise.labels" "scheduler" | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "numawise.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "numawise.labels" "scheduler" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "numawise.labels" "scheduler" | nindent 8 }}
      annotations:
        numawise.io/config-checksum: {{ sha256sum $config | quote }}
        {{- if $hasWebhook }}
        numawise.io/certificate-checksum: {{ get $certificate "tls.crt" | sha256sum | quote }}
        {{- end }}
    spec:
      serviceAccountName: numawise-scheduler
      {{- include "numawise.pod" (list . .Values.scheduler) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "numawise.labels" "scheduler" | nindent 20 }}
      containers:
        {{- $args := list "scheduler" (print "--listen=" $listen) "--status-listen=:9448" }}
        {{- if (.Values.scheduler.placeholders).enabled }}
        {{- $image := (include "numawise.image" . | fromYaml).image }}
        {{- with .Values.scheduler.placeholders }}
        {{- $args = concat $args (list (print "--placeholders=" (int (dig "max" 5 .))) (print "--placeholder-after=" (int (dig "afterSeconds" 30 .))) (print "--placeholder-image=" $image)) }}
        {{- end }}
        {{- end }}
        {{- if $hasWebhook }}
        {{- $args = concat $args (list "--webhook-listen=:9452" "--webhook-cert=/etc/webhook/tls.crt" "--webhook-key=/etc/webhook/tls.key") }}
        {{- if (.Values.scheduler.optIn).allPods }}{{ $args = append $args "--webhook-all-pods" }}{{ end }}
        {{- if $choosingDevices }}{{ $args = concat $args (list "--choose-devices" "--gpu-slots") }}{{ end }}
        {{- end }}
        - {{ include "numawise.service" (list . "scheduler" 9448 $args) | indent 10 | trim }}
          {{- if $hasWebhook }}
          volumeMounts: [{name: webhook, mountPath: /etc/webhook, readOnly: true}]
          lifecycle: {preStop: {sleep: {seconds: 3}}}  # reviews arrive until the Service drops us
          {{- end }}
        - name: kube-scheduler
          image: {{ required "scheduler.kubeSchedulerImage: name the stock kube-scheduler image of this cluster's version" .Values.scheduler.kubeSchedulerImage | quote }}
          command: [kube-scheduler, --config=/etc/numawise/config.yaml]
          {{- with .Values.scheduler.kubeSchedulerArgs }}
          args: {{ toJson . }}
          {{- end }}
          resources: {{ toJson .Values.scheduler.kubeSchedulerResources }}
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 9
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "numawise.unprivileged" . | nindent 10 }}
          volumeMounts: [{name: config, mountPath: /etc/numawise, readOnly: true}]
      volumes:
        - {name: config, configMap: {name: numawise-scheduler}}
        {{- if $hasWebhook }}
        - {name: webhook, secret: {secretName: numawise-opt-in}}
        {{- end }}
{{- include "numawise.optInObjects" (list . $certificate) }}
{{- end }}
