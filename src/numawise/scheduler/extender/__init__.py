"""kube-scheduler's extender protocol, as a front end to the scheduler."""
