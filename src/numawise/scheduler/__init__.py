"""The extender beside a stock kube-scheduler."""
