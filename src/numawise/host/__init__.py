"""Access to one machine: its kubelet, its runtime, its cgroups and its files."""
