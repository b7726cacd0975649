"""One module for each command, named after it. `host_audit` is `audit --host`."""
