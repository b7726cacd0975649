"""The CRI proxy is manage mode's front end for Windows and for runtimes without NRI.

`dialects` reads and writes each system's resources, `pinner` applies the plan through the
runtime's calls, and `service` puts them between the kubelet and the runtime.
"""
