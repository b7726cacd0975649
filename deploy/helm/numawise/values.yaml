# The defaults only observe. docs/guide/install.md goes through the steps from there.

# kubeadm, eks, gke, aks, openshift, k3s, rke2, k0s or talos. Most need none, and OpenShift is
# recognised. distributions.yaml has what each changes. A value that you change takes precedence.
distribution: ""

image: ""  # built from the Containerfile. By default numawise:APP_VERSION, which no registry has
imagePullPolicy: IfNotPresent
imagePullSecrets: []

agent:
  # Where the kubelet's settings come from:
  #   kubelet  its own /configz. Needs kubelets from 1.33
  #   proxy    /configz through the API server. That right allows exec in every pod
  #   file     kubeletConfig below, which misses the kubelet's flags and drop-in files
  settings: kubelet
  kubeletPort: 10250
  kubeletConfig: /var/lib/kubelet/config.yaml
  kubeletDir: /var/lib/kubelet  # its --root-dir
  # Folders and files in kubeletDir that the agent must not see. A node need not have them.
  # kubeconfig, bootstrap-kubeconfig, config.json and .dockercfg are always hidden.
  hide: [pods, plugins, pki]
  ownNodeOnly: true  # admission policies keep each agent to its own node
  port: 9446  # on the node, for probes and metrics
  extraArgs: []
  resources:  # no CPU limit: a Guaranteed agent would itself need pinning
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  seLinuxOptions: {}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]

reports:  # other projects' kinds, whose CRDs this chart does not install
  nodeResourceTopology: false
  customNodeResource: false

monitor:
  enabled: true
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

shadow:  # counts the admission failures that the scheduler would prevent, and writes nothing
  enabled: false
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

scheduler:
  enabled: false
  replicas: 2
  extraArgs: []  # such as --strategy=most-allocated
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 2Gi}
  placeholders:  # pods that make an autoscaler add nodes for pods that wait on NUMA room
    enabled: false
    max: 5  # each asks for one node
    afterSeconds: 30  # how long a pod waits first
  optIn:  # new pods in namespaces labelled numawise.io/schedule=true get our schedulerName
    enabled: false
    allPods: false  # not only those that pin something, ask for devices or belong to a gang
    method: auto  # policy or webhook. auto is a MutatingAdmissionPolicy if the cluster serves it
  kubeSchedulerImage: ""  # required: the stock image, of the cluster's version
  kubeSchedulerArgs: []  # such as the --feature-gates of the cluster's own
  kubeSchedulerResources:
    requests: {cpu: 200m, memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}

dra:
  # The scheduler picks claimed devices beside the CPUs, and GPU pods get slots that steer the
  # kubelet. Needs scheduler.enabled. Read docs/reference/chart.md before you turn it off again.
  chooseDevices: false

volcano:  # a Service for Volcano's extender plugin, from the scheduler or else the shadow
  enabled: false
  namespace: volcano-system  # only its pods may call

manage:  # the agent sets cpusets through NRI, and is privileged
  enabled: false
  dryRun: false
  release: false  # undo the pins, and then observe. It overrides managing and colocation
  nodeLabel: ""  # if set, only nodes with a label of this name are managed. The rest are observed
  nriDir: /var/run/nri
  stateDir: /var/lib/numawise

colocation:  # implies managing
  enabled: false
  dryRunEvictions: false
  extraArgs: []  # such as --cpu-margin=40

tenants:  # admission policies on pods
  protectPredictions: true  # authors cannot forge the annotations that a binding records
  namespaces:  # those whose pods may use each of these. "*" is all, and an empty list is none
    systemCores: ["*"]
    numaExclusive: ["*"]
    namedPools: ["*"]

prometheusOperator:  # a PodMonitor and the alert rules
  enabled: false
  labels: {}  # those by which your Prometheus selects them
