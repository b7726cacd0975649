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
