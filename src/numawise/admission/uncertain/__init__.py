"""Verdicts for a kubelet whose state is not known exactly."""
