"""Manage mode: the agent owns the cpusets.

`holdings`, `adoption` and `limits` decide, and do no I/O. `allocator` keeps the checkpoint,
`manager` feeds it the node's pods, and `enforcer` applies the result. Only `nri` knows NRI;
`agent.proxy` is the other front end.
"""
