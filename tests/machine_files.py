"""Small machines of our own, as sysfs trees and hwloc XML."""

import io
import tarfile
from pathlib import PurePosixPath as Link

SYSTEM = "sys/devices/system"


def sysfs_files():
    """Two sockets of two cores with two threads. CPU 7 is offline and node 4 has only memory."""
    files = {"proc/meminfo": "MemTotal:  9000 kB\n", f"{SYSTEM}/cpu/online": "0-6\n"}
    for cpu in range(8):
        side = cpu // 2 % 2
        folder = f"{SYSTEM}/cpu/cpu{cpu}"
        files[f"{SYSTEM}/node/node{side}/cpu{cpu}"] = Link(f"../../cpu/cpu{cpu}")
        files[f"{folder}/online"] = f"{int(cpu != 7)}\n"
        if cpu != 7:
            files[f"{folder}/topology/physical_package_id"] = f"{36 + side}\n"
            files[f"{folder}/topology/core_id"] = f"{cpu % 2}\n"
            files[f"{folder}/cache/index2/level"] = "2\n"
            files[f"{folder}/cache/index3/level"] = "3\n"
            files[f"{folder}/cache/index3/id"] = f"{8 - 8 * side}\n"
            files[f"{folder}/cache/index3/shared_cpu_list"] = ("0-1,4-5\n", "2-3,6\n")[side]
    for node, mask, distance in (
        (0, "33", "10 21 14"),
        (1, "cc", "21 10 24"),
        (4, "0", "14 24 10"),
    ):
        folder = f"{SYSTEM}/node/node{node}"
        files[f"{folder}/cpumap"] = f"00000000,{mask}\n"
        files[f"{folder}/meminfo"] = f"\nNode {node} MemTotal:    4096 kB\n"
        files[f"{folder}/distance"] = f"{distance}\n"
        files[f"{folder}/hugepages/hugepages-2048kB/nr_hugepages"] = f"{int(node == 1)}\n"
    for address, facts in {
        "0000:02:00.0": ("0x030000", "0x1a03", "0x2000", "0"),  # a BMC's console
        "0000:3b:00.0": ("0x020000", "0x15b3", "0x101b", "-1"),
        "0000:af:00.0": ("0x030200", "0x10de", "0x20b0", "1"),
    }.items():
        folder = f"devices/pci0000:00/{address}"
        files[f"sys/bus/pci/devices/{address}"] = Link(f"../../../{folder}")
        for name, text in zip(("class", "vendor", "device", "numa_node"), facts, strict=True):
            files[f"sys/{folder}/{name}"] = f"{text}\n"
    files["sys/devices/pci0000:00/0000:3b:00.0/net/eth0/mtu"] = "1500\n"
    return files


def write_folder(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        else:
            path.write_text(content)
    return root


def tar_bytes(files, compression="", top="", tar_format=tarfile.PAX_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}", format=tar_format) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(top + name)
            if isinstance(content, Link):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content.encode())
                archive.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


HWLOC_XML = """\
<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" cpuset="0x00000001,,0x00000007">
  <object type="Package" os_index="3" cpuset="0x00000003">
   <object type="NUMANode" os_index="0" subtype="HBM" cpuset="0x00000003" local_memory="1024"/>
   <object type="NUMANode" os_index="1" cpuset="0x00000003" local_memory="8388608">
    <page_type size="4096" count="1024"/>
    <page_type size="2097152" count="2"/>
    <page_type size="1073741824" count="0"/>
   </object>
   <object type="L3Cache" os_index="5" cpuset="0x00000003">
    <object type="Core" os_index="0" cpuset="0x00000003">
     <object type="PU" os_index="0" cpuset="0x00000001"/>
     <object type="PU" os_index="1" cpuset="0x00000002"/>
    </object>
   </object>
   <object type="Bridge">
    <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0300 [1002:515e] [0000:0000] 02"/>
    <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0302 [10de:20b0] [0000:0000] a1">
     <object type="OSDev" name="nvml0"><info name="GPUModel" value="A100"/></object>
    </object>
   </object>
  </object>
  <object type="Package" os_index="4" cpuset="0x00000001,,0x00000004">
   <object type="NUMANode" os_index="2" cpuset="0x00000001,,0x00000004" local_memory="4096"/>
   <object type="PU" os_index="2" cpuset="0x00000004"/>
   <object type="PU" os_index="64" cpuset="0x00000001,,0x0"/>
  </object>
  <object type="PCIDev" pci_busid="0000:80:00.0" pci_type="0200 [8086:1521] [0000:0000] 01">
   <object type="OSDev" name="eth0"/>
  </object>
 </object>
 <distances2 type="NUMANode" nbobjs="3" kind="9" name="Bandwidth" indexing="os">
  <indexes>0 1 2</indexes><u64values>9 9 9 9 9 9 9 9 9</u64values>
 </distances2>
 <distances2 type="NUMANode" nbobjs="3" kind="5" indexing="os">
  <indexes>2 1 </indexes><indexes>0 </indexes>
  <u64values>10 21 23 22 10 </u64values><u64values>13 24 14 10 </u64values>
 </distances2>
</topology>
"""
