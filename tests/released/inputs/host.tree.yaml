# NUMA 0 has CPUs 0-3,8-11. Pod db is pinned there, but a fifth of its memory is on NUMA 1.
sys/devices/system/cpu/online: 0-15
sys/devices/system/cpu/cpu0/topology/core_id: '0'
sys/devices/system/cpu/cpu0/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu1/topology/core_id: '1'
sys/devices/system/cpu/cpu1/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu2/topology/core_id: '2'
sys/devices/system/cpu/cpu2/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu3/topology/core_id: '3'
sys/devices/system/cpu/cpu3/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu4/topology/core_id: '0'
sys/devices/system/cpu/cpu4/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu5/topology/core_id: '1'
sys/devices/system/cpu/cpu5/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu6/topology/core_id: '2'
sys/devices/system/cpu/cpu6/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu7/topology/core_id: '3'
sys/devices/system/cpu/cpu7/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu8/topology/core_id: '0'
sys/devices/system/cpu/cpu8/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu9/topology/core_id: '1'
sys/devices/system/cpu/cpu9/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu10/topology/core_id: '2'
sys/devices/system/cpu/cpu10/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu11/topology/core_id: '3'
sys/devices/system/cpu/cpu11/topology/physical_package_id: '0'
sys/devices/system/cpu/cpu12/topology/core_id: '0'
sys/devices/system/cpu/cpu12/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu13/topology/core_id: '1'
sys/devices/system/cpu/cpu13/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu14/topology/core_id: '2'
sys/devices/system/cpu/cpu14/topology/physical_package_id: '1'
sys/devices/system/cpu/cpu15/topology/core_id: '3'
sys/devices/system/cpu/cpu15/topology/physical_package_id: '1'
sys/devices/system/node/node0/cpulist: 0-3,8-11
sys/devices/system/node/node0/distance: 10 21
sys/devices/system/node/node0/meminfo: 'Node 0 MemTotal:       98566144 kB'
sys/devices/system/node/node1/cpulist: 4-7,12-15
sys/devices/system/node/node1/distance: 21 10
sys/devices/system/node/node1/meminfo: 'Node 1 MemTotal:       98566144 kB'
proc/meminfo: 'MemTotal:       197132288 kB'
var/lib/kubelet/cpu_manager_state:
  policyName: static
  defaultCpuSet: 0-1,4-9,12-15
  entries:
    aaaa1111-0000-4000-8000-000000000001: {app: '2-3,10-11'}
  checksum: 0
var/lib/kubelet/device-plugins/kubelet_internal_checkpoint:
  Data:
    PodDeviceEntries:
    - PodUID: aaaa1111-0000-4000-8000-000000000001
      ContainerName: app
      ResourceName: example.com/gpu
      DeviceIDs:
        '0': [gpu-a]
    RegisteredDevices:
      example.com/gpu: [gpu-a]
proc/11/numa_maps: '55 default file=/lib/libc.so mapped=90000 N1=90000 kernelpagesize_kB=4

  7f default anon=10000 dirty=1 N0=8000 N1=2000 kernelpagesize_kB=4'
proc/interrupts: "CPU0\n 40: 5 PCI-MSI eth0-rx"
proc/irq/40/smp_affinity_list: 0-15
proc/irq/40/effective_affinity_list: '0'
proc/irq/41/smp_affinity_list: 0-15
sys/fs/cgroup/kubepods.slice/kubepods-podaaaa1111_0000_4000_8000_000000000001.slice/cri-containerd-dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd.scope/cpuset.cpus: 2-3,10-11
sys/fs/cgroup/kubepods.slice/kubepods-podaaaa1111_0000_4000_8000_000000000001.slice/cri-containerd-dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd.scope/cpuset.mems: 0-1
sys/fs/cgroup/kubepods.slice/kubepods-podaaaa1111_0000_4000_8000_000000000001.slice/cri-containerd-dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd.scope/cgroup.procs: '11'
var/log/containers/db_prod_app-dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd.log: ''
sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podbbbb2222_0000_4000_8000_000000000002.slice/cri-containerd-eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee.scope/cpuset.cpus: 0-1,4-9,12-15
sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podbbbb2222_0000_4000_8000_000000000002.slice/cri-containerd-eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee.scope/cpuset.mems: 0-1
sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podbbbb2222_0000_4000_8000_000000000002.slice/cri-containerd-eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee.scope/cgroup.procs: '12'
var/log/containers/web_prod_app-eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee.log: ''
sys/fs/cgroup/cgroup.controllers: cpuset cpu memory
var/lib/kubelet/pods.json:
  kind: List
  items:
  - kind: Pod
    metadata: {name: db, namespace: prod, uid: aaaa1111-0000-4000-8000-000000000001}
    spec:
      nodeName: n1
      containers:
      - name: app
        resources:
          limits: {cpu: '4', memory: 1Gi, example.com/gpu: '1'}
    status: {phase: Running}
