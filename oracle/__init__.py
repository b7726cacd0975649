"""The test rig: real kubelets on pretend NUMA machines. See README.md."""
