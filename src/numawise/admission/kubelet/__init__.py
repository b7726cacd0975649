"""The kubelet around its managers: versions, gates, start-up, totals and restarts."""
