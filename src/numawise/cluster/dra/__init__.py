"""DRA objects, put together as each node's devices and each pod's needs."""
