"""What lscpu, numactl, nvidia-smi and `topo` print about a machine, and how those add up."""
