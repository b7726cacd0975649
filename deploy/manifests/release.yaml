# Written by `make manifests`. Do not edit.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: numawise-agent
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: numawise
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: numawise
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: numawise-agent
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      initContainers:
      - name: release
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - agent
        - --release
        - --kubelet-dir=/host/kubelet
        - --nri-socket=/host/nri/nri.sock
        - --state-dir=/host/state
        - --cgroup-root=/host/cgroups
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 128Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          privileged: true
          runAsUser: 0
          runAsGroup: 0
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: kubelet
          mountPath: /host/kubelet
          readOnly: true
          mountPropagation: HostToContainer
        - name: nothing
          mountPath: /host/kubelet/pods
          readOnly: true
        - name: nothing
          mountPath: /host/kubelet/plugins
          readOnly: true
        - name: nothing
          mountPath: /host/kubelet/pki
          readOnly: true
        - name: nri
          mountPath: /host/nri
          readOnly: true
        - name: state
          mountPath: /host/state
        - name: cgroups
          mountPath: /host/cgroups
      containers:
      - name: agent
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - agent
        - --namespace=numawise
        - --listen=[$(NODE_IP)]:9446
        - --kubelet-dir=/host/kubelet
        - --kubelet-address=[$(NODE_IP)]:10250
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: NODE_IP
          valueFrom:
            fieldRef:
              fieldPath: status.hostIP
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 128Mi
        ports:
        - name: metrics
          containerPort: 9446
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 3
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 10
          failureThreshold: 9
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          runAsGroup: 0
          runAsNonRoot: false
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: kubelet
          mountPath: /host/kubelet
          readOnly: true
          mountPropagation: HostToContainer
        - name: nothing
          mountPath: /host/kubelet/pods
          readOnly: true
        - name: nothing
          mountPath: /host/kubelet/plugins
          readOnly: true
        - name: nothing
          mountPath: /host/kubelet/pki
          readOnly: true
      volumes:
      - name: kubelet
        hostPath:
          path: /var/lib/kubelet
          type: Directory
      - name: nothing
        emptyDir: {}
      - name: nri
        hostPath:
          path: /var/run/nri
          type: DirectoryOrCreate
      - name: state
        hostPath:
          path: /var/lib/numawise
          type: DirectoryOrCreate
      - name: cgroups
        hostPath:
          path: /sys/fs/cgroup
          type: Directory
