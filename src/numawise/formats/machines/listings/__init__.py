"""Parsers for the output of lscpu, numactl, nvidia-smi and `topo`, and how it is combined."""
