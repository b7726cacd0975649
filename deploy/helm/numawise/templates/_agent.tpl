{{/* Takes (list $ COMPONENT MODE OPERATOR). MODE is observe, manage or release. OPERATOR is how
     its nodes stand to manage.nodeLabel, or empty for all nodes. */}}
{{- define "numawise.agent" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $mode := index . 2 }}
{{- $agent := include "numawise.agent.values" $root | fromJson }}
{{- $manage := $root.Values.manage }}
{{- $servesSlots := include "numawise.choosingDevices" $root }}
{{- $kubeletDir := clean $agent.kubeletDir }}
{{- $inKubeletDir := hasPrefix (print $kubeletDir "/") $agent.kubeletConfig }}
{{- $mountsConfig := and (eq $agent.settings "file") (not $inKubeletDir) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "numawise.metadata" (list $root $component) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "numawise.labels" $component | nindent 6 }}
  updateStrategy:  # no surge: a node's agent must end before its successor starts
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels: {{- include "numawise.labels" $component | nindent 8 }}
      {{- if include "numawise.openshift" $root }}
      annotations: {openshift.io/required-scc: privileged}
      {{- end }}
    spec:
      serviceAccountName: numawise-agent
      hostNetwork: true  # to reach its kubelet within the machine, and to start before pod networking
      {{- include "numawise.pod" (list $root $agent) | nindent 6 }}
      {{- with $agent.seLinuxOptions }}
      securityContext: {seLinuxOptions: {{ toJson . }}}
      {{- end }}
      {{- with index . 3 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: {{ quote $manage.nodeLabel }}, operator: {{ . }}}]
      {{- end }}
      initContainers:
        - {{ include "numawise.covers.container" (list $root $agent) | indent 10 | trim }}
      {{- if eq $mode "release" }}
        - name: release
          {{- include "numawise.image" $root | nindent 10 }}
          args:
            - agent
            - --release
            - --kubelet-dir=/host/kubelet
            {{- include "numawise.agent.managingArgs" $manage | nindent 12 }}
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          resources: {{ toJson $agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "numawise.agent.access" (list $agent true "") | nindent 10 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "numawise.image" $root | nindent 10 }}
          args:
            - agent
            - --namespace={{ $root.Release.Namespace }}
            - --listen=[$(NODE_IP)]:{{ $agent.port }}
            - --kubelet-dir=/host/kubelet
            {{- if eq $agent.settings "kubelet" }}
            - --kubelet-address=[$(NODE_IP)]:{{ $agent.kubeletPort }}
            {{- else if $mountsConfig }}
            - --kubelet-config=/host/kubelet-config
            {{- else if eq $agent.settings "file" }}
            - {{ print "--kubelet-config=/host/kubelet" (trimPrefix $kubeletDir $agent.kubeletConfig) | quote }}
            {{- end }}
            {{- if $root.Values.reports.nodeResourceTopology }}
            - --node-resource-topology
            {{- end }}
            {{- if $root.Values.reports.customNodeResource }}
            - --custom-node-resource
            {{- end }}
            {{- if $servesSlots }}
            - --gpu-slots
            {{- end }}
            {{- if eq $mode "manage" }}
            - --manage
            {{- include "numawise.agent.managingArgs" $manage | nindent 12 }}
            {{- if $root.Values.colocation.enabled }}
            - --reclaim
            {{- if $root.Values.colocation.dryRunEvictions }}
            - --dry-run-evictions
            {{- end }}
            {{- range $root.Values.colocation.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          resources: {{ toJson $agent.resources }}
          {{- include "numawise.status" $agent.port | nindent 10 }}
          {{- include "numawise.agent.access" (list $agent (eq $mode "manage") $servesSlots) | nindent 10 }}
            {{- if $mountsConfig }}
            - {name: kubelet-config, mountPath: /host/kubelet-config, readOnly: true}
            {{- end }}
      volumes:
        - {name: kubelet, hostPath: {path: {{ quote $kubeletDir }}, type: Directory}}
        - {name: covers, emptyDir: {medium: Memory}}
        {{- if or $servesSlots (ne $kubeletDir "/var/lib/kubelet") }}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $mountsConfig }}
        - {name: kubelet-config, hostPath: {path: {{ quote $agent.kubeletConfig }}, type: File}}
        {{- end }}
        {{- if ne $mode "observe" }}
        - {name: nri, hostPath: {path: {{ quote $manage.nriDir }}, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ quote $manage.stateDir }}, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- end }}
{{- end }}

{{- define "numawise.agent.managingArgs" -}}
- --nri-socket=/host/nri/nri.sock
- --state-dir=/host/state
- --cgroup-root=/host/cgroups
{{- if .dryRun }}
- --dry-run
{{- end }}
{{- end }}

{{/* A container's hold on its node. Takes (list AGENT_VALUES WHETHER_IT_SETS_CGROUPS WHETHER_IT_SERVES_SLOTS). */}}
{{- define "numawise.agent.access" -}}
{{- if index . 1 -}}
{{- /* On cgroup v2 any other container has a cgroup namespace, and may not write its own cgroup. */ -}}
securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
{{- else -}}
{{- /* The checkpoints and the podresources socket are root's alone. */ -}}
{{ include "numawise.confined" (dict "runAsUser" 0 "runAsGroup" 0) }}
{{- end }}
volumeMounts:
  {{- /* The kubelet replaces its files, so the folder is mounted. Without propagation, this would
         keep other pods' volumes mounted after they have gone. */}}
  - {name: kubelet, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
  {{- include "numawise.covers.mounts" (index . 0) | nindent 2 }}
  {{- if index . 2 }}
  - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
  {{- else if ne (clean (index . 0).kubeletDir) "/var/lib/kubelet" }}
  {{- /* --root-dir does not move this folder. */}}
  - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
  {{- end }}
  {{- if index . 1 }}
  - {name: nri, mountPath: /host/nri, readOnly: true}
  - {name: state, mountPath: /host/state}
  - {name: cgroups, mountPath: /host/cgroups}
  {{- end }}
{{- end }}
