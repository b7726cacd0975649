"""Talking to one machine: its kubelet and its files."""
